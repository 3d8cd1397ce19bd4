//! Purge, move and retry: they take what was chosen, lose nothing and repeat nothing.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::http::{column, user};
use crate::peer::{Consumer, Peer, fill, text};
use crate::support::{Broker, wait_for};

/// On two cores, if the machine has them.
const APART: &str = "[[queue]]\nname = 'from'\ncore = 0\n[[queue]]\nname = 'to'\ncore = 1\n";

fn counts(job: &Value) -> (&str, u64, u64) {
    (
        job["state"].as_str().unwrap(),
        job["done"].as_u64().unwrap(),
        job["skipped"].as_u64().unwrap(),
    )
}

async fn reject_next(consumer: &mut Consumer) {
    let delivery = consumer.next().await;
    consumer.0.reject(&delivery, None).await.unwrap();
}

#[test]
fn purge_takes_what_is_chosen_for_good() {
    let mut broker = Broker::start(&[], "");
    broker.load("q", 10_000);
    let steps = [
        (json!({ "seqs": [] }), 0),
        (json!({ "seqs": [9000, 1000, 1000, u64::MAX] }), 2),
        (json!({ "limit": 998 }), 998),
    ];
    for (choice, done) in steps {
        assert_eq!(counts(&broker.call("POST /api/queue/purge?name=q", choice)), ("done", done, 0));
    }
    broker.restart();
    assert_eq!(column(&broker.get("queue/messages?name=q&limit=3"), "seq"), [998, 999, 1001]);
    broker.load("r", 10_000);
    let job = broker.call("POST /api/queue/purge?name=r", json!({ "selector": "user <> 'u0'" }));
    assert_eq!((counts(&job), &job["scanned"]), (("done", 7500, 0), &json!(10_000)));
    assert_eq!(counts(&broker.call("POST /api/queue/purge?name=q", json!({}))), ("done", 9000, 0));
    broker.restart();
    assert_eq!((broker.depth("q"), broker.depth("r")), (0, 2500));
}

#[test]
fn misplaced_choice_purges_nothing() {
    let broker = Broker::start(&[], "");
    broker.send("q", json!({}));
    broker.ask("POST /api/queue/purge?name=q&selector=a", json!({})).refused(400, "selector");
    broker.ask("POST /api/queue/purge?name=q", json!({ "selecter": "a" })).refused(400, "selecter");
    broker.ask("POST /api/queue/purge?name=q", json!({ "to": "r" })).refused(400, "only a move");
    broker.ask("POST /api/queue/move?name=q", json!({ "to": "q" })).refused(400, "already");
    broker.ask("POST /api/queue/move?name=q", json!({ "to": "topic://t" })).refused(400, "queue");
    assert_eq!(broker.depth("q"), 1);
}

#[tokio::test]
async fn jobs_leave_what_a_consumer_holds_and_only_a_purge_takes_delayed_messages() {
    let broker = Broker::start(&[], "");
    fill(&broker, "q", ["held", "ready"]).await;
    broker.send("q", json!({ "body": "delayed", "delay": 600_000 }));
    let mut peer = Peer::connect(&broker).await;
    let mut consumer = peer.consumer("q", 1).await;
    consumer.next().await;
    assert_eq!(
        counts(&broker.call("POST /api/queue/move?name=q", json!({ "to": "r" }))),
        ("done", 1, 2)
    );
    assert_eq!(counts(&broker.call("POST /api/queue/purge?name=q", json!({}))), ("done", 1, 1));
    assert_eq!(
        (broker.bodies("q"), broker.bodies("r")),
        (vec![json!("held")], vec![json!("ready")])
    );
}

#[test]
fn move_that_is_killed_leaves_each_message_in_one_place() {
    const COUNT: u64 = 30_000;
    let mut broker = Broker::start(&[], APART);
    broker.load("from", COUNT);
    for _ in 0..3 {
        let job = broker.call("POST /api/queue/move?name=from&wait=0", json!({ "to": "to" }));
        let (before, path) =
            (COUNT - job["total"].as_u64().unwrap(), format!("job?id={}&wait=0", job["id"]));
        let done = wait_for("progress", || match counts(&broker.get(&path)) {
            ("running", 0, _) => None,
            (_, done, _) => Some(done),
        });
        broker.restart();
        assert_eq!(broker.depth("from") + broker.depth("to"), COUNT);
        assert!(broker.depth("to") >= before + done);
    }
    broker.call("POST /api/queue/move?name=from&wait=0", json!({ "to": "to" }));
    broker.wait_until("job?id=1", "/state", "done");
    // The bench fails on a gap, a repeat or a change of order.
    let drain =
        ["--producers=0", "--users=4", "--size=16", "--address=to", "-n", &COUNT.to_string()];
    let output = broker.command(crate::support::BENCH, &drain).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(broker.depth("from"), 0);
}

