import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.AlterConfigPolicy;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/**
 * Plays a managed service. A topic named fixed-* keeps the cleanup.policy that it was created with. One named
 * fixed-lag-* takes no compaction lag either.
 */
public class FixedSettings implements AlterConfigPolicy, CreateTopicPolicy {
    @Override
    public void validate(AlterConfigPolicy.RequestMetadata request) {
        String topic = request.resource().name();
        // Kafka also asks this policy about the settings of a topic that it is creating.
        boolean creating = StackWalker.getInstance().walk(s -> s.anyMatch(f -> f.getMethodName().equals("createTopics")));
        if (!creating && topic.startsWith("fixed-") && request.configs().containsKey("cleanup.policy")) {
            throw new PolicyViolationException("cannot alter cleanup.policy");
        }
        refuseLag(topic, request.configs());
    }

    @Override
    public void validate(CreateTopicPolicy.RequestMetadata request) {
        refuseLag(request.topic(), request.configs());
    }

    private static void refuseLag(String topic, Map<String, String> configs) {
        if (topic.startsWith("fixed-lag-") && configs.keySet().stream().anyMatch(k -> k.endsWith(".lag.ms"))) {
            throw new PolicyViolationException("cannot set a compaction lag");
        }
    }

    @Override
    public void configure(Map<String, ?> configs) {}

    @Override
    public void close() {}
}
