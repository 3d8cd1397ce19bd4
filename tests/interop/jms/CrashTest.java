import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.InvalidDestinationRuntimeException;
import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSRuntimeException;
import jakarta.jms.Message;
import jakarta.jms.Queue;
import jakarta.jms.Topic;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Supplier;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.JmsTopic;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** What survives {@code kill -9}. Each test has a broker of its own. */
class CrashTest extends JmsCase {
    private static final int KILLS = 12;

    private final Queue left = new JmsQueue("left");
    private final Queue right = new JmsQueue("right");
    private Broker broker;

    @BeforeEach
    void startBroker(@TempDir Path directory) throws Exception {
        broker = new Broker(directory.resolve("data"));
    }

    @AfterEach
    void stopBroker() throws Exception {
        try {
            disconnect();
        } finally {
            broker.kill();
        }
    }

    @Override
    String url() {
        return broker.url();
    }

    /** Kills the broker under its open connections, and starts it again. */
    private void crash() throws Exception {
        broker.kill();
        for (JMSContext jms : opened) {
            try {
                jms.close();
            } catch (JMSRuntimeException expected) {
                System.out.println("closing a connection to the killed broker: " + expected);
            }
        }
        opened.clear();
        broker.start();
    }

    @Test
    void acceptedMessagesSurviveAndAcknowledgedOnesStayGone() throws Exception {
        send(queue, "a", "b", "c");
        expectDelivery(connect().createConsumer(queue), "a", 1);
        disconnect();
        send(queue, "d");
        crash();
        expectOnly(queue, "b", "c", "d");
    }

    @Test
    void durableSubscriptionSurvivesWithItsSelectorAndPosition() throws Exception {
        Supplier<JMSConsumer> subscribe = () -> identified().createDurableConsumer(topic, "sub", "wanted", false);
        subscribe.get();
        crash();
        send(connect().createProducer().setProperty("wanted", true), topic, "a", "b");
        send(topic, "unwanted");
        crash();
        expectDelivery(subscribe.get(), "a", 1);
        disconnect();
        crash();
        expectOnly(subscribe.get(), "b");
    }

    @Test
    void onlyTheDurableSharedSubscriptionSurvives() throws Exception {
        connect().createSharedDurableConsumer(topic, "durable");
        connect().createSharedConsumer(topic, "passing");
        send(topic, "a", "b");
        crash();
        JMSConsumer one = connect(NO_PREFETCH).createSharedDurableConsumer(topic, "durable");
        JMSConsumer other = connect(NO_PREFETCH).createSharedDurableConsumer(topic, "durable");
        assertEquals("a", next(one).getBody(String.class));
        expectOnly(other, "b");
        expectOnly(connect().createSharedConsumer(topic, "passing"));
    }

    @Test
    void durableWildcardSubscriptionSurvives() throws Exception {
        Topic pattern = new JmsTopic("orders.#");
        identified().createDurableConsumer(pattern, "sub").close();
        send(new JmsTopic("orders.eu"), "before");
        crash();
        send(new JmsTopic("orders.us.rush"), "after");
        JMSConsumer consumer = identified().createDurableConsumer(pattern, "sub");
        assertEquals(List.of("after", "before"), drain(consumer).stream().sorted().toList());
    }

    @Test
    void removedSubscriptionStaysRemoved() throws Exception {
        JMSContext jms = identified();
        jms.createDurableConsumer(topic, "sub").close();
        send(topic, "discarded");
        jms.unsubscribe("sub");
        crash();
        assertThrows(InvalidDestinationRuntimeException.class, () -> identified().unsubscribe("sub"));
    }

    @Test
    void committedTransactionSurvivesAndAnOpenOneIsUndone() throws Exception {
        send(left, "a", "b");
        JMSContext jms = transacted(NO_PREFETCH, "jms.forceSyncSend=true");
        JMSConsumer consumer = jms.createConsumer(left);
        jms.createProducer().send(right, next(consumer));
        jms.commit();
        jms.createProducer().send(right, next(consumer));
        crash();
        expectOnly(left, "b");
        expectOnly(right, "a");
    }

