//! From a [`Part`] to its effect: into the log, through the sync and the vote, into the backlogs.
//!
//! Nothing that a part does shows, to consumers or in a reply, until it is synced in this log and
//! in every other party's. Parts take effect in log order, which is also the order of replay.

use std::collections::VecDeque;

use bytes::Bytes;
use hashbrown::HashMap;
use rangemap::RangeSet;
use smallvec::SmallVec;

use super::Store;
use super::index::Run;
use super::moves::MOVE_PAUSE_MS;
use super::notes::Note;
use crate::broker::ConnectionId;
use crate::broker::Refusal;
use crate::broker::mail::{BacklogId, Command, Exit, Mail, Outcome, Reply};
use crate::broker::seqset::Ranges;
use crate::broker::work::{Admitted, Part, Parties, Publish};
use crate::log::{Head, Log, Mark, Messages, Position, Purpose, Resume, Room};
use crate::planted::planted;

/// On a full disk, a part that only acknowledges waits this long for a checkpoint to make room.
/// It cannot wait for ever: that checkpoint may need a vote that waits likewise.
const PATIENCE_MS: u64 = 3000;

#[derive(Default)]
pub struct Commits {
    /// For room in the log, each with the time it came.
    waiting: VecDeque<(u64, Box<Part>)>,
    /// For a sync or for votes, in log order.
    pending: VecDeque<Pending>,
    /// Joint parts whose sync the parties have yet to hear of.
    unvoted: VecDeque<(Mark, Parties)>,
    /// By this store's ticket.
    ballots: HashMap<u64, Ballot>,
    pub tickets: RangeSet<u64>,
}

#[derive(Default)]
struct Ballot {
    votes: usize,
    refusal: Option<Refusal>,
    /// If this store refused its own part: the number of votes after which the ballot is forgotten.
    void_after: Option<usize>,
}

struct Pending {
    mark: Mark,
    resume: Resume,
    effect: Effect,
}

enum Effect {
    Commit(Commit),
    /// A run of this destination has been copied.
    Relocate(u64, Run),
}

struct Commit {
    records: SmallVec<[Written; 1]>,
    acks: Vec<(BacklogId, Ranges)>,
    /// This store's ticket, and the number of parties.
    ticket: Option<(u64, usize)>,
    reply: Reply,
}

struct Written {
    record: Bytes,
    /// `None` for a record that stays in memory.
    at: Option<Position>,
    sender: Option<ConnectionId>,
    _admitted: Option<Admitted>,
}

impl Commits {
    /// Where replay must start to redo all that has not taken effect.
    pub fn resume(&self, log: &Log) -> Resume {
        self.pending.front().map_or_else(|| log.resume(), |pending| pending.resume)
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Whether all that is in the log has taken effect.
    pub fn is_settled(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.is_settled()
    }

    pub fn relocate(&mut self, mark: Mark, resume: Resume, destination: u64, run: Run) {
        self.pending.push_back(Pending {
            mark,
            resume,
            effect: Effect::Relocate(destination, run),
        });
    }
}

impl Store {
    pub(super) fn submit(&mut self, part: Box<Part>, mail: &mut Mail) {
        self.commits.waiting.push_back((self.now.mono, part));
        self.start_waiting(mail);
    }

    pub(super) fn start_waiting(&mut self, mail: &mut Mail) {
        while let Some((since, mut part)) = self.commits.waiting.pop_front() {
            let spill = self.spilling && !part.in_memory;
            let message_bytes = self.prepare(&mut part, spill);
            let notes = self.notes_of(&part, spill);
            let bytes = message_bytes + notes.iter().map(Vec::len).sum::<usize>();
            let purpose = if message_bytes > 0 { self.purpose_of(&part) } else { Purpose::Notes };
            match if bytes == 0 {
                Room::Ready
            } else {
                self.storage.log.room(bytes, purpose, self.now.mono)
            } {
                Room::Ready => self.start(*part, notes, spill, bytes > 0, mail),
                Room::Full(reason) if message_bytes > 0 || self.now.mono >= since + PATIENCE_MS => {
                    self.refuse(*part, Refusal::limit(reason.to_string()), mail);
                }
                Room::Soon | Room::Full(_) => {
                    return self.commits.waiting.push_front((since, part));
                }
            }
        }
    }

