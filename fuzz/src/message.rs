//! Bytes as a message, through everything that reads or rewrites one.

use postino::amqp::TxnRequest;
use postino::amqp::message::{Builder, Summary, Value, View, rewrite, to_json};

pub fn run(input: &[u8]) {
    let view = View::new(input);
    let _ = (view.header(), view.body(), view.annotations().count(), view.properties().count());
    let _ = (to_json(input), TxnRequest::decode(input), Value::decode(input));
    let Ok(summary) = Summary::scan(input) else { return };
    assert_eq!((summary.durable, summary.ttl), (view.durable(), view.ttl()));
    // What was accepted must survive a move to the dead-letter queue.
    let moved = rewrite(input, &[("reason", "expired".into())], &["colour"]);
    let after = Summary::scan(&moved).expect("a rewritten message is a message");
    assert_eq!(moved[after.body], input[summary.body]);
    assert_eq!((after.durable, after.priority), (summary.durable, summary.priority));
}

pub fn seeds() -> Vec<Vec<u8>> {
    let plain = || Builder::new().durable(true).property("colour", "red").property("size", 3);
    let list = || vec![Value::from(1.5), Value::List(vec![true.into(), Value::symbol("s")])];
    [
        plain().text("hello").message_id("ID:1").correlation_id(7_u64).subject("type"),
        plain().data([1, 2, 3]).priority(9).ttl(20).group_id("group").creation_time(5),
        plain().map(vec![("key".into(), Value::List(list()))]).to("a").reply_to("b"),
        plain().sequence(list()).delivery_time(1_700_000_000_050).absolute_expiry(1 << 42),
        Builder::new().value(7).annotation("x-opt-jms-dest", 1).delivery_count(2),
    ]
    .map(|builder| builder.build())
    .into()
}
