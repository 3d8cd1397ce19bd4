//! Checking, salvaging and copying a data directory. None of them changes the one that it reads.
//!
//! Each starts from a snapshot of all the logs, so checking and copying work beside a running broker.

mod backup;
mod target;

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use self::backup::backup;
use self::target::Target;
pub use crate::broker::store::survey::{Affected, Fate, Fault, Holding, Report};
use crate::broker::store::survey::{Contents, survey};
use crate::broker::{Now, Rules};
use crate::log::snapshot::Snapshot;
use crate::log::{DataDir, DataDirError, LOCK, META};

/// The new directory's segments are as long as the old one's, within these bounds.
const SEGMENT_BYTES: (u64, u64) = (4 << 10, 64 << 20);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error("{0} is not a postino data directory; pass --data-dir")]
    NotFound(PathBuf),
    #[error("cannot read {dir}: {source}")]
    Read { dir: PathBuf, source: io::Error },
    #[error("cannot write {dir}: {source}")]
    Write { dir: PathBuf, source: io::Error },
    #[error("{0} is not empty; pass a new or empty directory as --to")]
    NotEmpty(PathBuf),
    #[error("{0} is inside the data directory; pass another --to")]
    Inside(PathBuf),
    #[error(
        "a broker is running on {0}, and what it takes from now on would be left behind; stop it first"
    )]
    Running(PathBuf),
    #[error(
        "{0} is damaged so that no copy of it would start; run `postino check`, and `postino salvage` to save what is intact"
    )]
    Damaged(PathBuf),
}

/// Verifies every checkpoint, batch and record, and that every live message can be read.
pub fn check(dir: &Path, rules: Rules) -> Result<Report, Error> {
    Ok(Source::open(dir)?.survey(rules).0)
}

/// Builds a healthy data directory at `to` from all that is intact in `dir`.
pub fn salvage(dir: &Path, to: &Path, rules: Rules) -> Result<Report, Error> {
    let lock = File::open(dir.join(LOCK));
    // Held to the end, or a standby could take messages that the copy will lack.
    if lock
        .as_ref()
        .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    {
        return Err(Error::Running(dir.into()));
    }
    let source = Source::open(dir)?;
    let target = Target::create(to, dir)?;
    let segments = source.snapshots.iter().flat_map(|log| log.files.segments.values());
    let longest = segments.map(|(bytes, _)| bytes.len() as u64).max().unwrap_or(0);
    let segment_bytes = longest.clamp(SEGMENT_BYTES.0, SEGMENT_BYTES.1);
    let (report, contents) = source.survey(rules);
    let mut new = DataDir::open(to, contents.len())?;
    target.write(|| {
        if let Ok(old) = DataDir::inspect(dir) {
            new.take_secret_of(&old)?;
        }
        let meta = target.withdraw_meta()?;
        for (log, contents) in contents.into_iter().enumerate() {
            contents.write(new.disk(log), new.secret(log), segment_bytes)?;
        }
        target.finish(&target::loose_files(dir)?, &meta)
    })?;
    Ok(report)
}

/// A data directory at one instant.
struct Source {
    snapshots: Vec<Snapshot>,
    /// If `meta.toml` cannot be read.
    meta_fault: Option<(PathBuf, String)>,
}

impl Source {
    fn open(dir: &Path) -> Result<Self, Error> {
        let disk = |log| DataDir::disk_in(dir, log);
        let without_meta = |what: String| {
            let logs = (0..).map(disk).take_while(|disk| disk.path("").is_dir());
            (logs.map(|disk| (disk, None)).collect::<Vec<_>>(), Some((dir.join(META), what)))
        };
        let (logs, meta_fault) = match DataDir::inspect(dir) {
            Ok(meta) => {
                ((0..meta.logs()).map(|log| (disk(log), Some(meta.secret(log)))).collect(), None)
            }
            Err(DataDirError::Damaged { what, .. }) => {
                without_meta(format!("it is damaged ({what})"))
            }
            Err(DataDirError::Io { source, .. }) if source.kind() == io::ErrorKind::InvalidData => {
                without_meta("it is not text".into())
            }
            Err(DataDirError::Io { source, .. }) if source.kind() == io::ErrorKind::NotFound => {
                if !disk(0).path("").is_dir() || dir.join(target::UNFINISHED).exists() {
                    return Err(Error::NotFound(dir.into()));
                }
                without_meta("the file is missing".into())
            }
            Err(error) => return Err(error.into()),
        };
        let snapshots =
            Snapshot::take(&logs).map_err(|source| Error::Read { dir: dir.into(), source })?;
        Ok(Self { snapshots, meta_fault })
    }

    fn survey(&self, rules: Rules) -> (Report, Vec<Contents<'_>>) {
        let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let (mut report, contents) = survey(&self.snapshots, rules, Now { mono: 0, unix });
        let absent = self.snapshots.iter().map(|log| log.disk.path("")).filter(|dir| !dir.is_dir());
        let absent =
            absent.map(|dir| (dir, "the directory is missing, with all its destinations".into()));
        let faults = self.meta_fault.clone().into_iter().chain(absent);
        report.faults.splice(
            ..0,
            faults.map(|(file, what)| Fault { file, offset: 0, what, messages: Vec::new() }),
        );
        (report, contents)
    }
}
