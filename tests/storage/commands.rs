//! `postino check`, `salvage` and `backup` as a script sees them.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::scene;
use crate::support::{Broker, POSTINO};

/// The exit code, and all that was printed.
pub fn run(dir: &Path, arguments: &[&str]) -> (i32, String) {
    let output = Command::new(POSTINO).args(arguments).arg("--data-dir").arg(dir).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), printed)
}

fn damaged() -> (tempfile::TempDir, std::path::PathBuf) {
    let dir = scene::after(|client| {
        scene::send(client, "a.\x1b[2J", &["zero", "one"]);
        scene::checkpoint(client);
    });
    let place = scene::find(dir.path(), "zero");
    scene::flip(&place);
    (dir, place.0)
}

#[test]
fn check_summarises_a_healthy_directory_and_changes_nothing() {
    let dir = scene::history();
    let before = scene::read(dir.path());
    let (code, text) = run(dir.path(), &["check"]);
    assert_eq!(code, 0, "{text}");
    assert!(text.contains("9  queue://a\n") && text.ends_with("is healthy\n"), "{text}");
    assert!(text.contains("2  topic://t, subscription \"red\""), "{text}");
    assert!(scene::read(dir.path()) == before);
}

#[test]
fn check_takes_the_directory_and_the_duplicate_window_from_the_configuration() {
    let (dir, other) = (scene::history(), scene::scratch());
    let file = other.path().join("postino.toml");
    fs::write(&file, format!("data_dir = {:?}\n{}", dir.path(), scene::CONFIG)).unwrap();
    let output = Command::new(POSTINO).args(["check", "--config"]).arg(&file).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("2  queue://b\n"), "{output:?}");
    // A file for a larger machine is no obstacle.
    fs::write(&file, "cores = 1000").unwrap();
    assert_eq!(run(dir.path(), &["check", "--config", file.to_str().unwrap()]).0, 0);
}

#[test]
fn check_names_file_offset_destination_and_messages() {
    let (dir, file) = damaged();
    let (code, text) = run(dir.path(), &["check", "--json"]);
    let fault = &serde_json::from_str::<Value>(&text).unwrap()["faults"][0];
    assert_eq!((code, &fault["file"]), (3, &json!(file)));
    let offset = fault["offset"].as_u64().unwrap() as usize;
    assert!(fs::read(&file).unwrap()[offset + 48..].starts_with(&scene::message("").build()[..4]));
    let lost = json!([{
        "destination": "queue://a.\x1b[2J", "fate": "lost", "count": 1, "seqs": [{"start": 0, "end": 1}],
    }]);
    assert_eq!(fault["messages"], lost);
    let (code, text) = run(dir.path(), &["check"]);
    assert_eq!(code, 3);
    assert!(text.contains("1 message(s) lost: number 0") && !text.contains('\x1b'), "{text}");
}

#[test]
fn commands_refuse_what_is_not_a_data_directory_and_create_nothing() {
    let empty = scene::scratch();
    let to = empty.path().join("to");
    for arguments in [&["check"][..], &["salvage"], &["backup", "--to", to.to_str().unwrap()]] {
        let (code, text) = run(&empty.path().join("absent"), arguments);
        assert!(code == 1 && text.contains("is not a postino data directory"), "{text}");
    }
    assert_eq!(fs::read_dir(empty.path()).unwrap().count(), 0);
}

#[test]
fn salvage_builds_beside_the_original_and_never_over_anything() {
    let parent = scene::scratch();
    let dir = parent.path().join("data");
    scene::write_into(&dir, &scene::read(damaged().0.path()));
    assert_eq!(run(&dir.join(""), &["salvage"]).0, 3);
    let saved = parent.path().join("data.salvaged");
    assert_eq!(run(&saved, &["check"]).0, 0);
    assert_eq!(scene::queue(&mut scene::open(&saved).unwrap(), "a.\x1b[2J"), ["one"]);
    for (to, complaint) in [(saved, "is not empty"), (dir.join("new/inner"), "is inside")] {
        for command in ["salvage", "backup"] {
            let (code, text) = run(&dir, &[command, "--to", to.to_str().unwrap()]);
            assert!(code == 1 && text.contains(complaint), "{text}");
        }
    }
    assert!(!dir.join("new").exists());
}

#[test]
fn salvage_refuses_a_running_broker_and_check_does_not() {
    let broker = Broker::start(&["--cores", "1"], "");
    let (code, text) = run(&broker.data_dir(), &["salvage"]);
    assert!(code == 1 && text.contains("stop it first"), "{text}");
    assert_eq!(run(&broker.data_dir(), &["check"]).0, 0);
}

#[test]
fn backup_of_a_damaged_directory_says_so() {
    let to = scene::scratch();
    let backup = ["backup", "--to", to.path().to_str().unwrap()];
    // A broken header must not pass for the end of the log.
    let dir = scene::after(|client| scene::send(client, "a", &["zero", "one"]));
    scene::flip(&(dir.path().join("log-0/0000000001.segment"), 10));
    let (code, text) = run(dir.path(), &backup);
    assert!(code == 1 && text.contains("postino salvage"), "{text}");
    let (code, text) = run(damaged().0.path(), &backup);
    assert!(code == 3 && text.contains("which is damaged"), "{text}");
}
