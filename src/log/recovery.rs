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
use super::disk::{Disk, Mapping, allocate_segment, list_segments, segment_name};
use super::record::{BatchHeader, Position, Record, Salt, SegmentId};
use super::segments::{Segments, Space};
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
    files: BTreeMap<SegmentId, Arc<dyn Mapping>>,
    checkpoint: Option<Checkpoint>,
    resume: Resume,
    /// The start and length of each whole batch.
    batches: Vec<(Position, u32)>,
    end: Position,
}

impl Recovery {
    /// Reads a log. A checkpoint's contents begin with its [`Resume`].
    pub fn scan(disk: Arc<dyn Disk>, secret: u64) -> Result<Self, RecoveryError> {
        let io = |source| RecoveryError::Io { dir: disk.path(""), source };
        let checkpoint = Checkpoint::newest(&*disk).map_err(io)?;
        let mut files = BTreeMap::new();
        for id in list_segments(&*disk).map_err(io)? {
            files.insert(id, disk.map(&segment_name(id)).map_err(io)?);
        }
        let (resume, end) = (Resume::default(), Position::default());
        let mut recovery =
            Self { disk, secret, files, checkpoint, resume, batches: Vec::new(), end };
        recovery.resume = recovery.checkpoint()?.unwrap_or_default();
        recovery.end = recovery.resume.after;
        while let Some((start, length)) = recovery
            .next_batches()
            .find(|&(start, header)| recovery.is_whole(start, header))
            .map(|(start, header)| (start, header.length))
        {
            recovery.batches.push((start, length));
            recovery.end = Position { offset: start.offset + length, ..start };
        }
        recovery.check_nothing_is_missing()?;
        Ok(recovery)
    }

    /// The contents of the checkpoint, or their beginning.
    pub fn checkpoint<T: serde::de::DeserializeOwned>(&self) -> Result<Option<T>, RecoveryError> {
        let Some(checkpoint) = &self.checkpoint else { return Ok(None) };
        postcard::from_bytes(checkpoint.contents()).map(Some).map_err(|error| {
            RecoveryError::Damaged {
                file: self.disk.path(checkpoint::NAMES[(checkpoint.generation % 2) as usize]),
                offset: 0,
                what: format!("its contents cannot be read ({error})"),
            }
        })
    }

    /// The bytes of a segment, which are none if its file is missing.
    pub fn bytes(&self, id: SegmentId) -> &[u8] {
        self.files.get(&id).map_or(&[], |mapping| mapping.bytes())
    }

    fn header(&self, at: Position) -> Option<BatchHeader> {
        BatchHeader::decode(self.bytes(at.segment), Salt::new(self.secret, at.segment), at.offset)
    }

    /// The batches that claim to follow `end`: in the same segment, or opening the next.
    fn next_batches(&self) -> impl Iterator<Item = (Position, BatchHeader)> + use<> {
        let same_segment = Some(self.end).filter(|end| end.segment >= self.resume.from.segment);
        let starts = [same_segment, Some(Position { segment: self.end.segment + 1, offset: 0 })];
        let follows =
            |start| Some((start, self.header(start).filter(|header| header.synced == self.end)?));
        starts.map(|start| start.and_then(follows)).into_iter().flatten()
    }

    fn is_whole(&self, start: Position, header: BatchHeader) -> bool {
        let Some(bytes) =
            self.bytes(start.segment).get(..start.offset as usize + header.length as usize)
        else {
            return false;
        };
        let (salt, mut crc) = (Salt::new(self.secret, start.segment), crc32fast::Hasher::new());
        let mut offset = start.offset + BatchHeader::BYTES as u32;
        while let Some(record) = Record::verify(bytes, salt, offset) {
            crc.update(&record[..4]);
            offset += record.len() as u32;
        }
        offset as usize == bytes.len() && crc.finalize() == header.records_crc
    }

    fn check_nothing_is_missing(&self) -> Result<(), RecoveryError> {
        let (end, from) = (self.end, self.resume.from);
        let broken = self
            .next_batches()
            .next()
            .map_or(if end.segment < from.segment { from } else { end }, |(start, _)| start);
        if end < from && from.offset > 0 {
            return Err(
                self.damaged(broken, "the checkpoint was taken later than the log can be read")
            );
        }
        for (&segment, mapping) in self.files.range(end.segment.max(from.segment)..) {
            // Damage can wipe out any number of batches, so the two segments that can hold the
            // break are searched throughout. Of later ones the first batch is proof enough.
            let start = if segment == end.segment { end.offset as usize } else { 0 };
            let searched = if segment <= end.segment + 1 { &mapping.bytes()[start..] } else { &[] };
            let marker = Salt::new(self.secret, segment).marker();
            let offsets = memchr::memmem::find_iter(searched, &marker)
                .map(|at| (start + at) as u32)
                .chain([0]);
            if offsets
                .filter_map(|offset| self.header(Position { segment, offset }))
                .any(|header| header.synced > end)
            {
                return Err(self.damaged(broken, "records that were synced cannot be read"));
            }
        }
        match self.files.first_key_value() {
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
        let records = self.batches.iter().flat_map(|&(start, length)| {
            let bytes = &self.bytes(start.segment)[..(start.offset + length) as usize];
            let mut offset = start.offset + BatchHeader::BYTES as u32;
            std::iter::from_fn(move || {
                let (position, record) =
                    (Position { offset, ..start }, Record::frame(bytes, offset)?);
                offset += record.len() as u32;
                Some((position, Record::decode(record)))
            })
        });
        records.filter(|(position, _)| *position >= self.resume.from)
    }

    /// The size of the batches to replay.
    pub fn tail_bytes(&self) -> u64 {
        self.batches.iter().map(|&(_, length)| u64::from(length)).sum()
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
        if let Some(&(start, length)) = self.batches.last().filter(|_| !planted!(TrustPageCache)) {
            disk.write(
                &segment_name(start.segment),
                start.offset.into(),
                &[self.copy(start, length)],
            )?;
        }
        for (start, header) in self.next_batches() {
            self.set_aside(start, header.length);
        }
        let mut segments = Segments::new(
            self.secret,
            segment_bytes,
            space,
            self.end.segment.max(self.resume.from.segment - 1) + 1,
        );
        for (&id, mapping) in &self.files {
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
                .is_some_and(|&(_, length)| length as usize > BatchHeader::BYTES),
            generation: self.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.generation),
            checkpointing: None,
            covered: (0, 0),
            read_ahead: VecDeque::new(),
        })
    }

    fn copy(&self, start: Position, length: u32) -> Bytes {
        let rest = &self.bytes(start.segment)[start.offset as usize..];
        Bytes::copy_from_slice(&rest[..rest.len().min(length as usize)])
    }

    /// Keeps the bytes of a torn batch for inspection. None of it was ever accepted, so a full disk
    /// is no reason to stop.
    fn set_aside(&self, start: Position, length: u32) {
        let name = format!("{:010}-{}.torn", start.segment, start.offset);
        let bytes = self.copy(start, length);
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
