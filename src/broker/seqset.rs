//! Sets of sequence numbers: a bit per message, in blocks that exist only where a bit is set.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

const WORDS: usize = 4;
const BLOCK_BITS: u64 = WORDS as u64 * 64;
const FEW_BLOCKS: usize = 4;

/// Every sequence number.
pub const ALL: Range<u64> = 0..u64::MAX;

/// A set that is cheap to change at either end, and by ranges.
#[derive(Clone, Debug, Default)]
pub struct SeqSet {
    /// In order, and none of them empty.
    blocks: Blocks,
    len: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Block {
    start: u64,
    words: [u64; WORDS],
}

impl Block {
    /// The words that `range` touches, each with its bits in that word.
    #[inline]
    fn masks(&self, range: &Range<u64>) -> impl Iterator<Item = (usize, u64)> + use<> {
        let [mut start, end] =
            [range.start, range.end].map(|seq| seq.saturating_sub(self.start).min(BLOCK_BITS));
        std::iter::from_fn(move || {
            let bits = end.min((start | 63) + 1).checked_sub(start).filter(|&bits| bits > 0)?;
            let word = (start as usize / 64 % WORDS, u64::MAX >> (64 - bits) << (start % 64));
            start += bits;
            Some(word)
        })
    }

    /// The first number at or after `from` whose bit, flipped by `flip`, is set.
    #[inline]
    fn find(&self, from: u64, flip: u64) -> Option<u64> {
        self.masks(&(from..u64::MAX)).find_map(|(index, mask)| {
            let bits = (self.words[index] ^ flip) & mask;
            (bits != 0).then(|| self.start + index as u64 * 64 + u64::from(bits.trailing_zeros()))
        })
    }
}

/// A deque that needs no heap for one block, as each of many thousand subscriptions has.
#[derive(Clone, Debug, Default)]
enum Blocks {
    #[default]
    None,
    One(Block),
    Many(VecDeque<Block>),
}

impl Blocks {
    #[inline]
    fn get(&self, at: usize) -> Option<&Block> {
        match self {
            Self::One(block) if at == 0 => Some(block),
            Self::Many(blocks) => blocks.get(at),
            _ => None,
        }
    }

    #[inline]
    fn get_mut(&mut self, at: usize) -> Option<&mut Block> {
        match self {
            Self::One(block) if at == 0 => Some(block),
            Self::Many(blocks) => blocks.get_mut(at),
            _ => None,
        }
    }

    fn iter_from(&self, at: usize) -> impl Iterator<Item = &Block> {
        (at..).map_while(|at| self.get(at))
    }

    /// The index of the first block that ends after `seq`.
    #[inline]
    fn locate(&self, seq: u64) -> usize {
        let start = seq - seq % BLOCK_BITS;
        let blocks = match self {
            Self::None => return 0,
            Self::One(block) => return usize::from(block.start < start),
            Self::Many(blocks) => blocks,
        };
        match (blocks.front(), blocks.back()) {
            (Some(front), Some(back)) if front.start < start => {
                // Without gaps, the index follows from the distance.
                let guess = (((start - front.start) / BLOCK_BITS) as usize).min(blocks.len() - 1);
                if back.start < start {
                    blocks.len()
                } else if blocks[guess].start == start {
                    guess
                } else {
                    blocks.partition_point(|block| block.start < start)
                }
            }
            _ => 0,
        }
    }

    /// The block that begins at `start`, which is added if need be. The caller must leave a bit set in it.
    #[inline]
    fn open(&mut self, start: u64) -> &mut Block {
        let (at, new) = (self.locate(start), Block { start, words: [0; WORDS] });
        match self {
            _ if self.get(at).is_some_and(|block| block.start == start) => {}
            Self::None => *self = Self::One(new),
            Self::One(old) => {
                let mut blocks = VecDeque::with_capacity(FEW_BLOCKS);
                blocks.push_back(*old);
                blocks.insert(at, new);
                *self = Self::Many(blocks);
            }
            Self::Many(blocks) => blocks.insert(at, new),
        }
        self.get_mut(at).expect("it is there now")
    }

