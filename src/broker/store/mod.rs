//! A store: one log and the destinations whose messages it holds.
//!
//! Commands and disk results go in; events, writes and jobs come out. A command only changes state
//! and lists what it touched. [`Store::turn`] then does the dispatch and logging for all of them at
//! once, so the cost of a turn is shared by everything that arrived together.

mod backlog;
mod commit;
mod destination;
mod dispatch;
mod groups;
mod index;
pub mod inspect;
mod lifecycle;
mod lookup;
mod moves;
pub mod notes;
pub mod operate;
mod replay;
pub mod scan;
mod timers;
mod upkeep;

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};
use std::sync::Arc;

use hashbrown::HashMap;

use self::backlog::{Backlog, Counters};
use self::commit::Commits;
use self::destination::Destination;
use self::dispatch::{Consumer, Turn};
use self::index::Storage;
pub use self::moves::{CLIENT_PROPERTY, ORIGIN_PROPERTY, REASON_PROPERTY, SUBSCRIPTION_PROPERTY};
use self::notes::Note;
pub use self::replay::{open, survey};
use self::upkeep::Upkeep;
use super::directory::Place;
use super::mail::{BacklogId, Command, ConsumerId, Event, Mail, Reply};
use super::seqset::{ALL, join_neighbours};
use super::{Now, Shared, StoreId};
use crate::log::{Log, Mark};
use crate::planted::planted;

/// How many messages one destination, and all together, may have looked at in one turn.
const DESTINATION_BUDGET: u64 = 4096;
const TURN_BUDGET: u64 = 16_384;
/// Acknowledgements wait this long for a batch to ride in before they get one of their own.
const ACK_DELAY_MS: u64 = 4;
const VOUCH_AFTER_MS: u64 = 200;
/// While the log has no room, how often it tries again.
const ROOM_RETRY_MS: u64 = 50;
/// Timers follow the wall clock, so a step of that clock is noticed within this long.
const TIMER_CHECK_MS: u64 = 60_000;
const RANGES_PER_NOTE: usize = 512;

pub struct Store {
    id: StoreId,
    shared: Arc<Shared>,
    now: Now,
    storage: Storage,
    destinations: HashMap<u64, Box<Destination>>,
    /// By [`Place::id`].
    numbers: HashMap<u64, u64>,
    next_destination: u64,
    /// Each consumer's destination, backlog slot and own slot.
    consumers: HashMap<ConsumerId, (u64, usize, usize)>,
    commits: Commits,
    upkeep: Upkeep,
    /// Destinations that need a turn.
    touched: VecDeque<u64>,
    /// By time: a destination, and the slot of a backlog unless the timer is its own.
    alarms: BinaryHeap<Reverse<(u64, u64, Option<usize>)>>,
    /// Backlogs with changes to note in the log, and when the first came.
    unlogged: Vec<BacklogId>,
    unlogged_since: u64,
    /// Of the last note about acknowledgements.
    acks_mark: Mark,
    /// What happens once the log is synced up to a mark.
    waiters: Vec<(Mark, Waiter)>,
    /// Backlogs with messages to move to another queue.
    leaving: BTreeSet<(u64, u64)>,
    moves_under_way: usize,
    move_pause_ms: u64,
    moves_resume_at: u64,
    /// Whether non-persistent messages go straight into the log, for want of memory.
    spilling: bool,
    /// How many more entries the queues' lookups may take.
    lookup_room: u64,
    busy_at: u64,
    /// What the backlogs that are gone had counted.
    retired: Counters,
}

enum Waiter {
    /// Also keeps a deleted destination's name from going to another store until the deletion is synced.
    Reply(Reply, Option<Arc<Place>>),
    Event(Event),
}

impl Store {
    fn new(id: StoreId, shared: Arc<Shared>, log: Log, now: Now) -> Self {
        let lookup_room = lookup::entries_max(&shared.options);
        Self {
            id,
            shared,
            now,
            storage: Storage::new(log),
            destinations: HashMap::new(),
            numbers: HashMap::new(),
            next_destination: 0,
            consumers: HashMap::new(),
            commits: Commits::default(),
            upkeep: Upkeep::default(),
            touched: VecDeque::new(),
            alarms: BinaryHeap::new(),
            unlogged: Vec::new(),
            unlogged_since: 0,
            acks_mark: 0,
            waiters: Vec::new(),
            leaving: BTreeSet::new(),
            moves_under_way: 0,
            move_pause_ms: 0,
            moves_resume_at: 0,
            spilling: false,
            lookup_room,
            busy_at: now.mono,
            retired: Counters::default(),
        }
    }

    pub fn id(&self) -> StoreId {
        self.id
    }

    pub fn log(&mut self) -> &mut Log {
        &mut self.storage.log
    }

    pub fn set_time(&mut self, now: Now) {
        self.now = now;
    }

