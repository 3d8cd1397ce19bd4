//! Sessions: begin, end, and the windows that count transfer frames (section 2.5).
//!
//! A session's id is also our channel for it. It is freed once both ends have sent their end and
//! the caller has called `end`.

use std::collections::VecDeque;

use hashbrown::HashMap;
use slab::Slab;

use super::{Engine, Event, Fault, LinkId, Origin, Phase, SessionId, Step, send::Held};
use crate::amqp::codec::{Items, Writer, descriptor};
use crate::amqp::performative::{Begin, Flow, LinkFlow};
use crate::amqp::{Error, condition};

#[derive(Debug, Default)]
pub(super) struct Session {
    /// Whether the peer's begin has arrived.
    is_begun: bool,
    /// From the peer's begin until its end.
    pub peer_channel: Option<u16>,
    /// Whether we have sent our end.
    pub is_ended: bool,
    pub has_peer_ended: bool,
    /// Whether the caller has called `end`.
    is_released: bool,
    pub next_incoming_id: u32,
    pub incoming_window: u32,
    pub next_outgoing_id: u32,
    pub remote_incoming_window: u32,
    pub next_delivery_id: u32,
    /// Deliveries that wait for the peer's window. While there are any, that window is zero.
    pub held: VecDeque<Held>,
    pub peer_handle_max: u32,
    /// Links by our handle.
    pub handles: Slab<LinkId>,
    /// Links by the peer's handle.
    pub peer_handles: HashMap<u32, LinkId>,
    /// The links that we asked for and the peer has not answered, oldest first.
    pub unanswered: VecDeque<LinkId>,
}

impl Session {
    #[inline(always)]
    pub fn count_incoming_frame(&mut self) {
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
        self.incoming_window = self.incoming_window.saturating_sub(1);
    }
}

impl Engine {
    /// Begins a session on an open connection. Links may be attached to it at once.
    pub fn begin(&mut self) -> Result<SessionId, Error> {
        if self.phase != Phase::Opened || self.is_closed {
            return Err(Error::new(condition::ILLEGAL_STATE, "the connection is not open"));
        }
        self.add_session(None)
    }

    /// Ends a session, or answers [`Event::End`], and gives back its id and those of its links.
    /// Transfers that its window still holds back are dropped.
    pub fn end(&mut self, id: SessionId, error: Option<Error>) {
        self.write_end(id, error.as_ref());
        let session = &mut self.sessions[id.index()];
        session.is_released = true;
        session.peer_handles = HashMap::new();
        session.unanswered.clear();
        for (_, link) in std::mem::take(&mut session.handles) {
            self.drop_partial(link);
            self.links.remove(link.index());
        }
        if self.sessions[id.index()].has_peer_ended {
            self.sessions.remove(id.index());
        }
    }

