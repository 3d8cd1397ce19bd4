//! One run of the broker's process: it drives the shards as `src/runtime` does, in virtual time.
//!
//! Like the real driver, it gives a shard a turn only after input or when one is due, and looks at
//! a socket only when the shard says that it has changed. A missed wake-up is a hang here too.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use postino::broker::mail::Letter;
use postino::broker::{self, ConnectionId, Now, Options, Peer, Rules, Shard, StoreId};
use postino::log::{Disk, Done, Job, RecoveryError, Write, segment_name};

use crate::clock::{Clock, Event, MS, Slow, Time, trace};
use crate::disk::{Drive, Trouble};

/// Turns in a row that had no input, and asked for another at once.
const SPINS_MAX: u32 = 1000;

pub struct Machine {
    started: Time,
    cores: Vec<Core>,
    disks: Vec<Arc<dyn Disk>>,
    tasks: BTreeMap<usize, (StoreId, Task)>,
    next_task: usize,
    /// By client.
    pub sockets: BTreeMap<usize, Socket>,
}

struct Core {
    shard: Shard,
    turn_at: Option<Time>,
    spins: u32,
    /// By the core that they go to.
    letters: Vec<VecDeque<Vec<Letter>>>,
}

enum Task {
    Write(Write),
    Job(Job),
    Written,
    Done(Done),
}

pub struct Socket {
    core: usize,
    id: ConnectionId,
    input: VecDeque<u8>,
    /// Still points into the broker's memory, as a send that the kernel has not finished does.
    output: VecDeque<Bytes>,
    reading: bool,
    writing: bool,
    /// Whether the client has gone. What is left of the input may still arrive.
    hung_up: bool,
    input_ended: bool,
    /// The client reads nothing before this.
    pub stalled_until: Time,
}

impl Machine {
    pub fn boot(
        drive: &Drive,
        logs: usize,
        options: Options,
        rules: Rules,
        clock: &mut Clock,
    ) -> Result<Self, RecoveryError> {
        let disks: Vec<_> = (0..logs).map(|log| drive.disk(log)).collect();
        let (count, now) = (options.cores, Now { mono: 0, unix: clock.unix_ms() });
        let shards = broker::open(disks.iter().cloned().zip(1..).collect(), options, rules, now)?;
        let letters = || (0..count).map(|_| VecDeque::new()).collect();
        let core = |shard| Core { shard, turn_at: None, spins: 0, letters: letters() };
        let mut machine = Self {
            started: clock.now,
            cores: shards.into_iter().map(core).collect(),
            disks,
            tasks: BTreeMap::new(),
            next_task: 0,
            sockets: BTreeMap::new(),
        };
        (0..count).for_each(|core| _ = machine.input(core, clock));
        Ok(machine)
    }

    fn shard(&mut self, core: usize, clock: &Clock) -> &mut Shard {
        let shard = &mut self.cores[core].shard;
        shard.set_time(Now { mono: (clock.now - self.started) / MS, unix: clock.unix_ms() });
        shard
    }

    /// A shard, which gets a turn soon after whatever the caller gives it.
    fn input(&mut self, core: usize, clock: &mut Clock) -> &mut Shard {
        self.cores[core].spins = 0;
        self.wake(core, clock.after(Slow::Turn), clock);
        self.shard(core, clock)
    }

    fn wake(&mut self, core: usize, time: Time, clock: &mut Clock) {
        if self.cores[core].turn_at.is_none_or(|set| time < set) {
            self.cores[core].turn_at = Some(time);
            clock.at(time, Event::Turn { core });
        }
    }

    pub fn turn(&mut self, core: usize, clock: &mut Clock) {
        if self.cores[core].turn_at.take_if(|time| *time == clock.now).is_none() {
            return;
        }
        if let Some(due) = self.shard(core, clock).turn().map(|due| self.started + due * MS) {
            let spins = &mut self.cores[core].spins;
            *spins = if due <= clock.now { *spins + 1 } else { 0 };
            assert!(*spins < SPINS_MAX, "core {core} spins");
            self.wake(core, due.max(clock.now + 1), clock);
        }
        while let Some((store, write)) = self.cores[core].shard.take_write() {
            self.start(store, Task::Write(write), Slow::Write, clock);
        }
        while let Some((store, job)) = self.cores[core].shard.take_job() {
            self.start(store, Task::Job(job), Slow::Job, clock);
        }
        let Core { shard, letters, .. } = &mut self.cores[core];
        for (to, queue) in letters.iter_mut().enumerate().filter(|(to, _)| *to != core) {
            if !shard.letters_for(to).is_empty() {
                queue.push_back(std::mem::take(shard.letters_for(to)));
                clock.soon(Slow::Letter, Event::Letters { from: core, to });
            }
        }
        let mut changed = Vec::new();
        shard.take_changed(&mut changed);
        for (&client, socket) in self.sockets.iter_mut().filter(|it| changed.contains(&it.1.id)) {
            if shard.has_output(socket.id)
                || shard.is_finished(socket.id)
                || shard.moving_to(socket.id).is_some()
            {
                socket.write_soon(client, clock);
            }
            socket.read_soon(client, clock);
        }
    }

