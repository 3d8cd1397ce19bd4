//! Message and correlation ids as the strings that a JMS program sees, read without allocating.

use std::cmp::Ordering;
use std::fmt::{self, Write};

use uuid::Uuid;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use crate::amqp::message::{Scalar, jms_correlation_id, jms_message_id};

/// An id whose JMS string differs from its bytes on the wire.
#[derive(Debug, Clone, Copy)]
pub(super) enum Id<'a> {
    /// The high half, then the low.
    Uuid(u64, u64),
    Ulong(u64),
    Binary(&'a [u8]),
    MessageText(&'a str),
    CorrelationText(&'a str),
}

impl<'a> Id<'a> {
    pub fn spell(self) -> Spelling<'a> {
        let (id, tail) = match self {
            Id::Uuid(high, low) => {
                (jms_message_id(Scalar::Uuid(Uuid::from_u64_pair(high, low).into_bytes())), "")
            }
            Id::Ulong(number) => (jms_message_id(Scalar::Ulong(number)), ""),
            Id::Binary(_) => (jms_message_id(Scalar::Binary(&[])), ""),
            Id::MessageText(text) => (jms_message_id(Scalar::String(text)), text),
            Id::CorrelationText(text) => (jms_correlation_id(Scalar::String(text)), text),
        };
        let mut head = Head::EMPTY;
        write!(head, "{}", id.expect("each of these types can be an id"))
            .expect("a head takes any text");
        head.len -= tail.len();
        match self {
            Id::Binary(tail) => Spelling { head, tail, tail_in_hex: true },
            _ => Spelling { head, tail: tail.as_bytes(), tail_in_hex: false },
        }
    }
}

/// Counts the text written to it, and keeps enough for the longest prefix or a whole UUID id.
struct Head {
    bytes: [u8; 56],
    len: usize,
}

impl Head {
    const EMPTY: Head = Head { bytes: [0; 56], len: 0 };
}

impl Write for Head {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let free = self.bytes.get_mut(self.len..).unwrap_or_default();
        let kept = free.len().min(text.len());
        free[..kept].copy_from_slice(&text.as_bytes()[..kept]);
        self.len += text.len();
        Ok(())
    }
}

fn hex(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 15].map(|nibble| b"0123456789ABCDEF"[usize::from(nibble)])
}

/// A string in two parts: a short head held here, then a tail in the message.
pub(super) struct Spelling<'a> {
    head: Head,
    tail: &'a [u8],
    tail_in_hex: bool,
}

impl<'a> Spelling<'a> {
    pub fn plain(text: &'a [u8]) -> Self {
        Self { head: Head::EMPTY, tail: text, tail_in_hex: false }
    }

    /// The whole string, if it lies in one piece.
    pub fn as_slice(&self) -> Option<&[u8]> {
        match (self.head.len, self.tail) {
            (0, tail) => Some(tail),
            (len, []) => Some(&self.head.bytes[..len]),
            _ => None,
        }
    }

    pub fn len(&self) -> usize {
        self.head.len + (self.tail.len() << u32::from(self.tail_in_hex))
    }

    #[inline]
    pub fn byte(&self, index: usize) -> u8 {
        match index.checked_sub(self.head.len) {
            None => self.head.bytes[index],
            Some(index) if self.tail_in_hex => hex(self.tail[index / 2])[index % 2],
            Some(index) => self.tail[index],
        }
    }

    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        (0..self.len()).map(|index| self.byte(index))
    }

    /// Orders by length first, which settles most comparisons without reading a byte.
    pub fn order(&self, other: &[u8]) -> Ordering {
        self.len().cmp(&other.len()).then_with(|| match self.as_slice() {
            Some(text) => text.cmp(other),
            None => self.bytes().cmp(other.iter().copied()),
        })
    }

    /// Equals the hash of the same string in one piece.
    pub fn hash(&self) -> u64 {
        if let Some(text) = self.as_slice() {
            return xxh3_64(text);
        }
        let mut hasher = Xxh3Default::new();
        hasher.update(&self.head.bytes[..self.head.len]);
        if self.tail_in_hex {
            self.tail.iter().for_each(|byte| hasher.update(&hex(*byte)));
        } else {
            hasher.update(self.tail);
        }
        hasher.digest()
    }
}

impl PartialEq for Spelling<'_> {
    fn eq(&self, other: &Self) -> bool {
        match other.as_slice() {
            Some(other) => self.order(other).is_eq(),
            None => self.len() == other.len() && self.bytes().eq(other.bytes()),
        }
    }
}
