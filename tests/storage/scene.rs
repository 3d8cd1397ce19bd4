//! Data directories with a known history, and ways to damage and to read them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use postino::amqp::message::{Body, Builder, Scalar, View};
use postino::amqp::{DeliveryState, LinkId, Outcome};
use postino::broker::store::notes::{Name, Note};
use postino::log::{DataDir, Record, Recovery, RecoveryError};
use postino::maintain::{self, Report};
use tempfile::TempDir;

use crate::rig::{Client, Logs, Rig, rules};

pub const SEGMENT_BYTES: u64 = 2048;
pub const CONFIG: &str = r#"
queue = [
    { name = "a.#", core = 0 },
    { name = "b.#", core = 1 },
    { name = "b", duplicate_window = 10, last_value_key = "key" },
]
topic = [{ name = "t.#", core = 0 }]
"#;
const FAILED: DeliveryState =
    DeliveryState::Outcome(Outcome::Modified { delivery_failed: true, undeliverable_here: false });

/// What consumers get from each queue or subscription: a text, with a `!` for each failed delivery.
pub type Contents = BTreeMap<&'static str, Vec<String>>;

/// In memory, where a sync costs nothing.
pub fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").unwrap()
}

pub fn logs(dir: &Path, cores: usize) -> Logs {
    // Only the first opening takes the lock: a process that another test forks holds on to it for a moment.
    let known = DataDir::inspect(dir).ok().filter(|dir| dir.logs() >= cores);
    let dir = known
        .unwrap_or_else(|| crate::support::wait_for("the lock", || DataDir::open(dir, cores).ok()));
    (0..dir.logs()).map(|log| (dir.disk(log), dir.secret(log))).collect()
}

pub fn open(dir: &Path) -> Result<Rig, RecoveryError> {
    Rig::open(logs(dir, 2), 2, SEGMENT_BYTES, rules(CONFIG))
}

pub fn check(dir: &Path) -> Report {
    maintain::check(dir, rules(CONFIG)).unwrap()
}

/// A new directory, after a client's `work` and a clean stop.
pub fn after(work: impl FnOnce(&mut Client)) -> TempDir {
    let dir = scratch();
    let mut rig = open(dir.path()).unwrap();
    let mut client = rig.connect();
    work(&mut client);
    client.close();
    rig.stop();
    dir
}

pub fn message(text: &str) -> Builder {
    Builder::new().durable(true).text(text)
}

/// Sends each text in a batch of its own.
pub fn send(client: &mut Client, to: &str, texts: &[&str]) {
    texts.iter().for_each(|text| client.send(to, &[message(text).build()]));
}

pub fn checkpoint(client: &mut Client) {
    for shard in &mut client.rig.shards {
        shard.stores().0.iter_mut().for_each(|store| store.take_checkpoint());
    }
    client.rig.settle();
}

pub fn settle_next(client: &mut Client, link: LinkId, state: &DeliveryState) {
    let taken = client.take(link, 1);
    assert_eq!(taken.len(), 1);
    client.settle(&taken, state);
}

/// Sends and consumes messages until the queue's log has started another segment.
pub fn roll(client: &mut Client, queue: &str, core: usize) {
    let segment =
        |client: &mut Client| client.rig.shards[core].stores().0[0].log().resume().from.segment;
    let (link, before) = (client.receiver(queue, None, |_| {}), segment(client));
    while segment(client) == before {
        send(client, queue, &[&".".repeat(300)]);
        settle_next(client, link, &DeliveryState::ACCEPTED);
    }
    client.detach(link, true);
}

/// A directory with compacted segments, checkpoints, and every kind of note after them.
pub fn history() -> TempDir {
    let dir = scratch();
    let mut rig = open(dir.path()).unwrap();
    let mut client = rig.connect();
    before_the_checkpoint(&mut client);
    after_the_checkpoint(&mut client);
    let (disk, secret) = logs(dir.path(), 2).remove(0);
    let destination = tail(&Recovery::scan(disk, secret).unwrap()).find_map(|note| match note {
        Note::Declare { destination, name } if name == Name::Queue("a.paused".into()) => {
            Some(destination)
        }
        _ => None,
    });
    let pause = Note::Pause { destination: destination.unwrap(), paused: true };
    client.rig.shards[0].stores().0[0].log().note(&pause, 0);
    client.close();
    rig.stop();
    dir
}

fn before_the_checkpoint(client: &mut Client) {
    let (all, red) = (client.subscribe("topic://t", "all", None), subscribe_red(client));
    client.send("a", &["a0", "a1", "a2"].map(|text| message(text).build()));
    client.send(
        "topic://t",
        &[message("t0").property("colour", "red").build(), message("t1").build()],
    );
    client.send("b", &[message("b0").message_id("id").ttl(u32::MAX).property("key", 1).build()]);
    client.send("a.later", &[message("later").delivery_time(u64::MAX / 4).build()]);
    settle_next(client, all, &DeliveryState::ACCEPTED);
    let from_a = client.receiver("a", None, |_| {});
    settle_next(client, from_a, &DeliveryState::ACCEPTED);
    settle_next(client, from_a, &FAILED);
    [all, red, from_a].into_iter().for_each(|link| client.detach(link, false));
    // One straggler in each segment, for compaction to gather.
    for text in ["a3", "a4", "a5", "a6"] {
        send(client, "a", &[text]);
        roll(client, "a.churn", 0);
        client.rig.pass(1100);
    }
    client.rig.pass(1100);
    send(client, "a", &["a7", "a8"]);
    roll(client, "a.churn", 0);
    client.rig.pass(1100);
    checkpoint(client);
}