    pub fn deliver_letters(&mut self, from: usize, to: usize, clock: &mut Clock) {
        let mut letters =
            self.cores[from].letters[to].pop_front().expect("an event for each batch");
        self.input(to, clock).read(&mut letters);
    }

    fn start(&mut self, store: StoreId, task: Task, slow: Slow, clock: &mut Clock) {
        self.next_task += 1;
        self.tasks.insert(self.next_task, (store, task));
        clock.soon(slow, Event::Disk { task: self.next_task });
    }

    /// Takes a write or job one stage on. An error stops the process.
    pub fn advance(&mut self, task: usize, clock: &mut Clock) -> io::Result<()> {
        let (store, task) = self.tasks.remove(&task).expect("an event for each task");
        let (disk, core) = (&*self.disks[store], store % self.cores.len());
        match task {
            Task::Write(Write { segment, offset, pieces }) => {
                let bytes: usize = pieces.iter().map(Bytes::len).sum();
                trace!(clock, "log {store}: writes {bytes} bytes at {segment}:{offset}");
                disk.write(&segment_name(segment), offset, &pieces)?;
                self.start(store, Task::Written, Slow::Letter, clock);
            }
            Task::Job(job) => {
                trace!(clock, "log {store}: {}", describe(&job));
                let done = job.run(disk);
                self.start(store, Task::Done(done), Slow::Letter, clock);
            }
            Task::Written => {
                let shard = self.input(core, clock);
                shard.write_done(store);
                if let Some(next) = shard.take_write_of(store) {
                    self.start(store, Task::Write(next), Slow::Write, clock);
                }
            }
            Task::Done(done) => self.input(core, clock).job_done(store, done)?,
        }
        Ok(())
    }

    /// Ends the process, with each write and job that is under way at any of its steps.
    pub fn kill(mut self, drive: &Drive, clock: &mut Clock) {
        while let Some((_, (store, task))) = self.tasks.pop_first() {
            let mut volume = drive.volume();
            (volume.trouble, volume.fuse) = (None, Some((clock.rng.u32(..6), Trouble::Stop)));
            drop(volume);
            if matches!(task, Task::Write(_) | Task::Job(_)) {
                self.tasks.insert(0, (store, task));
                let _ = self.advance(0, clock);
            }
        }
        clock.cancel_all();
    }

    /// One round of a clean stop. Returns whether every core is done.
    pub fn wind_down(&mut self, clock: &mut Clock) -> bool {
        let done = (0..self.cores.len()).filter(|&core| self.input(core, clock).wind_down());
        done.count() == self.cores.len() && !self.has_letters()
    }

    fn has_letters(&self) -> bool {
        self.cores.iter().flat_map(|core| &core.letters).any(|queue| !queue.is_empty())
    }

    /// Whether nothing is under way and no turn is asked for.
    pub fn is_idle(&self) -> bool {
        self.tasks.is_empty()
            && !self.has_letters()
            && self.cores.iter().all(|core| core.turn_at.is_none())
    }
}

fn describe(job: &Job) -> String {
    match job {
        Job::Allocate { id, length } => format!("allocates {length} bytes for segment {id}"),
        Job::Reuse { from, to, .. } => format!("reuses segment {from} as {to}"),
        Job::Remove { id, .. } => format!("removes segment {id}"),
        Job::Checkpoint { generation, .. } => format!("writes checkpoint {generation}"),
        _ => "reads ahead".into(),
    }
}

/// The network.
impl Machine {
    pub fn connect(&mut self, client: usize, clock: &mut Clock) {
        let core = clock.rng.usize(..self.cores.len());
        let peer =
            Peer { address: Some(([127, 0, 0, 1], 1).into()), can_move: true, ..Peer::default() };
        trace!(clock, "client {client}: connects to core {core}");
        let socket = Socket {
            core,
            id: self.input(core, clock).connect(peer),
            input: VecDeque::new(),
            output: VecDeque::new(),
            reading: false,
            writing: false,
            hung_up: false,
            input_ended: false,
            stalled_until: 0,
        };
        self.sockets.insert(client, socket);
    }

