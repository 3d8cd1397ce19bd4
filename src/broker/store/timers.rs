//! Ranges of messages that fall due at set times.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// By time and first sequence number, the end of each range.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timers(BTreeMap<(u64, u64), u64>);

impl Timers {
    /// Neighbours that are due at the same time share an entry, so callers round times up.
    pub fn insert(&mut self, time: u64, seqs: Range<u64>) {
        match self.0.range_mut((time, 0)..=(time, seqs.start)).next_back() {
            Some((_, end)) if *end >= seqs.start => *end = seqs.end.max(*end),
            _ => _ = self.0.insert((time, seqs.start), seqs.end),
        }
    }

    pub fn next(&self) -> Option<u64> {
        self.0.first_key_value().map(|(key, _)| key.0)
    }

    pub fn pop_due(&mut self, now: u64) -> Option<Range<u64>> {
        let entry = self.0.first_entry().filter(|entry| entry.key().0 <= now)?;
        Some(entry.key().1..entry.remove())
    }

    /// Each range with its time, earliest first.
    pub fn iter(&self) -> impl Iterator<Item = (u64, Range<u64>)> {
        self.0.iter().map(|(&(time, start), &end)| (time, start..end))
    }

    pub fn retain(&mut self, mut keep: impl FnMut(Range<u64>) -> bool) {
        self.0.retain(|key, end| keep(key.1..*end));
    }
}