fn after_the_checkpoint(client: &mut Client) {
    let from_a = client.receiver("a", Some("JMSPriority = 9"), |_| {});
    client.send("a", &["moved", "urgent"].map(|text| message(text).priority(9).build()));
    client.transact(|client| {
        settle_next(client, from_a, &DeliveryState::ACCEPTED);
        send(client, "b", &["moved"]);
    });
    settle_next(client, from_a, &FAILED);
    client.send("b", &[message("duplicate").message_id("id").build()]);
    let passing = client.subscribe("topic://t.*", "passing", None);
    client.detach(passing, true);
    client.subscribe("topic://t", "late", None);
    client.send("topic://t", &[message("t2").property("colour", "red").build()]);
    send(client, "a.paused", &["paused"]);
}

fn subscribe_red(client: &mut Client) -> LinkId {
    client.subscribe("topic://t", "red", Some("colour = 'red'"))
}

/// What [`history`] leaves.
pub fn expected() -> Contents {
    let texts = |texts: &str| texts.split_whitespace().map(String::from).collect();
    Contents::from([
        ("a", texts("urgent! a1! a2 a3 a4 a5 a6 a7 a8")),
        ("b", texts("b0 moved")),
        ("all", texts("t1 t2")),
        ("red", texts("t0 t2")),
        ("late", texts("t2")),
        ("a.churn", texts("")),
        ("a.later", texts("")),
        ("a.paused", texts("")),
    ])
}

/// What the queues and subscriptions of [`history`] deliver now.
pub fn contents(rig: &mut Rig) -> Contents {
    let mut client = rig.connect();
    let mut drain = |name: &'static str| {
        let link = match name {
            "red" => subscribe_red(&mut client),
            "all" | "late" => client.subscribe("topic://t", name, None),
            queue => client.receiver(queue, None, |_| {}),
        };
        (name, texts(client.take(link, 1000)))
    };
    expected().into_keys().map(&mut drain).collect()
}

/// What one queue delivers. Nothing is settled.
pub fn queue(rig: &mut Rig, name: &str) -> Vec<String> {
    let mut client = rig.connect();
    let link = client.receiver(name, None, |_| {});
    texts(client.take(link, 1000))
}

pub fn texts(deliveries: Vec<(u32, Vec<u8>)>) -> Vec<String> {
    let text = |(_, message): (u32, Vec<u8>)| {
        let view = View::new(&message);
        let Body::Value(Scalar::String(text)) = view.body() else {
            panic!("a message has lost its text")
        };
        format!("{text}{}", "!".repeat(view.delivery_count() as usize))
    };
    deliveries.into_iter().map(text).collect()
}

/// The notes that start-up replays.
pub fn tail(recovery: &Recovery) -> impl Iterator<Item = Note> {
    recovery.records().filter_map(|(_, record)| match record? {
        Record::Note(note) => postcard::from_bytes(note).ok(),
        Record::Messages(_) => None,
    })
}

/// Every file under a directory, by its relative path.
pub type Files = BTreeMap<PathBuf, Vec<u8>>;

pub fn read(dir: &Path) -> Files {
    let mut files = Files::new();
    for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        let name = Path::new(path.file_name().unwrap());
        if path.is_dir() {
            files.extend(read(&path).into_iter().map(|(inner, bytes)| (name.join(inner), bytes)));
        } else {
            files.insert(name.into(), fs::read(&path).unwrap());
        }
    }
    files
}

/// Like [`read`], without the lock and the room that checkpoints keep to grow in.
pub fn read_essentials(dir: &Path) -> Files {
    let mut files = read(dir);
    files.remove(Path::new("lock"));
    for (_, bytes) in
        files.iter_mut().filter(|(path, _)| path.to_str().unwrap().contains("checkpoint"))
    {
        bytes.truncate(20 + u64::from_le_bytes(bytes[12..20].try_into().unwrap()) as usize);
    }
    files
}

pub fn write(files: &Files) -> TempDir {
    let dir = scratch();
    write_into(dir.path(), files);
    dir
}

pub fn write_into(dir: &Path, files: &Files) {
    for (path, bytes) in files {
        fs::create_dir_all(dir.join(path).parent().unwrap()).unwrap();
        fs::write(dir.join(path), bytes).unwrap();
    }
}

/// The file and offset of the last copy of a message's text.
pub fn find(dir: &Path, text: &str) -> (PathBuf, usize) {
    let encoded = [&[0xa1, text.len() as u8], text.as_bytes()].concat();
    let within = |(path, bytes): (PathBuf, Vec<u8>)| {
        Some((dir.join(path), memchr::memmem::rfind(&bytes, &encoded)? + 2))
    };
    read(dir).into_iter().rev().find_map(within).expect("the text is in the log")
}

pub fn flip((file, offset): &(PathBuf, usize)) {
    let mut bytes = fs::read(file).unwrap();
    bytes[*offset] ^= 1;
    fs::write(file, bytes).unwrap();
}
