//! Outgoing deliveries: split by the peer's frame size, and held back by its session window.
//!
//! Delivery ids are consecutive from zero on each session, and a delivery's tag is its id.

use std::ops::Range;

use bytes::Bytes;

use super::{Engine, LinkId, Phase, SessionId, link::End};
use crate::amqp::codec::{Writer, descriptor};
use crate::amqp::output::{AMQP_FRAME, FRAME_HEADER_BYTES};
use crate::amqp::{DeliveryState, Role};

/// The length of [`plain_transfer`].
const PLAIN_TRANSFER_BYTES: usize = 32;

/// What is left to send of a delivery.
#[derive(Debug)]
pub(super) struct Held {
    link: LinkId,
    delivery: Delivery,
    state: Option<DeliveryState>,
    head: Vec<u8>,
    body: Bytes,
}

#[derive(Clone, Copy, Debug)]
struct Delivery {
    session: SessionId,
    handle: u32,
    id: u32,
    settled: bool,
}

impl Engine {
    /// Whether this link has credit and its session's window is open.
    #[inline]
    pub fn can_send(&self, id: LinkId) -> bool {
        let link = &self.links[id.index()];
        let session = &self.sessions[link.session.index()];
        link.credit > 0
            && (link.role, link.ours) == (Role::Sender, End::Attached)
            && session.remote_incoming_window > 0
            && !session.has_peer_ended
            && self.phase == Phase::Opened
            && !self.is_closed
    }

    /// Sends `head` followed by `owner[body]` as one message, and returns its delivery id.
    ///
    /// A large body is not copied: the output refers to `owner`. Frames that the session's window
    /// does not allow yet are held back, without bound, so ask [`Self::can_send`] first.
    ///
    /// # Panics
    /// If the link is not an accepted sender with [`Self::credit`].
    #[inline]
    pub fn send(
        &mut self,
        id: LinkId,
        settled: bool,
        state: Option<&DeliveryState>,
        head: &[u8],
        owner: &Bytes,
        body: Range<usize>,
    ) -> u32 {
        let link = &mut self.links[id.index()];
        let is_sender = (link.role, link.ours) == (Role::Sender, End::Attached);
        assert!(is_sender && link.credit > 0, "a message was sent on a link without credit");
        link.credit -= 1;
        link.delivery_count = link.delivery_count.wrapping_add(1);
        let session = &mut self.sessions[link.session.index()];
        let (handle, delivery_id) = (link.handle, session.next_delivery_id);
        session.next_delivery_id = delivery_id.wrapping_add(1);
        let delivery = Delivery { session: link.session, handle, id: delivery_id, settled };
        let size = PLAIN_TRANSFER_BYTES + head.len() + body.len();
        let fits = size <= self.peer.frame_bytes_max as usize && session.remote_incoming_window > 0;
        if fits && state.is_none() && !self.is_closed {
            session.remote_incoming_window -= 1;
            session.next_outgoing_id = session.next_outgoing_id.wrapping_add(1);
            self.output.room(PLAIN_TRANSFER_BYTES).raw(&plain_transfer(size as u32, delivery));
            self.output.payload(head, owner, body);
        } else {
            self.send_or_hold(id, delivery, state, head, owner, body);
        }
        delivery_id
    }

    fn send_or_hold(
        &mut self,
        link: LinkId,
        delivery: Delivery,
        state: Option<&DeliveryState>,
        mut head: &[u8],
        owner: &Bytes,
        mut body: Range<usize>,
    ) {
        let index = delivery.session.index();
        if self.is_closed
            || self.sessions[index].is_ended
            || self.write_transfers(delivery, state, &mut head, owner, &mut body)
        {
            return;
        }
        let (state, head, body) = (state.cloned(), head.to_vec(), owner.slice(body));
        self.sessions[index].held.push_back(Held { link, delivery, state, head, body });
        self.links[link.index()].held_count += 1;
    }

