//! Selectors on links: what they take, what they leave, and how a bad one is refused.

use postino::client::Error;

use crate::bulk::{self, bench, take_all, take_matching};
use crate::peer::{Peer, bodies, body, fill, soon, text};
use crate::support::Broker;

#[tokio::test]
async fn selecting_consumers_split_a_queue_and_leave_the_rest_in_order() {
    let broker = Broker::start(&[], "");
    let messages = |from| (from..from + 70).map(|n| text(n).property("kind", n % 7));
    fill(&broker, "kinds", messages(0)).await;
    let mut peer = Peer::connect(&broker).await;
    let mut consumers = Vec::new();
    for kind in 0..6 {
        let selector = [format!("kind = {kind}"), format!("kind + 1 = {}", kind + 1)];
        consumers.push(peer.select("kinds", &selector[kind % 2], 100).await.unwrap());
    }
    fill(&broker, "kinds", messages(70)).await;
    for (kind, consumer) in consumers.iter_mut().enumerate() {
        assert_eq!(consumer.take(20).await, bodies((kind..140).step_by(7)));
    }
    assert_eq!(take_all(&broker, "kinds").await, bodies((6..140).step_by(7)));
}

#[tokio::test]
async fn selector_sees_a_message_that_another_consumer_gives_back() {
    let broker = Broker::start(&[], "");
    fill(&broker, "shared", [text("wanted").property("kind", "a")]).await;
    let (mut holder, mut peer) = (Peer::connect(&broker).await, Peer::connect(&broker).await);
    let mut holding = holder.consumer("shared", 1).await;
    holding.next().await;
    let mut selecting = peer.select("shared", "kind = 'a'", 1).await.unwrap();
    peer.round_trip().await;
    holder.crash().await;
    assert_eq!(body(&selecting.next().await), "wanted");
}

#[tokio::test]
async fn bad_selector_refuses_its_link_with_position_and_cause() {
    let broker = Broker::start(&[], "");
    // fe2o3-amqp loses the error of a detach that comes together with the attach.
    let mut client = bulk::connect(&broker).await;
    let nested = "(".repeat(5000);
    for (selector, words) in [
        ("price > > 3", ["position 9", "expected"]),
        ("name = 'open", ["position 8", "never closed"]),
        (&nested, ["selector", "nest"]),
    ] {
        for address in ["queue://q", "topic://t"] {
            let refusal =
                soon("attach", client.receiver(&address.parse().unwrap(), Some(selector), |_| {}))
                    .await;
            let Err(Error::Link(error)) = refusal else {
                panic!("{selector}: {refusal:?}");
            };
            let description = error.to_string();
            assert!(words.iter().all(|word| description.contains(word)), "{description}");
        }
    }
    bulk::sender(&mut client, "the session lives").await;
}

#[tokio::test]
async fn refused_link_leaves_an_independent_client_its_session() {
    let broker = Broker::start(&[], "");
    let mut peer = Peer::connect(&broker).await;
    // Attached first, since the client's second detach could hit a link that reuses the handle.
    let mut producer = peer.producer("q").await;
    assert!(peer.select("q", "price > > 3", 1).await.is_err());
    producer.send("the session").await;
    producer.send("lives").await;
}

#[tokio::test]
async fn selector_finds_a_match_behind_a_backlog_larger_than_memory() {
    let mut broker = Broker::start(&["--memory-limit", "16MiB"], "");
    bench(&broker, "-n 40000 --size 512 --address deep --consumers 0 --property kind=hay");
    fill(&broker, "deep", ["needle", "pin"].map(|kind| text(kind).property("kind", kind))).await;
    assert_eq!(take_matching(&broker, "deep", Some("kind LIKE 'nee%'")).await, ["needle"]);
    broker.restart();
    assert_eq!(take_matching(&broker, "deep", Some("kind = 'pin'")).await, ["pin"]);
}

#[tokio::test]
async fn replies_are_found_by_correlation_id_among_abandoned_ones() {
    let broker = Broker::start(&[], "");
    let reply = |id: String| text(&id).with(|reply| reply.correlation_id = Some(id.into()));
    fill(&broker, "replies", (0..1000).map(|n| reply(format!("old-{n}")))).await;
    let mut peer = Peer::connect(&broker).await;
    let mut producer = peer.producer("replies").await;
    for n in 0..20 {
        let (old, before, after) = (format!("old-{}", n * 50), format!("b{n}"), format!("a{n}"));
        producer.send(reply(before.clone())).await;
        for id in [old, before, after.clone()] {
            let selector = format!("JMSCorrelationID = '{id}'");
            let mut consumer = peer.select("replies", &selector, 1).await.unwrap();
            if id == after {
                producer.send(reply(id.clone())).await;
            }
            assert_eq!(consumer.take(1).await, [id]);
        }
    }
    peer.close().await;
    assert_eq!(take_all(&broker, "replies").await.len(), 980);
}
