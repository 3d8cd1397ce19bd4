//! A disk with a page cache, which promises no more than `log::Disk` does.
//!
//! Every call is a few steps, and the disk can be made to stop or fail at any of them. A power cut
//! keeps any subset of the sectors and of the directory changes that were not synced.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use bytes::Bytes;
use fastrand::Rng;
use postino::log::{Disk, Mapping};

const SECTOR_BYTES: usize = 512;

/// One file system with a directory per log.
#[derive(Clone)]
pub struct Drive(Arc<Mutex<Volume>>);

pub struct Volume {
    rng: Rng,
    directories: Vec<Directory>,
    files: Vec<File>,
    pub capacity: u64,
    /// Whether a sync does anything.
    pub syncs: bool,
    /// What happens once this many more steps are done.
    pub fuse: Option<(u32, Trouble)>,
    /// What has happened. Nothing works after a stop.
    pub trouble: Option<Trouble>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// The process or the machine is gone.
    Stop,
    /// One step fails.
    Error,
}

#[derive(Default)]
struct Directory {
    names: BTreeMap<String, usize>,
    synced: BTreeMap<String, usize>,
    /// Each takes a name from a file, gives it one, or both.
    changes: Vec<(usize, Option<String>, Option<String>)>,
}

#[derive(Default)]
struct File {
    pages: Arc<Pages>,
    /// What was mapped before its length changed.
    old_pages: Vec<Weak<Pages>>,
    synced_length: usize,
    /// By sector, the earlier contents that the disk may still hold.
    dirty: BTreeMap<usize, Vec<Vec<u8>>>,
}

#[derive(Default)]
struct Pages(Box<[UnsafeCell<u8>]>);

// SAFETY: a simulation never leaves its thread.
unsafe impl Sync for Pages {}

impl Pages {
    fn zeroed(length: usize) -> Self {
        let zeros = Box::into_raw(vec![0u8; length].into_boxed_slice());
        // SAFETY: `UnsafeCell<u8>` has the layout of `u8`.
        Self(unsafe { Box::from_raw(zeros as *mut [UnsafeCell<u8>]) })
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: as with a real mapping, a slice that is kept can see a later write. Writes happen
        // only between calls into the broker.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len()) }
    }

    /// Writes what fits.
    fn write(&self, offset: usize, bytes: &[u8]) {
        let cells = self.0.get(offset..).unwrap_or_default();
        let length = bytes.len().min(cells.len());
        // SAFETY: the cells are in bounds and allow it.
        unsafe { std::ptr::copy(bytes.as_ptr(), UnsafeCell::raw_get(cells.as_ptr()), length) }
    }
}

struct Mapped(Arc<Pages>);

impl Mapping for Mapped {
    fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl File {
    fn len(&self) -> usize {
        self.pages.0.len()
    }

    fn resize(&mut self, length: usize) {
        if length != self.len() {
            let pages = Arc::new(Pages::zeroed(length));
            pages.write(0, self.pages.bytes());
            self.old_pages.push(Arc::downgrade(&std::mem::replace(&mut self.pages, pages)));
        }
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.pages.write(offset, bytes);
        self.old_pages.iter().filter_map(Weak::upgrade).for_each(|old| old.write(offset, bytes));
    }

    fn write_unsynced(&mut self, offset: usize, bytes: &[u8]) {
        for sector in sectors(offset, bytes.len()) {
            let old = self.pages.bytes().chunks(SECTOR_BYTES).nth(sector).expect("in the file");
            self.dirty.entry(sector).or_default().push(old.to_vec());
        }
        self.write(offset, bytes);
    }
}

fn sectors(offset: usize, length: usize) -> Range<usize> {
    offset / SECTOR_BYTES..(offset + length).div_ceil(SECTOR_BYTES)
}

impl Drive {
    pub fn new(rng: Rng) -> Self {
        Self(Arc::new(Mutex::new(Volume {
            rng,
            directories: Vec::new(),
            files: Vec::new(),
            capacity: u64::MAX,
            syncs: true,
            fuse: None,
            trouble: None,
        })))
    }

    pub fn volume(&self) -> MutexGuard<'_, Volume> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn disk(&self, log: usize) -> Arc<dyn Disk> {
        let directories = &mut self.volume().directories;
        directories.resize_with(directories.len().max(log + 1), Directory::default);
        Arc::new(Folder { drive: self.clone(), log })
    }
}

impl Volume {
    /// The size of the files whose names end so.
    pub fn used(&self, suffix: &str) -> u64 {
        let names = self.directories.iter().flat_map(|directory| &directory.names);
        let named = names.filter(|(name, _)| name.ends_with(suffix));
        named.map(|(_, &file)| self.files[file].len() as u64).sum()
    }

    pub fn listing(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (log, directory) in self.directories.iter().enumerate() {
            let line =
                |(name, &file): (_, &usize)| format!("{log}/{name} {}", self.files[file].len());
            lines.extend(directory.names.iter().map(line));
        }
        lines
    }

