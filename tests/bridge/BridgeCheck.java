import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.JMSProducer;
import jakarta.jms.Message;
import jakarta.jms.Queue;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.qpid.jms.JmsConnectionFactory;

/**
 * The Qpid JMS side of scripts/bridge-check: {@code send|verify URL QUEUE COUNT BODY_BYTES}.
 * Every header and property of a message follows from its number, so that it can be checked.
 */
final class BridgeCheck {
    private static final long TTL_MS = 86_400_000;
    private static final long PATIENCE_MS = 60_000;
    private static final long QUIET_MS = 3_000;

    public static void main(String[] args) throws JMSException {
        int count = Integer.parseInt(args[3]);
        int bodyBytes = Integer.parseInt(args[4]);
        var factory = new JmsConnectionFactory(args[1]);
        try (JMSContext jms = factory.createContext(JMSContext.SESSION_TRANSACTED)) {
            Queue queue = jms.createQueue(args[2]);
            if (args[0].equals("send")) {
                send(jms, queue, count, bodyBytes);
            } else {
                verify(jms, queue, count, bodyBytes);
            }
            jms.commit();
        }
    }

    private static Map<String, Object> properties(int n) {
        return Map.of("n", n, "big", n * 1_000_000_007L, "price", n / 8.0, "even", n % 2 == 0,
                "small", (short) n, "name", "caff\u00e8 " + n, "JMSXGroupID", "group-" + n % 7);
    }

    private static String body(int n, int bytes) {
        return (n + ".".repeat(bytes)).substring(0, bytes);
    }

    private static void send(JMSContext jms, Queue queue, int count, int bodyBytes) {
        JMSProducer producer = jms.createProducer().setPriority(6).setTimeToLive(TTL_MS);
        producer.setJMSReplyTo(jms.createTopic("replies"));
        for (int n = 0; n < count; n++) {
            properties(n).forEach(producer::setProperty);
            producer.setJMSCorrelationID("order-" + n).setJMSType("type-" + n % 3);
            producer.send(queue, body(n, bodyBytes));
            if (n % 1000 == 999) {
                jms.commit();
            }
        }
    }

    private static boolean isIntact(Message message, int n, int bodyBytes) throws JMSException {
        Map<String, Object> found = new HashMap<>();
        for (Object name : Collections.list((java.util.Enumeration<?>) message.getPropertyNames())) {
            found.put((String) name, message.getObjectProperty((String) name));
        }
        found.remove("JMSXDeliveryCount");
        List<Object> headers = Arrays.asList(message.getJMSCorrelationID(), message.getJMSType(),
                message.getJMSPriority(), message.getJMSDeliveryMode(), message.getJMSRedelivered(),
                message.getJMSExpiration() - message.getJMSTimestamp(),
                message.getJMSReplyTo() instanceof jakarta.jms.Topic topic ? topic.getTopicName() : null);
        return headers.equals(List.of("order-" + n, "type-" + n % 3, 6, 2, false, TTL_MS, "replies"))
                && message.getJMSMessageID().endsWith("-" + (n + 1))
                && found.equals(properties(n))
                && message.getBody(String.class).equals(body(n, bodyBytes));
    }

    /** Prints how many were lost, repeated, out of order and altered. */
    private static void verify(JMSContext jms, Queue queue, int count, int bodyBytes) throws JMSException {
        JMSConsumer consumer = jms.createConsumer(queue);
        boolean[] seen = new boolean[count];
        int lost = count;
        int repeated = 0;
        int late = 0;
        int altered = 0;
        int highest = -1;
        for (Message message; (message = consumer.receive(lost > 0 ? PATIENCE_MS : QUIET_MS)) != null; ) {
            int n = message.getIntProperty("n");
            if (seen[n]) {
                repeated++;
                continue;
            }
            seen[n] = true;
            late += n < highest ? 1 : 0;
            highest = Math.max(highest, n);
            altered += isIntact(message, n, bodyBytes) ? 0 : 1;
            if (--lost % 1000 == 0) {
                jms.commit();
            }
        }
        System.out.printf("%d lost, %d repeated, %d out of order, %d altered%n", lost, repeated, late, altered);
    }
}
