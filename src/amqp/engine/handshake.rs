//! How a connection starts and ends: protocol headers, SASL, open and close.

use super::{Engine, Event, FRAME_BYTES_MIN, Fault, Limits, Step, unexpected};
use crate::amqp::codec::{Items, Reader, Value, Writer, descriptor::*};
use crate::amqp::fields::{read_symbols, read_text, required};
use crate::amqp::output::{AMQP_FRAME, SASL_FRAME};
use crate::amqp::performative::Tuning;
use crate::amqp::{Error, Open, SaslCode, SaslInit, condition};

const AMQP_HEADER: &[u8; 8] = b"AMQP\x00\x01\x00\x00";
const SASL_HEADER: &[u8; 8] = b"AMQP\x03\x01\x00\x00";

/// What the engine waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    FirstHeader,
    Sasl,
    /// The caller's `sasl_outcome`.
    SaslAnswer,
    /// The header that follows SASL.
    SecondHeader,
    Open,
    /// The caller's `open` or `close`.
    OpenAnswer,
    Opened,
    /// Nothing more from the peer.
    Finished,
}

impl Phase {
    pub fn awaits_header(self) -> bool {
        matches!(self, Self::FirstHeader | Self::SecondHeader)
    }
}

#[derive(Debug, Default)]
pub(super) struct Handshake {
    /// What a server offers.
    mechanisms: Vec<String>,
    /// What a client will say.
    client: Option<Box<(Open, Option<SaslInit>)>>,
    /// Whether a server has asked for the PLAIN response that the client left out.
    has_challenged: bool,
    pub is_authenticated: bool,
    has_sent_amqp_header: bool,
    has_sent_open: bool,
}

impl Engine {
    /// The server's end, which offers these SASL mechanisms. A client may also skip SASL, and then
    /// [`Event::Open`] comes with no [`Event::SaslInit`] before it.
    pub fn server(limits: Limits, mechanisms: &[&str]) -> Self {
        let mechanisms = mechanisms.iter().map(|name| name.to_string()).collect();
        Self::new(limits, Handshake { mechanisms, ..Handshake::default() })
    }

    /// The client's end, which logs in with `sasl`, or skips that layer. Wait for [`Event::Open`]
    /// before beginning a session.
    pub fn client(limits: Limits, open: Open, sasl: Option<SaslInit>) -> Self {
        let uses_sasl = sasl.is_some();
        let client = Some(Box::new((open, sasl)));
        let mut engine = Self::new(limits, Handshake { client, ..Handshake::default() });
        match uses_sasl {
            true => engine.write_header(SASL_HEADER),
            false => engine.start_amqp(),
        }
        engine
    }

    /// Whether input waits for the caller to answer [`Event::SaslInit`] or [`Event::Open`].
    pub fn is_paused(&self) -> bool {
        matches!(self.phase, Phase::SaslAnswer | Phase::OpenAnswer)
    }

    /// Answers [`Event::SaslInit`]. Any code but `Ok` finishes the connection.
    pub fn sasl_outcome(&mut self, code: SaslCode) {
        if self.phase != Phase::SaslAnswer {
            return;
        }
        self.write_sasl(|out| {
            out.composite(SASL_OUTCOME, |out| {
                out.ubyte(code as u8);
                1
            });
        });
        match code {
            SaslCode::Ok => self.pass_sasl(),
            _ => self.close(None),
        }
    }

    /// Answers [`Event::Open`] on a server.
    pub fn open(&mut self, open: &Open) {
        if self.phase == Phase::OpenAnswer {
            self.phase = Phase::Opened;
            self.write_open(open);
        }
    }

