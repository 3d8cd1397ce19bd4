//! Handing a backlog's ready messages to its consumers.
//!
//! Plain messages go out as ranges, without being read. Only a selector, an expiry time or a group
//! makes a message be looked at, and that work is done in slices so that other queues keep flowing.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::SmallVec;

use super::backlog::Backlog;
use super::groups::{Owner, group_of};
use super::index::{Index, Storage, Stored};
use crate::amqp::message::View;
use crate::broker::Now;
use crate::broker::mail::{ConsumerId, Delivery, Event, Mail};
use crate::broker::seqset::{ALL, Lanes, SeqSet};
use crate::config::Policy;
use crate::log::Messages;
use crate::selector::Selector;

/// Competing consumers take turns of at most this many messages.
const QUOTA_MAX: u64 = 256;
/// How long a consumer is left alone with a suspect message before it is sent others.
const ISOLATION_MS: u64 = 1000;
/// From this many selectors on one queue, a new message is offered only to those that match it.
const INDEX_FROM_SELECTORS: usize = 4;
/// A rate limit lets this much unused time be made up for.
const RATE_BURST_US: u64 = 20_000;

/// One slice of work on one destination.
pub struct Turn<'a> {
    pub storage: &'a Storage,
    pub index: &'a mut Index,
    pub policy: &'a Policy,
    pub paused: bool,
    pub now: Now,
    /// How many more messages may be looked at.
    pub budget: u64,
}

impl Turn<'_> {
    pub fn spend(&mut self, work: u64) {
        self.budget = self.budget.saturating_sub(work);
    }
}

pub struct Consumer {
    pub id: ConsumerId,
    pub credit: u64,
    pub draining: bool,
    pub selector: Option<Selector>,
    pub browse: bool,
    /// For a consumer that does not take everything: the messages it has yet to look at.
    pub candidates: Option<Lanes>,
    /// Sent and not settled.
    pub held: SeqSet,
    /// Returned as undeliverable here.
    pub refused: SeqSet,
    /// Of its groups, set aside by other consumers.
    pub assigned: Lanes,
    /// The suspect message that it was given alone.
    pub suspect: Option<u64>,
    pub rests_until: u64,
    /// How often it has released messages since it last accepted one.
    pub releases: u64,
    outbox: SmallVec<[Delivery; 1]>,
}

impl Consumer {
    pub fn new(
        id: ConsumerId,
        selector: Option<Selector>,
        browse: bool,
        candidates: Option<Lanes>,
    ) -> Self {
        Self {
            id,
            credit: 0,
            draining: false,
            selector,
            browse,
            candidates,
            held: SeqSet::default(),
            refused: SeqSet::default(),
            assigned: Lanes::default(),
            suspect: None,
            rests_until: 0,
            releases: 0,
            outbox: SmallVec::new(),
        }
    }

    pub fn offer(&mut self, priority: u8, seqs: Range<u64>) {
        if let Some(candidates) = &mut self.candidates {
            candidates.lane(priority).insert(seqs);
        }
    }

    fn accepts(&self, seq: u64, message: &[u8]) -> bool {
        (self.refused.is_empty() || !self.refused.contains(seq))
            && self.selector.as_ref().is_none_or(|selector| selector.matches(message))
    }
}

/// When a message expires, in Unix milliseconds.
pub fn expiry_of(messages: &Messages, seq: u64) -> Option<u64> {
    let view = View::new(messages.get(seq));
    view.absolute_expiry().or_else(|| Some(messages.head().time + u64::from(view.ttl()?)))
}

impl Backlog {
    pub fn attach(&mut self, consumer: Consumer) -> usize {
        let selector = consumer.selector.clone();
        if self.consumers.capacity() == 0 {
            self.consumers.reserve_exact(1);
        }
        let slot = self.consumers.insert(consumer);
        if selector.is_some() {
            self.rare().selectors.insert(slot as u32, selector);
        }
        slot
    }