    pub fn handle(&mut self, command: Command, mail: &mut Mail) {
        match command {
            Command::Declare(place, reply) => {
                let mark = self.open(&place).map_or(0, |destination| destination.created);
                self.after(mark, Waiter::Reply(reply, None), mail);
            }
            Command::Delete(place, reply) => {
                self.delete(&place, mail);
                self.after(
                    if place.owner.is_some() { 0 } else { self.storage.log.mark() },
                    Waiter::Reply(reply, None),
                    mail,
                );
            }
            Command::Unsubscribe(subscription, reply) => {
                self.unsubscribe(&subscription, mail);
                self.after(
                    if subscription.is_durable() { self.storage.log.mark() } else { 0 },
                    Waiter::Reply(reply, None),
                    mail,
                );
            }
            Command::Commit(part) => self.submit(part, mail),
            Command::Vote { ticket, refusal } => self.count_vote(ticket, refusal),
            Command::Attach(id, attach) => self.attach(id, *attach, mail),
            Command::Grant(id, credit) => {
                _ = self.consumer(id).map(|consumer| consumer.credit += u64::from(credit))
            }
            Command::Drain(id) => _ = self.consumer(id).map(|consumer| consumer.draining = true),
            Command::Stop(id) => {
                _ = self
                    .consumer(id)
                    .map(|consumer| (consumer.draining, consumer.credit) = (true, 0))
            }
            Command::Settle { backlog, consumer, mut ranges, outcome } => {
                // Messages of mixed priorities go out apart, and are neighbours again here.
                join_neighbours(&mut ranges);
                let (found, slot) = match self.consumers.get(&consumer) {
                    Some(&(number, backlog, slot)) => {
                        (Some(self.work_on_slot(number, backlog)), Some(slot))
                    }
                    None => (self.work_on(backlog), None),
                };
                if let Some((backlog, mut turn)) = found {
                    ranges
                        .into_iter()
                        .for_each(|seqs| backlog.settle(slot, seqs, outcome, &mut turn));
                }
            }
            Command::Detach(id) => {
                if let Some((number, backlog, slot)) = self.consumers.remove(&id) {
                    self.work_on_slot(number, backlog).0.detach(slot);
                }
            }
            Command::Flush(reply) => {
                // Backlogs are listed for logging in their turn, which they may not have had yet.
                for number in self.touched.clone() {
                    self.list_unlogged(number);
                }
                self.log_settlements();
                let mark = if planted!(CloseBeforeAcksAreSynced) { 0 } else { self.acks_mark };
                self.after(mark, Waiter::Reply(reply, None), mail);
            }
        }
    }

    /// For a command about this consumer that is soon to come.
    pub fn prefetch(&self, id: ConsumerId) {
        if let Some(&(number, slot, _)) = self.consumers.get(&id) {
            self.destinations[&number].backlogs[slot].prefetch();
        }
    }

    /// Does the work that commands, disk results and time have brought. Returns when it next has some.
    pub fn turn(&mut self, mail: &mut Mail) -> Option<u64> {
        let now = self.now.mono;
        self.storage.log.place_notes(now);
        self.start_waiting(mail);
        self.release(mail);
        let synced = self.storage.log.synced();
        for (_, waiter) in self.waiters.extract_if(.., |(mark, _)| *mark <= synced) {
            waiter.finish(mail);
        }
        self.ring_alarms();
        let mut budget = TURN_BUDGET;
        for _ in 0..self.touched.len() {
            let Some(number) = (budget > 0).then(|| self.touched.pop_front()).flatten() else {
                break;
            };
            budget = budget.saturating_sub(self.serve(number, mail));
        }
        let moves_at = self.start_moves(mail);
        let shed_at = self.storage.log.shed_spares(now);
        let upkeep_at = self.keep_up();
        let log_at = self.tend_log();
        let more_at = (!self.touched.is_empty()).then_some(now);
        [moves_at, upkeep_at, log_at, shed_at, more_at, self.alarms.peek().map(|alarm| alarm.0.0)]
            .into_iter()
            .flatten()
            .min()
    }

    /// Takes note that the write under way is synced, and makes the next batch ready to leave.
    pub fn write_done(&mut self) {
        self.storage.log.write_done();
        if self.storage.log.has_write() {
            self.tend_log();
        }
    }

