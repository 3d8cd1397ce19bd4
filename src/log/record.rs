//! The framing of the log: batches of checksummed records. `docs/storage.md` has the whole format.
//!
//! Every checksum is seeded with the segment's salt and the offset it stands at, so zeros, the old
//! contents of a reused segment and a message body that imitates a record all fail.

use std::fmt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Messages;

/// A segment's number within its log. The first is 1.
pub type SegmentId = u32;

/// A place in one log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub segment: SegmentId,
    pub offset: u32,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "segment {} offset {}", self.segment, self.offset)
    }
}

/// The secret that one segment's checksums start from.
#[derive(Clone, Copy, Debug)]
pub struct Salt(u64);

impl Salt {
    pub fn new(log_secret: u64, segment: SegmentId) -> Self {
        Self(xxh3_64_with_seed(&segment.to_le_bytes(), log_secret))
    }

    /// The salt of the segment whose batches open with `marker`.
    pub fn from_marker(marker: [u8; 8]) -> Self {
        Self(u64::from_le_bytes(marker))
    }

    /// The bytes that open every batch of the segment.
    pub fn marker(self) -> [u8; 8] {
        self.0.to_le_bytes()
    }

    fn checksum(self, offset: u32, bytes: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.0 as u32 ^ offset);
        hasher.update(bytes);
        hasher.finalize()
    }
}

/// The front of one synced write.
///
/// ```text
/// 0        8        12               20            24      28
/// | marker | length | synced position | records CRC | CRC   |
/// ```
#[derive(Clone, Copy, Debug)]
pub struct BatchHeader {
    /// Of the whole batch, this header included.
    pub length: u32,
    /// Where the batch before this one ended. All of the log below was synced when this was written.
    pub synced: Position,
    /// The CRC of the records' CRCs, which ties them to this batch.
    pub records_crc: u32,
}

impl BatchHeader {
    pub const BYTES: usize = 28;

    pub fn encode(&self, salt: Salt, offset: u32) -> [u8; Self::BYTES] {
        let mut out = [0; Self::BYTES];
        out[..8].copy_from_slice(&salt.marker());
        let fields = [self.length, self.synced.segment, self.synced.offset, self.records_crc];
        for (slot, field) in out[8..].chunks_exact_mut(4).zip(fields) {
            slot.copy_from_slice(&field.to_le_bytes());
        }
        let crc = salt.checksum(offset, &out[..24]);
        out[24..].copy_from_slice(&crc.to_le_bytes());
        out
    }

    /// The header at `offset` of a segment, if an intact one stands there.
    pub fn decode(segment: &[u8], salt: Salt, offset: u32) -> Option<Self> {
        let bytes = segment.get(offset as usize..)?.get(..Self::BYTES)?;
        let intact =
            bytes[..8] == salt.marker() && u32_at(bytes, 24) == salt.checksum(offset, &bytes[..24]);
        intact.then(|| Self {
            length: u32_at(bytes, 8),
            synced: Position { segment: u32_at(bytes, 12), offset: u32_at(bytes, 16) },
            records_crc: u32_at(bytes, 20),
        })
    }
}

/// One framed record.
///
/// ```text
/// 0     4        8      9
/// | CRC | length | kind | payload ...
/// ```
#[derive(Clone, Copy, Debug)]
pub enum Record<'a> {
    Messages(Messages<'a>),
    /// Any other change. The log does not look inside.
    Note(&'a [u8]),
}

pub(super) const KIND_MESSAGES: u8 = 1;
pub(super) const KIND_NOTE: u8 = 2;

impl<'a> Record<'a> {
    pub const HEADER_BYTES: usize = 9;

    /// The bytes of the record at `offset`, if its checksum holds.
    pub fn verify(segment: &'a [u8], salt: Salt, offset: u32) -> Option<&'a [u8]> {
        let bytes = Self::frame(segment, offset)?;
        (u32_at(bytes, 0) == salt.checksum(offset, &bytes[4..])).then_some(bytes)
    }

    /// The bytes of the record at `offset`, trusting its length.
    pub fn frame(segment: &'a [u8], offset: u32) -> Option<&'a [u8]> {
        let rest = segment.get(offset as usize..)?;
        let length = u32_at(rest.get(..Self::HEADER_BYTES)?, 4) as usize;
        rest.get(..length).filter(|_| length >= Self::HEADER_BYTES)
    }

    /// Reads the bytes of one whole record.
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        match *bytes.get(8)? {
            KIND_MESSAGES => Messages::decode(bytes).map(Self::Messages),
            KIND_NOTE => Some(Self::Note(&bytes[Self::HEADER_BYTES..])),
            _ => None,
        }
    }
}

/// Fills in the length and kind of a record whose payload is in place.
pub(super) fn label(record: &mut [u8], kind: u8) {
    let length = u32::try_from(record.len()).expect("records are far below 4 GiB");
    record[4..8].copy_from_slice(&length.to_le_bytes());
    record[8] = kind;
}

/// Fills in the checksum of a labelled record that will stand at `offset`, and returns it.
pub(super) fn seal(record: &mut [u8], salt: Salt, offset: u32) -> [u8; 4] {
    let crc = salt.checksum(offset, &record[4..]).to_le_bytes();
    record[..4].copy_from_slice(&crc);
    crc
}

#[inline]
pub(super) fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(bytes[at..at + 4].try_into().expect("four bytes"))
}

#[inline]
pub(super) fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(bytes[at..at + 8].try_into().expect("eight bytes"))
}