    pub fn detach(&mut self, slot: usize) {
        let consumer = self.consumers.remove(slot);
        if consumer.selector.is_some() {
            self.rare().selectors.remove(slot as u32);
        }
        if self.consumers.is_empty() {
            self.consumers = slab::Slab::new();
        }
        consumer.held.ranges(ALL).for_each(|seqs| self.requeue(seqs, false));
        self.requeue_all(&consumer.assigned);
    }

    /// Makes messages ready that have just been added.
    pub fn arrive(&mut self, priority: u8, seqs: Range<u64>, messages: &Messages) {
        self.ready.lane(priority).insert(seqs.clone());
        let indexed = self
            .rare
            .as_mut()
            .map(|rare| &mut rare.selectors)
            .filter(|index| index.len() >= INDEX_FROM_SELECTORS);
        let Some(index) = indexed else {
            return self
                .consumers
                .iter_mut()
                .for_each(|(_, consumer)| consumer.offer(priority, seqs.clone()));
        };
        for seq in seqs.clone() {
            index.matching(messages.get(seq), |slot| {
                self.consumers[slot as usize].offer(priority, seq..seq + 1)
            });
        }
        if index.len() < self.consumers.len() {
            let others =
                self.consumers.iter_mut().filter(|(_, consumer)| consumer.selector.is_none());
            others.for_each(|(_, consumer)| consumer.offer(priority, seqs.clone()));
        }
    }

    /// Sends what can be sent within the turn's budget, and returns when a wait ends, if one stands in the way.
    pub fn dispatch(&mut self, turn: &mut Turn, mail: &mut Mail) -> Option<u64> {
        self.retry_due(turn);
        let allowed = self.allowance(turn);
        let mut allowance = allowed;
        let hungry =
            self.consumers.iter().filter(|(_, consumer)| consumer.credit > 0).count() as u64;
        let quota = if hungry > 1 {
            (self.ready.len().min(allowance) / hungry).clamp(1, QUOTA_MAX)
        } else {
            u64::MAX
        };
        // Ends when every slot in a row has had nothing to do.
        let (slots, mut idle) = (if hungry > 0 { self.consumers.capacity() } else { 0 }, 0);
        let mut slot = self.turn;
        while idle < slots && turn.budget > 0 {
            slot %= slots;
            let (budget, most) = (turn.budget, quota.min(allowance));
            match self.consumers.get(slot) {
                Some(consumer) if consumer.browse => _ = self.serve(slot, u64::MAX, turn),
                Some(_) => allowance -= self.serve(slot, most, turn),
                None => {}
            }
            slot += 1;
            if turn.budget < budget {
                (idle, self.turn) = (0, slot);
            } else {
                idle += 1;
            }
        }
        let mut wake_at = self
            .rare
            .as_ref()
            .and_then(|rare| rare.retries.first_key_value())
            .map(|(key, _)| key.0);
        let mut wake = |time: u64| wake_at = Some(wake_at.map_or(time, |other| other.min(time)));
        if let Some(rate) = turn.policy.max_rate.filter(|_| !turn.paused) {
            let rare = self.rare.get_or_insert_default();
            rare.rate_clock += ((allowed - allowance) * 1_000_000).div_ceil(rate.into());
            if allowance == 0 && hungry > 0 {
                wake(rare.rate_clock.div_ceil(1000).max(turn.now.mono + 1));
            }
        }
        for (_, consumer) in &mut self.consumers {
            if !consumer.outbox.is_empty() {
                mail.event(Event::Deliver(consumer.id, std::mem::take(&mut consumer.outbox)));
            }
            // A short rest delays the answer to a drain, so that it is not taken for an empty queue.
            let resting = consumer.rests_until > turn.now.mono;
            if resting {
                wake(consumer.rests_until);
            }
            if consumer.draining && (consumer.credit == 0 || turn.budget > 0 && !resting) {
                (consumer.draining, consumer.credit) = (false, 0);
                mail.event(Event::Drained(consumer.id));
            }
        }
        wake_at
    }

