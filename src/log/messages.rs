//! The record that holds messages: consecutive ones of one destination, as their AMQP bytes.
//!
//! ```text
//! 9       10      12            20          28     36       44         48
//! | flags | count | destination | first seq | time | origin | previous | messages ... | ends | traits |
//! ```
//!
//! `ends` has a `u32` per message, the offset in the record where it ends, and `traits` a byte.
//! A [`Bundle`] is such a record being filled, so a message is copied once, out of the receive
//! buffer. Non-persistent messages use the same layout and stay in memory.

use std::ops::Range;

use smallvec::SmallVec;

use super::record::{self, u32_at, u64_at};

const HEADER_BYTES: usize = 48;
const TABLE_BYTES_PER_MESSAGE: usize = 5;

/// A message record, read in place.
#[derive(Clone, Copy, Debug)]
pub struct Messages<'a> {
    bytes: &'a [u8],
    first_seq: u64,
    ends: &'a [u8],
    traits: &'a [u8],
}

impl<'a> Messages<'a> {
    /// Reads the bytes of one whole record.
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let header = bytes.get(..HEADER_BYTES)?;
        let count = usize::from(u16::from_le_bytes([header[10], header[11]]));
        let table = (bytes.len() - HEADER_BYTES).checked_sub(count * TABLE_BYTES_PER_MESSAGE)?;
        let (ends, traits) = bytes[HEADER_BYTES + table..].split_at(count * 4);
        let first_seq = u64_at(header, 20);
        first_seq.checked_add(count as u64)?;
        Some(Self { bytes, first_seq, ends, traits })
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    pub fn head(&self) -> Head {
        let flags = self.bytes[9];
        Head {
            durable: flags & 1 != 0,
            copy: flags & 2 != 0,
            moved: flags & 4 != 0,
            destination: u64_at(self.bytes, 12),
            first_seq: self.first_seq,
            time: u64_at(self.bytes, 28),
            origin: u64_at(self.bytes, 36),
            previous: u32_at(self.bytes, 44),
        }
    }

    /// The sequence numbers of the messages here.
    #[inline]
    pub fn seqs(&self) -> Range<u64> {
        self.first_seq..self.first_seq + self.traits.len() as u64
    }

    /// Where message `seq` lies within [`Self::bytes`].
    #[inline]
    pub fn span(&self, seq: u64) -> Range<usize> {
        let index = (seq - self.first_seq) as usize;
        let start =
            if index == 0 { HEADER_BYTES } else { u32_at(self.ends, index * 4 - 4) as usize };
        start..u32_at(self.ends, index * 4) as usize
    }

    #[inline]
    pub fn get(&self, seq: u64) -> &'a [u8] {
        self.bytes.get(self.span(seq)).unwrap_or_default()
    }

    /// The size of the messages `seqs`, which must not be empty.
    pub fn size(&self, seqs: &Range<u64>) -> u64 {
        self.span(seqs.end - 1).end.saturating_sub(self.span(seqs.start).start) as u64
    }

    #[inline]
    pub fn traits(&self, seq: u64) -> Traits {
        Traits(self.traits[(seq - self.first_seq) as usize])
    }

    /// Where the messages with the same traits as the first of `seqs` end.
    pub fn alike_until(&self, seqs: &Range<u64>) -> u64 {
        let traits = &self.traits
            [(seqs.start - self.first_seq) as usize..(seqs.end - self.first_seq) as usize];
        seqs.start + traits.iter().take_while(|&&other| other == traits[0]).count() as u64
    }
}

/// What a record says about all of its messages.
#[derive(Clone, Copy, Debug, Default)]
pub struct Head {
    /// Whether the messages outlive the process. Others are in the log only to spare memory.
    pub durable: bool,
    /// Made by compaction. Only a checkpoint refers to a copy, so replay skips it.
    pub copy: bool,
    /// Moved here by the broker, and so exempt from duplicate detection.
    pub moved: bool,
    pub destination: u64,
    pub first_seq: u64,
    /// Arrival, in Unix milliseconds.
    pub time: u64,
    /// A hash of the sender's client ID, for `noLocal`. If `moved`: the one subscription that is to get them, or 0.
    pub origin: u64,
    /// The offset of the destination's record before this one in the segment, or 0.
    pub previous: u32,
}

