//! The log: batches of checksummed records in preallocated, memory-mapped segment files.
//!
//! A [`Log`] makes no system calls. It hands out [`Write`]s and [`Job`]s and is told when they are
//! done. One write is under way at a time and the next batch forms behind it, which is all there is
//! to group commit. A batch survives a power cut whole or not at all.
//!
//! Messages are taken only while a spare segment stands behind the one they go into. Notes may use
//! that last spare, so consumers can go on acknowledging, and free space, on a full disk.

pub mod checkpoint;
mod disk;
mod files;
mod messages;
mod record;
mod recovery;
mod segments;
pub mod snapshot;
pub mod walk;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use disk::{Disk, Done, Job, Mapping, Write, list_segments, segment_name, share};
pub use files::{DataDir, DataDirError, FORMAT_VERSION, LOCK, META};
pub use messages::{Bundle, Head, Messages, Traits};
pub use record::{BatchHeader, Position, Record, Salt, SegmentId};
pub use recovery::{Recovery, RecoveryError};
use segments::Segments;
pub use segments::{Segment, Space};

/// Records below this size are packed together rather than written from their own buffers.
const PACK_BELOW_BYTES: usize = 2 << 10;
/// A small write into blocks never written carries zeros after it, so that the next small writes
/// sync without a journal commit.
static ZEROS: [u8; 256 << 10] = [0; 256 << 10];
const PAD_BELOW_BYTES: u32 = 32 << 10;
const READ_AHEAD_BYTES: u32 = 4 << 20;

/// Counts the records given to a log since start-up. A record is synced once [`Log::synced`] reaches its mark.
pub type Mark = u64;

/// One core's log.
pub struct Log {
    segments: Segments,
    /// Where the next record goes. `None` between segments.
    head: Option<Position>,
    /// Batches not yet handed out. The last may still grow.
    batches: VecDeque<Batch>,
    /// The end of the last batch handed out.
    written: Position,
    writing: Option<Mark>,
    /// Notes that have no room yet. Nothing overtakes them.
    unplaced: VecDeque<Vec<u8>>,
    placed: Mark,
    synced: Mark,
    appended_bytes: u64,
    /// Whether the last batch has records, and no batch after it to vouch that they were synced.
    unvouched: bool,
    generation: u64,
    /// The segments that the checkpoint being written frees.
    checkpointing: Option<Vec<SegmentId>>,
    /// The notes without room whose effect that checkpoint has: after one mark, up to another.
    covered: (Mark, Mark),
    read_ahead: VecDeque<Position>,
}

struct Batch {
    start: Position,
    length: u32,
    /// Where the batch before it ends.
    after: Position,
    pieces: Vec<Bytes>,
    packed: Vec<u8>,
    records_crc: crc32fast::Hasher,
    mark: Mark,
}

impl Batch {
    fn end(&self) -> Position {
        Position { offset: self.start.offset + self.length, ..self.start }
    }

    fn close_packed(&mut self) {
        if !self.packed.is_empty() {
            self.pieces.push(std::mem::take(&mut self.packed).into());
        }
    }
}

/// Where replay starts.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Resume {
    /// The end of the last batch that replay can leave out.
    pub after: Position,
    /// Records below this are left out too.
    pub from: Position,
}

impl Default for Resume {
    fn default() -> Self {
        Self { after: Position::default(), from: Position { segment: 1, offset: 0 } }
    }
}

/// What the room is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Messages,
    /// Messages that leave other segments for a queue that is being consumed. They may take a quarter of the last spare.
    Moves,
    /// Notes, and copies that free a whole segment. They may take all of it.
    Notes,
}

/// The answer to [`Log::room`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Room {
    Ready,
    /// A job is making room.
    Soon,
    Full(Arc<str>),
}

impl Log {
    /// Makes room for records of `bytes` in total. Those appended straight after `Ready` share one batch.
    pub fn room(&mut self, bytes: usize, purpose: Purpose, now: u64) -> Room {
        match self.place_notes(now) {
            Room::Ready => self.make_room(bytes, purpose, now),
            other => other,
        }
    }

    fn make_room(&mut self, bytes: usize, purpose: Purpose, now: u64) -> Room {
        let needed = (bytes + BatchHeader::BYTES) as u64;
        let left = self.head.map_or(0, |head| {
            self.segments.used[&head.segment].bytes.len() as u64 - u64::from(head.offset)
        });
        let fits = needed <= left;
        let end = needed + self.head.filter(|_| fits).map_or(0, |head| head.offset.into());
        let keeps_spare = match purpose {
            Purpose::Messages => true,
            Purpose::Moves => end > self.segments.length / 4,
            Purpose::Notes => false,
        };
        let spares = usize::from(keeps_spare) + usize::from(!fits);
        let first_bytes = if fits { 0 } else { needed };
        if !self.segments.has_spares(spares, first_bytes) {
            let Err(reason) = self.segments.want_spares(spares, first_bytes, now) else {
                return Room::Soon;
            };
            // Once left behind, the segment can be freed like any other.
            if !fits && needed <= self.segments.length {
                self.head = None;
            }
            return Room::Full(reason);
        }
        if !fits {
            self.head = Some(Position { segment: self.segments.advance(now), offset: 0 });
        } else if purpose == Purpose::Messages && left < self.segments.length / 2 {
            // A failure is kept, and reported when the spare is needed.
            let _ = self.segments.want_spares(2, 0, now);
        }
        Room::Ready
    }

