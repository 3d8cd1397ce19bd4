//! Finding the end of a log after a stop, and telling a torn tail from damage.
//!
//! Each batch names the end of the one before it, and was written only after that one was synced.
//! Recovery follows this chain from the checkpoint. Where it breaks, an intact batch header that
//! names a later position proves that synced data is gone; without one, the break is the write that
//! the stop cut short.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

use super::checkpoint::{self, Checkpoint};
use super::disk::{Disk, Mapping, allocate_segment, list_segments, segment_name, share};
use super::record::{BatchHeader, Position, Record, Salt, SegmentId};
use super::segments::{Segments, Space};
use super::walk::{Batch, Files};
use super::{Log, Resume};
use crate::planted::planted;

#[derive(Debug, thiserror::Error)]
pub enum RecoveryError {
    #[error("cannot open the log in {dir}: {source}")]
    Io { dir: PathBuf, source: io::Error },
    #[error(
        "{file} is damaged at offset {offset}: {what}. Nothing was changed; restore a backup, or run \
         `postino salvage` to save what is intact"
    )]
    Damaged { file: PathBuf, offset: u32, what: String },
}

/// A log that has been read and verified from its checkpoint on, and not yet changed.
pub struct Recovery {
    disk: Arc<dyn Disk>,
    secret: u64,
    mappings: BTreeMap<SegmentId, Arc<dyn Mapping>>,
    files: Files,
    checkpoint: Option<Checkpoint>,
    resume: Resume,
    /// The whole ones, in order.
    batches: Vec<Batch>,
    end: Position,
}

impl Recovery {
    /// Reads a log. A checkpoint's contents begin with its [`Resume`].
    pub fn scan(disk: Arc<dyn Disk>, secret: u64) -> Result<Self, RecoveryError> {
        let io = |source| RecoveryError::Io { dir: disk.path(""), source };
        let checkpoint = Checkpoint::newest(&*disk).map_err(io)?;
        let (mut mappings, mut files) = (BTreeMap::new(), Files::default());
        for id in list_segments(&*disk).map_err(io)? {
            let mapping = disk.map(&segment_name(id)).map_err(io)?;
            files.segments.insert(id, (share(&mapping), Salt::new(secret, id)));
            mappings.insert(id, mapping);
        }
        let (resume, end) = (Resume::default(), Position::default());
        let mut recovery =
            Self { disk, secret, mappings, files, checkpoint, resume, batches: Vec::new(), end };
        recovery.resume = recovery.checkpoint()?.unwrap_or_default();
        recovery.end = recovery.resume.after;
        while let Some(batch) = recovery.next_whole_batch() {
            recovery.batches.push(batch);
            recovery.end = batch.end();
        }
        recovery.check_nothing_is_missing()?;
        Ok(recovery)
    }

    /// The contents of the checkpoint, or their beginning.
    pub fn checkpoint<T: serde::de::DeserializeOwned>(&self) -> Result<Option<T>, RecoveryError> {
        let Some(checkpoint) = &self.checkpoint else { return Ok(None) };
        let file = self.disk.path(checkpoint.name());
        checkpoint.read().map(Some).map_err(|what| RecoveryError::Damaged { file, offset: 0, what })
    }

    /// The bytes of a segment, which are none if its file is missing.
    pub fn bytes(&self, id: SegmentId) -> &[u8] {
        self.files.bytes(id)
    }

    /// The batches that claim to follow `end`, unless in a segment that the checkpoint left behind.
    fn next_batches(&self) -> impl Iterator<Item = Batch> {
        let left_behind = self.end.segment < self.resume.from.segment;
        self.files.after(self.end).filter(move |batch| !(left_behind && batch.start == self.end))
    }

    fn next_whole_batch(&self) -> Option<Batch> {
        self.next_batches().find(|batch| self.files.is_whole(batch))
    }

    fn check_nothing_is_missing(&self) -> Result<(), RecoveryError> {
        let (end, from) = (self.end, self.resume.from);
        let broken = self
            .next_batches()
            .next()
            .map_or(if end.segment < from.segment { from } else { end }, |batch| batch.start);
        if end < from && from.offset > 0 {
            return Err(
                self.damaged(broken, "the checkpoint was taken later than the log can be read")
            );
        }
        if end.segment >= from.segment && self.bytes(end.segment).len() < end.offset as usize {
            return Err(
                self.damaged(end, "the log goes on from here, and it is missing or cut short")
            );
        }
        for (&segment, (bytes, salt)) in self.files.segments.range(end.segment.max(from.segment)..)
        {
            // Damage can wipe out any number of batches, so the two segments that can hold the
            // break are searched throughout. Of later ones the first batch is proof enough.
            let start = if segment == end.segment { end.offset as usize } else { 0 };
            let searched = if segment <= end.segment + 1 { &bytes[start..] } else { &[] };
            let marker = salt.marker();
            let offsets = memchr::memmem::find_iter(searched, &marker)
                .map(|at| (start + at) as u32)
                .chain([0]);
            if offsets
                .filter_map(|offset| self.files.batch(Position { segment, offset }))
                .any(|batch| batch.after > end)
            {
                return Err(self.damaged(broken, "records that were synced cannot be read"));
            }
        }
        match self.mappings.first_key_value() {
            Some((&first, _)) if self.checkpoint.is_none() && first > 1 => {
                Err(self.damaged(from, "it is missing, and so is the checkpoint that replaced it"))
            }
            _ => Ok(()),
        }
    }