    /// Notes settlements when a batch is about to leave or they have waited enough, and vouches for a quiet log.
    fn tend_log(&mut self) -> Option<u64> {
        let now = self.now.mono;
        let log = &self.storage.log;
        // Without room, settlements stay in their sets, where they take less memory than as notes.
        let stuck = log.mark() > log.placed();
        let acks_at =
            (!self.unlogged.is_empty() && !stuck).then_some(self.unlogged_since + ACK_DELAY_MS);
        if acks_at.is_some_and(|at| log.has_write() || at <= now && log.is_idle()) {
            self.log_settlements();
        }
        let log = &mut self.storage.log;
        if !log.is_idle() {
            self.busy_at = now;
            return None;
        }
        if log.mark() > log.placed() || self.commits.is_waiting() {
            return Some(now + ROOM_RETRY_MS);
        }
        if log.needs_vouching() && now >= self.busy_at + VOUCH_AFTER_MS {
            log.vouch(now);
            self.busy_at = now;
        }
        let vouch_at = log.needs_vouching().then_some(self.busy_at + VOUCH_AFTER_MS);
        acks_at.filter(|_| !self.unlogged.is_empty()).into_iter().chain(vouch_at).min()
    }

    /// Starts to put everything on disk for a clean stop, and says whether it is all there.
    pub fn wind_down(&mut self) -> bool {
        self.log_settlements();
        let log = &mut self.storage.log;
        if log.is_idle() {
            log.vouch(self.now.mono);
        }
        log.is_idle()
            && self.commits.is_idle()
            && self.touched.is_empty()
            && !log.is_checkpointing()
    }

    /// Takes up the settings of the rules now in force.
    pub fn reload(&mut self) {
        let config = self.shared.rules().config;
        let mut changed = Vec::new();
        for destination in self.destinations.values_mut() {
            let policy = config.policy(&destination.place.address);
            if std::mem::replace(&mut destination.policy, policy) != destination.policy {
                destination
                    .backlogs
                    .iter_mut()
                    .for_each(|(_, backlog)| backlog.unsized_removals = None);
                changed.push(destination.number);
            }
        }
        changed.sort_unstable();
        changed.into_iter().for_each(|number| self.touch_all(number));
    }

    fn ring_alarms(&mut self) {
        while let Some(&Reverse((at, number, slot))) =
            self.alarms.peek().filter(|alarm| alarm.0.0 <= self.now.mono)
        {
            self.alarms.pop();
            let Some(destination) = self.destinations.get_mut(&number) else { continue };
            let wake_at = match slot {
                None => Some(&mut destination.wake_at),
                Some(slot) => {
                    destination.backlogs.get_mut(slot).map(|backlog| &mut backlog.wake_at)
                }
            };
            if wake_at.and_then(|wake_at| wake_at.take_if(|set| *set == at)).is_some() {
                match slot {
                    None => self.touch(number),
                    Some(slot) => _ = self.work_on_slot(number, slot),
                }
            }
        }
    }

    /// Gives a destination its turn, and returns the budget used.
    fn serve(&mut self, number: u64, mail: &mut Mail) -> u64 {
        let Some(destination) = self.destinations.get_mut(&number) else { return 0 };
        let now = self.now;
        let mut budget =
            destination.fire_timers(now.unix, DESTINATION_BUDGET / 2) + DESTINATION_BUDGET / 2;
        let mut set_alarm = |wake_at: &mut Option<u64>, at: u64, slot| {
            if wake_at.is_none_or(|set| at < set) {
                *wake_at = Some(at);
                self.alarms.push(Reverse((at, number, slot)));
            }
        };
        let mut served = 0;
        while budget > 0
            && let Some(slot) = destination.queued.pop_front()
        {
            let (backlog, mut turn) = destination.work_on(slot, &self.storage, now, budget);
            if let Some(at) = backlog.dispatch(&mut turn, mail) {
                set_alarm(&mut backlog.wake_at, at, Some(slot));
            }
            (budget, served) = (turn.budget, served + 1);
            if backlog.is_leaving() {
                self.leaving.insert((number, backlog.subscription_id()));
            }
            list_if_unlogged(
                backlog,
                self.id,
                number,
                &mut self.unlogged,
                &mut self.unlogged_since,
                now.mono,
            );
            backlog.queued = budget == 0;
            if backlog.queued {
                destination.queued.push_back(slot);
            }
        }
        let mut unfinished = !destination.queued.is_empty();
        if !destination.lookups.is_empty() {
            let Destination { index, policy, lookups, backlogs, .. } = &mut **destination;
            let mut turn = Turn {
                storage: &self.storage,
                index,
                policy,
                paused: false,
                now,
                budget: DESTINATION_BUDGET,
            };
            lookups.extend(&backlogs[0].live, &mut self.lookup_room, &mut turn);
            unfinished |= turn.budget == 0;
        }
        if let Some(due) = destination.next_timer() {
            set_alarm(
                &mut destination.wake_at,
                now.mono + due.saturating_sub(now.unix).min(TIMER_CHECK_MS),
                None,
            );
        }
        if destination.has_limit() {
            destination.apply_limit(&self.storage);
        }
        destination.index.read_ahead(&mut self.storage.log);
        // Finding the oldest live message means visiting every backlog, which has to be worth it.
        destination.untrimmed += served + 1;
        if destination.untrimmed > destination.backlogs.len() {
            destination.untrimmed = 0;
            destination.trim(&mut self.storage);
        }
        self.upkeep.changed |= served > 0;
        destination.listed = unfinished || !destination.queued.is_empty();
        if destination.listed {
            self.touched.push_back(number);
        }
        DESTINATION_BUDGET - budget + 1
    }