    /// On a full disk, messages that must move to be consumed would otherwise keep it full.
    fn purpose_of(&self, part: &Part) -> Purpose {
        let consumed = |publish: &Publish| {
            let mut backlogs = self.destinations[&self.numbers[&publish.place.id]].backlogs.iter();
            publish.sender.moved && backlogs.any(|(_, backlog)| !backlog.consumers.is_empty())
        };
        if part.publishes.iter().all(consumed) { Purpose::Moves } else { Purpose::Messages }
    }

    /// Creates the part's destinations, and returns the size of its messages that go into the log.
    fn prepare(&mut self, part: &mut Part, spill: bool) -> usize {
        let mut bytes = 0;
        part.publishes.retain(|publish| {
            let Some(destination) = self.open_for_sends(&publish.place) else { return false };
            // With only live subscribers, nobody could get the message after a restart.
            publish.durable = publish.persistent && destination.durable_backlogs > 0;
            bytes += if publish.durable || spill { publish.bundle.record_bytes() } else { 0 };
            true
        });
        bytes
    }

    /// The notes that go into the log ahead of the part's messages.
    fn notes_of(&self, part: &Part, spill: bool) -> Vec<Vec<u8>> {
        let mut notes = Vec::new();
        for (backlog, seqs) in &part.acks {
            let Some(destination) = self.destinations.get(&backlog.destination) else { continue };
            let seqs: Vec<_> = seqs
                .iter()
                .filter(|seqs| seqs.start < destination.durable_until)
                .cloned()
                .collect();
            if !seqs.is_empty()
                && destination
                    .slot(backlog.subscription)
                    .is_some_and(|slot| destination.backlogs[slot].durable)
            {
                let (destination, subscription) = (backlog.destination, backlog.subscription);
                notes.push(Log::encode_note(&Note::Acknowledge {
                    destination,
                    subscription,
                    seqs,
                }));
            }
        }
        if !part.parties.is_empty() {
            let records = notes.len()
                + part.publishes.iter().filter(|publish| publish.durable || spill).count();
            notes.insert(
                0,
                Log::encode_note(&Note::Joint { parties: part.parties.to_vec(), records }),
            );
        }
        notes
    }

    fn start(
        &mut self,
        part: Part,
        notes: Vec<Vec<u8>>,
        spill: bool,
        logged: bool,
        mail: &mut Mail,
    ) {
        let ticket = self.ticket(&part.parties);
        let resume = self.storage.log.resume();
        notes.into_iter().for_each(|note| _ = self.storage.log.append(note));
        // Messages in memory need no sync, but they do not overtake earlier ones of their destination.
        let behind =
            |publish: &Publish| self.destinations[&self.numbers[&publish.place.id]].pending > 0;
        let waits = logged || part.publishes.iter().any(behind);
        let records =
            part.publishes.into_iter().map(|publish| self.write(publish, spill)).collect();
        let commit = Commit { records, acks: part.acks, ticket, reply: part.reply };
        if !waits {
            return self.conclude(commit, Ok(()), mail);
        }
        let mark =
            if logged && !planted!(AcceptBeforeSync) { self.storage.log.placed() } else { 0 };
        if ticket.is_some() {
            self.commits.unvoted.push_back((mark, part.parties));
        }
        self.commits.pending.push_back(Pending { mark, resume, effect: Effect::Commit(commit) });
    }

    fn write(&mut self, publish: Publish, spill: bool) -> Written {
        let Publish { place, bundle, durable, sender, admitted, .. } = publish;
        let destination = self.destinations.get_mut(&self.numbers[&place.id]).expect("prepared");
        let (logged, log) = (durable || spill, &mut self.storage.log);
        let head = Head {
            durable,
            copy: false,
            moved: sender.moved,
            destination: destination.number,
            first_seq: destination.next_seq,
            time: self.now.unix,
            origin: sender.client,
            previous: if logged && destination.tail.segment == log.resume().from.segment {
                destination.tail.offset
            } else {
                0
            },
        };
        destination.next_seq += bundle.len() as u64;
        destination.pending += 1;
        let mut record = bundle.finish(&head);
        let (at, record) = if logged {
            let (at, record) = log.append(record);
            destination.tail = at;
            (Some(at), record)
        } else {
            if record.capacity() > record.len() + record.len() / 4 + 64 {
                record = record.as_slice().into();
            }
            (None, record.into())
        };
        Written { record, at, sender: sender.connection, _admitted: admitted }
    }

    fn ticket(&self, parties: &Parties) -> Option<(u64, usize)> {
        parties.iter().find(|party| party.0 == self.id).map(|party| (party.1, parties.len()))
    }

