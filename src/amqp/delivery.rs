//! Delivery states (section 3.4) and the requests of local transactions (part 4).

use std::fmt;

use super::Error;
use super::codec::{DecodeError, Item, Items, Writer, descriptor::*};
use super::fields::required;
use super::message::View;

/// What one end says about a delivery.
#[derive(Clone, Debug, PartialEq)]
pub enum DeliveryState {
    /// Part of the message has arrived; it says nothing about the outcome.
    Received {
        section_number: u32,
        section_offset: u64,
    },
    Outcome(Outcome),
    /// The answer to a declare.
    Declared(TxnId),
    /// The delivery belongs to a transaction, and has this outcome if that commits.
    Transactional {
        txn: TxnId,
        outcome: Option<Outcome>,
    },
}

/// How a delivery ends.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Accepted,
    Released,
    /// Annotations that the peer asks to add are not kept.
    Modified {
        delivery_failed: bool,
        undeliverable_here: bool,
    },
    Rejected(Option<Box<Error>>),
}

impl DeliveryState {
    pub const ACCEPTED: Self = Self::Outcome(Outcome::Accepted);
    pub const RELEASED: Self = Self::Outcome(Outcome::Released);

    pub fn rejected(error: Error) -> Self {
        Self::Outcome(Outcome::Rejected(Some(Box::new(error))))
    }

    /// The outcome, inside a transaction or not.
    pub fn outcome(&self) -> Option<&Outcome> {
        match self {
            Self::Outcome(outcome) => Some(outcome),
            Self::Transactional { outcome, .. } => outcome.as_ref(),
            _ => None,
        }
    }

    #[inline]
    fn read(mut fields: Items, descriptor: u64) -> Result<Self, DecodeError> {
        Ok(match descriptor {
            RECEIVED => Self::Received {
                section_number: fields.field()?.unsigned()?.unwrap_or(0),
                section_offset: fields.field()?.unsigned()?.unwrap_or(0),
            },
            DECLARED => Self::Declared(TxnId::read(fields.field()?)?),
            TRANSACTIONAL_STATE => Self::Transactional {
                txn: TxnId::read(fields.field()?)?,
                outcome: Outcome::read_field(&mut fields)?,
            },
            _ => Self::Outcome(Outcome::read(fields, descriptor)?),
        })
    }

    #[inline(always)]
    pub(super) fn read_field(fields: &mut Items) -> Result<Option<Self>, DecodeError> {
        match fields.described_field()? {
            None => Ok(None),
            Some((ACCEPTED, _)) => Ok(Some(Self::ACCEPTED)),
            Some((descriptor, list)) => Self::read(list.list()?, descriptor).map(Some),
        }
    }

    #[inline]
    pub(super) fn write(&self, out: &mut impl Writer, frame_bytes_max: usize) {
        match self {
            Self::Outcome(outcome) => outcome.write(out, frame_bytes_max),
            Self::Received { section_number, section_offset } => out.composite(RECEIVED, |out| {
                out.uint(*section_number);
                out.ulong(*section_offset);
                2
            }),
            Self::Declared(txn) => out.composite(DECLARED, |out| {
                out.binary(txn.as_bytes());
                1
            }),
            Self::Transactional { txn, outcome } => out.composite(TRANSACTIONAL_STATE, |out| {
                out.binary(txn.as_bytes());
                out.optional(outcome.as_ref(), |out, outcome| outcome.write(out, frame_bytes_max));
                2
            }),
        }
    }
}

impl Outcome {
    fn read(mut fields: Items, descriptor: u64) -> Result<Self, DecodeError> {
        Ok(match descriptor {
            ACCEPTED => Self::Accepted,
            RELEASED => Self::Released,
            MODIFIED => Self::Modified {
                delivery_failed: fields.field()?.flag()?,
                undeliverable_here: fields.field()?.flag()?,
            },
            REJECTED => Self::Rejected(Error::read(fields.field()?)?),
            _ => return Err(DecodeError::Expected("a delivery state")),
        })
    }

