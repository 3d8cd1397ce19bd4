//! The segment files of one log: those in use, the spares ahead of them, and the space they take.
//!
//! Segments are numbered without gaps and used in order. A segment's space is reserved before
//! anything is put in it, so a full disk shows as a failed allocation and never as a failed write.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;

use super::disk::{Job, Mapping, share};
use super::record::{Salt, SegmentId};
use crate::planted::planted;

/// Consumed segments beyond this many spares are removed rather than reused.
const SPARES_MAX: usize = 4;
/// A log that has not needed a new segment for this long keeps only these, since other logs share the disk.
const SPARES_AT_REST: usize = 2;
const REST_MS: u64 = 1000;
/// How long a failed allocation stands before the next try.
const RETRY_MS: u64 = 200;

/// The bytes of segments that all logs together have, and may have.
#[derive(Debug, Default)]
pub struct Space {
    pub limit: Option<u64>,
    used: AtomicU64,
}

impl Space {
    pub fn new(limit: Option<u64>) -> Self {
        Self { limit, used: AtomicU64::new(0) }
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    fn take(&self, bytes: u64) -> bool {
        let fits = |used: u64| {
            Some(used + bytes).filter(|&total| self.limit.is_none_or(|limit| total <= limit))
        };
        self.used.fetch_update(Relaxed, Relaxed, fits).is_ok()
    }

    fn give_back(&self, bytes: u64) {
        self.used.fetch_sub(bytes, Relaxed);
    }
}

/// One mapped file of records.
pub struct Segment {
    pub bytes: Bytes,
    pub salt: Salt,
    pub(super) mapping: Arc<dyn Mapping>,
    /// Below this the file system has written blocks, which sync faster than reserved ones.
    pub(super) written: u32,
}

pub(super) struct Segments {
    pub used: BTreeMap<SegmentId, Segment>,
    /// Numbered from `next`.
    spares: VecDeque<Segment>,
    pub next: SegmentId,
    reusable: Vec<(SegmentId, Arc<dyn Mapping>)>,
    preparing: Option<Preparing>,
    failure: Option<Failure>,
    advanced_at: u64,
    /// The spare being removed.
    shedding: Option<SegmentId>,
    pub length: u64,
    secret: u64,
    space: Arc<Space>,
    pub jobs: VecDeque<Job>,
}

struct Preparing {
    /// Whether the first spare is being lengthened, rather than one added.
    lengthening: bool,
    length: u64,
    taken: u64,
}

struct Failure {
    length: u64,
    reason: Arc<str>,
    retry_at: u64,
}

impl Segments {
    pub fn new(secret: u64, length: u64, space: Arc<Space>, next: SegmentId) -> Self {
        Self {
            used: BTreeMap::new(),
            spares: VecDeque::new(),
            next,
            reusable: Vec::new(),
            preparing: None,
            failure: None,
            advanced_at: 0,
            shedding: None,
            length,
            secret,
            space,
            jobs: VecDeque::new(),
        }
    }

    /// Takes in a file found at start-up: one in use if it is below `next`, else the next spare.
    pub fn adopt(&mut self, id: SegmentId, mapping: Arc<dyn Mapping>) {
        self.space.used.fetch_add(mapping.bytes().len() as u64, Relaxed);
        let segment = self.segment(id, mapping);
        if id < self.next {
            self.used.insert(id, segment);
        } else {
            assert_eq!(id, self.next_spare_id());
            self.spares.push_back(segment);
        }
    }

    fn segment(&self, id: SegmentId, mapping: Arc<dyn Mapping>) -> Segment {
        Segment { bytes: share(&mapping), salt: Salt::new(self.secret, id), mapping, written: 0 }
    }

    pub fn next_spare_id(&self) -> SegmentId {
        self.next + self.spares.len() as SegmentId
    }

    /// Whether there are `count` spares, the first with room for `bytes`.
    pub fn has_spares(&self, count: usize, bytes: u64) -> bool {
        let lengthening = self.preparing.as_ref().is_some_and(|preparing| preparing.lengthening);
        let first_fits = self.spares.front().is_some_and(|spare| spare.bytes.len() as u64 >= bytes);
        self.spares.len() >= count && (bytes == 0 || first_fits && !lengthening)
    }

