//! Expiry, delivery delay and rate limits.
//!
//! These check only that nothing is early, which load cannot upset. `scripts/scale delays expiry`
//! measures how late things are.

use std::time::{Duration, Instant, SystemTime};

use crate::bulk::take_all;
use crate::peer::{Peer, bodies, body, fill, property, text};
use crate::support::Broker;

const HOUR_MS: u32 = 3_600_000;
const EXPIRY: &str = "[[queue]]\nname = 'offers'\nexpiry_queue = 'expired'";

#[tokio::test]
async fn short_ttl_expires_behind_long_ones_without_a_consumer() {
    let broker = Broker::start(&[], EXPIRY);
    let sent = Instant::now();
    fill(&broker, "offers", (0..201).map(|n| text(n).ttl(if n == 100 { 200 } else { HOUR_MS })))
        .await;
    let mut peer = Peer::connect(&broker).await;
    let expired = peer.consumer("expired", 1).await.next().await;
    assert!(sent.elapsed() >= Duration::from_millis(199));
    assert_eq!(body(&expired), "100");
    assert_eq!(property(&expired, "JMS_postino_reason"), &"expired".into());
    assert_eq!(take_all(&broker, "offers").await, bodies((0..201).filter(|&n| n != 100)));
}

#[tokio::test]
async fn message_that_expires_while_the_broker_is_down_is_not_delivered() {
    let mut broker = Broker::start(&[], EXPIRY);
    fill(&broker, "offers", [text("stale").ttl(300), text("fresh").ttl(HOUR_MS)]).await;
    broker.kill();
    tokio::time::sleep(Duration::from_millis(301)).await;
    broker.restart();
    assert_eq!(take_all(&broker, "offers").await, ["fresh"]);
    assert_eq!(Peer::connect(&broker).await.consumer("expired", 1).await.take(1).await, ["stale"]);
}

#[tokio::test]
async fn delays_survive_a_kill_and_are_never_early() {
    const DAY: Duration = Duration::from_secs(86_400);
    let mut broker = Broker::start(&[], "");
    let now = SystemTime::now();
    let due = |n: u64| now + Duration::from_millis(1200 - n * 10);
    // Past 2^31 and 2^32 milliseconds, where a narrow timer would wrap.
    let distant = [25, 50, 365].map(|days| text("distant").deliver_at(now + DAY * days));
    fill(&broker, "later", distant).await;
    fill(&broker, "later", (0..50).map(|n| text(n).deliver_at(due(n)))).await;
    broker.restart();
    let mut peer = Peer::connect(&broker).await;
    let mut consumer = peer.consumer("later", 50).await;
    for _ in 0..50 {
        let n = consumer.take(1).await[0].parse().unwrap();
        assert!(SystemTime::now() >= due(n), "message {n} is early");
    }
    fill(&broker, "later", [text("overdue").deliver_at(now - DAY)]).await;
    assert_eq!(take_all(&broker, "later").await, ["overdue"]);
}

#[tokio::test]
async fn max_rate_spans_all_consumers() {
    let broker = Broker::start(&[], "[[queue]]\nname = 'slow'\nmax_rate = 100");
    fill(&broker, "slow", 0..60).await;
    let (mut peer, started) = (Peer::connect(&broker).await, Instant::now());
    let (mut one, mut other) = (peer.consumer("slow", 30).await, peer.consumer("slow", 30).await);
    one.take(30).await;
    other.take(30).await;
    assert!(started.elapsed() >= Duration::from_millis(550), "{:?}", started.elapsed());
}