    /// Leaves the current segment behind if the log is short of space and has no spare, so that a
    /// checkpoint can free it. Call it only if nothing there is live, since notes then need it back.
    pub fn give_up_head(&mut self) {
        if self.shortage().is_some() && !self.segments.has_spares(1, 0) {
            self.head = None;
        }
    }

    /// Gives up space that a log at rest does not need. Returns when to call again.
    pub fn shed_spares(&mut self, now: u64) -> Option<u64> {
        let segments = &mut self.segments;
        let length = self.head.map_or(0, |head| segments.used[&head.segment].bytes.len() as u64);
        // A segment that was lengthened for one large batch cannot be freed while it is the head.
        if length > segments.length && segments.has_spares(1, 0) {
            if now < segments.rests_at() {
                return Some(segments.rests_at());
            }
            self.head = None;
        }
        segments.shed(now)
    }

    /// Appends a finished message record, for which there is [`Self::room`].
    pub fn append(&mut self, mut record: Vec<u8>) -> (Position, Bytes) {
        let position = self.place(&mut record);
        let record = Bytes::from(record);
        let batch = self.batches.back_mut().expect("placing opens a batch");
        if record.len() < PACK_BELOW_BYTES {
            batch.packed.extend_from_slice(&record);
        } else {
            batch.close_packed();
            batch.pieces.push(record.clone());
        }
        (position, record)
    }

    /// Appends a note, now or as soon as there is room.
    pub fn note(&mut self, note: &impl Serialize, now: u64) -> Mark {
        self.unplaced.push_back(Self::encode_note(note));
        self.place_notes(now);
        self.mark()
    }

    /// A note as a record for [`Self::append`].
    pub fn encode_note(note: &impl Serialize) -> Vec<u8> {
        let mut record =
            postcard::to_extend(note, vec![0; Record::HEADER_BYTES]).expect("notes are plain data");
        record::label(&mut record, record::KIND_NOTE);
        record
    }

    /// Places the notes that were waiting for room.
    pub fn place_notes(&mut self, now: u64) -> Room {
        while let Some(length) = self.unplaced.front().map(Vec::len) {
            match self.make_room(length, Purpose::Notes, now) {
                Room::Ready => {
                    let note = self.unplaced.pop_front().expect("just seen");
                    self.append(note);
                }
                other => return other,
            }
        }
        Room::Ready
    }

    fn place(&mut self, record: &mut [u8]) -> Position {
        let position = self.open_batch();
        let segment = &self.segments.used[&position.segment];
        assert!(
            position.offset as usize + record.len() <= segment.bytes.len(),
            "appended without room"
        );
        let batch = self.batches.back_mut().expect("just opened");
        batch.records_crc.update(&record::seal(record, segment.salt, position.offset));
        batch.length += record.len() as u32;
        self.placed += 1;
        batch.mark = self.placed;
        self.head = Some(batch.end());
        self.appended_bytes += record.len() as u64;
        position
    }

    /// Makes sure that a batch is open at the head, and returns where its next record goes.
    fn open_batch(&mut self) -> Position {
        let head = self.head.expect("appended without room");
        let after = self.batches.back().map_or(self.written, Batch::end);
        if self.batches.is_empty() || after != head {
            self.batches.push_back(Batch {
                start: head,
                length: BatchHeader::BYTES as u32,
                after,
                // The first piece is the header's place.
                pieces: vec![Bytes::new()],
                packed: Vec::new(),
                records_crc: crc32fast::Hasher::new(),
                mark: self.placed,
            });
            self.head = self.batches.back().map(Batch::end);
        }
        self.head.expect("set above")
    }

    /// Adds an empty batch after the last records, so that damage to them cannot pass for a torn tail.
    pub fn vouch(&mut self, now: u64) {
        if self.needs_vouching() && self.room(0, Purpose::Notes, now) == Room::Ready {
            self.placed += 1;
            self.open_batch();
        }
    }

    pub fn needs_vouching(&self) -> bool {
        self.unvouched && self.batches.is_empty()
    }

    /// The next batch to write, unless one is under way.
    pub fn take_write(&mut self) -> Option<Write> {
        if self.writing.is_some() {
            return None;
        }
        let mut batch = self.batches.pop_front()?;
        batch.close_packed();
        self.written = batch.end();
        self.writing = Some(batch.mark);
        self.unvouched = batch.length as usize > BatchHeader::BYTES;
        let Batch { start, length, after, mut pieces, records_crc, .. } = batch;
        let segment =
            self.segments.used.get_mut(&start.segment).expect("a segment outlives its batches");
        let header = BatchHeader { length, synced: after, records_crc: records_crc.finalize() };
        pieces[0] = Bytes::copy_from_slice(&header.encode(segment.salt, start.offset));
        let end = self.written.offset;
        if end > segment.written && length < PAD_BELOW_BYTES {
            let padding =
                ZEROS.len().min(segment.bytes.len() / 16).min(segment.bytes.len() - end as usize);
            pieces.push(Bytes::from_static(&ZEROS[..padding]));
            segment.written = end + padding as u32;
        }
        Some(Write { segment: start.segment, offset: start.offset.into(), pieces })
    }

