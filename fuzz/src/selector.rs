//! A selector, a zero byte and a message. Every way of running the selector must agree.

use postino::selector::{Selector, SelectorIndex, Truth};

pub fn run(input: &[u8]) {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let text = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let message = parts.next().unwrap_or_default();
    let selector = match Selector::parse(&text) {
        Ok(Some(selector)) => selector,
        Ok(None) => return,
        Err(error) => return assert!(!error.to_string().is_empty()),
    };
    let matches = selector.matches(message);
    assert_eq!(selector.explain(message).result == Truth::True, matches);
    let (mut index, mut found) = (SelectorIndex::default(), 0);
    (0..3).for_each(|id| index.insert(id, Some(selector.clone())));
    index.matching(message, |_| found += 1);
    assert_eq!(found, if matches { 3 } else { 0 });
}

pub fn seeds() -> Vec<Vec<u8>> {
    let texts = [
        "colour = 'red' AND size BETWEEN 1 AND 0x10",
        "colour IN ('red', 'it''s') OR NOT (size * -2.5e1 / 3 + 1 <> 7L)",
        "colour LIKE 'r_%!%' ESCAPE '!' OR missing IS NOT NULL",
        "JMSPriority >= 4 AND JMSDeliveryMode = 'PERSISTENT' AND JMSXGroupID NOT LIKE '%x'",
        "JMSMessageID = 'ID:1' OR JMSCorrelationID IS NULL OR JMSTimestamp < 6 OR JMSType = 'type'",
    ];
    let messages = crate::message::seeds();
    texts
        .iter()
        .zip(messages)
        .map(|(text, message)| [text.as_bytes(), &[0], &message].concat())
        .collect()
}
