//! Backups, above all of a broker that is at work.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use bytes::Bytes;
use fe2o3_amqp::transaction::{
    Controller, Transaction, TransactionDischarge, TransactionPosting, TransactionRetirement,
};
use fe2o3_amqp::types::messaging::{Header, Message};
use fe2o3_amqp::{Connection, Receiver, Sender, Session};
use postino::amqp::DeliveryState;
use postino::broker::Now;
use postino::broker::store::survey::survey;
use postino::log::snapshot::Snapshot;
use postino::log::{Disk, Mapping, segment_name};
use postino::maintain;

use crate::commands::run;
use crate::rig::{Rig, rules};
use crate::scene::{self, CONFIG};
use crate::support::{Broker, wait_for};

#[test]
fn backup_has_everything_and_the_files_beside_the_logs() {
    let (dir, to) = (scene::history(), scene::scratch());
    fs::write(dir.path().join("routes.json"), "[]").unwrap();
    let report = maintain::backup(dir.path(), to.path(), rules(CONFIG)).unwrap();
    assert!(report.faults.is_empty(), "{report:?}");
    assert_eq!(fs::read(to.path().join("routes.json")).unwrap(), b"[]");
    assert_eq!(scene::contents(&mut scene::open(to.path()).unwrap()), scene::expected());
}

#[test]
fn snapshot_keeps_its_bytes_while_the_broker_frees_its_segments_and_never_waits() {
    let dir = scene::scratch();
    let mut rig = scene::open(dir.path()).unwrap();
    let mut client = rig.connect();
    scene::roll(&mut client, "a", 0);
    scene::roll(&mut client, "a", 0);
    let (disk, secret) = scene::logs(dir.path(), 2).remove(0);
    let snapshot = Snapshot::take(&[(disk, Some(secret))]).unwrap().remove(0);
    let end = snapshot.files.end.unwrap();
    let bytes = || snapshot.files.bytes(end.segment)[..end.offset as usize].to_vec();
    let before = bytes();
    for _ in 0..12 {
        scene::roll(&mut client, "a", 0);
        client.rig.pass(1100);
    }
    assert!(bytes() == before, "a segment was overwritten");
    let segments = postino::log::list_segments(&*snapshot.disk).unwrap();
    assert!(segments[0] > end.segment && segments.len() <= 6, "{segments:?}");
}

/// A log whose spare segment seems not to exist. Each look for it lets the broker do some work.
struct Busy(Arc<dyn Disk>, Mutex<Box<dyn FnMut() + Send>>);

impl Disk for Busy {
    fn map(&self, name: &str) -> io::Result<Arc<dyn Mapping>> {
        if name == segment_name(1) {
            return self.0.map(name);
        }
        self.1.lock().unwrap()();
        Err(io::ErrorKind::NotFound.into())
    }
    fn list(&self) -> io::Result<Vec<String>> {
        self.0.list()
    }
    fn path(&self, name: &str) -> PathBuf {
        self.0.path(name)
    }
    fn allocate(&self, _: &str, _: u64) -> io::Result<()> {
        unreachable!("a snapshot only reads")
    }
    fn write(&self, _: &str, _: u64, _: &[Bytes]) -> io::Result<()> {
        unreachable!("a snapshot only reads")
    }
    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        unreachable!("a snapshot only reads")
    }
    fn remove(&self, _: &str) -> io::Result<()> {
        unreachable!("a snapshot only reads")
    }
    fn sync_directory(&self) -> io::Result<()> {
        unreachable!("a snapshot only reads")
    }
}

