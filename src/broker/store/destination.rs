//! A queue or a topic: one stored copy of each message, and the backlogs that refer to it.
//!
//! A queue has one backlog and a topic one per subscription. [`Destination::admit`] is the only way
//! in, for new messages and for replayed ones alike.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::{HashMap, HashSet};
use slab::Slab;
use xxhash_rust::xxh3::xxh3_128;

use super::backlog::Backlog;
use super::dispatch::{Turn, expiry_of};
use super::index::{Index, Storage};
use super::lookup::Lookups;
use super::timers::Timers;
use crate::amqp::message::{DELIVERY_TIME, Scalar, View};
use crate::broker::directory::{NoLocal, Place};
use crate::broker::prefetch::GROUP;
use crate::broker::seqset::{ALL, SeqSet};
use crate::broker::{ConnectionId, Now};
use crate::config::{Kind, Policy, WhenFull};
use crate::log::{Mark, Messages, Position};
use crate::selector::SelectorIndex;

/// Times are rounded up to these, so that messages sent together share a timer.
const DELAY_GRAIN_MS: u64 = 4;
const EXPIRY_GRAIN_MS: u64 = 128;
/// An expired message that a consumer holds is looked at again after this long.
const EXPIRY_RECHECK_MS: u64 = 512;

pub struct Destination {
    /// Its number in the log, which no other destination of the store ever has.
    pub number: u64,
    pub place: Arc<Place>,
    pub policy: Policy,
    pub paused: bool,
    /// Of the note that made it.
    pub created: Mark,
    pub next_seq: u64,
    /// No message from here on is durable.
    pub durable_until: u64,
    /// Its last record in the log.
    pub tail: Position,
    /// How many of its records wait for a sync or a vote.
    pub pending: u32,
    pub index: Index,
    pub backlogs: Slab<Backlog>,
    pub durable_backlogs: usize,
    /// The backlogs that have something to dispatch.
    pub queued: VecDeque<usize>,
    pub delays: Timers,
    pub expiries: Timers,
    pub lookups: Lookups,
    pub keys: Option<Box<Keys>>,
    topic: Option<Box<Subscribers>>,
    pub received: u64,
    /// Messages for a topic that no subscription wanted.
    pub unwanted: u64,
    pub duplicates: u64,
    /// Whether it is on the store's list for a turn.
    pub listed: bool,
    pub wake_at: Option<u64>,
    /// Work done since its index was last trimmed.
    pub untrimmed: usize,
}

/// A topic's backlogs by slot.
#[derive(Default)]
struct Subscribers {
    by_id: HashMap<u64, usize>,
    plain: Vec<usize>,
    selecting: SelectorIndex,
    /// Messages and the slots that want them, between being matched and being added.
    matches: Vec<(u64, usize)>,
}

/// What a queue remembers of its messages' ids and keys, as 128-bit hashes.
#[derive(Default)]
pub struct Keys {
    /// Oldest first.
    pub recent_ids: VecDeque<u128>,
    pub seen: HashSet<u128>,
    pub last_values: HashMap<u128, u64>,
}

impl Destination {
    pub fn new(number: u64, place: Arc<Place>, policy: Policy) -> Self {
        let kind = place.address.kind;
        let mut destination = Self {
            number,
            policy,
            paused: false,
            created: 0,
            next_seq: 0,
            durable_until: 0,
            tail: Position::default(),
            pending: 0,
            index: Index::new(number),
            backlogs: Slab::new(),
            durable_backlogs: 0,
            queued: VecDeque::new(),
            delays: Timers::default(),
            expiries: Timers::default(),
            lookups: Lookups::default(),
            keys: None,
            topic: (kind == Kind::Topic).then(Box::default),
            received: 0,
            unwanted: 0,
            duplicates: 0,
            listed: false,
            wake_at: None,
            untrimmed: 0,
            place,
        };
        if kind == Kind::Queue {
            destination.add_backlog(Backlog::new(None, 0, destination.place.owner.is_none()));
        }
        destination
    }

