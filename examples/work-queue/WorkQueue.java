import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.Queue;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.apache.qpid.jms.policy.JmsDefaultPrefetchPolicy;

/** Three workers share a queue of jobs. A job that fails is rolled back, and some worker tries it again. */
public class WorkQueue {
    private static final int JOBS = 9;

    public static void main(String[] args) throws InterruptedException {
        var factory = new JmsConnectionFactory(System.getenv().getOrDefault("AMQP_URL", "amqp://127.0.0.1:5672"));
        // A worker holds one job at a time, so a slow job keeps no other waiting.
        ((JmsDefaultPrefetchPolicy) factory.getPrefetchPolicy()).setAll(0);
        var remaining = new CountDownLatch(JOBS);

        try (JMSContext jms = factory.createContext()) {
            Queue jobs = jms.createQueue("jobs");
            var workers = new ArrayList<JMSContext>();
            for (String name : List.of("worker-1", "worker-2", "worker-3")) {
                JMSContext worker = jms.createContext(JMSContext.SESSION_TRANSACTED);
                worker.createConsumer(jobs).setMessageListener(job -> work(name, worker, job, remaining));
                workers.add(worker);
            }
            for (int job = 1; job <= JOBS; job++) {
                jms.createProducer().send(jobs, "job " + job);
            }
            remaining.await();
            workers.forEach(JMSContext::close);
        }
    }

    private static void work(String name, JMSContext worker, Message job, CountDownLatch remaining) {
        try {
            String text = job.getBody(String.class);
            int attempt = job.getIntProperty("JMSXDeliveryCount");
            if (text.equals("job 5") && attempt == 1) {
                System.out.println(name + " failed " + text);
                worker.rollback();
                return;
            }
            System.out.println(name + " finished " + text + " on attempt " + attempt);
            worker.commit();
            remaining.countDown();
        } catch (JMSException unreadable) {
            unreadable.printStackTrace();
            worker.rollback();
        }
    }
}
