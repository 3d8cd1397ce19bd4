//! Finding one id in a deep queue without reading the queue again.
//!
//! When consumers keep coming with selectors that test one field for different values, as
//! request/reply by correlation id does, the queue indexes that field. The index is built in slices,
//! lives in memory only, and is dropped when it goes unused.

use std::collections::BTreeSet;

use super::dispatch::Turn;
use crate::broker::Options;
use crate::broker::seqset::Lanes;
use crate::selector::{Field, Key};

/// A shallower queue is simply scanned.
const DEPTH_MIN: u64 = 64;
const FIELDS_MAX: usize = 4;
/// A value this common is found sooner by scanning.
const HITS_MAX: usize = 1024;
const UNUSED_MS: u64 = 600_000;
/// An entry with its share of the tree.
const ENTRY_BYTES: u64 = 32;

/// How many entries one store's lookups may have. Those of all cores take an eighth of the memory limit.
pub fn entries_max(options: &Options) -> u64 {
    options.memory_limit / 8 / options.cores as u64 / ENTRY_BYTES
}

#[derive(Default)]
pub struct Lookups(Vec<Lookup>);

struct Lookup {
    field: Field,
    /// Hashes of values, with the messages that have them. Some may since have been consumed.
    entries: BTreeSet<(u64, u64)>,
    /// Every live message below this is in `entries`.
    until: u64,
    /// The values that were first asked for. Nothing is indexed until others are.
    first_asked: Option<Vec<u64>>,
    used_at: u64,
}

impl Lookups {
    /// The messages of `ready` that a new consumer with this key has to look at.
    pub fn candidates(&mut self, key: &Key, ready: &Lanes, now: u64) -> Lanes {
        if ready.len() < DEPTH_MIN {
            return ready.clone();
        }
        let Some(lookup) = self.0.iter_mut().find(|lookup| lookup.field == key.field) else {
            self.0.sort_by_key(|lookup| std::cmp::Reverse(lookup.used_at));
            self.0.truncate(FIELDS_MAX - 1);
            let first_asked = Some(key.hashes.clone());
            self.0.push(Lookup {
                field: key.field.clone(),
                entries: BTreeSet::new(),
                until: 0,
                first_asked,
                used_at: now,
            });
            return ready.clone();
        };
        lookup.used_at = now;
        lookup.first_asked.take_if(|first| *first != key.hashes);
        let hits =
            key.hashes.iter().flat_map(|&hash| lookup.entries.range((hash, 0)..=(hash, u64::MAX)));
        let hits: Vec<_> = hits.take(HITS_MAX).collect();
        if hits.len() == HITS_MAX || lookup.until == 0 {
            return ready.clone();
        }
        let mut candidates = Lanes::default();
        let hit_ranges = hits.iter().map(|&&(_, seq)| seq..seq + 1);
        for (priority, seqs) in hit_ranges
            .chain(std::iter::once(lookup.until..u64::MAX))
            .flat_map(|seqs| ready.ranges(seqs))
        {
            candidates.lane(priority).insert(seqs);
        }
        candidates
    }

    /// Indexes more of `live`, as far as the turn's budget goes. `room` is how many entries may be added.
    pub fn extend(&mut self, live: &Lanes, room: &mut u64, turn: &mut Turn) {
        for lookup in self.0.iter_mut().filter(|lookup| lookup.first_asked.is_none()) {
            if lookup.entries.len() as u64 > live.len() * 2 + 4096 {
                *room += lookup.entries.len() as u64;
                (lookup.entries, lookup.until) = (BTreeSet::new(), 0);
            }
            while turn.budget > 0
                && *room > 0
                && let Some(first) = live.first_in(lookup.until..u64::MAX)
            {
                let Some(stored) = turn.index.find(first, turn.storage) else {
                    lookup.until = first + 1;
                    turn.spend(1);
                    continue;
                };
                lookup.until = stored.messages.seqs().end;
                for seq in live.ranges(first..lookup.until).flat_map(|(_, seqs)| seqs) {
                    if let Some(hash) = lookup.field.hash_in(stored.messages.get(seq)) {
                        lookup.entries.insert((hash, seq));
                        *room = room.saturating_sub(1);
                    }
                    turn.spend(2);
                }
            }
        }
    }

    /// Drops the indexes that nobody has used lately, and returns how many entries remain.
    pub fn sweep(&mut self, now: u64) -> u64 {
        self.0.retain(|lookup| now < lookup.used_at + UNUSED_MS);
        self.0.iter().map(|lookup| lookup.entries.len() as u64).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