    pub fn add_backlog(&mut self, backlog: Backlog) -> usize {
        if self.backlogs.capacity() == 0 {
            self.backlogs.reserve_exact(1);
        }
        let slot = self.backlogs.vacant_key();
        self.durable_backlogs += usize::from(backlog.durable);
        self.next_seq = self.next_seq.max(backlog.from_seq);
        if let (Some(topic), Some(subscription)) = (&mut self.topic, &backlog.subscription) {
            topic.by_id.insert(subscription.id, slot);
            match &subscription.terms.selector {
                None => topic.plain.push(slot),
                selector => topic.selecting.insert(slot as u32, selector.clone()),
            }
        }
        self.backlogs.insert(backlog)
    }

    pub fn remove_backlog(&mut self, slot: usize) -> Backlog {
        let backlog = self.backlogs.remove(slot);
        self.durable_backlogs -= usize::from(backlog.durable);
        if backlog.queued {
            self.queued.retain(|&other| other != slot);
        }
        if let Some(topic) = &mut self.topic {
            topic.by_id.remove(&backlog.subscription_id());
            if !topic.selecting.remove(slot as u32) {
                topic.plain.retain(|&other| other != slot);
            }
        }
        backlog
    }

    /// The slot of a subscription's backlog, or of the queue's.
    pub fn slot(&self, subscription: u64) -> Option<usize> {
        self.topic.as_ref().map_or(Some(0), |topic| topic.by_id.get(&subscription).copied())
    }

