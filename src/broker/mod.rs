//! Queues, topics, subscriptions and transactions. Nothing here makes a system call.
//!
//! A [`Shard`] is all that one core runs: its connections, and its stores with their logs. A
//! connection turns AMQP into [`mail`] for the stores that own its destinations, on any core.

mod connection;
pub mod directory;
pub mod limits;
pub mod mail;
mod outlet;
mod prefetch;
pub mod seqset;
mod shard;
mod shared;
pub mod store;
pub mod work;

use serde::{Deserialize, Serialize};

pub use connection::{ConnectionRow, LinkRow, Login, Peer};
pub use shard::{Shard, Traveller, open};
pub use shared::{Options, Rules, Shared};

use crate::amqp::{Error, condition};

/// The number of a store, and of its log.
pub type StoreId = usize;

/// The time of one turn, in milliseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// Never goes back. Deadlines are in this.
    pub mono: u64,
    /// Since the Unix epoch. Expiry and delivery times are in this.
    pub unix: u64,
}

/// A connection. The number is never used again, and names the core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ConnectionId(pub u64);

impl ConnectionId {
    const CORES_MAX: u64 = 10_000;

    fn new(core: usize, serial: u64) -> Self {
        Self(serial * Self::CORES_MAX + core as u64)
    }

    pub fn core(self) -> usize {
        (self.0 % Self::CORES_MAX) as usize
    }
}

/// Why the broker will not do something, with the AMQP condition that says so.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Refusal {
    pub condition: &'static str,
    pub reason: String,
}

impl Refusal {
    pub fn new(condition: &'static str, reason: impl Into<String>) -> Self {
        Self { condition, reason: reason.into() }
    }

    pub fn not_found(reason: impl Into<String>) -> Self {
        Self::new(condition::NOT_FOUND, reason)
    }

    pub fn limit(reason: impl Into<String>) -> Self {
        Self::new(condition::RESOURCE_LIMIT_EXCEEDED, reason)
    }

    pub fn locked(reason: impl Into<String>) -> Self {
        Self::new(condition::RESOURCE_LOCKED, reason)
    }

    pub fn deleted(reason: impl Into<String>) -> Self {
        Self::new(condition::RESOURCE_DELETED, reason)
    }

    pub fn invalid(reason: impl Into<String>) -> Self {
        Self::new(condition::INVALID_FIELD, reason)
    }

    pub fn unauthorized(reason: impl Into<String>) -> Self {
        Self::new(condition::UNAUTHORIZED_ACCESS, reason)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.condition, refusal.reason)
    }
}
