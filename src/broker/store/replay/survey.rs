//! What a data directory holds and what is damaged, found without changing it.
//!
//! It is the replay of start-up, but goes on past damage, and then reads every live message. Where
//! damage leaves a doubt, it prefers a message that comes twice to one that does not come.

mod ledger;
mod report;

use std::collections::BTreeMap;

use hashbrown::{HashMap, HashSet};
use rangemap::{RangeMap, RangeSet};

use self::ledger::{Ledger, Verdict};
use self::report::Faults;
pub use self::report::{Affected, Fate, Fault, Holding, Report};
use super::super::destination::Destination;
use super::super::index::{Index, Run};
use super::super::notes::{Image, Name, Note, SubscriptionImage};
use super::super::upkeep::rebuild;
use super::Replay;
use crate::broker::seqset::{ALL, SeqSet};
use crate::broker::{Now, Options, Rules, Shared, StoreId};
use crate::config::Kind;
use crate::log::snapshot::Snapshot;
use crate::log::walk::Piece;
use crate::log::{Messages, Position, Record, Resume};

/// Subscriptions that salvage makes are numbered from here, far above the broker's own.
const STAND_IN_IDS: u64 = 1 << 48;

/// One log's destinations, with only the messages that can be read.
pub struct Contents<'a> {
    pub(in crate::broker::store) snapshot: &'a Snapshot,
    pub(in crate::broker::store) destinations: Vec<Destination>,
    pub(in crate::broker::store) next_destination: u64,
}

/// Reads all the logs of a broker that has these rules.
pub fn survey<'a>(
    snapshots: &'a [Snapshot],
    rules: Rules,
    now: Now,
) -> (Report, Vec<Contents<'a>>) {
    let options = Options {
        cores: 1,
        segment_bytes: 0,
        memory_limit: 0,
        disk_limit: None,
        allow_anonymous: false,
        seed: 0,
    };
    let config = rules.config.clone();
    let shared = Shared::new(options, rules, vec![0; snapshots.len()]);
    let mut report = Report { logs: snapshots.len(), ..Report::default() };
    let images: Vec<_> =
        snapshots.iter().map(|snapshot| read_image(snapshot, &mut report)).collect();
    let ledgers: Vec<_> = (snapshots.iter().zip(&images).enumerate())
        .map(|(id, (snapshot, image))| Ledger::read(id, snapshot, image))
        .collect();
    let mut contents = Vec::new();
    for (id, (snapshot, image)) in snapshots.iter().zip(images).enumerate() {
        let (destinations, next_destination) = (HashMap::new(), image.next_destination);
        let mut log = Surveyor {
            replay: Replay {
                id,
                shared: &shared,
                config: &config,
                now,
                destinations,
                next_destination,
            },
            snapshot,
            ledgers: &ledgers,
            report: &mut report,
            faults: Faults { snapshot, found: BTreeMap::new() },
            last_break: None,
            joint: (0, Verdict::Stands),
            known_below: next_destination,
            deleted: HashSet::new(),
            stand_ins: HashSet::new(),
            acks: HashMap::new(),
            holes: HashMap::new(),
        };
        log.read(image);
        contents.push(log.finish());
    }
    report
        .backlogs
        .sort_by(|a, b| (&a.destination, &a.subscription).cmp(&(&b.destination, &b.subscription)));
    (report, contents)
}

fn read_image(snapshot: &Snapshot, report: &mut Report) -> Image {
    let Some(checkpoint) = &snapshot.checkpoint else { return Image::default() };
    checkpoint.read().unwrap_or_else(|what| {
        let file = snapshot.disk.path(checkpoint.name());
        report.faults.push(Fault { file, offset: 0, what, messages: Vec::new() });
        Image::default()
    })
}

