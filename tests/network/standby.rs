//! A standby's wait and takeover, and what systemd hears of them.

use std::fs;
use std::os::unix::net::UnixDatagram;

use crate::authority::{Authority, TLS};
use crate::clients::{PASSWORD, assert_says, reload, run, send, send_as, user};
use crate::support::{Broker, PATIENCE, POSTINO};

fn stand_by(mut standby: Broker, active: &Broker) -> Broker {
    standby.set_flag("--data-dir", active.data_dir().to_str().unwrap());
    standby.flags.push("--standby".into());
    standby.launch();
    standby.wait_for_log("standing by");
    standby
}

#[test]
fn standby_survives_sighup_and_takes_over_with_the_file_as_it_is_then() {
    let mut active = Broker::start(&["--cores", "1"], "");
    send(&active, "amqp", "", "").unwrap();
    let standby = stand_by(Broker::prepare(&[], &format!("cores = 1\n{}", user("alice"))), &active);
    reload(&standby).unwrap();
    standby.configure("not TOML");
    reload(&standby).unwrap_err();
    standby.configure(&user("bob"));
    active.kill();

    let cores = std::thread::available_parallelism().unwrap();
    standby.wait_for_log(&format!("on {cores} core(s)"));
    send_as(&standby, "alice").unwrap_err();
    let url = format!("amqp://bob:{PASSWORD}@{}", standby.address());
    let received = run(&standby, POSTINO, &format!("receive q --count 1 --url {url}"));
    assert_says(&received.unwrap(), "hello");
}

#[test]
fn files_that_have_gone_bad_do_not_stop_a_takeover() {
    let mut active = Broker::start(&[], "");
    let standby = stand_by(Authority::prepare(&[], &(user("alice") + TLS)).0, &active);
    standby.configure(&(user("bob") + TLS));
    reload(&standby).unwrap();
    fs::remove_file(standby.dir().join("broker.key")).unwrap();
    assert!(active.terminate().success());
    send(&standby, "amqps", &format!("bob:{PASSWORD}@"), "--ca-file ca.pem").unwrap();
    assert_says(&standby.log(), "broker.key");
}

#[test]
fn standby_stops_cleanly_and_leaves_the_active_broker_alone() {
    let active = Broker::start(&[], "");
    assert!(stand_by(Broker::prepare(&[], ""), &active).terminate().success());
    send(&active, "amqp", "", "").unwrap();
}

#[test]
fn systemd_hears_of_standby_recovery_readiness_reloads_and_the_stop() {
    // A socket's path must be short.
    let dir = tempfile::tempdir().unwrap();
    let systemd = UnixDatagram::bind(dir.path().join("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let hear = || {
        let mut bytes = [0; 4096];
        let length = systemd.recv(&mut bytes).unwrap();
        String::from_utf8(bytes[..length].into()).unwrap()
    };
    let (mut active, mut standby) = (Broker::start(&[], ""), Broker::prepare(&[], ""));
    standby.wrapper = vec!["env".into(), format!("NOTIFY_SOCKET={}/notify", dir.path().display())];
    let mut standby = stand_by(standby, &active);
    assert_says(&hear(), &format!("READY=1\nSTATUS=standing by: process {}", active.pid()));

    active.kill();
    assert_says(&hear(), "EXTEND_TIMEOUT_USEC=60000000\nSTATUS=recovering");
    let ready = std::iter::repeat_with(hear).find(|heard| !heard.starts_with("EXTEND")).unwrap();
    assert_eq!(ready, format!("READY=1\nSTATUS=serving {}\n", standby.url()));

    standby.configure("not TOML");
    reload(&standby).unwrap_err();
    assert_says(&hear(), "; the last reload failed");
    standby.configure("");
    reload(&standby).unwrap();
    assert_eq!(hear(), ready);
    assert!(standby.terminate().success());
    assert_says(&hear(), "STOPPING=1\n");
}
