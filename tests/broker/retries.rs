//! Messages that fail: counting, back-off, dead letters, and the groups that they belong to.

use std::time::{Duration, Instant};

use crate::bulk::{self, take_all};
use crate::peer::{Peer, bodies, body, counted, delivery_count, fill, property, soon, text};
use crate::support::Broker;

#[tokio::test]
async fn failures_are_counted_across_kills_and_end_in_the_dead_letter_queue() {
    let mut broker = Broker::start(&[], "[[queue]]\nname = 'jobs'\nmax_deliveries = 3");
    fill(&broker, "jobs", ["bad", "good"]).await;
    for count in 0..3 {
        let mut peer = Peer::connect(&broker).await;
        let mut consumer = peer.consumer("jobs", 1).await;
        let delivery = consumer.next().await;
        assert_eq!((body(&delivery), delivery_count(&delivery)), ("bad", count));
        consumer.fail(&delivery).await;
        peer.close().await;
        broker.restart();
    }
    assert_eq!(take_all(&broker, "jobs").await, ["good"]);
    let mut peer = Peer::connect(&broker).await;
    let dead = peer.consumer("DLQ.jobs", 1).await.next().await;
    assert_eq!(body(&dead), "bad");
    assert_eq!(property(&dead, "JMS_postino_origin"), &"queue://jobs".into());
    assert_eq!(property(&dead, "JMS_postino_reason"), &"max_deliveries".into());
}

#[tokio::test]
async fn rejected_message_goes_to_the_dead_letter_queue_that_is_set() {
    let broker = Broker::start(&[], "[[queue]]\nname = 'jobs'\ndead_letter = 'failed'");
    fill(&broker, "jobs", ["bad"]).await;
    let mut peer = Peer::connect(&broker).await;
    let mut consumer = peer.consumer("jobs", 1).await;
    let delivery = consumer.next().await;
    consumer.0.reject(&delivery, None).await.unwrap();
    let dead = peer.consumer("failed", 1).await.next().await;
    assert_eq!(property(&dead, "JMS_postino_reason"), &"rejected".into());
    peer.close().await;
    assert_eq!(take_all(&broker, "jobs").await, [""; 0]);
}

// Load can only lengthen a wait, so the lower bounds in this file cannot fail by chance.
#[tokio::test]
async fn tight_release_loop_is_slowed() {
    let broker = Broker::start(&[], "");
    fill(&broker, "loop", ["again"]).await;
    let mut peer = Peer::connect(&broker).await;
    let mut consumer = peer.consumer("loop", 100).await;
    let started = Instant::now();
    for _ in 0..50 {
        let delivery = consumer.next().await;
        assert_eq!(delivery_count(&delivery), 0);
        consumer.0.release(&delivery).await.unwrap();
    }
    assert!(started.elapsed() > Duration::from_millis(300), "{:?}", started.elapsed());
}

#[tokio::test]
async fn redelivery_delay_doubles() {
    let broker = Broker::start(&[], "[[queue]]\nname = 'jobs'\nredelivery_delay = '100ms'");
    fill(&broker, "jobs", ["bad"]).await;
    let mut peer = Peer::connect(&broker).await;
    let mut consumer = peer.consumer("jobs", 100).await;
    let mut delivery = consumer.next().await;
    for delay_ms in [100, 200, 400] {
        let failed = Instant::now();
        consumer.fail(&delivery).await;
        delivery = consumer.next().await;
        assert!(failed.elapsed() >= Duration::from_millis(delay_ms), "{:?}", failed.elapsed());
    }
}

#[tokio::test]
async fn only_the_message_that_crashes_its_consumer_is_dead_lettered() {
    const FATAL: &str = "500";
    let broker = Broker::start(&[], "");
    fill(&broker, "jobs", 0..1000).await;
    let (mut done, mut crashes) = (Vec::new(), 0);
    while done.len() < 999 {
        let mut client = bulk::connect(&broker).await;
        let link = bulk::receiver(&mut client, "jobs", None).await;
        client.set_credit(link, 1000);
        while done.len() < 999 {
            soon("a delivery", client.readable()).await.unwrap();
            let delivery = client.try_receive().unwrap();
            if bulk::text_of(&delivery) == FATAL {
                break;
            }
            done.push(bulk::text_of(&delivery));
            client.settle(&delivery, &postino::amqp::DeliveryState::ACCEPTED);
        }
        bulk::sender(&mut client, "round-trip").await;
        crashes += 1;
        assert!(crashes < 30, "the fatal message keeps coming");
    }
    done.sort_by_key(|body| body.parse::<u32>().unwrap());
    assert_eq!(done, bodies((0..1000).filter(|&n| n != 500)));
    let mut peer = Peer::connect(&broker).await;
    let mut dead = peer.consumer("DLQ.jobs", 1).await;
    assert_eq!(dead.take(1).await, [FATAL]);
    assert_eq!(take_all(&broker, "DLQ.jobs").await, [""; 0]);
}

#[tokio::test]
async fn groups_of_a_lost_consumer_move_on_in_order() {
    let broker = Broker::start(&[], "");
    let (mut first, mut second) = (Peer::connect(&broker).await, Peer::connect(&broker).await);
    fill(&broker, "orders", ["a0", "a1", "a2", "a3"].map(|body| text(body).group("a"))).await;
    let mut owner = first.consumer("orders", 2).await;
    assert_eq!(counted(&owner.hold(2).await), [("a0", 0), ("a1", 0)]);
    let mut heir = second.consumer("orders", 100).await;
    fill(&broker, "orders", [text("b0").group("b"), text("a4").group("a"), text("plain")]).await;
    assert_eq!(heir.take(2).await, ["b0", "plain"], "a stuck group delays no other");
    first.crash().await;
    assert_eq!(heir.take(5).await, ["a0", "a1", "a2", "a3", "a4"]);
}

#[tokio::test]
async fn retry_holds_back_its_own_group_only() {
    let broker = Broker::start(&[], "[[queue]]\nname = 'orders'\nredelivery_delay = '1h'");
    let grouped = ["a0", "a1", "b0", "a2", "b1"].map(|body| text(body).group(&body[..1]));
    fill(&broker, "orders", grouped).await;
    let mut peer = Peer::connect(&broker).await;
    let mut consumer = peer.consumer("orders", 1).await;
    let delivery = consumer.next().await;
    consumer.fail(&delivery).await;
    peer.close().await;
    assert_eq!(take_all(&broker, "orders").await, ["b0", "b1"]);
}
