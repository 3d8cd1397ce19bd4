import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.Topic;
import java.util.HashMap;
import java.util.List;
import org.apache.qpid.jms.JmsConnectionFactory;

/** A chat room on one topic. Each member's selector lets in public messages and those addressed to them. */
public class Chat {
    public static void main(String[] args) throws JMSException {
        var factory = new JmsConnectionFactory(System.getenv().getOrDefault("AMQP_URL", "amqp://127.0.0.1:5672"));
        try (JMSContext jms = factory.createContext()) {
            Topic room = jms.createTopic("chat");
            List<String> members = List.of("red", "green", "blue");
            var inboxes = new HashMap<String, JMSConsumer>();
            for (String member : members) {
                // In a selector, a quote inside a string is written twice.
                String me = "'" + member.replace("'", "''") + "'";
                inboxes.put(member, jms.createConsumer(room, "sender <> " + me + " AND (recipient IS NULL OR recipient = " + me + ")"));
            }

            jms.createProducer().setProperty("sender", "red").send(room, "Hello, everyone");
            jms.createProducer().setProperty("sender", "green").setProperty("recipient", "red").send(room, "Lunch?");
            jms.createProducer().setProperty("sender", "red").setProperty("recipient", "green").send(room, "At noon");

            for (String member : members) {
                for (Message message; (message = inboxes.get(member).receiveNoWait()) != null; ) {
                    String how = message.propertyExists("recipient") ? "privately" : "in the room";
                    System.out.printf("%s hears %s %s: %s%n", member, message.getStringProperty("sender"), how, message.getBody(String.class));
                }
            }
        }
    }
}
