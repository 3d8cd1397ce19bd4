import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;

import jakarta.jms.CompletionListener;
import jakarta.jms.Connection;
import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.JMSProducer;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Session;
import java.util.List;
import java.util.Map;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Acknowledgement modes, prefetch, redelivery and transactions. */
class AcknowledgementTest extends JmsCase {
    private static final int NO_ACKNOWLEDGE = 100;
    private static final int INDIVIDUAL_ACKNOWLEDGE = 101;

    @ParameterizedTest
    @ValueSource(ints = {JMSContext.AUTO_ACKNOWLEDGE, JMSContext.DUPS_OK_ACKNOWLEDGE, NO_ACKNOWLEDGE})
    void automaticModesConsumeOnReceive(int mode) throws JMSException {
        send(queue, "a", "b");
        expectOnly(connect(mode).createConsumer(queue), "a", "b");
        disconnect();
        expectOnly(queue);
    }

    @Test
    void clientModeAcknowledgesEverythingReceivedSoFar() throws JMSException {
        send(queue, "a", "b", "c", "d");
        JMSConsumer consumer = connect(JMSContext.CLIENT_ACKNOWLEDGE).createConsumer(queue);
        Message first = next(consumer);
        next(consumer);
        first.acknowledge();
        next(consumer);
        disconnect();
        consumer = connect().createConsumer(queue);
        expectDelivery(consumer, "c", 2);
        expectDelivery(consumer, "d", 1);
        expectOnly(consumer);
    }

    @Test
    void individualModeAcknowledgesOneMessage() throws JMSException {
        send(queue, "a", "b", "c");
        JMSConsumer consumer = connect(INDIVIDUAL_ACKNOWLEDGE).createConsumer(queue);
        List.of(next(consumer), next(consumer), next(consumer)).get(1).acknowledge();
        disconnect();
        expectOnly(queue, "a", "c");
    }

    @Test
    void acknowledgingAfterTheConsumerClosedStillCounts() throws JMSException {
        send(queue, "a", "b");
        JMSConsumer consumer = connect(JMSContext.CLIENT_ACKNOWLEDGE).createConsumer(queue);
        Message message = next(consumer);
        consumer.close();
        message.acknowledge();
        disconnect();
        expectOnly(queue, "b");
    }

    @Test
    void recoverDeliversAgainInOrder() throws JMSException {
        send(queue, "a", "b");
        JMSContext jms = connect(JMSContext.CLIENT_ACKNOWLEDGE);
        JMSConsumer consumer = jms.createConsumer(queue);
        expectOnly(consumer, "a", "b");
        jms.recover();
        expectDelivery(consumer, "a", 2);
        expectDelivery(consumer, "b", 2).acknowledge();
        disconnect();
        expectOnly(queue);
    }

    @Test
    void listenerThatThrowsGetsTheMessageAgain() throws Exception {
        send(queue, "a");
        var seen = new LinkedBlockingQueue<Message>();
        var failed = new AtomicBoolean();
        connect().createConsumer(queue).setMessageListener(message -> {
            seen.add(message);
            if (!failed.getAndSet(true)) {
                throw new IllegalStateException("the first attempt fails");
            }
        });
        assertEquals(next(seen).getJMSMessageID(), next(seen).getJMSMessageID());
    }

    @ParameterizedTest
    @ValueSource(strings = {"consumer", "session", "connection"})
    void prefetchIsNotMarkedRedeliveredAfterAnOrderlyClose(String closed) throws Exception {
        send(queue, "a", "b", "c");
        try (Connection connection = factory().createConnection()) {
            connection.start();
            Session session = connection.createSession();
            MessageConsumer first = session.createConsumer(queue);
            assertEquals("a", first.receive(PATIENCE_MILLIS).getBody(String.class));
            Map.of("consumer", first, "session", session, "connection", connection).get(closed).close();
            // The client may release what it holds only after its close has returned.
            if (!closed.equals("connection")) {
                connection.createSession().close();
            }
            JMSConsumer second = connect().createConsumer(queue);
            expectDelivery(second, "b", 1);
            expectDelivery(second, "c", 1);
        }
    }

    @Test
    void prefetchZeroTakesOnlyWhatIsAskedFor() throws JMSException {
        JMSConsumer one = connect(NO_PREFETCH).createConsumer(queue);
        JMSConsumer other = connect(NO_PREFETCH).createConsumer(queue);
        send(queue, "a", "b", "c", "d");
        expectDelivery(one, "a", 1);
        expectDelivery(other, "b", 1);
        expectDelivery(other, "c", 1);
        expectOnly(one, "d");
    }

    @Test
    void asynchronousSendsCompleteInOrder() throws Exception {
        var completed = new LinkedBlockingQueue<Object>();
        JMSProducer producer = connect().createProducer().setAsync(new CompletionListener() {
            @Override
            public void onCompletion(Message message) {
                completed.add(message);
            }

            @Override
            public void onException(Message message, Exception failure) {
                completed.add(failure);
            }
        });
        send(producer, queue, numbers(50));
        for (String body : numbers(50)) {
            assertEquals(body, assertInstanceOf(Message.class, next(completed)).getBody(String.class));
        }
        expectOnly(queue, numbers(50));
    }

    @Test
    void sendsAppearOnlyAtCommit() throws JMSException {
        JMSConsumer subscriber = connect().createConsumer(topic);
        JMSContext jms = transacted("jms.forceSyncSend=true");
        jms.createProducer().send(queue, "undone").send(topic, "undone");
        jms.rollback();
        jms.createProducer().send(queue, "kept").send(topic, "kept");
        expectOnly(queue);
        expectOnly(subscriber);
        jms.commit();
        expectOnly(queue, "kept");
        expectOnly(subscriber, "kept");
    }

    @ParameterizedTest
    @ValueSource(ints = {0, 1000})
    void rollbackCountsWhatWasReceivedAndKeepsTheOrder(int prefetch) throws JMSException {
        send(queue, "a", "b", "c");
        JMSContext jms = transacted("jms.prefetchPolicy.all=" + prefetch);
        JMSConsumer consumer = jms.createConsumer(queue);
        for (int delivery = 1; delivery <= 3; delivery++) {
            jms.rollback();
            expectDelivery(consumer, "a", delivery);
            expectDelivery(consumer, "b", delivery);
        }
        expectDelivery(consumer, "c", 1);
        jms.commit();
        disconnect();
        expectOnly(queue);
    }

    @Test
    void closingRollsBack() throws JMSException {
        send(queue, "a");
        JMSContext jms = transacted();
        next(jms.createConsumer(queue));
        jms.createProducer().send(queue, "undone");
        disconnect();
        JMSConsumer consumer = connect().createConsumer(queue);
        expectDelivery(consumer, "a", 2);
        expectOnly(consumer);
    }

    @Test
    void commitCoversAConsumerThatHasClosed() throws JMSException {
        send(queue, "a", "b");
        JMSContext jms = transacted();
        try (JMSConsumer consumer = jms.createConsumer(queue)) {
            next(consumer);
        }
        jms.commit();
        disconnect();
        expectOnly(queue, "b");
    }

    @Test
    void transactionMayBeLargerThanTheLinkCredit() throws JMSException {
        JMSContext jms = transacted();
        send(jms.createProducer(), queue, numbers(12_000));
        jms.commit();
        expectOnly(jms.createConsumer(queue), numbers(12_000));
        jms.commit();
        disconnect();
        expectOnly(queue);
    }
}
