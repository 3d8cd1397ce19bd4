//! Finds lost, repeated and reordered messages, in memory that does not grow with their number.
//!
//! Each link checks that a stream's sequence numbers rise. At the end the links of an audience
//! together must have the count, and the sum of hashes, of exactly the numbers that were sent.

use std::ops::Range;

use hashbrown::HashMap;

use crate::plan::Audience;
use crate::stamp::Stamp;

/// A run's number and a stream of that run.
pub type StreamId = (u32, u32);

/// What one link has received.
#[derive(Default)]
pub struct Tallies(HashMap<StreamId, Tally>);

#[derive(Clone, Copy)]
struct Tally {
    count: u64,
    digest: u64,
    lowest: u32,
    highest: u32,
}

impl Tally {
    const EMPTY: Self = Self { count: 0, digest: 0, lowest: u32::MAX, highest: 0 };

    #[inline]
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.digest = self.digest.wrapping_add(other.digest);
        self.lowest = self.lowest.min(other.lowest);
        self.highest = self.highest.max(other.highest);
    }
}

impl Tallies {
    /// Counts a message, and fails if `is_ordered` and it does not come after those before it.
    #[inline]
    pub fn record(&mut self, stamp: Stamp, is_ordered: bool) -> Result<(), String> {
        let Stamp { run, stream, sequence, .. } = stamp;
        let tally = self.0.entry((run, stream)).or_insert(Tally::EMPTY);
        if is_ordered && tally.count > 0 && sequence <= tally.highest {
            let (highest, count) = (tally.highest, tally.count);
            let was_seen = sequence == highest
                || (sequence >= tally.lowest && count == u64::from(highest - tally.lowest) + 1);
            let fault = if was_seen { "repeated" } else { "reordered" };
            return Err(format!(
                "message {sequence} of stream {stream} was {fault}, after {highest}"
            ));
        }
        let digest = mix(sequence.into());
        tally.add(Tally { count: 1, digest, lowest: sequence, highest: sequence });
        Ok(())
    }
}

/// What every audience has received.
#[derive(Default)]
pub struct Ledger(HashMap<(Audience, StreamId), Tally>);

impl Ledger {
    pub fn add(&mut self, audience: Audience, tallies: Tallies) {
        let tallies = tallies.0.into_iter().map(|(stream, tally)| ((audience, stream), tally));
        self.merge(Self(tallies.collect()));
    }

    pub fn merge(&mut self, other: Self) {
        for (key, tally) in other.0 {
            self.0.entry(key).or_insert(Tally::EMPTY).add(tally);
        }
    }

    /// Checks that each stream, of this length, reached these audiences and no others.
    pub fn verify(
        mut self,
        streams: impl IntoIterator<Item = (StreamId, u32, Vec<Audience>)>,
    ) -> Result<(), String> {
        let mut faults = Faults::default();
        for (stream, length, audiences) in streams {
            let digest = digest_of(0..length.into());
            for audience in audiences {
                let tally = self.0.remove(&(audience, stream)).unwrap_or(Tally::EMPTY);
                faults.compare(tally, length.into(), digest);
            }
        }
        faults.misdelivered = self.0.values().map(|tally| tally.count).sum();
        faults.verdict()
    }

    /// For a backlog of unknown making: checks that no stream has a gap or a repeat.
    pub fn verify_unbroken(self) -> Result<(), String> {
        let mut faults = Faults::default();
        for tally in self.0.into_values() {
            let span = u64::from(tally.lowest)..u64::from(tally.highest) + 1;
            let length = span.end - span.start;
            faults.compare(tally, length, if length == tally.count { digest_of(span) } else { 0 });
        }
        faults.verdict()
    }
}

#[derive(Default)]
struct Faults {
    lost: u64,
    repeated: u64,
    misdelivered: u64,
}

impl Faults {
    fn compare(&mut self, tally: Tally, count: u64, digest: u64) {
        let was_swapped = u64::from(tally.count == count && tally.digest != digest);
        self.lost += count.saturating_sub(tally.count) + was_swapped;
        self.repeated += tally.count.saturating_sub(count) + was_swapped;
    }

