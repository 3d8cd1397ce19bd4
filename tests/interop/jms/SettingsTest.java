import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.JMSRuntimeException;
import jakarta.jms.Message;
import jakarta.jms.Queue;
import jakarta.jms.Topic;
import java.util.List;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.JmsTopic;
import org.apache.qpid.jms.message.JmsMessageSupport;
import org.junit.jupiter.api.Test;

/** What postino adds to JMS, as set in ../postino.toml: dead letters, back-off, expiry and duplicates. */
class SettingsTest extends JmsCase {
    /** Rolls back the first message of a queue this many times. */
    private void fail(Queue from, String body, int times) throws JMSException {
        JMSContext jms = transacted(NO_PREFETCH);
        try (JMSConsumer consumer = jms.createConsumer(from)) {
            for (int delivery = 1; delivery <= times; delivery++) {
                expectDelivery(consumer, body, delivery);
                jms.rollback();
            }
        }
    }

    private Message expectMoved(String to, String body, Queue origin) throws JMSException {
        Message moved = next(connect().createConsumer(new JmsQueue(to)));
        assertEquals(body, moved.getBody(String.class));
        assertEquals("queue://" + origin.getQueueName(), moved.getObjectProperty("JMS_postino_origin"));
        assertFalse(assertInstanceOf(String.class, moved.getObjectProperty("JMS_postino_reason")).isBlank());
        return moved;
    }

    @Test
    void tenthFailureMovesAMessageToTheDeadLetterQueue() throws JMSException {
        connect().createProducer().setProperty("order", 7).setJMSCorrelationID("c-7").send(queue, "poison");
        send(queue, "fine");
        fail(queue, "poison", 10);
        Message dead = expectMoved("DLQ." + name, "poison", queue);
        assertEquals(7, dead.getObjectProperty("order"));
        assertEquals("c-7", dead.getJMSCorrelationID());
        expectOnly(queue, "fine");
    }

    @Test
    void limitAndDeadLetterQueueCanBeSet() throws JMSException {
        Queue diverted = new JmsQueue("diverted");
        send(diverted, "poison");
        fail(diverted, "poison", 1);
        expectMoved("failed", "poison", diverted);
        expectOnly(diverted);
    }

    @Test
    void rejectedMessageIsDeadAtOnce() throws JMSException {
        send(queue, "invalid");
        Message message = next(connect(JMSContext.CLIENT_ACKNOWLEDGE).createConsumer(queue));
        message.setIntProperty(JmsMessageSupport.JMS_AMQP_ACK_TYPE, JmsMessageSupport.REJECTED);
        message.acknowledge();
        expectMoved("DLQ." + name, "invalid", queue);
    }

    @Test
    void retryHoldsBackItsOwnGroupOnly() throws JMSException {
        Queue patient = new JmsQueue("patient." + name);
        send(connect().createProducer().setProperty("JMSXGroupID", "a"), patient, "a1", "a2");
        send(connect().createProducer().setProperty("JMSXGroupID", "b"), patient, "b1");
        JMSContext jms = transacted(NO_PREFETCH);
        JMSConsumer consumer = jms.createConsumer(patient);
        expectDelivery(consumer, "a1", 1);
        jms.rollback();
        expectOnly(consumer, "b1", "a1", "a2");
    }

    @Test
    void expiredMessageMovesToTheExpiryQueueWithoutAConsumer() throws JMSException {
        Queue perishable = new JmsQueue("perishable");
        connect().createProducer().setTimeToLive(3_600_000).send(perishable, "fresh").setTimeToLive(100).send(perishable, "stale");
        expectMoved("expired", "stale", perishable);
        expectOnly(perishable, "fresh");
    }

    @Test
    void repeatedSendIsStoredOnceWhereAWindowIsSet() throws JMSException {
        Queue once = new JmsQueue("once." + name);
        for (Queue to : List.of(once, queue)) {
            sendWithId(to, "1", "first");
            sendWithId(to, "2", "second");
            sendWithId(to, "1", "repeat");
        }
        expectOnly(once, "first", "second");
        expectOnly(queue, "first", "second", "repeat");
        sendWithId(once, "2", "repeat of a consumed message");
        expectOnly(once);
    }

    @Test
    void brokerKeepsOtherConnectionsOffATemporaryQueue() throws JMSException {
        String address = connect().createTemporaryQueue().getQueueName();
        assertThrows(JMSRuntimeException.class, () -> connect().createConsumer(new JmsQueue(address)));
    }

    @Test
    void queueAndTopicMayShareAName() throws JMSException {
        Topic twin = new JmsTopic(name);
        JMSConsumer subscriber = connect().createConsumer(twin);
        connect().createProducer().send(queue, "to the queue").send(twin, "to the topic");
        expectOnly(subscriber, "to the topic");
        expectOnly(queue, "to the queue");
    }
}