    /// Sends as much of what is held back as the session's window now allows.
    pub(super) fn release_held(&mut self, session: SessionId) {
        while let Some(mut held) = self.sessions[session.index()].held.pop_front() {
            let (mut head, mut body) = (&held.head[..], 0..held.body.len());
            let state = held.state.as_ref();
            if !self.write_transfers(held.delivery, state, &mut head, &held.body, &mut body) {
                held.head.drain(..held.head.len() - head.len());
                held.body = held.body.slice(body);
                return self.sessions[session.index()].held.push_front(held);
            }
            self.links[held.link.index()].held_count -= 1;
            self.pay_owed(held.link);
        }
    }

    /// Writes frames from the front of `head` and `body` while the window is open, and returns
    /// whether the last one is written.
    fn write_transfers(
        &mut self,
        delivery: Delivery,
        state: Option<&DeliveryState>,
        head: &mut &[u8],
        owner: &Bytes,
        body: &mut Range<usize>,
    ) -> bool {
        let frame_bytes_max = self.peer_frame_bytes_max();
        let session = &mut self.sessions[delivery.session.index()];
        while session.remote_incoming_window > 0 && !self.is_closed {
            let left = head.len() + body.len();
            let mut taken = left;
            let written =
                self.output.frame(AMQP_FRAME, delivery.session.0, frame_bytes_max, |out| {
                    let start = out.len();
                    write_transfer(out, delivery, state, false);
                    let room =
                        frame_bytes_max.saturating_sub(FRAME_HEADER_BYTES + out.len() - start);
                    if left > room {
                        out.cut(start);
                        write_transfer(out, delivery, state, true);
                        taken = room.max(1);
                    }
                    taken
                });
            if let Err(size) = written {
                self.fail_to_write(size);
                return false;
            }
            let (from_head, rest) = head.split_at(taken.min(head.len()));
            let body_end = body.start + taken - from_head.len();
            self.output.payload(from_head, owner, body.start..body_end);
            (*head, body.start) = (rest, body_end);
            session.remote_incoming_window -= 1;
            session.next_outgoing_id = session.next_outgoing_id.wrapping_add(1);
            if taken == left {
                return true;
            }
        }
        false
    }
}

fn write_transfer(
    out: &mut impl Writer,
    delivery: Delivery,
    state: Option<&DeliveryState>,
    more: bool,
) {
    out.composite(descriptor::TRANSFER, |out| {
        out.uint(delivery.handle);
        out.uint(delivery.id);
        out.binary(&delivery.id.to_be_bytes());
        out.uint(0);
        out.boolean(delivery.settled);
        out.boolean(more);
        let Some(state) = state else { return 6 };
        out.null();
        state.write(out, 0);
        8
    });
}

/// The start of a frame that holds a whole delivery with no state. Its fixed layout spares the
/// usual delivery every branch of [`write_transfer`].
#[inline(always)]
#[rustfmt::skip]
fn plain_transfer(size: u32, delivery: Delivery) -> [u8; PLAIN_TRANSFER_BYTES] {
    let [s0, s1, s2, s3] = size.to_be_bytes();
    let [c0, c1] = delivery.session.0.to_be_bytes();
    let [h0, h1, h2, h3] = delivery.handle.to_be_bytes();
    let [d0, d1, d2, d3] = delivery.id.to_be_bytes();
    [
        s0, s1, s2, s3, 2, AMQP_FRAME, c0, c1,      // frame header
        0x00, 0x53, 0x14, 0xc0, 19, 5,              // transfer: a list of 19 bytes and 5 fields
        0x70, h0, h1, h2, h3,                       // handle
        0x70, d0, d1, d2, d3,                       // delivery-id
        0xa0, 4, d0, d1, d2, d3,                    // delivery-tag
        0x43,                                       // message-format 0
        if delivery.settled { 0x41 } else { 0x42 }, // settled
    ]
}