    /// Works towards [`Self::has_spares`], or says why that cannot be had now.
    pub fn want_spares(&mut self, count: usize, bytes: u64, now: u64) -> Result<(), Arc<str>> {
        if self.preparing.is_some() || self.has_spares(count, bytes) || self.reuse() {
            return Ok(());
        }
        // Lengthening comes last, so that a long spare is not left unused for want of another.
        let short = self
            .spares
            .front()
            .map(|spare| spare.bytes.len() as u64)
            .filter(|&length| length < bytes && self.spares.len() >= count);
        let (id, length) = match short {
            Some(_) => (self.next, bytes.next_multiple_of(4096)),
            None => (self.next_spare_id(), self.length),
        };
        if let Some(failure) = self
            .failure
            .as_ref()
            .filter(|failure| now < failure.retry_at && length >= failure.length)
        {
            return Err(failure.reason.clone());
        }
        let taken = length - short.unwrap_or(0);
        if !self.space.take(taken) {
            let limit = self.space.limit.unwrap_or_default();
            return Err(self.fail(
                length,
                format!("the log has reached its disk limit of {limit} bytes"),
                now,
            ));
        }
        self.preparing = Some(Preparing { lengthening: short.is_some(), length, taken });
        self.jobs.push_back(Job::Allocate { id, length });
        Ok(())
    }

    fn fail(&mut self, length: u64, reason: String, now: u64) -> Arc<str> {
        if self.failure.is_none() {
            tracing::warn!("{reason}; sends that need the disk are refused until there is room");
        }
        self.failure
            .insert(Failure { length, reason: reason.into(), retry_at: now + RETRY_MS })
            .reason
            .clone()
    }

    /// Why the last attempt at a spare of the usual length failed, unless one has come since.
    pub fn shortage(&self) -> Option<&Arc<str>> {
        self.failure
            .as_ref()
            .filter(|failure| failure.length <= self.length)
            .map(|failure| &failure.reason)
    }

    fn reuse(&mut self) -> bool {
        let Some((from, mapping)) = self.reusable.pop() else { return false };
        self.preparing = Some(Preparing { lengthening: false, length: self.length, taken: 0 });
        self.jobs.push_back(Job::Reuse { from, to: self.next_spare_id(), mapping });
        true
    }

    /// Takes the result of the allocation or reuse under way.
    pub fn prepared(&mut self, result: io::Result<Arc<dyn Mapping>>, now: u64) {
        let preparing = self.preparing.take().expect("a spare is being prepared");
        match result {
            Ok(mapping) if preparing.lengthening => {
                self.spares[0] = self.segment(self.next, mapping)
            }
            Ok(mapping) => {
                let written = if preparing.taken == 0 { preparing.length as u32 } else { 0 };
                self.spares
                    .push_back(Segment { written, ..self.segment(self.next_spare_id(), mapping) });
                self.failure = None;
            }
            Err(error) => {
                self.space.give_back(preparing.taken);
                self.fail(
                    preparing.length,
                    format!("cannot reserve disk space for the log: {error}"),
                    now,
                );
            }
        }
        self.reuse();
    }

    /// Puts the first spare to use.
    pub fn advance(&mut self, now: u64) -> SegmentId {
        self.advanced_at = now;
        let id = self.next;
        self.used.insert(id, self.spares.pop_front().expect("a spare is ready"));
        self.next += 1;
        id
    }

    /// Gives up a segment that no checkpoint needs.
    pub fn release(&mut self, id: SegmentId) {
        let Some(Segment { mapping, bytes, .. }) = self.used.remove(&id) else { return };
        drop(bytes);
        // A send may still point into it. Removing the file leaves those bytes intact; reuse would not.
        let unread = Arc::strong_count(&mapping) == 1 || planted!(ReuseSegmentUnderSend);
        let wanted =
            self.spares.len() + self.reusable.len() + usize::from(self.preparing.is_some())
                < SPARES_MAX;
        if unread && wanted && mapping.bytes().len() as u64 == self.length {
            self.reusable.push((id, mapping));
        } else {
            self.jobs.push_back(Job::Remove { id, mapping });
        }
        if self.preparing.is_none() {
            self.reuse();
        }
    }

    /// When the log will have gone a while without needing a new segment.
    pub fn rests_at(&self) -> u64 {
        self.advanced_at + REST_MS
    }

    pub fn shed(&mut self, now: u64) -> Option<u64> {
        if self.spares.len() <= SPARES_AT_REST || self.preparing.is_some() {
            return None;
        }
        if now < self.rests_at() {
            return Some(self.rests_at());
        }
        let Segment { mapping, .. } = self.spares.pop_back()?;
        // No spare can take its number until the file is gone.
        self.preparing = Some(Preparing { lengthening: false, length: 0, taken: 0 });
        self.shedding = Some(self.next_spare_id());
        self.jobs.push_back(Job::Remove { id: self.next_spare_id(), mapping });
        None
    }

    pub fn removed(&mut self, id: SegmentId, length: u64) {
        if self.shedding.take_if(|shed| *shed == id).is_some() {
            self.preparing = None;
            self.reuse();
        }
        self.space.give_back(length);
        if let Some(failure) = &mut self.failure {
            failure.retry_at = 0;
        }
    }
}
