//! Sends and acknowledgements that take effect together or not at all.
//!
//! A burst of plain sends, a client's transaction, a routed message and a move to the dead-letter
//! queue are all a [`Work`]. It is split into a [`Part`] per store. Parts on several stores form a
//! joint commit: each store logs its part with a ticket from every party, and the commit stands if
//! and only if every party's log has its ticket. That takes one sync, on all cores at once.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::directory::Place;
use super::mail::{BacklogId, Command, Mail, Reply};
use super::seqset::Ranges;
use super::{ConnectionId, Shared, StoreId};
use crate::amqp::message::Summary;
use crate::log::{Bundle, Traits};

/// Who sent a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sender {
    /// `None` if the broker did.
    pub connection: Option<ConnectionId>,
    /// A hash of the client ID. For a moved message: the one subscription that is to get it, or 0.
    pub client: u64,
    /// Whether the message comes from another destination of this broker.
    pub moved: bool,
}

impl Sender {
    pub const MOVER: Self = Self { connection: None, client: 0, moved: true };
}

/// Which order of one work's messages their sequence numbers must keep.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Arrival,
    /// All that delivery needs. Each priority gets its own records, and so is delivered in ranges.
    WithinPriority,
}

/// A place's id, and the priority if that has its own records.
type Lane = (u64, u8);

/// Messages for one destination.
pub struct Publish {
    pub place: Arc<Place>,
    lane: Lane,
    pub bundle: Bundle,
    /// What the sender asked for.
    pub persistent: bool,
    /// What the store makes of that, each time that it tries to start the part.
    pub durable: bool,
    pub sender: Sender,
    pub admitted: Option<Admitted>,
}

/// Counts messages in [`Place::incoming`] until it is dropped.
pub struct Admitted {
    place: Arc<Place>,
    messages: u64,
    bytes: u64,
}

