//! The operator's commands: what they print, what they ask, and how they exit.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::authority::Authority;
use crate::http::user;
use crate::support::{Broker, POSTINO};

/// The exit code, standard output and standard error.
fn run_at(url: &str, arguments: &[&str]) -> (i32, String, String) {
    let mut command = Command::new(POSTINO);
    command.args(arguments).env("POSTINO_ADMIN_URL", url).stdin(Stdio::null());
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

/// Expects this exit code, and returns all that was printed, with runs of spaces made one.
#[track_caller]
fn run(broker: &Broker, code: i32, line: &str) -> String {
    let (exit, out, err) = run_at(&broker.url_of("http"), &line.split(' ').collect::<Vec<_>>());
    assert_eq!(exit, code, "{line}: {out}{err}");
    (out + &err).split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn shows(broker: &Broker, code: i32, line: &str, expected: &str) {
    let printed = run(broker, code, line);
    assert!(printed.contains(expected), "{line}: {printed}");
}

#[test]
fn queue_is_created_explained_moved_and_deleted() {
    let broker = Broker::start(&[], "");
    run(&broker, 0, "queue create queue://a/../b%");
    (0..3).for_each(|n| _ = broker.send("a/../b%", json!({ "properties": { "n": n } })));
    shows(&broker, 0, "queue list", "a/../b% 3 0 ");
    shows(&broker, 0, "queue show a/../b%", "\ndepth 3\n");
    shows(&broker, 0, "queue explain a/../b%", "- 3 messages: no consumer is attached.");
    shows(&broker, 0, "queue move a/../b% q --selector n>0", "moved 2 message(s)");
    shows(&broker, 0, "queue pause q", "paused the queue \"q\"");
    let queue: Value = serde_json::from_str(&run(&broker, 0, "queue show q --json")).unwrap();
    assert_eq!((&queue["depth"], &queue["paused"]), (&json!(2), &json!(true)));
    shows(
        &broker,
        6,
        "queue retry q",
        "2 message(s) stayed, the last because it has no JMS_postino_origin",
    );
    shows(&broker, 0, "queue list --limit 1 --sort depth", "1 of 2 shown");
    shows(&broker, 0, "status", "\nqueues 2\n");
    shows(&broker, 0, "queue purge q --limit 1 --yes", "purged 1 message(s)");
    run(&broker, 0, "queue delete q -y");
    shows(&broker, 3, "queue show q", "there is no queue \"q\"");
    shows(&broker, 2, "queue show topic://q", "not a queue");
}

#[test]
fn purge_and_delete_need_consent() {
    let broker = Broker::start(&[], "");
    broker.send("q", json!({}));
    shows(&broker, 2, "queue purge q", "remove all 1 message(s) in the queue \"q\"");
    shows(&broker, 2, "queue delete q", "pass --yes");
    // script(1) gives the command a terminal.
    let answer = |typed: &str| {
        let purge = format!("'{POSTINO}' queue purge q --admin-url {}", broker.url_of("http"));
        let line = "echo \"$1\" | script --quiet --return --command \"$2\" /dev/null";
        Command::new("sh").args(["-c", line, "sh", typed, &purge]).output().unwrap().status.code()
    };
    assert_eq!((answer(""), answer("no"), broker.depth("q")), (Some(1), Some(1), 1));
    assert_eq!((answer("y"), broker.depth("q")), (Some(0), 0));
}

#[test]
fn names_cannot_drive_the_terminal() {
    let (broker, name) = (Broker::start(&[], ""), "a\x1b[2J\n\u{9b}\u{202e}b");
    broker.send(name, json!({}));
    shows(&broker, 0, "queue list", r"a\u001b[2J\u000a\u009b\u202eb 1");
    for command in ["show", "explain", "purge", "pause", "show --json"] {
        let code = if command == "purge" { 2 } else { 0 };
        let printed = run(&broker, code, &format!("queue {command} {name}"));
        assert!(!printed.contains(['\x1b', '\u{9b}', '\u{202e}']), "{printed:?}");
    }
    let list: Value = serde_json::from_str(&run(&broker, 0, "queue list --json")).unwrap();
    assert_eq!(list["items"][0]["name"], name);
}

#[test]
fn list_joins_pages() {
    let toml: String = (0..1200).map(|n| format!("[[queue]]\nname = 'q{n}'\n")).collect();
    let broker = Broker::start(&[], &toml);
    broker.wait_until("overview", "/queues", 1200);
    shows(&broker, 0, "queue list", "1000 of 1200 shown");
    assert_eq!(run(&broker, 0, "queue list --all").lines().count(), 1201);
}

#[test]
fn subscription_is_found_by_name_or_said_to_be_ambiguous() {
    let broker = Broker::start(&[], "");
    run(&broker, 0, "subscription create t s --client-id one");
    run(&broker, 0, "subscription create t s --client-id two");
    broker.send("topic://t", json!({}));
    shows(&broker, 0, "topic list", "\nt 2 2 ");
    shows(&broker, 2, "subscription purge t s --yes", "--client-id");
    shows(&broker, 0, "subscription move t s q --client-id one", "moved 1");
    shows(&broker, 0, "subscription explain t 2", "no consumer");
    run(&broker, 0, "subscription delete t s --client-id one --yes");
    shows(&broker, 0, "subscription show t s", "\nclient_id two\n");
    run(&broker, 3, "subscription show t other");
    run(&broker, 0, "topic delete t --yes");
    assert_eq!(run(&broker, 0, "subscription list").lines().count(), 1);
}

#[test]
fn route_test_says_where_and_why() {
    let broker = Broker::start(&[], "");
    run(&broker, 0, "route create in --rule KIND='NFL' nfl --rule n>5 big --otherwise rest");
    let trace = "route from queue://in\n rule 1 (KIND='NFL') is unknown; KIND is missing\n \
                 rule 2 (n>5) is true; n is 7\n so to queue://big\nit ends up in queue://big\n";
    assert_eq!(run(&broker, 0, "route test in --property n=7"), trace);
    broker.send("in", json!({}));
    shows(&broker, 0, "route list", "queue://in api first (otherwise) queue://rest 1");
    run(&broker, 0, "route delete in --yes");
    shows(&broker, 0, "route test in", "no route starts there");
}

#[test]
fn https_needs_a_trusted_certificate_and_a_login_and_never_prints_the_password() {
    let tls = "[tls]\nadmin = true\ncertificate = 'broker.pem'\nkey = 'broker.key'\n";
    let (broker, _authority) =
        Authority::start(&[], &(tls.to_owned() + &user("root", "p@ss/", true)));
    let (address, ca) = (broker.address_of("https"), broker.dir().join("ca.pem"));
    let url = format!("https://root:p%40ss%2F@{address}");
    let trusting = ["user", "list", "--ca-file", ca.to_str().unwrap()];
    let (code, out, err) = run_at(&url, &trusting);
    assert!(code == 0 && out.contains("root"), "{out}{err}");
    assert_eq!(run_at(&format!("https://{address}"), &trusting).0, 5);
    for (url, expected) in
        [(url.clone(), 4), (url.replace("https", "http"), 4), (url.replace("https", "amqp"), 2)]
    {
        let (code, _, err) = run_at(&url, &["user", "list"]);
        assert!(code == expected && !err.contains("p%40") && !err.contains("p@ss"), "{code} {err}");
    }
}

#[test]
fn completions_know_the_commands() {
    let (code, script, _) = run_at("", &["completions", "bash"]);
    assert!(code == 0 && script.contains("explain") && script.contains("--admin-url"));
}
