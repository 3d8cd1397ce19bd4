//! Bytes into a server's engine. However they are split, it must see and answer the same.

use postino::amqp::{Accept, Engine, Event, Limits, Open, Role, SaslCode};

pub fn run(input: &[u8]) {
    assert_eq!(serve(input, usize::MAX), serve(input, 1 + input.len() % 61));
}

/// Agrees to everything. Returns the messages that came, and the answer.
fn serve(input: &[u8], step: usize) -> (Vec<Vec<u8>>, Vec<u8>) {
    let mut engine = Engine::server(Limits::default(), &["ANONYMOUS", "PLAIN"]);
    let (mut unread, mut messages, mut output) = (Vec::new(), Vec::new(), Vec::new());
    for piece in input.chunks(step) {
        unread.extend_from_slice(piece);
        let mut rest = &unread[..];
        while let Ok(Some(event)) = engine.next_event(&mut rest) {
            match event {
                Event::SaslInit(_) => engine.sasl_outcome(SaslCode::Ok),
                Event::Open(_) => engine.open(&Open::default()),
                Event::Attach { link, attach, .. } => {
                    engine.accept(link, Accept::echo(&attach));
                    if attach.role == Role::Sender {
                        engine.set_credit(link, 100);
                    }
                }
                Event::Transfer { payload, .. } => messages.push(payload.into_owned()),
                Event::Detach { link, closed, .. } => engine.detach(link, closed, None),
                Event::End { session, .. } => engine.end(session, None),
                Event::Close { .. } => engine.close(None),
                _ => {}
            }
        }
        unread = rest.to_vec();
        engine.take_output(&mut output);
    }
    (messages, output.concat())
}
