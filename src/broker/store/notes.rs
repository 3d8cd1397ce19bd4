//! What a store writes besides messages: notes in the log, and its image in a checkpoint.
//!
//! These types are the disk format (postcard encoding; `docs/storage.md`). A field or a variant's
//! position cannot change without a new format version. New variants go at the end.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::index::Run;
use super::timers::Timers;
use crate::broker::directory::{NoLocal, SubscriptionKey, Terms};
use crate::broker::seqset::Lanes;
use crate::config::{Address, Kind};
use crate::log::Resume;
use crate::selector::{Selector, SelectorError};

/// A change other than new messages. Applying one twice does no harm, since a checkpoint may
/// already hold the effect of notes that are replayed after it.
#[derive(Debug, Serialize, Deserialize)]
pub enum Note {
    Declare {
        destination: u64,
        name: Name,
    },
    Delete {
        destination: u64,
    },
    Pause {
        destination: u64,
        paused: bool,
    },
    Subscribe {
        destination: u64,
        subscription: SubscriptionImage,
    },
    Unsubscribe {
        destination: u64,
        subscription: u64,
    },
    /// These messages are gone from the backlog. `subscription` is 0 for a queue.
    Acknowledge {
        destination: u64,
        subscription: u64,
        seqs: Vec<Range<u64>>,
    },
    /// How many deliveries of these messages have failed.
    Failures {
        destination: u64,
        subscription: u64,
        counts: Vec<(Range<u64>, u32)>,
    },
    /// The next `records` records count only if every party's log has its ticket.
    Joint {
        parties: Vec<(usize, u64)>,
        records: usize,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Name {
    Queue(String),
    Topic(String),
}

impl From<&Address> for Name {
    fn from(address: &Address) -> Self {
        match address.kind {
            Kind::Queue => Self::Queue(address.name.to_string()),
            Kind::Topic => Self::Topic(address.name.to_string()),
        }
    }
}

impl From<Name> for Address {
    fn from(name: Name) -> Self {
        match name {
            Name::Queue(name) => Self::queue(name),
            Name::Topic(name) => Self::topic(name),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SubscriptionImage {
    pub id: u64,
    pub from_seq: u64,
    pub client_id: Option<String>,
    pub name: String,
    pub selector: Option<String>,
    /// The hash of the client ID whose messages it leaves out.
    pub no_local: Option<u64>,
    pub shared: bool,
    pub user: Option<String>,
}

impl SubscriptionImage {
    /// `None` unless the subscription is durable.
    pub fn new(id: u64, from_seq: u64, terms: &Terms) -> Option<Self> {
        let key = terms.key.as_ref().filter(|key| key.durable)?;
        Some(Self {
            id,
            from_seq,
            client_id: key.client_id.clone(),
            name: key.name.clone(),
            selector: terms.selector.as_ref().map(|selector| selector.text().to_owned()),
            no_local: if let NoLocal::Client(client) = terms.no_local {
                Some(client)
            } else {
                None
            },
            shared: terms.shared,
            user: terms.user.clone(),
        })
    }

    pub fn terms(self) -> Result<Terms, SelectorError> {
        Ok(Terms {
            selector: Selector::parse(self.selector.as_deref().unwrap_or_default())?,
            key: Some(SubscriptionKey {
                client_id: self.client_id,
                name: self.name,
                durable: true,
            }),
            no_local: self.no_local.map_or(NoLocal::Nobody, NoLocal::Client),
            shared: self.shared,
            user: self.user,
        })
    }
}

/// The contents of a checkpoint.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Image {
    pub resume: Resume,
    pub next_destination: u64,
    /// Of the joint commits whose parts this log has taken.
    pub tickets: Vec<Range<u64>>,
    pub destinations: Vec<DestinationImage>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DestinationImage {
    pub number: u64,
    pub name: Name,
    pub paused: bool,
    pub next_seq: u64,
    pub runs: Vec<Run>,
    pub backlogs: Vec<BacklogImage>,
    pub delays: Timers,
    pub expiries: Timers,
    pub recent_ids: Vec<u128>,
    pub last_values: Vec<(u128, u64)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BacklogImage {
    pub subscription: Option<SubscriptionImage>,
    /// May name non-persistent messages, which no run covers.
    pub live: Lanes,
    pub bytes: u64,
    pub failures: Vec<(Range<u64>, u32)>,
}
