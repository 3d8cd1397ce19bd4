//! A destination as a sender sees it: its place, and the limit that a message must pass to enter.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::Refusal;
use super::directory::Place;
use super::work::{Order, Sender, Work};
use crate::amqp::message::Summary;
use crate::config::{Config, WhenFull};

pub struct Outlet {
    pub place: Arc<Place>,
    /// `None` also if the destination makes room by dropping its oldest messages.
    limit: Option<Limit>,
    order: Order,
}

struct Limit {
    messages: u64,
    bytes: u64,
    blocks: bool,
}

/// What a full destination with the `block` policy does to a send.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Blocking {
    /// Takes it, since its link had credit.
    ByCredit,
    /// Rejects it, since there is no link whose credit is for this destination alone.
    Impossible,
}

impl Outlet {
    pub fn new(place: Arc<Place>, config: &Config) -> Self {
        let policy = config.policy(&place.address);
        let limited = policy.max_messages.or(policy.max_bytes).is_some()
            && policy.when_full != WhenFull::DropOldest;
        let [messages, bytes] =
            [policy.max_messages, policy.max_bytes].map(|max| max.unwrap_or(u64::MAX));
        let needs_arrival_order = policy.when_full == WhenFull::DropOldest
            || policy.duplicate_window > 0
            || policy.last_value_key.is_some();
        Self {
            place,
            order: if needs_arrival_order { Order::Arrival } else { Order::WithinPriority },
            limit: limited.then_some(Limit {
                messages,
                bytes,
                blocks: policy.when_full == WhenFull::Block,
            }),
        }
    }

    /// Whether it takes another message.
    #[inline]
    pub fn check(&self, blocking: Blocking) -> Result<(), Refusal> {
        let place = &*self.place;
        if place.owner.is_some() && place.deleted.load(Acquire) {
            return Err(Refusal::not_found(format!(
                "the temporary destination {} no longer exists",
                place.address.name
            )));
        }
        let Some(limit) =
            self.limit.as_ref().filter(|limit| !limit.blocks || blocking == Blocking::Impossible)
        else {
            return Ok(());
        };
        let full = |key, max| {
            Err(Refusal::limit(format!("{} is full: it has its {key} of {max}", place.address)))
        };
        if place.incoming.load(Relaxed) + place.depth.load(Relaxed) >= limit.messages {
            full("max_messages", limit.messages)
        } else if place.incoming_bytes.load(Relaxed) + place.bytes.load(Relaxed) >= limit.bytes {
            full("max_bytes", limit.bytes)
        } else {
            Ok(())
        }
    }

    #[inline(always)]
    pub fn publish(&self, work: &mut Work, sender: Sender, message: &[u8], summary: &Summary) {
        let publish = work.publish(&self.place, self.order, sender, message, summary);
        if self.limit.is_some() {
            publish.admit(message.len() as u64);
        }
    }

    /// How many more messages of this size it takes, if it blocks when full.
    pub fn room(&self, message_bytes: u64) -> Option<u64> {
        let limit = self.limit.as_ref().filter(|limit| limit.blocks)?;
        let by_bytes = limit
            .bytes
            .saturating_sub(self.place.bytes.load(Relaxed))
            .div_ceil(message_bytes.max(1));
        Some(by_bytes.min(limit.messages.saturating_sub(self.place.depth.load(Relaxed))))
    }
}
