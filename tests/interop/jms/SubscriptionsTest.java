import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.jms.Connection;
import jakarta.jms.InvalidClientIDException;
import jakarta.jms.InvalidDestinationRuntimeException;
import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.JMSRuntimeException;
import jakarta.jms.Topic;
import java.util.List;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Durable, shared and wildcard subscriptions, noLocal and client IDs. */
class SubscriptionsTest extends JmsCase {
    @Test
    void durableSubscriptionCollectsWhileItsConsumerIsAway() throws JMSException {
        identified().createDurableConsumer(topic, "sub", "n > 1", false);
        disconnect();
        connect().createProducer().setProperty("n", 1).send(topic, "low").setProperty("n", 2).send(topic, "high");
        expectOnly(identified().createDurableConsumer(topic, "sub", "n > 1", false), "high");
    }

    @ParameterizedTest
    @ValueSource(strings = {"topic", "selector"})
    void changedDurableSubscriptionStartsEmpty(String changed) throws JMSException {
        JMSContext jms = identified();
        jms.createDurableConsumer(topic, "sub").close();
        send(topic, "old");
        Topic now = changed.equals("topic") ? jms.createTopic("other-" + name) : topic;
        JMSConsumer consumer = jms.createDurableConsumer(now, "sub", changed.equals("selector") ? "n IS NULL" : null, false);
        send(now, "new");
        expectOnly(consumer, "new");
    }

    @Test
    void unsubscribeDiscardsTheBacklog() throws JMSException {
        JMSContext jms = identified();
        jms.createDurableConsumer(topic, "sub").close();
        send(topic, "discarded");
        jms.unsubscribe("sub");
        assertThrows(InvalidDestinationRuntimeException.class, () -> jms.unsubscribe("sub"));
        expectOnly(jms.createDurableConsumer(topic, "sub"));
    }

    @Test
    void subscriptionInUseElsewhereCannotBeRemovedOrChanged() throws JMSException {
        JMSConsumer consumer = connect().createSharedDurableConsumer(topic, name);
        assertThrows(JMSRuntimeException.class, () -> connect().unsubscribe(name));
        assertThrows(JMSRuntimeException.class, () -> connect().createSharedDurableConsumer(topic, name, "n = 1"));
        send(topic, "still here");
        expectOnly(consumer, "still here");
    }

    @Test
    void subscriptionNameBelongsToItsClientId() throws JMSException {
        JMSConsumer one = identified().createDurableConsumer(topic, "sub");
        JMSConsumer other = connect("jms.clientID=other-" + name).createDurableConsumer(topic, "sub");
        send(topic, "a");
        expectOnly(one, "a");
        expectOnly(other, "a");
    }

    @Test
    void clientIdHasOneConnectionAtATime() throws JMSException {
        JMSContext first = identified();
        first.start();
        try (Connection second = factory().createConnection()) {
            assertThrows(InvalidClientIDException.class, () -> second.setClientID(name));
        }
        first.close();
        expectOnly(identified().createConsumer(queue));
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void sharedSubscriptionSplitsOneCopy(boolean durable) throws JMSException {
        Supplier<JMSConsumer> join = () -> durable
                ? connect(NO_PREFETCH).createSharedDurableConsumer(topic, name)
                : connect(NO_PREFETCH).createSharedConsumer(topic, name);
        JMSConsumer one = join.get();
        JMSConsumer other = join.get();
        send(topic, "a", "b", "c");
        expectDelivery(one, "a", 1);
        expectDelivery(other, "b", 1);
        one.close();
        expectOnly(other, "c");
        disconnect();
        send(topic, "while away");
        expectOnly(join.get(), durable ? new String[] {"while away"} : new String[0]);
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void noLocalHidesTheConnectionsOwnMessages(boolean durable) throws JMSException {
        JMSContext jms = identified();
        JMSConsumer consumer = durable ? jms.createDurableConsumer(topic, "sub", null, true) : jms.createConsumer(topic, null, true);
        jms.createProducer().send(topic, "own");
        send(topic, "foreign");
        expectOnly(consumer, "foreign");
    }

    @Test
    void rollbackRedeliversToThatSubscriberAlone() throws JMSException {
        JMSContext jms = transacted();
        JMSConsumer failing = jms.createConsumer(topic);
        JMSConsumer other = connect().createConsumer(topic);
        send(topic, "a");
        expectDelivery(failing, "a", 1);
        jms.rollback();
        expectDelivery(failing, "a", 2);
        expectDelivery(other, "a", 1);
        expectOnly(other);
    }

    @Test
    void wildcardsMatchTopicsCreatedLater() {
        JMSContext jms = connect();
        JMSConsumer oneWord = jms.createConsumer(jms.createTopic("orders.*"));
        JMSConsumer anyWords = jms.createConsumer(jms.createTopic("orders.#"));
        for (String each : List.of("orders", "orders.eu", "orders.us", "orders.eu.rush", "ordersx", "returns.eu")) {
            jms.createProducer().send(jms.createTopic(each), each);
        }
        assertEquals(List.of("orders.eu", "orders.us"), drain(oneWord).stream().sorted().toList());
        assertEquals(List.of("orders", "orders.eu", "orders.eu.rush", "orders.us"), drain(anyWords).stream().sorted().toList());
    }
}
