//! All the logs of a data directory as they stood at one instant, taken without a running broker's help.
//!
//! A snapshot is a state that a power cut could have left, so it keeps every promise that recovery
//! keeps. It stays intact while the broker goes on: checkpoints are copied, a mapping outlives its
//! file's removal, and a shared lock on the log's directory keeps segments from being reused.
//! The instant is found by reading the end of every log until two rounds agree.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::checkpoint::{self, Checkpoint};
use super::walk::{Batch, Files};
use super::{BatchHeader, Disk, Position, Resume, Salt, SegmentId};
use super::{list_segments, segment_name, share};

/// For a broker that keeps removing segments before they can be mapped.
const PATIENCE: Duration = Duration::from_secs(30);

/// One log at that instant.
pub struct Snapshot {
    pub disk: Arc<dyn Disk>,
    /// The newest that is intact.
    pub checkpoint: Option<Checkpoint>,
    /// The checkpoint files that have been written to and are not intact.
    pub broken_checkpoints: Vec<&'static str>,
    pub resume: Resume,
    pub files: Files,
    /// Where a write had begun and not finished. It is left out, as it is by recovery.
    pub unfinished: Option<Position>,
    /// Without it, each segment's salt is read from its first batch.
    secret: Option<u64>,
    /// Segments that were not in use when they were mapped, and so may have been lengthened since.
    spares: BTreeSet<SegmentId>,
    /// The end of the last batch that is known to have another after it.
    vouched: Position,
    /// The first segment that was wanted and not there.
    missed: Option<SegmentId>,
    _hold: Option<File>,
}

