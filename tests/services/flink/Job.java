import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;

/** Runs a job with known figures on a local cluster, which then serves REST until it is ended. */
public class Job {
    public static void main(String[] args) throws Exception {
        Configuration settings = Configuration.fromMap(Map.of(
                "rest.bind-port", args[0],
                "rest.address", "127.0.0.1",
                "rest.bind-address", "127.0.0.1",
                "jobmanager.bind-host", "127.0.0.1",
                "taskmanager.bind-host", "127.0.0.1",
                "taskmanager.host", "127.0.0.1",
                "io.tmp.dirs", args[1],
                "metrics.fetcher.update-interval", "200 ms"));
        StreamExecutionEnvironment env = new StreamExecutionEnvironment(settings);
        env.disableOperatorChaining();

        DataStream<String> lines = env.fromSequence(1, 2000).name("numbers").setParallelism(1)
                .map(number -> String.format("%0100d", number))
                .returns(Types.STRING).name("pad <100> & \"go\"").setParallelism(1);
        DataStream<String> kept = lines.rebalance()
                .filter(line -> {
                    Thread.sleep(2);
                    return Long.parseLong(line) % 4 == 0;
                }).name("quarter").setParallelism(2);
        kept.keyBy(line -> line, Types.STRING)
                .sinkTo(new DiscardingSink<>()).name("keyed").setParallelism(2);
        kept.broadcast().sinkTo(new DiscardingSink<>()).name("everyone").setParallelism(3);

        Files.writeString(Path.of(args[1], "execution-plan.json"), env.getExecutionPlan());
        MiniCluster cluster = new MiniCluster(new MiniClusterConfiguration.Builder()
                .setConfiguration(settings)
                .setCommonBindAddress("127.0.0.1")
                .setNumSlotsPerTaskManager(3)
                .build());
        cluster.start();
        cluster.submitJob(env.getStreamGraph().getJobGraph()).get();
        Thread.currentThread().join();
    }
}
