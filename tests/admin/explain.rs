//! Each reason for which messages wait is named, and no other.

use std::time::Duration;

use serde_json::{Value, json};

use crate::peer::{Peer, fill, text};
use crate::support::{Broker, PATIENCE};

/// Waits until the queue has exactly these causes, with these numbers of messages. Returns their texts.
async fn expect(broker: &Broker, queue: &str, causes: &[(&str, u64)]) -> String {
    let started = std::time::Instant::now();
    loop {
        let answer = broker.get(&format!("queue/explain?name={queue}"));
        let found = answer["causes"].as_array().unwrap().iter();
        let named = found
            .clone()
            .map(|it| (it["cause"].as_str().unwrap(), it["messages"].as_u64().unwrap()));
        if named.eq(causes.iter().copied()) {
            return found.map(|cause| cause["text"].as_str().unwrap()).collect();
        }
        assert!(started.elapsed() < PATIENCE, "expected {causes:?} in {answer}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

#[tokio::test]
async fn names_what_keeps_ready_messages_from_consumers() {
    let broker = Broker::start(&[], "");
    fill(&broker, "q", 0..3).await;
    expect(&broker, "q", &[("no_consumer", 3)]).await;
    let mut peer = Peer::connect_as(&broker, "slow").await;
    let picky = peer.select("q", "colour = 'red'", 10).await.unwrap();
    assert!(expect(&broker, "q", &[("no_selector_matches", 3)]).await.contains("colour = 'red'"));
    picky.0.close().await.unwrap();
    let mut consumer = peer.consumer("q", 0).await;
    assert!(expect(&broker, "q", &[("no_credit", 3)]).await.contains("client \"slow\""));
    consumer.set_credit(2).await;
    let text = expect(&broker, "q", &[("no_credit", 1), ("unacknowledged", 2)]).await;
    assert!(text.contains("from 127.0.0.1:") && text.contains("holds 2"), "{text}");
    broker.run("POST /api/queue/pause?name=q");
    expect(&broker, "q", &[("paused", 1), ("unacknowledged", 2)]).await;
}

#[tokio::test]
async fn names_delays_and_groups() {
    let broker = Broker::start(&[], "[[queue]]\nname = 'q'\nredelivery_delay = '5m'");
    broker.send("q", json!({ "delay": 3_600_000 }));
    assert!(expect(&broker, "q", &[("delayed", 1)]).await.contains("due in "));
    fill(&broker, "q", (0..3).map(|n| text(n).group("g"))).await;
    let mut peer = Peer::connect(&broker).await;
    let mut owner = peer.consumer("q", 1).await;
    let first = owner.next().await;
    let _other = peer.consumer("q", 10).await;
    expect(&broker, "q", &[("unacknowledged", 1), ("held_by_group", 2), ("delayed", 1)]).await;
    owner.fail(&first).await;
    owner.set_credit(10).await;
    let text =
        expect(&broker, "q", &[("held_by_group", 2), ("delayed", 1), ("redelivery_delay", 1)])
            .await;
    assert!(text.contains("group"), "{text}");
}

#[tokio::test]
async fn names_limits() {
    let toml = "[[queue]]\nname = 'full'\nmax_messages = 1\n[[queue]]\nname = 'slow'\nmax_rate = 1";
    let broker = Broker::start(&[], toml);
    broker.send("full", json!({}));
    expect(&broker, "full", &[("no_consumer", 1), ("queue_full", 0)]).await;
    fill(&broker, "slow", 0..500).await;
    let mut peer = Peer::connect(&broker).await;
    let mut consumer = peer.consumer("slow", 500).await;
    consumer.next().await;
    assert_eq!(broker.get("queue/explain?name=slow")["causes"][0]["cause"], "rate_limit");
}

#[test]
fn full_disk_is_named_with_what_holds_it_and_a_purge_frees_it() {
    let broker = Broker::start(&["--cores", "1", "--disk-limit", "8MiB"], "");
    broker.send("small", json!({}));
    let large = json!({ "to": "hog", "message": { "body": "x".repeat(200_000) } });
    let refused = (0..100)
        .map(|_| broker.ask("POST /api/messages", large.clone()))
        .find(|it| it.status != 200);
    assert_eq!(refused.unwrap().status, 507);
    let answer = broker.get("queue/explain?name=small");
    assert_eq!(answer["causes"][1]["cause"], "disk_full", "{answer}");
    assert_eq!(answer["disk"]["holders"][0]["address"], "queue://hog");
    assert!(broker.get("queue/explain?name=hog")["disk"]["bytes"].as_u64().unwrap() > 2 << 20);
    broker.ask("GET /readyz", Value::Null).refused(503, "disk is full");
    assert_eq!(broker.ask("GET /healthz", Value::Null).status, 200);

    let depth = broker.depth("hog");
    let job = broker.call("POST /api/queue/move?name=hog", json!({ "to": "other" }));
    assert_eq!(
        (&job["state"], broker.depth("hog") + job["done"].as_u64().unwrap()),
        (&json!("failed"), depth)
    );
    broker.call("POST /api/queue/purge?name=hog", json!({}));
    assert_eq!(broker.depth("hog"), 0);
    // With no send to prompt it, as behind a load balancer that heeds this answer.
    crate::support::wait_for("readiness", || {
        (broker.ask("GET /readyz", Value::Null).status == 200).then_some(())
    });
}
