//! What the log and the data directory give away.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::authority::{Authority, TLS};
use crate::clients::{HASH, PASSWORD, reload, run, send, send_as, user};
use crate::support::{BENCH, Broker};

#[test]
fn log_is_json_and_holds_no_secret_whatever_goes_wrong() {
    let far = Broker::start(&[], &user("nobody"));
    let bridge = |url: &str| format!("[[bridge]]\nfrom = 'out'\nto = 'in'\nto_url = '{url}'\n");
    let refused_bridge = bridge(&format!("amqp://branch:{PASSWORD}@{}", far.address()));
    let good = user("alice") + &refused_bridge + TLS;
    let (mut broker, _) = Authority::start(&["--log-format", "json"], &good);
    send_as(&broker, "alice").unwrap();
    send_as(&broker, "eve").unwrap_err();
    // The password typed in place of the name.
    send(&broker, "amqp", &format!("{PASSWORD}:alice@"), "").unwrap_err();
    broker.wait_for_log("bridge");

    let bad_files = [
        format!("[[user]]\nname = 'a'\npassword_hash = '{PASSWORD}'"),
        format!("[[user]]\nname = 'a'\npassword = '{PASSWORD}'"),
        format!("[[user]]\nname = 'a'\npassword_hash = '{}", *HASH),
        format!("[[user]]\nname = 'a'\npassword_hash = {PASSWORD}"),
        bridge(&format!("amqp://branch:{PASSWORD}@127.0.0.1:port")),
        format!("failover_servers = ['amqp://a:{PASSWORD}@127.0.0.1']"),
    ];
    for file in bad_files {
        broker.configure(&file);
        reload(&broker).unwrap_err();
    }
    let key = fs::read_to_string(broker.dir().join("broker.key")).unwrap();
    fs::write(broker.dir().join("broker.key"), key.replace('\n', " ")).unwrap();
    broker.configure(&good);
    reload(&broker).unwrap_err();
    assert!(broker.terminate().success());

    let log = broker.log();
    for secret in [PASSWORD, HASH.rsplit('$').next().unwrap(), key.lines().nth(1).unwrap()] {
        assert!(!log.contains(secret), "{secret} is in the log");
    }
    assert_json(&log);
}

#[test]
fn failure_to_start_is_json_too() {
    let active = Broker::start(&[], "");
    let mut second = Broker::prepare(&["--log-format", "json"], "");
    second.set_flag("--data-dir", active.data_dir().to_str().unwrap());
    second.launch();
    assert_eq!(second.wait().code(), Some(1));
    assert!(second.log().contains("holds its lock"));
    assert_json(&second.log());
}

fn assert_json(log: &str) {
    for line in log.lines() {
        let entry: serde_json::Value = serde_json::from_str(line).expect(line);
        assert!(
            ["timestamp", "level", "message"].iter().all(|key| entry[key].is_string()),
            "{line}"
        );
    }
}

#[test]
fn data_is_for_its_owner_alone_whatever_the_umask() {
    let mut broker = Broker::prepare(&[], "");
    broker.wrapper = ["sh", "-c", "umask 0 && exec \"$@\"", "sh"].map(String::from).into();
    broker.restart();
    let fill = format!("--url {} -n 300 --size 16KiB --consumers 0 --timeout 60s", broker.url());
    run(&broker, BENCH, &fill).unwrap();
    assert!(broker.terminate().success());
    assert!(count_private_files(&broker.data_dir()) > 6);
}

fn count_private_files(path: &Path) -> usize {
    let mode = fs::metadata(path).unwrap().permissions().mode();
    assert_eq!(mode & 0o077, 0, "{} has mode {mode:o}", path.display());
    if path.is_file() {
        return 1;
    }
    fs::read_dir(path).unwrap().map(|entry| count_private_files(&entry.unwrap().path())).sum()
}
