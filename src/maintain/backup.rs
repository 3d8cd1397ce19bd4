//! A copy of the whole broker as it stood at one instant, which is itself a data directory.

use std::path::Path;
use std::{fs, io};

use super::target::{self, Target};
use super::{Error, Report, Source};
use crate::broker::Rules;
use crate::log::snapshot::Snapshot;
use crate::log::{DataDir, Disk, META, segment_name};

/// Copies `dir` to `to`, and returns the check of the copy.
pub fn backup(dir: &Path, to: &Path, rules: Rules) -> Result<Report, Error> {
    let unreadable = |source| Error::Read { dir: dir.into(), source };
    let (source, meta) = loop {
        // It changes when a broker starts with more cores, and so more logs.
        let before = fs::read(dir.join(META)).ok();
        let source = Source::open(dir)?;
        if before == fs::read(dir.join(META)).ok() {
            break (source, before.unwrap_or_default());
        }
    };
    let loose_files = target::loose_files(dir).map_err(unreadable)?;
    let broken = |log: &Snapshot| log.files.end.is_none() || !log.disk.path("").is_dir();
    if source.meta_fault.is_some() || source.snapshots.iter().any(broken) {
        return Err(Error::Damaged(dir.into()));
    }
    let target = Target::create(to, dir)?;
    target.write(|| {
        // Each log is let go as soon as it is copied.
        for (log, snapshot) in source.snapshots.into_iter().enumerate() {
            copy(snapshot, &*DataDir::disk_in(to, log))?;
        }
        target.finish(&loose_files, &meta)
    })?;
    super::check(to, rules)
}

fn copy(mut snapshot: Snapshot, to: &dyn Disk) -> io::Result<()> {
    target::make_directory(&to.path(""))?;
    snapshot.copy_checkpoint(to)?;
    let end = snapshot.files.end.unwrap_or_default();
    // Dropping each mapping gives back the space of a segment that the broker has removed meanwhile.
    while let Some((id, (bytes, _))) =
        snapshot.files.segments.pop_first().filter(|it| it.0 <= end.segment)
    {
        let written =
            if id == end.segment { bytes.len().min(end.offset as usize) } else { bytes.len() };
        to.allocate(&segment_name(id), bytes.len() as u64)?;
        to.write(&segment_name(id), 0, &[bytes.slice(..written)])?;
    }
    to.sync_directory()
}
