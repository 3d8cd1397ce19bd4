//! Disk space: that it comes back, and that taking it back harms nothing still in use.

use std::fs;
use std::path::Path;

use crate::bulk::{self, bench, take_all};
use crate::peer::{Peer, bodies, soon};
use crate::support::{Broker, wait_for};

const MIB: u64 = 1 << 20;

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

#[tokio::test]
async fn stalled_send_keeps_its_bytes_while_compaction_moves_them_and_reuses_segments() {
    let broker = Broker::start(&["--cores", "1"], "");
    let body = |n: usize| format!("{n:09}-").repeat(25_000);
    let mut peer = Peer::connect(&broker).await;
    let (mut kept, mut filler) = (peer.producer("kept").await, peer.producer("filler").await);
    for n in 0..48 {
        kept.send(body(n)).await;
        filler.send(" ".repeat(700_000)).await;
    }
    // This client reads only while it is awaited, so the broker's send stops half way.
    let mut stalled = bulk::connect(&broker).await;
    let link = bulk::receiver(&mut stalled, "kept", None).await;
    stalled.set_credit(link, 48);
    stalled.flush().await.unwrap();
    take_all(&broker, "filler").await;
    wait_for("compaction", || (segment_bytes(&broker) < 32 * MIB).then_some(()));
    bench(&broker, "-n 1000 --size 16KiB --window 20");
    for n in 0..48 {
        soon("a delivery", stalled.readable()).await.unwrap();
        assert!(bulk::text_of(&stalled.try_receive().unwrap()) == body(n), "{n} was changed");
    }
}
