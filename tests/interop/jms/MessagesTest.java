import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import jakarta.jms.BytesMessage;
import jakarta.jms.DeliveryMode;
import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.JMSProducer;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.MessageEOFException;
import jakarta.jms.ObjectMessage;
import jakarta.jms.StreamMessage;
import jakarta.jms.TextMessage;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeSet;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.qpid.jms.message.JmsMessage;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.NullAndEmptySource;
import org.junit.jupiter.params.provider.ValueSource;

/** Every kind of message, property and receive. These run on each I/O driver, with one core and two. */
class MessagesTest extends JmsCase {
    private static final Map<String, Object> EVERY_TYPE = Map.of(
            "aBoolean", true, "aByte", Byte.MIN_VALUE, "aShort", Short.MIN_VALUE, "anInt", Integer.MIN_VALUE,
            "aLong", Long.MIN_VALUE, "aFloat", 1.5f, "aDouble", Double.MAX_VALUE, "aString", "città 東京 📮");

    private final JMSContext jms = connect();

    private <T extends Message> T roundTrip(Class<T> type, T message) {
        jms.createProducer().send(queue, message);
        try (JMSConsumer consumer = connect().createConsumer(queue)) {
            return assertInstanceOf(type, next(consumer));
        }
    }

    @Test
    void messageWithoutBodyArrivesWithoutOne() throws JMSException {
        Message received = roundTrip(Message.class, jms.createMessage());
        assertEquals(JmsMessage.class, received.getClass());
        assertNull(received.getBody(Object.class));
    }

    @ParameterizedTest
    @NullAndEmptySource
    @ValueSource(strings = "città 東京 📮")
    void textArrivesUnchanged(String text) throws JMSException {
        assertEquals(text, roundTrip(TextMessage.class, jms.createTextMessage(text)).getText());
    }

    @Test
    void bytesArriveUnchanged() throws JMSException {
        BytesMessage sent = jms.createBytesMessage();
        sent.writeBytes(new byte[] {0, -1, 0x53, 0x75});
        assertArrayEquals(new byte[] {0, -1, 0x53, 0x75}, roundTrip(BytesMessage.class, sent).getBody(byte[].class));
    }

    @Test
    void mapKeepsEveryType() throws JMSException {
        MapMessage sent = jms.createMapMessage();
        for (var entry : EVERY_TYPE.entrySet()) {
            sent.setObject(entry.getKey(), entry.getValue());
        }
        sent.setChar("aChar", 'é');
        sent.setBytes("bytes", new byte[] {1, 2});
        MapMessage received = roundTrip(MapMessage.class, sent);
        for (var entry : EVERY_TYPE.entrySet()) {
            assertEquals(entry.getValue(), received.getObject(entry.getKey()));
        }
        assertEquals('é', received.getChar("aChar"));
        assertArrayEquals(new byte[] {1, 2}, received.getBytes("bytes"));
    }

    @Test
    void streamKeepsEveryTypeInOrder() throws JMSException {
        StreamMessage sent = jms.createStreamMessage();
        for (Object value : EVERY_TYPE.values()) {
            sent.writeObject(value);
        }
        StreamMessage received = roundTrip(StreamMessage.class, sent);
        for (Object value : EVERY_TYPE.values()) {
            assertEquals(value, received.readObject());
        }
        assertThrows(MessageEOFException.class, received::readObject);
    }

    @Test
    void objectArrivesEqual() throws JMSException {
        var object = new HashMap<>(EVERY_TYPE);
        assertEquals(object, roundTrip(ObjectMessage.class, jms.createObjectMessage(object)).getObject());
    }

    @Test
    void propertiesKeepEveryType() throws JMSException {
        Message sent = jms.createMessage();
        for (var entry : EVERY_TYPE.entrySet()) {
            sent.setObjectProperty(entry.getKey(), entry.getValue());
        }
        sent.setStringProperty("aNull", null);
        Message received = roundTrip(Message.class, sent);
        for (var entry : EVERY_TYPE.entrySet()) {
            assertEquals(entry.getValue(), received.getObjectProperty(entry.getKey()));
        }
        assertTrue(received.propertyExists("aNull"));
        assertNull(received.getObjectProperty("aNull"));
    }

