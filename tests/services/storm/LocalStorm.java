import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.io.PrintStream;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import org.apache.storm.LocalCluster;
import org.apache.storm.ProcessSimulator;
import org.apache.storm.daemon.supervisor.Supervisor;
import org.apache.storm.generated.ExecutorSummary;
import org.apache.storm.generated.RebalanceOptions;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.generated.TopologyInfo;
import org.apache.storm.shade.org.apache.zookeeper.server.NIOServerCnxnFactory;
import org.apache.storm.shade.org.apache.zookeeper.server.ZooKeeperServer;
import org.apache.storm.topology.BoltDeclarer;
import org.apache.storm.topology.IBasicBolt;
import org.apache.storm.topology.IRichBolt;
import org.apache.storm.topology.IRichSpout;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.tuple.Fields;
import org.apache.storm.utils.ConfigUtils;
import org.apache.storm.utils.Utils;

/** A LocalCluster that answers each line of JSON with one. Its argument is Storm's settings. */
public class LocalStorm {
    private static final ObjectMapper JSON = new ObjectMapper();

    private final LocalCluster cluster;
    private final Map<Object, String> supervisorByPort = new HashMap<>();

    public static void main(String[] arguments) {
        PrintStream answers = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        System.setOut(System.err);
        try {
            var storm = new LocalStorm(mapOf(JSON.readTree(arguments[0])));
            var requests = new Scanner(System.in, StandardCharsets.UTF_8);
            while (requests.hasNextLine()) {
                answers.println(JSON.writeValueAsString(storm.answer(JSON.readTree(requests.nextLine()))));
            }
        } catch (Exception error) {
            error.printStackTrace();
        } finally {
            Runtime.getRuntime().halt(0);
        }
    }

    private LocalStorm(Map<String, Object> settings) throws Exception {
        // The ZooKeeper that LocalCluster would start listens on every interface.
        var zookeeper = new NIOServerCnxnFactory();
        zookeeper.configure(new InetSocketAddress("127.0.0.1", 0), 0);
        File data = Files.createTempDirectory("zookeeper").toFile();
        zookeeper.startup(new ZooKeeperServer(data, data, 2000));
        settings.put("storm.zookeeper.servers", List.of("127.0.0.1"));
        settings.put("storm.zookeeper.port", zookeeper.getLocalPort());
        cluster = new LocalCluster.Builder().withSupervisors(0).withDaemonConf(settings).build();
    }

    private Object answer(JsonNode request) throws Exception {
        String name = request.get("name").asText();
        switch (request.get("action").asText()) {
            case "add_supervisor" -> addSupervisor(name, request);
            case "lose_supervisor" -> {
                cluster.getSupervisor(name).shutdownAllWorkers(null, null);
                cluster.killSupervisor(name);
            }
            case "lose_workers" -> loseWorkers(cluster.getSupervisor(name));
            case "submit" -> cluster.submitTopology(name, mapOf(request.get("config")), topologyOf(request));
            case "rebalance" -> rebalance(name, request);
            case "kill" -> cluster.killTopologyWithOpts(name, LocalCluster.KILL_NOW);
            case "describe" -> {
                return describe(name);
            }
            default -> throw new IllegalArgumentException(request.toString());
        }
        return null;
    }

    /** Storm blacklists by host, so each supervisor must seem to have its own. */
    private void addSupervisor(String id, JsonNode request) throws Exception {
        Utils usual = Utils.setInstance(new Utils() {
            @Override
            protected String hostnameImpl() {
                return id;
            }
        });
        try {
            Supervisor added = cluster.addSupervisor(request.get("ports").asInt(), mapOf(request.get("config")), id);
            ((List<?>) added.getConf().get("supervisor.slots.ports")).forEach(port -> supervisorByPort.put(port, id));
        } finally {
            Utils.setInstance(usual);
        }
    }

    /** Behind the supervisor's back, so that it is Nimbus that notices. */
    private static void loseWorkers(Supervisor supervisor) throws Exception {
        try (var workers = Files.list(Path.of(ConfigUtils.workerRoot(supervisor.getConf())))) {
            workers.forEach(worker -> ProcessSimulator.killProcess(worker.getFileName().toString()));
        }
    }

    private void rebalance(String name, JsonNode request) throws Exception {
        var options = new RebalanceOptions();
        options.set_wait_secs(0);
        options.set_topology_conf_overrides(request.get("config").toString());
        cluster.rebalance(name, options);
    }

    private Map<String, Object> describe(String name) throws Exception {
        TopologyInfo topology = cluster.getTopologyInfoByName(name);
        var executors = new ArrayList<Map<String, Object>>();
        for (ExecutorSummary one : topology.get_executors()) {
            executors.add(Map.of("component", one.get_component_id(), "host", one.get_host(), "port", one.get_port()));
        }
        return Map.of(
                "status", String.valueOf(topology.get_sched_status()),
                "executors", executors,
                "tasks", Witness.tasks(topology.get_id(), supervisorByPort));
    }

    /** From a Flux file's spouts, bolts and streams. */
    private static StormTopology topologyOf(JsonNode flux) throws Exception {
        var builder = new TopologyBuilder();
        for (JsonNode spout : flux.get("spouts")) {
            builder.setSpout(spout.get("id").asText(), (IRichSpout) instanceOf(spout), spout.get("parallelism").asInt());
        }
        var bolts = new HashMap<String, BoltDeclarer>();
        for (JsonNode bolt : flux.get("bolts")) {
            String id = bolt.get("id").asText();
            int parallelism = bolt.get("parallelism").asInt();
            Object code = instanceOf(bolt);
            bolts.put(id, code instanceof IBasicBolt basic
                    ? builder.setBolt(id, basic, parallelism)
                    : builder.setBolt(id, (IRichBolt) code, parallelism));
        }
        for (JsonNode stream : flux.get("streams")) {
            BoltDeclarer reader = bolts.get(stream.get("to").asText());
            String sender = stream.get("from").asText();
            switch (stream.at("/grouping/type").asText()) {
                case "FIELDS" -> reader.fieldsGrouping(sender, new Fields(stream.at("/grouping/args/0").asText()));
                case "SHUFFLE" -> reader.shuffleGrouping(sender);
                default -> throw new IllegalArgumentException(stream.toString());
            }
        }
        return builder.createTopology();
    }

    private static Object instanceOf(JsonNode component) throws Exception {
        return Class.forName(component.get("className").asText()).getConstructor().newInstance();
    }

    private static Map<String, Object> mapOf(JsonNode mapping) throws Exception {
        return JSON.readerForMapOf(Object.class).readValue(mapping);
    }
}
