import jakarta.jms.*;
import java.util.*;
import javax.naming.*;

public class Hello {
    public static void main(String[] args) throws NamingException {
        var jndi = new InitialContext(new Hashtable<>(Map.of(
                Context.INITIAL_CONTEXT_FACTORY, "org.apache.qpid.jms.jndi.JmsInitialContextFactory",
                Context.PROVIDER_URL, System.getenv().getOrDefault("AMQP_URL", "amqp://127.0.0.1:5672"))));
        var queue = (Destination) jndi.lookup("dynamicQueues/hello");
        try (var jms = ((ConnectionFactory) jndi.lookup("ConnectionFactory")).createContext()) {
            jms.createProducer().send(queue, "Hello from Java");
            System.out.println(jms.createConsumer(queue).receiveBody(String.class));
        }
    }
}
