//! The deliveries of a session that its peer has not settled, as runs of consecutive messages.

use std::collections::VecDeque;
use std::ops::Range;

use hashbrown::HashMap;
use rangemap::RangeMap;

use crate::broker::mail::BacklogId;

/// By delivery id, counted without wrapping.
#[derive(Default)]
pub(super) struct Unsettled {
    /// In order. Most peers settle from the front, which this makes cheap.
    recent: VecDeque<(Range<u64>, Sent)>,
    /// Older ones that a disposition has passed over.
    passed: RangeMap<u64, Sent>,
    /// By consumer.
    backlogs: HashMap<u64, BacklogId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Sent {
    consumer: u64,
    /// The sequence number less the delivery id, which is the same throughout a run.
    shift: u64,
}

impl Sent {
    fn seqs(&self, deliveries: Range<u64>) -> Range<u64> {
        deliveries.start.wrapping_add(self.shift)..deliveries.end.wrapping_add(self.shift)
    }
}

impl Unsettled {
    pub fn add_consumer(&mut self, consumer: u64, backlog: BacklogId) {
        self.backlogs.insert(consumer, backlog);
    }

    /// Adds deliveries that follow all others, of the messages from `first_seq` on.
    pub fn push(&mut self, deliveries: Range<u64>, consumer: u64, first_seq: u64) {
        let sent = Sent { consumer, shift: first_seq.wrapping_sub(deliveries.start) };
        match self.recent.back_mut() {
            Some((last, same)) if last.end == deliveries.start && *same == sent => {
                last.end = deliveries.end
            }
            _ => self.recent.push_back((deliveries, sent)),
        }
    }

    /// Removes these deliveries, which must not be none, and reports their consumer and messages.
    pub fn take(
        &mut self,
        deliveries: Range<u64>,
        mut found: impl FnMut(u64, BacklogId, Range<u64>),
    ) {
        let mut found =
            |sent: Sent, seqs| found(sent.consumer, self.backlogs[&sent.consumer], seqs);
        let clip = |run: &Range<u64>| run.start.max(deliveries.start)..run.end.min(deliveries.end);
        if !self.passed.is_empty() {
            self.passed
                .overlapping(&deliveries)
                .for_each(|(run, sent)| found(*sent, sent.seqs(clip(run))));
            self.passed.remove(deliveries.clone());
        }
        while let Some((run, sent)) =
            self.recent.front_mut().filter(|(run, _)| run.start < deliveries.end)
        {
            if run.start < deliveries.start {
                self.passed.insert(run.start..run.end.min(deliveries.start), *sent);
            }
            if run.end > deliveries.start {
                found(*sent, sent.seqs(clip(run)));
            }
            run.start = deliveries.end;
            if run.is_empty() {
                self.recent.pop_front();
            }
        }
    }

    /// Forgets the deliveries of consumers that are not kept.
    pub fn retain(&mut self, keep: impl Fn(u64) -> bool) {
        self.backlogs.retain(|&consumer, _| keep(consumer));
        self.recent.retain(|(_, sent)| keep(sent.consumer));
        self.passed = std::mem::take(&mut self.passed)
            .into_iter()
            .filter(|(_, sent)| keep(sent.consumer))
            .collect();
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
        unsettled.add_consumer(1, backlog);
        for _ in 0..2000 {
            let (deliveries, first_seq) =
                (next..next + random.u64(1..6), next + random.u64(..2) * 100);
            next = deliveries.end;
            model.extend(deliveries.clone().zip(first_seq..));
            unsettled.push(deliveries, 1, first_seq);
            let start = random.u64(next.saturating_sub(40)..next + 2);
            let settled = start..start + random.u64(1..8);
            let mut found = Vec::new();
            unsettled.take(settled.clone(), |_, _, seqs| found.extend(seqs));
            assert_eq!(found, settled.filter_map(|id| model.remove(&id)).collect::<Vec<_>>());
        }
    }
}
