import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.Queue;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.apache.qpid.jms.JmsQueue;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Two brokers with a port each share one data directory, and take turns to be killed. */
class FailoverTest extends JmsCase {
    private static final int KILLS = 20;
    private static final int MESSAGES_MAX = 99_999;
    private static final String RETRIES =
            "failover.reconnectDelay=10&failover.maxReconnectDelay=100&failover.maxReconnectAttempts=600";

    private final ExecutorService threads = Executors.newCachedThreadPool();
    private volatile boolean sending = true;
    private Path config;
    private Broker active;
    private Broker standby;
    private String known;

    @BeforeEach
    void prepareBrokers(@TempDir Path directory) {
        config = directory.resolve("postino.toml");
        active = Broker.standby(directory.resolve("data"), config);
        standby = Broker.standby(directory.resolve("data"), config);
    }

    @AfterEach
    void stopBrokers() throws Exception {
        try {
            sending = false;
            threads.shutdownNow();
            disconnect();
        } finally {
            standby.kill();
            active.kill();
        }
    }

    @Override
    JmsConnectionFactory factory(String... options) {
        return new JmsConnectionFactory("failover:(" + known + ")?" + RETRIES);
    }

    private void start(String toml) throws Exception {
        Files.writeString(config, toml);
        active.start();
        standby.standBy();
    }

    /** Kills the active broker. Once the standby has taken over, the killed one becomes its standby. */
    private void failOver() throws Exception {
        Broker killed = active;
        killed.kill();
        active = standby;
        standby = killed;
        active.awaitListening();
        standby.standBy();
    }

    @Test
    void nothingAcceptedIsLostAndNothingIsStoredTwice() throws Exception {
        start("[[queue]]\nname = 'once.#'\nduplicate_window = 100\n");
        known = active.url() + "," + standby.url();
        List<Sender> once = List.of(new Sender("once.a"), new Sender("once.b"), new Sender("once.c"));
        Sender consumed = new Sender("consumed");
        JMSConsumer consumer = connect().createConsumer(consumed.to);
        Future<Set<String>> received = threads.submit(() -> receiveUntilEnd(consumer));
        var all = new ArrayList<>(once);
        all.add(consumed);

        var random = new Random(1);
        for (int kill = 0; kill < KILLS; kill++) {
            for (Sender sender : all) {
                sender.awaitProgress();
            }
            LockSupport.parkNanos(random.nextInt(3_000_000));
            failOver();
        }
        for (Sender sender : all) {
            sender.awaitProgress();
        }
        sending = false;

        for (Sender sender : once) {
            assertEquals(sender.accepted(), drain(connect().createConsumer(sender.to)));
        }
        var expected = new TreeSet<>(consumed.accepted());
        send(consumed.to, "end");
        assertEquals(expected, received.get(PATIENCE_MILLIS, TimeUnit.MILLISECONDS));
    }

    @Test
    void clientThatKnowsOneBrokerIsToldOfTheOther() throws Exception {
        start("failover_servers = ['%s', '%s']\n".formatted(active.url(), standby.url()));
        known = active.url();
        JMSContext jms = connect();
        send(jms.createProducer(), queue, "before");
        failOver();
        send(jms.createProducer(), queue, "after");
        expectOnly(jms.createConsumer(queue), "before", "after");
    }

    private static Set<String> receiveUntilEnd(JMSConsumer consumer) {
        var bodies = new TreeSet<String>();
        for (String body; !"end".equals(body = consumer.receiveBody(String.class)); ) {
            bodies.add(body);
        }
        return bodies;
    }

    /** Sends numbered persistent messages on a connection of its own, each waiting for its answer. */
    private final class Sender {
        final Queue to;
        private final Semaphore progress = new Semaphore(0);
        private final Future<Integer> count;

        Sender(String queueName) {
            to = new JmsQueue(queueName);
            JMSContext jms = connect();
            count = threads.submit(() -> {
                int sent = 0;
                for (; sending && sent < MESSAGES_MAX; sent++) {
                    jms.createProducer().send(to, "%05d".formatted(sent));
                    progress.release();
                }
                return sent;
            });
        }

        void awaitProgress() throws Exception {
            progress.drainPermits();
            boolean moved = progress.tryAcquire(5, PATIENCE_MILLIS, TimeUnit.MILLISECONDS);
            assertTrue(moved, to + (count.isDone() ? " ended after " + count.get() : " is stuck"));
        }

        List<String> accepted() throws Exception {
            return List.of(numbers(count.get(PATIENCE_MILLIS, TimeUnit.MILLISECONDS)));
        }
    }
}