impl Drop for Admitted {
    fn drop(&mut self) {
        self.place.incoming.fetch_sub(self.messages, Relaxed);
        self.place.incoming_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

/// Each party's store and ticket.
pub type Parties = SmallVec<[(StoreId, u64); 2]>;

/// One store's share of a [`Work`].
pub struct Part {
    pub publishes: SmallVec<[Publish; 1]>,
    /// Of messages that are enlisted. If the part fails, the store puts them back.
    pub acks: Vec<(BacklogId, Ranges)>,
    /// Empty unless the commit is joint.
    pub parties: Parties,
    /// Whether it must not be refused, because other stores take their parts without a vote.
    pub in_memory: bool,
    pub reply: Reply,
}

#[derive(Default)]
pub struct Work {
    publishes: SmallVec<[Publish; 1]>,
    /// By lane, its latest entry in `publishes`. The very last entry may be missing.
    latest: HashMap<Lane, usize>,
    acks: Vec<(BacklogId, Ranges)>,
    bytes: usize,
    /// How many bytes of messages for the same place are likely to follow, to size its buffer.
    pub expected_bytes: usize,
}

impl Work {
    pub fn is_empty(&self) -> bool {
        self.publishes.is_empty() && self.acks.is_empty()
    }

    /// About the memory that it holds.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds a message, less its delivery annotations, which are for this hop alone.
    #[inline(always)]
    pub fn publish(
        &mut self,
        place: &Arc<Place>,
        order: Order,
        sender: Sender,
        message: &[u8],
        summary: &Summary,
    ) -> &mut Publish {
        let fits = |open: &Publish| {
            open.persistent == summary.durable
                && open.sender == sender
                && open.bundle.has_room(message.len())
        };
        let lane = (place.id, if order == Order::Arrival { u8::MAX } else { summary.priority });
        let at = match self.publishes.last() {
            Some(last) if last.lane == lane => Some(self.publishes.len() - 1),
            _ => self.latest.get(&lane).copied(),
        };
        let at = at
            .filter(|&at| fits(&self.publishes[at]))
            .unwrap_or_else(|| self.open(place, lane, sender, summary.durable, message.len()));
        let expires = summary.ttl.is_some() || summary.absolute_expiry.is_some();
        let traits = Traits::new(
            summary.priority,
            expires,
            summary.delivery_time.is_some(),
            summary.grouped,
        );
        let skipped = if summary.delivery_annotations.is_empty() {
            0..0
        } else {
            summary.delivery_annotations.clone()
        };
        self.bytes += message.len() + 8;
        let publish = &mut self.publishes[at];
        publish.bundle.push(&message[..skipped.start], &message[skipped.end..], traits);
        publish
    }

    fn open(
        &mut self,
        place: &Arc<Place>,
        lane: Lane,
        sender: Sender,
        durable: bool,
        bytes: usize,
    ) -> usize {
        let at = self.publishes.len();
        let other = self.publishes.last().filter(|last| last.lane != lane);
        if let Some(last) = other {
            self.latest.insert(last.lane, at - 1);
        }
        // The rest of the input is taken to be alike, and spread evenly over the lanes seen so far.
        let count = self.expected_bytes / (bytes + 16) / (self.latest.len() + 1);
        let bundle = Bundle::for_messages(count + 1, bytes);
        self.publishes.push(Publish {
            place: place.clone(),
            lane,
            bundle,
            persistent: durable,
            durable,
            sender,
            admitted: None,
        });
        self.bytes += size_of::<Publish>() + 64;
        at
    }

    /// Keeps later messages out of earlier records, as must be done if a place's [`Order`] may change.
    pub fn close_records(&mut self) {
        self.latest.clear();
    }

    /// Adds the acknowledgement of messages that their store knows to be enlisted.
    pub fn acknowledge(&mut self, backlog: BacklogId, seqs: Range<u64>) {
        let at = self.acks.iter().rposition(|(other, _)| *other == backlog).unwrap_or_else(|| {
            self.acks.push((backlog, Ranges::new()));
            self.acks.len() - 1
        });
        match self.acks[at].1.last_mut() {
            Some(last) if last.end == seqs.start => last.end = seqs.end,
            _ => self.acks[at].1.push(seqs),
        }
    }

    /// Drops the sends, and returns the acknowledgements.
    pub fn abandon(self) -> Vec<(BacklogId, Ranges)> {
        self.acks
    }

    /// Sends each store its part. Each answers `reply` once; returns how many will.
    pub fn submit(self, reply: &Reply, shared: &Shared, mail: &mut Mail) -> usize {
        let durable = !self.acks.is_empty() || self.publishes.iter().any(|publish| publish.durable);
        let mut parts: SmallVec<[(StoreId, Box<Part>); 2]> = SmallVec::new();
        let index = |parts: &mut SmallVec<[(StoreId, Box<Part>); 2]>, store| {
            parts.iter().position(|part| part.0 == store).unwrap_or_else(|| {
                let part = Part {
                    publishes: SmallVec::new(),
                    acks: Vec::new(),
                    parties: Parties::new(),
                    in_memory: false,
                    reply: reply.clone(),
                };
                parts.push((store, Box::new(part)));
                parts.len() - 1
            })
        };
        for publish in self.publishes {
            let at = index(&mut parts, publish.place.store);
            parts[at].1.publishes.push(publish);
        }
        for ack in self.acks {
            let at = index(&mut parts, ack.0.store);
            parts[at].1.acks.push(ack);
        }
        // Non-persistent sends that only touch memory cannot fail apart. Those that spill can.
        let joint = parts.len() > 1 && (durable || shared.spilling.load(Relaxed) > 0);
        let parties: Parties = parts
            .iter()
            .filter(|_| joint)
            .map(|&(store, _)| (store, shared.take_ticket(store)))
            .collect();
        let count = parts.len();
        for (store, mut part) in parts {
            part.parties = parties.clone();
            part.in_memory = count > 1 && !joint;
            mail.command(store, Command::Commit(part));
        }
        count
    }
}

impl Publish {
    /// Counts the message just added against its destination's limit.
    pub fn admit(&mut self, bytes: u64) {
        self.place.incoming_bytes.fetch_add(bytes, Relaxed);
        self.place.incoming.fetch_add(1, Relaxed);
        let admitted = self.admitted.get_or_insert_with(|| Admitted {
            place: self.place.clone(),
            messages: 0,
            bytes: 0,
        });
        (admitted.messages, admitted.bytes) = (admitted.messages + 1, admitted.bytes + bytes);
    }
}
