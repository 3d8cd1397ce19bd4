//! AMQP over TLS, client certificates, and the files that they come from.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::{ClientConnection, StreamOwned};

use crate::authority::{Authority, TLS};
use crate::clients::{PASSWORD, assert_says, check_config, reload, run, send, user};
use crate::support::{BENCH, Broker, PATIENCE};

fn send_with(broker: &Broker, certificate: &str) -> Result<String, String> {
    let files = format!("--ca-file ca.pem --certificate {certificate}.pem --key {certificate}.key");
    send(broker, "amqps", "", &files)
}

#[test]
fn messages_of_every_size_cross_on_both_drivers() {
    for io in ["uring", "epoll"] {
        let (broker, _) = Authority::start(&["--io", io], TLS);
        let target = format!("--url {} --ca-file ca.pem --timeout 60s", broker.url_of("amqps"));
        for load in ["-n 3000 --size 1KiB --producers 3", "-n 50 --window 1", "-n 3 --size 3MiB"] {
            run(&broker, BENCH, &format!("{target} {load}")).unwrap();
        }
    }
}

#[test]
fn bench_refuses_a_broker_from_another_authority() {
    let (broker, _) = Authority::start(&[], TLS);
    Authority::new(broker.dir(), "other");
    let options = format!("--url {} --ca-file other.pem -n 1", broker.url_of("amqps"));
    assert_says(&run(&broker, BENCH, &options).unwrap_err(), "invalid peer certificate");
}

#[test]
fn certificate_logs_in_only_if_trusted_current_and_of_a_user() {
    let (broker, authority) = Authority::start(&[], &(user("alice") + TLS));
    authority.issue("alice", "alice");
    authority.issue("stranger", "stranger");
    authority.issue_expired("expired", "alice");
    Authority::new(broker.dir(), "other").issue("forged", "alice");
    send_with(&broker, "alice").unwrap();
    for refused in ["stranger", "expired", "forged"] {
        send_with(&broker, refused).expect_err(refused);
    }
    broker.wait_for_log("certificate expired");
    broker.wait_for_log("UnknownIssuer");
}

#[test]
fn password_is_enough_until_a_certificate_is_required() {
    let (broker, authority) = Authority::start(&[], &(user("alice") + TLS));
    authority.issue("alice", "alice");
    let by_password = || send(&broker, "amqps", &format!("alice:{PASSWORD}@"), "--ca-file ca.pem");
    by_password().unwrap();
    broker.configure(&(user("alice") + TLS + "require_client_certificate = true"));
    reload(&broker).unwrap();
    by_password().unwrap_err();
    send_with(&broker, "alice").unwrap();
}

#[test]
fn reload_brings_new_certificates_and_authorities_unless_they_are_bad() {
    let (broker, old) = Authority::start(&[], &(user("alice") + TLS));
    old.issue("old", "alice");
    let new = Authority::new(broker.dir(), "ca");
    new.issue("broker", "broker");
    new.issue("new", "alice");
    assert_says(&send_with(&broker, "new").unwrap_err(), "invalid peer certificate");
    reload(&broker).unwrap();
    send_with(&broker, "new").unwrap();
    send_with(&broker, "old").unwrap_err();

    fs::copy(broker.dir().join("old.key"), broker.dir().join("broker.key")).unwrap();
    assert_says(&reload(&broker).unwrap_err(), "does not belong to the first certificate");
    send_with(&broker, "new").unwrap();

    new.issue_expired("broker", "broker");
    assert_says(&reload(&broker).unwrap(), "the TLS certificate expired at 2001-02-03");
}

