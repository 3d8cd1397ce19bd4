//! What the operator's tools read from a store: figures, and why messages wait.
//!
//! Nothing here changes a backlog. Results hold names and never a [`Place`], which would keep a
//! deleted destination in the directory.

use std::sync::Arc;

use serde::Serialize;

use super::Store;
use super::backlog::Backlog;
pub use super::backlog::Counters;
use super::destination::Destination;
use super::dispatch::Consumer;
use crate::broker::ConnectionId;
use crate::broker::directory::Place;
use crate::broker::mail::BacklogId;
use crate::broker::seqset::ALL;
use crate::config::{Kind, Policy};

const BACKLOGS_PER_STEP: usize = 32;
/// Telling retries from delayed messages looks at no more timers than this.
const RETRIES_COUNTED_MAX: usize = 10_000;

/// Destinations and subscriptions with their figures, in no order.
#[derive(Default)]
pub struct Rows {
    pub queues: Vec<DestinationRow>,
    pub topics: Vec<DestinationRow>,
    pub subscriptions: Vec<SubscriptionRow>,
}

#[derive(Serialize)]
pub struct DestinationRow {
    pub name: Arc<str>,
    pub core: usize,
    pub temporary: bool,
    pub paused: bool,
    #[serde(flatten)]
    pub topic: Option<TopicFigures>,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Serialize)]
pub struct TopicFigures {
    pub subscriptions: usize,
    pub received: u64,
    pub unwanted: u64,
}

#[derive(Serialize)]
pub struct SubscriptionRow {
    pub id: u64,
    pub topic: Arc<str>,
    pub name: Option<String>,
    pub client_id: Option<String>,
    pub durable: bool,
    pub shared: bool,
    pub selector: Option<String>,
    pub user: Option<String>,
    pub core: usize,
    pub paused: bool,
    #[serde(flatten)]
    pub figures: Figures,
}

/// Of one backlog, or summed over several.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Figures {
    pub depth: u64,
    pub ready: u64,
    pub unacknowledged: u64,
    pub bytes: u64,
    pub consumers: u64,
    pub oldest_ms: Option<u64>,
    pub counters: Counters,
}

impl std::ops::AddAssign for Figures {
    fn add_assign(&mut self, other: Self) {
        self.depth += other.depth;
        self.ready += other.ready;
        self.unacknowledged += other.unacknowledged;
        self.bytes += other.bytes;
        self.consumers += other.consumers;
        self.oldest_ms = self.oldest_ms.max(other.oldest_ms);
        self.counters += other.counters;
    }
}

/// A visit to destinations, which can stop between any two backlogs.
#[derive(Default)]
pub struct Sweep {
    /// Those still to visit. The last is the current one.
    numbers: Vec<u64>,
    slot: usize,
    sum: Figures,
}

pub struct StoreFigures {
    pub destinations: usize,
    pub memory_bytes: u64,
    pub written_bytes: u64,
    /// Why the log has no room, if it has none.
    pub shortage: Option<Arc<str>>,
}

/// One backlog in full.
pub struct Detail {
    /// Holds the queue's row, or the subscription's.
    pub rows: Rows,
    pub figures: Figures,
    pub policy: Policy,
    pub paused: bool,
    pub consumers: Vec<ConsumerRow>,
    pub waiting: Waiting,
    pub shortage: Option<Arc<str>>,
    /// The destination's records in the log, and the segments that they lie in.
    pub log_bytes: u64,
    pub segments: usize,
}

/// The messages that are neither ready nor held by a consumer, by what they wait for.
#[derive(Default)]
pub struct Waiting {
    pub delayed: u64,
    pub delayed_for_ms: u64,
    pub retrying: u64,
    /// Behind a retry in their group.
    pub parked: u64,
    pub enlisted: u64,
    pub leaving: u64,
    pub damaged: u64,
}

