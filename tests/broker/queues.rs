//! Queues: order, competing consumers, redelivery, addresses and priorities.

use fe2o3_amqp::types::messaging::Target;

use crate::bulk::{self, bench, take_all};
use crate::peer::{Peer, bodies, body, counted, fill, text};
use crate::support::Broker;

#[tokio::test]
async fn messages_of_any_size_arrive_whole_and_in_order_on_both_drivers() {
    let sizes = [0, 1, 255, 256, 4096, 70_000, 1 << 20, 3 << 20, 5];
    let sent = sizes.map(|size| "0123456789".repeat(size / 10 + 1)[..size].to_owned());
    for flags in [&["--io", "auto"][..], &["--io", "epoll"], &["--cores", "1"]] {
        let broker = Broker::start(flags, "");
        let mut peer = Peer::connect(&broker).await;
        let mut consumer = peer.consumer("sizes", 100).await;
        fill(&broker, "sizes", &sent).await;
        fill(&broker, "sizes", sent.iter().map(|body| text(body).non_persistent())).await;
        assert!(consumer.take(sent.len()).await == sent, "persistent, {flags:?}");
        assert!(consumer.take(sent.len()).await == sent, "non-persistent, {flags:?}");
    }
}

#[tokio::test]
async fn persistent_and_non_persistent_messages_keep_one_order() {
    let broker = Broker::start(&[], "");
    let mixed = (0..300).map(|n| if n % 3 == 0 { text(n) } else { text(n).non_persistent() });
    fill(&broker, "mixed", mixed).await;
    assert_eq!(take_all(&broker, "mixed").await, bodies(0..300));
}

#[tokio::test]
async fn send_before_any_consumer_is_stored() {
    let mut broker = Broker::start(&[], "");
    fill(&broker, "early", ["first"]).await;
    broker.restart();
    assert_eq!(Peer::connect(&broker).await.consumer("early", 1).await.take(1).await, ["first"]);
}

#[tokio::test]
async fn competing_consumers_get_each_message_once_and_in_order() {
    let broker = Broker::start(&[], "");
    let mut consumers = Vec::new();
    for _ in 0..3 {
        let mut peer = Peer::connect(&broker).await;
        consumers.push((peer.consumer("work", 100).await, peer));
    }
    fill(&broker, "work", (0..300).map(|n| format!("{n:03}"))).await;
    let mut all = Vec::new();
    for (consumer, _) in &mut consumers {
        let share = consumer.take(100).await;
        assert!(share.is_sorted(), "{share:?}");
        all.extend(share);
    }
    all.sort();
    assert_eq!(all, bodies((0..300).map(|n| format!("{n:03}"))));
}

#[tokio::test]
async fn returned_messages_regain_their_position_and_only_failures_count() {
    let broker = Broker::start(&[], "");
    fill(&broker, "back", ["a", "b", "c", "d", "e"]).await;
    let mut peer = Peer::connect(&broker).await;
    let mut consumer = peer.consumer("back", 4).await;
    let held = consumer.hold(4).await;
    consumer.fail(&held[3]).await;
    consumer.0.accept(&held[1]).await.unwrap();
    consumer.0.release(&held[2]).await.unwrap();
    consumer.fail(&held[0]).await;
    consumer.set_credit(4).await;
    assert_eq!(counted(&consumer.hold(4).await), [("a", 1), ("c", 0), ("d", 1), ("e", 0)]);
}

#[tokio::test]
async fn a_lost_connection_counts_as_a_delivery_and_an_orderly_close_does_not() {
    let broker = Broker::start(&[], "");
    fill(&broker, "held", ["a", "b"]).await;
    for (crashes, count) in [(false, 0), (true, 0), (false, 1), (false, 1)] {
        let mut peer = Peer::connect(&broker).await;
        let mut consumer = peer.consumer("held", 2).await;
        assert_eq!(counted(&consumer.hold(2).await), [("a", count), ("b", count)]);
        if crashes { peer.crash().await } else { peer.close().await }
    }
}

#[tokio::test]
async fn consumer_that_never_acknowledges_holds_only_its_credit() {
    let broker = Broker::start(&["--memory-limit", "16MiB"], "");
    fill(&broker, "deep", 0..10).await;
    bench(&broker, "-n 5000 --size 4KiB --address deep --consumers 0");
    let mut peer = Peer::connect(&broker).await;
    let mut hoarder = peer.consumer("deep", 10).await;
    hoarder.hold(10).await;
    assert_eq!(bench(&broker, "-n 5000 --size 4KiB --address deep --producers 0"), (0, 5000));
    peer.close().await;
    assert_eq!(take_all(&broker, "deep").await, bodies(0..10));
}

