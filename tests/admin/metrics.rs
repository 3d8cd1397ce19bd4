//! `/metrics` counts what happened, stays well formed whatever the names, and stays bounded.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::peer::{Peer, fill};
use crate::support::Broker;

/// By name and labels. Each sample must follow its type's line, and come once.
fn scrape(broker: &Broker, query: &str) -> BTreeMap<String, f64> {
    let (mut samples, mut family) = (BTreeMap::new(), "?");
    let text = broker.ask(&format!("GET /metrics{query}"), Value::Null).body;
    for line in text.lines().filter(|line| !line.starts_with("# HELP ")) {
        if let Some(rest) = line.strip_prefix("# TYPE ") {
            family = rest.split(' ').next().unwrap();
            continue;
        }
        assert!(line.starts_with(family), "{line}");
        let (series, value) = line.strip_prefix("postino_").unwrap().rsplit_once(' ').unwrap();
        assert!(samples.insert(series.to_owned(), value.parse().unwrap()).is_none(), "{line}");
    }
    samples
}

#[tokio::test]
async fn counts_follow_the_traffic_and_totals_outlive_a_queue() {
    let broker = Broker::start(&["--cores", "1"], "");
    fill(&broker, "q", 0..5).await;
    let mut peer = Peer::connect(&broker).await;
    let mut consumer = peer.consumer("q", 3).await;
    consumer.take(2).await;
    let third = consumer.next().await;
    consumer.fail(&third).await;
    peer.round_trip().await;
    let samples = scrape(&broker, "");
    let expected = [
        ("depth", 3.0),
        ("consumers", 1.0),
        ("enqueued_total", 5.0),
        ("delivered_total", 3.0),
        ("acknowledged_total", 2.0),
        ("redelivered_total", 1.0),
    ];
    for (name, value) in expected {
        assert_eq!(samples[&format!("queue_{name}{{queue=\"q\"}}")], value, "{name}");
    }
    let syncs = samples["sync_seconds_count{log=\"0\"}"];
    assert!(syncs > 0.0 && samples["sync_seconds_bucket{log=\"0\",le=\"+Inf\"}"] == syncs);
    for name in [
        "queue_oldest_message_age_seconds{queue=\"q\"}",
        "disk_used_bytes",
        "disk_free_bytes",
        "memory_resident_bytes",
    ] {
        assert!(samples[name] > 0.0, "{name}");
    }
    broker.load("q", 20_000);
    broker.run("DELETE /api/queue?name=q");
    let samples = scrape(&broker, "");
    assert_eq!((samples["broker_enqueued_total"], samples["broker_depth"]), (20_005.0, 0.0));
    assert!(samples["core_cpu_seconds_total{core=\"0\"}"] > 0.0);
}

#[test]
fn names_stay_inside_their_labels() {
    let broker = Broker::start(&[], "");
    broker.send("a\"} 1\npostino_queues 9\\", json!({}));
    let samples = scrape(&broker, "");
    assert_eq!(samples[r#"queue_depth{queue="a\"} 1\npostino_queues 9\\"}"#], 1.0);
    assert_eq!(samples["queues"], 1.0);
}

#[test]
fn with_many_queues_the_deepest_have_series_and_an_action_shows_at_once() {
    let toml: String = (0..2500).map(|n| format!("[[queue]]\nname = 'q{n}'\n")).collect();
    let broker = Broker::start(&[], &toml);
    broker.wait_until("overview", "/queues", 2500);
    broker.send("q999", json!({}));
    let samples = scrape(&broker, "");
    assert_eq!(samples.keys().filter(|name| name.starts_with("queue_depth")).count(), 1000);
    assert_eq!((samples["queue_depth{queue=\"q999\"}"], samples["series_omitted"]), (1.0, 1500.0));
    assert!(!samples.contains_key("queue_depth{queue=\"q998\"}"));
    assert_eq!(scrape(&broker, "?filter=q998")["queue_depth{queue=\"q998\"}"], 0.0);
}
