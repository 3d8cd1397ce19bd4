//! What crosses a bridge, and in what shape.

use postino::amqp::message::{Builder, Field, Summary, Value, View};

use crate::peer::{browse, numbered, numbers, pull, push, receive, send, start};
use crate::support::POSTINO;

/// The `[[user]]` `hub`, whose password is `s3cret`.
pub fn user(broker: &crate::support::Broker) -> String {
    let file = broker.dir().join("password");
    std::fs::write(&file, "s3cret\r\n").unwrap();
    let mut command = std::process::Command::new(POSTINO);
    let output = command.args(["user", "hash"]).stdin(std::fs::File::open(file).unwrap()).output();
    let hash = String::from_utf8(output.unwrap().stdout).unwrap();
    format!(
        "[[user]]\nname = 'hub'\npassword_hash = '{}'\nsend = ['#']\nreceive = ['#']\n",
        hash.trim()
    )
}

#[test]
fn message_keeps_its_bytes_over_two_bridges() {
    let (first, last) = (start(""), start(""));
    let _middle = start(&(pull(&first.url(), "a", "b") + &push("b", "c", &last.url())));
    let message = Builder::new().durable(true).priority(8).message_id("m").correlation_id("c");
    let message = message.reply_to("r").subject("s").group_id("g").creation_time(5);
    let message = message.annotation("x-opt-mine", 3).property("price", 2.5).data(vec![7; 3 << 20]);
    send(&first.url(), "a", [message.clone()]);

    let (sent, got) = (message.build(), receive(&last.url(), "c", 1).remove(0));
    let bare = |bytes: &[u8]| bytes[Summary::scan(bytes).unwrap().properties.start..].to_vec();
    assert!(bare(&got) == bare(&sent));
    assert_eq!(View::new(&got).header(), View::new(&sent).header());
    assert_eq!(View::new(&got).annotation("x-opt-mine"), View::new(&sent).annotation("x-opt-mine"));
}

#[test]
fn large_messages_cross_after_small_ones_have_opened_the_window() {
    let far = start("");
    let near = start(&push("out", "in", &far.url()));
    let large = numbered(10..40).map(|message| message.durable(false).data(vec![1; 1 << 20]));
    send(&near.url(), "out", numbered(0..10).map(|it| it.durable(false)).chain(large));
    assert_eq!(numbers(&receive(&far.url(), "in", 40)), Vec::from_iter(0..40));
}

#[test]
fn selector_leaves_other_messages_at_the_source() {
    let far = start("");
    let near = start(&(pull(&far.url(), "out", "in") + "selector = 'n >= 3'"));
    send(&far.url(), "out", numbered(0..6));
    assert_eq!(numbers(&receive(&near.url(), "in", 3)), [3, 4, 5]);
    assert_eq!(numbers(&receive(&far.url(), "out", 3)), [0, 1, 2]);
}

#[test]
fn topic_collects_for_a_bridge_that_is_away() {
    let far = start("");
    let mut near = start(&pull(&far.url(), "topic://news.#", "in"));
    near.wait_for_log("connected");
    near.kill();
    send(&far.url(), "topic://news.sport", numbered(0..5));
    near.restart();
    assert_eq!(numbers(&receive(&near.url(), "in", 5)), [0, 1, 2, 3, 4]);
}

#[test]
fn message_that_comes_round_again_is_dead_lettered() {
    let mut one = start("");
    let two = start(&push("ring", "ring", &one.url()));
    one.configure(&push("ring", "ring", &two.url()));
    one.restart_on_the_same_port();
    send(&one.url(), "ring", numbered(0..3));
    assert_eq!(numbers(&receive(&one.url(), "DLQ.ring", 3)), [0, 1, 2]);
    one.wait_for_log("the bridges form a loop");
    assert!(browse(&two.url(), "ring").is_empty() && browse(&two.url(), "DLQ.ring").is_empty());
}

#[test]
fn bridge_logs_in_and_carries_another_users_message() {
    let mut far = start("");
    far.configure(&user(&far));
    far.restart();
    let (address, file) = (far.address(), far.dir().join("password"));
    std::fs::write(&file, "wr0ng").unwrap();
    let bridge = push("out", "in", &format!("amqp://hub@{address}"));
    let near = start(&format!("{bridge}password_file = '{}'", file.display()));
    near.wait_for_log("amqp:unauthorized-access");
    std::fs::write(&file, "s3cret\r\n").unwrap();

    let of_ann = |message: Builder| message.field(Field::UserId, Value::Binary(b"ann".into()));
    send(&near.url(), "out", numbered(0..1).map(of_ann));
    let got = receive(&format!("amqp://hub:s3cret@{address}"), "in", 1);
    assert!(View::new(&got[0]).annotation("x-opt-postino-user-id").is_some());
    assert!(!near.log().contains("s3cret") && !near.log().contains("wr0ng"));
}
