//! What connections and stores say to each other.
//!
//! Every letter is about a batch or a range, never one message, and is the same whether its reader
//! is on this core or another. Letters from one core to another arrive in the order sent.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use smallvec::{SmallVec, smallvec};

use super::directory::{Place, Subscription};
use super::seqset::Ranges;
use super::work::Part;
use super::{ConnectionId, Refusal, Shard, StoreId};
use crate::selector::Selector;

pub enum Letter {
    Store(StoreId, Command),
    Frontend(Event),
    /// For the operator's tools: runs on the shard, between two batches.
    Call(Box<dyn FnOnce(&mut Shard) + Send>),
}

/// A consumer, by its connection and a number that the connection never uses again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConsumerId {
    pub connection: ConnectionId,
    pub number: u64,
}

/// The messages of a queue, or of one subscription to a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BacklogId {
    pub store: StoreId,
    pub destination: u64,
    /// 0 for a queue.
    pub subscription: u64,
}

/// To a store.
pub enum Command {
    /// Creates the destination if it does not exist. The reply comes once it is synced.
    Declare(Arc<Place>, Reply),
    Delete(Arc<Place>, Reply),
    Unsubscribe(Arc<Subscription>, Reply),
    Commit(Box<Part>),
    /// One party's word on a joint commit: its part is synced, or was refused.
    Vote {
        ticket: u64,
        refusal: Option<Refusal>,
    },
    Attach(ConsumerId, Box<Attach>),
    /// Lets the store send this many more messages.
    Grant(ConsumerId, u32),
    /// Asks for all that can be sent now and then [`Event::Drained`]. Unused credit is void.
    Drain(ConsumerId),
    /// Like `Drain`, and sends nothing more.
    Stop(ConsumerId),
    Settle {
        backlog: BacklogId,
        consumer: ConsumerId,
        ranges: Ranges,
        outcome: Outcome,
    },
    /// What the consumer still holds becomes available again, uncounted.
    Detach(ConsumerId),
    /// Asks for a reply once every acknowledgement so far is synced.
    Flush(Reply),
}

pub struct Attach {
    pub place: Arc<Place>,
    pub source: Source,
}

pub enum Source {
    Queue { selector: Option<Selector>, browse: bool },
    Subscription(Arc<Subscription>),
}

/// What became of delivered messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Accepted,
    /// They never left the broker.
    Unsent,
    Returned {
        failed: bool,
        not_here: bool,
    },
    Rejected,
    /// The connection broke, and nobody knows whether the application saw them.
    Lost,
    /// Accepted within a transaction. They stay out of reach until it ends.
    Enlisted,
    RolledBack,
}

/// Why a message goes to another queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Expired,
    Rejected,
    Exhausted,
}

/// From a store, to a connection.
pub enum Event {
    Attached(ConsumerId, BacklogId),
    Deliver(ConsumerId, SmallVec<[Delivery; 1]>),
    Drained(ConsumerId),
    /// The consumer's queue or subscription is gone.
    Closed(ConsumerId, Refusal),
    Done {
        connection: ConnectionId,
        token: u64,
        result: Result<(), Refusal>,
    },
}

impl Event {
    pub fn connection(&self) -> ConnectionId {
        match self {
            Self::Attached(id, _)
            | Self::Deliver(id, _)
            | Self::Drained(id)
            | Self::Closed(id, _) => id.connection,
            Self::Done { connection, .. } => *connection,
        }
    }
}

/// Consecutive messages of one record, which stays mapped for as long as this is held.
pub struct Delivery {
    pub record: Bytes,
    pub seqs: Range<u64>,
    /// Deliveries of each that have failed.
    pub failures: u32,
}

/// Who hears that a command is done.
#[derive(Clone)]
pub enum Reply {
    Nobody,
    Connection(ConnectionId, u64),
    /// The store itself, which is moving messages out.
    Mover(Exit),
    Call(Arc<dyn Fn(Result<(), Refusal>) + Send + Sync>),
}

/// Letters that a shard has written and not yet posted.
pub struct Mail {
    by_core: Vec<Vec<Letter>>,
}

impl Mail {
    pub fn new(cores: usize) -> Self {
        Self { by_core: (0..cores).map(|_| Vec::new()).collect() }
    }

    /// Store `n` runs on core `n % cores`.
    pub fn command(&mut self, store: StoreId, command: Command) {
        let cores = self.by_core.len();
        self.by_core[store % cores].push(Letter::Store(store, command));
    }

    /// Adds to the last letter if that says the same of other messages.
    pub fn settle(
        &mut self,
        backlog: BacklogId,
        consumer: ConsumerId,
        seqs: Range<u64>,
        outcome: Outcome,
    ) {
        let cores = self.by_core.len();
        match self.by_core[backlog.store % cores].last_mut() {
            Some(Letter::Store(
                _,
                Command::Settle { backlog: of, consumer: by, ranges, outcome: with },
            )) if (*of, *by, *with) == (backlog, consumer, outcome) => ranges.push(seqs),
            _ => self.command(
                backlog.store,
                Command::Settle { backlog, consumer, ranges: smallvec![seqs], outcome },
            ),
        }
    }

    pub fn event(&mut self, event: Event) {
        self.by_core[event.connection().core()].push(Letter::Frontend(event));
    }

    pub fn reply(&mut self, reply: Reply, result: Result<(), Refusal>) {
        match reply {
            Reply::Nobody | Reply::Mover(_) => {}
            Reply::Connection(connection, token) => {
                self.event(Event::Done { connection, token, result })
            }
            Reply::Call(call) => call(result),
        }
    }

    pub fn for_core(&mut self, core: usize) -> &mut Vec<Letter> {
        &mut self.by_core[core]
    }
}