    /// How many messages the rate limit lets out now.
    fn allowance(&mut self, turn: &Turn) -> u64 {
        match turn.policy.max_rate {
            _ if turn.paused => 0,
            None => u64::MAX,
            Some(rate) => {
                let (now, rare) = (turn.now.mono * 1000, self.rare());
                rare.rate_clock = rare.rate_clock.max(now.saturating_sub(RATE_BURST_US));
                now.checked_sub(rare.rate_clock)
                    .map_or(0, |unused| unused * u64::from(rate) / 1_000_000 + 1)
            }
        }
    }

    /// Gives one consumer up to `quota` messages, and returns how many.
    fn serve(&mut self, slot: usize, quota: u64, turn: &mut Turn) -> u64 {
        let credit = self.consumers[slot].credit;
        loop {
            let consumer = &self.consumers[slot];
            let sent = credit - consumer.credit;
            let wanted = consumer.credit.min(quota - sent);
            if wanted == 0 || turn.budget == 0 || consumer.rests_until > turn.now.mono {
                return sent;
            }
            let choosy = consumer.selector.is_some() || !consumer.refused.is_empty();
            let Some((priority, mut seqs)) =
                self.next_for(slot, if choosy { 1024 } else { wanted }, turn)
            else {
                return sent;
            };
            turn.spend(1);
            let Some(stored) = turn.index.find(seqs.start, turn.storage) else {
                self.set_damaged(slot, priority, seqs.start);
                continue;
            };
            seqs.end = seqs.end.min(stored.messages.seqs().end);
            seqs.end = stored.messages.alike_until(&seqs);
            let traits = stored.messages.traits(seqs.start);
            let suspects = self.rare.as_ref().is_some_and(|rare| !rare.suspects.is_empty());
            if choosy || suspects || traits.expires() || traits.grouped() {
                seqs.end = self.sift(slot, priority, seqs.clone(), wanted, stored, turn);
                turn.spend(seqs.end - seqs.start);
            } else {
                self.send(slot, priority, seqs.clone(), stored);
            }
            if let Some(candidates) = &mut self.consumers[slot].candidates {
                candidates.lane(priority).remove(seqs);
            }
        }
    }

    /// The next consecutive messages for a consumer to look at.
    fn next_for(&mut self, slot: usize, most: u64, turn: &mut Turn) -> Option<(u8, Range<u64>)> {
        let first = |lanes: &Lanes| {
            let (priority, seq) = lanes.next()?;
            Some((priority, lanes.get(priority)?.first_range(seq..u64::MAX, most)?))
        };
        let consumer = &mut self.consumers[slot];
        let ready = match &mut consumer.candidates {
            None => first(&self.ready),
            Some(candidates) => loop {
                let Some((priority, seqs)) = first(candidates) else { break None };
                // Candidates that others have taken are offered again if they come back.
                match self
                    .ready
                    .get(priority)
                    .and_then(|ready| ready.first_range(seqs.start..u64::MAX, most))
                {
                    Some(ready) if ready.start == seqs.start => {
                        break Some((priority, seqs.start..seqs.end.min(ready.end)));
                    }
                    ready => candidates
                        .lane(priority)
                        .remove(seqs.start..ready.map_or(u64::MAX, |ready| ready.start)),
                };
                turn.spend(1);
                if turn.budget == 0 {
                    return None;
                }
            },
        };
        ready
            .into_iter()
            .chain(first(&consumer.assigned))
            .min_by_key(|(priority, seqs)| (Reverse(*priority), seqs.start))
    }

