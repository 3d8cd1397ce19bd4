//! A data directory of format 1, which every later version must open.
//!
//! It is never made again. For a new format, add one beside it with
//! `cargo test --test storage -- --ignored write_fixture`.

use std::collections::HashSet;
use std::mem::discriminant;
use std::path::{Path, PathBuf};

use postino::log::snapshot::Snapshot;
use postino::log::walk::Piece;
use postino::log::{FORMAT_VERSION, Record, Recovery, Resume};

use crate::scene;

fn path(format: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/storage/format-{format}"))
}

#[test]
fn format_1_opens_with_exactly_its_known_contents() {
    let dir = scene::write(&scene::read(&path(1)));
    let report = scene::check(dir.path());
    assert!(report.faults.is_empty() && report.notes.is_empty(), "{report:?}");
    let counts = report.backlogs.iter().map(|backlog| {
        let name = backlog.subscription.as_ref().unwrap_or(&backlog.destination);
        format!("{}={}", name.trim_start_matches("queue://"), backlog.messages)
    });
    let expected = "a=9 a.churn=0 a.later=1 a.paused=1 b=2 all=2 late=1 red=2";
    assert_eq!(counts.collect::<Vec<_>>().join(" "), expected);
    assert_eq!(scene::contents(&mut scene::open(dir.path()).unwrap()), scene::expected());
}

#[test]
fn format_1_has_checkpoints_copies_and_all_eight_notes_to_replay() {
    let (disk, secret) = scene::logs(&path(1), 2).remove(0);
    let recovery = Recovery::scan(disk.clone(), secret).unwrap();
    assert!(recovery.checkpoint::<Resume>().unwrap().is_some());
    assert_eq!(
        scene::tail(&recovery).map(|note| discriminant(&note)).collect::<HashSet<_>>().len(),
        8
    );
    let mut copies = HashSet::new();
    Snapshot::take(&[(disk, Some(secret))]).unwrap()[0].files.walk(
        Resume::default(),
        None,
        |piece| {
            if let Piece::Record(_, Record::Messages(messages)) = piece {
                copies.insert(messages.head().copy);
            }
        },
    );
    assert_eq!(copies, HashSet::from([true, false]));
}

#[test]
#[ignore = "writes into the source tree"]
fn write_fixture() {
    assert!(!path(FORMAT_VERSION).exists(), "this format has its fixture");
    scene::write_into(&path(FORMAT_VERSION), &scene::read_essentials(scene::history().path()));
}
