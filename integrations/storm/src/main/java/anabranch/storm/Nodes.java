package anabranch.storm;

import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import org.apache.storm.scheduler.Cluster;
import org.apache.storm.scheduler.ExecutorDetails;
import org.apache.storm.scheduler.SchedulerAssignment;
import org.apache.storm.scheduler.SupervisorDetails;
import org.apache.storm.scheduler.WorkerSlot;

/** The cluster's supervisors under the names that plans use, and the ports that they offer. */
final class Nodes {
    private static final String NAME_KEY = "anabranch.node";

    private final Cluster cluster;
    // A machine that is split into NUMA zones shows as several supervisors.
    private final Map<String, List<SupervisorDetails>> supervisors = new HashMap<>();

    Nodes(Cluster cluster) {
        this.cluster = cluster;
        for (SupervisorDetails supervisor : cluster.getSupervisors().values()) {
            supervisors.computeIfAbsent(nameOf(supervisor), unused -> new ArrayList<>()).add(supervisor);
        }
    }

    /** A port for every worker of the layout, or the reason why not. It changes nothing. */
    Map<WorkerSlot, Set<ExecutorDetails>> assign(Layout layout, String topologyId) throws CannotFollow {
        SchedulerAssignment assignment = cluster.getAssignmentById(topologyId);
        Map<WorkerSlot, Collection<ExecutorDetails>> running =
                assignment == null ? Map.of() : assignment.getSlotToExecutors();
        var bySlot = new HashMap<WorkerSlot, Set<ExecutorDetails>>();
        var missing = new ArrayList<String>();
        var blacklisted = new ArrayList<String>();
        var full = new ArrayList<String>();
        layout.workers().forEach((node, executors) -> {
            if (!supervisors.containsKey(node)) {
                missing.add(node);
                return;
            }
            runningSlot(node, executors, running)
                    .or(() -> freeSlot(node, running.keySet()))
                    .ifPresentOrElse(
                            slot -> bySlot.put(slot, executors),
                            () -> (isBlacklisted(node) ? blacklisted : full).add(node));
        });
        if (!missing.isEmpty()) {
            String present = supervisors.isEmpty() ? "none" : Names.listed(supervisors.keySet());
            throw new CannotFollow(
                    "no supervisor is named " + Names.listed(missing) + " (found " + present + ")");
        }
        if (!blacklisted.isEmpty()) {
            throw new CannotFollow("Storm has blacklisted " + Names.listed(blacklisted));
        }
        if (!full.isEmpty()) {
            throw new CannotFollow.NoFreePort("no port is free on " + Names.listed(full));
        }
        return bySlot;
    }

    /** A worker that is already right stays, even on a blacklisted host, as Storm's own do. */
    private Optional<WorkerSlot> runningSlot(
            String node,
            Set<ExecutorDetails> executors,
            Map<WorkerSlot, Collection<ExecutorDetails>> running) {
        return running.keySet().stream()
                .filter(slot -> supervisors.get(node).contains(cluster.getSupervisorById(slot.getNodeId())))
                .filter(slot -> executors.equals(Set.copyOf(running.get(slot))))
                .findAny();
    }

    /** The topology's own ports count as free, since the workers on them are about to go. */
    private Optional<WorkerSlot> freeSlot(String node, Set<WorkerSlot> own) {
        return supervisors.get(node).stream()
                .flatMap(supervisor -> cluster.getAssignableSlots(supervisor).stream())
                .filter(slot -> own.contains(slot) || !cluster.isSlotOccupied(slot))
                .min(Comparator.comparingInt(WorkerSlot::getPort).thenComparing(WorkerSlot::getNodeId));
    }

    private boolean isBlacklisted(String node) {
        return supervisors.get(node).stream().allMatch(one -> cluster.isBlackListed(one.getId()));
    }

    private static String nameOf(SupervisorDetails supervisor) {
        if (supervisor.getSchedulerMeta() instanceof Map<?, ?> meta
                && meta.get(NAME_KEY) instanceof String name) {
            return name;
        }
        return String.valueOf(supervisor.getHost());
    }
}
