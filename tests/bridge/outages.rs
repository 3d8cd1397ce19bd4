//! Ends that are down, full, killed, or will not take a message.

use std::io::{Read, Write};
use std::net::TcpListener;

use postino::amqp::message::{Builder, View};
use postino::amqp::{
    Accept, DeliveryState, Engine, Error, Event, Limits, Open, Role, SaslCode, condition,
};

use crate::peer::{browse, numbered, numbers, pull, push, receive, send, start};
use crate::support::{Broker, wait_for};

/// Any failed delivery from `out` sends the message to `DLQ.out`.
const ONE_ATTEMPT: &str = "[[queue]]\nname = 'out'\nmax_deliveries = 1\n";
const NO_DUPLICATES: &str = "[[queue]]\nname = 'in'\nduplicate_window = 100_000\n";

/// A target for `connections` connections, which answers each message as `judge` says, or hangs
/// up if that is `None`. It takes messages of up to 1000 bytes.
fn mock_target(connections: usize, judge: fn(View) -> Option<DeliveryState>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("amqp://{}", listener.local_addr().unwrap());
    let serve = move |mut socket: std::net::TcpStream| {
        let limits = Limits { message_bytes_max: 1000, ..Limits::default() };
        let (mut engine, mut input) = (Engine::server(limits, &["ANONYMOUS"]), Vec::new());
        loop {
            let mut buffer = [0; 4096];
            let length = socket.read(&mut buffer).ok().filter(|&length| length > 0)?;
            input.extend(&buffer[..length]);
            let mut rest = &input[..];
            while let Some(event) = engine.next_event(&mut rest).unwrap() {
                match event {
                    Event::SaslInit(_) => engine.sasl_outcome(SaslCode::Ok),
                    Event::Open(_) => engine.open(&Open::default()),
                    Event::Attach { link, attach, .. } => {
                        engine.accept(link, Accept::echo(&attach));
                        engine.set_credit(link, 1000);
                    }
                    Event::Transfer { session, delivery_id: id, payload, .. } => {
                        engine.settle(
                            session,
                            Role::Receiver,
                            id,
                            id,
                            &judge(View::new(&payload))?,
                        );
                    }
                    _ => {}
                }
            }
            input = rest.to_vec();
            let mut slices = Vec::new();
            engine.take_output(&mut slices);
            socket.write_all(&slices.concat()).ok()?;
        }
    };
    std::thread::spawn(move || {
        listener.incoming().take(connections).for_each(|socket| {
            let _: Option<()> = serve(socket.unwrap());
        });
    });
    url
}

fn assert_untried(broker: &Broker, count: i64) {
    let messages = receive(&broker.url(), "out", count as usize);
    assert_eq!(numbers(&messages), Vec::from_iter(0..count));
    assert!(messages.iter().all(|message| View::new(message).delivery_count() == 0));
    assert!(browse(&broker.url(), "DLQ.out").is_empty());
}

#[test]
fn target_that_keeps_failing_uses_up_no_attempt() {
    let near = start(&(push("out", "in", &mock_target(4, |_| None)) + ONE_ATTEMPT));
    send(&near.url(), "out", numbered(0..20));
    near.wait_for_log("Connection refused");
    assert_untried(&near, 20);
}

#[test]
fn stopping_the_broker_uses_up_no_attempt() {
    let far = start(ONE_ATTEMPT);
    let busy = mock_target(1, |_| Some(DeliveryState::RELEASED));
    let mut near = start(&format!("{}to_url = '{busy}'", pull(&far.url(), "out", "in")));
    send(&far.url(), "out", numbered(0..5));
    near.wait_for_log("refuses messages for now");
    assert!(near.terminate().success());
    assert_untried(&far, 5);
}

#[test]
fn full_target_gets_everything_once_it_has_room() {
    for when_full in ["block", "reject"] {
        let far =
            start(&format!("[[queue]]\nname = 'in'\nmax_messages = 10\nwhen_full = '{when_full}'"));
        let near = start(&(push("out", "in", &far.url()) + ONE_ATTEMPT));
        send(&near.url(), "out", numbered(0..50));
        if when_full == "reject" {
            near.wait_for_log("is full");
        }
        let mut got = numbers(&receive(&far.url(), "in", 50));
        // A message may overtake one that has just been rejected.
        if when_full == "reject" {
            got.sort_unstable();
        }
        assert_eq!(got, Vec::from_iter(0..50));
        assert!(browse(&near.url(), "DLQ.out").is_empty());
    }
}

#[test]
fn message_that_the_target_will_never_take_is_rejected_at_the_source() {
    let picky = mock_target(1, |message| {
        Some(match message.property("n")?.as_i64()? {
            1 => DeliveryState::rejected(Error::new(condition::INVALID_FIELD, "not this one")),
            _ => DeliveryState::ACCEPTED,
        })
    });
    let near = start(&push("out", "in", &picky));
    let too_large = numbered(3..4).map(|message| message.data(vec![0; 1000]));
    send(&near.url(), "out", numbered(0..3).chain(too_large).chain(numbered(4..5)));
    let mut dead = numbers(&receive(&near.url(), "DLQ.out", 2));
    dead.sort_unstable();
    assert_eq!(dead, [1, 3]);
    wait_for("the others to cross", || browse(&near.url(), "out").is_empty().then_some(()));
    assert!(browse(&near.url(), "DLQ.out").is_empty());
}

/// Kills each side twice while 6000 `messages` cross, and returns the numbers of all that arrive.
fn cross_through_kills(messages: impl Iterator<Item = Builder>) -> Vec<i64> {
    // The limit keeps the bridge from finishing before the kills.
    let mut far = start(&format!("{NO_DUPLICATES}max_messages = 1000\nwhen_full = 'block'"));
    let mut near = start(&push("out", "in", &far.url()));
    send(&near.url(), "out", messages);
    let mut got = Vec::new();
    for round in 0..4 {
        got.extend(receive(&far.url(), "in", 1000));
        [&mut far, &mut near][round % 2].restart_on_the_same_port();
    }
    got.extend(receive(&far.url(), "in", 2000));
    wait_for("the source to empty", || browse(&near.url(), "out").is_empty().then_some(()));
    assert!(browse(&far.url(), "in").is_empty() && browse(&near.url(), "DLQ.out").is_empty());
    numbers(&got)
}

#[test]
fn messages_arrive_once_and_in_order_through_kills() {
    assert!(cross_through_kills(numbered(0..6000)) == Vec::from_iter(0..6000));
}

#[test]
fn messages_without_an_id_arrive_once_and_twins_both_arrive() {
    let without_id = |n: i64| Builder::new().durable(true).property("n", n / 2);
    let got = cross_through_kills((0..6000).map(without_id));
    assert!(got == Vec::from_iter((0..6000).map(|n| n / 2)));
}