    fn remove(&mut self, emptied: Range<usize>) {
        match self {
            // A set that has been larger is likely to be so again.
            Self::Many(blocks)
                if emptied.len() < blocks.len() || blocks.capacity() > FEW_BLOCKS =>
            {
                blocks.drain(emptied);
                if blocks.capacity() > 64.max(blocks.len() * 4) {
                    blocks.shrink_to(blocks.len() * 2);
                }
            }
            _ => *self = Self::None,
        }
    }
}

impl SeqSet {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn insert(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        for number in range.start / BLOCK_BITS..range.end.div_ceil(BLOCK_BITS) {
            let block = self.blocks.open(number * BLOCK_BITS);
            for (index, mask) in block.masks(&range) {
                let added = mask & !block.words[index];
                block.words[index] |= added;
                self.len += u64::from(added.count_ones());
            }
        }
    }

    /// Returns how many of them were in the set.
    pub fn remove(&mut self, range: Range<u64>) -> u64 {
        if self.is_empty() {
            return 0;
        }
        let (before, mut at) = (self.len, self.blocks.locate(range.start));
        // Only the blocks at the two ends can keep bits, so the emptied ones are adjacent.
        let mut emptied = at..at;
        while let Some(block) = self.blocks.get_mut(at).filter(|block| block.start < range.end) {
            for (index, mask) in block.masks(&range) {
                let removed = mask & block.words[index];
                block.words[index] ^= removed;
                self.len -= u64::from(removed.count_ones());
            }
            if block.words.iter().all(|&word| word == 0) {
                emptied = if emptied.is_empty() { at } else { emptied.start }..at + 1;
            }
            at += 1;
        }
        if !emptied.is_empty() {
            self.blocks.remove(emptied);
        }
        before - self.len
    }

    pub fn contains(&self, seq: u64) -> bool {
        self.first_in(seq..seq + 1).is_some()
    }

    pub fn first_in(&self, within: Range<u64>) -> Option<u64> {
        // No block is empty, so it is in the first block that could have it, or the next.
        let at = self.blocks.locate(within.start);
        let find = |at| self.blocks.get(at).and_then(|block: &Block| block.find(within.start, 0));
        find(at).or_else(|| find(at + 1)).filter(|&seq| seq < within.end)
    }

    /// The first run of consecutive numbers within `within`, of at most `most`.
    pub fn first_range(&self, within: Range<u64>, most: u64) -> Option<Range<u64>> {
        let start = self.first_in(within.clone())?;
        let limit = within.end.min(start.saturating_add(most));
        let mut end = start;
        let mut at = self.blocks.locate(start);
        while let Some(block) =
            self.blocks.get(at).filter(|block| block.start <= end && end < limit)
        {
            at += 1;
            end = block.find(end, u64::MAX).unwrap_or(block.start + BLOCK_BITS);
        }
        Some(start..end.min(limit))
    }

    /// The runs of consecutive numbers within `within`.
    pub fn ranges(&self, mut within: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        std::iter::from_fn(move || {
            self.first_range(within.clone(), u64::MAX).inspect(|range| within.start = range.end)
        })
    }

    /// Removes and returns the runs within `within`.
    pub fn take(&mut self, within: Range<u64>) -> Ranges {
        let taken = self.ranges(within.clone()).collect();
        self.remove(within);
        taken
    }

    pub fn count(&self, range: Range<u64>) -> u64 {
        let blocks = self
            .blocks
            .iter_from(self.blocks.locate(range.start))
            .take_while(|block| block.start < range.end);
        let ones = |block: &Block| {
            block
                .masks(&range)
                .map(|(index, mask)| (block.words[index] & mask).count_ones())
                .sum::<u32>()
        };
        blocks.map(|block| u64::from(ones(block))).sum()
    }

    pub fn union_with(&mut self, other: &Self) {
        for block in other.blocks.iter_from(0) {
            for (own, word) in self.blocks.open(block.start).words.iter_mut().zip(block.words) {
                self.len += u64::from((word & !*own).count_ones());
                *own |= word;
            }
        }
    }
}

/// A few runs of sequence numbers.
pub type Ranges = SmallVec<[Range<u64>; 2]>;

/// Sorts runs that do not overlap, and makes one of those that touch.
pub fn join_neighbours(ranges: &mut Ranges) {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touch = last.end == next.start;
        if touch {
            last.end = next.end;
        }
        touch
    });
}

/// Stored as stretches of equal blocks, so that an unbroken backlog takes a few bytes at any depth.
#[derive(Serialize, Deserialize)]
struct Stretch {
    start: u64,
    blocks: u64,
    words: [u64; WORDS],
}