    /// The links of a session that the caller has not given back.
    pub fn links(&self, id: SessionId) -> impl Iterator<Item = LinkId> + '_ {
        let links = self.sessions[id.index()].handles.iter().map(|(_, link)| *link);
        links.filter(|link| !self.links[link.index()].is_released)
    }

    /// The delivery id that the next `send` on this session will return.
    pub fn next_delivery_id(&self, id: SessionId) -> u32 {
        self.sessions[id.index()].next_delivery_id
    }

    fn add_session(&mut self, remote_channel: Option<u16>) -> Result<SessionId, Error> {
        let count_max = usize::from(self.limits.sessions_max);
        let count_max = count_max.min(usize::from(self.peer.channel_max) + 1);
        if self.sessions.vacant_key() >= count_max {
            let description = format!("a connection may have at most {count_max} sessions");
            return Err(Error::new(condition::RESOURCE_LIMIT_EXCEEDED, description));
        }
        let incoming_window = self.limits.session_window;
        let index = self.sessions.insert(Session {
            incoming_window,
            peer_handle_max: u32::MAX,
            ..Session::default()
        });
        let begin =
            Begin { remote_channel, next_outgoing_id: 0, incoming_window, handle_max: u32::MAX };
        self.write(index as u16, |out| begin.write(out));
        Ok(SessionId(index as u16))
    }

    pub(super) fn on_begin(&mut self, channel: u16, fields: Items) -> Step<'static> {
        let begin = Begin::read(fields)?;
        if self.channels.contains_key(&channel) {
            let description = format!("channel {channel} already has a session");
            return Err(Fault::new(condition::ILLEGAL_STATE, description));
        }
        let id = match begin.remote_channel {
            Some(ours) => SessionId(ours),
            None => self.add_session(Some(channel)).map_err(|error| Fault::Other(error.into()))?,
        };
        let Some(session) = self.sessions.get_mut(id.index()).filter(|s| !s.is_begun) else {
            let description = format!("a begin answers channel {}, which sent none", id.0);
            return Err(Fault::new(condition::ILLEGAL_STATE, description));
        };
        (session.is_begun, session.peer_channel) = (true, Some(channel));
        session.next_incoming_id = begin.next_outgoing_id;
        session.remote_incoming_window = begin.incoming_window;
        session.peer_handle_max = begin.handle_max;
        self.channels.insert(channel, id);
        Ok((!session.is_released).then_some(Event::Begin { session: id }))
    }

    pub(super) fn on_end(
        &mut self,
        channel: u16,
        id: SessionId,
        mut fields: Items,
    ) -> Step<'static> {
        let error = Error::read(fields.field()?)?;
        self.channels.remove(&channel);
        let session = &mut self.sessions[id.index()];
        (session.has_peer_ended, session.peer_channel) = (true, None);
        if session.is_released {
            self.sessions.remove(id.index());
            return Ok(Some(Event::Ended { session: id }));
        }
        Ok((!session.is_ended).then_some(Event::End { session: id, error, origin: Origin::Peer }))
    }

    /// Ends a session that the peer has misused.
    #[cold]
    pub(super) fn fail_session(
        &mut self,
        id: SessionId,
        condition: &str,
        description: String,
    ) -> Step<'static> {
        let error = Error::new(condition, description);
        self.write_end(id, Some(&error));
        Ok(Some(Event::End { session: id, error: Some(Box::new(error)), origin: Origin::Fault }))
    }

    #[cold]
    pub(super) fn fail_unattached(&mut self, id: SessionId, handle: u32) -> Step<'static> {
        self.fail_session(id, condition::UNATTACHED_HANDLE, format!("handle {handle} has no link"))
    }

    fn write_end(&mut self, id: SessionId, error: Option<&Error>) {
        let frame_bytes_max = self.peer_frame_bytes_max();
        self.write_on(id, |out| {
            out.composite(descriptor::END, |out| {
                Error::write(error, out, frame_bytes_max);
                1
            });
        });
        let session = &mut self.sessions[id.index()];
        session.is_ended = true;
        session.held.clear();
        session.remote_incoming_window = 0;
    }

    /// Queues a frame on a session, unless we have ended it.
    #[inline]
    pub(super) fn write_on(&mut self, id: SessionId, frame: impl FnOnce(&mut bytes::BytesMut)) {
        if !self.sessions[id.index()].is_ended {
            self.write(id.0, frame);
        }
    }

    /// Queues a flow, which always renews our incoming window.
    pub(super) fn write_flow(&mut self, id: SessionId, link: Option<LinkFlow>) {
        let session = &mut self.sessions[id.index()];
        session.incoming_window = self.limits.session_window;
        let flow = Flow {
            next_incoming_id: session.is_begun.then_some(session.next_incoming_id),
            incoming_window: session.incoming_window,
            next_outgoing_id: session.next_outgoing_id,
            link,
            echo: false,
        };
        self.write_on(id, |out| flow.write(out));
    }

    pub(super) fn on_flow(&mut self, id: SessionId, fields: Items) -> Step<'static> {
        let flow = Flow::read(fields)?;
        let session = &mut self.sessions[id.index()];
        let was_shut = session.remote_incoming_window == 0;
        let in_flight = session.next_outgoing_id.wrapping_sub(flow.next_incoming_id.unwrap_or(0));
        session.remote_incoming_window = flow.incoming_window.saturating_sub(in_flight);
        let mut link = None;
        if let Some(link_flow) = flow.link {
            let Some(&link_id) = session.peer_handles.get(&link_flow.handle) else {
                return self.fail_unattached(id, link_flow.handle);
            };
            link = self.on_link_flow(link_id, link_flow, flow.echo).then_some(link_id);
        } else if flow.echo {
            self.write_flow(id, None);
        }
        self.release_held(id);
        let window_opened = was_shut && self.sessions[id.index()].remote_incoming_window > 0;
        let event = Event::Flow { session: id, link, window_opened };
        Ok((window_opened || link.is_some()).then_some(event))
    }
}