    pub fn cut_power(&mut self) {
        // All, nothing and nearly all are the likeliest to matter.
        let percent = [0, 50, 90, 100][self.rng.usize(..4)];
        let Self { rng, files, directories, .. } = self;
        for file in files {
            for (sector, versions) in std::mem::take(&mut file.dirty) {
                if rng.u32(..100) >= percent {
                    file.write(sector * SECTOR_BYTES, &versions[rng.usize(..versions.len())]);
                }
            }
            if rng.bool() {
                file.resize(file.synced_length);
            }
            file.synced_length = file.len();
        }
        for Directory { names, synced, changes } in directories {
            for (file, from, to) in changes.drain(..).filter(|_| rng.bool()) {
                if from.is_some() {
                    synced.retain(|_, other| *other != file);
                }
                synced.extend(to.map(|to| (to, file)));
            }
            names.clone_from(synced);
        }
    }

    fn step(&mut self) -> io::Result<()> {
        match &mut self.fuse {
            _ if self.trouble == Some(Trouble::Stop) => {}
            Some((0, trouble)) => (self.trouble, self.fuse) = (Some(*trouble), None),
            Some((steps, _)) => {
                *steps -= 1;
                return Ok(());
            }
            None => return Ok(()),
        }
        Err(io::Error::other("simulated failure"))
    }

    fn file(&self, log: usize, name: &str) -> io::Result<usize> {
        let missing = || io::Error::new(io::ErrorKind::NotFound, format!("no file {name}"));
        self.directories[log].names.get(name).copied().ok_or_else(missing)
    }

    fn relink(&mut self, log: usize, file: usize, from: Option<&str>, to: Option<&str>) {
        let directory = &mut self.directories[log];
        from.map(|from| directory.names.remove(from));
        directory.names.extend(to.map(|to| (to.into(), file)));
        directory.changes.push((file, from.map(String::from), to.map(String::from)));
    }
}

struct Folder {
    drive: Drive,
    log: usize,
}

impl Disk for Folder {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.drive.volume().directories[self.log].names.keys().cloned().collect())
    }

    fn allocate(&self, name: &str, length: u64) -> io::Result<()> {
        let mut volume = self.drive.volume();
        volume.step()?;
        let file = volume.file(self.log, name).unwrap_or_else(|_| {
            let file = volume.files.len();
            volume.files.push(File::default());
            volume.relink(self.log, file, None, Some(name));
            file
        });
        volume.step()?;
        let more = length.saturating_sub(volume.files[file].len() as u64);
        if more > 0 && volume.used("") + more > volume.capacity {
            return Err(io::ErrorKind::StorageFull.into());
        }
        volume.files[file].resize(length as usize);
        volume.step()?;
        if volume.syncs {
            volume.files[file].synced_length = length as usize;
        }
        volume.step()
    }

    fn write(&self, name: &str, offset: u64, pieces: &[Bytes]) -> io::Result<()> {
        let (mut volume, offset, bytes) = (self.drive.volume(), offset as usize, pieces.concat());
        volume.step()?;
        let file = volume.file(self.log, name)?;
        assert!(
            offset + bytes.len() <= volume.files[file].len(),
            "a write is past the end of {name}"
        );
        if let Err(error) = volume.step() {
            let length = volume.rng.usize(..=bytes.len());
            volume.files[file].write_unsynced(offset, &bytes[..length]);
            return Err(error);
        }
        let synced = volume.step();
        let syncs = volume.syncs && synced.is_ok();
        let file = &mut volume.files[file];
        if !syncs {
            file.write_unsynced(offset, &bytes);
            return synced;
        }
        // As with O_DSYNC, only what was just written is synced.
        file.write(offset, &bytes);
        file.dirty.retain(|sector, _| !sectors(offset, bytes.len()).contains(sector));
        file.synced_length = file.len();
        volume.step()
    }

    fn map(&self, name: &str) -> io::Result<Arc<dyn Mapping>> {
        let volume = self.drive.volume();
        Ok(Arc::new(Mapped(volume.files[volume.file(self.log, name)?].pages.clone())))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut volume = self.drive.volume();
        volume.step()?;
        let file = volume.file(self.log, from)?;
        volume.relink(self.log, file, Some(from), Some(to));
        volume.step()
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut volume = self.drive.volume();
        volume.step()?;
        let file = volume.file(self.log, name)?;
        volume.relink(self.log, file, Some(name), None);
        volume.step()
    }

    fn sync_directory(&self) -> io::Result<()> {
        let mut volume = self.drive.volume();
        volume.step()?;
        if volume.syncs {
            let Directory { names, synced, changes } = &mut volume.directories[self.log];
            synced.clone_from(names);
            changes.clear();
        }
        volume.step()
    }

    fn path(&self, name: &str) -> PathBuf {
        format!("log-{}/{name}", self.log).into()
    }
}
