//! Rebuilding the stores at start-up: each from its checkpoint, then from the log after it.

pub mod survey;

use std::sync::Arc;

use rangemap::RangeSet;

use super::Store;
use super::backlog::Backlog;
use super::destination::{Destination, Keys};
use super::notes::{DestinationImage, Image, Note, SubscriptionImage};
use crate::broker::mail::Mail;
use crate::broker::{Now, Options, Rules, Shared, StoreId};
use crate::config::Config;
use crate::log::{Disk, Messages, Position, Record, Recovery, RecoveryError};
use crate::planted::planted;
use hashbrown::HashMap;

/// Opens a store on each log, given as its directory and its secret. Nothing is written until all
/// of them have been read.
pub fn open(
    logs: Vec<(Arc<dyn Disk>, u64)>,
    options: Options,
    rules: Rules,
    now: Now,
) -> Result<(Arc<Shared>, Vec<Store>), RecoveryError> {
    let mut scanned = Vec::new();
    let mut tickets = Vec::new();
    let mut next_tickets = vec![0; logs.len()];
    for (id, (disk, secret)) in logs.into_iter().enumerate() {
        let recovery = Recovery::scan(disk, secret)?;
        let image: Image = recovery.checkpoint()?.unwrap_or_default();
        tickets.push(read_tickets(id, &recovery, &image, &mut next_tickets)?);
        check_runs(&recovery, &image)?;
        if recovery.tail_bytes() > 0 {
            tracing::info!(
                "log {id}: replaying {} bytes written since its checkpoint",
                recovery.tail_bytes()
            );
        }
        scanned.push((recovery, image));
    }
    let shared = Arc::new(Shared::new(options, rules, next_tickets));
    let config = shared.rules().config;
    let mut replays = Vec::new();
    for (id, (recovery, image)) in scanned.into_iter().enumerate() {
        let mut replay = Replay {
            id,
            shared: &shared,
            config: &config,
            now,
            destinations: HashMap::new(),
            next_destination: image.next_destination,
        };
        let damaged = |what: String| recovery.damaged(image.resume.from, &what);
        image.destinations.into_iter().try_for_each(|image| replay.load(image)).map_err(damaged)?;
        replay.run(&recovery, &tickets)?;
        replays.push((recovery, replay.destinations, replay.next_destination));
    }
    let mut stores = Vec::new();
    for (id, ((recovery, destinations, next_destination), tickets)) in
        replays.into_iter().zip(tickets).enumerate()
    {
        let log = recovery.open(shared.options.segment_bytes, shared.space.clone())?;
        let mut store = Store::new(id, shared.clone(), log, now);
        (store.next_destination, store.commits.tickets) = (next_destination, tickets);
        let mut destinations: Vec<_> = destinations.into_values().collect();
        destinations.sort_unstable_by_key(|destination| destination.number);
        destinations.into_iter().for_each(|destination| store.adopt(destination));
        stores.push(store);
    }
    drop_superseded(&shared, &mut stores);
    Ok((shared, stores))
}

/// The tickets that a log has. Also raises `next_tickets` above every ticket that it mentions, so
/// that a later commit can never complete one that a stop cut short.
fn read_tickets(
    id: StoreId,
    recovery: &Recovery,
    image: &Image,
    next_tickets: &mut [u64],
) -> Result<RangeSet<u64>, RecoveryError> {
    let mut own: RangeSet<u64> = image.tickets.iter().cloned().collect();
    next_tickets[id] = next_tickets[id].max(own.last().map_or(0, |last| last.end));
    for (at, record) in recovery.records() {
        let Some(Record::Note(note)) = record else { continue };
        let Note::Joint { parties, .. } = decode(note, at, recovery)? else { continue };
        for (store, ticket) in parties {
            let next = next_tickets
                .get_mut(store)
                .ok_or_else(|| recovery.damaged(at, "a commit names a log that is missing"))?;
            *next = (ticket + 1).max(*next);
            if store == id {
                own.insert(ticket..ticket + 1);
            }
        }
    }
    Ok(own)
}