impl Snapshot {
    /// Takes the logs, each given as its directory and its secret.
    pub fn take(logs: &[(Arc<dyn Disk>, Option<u64>)]) -> io::Result<Vec<Self>> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            // Every checkpoint is read before the instant, so none describes anything after it.
            let mut snapshots = logs
                .iter()
                .map(|(disk, secret)| Self::pin(disk, *secret))
                .collect::<Result<Vec<_>, _>>()?;
            let mut round =
                || snapshots.iter_mut().map(Self::follow).collect::<Result<Vec<_>, _>>();
            let (mut earlier, mut last) = (round()?, round()?);
            while earlier != last && Instant::now() < deadline {
                earlier = std::mem::replace(&mut last, round()?);
            }
            let mut overtaken = earlier != last;
            for (snapshot, batches) in snapshots.iter_mut().zip(last) {
                overtaken |= snapshot.was_overtaken()?;
                snapshot.cut(&batches);
            }
            if !overtaken {
                return Ok(snapshots);
            }
        }
        Err(io::Error::other("the broker changes its files faster than they can be opened"))
    }

    /// Writes the checkpoint into another log's directory, with the room that checkpoints keep.
    pub fn copy_checkpoint(&self, to: &dyn Disk) -> io::Result<()> {
        checkpoint::reserve(to)?;
        self.checkpoint
            .iter()
            .try_for_each(|it| checkpoint::write(to, it.generation, it.contents().into()))
    }

    /// Reads the checkpoint, and maps all the segments that it can refer to.
    fn pin(disk: &Arc<dyn Disk>, secret: Option<u64>) -> io::Result<Self> {
        let hold = unless_missing(File::open(disk.path("")))?;
        hold.as_ref().map(File::lock_shared).transpose()?;
        let mut snapshot = Self {
            disk: disk.clone(),
            checkpoint: None,
            broken_checkpoints: Vec::new(),
            resume: Resume::default(),
            files: Files::default(),
            unfinished: None,
            secret,
            spares: BTreeSet::new(),
            vouched: Position::default(),
            missed: None,
            _hold: hold,
        };
        let generation =
            |checkpoint: &Option<Checkpoint>| checkpoint.as_ref().map(|it| it.generation);
        let mut read = read_checkpoints(&**disk)?;
        // Only a newer checkpoint frees a segment that this one needs.
        loop {
            let spares = std::mem::take(&mut snapshot.spares);
            snapshot.files.segments.retain(|id, _| !spares.contains(id));
            for id in unless_missing(list_segments(&**disk))?.unwrap_or_default() {
                if !snapshot.files.segments.contains_key(&id) {
                    snapshot.map(id)?;
                }
            }
            let before = std::mem::replace(&mut read, read_checkpoints(&**disk)?);
            if generation(&before.0) == generation(&read.0) {
                break;
            }
        }
        (snapshot.checkpoint, snapshot.broken_checkpoints) = read;
        snapshot.resume = resume_of(snapshot.checkpoint.as_ref());
        snapshot.vouched = snapshot.resume.after;
        Ok(snapshot)
    }

    /// Maps a segment, and says whether it is there.
    fn map(&mut self, id: SegmentId) -> io::Result<bool> {
        let map = || unless_missing(self.disk.map(&segment_name(id)).map(|it| share(&it)));
        // A file is empty for a moment when it is made.
        let Some(bytes) = map()?.filter(|bytes| !bytes.is_empty()) else { return Ok(false) };
        let salt = self.secret.map_or_else(|| own_salt(&bytes, id), |secret| Salt::new(secret, id));
        let in_use = BatchHeader::decode(&bytes, salt, 0).is_some();
        // Its length is final only from when it is in use.
        let Some(bytes) = (if in_use { map()? } else { Some(bytes) }) else { return Ok(false) };
        if in_use {
            self.spares.remove(&id)
        } else {
            self.spares.insert(id)
        };
        self.files.segments.insert(id, (bytes, salt));
        Ok(true)
    }

    /// The batches that claim to follow `end`, with the segment after its own mapped first.
    fn after(&mut self, end: Position) -> io::Result<Vec<Batch>> {
        let start = Position { segment: end.segment + 1, offset: 0 };
        let stale = self.spares.contains(&start.segment) && self.files.batch(start).is_some();
        if (stale || !self.files.segments.contains_key(&start.segment))
            && !self.map(start.segment)?
        {
            self.missed.get_or_insert(start.segment);
        }
        Ok(self.files.after(end).collect())
    }

    /// Catches up with the writer, and returns the batches that may be the last.
    fn follow(&mut self) -> io::Result<Vec<Batch>> {
        fence(Ordering::SeqCst);
        'chain: loop {
            let last = self.after(self.vouched)?;
            for batch in &last {
                if !self.after(batch.end())?.is_empty() {
                    self.vouched = batch.end();
                    continue 'chain;
                }
            }
            return Ok(last);
        }
    }

    /// Whether the log may have gone on in a segment that was not mapped, and so past the end that was read.
    fn was_overtaken(&self) -> io::Result<bool> {
        let mut missed =
            Vec::from_iter(self.missed.iter().flat_map(|&id| id..self.vouched.segment + 3));
        missed.retain(|id| !self.files.segments.contains_key(id) || self.spares.contains(id));
        // A log at rest removes spares, and later makes others with the same numbers.
        for &id in self.spares.range(..self.vouched.segment + 3) {
            let (mapped, salt) = &self.files.segments[&id];
            let in_use = |bytes: &[u8]| BatchHeader::decode(bytes, *salt, 0).is_some();
            match unless_missing(self.disk.map(&segment_name(id)))? {
                Some(file) if in_use(file.bytes()) && !in_use(mapped) => return Ok(true),
                Some(_) => {}
                None if in_use(mapped) => {}
                None => missed.push(id),
            }
        }
        // One that is not there was either never written, or freed by a later checkpoint.
        let Some(first) = missed.into_iter().min() else { return Ok(false) };
        let from = resume_of(read_checkpoints(&*self.disk)?.0.as_ref()).from.segment;
        Ok(from > self.resume.from.segment && from > first)
    }

    /// Drops all that was written after the instant. A log whose chain is broken keeps everything.
    fn cut(&mut self, last: &[Batch]) {
        let whole = last.iter().find(|batch| self.files.is_whole(batch));
        let end = whole.map_or(self.vouched, Batch::end);
        // In this order: once a later batch shows, the one that follows `end` is whole unless it is damaged.
        let broken = self.files.first_beyond(end).is_some()
            && !self.files.after(end).any(|batch| self.files.is_whole(&batch));
        let cut_short = last.iter().any(|batch| !self.files.has_room_for(batch));
        if broken
            || whole.is_none() && cut_short
            || end < self.resume.from && self.resume.from.offset > 0
        {
            return;
        }
        self.unfinished = last.first().filter(|_| whole.is_none()).map(|batch| batch.start);
        self.files.end = Some(end);
    }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Copies of the newest intact checkpoint, and the names of the broken ones.
fn read_checkpoints(disk: &dyn Disk) -> io::Result<(Option<Checkpoint>, Vec<&'static str>)> {
    let (mut intact, mut broken) = (BTreeMap::new(), Vec::new());
    for name in checkpoint::NAMES {
        let bytes = Bytes::from(unless_missing(fs::read(disk.path(name)))?.unwrap_or_default());
        match Checkpoint::decode(bytes.clone()) {
            Some(checkpoint) => _ = intact.insert(checkpoint.generation, checkpoint),
            None if bytes.iter().take(4096).any(|&byte| byte != 0) => broken.push(name),
            None => {}
        }
    }
    Ok((intact.into_values().next_back(), broken))
}

fn resume_of(checkpoint: Option<&Checkpoint>) -> Resume {
    checkpoint.and_then(|it| it.read().ok()).unwrap_or_default()
}

/// The salt that a segment's first batch shows, unless that is left over from the file's earlier use.
fn own_salt(bytes: &[u8], id: SegmentId) -> Salt {
    let shown = bytes.first_chunk().map(|marker| Salt::from_marker(*marker));
    let opens = |salt: &Salt| {
        BatchHeader::decode(bytes, *salt, 0).is_some_and(|header| header.synced.segment + 1 == id)
    };
    shown.filter(opens).unwrap_or(Salt::new(0, id))
}
