//! Disk space: that it comes back, and that taking it back harms nothing still in use.

use std::fs;
use std::path::Path;

use crate::bulk::{self, bench, take_all};
use crate::peer::{Peer, bodies, soon};
use crate::support::{Broker, wait_for};

const MIB: u64 = 1 << 20;
/// Of 250 kB each, which is more than a socket holds.
const STALLED: usize = 48;

pub fn segment_bytes(broker: &Broker) -> u64 {
    let entries = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten();
    let files = entries(&broker.data_dir()).flat_map(|log| entries(&log.path()));
    files
        .filter(|file| file.path().extension().is_some_and(|extension| extension == "segment"))
        .filter_map(|file| Some(file.metadata().ok()?.len()))
        .sum()
}

/// How many removed files the broker still has mapped or open.
fn removed_but_held(broker: &Broker) -> usize {
    let process = format!("/proc/{}", broker.pid());
    let open = fs::read_dir(format!("{process}/fd")).unwrap().flatten();
    let mut names = fs::read_to_string(format!("{process}/maps")).unwrap();
    names.extend(open.filter_map(|fd| Some(fs::read_link(fd.path()).ok()?.display().to_string())));
    names.matches(".segment (deleted)").count()
}

fn wait_for_space(broker: &Broker, bytes_max: u64) {
    wait_for("space to return", || {
        (segment_bytes(broker) <= bytes_max && removed_but_held(broker) == 0).then_some(())
    });
}

#[test]
fn space_returns_without_a_restart() {
    for io in ["auto", "epoll"] {
        let broker = Broker::start(&["--cores", "1", "--io", io], "");
        bench(&broker, "-n 2000 --size 16KiB --window 20 --consumers 0");
        assert!(segment_bytes(&broker) > 30 * MIB);
        bench(&broker, "-n 2000 --size 16KiB --producers 0");
        wait_for_space(&broker, 8 * MIB);
    }
}

#[tokio::test]
async fn one_old_message_per_segment_does_not_pin_the_log() {
    let mut broker = Broker::start(&["--cores", "1"], "");
    let mut peer = Peer::connect(&broker).await;
    let (mut old, mut busy) = (peer.producer("old").await, peer.producer("busy").await);
    for n in 0..30 {
        old.send(n).await;
        busy.send(" ".repeat(900_000)).await;
    }
    assert_eq!(take_all(&broker, "busy").await.len(), 30);
    wait_for_space(&broker, 8 * MIB);
    broker.restart();
    assert_eq!(take_all(&broker, "old").await, bodies(0..30));
}

fn purge(broker: &Broker, queue: &str) {
    let url = format!("{}/api/queue/purge?name={queue}", broker.url_of("http"));
    ureq::post(url).send_json(serde_json::json!({})).unwrap();
}

/// Stalls a send of `kept` half way, lets `disturb` free its segments, and has them written over.
async fn assert_stalled_send_is_intact(disturb: impl FnOnce(&Broker)) -> usize {
    let broker = Broker::start(&["--cores", "1"], "");
    let body = |n: usize| format!("{n:09}-").repeat(25_000);
    let mut peer = Peer::connect(&broker).await;
    let (mut kept, mut filler) = (peer.producer("kept").await, peer.producer("filler").await);
    for n in 0..STALLED {
        kept.send(body(n)).await;
        filler.send(" ".repeat(700_000)).await;
    }
    // This client reads only while it is awaited.
    let mut stalled = bulk::connect(&broker).await;
    let link = bulk::receiver(&mut stalled, "kept", None).await;
    stalled.set_credit(link, STALLED as u32);
    soon("a delivery", stalled.readable()).await.unwrap();
    disturb(&broker);
    purge(&broker, "filler");
    wait_for("segments to be freed", || (segment_bytes(&broker) < 32 * MIB).then_some(()));
    bench(&broker, "-n 100 --size 128KiB --window 4");
    let mut intact = 0;
    while intact < STALLED && soon("a delivery", stalled.readable()).await.is_ok() {
        let delivery = stalled.try_receive().unwrap();
        assert!(bulk::text_of(&delivery) == body(intact), "message {intact} was changed");
        intact += 1;
    }
    assert!(broker.is_running());
    intact
}

#[tokio::test]
async fn purge_and_compaction_leave_a_stalled_send_intact() {
    assert_eq!(assert_stalled_send_is_intact(|broker| purge(broker, "kept")).await, STALLED);
}

#[tokio::test]
async fn deleting_its_queue_leaves_a_stalled_send_intact() {
    let delete = |broker: &Broker| {
        ureq::delete(format!("{}/api/queue?name=kept", broker.url_of("http"))).call().unwrap();
    };
    assert!(assert_stalled_send_is_intact(delete).await > 1);
}