impl Serialize for SeqSet {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut stretches: Vec<Stretch> = Vec::new();
        for block in self.blocks.iter_from(0) {
            match stretches.last_mut() {
                Some(last)
                    if last.words == block.words
                        && last.start + last.blocks * BLOCK_BITS == block.start =>
                {
                    last.blocks += 1
                }
                _ => stretches.push(Stretch { start: block.start, blocks: 1, words: block.words }),
            }
        }
        stretches.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for SeqSet {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut set = Self::default();
        for Stretch { start, blocks, words } in Vec::deserialize(deserializer)? {
            set.len += blocks * words.iter().map(|word| u64::from(word.count_ones())).sum::<u64>();
            (0..blocks).for_each(|index| set.blocks.open(start + index * BLOCK_BITS).words = words);
        }
        Ok(set)
    }
}

/// Sequence numbers by priority.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lanes(SmallVec<[(u8, SeqSet); 1]>);

impl Lanes {
    /// The lanes, highest priority first.
    pub fn iter(&self) -> impl Iterator<Item = (u8, &SeqSet)> {
        self.0.iter().map(|(priority, set)| (*priority, set))
    }

    pub fn get(&self, priority: u8) -> Option<&SeqSet> {
        self.iter().find(|lane| lane.0 == priority).map(|lane| lane.1)
    }

    pub fn lane(&mut self, priority: u8) -> &mut SeqSet {
        let at = self.0.iter().position(|lane| lane.0 <= priority).unwrap_or(self.0.len());
        if self.0.get(at).is_none_or(|lane| lane.0 != priority) {
            self.0.insert(at, (priority, SeqSet::default()));
        }
        &mut self.0[at].1
    }

    pub fn len(&self) -> u64 {
        self.iter().map(|(_, set)| set.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.iter().all(|(_, set)| set.is_empty())
    }

    /// The next to deliver: the lowest number of the highest priority.
    pub fn next(&self) -> Option<(u8, u64)> {
        self.iter().find_map(|(priority, set)| Some((priority, set.first_in(ALL)?)))
    }

    /// The lowest number of any priority.
    pub fn first_in(&self, within: Range<u64>) -> Option<u64> {
        self.iter().filter_map(|(_, set)| set.first_in(within.clone())).min()
    }

    pub fn contains(&self, seq: u64) -> bool {
        self.iter().any(|(_, set)| set.contains(seq))
    }

    pub fn count(&self, range: Range<u64>) -> u64 {
        self.iter().map(|(_, set)| set.count(range.clone())).sum()
    }

    /// The runs within `within`, lane by lane.
    pub fn ranges(&self, within: Range<u64>) -> impl Iterator<Item = (u8, Range<u64>)> {
        self.iter().flat_map(move |(priority, set)| {
            set.ranges(within.clone()).map(move |range| (priority, range))
        })
    }

    pub fn remove(&mut self, range: Range<u64>) -> u64 {
        self.0.iter_mut().map(|(_, set)| set.remove(range.clone())).sum()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn behaves_like_an_ordered_set(steps in prop::collection::vec((any::<bool>(), 0..3000u64, prop_oneof![0..4u64, 0..900u64]), 1..40)) {
            let (mut set, mut model) = (SeqSet::default(), BTreeSet::new());
            for (add, start, length) in steps {
                let range = start..start + length;
                let inside: Vec<u64> = model.range(range.clone()).copied().collect();
                prop_assert_eq!(set.count(range.clone()), inside.len() as u64);
                prop_assert_eq!(&set.ranges(range.clone()).flatten().collect::<Vec<_>>(), &inside);
                if add {
                    set.insert(range.clone());
                    model.extend(range);
                } else {
                    prop_assert_eq!(set.remove(range.clone()), inside.len() as u64);
                    model.retain(|seq| !range.contains(seq));
                }
                prop_assert_eq!(set.len(), model.len() as u64);
            }
            let mut copy = SeqSet::default();
            copy.union_with(&postcard::from_bytes(&postcard::to_stdvec(&set).unwrap()).unwrap());
            prop_assert_eq!(copy.len(), set.len());
            prop_assert!(copy.ranges(ALL).flatten().eq(model));
        }
    }
}
