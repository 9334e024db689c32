package anabranch.storm;

import java.util.List;
import org.apache.storm.scheduler.Cluster;
import org.apache.storm.scheduler.DefaultScheduler;
import org.apache.storm.scheduler.SchedulerAssignment;
import org.apache.storm.scheduler.SingleTopologyCluster;
import org.apache.storm.scheduler.Topologies;
import org.apache.storm.scheduler.TopologyDetails;

/**
 * Storm's default scheduler, confined to one topology.
 *
 * <p>It ignores the topologies that it is handed and asks the cluster instead, so it would even
 * out planned ones too. It therefore works on this copy, which admits to only one.
 */
final class Fallback extends SingleTopologyCluster {
    private final TopologyDetails topology;

    private Fallback(Cluster cluster, TopologyDetails topology) {
        super(cluster, topology.getId());
        this.topology = topology;
    }

    static void schedule(TopologyDetails topology, Cluster cluster) {
        if (!cluster.needsScheduling(topology)) {
            return;
        }
        var copy = new Fallback(cluster, topology);
        DefaultScheduler.defaultSchedule(new Topologies(topology), copy);
        SchedulerAssignment assignment = copy.getAssignmentById(topology.getId());
        if (assignment != null) {
            cluster.freeSlots(List.copyOf(cluster.getUsedSlotsByTopologyId(topology.getId())));
            cluster.assign(assignment, false);
        }
    }

    @Override
    public List<TopologyDetails> needsSchedulingTopologies() {
        return needsScheduling(topology) ? List.of(topology) : List.of();
    }
}