    /// An error for damage at `at`.
    pub fn damaged(&self, at: Position, what: &str) -> RecoveryError {
        RecoveryError::Damaged {
            file: self.disk.path(&segment_name(at.segment)),
            offset: at.offset,
            what: what.into(),
        }
    }

    /// The records that the checkpoint does not cover, in order. `None` is one of an unknown kind.
    pub fn records(&self) -> impl Iterator<Item = (Position, Option<Record<'_>>)> {
        (self.batches.iter().flat_map(|&batch| self.files.records_of(batch)))
            .filter(|(at, _)| *at >= self.resume.from)
            .map(|(at, record)| (at, Record::decode(record)))
    }

    /// The size of the batches to replay.
    pub fn tail_bytes(&self) -> u64 {
        self.batches.iter().map(|batch| u64::from(batch.length)).sum()
    }

    /// Makes what was read durable, cuts a torn tail, and opens the log for appending.
    pub fn open(self, segment_bytes: u64, space: Arc<Space>) -> Result<Log, RecoveryError> {
        let dir = self.disk.path("");
        self.try_open(segment_bytes, space).map_err(|source| RecoveryError::Io { dir, source })
    }

    fn try_open(self, segment_bytes: u64, space: Arc<Space>) -> io::Result<Log> {
        let disk = &*self.disk;
        checkpoint::reserve(disk)?;
        disk.sync_directory()?;
        if let Some(checkpoint) = &self.checkpoint {
            checkpoint.sync(disk)?;
        }
        // After a kill or a failed sync, the last batch may be in the page cache alone.
        if let Some(last) = self.batches.last().filter(|_| !planted!(TrustPageCache)) {
            disk.write(
                &segment_name(last.start.segment),
                last.start.offset.into(),
                &[self.copy(last)],
            )?;
        }
        self.next_batches().for_each(|torn| self.set_aside(&torn));
        let mut segments = Segments::new(
            self.secret,
            segment_bytes,
            space,
            self.end.segment.max(self.resume.from.segment - 1) + 1,
        );
        for (&id, mapping) in &self.mappings {
            mapping.unload();
            if id < segments.next {
                segments.adopt(id, mapping.clone());
            } else if id == segments.next_spare_id()
                && let Ok(spare) =
                    resize_spare(disk, id, segment_bytes, mapping.bytes().len() as u64)
            {
                segments.adopt(id, spare);
            } else {
                disk.remove(&segment_name(id))?;
                disk.sync_directory()?;
            }
        }
        Ok(Log {
            head: Some(self.end).filter(|end| end.segment >= self.resume.from.segment),
            segments,
            batches: VecDeque::new(),
            written: self.end,
            writing: None,
            unplaced: VecDeque::new(),
            placed: 0,
            synced: 0,
            appended_bytes: self.tail_bytes(),
            unvouched: self
                .batches
                .last()
                .is_some_and(|last| last.length as usize > BatchHeader::BYTES),
            generation: self.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.generation),
            checkpointing: None,
            covered: (0, 0),
            read_ahead: VecDeque::new(),
        })
    }

    fn copy(&self, batch: &Batch) -> Bytes {
        let rest = &self.bytes(batch.start.segment)[batch.start.offset as usize..];
        Bytes::copy_from_slice(&rest[..rest.len().min(batch.length as usize)])
    }

    /// Keeps the bytes of a torn batch for inspection. None of it was ever accepted, so a full disk
    /// is no reason to stop.
    fn set_aside(&self, torn: &Batch) {
        let (start, bytes) = (torn.start, self.copy(torn));
        let name = format!("{:010}-{}.torn", start.segment, start.offset);
        let kept = self
            .disk
            .allocate(&name, bytes.len() as u64)
            .and_then(|()| self.disk.write(&name, 0, &[bytes]));
        match kept {
            Ok(()) => tracing::warn!(
                "cut an unfinished write from the log; it is kept in {}",
                self.disk.path(&name).display()
            ),
            Err(error) => tracing::warn!(
                "cut an unfinished write from the log at {start}, and cannot keep it: {error}"
            ),
        }
    }
}

/// A spare that has no room to grow keeps its old length: consumers need it to free the disk.
fn resize_spare(
    disk: &dyn Disk,
    id: SegmentId,
    new: u64,
    old: u64,
) -> io::Result<Arc<dyn Mapping>> {
    allocate_segment(disk, id, new).or_else(|error| {
        if (1..new).contains(&old) { allocate_segment(disk, id, old) } else { Err(error) }
    })
}
