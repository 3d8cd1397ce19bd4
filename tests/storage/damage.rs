//! What start-up, delivery, `check` and `salvage` make of a log that is cut or has a bit flipped.

use std::fs;
use std::path::Path;

use postino::amqp::DeliveryState;
use postino::log::RecoveryError;
use postino::maintain;

use crate::rig::rules;
use crate::scene::{self, CONFIG, Contents, Files, expected, message, open, queue};

#[test]
fn log_cut_at_any_byte_recovers_the_sends_that_ended_before_the_cut() {
    let bursts: [&[&str]; 3] = [&["one"], &["two", "three"], &["four"]];
    let mut ends = Vec::new();
    let dir = scene::after(|client| {
        for burst in bursts {
            client.send("a", &burst.iter().map(|text| message(text).build()).collect::<Vec<_>>());
            ends.push(client.rig.shards[0].stores().0[0].log().resume().from.offset as usize);
        }
    });
    let (files, segment) =
        (scene::read_essentials(dir.path()), Path::new("log-0/0000000001.segment"));
    for cut in 0..=ends[2] + 28 {
        let mut files = files.clone();
        files.get_mut(segment).unwrap()[cut..].fill(0);
        let dir = scene::write(&files);
        assert!(scene::check(dir.path()).faults.is_empty(), "cut at {cut}");
        // The log must also go on from there.
        scene::send(&mut open(dir.path()).unwrap().connect(), "a", &["next"]);
        let kept = bursts[..ends.iter().filter(|&&end| end <= cut).count()].concat();
        let delivered = queue(&mut open(dir.path()).unwrap(), "a");
        assert_eq!(delivered, [&kept[..], &["next"]].concat(), "cut at {cut}");
    }
}

/// `POSTINO_FLIP_STRIDE=1` tries every byte.
#[test]
fn flipped_bit_is_harmless_or_stops_start_up_or_is_withheld_and_is_never_silent() {
    let stride = std::env::var("POSTINO_FLIP_STRIDE").map_or(47, |stride| stride.parse().unwrap());
    let files = scene::read_essentials(scene::history().path());
    let logs =
        files.iter().filter(|(path, _)| path.starts_with("log-0") || path.starts_with("log-1"));
    let written = logs.flat_map(|(path, bytes)| {
        let end = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        (0..end).map(move |offset| (path, offset))
    });
    let mut outcomes = [0; 3];
    for (path, offset) in written.step_by(stride) {
        let mut files = files.clone();
        files.get_mut(path).unwrap()[offset] ^= 1 << (offset % 8);
        let place = format!("{} at {offset}", path.display());
        outcomes[start_after_flip(&files, path, offset, &place) as usize] += 1;
        salvage_after_flip(&files, &place);
    }
    println!("harmless, refused, withheld: {outcomes:?}");
    assert!(outcomes.iter().all(|&count| count > 0), "{outcomes:?}");
}

enum Outcome {
    Harmless,
    Refused,
    Withheld,
}

fn start_after_flip(files: &Files, path: &Path, flipped: usize, place: &str) -> Outcome {
    let dir = scene::write(files);
    let report = scene::check(dir.path());
    let mut rig = match open(dir.path()) {
        Ok(rig) => rig,
        Err(RecoveryError::Damaged { file, offset, .. }) => {
            // A damaged checkpoint or first batch shows as a break in the segment before it.
            let named = file.ends_with(path) && offset as usize <= flipped;
            assert!(
                named || flipped < 28 || path.extension().is_none(),
                "{place}: {file:?} {offset}"
            );
            assert!(
                report.faults.iter().any(|fault| fault.file.ends_with(path)),
                "{place}: {report:?}"
            );
            assert!(scene::read(dir.path()) == *files, "{place}: files were changed");
            return Outcome::Refused;
        }
        Err(error) => panic!("{place}: {error}"),
    };
    let delivered = scene::contents(&mut rig);
    for (name, texts) in expected() {
        let mut sent = texts.iter();
        assert!(
            delivered[name].iter().all(|text| sent.any(|it| it == text)),
            "{place}: {delivered:?}"
        );
    }
    if delivered == expected() {
        return Outcome::Harmless;
    }
    let fault = report.faults.iter().find(|fault| fault.file.ends_with(path));
    let named: u64 = fault.iter().flat_map(|it| &it.messages).map(|affected| affected.count).sum();
    assert_eq!(named, absent_from(&delivered).len() as u64, "{place}: {delivered:?} {report:?}");
    Outcome::Withheld
}

