import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.DynamicTest.dynamicTest;

import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.JMSSecurityException;
import jakarta.jms.JMSSecurityRuntimeException;
import jakarta.jms.Message;
import jakarta.jms.Queue;
import jakarta.jms.Topic;
import java.util.Map;
import java.util.Random;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.JmsTopic;
import org.apache.qpid.jms.exceptions.JmsExceptionSupport;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestFactory;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Qpid JMS over TLS. The broker has the users of users.toml, and $CERTIFICATES holds the files. */
class SecuredTest extends JmsCase {
    private final Queue secretQueue = new JmsQueue("secret." + name + ".x");
    private final Topic secretTopic = new JmsTopic("secret." + name + ".x");

    @Override
    JmsConnectionFactory factory(String... options) {
        return super.factory(store("trust", "ca"), String.join("&", options));
    }

    private static String store(String kind, String file) {
        return "transport.%1$sStoreLocation=%2$s/%3$s.p12&transport.%1$sStorePassword=changeit"
                .formatted(kind, System.getenv("CERTIFICATES"), file);
    }

    private static String login(String user) {
        return "jms.username=" + user + "&jms.password=sesame";
    }

    @ParameterizedTest
    @ValueSource(strings = {"TLSv1.2", "TLSv1.3"})
    void largeMessageArrivesUnchanged(String protocol) throws JMSException {
        JMSContext jms = connect(login("alice"), "transport.enabledProtocols=" + protocol);
        var body = new byte[3 << 20];
        new Random(1).nextBytes(body);
        jms.createProducer().send(secretQueue, body);
        assertArrayEquals(body, next(jms.createConsumer(secretQueue)).getBody(byte[].class));
    }

    @Test
    void certificateLogsInAsItsCommonName() throws JMSException {
        JMSContext jms = connect(store("key", "alice"), "amqp.saslMechanisms=EXTERNAL");
        Message signed = jms.createTextMessage("a");
        signed.setStringProperty("JMSXUserID", "alice");
        jms.createProducer().send(secretQueue, signed);
        expectOnly(jms.createConsumer(secretQueue), "a");
    }

    @ParameterizedTest
    @ValueSource(strings = {"amqp.saslLayer=false", "amqp.saslMechanisms=ANONYMOUS", "amqp.saslMechanisms=EXTERNAL"})
    void clientWithoutALoginIsRefused(String option) {
        assertThrows(JMSSecurityException.class, () -> factory(option).createConnection().start());
    }

    @Test
    void userIdNamesTheSender() throws JMSException {
        JMSContext jms = connect(login("bob"), "jms.populateJMSXUserID=true");
        jms.createProducer().setProperty("JMSXUserID", "alice").send(secretQueue, "a");
        assertEquals("bob", next(jms.createConsumer(secretQueue)).getStringProperty("JMSXUserID"));
    }

    @Test
    void replyToATemporaryQueueNeedsNoPattern() throws JMSException {
        JMSContext client = connect(login("mallory"));
        JMSContext server = connect(login("alice"));
        Queue requests = new JmsQueue("open." + name);
        Queue replies = client.createTemporaryQueue();
        client.createProducer().setJMSReplyTo(replies).send(requests, "ping");
        server.createProducer().send(next(server.createConsumer(requests)).getJMSReplyTo(), "pong");
        expectOnly(client.createConsumer(replies), "pong");
    }

    @TestFactory
    Stream<DynamicTest> patternsLetAliceInAndKeepMalloryOut() {
        return table("mallory", Map.of(
                "send", jms -> jms.createProducer().send(secretQueue, "a"),
                "publish", jms -> jms.createProducer().send(secretTopic, "a"),
                "receive", jms -> jms.createConsumer(secretQueue),
                "browse", jms -> browse(jms, secretQueue),
                "subscribe", jms -> jms.createConsumer(secretTopic),
                "wildcard", jms -> jms.createConsumer(new JmsTopic("secret.#")),
                "durable", jms -> jms.createSharedDurableConsumer(secretTopic, name)));
    }

    @TestFactory
    Stream<DynamicTest> subscriptionsOfAliceAreClosedToBob() {
        JMSContext owner = connect(login("alice"));
        owner.createSharedConsumer(secretTopic, "shared" + name);
        Stream.of("joined", "ended")
                .map(which -> owner.createSharedDurableConsumer(secretTopic, which + name))
                .forEach(JMSConsumer::close);
        return table("bob", Map.of(
                "join shared", jms -> jms.createSharedConsumer(secretTopic, "shared" + name),
                "join durable", jms -> jms.createSharedDurableConsumer(secretTopic, "joined" + name),
                "unsubscribe", jms -> jms.unsubscribe("ended" + name)));
    }

    /** Each row is refused to {@code outsider}, and then done by alice. */
    private Stream<DynamicTest> table(String outsider, Map<String, Consumer<JMSContext>> rows) {
        return rows.entrySet().stream().map(row -> dynamicTest(row.getKey(), () -> {
            JMSContext jms = connect(login(outsider));
            String refusal = assertThrows(JMSSecurityRuntimeException.class, () -> row.getValue().accept(jms)).getMessage();
            assertTrue(refusal.contains("amqp:unauthorized-access"), refusal);
            row.getValue().accept(connect(login("alice")));
        }));
    }

    private static void browse(JMSContext jms, Queue queue) {
        try {
            jms.createBrowser(queue).getEnumeration().hasMoreElements();
        } catch (JMSException failure) {
            throw JmsExceptionSupport.createRuntimeException(failure);
        }
    }
}
