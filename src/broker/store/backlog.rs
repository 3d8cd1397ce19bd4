//! The messages that one queue or subscription has not yet consumed, and what happens when they are settled.
//!
//! A live message is in exactly one state: ready, held by a consumer, enlisted in a transaction,
//! delayed, parked for its group, waiting for a retry, leaving for another queue, or damaged.
//! A message that comes back regains its original position, since that is its sequence number.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeMap;
use serde::Serialize;
use slab::Slab;
use smallvec::SmallVec;

use super::dispatch::{Consumer, Turn};
use super::groups::{Groups, group_of};
use super::index::{Index, Storage};
use crate::broker::directory::{NoLocal, Subscription};
use crate::broker::mail::{Exit, Outcome};
use crate::broker::prefetch::prefetch;
use crate::broker::seqset::{ALL, Lanes, Ranges, SeqSet};
use crate::log::Mark;
use crate::selector::SelectorIndex;

/// A consumer that has released this often without accepting anything is made to wait between tries.
const RELEASES_BEFORE_REST: u64 = 16;
const REST_MS_MAX: u64 = 100;
/// After a move to another queue has failed, as it does on a full disk.
const MOVE_RETRY_MS: u64 = 1000;

pub struct Backlog {
    pub subscription: Option<Arc<Subscription>>,
    /// A subscription gets no message below this.
    pub from_seq: u64,
    pub durable: bool,
    /// The subscription's, at hand for each message.
    pub no_local: NoLocal,
    /// Of the note that made it.
    pub created: Mark,
    pub live: Lanes,
    pub ready: Lanes,
    pub enlisted: SeqSet,
    /// How many deliveries of a message have failed.
    pub failures: RangeMap<u64, u32>,
    /// The size of the live messages. Each one removed is taken to be of average size, unless `unsized_removals` is kept.
    pub bytes: u64,
    /// Under a limit on bytes: the messages that are gone and still in `bytes`.
    pub unsized_removals: Option<Box<SeqSet>>,
    /// Removed, and not yet noted in the log.
    pub unlogged_acks: SeqSet,
    pub consumers: Slab<Consumer>,
    /// The consumer whose turn is next.
    pub turn: usize,
    pub rare: Option<Box<Rare>>,
    pub counters: Counters,
    /// Whether it is on its destination's list for dispatch, and on the store's for logging.
    pub queued: bool,
    pub listed: bool,
    pub wake_at: Option<u64>,
}

/// State that most backlogs never need.
#[derive(Default)]
pub struct Rare {
    pub unlogged_failures: SeqSet,
    /// By time and first sequence number: the end of the range, and the group that it holds back.
    pub retries: BTreeMap<(u64, u64), (u64, Option<u64>)>,
    pub groups: Groups,
    /// In flight whenever a connection broke, so often that one of them may be the cause.
    pub suspects: SeqSet,
    /// By [`Exit`].
    pub leaving: [SeqSet; 3],
    pub damaged: SeqSet,
    /// The consumers that have selectors.
    pub selectors: SelectorIndex,
    /// When the next delivery is within the rate limit, in microseconds.
    pub rate_clock: u64,
}

/// Since the broker started.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Counters {
    pub enqueued: u64,
    pub delivered: u64,
    pub acknowledged: u64,
    /// Deliveries that failed.
    pub redelivered: u64,
    pub expired: u64,
    pub dead_lettered: u64,
    /// By the `drop_oldest` policy, for a newer value of the same key, or as a temporary destination's dead letters.
    pub dropped: u64,
}

impl std::ops::AddAssign for Counters {
    fn add_assign(&mut self, other: Self) {
        self.enqueued += other.enqueued;
        self.delivered += other.delivered;
        self.acknowledged += other.acknowledged;
        self.redelivered += other.redelivered;
        self.expired += other.expired;
        self.dead_lettered += other.dead_lettered;
        self.dropped += other.dropped;
    }
}

