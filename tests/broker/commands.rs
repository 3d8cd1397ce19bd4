//! `postino send`, `receive` and `browse` against a real broker.

use std::fs::File;
use std::io::{Seek, Write};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Broker, POSTINO};

fn postino(broker: &Broker, arguments: &[&str]) -> Command {
    broker.command(POSTINO, arguments)
}

fn succeed(broker: &Broker, arguments: &[&str]) -> String {
    let output = postino(broker, arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn with_messages(queue: &str, bodies: &[&str]) -> Broker {
    let broker = Broker::start(&[], "");
    bodies.iter().for_each(|body| _ = succeed(&broker, &["send", queue, body]));
    broker
}

#[test]
fn browse_takes_nothing_and_receive_no_more_than_its_count() {
    let broker = with_messages("counted", &["a", "b", "c"]);
    assert_eq!(succeed(&broker, &["browse", "counted"]), "a\nb\nc\n");
    assert_eq!(succeed(&broker, &["receive", "counted", "--count", "2"]), "a\nb\n");
    let last: Value = succeed(&broker, &["browse", "counted", "--json"]).parse().unwrap();
    assert_eq!((&last["body"], &last["delivery_count"]), (&json!("c"), &json!(0)));
    let short = postino(&broker, &["receive", "counted", "-n", "2", "--timeout", "0"]).output();
    let short = short.unwrap();
    assert_eq!((short.status.code(), &short.stdout[..]), (Some(3), &b"c\n"[..]));
}

#[test]
fn properties_are_typed_for_selectors() {
    let broker = Broker::start(&[], "");
    succeed(&broker, &["send", "typed", "text", "--property", "n:string=7"]);
    succeed(&broker, &["send", "typed", "number", "--property", "n=7"]);
    let receive =
        |selector| succeed(&broker, &["receive", "typed", "--timeout", "0", "-s", selector]);
    assert_eq!((receive("n > 6"), receive("n = '7'")), ("number\n".into(), "text\n".into()));
    let refused = postino(&broker, &["receive", "typed", "-s", "n = "]).output().unwrap();
    assert_eq!(refused.status.code(), Some(1));
}

#[test]
fn large_binary_body_comes_back_unchanged() {
    let broker = Broker::start(&[], "");
    let body: Vec<u8> = (0..3_000_000).map(|index| (index % 251) as u8).collect();
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&body).and_then(|()| file.rewind()).unwrap();
    assert!(postino(&broker, &["send", "binary"]).stdin(file).status().unwrap().success());
    assert!(postino(&broker, &["receive", "binary", "-n", "1"]).output().unwrap().stdout == body);
}

#[test]
fn message_that_cannot_be_written_stays_on_the_queue() {
    let broker = with_messages("kept", &["a"]);
    let full = File::options().write(true).open("/dev/full").unwrap();
    let output = postino(&broker, &["receive", "kept"]).stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let (_, closed_pipe) = std::io::pipe().unwrap();
    let output = postino(&broker, &["receive", "kept"]).stdout(closed_pipe).output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &[][..]));
    assert_eq!(succeed(&broker, &["receive", "kept", "--timeout", "0"]), "a\n");
}
