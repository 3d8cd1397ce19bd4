//! The deliveries of a session that its peer has not settled, as runs of consecutive messages.

use std::collections::VecDeque;
use std::ops::Range;

use rangemap::RangeMap;
use slab::Slab;

use crate::broker::mail::BacklogId;

/// The owner of deliveries that need no settling.
const NOBODY: u32 = u32::MAX;

/// By delivery id, counted without wrapping.
#[derive(Default)]
pub(super) struct Unsettled {
    /// The deliveries `span`, in order. Most peers settle from the front, which this makes cheap.
    recent: VecDeque<Run>,
    span: Range<u64>,
    /// Older ones that a disposition has passed over: their owner, and the sequence number less the id.
    passed: RangeMap<u64, (u32, u64)>,
    /// Each consumer's number and backlog.
    owners: Slab<(u64, BacklogId)>,
}

/// Small, since messages of mixed priorities take one each.
struct Run {
    first_seq: u64,
    count: u32,
    owner: u32,
}

impl Unsettled {
    /// Returns the key under which to add the consumer's deliveries.
    pub fn add_consumer(&mut self, consumer: u64, backlog: BacklogId) -> u32 {
        self.owners.insert((consumer, backlog)) as u32
    }

    /// Adds deliveries that follow all others, of the messages from `first_seq` on.
    pub fn push(&mut self, deliveries: Range<u64>, owner: u32, first_seq: u64) {
        if self.recent.is_empty() {
            self.span = deliveries.start..deliveries.start;
        }
        self.extend(deliveries.start, NOBODY, 0);
        self.extend(deliveries.end, owner, first_seq);
    }

    fn extend(&mut self, until: u64, owner: u32, first_seq: u64) {
        while self.span.end < until {
            let count = u32::try_from(until - self.span.end).unwrap_or(u32::MAX);
            self.span.end += u64::from(count);
            let follows = |last: &&mut Run| {
                (last.owner, last.first_seq + u64::from(last.count)) == (owner, first_seq)
            };
            match self.recent.back_mut().filter(follows) {
                Some(last) if last.count.checked_add(count).is_some() => last.count += count,
                _ => self.recent.push_back(Run { first_seq, count, owner }),
            }
        }
    }

    /// Removes these deliveries, which must not be none, and reports their consumer and messages.
    pub fn take(
        &mut self,
        deliveries: Range<u64>,
        mut found: impl FnMut(u64, BacklogId, Range<u64>),
    ) {
        let mut report = |run: &Range<u64>, (owner, shift): (u32, u64)| {
            let (start, end) = (run.start.max(deliveries.start), run.end.min(deliveries.end));
            if let Some(&(consumer, backlog)) =
                self.owners.get(owner as usize).filter(|_| start < end)
            {
                found(consumer, backlog, start.wrapping_add(shift)..end.wrapping_add(shift));
            }
        };
        if !self.passed.is_empty() {
            self.passed.overlapping(&deliveries).for_each(|(run, sent)| report(run, *sent));
            self.passed.remove(deliveries.clone());
        }
        while let Some(run) = self.recent.front_mut().filter(|_| self.span.start < deliveries.end) {
            let ids = self.span.start..deliveries.end.min(self.span.start + u64::from(run.count));
            let sent = (run.owner, run.first_seq.wrapping_sub(ids.start));
            if ids.start < deliveries.start && run.owner != NOBODY {
                self.passed.insert(ids.start..ids.end.min(deliveries.start), sent);
            }
            report(&ids, sent);
            let taken = ids.end - ids.start;
            (run.first_seq, run.count, self.span.start) =
                (run.first_seq + taken, run.count - taken as u32, ids.end);
            if run.count == 0 {
                self.recent.pop_front();
            }
        }
    }

    /// Forgets the deliveries of consumers that are not kept.
    pub fn retain(&mut self, keep: impl Fn(u64) -> bool) {
        self.owners.retain(|_, (consumer, _)| keep(*consumer));
        let is_kept = |owner: u32| self.owners.contains(owner as usize);
        self.passed = std::mem::take(&mut self.passed)
            .into_iter()
            .filter(|(_, sent)| is_kept(sent.0))
            .collect();
        self.recent.iter_mut().filter(|run| !is_kept(run.owner)).for_each(|run| run.owner = NOBODY);
        while let Some(run) = self.recent.front().filter(|run| run.owner == NOBODY) {
            self.span.start += u64::from(run.count);
            self.recent.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn each_delivery_is_reported_once_in_any_order_of_settling() {
        let mut random = fastrand::Rng::with_seed(1);
        let backlog = BacklogId { store: 0, destination: 0, subscription: 0 };
        let (mut unsettled, mut model, mut next) = (Unsettled::default(), BTreeMap::new(), 0);
        let owner = unsettled.add_consumer(1, backlog);
        for _ in 0..2000 {
            // Presettled deliveries leave gaps.
            next += random.u64(..3) / 2;
            let (deliveries, first_seq) =
                (next..next + random.u64(1..6), next + random.u64(..2) * 100);
            next = deliveries.end;
            model.extend(deliveries.clone().zip(first_seq..));
            unsettled.push(deliveries, owner, first_seq);
            let start = random.u64(next.saturating_sub(40)..next + 2);
            let settled = start..start + random.u64(1..8);
            let mut found = Vec::new();
            unsettled.take(settled.clone(), |_, _, seqs| found.extend(seqs));
            assert_eq!(found, settled.filter_map(|id| model.remove(&id)).collect::<Vec<_>>());
        }
    }
}
