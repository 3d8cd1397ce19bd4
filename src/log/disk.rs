//! What a log needs of a file system, and the slow jobs that it has done off the shard.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

use super::SegmentId;
use crate::planted::planted;

/// The directory of one log. Every call blocks.
pub trait Disk: Send + Sync {
    /// The names of its files.
    fn list(&self) -> io::Result<Vec<String>>;
    /// Creates the file if need be, makes it `length` bytes of reserved space, and syncs it.
    /// After a failure the file has its old length.
    fn allocate(&self, name: &str, length: u64) -> io::Result<()>;
    /// Writes into an existing file. The bytes are synced when this returns.
    fn write(&self, name: &str, offset: u64, pieces: &[Bytes]) -> io::Result<()>;
    /// Maps the whole file for reading. Later writes show through.
    fn map(&self, name: &str) -> io::Result<Arc<dyn Mapping>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Renames a file that is to be overwritten. If a backup may be reading it, a new file of the
    /// same length replaces it instead, and that one's mapping is returned.
    fn reuse(&self, from: &str, to: &str) -> io::Result<Option<Arc<dyn Mapping>>> {
        self.rename(from, to).map(|()| None)
    }
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes creations, renames and removals survive a power cut.
    fn sync_directory(&self) -> io::Result<()>;
    /// Where the file is, for messages and for drivers that write to it themselves.
    fn path(&self, name: &str) -> PathBuf;
}

/// A file's contents in memory.
pub trait Mapping: Send + Sync {
    fn bytes(&self) -> &[u8];
    /// Reads these bytes from the disk now, so that a shard will not wait for them.
    fn load(&self, _range: Range<usize>) {}
    /// Takes the pages out of the process's resident set until they are next read.
    fn unload(&self) {}
}

/// Shares a mapping as `Bytes`, whose slices keep it alive.
pub fn share(mapping: &Arc<dyn Mapping>) -> Bytes {
    struct Owner(Arc<dyn Mapping>);
    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            self.0.bytes()
        }
    }
    Bytes::from_owner(Owner(mapping.clone()))
}

pub fn segment_name(id: SegmentId) -> String {
    format!("{id:010}.segment")
}

/// The segments of a log, in order.
pub fn list_segments(disk: &dyn Disk) -> io::Result<Vec<SegmentId>> {
    let names = disk.list()?;
    let mut ids: Vec<_> =
        names.iter().filter_map(|name| name.strip_suffix(".segment")?.parse().ok()).collect();
    ids.sort_unstable();
    Ok(ids)
}

/// One batch to write and sync. A log has at most one under way.
#[derive(Debug)]
pub struct Write {
    pub segment: SegmentId,
    pub offset: u64,
    pub pieces: Vec<Bytes>,
}

/// Blocking work for another thread. Jobs may run side by side and finish in any order.
pub enum Job {
    /// Creates a spare segment, or lengthens one.
    Allocate {
        id: SegmentId,
        length: u64,
    },
    /// Turns a consumed segment into a spare.
    Reuse {
        from: SegmentId,
        to: SegmentId,
        mapping: Arc<dyn Mapping>,
    },
    Remove {
        id: SegmentId,
        mapping: Arc<dyn Mapping>,
    },
    Checkpoint {
        generation: u64,
        contents: Vec<u8>,
    },
    ReadAhead {
        mapping: Arc<dyn Mapping>,
        range: Range<usize>,
    },
}

/// The result of a [`Job`], for [`super::Log::job_done`].
pub enum Done {
    Allocated(io::Result<Arc<dyn Mapping>>),
    Reused(io::Result<Arc<dyn Mapping>>),
    Removed { id: SegmentId, length: u64, result: io::Result<()> },
    Checkpointed(io::Result<()>),
    ReadAhead,
}

impl Job {
    pub fn run(self, disk: &dyn Disk) -> Done {
        match self {
            Self::Allocate { id, length } => Done::Allocated(allocate_segment(disk, id, length)),
            Self::Reuse { from, to, mapping } => {
                let reused = disk.reuse(&segment_name(from), &segment_name(to));
                Done::Reused(
                    reused.and_then(|new| disk.sync_directory().map(|()| new.unwrap_or(mapping))),
                )
            }
            Self::Remove { id, mapping } => Done::Removed {
                id,
                length: mapping.bytes().len() as u64,
                result: disk.remove(&segment_name(id)),
            },
            Self::Checkpoint { generation, contents } => {
                Done::Checkpointed(super::checkpoint::write(disk, generation, contents))
            }
            Self::ReadAhead { mapping, range } => {
                mapping.load(range);
                Done::ReadAhead
            }
        }
    }
}

pub(super) fn allocate_segment(
    disk: &dyn Disk,
    id: SegmentId,
    length: u64,
) -> io::Result<Arc<dyn Mapping>> {
    let name = segment_name(id);
    disk.allocate(&name, length)?;
    if !planted!(NoDirectorySync) {
        disk.sync_directory()?;
    }
    disk.map(&name)
}
