//! `postino-bench` against a relay that misbehaves on purpose: it must notice.

use std::collections::VecDeque;
use std::process::{Command, Output};

use bytes::Bytes;
use postino::amqp::{Accept, DeliveryState, Engine, Event, Limits, LinkId, Open, Role, SaslCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

const MESSAGES: usize = 100;

/// Changes the messages between producer and consumer.
type Fault = fn(&mut VecDeque<Bytes>);

/// Serves one connection. Once it has all of a producer's messages, it passes them to `outbox`.
async fn serve(
    mut stream: TcpStream,
    fault: Fault,
    outbox: UnboundedSender<VecDeque<Bytes>>,
    mut inbox: UnboundedReceiver<VecDeque<Bytes>>,
) -> Result<(), Box<dyn std::error::Error>> {
    let mut engine = Engine::server(Limits::default(), &["ANONYMOUS"]);
    let (mut input, mut taken, mut owed) = (Vec::new(), VecDeque::new(), VecDeque::new());
    while !engine.is_finished() {
        tokio::select! {
            read = stream.read_buf(&mut input) => if read? == 0 { break },
            Some(messages) = inbox.recv() => owed = messages,
        }
        let mut rest = &input[..];
        while let Some(event) = engine.next_event(&mut rest)? {
            taken.extend(answer(&mut engine, event));
        }
        input = rest.to_vec();
        if taken.len() == MESSAGES {
            fault(&mut taken);
            outbox.send(std::mem::take(&mut taken))?;
        }
        while !owed.is_empty() && engine.can_send(LinkId(0)) {
            let message = owed.pop_front().unwrap();
            engine.send(LinkId(0), false, None, &[], &message, 0..message.len());
        }
        let mut slices = Vec::new();
        engine.take_output(&mut slices);
        stream.write_all(&slices.concat()).await?;
    }
    Ok(())
}

/// Agrees to everything, and returns the message if the event is one.
fn answer(engine: &mut Engine, event: Event) -> Option<Bytes> {
    match event {
        Event::SaslInit(_) => engine.sasl_outcome(SaslCode::Ok),
        Event::Open(_) => engine.open(&Open::default()),
        Event::Attach { link, attach, .. } => {
            engine.accept(link, Accept::echo(&attach));
            if attach.role == Role::Sender {
                engine.set_credit(link, MESSAGES as u32);
            }
        }
        Event::Transfer { session, delivery_id: id, payload, .. } => {
            engine.settle(session, Role::Receiver, id, id, &DeliveryState::ACCEPTED);
            return Some(payload.into_owned().into());
        }
        Event::Close { .. } => engine.close(None),
        _ => {}
    }
    None
}

async fn bench(fault: Fault, timeout: &str) -> Output {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("amqp://{}", listener.local_addr().unwrap());
    let mut command = Command::new(env!("CARGO_BIN_EXE_postino-bench"));
    command.args(["--url", &url, "--json", "--timeout", timeout, "-n", &MESSAGES.to_string()]);
    let output = tokio::task::spawn_blocking(move || command.output().unwrap());
    let relay = async {
        let (a, b) = (listener.accept().await.unwrap().0, listener.accept().await.unwrap().0);
        let ((to_a, for_a), (to_b, for_b)) = (unbounded_channel(), unbounded_channel());
        // A bench that has found a fault hangs up, so errors here are expected.
        let _ = tokio::join!(serve(a, fault, to_b, for_a), serve(b, fault, to_a, for_b));
        std::future::pending().await
    };
    tokio::select! {
        output = output => output.unwrap(),
        never = relay => never,
    }
}

async fn complaint(fault: Fault, timeout: &str) -> String {
    let output = bench(fault, timeout).await;
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &[][..]));
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test]
async fn faithful_relay_passes() {
    let output = bench(|_| {}, "60s").await;
    assert!(output.status.success(), "{output:?}");
    let result: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((&result["sent"], &result["received"]), (&MESSAGES.into(), &MESSAGES.into()));
}

#[tokio::test]
async fn lost_message_fails_the_run() {
    assert!(complaint(|messages| _ = messages.remove(50), "3s").await.contains("1 lost"));
}

#[tokio::test]
async fn repeated_message_fails_the_run() {
    let repeat: Fault = |messages| messages.insert(60, messages[50].clone());
    assert!(complaint(repeat, "60s").await.contains("repeated"));
}

#[tokio::test]
async fn reordered_message_fails_the_run() {
    assert!(complaint(|messages| messages.swap(50, 51), "60s").await.contains("reordered"));
}
