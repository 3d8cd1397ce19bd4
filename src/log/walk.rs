//! Reading a log's chain of batches. Recovery stops at the first break; a walk finds all that is intact.
//!
//! After a break, the next intact batch header says where the lost stretch ended. Within that
//! stretch, a record is found by its own checksum, which holds only at the offset it was written at.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use super::record::{KIND_MESSAGES, KIND_NOTE};
use super::{BatchHeader, Position, Record, Resume, Salt, SegmentId};

const HEADER_BYTES: u32 = BatchHeader::BYTES as u32;

/// The segments of one log.
#[derive(Default)]
pub struct Files {
    pub segments: BTreeMap<SegmentId, (Bytes, Salt)>,
    /// Where the log is taken to end, whatever the files hold after that.
    pub end: Option<Position>,
}

/// An intact batch header, and where it stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch {
    pub start: Position,
    pub(super) length: u32,
    /// Where the batch before it ends.
    pub(super) after: Position,
    records_crc: u32,
}

impl Batch {
    pub fn end(&self) -> Position {
        Position { offset: self.start.offset.saturating_add(self.length), ..self.start }
    }
}

/// What a walk meets.
pub enum Piece<'a> {
    Record(Position, Record<'a>),
    /// This many bytes cannot be read. They held records unless they are just a batch's header.
    Damaged {
        at: Position,
        bytes: u32,
        held_records: bool,
    },
    /// These segments have no file.
    Missing(Range<SegmentId>),
}

impl Files {
    /// The bytes of a segment, which are none if its file is missing.
    pub fn bytes(&self, id: SegmentId) -> &[u8] {
        self.segments.get(&id).map_or(&[], |(bytes, _)| bytes)
    }

    /// The bytes of the record at `at`, if it is intact.
    pub fn record(&self, at: Position) -> Option<&[u8]> {
        let (bytes, salt) = self.segments.get(&at.segment)?;
        Record::verify(bytes, *salt, at.offset)
    }

    pub(super) fn batch(&self, start: Position) -> Option<Batch> {
        let (bytes, salt) =
            self.segments.get(&start.segment).filter(|_| self.end.is_none_or(|end| start < end))?;
        let BatchHeader { length, synced, records_crc } =
            BatchHeader::decode(bytes, *salt, start.offset)?;
        (length >= HEADER_BYTES).then_some(Batch { start, length, after: synced, records_crc })
    }

    /// The batches that claim to follow `end`: in the same segment, or opening the next.
    pub(super) fn after(&self, end: Position) -> impl Iterator<Item = Batch> {
        let starts = [end, Position { segment: end.segment + 1, offset: 0 }];
        starts.into_iter().filter_map(|start| self.batch(start)).filter(move |it| it.after == end)
    }

    /// The first batch that proves that the log was once synced further than `end`.
    pub(super) fn first_beyond(&self, end: Position) -> Option<Batch> {
        self.segments.range(end.segment..).find_map(|(&segment, (bytes, salt))| {
            let from = if segment == end.segment { end.offset as usize } else { 0 };
            let marker = salt.marker();
            let mut offsets = memchr::memmem::find_iter(bytes.get(from..)?, &marker);
            offsets.find_map(|at| {
                let start = Position { segment, offset: (from + at) as u32 };
                self.batch(start).filter(|batch| batch.after > end)
            })
        })
    }

    pub(super) fn has_room_for(&self, batch: &Batch) -> bool {
        batch.end().offset as usize <= self.bytes(batch.start.segment).len()
    }

    pub(super) fn is_whole(&self, batch: &Batch) -> bool {
        let Some((segment, salt)) = self.segments.get(&batch.start.segment) else { return false };
        let Some(bytes) = segment.get(..batch.end().offset as usize) else { return false };
        let (mut offset, mut crc) = (batch.start.offset + HEADER_BYTES, crc32fast::Hasher::new());
        while let Some(record) = Record::verify(bytes, *salt, offset) {
            crc.update(&record[..4]);
            offset += record.len() as u32;
        }
        offset as usize == bytes.len() && crc.finalize() == batch.records_crc
    }

    /// The place and bytes of each record of a batch that is whole.
    pub(super) fn records_of(&self, batch: Batch) -> impl Iterator<Item = (Position, &[u8])> {
        let bytes = &self.bytes(batch.start.segment)[..batch.end().offset as usize];
        let mut offset = batch.start.offset + HEADER_BYTES;
        std::iter::from_fn(move || {
            let (at, record) = (Position { offset, ..batch.start }, Record::frame(bytes, offset)?);
            offset += record.len() as u32;
            Some((at, record))
        })
    }