    @Test
    void prioritiesSurvive() throws Exception {
        for (int priority : new int[] {4, 0, 9, 7}) {
            connect().createProducer().setPriority(priority).send(queue, "p" + priority);
        }
        crash();
        expectOnly(queue, "p9", "p7", "p4", "p0");
    }

    @Test
    void delaysSurvive() throws Exception {
        connect().createProducer().setDeliveryDelay(3_600_000).send(queue, "in an hour").setDeliveryDelay(2000).send(queue, "soon");
        crash();
        JMSConsumer consumer = connect().createConsumer(queue);
        Message soon = expectDelivery(consumer, "soon", 1);
        assertTrue(System.currentTimeMillis() >= soon.getJMSDeliveryTime(), "delivered early");
        expectOnly(consumer);
    }

    @Test
    void deliveryCountsSurviveAndEndInTheDeadLetterQueue() throws Exception {
        Queue fragile = new JmsQueue("fragile." + name);
        send(fragile, "poison");
        for (int delivery = 1; delivery <= 3; delivery++) {
            JMSContext jms = transacted(NO_PREFETCH);
            expectDelivery(jms.createConsumer(fragile), "poison", delivery);
            jms.rollback();
            disconnect();
            crash();
        }
        expectOnly(fragile);
        expectOnly(new JmsQueue("DLQ.fragile." + name), "poison");
    }

    @Test
    void duplicateWindowSurvives() throws Exception {
        Queue once = new JmsQueue("once." + name);
        sendWithId(once, "1", "consumed");
        expectOnly(once, "consumed");
        disconnect();
        sendWithId(once, "2", "waiting");
        crash();
        sendWithId(once, "1", "repeat");
        sendWithId(once, "2", "repeat");
        expectOnly(once, "waiting");
    }

    @Test
    void transactedMoversBetweenCoresLoseAndRepeatNothing() throws Exception {
        send(left, numbers(200));
        var random = new Random(1);
        ExecutorService threads = Executors.newFixedThreadPool(2);
        for (int kill = 0; kill < KILLS; kill++) {
            var commits = new Semaphore(0);
            var movers = List.of(threads.submit(() -> move(left, right, commits)), threads.submit(() -> move(right, left, commits)));
            assertTrue(commits.tryAcquire(5 + random.nextInt(30), PATIENCE_MILLIS, TimeUnit.MILLISECONDS), "the movers are stuck");
            LockSupport.parkNanos(random.nextInt(3_000_000));
            for (Future<JMSRuntimeException> mover : movers) {
                assertNull(mover.isDone() ? mover.get() : null, "a mover failed before the kill");
            }
            broker.kill();
            for (Future<JMSRuntimeException> mover : movers) {
                mover.get(PATIENCE_MILLIS, TimeUnit.MILLISECONDS);
            }
            broker.start();
        }
        threads.shutdown();
        var found = new ArrayList<String>();
        // A message that is in flight at ten of the kills is rightly dead-lettered.
        for (String each : List.of("left", "right", "DLQ.left", "DLQ.right")) {
            found.addAll(drain(connect().createConsumer(new JmsQueue(each))));
        }
        assertEquals(List.of(numbers(200)), found.stream().sorted().toList());
    }

    /** Moves up to three messages per transaction, and returns the failure that stopped it. */
    private JMSRuntimeException move(Queue from, Queue to, Semaphore commits) {
        try (JMSContext jms = factory("jms.prefetchPolicy.all=10").createContext(JMSContext.SESSION_TRANSACTED)) {
            JMSConsumer consumer = jms.createConsumer(from);
            while (true) {
                int moved = 0;
                for (String body; moved < 3 && (body = consumer.receiveBody(String.class, 20)) != null; moved++) {
                    jms.createProducer().send(to, body);
                }
                jms.commit();
                commits.release(Math.min(moved, 1));
            }
        } catch (JMSRuntimeException failure) {
            return failure;
        }
    }
}