    /// Closes the connection, answers [`Event::Close`], or refuses [`Event::Open`]. Transfers that
    /// a session window still holds back are dropped.
    pub fn close(&mut self, error: Option<Error>) {
        if self.is_closed {
            return;
        }
        if self.handshake.has_sent_amqp_header {
            if !self.handshake.has_sent_open {
                // JMS clients read this as a promise that the close with the reason follows.
                let failed = ("amqp:connection-establishment-failed".into(), Value::Bool(true));
                let container_id = env!("CARGO_PKG_NAME").into();
                self.write_open(&Open {
                    container_id,
                    properties: vec![failed],
                    ..Open::default()
                });
            }
            let frame_bytes_max = self.peer_frame_bytes_max();
            self.write(0, |out| {
                out.composite(CLOSE, |out| {
                    Error::write(error.as_ref(), out, frame_bytes_max);
                    1
                });
            });
        }
        self.is_closed = true;
        self.phase = match self.phase {
            Phase::OpenAnswer | Phase::Opened => Phase::Opened,
            _ => Phase::Finished,
        };
    }

    pub(super) fn on_close(&mut self, mut fields: Items) -> Step<'static> {
        let error = Error::read(fields.field()?)?;
        self.phase = Phase::Finished;
        Ok(Some(if self.is_closed { Event::Closed { error } } else { Event::Close { error } }))
    }

    /// Handles one header or frame of a connection that is not open yet.
    pub(super) fn step_unopened(&mut self, input: &mut &[u8]) -> Step<'static> {
        let kind = match self.phase {
            Phase::FirstHeader | Phase::SecondHeader => return self.on_header(input),
            Phase::Sasl => SASL_FRAME,
            Phase::Open => AMQP_FRAME,
            _ => return Ok(None),
        };
        let Some((_, body @ [_, ..])) = self.take_frame(input, kind)? else { return Ok(None) };
        let (performative, list) = Reader::new(body).described()?;
        let fields = list.list()?;
        match (self.phase, self.handshake.client.is_some(), performative) {
            (Phase::Open, _, OPEN) => self.on_open(fields),
            (Phase::Sasl, false, SASL_INIT) => self.on_sasl_init(fields),
            (Phase::Sasl, false, SASL_RESPONSE) if self.handshake.has_challenged => {
                self.on_sasl_response(SaslInit::PLAIN.into(), fields)
            }
            (Phase::Sasl, true, SASL_MECHANISMS) => self.on_sasl_mechanisms(fields),
            (Phase::Sasl, true, SASL_OUTCOME) => self.on_sasl_outcome(fields),
            _ => Err(unexpected(performative, "before the connection is open")),
        }
    }

    fn on_header(&mut self, input: &mut &[u8]) -> Step<'static> {
        let is_server = self.handshake.client.is_none();
        let may_be_sasl = self.phase == Phase::FirstHeader && !self.handshake.has_sent_amqp_header;
        let may_be_amqp = is_server || !may_be_sasl;
        let start = &input[..input.len().min(8)];
        let is_sasl = may_be_sasl && SASL_HEADER.starts_with(start);
        if !(is_sasl || (may_be_amqp && AMQP_HEADER.starts_with(start))) {
            if is_server {
                // Section 2.2: answer with a header that we do take, and hang up.
                self.write_header(if may_be_sasl { SASL_HEADER } else { AMQP_HEADER });
            }
            return Err(Fault::new(condition::FRAMING_ERROR, wrong_header(start)));
        }
        let Some(rest) = input.get(8..) else { return Ok(None) };
        *input = rest;
        self.phase = if is_sasl { Phase::Sasl } else { Phase::Open };
        if is_server && is_sasl {
            self.write_header(SASL_HEADER);
            let mechanisms = self.handshake.mechanisms.clone();
            self.write_sasl(|out| {
                out.composite(SASL_MECHANISMS, |out| {
                    out.symbols(&mechanisms);
                    1
                });
            });
        } else if is_server {
            self.start_amqp();
        }
        Ok(None)
    }

    fn on_sasl_init(&mut self, mut fields: Items) -> Step<'static> {
        let mechanism = required(read_text(fields.field()?)?, "mechanism")?;
        if !self.handshake.mechanisms.contains(&mechanism) {
            self.phase = Phase::SaslAnswer;
            self.sasl_outcome(SaslCode::Auth);
            let description = format!("the SASL mechanism {mechanism:.40} is not offered");
            return Err(Fault::new(condition::UNAUTHORIZED_ACCESS, description));
        }
        if mechanism == SaslInit::PLAIN && fields.clone().field()?.is_null() {
            self.handshake.has_challenged = true;
            self.write_sasl(|out| {
                out.composite(SASL_CHALLENGE, |out| {
                    out.binary(&[]);
                    1
                });
            });
            return Ok(None);
        }
        self.on_sasl_response(mechanism, fields)
    }

    fn on_sasl_response(&mut self, mechanism: String, mut fields: Items) -> Step<'static> {
        let response = fields.field()?.binary()?.unwrap_or_default().to_vec();
        self.phase = Phase::SaslAnswer;
        Ok(Some(Event::SaslInit(Box::new(SaslInit { mechanism, response }))))
    }

    fn on_sasl_mechanisms(&mut self, mut fields: Items) -> Step<'static> {
        let offered = read_symbols(fields.field()?)?;
        let Some(init) = self.handshake.client.as_mut().and_then(|client| client.1.take()) else {
            return Err(unexpected(SASL_MECHANISMS, "twice"));
        };
        if !offered.contains(&init.mechanism) {
            let description = match init.mechanism.as_str() {
                SaslInit::ANONYMOUS => "the broker requires a user name and password".into(),
                ours => format!("the broker offers SASL {}, not {ours}", offered.join(", ")),
            };
            return Err(Fault::new(condition::UNAUTHORIZED_ACCESS, description));
        }
        self.write_sasl(|out| {
            out.composite(SASL_INIT, |out| {
                out.symbol(&init.mechanism);
                out.binary(&init.response);
                2
            });
        });
        Ok(None)
    }

    fn on_sasl_outcome(&mut self, mut fields: Items) -> Step<'static> {
        match required(fields.field()?.unsigned::<u8>()?, "code")? {
            0 => {
                self.pass_sasl();
                self.start_amqp();
                Ok(None)
            }
            1 => Err(Fault::new(condition::UNAUTHORIZED_ACCESS, "the broker refused the login")),
            code => {
                let description = format!("the broker could not check the login: SASL code {code}");
                Err(Fault::new(condition::INTERNAL_ERROR, description))
            }
        }
    }

    fn pass_sasl(&mut self) {
        self.handshake.is_authenticated = true;
        self.phase = Phase::SecondHeader;
    }

    fn on_open(&mut self, fields: Items) -> Step<'static> {
        let (open, tuning) = Open::read(fields)?;
        if tuning.frame_bytes_max < FRAME_BYTES_MIN {
            let size = tuning.frame_bytes_max;
            let description = format!("a max-frame-size of {size} is below {FRAME_BYTES_MIN}");
            return Err(Fault::new(condition::INVALID_FIELD, description));
        }
        self.peer = tuning;
        if let Some(error) = self.check_name("a container-id", &open.container_id) {
            return Err(Fault::Other(Box::new(error)));
        }
        self.phase = if self.handshake.has_sent_open { Phase::Opened } else { Phase::OpenAnswer };
        Ok(Some(Event::Open(Box::new(open))))
    }

    /// Sends the AMQP header, and on a client the open.
    fn start_amqp(&mut self) {
        self.write_header(AMQP_HEADER);
        self.handshake.has_sent_amqp_header = true;
        if let Some(client) = &mut self.handshake.client {
            let open = std::mem::take(&mut client.0);
            self.write_open(&open);
        }
    }

    fn write_header(&mut self, header: &[u8; 8]) {
        self.output.room(header.len()).raw(header);
    }

    fn write_open(&mut self, open: &Open) {
        let tuning = Tuning {
            frame_bytes_max: self.limits.frame_bytes_max,
            channel_max: self.limits.sessions_max.saturating_sub(1),
            idle_timeout_ms: self.limits.idle_timeout_ms / 2,
        };
        self.write(0, |out| open.write(out, tuning));
        self.handshake.has_sent_open = true;
    }
}

fn wrong_header(start: &[u8]) -> String {
    match start {
        [0x15 | 0x16, ..] => "the peer speaks TLS, not plain AMQP".into(),
        [b'A', b'M', b'Q', b'P', 0, 0, ..] => "the peer speaks AMQP 0-9-1, not AMQP 1.0".into(),
        _ => {
            format!("the peer sent \"{}\", not the expected AMQP 1.0 header", start.escape_ascii())
        }
    }
}