    fn list_unlogged(&mut self, number: u64) {
        let Some(destination) = self.destinations.get_mut(&number) else { return };
        for &slot in &destination.queued {
            list_if_unlogged(
                &mut destination.backlogs[slot],
                self.id,
                number,
                &mut self.unlogged,
                &mut self.unlogged_since,
                self.now.mono,
            );
        }
    }

    /// Notes in the log what has been removed or has failed since the last time.
    fn log_settlements(&mut self) {
        for id in self.unlogged.drain(..) {
            let BacklogId { destination, subscription, .. } = id;
            let Some(owner) = self.destinations.get_mut(&destination) else { continue };
            let Some(slot) = owner.slot(subscription) else { continue };
            let (durable, backlog) = (0..owner.durable_until, &mut owner.backlogs[slot]);
            backlog.listed = false;
            let acks: Vec<_> = backlog.unlogged_acks.ranges(durable.clone()).collect();
            backlog.unlogged_acks.remove(ALL);
            let failed = backlog
                .rare
                .as_mut()
                .map(|rare| std::mem::take(&mut rare.unlogged_failures))
                .unwrap_or_default();
            let counts: Vec<_> = failed
                .ranges(durable)
                .flat_map(|seqs| backlog.by_failures(seqs))
                .filter(|count| count.1 > 0)
                .collect();
            let acks = acks.chunks(RANGES_PER_NOTE).map(|seqs| Note::Acknowledge {
                destination,
                subscription,
                seqs: seqs.into(),
            });
            let failures = counts.chunks(RANGES_PER_NOTE).map(|counts| Note::Failures {
                destination,
                subscription,
                counts: counts.into(),
            });
            for note in acks.chain(failures) {
                self.acks_mark = self.storage.log.note(&note, self.now.mono);
            }
        }
    }

    fn note(&mut self, note: &Note) -> Mark {
        self.storage.log.note(note, self.now.mono)
    }

    fn after(&mut self, mark: Mark, waiter: Waiter, mail: &mut Mail) {
        match waiter {
            Waiter::Reply(Reply::Nobody, None) => {}
            waiter if mark <= self.storage.log.synced() => waiter.finish(mail),
            waiter => self.waiters.push((mark, waiter)),
        }
    }

    fn touch(&mut self, number: u64) {
        if self
            .destinations
            .get_mut(&number)
            .is_some_and(|destination| !std::mem::replace(&mut destination.listed, true))
        {
            self.touched.push_back(number);
        }
    }

    /// Gives a destination and all of its backlogs a turn.
    fn touch_all(&mut self, number: u64) {
        let slots: Vec<_> =
            self.destinations[&number].backlogs.iter().map(|(slot, _)| slot).collect();
        slots.into_iter().for_each(|slot| _ = self.work_on_slot(number, slot));
        self.touch(number);
    }

    /// A backlog, which will get a turn after whatever the caller does to it.
    fn work_on(&mut self, id: BacklogId) -> Option<(&mut Backlog, Turn<'_>)> {
        let slot = self.destinations.get(&id.destination)?.slot(id.subscription)?;
        Some(self.work_on_slot(id.destination, slot))
    }

    fn work_on_slot(&mut self, number: u64, slot: usize) -> (&mut Backlog, Turn<'_>) {
        let destination =
            self.destinations.get_mut(&number).expect("a backlog's destination exists");
        if !std::mem::replace(&mut destination.listed, true) {
            self.touched.push_back(number);
        }
        destination.work_on(slot, &self.storage, self.now, 0)
    }

    fn consumer(&mut self, id: ConsumerId) -> Option<&mut Consumer> {
        let &(number, backlog, slot) = self.consumers.get(&id)?;
        Some(&mut self.work_on_slot(number, backlog).0.consumers[slot])
    }
}

impl Waiter {
    fn finish(self, mail: &mut Mail) {
        match self {
            Self::Reply(reply, _) => mail.reply(reply, Ok(())),
            Self::Event(event) => mail.event(event),
        }
    }
}

fn list_if_unlogged(
    backlog: &mut Backlog,
    store: StoreId,
    destination: u64,
    list: &mut Vec<BacklogId>,
    since: &mut u64,
    now: u64,
) {
    if !backlog.listed && backlog.has_unlogged() {
        backlog.listed = true;
        if list.is_empty() {
            *since = now;
        }
        list.push(BacklogId { store, destination, subscription: backlog.subscription_id() });
    }
}
