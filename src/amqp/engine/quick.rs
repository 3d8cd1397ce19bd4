//! A short cut for the two frames that carry nearly all traffic: a whole message outside a
//! transaction, and a settled `accepted`.
//!
//! It takes a frame only if nothing about it is unusual, and otherwise changes nothing, so that the
//! general path alone decides what is an error. Both give the same event for a frame that both take.

use super::{Engine, Event, LinkId, Phase, SessionId, link::End};
use crate::amqp::codec::{code::*, descriptor};
use crate::amqp::output::AMQP_FRAME;
use crate::amqp::{DeliveryState, Role};

const TRANSFER: u8 = descriptor::TRANSFER as u8;
const DISPOSITION: u8 = descriptor::DISPOSITION as u8;
const ACCEPTED: u8 = descriptor::ACCEPTED as u8;

impl Engine {
    /// The next event, if it is one of the two. Handled apart from those of [`Self::next_event`], it stays in registers.
    #[inline(always)]
    pub fn quick_event<'a>(&mut self, input: &mut &'a [u8]) -> Option<Event<'a>> {
        let size = u32::from_be_bytes(*input.first_chunk()?);
        let (frame, rest) = input.split_at_checked(size as usize)?;
        let [_, _, _, _, 2, AMQP_FRAME, high, low, DESCRIBED, ULONG8, performative, body @ ..] =
            frame
        else {
            return None;
        };
        if self.phase != Phase::Opened || self.is_closed || size > self.limits.frame_bytes_max {
            return None;
        }
        let session = self.live_session(u16::from_be_bytes([*high, *low]))?;
        let (count, fields, payload) = list(body)?;
        let event = match *performative {
            TRANSFER => self.quick_transfer(session, count, fields, payload)?,
            DISPOSITION => quick_disposition(session, count, fields)?,
            _ => return None,
        };
        self.pulse.has_heard = true;
        *input = rest;
        Some(event)
    }

    /// Both ends usually hand out the lowest free number, so the peer's is tried as ours first.
    #[inline(always)]
    fn live_session(&self, channel: u16) -> Option<SessionId> {
        let id = match self.sessions.get(channel.into()) {
            Some(session) if session.peer_channel == Some(channel) => SessionId(channel),
            _ => *self.channels.get(&channel)?,
        };
        (!self.sessions.get(id.index())?.is_ended).then_some(id)
    }

    #[inline(always)]
    fn quick_transfer<'a>(
        &mut self,
        session_id: SessionId,
        count: usize,
        fields: &[u8],
        payload: &'a [u8],
    ) -> Option<Event<'a>> {
        let (handle, fields) = uint(fields)?;
        let (delivery_id, fields) = uint(fields)?;
        let [BINARY8, tag_length, fields @ ..] = fields else { return None };
        let [UINT0 | NULL, flags @ ..] = fields.get(usize::from(*tag_length)..)? else {
            return None;
        };
        let (settled, unset) = match flags {
            [TRUE, unset @ ..] => (true, unset),
            unset => (false, unset),
        };
        // The rcv-settle-mode and the state, which are not flags, cannot be false.
        let has_no_state =
            matches!(flags, [] | [_] | [_, _] | [_, _, NULL] | [_, _, NULL, NULL, ..]);
        if count != 4 + flags.len() || !are_unset(unset) || !has_no_state {
            return None;
        }
        let session = self.sessions.get_mut(session_id.index())?;
        let is_it = |id: &&LinkId| {
            let link = self.links.get(id.index());
            link.is_some_and(|link| link.theirs == End::Attached && link.peer_handle == handle)
        };
        let id = match session.handles.get(handle as usize).filter(is_it) {
            Some(id) => *id,
            None => *session.peer_handles.get(&handle)?,
        };
        let link = self.links.get_mut(id.index())?;
        if link.ours != End::Attached
            || link.allowance == 0
            || link.partial.is_some()
            || payload.len() as u64 > link.message_bytes_max
            || session.incoming_window <= self.limits.session_window / 2 + 1
        {
            return None;
        }
        session.count_incoming_frame();
        link.count_incoming_delivery();
        let (session, payload) = (session_id, payload.into());
        Some(Event::Transfer { session, link: id, delivery_id, settled, txn: None, payload })
    }
}

#[inline(always)]
fn quick_disposition(session: SessionId, count: usize, fields: &[u8]) -> Option<Event<'static>> {
    let [TRUE, fields @ ..] = fields else { return None };
    let (first, fields) = uint(fields)?;
    let (last, fields) = match fields {
        [NULL, fields @ ..] => (first, fields),
        _ => uint(fields)?,
    };
    let [TRUE, DESCRIBED, ULONG8, ACCEPTED, LIST0, ..] = fields else { return None };
    let (role, state) = (Role::Receiver, Some(DeliveryState::ACCEPTED));
    (count >= 5).then_some(Event::Disposition { session, role, first, last, settled: true, state })
}

/// The count and the fields of the list that `bytes` starts with, and what follows it.
#[inline(always)]
fn list(bytes: &[u8]) -> Option<(usize, &[u8], &[u8])> {
    let (count, length, bytes) = match *bytes {
        [LIST8, size, count, ref bytes @ ..] => (count, usize::from(size).checked_sub(1)?, bytes),
        [LIST32, 0, 0, 0, size, 0, 0, 0, count, ref bytes @ ..] => {
            (count, usize::from(size).checked_sub(4)?, bytes)
        }
        _ => return None,
    };
    let (fields, rest) = bytes.split_at_checked(length)?;
    Some((count.into(), fields, rest))
}

#[inline(always)]
fn uint(bytes: &[u8]) -> Option<(u32, &[u8])> {
    match *bytes {
        [UINT, a, b, c, d, ref rest @ ..] => Some((u32::from_be_bytes([a, b, c, d]), rest)),
        [UINT0, ref rest @ ..] => Some((0, rest)),
        [UINT8, low, ref rest @ ..] => Some((low.into(), rest)),
        _ => None,
    }
}

#[inline(always)]
fn are_unset(fields: &[u8]) -> bool {
    fields.iter().fold(true, |all, code| all & matches!(*code, NULL | FALSE))
}