#[tokio::test]
async fn huge_unacknowledged_window_is_requeued_in_order() {
    let broker = Broker::start(&["--memory-limit", "16MiB"], "");
    bench(&broker, "-n 60000 --size 16 --address window --consumers 0");
    let mut client = bulk::connect(&broker).await;
    let link = bulk::receiver(&mut client, "window", None).await;
    assert_eq!(bulk::drain(&mut client, link, 1_000_000).await.len(), 60_000);
    drop(client);
    assert_eq!(bench(&broker, "-n 60000 --size 16 --address window --producers 0"), (0, 60_000));
}

#[tokio::test]
async fn drain_is_answered_whatever_there_is_to_send() {
    let broker = Broker::start(&[], "");
    fill(&broker, "some", (0..3).map(|n| text(n).property("n", n))).await;
    let mut client = bulk::connect(&broker).await;
    for (address, selector, credit, expected) in [
        ("empty", None, 1, 0),
        ("topic://quiet", None, 1000, 0),
        ("some", Some("n > 7"), 1, 0),
        ("some", Some("n = 2"), 100_000, 1),
        ("some", None, 1, 1),
        ("some", None, i32::MAX as u32, 1),
    ] {
        let link = bulk::receiver(&mut client, address, selector).await;
        let drained = bulk::drain(&mut client, link, credit).await;
        assert_eq!(drained.len(), expected, "{address} {selector:?} {credit}");
    }
}

#[tokio::test]
async fn anonymous_producer_sends_each_message_where_it_says() {
    let broker = Broker::start(&[], "");
    let mut peer = Peer::connect(&broker).await;
    let mut subscriber = peer.consumer("topic://news", 10).await;
    let mut relay = peer.producer_to(Target::default()).await;
    let to = |address: &str, body| text(body).with(|message| message.to = Some(address.into()));
    relay.send_all([to("left", 1), to("right", 2), to("topic://news", 3), to("left", 4)]).await;
    let refusal = relay.try_send("nowhere").await.unwrap_err();
    assert!(refusal.contains("has no `to`"), "{refusal}");
    relay.send(to("queue://right", 5)).await;
    assert_eq!(subscriber.take(1).await, ["3"]);
    assert_eq!(take_all(&broker, "left").await, ["1", "4"]);
    assert_eq!(take_all(&broker, "right").await, ["2", "5"]);
}

#[tokio::test]
async fn any_text_is_a_name_and_none_becomes_a_path() {
    let mut broker = Broker::start(&[], "");
    let names = ["queue/CBR_Input", "/A/x", "../x", "zażółć 🐝", "a\nb", &"n".repeat(1024)];
    for name in names {
        fill(&broker, name, [name]).await;
    }
    broker.restart();
    let mut peer = Peer::connect(&broker).await;
    for name in names {
        assert_eq!(body(&peer.consumer(name, 1).await.next().await), name);
    }
    assert!(!broker.dir().join("x").exists() && !broker.data_dir().join("x").exists());
}

#[tokio::test]
async fn temporary_queue_carries_replies_and_ends_with_its_link() {
    let broker = Broker::start(&[], "");
    let (mut requester, mut server) = (Peer::connect(&broker).await, Peer::connect(&broker).await);
    let owner = requester.producer_to(Target::builder().dynamic(true).build()).await;
    let address = owner.0.target().as_ref().and_then(|target| target.address.clone()).unwrap();
    let mut replier = server.producer(&address).await;
    replier.send("reply").await;
    assert!(server.select(&address, "TRUE", 1).await.is_err(), "a stranger may consume");
    assert_eq!(requester.consumer(&address, 1).await.take(1).await, ["reply"]);
    owner.0.close().await.unwrap();
    let refusal = replier.try_send("late").await.unwrap_err();
    assert!(refusal.contains("NotFound"), "{refusal}");
}

#[tokio::test]
async fn priorities_order_the_whole_backlog_also_after_a_kill() {
    let mut broker = Broker::start(&[], "");
    let priority = |n: &u32| (n * 7 % 12) as u8;
    fill(&broker, "ranked", (0..600).map(|n| text(format!("{n:4000}")).priority(priority(&n))))
        .await;
    broker.restart();
    let mut expected: Vec<_> = (0..600).collect();
    expected.sort_by_key(|n| std::cmp::Reverse(priority(n).min(9)));
    let taken = take_all(&broker, "ranked").await;
    assert_eq!(bodies(taken.iter().map(|body| body.trim())), bodies(expected));
}
