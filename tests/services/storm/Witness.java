import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.storm.hooks.BaseTaskHook;
import org.apache.storm.hooks.info.EmitInfo;
import org.apache.storm.task.TopologyContext;

/** Sits in every running task, and tells where it really is and whether it has emitted. */
public class Witness extends BaseTaskHook {
    private static final Set<Witness> RUNNING = ConcurrentHashMap.newKeySet();

    private final String start = UUID.randomUUID().toString();
    private TopologyContext context;
    private volatile boolean hasEmitted;

    static List<Map<String, Object>> tasks(String topologyId, Map<Object, String> supervisorByPort) {
        return RUNNING.stream()
                .filter(task -> task.context.getStormId().equals(topologyId))
                .filter(task -> task.context.getThisTaskId() > 0)
                .map(task -> task.testimony(supervisorByPort))
                .toList();
    }

    private Map<String, Object> testimony(Map<Object, String> supervisorByPort) {
        return Map.of(
                "component", context.getThisComponentId(),
                "supervisor", supervisorByPort.get(context.getThisWorkerPort()),
                "start", start,
                "has_emitted", hasEmitted);
    }

    @Override
    public void prepare(Map<String, Object> conf, TopologyContext context) {
        this.context = context;
        RUNNING.add(this);
    }

    @Override
    public void emit(EmitInfo info) {
        hasEmitted |= info.stream.equals("default");
    }

    @Override
    public void cleanup() {
        RUNNING.remove(this);
    }
}