fn check_runs(recovery: &Recovery, image: &Image) -> Result<(), RecoveryError> {
    let mut runs = image.destinations.iter().flat_map(|destination| &destination.runs);
    match runs.find(|run| recovery.bytes(run.last.segment).len() <= run.last.offset as usize) {
        Some(run) => {
            Err(recovery.damaged(run.last, "it holds live messages, and is missing or cut short"))
        }
        None => Ok(()),
    }
}

fn decode(note: &[u8], at: Position, recovery: &Recovery) -> Result<Note, RecoveryError> {
    postcard::from_bytes(note)
        .map_err(|error| recovery.damaged(at, &format!("a note cannot be read ({error})")))
}

/// A stop can fall between making a subscription or destination and removing the one that it replaces.
fn drop_superseded(shared: &Shared, stores: &mut [Store]) {
    let mut mail = Mail::new(shared.options.cores);
    let backlogs = stores
        .iter()
        .flat_map(|store| store.destinations.values())
        .flat_map(|destination| destination.backlogs.iter());
    let mut subscriptions: Vec<_> =
        backlogs.filter_map(|(_, backlog)| backlog.subscription.clone()).collect();
    subscriptions.sort_unstable_by_key(|subscription| subscription.id);
    for subscription in subscriptions {
        let replaced = shared.directory().register(&subscription, 0);
        if let Some(old) = replaced {
            stores[old.topic.store].unsubscribe(&old, &mut mail);
        }
    }
    for store in stores {
        let mut places: Vec<_> = store
            .destinations
            .values()
            .map(|destination| (destination.number, destination.place.clone()))
            .collect();
        places.sort_unstable_by_key(|(number, _)| *number);
        let mut newest = HashMap::new();
        for (_, place) in places {
            if let Some(old) = newest.insert(place.address.clone(), place.clone()) {
                store.delete(&old, &mut mail);
            }
            shared.directory().publish(&place);
        }
    }
}

struct Replay<'a> {
    id: StoreId,
    shared: &'a Shared,
    config: &'a Config,
    now: Now,
    destinations: HashMap<u64, Box<Destination>>,
    next_destination: u64,
}

