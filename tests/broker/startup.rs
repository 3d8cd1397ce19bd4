//! Starting: bad flags, files and directories, and kernels that forbid io_uring.

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::bulk::bench;
use crate::support::Broker;

fn assert_refused(mut broker: Broker, words: &[&str]) {
    broker.launch();
    let (status, log) = (broker.wait(), broker.log());
    assert!(matches!(status.code(), Some(1 | 2)) && !log.contains("panicked"), "{status}");
    assert!(words.iter().all(|word| log.contains(word)), "expected {words:?}");
}

#[test]
fn bad_flag_or_setting_is_named() {
    for (flags, toml, words) in [
        (&["--segment-size", "4KiB"][..], "", &["segment-size", "1MiB"][..]),
        (&["--segment-size", "lots"], "", &["segment-size", "lots"]),
        (&["--memory-limit", "1MiB"], "", &["memory-limit", "16MiB"]),
        (&["--disk-limit", "1MiB"], "", &["disk", "segments"]),
        (&["--cores", "0"], "", &["cores"]),
        (&["--cores", "9999"], "", &["9999"]),
        (&["--cpus", "1023"], "", &["1023"]),
        (&["--io", "select"], "", &["select", "epoll"]),
        (&["--listen", "5672"], "", &["listen", "5672"]),
        (&["--listen", "0.0.0.0:0", "--check-config"], "", &["--allow-anonymous"]),
        (&["--data-dir", "postino.toml"], "", &["postino.toml", "data directory"]),
        (&["--data-dir", "."], "", &["not a postino data directory"]),
        (&[], "\n[[queue]]\nname = 'q'\nmax_delivery = 1", &["line 4", "max_delivery"]),
    ] {
        assert_refused(Broker::prepare(flags, toml), words);
    }
}

#[test]
fn second_broker_cannot_take_the_directory_or_the_port_of_the_first() {
    let first = Broker::start(&[], "");
    let (dir, address) = (first.data_dir().display().to_string(), first.address().to_string());
    assert_refused(Broker::prepare(&["--data-dir", &dir], ""), &[&first.pid().to_string(), "lock"]);
    assert_refused(Broker::prepare(&["--listen", &address], ""), &[&address, "in use"]);
    assert_eq!(bench(&first, "-n 10"), (10, 10));
}

#[test]
fn start_up_line_names_the_driver() {
    assert!(Broker::start(&["--io", "epoll"], "").log().contains("with epoll"));
    let log = Broker::start(&[], "").log();
    assert_ne!(log.contains("with io_uring"), log.contains("io_uring is not available"));
}

#[test]
fn forbidden_io_uring_falls_back_to_epoll_and_says_why() {
    const IO_URING_SETUP: i64 = 425;
    // A filter binds only the thread that sets it, and the processes that this one starts.
    let confined = std::thread::spawn(|| {
        let denied = SeccompAction::Errno(rustix::io::Errno::PERM.raw_os_error() as u32);
        let (rules, arch) = ([(IO_URING_SETUP, vec![])], std::env::consts::ARCH.try_into());
        let filter = SeccompFilter::new(rules.into(), SeccompAction::Allow, denied, arch.unwrap());
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();

        let broker = Broker::start(&[], "");
        let log = broker.log();
        assert!(log.contains("Operation not permitted") && log.contains("with epoll"));
        assert_eq!(bench(&broker, "-n 100"), (100, 100));
        assert_refused(Broker::prepare(&["--io", "uring"], ""), &["not permitted", "--io epoll"]);
    });
    confined.join().unwrap();
}
