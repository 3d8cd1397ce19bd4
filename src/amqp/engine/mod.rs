//! One AMQP connection with its sessions and links, for a server or a client, without I/O.
//!
//! The engine is mechanism only: it counts credit and windows, splits and joins frames, and ends
//! whatever a peer misuses. It keeps nothing per delivery. Any method may be called between two
//! events. An id that the caller has given back (see [`LinkId`]) must not be used again.
//!
//! A driver loops: feed [`Engine::next_event`] until it returns `None`, keep the input that is left,
//! send [`Engine::take_output`], call [`Engine::tick`] by its deadline, and drop the socket once
//! [`Engine::is_finished`] and the output is sent.

mod event;
mod handshake;
mod heartbeat;
mod link;
mod quick;
mod receive;
mod send;
mod session;

use bytes::{Bytes, BytesMut};
use hashbrown::HashMap;
use slab::Slab;

pub use event::{Event, LinkId, Origin, SessionId};
pub use link::Accept;

use super::codec::{DecodeError, Items, Reader, descriptor};
use super::output::{AMQP_FRAME, FRAME_HEADER_BYTES, Output, SASL_FRAME};
use super::performative::Tuning;
use super::{Error, condition};
use handshake::{Handshake, Phase};

/// The smallest max-frame-size that the protocol allows.
const FRAME_BYTES_MIN: u32 = 512;
/// The largest frame that we take from a peer that has not opened the connection yet.
const HANDSHAKE_FRAME_BYTES_MAX: u32 = 64 * 1024;

/// One connection.
#[derive(Debug)]
pub struct Engine {
    limits: Limits,
    phase: Phase,
    handshake: Handshake,
    peer: Tuning,
    output: Output,
    /// Whether we have said our last word, after which nothing more is written.
    is_closed: bool,
    /// A failure that arose while writing, until `next_event` or `tick` reports it.
    unreported: Option<Box<Error>>,
    pulse: heartbeat::Pulse,
    sessions: Slab<session::Session>,
    /// Sessions by the peer's channel. Our own channel is the id.
    channels: HashMap<u16, SessionId>,
    links: Slab<link::Link>,
    /// The bytes held for deliveries whose last frame has not arrived.
    partial_bytes: usize,
}

/// What a peer may ask of one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// At least 512.
    pub frame_bytes_max: u32,
    /// For links that name no size of their own.
    pub message_bytes_max: u64,
    /// For all the unfinished deliveries of the connection together.
    pub partial_bytes_max: usize,
    pub sessions_max: u16,
    pub links_max: u32,
    /// For container ids, link names and addresses.
    pub name_bytes_max: usize,
    /// The transfer frames that a session's peer may send ahead; renewed when half are used.
    pub session_window: u32,
    /// The silence after which the connection is closed; the peer is told half. Zero for none.
    pub idle_timeout_ms: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            frame_bytes_max: 1 << 20,
            message_bytes_max: 128 << 20,
            partial_bytes_max: 512 << 20,
            sessions_max: 32_768,
            links_max: 65_536,
            name_bytes_max: 4096,
            session_window: i32::MAX as u32,
            idle_timeout_ms: 60_000,
        }
    }
}

/// What ends the connection.
#[derive(Debug)]
enum Fault {
    Malformed(DecodeError),
    Other(Box<Error>),
}

impl Fault {
    #[cold]
    fn new(condition: &str, description: impl Into<String>) -> Self {
        Self::Other(Box::new(Error::new(condition, description)))
    }
}

impl From<DecodeError> for Fault {
    #[inline]
    fn from(error: DecodeError) -> Self {
        Self::Malformed(error)
    }
}

/// What handling one frame comes to.
type Step<'a> = Result<Option<Event<'a>>, Fault>;

impl Engine {
    fn new(limits: Limits, handshake: Handshake) -> Self {
        Self {
            limits,
            phase: Phase::FirstHeader,
            handshake,
            peer: Tuning { frame_bytes_max: u32::MAX, channel_max: 0, idle_timeout_ms: 0 },
            output: Output::default(),
            is_closed: false,
            unreported: None,
            pulse: heartbeat::Pulse::default(),
            sessions: Slab::new(),
            channels: HashMap::new(),
            links: Slab::new(),
            partial_bytes: 0,
        }
    }

