//! Giving space back: checkpoints, compaction, and spilling messages from memory into the log.
//!
//! Nothing is counted per segment as messages are consumed. A checkpoint sweeps every index, and
//! once it is synced, the segments that it does not refer to are free. Where few live messages pin
//! a segment they are copied forward, and the next checkpoint refers to the copies.

pub mod rebuild;

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;

use super::Store;
use super::destination::Destination;
use super::index::{Run, Storage, Stored};
use super::lookup;
use super::notes::{BacklogImage, DestinationImage, Image, SubscriptionImage};
use crate::broker::seqset::ALL;
use crate::log::{Bundle, Head, Mark, Messages, Position, Purpose, Room, SegmentId};
use crate::planted::planted;

/// Under load the log grows by this many times a checkpoint's size before the next is taken.
const LOG_BYTES_PER_CHECKPOINT_BYTE: u64 = 64;
/// With very long segments, this much log brings a checkpoint on before the segment is full.
const REPLAY_BYTES: u64 = 128 << 20;
const CHECKPOINT_PAUSE_MS: u64 = 1000;
/// The pause when segments are waiting to be freed, or memory to be swept.
const URGENT_PAUSE_MS: u64 = 20;
/// The pause when notes have no room, and a checkpoint has to stand for them.
const STUCK_PAUSE_MS: u64 = 200;
/// Copies that may be unsynced at once. It bounds what compaction adds to a producer's wait.
const COPY_BYTES_UNDER_WAY: u64 = 1 << 20;
/// Segments this close to the head are taken to be in memory, as written.
const WARM_SEGMENTS: SegmentId = 2;

#[derive(Default)]
pub struct Upkeep {
    /// Whether messages have gone, or been copied, since the last checkpoint.
    pub changed: bool,
    /// Whether copies wait for a checkpoint to make them count.
    copied: bool,
    taken_at: u64,
    taken_after_bytes: u64,
    taken_in_segment: SegmentId,
    size: u64,
    /// A checkpoint that waits for what it describes to be synced, and the segments that it frees.
    unwritten: Option<(Mark, Vec<u8>, Vec<SegmentId>)>,
    /// Runs to copy into the log, by destination and first sequence number.
    to_copy: VecDeque<(u64, u64)>,
    copying_bytes: u64,
    /// The destination of the last copy, the sequence number after it, and its last record.
    last_copy: (u64, u64, Position),
    /// Whether they come from memory.
    spilling: bool,
    /// Whether the last compaction was planned on a full disk. Its copies may use the log's last spare.
    rescuing: bool,
    swept_at: u64,
}

impl Store {
    /// Does what is due, and returns when something next is.
    pub(super) fn keep_up(&mut self) -> Option<u64> {
        let (now, budget) = (self.now.mono, self.memory_budget());
        let mut wake_at = None;
        let mut is_due = |at: u64| {
            if now < at {
                wake_at = Some(wake_at.map_or(at, |other: u64| other.min(at)));
            }
            now >= at
        };
        if self.storage.memory_bytes() > budget / 2
            && self.is_done_copying()
            && is_due(self.upkeep.swept_at + self.urgent_pause())
        {
            self.plan_spill(budget / 4);
        }
        self.copy_some();
        if std::mem::replace(&mut self.spilling, self.storage.memory_bytes() > budget)
            != self.spilling
        {
            self.shared.spilling.fetch_add(if self.spilling { 1 } else { u64::MAX }, Relaxed);
        }
        if self.checkpoint_due().is_some_and(is_due) {
            self.take_checkpoint();
        }
        let (log, hasty) = (&mut self.storage.log, planted!(RemoveSegmentBeforeCopyIsSynced));
        if let Some((_, contents, unneeded)) =
            self.upkeep.unwritten.take_if(|(mark, ..)| *mark <= log.synced() || hasty)
        {
            log.checkpoint(contents, unneeded);
        }
        wake_at
    }

    /// This store's share of the half of the memory limit that non-persistent messages may take.
    fn memory_budget(&self) -> u64 {
        self.shared.options.memory_limit / 2 / self.shared.options.cores as u64
    }

    fn urgent_pause(&self) -> u64 {
        URGENT_PAUSE_MS + self.upkeep.size / 10_000
    }

    fn is_done_copying(&self) -> bool {
        self.upkeep.to_copy.is_empty() && self.upkeep.copying_bytes == 0
    }

