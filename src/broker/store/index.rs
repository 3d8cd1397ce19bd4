//! Where a destination's messages are: runs of records, in the log or in memory.
//!
//! A run names only its last record. Each record points to the one before it, so a run covers
//! several whatever lies between them, and the index costs far less than a byte per message.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use slab::Slab;

use crate::log::{Log, Messages, Position, Record};

/// Bounds the walk to a message, and the bytes verified or copied in one go.
const RUN_RECORDS_MAX: u8 = 16;
const RUN_BYTES_MAX: usize = 256 << 10;
/// What a record in memory costs besides its bytes.
const MEMORY_OVERHEAD_BYTES: u64 = 192;
const READ_AHEAD_BYTES: u64 = 16 << 20;
/// The segment number of runs in memory, whose offset is a key of [`Storage::memory`].
const MEMORY: u32 = 0;

/// The two places that a store keeps records in.
pub struct Storage {
    pub log: Log,
    memory: Slab<Bytes>,
    memory_bytes: u64,
}

impl Storage {
    pub fn new(log: Log) -> Self {
        Self { log, memory: Slab::new(), memory_bytes: 0 }
    }

    /// Of the non-persistent messages held in memory.
    pub fn memory_bytes(&self) -> u64 {
        self.memory_bytes
    }

    pub fn keep(&mut self, record: Bytes) -> Position {
        self.memory_bytes += record.len() as u64 + MEMORY_OVERHEAD_BYTES;
        Position { segment: MEMORY, offset: self.memory.insert(record) as u32 }
    }

    pub fn free(&mut self, run: &Run) {
        if run.in_memory() {
            self.memory_bytes -=
                self.memory.remove(run.last.offset as usize).len() as u64 + MEMORY_OVERHEAD_BYTES;
            if self.memory.is_empty() && self.memory.capacity() > 4096 {
                self.memory = Slab::new();
            }
        }
    }

    /// The records of a run, last first, each with its offset. A damaged one may end the walk early.
    pub fn records(&self, run: Run) -> impl Iterator<Item = (Stored<'_>, u32)> {
        let owner = if run.in_memory() {
            self.memory.get(run.last.offset as usize)
        } else {
            self.log.segment(run.last.segment).map(|segment| &segment.bytes)
        };
        let mut offset = if run.in_memory() { 0 } else { run.last.offset };
        let walk = std::iter::from_fn(move || {
            let (owner, at) = (owner?, offset);
            let messages = Messages::decode(Record::frame(owner, at)?)?;
            offset = messages.head().previous;
            Some((Stored { owner, messages }, at))
        });
        walk.take(run.records.into())
    }

    /// Whether the record at `offset` of a run's segment has the bytes that were written.
    pub fn is_intact(&self, run: &Run, offset: u32) -> bool {
        let segment = self.log.segment(run.last.segment);
        run.verified
            || segment.is_some_and(|segment| {
                Record::verify(&segment.bytes, segment.salt, offset).is_some()
            })
    }

    /// Whether all of a run is there and intact.
    pub fn verify(&self, run: &Run) -> bool {
        run.verified
            || self.records(*run).filter(|(_, offset)| self.is_intact(run, *offset)).count()
                == usize::from(run.records)
    }
}

/// A record, and the memory that it lies in.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    owner: &'a Bytes,
    pub messages: Messages<'a>,
}

impl Stored<'_> {
    /// The record's bytes, kept in place for as long as the result lives.
    pub fn share(&self) -> Bytes {
        self.owner.slice_ref(self.messages.bytes())
    }
}

/// Records of one segment that hold the messages from `first` on.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Run {
    pub first: u64,
    /// How many sequence numbers it covers.
    pub span: u16,
    /// How many of those it has. Compaction leaves out consumed ones.
    pub stored: u16,
    pub records: u8,
    pub bytes: u32,
    pub last: Position,
    #[serde(skip, default = "durable")]
    pub durable: bool,
    /// Whether it was written or checked lately. Any other is checked before it is read.
    #[serde(skip)]
    pub verified: bool,
    /// Whether that check failed. Its records are then checked at each read.
    #[serde(skip)]
    pub damaged: bool,
    /// Whether its first record points to the last of the run before it.
    #[serde(skip)]
    pub chained: bool,
}

/// Checkpoints hold only durable runs.
fn durable() -> bool {
    true
}

impl Run {
    pub fn seqs(&self) -> Range<u64> {
        self.first..self.first + u64::from(self.span)
    }