/// With an earlier log 0 and a later log 1, a message would be both in `a` and in `b.2`.
#[test]
fn snapshot_is_of_one_instant_although_messages_move_between_the_reads_of_two_logs() {
    for moment in 1..16 {
        let dir = scene::scratch();
        let logs = scene::logs(dir.path(), 2);
        let mut rig = Rig::open(logs.clone(), 2, 64 << 10, rules(CONFIG)).unwrap();
        scene::send(&mut rig.connect(), "a", &["token"]);
        let mut looks = 0;
        let work = move || {
            looks += 1;
            for (from, to) in [("a", "b.1"), ("b.1", "b.2")].into_iter().filter(|_| looks == moment)
            {
                let mut client = rig.connect();
                let link = client.receiver(from, None, |_| {});
                client.transact(|client| {
                    scene::settle_next(client, link, &DeliveryState::ACCEPTED);
                    scene::send(client, to, &["token"]);
                });
                client.close();
            }
        };
        let busy = Arc::new(Busy(logs[1].0.clone(), Mutex::new(Box::new(work))));
        let logs = [(logs[0].0.clone(), Some(logs[0].1)), (busy, Some(logs[1].1))];
        let snapshots = Snapshot::take(&logs).unwrap();
        let (report, _) = survey(&snapshots, rules(CONFIG), Now::default());
        let found: u64 = report.backlogs.iter().map(|backlog| backlog.messages).sum();
        assert!(found == 1 && report.faults.is_empty(), "{moment}: {report:?}");
    }
}

const TOKENS: usize = 24;
const MOVES_MAX: usize = 100_000;

/// Tokens go round three queues on two cores, each move a transaction, through many segments.
#[test]
fn backup_under_load_has_every_message_in_exactly_one_place() {
    let broker = Broker::start(&["--cores", "2"], CONFIG);
    let (url, moves, stop) = (broker.url(), AtomicUsize::new(0), AtomicBool::new(false));
    let queues = ["a", "b.1", "b.2"];
    let backups = std::env::var("POSTINO_BACKUPS").map_or(8, |count| count.parse().unwrap());
    let mover = |from: usize| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let stopped = async {
            while !stop.load(Relaxed) && moves.load(Relaxed) < MOVES_MAX {
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            }
        };
        let moving = keep_moving(&url, queues[from], queues[(from + 1) % 3], &moves);
        runtime.block_on(async { tokio::select!(() = stopped => {}, () = moving => {}) });
    };
    let back_up = || {
        for _ in 0..backups {
            let before = moves.load(Relaxed);
            wait_for("more moves", || (moves.load(Relaxed) > before + 60).then_some(()));
            let to = scene::scratch();
            let (code, text) =
                run(&broker.data_dir(), &["backup", "--to", to.path().to_str().unwrap()]);
            assert_eq!(code, 0, "{text}");
            let mut rig = Rig::open(scene::logs(to.path(), 2), 2, 1 << 20, rules(CONFIG)).unwrap();
            let found = queues.iter().flat_map(|queue| scene::queue(&mut rig, queue));
            let mut tokens: Vec<usize> = found.map(|text| text[..4].parse().unwrap()).collect();
            tokens.sort_unstable();
            assert_eq!(tokens, (0..TOKENS).collect::<Vec<_>>());
        }
    };
    std::thread::scope(|scope| {
        (0..3).for_each(|from| _ = scope.spawn(move || mover(from)));
        let result = scope.spawn(back_up).join();
        stop.store(true, Relaxed);
        result.unwrap();
    });
    let first = broker.data_dir().join("log-1/0000000001.segment");
    wait_for("the first segment to be freed", || (!first.exists()).then_some(()));
}

/// The mover from `a` first sends the tokens.
async fn keep_moving(url: &str, from: &str, to: &str, moves: &AtomicUsize) {
    let durable = |text: String| {
        Message::builder().header(Header { durable: true, ..Header::default() }).value(text).build()
    };
    let mut connection = Connection::open(from, url).await.unwrap();
    let mut session = Session::begin(&mut connection).await.unwrap();
    let mut sender = Sender::attach(&mut session, "to", to).await.unwrap();
    let controller = Controller::attach(&mut session, "controller").await.unwrap();
    if from == "a" {
        let txn = Transaction::declare(&controller, None).await.unwrap();
        for token in 0..TOKENS {
            txn.post(&mut sender, durable(format!("{token:04}{}", ".".repeat(24 << 10))))
                .await
                .unwrap();
        }
        txn.commit().await.unwrap();
    }
    let mut receiver = Receiver::attach(&mut session, "from", from).await.unwrap();
    loop {
        let delivery = receiver.recv::<String>().await.unwrap();
        let txn = Transaction::declare(&controller, None).await.unwrap();
        txn.post(&mut sender, durable(delivery.body().clone())).await.unwrap();
        txn.accept(&mut receiver, &delivery).await.unwrap();
        txn.commit().await.unwrap();
        moves.fetch_add(1, Relaxed);
    }
}
