import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.JMSSecurityException;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** A broker whose one user is j2ee, with the password j2ee. */
class LoginTest extends JmsCase {
    @Test
    void knownUserSendsAndReceives() throws JMSException {
        JMSContext jms = connect("jms.username=j2ee", "jms.password=j2ee");
        JMSConsumer consumer = jms.createConsumer(queue);
        jms.createProducer().send(queue, "a");
        expectOnly(consumer, "a");
    }

    @ParameterizedTest
    @CsvSource({"j2ee, wrong", "invalid, invalid", "invalid, j2ee"})
    void wrongLoginIsASecurityException(String user, String password) {
        assertThrows(JMSSecurityException.class, () -> factory().createConnection(user, password).start());
    }
}
