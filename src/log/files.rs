//! The data directory on a real file system: its lock, its version, and a subdirectory per log.
//!
//! Names of destinations never become paths, and every file is readable by its owner alone.

#![allow(unsafe_code)]

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, IoSlice, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use memmap2::{Advice, Mmap, UncheckedAdvice};
use serde::{Deserialize, Serialize};

use super::disk::{Disk, Mapping};

/// The version of everything in a data directory.
pub const FORMAT_VERSION: u32 = 1;

pub const LOCK: &str = "lock";
pub const META: &str = "meta.toml";

#[derive(Debug, thiserror::Error)]
pub enum DataDirError {
    #[error("cannot use {dir} as the data directory: {source}")]
    Io { dir: PathBuf, source: io::Error },
    #[error("cannot open {dir}: process {pid} holds its lock; stop it or pass another --data-dir")]
    Locked { dir: PathBuf, pid: String },
    #[error(
        "{dir} holds {name} and no {META}, so it is not a postino data directory; pass an empty or new --data-dir"
    )]
    Foreign { dir: PathBuf, name: String },
    #[error(
        "{dir} has format version {found}, and this postino reads version {FORMAT_VERSION}; use a newer postino"
    )]
    Version { dir: PathBuf, found: u32 },
    #[error("{file} is damaged ({what}); run `postino salvage`, or restore it from a backup")]
    Damaged { file: PathBuf, what: String },
}

/// An open data directory.
pub struct DataDir {
    path: PathBuf,
    meta: Meta,
    _lock: Option<File>,
}

#[derive(Serialize, Deserialize)]
struct Meta {
    format: u32,
    /// Hexadecimal. The checksums of every log are salted with it.
    secret: String,
    logs: usize,
    /// Covers the fields above: with a wrong secret, every log would read as empty.
    check: u32,
}

impl Meta {
    fn checksum(&self) -> u32 {
        crc32fast::hash(format!("{} {} {}", self.format, self.secret, self.logs).as_bytes())
    }
}

impl DataDir {
    /// Locks the directory, creating it if need be, and gives it at least `logs` logs.
    pub fn open(path: &Path, logs: usize) -> Result<Self, DataDirError> {
        let io = |source| DataDirError::Io { dir: path.into(), source };
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(io)?;
        if !path.join(META).exists() {
            let ours =
                |name: &String| [LOCK, "meta.toml.new", "lost+found"].contains(&name.as_str());
            if let Some(name) =
                Folder(path.into()).list().map_err(io)?.into_iter().find(|name| !ours(name))
            {
                return Err(DataDirError::Foreign { dir: path.into(), name });
            }
        }
        let lock = Self::lock(path)?;
        if !path.join(META).exists() {
            let mut secret = [0; 8];
            rustix::rand::getrandom(&mut secret, rustix::rand::GetRandomFlags::empty())
                .map_err(|error| io(error.into()))?;
            let secret = format!("{:016x}", u64::from_le_bytes(secret));
            let meta = Meta { format: FORMAT_VERSION, secret, logs: 0, check: 0 };
            Self { path: path.into(), meta, _lock: None }.save_meta().map_err(io)?;
            Folder(path.join("..")).sync_directory().map_err(io)?;
        }
        let mut dir = Self { _lock: Some(lock), ..Self::inspect(path)? };
        if dir.meta.logs < logs {
            for log in dir.meta.logs..logs {
                DirBuilder::new()
                    .recursive(true)
                    .mode(0o700)
                    .create(dir.disk(log).path(""))
                    .map_err(io)?;
            }
            Folder(path.into()).sync_directory().map_err(io)?;
            dir.meta.logs = logs;
            dir.save_meta().map_err(io)?;
        }
        Ok(dir)
    }