#[derive(Serialize)]
pub struct ConsumerRow {
    pub connection: ConnectionId,
    pub selector: Option<String>,
    pub browser: bool,
    pub credit: u64,
    pub unacknowledged: u64,
    /// Messages of its groups that wait for it.
    #[serde(skip)]
    pub assigned: u64,
    #[serde(skip)]
    pub has_refused: bool,
    /// Whether it has looked at every ready message and passed it over.
    #[serde(skip)]
    pub wants_none: bool,
}

impl Store {
    pub fn figures(&self) -> StoreFigures {
        StoreFigures {
            destinations: self.destinations.len(),
            memory_bytes: self.storage.memory_bytes(),
            written_bytes: self.storage.log.appended_bytes(),
            shortage: self.storage.log.shortage().cloned(),
        }
    }

    /// A sweep of every destination, and the counters of the backlogs that are gone.
    pub fn sweep_all(&self) -> (Sweep, Counters) {
        let numbers = self.destinations.keys().copied().collect();
        (Sweep { numbers, ..Sweep::default() }, self.retired)
    }

    pub fn sweep_one(&self, place: &Place) -> Option<Sweep> {
        Some(Sweep { numbers: vec![*self.numbers.get(&place.id)?], ..Sweep::default() })
    }

    /// Adds the next few backlogs to `rows`, and says whether more are left.
    pub fn sweep_step(&self, sweep: &mut Sweep, rows: &mut Rows) -> bool {
        let Some(number) = sweep.numbers.last() else { return false };
        if let Some(destination) = self.destinations.get(number) {
            let end = destination.backlogs.capacity().min(sweep.slot + BACKLOGS_PER_STEP);
            for backlog in (sweep.slot..end).filter_map(|slot| destination.backlogs.get(slot)) {
                let figures = self.backlog_figures(destination, backlog);
                sweep.sum += figures;
                rows.subscriptions.extend(self.subscription_row(destination, backlog, figures));
            }
            if end < destination.backlogs.capacity() {
                sweep.slot = end;
                return true;
            }
            let list = match destination.place.address.kind {
                Kind::Queue => &mut rows.queues,
                Kind::Topic => &mut rows.topics,
            };
            list.push(self.destination_row(destination, sweep.sum));
        }
        (sweep.slot, sweep.sum) = Default::default();
        sweep.numbers.pop();
        true
    }

    /// The backlog of a queue if `subscription` is 0, else that of a subscription to the topic.
    pub fn backlog_id(&self, place: &Place, subscription: u64) -> Option<BacklogId> {
        let destination = *self.numbers.get(&place.id)?;
        let id = BacklogId { store: self.id, destination, subscription };
        self.backlog(id).map(|_| id)
    }

    pub(super) fn backlog(&self, id: BacklogId) -> Option<(&Destination, &Backlog)> {
        let destination = self.destinations.get(&id.destination)?;
        Some((destination, &destination.backlogs[destination.slot(id.subscription)?]))
    }

    pub fn detail(&self, id: BacklogId) -> Option<Detail> {
        let (destination, backlog) = self.backlog(id)?;
        let figures = self.backlog_figures(destination, backlog);
        let mut rows = Rows::default();
        match self.subscription_row(destination, backlog, figures) {
            Some(row) => rows.subscriptions.push(row),
            None => rows.queues.push(self.destination_row(destination, figures)),
        }
        let (mut log_bytes, mut segments) = (0, Vec::new());
        for run in destination.index.runs.iter().filter(|run| !run.in_memory()) {
            log_bytes += u64::from(run.bytes);
            if segments.last() != Some(&run.last.segment) {
                segments.push(run.last.segment);
            }
        }
        segments.sort_unstable();
        segments.dedup();
        Some(Detail {
            rows,
            figures,
            policy: destination.policy.clone(),
            paused: destination.paused,
            consumers: backlog.consumers.iter().map(|(_, it)| consumer_row(it)).collect(),
            waiting: self.waiting(destination, backlog, &figures),
            shortage: self.storage.log.shortage().cloned(),
            log_bytes,
            segments: segments.len(),
        })
    }

