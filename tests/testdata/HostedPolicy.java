import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses, as hosted clusters do, the setting that a topic's name has between "refuses." and "_". */
public class HostedPolicy implements CreateTopicPolicy {
    @Override
    public void validate(RequestMetadata request) {
        request.configs().forEach((name, value) -> {
            if (request.topic().contains("refuses." + name + "_") && refused(name, value)) {
                throw new PolicyViolationException("refused: " + name);
            }
        });
    }

    private static boolean refused(String name, String value) {
        return switch (name) {
            case "segment.bytes" -> Long.parseLong(value) < 50 << 20;
            case "max.message.bytes" -> Long.parseLong(value) > (1 << 20) + 12;
            case "retention.bytes", "retention.ms" -> Long.parseLong(value) < 0;
            case "cleanup.policy" -> value.equals("compact");
            default -> false;
        };
    }

    @Override
    public void configure(Map<String, ?> configs) {}

    @Override
    public void close() {}
}