    /// Takes in the run after it, if the two can be one.
    pub fn absorb(&mut self, next: &Self) -> bool {
        let joins = next.chained
            && !self.in_memory()
            && (self.seqs().end, self.last.segment, self.durable)
                == (next.first, next.last.segment, next.durable)
            && self.records + next.records <= RUN_RECORDS_MAX
            && self.bytes as usize + next.bytes as usize <= RUN_BYTES_MAX
            && self.span.checked_add(next.span).is_some();
        if joins {
            (self.span, self.stored, self.records) =
                (self.span + next.span, self.stored + next.stored, self.records + next.records);
            (self.bytes, self.last) = (self.bytes + next.bytes, next.last);
        }
        joins
    }

    pub fn in_memory(&self) -> bool {
        self.last.segment == MEMORY
    }
}

pub struct Index {
    destination: u64,
    /// In order of sequence number.
    pub runs: VecDeque<Run>,
    /// Where a reader met a run that had not been read lately.
    cold: Option<u64>,
}

impl Index {
    pub fn new(destination: u64) -> Self {
        Self { destination, runs: VecDeque::new(), cold: None }
    }

    /// Adds a record that follows all others.
    pub fn push(&mut self, messages: &Messages, at: Position) {
        let (seqs, head, bytes) = (messages.seqs(), messages.head(), messages.bytes().len());
        let count = (seqs.end - seqs.start) as u16;
        let previous = Position { offset: head.previous, ..at };
        let run = Run {
            first: seqs.start,
            span: count,
            stored: count,
            records: 1,
            bytes: bytes as u32,
            last: at,
            durable: head.durable,
            verified: true,
            damaged: false,
            chained: self.runs.back().is_some_and(|last| last.last == previous),
        };
        if !self.runs.back_mut().is_some_and(|last| last.absorb(&run)) {
            self.runs.push_back(Run { chained: false, ..run });
        }
    }

    /// The index of the run that covers `seq`.
    pub fn locate(&self, seq: u64) -> Option<usize> {
        let at = match self.runs.back() {
            Some(last) if last.first <= seq => self.runs.len() - 1,
            _ => self.runs.partition_point(|run| run.first <= seq).checked_sub(1)?,
        };
        self.runs[at].seqs().contains(&seq).then_some(at)
    }

    /// The record with message `seq`. For a live message, `None` means that the disk has damaged it.
    pub fn find<'a>(&mut self, seq: u64, storage: &'a Storage) -> Option<Stored<'a>> {
        let at = self.locate(seq)?;
        let run = &mut self.runs[at];
        if !run.verified && !run.damaged {
            self.cold = Some(seq);
            run.verified = storage.verify(run);
            run.damaged = !run.verified;
            if run.damaged {
                tracing::error!(
                    "the log is damaged at or shortly before {}; messages that fail their checksum are withheld. \
                     Run `postino check` to see which, and `postino salvage` to save the rest",
                    run.last
                );
            }
        }
        let (stored, offset) =
            storage.records(*run).find(|(stored, _)| stored.messages.seqs().contains(&seq))?;
        // A damaged record on the way may have pointed to another destination's.
        let own = run.verified || stored.messages.head().destination == self.destination;
        (own && storage.is_intact(run, offset)).then_some(stored)
    }

    /// Has the runs after the last cold read brought into memory, so that reading them will not stall the core.
    pub fn read_ahead(&mut self, log: &mut Log) {
        let Some(at) = self.cold.take().and_then(|seq| self.locate(seq)) else { return };
        let mut bytes = 0;
        for run in self.runs.range(at..).take(256).filter(|run| !run.verified) {
            log.read_ahead(run.last);
            bytes += u64::from(run.bytes).max(64 << 10);
            if bytes > READ_AHEAD_BYTES {
                break;
            }
        }
    }

    /// Makes one run of neighbours that were copied together.
    pub fn join_runs(&mut self) {
        if self.runs.iter().any(|run| run.chained) {
            let mut runs = Vec::from(std::mem::take(&mut self.runs));
            runs.dedup_by(|next, run| run.absorb(next));
            self.runs = runs.into_iter().map(|run| Run { chained: false, ..run }).collect();
        }
    }

    /// Drops the runs that lie wholly below `seq`.
    pub fn trim(&mut self, seq: u64, storage: &mut Storage) {
        while let Some(run) = self.runs.front().filter(|run| run.seqs().end <= seq) {
            storage.free(run);
            self.runs.pop_front();
        }
    }
}