    fn checkpoint_due(&self) -> Option<u64> {
        let (upkeep, log) = (&self.upkeep, &self.storage.log);
        if upkeep.unwritten.is_some() || log.is_checkpointing() {
            return None;
        }
        let Position { segment, offset } = self.commits.resume(log).from;
        let rolled = segment != upkeep.taken_in_segment;
        // Just after a roll, the messages in flight still pin the segment before, and would for another round.
        let is_ripe = u64::from(offset) >= log.segment_bytes() / 4;
        let grown = log.appended_bytes() - upkeep.taken_after_bytes;
        let newly_short = log.shortage().is_some() && !upkeep.rescuing;
        let may_free = (rolled || upkeep.changed || newly_short && self.is_done_copying())
            && log.segments().next().is_some_and(|(oldest, _)| oldest < segment);
        if (rolled && is_ripe && may_free || grown > REPLAY_BYTES)
            && grown >= upkeep.size * LOG_BYTES_PER_CHECKPOINT_BYTE
        {
            Some(0)
        } else if may_free && (log.shortage().is_some() || upkeep.copied && self.is_done_copying())
        {
            Some(upkeep.taken_at + self.urgent_pause())
        } else if log.mark() > log.placed() && log.shortage().is_some() {
            Some(upkeep.taken_at + STUCK_PAUSE_MS.max(self.urgent_pause()))
        } else {
            may_free.then_some(upkeep.taken_at + CHECKPOINT_PAUSE_MS + upkeep.size / 2000)
        }
    }

    /// Takes a checkpoint now, unless one is under way.
    pub fn take_checkpoint(&mut self) {
        if self.upkeep.unwritten.is_some() || self.storage.log.is_checkpointing() {
            return;
        }
        let head = self.commits.resume(&self.storage.log).from.segment;
        let live_bytes = self.sweep(head);
        if self.commits.is_idle() && !live_bytes.contains_key(&head) {
            self.storage.log.give_up_head();
        }
        if self.commits.is_settled() {
            self.storage.log.cover_unplaced();
        }
        let resume = self.commits.resume(&self.storage.log);
        let mut destinations: Vec<_> =
            self.destinations.values().filter_map(|destination| image(destination)).collect();
        destinations.sort_unstable_by_key(|image| image.number);
        let tickets = self.commits.tickets.iter().cloned().collect();
        let image =
            Image { resume, next_destination: self.next_destination, tickets, destinations };
        let contents = postcard::to_stdvec(&image).expect("an image is plain data");

        let log = &self.storage.log;
        let sealed = log.segments().filter(|(id, _)| *id < resume.from.segment);
        let (pinned, unneeded): (Vec<_>, Vec<_>) =
            sealed.partition(|(id, _)| live_bytes.contains_key(id));
        let pinned = pinned
            .iter()
            .map(|(id, segment)| (*id, live_bytes[id], segment.bytes.len() as u64))
            .collect();
        let upkeep = &mut self.upkeep;
        (upkeep.changed, upkeep.copied, upkeep.size) = (false, false, contents.len() as u64);
        (upkeep.taken_at, upkeep.taken_after_bytes, upkeep.taken_in_segment) =
            (self.now.mono, log.appended_bytes(), resume.from.segment);
        upkeep.unwritten =
            Some((log.placed(), contents, unneeded.iter().map(|(id, _)| *id).collect()));
        if self.is_done_copying() {
            self.plan_compaction(pinned);
        }
    }

    /// Drops all that refers only to consumed messages. Returns about how many live bytes each segment has.
    fn sweep(&mut self, head: SegmentId) -> BTreeMap<SegmentId, u64> {
        let mut live_bytes = BTreeMap::new();
        let mut lookup_entries = 0;
        // A copy under way will replace its run as that was.
        let may_join = self.is_done_copying();
        for destination in self.destinations.values_mut() {
            if may_join {
                destination.index.join_runs();
            }
            lookup_entries += destination.lookups.sweep(self.now.mono);
            sweep(destination, &mut self.storage, |run, live| {
                run.verified &= run.in_memory() || run.last.segment + WARM_SEGMENTS >= head;
                *live_bytes.entry(run.last.segment).or_default() +=
                    u64::from(run.bytes) * live / u64::from(run.stored);
            });
        }
        self.lookup_room = lookup::entries_max(&self.shared.options).saturating_sub(lookup_entries);
        self.upkeep.swept_at = self.now.mono;
        live_bytes
    }

