//! What salvage saves from each kind of damage, and what it says of the rest.

use std::fs;
use std::path::Path;

use postino::amqp::{DeliveryState, capability};
use postino::log::DataDir;
use postino::maintain::{self, Fate, Report};

use crate::rig::{Rig, rules};
use crate::scene::{self, CONFIG, expected, find, flip, open, queue, send, settle_next};

/// A broker on the new directory, which is healthy, and the report on the old one.
fn salvage(dir: &Path) -> (Rig, Report, tempfile::TempDir) {
    let (to, before) = (scene::scratch(), scene::read(dir));
    let report = maintain::salvage(dir, to.path(), rules(CONFIG)).unwrap();
    assert!(scene::read(dir) == before, "the original was changed");
    let after = scene::check(to.path());
    assert!(after.faults.is_empty() && after.notes.is_empty(), "{after:?}");
    (open(to.path()).unwrap(), report, to)
}

/// Each destination that the report names, with a fate and sequence numbers.
fn named(report: &Report) -> Vec<(&str, Fate, Vec<u64>)> {
    let affected = report.faults.iter().flat_map(|fault| &fault.messages);
    affected
        .map(|it| (&*it.destination, it.fate, it.seqs.iter().cloned().flatten().collect()))
        .collect()
}

#[test]
fn healthy_directory_is_saved_whole_and_goes_on_working() {
    let dir = scene::history();
    fs::write(dir.path().join("routes.json"), "[]").unwrap();
    let (mut rig, report, to) = salvage(dir.path());
    assert!(report.faults.is_empty(), "{report:?}");
    assert_eq!(fs::read(to.path().join("routes.json")).unwrap(), b"[]");
    let [old, new] = [dir.path(), to.path()].map(|dir| DataDir::inspect(dir).unwrap().secret(0));
    assert_eq!(old, new, "bridges would lose their subscriptions");
    let mut client = rig.connect();
    client.send("b", &[scene::message("again").message_id("id").build()]);
    send(&mut client, "a", &["new"]);
    let mut expected = expected();
    expected.get_mut("a").unwrap().push("new".into());
    assert_eq!(scene::contents(&mut open(to.path()).unwrap()), expected);
}

#[test]
fn records_after_a_damaged_one_are_saved_and_acknowledgements_hold() {
    let dir = scene::after(|client| {
        send(client, "a", &["zero", "one", "two", "three"]);
        let link = client.receiver("a", None, |_| {});
        settle_next(client, link, &DeliveryState::ACCEPTED);
    });
    flip(&find(dir.path(), "two"));
    let (mut rig, report, _to) = salvage(dir.path());
    assert_eq!(queue(&mut rig, "a"), ["one", "three"]);
    assert_eq!(named(&report), [("queue://a", Fate::LostIfPersistent, vec![2])]);
}

#[test]
fn messages_behind_a_damaged_record_of_their_run_are_saved() {
    let dir = scene::after(|client| {
        send(client, "a", &["zero", "one", "two"]);
        scene::checkpoint(client);
        send(client, "a", &["three"]);
    });
    // The link to the record before it stands just ahead of the message.
    let (file, offset) = find(dir.path(), "one");
    flip(&(file, offset - scene::message("").build().len() - 1));
    let (mut rig, report, _to) = salvage(dir.path());
    assert_eq!(queue(&mut rig, "a"), ["zero", "two", "three"]);
    let expected = [("queue://a", Fate::Recoverable, vec![0]), ("queue://a", Fate::Lost, vec![1])];
    assert_eq!(named(&report), expected);
}

#[test]
fn missing_or_truncated_segment_loses_only_what_it_held() {
    for truncate in [false, true] {
        let dir = scene::after(|client| {
            send(client, "a", &["zero", "one"]);
            scene::roll(client, "a.churn", 0);
            send(client, "a", &["two"]);
        });
        let (file, offset) = find(dir.path(), "one");
        match truncate {
            true => fs::write(&file, &fs::read(&file).unwrap()[..offset]).unwrap(),
            false => fs::remove_file(&file).unwrap(),
        }
        let (mut rig, report, _to) = salvage(dir.path());
        assert_eq!(queue(&mut rig, "a"), ["zero", "two"][usize::from(!truncate)..]);
        assert!(report.faults.iter().all(|fault| fault.file == file), "{report:?}");
        let lost = named(&report).into_iter().filter(|it| it.1 == Fate::Lost).flat_map(|it| it.2);
        assert_eq!(lost.collect::<Vec<_>>(), [0, 1][usize::from(truncate)..]);
    }
}

