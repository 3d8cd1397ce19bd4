//! What the broker does when a queue, its memory, its disk or its descriptors are used up.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use postino::amqp::message::Builder;

use crate::bulk::{self, bench, take_all};
use crate::peer::{Peer, Producer, bodies, fill, soon, text};
use crate::space::segment_bytes;
use crate::support::{Broker, PATIENCE, wait_for};

fn limited(settings: &str) -> Broker {
    Broker::start(&[], &format!("[[queue]]\nname = 'small'\n{settings}"))
}

/// Sends numbered messages of `size` until one is refused. Returns how many were not, and the reason.
async fn send_until_refused(producer: &mut Producer, size: usize) -> (usize, String) {
    for n in 0..2000 {
        if let Err(reason) = producer.try_send(format!("{n}{}", " ".repeat(size))).await {
            return (n, reason);
        }
    }
    panic!("nothing was refused");
}

/// Returns once one blank message is accepted.
async fn wait_for_room(producer: &mut Producer) {
    let retries = async {
        while producer.try_send(" ".repeat(100_000)).await.is_err() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    soon("room on the disk", retries).await;
}

async fn take_trimmed(broker: &Broker, queue: &str) -> Vec<String> {
    bodies(take_all(broker, queue).await.iter().map(|body| body.trim()))
}

#[tokio::test]
async fn full_queue_holds_its_producer_back_until_there_is_room() {
    let broker = limited("max_messages = 5");
    let mut peer = Peer::connect(&broker).await;
    let mut producer = peer.producer("small").await;
    producer.send_all(0..5).await;
    let mut held = std::pin::pin!(producer.send_all(5..40));
    assert!(tokio::time::timeout(Duration::from_millis(200), &mut held).await.is_err());
    peer.producer("other").await.send("the connection is not held").await;
    let mut consumer = peer.consumer("small", 100).await;
    let consume = async {
        for n in 0..40 {
            assert_eq!(consumer.take(1).await, [n.to_string()]);
        }
    };
    tokio::join!(held, consume);
}

#[test]
fn small_blocking_queue_passes_a_heavy_load_without_loss() {
    let broker = limited("max_messages = 100");
    assert_eq!(bench(&broker, "-n 3000 --address small --producers 4 --consumers 2"), (3000, 3000));
}

#[tokio::test]
async fn full_queue_rejects_with_the_reason_also_after_a_kill() {
    for (limit, fit) in [("max_messages = 5", 5), ("max_bytes = 2500", 3)] {
        let mut broker = limited(&format!("{limit}\nwhen_full = 'reject'"));
        for expected in [fit, 0] {
            let mut peer = Peer::connect(&broker).await;
            let (sent, reason) = send_until_refused(&mut peer.producer("small").await, 1000).await;
            assert_eq!(sent, expected, "{limit}");
            assert!(reason.contains("ResourceLimitExceeded") && reason.contains(&limit[..9]));
            broker.restart();
        }
        assert_eq!(take_trimmed(&broker, "small").await, bodies(0..fit));
        fill(&broker, "small", ["room again"]).await;
    }
}

#[tokio::test]
async fn full_queue_drops_the_oldest_for_good_if_told_to() {
    let mut broker = limited("max_messages = 5\nwhen_full = 'drop_oldest'");
    fill(&broker, "small", 0..50).await;
    broker.restart();
    assert_eq!(take_all(&broker, "small").await, bodies(45..50));
}

#[tokio::test]
async fn only_the_last_value_of_each_key_is_kept() {
    let mut broker = limited("last_value_key = 'stock'");
    let quote = |body: &'static str| text(body).property("stock", &body[..1]);
    fill(&broker, "small", [quote("a1"), quote("b1"), text("keyless"), quote("a2"), quote("c1")])
        .await;
    broker.restart();
    fill(&broker, "small", [quote("b2")]).await;
    assert_eq!(take_all(&broker, "small").await, ["keyless", "a2", "c1", "b2"]);
}

#[tokio::test]
async fn superseded_value_does_not_come_back_from_a_consumer() {
    let broker = limited("last_value_key = 'stock'");
    fill(&broker, "small", [text("old").property("stock", "a")]).await;
    let mut peer = Peer::connect(&broker).await;
    let mut consumer = peer.consumer("small", 1).await;
    consumer.next().await;
    fill(&broker, "small", [text("new").property("stock", "a")]).await;
    peer.close().await;
    assert_eq!(take_all(&broker, "small").await, ["new"]);
}

#[tokio::test]
async fn repeated_message_id_is_stored_once_also_after_a_kill() {
    let mut broker = limited("duplicate_window = 100");
    let identified = |n: u64| text(n).with(|message| message.message_id = Some(n.into()));
    fill(&broker, "small", [0, 1, 0].map(identified)).await;
    assert_eq!(take_all(&broker, "small").await, ["0", "1"]);
    broker.restart();
    fill(&broker, "small", [1, 2].map(identified)).await;
    assert_eq!(take_all(&broker, "small").await, ["2"]);
}

#[tokio::test]
async fn full_disk_refuses_sends_with_the_reason_and_still_starts_and_drains() {
    for limit_mib in [3, 8] {
        let mut broker =
            Broker::start(&["--cores", "1", "--disk-limit", &format!("{limit_mib}MiB")], "");
        for _ in 0..2 {
            let mut peer = Peer::connect(&broker).await;
            let (sent, reason) = send_until_refused(&mut peer.producer("q").await, 50_000).await;
            assert!(sent > 0 && reason.contains("disk limit"), "after {sent}: {reason}");
            assert!(segment_bytes(&broker) <= limit_mib << 20);
            broker.restart();
            assert_eq!(take_trimmed(&broker, "q").await, bodies(0..sent));
            let mut peer = Peer::connect(&broker).await;
            let mut producer = peer.producer("q").await;
            wait_for_room(&mut producer).await;
            assert_eq!(take_trimmed(&broker, "q").await, [""]);
        }
    }
}

#[test]
fn non_persistent_backlog_larger_than_memory_spills_and_comes_back_in_order() {
    let broker = Broker::start(&["--memory-limit", "16MiB"], "");
    let backlog = "-n 12000 --size 8KiB --window 200 --non-persistent --address spill";
    assert_eq!(bench(&broker, &format!("{backlog} --consumers 0")), (12_000, 0));
    assert!(segment_bytes(&broker) > (12_000 << 13) - (16 << 20), "{}", segment_bytes(&broker));
    assert_eq!(bench(&broker, &format!("{backlog} --producers 0")), (0, 12_000));
}

#[tokio::test]
async fn without_descriptors_new_connections_are_refused_and_storage_goes_on() {
    let mut broker = Broker::prepare(&["--cores", "1"], "");
    broker.wrapper = bodies(["sh", "-c", "ulimit -n 100 && exec \"$@\"", "sh"]);
    broker.restart();
    let mut peer = Peer::connect(&broker).await;
    let greet = || {
        let mut socket = TcpStream::connect(broker.address()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let greeted = socket.write_all(b"AMQP\0\x01\0\0");
        greeted.and_then(|()| socket.read_exact(&mut [0; 8])).ok().map(|()| socket)
    };
    let admitted: Vec<_> = (0..150).filter_map(|_| greet()).collect();
    assert!((10..100).contains(&admitted.len()), "{}", admitted.len());
    broker.wait_for_log("refusing new connections");
    peer.producer("q").await.send_all((0..100).map(|_| " ".repeat(100_000))).await;
    drop(admitted);
    wait_for("a free descriptor", greet);
    let mut client = bulk::connect(&broker).await;
    let link = bulk::receiver(&mut client, "q", None).await;
    assert_eq!(bulk::drain(&mut client, link, 1000).await.len(), 100);
}

#[tokio::test]
async fn full_disk_frees_up_although_an_old_message_pins_each_segment() {
    let broker = Broker::start(&["--cores", "1", "--disk-limit", "10MiB"], "");
    let mut peer = Peer::connect(&broker).await;
    let (mut old, mut busy) = (peer.producer("old").await, peer.producer("busy").await);
    let mut kept = 0;
    while old.try_send(kept).await.is_ok() {
        kept += 1;
        assert!(kept < 1000, "nothing was refused");
        if busy.try_send(" ".repeat(100_000)).await.is_err() {
            break;
        }
    }
    take_all(&broker, "busy").await;
    wait_for_room(&mut busy).await;
    assert_eq!(take_all(&broker, "old").await, bodies(0..kept));
}

#[tokio::test]
async fn full_disk_still_lets_dead_letters_be_drained() {
    let broker = Broker::start(&["--cores", "1", "--disk-limit", "6MiB"], "");
    let mut peer = Peer::connect(&broker).await;
    let mut producer = peer.producer("jobs").await;
    let (sent, _) = send_until_refused(&mut producer, 100_000).await;
    let mut consumer = peer.consumer("jobs", 1000).await;
    let held = consumer.hold(sent).await;
    consumer.0.reject_all(&held, None).await.unwrap();
    let mut dead = peer.consumer("DLQ.jobs", 1000).await;
    for _ in 0..sent {
        dead.take(1).await;
    }
    wait_for_room(&mut producer).await;
}

#[tokio::test]
async fn disk_space_that_one_core_has_freed_serves_the_others() {
    let cores = std::thread::available_parallelism().unwrap().get().min(2);
    let config =
        format!("[[queue]]\nname = 'a'\ncore = 0\n[[queue]]\nname = 'b'\ncore = {}", cores - 1);
    let broker = Broker::start(&["--cores", &cores.to_string(), "--disk-limit", "6MiB"], &config);
    let mut peer = Peer::connect(&broker).await;
    for queue in ["a", "b", "a"] {
        let mut producer = peer.producer(queue).await;
        wait_for_room(&mut producer).await;
        let (sent, _) = send_until_refused(&mut producer, 100_000).await;
        assert_eq!(take_all(&broker, queue).await.len(), sent + 1);
    }
}

#[tokio::test]
async fn burst_is_rejected_from_where_it_passes_max_bytes() {
    let broker = limited("max_bytes = 100_000\nwhen_full = 'reject'");
    let mut client = bulk::connect(&broker).await;
    let link = bulk::sender(&mut client, "small").await;
    let message = Builder::new().durable(true).data(vec![0; 1000]).build();
    for _ in 0..500 {
        soon("credit", client.start_send(link, message.clone().into())).await.unwrap();
    }
    soon("close", client.close()).await.unwrap();
    let stored = take_all(&broker, "small").await.len();
    assert!((80..=100).contains(&stored), "{stored} messages of 1000 bytes");
}

#[tokio::test]
async fn max_bytes_holds_for_messages_of_mixed_sizes() {
    let broker = limited("max_bytes = 100_000\nwhen_full = 'drop_oldest'");
    fill(&broker, "small", 0..1000).await;
    fill(&broker, "small", (0..20).map(|_| " ".repeat(19_000))).await;
    let kept = take_all(&broker, "small").await;
    assert_eq!(kept.iter().map(String::len).collect::<Vec<_>>(), [19_000; 5]);
}