    /// Picks the emptiest of the `pinned` segments, each given with its live bytes and its length.
    fn plan_compaction(&mut self, mut pinned: Vec<(SegmentId, u64, u64)>) {
        let segment_bytes = self.storage.log.segment_bytes();
        let (live, mut held) =
            pinned.iter().fold((0, 0), |sum, segment| (sum.0 + segment.1, sum.1 + segment.2));
        pinned.sort_unstable_by_key(|&(id, live, length)| (live * 1024 / length.max(1), id));
        let (mut victims, mut to_copy) = (Vec::new(), 0);
        (self.upkeep.rescuing, self.upkeep.spilling) =
            (self.storage.log.shortage().is_some(), false);
        for (id, bytes, length) in pinned {
            let worth_it = if self.upkeep.rescuing {
                to_copy + bytes <= segment_bytes / 2
            } else {
                held > live + live / 2 + segment_bytes * 2
                    && bytes * 5 <= length * 3
                    && to_copy <= segment_bytes * 2
            };
            if !worth_it {
                break;
            }
            (held, to_copy) = (held - length.saturating_sub(bytes), to_copy + bytes);
            victims.push(id);
        }
        if !victims.is_empty() {
            victims.sort_unstable();
            self.plan_copies(|run| victims.binary_search(&run.last.segment).is_ok());
        }
    }

    /// Frees consumed records in memory, and has live ones moved to the log until `keep_bytes` remain.
    fn plan_spill(&mut self, keep_bytes: u64) {
        self.sweep(0);
        self.upkeep.spilling = true;
        let mut excess = self.storage.memory_bytes().saturating_sub(keep_bytes);
        self.plan_copies(|run| {
            let chosen = run.in_memory() && excess > 0;
            excess = excess.saturating_sub(if chosen { run.bytes.into() } else { 0 });
            chosen
        });
    }

    fn plan_copies(&mut self, mut chosen: impl FnMut(&Run) -> bool) {
        // The deepest first, as the likeliest to lie unread; and in an order that does not depend on hashing.
        let mut destinations: Vec<_> = self
            .destinations
            .values()
            .filter(|destination| !destination.index.runs.is_empty())
            .collect();
        destinations.sort_unstable_by_key(|destination| {
            (std::cmp::Reverse(destination.index.runs.len()), destination.number)
        });
        for destination in destinations {
            let runs = destination.index.runs.iter().filter(|run| chosen(run));
            self.upkeep.to_copy.extend(runs.map(|run| (destination.number, run.first)));
        }
    }

    fn copy_some(&mut self) {
        while self.upkeep.copying_bytes < COPY_BYTES_UNDER_WAY && !self.upkeep.to_copy.is_empty() {
            // Part of a segment, copied into the last spare, would pin that and free nothing.
            let (count, purpose) = if self.upkeep.rescuing && !self.upkeep.spilling {
                (self.upkeep.to_copy.len(), Purpose::Notes)
            } else {
                (1, Purpose::Messages)
            };
            let copy = |&(number, first): &(u64, u64)| {
                let destination = self.destinations.get(&number)?;
                let run = destination.index.runs[destination.index.locate(first)?];
                // A damaged run stays where it is, and keeps its segment.
                self.storage
                    .verify(&run)
                    .then(|| (number, run, live_copies(destination, run, &self.storage)))
            };
            let runs: Vec<_> = self.upkeep.to_copy.range(..count).filter_map(copy).collect();
            let bytes = runs
                .iter()
                .flat_map(|(.., copies)| copies)
                .map(|(_, bundle, _)| bundle.record_bytes())
                .sum();
            let room = if bytes == 0 {
                Room::Ready
            } else {
                self.storage.log.room(bytes, purpose, self.now.mono)
            };
            match room {
                Room::Ready => runs
                    .into_iter()
                    .for_each(|(number, run, copies)| self.append_copies(number, run, copies)),
                Room::Soon => return,
                // The checkpoint under way may free a segment.
                Room::Full(_)
                    if self.upkeep.unwritten.is_some() || self.storage.log.is_checkpointing() =>
                {
                    return;
                }
                Room::Full(_) => return self.upkeep.to_copy.clear(),
            }
            self.upkeep.to_copy.drain(..count);
        }
    }

    fn append_copies(&mut self, number: u64, old: Run, copies: Vec<(Head, Bundle, u16)>) {
        let log = &mut self.storage.log;
        let resume = log.resume();
        // Copies of neighbouring runs point to each other, so that a sweep can make one run of them.
        let (previous_number, previous_end, previous) = self.upkeep.last_copy;
        let chained = (previous_number, previous_end, previous.segment)
            == (number, old.first, resume.from.segment);
        let last = if chained { previous } else { Position::default() };
        let mut run = Run { stored: 0, records: 0, bytes: 0, last, verified: true, chained, ..old };
        for (head, bundle, live) in copies {
            let (at, record) =
                log.append(bundle.finish(&Head { previous: run.last.offset, ..head }));
            (run.stored, run.records, run.bytes, run.last) =
                (run.stored + live, run.records + 1, run.bytes + record.len() as u32, at);
        }
        if run.records > 0 {
            self.upkeep.last_copy = (number, run.seqs().end, run.last);
            self.upkeep.copying_bytes += u64::from(run.bytes);
            if planted!(RemoveSegmentBeforeCopyIsSynced) {
                return self.relocated(number, run);
            }
            self.commits.relocate(log.placed(), resume, number, run);
        }
    }

