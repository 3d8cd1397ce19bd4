//! Directories that the broker must refuse, and settings that may change between two runs.

use std::fs;

use postino::log::{DataDir, DataDirError};

use crate::rig::{Rig, rules};
use crate::scene::{self, expected};
use crate::support::Broker;

/// What `postino serve` says as it refuses to start. It must leave the directory as it was.
fn refusal(broker: &mut Broker) -> String {
    let files = |broker: &Broker| {
        let mut files = scene::read(&broker.data_dir());
        files.retain(|path, _| !path.ends_with("lock"));
        files
    };
    let before = files(broker);
    broker.launch();
    assert_eq!(broker.wait().code(), Some(1));
    assert!(files(broker) == before, "the directory was changed");
    broker.log()
}

#[test]
fn second_broker_is_told_which_process_holds_the_directory() {
    let first = Broker::start(&["--cores", "1"], "");
    let Err(DataDirError::Locked { pid, .. }) = DataDir::open(&first.data_dir(), 1) else {
        panic!("the directory is not locked")
    };
    assert_eq!(pid, first.pid().to_string());
}

#[test]
fn foreign_directory_is_refused() {
    let mut broker = Broker::prepare(&[], "");
    fs::create_dir(broker.data_dir()).unwrap();
    fs::write(broker.data_dir().join("thesis.txt"), "mine").unwrap();
    assert!(refusal(&mut broker).contains("holds thesis.txt"));
    assert_eq!(fs::read_dir(broker.data_dir()).unwrap().count(), 1);
}

#[test]
fn newer_format_and_a_changed_secret_are_refused() {
    for (old, new, complaint) in [
        ("format = 1", "format = 2", "format version 2"),
        ("secret = \"", "secret = \"0", "damaged"),
    ] {
        let mut broker = Broker::prepare(&[], "");
        scene::write_into(&broker.data_dir(), &scene::read(scene::history().path()));
        let meta = broker.data_dir().join("meta.toml");
        fs::write(&meta, fs::read_to_string(&meta).unwrap().replace(old, new)).unwrap();
        assert!(refusal(&mut broker).contains(complaint));
    }
}

#[test]
fn damage_stops_the_real_broker_with_the_file_and_the_way_out() {
    let mut broker = Broker::prepare(&[], "");
    scene::write_into(&broker.data_dir(), &scene::read(scene::history().path()));
    let place = scene::find(&broker.data_dir(), "urgent");
    scene::flip(&place);
    let (said, name) = (refusal(&mut broker), place.0.file_name().unwrap().to_str().unwrap());
    assert!(said.contains(&format!("{name} is damaged at offset")), "{said}");
    assert!(said.contains("postino salvage"), "{said}");
}

#[test]
fn nothing_is_lost_through_changes_of_cores_and_segment_size() {
    let (dir, mut expected) = (scene::history(), expected());
    let config = r#"queue = [{ name = "b", duplicate_window = 10 }]"#;
    for (cores, segment_bytes) in [(1, 8192), (4, 1024), (3, 4096), (2, 512)] {
        let open =
            || Rig::open(scene::logs(dir.path(), cores), cores, segment_bytes, rules(config));
        let mut rig = open().unwrap();
        let mut client = rig.connect();
        for text in (0..12).map(|number| format!("{cores}-{number}-{}", ".".repeat(700))) {
            for queue in ["a", "b"] {
                scene::send(&mut client, queue, &[&text]);
                expected.get_mut(queue).unwrap().push(text.clone());
            }
        }
        client.close();
        rig.stop();
        assert_eq!(scene::contents(&mut open().unwrap()), expected, "{cores} cores");
        assert!(scene::check(dir.path()).faults.is_empty());
    }
}
