import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** The selector rules of Jakarta Messaging 3.1, section 3.8.1, on a queue and on a topic. */
class SelectorsTest extends JmsCase {
    @ParameterizedTest
    @ValueSource(strings = {
        "n = 7 AND n <> 8 AND n < 8 AND n <= 7 AND n > 6 AND n >= 7",
        "n = 7.0 AND n = 7. AND n = 7E0 AND n = 07 AND n = 0x7",
        "small = n AND n = small AND half < small",
        "n + 2 * 3 = 13 AND (n + 2) * 3 = 27 AND n - 2 - 1 = 4 AND -n = -7",
        "n / 2 = 3",
        "n * half = 3.5",
        "n BETWEEN 7 AND 7 AND n NOT BETWEEN 8 AND 9",
        "word IN ('x', 'it''s') AND word NOT IN ('x', 'IT''S')",
        "word LIKE 'it_s' AND word LIKE '%s' AND word LIKE 'it''s%' AND word NOT LIKE 'it'",
        "odd LIKE '50!%!_.*' ESCAPE '!' AND word NOT LIKE 'it!_s' ESCAPE '!'",
        "absent IS NULL AND n IS NOT NULL AND N IS NULL",
        "absent = 1 OR yes",
        "NOT (absent = 1 AND n = 8)",
        "yes OR yes AND n = 8",
        "yes = TRUE and not (yes = false)",
        "NOT (digits = 7)",
    })
    void trueSelectorMatches(String selector) throws JMSException {
        check(selector, "sample");
    }

    @ParameterizedTest
    @ValueSource(strings = {
        "digits = 7", "digits <> 7", "n = '7'", "word = 'IT''S'", "word LIKE 'i..s'", "n BETWEEN 8 AND 6",
        "absent = 1", "absent <> 1", "NOT (absent = 1)", "NOT (n = absent)", "absent + 1 > 0", "absent",
        "absent NOT IN ('x')", "absent NOT LIKE 'x'", "absent NOT BETWEEN 1 AND 2",
        "absent = 1 AND yes", "NOT (absent = 1 OR n = 8)",
    })
    void falseOrUnknownSelectorDoesNotMatch(String selector) throws JMSException {
        check(selector);
    }

    private void check(String selector, String... expected) throws JMSException {
        JMSContext jms = connect();
        JMSConsumer subscriber = jms.createConsumer(topic, selector);
        jms.createProducer()
                .setProperty("n", 7).setProperty("small", (byte) 7).setProperty("half", 0.5f).setProperty("yes", true)
                .setProperty("word", "it's").setProperty("odd", "50%_.*").setProperty("digits", "7")
                .send(topic, "sample")
                .send(queue, "sample");
        expectOnly(subscriber, expected);
        expectOnly(jms.createConsumer(queue, selector), expected);
    }
}
