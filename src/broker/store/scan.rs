//! An operator's walk through a backlog, oldest first, to browse, purge, move or retry messages.
//!
//! A walk goes in short steps, and the backlog may change between any two. It ends at the message
//! that was the newest when it began, so it never meets what it has itself sent back.

use std::ops::Range;

use bytes::Bytes;

use super::Store;
use super::backlog::Backlog;
use super::dispatch::Turn;
use super::index::Stored;
use super::operate::Carrier;
use crate::broker::mail::BacklogId;
use crate::broker::seqset::{ALL, SeqSet};
use crate::selector::Selector;

/// The sequence numbers that one step covers: if it reads the messages, and if it does not.
const READ_STEP: u64 = 128;
const BLIND_STEP: u64 = 4096;

pub struct Scan {
    pub backlog: BacklogId,
    /// What is still to be looked at.
    pub rest: Range<u64>,
    pub selector: Option<Selector>,
    /// If given, no other messages are chosen.
    pub only: Option<SeqSet>,
    /// How many more messages it may take.
    pub wanted: u64,
    pub scanned: u64,
    pub taken: u64,
    /// Messages chosen and left in place, and why the last one was.
    pub skipped: u64,
    pub skip_reason: Option<String>,
}

/// A browsed message.
pub struct Found {
    pub seq: u64,
    pub state: &'static str,
    pub enqueued: u64,
    pub failures: u32,
    /// Empty if it is damaged.
    pub message: Bytes,
}

/// The messages that one step chose. If it read them, they are all in one record.
struct Chosen<'a> {
    seqs: SeqSet,
    stored: Option<Stored<'a>>,
}

impl Scan {
    fn skip(&mut self, count: u64, reason: impl Into<String>) {
        if count > 0 {
            self.skipped += count;
            self.skip_reason = Some(reason.into());
        }
    }

    /// Moves past the next few live messages. `None` at the end.
    fn choose<'a>(
        &mut self,
        backlog: &Backlog,
        turn: &mut Turn<'a>,
        read: bool,
    ) -> Option<Chosen<'a>> {
        if let Some(only) = &self.only {
            self.rest.start = only.first_in(self.rest.clone())?;
        }
        let start = backlog.live.first_in(self.rest.clone()).filter(|_| self.wanted > 0)?;
        let read = read || self.selector.is_some();
        let stored = if read { turn.index.find(start, turn.storage) } else { None };
        let end = match stored {
            Some(stored) => stored.messages.seqs().end.min(start + READ_STEP),
            None if read => start + 1,
            None => start + BLIND_STEP,
        };
        let window = start..end.min(self.rest.end);
        self.rest.start = window.end;
        let mut seqs = SeqSet::default();
        for (_, live) in backlog.live.ranges(window.clone()) {
            match &self.only {
                Some(only) => only.ranges(live).for_each(|named| seqs.insert(named)),
                None => seqs.insert(live),
            }
        }
        self.scanned += seqs.len();
        if let Some(selector) = &self.selector {
            for seq in window {
                if seqs.contains(seq)
                    && !stored.is_some_and(|it| selector.matches(it.messages.get(seq)))
                {
                    seqs.remove(seq..seq + 1);
                }
            }
        }
        Some(Chosen { seqs, stored })
    }

    fn count_taken(&mut self, count: u64) {
        self.taken += count;
        self.wanted -= count;
    }
}

/// Each step returns whether more may be left, or `None` if the backlog is gone.
impl Store {
    /// A walk through all that a backlog now has, and how many messages that is.
    pub fn scan(&self, id: BacklogId) -> Option<(Scan, u64)> {
        let (destination, backlog) = self.backlog(id)?;
        let scan = Scan {
            backlog: id,
            rest: 0..destination.next_seq,
            selector: None,
            only: None,
            wanted: u64::MAX,
            scanned: 0,
            taken: 0,
            skipped: 0,
            skip_reason: None,
        };
        Some((scan, backlog.live.len()))
    }