struct Surveyor<'a, 'b> {
    replay: Replay<'b>,
    snapshot: &'a Snapshot,
    ledgers: &'b [Ledger],
    report: &'b mut Report,
    faults: Faults<'a>,
    /// The latest fault since the checkpoint that took records with it.
    last_break: Option<Position>,
    /// How many more records belong to a joint commit, and what becomes of them.
    joint: (usize, Verdict),
    /// The checkpoint has every destination below this number that still existed.
    known_below: u64,
    deleted: HashSet<u64>,
    /// Destinations whose names are lost.
    stand_ins: HashSet<u64>,
    /// Those since the first break, by destination and subscription.
    acks: HashMap<(u64, u64), RangeSet<u64>>,
    /// By destination: the sequence numbers that breaks took, each with its break.
    holes: HashMap<u64, RangeMap<u64, Position>>,
}

/// Replay.
impl<'a> Surveyor<'a, '_> {
    fn read(&mut self, image: Image) {
        let (files, resume) = (&self.snapshot.files, image.resume);
        // Before the checkpoint, segments are missing because they were freed.
        files.walk(Resume::default(), Some(resume.after), |piece| match piece {
            Piece::Record(..) => self.report.records += 1,
            Piece::Damaged { .. } => self.faults.note_damage(piece),
            Piece::Missing(_) => {}
        });
        for destination in image.destinations {
            if let Err(what) = self.replay.load(destination) {
                self.faults.fault(resume.from..resume.from, what);
            }
        }
        files.walk(resume, None, |piece| match piece {
            Piece::Record(at, record) => self.take(at, record),
            Piece::Damaged { held_records: false, .. } => self.faults.note_damage(piece),
            Piece::Damaged { at, .. } => {
                self.faults.note_damage(piece);
                self.note_break(at);
                self.identify(at);
            }
            Piece::Missing(ref segments) => {
                self.note_break(Position { segment: segments.start, offset: 0 });
                self.faults.note_damage(piece);
            }
        });
        // The segment that the log goes on in is never freed, even if all of it is consumed.
        if let Some(Position { segment, .. }) = files.end
            && segment >= resume.from.segment
            && !files.segments.contains_key(&segment)
        {
            self.faults.note_damage(Piece::Missing(segment..segment + 1));
        }
        // Segments are made in order, so a file after the last one read shows that one is gone.
        let next = files.end.map(|end| resume.from.segment.max(end.segment + 1));
        if let Some(next) = next
            && let Some((&found, _)) = files.segments.range(next..).next()
            && found > next
        {
            self.faults.note_damage(Piece::Missing(next..found));
        }
    }

    fn note_break(&mut self, at: Position) {
        self.last_break = Some(at);
        // How many of a commit's records went is unknown. What follows is taken to be outside it.
        self.joint.0 = 0;
    }

    /// Believes a damaged record's own header if that continues a destination's numbering.
    fn identify(&mut self, at: Position) {
        let record = Record::frame(self.snapshot.files.bytes(at.segment), at.offset);
        let Some(Record::Messages(messages)) = record.and_then(Record::decode) else { return };
        let (head, seqs) = (messages.head(), messages.seqs());
        if let Some(destination) = self.replay.destinations.get_mut(&head.destination)
            && destination.next_seq == seqs.start
            && !seqs.is_empty()
        {
            self.holes.entry(head.destination).or_default().insert(seqs, at);
        }
    }

    fn take(&mut self, at: Position, record: Record<'a>) {
        self.report.records += 1;
        let verdict = if self.joint.0 > 0 { self.joint.1 } else { Verdict::Stands };
        self.joint.0 = self.joint.0.saturating_sub(1);
        let result = match record {
            _ if verdict == Verdict::Void => Ok(()),
            Record::Messages(messages) => self.admit(at, &messages),
            Record::Note(_) if verdict == Verdict::InDoubt => Ok(()),
            Record::Note(note) => postcard::from_bytes(note)
                .map_err(|error| format!("a note cannot be read ({error})"))
                .and_then(|note| self.apply(at, note)),
        };
        if let Err(what) = result {
            self.faults.fault(at..at, what);
        }
    }

    fn apply(&mut self, at: Position, note: Note) -> Result<(), String> {
        match &note {
            Note::Joint { parties, records } => {
                let verdict = |&(store, ticket): &(StoreId, u64)| {
                    self.ledgers.get(store).map_or(Verdict::InDoubt, |log| log.verdict(ticket))
                };
                self.joint = (*records, parties.iter().map(verdict).max().unwrap_or(Verdict::Void));
                if self.joint.1 == Verdict::InDoubt {
                    self.remark(format!(
                        "part of the transaction at {at} is lost: salvage keeps the messages that it sent, and puts back those that it consumed"
                    ));
                }
            }
            Note::Delete { destination } => _ = self.deleted.insert(*destination),
            Note::Subscribe { destination, .. } => {
                self.stand_in(*destination, Kind::Topic);
                if self.kind(*destination) == Some(Kind::Queue) {
                    return Ok(());
                }
            }
            Note::Acknowledge { destination, subscription, .. }
            | Note::Failures { destination, subscription, .. }
            | Note::Unsubscribe { destination, subscription }
                // One subscription does not speak for the queue that stands in for its topic.
                if *subscription != 0 && self.kind(*destination) == Some(Kind::Queue) =>
            {
                return Ok(());
            }
            Note::Acknowledge { destination, subscription, seqs } if self.last_break.is_some() => {
                let acks = self.acks.entry((*destination, *subscription)).or_default();
                acks.extend(seqs.iter().filter(|seqs| !seqs.is_empty()).cloned());
            }
            _ => {}
        }
        self.replay.apply(note)
    }

    fn kind(&self, destination: u64) -> Option<Kind> {
        self.replay.destinations.get(&destination).map(|it| it.place.address.kind)
    }

    /// Makes a destination whose declaration was lost.
    fn stand_in(&mut self, number: u64, kind: Kind) {
        let known = number < self.known_below || self.deleted.contains(&number);
        if self.last_break.is_none() || known || self.kind(number).is_some() {
            return;
        }
        let name = format!("salvaged.{}.{number}", self.replay.id);
        let name = if kind == Kind::Queue { Name::Queue(name) } else { Name::Topic(name) };
        let address = self.replay.declare(number, name).place.address.clone();
        self.stand_ins.insert(number);
        self.remark(format!("the name of a destination is lost: salvage calls it {address}"));
    }

    fn admit(&mut self, at: Position, messages: &Messages) -> Result<(), String> {
        let (head, seqs, now) = (messages.head(), messages.seqs(), self.replay.now.unix);
        let Some(last_break) = self.last_break.filter(|_| head.durable) else {
            self.replay.admit(messages, at);
            return Ok(());
        };
        self.stand_in(head.destination, Kind::Queue);
        self.hold_for_lost_subscription(head.destination, head.copy)?;
        let Some(destination) = self.replay.destinations.get_mut(&head.destination) else {
            return Ok(());
        };
        let holes = self.holes.entry(head.destination).or_default();
        if destination.next_seq < seqs.start {
            let unclaimed: Vec<_> = holes.gaps(&(destination.next_seq..seqs.start)).collect();
            holes.extend(unclaimed.into_iter().map(|gap| (gap, last_break)));
        }
        // A copy made by compaction counts only in place of a record that is lost.
        if seqs.is_empty()
            || head.copy && seqs.start < destination.next_seq && !holes.overlaps(&seqs)
        {
            return Ok(());
        }
        holes.remove(seqs.clone());
        // The index is put in order at the end. A copy must not extend the run before it.
        let runs = head.copy.then(|| std::mem::take(&mut destination.index.runs));
        destination.admit(messages, at, None, now);
        if let Some(mut runs) = runs {
            runs.append(&mut destination.index.runs);
            destination.index.runs = runs;
            for (_, backlog) in &mut destination.backlogs {
                let acks = self.acks.get(&(head.destination, backlog.subscription_id()));
                let consumed = seqs.clone().filter(|seq| {
                    messages.get(*seq).is_empty() || acks.is_some_and(|acks| acks.contains(seq))
                });
                consumed.for_each(|seq| _ = backlog.forget(seq..seq + 1));
            }
        }
        Ok(())
    }

    /// A topic's persistent messages are written only for a durable subscription, so there was one.
    fn hold_for_lost_subscription(&mut self, number: u64, copy: bool) -> Result<(), String> {
        let topic = self.replay.destinations.get(&number);
        let Some(topic) = topic.filter(|it| it.durable_backlogs == 0 && !copy) else {
            return Ok(());
        };
        let name = format!("salvaged.{}.{number}", self.replay.id);
        self.remark(format!(
            "a subscription to {:?} is lost: salvage keeps its messages in the shared durable subscription {name}",
            topic.place.address.to_string()
        ));
        let subscription = SubscriptionImage {
            id: STAND_IN_IDS + number * self.ledgers.len() as u64 + self.replay.id as u64,
            from_seq: 0,
            client_id: None,
            name,
            selector: None,
            no_local: None,
            shared: true,
            user: None,
        };
        self.replay.apply(Note::Subscribe { destination: number, subscription })
    }
}

