import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import jakarta.jms.ConnectionFactory;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import java.util.Locale;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.jms.annotation.EnableJms;
import org.springframework.jms.annotation.JmsListener;
import org.springframework.jms.config.DefaultJmsListenerContainerFactory;
import org.springframework.jms.connection.CachingConnectionFactory;
import org.springframework.jms.core.JmsTemplate;
import org.springframework.messaging.handler.annotation.Header;
import org.springframework.messaging.handler.annotation.SendTo;

/** Spring's JmsTemplate and JmsListener, set up as docs/jms.md shows. */
class SpringTest extends JmsCase {
    @Configuration(proxyBeanMethods = false)
    @EnableJms
    static class Shop {
        @Bean
        DefaultJmsListenerContainerFactory jmsListenerContainerFactory(ConnectionFactory connections) {
            var containers = new DefaultJmsListenerContainerFactory();
            containers.setConnectionFactory(connections);
            containers.setSessionTransacted(true);
            containers.setErrorHandler(System.out::println);
            return containers;
        }

        @JmsListener(destination = "spring.shout", concurrency = "2")
        String shout(String text) {
            return text.toUpperCase(Locale.ROOT);
        }

        @JmsListener(destination = "spring.flaky")
        @SendTo("spring.done")
        String failTwice(String text, @Header("JMSXDeliveryCount") int delivery) {
            if (delivery < 3) {
                throw new IllegalStateException("attempt " + delivery + " fails");
            }
            return text + " on attempt " + delivery;
        }
    }

    private static JmsTemplate template(ConnectionFactory connections) {
        var template = new JmsTemplate(connections);
        template.setReceiveTimeout(PATIENCE_MILLIS);
        return template;
    }

    private AnnotationConfigApplicationContext startShop() {
        var spring = new AnnotationConfigApplicationContext();
        spring.registerBean(ConnectionFactory.class, () -> factory());
        spring.register(Shop.class);
        spring.refresh();
        return spring;
    }

    @Test
    void templateWithAConnectionPerCallKeepsOrderAndMarksNothingRedelivered() throws JMSException {
        JmsTemplate template = template(factory());
        for (String body : numbers(12)) {
            template.convertAndSend(name, body);
        }
        for (String body : numbers(12)) {
            Message message = template.receive(name);
            assertEquals(body, message.getBody(String.class));
            assertFalse(message.getJMSRedelivered());
        }
    }

    @Test
    void templateOnACachedConnectionSelects() {
        var cached = new CachingConnectionFactory(factory());
        JmsTemplate template = template(cached);
        for (int id = 1; id <= 2; id++) {
            String correlation = "order-" + id;
            template.convertAndSend(name, Map.of("id", id), message -> {
                message.setJMSCorrelationID(correlation);
                return message;
            });
        }
        assertEquals(Map.of("id", 2), template.receiveSelectedAndConvert(name, "JMSCorrelationID = 'order-2'"));
        assertEquals(Map.of("id", 1), template.receiveAndConvert(name));
        cached.destroy();
    }

    @Test
    void listenerAnswersARequest() throws JMSException {
        try (var spring = startShop()) {
            JmsTemplate template = template(spring.getBean(ConnectionFactory.class));
            Message reply = template.sendAndReceive("spring.shout", session -> session.createTextMessage("hello"));
            assertEquals("HELLO", reply.getBody(String.class));
        }
    }

    @Test
    void transactedListenerIsRetriedUntilItSucceeds() {
        try (var spring = startShop()) {
            JmsTemplate template = template(spring.getBean(ConnectionFactory.class));
            template.convertAndSend("spring.flaky", "order");
            assertEquals("order on attempt 3", template.receiveAndConvert("spring.done"));
        }
    }
}