    @Test
    void selectorReadsEveryPropertyType() throws JMSException {
        JMSProducer producer = jms.createProducer().send(queue, "bare");
        EVERY_TYPE.forEach(producer::setProperty);
        producer.send(queue, "full");
        String selector = "aBoolean AND aByte = -128 AND aShort = -32768 AND anInt < -2000000000 AND aLong < anInt"
                + " AND aFloat = 1.5 AND aDouble > 1E300 AND aString LIKE 'citt_ %' AND absent IS NULL";
        expectOnly(jms.createConsumer(queue, selector), "full");
        expectOnly(queue, "bare");
    }

    @ParameterizedTest
    @ValueSource(ints = {DeliveryMode.PERSISTENT, DeliveryMode.NON_PERSISTENT})
    void headersArriveUnchanged(int deliveryMode) throws JMSException {
        Message sent = jms.createTextMessage("x");
        sent.setJMSCorrelationID("order-7");
        sent.setJMSType("order");
        sent.setJMSReplyTo(topic);
        jms.createProducer().setDeliveryMode(deliveryMode).setPriority(7).setTimeToLive(3_600_000).send(queue, sent);
        Message received = expectDelivery(connect().createConsumer(queue), "x", 1);
        assertEquals(sent.getJMSMessageID(), received.getJMSMessageID());
        assertEquals(sent.getJMSTimestamp(), received.getJMSTimestamp());
        assertEquals(sent.getJMSExpiration(), received.getJMSExpiration());
        assertEquals("order-7", received.getJMSCorrelationID());
        assertEquals("order", received.getJMSType());
        assertEquals(topic, received.getJMSReplyTo());
        assertEquals(queue, received.getJMSDestination());
        assertEquals(deliveryMode, received.getJMSDeliveryMode());
        assertEquals(7, received.getJMSPriority());
    }

    @Test
    void receiveWithoutTimeoutWaitsForALaterSend() throws Exception {
        JMSConsumer consumer = connect().createConsumer(queue);
        var body = CompletableFuture.supplyAsync(() -> consumer.receiveBody(String.class));
        assertThrows(TimeoutException.class, () -> body.get(200, TimeUnit.MILLISECONDS));
        send(queue, "late");
        assertEquals("late", body.get(PATIENCE_MILLIS, TimeUnit.MILLISECONDS));
    }

    @ParameterizedTest
    @ValueSource(ints = {0, 1, 1000})
    void receiveReturnsNullOnlyWhenTheQueueIsEmpty(int prefetch) {
        JMSConsumer consumer = connect("jms.prefetchPolicy.all=" + prefetch).createConsumer(queue);
        assertNull(consumer.receive(50));
        assertNull(consumer.receiveNoWait());
        send(queue, numbers(10));
        assertEquals(List.of(numbers(10)), drain(consumer));
    }

    @Test
    void listenerGetsSeveralPrefetchesInOrder() throws Exception {
        var seen = new LinkedBlockingQueue<Message>();
        connect().createConsumer(queue).setMessageListener(seen::add);
        send(connect("jms.forceAsyncSend=true").createProducer(), queue, numbers(3000));
        for (String body : numbers(3000)) {
            assertEquals(body, next(seen).getBody(String.class));
        }
    }

    @Test
    void competingListenersGetEachMessageOnce() throws Exception {
        var seen = new LinkedBlockingQueue<Message>();
        for (int i = 0; i < 3; i++) {
            connect("jms.prefetchPolicy.all=5").createConsumer(queue).setMessageListener(seen::add);
        }
        send(connect("jms.forceAsyncSend=true").createProducer(), queue, numbers(300));
        var bodies = new TreeSet<String>();
        for (int i = 0; i < 300; i++) {
            bodies.add(next(seen).getBody(String.class));
        }
        disconnect();
        assertEquals(List.of(numbers(300)), List.copyOf(bodies));
        assertEquals(0, seen.size());
        expectOnly(queue);
    }

    @Test
    void topicReachesEverySubscriberThatWasThere() throws JMSException {
        JMSConsumer first = connect().createConsumer(topic);
        send(topic, "early");
        JMSConsumer second = connect().createConsumer(topic);
        send(topic, "a", "b");
        expectOnly(first, "early", "a", "b");
        expectOnly(second, "a", "b");
    }
}
