//! TLS, reloading, and what an operator sees of a bridge.

use std::process::{Command, Output};

use serde_json::Value;

use crate::authority::{Authority, TLS};
use crate::peer::{numbered, numbers, push, receive, send, start};
use crate::support::{Broker, POSTINO, wait_for};

fn fetch(broker: &Broker, path: &str) -> String {
    let mut response = ureq::get(broker.url_of("http") + path).call().unwrap();
    response.body_mut().read_to_string().unwrap()
}

/// Waits until the bridge at this place in the list has `value` under `key`, and returns its status.
fn wait_for_status(broker: &Broker, index: usize, key: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    wait_for(&format!("a bridge with {key} = {value}"), || {
        let list: Value = serde_json::from_str(&fetch(broker, "/api/bridges")).unwrap();
        Some(list["items"][index].clone()).filter(|status| status[key] == value)
    })
}

/// Runs a command in the broker's directory against its TLS port, with `roots` as the system's.
fn over_tls(broker: &Broker, roots: &str, arguments: &str) -> Output {
    let mut command = Command::new(POSTINO);
    command.args(arguments.split(' ')).args(["--url", &broker.url_of("amqps")]);
    command.env("SSL_CERT_FILE", roots).env_remove("SSL_CERT_DIR");
    command.current_dir(broker.dir()).output().unwrap()
}

#[test]
fn bridge_logs_in_by_certificate_to_a_broker_that_it_trusts() {
    let user = "[[user]]\nname = 'branch'\nsend = ['in']\nreceive = ['in']\n";
    let (far, authority) = Authority::start(&[], &format!("{TLS}{user}"));
    authority.issue("branch", "branch");
    Authority::new(far.dir(), "trusted");
    let dir = far.dir().display();
    let files = format!(
        "ca_file = '{dir}/trusted.pem'\ncertificate = '{dir}/branch.pem'\nkey = '{dir}/branch.key'"
    );
    let near = start(&(push("out", "in", &far.url_of("amqps")) + &files));
    send(&near.url(), "out", numbered(0..1).map(|message| message.text("sealed")));
    near.wait_for_log("UnknownIssuer");

    std::fs::copy(far.dir().join("ca.pem"), far.dir().join("trusted.pem")).unwrap();
    wait_for_status(&near, 0, "forwarded", 1);
    let login = "--ca-file ca.pem --certificate branch.pem --key branch.key";
    let output = over_tls(&far, "trusted.pem", &format!("receive in --count 1 {login}"));
    assert_eq!(output.stdout, b"sealed\n", "{output:?}");
}

#[test]
fn commands_trust_the_systems_authorities_and_no_others() {
    let (broker, authority) = Authority::start(&[], TLS);
    authority.issue("nobody", "nobody");
    Authority::new(broker.dir(), "other");
    let refused = over_tls(&broker, "other.pem", "send in hello");
    assert!(String::from_utf8_lossy(&refused.stderr).contains("UnknownIssuer"), "{refused:?}");
    assert!(over_tls(&broker, "ca.pem", "send in hello").status.success());
    // The certificate names no user, and the broker needs none.
    let browsed =
        over_tls(&broker, "ca.pem", "browse in --certificate nobody.pem --key nobody.key");
    assert_eq!(browsed.stdout, b"hello\n", "{browsed:?}");
}

#[test]
fn reload_leaves_an_unchanged_bridge_running() {
    let far = start("");
    let kept = push("a", "a", &far.url());
    let other = |to| push("b", to, &far.url()).replace("'push'", "'other'");
    let near = start(&format!("{kept}{}", other("old")));
    send(&near.url(), "a", numbered(0..3));
    wait_for_status(&near, 0, "forwarded", 3);

    near.configure(&format!("{}{kept}", other("new")));
    near.hang_up();
    wait_for_status(&near, 0, "to", "new");
    assert_eq!(wait_for_status(&near, 1, "name", "push")["forwarded"], 3);
    send(&near.url(), "b", numbered(3..4));
    assert_eq!(numbers(&receive(&far.url(), "new", 1)), [3]);

    near.configure("");
    near.hang_up();
    wait_for_status(&near, 0, "name", Value::Null);
    send(&near.url(), "a", numbered(4..5));
    assert_eq!(numbers(&receive(&near.url(), "a", 1)), [4]);
}

#[test]
fn status_follows_the_target_and_shows_no_password() {
    let mut far = start("[[queue]]\nname = 'in'\nmax_messages = 2\nwhen_full = 'block'");
    let near = start(&push("out", "in", &format!("amqp://hub:s3cret@{}", far.address())));
    wait_for_status(&near, 0, "state", "running");
    send(&near.url(), "out", numbered(0..5));
    wait_for_status(&near, 0, "state", "blocked");
    far.kill();
    let status = wait_for_status(&near, 0, "state", "retrying");
    assert!(status["last_error"].as_str().unwrap().starts_with("target: "));
    let metrics = fetch(&near, "/metrics");
    assert!(metrics.contains(r#"bridge="push""#));
    assert!(!format!("{status}{metrics}{}", near.log()).contains("s3cret"));
}

#[test]
fn bridge_outlives_the_deletion_of_either_queue() {
    let far = start("");
    let near = start(&push("out", "in", &far.url()));
    for (n, (broker, queue)) in (0..).zip([(&near, "out"), (&far, "in"), (&near, "out")]) {
        send(&near.url(), "out", numbered(n..n + 1));
        assert_eq!(numbers(&receive(&far.url(), "in", 1)), [n]);
        wait_for_status(&near, 0, "forwarded", n + 1);
        ureq::delete(format!("{}/api/queue?name={queue}", broker.url_of("http"))).call().unwrap();
    }
}
