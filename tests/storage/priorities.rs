//! A burst of mixed priorities is stored by priority, unless its order of arrival decides anything.

use postino::amqp::message::{Body, Scalar, View};

use crate::scene::{self, message, open};

/// What is left on the queue after one burst of these texts and priorities, and a restart.
fn left_after(queue: &str, burst: &[(&str, u8)]) -> Vec<String> {
    let build = |&(text, priority): &(&str, u8)| {
        message(text).priority(priority).property("key", 1).build()
    };
    let dir =
        scene::after(|client| client.send(queue, &burst.iter().map(build).collect::<Vec<_>>()));
    let mut rig = open(dir.path()).unwrap();
    let mut client = rig.connect();
    let link = client.receiver(queue, None, |_| {});
    let text = |(_, message): &(u32, Vec<u8>)| match View::new(message).body() {
        Body::Value(Scalar::String(text)) => text.to_owned(),
        other => panic!("not text: {other:?}"),
    };
    client.take(link, 10).iter().map(text).collect()
}

#[test]
fn each_priority_keeps_its_order() {
    let burst = [("a", 1), ("b", 9), ("c", 1), ("d", 4), ("e", 9), ("f", 1)];
    assert_eq!(left_after("a", &burst), ["b", "e", "d", "a", "c", "f"]);
}

#[test]
fn the_last_value_is_the_last_sent_whatever_its_priority() {
    assert_eq!(left_after("b", &[("a", 1), ("b", 9), ("c", 1)]), ["c"]);
}
