import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.Queue;
import java.util.List;
import java.util.Locale;
import org.apache.qpid.jms.JmsConnectionFactory;

/** A client asks a service over a queue, and gets each answer on a temporary queue of its own. */
public class RequestReply {
    public static void main(String[] args) throws JMSException {
        var factory = new JmsConnectionFactory(System.getenv().getOrDefault("AMQP_URL", "amqp://127.0.0.1:5672"));
        try (JMSContext service = factory.createContext(); JMSContext client = factory.createContext()) {
            service.createConsumer(service.createQueue("shout")).setMessageListener(request -> answer(service, request));

            Queue replies = client.createTemporaryQueue();
            for (String word : List.of("one", "two", "three")) {
                Message request = client.createTextMessage(word);
                client.createProducer().setJMSReplyTo(replies).send(client.createQueue("shout"), request);
                // The selector skips a late answer to an earlier request.
                try (JMSConsumer reply = client.createConsumer(replies, "JMSCorrelationID = '" + request.getJMSMessageID() + "'")) {
                    System.out.println(word + " -> " + reply.receiveBody(String.class, 10_000));
                }
            }
        }
    }

    private static void answer(JMSContext service, Message request) {
        try {
            service.createProducer()
                    .setJMSCorrelationID(request.getJMSMessageID())
                    .send(request.getJMSReplyTo(), request.getBody(String.class).toUpperCase(Locale.ROOT));
        } catch (JMSException unreadable) {
            unreadable.printStackTrace();
        }
    }
}
