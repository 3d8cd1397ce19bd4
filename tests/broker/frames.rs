//! Bytes that are not AMQP: each gets an answer that names the cause, and disturbs nobody else.

use std::io::{Read, Write};
use std::net::TcpStream;

use postino::client::Error;

use crate::bulk;
use crate::peer::{Peer, soon};
use crate::support::{Broker, PATIENCE};

const HEADER: &[u8] = b"AMQP\0\x01\0\0";
/// With the container id `x`.
const OPEN: &[u8] = b"\0\x53\x10\xc0\x04\x01\xa1\x01x";
const BEGIN: &[u8] = b"\0\x53\x11\xc0\x07\x04\x40\x43\x52\x64\x52\x64";
/// On handle 7.
const TRANSFER: &[u8] = b"\0\x53\x14\xc0\x07\x03\x52\x07\x43\xa0\x01t";
const CLOSE: &[u8] = b"\0\x53\x18\x45";

fn frame(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 8).to_be_bytes(), &[2, 0, 0, 0], body].concat()
}

/// All that the broker says until it hangs up.
fn answer_to(broker: &Broker, bytes: &[u8]) -> String {
    let mut socket = TcpStream::connect(broker.address()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).and_then(|()| socket.write_all(bytes)).unwrap();
    let mut answer = Vec::new();
    socket.read_to_end(&mut answer).unwrap();
    String::from_utf8_lossy(&answer).into()
}

#[tokio::test]
async fn bad_frame_ends_only_its_own_connection_and_names_the_cause() {
    for io in ["auto", "epoll"] {
        let broker = Broker::start(&["--cores", "1", "--io", io], "");
        let mut bystander = Peer::connect(&broker).await;
        let (mut producer, mut consumer) =
            (bystander.producer("q").await, bystander.consumer("q", 100).await);
        for other_protocol in [&b"GET / HTTP/1.1\r\n\r\n"[..], b"AMQP\0\0\x09\x01"] {
            assert!(answer_to(&broker, other_protocol).starts_with("AMQP"));
        }
        for (bytes, condition) in [
            (b"\0\0\0\x03\x02\0\0\0".to_vec(), "framing-error"),
            (b"\xff\xff\xff\xff\x02\0\0\0".to_vec(), "framing-error"),
            (b"\0\0\0\x08\x09\0\0\0".to_vec(), "framing-error"),
            ([frame(BEGIN), frame(b"\0\x53\x7f\x45")].concat(), "0x7f is not expected"),
            (frame(b"\0\x53\x11\xd0\xff\xff\xff\xff\xff\xff\xff\xff"), "decode-error"),
            (frame(&[0; 5000]), "decode-error"),
            (frame(OPEN), "amqp:"),
            (frame(TRANSFER), "channel 0 has no session"),
            ([frame(BEGIN), frame(TRANSFER), frame(CLOSE)].concat(), "unattached-handle"),
        ] {
            let answer = answer_to(&broker, &[HEADER, &frame(OPEN), &bytes].concat());
            assert!(answer.contains(condition), "{bytes:x?}: {answer:?}");
            producer.send(condition).await;
            assert_eq!(consumer.take(1).await, [condition]);
        }
    }
}

#[tokio::test]
async fn malformed_message_is_rejected_and_its_link_goes_on() {
    let broker = Broker::start(&[], "");
    let mut client = bulk::connect(&broker).await;
    let link = bulk::sender(&mut client, "q").await;
    for malformed in [&b"not AMQP"[..], b"\0\x53\x77\xa1\x09cut", b"\0\x53\x70\xc0\xff"] {
        let outcome = soon("an outcome", client.send(link, malformed.into())).await;
        let Err(Error::NotAccepted(error)) = outcome else { panic!("{malformed:?}: {outcome:?}") };
        assert!(error.to_string().contains("malformed"), "{error}");
    }
    client.send(link, b"\0\x53\x77\xa1\x04fine"[..].into()).await.unwrap();
    assert_eq!(bulk::take_all(&broker, "q").await, ["fine"]);
}