    /// A backlog, queued for dispatch, with what it needs to work on its messages.
    pub fn work_on<'a>(
        &'a mut self,
        slot: usize,
        storage: &'a Storage,
        now: Now,
        budget: u64,
    ) -> (&'a mut Backlog, Turn<'a>) {
        let backlog = &mut self.backlogs[slot];
        enqueue(backlog, slot, &mut self.queued);
        (
            backlog,
            Turn {
                storage,
                index: &mut self.index,
                policy: &self.policy,
                paused: self.paused,
                now,
                budget,
            },
        )
    }

    /// Takes in a record that stands at `at` and, if durable, is synced and committed.
    pub fn admit(
        &mut self,
        messages: &Messages,
        at: Position,
        sender: Option<ConnectionId>,
        now: u64,
    ) {
        let (mut seqs, head) = (messages.seqs(), messages.head());
        self.next_seq = self.next_seq.max(seqs.end);
        self.received += seqs.end - seqs.start;
        if head.durable {
            self.durable_until = seqs.end;
        }
        self.index.push(messages, at);
        let keyed = self.topic.is_none()
            && (self.policy.duplicate_window > 0 || self.policy.last_value_key.is_some());
        while !seqs.is_empty() {
            let traits = messages.traits(seqs.start);
            let singly = keyed || traits.delayed();
            let piece =
                seqs.start..if singly { seqs.start + 1 } else { messages.alike_until(&seqs) };
            seqs.start = piece.end;
            if keyed && !self.check_keys(messages.get(piece.start), piece.start, head.moved) {
                continue;
            }
            let due = traits
                .delayed()
                .then(|| delivery_time(messages.get(piece.start)))
                .flatten()
                .filter(|&due| due > now);
            if let Some(due) = due {
                self.delays.insert(round_up(due, DELAY_GRAIN_MS), piece.clone());
            }
            for seq in piece.clone().take_while(|_| traits.expires()) {
                let expiry = expiry_of(messages, seq).unwrap_or(u64::MAX).max(due.unwrap_or(0));
                self.expiries.insert(round_up(expiry, EXPIRY_GRAIN_MS), seq..seq + 1);
            }
            self.fan_out(messages, piece, due.is_none(), sender);
        }
    }

    fn fan_out(
        &mut self,
        messages: &Messages,
        seqs: Range<u64>,
        ready: bool,
        sender: Option<ConnectionId>,
    ) {
        let (priority, origin) = (messages.traits(seqs.start).priority(), messages.head().origin);
        let only = Some(origin).filter(|&id| messages.head().moved && id != 0);
        let backlogs = &mut self.backlogs;
        let mut add = |backlogs: &mut Slab<Backlog>, slot: usize, seqs: Range<u64>| {
            let backlog = &mut backlogs[slot];
            let local = match backlog.no_local {
                NoLocal::Nobody => false,
                NoLocal::Connection(connection) => sender == Some(connection),
                NoLocal::Client(client) => origin == client,
            };
            if local
                || seqs.start < backlog.from_seq
                || only.is_some_and(|id| id != backlog.subscription_id())
            {
                return false;
            }
            backlog.add(priority, seqs.clone(), messages.size(&seqs));
            if ready {
                backlog.arrive(priority, seqs, messages);
            }
            enqueue(backlog, slot, &mut self.queued);
            true
        };
        let Some(topic) = &mut self.topic else {
            add(backlogs, 0, seqs);
            return;
        };
        let wanted_by_all = topic
            .plain
            .iter()
            .fold(false, |wanted, &slot| add(backlogs, slot, seqs.clone()) | wanted);
        if topic.selecting.is_empty() {
            self.unwanted += if wanted_by_all { 0 } else { seqs.end - seqs.start };
            return;
        }
        let Subscribers { selecting, matches, .. } = &mut **topic;
        let (mut wanted, mut last_wanted) = (0, None);
        for seq in seqs.clone() {
            selecting.matching(messages.get(seq), |slot| matches.push((seq, slot as usize)));
            if matches.len() < GROUP && seq + 1 < seqs.end {
                continue;
            }
            matches.iter().take(GROUP).for_each(|&(_, slot)| backlogs[slot].prefetch());
            for (seq, slot) in matches.drain(..) {
                if add(backlogs, slot, seq..seq + 1) && last_wanted != Some(seq) {
                    (wanted, last_wanted) = (wanted + 1, Some(seq));
                }
            }
        }
        self.unwanted += if wanted_by_all { 0 } else { seqs.end - seqs.start - wanted };
    }

    /// Returns false for a duplicate. Otherwise removes the message that this one supersedes.
    fn check_keys(&mut self, message: &[u8], seq: u64, moved: bool) -> bool {
        let (keys, view) = (self.keys.get_or_insert_default(), View::new(message));
        let window = self.policy.duplicate_window as usize;
        if let Some(id) = view.message_id().filter(|_| window > 0 && !moved).and_then(hash_of) {
            if !keys.seen.insert(id) {
                self.duplicates += 1;
                return false;
            }
            keys.recent_ids.push_back(id);
            let surplus = keys.recent_ids.len().saturating_sub(window);
            keys.recent_ids.drain(..surplus).for_each(|old| _ = keys.seen.remove(&old));
        }
        if let Some(key) = self
            .policy
            .last_value_key
            .as_ref()
            .and_then(|name| view.property(name))
            .and_then(hash_of)
            && let Some(old) = keys.last_values.insert(key, seq)
        {
            let queue = &mut self.backlogs[0];
            queue.counters.dropped += queue.remove(old..old + 1);
        }
        true
    }

    /// Releases delayed messages and removes expired ones, within `budget`. Returns what is left of it.
    pub fn fire_timers(&mut self, now: u64, mut budget: u64) -> u64 {
        let keep = self.policy.expiry_queue.is_some();
        while budget > 0 {
            let (seqs, expired) = match self.delays.pop_due(now) {
                Some(seqs) => (seqs, false),
                None => match self.expiries.pop_due(now) {
                    Some(seqs) => (seqs, true),
                    None => break,
                },
            };
            budget = budget
                .saturating_sub(self.backlogs.len() as u64 + (seqs.end - seqs.start) / 64 + 1);
            for (slot, backlog) in self
                .backlogs
                .iter_mut()
                .filter(|(_, backlog)| backlog.live.first_in(seqs.clone()).is_some())
            {
                enqueue(backlog, slot, &mut self.queued);
                if !expired {
                    backlog.requeue(seqs.clone(), true);
                    continue;
                }
                backlog
                    .take_ready(seqs.clone())
                    .into_iter()
                    .for_each(|seqs| backlog.expire(seqs, keep));
                if let Some(first) = backlog.live.first_in(seqs.clone()) {
                    self.expiries.insert(
                        round_up(now + EXPIRY_RECHECK_MS, EXPIRY_GRAIN_MS),
                        first..seqs.end,
                    );
                }
            }
        }
        budget
    }

    /// The Unix time of the next timer.
    pub fn next_timer(&self) -> Option<u64> {
        self.delays.next().into_iter().chain(self.expiries.next()).min()
    }

    pub fn has_limit(&self) -> bool {
        self.policy.max_messages.is_some() || self.policy.max_bytes.is_some()
    }

    /// Drops the oldest messages of backlogs over their limit, if that is the policy, and tells
    /// producers how full the destination is.
    pub fn apply_limit(&mut self, storage: &Storage) {
        let Policy { max_messages, max_bytes, when_full, .. } = self.policy;
        for (slot, backlog) in &mut self.backlogs {
            loop {
                if max_bytes.is_some() {
                    backlog.size_removals(&mut self.index, storage);
                }
                let depth = backlog.live.len();
                let over = max_messages.is_some_and(|max| depth > max)
                    || max_bytes.is_some_and(|max| backlog.bytes > max && depth > 1);
                let drops = over && when_full == WhenFull::DropOldest;
                let Some(oldest) = drops.then(|| backlog.ready.first_in(ALL)).flatten() else {
                    break;
                };
                backlog.counters.dropped += backlog.remove(oldest..oldest + 1);
                enqueue(backlog, slot, &mut self.queued);
            }
        }
        self.place.depth.store(
            self.backlogs.iter().map(|(_, backlog)| backlog.live.len()).max().unwrap_or(0),
            Relaxed,
        );
        self.place.bytes.store(
            self.backlogs.iter().map(|(_, backlog)| backlog.bytes).max().unwrap_or(0),
            Relaxed,
        );
    }

    /// Drops the runs below the oldest live message.
    pub fn trim(&mut self, storage: &mut Storage) {
        let oldest =
            self.backlogs.iter().filter_map(|(_, backlog)| backlog.live.first_in(ALL)).min();
        self.index.trim(oldest.unwrap_or(u64::MAX), storage);
    }

    /// The messages within `seqs` that some backlog still needs.
    pub fn live(&self, seqs: Range<u64>) -> SeqSet {
        let mut live = SeqSet::default();
        for (_, lane) in self.backlogs.iter().flat_map(|(_, backlog)| backlog.live.iter()) {
            if seqs == ALL {
                live.union_with(lane);
            } else {
                lane.ranges(seqs.clone()).for_each(|seqs| live.insert(seqs));
            }
        }
        live
    }
}

