//! The cost of one message in the codec and the engine, without I/O.

use std::hint::black_box;

use bytes::Bytes;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use postino::amqp::codec::Value;
use postino::amqp::message::{Builder, JMS_DESTINATION, JMS_MESSAGE_TYPE, Summary, View};
use postino::amqp::{Accept, DeliveryState, Engine, Event, Limits, LinkId, Open, Role, SessionId};
use postino::client::Address;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BATCH: u32 = 1000;
const SESSION: SessionId = SessionId(0);
const LINK: LinkId = LinkId(0);

/// A message with the sections that Qpid JMS writes.
fn jms_message() -> Vec<u8> {
    Builder::new()
        .durable(true)
        .annotation(JMS_DESTINATION, Value::Byte(0))
        .annotation(JMS_MESSAGE_TYPE, Value::Byte(3))
        .message_id("ID:0b7d6c1e-58c3-4b6f-9a0e-3f1d2c4b5a69:1:1:1-1")
        .to("orders")
        .content_type("application/octet-stream")
        .creation_time(1_700_000_000_000)
        .property("colour", "blue")
        .property("weight", 120)
        .data([7; 256])
        .build()
}

fn messages(criterion: &mut Criterion) {
    let (bare, jms) = (Builder::new().durable(true).data([7; 256]).build(), jms_message());
    criterion.bench_function("scan/bare", |b| b.iter(|| Summary::scan(black_box(&bare))));
    criterion.bench_function("scan/jms", |b| b.iter(|| Summary::scan(black_box(&jms))));
    criterion
        .bench_function("property", |b| b.iter(|| View::new(black_box(&jms)).property("weight")));
}

fn output(engine: &mut Engine) -> Vec<u8> {
    let mut slices = Vec::new();
    engine.take_output(&mut slices);
    slices.concat()
}

/// Feeds an engine, agreeing to whatever it is asked.
fn feed(engine: &mut Engine, mut input: &[u8]) {
    while let Some(event) = engine.next_event(&mut input).expect("the input is valid") {
        match event {
            Event::Transfer { link, delivery_id, payload, .. } => {
                black_box((link, delivery_id, payload.len()));
            }
            Event::Disposition { first, last, state, .. } => {
                black_box((first, last, state.is_some()));
            }
            Event::Open(_) => engine.open(&Open::default()),
            Event::Attach { link, attach, .. } => engine.accept(link, Accept::echo(&attach)),
            _ => {}
        }
    }
}

/// A client that sends on a link, and a server that has given it all the credit there is.
fn pair() -> (Engine, Engine) {
    let mut client = Engine::client(Limits::default(), Open::default(), None);
    let mut server = Engine::server(Limits::default(), &[]);
    feed(&mut server, &output(&mut client));
    feed(&mut client, &output(&mut server));
    let sender = Address { name: "orders".into(), kind: None }.sender("link".into());
    client.begin().and_then(|session| client.attach(session, sender)).expect("it is open");
    feed(&mut server, &output(&mut client));
    server.set_credit(LINK, i32::MAX as u32);
    feed(&mut client, &output(&mut server));
    (client, server)
}

fn frames(criterion: &mut Criterion) {
    let message = Bytes::from(jms_message());
    let send = |client: &mut Engine| {
        for _ in 0..BATCH {
            client.send(LINK, false, None, &[], &message, 0..message.len());
        }
    };
    let mut group = criterion.benchmark_group("engine");
    group.throughput(Throughput::Elements(BATCH.into()));
    group.bench_function("write transfers", |b| {
        let (mut client, mut slices) = (pair().0, Vec::new());
        b.iter(|| {
            send(&mut client);
            client.take_output(&mut slices);
            slices.clear();
        });
    });
    group.bench_function("read transfers", |b| {
        let (mut client, mut server) = pair();
        send(&mut client);
        let input = output(&mut client);
        b.iter(|| feed(&mut server, &input));
    });
    group.bench_function("read dispositions", |b| {
        let (mut client, mut server) = pair();
        for id in 70_000..70_000 + BATCH {
            server.settle(SESSION, Role::Receiver, id, id, &DeliveryState::ACCEPTED);
        }
        let input = output(&mut server);
        b.iter(|| feed(&mut client, &input));
    });
}

criterion_group!(benches, messages, frames);
criterion_main!(benches);
