import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertNull;

import jakarta.jms.Destination;
import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.JMSProducer;
import jakarta.jms.Message;
import jakarta.jms.Queue;
import jakarta.jms.Topic;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.JmsTopic;
import org.apache.qpid.jms.message.JmsMessageIDBuilder;
import org.apache.qpid.jms.policy.JmsDefaultMessageIDPolicy;
import org.junit.jupiter.api.AfterEach;

/** Gives each test destinations of its own on the broker at $AMQP_URL, and closes what it opened. */
abstract class JmsCase {
    /** Only a failing test waits this long. */
    static final long PATIENCE_MILLIS = 20_000;

    static final String NO_PREFETCH = "jms.prefetchPolicy.all=0";

    final String name = UUID.randomUUID().toString();
    final Queue queue = new JmsQueue(name);
    final Topic topic = new JmsTopic("topic-" + name);
    final List<JMSContext> opened = new ArrayList<>();

    String url() {
        return System.getenv("AMQP_URL");
    }

    JmsConnectionFactory factory(String... options) {
        return new JmsConnectionFactory(url() + "?jms.requestTimeout=60000&jms.sendTimeout=60000&" + String.join("&", options));
    }

    JMSContext connect(String... options) {
        return connect(JMSContext.AUTO_ACKNOWLEDGE, options);
    }

    JMSContext connect(int mode, String... options) {
        JMSContext jms = factory(options).createContext(mode);
        opened.add(jms);
        return jms;
    }

    JMSContext transacted(String... options) {
        return connect(JMSContext.SESSION_TRANSACTED, options);
    }

    /** Connects with this test's client ID. */
    JMSContext identified() {
        return connect("jms.clientID=" + name);
    }

    @AfterEach
    void disconnect() {
        opened.forEach(JMSContext::close);
        opened.clear();
    }

    void send(Destination to, String... bodies) {
        send(connect().createProducer(), to, bodies);
    }

    static void send(JMSProducer producer, Destination to, String... bodies) {
        for (String body : bodies) {
            producer.send(to, body);
        }
    }

    /** Sends with a chosen message ID, as a client does that repeats a send after failover. */
    void sendWithId(Destination to, String id, String body) {
        JmsMessageIDBuilder fixed = (producer, sequence) -> "ID:" + id;
        JmsConnectionFactory factory = factory();
        ((JmsDefaultMessageIDPolicy) factory.getMessageIDPolicy()).setMessageIDBuilder(fixed);
        try (JMSContext jms = factory.createContext()) {
            jms.createProducer().send(to, body);
        }
    }

    static Message next(JMSConsumer consumer) {
        Message message = consumer.receive(PATIENCE_MILLIS);
        assertNotNull(message, "no message arrived");
        return message;
    }

    static <T> T next(BlockingQueue<T> seen) throws InterruptedException {
        T item = seen.poll(PATIENCE_MILLIS, TimeUnit.MILLISECONDS);
        assertNotNull(item, "the listener got nothing");
        return item;
    }

    /** Receives one message, and checks its body and which delivery of it this is. */
    static Message expectDelivery(JMSConsumer consumer, String body, int delivery) throws JMSException {
        Message message = next(consumer);
        assertEquals(body, message.getBody(String.class));
        assertEquals(delivery, message.getIntProperty("JMSXDeliveryCount"), "JMSXDeliveryCount of " + body);
        assertEquals(delivery > 1, message.getJMSRedelivered(), "JMSRedelivered of " + body);
        return message;
    }

    /** Receives these bodies in this order, and then finds nothing more. */
    static void expectOnly(JMSConsumer consumer, String... bodies) throws JMSException {
        for (String body : bodies) {
            assertEquals(body, next(consumer).getBody(String.class));
        }
        Message extra = consumer.receiveNoWait();
        assertNull(extra, extra == null ? "" : "unexpected message " + extra.getBody(Object.class));
    }

    void expectOnly(Queue from, String... bodies) throws JMSException {
        try (JMSConsumer consumer = connect().createConsumer(from)) {
            expectOnly(consumer, bodies);
        }
    }

    /** Receives until nothing is left. */
    static List<String> drain(JMSConsumer consumer) {
        var bodies = new ArrayList<String>();
        for (String body; (body = consumer.receiveBodyNoWait(String.class)) != null; ) {
            bodies.add(body);
        }
        return bodies;
    }

    static String[] numbers(int count) {
        var bodies = new String[count];
        for (int i = 0; i < count; i++) {
            bodies[i] = "%05d".formatted(i);
        }
        return bodies;
    }
}
