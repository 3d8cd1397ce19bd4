import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import java.util.Hashtable;
import javax.naming.Context;
import javax.naming.InitialContext;
import javax.naming.NamingException;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.objectweb.jtests.jms.admin.Admin;

/** JORAM's porting kit. Brokers create destinations on first use, so this only names them and empties queues. */
public final class JoramAdmin implements Admin {
    private final String url = System.getProperty("amqp.url");
    private final Hashtable<String, String> names = new Hashtable<>();

    public JoramAdmin() {
        names.put(Context.INITIAL_CONTEXT_FACTORY, "org.apache.qpid.jms.jndi.JmsInitialContextFactory");
    }

    @Override
    public String getName() {
        return "Qpid JMS at " + url;
    }

    @Override
    public Context createContext() throws NamingException {
        return new InitialContext(names);
    }

    @Override
    public void createQueue(String name) {
        names.put("queue." + name, name);
        try (JMSContext jms = new JmsConnectionFactory(url).createContext()) {
            JMSConsumer leftovers = jms.createConsumer(jms.createQueue(name));
            while (leftovers.receiveNoWait() != null) {
                System.out.println("removed a message that an earlier test left on " + name);
            }
        }
    }

    @Override
    public void createTopic(String name) {
        names.put("topic." + name, name);
    }

    @Override
    public void createConnectionFactory(String name) {
        names.put("connectionfactory." + name, url);
    }

    @Override
    public void createQueueConnectionFactory(String name) {
        createConnectionFactory(name);
    }

    @Override
    public void createTopicConnectionFactory(String name) {
        createConnectionFactory(name);
    }

    @Override
    public void deleteQueue(String name) {
        names.remove("queue." + name);
    }

    @Override
    public void deleteTopic(String name) {
        names.remove("topic." + name);
    }

    @Override
    public void deleteConnectionFactory(String name) {
        names.remove("connectionfactory." + name);
    }

    @Override
    public void deleteQueueConnectionFactory(String name) {
        deleteConnectionFactory(name);
    }

    @Override
    public void deleteTopicConnectionFactory(String name) {
        deleteConnectionFactory(name);
    }

    // scripts/conformance starts and stops the broker.

    @Override
    public void startServer() {}

    @Override
    public void stopServer() {}

    @Override
    public void start() {}

    @Override
    public void stop() {}
}
