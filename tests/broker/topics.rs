//! Topics: fan-out, durable subscriptions, and subscribers that fall behind.

use crate::bulk::{self, bench};
use crate::peer::{Peer, bodies, fill, text};
use crate::support::Broker;

#[tokio::test]
async fn each_subscriber_gets_what_was_published_while_it_was_there() {
    let broker = Broker::start(&[], "");
    let (mut one, mut other) = (Peer::connect(&broker).await, Peer::connect(&broker).await);
    let publish = async |numbers: std::ops::Range<i32>| {
        fill(&broker, "topic://news", numbers.map(|n| text(n).property("n", n))).await;
    };
    publish(0..3).await;
    let mut early = one.consumer("topic://news", 100).await;
    let mut choosy = other.select("topic://news", "n IN ('x') OR n > 6", 100).await.unwrap();
    publish(3..6).await;
    let mut late = other.consumer("topic://news", 100).await;
    publish(6..9).await;
    assert_eq!(early.take(6).await, bodies(3..9));
    assert_eq!(late.take(3).await, bodies(6..9));
    assert_eq!(choosy.take(2).await, bodies(7..9));
}

#[tokio::test]
async fn messages_that_nobody_wanted_are_counted() {
    let broker = Broker::start(&[], "");
    fill(&broker, "topic://news", 0..2).await;
    let mut peer = Peer::connect(&broker).await;
    let _choosy = peer.select("topic://news", "n = 0", 1).await.unwrap();
    fill(&broker, "topic://news", (0..4).map(|n| text(n).property("n", n))).await;
    assert_eq!(received_and_unwanted(&broker), [6, 5]);
}

#[tokio::test]
async fn a_burst_reaches_many_overlapping_selectors_in_order() {
    let broker = Broker::start(&[], "");
    let (mut peer, mut subscribers) = (Peer::connect(&broker).await, Vec::new());
    for n in 0..50 {
        let selector = format!("n = {n} OR n = {} OR n = 99", n + 1);
        subscribers.push(peer.select("topic://news", &selector, 10).await.unwrap());
    }
    fill(&broker, "topic://news", (0..101).map(|n| text(n).property("n", n))).await;
    for (n, subscriber) in (0..).zip(&mut subscribers) {
        assert_eq!(subscriber.take(3).await, bodies([n, n + 1, 99]));
    }
    assert_eq!(received_and_unwanted(&broker), [101, 49]);
}

fn received_and_unwanted(broker: &Broker) -> [u64; 2] {
    let url = format!("{}/api/topic?name=news", broker.url_of("http"));
    let topic: serde_json::Value = ureq::get(url).call().unwrap().body_mut().read_json().unwrap();
    ["received", "unwanted"].map(|count| topic[count].as_u64().unwrap())
}

#[tokio::test]
async fn queue_and_topic_of_one_name_are_apart() {
    let broker = Broker::start(&[], "");
    let mut peer = Peer::connect(&broker).await;
    let mut subscriber = peer.consumer("topic://same", 10).await;
    fill(&broker, "queue://same", ["queued"]).await;
    fill(&broker, "topic://same", ["published"]).await;
    assert_eq!(subscriber.take(1).await, ["published"]);
    assert_eq!(bulk::take_all(&broker, "same").await, ["queued"]);
}

#[tokio::test]
async fn durable_subscribers_keep_their_own_places_across_kills() {
    let mut broker = Broker::start(&[], "");
    let mut peer = Peer::connect_as(&broker, "app").await;
    let mut ahead = peer.subscribe("topic://news", "ahead", 4).await;
    let _behind = peer.subscribe("topic://news", "behind", 0).await;
    fill(&broker, "topic://news", 0..6).await;
    assert_eq!(ahead.take(4).await, bodies(0..4));
    peer.close().await;
    broker.restart();
    fill(&broker, "topic://news", 6..8).await;
    broker.restart();
    let mut peer = Peer::connect_as(&broker, "app").await;
    assert_eq!(peer.subscribe("topic://news", "ahead", 9).await.take(4).await, bodies(4..8));
    assert_eq!(peer.subscribe("topic://news", "behind", 9).await.take(8).await, bodies(0..8));
}

#[tokio::test]
async fn suspended_subscriber_stalls_nobody_and_misses_nothing() {
    let broker = Broker::start(&["--memory-limit", "16MiB"], "");
    let mut suspended = bulk::connect(&broker).await;
    let link = bulk::receiver(&mut suspended, "topic://feed", None).await;
    suspended.set_credit(link, 100_000);
    suspended.flush().await.unwrap();
    let load = "-n 400 --size 64KiB --window 20 --address topic://feed --consumers 2";
    assert_eq!(bench(&broker, load), (400, 800));
    assert_eq!(bench(&broker, &format!("{load} --non-persistent")), (400, 800));
    assert_eq!(bulk::drain(&mut suspended, link, 100_000).await.len(), 800);
}
