//! The cost per message of selectors, the selector index and routes.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use postino::amqp::message::{Builder, Value};
use postino::config::{Address, RouteConfig, RouteMode, RuleConfig};
use postino::route::Routes;
use postino::selector::{Selector, SelectorIndex};

const UUID_ID: &str = "ID:AMQP_UUID:07070707-0707-0707-0707-070707070707";

fn small() -> Vec<u8> {
    Builder::new().durable(true).property("KIND", "NFL").text("score").build()
}

/// With the sections that a JMS client sends, and several properties.
fn order() -> Vec<u8> {
    (Builder::new().durable(true).annotation("x-opt-jms-dest", Value::Byte(0)))
        .annotation("x-opt-jms-msg-type", Value::Byte(5))
        .message_id(Value::Uuid([7; 16]))
        .to("orders")
        .creation_time(1_700_000_000_000)
        .property("region", "eu-west-1")
        .property("price", 19.5)
        .property("quantity", 12)
        .property("user", "u7")
        .property("KIND", "NFL")
        .data([0; 256])
        .build()
}

fn parse(text: &str) -> Selector {
    Selector::parse(text).unwrap().unwrap()
}

fn matches(c: &mut Criterion) {
    let compound =
        "KIND IN ('NBA', 'NFL') AND price * quantity > 100 AND JMSPriority BETWEEN 3 AND 5";
    let cases = [
        ("equal_small", "KIND = 'NFL'", small()),
        ("equal", "KIND = 'NFL'", order()),
        ("like", "region LIKE 'eu-%st-_'", order()),
        ("compound", compound, order()),
        ("uuid", &format!("JMSMessageID = '{UUID_ID}'"), order()),
    ];
    for (name, text, message) in cases {
        let selector = parse(text);
        assert!(selector.matches(&message), "{text}");
        c.bench_function(&format!("matches/{name}"), |b| {
            b.iter(|| selector.matches(black_box(&message)))
        });
    }
    c.bench_function("parse/compound", |b| b.iter(|| parse(black_box(compound))));
}

fn index(c: &mut Criterion) {
    let message = order();
    for count in [10, 10_000] {
        let chat = |id| Some(parse(&format!("user = 'u{id}' OR user = 'all'")));
        let mut index = SelectorIndex::new();
        (0..count).for_each(|id| index.insert(id, chat(id)));
        c.bench_function(&format!("index/matching/{count}"), |b| {
            b.iter(|| index.matching(black_box(&message), |id| assert_eq!(id, 7)));
        });
        let selector = chat(3);
        c.bench_function(&format!("index/replace/{count}"), |b| {
            b.iter(|| index.insert(3, selector.clone()))
        });
    }
}

fn route(c: &mut Criterion) {
    let (message, from) = (small(), Address::queue("in"));
    let mut group = c.benchmark_group("route");
    for count in [1, 100] {
        let kinds = (1..count).map(|n| format!("K{n}")).chain(["NFL".to_owned()]);
        let rules = kinds.map(|kind| RuleConfig {
            when: format!("KIND = '{kind}'"),
            to: vec![Address::queue(kind)],
        });
        let config = RouteConfig {
            from: from.clone(),
            rules: rules.collect(),
            mode: RouteMode::First,
            otherwise: vec![],
        };
        let mut router = Routes::new(&[config]).unwrap().router(&from).unwrap();
        group.bench_function(BenchmarkId::from_parameter(count), |b| {
            b.iter(|| router.route(black_box(&message), |target| assert_eq!(target, count - 1)));
        });
    }
}

criterion_group!(benches, matches, index, route);
criterion_main!(benches);