#[test]
fn stopped_job_has_done_exactly_what_it_says() {
    let broker = Broker::start(&[], APART);
    broker.load("from", 30_000);
    broker.call("POST /api/queue/move?name=from&wait=0", json!({ "to": "to" }));
    let job = broker.run("DELETE /api/job?id=1");
    let (state, done, _) = counts(&job);
    assert_eq!(state, if done < 30_000 { "cancelled" } else { "done" });
    assert_eq!((broker.depth("from"), broker.depth("to")), (30_000 - done, done));
}

#[test]
fn move_stops_at_the_targets_limit() {
    let broker = Broker::start(&[], "[[queue]]\nname = 'small'\nmax_messages = 3");
    broker.load("q", 10);
    let job = broker.call("POST /api/queue/move?name=q", json!({ "to": "small" }));
    assert_eq!(
        (counts(&job), &job["skip_reason"]),
        (("done", 3, 7), &json!("queue://small is full: it has its max_messages of 3"))
    );
    broker.ask("POST /api/messages", json!({ "to": "small", "message": {} })).refused(507, "full");
}

#[tokio::test]
async fn retry_sends_each_message_back_to_its_origin_as_it_was() {
    let mut broker = Broker::start(&[], "[[queue]]\nname = 'work.*'\ndead_letter = 'dead'");
    let mut peer = Peer::connect(&broker).await;
    for queue in ["work.a", "work.b"] {
        fill(&broker, queue, [text(queue).property("kind", queue)]).await;
        let mut consumer = peer.consumer(queue, 1).await;
        reject_next(&mut consumer).await;
        consumer.0.close().await.unwrap();
    }
    peer.close().await;
    broker.send("dead", json!({ "body": "stray" }));
    broker.wait_until("queue?name=dead", "/depth", 3);
    let job =
        broker.call("POST /api/queue/retry?name=dead", json!({ "selector": "kind = 'work.b'" }));
    assert_eq!((counts(&job), broker.depth("work.a")), (("done", 1, 0), 0));
    let job = broker.call("POST /api/queue/retry?name=dead", json!({}));
    assert_eq!(
        (counts(&job), &job["skip_reason"]),
        (("done", 1, 1), &json!("it has no JMS_postino_origin"))
    );
    broker.restart();
    assert_eq!(broker.bodies("dead"), ["stray"]);
    for queue in ["work.a", "work.b"] {
        let page = broker.get(&format!("queue/messages?name={queue}"));
        assert_eq!(column(&page, "properties"), [json!({ "kind": queue })]);
    }
}

#[tokio::test]
async fn retry_reaches_only_the_subscription_that_gave_up() {
    let mut broker = Broker::start(&[], "");
    for (topic, client_id) in [("t", "fails"), ("t", "other"), ("#", "wild")] {
        broker.call(
            "POST /api/subscriptions",
            json!({ "topic": topic, "name": "s", "client_id": client_id }),
        );
    }
    broker.send("topic://t", json!({ "body": "x" }));
    let mut peer = Peer::connect_as(&broker, "fails").await;
    let mut consumer = peer.subscribe("topic://t", "s", 1).await;
    reject_next(&mut consumer).await;
    peer.crash().await;
    broker.wait_until("queue?name=DLQ.t", "/depth", 1);
    assert_eq!(counts(&broker.call("POST /api/queue/retry?name=DLQ.t", json!({}))), ("done", 1, 0));
    assert_eq!(column(&broker.get("subscriptions"), "depth"), [1, 1, 1]);
    broker.restart();
    assert_eq!(column(&broker.get("subscriptions"), "depth"), [1, 1, 1]);
    assert_eq!(broker.depth("DLQ.t"), 0);
}

#[test]
fn retry_keeps_a_message_whose_subscription_is_gone() {
    let broker = Broker::start(&[], "");
    let marks = json!({ "JMS_postino_origin": "topic://t", "JMS_postino_subscription": "s" });
    broker.send("dead", json!({ "properties": marks }));
    let job = broker.call("POST /api/queue/retry?name=dead", json!({}));
    assert!(job["skip_reason"].as_str().unwrap().contains("is gone"), "{job}");
    assert_eq!(broker.depth("dead"), 1);
}

#[test]
fn with_users_a_sender_cannot_choose_where_a_retry_goes() {
    let broker = Broker::start(&[], &user("root", "secret", true));
    let login = format!("Basic {}", BASE64_STANDARD.encode("root:secret"));
    let ask = |request, body: Value| {
        broker.request(request, &[("authorization", &login)], &body.to_string())
    };
    let message = json!({ "properties": { "JMS_postino_origin": "queue://payments" } });
    ask("POST /api/messages", json!({ "to": "dead", "message": message }));
    assert_eq!(counts(&ask("POST /api/queue/retry?name=dead", json!({})).json()), ("done", 0, 1));
}