    fn waiting(&self, destination: &Destination, backlog: &Backlog, figures: &Figures) -> Waiting {
        let mut waiting = Waiting { enlisted: backlog.enlisted.len(), ..Waiting::default() };
        let assigned: u64 = backlog.consumers.iter().map(|(_, it)| it.assigned.len()).sum();
        let mut rest = (figures.depth - figures.ready)
            .saturating_sub(figures.unacknowledged + waiting.enlisted + assigned);
        let mut take = |count: u64| {
            let taken = count.min(rest);
            rest -= taken;
            taken
        };
        let next_due = destination.delays.next();
        if let Some(rare) = &backlog.rare {
            waiting.damaged = take(rare.damaged.len());
            waiting.leaving = take(rare.leaving.iter().map(|set| set.len()).sum());
            waiting.parked = take(rare.groups.parked());
            let retries = rare.retries.iter().take(RETRIES_COUNTED_MAX);
            let counts = retries.map(|(&(_, start), &(end, _))| backlog.live.count(start..end));
            waiting.retrying = take(if next_due.is_some() { counts.sum() } else { u64::MAX });
        }
        waiting.delayed = take(u64::MAX);
        waiting.delayed_for_ms = next_due.unwrap_or(0).saturating_sub(self.now.unix);
        waiting
    }

    fn backlog_figures(&self, destination: &Destination, backlog: &Backlog) -> Figures {
        let takers = || backlog.consumers.iter().map(|(_, it)| it).filter(|it| !it.browse);
        Figures {
            depth: backlog.live.len(),
            ready: backlog.ready.len(),
            unacknowledged: takers().map(|consumer| consumer.held.len()).sum(),
            bytes: backlog.bytes,
            consumers: takers().count() as u64,
            oldest_ms: backlog.live.first_in(ALL).and_then(|seq| self.age(destination, seq)),
            counters: backlog.counters,
        }
    }

    /// Reads only heads of records, unverified: a checksum would read every queue's oldest run.
    fn age(&self, destination: &Destination, seq: u64) -> Option<u64> {
        let run = destination.index.runs[destination.index.locate(seq)?];
        let (stored, _) =
            self.storage.records(run).find(|(stored, _)| stored.messages.seqs().contains(&seq))?;
        Some(self.now.unix.saturating_sub(stored.messages.head().time))
    }

    fn destination_row(&self, destination: &Destination, figures: Figures) -> DestinationRow {
        let place = &destination.place;
        DestinationRow {
            name: place.address.name.clone(),
            core: self.id % self.shared.options.cores,
            temporary: place.owner.is_some(),
            paused: destination.paused,
            topic: (place.address.kind == Kind::Topic).then(|| TopicFigures {
                subscriptions: destination.backlogs.len(),
                received: destination.received,
                unwanted: destination.unwanted,
            }),
            figures,
        }
    }

    fn subscription_row(
        &self,
        topic: &Destination,
        backlog: &Backlog,
        figures: Figures,
    ) -> Option<SubscriptionRow> {
        let subscription = backlog.subscription.as_ref()?;
        let (terms, key) = (&subscription.terms, subscription.terms.key.as_ref());
        Some(SubscriptionRow {
            id: subscription.id,
            topic: topic.place.address.name.clone(),
            name: key.map(|key| key.name.clone()),
            client_id: key.and_then(|key| key.client_id.clone()),
            durable: subscription.is_durable(),
            shared: terms.shared,
            selector: terms.selector.as_ref().map(|selector| selector.text().to_owned()),
            user: terms.user.clone(),
            core: self.id % self.shared.options.cores,
            paused: topic.paused,
            figures,
        })
    }
}

fn consumer_row(consumer: &Consumer) -> ConsumerRow {
    ConsumerRow {
        connection: consumer.id.connection,
        selector: consumer.selector.as_ref().map(|selector| selector.text().to_owned()),
        browser: consumer.browse,
        credit: consumer.credit,
        unacknowledged: consumer.held.len(),
        assigned: consumer.assigned.len(),
        has_refused: !consumer.refused.is_empty(),
        wants_none: consumer.candidates.as_ref().is_some_and(|left| left.is_empty()),
    }
}