impl Backlog {
    pub fn new(subscription: Option<Arc<Subscription>>, from_seq: u64, durable: bool) -> Self {
        Self {
            no_local: subscription.as_ref().map_or(NoLocal::Nobody, |it| it.terms.no_local),
            subscription,
            from_seq,
            durable,
            created: 0,
            live: Lanes::default(),
            ready: Lanes::default(),
            enlisted: SeqSet::default(),
            failures: RangeMap::new(),
            bytes: 0,
            unsized_removals: None,
            unlogged_acks: SeqSet::default(),
            consumers: Slab::new(),
            turn: 0,
            rare: None,
            counters: Counters::default(),
            queued: false,
            listed: false,
            wake_at: None,
        }
    }

    /// 0 for a queue.
    pub fn subscription_id(&self) -> u64 {
        self.subscription.as_ref().map_or(0, |subscription| subscription.id)
    }

    /// Asks for it and for its first consumer, which is a subscription's only one unless that is shared.
    #[inline(always)]
    pub fn prefetch(&self) {
        prefetch(self);
        self.consumers.get(0).inspect(|&consumer| prefetch(consumer));
    }

    pub fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    /// Takes in new messages. They are not yet ready.
    pub fn add(&mut self, priority: u8, seqs: Range<u64>, bytes: u64) {
        self.counters.enqueued += seqs.end - seqs.start;
        self.bytes += bytes;
        self.live.lane(priority).insert(seqs);
    }

    /// Makes those of `seqs` that are live ready. Browsers see them only if they are `fresh`.
    pub fn requeue(&mut self, seqs: Range<u64>, fresh: bool) {
        for (priority, seqs) in self.live.ranges(seqs) {
            self.ready.lane(priority).insert(seqs.clone());
            for (_, consumer) in
                self.consumers.iter_mut().filter(|(_, consumer)| fresh || !consumer.browse)
            {
                consumer.offer(priority, seqs.clone());
            }
        }
    }

    pub fn requeue_all(&mut self, lanes: &Lanes) {
        lanes.ranges(ALL).for_each(|(_, seqs)| self.requeue(seqs, false));
    }

    /// Removes messages for good, in whatever state, and has that logged. Returns how many were live.
    pub fn remove(&mut self, seqs: Range<u64>) -> u64 {
        let removed = self.forget(seqs.clone());
        if removed > 0 && self.durable {
            self.unlogged_acks.insert(seqs);
        }
        removed
    }

    /// Removes messages whose removal the log already has.
    pub fn forget(&mut self, seqs: Range<u64>) -> u64 {
        if let Some(removals) = &mut self.unsized_removals {
            self.live.ranges(seqs.clone()).for_each(|(_, seqs)| removals.insert(seqs));
        }
        let (before, removed) = (self.live.len(), self.live.remove(seqs.clone()));
        if removed == 0 {
            return 0;
        }
        if self.unsized_removals.is_none() || removed == before {
            self.bytes -=
                (u128::from(self.bytes) * u128::from(removed) / u128::from(before)) as u64;
        }
        if removed == before {
            self.unsized_removals.iter_mut().for_each(|removals| _ = removals.remove(ALL));
        }
        self.ready.remove(seqs.clone());
        self.enlisted.remove(seqs.clone());
        if !self.failures.is_empty() {
            self.failures.remove(seqs.clone());
        }
        if let Some(rare) = &mut self.rare {
            for set in rare.leaving.iter_mut().chain([&mut rare.suspects, &mut rare.damaged]) {
                set.remove(seqs.clone());
            }
            if !rare.groups.is_empty() {
                self.consumers
                    .iter_mut()
                    .for_each(|(_, consumer)| _ = consumer.assigned.remove(seqs.clone()));
            }
        }
        removed
    }

    /// Takes the real size of removed messages off `bytes`.
    pub fn size_removals(&mut self, index: &mut Index, storage: &Storage) {
        let removals = self.unsized_removals.get_or_insert_default();
        while let Some(mut seqs) = removals.first_range(ALL, 1 << 16) {
            let messages = index.find(seqs.start, storage).map(|stored| stored.messages);
            seqs.end =
                messages.map_or(seqs.start + 1, |messages| seqs.end.min(messages.seqs().end));
            let average = self.bytes / (self.live.len() + removals.len());
            self.bytes = self
                .bytes
                .saturating_sub(messages.map_or(average, |messages| messages.size(&seqs)));
            removals.remove(seqs);
        }
    }