    pub fn browse_step(&mut self, scan: &mut Scan, found: &mut Vec<Found>) -> Option<bool> {
        let (backlog, mut turn) = self.work_on(scan.backlog)?;
        let Some(Chosen { seqs, stored }) = scan.choose(backlog, &mut turn, true) else {
            return Some(false);
        };
        for seq in seqs.ranges(ALL).flatten() {
            if scan.wanted == 0 {
                scan.rest.start = seq;
                break;
            }
            scan.count_taken(1);
            found.push(Found {
                seq,
                state: if stored.is_some() { state_of(backlog, seq) } else { "damaged" },
                enqueued: stored.map_or(0, |stored| stored.messages.head().time),
                failures: backlog.failures.get(&seq).copied().unwrap_or(0),
                message: stored
                    .map_or_else(Bytes::new, |it| it.share().slice(it.messages.span(seq))),
            });
        }
        Some(true)
    }

    /// Whether the walk has live messages ahead of it.
    pub fn has_more(&self, scan: &Scan) -> bool {
        self.backlog(scan.backlog)
            .is_some_and(|(_, it)| it.live.first_in(scan.rest.clone()).is_some())
    }

    /// The removals are durable after the next `Command::Flush`.
    pub fn purge_step(&mut self, scan: &mut Scan) -> Option<bool> {
        let (backlog, mut turn) = self.work_on(scan.backlog)?;
        let Some(Chosen { mut seqs, .. }) = scan.choose(backlog, &mut turn, false) else {
            return Some(false);
        };
        let Some(first) = seqs.first_in(ALL) else { return Some(true) };
        let (window, chosen) = (first..scan.rest.start, seqs.len());
        if backlog.ready.count(window.clone()) < backlog.live.count(window.clone()) {
            let held = backlog.consumers.iter().map(|(_, consumer)| &consumer.held);
            for busy in held.chain([&backlog.enlisted]).flat_map(|set| set.ranges(window.clone())) {
                seqs.remove(busy);
            }
            scan.skip(chosen - seqs.len(), "a consumer or a transaction holds it");
        }
        for seqs in seqs.ranges(ALL) {
            let count = scan.wanted.min(seqs.end - seqs.start);
            if count > 0 {
                scan.count_taken(backlog.remove(seqs.start..seqs.start + count));
            }
        }
        Some(true)
    }

    /// Enlists ready messages in the carrier's work, which the caller must submit.
    pub fn carry_step(&mut self, scan: &mut Scan, carrier: &mut Carrier) -> Option<bool> {
        let (backlog, mut turn) = self.work_on(scan.backlog)?;
        let Some(Chosen { seqs, stored }) = scan.choose(backlog, &mut turn, true) else {
            return Some(false);
        };
        for seq in seqs.ranges(ALL).flatten() {
            if scan.wanted == 0 {
                break;
            }
            // A timer could hand any other message to a consumer while it is on its way.
            let carried = match stored {
                None => Err("it is damaged".into()),
                Some(_) if !backlog.ready.contains(seq) => {
                    Err("it is not ready: it is delayed, or a consumer or a group holds it".into())
                }
                Some(it) => carrier.add(it.messages.get(seq), it.messages.head().moved),
            };
            if let Err(reason) = carried {
                scan.skip(1, reason);
                continue;
            }
            backlog.ready.remove(seq..seq + 1);
            backlog.enlisted.insert(seq..seq + 1);
            carrier.work.acknowledge(scan.backlog, seq..seq + 1);
            scan.count_taken(1);
        }
        Some(true)
    }
}

fn state_of(backlog: &Backlog, seq: u64) -> &'static str {
    if backlog.ready.contains(seq) {
        "ready"
    } else if backlog.enlisted.contains(seq) {
        "in_transaction"
    } else if backlog.consumers.iter().any(|(_, consumer)| consumer.held.contains(seq)) {
        "unacknowledged"
    } else {
        "waiting"
    }
}
