//! The two checkpoint files of a log, written in turn so that one is always whole.
//!
//! ```text
//! 0     4            12       20
//! | CRC | generation | length | contents ...
//! ```
//!
//! Both keep their space reserved, with room to grow: a checkpoint is what frees segments, so it
//! has to work on a full disk.

use std::io;

use bytes::Bytes;

use super::disk::{Disk, share};
use super::record::{u32_at, u64_at};

const HEADER_BYTES: usize = 20;
const RESERVED_BYTES: usize = 256 << 10;

pub(super) const NAMES: [&str; 2] = ["checkpoint-0", "checkpoint-1"];

/// One intact checkpoint file.
pub struct Checkpoint {
    pub generation: u64,
    file: Bytes,
}

impl Checkpoint {
    /// The newest intact checkpoint, if there is one.
    pub fn newest(disk: &dyn Disk) -> io::Result<Option<Self>> {
        let present = disk.list()?;
        let mut found = Vec::new();
        for name in NAMES.into_iter().filter(|name| present.iter().any(|file| file == name)) {
            found.extend(Self::decode(share(&disk.map(name)?)));
        }
        Ok(found.into_iter().max_by_key(|checkpoint| checkpoint.generation))
    }

    pub fn decode(file: Bytes) -> Option<Self> {
        let header = file.get(..HEADER_BYTES)?;
        let end = usize::try_from(u64_at(header, 12)).ok()?.checked_add(HEADER_BYTES)?;
        let intact = u32_at(header, 0) == crc32fast::hash(file.get(4..end)?);
        intact.then(|| Self { generation: u64_at(header, 4), file: file.slice(..end) })
    }

    pub fn contents(&self) -> &[u8] {
        &self.file[HEADER_BYTES..]
    }

    /// Decodes the contents or their beginning, or says what is wrong with the file.
    pub fn read<T: serde::de::DeserializeOwned>(&self) -> Result<T, String> {
        postcard::from_bytes(self.contents())
            .map_err(|error| format!("its contents cannot be read ({error})"))
    }

    /// The name of its file.
    pub fn name(&self) -> &'static str {
        name(self.generation)
    }

    /// Writes the same bytes again. After a kill or a failed sync they may be in the page cache alone.
    pub(super) fn sync(&self, disk: &dyn Disk) -> io::Result<()> {
        disk.write(self.name(), 0, &[Bytes::copy_from_slice(&self.file)])
    }
}

fn name(generation: u64) -> &'static str {
    NAMES[(generation % 2) as usize]
}

/// Makes sure that both files exist, with their space.
pub(super) fn reserve(disk: &dyn Disk) -> io::Result<()> {
    let present = disk.list()?;
    for name in NAMES {
        // Also one that looks fine: after a kill, its length may not be synced.
        let exists = present.iter().any(|file| file == name);
        let length = if exists { disk.map(name)?.bytes().len() } else { 0 };
        disk.allocate(name, if length > 0 { length } else { RESERVED_BYTES } as u64)?;
    }
    Ok(())
}

pub(super) fn write(disk: &dyn Disk, generation: u64, contents: Vec<u8>) -> io::Result<()> {
    let needed = HEADER_BYTES + contents.len();
    let length = disk.map(name(generation))?.bytes().len();
    if length < needed * 2 || length > RESERVED_BYTES.max(needed * 16) {
        let resized = disk.allocate(name(generation), RESERVED_BYTES.max(needed * 4) as u64);
        if length < needed {
            resized.or_else(|_| disk.allocate(name(generation), needed as u64))?;
        }
    }
    let mut header =
        [&[0; 4][..], &generation.to_le_bytes(), &(contents.len() as u64).to_le_bytes()].concat();
    let mut crc = crc32fast::Hasher::new();
    crc.update(&header[4..]);
    crc.update(&contents);
    header[..4].copy_from_slice(&crc.finalize().to_le_bytes());
    disk.write(name(generation), 0, &[header.into(), contents.into()])
}