    /// Looks at messages one by one, sends up to `wanted`, and returns where it stopped.
    fn sift(
        &mut self,
        slot: usize,
        priority: u8,
        seqs: Range<u64>,
        mut wanted: u64,
        stored: Stored,
        turn: &Turn,
    ) -> u64 {
        let (messages, browse) = (stored.messages, self.consumers[slot].browse);
        let traits = messages.traits(seqs.start);
        let mut taken = seqs.start..seqs.start;
        for seq in seqs {
            let message = messages.get(seq);
            let takes = if traits.expires()
                && expiry_of(&messages, seq).is_some_and(|expiry| expiry <= turn.now.unix)
            {
                self.withdraw(slot, priority, seq..seq + 1);
                self.expire(seq..seq + 1, turn.policy.expiry_queue.is_some());
                false
            } else {
                self.consumers[slot].accepts(seq, message)
                    && (browse
                        || !traits.grouped()
                        || self.claim_group(slot, priority, seq, message))
            };
            if !takes {
                self.send(slot, priority, taken, stored);
                taken = seq + 1..seq + 1;
                continue;
            }
            (taken.end, wanted) = (seq + 1, wanted - 1);
            let consumer = &mut self.consumers[slot];
            if !browse
                && consumer.suspect.is_none()
                && self.rare.as_ref().is_some_and(|rare| rare.suspects.contains(seq))
                && consumer.held.is_empty()
                && taken.start == seq
            {
                (consumer.suspect, consumer.rests_until) =
                    (Some(seq), turn.now.mono + ISOLATION_MS);
                break;
            }
            if wanted == 0 {
                break;
            }
        }
        self.send(slot, priority, taken.clone(), stored);
        taken.end
    }

    /// Whether a consumer may have this grouped message. If not, the message is parked.
    fn claim_group(&mut self, slot: usize, priority: u8, seq: u64, message: &[u8]) -> bool {
        let Some((group, is_last)) = group_of(message) else { return true };
        let groups = &mut self.rare.get_or_insert_default().groups;
        let owner = groups.owner(group).filter(|owner| {
            let still_there =
                |other: &Consumer| other.id == owner.consumer && other.accepts(seq, message);
            owner.slot != slot && self.consumers.get(owner.slot).is_some_and(still_there)
        });
        if let Some(parked) = groups.parking(group) {
            parked.lane(priority).insert(seq..seq + 1);
        } else if let Some(owner) = owner {
            self.consumers[owner.slot].assigned.lane(priority).insert(seq..seq + 1);
        } else {
            groups.assign(
                group,
                Owner { slot, consumer: self.consumers[slot].id, seq },
                &self.live,
            );
            if is_last {
                groups.close(group);
            }
            return true;
        }
        self.withdraw(slot, priority, seq..seq + 1);
        false
    }

    /// Takes messages out of the set in which a consumer found them.
    fn withdraw(&mut self, slot: usize, priority: u8, seqs: Range<u64>) {
        if self.ready.lane(priority).remove(seqs.clone()) == 0 {
            self.consumers[slot].assigned.remove(seqs);
        }
    }

    #[inline]
    fn send(&mut self, slot: usize, priority: u8, seqs: Range<u64>, stored: Stored) {
        if seqs.is_empty() {
            return;
        }
        if !self.consumers[slot].browse {
            self.withdraw(slot, priority, seqs.clone());
            self.consumers[slot].held.insert(seqs.clone());
            self.counters.delivered += seqs.end - seqs.start;
        }
        self.consumers[slot].credit -= seqs.end - seqs.start;
        for (seqs, failures) in self.by_failures(seqs) {
            self.consumers[slot].outbox.push(Delivery { record: stored.share(), seqs, failures });
        }
    }

    /// Keeps a message that fails its checksum from every consumer. It stays live, for `postino salvage` to report.
    fn set_damaged(&mut self, slot: usize, priority: u8, seq: u64) {
        self.withdraw(slot, priority, seq..seq + 1);
        self.rare().damaged.insert(seq..seq + 1);
    }
}
