import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.JMSProducer;
import jakarta.jms.Message;
import jakarta.jms.Queue;
import jakarta.jms.TextMessage;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Objects;
import org.apache.qpid.jms.JmsConnectionFactory;

/** The Qpid JMS side of test_exchange.py, which describes the commands. */
final class Peer {
    public static void main(String[] args) throws Exception {
        try (JMSContext jms = new JmsConnectionFactory(System.getenv("AMQP_URL")).createContext()) {
            for (int i = 1; i < args.length; i += 2) {
                Queue queue = jms.createQueue(args[i]);
                Path directory = Path.of(args[i + 1]);
                if (args[0].equals("send")) {
                    send(jms, queue, directory);
                } else {
                    receive(jms.createConsumer(queue), directory);
                }
            }
        }
    }

    private static void send(JMSContext jms, Queue queue, Path directory) throws IOException {
        try (var files = Files.list(directory)) {
            for (Path file : files.sorted().toList()) {
                String name = file.getFileName().toString();
                JMSProducer producer = jms.createProducer().setJMSType(name).setProperty("size", Files.size(file));
                if (name.endsWith(".txt")) {
                    producer.send(queue, Files.readString(file));
                } else {
                    producer.send(queue, Files.readAllBytes(file));
                }
            }
        }
        jms.createProducer().setJMSType("end").send(queue, "");
    }

    private static void receive(JMSConsumer consumer, Path directory) throws IOException, JMSException {
        for (Message message; !(message = consumer.receive()).getJMSType().equals("end"); ) {
            Path file = directory.resolve(message.getJMSType());
            if (message instanceof TextMessage text) {
                Files.writeString(file, text.getText());
            } else {
                Files.write(file, Objects.requireNonNullElse(message.getBody(byte[].class), new byte[0]));
            }
            String kind = message instanceof TextMessage ? "text" : "bytes";
            System.out.println(message.getJMSType() + " " + kind + " " + message.getObjectProperty("size"));
        }
    }
}