    /// Opens an existing directory without its lock, to read it.
    pub fn inspect(path: &Path) -> Result<Self, DataDirError> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let file = path.join(META);
        let text = fs::read_to_string(&file)
            .map_err(|source| DataDirError::Io { dir: path.into(), source })?;
        let damaged = |what: &str| DataDirError::Damaged { file: file.clone(), what: what.into() };
        let Version { format } = toml::from_str(&text).map_err(|error| damaged(error.message()))?;
        if format != FORMAT_VERSION {
            return Err(DataDirError::Version { dir: path.into(), found: format });
        }
        let meta: Meta = toml::from_str(&text).map_err(|error| damaged(error.message()))?;
        if meta.check != meta.checksum() {
            return Err(damaged("its checksum is wrong"));
        }
        Ok(Self { path: path.into(), meta, _lock: None })
    }

    fn lock(path: &Path) -> Result<File, DataDirError> {
        let io = |source| DataDirError::Io { dir: path.into(), source };
        let mut file = private().create(true).open(path.join(LOCK)).map_err(io)?;
        match file.try_lock() {
            Ok(()) => {
                // Overwritten in place, which a full disk allows. The number is only for messages.
                let _ = writeln!(file, "{:<10}", std::process::id());
                Ok(file)
            }
            Err(TryLockError::WouldBlock) => {
                let pid = fs::read_to_string(path.join(LOCK)).map_err(io)?.trim().to_owned();
                Err(DataDirError::Locked { dir: path.into(), pid })
            }
            Err(TryLockError::Error(source)) => Err(io(source)),
        }
    }

    fn save_meta(&mut self) -> io::Result<()> {
        self.meta.check = self.meta.checksum();
        self.replace(META, toml::to_string(&self.meta).map_err(io::Error::other)?.as_bytes())
    }

    /// Replaces a small file at the top of the directory, atomically and durably.
    pub fn replace(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        let (top, new) = (Folder(self.path.clone()), format!("{name}.new"));
        let mut file = private().create(true).truncate(true).open(top.path(&new))?;
        file.write_all(contents)?;
        file.sync_all()?;
        top.rename(&new, name)?;
        top.sync_directory()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn logs(&self) -> usize {
        self.meta.logs
    }

    pub fn disk(&self, log: usize) -> Arc<dyn Disk> {
        Self::disk_in(&self.path, log)
    }

    /// The directory of one log of the data directory at `path`.
    pub fn disk_in(path: &Path, log: usize) -> Arc<dyn Disk> {
        Arc::new(Folder(path.join(format!("log-{log}"))))
    }

    /// What the checksums of one log are salted with.
    pub fn secret(&self, log: usize) -> u64 {
        xxhash_rust::xxh3::xxh3_64_with_seed(self.meta.secret.as_bytes(), log as u64)
    }

    /// For a directory whose logs are still empty. Bridges name their subscriptions after the secret.
    pub fn take_secret_of(&mut self, other: &Self) -> io::Result<()> {
        self.meta.secret.clone_from(&other.meta.secret);
        self.save_meta()
    }

    /// Opens a segment so that each write to it is synced when it completes.
    pub fn open_for_synced_writes(path: &Path) -> io::Result<File> {
        // Not rustix's `OFlags::DSYNC`, which on Linux is `O_SYNC` and also writes the inode each time.
        private().custom_flags(libc::O_DSYNC).open(path)
    }
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    options
}

struct Folder(PathBuf);

impl Disk for Folder {
    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.0)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn allocate(&self, name: &str, length: u64) -> io::Result<()> {
        let file = private().create(true).open(self.path(name))?;
        let old = file.metadata()?.len();
        let reserved = rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, length);
        if reserved.is_err() || old > length {
            file.set_len(if reserved.is_ok() { length } else { old })?;
        }
        reserved?;
        file.sync_all()
    }

    fn write(&self, name: &str, offset: u64, pieces: &[Bytes]) -> io::Result<()> {
        let mut file = private().open(self.path(name))?;
        file.seek(io::SeekFrom::Start(offset))?;
        let mut slices: Vec<_> = pieces
            .iter()
            .filter(|piece| !piece.is_empty())
            .map(|piece| IoSlice::new(piece))
            .collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let written = file.write_vectored(rest)?;
            IoSlice::advance_slices(&mut rest, written);
        }
        file.sync_data()
    }

    fn map(&self, name: &str) -> io::Result<Arc<dyn Mapping>> {
        let file = File::open(self.path(name))?;
        // SAFETY: the directory's lock keeps other brokers out. The owning log writes only past the
        // records that anyone reads, and reuses a file only when it holds the last reference to
        // this mapping. It never shortens a file that is being read.
        Ok(Arc::new(unsafe { Mmap::map(&file) }?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path(from), self.path(to))
    }

    /// A snapshot holds a shared lock on the directory, and mappings, which outlive a removal.
    fn reuse(&self, from: &str, to: &str) -> io::Result<Option<Arc<dyn Mapping>>> {
        let directory = File::open(&self.0)?;
        if let Err(TryLockError::WouldBlock) = directory.try_lock() {
            let length = fs::metadata(self.path(from))?.len();
            if let Ok(new) = self.allocate(to, length).and_then(|()| self.map(to)) {
                return self.remove(from).map(|()| Some(new));
            }
            // The disk is full, and this space comes free only when the snapshot ends.
            directory.lock()?;
        }
        self.rename(from, to).map(|()| None)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path(name))
    }

    fn sync_directory(&self) -> io::Result<()> {
        File::open(&self.0)?.sync_all()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }
}

// Advice that fails only costs speed.
impl Mapping for Mmap {
    fn bytes(&self) -> &[u8] {
        self
    }

    fn load(&self, range: Range<usize>) {
        let advise = |advice| self.advise_range(advice, range.start, range.len());
        // Huge pages are read twice as fast as the small ones of `WillNeed`, which is for kernels before 5.14.
        let _ = advise(Advice::HugePage);
        if advise(Advice::PopulateRead).is_err() {
            let _ = advise(Advice::WillNeed);
            return;
        }
        // In a virtual machine, the first read of a page can still fault in the host.
        self[range].iter().step_by(4096).for_each(|&byte| _ = std::hint::black_box(byte));
    }

    fn unload(&self) {
        // SAFETY: the mapping is shared and read-only, so the next read finds the same bytes in the file.
        let _ = unsafe { self.unchecked_advise(UncheckedAdvice::DontNeed) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_synced_write_waits_for_its_data_and_not_for_the_inode() {
        let temporary = tempfile::NamedTempFile::new().unwrap();
        let file = DataDir::open_for_synced_writes(temporary.path()).unwrap();
        let flags = rustix::fs::fcntl_getfl(file).unwrap().bits() as i32;
        assert_eq!(flags & libc::O_SYNC, libc::O_DSYNC);
    }
}