/// The live messages, and the report.
impl<'a> Surveyor<'a, '_> {
    fn finish(mut self) -> Contents<'a> {
        let mut destinations: Vec<_> = self.replay.destinations.drain().map(|it| *it.1).collect();
        destinations.sort_unstable_by_key(|destination| destination.number);
        let unreached: Vec<_> = destinations.iter_mut().map(|it| self.verify_runs(it)).collect();
        if unreached.iter().any(|unreached| !unreached.is_empty()) {
            self.gather_strays(&mut destinations, &unreached);
        }
        for (destination, unreached) in destinations.iter_mut().zip(unreached) {
            self.account_for(destination, unreached);
        }
        let snapshot = self.snapshot;
        for name in &snapshot.broken_checkpoints {
            let file = snapshot.disk.path(name);
            if self.faults.found.is_empty() {
                self.remark(format!(
                    "{name} is not intact, as after a stop while it was written; the log does not need it"
                ));
                continue;
            }
            let what = "the checkpoint is damaged; if it was the newer one, some messages reported \
                        lost had been consumed, and some that were consumed come back";
            self.report.faults.push(Fault {
                file,
                offset: 0,
                what: what.into(),
                messages: Vec::new(),
            });
        }
        if self.last_break.is_some() {
            self.remark(
                "damage since the checkpoint can also have taken acknowledgements, whose messages come \
                 back, changes to subscriptions, and a destination's latest messages"
                    .into(),
            );
        }
        if let Some(at) = snapshot.unfinished {
            self.remark(format!("the last write, at {at}, is unfinished and does not count"));
        }
        self.report.segments += snapshot.files.segments.len();
        self.report.faults.extend(self.faults.found.into_values().map(|(_, fault)| fault));
        Contents { snapshot, destinations, next_destination: self.replay.next_destination }
    }

    /// Reads each run as delivery would. Leaves in the index only what that reaches, and returns
    /// the other live messages, by the place where the reading failed.
    fn verify_runs(&mut self, destination: &mut Destination) -> Vec<(Position, SeqSet)> {
        let (live, mut unreached) = (destination.live(ALL), Vec::new());
        for run in std::mem::take(&mut destination.index.runs) {
            if live.first_in(run.seqs()).is_none() {
                continue;
            }
            let (records, broken) =
                rebuild::read_run(&self.snapshot.files, destination.number, &run);
            let Some(at) = broken else {
                destination.index.runs.push_back(run);
                continue;
            };
            let mut seqs = SeqSet::default();
            live.ranges(run.seqs()).for_each(|range| seqs.insert(range));
            for (at, messages) in records {
                seqs.remove(messages.seqs());
                destination.index.runs.push_back(run_of(at, &messages));
            }
            unreached.extend((!seqs.is_empty()).then_some((at, seqs)));
        }
        unreached
    }

    /// Searches the whole log for other records, originals or copies, of messages that no run reaches.
    fn gather_strays(
        &self,
        destinations: &mut [Destination],
        unreached: &[Vec<(Position, SeqSet)>],
    ) {
        let mut wanted: HashMap<u64, (SeqSet, &mut Destination)> = HashMap::new();
        for (destination, unreached) in destinations.iter_mut().zip(unreached) {
            let mut seqs = SeqSet::default();
            unreached.iter().for_each(|(_, more)| seqs.union_with(more));
            wanted.insert(destination.number, (seqs, destination));
        }
        self.snapshot.files.walk(Resume::default(), None, |piece| {
            if let Piece::Record(at, Record::Messages(messages)) = piece
                && let Some((seqs, destination)) = wanted.get_mut(&messages.head().destination)
                && messages.head().durable
                && seqs.first_in(messages.seqs()).is_some()
            {
                destination.index.runs.push_back(run_of(at, &messages));
            }
        });
    }

    /// Reports what a destination has and has lost, and drops the lost from its backlogs.
    fn account_for(&mut self, destination: &mut Destination, unreached: Vec<(Position, SeqSet)>) {
        let (name, files) = (destination.place.address.to_string(), &self.snapshot.files);
        let runs = destination.index.runs.make_contiguous();
        runs.sort_by_key(|run| (run.first, run.last));
        let (mut stored, mut lost) = (SeqSet::default(), SeqSet::default());
        for run in runs.iter().filter(|_| !unreached.is_empty()) {
            for (_, messages) in rebuild::read_run(files, destination.number, run).0 {
                let held = messages.seqs().filter(|&seq| !messages.get(seq).is_empty());
                held.for_each(|seq| stored.insert(seq..seq + 1));
            }
        }
        for (at, mut seqs) in unreached {
            let found = seqs.ranges(ALL).flat_map(|range| stored.ranges(range)).collect::<Vec<_>>();
            found.iter().for_each(|range| _ = seqs.remove(range.clone()));
            self.faults.blame(at, &name, Fate::Recoverable, found);
            self.faults.blame(at, &name, Fate::Lost, seqs.ranges(ALL).collect());
            lost.union_with(&seqs);
        }
        let acks = self.acks.remove(&(destination.number, 0)).unwrap_or_default();
        let holes = self.holes.remove(&destination.number).unwrap_or_default();
        // Where a stand-in's numbering stood is unknown, so its holes say nothing.
        let nameless = self.stand_ins.contains(&destination.number);
        for (seqs, at) in holes.into_iter().filter(|_| !nameless) {
            destination.next_seq = destination.next_seq.max(seqs.end);
            self.faults.blame(at, &name, Fate::LostIfPersistent, acks.gaps(&seqs).collect());
        }
        for (_, backlog) in &mut destination.backlogs {
            let lost = lost.ranges(ALL).map(|seqs| backlog.forget(seqs)).sum();
            let key = backlog.subscription.as_ref().and_then(|it| it.terms.key.as_ref());
            self.report.backlogs.push(Holding {
                destination: name.clone(),
                subscription: key.map(|key| key.name.clone()),
                messages: backlog.live.len(),
                lost,
            });
        }
    }

    fn remark(&mut self, text: String) {
        self.report.notes.push(format!("log {}: {text}", self.replay.id));
    }
}

/// A run of one record.
fn run_of(at: Position, messages: &Messages) -> Run {
    let mut index = Index::new(messages.head().destination);
    index.push(messages, at);
    index.runs[0]
}