    /// Consumes whole frames from the front of `input` until one of them makes an event.
    ///
    /// `None` means that what is left is less than a frame, or that the engine [`Self::is_paused`];
    /// pass those bytes again. An error ends the connection, and is already queued for the peer.
    #[inline(always)]
    pub fn next_event<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Event<'a>>, Error> {
        self.quick_event(input).map_or_else(|| self.any_event(input), |event| Ok(Some(event)))
    }

    #[inline(never)]
    fn any_event<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Event<'a>>, Error> {
        loop {
            let length = input.len();
            let step = match self.phase {
                Phase::Opened => self.step(input),
                Phase::Finished => {
                    *input = &[];
                    return self.unreported.take().map_or(Ok(None), |error| Err(*error));
                }
                _ => self.step_unopened(input),
            };
            match step {
                Ok(None) if input.len() < length => {}
                Ok(None) => {
                    self.pulse.note_leftover(length);
                    return Ok(None);
                }
                Ok(event) => return Ok(event),
                Err(fault) => return Err(self.fail(fault)),
            }
        }
    }

    /// How long `input`, which `next_event` left over, must grow before it holds a whole frame.
    pub fn bytes_wanted(&self, input: &[u8]) -> usize {
        match input.first_chunk() {
            Some(size) if !self.phase.awaits_header() && !self.is_paused() => {
                (u32::from_be_bytes(*size).min(self.frame_bytes_max()) as usize)
                    .max(FRAME_HEADER_BYTES)
            }
            _ => FRAME_HEADER_BYTES,
        }
    }

    /// The bytes that wait to be sent.
    #[inline]
    pub fn output_len(&self) -> usize {
        self.output.len()
    }

    /// Moves all the waiting output to the end of `slices`, none of them empty. Drop them once they
    /// are sent, so that their memory is used again.
    pub fn take_output(&mut self, slices: &mut Vec<Bytes>) {
        self.output.take(slices);
    }

    /// Whether we have closed the connection, though the peer may not have answered yet.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Whether nothing is left to do but send the output and drop the socket.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.is_closed && self.phase == Phase::Finished
    }

    /// Handles one frame of an open connection, if `input` holds one.
    #[inline(always)]
    fn step<'a>(&mut self, input: &mut &'a [u8]) -> Step<'a> {
        let Some((channel, body)) = self.take_frame(input, AMQP_FRAME)? else { return Ok(None) };
        if body.is_empty() {
            return Ok(None);
        }
        let mut reader = Reader::new(body);
        let (performative, list) = reader.described()?;
        let fields = list.list()?;
        if performative == descriptor::CLOSE {
            return self.on_close(fields);
        }
        if self.is_closed {
            return Ok(None);
        }
        if performative == descriptor::BEGIN {
            return self.on_begin(channel, fields);
        }
        let Some(&session) = self.channels.get(&channel) else {
            let description = format!("channel {channel} has no session");
            return Err(Fault::new(condition::ILLEGAL_STATE, description));
        };
        match performative {
            descriptor::END => self.on_end(channel, session, fields),
            _ if self.sessions[session.index()].is_ended => Ok(None),
            descriptor::TRANSFER => self.on_transfer(session, fields, reader.rest()),
            descriptor::DISPOSITION => Self::on_disposition(session, fields),
            _ => self.on_link_control(session, performative, fields),
        }
    }

    fn on_link_control(
        &mut self,
        id: SessionId,
        performative: u64,
        fields: Items,
    ) -> Step<'static> {
        match performative {
            descriptor::FLOW => self.on_flow(id, fields),
            descriptor::ATTACH => self.on_attach(id, fields),
            descriptor::DETACH => self.on_detach(id, fields),
            _ => Err(unexpected(performative, "on an open connection")),
        }
    }

    /// Splits off the channel and body of the first frame, if all of it is there.
    #[inline(always)]
    fn take_frame<'a>(
        &mut self,
        input: &mut &'a [u8],
        expected_kind: u8,
    ) -> Result<Option<(u16, &'a [u8])>, Fault> {
        let Some(&[a, b, c, d, offset, kind, high, low]) = input.first_chunk() else {
            return Ok(None);
        };
        let (size, offset) = (u32::from_be_bytes([a, b, c, d]), 4 * u32::from(offset));
        if size > self.frame_bytes_max() || offset < 8 || offset > size || kind != expected_kind {
            return Err(self.bad_frame(size, offset, kind));
        }
        let Some((frame, rest)) = input.split_at_checked(size as usize) else { return Ok(None) };
        *input = rest;
        self.pulse.has_heard = true;
        Ok(Some((u16::from_be_bytes([high, low]), &frame[offset as usize..])))
    }

    #[cold]
    fn bad_frame(&self, size: u32, offset: u32, kind: u8) -> Fault {
        let size_max = self.frame_bytes_max();
        let description = if size > size_max {
            format!("a frame of {size} bytes is over the limit of {size_max}")
        } else if offset < 8 || offset > size {
            format!("a frame of {size} bytes cannot have its body at offset {offset}")
        } else {
            format!("a frame of type {kind} is not expected here")
        };
        Fault::new(condition::FRAMING_ERROR, description)
    }

    #[inline(always)]
    fn frame_bytes_max(&self) -> u32 {
        match self.phase {
            Phase::Opened => self.limits.frame_bytes_max,
            _ => HANDSHAKE_FRAME_BYTES_MAX,
        }
    }

    /// Closes the connection for good, and returns the reason.
    #[cold]
    fn fail(&mut self, fault: Fault) -> Error {
        let error = match fault {
            Fault::Malformed(cause) => {
                Error::new(condition::DECODE_ERROR, format!("a frame is malformed: {cause}"))
            }
            Fault::Other(error) => *error,
        };
        self.close(Some(error.clone()));
        self.phase = Phase::Finished;
        error
    }

    /// Queues a frame without a payload. One that the peer could not take ends the connection.
    #[inline]
    fn write(&mut self, channel: u16, performative: impl FnOnce(&mut BytesMut)) {
        self.write_frame(AMQP_FRAME, channel, performative);
    }

    fn write_sasl(&mut self, performative: impl FnOnce(&mut BytesMut)) {
        self.write_frame(SASL_FRAME, 0, performative);
    }

    #[inline]
    fn write_frame(&mut self, kind: u8, channel: u16, performative: impl FnOnce(&mut BytesMut)) {
        if self.is_closed {
            return;
        }
        let written = self.output.frame(kind, channel, self.peer_frame_bytes_max(), |out| {
            performative(out);
            0
        });
        if let Err(size) = written {
            self.fail_to_write(size);
        }
    }

    #[cold]
    fn fail_to_write(&mut self, size: usize) {
        let size_max = self.peer.frame_bytes_max;
        let description = format!("a frame of {size} bytes is over the max-frame-size, {size_max}");
        let error = self.fail(Fault::new(condition::FRAME_SIZE_TOO_SMALL, description));
        self.unreported = Some(Box::new(error));
    }

    #[inline(always)]
    fn peer_frame_bytes_max(&self) -> usize {
        self.peer.frame_bytes_max as usize
    }

    /// Why a name that the peer sent is refused, if it is.
    fn check_name(&self, what: &str, name: &str) -> Option<Error> {
        let (length, length_max) = (name.len(), self.limits.name_bytes_max);
        (length > length_max).then(|| {
            let description = format!("{what} of {length} bytes is over the limit of {length_max}");
            Error::new(condition::INVALID_FIELD, description)
        })
    }
}

#[cold]
fn unexpected(performative: u64, when: &str) -> Fault {
    let description = format!("performative {performative:#x} is not expected {when}");
    Fault::new(condition::ILLEGAL_STATE, description)
}

#[cfg(test)]
mod tests;