/// The little that delivery needs to know about a message without parsing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traits(u8);

impl Traits {
    #[inline]
    pub fn new(priority: u8, expires: bool, delayed: bool, grouped: bool) -> Self {
        Self(
            priority & 0x0f
                | u8::from(expires) << 4
                | u8::from(delayed) << 5
                | u8::from(grouped) << 6,
        )
    }

    pub fn priority(self) -> u8 {
        self.0 & 0x0f
    }

    pub fn expires(self) -> bool {
        self.0 & 0x10 != 0
    }

    pub fn delayed(self) -> bool {
        self.0 & 0x20 != 0
    }

    pub fn grouped(self) -> bool {
        self.0 & 0x40 != 0
    }
}

/// A message record being filled.
#[derive(Debug)]
pub struct Bundle {
    bytes: Vec<u8>,
    ends: SmallVec<[u32; 4]>,
    traits: SmallVec<[u8; 16]>,
}

impl Bundle {
    /// A record stays below this size unless it is one large message. It bounds both the cost of
    /// verifying one message and what one damaged byte takes with it.
    pub const TARGET_BYTES: usize = 64 << 10;

    /// An empty bundle with memory for one message of `bytes`, or for the bodies of several.
    pub fn with_capacity(bytes: usize) -> Self {
        Self::for_messages(1, bytes)
    }

    /// An empty bundle with memory for as many messages of `bytes` each as it can take, up to `count`.
    pub fn for_messages(count: usize, bytes: usize) -> Self {
        let each = bytes + TABLE_BYTES_PER_MESSAGE;
        let total = (count * each).min(Self::TARGET_BYTES - HEADER_BYTES).max(each);
        let mut buffer = Vec::with_capacity(HEADER_BYTES + total);
        buffer.resize(HEADER_BYTES, 0);
        Self {
            bytes: buffer,
            ends: SmallVec::with_capacity(total / each),
            traits: SmallVec::with_capacity(total / each),
        }
    }

    /// Whether a message of `bytes` belongs in this record rather than a new one.
    #[inline]
    pub fn has_room(&self, bytes: usize) -> bool {
        self.is_empty()
            || self.record_bytes() + bytes + TABLE_BYTES_PER_MESSAGE <= Self::TARGET_BYTES
    }

    /// Adds one message, given as two pieces.
    #[inline(always)]
    pub fn push(&mut self, front: &[u8], rest: &[u8], traits: Traits) {
        if !front.is_empty() {
            self.bytes.extend_from_slice(front);
        }
        self.bytes.extend_from_slice(rest);
        self.ends.push(self.bytes.len() as u32);
        self.traits.push(traits.0);
    }

    pub fn len(&self) -> usize {
        self.traits.len()
    }

    pub fn is_empty(&self) -> bool {
        self.traits.is_empty()
    }

    /// The size of the finished record.
    #[inline]
    pub fn record_bytes(&self) -> usize {
        self.bytes.len() + self.len() * TABLE_BYTES_PER_MESSAGE
    }

    /// The finished record, less its checksum.
    pub fn finish(self, head: &Head) -> Vec<u8> {
        let Self { mut bytes, ends, traits } = self;
        bytes.reserve_exact(ends.len() * TABLE_BYTES_PER_MESSAGE);
        bytes.extend(ends.iter().flat_map(|end| end.to_le_bytes()));
        bytes.extend_from_slice(&traits);
        record::label(&mut bytes, record::KIND_MESSAGES);
        bytes[9] = u8::from(head.durable) | u8::from(head.copy) << 1 | u8::from(head.moved) << 2;
        let count = u16::try_from(traits.len()).expect("the size target bounds the count");
        bytes[10..12].copy_from_slice(&count.to_le_bytes());
        let fields = [head.destination, head.first_seq, head.time, head.origin];
        for (slot, field) in bytes[12..].chunks_exact_mut(8).zip(fields) {
            slot.copy_from_slice(&field.to_le_bytes());
        }
        bytes[44..48].copy_from_slice(&head.previous.to_le_bytes());
        bytes
    }
}
