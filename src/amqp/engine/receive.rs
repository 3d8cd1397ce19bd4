//! Incoming deliveries, and the dispositions that settle deliveries in either direction.

use std::borrow::Cow;

use super::{Engine, Event, LinkId, SessionId, Step, link::End};
use crate::amqp::codec::{DecodeError, Items, Writer, descriptor};
use crate::amqp::performative::{Disposition, Transfer};
use crate::amqp::{DeliveryState, Role, TxnId, condition};

/// A delivery whose last frame has not arrived.
#[derive(Debug)]
pub(super) struct Partial {
    delivery_id: u32,
    settled: bool,
    txn: Option<TxnId>,
    payload: Vec<u8>,
}

impl Engine {
    /// Settles the deliveries from `first` to `last` that we, in `role`, received or sent.
    #[inline]
    pub fn settle(
        &mut self,
        id: SessionId,
        role: Role,
        first: u32,
        last: u32,
        state: &DeliveryState,
    ) {
        if first <= last && last < u32::MAX {
            return self.write_disposition(id, role, first, last, state);
        }
        // Proton-J and go-amqp mishandle a range that reaches or crosses the largest id.
        if first < u32::MAX {
            self.write_disposition(id, role, first, u32::MAX - 1, state);
        }
        self.write_disposition(id, role, u32::MAX, u32::MAX, state);
        if last < u32::MAX {
            self.write_disposition(id, role, 0, last, state);
        }
    }

    /// Whether a delivery on this link has started and not finished.
    pub fn is_receiving(&self, id: LinkId) -> bool {
        self.links[id.index()].partial.is_some()
    }

    fn write_disposition(
        &mut self,
        id: SessionId,
        role: Role,
        first: u32,
        last: u32,
        state: &DeliveryState,
    ) {
        let frame_bytes_max = self.peer_frame_bytes_max();
        self.write_on(id, |out| {
            out.composite(descriptor::DISPOSITION, |out| {
                out.boolean(role == Role::Receiver);
                out.uint(first);
                out.uint(last);
                out.boolean(true);
                state.write(out, frame_bytes_max);
                5
            });
        });
    }

    #[inline(always)]
    pub(super) fn on_disposition(session: SessionId, fields: Items) -> Step<'static> {
        let Disposition { role, first, last, settled, state } = Disposition::read(fields)?;
        Ok(Some(Event::Disposition { session, role, first, last, settled, state }))
    }

    #[inline(always)]
    pub(super) fn on_transfer<'a>(
        &mut self,
        session_id: SessionId,
        fields: Items,
        payload: &'a [u8],
    ) -> Step<'a> {
        let transfer = Transfer::read(fields)?;
        let session = &mut self.sessions[session_id.index()];
        let link_id = session.peer_handles.get(&transfer.handle).copied();
        session.count_incoming_frame();
        if session.incoming_window <= self.limits.session_window / 2 {
            self.write_flow(session_id, None);
        }
        let Some(id) = link_id else { return self.fail_unattached(session_id, transfer.handle) };
        let link = &mut self.links[id.index()];
        if link.ours == End::Detached {
            return Ok(None);
        }
        if link.partial.is_some() {
            return self.on_fragment(id, transfer, payload);
        }
        if link.allowance == 0 || transfer.message_format != 0 {
            return self.refuse_transfer(id, transfer.message_format);
        }
        link.count_incoming_delivery();
        let Transfer { settled, txn, .. } = transfer;
        let delivery_id = transfer.delivery_id.ok_or(DecodeError::Missing("delivery-id"))?;
        if transfer.more || transfer.aborted || payload.len() as u64 > link.message_bytes_max {
            link.partial = Some(Box::new(Partial { delivery_id, settled, txn, payload: vec![] }));
            return self.on_fragment(id, transfer, payload);
        }
        let payload = Cow::Borrowed(payload);
        Ok(Some(Event::Transfer {
            session: session_id,
            link: id,
            delivery_id,
            settled,
            txn,
            payload,
        }))
    }

    #[cold]
    fn refuse_transfer(&mut self, id: LinkId, message_format: u32) -> Step<'static> {
        let (condition, description) = match self.links[id.index()].role {
            Role::Sender => (condition::NOT_ALLOWED, "the link's receiver sent a transfer".into()),
            Role::Receiver if message_format != 0 => (
                condition::NOT_IMPLEMENTED,
                format!("message format {message_format:#x} is unknown"),
            ),
            Role::Receiver => {
                (condition::TRANSFER_LIMIT_EXCEEDED, "a message was sent without credit".into())
            }
        };
        self.fail_link(id, condition, description)
    }

    /// Adds a frame to the link's unfinished delivery.
    fn on_fragment(&mut self, id: LinkId, transfer: Transfer, fragment: &[u8]) -> Step<'static> {
        let Some(mut partial) = self.drop_partial(id) else { return Ok(None) };
        if transfer.aborted {
            return Ok(Some(Event::Aborted { link: id }));
        }
        let link = &mut self.links[id.index()];
        let length = partial.payload.len() + fragment.len();
        if transfer.delivery_id.is_some_and(|other| other != partial.delivery_id) {
            let description = format!("delivery {} was left unfinished", partial.delivery_id);
            return self.fail_link(id, condition::ILLEGAL_STATE, description);
        }
        if length as u64 > link.message_bytes_max {
            let description =
                format!("a message is over the limit of {} bytes", link.message_bytes_max);
            return self.fail_link(id, condition::MESSAGE_SIZE_EXCEEDED, description);
        }
        if self.partial_bytes + length > self.limits.partial_bytes_max {
            let bytes_max = self.limits.partial_bytes_max;
            let description =
                format!("unfinished messages are over the limit of {bytes_max} bytes");
            return self.fail_link(id, condition::RESOURCE_LIMIT_EXCEEDED, description);
        }
        partial.payload.extend_from_slice(fragment);
        partial.settled |= transfer.settled;
        partial.txn = partial.txn.or(transfer.txn);
        if transfer.more {
            self.partial_bytes += length;
            link.partial = Some(partial);
            return Ok(None);
        }
        let Partial { delivery_id, settled, txn, payload } = *partial;
        let (session, payload) = (link.session, Cow::Owned(payload));
        Ok(Some(Event::Transfer { session, link: id, delivery_id, settled, txn, payload }))
    }

    /// Takes the link's unfinished delivery away from it, and out of the connection's count.
    pub(super) fn drop_partial(&mut self, id: LinkId) -> Option<Box<Partial>> {
        let partial = self.links[id.index()].partial.take()?;
        self.partial_bytes -= partial.payload.len();
        Some(partial)
    }
}