impl Replay<'_> {
    fn declare(&mut self, number: u64, name: super::notes::Name) -> &mut Destination {
        self.next_destination = self.next_destination.max(number + 1);
        self.destinations.entry(number).or_insert_with(|| {
            let place = self.shared.directory().make_place(name.into(), self.id, None);
            let policy = self.config.policy(&place.address);
            Box::new(Destination::new(number, place, policy))
        })
    }

    fn load(&mut self, image: DestinationImage) -> Result<(), String> {
        let shared = self.shared;
        let destination = self.declare(image.number, image.name);
        (destination.paused, destination.next_seq) = (image.paused, image.next_seq);
        (destination.delays, destination.expiries) = (image.delays, image.expiries);
        destination.durable_until = image.runs.last().map_or(0, |run| run.seqs().end);
        if !image.recent_ids.is_empty() || !image.last_values.is_empty() {
            let (seen, last_values) = (
                image.recent_ids.iter().copied().collect(),
                image.last_values.into_iter().collect(),
            );
            destination.keys =
                Some(Box::new(Keys { recent_ids: image.recent_ids.into(), seen, last_values }));
        }
        // What no run covers was non-persistent.
        let starts = image.runs.iter().map(|run| run.first).chain([u64::MAX]);
        let gaps: Vec<_> = [0]
            .into_iter()
            .chain(image.runs.iter().map(|run| run.seqs().end))
            .zip(starts)
            .filter(|gap| gap.0 < gap.1)
            .collect();
        destination.index.runs = image.runs.into();
        for image in image.backlogs {
            let slot = image
                .subscription
                .map_or(Ok(0), |subscription| subscribe(shared, destination, subscription))?;
            let backlog =
                destination.backlogs.get_mut(slot).ok_or("a topic has a queue's backlog")?;
            (backlog.live, backlog.bytes, backlog.failures) =
                (image.live, image.bytes, image.failures.into_iter().collect());
            gaps.iter().for_each(|&(start, end)| _ = backlog.forget(start..end));
            backlog.ready = backlog.live.clone();
            destination.delays.iter().for_each(|(_, seqs)| _ = backlog.ready.remove(seqs));
        }
        Ok(())
    }

    fn run(&mut self, recovery: &Recovery, tickets: &[RangeSet<u64>]) -> Result<(), RecoveryError> {
        let mut void_records = 0;
        for (at, record) in recovery.records() {
            match record.ok_or_else(|| recovery.damaged(at, "a record is of an unknown kind"))? {
                _ if void_records > 0 => void_records -= 1,
                Record::Messages(messages) => self.admit(&messages, at),
                Record::Note(note) => match decode(note, at, recovery)? {
                    Note::Joint { parties, records }
                        if !planted!(ReplayHalfACommit)
                            && !parties
                                .iter()
                                .all(|(store, ticket)| tickets[*store].contains(ticket)) =>
                    {
                        void_records = records;
                    }
                    note => self.apply(note).map_err(|what| recovery.damaged(at, &what))?,
                },
            }
        }
        for destination in self.destinations.values_mut() {
            (destination.received, destination.unwanted, destination.duplicates) = (0, 0, 0);
            destination
                .backlogs
                .iter_mut()
                .for_each(|(_, backlog)| backlog.counters = Default::default());
        }
        Ok(())
    }

    /// Takes in persistent messages. Only a checkpoint refers to a copy.
    fn admit(&mut self, messages: &Messages, at: Position) {
        let head = messages.head();
        let destination = self.destinations.get_mut(&head.destination);
        if let Some(destination) = destination.filter(|_| head.durable && !head.copy) {
            destination.admit(messages, at, None, self.now.unix);
        }
    }

    fn apply(&mut self, note: Note) -> Result<(), String> {
        match note {
            Note::Declare { destination, name } => _ = self.declare(destination, name),
            Note::Delete { destination } => _ = self.destinations.remove(&destination),
            Note::Pause { destination, paused } => {
                _ = self.destinations.get_mut(&destination).map(|it| it.paused = paused)
            }
            Note::Subscribe { destination, subscription } => {
                if let Some(destination) = self.destinations.get_mut(&destination) {
                    subscribe(self.shared, destination, subscription)?;
                }
            }
            Note::Unsubscribe { destination, subscription } => {
                if let Some(destination) = self.destinations.get_mut(&destination) {
                    destination.slot(subscription).map(|slot| destination.remove_backlog(slot));
                }
            }
            Note::Acknowledge { destination, subscription, seqs } => {
                if let Some(backlog) = self.backlog(destination, subscription) {
                    seqs.into_iter().for_each(|seqs| _ = backlog.forget(seqs));
                }
            }
            Note::Failures { destination, subscription, counts } => {
                if let Some(backlog) = self.backlog(destination, subscription) {
                    for (seqs, count) in counts {
                        backlog
                            .failures
                            .extend(backlog.live.ranges(seqs).map(|(_, seqs)| (seqs, count)));
                    }
                }
            }
            Note::Joint { .. } => {}
        }
        Ok(())
    }

    fn backlog(&mut self, destination: u64, subscription: u64) -> Option<&mut Backlog> {
        let destination = self.destinations.get_mut(&destination)?;
        destination.slot(subscription).map(|slot| &mut destination.backlogs[slot])
    }
}

fn subscribe(
    shared: &Shared,
    topic: &mut Destination,
    image: SubscriptionImage,
) -> Result<usize, String> {
    if let Some(slot) = topic.slot(image.id) {
        return Ok(slot);
    }
    let (id, from_seq) = (image.id, image.from_seq);
    let terms = image
        .terms()
        .map_err(|error| format!("a subscription's selector cannot be read ({error})"))?;
    let subscription = shared.directory().make_subscription(id, topic.place.clone(), terms);
    Ok(topic.add_backlog(Backlog::new(Some(subscription), from_seq, true)))
}
