import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.Socket;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.metrics.KafkaMetric;
import org.apache.kafka.common.metrics.MetricsReporter;

/** Stands for a telemetry plugin: once it is configured, it dials the loopback port in a system property. */
public class PhonesHome implements MetricsReporter {
    public void configure(Map<String, ?> configs) {
        try {
            new Socket("127.0.0.1", Integer.getInteger("phones.home.to")).close();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    public void init(List<KafkaMetric> metrics) {}

    public void metricChange(KafkaMetric metric) {}

    public void metricRemoval(KafkaMetric metric) {}

    public void close() {}
}
