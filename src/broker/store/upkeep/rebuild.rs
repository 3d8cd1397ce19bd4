//! Writing what a survey found into a new log: the live messages, in order, and a checkpoint.

use std::io;
use std::sync::Arc;

use super::super::destination::Destination;
use super::super::index::Run;
use super::super::notes::Image;
use super::super::survey::Contents;
use super::live_part;
use crate::broker::seqset::ALL;
use crate::log::walk::Files;
use crate::log::{
    Disk, Done, Head, Log, Messages, Position, Purpose, Record, Recovery, Room, segment_name,
};

const BATCH_BYTES: u64 = 4 << 20;

impl Contents<'_> {
    /// Writes everything into the empty log at `disk`.
    pub fn write(mut self, disk: Arc<dyn Disk>, secret: u64, segment_bytes: u64) -> io::Result<()> {
        let log = Recovery::scan(disk.clone(), secret)
            .and_then(|empty| empty.open(segment_bytes, Arc::default()))
            .map_err(io::Error::other)?;
        let mut writer = Writer { log, disk, flushed_bytes: 0 };
        for destination in &mut self.destinations {
            writer.copy(&self.snapshot.files, destination)?;
        }
        writer.flush()?;
        writer.log.vouch(0);
        writer.flush()?;
        let image = Image {
            resume: writer.log.resume(),
            next_destination: self.next_destination,
            tickets: Vec::new(),
            destinations: self.destinations.iter().filter_map(super::image).collect(),
        };
        let image = postcard::to_stdvec(&image).map_err(io::Error::other)?;
        // Into both files, since the log itself has no note of any destination.
        for image in [image.clone(), image] {
            writer.log.checkpoint(image, Vec::new());
            writer.flush()?;
        }
        Ok(())
    }
}

struct Writer {
    log: Log,
    disk: Arc<dyn Disk>,
    flushed_bytes: u64,
}

impl Writer {
    /// Copies a destination's live messages, and points its index at the copies.
    fn copy(&mut self, files: &Files, destination: &mut Destination) -> io::Result<()> {
        let (live, mut last) = (destination.live(ALL), Position::default());
        let mut records = Vec::new();
        let mut runs = std::mem::take(&mut destination.index.runs).into_iter().peekable();
        while let Some(run) = runs.next() {
            records.extend(read_run(files, destination.number, &run).0.into_iter().map(|it| it.1));
            // After damage, the same messages can be in several records.
            let end = records.iter().map(|messages| messages.seqs().end).max().unwrap_or(0);
            if runs.peek().is_some_and(|next| next.first < end) {
                continue;
            }
            records.sort_by_key(|messages| messages.seqs().start);
            let mut next = 0;
            for messages in records.drain(..) {
                let keeps = |seq: &u64| {
                    *seq >= next && live.contains(*seq) && !messages.get(*seq).is_empty()
                };
                let Some((bundle, head)) = live_part(&messages, keeps) else { continue };
                next = head.first_seq + bundle.len() as u64;
                self.make_room(bundle.record_bytes())?;
                let near = last.segment == self.log.resume().from.segment;
                let previous = if near { last.offset } else { 0 };
                let (at, record) = self.log.append(bundle.finish(&Head { previous, ..head }));
                destination.index.push(&Messages::decode(&record).expect("just made"), at);
                last = at;
            }
        }
        Ok(())
    }

    fn make_room(&mut self, bytes: usize) -> io::Result<()> {
        if self.log.appended_bytes() > self.flushed_bytes + BATCH_BYTES {
            self.flush()?;
        }
        loop {
            match self.log.room(bytes, Purpose::Messages, 0) {
                Room::Ready => return Ok(()),
                Room::Soon => self.flush()?,
                Room::Full(reason) => return Err(io::Error::other(reason.to_string())),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(write) = self.log.take_write() {
            self.disk.write(&segment_name(write.segment), write.offset, &write.pieces)?;
            self.log.write_done();
        }
        while let Some(job) = self.log.take_job() {
            match job.run(&*self.disk) {
                // A broker would go on without it.
                Done::Checkpointed(Err(error)) => return Err(error),
                done => self.log.job_done(done, 0)?,
            }
        }
        self.flushed_bytes = self.log.appended_bytes();
        Ok(())
    }
}

/// The intact records of a run that delivery reaches, and the place of a damaged one.
pub fn read_run<'a>(
    files: &'a Files,
    destination: u64,
    run: &Run,
) -> (Vec<(Position, Messages<'a>)>, Option<Position>) {
    let (mut records, mut at, mut broken) = (Vec::new(), run.last, None);
    for _ in 0..run.records {
        let record = Record::frame(files.bytes(at.segment), at.offset);
        let Some(messages) = record.and_then(Messages::decode) else {
            return (records, broken.or(Some(at)));
        };
        let own = messages.head().destination == destination
            && run.seqs().contains(&messages.seqs().start);
        if own && files.record(at).is_some() {
            records.push((at, messages));
        } else {
            broken = broken.or(Some(at));
        }
        at.offset = messages.head().previous;
    }
    (records, broken)
}