    fn verdict(self) -> Result<(), String> {
        let Self { lost, repeated, misdelivered } = self;
        let faults = [(lost, "lost"), (repeated, "repeated"), (misdelivered, "misdelivered")];
        let faults = faults.iter().filter(|(count, _)| *count > 0);
        let faults: Vec<_> = faults.map(|(count, fault)| format!("{count} {fault}")).collect();
        if faults.is_empty() { Ok(()) } else { Err(format!("messages: {}", faults.join(", "))) }
    }
}

fn digest_of(sequences: Range<u64>) -> u64 {
    sequences.map(mix).fold(0, u64::wrapping_add)
}

#[inline]
pub fn mix(number: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&number.to_le_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ledger of consumers that got these sequence numbers of one stream.
    fn ledger(links: &[(Audience, &[u32])]) -> Result<Ledger, String> {
        let mut ledger = Ledger::default();
        for (audience, sequences) in links {
            let mut tallies = Tallies::default();
            for &sequence in *sequences {
                let stamp = Stamp { run: Stamp::RUN_MASK, stream: 7, sequence, sent_ns: 1 << 47 };
                assert_eq!(Stamp::read(&stamp.to_bytes()), Some(stamp));
                tallies.record(stamp, true)?;
            }
            ledger.add(*audience, tallies);
        }
        Ok(ledger)
    }

    /// The verdict on a queue that was sent 0 to 3.
    fn queue(links: &[&[u32]]) -> Result<(), String> {
        let links: Vec<_> = links.iter().map(|link| (Audience::Competitors, *link)).collect();
        ledger(&links)?.verify([((Stamp::RUN_MASK, 7), 4, vec![Audience::Competitors])])
    }

    #[test]
    fn each_message_once_and_in_order_passes() {
        assert_eq!(queue(&[&[0, 1, 2, 3]]), Ok(()));
        assert_eq!(queue(&[&[1, 2], &[0, 3], &[]]), Ok(()));
    }

    #[test]
    fn loss_is_found_at_the_start_in_the_middle_and_at_the_end() {
        for received in [[1, 2, 3], [0, 2, 3], [0, 1, 2]] {
            assert_eq!(queue(&[&received]), Err("messages: 1 lost".into()));
        }
        assert_eq!(queue(&[]), Err("messages: 4 lost".into()));
    }

    #[test]
    fn repeat_is_found_on_one_link_and_across_two() {
        assert!(queue(&[&[0, 1, 2, 1, 3]]).unwrap_err().contains("repeated"));
        assert_eq!(queue(&[&[0, 1, 2], &[2, 3]]), Err("messages: 1 repeated".into()));
    }

    #[test]
    fn repeats_do_not_hide_losses_with_the_same_sum() {
        assert_eq!(queue(&[&[0, 3], &[0, 3]]), Err("messages: 1 lost, 1 repeated".into()));
    }

    #[test]
    fn reordering_is_found() {
        assert!(queue(&[&[0, 2, 1, 3]]).unwrap_err().contains("reordered"));
    }

    #[test]
    fn each_subscriber_is_owed_its_own_copy_and_no_one_else_is() {
        let [a, b, c] = [0, 1, 2].map(Audience::Consumer);
        let ledger = ledger(&[(a, &[0, 1]), (b, &[0]), (c, &[1])]).unwrap();
        let verdict = ledger.verify([((Stamp::RUN_MASK, 7), 2, vec![a, b])]);
        assert_eq!(verdict, Err("messages: 1 lost, 1 misdelivered".into()));
    }

    #[test]
    fn backlog_may_start_anywhere_but_has_no_gap() {
        let verdict = |link| ledger(&[(Audience::Competitors, link)])?.verify_unbroken();
        assert_eq!(verdict(&[5, 6, 7]), Ok(()));
        assert_eq!(verdict(&[5, 7]), Err("messages: 1 lost".into()));
    }
}