    /// Takes note that the write under way is synced.
    pub fn write_done(&mut self) {
        self.synced = self.writing.take().expect("a write is under way");
    }

    pub fn take_job(&mut self) -> Option<Job> {
        self.segments.jobs.pop_front()
    }

    /// Takes the result of a job. An error means that the state of the files is unknown.
    pub fn job_done(&mut self, done: Done, now: u64) -> io::Result<()> {
        match done {
            Done::Allocated(result) => self.segments.prepared(result, now),
            Done::Reused(result) => self.segments.prepared(Ok(result?), now),
            Done::Removed { id, length, result } => {
                result?;
                self.segments.removed(id, length);
            }
            Done::Checkpointed(result) => {
                let unneeded = self.checkpointing.take().expect("a checkpoint is being written");
                match result {
                    Ok(()) => {
                        self.generation += 1;
                        self.drop_covered_notes();
                        unneeded.into_iter().for_each(|id| self.segments.release(id));
                    }
                    Err(error)
                        if matches!(
                            error.kind(),
                            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
                        ) =>
                    {
                        self.covered = (0, 0);
                        tracing::warn!("no room for a checkpoint: {error}");
                    }
                    Err(error) => return Err(error),
                }
            }
            Done::ReadAhead => {}
        }
        Ok(())
    }

    /// Writes a checkpoint, and then frees the segments `unneeded`. All that it describes must be synced.
    pub fn checkpoint(&mut self, contents: Vec<u8>, unneeded: Vec<SegmentId>) {
        assert!(self.checkpointing.replace(unneeded).is_none(), "one checkpoint at a time");
        self.segments.jobs.push_back(Job::Checkpoint { generation: self.generation + 1, contents });
    }

    /// Says that the next checkpoint has the effect of the notes that have no room yet, and resumes
    /// after all others. Once written it stands for them, so nothing waits for ever on a full disk.
    pub fn cover_unplaced(&mut self) {
        self.covered = (self.placed, self.mark());
    }

    fn drop_covered_notes(&mut self) {
        let (after, until) = std::mem::take(&mut self.covered);
        if (self.synced, self.placed) == (after, after) {
            self.unplaced.drain(..(until - after) as usize);
            (self.synced, self.placed) = (until, until);
        }
    }

    pub fn is_checkpointing(&self) -> bool {
        self.checkpointing.is_some()
    }

    /// Where replay would start to meet the next record appended, and none before it.
    pub fn resume(&self) -> Resume {
        let from = self.head.unwrap_or(Position { segment: self.segments.next, offset: 0 });
        let after = self
            .batches
            .back()
            .map_or(self.written, |last| if last.end() == from { last.after } else { last.end() });
        Resume { after, from }
    }

    /// Has the pages around `position` read in off the shard, unless that was asked for lately.
    pub fn read_ahead(&mut self, position: Position) {
        let window =
            Position { offset: position.offset - position.offset % READ_AHEAD_BYTES, ..position };
        let Some(segment) = self.segments.used.get(&window.segment) else { return };
        if !self.read_ahead.contains(&window) {
            self.read_ahead.truncate(63);
            self.read_ahead.push_front(window);
            let start = (window.offset as usize).min(segment.bytes.len());
            let range = start..segment.bytes.len().min(start + READ_AHEAD_BYTES as usize);
            self.segments
                .jobs
                .push_back(Job::ReadAhead { mapping: segment.mapping.clone(), range });
        }
    }

    pub fn segment(&self, id: SegmentId) -> Option<&Segment> {
        self.segments.used.get(&id)
    }

    /// The segments in use, oldest first.
    pub fn segments(&self) -> impl Iterator<Item = (SegmentId, &Segment)> {
        self.segments.used.iter().map(|(&id, segment)| (id, segment))
    }

    /// The configured length of a segment. One that holds a larger batch is longer.
    pub fn segment_bytes(&self) -> u64 {
        self.segments.length
    }

    /// The mark of the last record given, placed or not.
    pub fn mark(&self) -> Mark {
        self.placed + self.unplaced.len() as Mark
    }

    /// The mark of the last record that has its place in a batch.
    pub fn placed(&self) -> Mark {
        self.placed
    }

    pub fn synced(&self) -> Mark {
        self.synced
    }

    /// Whether a batch would be handed out now.
    pub fn has_write(&self) -> bool {
        self.writing.is_none() && !self.batches.is_empty()
    }

    /// Whether every batch is synced.
    pub fn is_idle(&self) -> bool {
        self.writing.is_none() && self.batches.is_empty()
    }

    pub fn appended_bytes(&self) -> u64 {
        self.appended_bytes
    }

    /// Why the log could not grow when it last tried.
    pub fn shortage(&self) -> Option<&Arc<str>> {
        self.segments.shortage()
    }
}