    fn refuse(&mut self, part: Part, refusal: Refusal, mail: &mut Mail) {
        if let Some((ticket, parties)) = self.ticket(&part.parties) {
            self.commits.ballots.entry(ticket).or_default().void_after = Some(parties);
            announce(&part.parties, Some(&refusal), mail);
        }
        self.conclude(
            Commit { records: SmallVec::new(), acks: part.acks, ticket: None, reply: part.reply },
            Err(refusal),
            mail,
        );
    }

    pub(super) fn count_vote(&mut self, ticket: u64, refusal: Option<Refusal>) {
        let ballot = self.commits.ballots.entry(ticket).or_default();
        ballot.votes += 1;
        ballot.refusal = ballot.refusal.take().or(refusal);
        if ballot.void_after == Some(ballot.votes) {
            self.commits.ballots.remove(&ticket);
        }
    }

    /// Lets all that is synced and decided take effect.
    pub(super) fn release(&mut self, mail: &mut Mail) {
        let synced = self.storage.log.synced();
        while let Some((_, parties)) =
            self.commits.unvoted.front().filter(|(mark, _)| *mark <= synced)
        {
            announce(parties, None, mail);
            self.commits.unvoted.pop_front();
        }
        while let Some(pending) =
            self.commits.pending.front().filter(|pending| pending.mark <= synced)
        {
            let mut result = Ok(());
            if let Effect::Commit(Commit { ticket: Some((ticket, parties)), .. }) = pending.effect {
                if self.commits.ballots.get(&ticket).is_none_or(|ballot| ballot.votes < parties) {
                    return;
                }
                result = self
                    .commits
                    .ballots
                    .remove(&ticket)
                    .and_then(|ballot| ballot.refusal)
                    .map_or(Ok(()), Err);
                self.commits.tickets.insert(ticket..ticket + 1);
            }
            match self.commits.pending.pop_front().expect("just seen").effect {
                Effect::Commit(commit) => self.conclude(commit, result, mail),
                Effect::Relocate(destination, run) => self.relocated(destination, run),
            }
        }
    }

    fn conclude(&mut self, commit: Commit, result: Result<(), Refusal>, mail: &mut Mail) {
        for written in commit.records {
            let messages = Messages::decode(&written.record).expect("made by this store");
            let number = messages.head().destination;
            let Some(destination) = self.destinations.get_mut(&number) else { continue };
            destination.pending -= 1;
            if result.is_ok() {
                let at = written.at.unwrap_or_else(|| self.storage.keep(written.record.clone()));
                destination.admit(&messages, at, written.sender, self.now.unix);
                if destination.has_limit() {
                    destination.apply_limit(&self.storage);
                }
                self.touch(number);
            }
        }
        if matches!(commit.reply, Reply::Mover(_)) && !commit.acks.is_empty() {
            self.moves_under_way -= 1;
            let longer = (self.move_pause_ms * 2).clamp(MOVE_PAUSE_MS.start, MOVE_PAUSE_MS.end);
            self.move_pause_ms = if result.is_ok() { 0 } else { longer };
            self.moves_resume_at = self.now.mono + self.move_pause_ms;
        }
        for (id, ranges) in commit.acks {
            let Some((backlog, mut turn)) = self.work_on(id) else { continue };
            for seqs in ranges {
                match (&commit.reply, result.is_ok()) {
                    (Reply::Connection(..), true) => {
                        backlog.clear_suspects(&seqs);
                        backlog.counters.acknowledged += backlog.forget(seqs);
                    }
                    (Reply::Mover(Exit::Rejected | Exit::Exhausted), true) => {
                        backlog.counters.dead_lettered += backlog.forget(seqs)
                    }
                    (_, true) => _ = backlog.forget(seqs),
                    (Reply::Connection(..), false) => {
                        backlog.settle(None, seqs, Outcome::RolledBack, &mut turn)
                    }
                    (&Reply::Mover(exit), false) => {
                        let unmoved = backlog.enlisted.take(seqs);
                        unmoved
                            .into_iter()
                            .for_each(|seqs| backlog.rare().leaving[exit as usize].insert(seqs));
                    }
                    (_, false) => backlog.move_failed(seqs, &mut turn),
                }
            }
            self.upkeep.changed |= result.is_ok();
        }
        mail.reply(commit.reply, result);
    }
}

fn announce(parties: &Parties, refusal: Option<&Refusal>, mail: &mut Mail) {
    for &(store, ticket) in parties {
        mail.command(store, Command::Vote { ticket, refusal: refusal.cloned() });
    }
}