    /// Applies an outcome. `slot` is the consumer's, unless it has detached.
    pub fn settle(
        &mut self,
        slot: Option<usize>,
        seqs: Range<u64>,
        outcome: Outcome,
        turn: &mut Turn,
    ) {
        let suspect = slot.and_then(|slot| self.consumers[slot].suspect);
        if outcome != Outcome::Enlisted {
            self.clear_suspects(&seqs);
        }
        let mut consumer = slot.map(|slot| &mut self.consumers[slot]);
        if let (Some(consumer), Outcome::Accepted | Outcome::Enlisted) = (&mut consumer, outcome) {
            consumer.releases = 0;
        }
        let held = match (outcome, &mut consumer) {
            (Outcome::RolledBack, _) => self.enlisted.take(seqs.clone()),
            (Outcome::Accepted, consumer) => {
                consumer.iter_mut().for_each(|consumer| _ = consumer.held.remove(seqs.clone()));
                self.counters.acknowledged += self.remove(seqs);
                return;
            }
            (_, Some(consumer)) => consumer.held.take(seqs.clone()),
            // What a consumer held went back when it detached.
            (_, None) => Ranges::new(),
        };
        if let (Some(consumer), Outcome::Returned { failed, not_here }) =
            (slot.map(|slot| &mut self.consumers[slot]), outcome)
        {
            if not_here {
                consumer.candidates.get_or_insert_with(|| self.ready.clone());
                held.iter().for_each(|seqs| consumer.refused.insert(seqs.clone()));
            } else if !failed || turn.policy.max_deliveries.is_none() {
                consumer.releases += 1;
                let rest = consumer.releases.saturating_sub(RELEASES_BEFORE_REST).min(REST_MS_MAX);
                consumer.rests_until = consumer.rests_until.max(turn.now.mono + rest);
            }
        }

        for seqs in self.still_live(held) {
            match outcome {
                Outcome::Accepted => {}
                Outcome::Unsent | Outcome::Returned { failed: false, .. } => {
                    self.requeue(seqs, false)
                }
                Outcome::Returned { failed: true, .. } | Outcome::RolledBack => {
                    self.fail(seqs, true, turn)
                }
                Outcome::Lost => self.lose(seqs, suspect, turn),
                Outcome::Rejected => self.rare().leaving[Exit::Rejected as usize].insert(seqs),
                Outcome::Enlisted => self.enlisted.insert(seqs),
            }
        }
    }

    /// Those of `ranges` that have not been removed meanwhile, split no further than that takes.
    fn still_live(&self, ranges: Ranges) -> Ranges {
        if ranges.iter().all(|seqs| self.live.count(seqs.clone()) == seqs.end - seqs.start) {
            return ranges;
        }
        let mut live = SeqSet::default();
        ranges
            .into_iter()
            .flat_map(|seqs| self.live.ranges(seqs))
            .for_each(|(_, seqs)| live.insert(seqs));
        live.take(ALL)
    }

    /// Ends the isolation of consumers that were left alone with one of `seqs`.
    pub fn clear_suspects(&mut self, seqs: &Range<u64>) {
        for (_, consumer) in self.consumers.iter_mut().take_while(|_| self.rare.is_some()) {
            if consumer.suspect.take_if(|seq| seqs.contains(seq)).is_some() {
                consumer.rests_until = 0;
            }
        }
    }

    /// Takes those of `seqs` that are ready out of reach, and returns them.
    pub fn take_ready(&mut self, seqs: Range<u64>) -> Ranges {
        let taken = self.ready.ranges(seqs.clone()).map(|(_, seqs)| seqs).collect();
        self.ready.remove(seqs);
        taken
    }

    /// A broken connection counts against all that it held, but only the message that it was
    /// given alone can be dead-lettered for it.
    fn lose(&mut self, seqs: Range<u64>, suspect: Option<u64>, turn: &mut Turn) {
        match suspect.filter(|seq| seqs.contains(seq)) {
            Some(seq) => {
                self.fail(seqs.start..seq, false, turn);
                self.fail(seq..seq + 1, true, turn);
                self.fail(seq + 1..seqs.end, false, turn);
            }
            None => self.fail(seqs, false, turn),
        }
    }