    /// Points the index at a copy that is synced.
    pub(super) fn relocated(&mut self, number: u64, run: Run) {
        self.upkeep.copying_bytes -= u64::from(run.bytes);
        if let Some(destination) = self.destinations.get_mut(&number)
            && let Some(at) = destination.index.locate(run.first)
        {
            let old = std::mem::replace(&mut destination.index.runs[at], run);
            self.storage.free(&old);
            self.upkeep.copied |= !old.in_memory();
            self.upkeep.changed |= !old.in_memory();
        }
    }
}

/// Drops a destination's dead runs, timers and keys, and shows `visit` each other run with its live messages.
fn sweep(
    destination: &mut Destination,
    storage: &mut Storage,
    mut visit: impl FnMut(&mut Run, u64),
) {
    if destination.index.runs.is_empty()
        && destination.next_timer().is_none()
        && destination.keys.is_none()
    {
        return destination.index.runs.shrink_to(4);
    }
    let live = destination.live(ALL);
    let runs = &mut destination.index.runs;
    runs.retain_mut(|run| {
        let count = live.count(run.seqs());
        if count > 0 {
            visit(run, count)
        } else {
            storage.free(run)
        }
        count > 0
    });
    runs.shrink_to(runs.len() * 2);
    destination.delays.retain(|seqs| live.first_in(seqs).is_some());
    destination.expiries.retain(|seqs| live.first_in(seqs).is_some());
    if let Some(keys) = &mut destination.keys {
        keys.last_values.retain(|_, seq| live.contains(*seq));
    }
}

/// A run's records with only their live messages, and how many those are.
fn live_copies(destination: &Destination, run: Run, storage: &Storage) -> Vec<(Head, Bundle, u16)> {
    let live = destination.live(run.seqs());
    let copy = |(Stored { messages, .. }, _)| {
        let (bundle, head) = live_part(&messages, |seq| live.contains(*seq))?;
        Some((head, bundle, live.count(messages.seqs()) as u16))
    };
    let mut copies: Vec<_> = storage.records(run).filter_map(copy).collect();
    copies.reverse();
    copies
}

/// A copy of the messages that are kept. Another between two of them is left empty, which keeps the numbering.
fn live_part(messages: &Messages, keeps: impl Fn(&u64) -> bool + Copy) -> Option<(Bundle, Head)> {
    let kept = messages.seqs().find(keeps)?..messages.seqs().rfind(keeps)? + 1;
    let mut bundle = Bundle::with_capacity(messages.size(&kept) as usize);
    for seq in kept.clone() {
        bundle.push(&[], if keeps(&seq) { messages.get(seq) } else { &[] }, messages.traits(seq));
    }
    Some((bundle, Head { first_seq: kept.start, copy: true, ..messages.head() }))
}

/// `None` for a temporary destination.
fn image(destination: &Destination) -> Option<DestinationImage> {
    let backlogs =
        destination.backlogs.iter().filter(|(_, backlog)| backlog.durable).map(|(_, backlog)| {
            BacklogImage {
                subscription: backlog
                    .subscription
                    .as_ref()
                    .and_then(|sub| SubscriptionImage::new(sub.id, backlog.from_seq, &sub.terms)),
                live: backlog.live.clone(),
                bytes: backlog.bytes,
                failures: backlog
                    .failures
                    .iter()
                    .map(|(seqs, &count)| (seqs.clone(), count))
                    .collect(),
            }
        });
    let keys = destination.keys.iter();
    destination.place.owner.is_none().then(|| DestinationImage {
        number: destination.number,
        name: (&destination.place.address).into(),
        paused: destination.paused,
        next_seq: destination.next_seq,
        runs: destination.index.runs.iter().filter(|run| run.durable).copied().collect(),
        backlogs: backlogs.collect(),
        delays: destination.delays.clone(),
        expiries: destination.expiries.clone(),
        recent_ids: keys.clone().flat_map(|keys| keys.recent_ids.iter().copied()).collect(),
        last_values: keys
            .flat_map(|keys| keys.last_values.iter().map(|(&key, &seq)| (key, seq)))
            .collect(),
    })
}
