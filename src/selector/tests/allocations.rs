//! Matching and routing allocate nothing. A test program of its own, since it replaces the allocator.

use allocation_counter::measure;
use postino::amqp::message::{Builder, Value};
use postino::config::{Address, RouteConfig};
use postino::route::Routes;
use postino::selector::{Selector, SelectorIndex};

fn message() -> Vec<u8> {
    let ids = Builder::new()
        .message_id(Value::Uuid([0xab; 16]))
        .correlation_id(Value::Binary(vec![1; 300]));
    ids.property("a", "text").property("b", 2).property("c", 0.5).build()
}

/// Each matches `message()`.
fn selectors() -> Vec<Selector> {
    let texts = [
        "a = 'text' AND b * c BETWEEN 1 AND 2".to_owned(),
        "a IN ('x', 'text') AND a LIKE '%e_%' AND a LIKE '%ex%'".to_owned(),
        "JMSMessageID = 'ID:AMQP_UUID:abababab-abab-abab-abab-abababababab'".to_owned(),
        format!("JMSCorrelationID = 'ID:AMQP_BINARY:{}'", "01".repeat(300)),
        format!("JMSCorrelationID LIKE '%{}%'", "0_".repeat(100)),
        format!("{}b{} > 0", "b + (".repeat(100), ")".repeat(100)),
    ];
    texts.iter().map(|text| Selector::parse(text).unwrap().unwrap()).collect()
}

#[test]
fn matching_and_hashing_allocate_nothing() {
    let message = message();
    for selector in selectors() {
        let counts = measure(|| {
            assert!(selector.matches(&message));
            assert!(selector.key().is_none_or(|key| key.field.hash_in(&message).is_some()));
        });
        assert_eq!(counts.count_total, 0, "{selector:?}");
    }
}

#[test]
fn a_selector_of_many_names_allocates_only_for_its_first_message() {
    let text = (0..100).map(|n| format!("p{n} OR ")).collect::<String>() + "b = 2";
    let (selector, message) = (Selector::parse(&text).unwrap().unwrap(), message());
    assert!(selector.matches(&message));
    assert_eq!(measure(|| assert!(selector.matches(&message))).count_total, 0);
}

#[test]
fn the_index_matches_without_allocating_and_holds_no_heap_once_empty() {
    let (message, selectors) = (message(), selectors());
    let mut index = SelectorIndex::new();
    let ids = 0..selectors.len() as u32;
    let fill = |index: &mut SelectorIndex| {
        ids.clone().zip(&selectors).for_each(|(id, s)| index.insert(id, Some(s.clone())))
    };
    let emptied = measure(|| {
        fill(&mut index);
        assert!(ids.clone().all(|id| index.remove(id)));
    });
    assert!(emptied.count_total > 0 && emptied.bytes_current == 0);

    fill(&mut index);
    let mut found = 0;
    let counts = measure(|| (0..3).for_each(|_| index.matching(&message, |_| found += 1)));
    assert_eq!((counts.count_total, found), (0, 3 * selectors.len()));
}

#[test]
fn routing_allocates_nothing() {
    let configs = serde_json::json!([
        { "from": "in", "match": "all", "rules": [{ "when": "a = 'text'", "to": "next" }, { "when": "b > 1", "to": "x" }] },
        { "from": "next", "rules": [{ "when": "b = 2 AND c < 1 AND d IS NULL", "to": ["x", "y"] }] },
    ]);
    let configs: Vec<RouteConfig> = serde_json::from_value(configs).unwrap();
    let mut router = Routes::new(&configs).unwrap().router(&Address::queue("in")).unwrap();
    let (message, mut found) = (message(), 0);
    let counts = measure(|| {
        for _ in 0..3 {
            router.route(&message, |_| found += 1);
            router.flush_hits();
        }
    });
    assert_eq!((counts.count_total, found), (0, 6));
}
