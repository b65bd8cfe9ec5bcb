import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The workers of bank.py, with the Java client. The argument is the brokers. */
public class Bank {
    public static void main(String[] arguments) {
        for (int worker = 0; worker < 8; worker++) {
            TopicPartition orders = new TopicPartition("orders", worker);
            new Thread(() -> {
                while (true) {
                    try {
                        transfer(arguments[0], orders);
                    } catch (KafkaException | IllegalStateException error) {
                        System.out.println(orders + " " + error);
                    }
                }
            }).start();
        }
    }

    static void transfer(String servers, TopicPartition orders) {
        Map<String, Object> writing = Map.of(
            "bootstrap.servers", servers, "transactional.id", "worker-" + orders.partition(),
            "linger.ms", 0, "retry.backoff.ms", 5, "buffer.memory", 1 << 20);
        Map<String, Object> reading = Map.of(
            "bootstrap.servers", servers, "group.id", "bank", "enable.auto.commit", false,
            "auto.offset.reset", "earliest", "isolation.level", "read_committed");
        var producer = new KafkaProducer<>(writing, new StringSerializer(), new StringSerializer());
        try (var consumer = new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer())) {
            producer.initTransactions();
            consumer.assign(List.of(orders));
            ThreadLocalRandom chance = ThreadLocalRandom.current();
            while (true) {
                for (var order : consumer.poll(Duration.ofSeconds(1))) {
                    for (int aborts = chance.nextInt(10) == 0 ? 1 : 0; aborts >= 0; aborts--) {
                        producer.beginTransaction();
                        for (String topic : List.of("debits", "credits")) {
                            producer.send(new ProducerRecord<>(topic, chance.nextInt(2), null, order.value()));
                        }
                        producer.sendOffsetsToTransaction(
                            Map.of(orders, new OffsetAndMetadata(order.offset() + 1)), consumer.groupMetadata());
                        producer.flush();
                        if (aborts > 0) {
                            producer.abortTransaction();
                        } else {
                            producer.commitTransaction();
                        }
                    }
                }
            }
        } finally {
            producer.close(Duration.ZERO);
        }
    }
}
