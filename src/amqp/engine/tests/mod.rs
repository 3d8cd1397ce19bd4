//! Two engines joined in memory.

mod connection;
mod links;
mod transfers;

use std::borrow::Cow;

use bytes::Bytes;

use super::*;
use crate::amqp::codec::{Value, Writer};
use crate::amqp::*;

struct Pair {
    client: Peer,
    server: Peer,
}

struct Peer {
    engine: Engine,
    /// Input that the engine has not consumed.
    input: Vec<u8>,
    /// How many bytes arrive at once.
    step: usize,
}

/// A link, as each end knows it.
#[derive(Clone, Copy)]
struct Ids {
    client: LinkId,
    server: LinkId,
}

const SESSION: SessionId = SessionId(0);

impl Peer {
    fn new(engine: Engine) -> Self {
        Self { engine, input: Vec::new(), step: usize::MAX }
    }

    fn output(&mut self) -> Vec<u8> {
        let (length, mut slices) = (self.engine.output_len(), Vec::new());
        self.engine.take_output(&mut slices);
        assert!(slices.iter().all(|slice| !slice.is_empty()));
        assert_eq!(slices.concat().len(), length);
        slices.concat()
    }

    fn feed(&mut self, bytes: &[u8]) -> Result<Vec<Event<'static>>, Error> {
        let mut events = Vec::new();
        for piece in std::iter::once(&[][..]).chain(bytes.chunks(self.step)) {
            self.input.extend_from_slice(piece);
            // Leaked, so that events can outlive this call as they are.
            let mut rest: &'static [u8] = self.input.clone().leak();
            while let Some(event) = self.engine.next_event(&mut rest)? {
                events.push(event);
            }
            assert!(self.engine.is_paused() || self.engine.bytes_wanted(rest) > rest.len());
            self.input = rest.to_vec();
        }
        Ok(events)
    }
}

impl Pair {
    fn new(client: Limits, server: Limits, sasl: Option<SaslInit>) -> Self {
        let open = Open { container_id: "client".into(), ..Open::default() };
        let server = Engine::server(server, &[SaslInit::PLAIN]);
        Self { client: Peer::new(Engine::client(client, open, sasl)), server: Peer::new(server) }
    }

    /// An open connection with one session.
    fn with_limits(client: Limits, server: Limits) -> Self {
        let mut pair = Self::new(client, server, None);
        assert!(matches!(pair.server_events()[..], [Event::Open(_)]));
        pair.server.engine.open(&Open::default());
        assert!(matches!(pair.client_events()[..], [Event::Open(_)]));
        assert_eq!(pair.client.engine.begin(), Ok(SESSION));
        assert_eq!(pair.server_events(), [Event::Begin { session: SESSION }]);
        assert_eq!(pair.client_events(), [Event::Begin { session: SESSION }]);
        pair
    }

    fn begun() -> Self {
        Self::with_limits(Limits::default(), Limits::default())
    }

    fn try_server_events(&mut self) -> Result<Vec<Event<'static>>, Error> {
        self.server.feed(&self.client.output())
    }

    fn try_client_events(&mut self) -> Result<Vec<Event<'static>>, Error> {
        self.client.feed(&self.server.output())
    }

    fn server_events(&mut self) -> Vec<Event<'static>> {
        self.try_server_events().unwrap()
    }

    fn client_events(&mut self) -> Vec<Event<'static>> {
        self.try_client_events().unwrap()
    }

    /// Has the client ask for a link, and returns what the server is asked.
    fn request(&mut self, attach: Attach) -> (Ids, Attach) {
        let client = self.client.engine.attach(SESSION, attach).unwrap();
        match self.server_events().pop() {
            Some(Event::Attach { link, attach, .. }) => (Ids { client, server: link }, *attach),
            other => panic!("{other:?}"),
        }
    }

    /// A link on which the client has this role, and the sender this credit.
    fn link(&mut self, role: Role, credit: u32) -> Ids {
        let (ids, attach) = self.request(attach(role));
        self.server.engine.accept(ids.server, Accept::echo(&attach));
        match role {
            Role::Sender => self.server.engine.set_credit(ids.server, credit),
            Role::Receiver => self.client.engine.set_credit(ids.client, credit),
        }
        self.client_events();
        self.server_events();
        ids
    }

    /// Hands the server a frame that our own client would not write.
    fn inject(
        &mut self,
        performative: u64,
        fields: &[Value],
        payload: &[u8],
    ) -> Vec<Event<'static>> {
        self.server.feed(&frame(0, performative, fields, payload)).unwrap()
    }
}

fn attach(role: Role) -> Attach {
    let (source, target) = (Some(Source::default()), Some(TargetKind::Node(Target::default())));
    Attach { name: "link".into(), role, source, target, ..Attach::default() }
}

fn frame(kind: u8, performative: u64, fields: &[Value], payload: &[u8]) -> Vec<u8> {
    let mut body = Vec::new();
    body.value(&Value::described(performative, Value::List(fields.to_vec())));
    body.raw(payload);
    [&(body.len() as u32 + 8).to_be_bytes()[..], &[2, kind, 0, 0], &body].concat()
}

fn send(engine: &mut Engine, link: LinkId, message: &[u8]) -> u32 {
    engine.send(link, false, None, &[], &Bytes::copy_from_slice(message), 0..message.len())
}

fn payloads<'a>(events: &'a [Event]) -> Vec<&'a [u8]> {
    let payload = |event: &'a Event| match event {
        Event::Transfer { payload, .. } => Some(&payload[..]),
        _ => None,
    };
    events.iter().filter_map(payload).collect()
}

/// The condition with which the last of these events ends a link, session or connection.
fn ending<'a>(events: &'a [Event]) -> (&'static str, &'a str) {
    match events.last() {
        Some(Event::Detach { error: Some(error), .. }) => ("link", &error.condition),
        Some(Event::End { error: Some(error), .. }) => ("session", &error.condition),
        Some(Event::Close { error: Some(error) }) => ("connection", &error.condition),
        other => panic!("{other:?}"),
    }
}