#[test]
fn admin_port_shows_the_current_certificate_and_wants_an_admin() {
    let users = user("alice") + &user("root") + "admin = true\n";
    let (broker, _) = Authority::start(&[], &(users + TLS + "admin = true"));
    let status_for = |login: &str| {
        let files =
            postino::client::Tls { ca_file: Some(broker.dir().join("ca.pem")), identity: None };
        let tls = ClientConnection::new(files.config()?, "127.0.0.1".try_into().unwrap()).unwrap();
        let mut stream = StreamOwned::new(tls, TcpStream::connect(broker.address_of("https"))?);
        let login = BASE64_STANDARD.encode(format!("{login}:{PASSWORD}"));
        let headers = format!("Host: 127.0.0.1\r\nAuthorization: Basic {login}");
        write!(stream, "GET /metrics HTTP/1.1\r\n{headers}\r\n\r\n")?;
        let mut start = [0; 12];
        stream.read_exact(&mut start).map(|()| String::from_utf8_lossy(&start[9..]).into_owned())
    };
    assert_eq!(["eve", "alice", "root"].map(|it| status_for(it).unwrap()), ["401", "403", "200"]);
    Authority::new(broker.dir(), "ca").issue("broker", "broker");
    status_for("root").unwrap_err();
    reload(&broker).unwrap();
    assert_eq!(status_for("root").unwrap(), "200");
}

#[test]
fn bad_file_is_named_with_its_fault_before_anything_starts() {
    let (mut broker, authority) = Authority::prepare(&[], TLS);
    authority.issue("other", "other");
    let read = |name| fs::read_to_string(broker.dir().join(name)).unwrap();
    let (key, certificate) = (read("broker.key"), read("broker.pem"));
    let pem = |kind| format!("-----BEGIN {kind}-----\nAAAA\n-----END {kind}-----\n");
    let cases = [
        ("broker.key", read("other.key"), "`key`: it does not belong to the first certificate"),
        ("broker.key", certificate.clone(), "`key`: it holds no unencrypted private key"),
        ("broker.key", pem("ENCRYPTED PRIVATE KEY"), "`key`: it holds no unencrypted private key"),
        ("broker.key", pem("PRIVATE KEY"), "`key`: it is not a valid RSA"),
        ("broker.key", key[..100].into(), "`key`: its PEM text is damaged"),
        ("broker.key", key.replace('\n', " "), "`key`: its PEM text is damaged"),
        ("broker.pem", key.clone(), "`certificate`: it holds no certificate"),
        ("broker.pem", pem("CERTIFICATE"), "`certificate`: it is damaged"),
        ("ca.pem", String::new(), "`client_ca`: it holds no certificate"),
        ("ca.pem", pem("CERTIFICATE"), "`client_ca`: "),
    ];
    for (name, text, fault) in cases {
        let (path, good) = (broker.dir().join(name), read(name));
        fs::write(&path, text).unwrap();
        let error = check_config(&broker).unwrap_err();
        assert_says(&error, &format!("{name} as the [tls] {fault}"));
        assert!(!error.contains(key.lines().nth(1).unwrap()), "{error}");
        fs::write(&path, good).unwrap();
    }
    check_config(&broker).unwrap();
    fs::remove_file(broker.dir().join("broker.key")).unwrap();
    broker.launch();
    assert_eq!(broker.wait().code(), Some(1));
    assert_says(&broker.log(), "broker.key as the [tls] `key`: No such file");
    assert!(!broker.data_dir().exists());
}

#[test]
fn one_file_saved_on_windows_may_hold_key_and_certificate() {
    let (mut broker, _) = Authority::prepare(&[], &TLS.replace("broker.key", "broker.pem"));
    let read = |name| fs::read_to_string(broker.dir().join(name)).unwrap().replace('\n', "\r\n");
    let both = format!("\u{feff}{}{}", read("broker.key"), read("broker.pem"));
    fs::write(broker.dir().join("broker.pem"), both).unwrap();
    broker.restart();
    send(&broker, "amqps", "", "--ca-file ca.pem").unwrap();
}

#[test]
fn client_that_does_not_finish_the_handshake_is_dropped_and_delays_nobody() {
    let (broker, _) = Authority::start(&[], TLS);
    let cases: [(&[u8], _); 2] =
        [(b"AMQP\x03\x01\0\0", "give it an amqps:// URL"), (b"\x16\x03\x01", "took over 15 s")];
    for (bytes, logged) in cases {
        let mut socket = TcpStream::connect(broker.address_of("amqps")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(bytes).unwrap();
        send(&broker, "amqps", "", "--ca-file ca.pem").unwrap();
        assert!(!broker.log().contains("took over"));
        socket.read_to_end(&mut Vec::new()).unwrap();
        broker.wait_for_log(logged);
    }
}
