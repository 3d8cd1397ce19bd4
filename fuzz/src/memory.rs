//! A log's directory in memory, for one thread.

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use postino::log::{Disk, Mapping};

#[derive(Default)]
pub struct Memory(Mutex<BTreeMap<String, Arc<File>>>);

struct File(Box<[UnsafeCell<u8>]>);

// SAFETY: a fuzzer has one thread.
unsafe impl Sync for File {}

impl File {
    fn start(&self) -> *mut u8 {
        UnsafeCell::raw_get(self.0.as_ptr())
    }
}

impl Mapping for File {
    fn bytes(&self) -> &[u8] {
        // SAFETY: as with a mapped file, a log writes only past the bytes that anyone reads.
        unsafe { std::slice::from_raw_parts(self.start(), self.0.len()) }
    }
}

impl Memory {
    fn file(&self, name: &str) -> io::Result<Arc<File>> {
        self.0.lock().unwrap().get(name).cloned().ok_or(io::ErrorKind::NotFound.into())
    }
}

impl Disk for Memory {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.lock().unwrap().keys().cloned().collect())
    }

    fn allocate(&self, name: &str, length: u64) -> io::Result<()> {
        let mut bytes = vec![0; length as usize].into_boxed_slice();
        if let Ok(old) = self.file(name) {
            let kept = old.0.len().min(bytes.len());
            bytes[..kept].copy_from_slice(&old.bytes()[..kept]);
        }
        // SAFETY: `UnsafeCell<u8>` has the layout of `u8`.
        let cells = unsafe { Box::from_raw(Box::into_raw(bytes) as *mut [UnsafeCell<u8>]) };
        self.0.lock().unwrap().insert(name.into(), Arc::new(File(cells)));
        Ok(())
    }

    fn write(&self, name: &str, offset: u64, pieces: &[Bytes]) -> io::Result<()> {
        let (file, bytes, offset) = (self.file(name)?, pieces.concat(), offset as usize);
        assert!(offset + bytes.len() <= file.0.len(), "wrote past the end of {name}");
        // SAFETY: the range is within the file, whose bytes are cells.
        unsafe { file.start().add(offset).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    fn map(&self, name: &str) -> io::Result<Arc<dyn Mapping>> {
        Ok(self.file(name)?)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let file = self.file(from)?;
        self.0.lock().unwrap().insert(to.into(), file);
        self.remove(from)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.lock().unwrap().remove(name).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    fn sync_directory(&self) -> io::Result<()> {
        Ok(())
    }

    fn path(&self, name: &str) -> PathBuf {
        name.into()
    }
}