    #[inline]
    pub(super) fn read_field(fields: &mut Items) -> Result<Option<Self>, DecodeError> {
        let outcome = fields.described_field()?;
        outcome.map(|(descriptor, list)| Self::read(list.list()?, descriptor)).transpose()
    }

    #[inline]
    pub(super) fn write(&self, out: &mut impl Writer, frame_bytes_max: usize) {
        match self {
            Self::Accepted => out.composite(ACCEPTED, |_| 0),
            Self::Released => out.composite(RELEASED, |_| 0),
            Self::Modified { delivery_failed, undeliverable_here } => {
                out.composite(MODIFIED, |out| {
                    out.boolean(*delivery_failed);
                    out.boolean(*undeliverable_here);
                    2
                });
            }
            Self::Rejected(error) => out.composite(REJECTED, |out| {
                Error::write(error.as_deref(), out, frame_bytes_max);
                1
            }),
        }
    }
}

/// The protocol allows 32 bytes, but Artemis declares ids of 36.
const TXN_ID_BYTES_MAX: usize = 40;

/// A transaction id, held inline.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TxnId {
    length: u8,
    bytes: [u8; TXN_ID_BYTES_MAX],
}

impl TxnId {
    /// `None` if it is too long.
    #[inline]
    pub fn new(id: &[u8]) -> Option<Self> {
        let mut bytes = [0; TXN_ID_BYTES_MAX];
        bytes.get_mut(..id.len())?.copy_from_slice(id);
        Some(Self { length: id.len() as u8, bytes })
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }

    /// The number that [`From<u64>`] made this id from, if it has that form.
    #[inline]
    pub fn as_u64(&self) -> Option<u64> {
        self.as_bytes().try_into().ok().map(u64::from_be_bytes)
    }

    pub(super) fn read(item: Item) -> Result<Self, DecodeError> {
        Self::new(required(item.binary()?, "txn-id")?)
            .ok_or(DecodeError::Expected("a shorter txn-id"))
    }
}

impl From<u64> for TxnId {
    fn from(number: u64) -> Self {
        let mut bytes = [0; TXN_ID_BYTES_MAX];
        bytes[..8].copy_from_slice(&number.to_be_bytes());
        Self { length: 8, bytes }
    }
}

impl fmt::Debug for TxnId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "TxnId({:02x?})", self.as_bytes())
    }
}

/// A message to a transaction coordinator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TxnRequest {
    /// `global` is set if it names a distributed transaction.
    Declare {
        global: bool,
    },
    Discharge {
        txn: TxnId,
        fail: bool,
    },
}

impl TxnRequest {
    pub fn decode(message: &[u8]) -> Result<Self, DecodeError> {
        let expected = DecodeError::Expected("a declare or a discharge");
        let (descriptor, list) = View::new(message).body_item().described().or(Err(expected))?;
        let mut fields = list.list()?;
        match descriptor {
            DECLARE => Ok(Self::Declare { global: !fields.field()?.is_null() }),
            DISCHARGE => Ok(Self::Discharge {
                txn: TxnId::read(fields.field()?)?,
                fail: fields.field()?.flag()?,
            }),
            _ => Err(expected),
        }
    }

    /// Appends the message that declares a local transaction.
    pub fn write_declare(out: &mut impl Writer) {
        out.descriptor(AMQP_VALUE);
        out.composite(DECLARE, |_| 0);
    }

    /// Appends the message that commits a transaction, or with `fail` rolls it back.
    pub fn write_discharge(out: &mut impl Writer, txn: TxnId, fail: bool) {
        out.descriptor(AMQP_VALUE);
        out.composite(DISCHARGE, |out| {
            out.binary(txn.as_bytes());
            out.boolean(fail);
            2
        });
    }
}