    pub fn send(&mut self, client: usize, slices: Vec<Bytes>, clock: &mut Clock) {
        let Some(socket) = self.sockets.get_mut(&client) else { return };
        slices.iter().for_each(|slice| socket.input.extend(&slice[..]));
        socket.read_soon(client, clock);
    }

    /// The client goes away, and any part of what it sent last is lost.
    pub fn hang_up(&mut self, client: usize, clock: &mut Clock) {
        let Some(socket) = self.sockets.get_mut(&client) else { return };
        socket.input.truncate(clock.rng.usize(..=socket.input.len() * 2));
        (socket.hung_up, socket.stalled_until) = (true, 0);
        socket.read_soon(client, clock);
    }

    /// One read by the broker.
    pub fn read(&mut self, client: usize, clock: &mut Clock) {
        let Some(socket) = self.sockets.get_mut(&client) else { return };
        let (core, id) = (socket.core, socket.id);
        socket.reading = false;
        if !self.cores[core].shard.wants_input(id) {
            return;
        }
        if !socket.input.is_empty() {
            let length = portion(socket.input.len(), clock);
            let bytes = socket.input.make_contiguous()[..length].to_vec();
            socket.input.drain(..length);
            socket.read_soon(client, clock);
            self.input(core, clock).receive(id, &bytes);
        } else if socket.hung_up && !std::mem::replace(&mut socket.input_ended, true) {
            self.input(core, clock).end_of_input(id);
        }
    }

    /// One send by the broker, into `arrived`. Returns false if it dropped the socket instead.
    pub fn write(&mut self, client: usize, arrived: &mut Vec<u8>, clock: &mut Clock) -> bool {
        let Some(socket) = self.sockets.get_mut(&client) else { return true };
        let (core, id, shard) = (socket.core, socket.id, &mut self.cores[socket.core].shard);
        socket.writing = false;
        let mut slices = Vec::new();
        let held_back = socket.output.is_empty() && shard.take_output(id, &mut slices);
        socket.output.extend(slices);
        let waiting = socket.output.iter().map(Bytes::len).sum();
        if let Some(to) = shard.moving_to(id).filter(|_| waiting == 0) {
            // The real driver leaves it where it is if the other core is crowded.
            let to = if clock.rng.bool() { to } else { core };
            trace!(clock, "client {client}: moves to core {to}");
            let traveller = shard.release(id);
            let id = self.input(to, clock).adopt(traveller);
            self.sockets.entry(client).and_modify(|socket| (socket.core, socket.id) = (to, id));
            return true;
        }
        let over = if waiting > 0 { socket.hung_up } else { shard.is_finished(id) };
        if over || shard.is_abandoned(id) {
            self.sockets.remove(&client);
            self.input(core, clock).disconnect(id);
            return false;
        }
        if waiting > 0 {
            socket.write_soon(client, clock);
        }
        let mut left = if socket.stalled_until > clock.now { 0 } else { portion(waiting, clock) };
        while let Some(slice) = socket.output.front_mut().filter(|_| left > 0) {
            let length = left.min(slice.len());
            arrived.extend_from_slice(&slice[..length]);
            slice.advance(length);
            left -= length;
            if slice.is_empty() {
                socket.output.pop_front();
            }
        }
        if held_back {
            self.input(core, clock);
        }
        true
    }

    /// Whether the broker has read all that the client sent, and whether also the reverse holds.
    pub fn caught_up(&self, client: usize) -> (bool, bool) {
        let Some(socket) = self.sockets.get(&client) else { return (false, false) };
        let unsent = self.cores[socket.core].shard.has_output(socket.id);
        (socket.input.is_empty(), socket.input.is_empty() && socket.output.is_empty() && !unsent)
    }
}

impl Socket {
    fn read_soon(&mut self, client: usize, clock: &mut Clock) {
        let waiting = !self.input.is_empty() || self.hung_up && !self.input_ended;
        if waiting && !std::mem::replace(&mut self.reading, true) {
            clock.soon(Slow::Network, Event::ToBroker { client });
        }
    }

    fn write_soon(&mut self, client: usize, clock: &mut Clock) {
        if !std::mem::replace(&mut self.writing, true) {
            let time = clock.after(Slow::Network);
            // A stalled send has already taken its bytes from the shard.
            let stall = if self.output.is_empty() { 0 } else { self.stalled_until };
            clock.at(time.max(stall), Event::ToClient { client });
        }
    }
}

/// How much of `length` bytes one call moves.
fn portion(length: usize, clock: &mut Clock) -> usize {
    match clock.rng.u32(..8) {
        0 => clock.rng.usize(1..=12).min(length),
        1 | 2 => clock.rng.usize(..=length).max(1).min(length),
        _ => length,
    }
}