#[test]
fn without_checkpoints_messages_are_saved_under_a_stand_in_name() {
    let dir = scene::after(|client| {
        send(client, "b", &["elsewhere"]);
        scene::roll(client, "a", 0);
        client.rig.pass(1100);
        scene::checkpoint(client);
        send(client, "a", &["one", "two"]);
    });
    for name in ["checkpoint-0", "checkpoint-1"] {
        flip(&(dir.path().join("log-0").join(name), 5));
    }
    assert!(open(dir.path()).is_err());
    let (mut rig, report, _to) = salvage(dir.path());
    assert_eq!(report.faults.iter().filter(|fault| fault.what.contains("checkpoint")).count(), 2);
    let stand_in =
        report.backlogs.iter().find(|it| it.destination.contains("salvaged.0.")).unwrap();
    assert_eq!(queue(&mut rig, &stand_in.destination), ["one", "two"]);
    assert_eq!(queue(&mut rig, "b"), ["elsewhere"]);
}

#[test]
fn either_checkpoint_alone_is_enough_to_lose_nothing() {
    for name in ["checkpoint-0", "checkpoint-1"] {
        let dir = scene::history();
        flip(&(dir.path().join("log-0").join(name), 25));
        assert_eq!(scene::contents(&mut salvage(dir.path()).0), expected());
    }
}

#[test]
fn without_meta_toml_everything_is_saved() {
    for contents in [None, Some(&b"\xff"[..]), Some(b"format = 1")] {
        let dir = scene::history();
        let meta = dir.path().join("meta.toml");
        contents.map_or_else(|| fs::remove_file(&meta), |bytes| fs::write(&meta, bytes)).unwrap();
        let (mut rig, report, _to) = salvage(dir.path());
        assert_eq!(report.faults.iter().map(|fault| &fault.file).collect::<Vec<_>>(), [&meta]);
        assert_eq!(scene::contents(&mut rig), expected());
    }
}

#[test]
fn move_between_cores_whose_send_is_lost_is_undone() {
    let dir = scene::after(|client| {
        send(client, "a", &["original"]);
        let link = client.receiver("a", None, |_| {});
        client.transact(|client| {
            settle_next(client, link, &DeliveryState::ACCEPTED);
            send(client, "b", &["moved"]);
        });
    });
    flip(&find(dir.path(), "moved"));
    let (mut rig, report, _to) = salvage(dir.path());
    assert_eq!((queue(&mut rig, "a"), queue(&mut rig, "b")), (vec!["original".into()], vec![]));
    assert!(report.notes.iter().any(|note| note.contains("transaction")), "{report:?}");
}

#[test]
fn transaction_that_only_one_log_has_stays_undone() {
    let mut before = None;
    let dir = scene::after(|client| {
        send(client, "b", &["first"]);
        before = Some(client.rig.shards[1].stores().0[0].log().resume().from.offset as usize);
        client.transact(|client| ["a", "b"].into_iter().for_each(|to| send(client, to, &["half"])));
    });
    let mut files = scene::read(dir.path());
    files.get_mut(Path::new("log-1/0000000001.segment")).unwrap()[before.unwrap()..].fill(0);
    let (mut rig, report, _to) = salvage(scene::write(&files).path());
    assert_eq!((queue(&mut rig, "a"), queue(&mut rig, "b")), (vec![], vec!["first".into()]));
    assert!(report.faults.is_empty());
}

#[test]
fn messages_of_a_lost_subscription_are_saved_in_a_shared_one() {
    let dir = scene::after(|client| {
        client.subscribe("topic://t", "forgotten", None);
        send(client, "topic://t", &["news"]);
    });
    let file = dir.path().join("log-0/0000000001.segment");
    flip(&(file.clone(), memchr::memmem::find(&fs::read(file).unwrap(), b"forgotten").unwrap()));
    let (mut rig, report, _to) = salvage(dir.path());
    let name = report.backlogs.iter().find_map(|backlog| backlog.subscription.clone()).unwrap();
    let mut client = rig.connect();
    let topic: postino::client::Address = "topic://t".parse().unwrap();
    let link = client.attach(topic.receiver(name, None, |source| {
        source.durable = 2;
        source.capabilities.extend([capability::SHARED, capability::GLOBAL].map(String::from));
    }));
    assert_eq!(scene::texts(client.take(link, 10)), ["news"]);
}