    /// Shows `visit` everything from `resume` on, in order, until the batch that ends at `until`.
    pub fn walk<'a>(
        &'a self,
        resume: Resume,
        until: Option<Position>,
        mut visit: impl FnMut(Piece<'a>),
    ) {
        let mut visit = |piece| match piece {
            Piece::Record(at, _) if at < resume.from => {}
            piece => visit(piece),
        };
        let mut end = resume.after;
        while until.is_none_or(|until| end < until) {
            if let Some(batch) = self.after(end).find(|batch| self.is_whole(batch)) {
                self.records_of(batch).for_each(|(at, record)| visit(piece(at, record)));
                end = batch.end();
                continue;
            }
            // The checkpoint, and the room that a batch was given, prove as much as a later batch.
            let proof = (self.first_beyond(end).map(|batch| batch.after))
                .or(self.end.filter(|last| *last > end))
                .or(self.after(end).find(|batch| !self.has_room_for(batch)).map(|it| it.end()))
                .or(Some(resume.from).filter(|from| *from > end && from.offset > 0));
            let Some(proof) = proof else { return };
            let proof = until.map_or(proof, |until| until.min(proof));
            self.comb(end.max(Position { offset: 0, ..resume.from }), proof, &mut visit);
            end = proof;
        }
    }

    /// Finds what is intact in a stretch that is broken somewhere.
    fn comb<'a>(&'a self, from: Position, to: Position, visit: &mut impl FnMut(Piece<'a>)) {
        let (mut next, mut explained) = (from.segment, false);
        let mut watch = |piece: Piece<'a>| {
            explained |= !matches!(piece, Piece::Record(..));
            visit(piece)
        };
        for &segment in
            self.segments.range(from.segment..).map(|it| it.0).take_while(|id| **id <= to.segment)
        {
            if next < segment {
                watch(Piece::Missing(next..segment));
            }
            next = segment + 1;
            let start = from.max(Position { segment, offset: 0 });
            self.comb_segment(start, (segment == to.segment).then_some(to.offset), &mut watch);
        }
        if next <= to.segment {
            watch(Piece::Missing(next..to.segment + 1));
        }
        if !explained && from < to {
            visit(Piece::Damaged { at: from, bytes: 0, held_records: true });
        }
    }

    /// Where the segment's last batch ended is not known without `end`, so nothing is reported
    /// after the last intact thing, unless that is the start of the file or the file is cut short.
    fn comb_segment<'a>(
        &'a self,
        at: Position,
        end: Option<u32>,
        visit: &mut impl FnMut(Piece<'a>),
    ) {
        let bytes = self.bytes(at.segment);
        let readable = &bytes[..bytes.len().min(end.unwrap_or(u32::MAX) as usize)];
        let (mut intact_until, mut batch_end) = (at.offset, at.offset);
        let damaged = |from: u32, to: u32, batch_end: u32| Piece::Damaged {
            at: Position { offset: from, segment: at.segment },
            bytes: to - from,
            held_records: to - from != HEADER_BYTES || from < batch_end,
        };
        let mut offset = at.offset;
        while (offset as usize) < readable.len() {
            let here = Position { offset, ..at };
            let batch = self.batch(here);
            // The cheap tests come first, since this is tried at every byte.
            let record = Record::frame(readable, offset)
                .filter(|record| [KIND_MESSAGES, KIND_NOTE].contains(&record[8]))
                .and_then(|_| self.record(here));
            let Some(length) = batch.map(|_| HEADER_BYTES).or(record.map(|it| it.len() as u32))
            else {
                offset += 1;
                continue;
            };
            if intact_until < offset {
                visit(damaged(intact_until, offset, batch_end));
            }
            match (batch, record) {
                (None, Some(record)) => visit(piece(here, record)),
                _ => batch_end = batch.map_or(batch_end, |batch| batch.end().offset),
            }
            offset += length;
            intact_until = offset;
        }
        let lost_whole = (intact_until == 0).then_some(bytes.len() as u32);
        let cut_short = Some(batch_end).filter(|&end| end as usize > bytes.len());
        if let Some(end) = end.or(cut_short).or(lost_whole).filter(|&end| end > intact_until) {
            visit(damaged(intact_until, end, batch_end));
        }
    }
}

/// A record whose checksum holds and whose contents make no sense is as good as damaged.
fn piece(at: Position, record: &[u8]) -> Piece<'_> {
    let unknown = Piece::Damaged { at, bytes: record.len() as u32, held_records: true };
    Record::decode(record).map_or(unknown, |record| Piece::Record(at, record))
}
