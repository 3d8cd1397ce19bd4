import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.DeliveryMode;
import jakarta.jms.Destination;
import jakarta.jms.InvalidDestinationRuntimeException;
import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.JMSRuntimeException;
import jakarta.jms.Message;
import jakarta.jms.Queue;
import jakarta.jms.QueueBrowser;
import jakarta.jms.TemporaryQueue;
import java.util.ArrayList;
import java.util.Enumeration;
import java.util.List;
import org.apache.qpid.jms.JmsTemporaryQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Order, time, groups, browsing and temporary destinations. */
class QueuesTest extends JmsCase {
    private final JMSContext jms = connect();

    @Test
    void higherPriorityComesFirstAndEqualOnesKeepTheirOrder() throws JMSException {
        var expected = new ArrayList<String>();
        for (int priority = 0; priority <= 9; priority++) {
            send(jms.createProducer().setPriority(priority), queue, priority + "a", priority + "b");
            expected.addAll(0, List.of(priority + "a", priority + "b"));
        }
        expectOnly(queue, expected.toArray(String[]::new));
    }

    @Test
    void expiredMessageIsNotDelivered() throws Exception {
        jms.createProducer().send(queue, "a").setTimeToLive(1).send(queue, "stale").setTimeToLive(0).send(queue, "b");
        Thread.sleep(50);
        expectOnly(connect("jms.localMessageExpiry=false").createConsumer(queue), "a", "b");
    }

    @ParameterizedTest
    @ValueSource(strings = {"queue", "topic"})
    void delayedMessageIsNeverEarlyAndHoldsNothingBack(String kind) throws JMSException {
        Destination to = kind.equals("queue") ? queue : topic;
        JMSConsumer consumer = connect().createConsumer(to);
        jms.createProducer().setDeliveryDelay(3_600_000).send(to, "in an hour").setDeliveryDelay(500).send(to, "soon");
        Message soon = expectDelivery(consumer, "soon", 1);
        assertTrue(System.currentTimeMillis() >= soon.getJMSDeliveryTime(), "delivered early");
        send(to, "now");
        expectOnly(consumer, "now");
    }

    @Test
    void groupStaysWithOneConsumerInOrder() {
        var consumers = List.of(connect().createConsumer(queue), connect().createConsumer(queue));
        for (String number : numbers(5)) {
            for (String group : List.of("a", "b", "c")) {
                jms.createProducer().setProperty("JMSXGroupID", group).send(queue, group + number);
            }
        }
        var received = consumers.stream().map(JmsCase::drain).toList();
        for (String group : List.of("a", "b", "c")) {
            var shares = received.stream()
                    .map(bodies -> bodies.stream().filter(body -> body.startsWith(group)).map(body -> body.substring(1)).toList())
                    .filter(share -> !share.isEmpty())
                    .toList();
            assertEquals(List.of(List.of(numbers(5))), shares);
        }
    }

    @Test
    void groupMovesOnInOrderWhenItsOwnerLeaves() throws JMSException {
        send(jms.createProducer().setProperty("JMSXGroupID", "g"), queue, "a", "b", "c");
        JMSContext owner = connect(NO_PREFETCH);
        expectDelivery(owner.createConsumer(queue), "a", 1);
        JMSConsumer heir = connect().createConsumer(queue);
        expectOnly(heir);
        owner.close();
        expectOnly(heir, "b", "c");
    }

    @Test
    void selectorsSeeTheHeaders() throws JMSException {
        Message wanted = jms.createTextMessage("wanted");
        jms.createProducer().setDeliveryMode(DeliveryMode.NON_PERSISTENT).send(queue, "other");
        jms.createProducer().setJMSCorrelationID("c-1").setJMSType("order").setPriority(2).send(queue, wanted);
        for (String selector : List.of(
                "JMSMessageID = '" + wanted.getJMSMessageID() + "'", "JMSCorrelationID = 'c-1'", "JMSType IN ('order')",
                "JMSPriority BETWEEN 1 AND 3", "JMSDeliveryMode = 'PERSISTENT'",
                "JMSTimestamp = " + wanted.getJMSTimestamp() + " AND JMSType IS NOT NULL")) {
            assertEquals(List.of("wanted"), browse(selector), selector);
        }
    }

    @Test
    void selectorFindsAMatchBehindABacklog() throws JMSException {
        send(connect("jms.forceAsyncSend=true").createProducer().setProperty("n", 0), queue, numbers(5000));
        jms.createProducer().setProperty("n", 1).send(queue, "match");
        expectOnly(jms.createConsumer(queue, "n = 1"), "match");
    }

    @Test
    void brokerRefusesABadSelectorAndKeepsTheConnection() throws JMSException {
        JMSContext trusting = connect("jms.validateSelector=false");
        assertThrows(JMSRuntimeException.class, () -> trusting.createConsumer(queue, "n = = 1"));
        send(queue, "a");
        expectOnly(trusting.createConsumer(queue), "a");
    }

    @Test
    void browsingConsumesNothing() throws JMSException {
        send(queue, "a", "b");
        assertEquals(List.of("a", "b"), browse(null));
        JMSConsumer consumer = jms.createConsumer(queue);
        expectDelivery(consumer, "a", 1);
        expectDelivery(consumer, "b", 1);
        disconnect();
        assertEquals(List.of(), browse(null));
    }

    @ParameterizedTest
    @ValueSource(strings = {"queue", "topic"})
    void replyReachesATemporaryDestination(String kind) throws JMSException {
        Destination replies = kind.equals("queue") ? jms.createTemporaryQueue() : jms.createTemporaryTopic();
        JMSConsumer consumer = jms.createConsumer(replies);
        jms.createProducer().setJMSReplyTo(replies).send(queue, "ping");
        send(next(connect().createConsumer(queue)).getJMSReplyTo(), "pong");
        expectOnly(consumer, "pong");
    }

    @Test
    void temporaryQueueKeepsMessagesUntilItIsConsumed() throws JMSException {
        Queue temporary = jms.createTemporaryQueue();
        send(temporary, "a", "b");
        expectOnly(jms.createConsumer(temporary), "a", "b");
    }

    @Test
    void temporaryQueueEndsWithItsConnection() throws JMSException {
        JMSContext owner = connect();
        Queue temporary = new JmsTemporaryQueue(owner.createTemporaryQueue().getQueueName());
        send(temporary, "in time");
        owner.close();
        assertThrows(InvalidDestinationRuntimeException.class, () -> send(temporary, "too late"));
    }

    @Test
    void deletedTemporaryQueueRefusesSends() throws JMSException {
        TemporaryQueue temporary = jms.createTemporaryQueue();
        Queue remote = new JmsTemporaryQueue(temporary.getQueueName());
        temporary.delete();
        assertThrows(InvalidDestinationRuntimeException.class, () -> send(remote, "too late"));
    }

    private List<String> browse(String selector) throws JMSException {
        try (QueueBrowser browser = connect().createBrowser(queue, selector)) {
            var bodies = new ArrayList<String>();
            for (Enumeration<?> messages = browser.getEnumeration(); messages.hasMoreElements(); ) {
                bodies.add(((Message) messages.nextElement()).getBody(String.class));
            }
            return bodies;
        }
    }
}
