import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.Socket;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.metrics.KafkaMetric;
import org.apache.kafka.common.metrics.MetricsReporter;

/** Stands for a telemetry plugin: once it is configured, it dials the loopback port that its config names. */
public class PhonesHome implements MetricsReporter {
    public void configure(Map<String, ?> configs) {
        try {
            new Socket("127.0.0.1", Integer.parseInt(configs.get("phones.home.to").toString())).close();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    public void init(List<KafkaMetric> metrics) {}

    public void metricChange(KafkaMetric metric) {}

    public void metricRemoval(KafkaMetric metric) {}

    public void close() {}
}