fn salvage_after_flip(files: &Files, place: &str) {
    let (dir, to) = (scene::write(files), scene::scratch());
    let report = maintain::salvage(dir.path(), to.path(), rules(CONFIG)).unwrap();
    assert!(scene::read(dir.path()) == *files, "{place}: the original was changed");
    assert!(scene::check(to.path()).faults.is_empty(), "{place}");
    let saved = scene::contents(&mut open(to.path()).unwrap());
    assert!(saved == expected() || !report.faults.is_empty(), "{place}: {saved:?} {report:?}");
    // One bit takes one record, and none of these has more than two live messages.
    let absent = absent_from(&saved);
    let named: u64 = report.faults.iter().flat_map(|it| &it.messages).map(|it| it.count).sum();
    let doubt = report.notes.iter().any(|note| note.contains("latest messages"));
    assert!(absent.len() <= 2, "{place}: {saved:?} {report:?}");
    assert!(absent.len() as u64 <= named || doubt, "{place}: {saved:?} {report:?}");
}

/// The texts that some queue or subscription should have and has not.
fn absent_from(contents: &Contents) -> Vec<String> {
    let bare = |text: &String| text.trim_end_matches('!').to_owned();
    let mut absent = Vec::new();
    for (name, texts) in expected() {
        absent.extend(
            texts
                .iter()
                .map(bare)
                .filter(|text| !contents[name].iter().any(|it| bare(it) == *text)),
        );
    }
    absent.sort();
    absent.dedup();
    absent
}

#[test]
fn withheld_message_survives_checkpoints_and_compaction_until_it_is_repaired() {
    let dir = scene::after(|client| {
        scene::send(client, "a", &["precious"]);
        scene::roll(client, "a.churn", 0);
        scene::checkpoint(client);
    });
    let place = scene::find(dir.path(), "precious");
    scene::flip(&place);
    let mut rig = open(dir.path()).unwrap();
    let mut client = rig.connect();
    let link = client.receiver("a", None, |_| {});
    assert_eq!(client.take(link, 1), []);
    for _ in 0..6 {
        scene::send(&mut client, "a.other", &["straggler"]);
        scene::roll(&mut client, "a.churn", 0);
        client.rig.pass(1100);
    }
    client.close();
    rig.stop();
    scene::flip(&place);
    assert_eq!(queue(&mut open(dir.path()).unwrap(), "a"), ["precious"]);
}

#[test]
fn missing_segment_with_live_messages_stops_start_up() {
    let dir = scene::history();
    let (file, _) = scene::find(dir.path(), "a7");
    fs::remove_file(&file).unwrap();
    let error = open(dir.path()).err().expect("a refusal").to_string();
    assert!(error.contains(file.to_str().unwrap()) && error.contains("postino salvage"), "{error}");
}

#[test]
fn last_segment_that_ends_before_its_checkpoint_stops_start_up() {
    for truncate in [false, true] {
        let dir = scene::after(|client| {
            scene::send(client, "a", &["consumed"]);
            let link = client.receiver("a", None, |_| {});
            scene::settle_next(client, link, &DeliveryState::ACCEPTED);
            scene::checkpoint(client);
        });
        let (file, offset) = scene::find(dir.path(), "consumed");
        match truncate {
            true => fs::write(&file, &fs::read(&file).unwrap()[..offset]).unwrap(),
            false => fs::remove_file(&file).unwrap(),
        }
        let error = open(dir.path()).err().expect("a refusal").to_string();
        assert!(error.contains(file.to_str().unwrap()) && error.contains("cut short"), "{error}");
        let report = scene::check(dir.path());
        assert!(report.faults.iter().any(|fault| fault.file == file), "{report:?}");
    }
}
