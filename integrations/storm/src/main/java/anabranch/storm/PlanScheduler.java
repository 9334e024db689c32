package anabranch.storm;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.storm.metric.StormMetricsRegistry;
import org.apache.storm.scheduler.Cluster;
import org.apache.storm.scheduler.IScheduler;
import org.apache.storm.scheduler.Topologies;
import org.apache.storm.scheduler.TopologyDetails;
import org.apache.storm.scheduler.WorkerSlot;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Puts each topology's executors where its plan says, and leaves the others to Storm's default.
 *
 * <p>Nimbus exits when a scheduler throws, so whatever one topology causes ends in its status.
 */
public final class PlanScheduler implements IScheduler {
    private static final Logger LOG = LoggerFactory.getLogger(PlanScheduler.class);

    /** The topologies that the last round left as planned, and those that it left waiting. */
    private Set<String> placed = Set.of();
    private Set<String> waiting = Set.of();

    @Override
    public void prepare(Map<String, Object> conf, StormMetricsRegistry metricsRegistry) {}

    @Override
    public Map<String, Map<String, Double>> config() {
        return Map.of();
    }

    @Override
    public void schedule(Topologies topologies, Cluster cluster) {
        var nodes = new Nodes(cluster);
        var nowPlaced = new HashSet<String>();
        var nowWaiting = new HashSet<String>();
        // These come last: any port will do for them, and a plan needs particular ones.
        var reasons = new LinkedHashMap<TopologyDetails, String>();
        for (TopologyDetails topology : byPrecedence(topologies)) {
            try {
                report(topology, cluster, follow(topology, nodes, cluster));
                nowPlaced.add(topology.getId());
            } catch (CannotFollow obstacle) {
                // Nimbus hides a dead worker's port for one round. Falling back at once would
                // restart the healthy workers, and again when the port returns.
                if (obstacle instanceof CannotFollow.NoFreePort && placed.contains(topology.getId())) {
                    report(topology, cluster, "Waiting one round: " + obstacle.getMessage() + ".");
                    nowWaiting.add(topology.getId());
                } else {
                    reasons.put(topology, obstacle.getMessage());
                }
            } catch (RuntimeException error) {
                LOG.error("Following the plan of {} failed", topology.getId(), error);
                reasons.put(topology, "following the plan failed, see Nimbus's log");
            }
        }
        reasons.forEach((topology, reason) -> fallBack(topology, cluster, reason));
        placed = nowPlaced;
        waiting = nowWaiting;
    }

    /** Who gets a scarce port: the topology that has just lost it, and then the oldest. */
    private List<TopologyDetails> byPrecedence(Topologies topologies) {
        return topologies.getTopologies().stream()
                .sorted(Comparator.comparing((TopologyDetails one) -> !waiting.contains(one.getId()))
                        .thenComparingInt(TopologyDetails::getLaunchTime)
                        .thenComparing(TopologyDetails::getId))
                .toList();
    }

    private static String follow(TopologyDetails topology, Nodes nodes, Cluster cluster)
            throws CannotFollow {
        Object configured = topology.getConf().get(Plan.KEY);
        if (configured == null) {
            throw new CannotFollow("the topology has no " + Plan.KEY);
        }
        var layout = new Layout(Plan.read(configured), topology);
        var bySlot = nodes.assign(layout, topology.getId());
        // Nimbus restarts only the workers that end the round with other executors than before.
        List<WorkerSlot> held = List.copyOf(cluster.getUsedSlotsByTopologyId(topology.getId()));
        cluster.freeSlots(held);
        bySlot.forEach((slot, executors) -> cluster.assign(slot, topology.getId(), executors));

        var sentences = new ArrayList<>(layout.differences());
        sentences.add(0, sentences.isEmpty() ? "Placed as planned." : "Placed near the plan.");
        return String.join(" ", sentences);
    }

    private static void fallBack(TopologyDetails topology, Cluster cluster, String reason) {
        String status = "Left to Storm's default scheduler: " + reason + ".";
        try {
            Fallback.schedule(topology, cluster);
        } catch (RuntimeException error) {
            LOG.error("Storm's default scheduler failed on {}", topology.getId(), error);
            status += " That failed, see Nimbus's log.";
        }
        int unassigned = cluster.getUnassignedExecutors(topology).size();
        report(topology, cluster, unassigned == 0 ? status : status + " Executors with no worker: " + unassigned + ".");
    }

    private static void report(TopologyDetails topology, Cluster cluster, String status) {
        // Setting a status logs it, and Nimbus keeps it from round to round.
        if (!status.equals(cluster.getStatus(topology.getId()))) {
            cluster.setStatus(topology, status);
        }
    }
}
