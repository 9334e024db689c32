package anabranch.storm;

import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.PriorityQueue;
import java.util.Set;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.TreeSet;
import org.apache.storm.scheduler.ExecutorDetails;
import org.apache.storm.scheduler.TopologyDetails;
import org.apache.storm.utils.Utils;

/**
 * The executors of each node's one worker, and where the topology differs from its plan.
 *
 * <p>It depends on nothing but the plan and the executors. So every round, and a new Nimbus,
 * arrives at the same workers and restarts none.
 */
final class Layout {
    private final SortedMap<String, Set<ExecutorDetails>> workers = new TreeMap<>();
    private final List<String> differences = new ArrayList<>();

    Layout(Plan plan, TopologyDetails topology) throws CannotFollow {
        var components = new TreeMap<>(topology.getComponentToExecutors());
        var unplanned = new ArrayList<ExecutorDetails>();
        var resized = new ArrayList<String>();
        var leftOut = new ArrayList<String>();
        components.forEach((component, executors) -> {
            Map<String, Integer> counts = plan.placement().get(component);
            if (counts == null) {
                unplanned.addAll(executors);
                if (!Utils.isSystemId(component)) {
                    leftOut.add(component);
                }
            } else {
                apportion(executors, counts);
                if (executors.size() != counts.values().stream().mapToLong(n -> n).sum()) {
                    resized.add(component);
                }
            }
        });
        var unknown = new TreeSet<>(plan.placement().keySet());
        unknown.removeAll(components.keySet());
        if (workers.isEmpty()) {
            throw new CannotFollow("the topology has none of the plan's " + Names.listed(unknown));
        }
        spreadEvenly(unplanned);
        note("Another number of executors than planned, spread in proportion", resized);
        note("Not in the plan, spread evenly", leftOut);
        note("Not in the topology", unknown);
    }

    SortedMap<String, Set<ExecutorDetails>> workers() {
        return workers;
    }

    List<String> differences() {
        return differences;
    }

    /** Webster's method, which gives exactly the counts when the executors are as many. */
    private void apportion(Set<ExecutorDetails> executors, Map<String, Integer> counts) {
        var given = new HashMap<String, Integer>();
        var neediest = new PriorityQueue<>(Comparator
                .comparingDouble((String node) -> (given.getOrDefault(node, 0) + 0.5) / counts.get(node))
                .thenComparing(Comparator.naturalOrder()));
        neediest.addAll(counts.keySet());
        for (ExecutorDetails executor : inOrder(executors)) {
            String node = neediest.remove();
            workers.computeIfAbsent(node, unused -> new HashSet<>()).add(executor);
            given.merge(node, 1, Integer::sum);
            neediest.add(node);
        }
    }

    private void spreadEvenly(List<ExecutorDetails> executors) {
        var targets = new ArrayList<>(workers.values());
        int turn = 0;
        for (ExecutorDetails executor : inOrder(executors)) {
            targets.get(turn++ % targets.size()).add(executor);
        }
    }

    private void note(String difference, Collection<String> components) {
        if (!components.isEmpty()) {
            differences.add(difference + ": " + Names.listed(components) + ".");
        }
    }

    private static List<ExecutorDetails> inOrder(Collection<ExecutorDetails> executors) {
        return executors.stream().sorted(Comparator.comparingInt(ExecutorDetails::getStartTask)).toList();
    }
}