fn enqueue(backlog: &mut Backlog, slot: usize, queued: &mut VecDeque<usize>) {
    if !std::mem::replace(&mut backlog.queued, true) {
        queued.push_back(slot);
    }
}

fn round_up(time: u64, grain: u64) -> u64 {
    time.checked_next_multiple_of(grain).unwrap_or(u64::MAX)
}

fn delivery_time(message: &[u8]) -> Option<u64> {
    View::new(message).annotation(DELIVERY_TIME)?.as_i64()?.try_into().ok()
}

/// Checkpoints hold these hashes, so how they are made is part of the format.
fn hash_of(value: Scalar) -> Option<u128> {
    let tagged = |tag: u8, bytes: &[u8]| xxh3_128(bytes) ^ u128::from(tag);
    Some(match value {
        Scalar::String(text) | Scalar::Symbol(text) => tagged(0, text.as_bytes()),
        Scalar::Binary(bytes) | Scalar::Decimal(bytes) => tagged(1, bytes),
        Scalar::Uuid(bytes) => tagged(2, &bytes),
        Scalar::Bool(value) => tagged(3, &[value.into()]),
        Scalar::Float(value) => tagged(4, &f64::from(value).to_le_bytes()),
        Scalar::Double(value) => tagged(4, &value.to_le_bytes()),
        Scalar::Char(value) => tagged(5, &u32::from(value).to_le_bytes()),
        Scalar::Ulong(value) => tagged(6, &i128::from(value).to_le_bytes()),
        other => tagged(6, &i128::from(other.as_i64()?).to_le_bytes()),
    })
}
