import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import java.util.List;
import java.util.Scanner;
import org.apache.qpid.jms.JmsConnectionFactory;

/**
 * Sends each line of standard input, such as "NFL 2 jerseys", to the queue "orders", with its first word
 * as the property KIND. Then shows where the route in postino.toml put the orders.
 */
public class OrderRouter {
    public static void main(String[] args) {
        // If the broker restarts, failover repeats the send that was under way, with the same message ID.
        // The duplicate window in postino.toml then stores it once.
        String url = "failover:(" + System.getenv().getOrDefault("AMQP_URL", "amqp://127.0.0.1:5672") + ")";
        try (JMSContext jms = new JmsConnectionFactory(url).createContext(); var input = new Scanner(System.in)) {
            while (input.hasNext()) {
                String kind = input.next();
                String order = kind + input.nextLine();
                jms.createProducer().setProperty("KIND", kind).send(jms.createQueue("orders"), order);
                System.out.println("sent: " + order);
            }
            for (String queue : List.of("orders.nfl", "orders.nba", "orders.other")) {
                JMSConsumer consumer = jms.createConsumer(jms.createQueue(queue));
                for (String order; (order = consumer.receiveBodyNoWait(String.class)) != null; ) {
                    System.out.println(queue + ": " + order);
                }
            }
        }
    }
}