    /// `seqs` split by how often each has failed.
    #[inline]
    pub fn by_failures(&self, seqs: Range<u64>) -> SmallVec<[(Range<u64>, u32); 2]> {
        let (mut pieces, mut next) = (SmallVec::new(), seqs.start);
        let mut until = |end: u64, count| {
            if next < end {
                pieces.push((std::mem::replace(&mut next, end)..end, count));
            }
        };
        if !self.failures.is_empty() && !seqs.is_empty() {
            for (known, &count) in self.failures.overlapping(&seqs) {
                until(known.start, 0);
                until(known.end.min(seqs.end), count);
            }
        }
        until(seqs.end, 0);
        pieces
    }

    fn fail(&mut self, seqs: Range<u64>, blamed: bool, turn: &mut Turn) {
        let limit = turn.policy.max_deliveries.unwrap_or(u32::MAX);
        for (seqs, failures) in self.by_failures(seqs) {
            let failures = failures.saturating_add(1);
            self.counters.redelivered += seqs.end - seqs.start;
            self.failures.insert(seqs.clone(), failures);
            if self.durable {
                self.rare().unlogged_failures.insert(seqs.clone());
            }
            if blamed && failures >= limit {
                self.rare().leaving[Exit::Exhausted as usize].insert(seqs);
                continue;
            }
            if !blamed && failures >= limit / 2 {
                self.rare().suspects.insert(seqs.clone());
            }
            let delay = turn.policy.redelivery_delay.saturating_mul(1 << (failures - 1).min(31));
            match delay.min(turn.policy.max_redelivery_delay).as_millis() as u64 {
                0 => self.requeue(seqs, false),
                delay => self.retry_after(delay, seqs, turn),
            }
        }
    }

    /// Makes messages ready again after a wait, during which their groups stand still.
    fn retry_after(&mut self, delay_ms: u64, seqs: Range<u64>, turn: &mut Turn) {
        // The clock is cut to whole milliseconds, and a retry is never early.
        let time = turn.now.mono + delay_ms + 1;
        let rare = self.rare();
        if rare.groups.is_empty() {
            rare.retries.insert((time, seqs.start), (seqs.end, None));
            return;
        }
        for seq in seqs {
            let group = turn
                .index
                .find(seq, turn.storage)
                .and_then(|stored| Some(group_of(stored.messages.get(seq))?.0));
            group.inspect(|&group| rare.groups.hold_back(group));
            rare.retries.insert((time, seq), (seq + 1, group));
        }
    }

    pub fn retry_due(&mut self, turn: &mut Turn) {
        while turn.budget > 0
            && let Some(rare) = &mut self.rare
            && let Some(entry) =
                rare.retries.first_entry().filter(|entry| entry.key().0 <= turn.now.mono)
        {
            let ((_, start), (end, group)) = entry.remove_entry();
            let parked = group.and_then(|group| rare.groups.let_go(group));
            self.requeue(start..end, false);
            parked.inspect(|parked| self.requeue_all(parked));
            turn.spend(1);
        }
    }

    /// Puts back messages that could not be moved to another queue.
    pub fn move_failed(&mut self, seqs: Range<u64>, turn: &mut Turn) {
        self.enlisted
            .take(seqs)
            .into_iter()
            .for_each(|seqs| self.retry_after(MOVE_RETRY_MS, seqs, turn));
    }

    /// Disposes of expired messages that the caller has taken out of `ready`.
    pub fn expire(&mut self, seqs: Range<u64>, keep: bool) {
        self.counters.expired += seqs.end - seqs.start;
        if keep {
            self.rare().leaving[Exit::Expired as usize].insert(seqs);
        } else {
            self.remove(seqs);
        }
    }

    pub fn is_leaving(&self) -> bool {
        self.rare.as_ref().is_some_and(|rare| rare.leaving.iter().any(|set| !set.is_empty()))
    }

    pub fn has_unlogged(&self) -> bool {
        !self.unlogged_acks.is_empty()
            || self.rare.as_ref().is_some_and(|rare| !rare.unlogged_failures.is_empty())
    }
}
