//! The broker, its disk and its clients, joined by one queue of events.

use std::collections::BTreeMap;

use fastrand::Rng;
use postino::broker::{Options, Rules};
use postino::log::RecoveryError;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::client::{Client, Own, Scene, Stage};
use crate::clock::{Clock, Event, MS, SECOND, Slow, Time, trace};
use crate::disk::{Drive, Trouble};
use crate::habits::{Action, Habits, random_filter, take_everything};
use crate::machine::Machine;
use crate::model::{Model, State};

/// Virtual time within which the broker must answer, or come to rest.
const PATIENCE: Time = 20 * SECOND;
const HEARTBEAT: Time = 10 * SECOND;

pub struct World {
    pub scene: Scene,
    pub habits: Habits,
    pub drive: Drive,
    pub rules: Rules,
    /// `None` while the broker is down.
    pub machine: Option<Machine>,
    pub logs: usize,
    /// By slot, those that are connected.
    pub clients: BTreeMap<usize, Client>,
    /// By slot, the connection whose socket the broker has.
    connections: BTreeMap<usize, usize>,
    /// How many more things clients will do of their own accord.
    actions: u32,
    /// Whether clients accept all that they get.
    pub greedy: bool,
    /// Of all that the broker has said, and when.
    pub digest: u64,
}

impl World {
    pub fn new(mut rng: Rng, rules: Rules, clients: usize, tracing: bool) -> Self {
        let mut model = Model::new();
        let mut backlog = || model.add_backlog("own".into(), Some(random_filter(&mut rng)), true);
        let own: Vec<_> =
            (0..clients).map(|_| Own { backlogs: [backlog(), backlog()], current: None }).collect();
        for Own { backlogs: [first, second], .. } in &own {
            while model.backlogs[*first].filter == model.backlogs[*second].filter {
                model.backlogs[*second].filter = Some(random_filter(&mut rng));
            }
        }
        let drive = Drive::new(rng.fork());
        let mut scene = Scene { clock: Clock::new(rng, tracing), model, own };
        Self {
            habits: Habits::new(&mut scene),
            scene,
            drive,
            rules,
            machine: None,
            logs: 0,
            clients: BTreeMap::new(),
            connections: BTreeMap::new(),
            actions: 0,
            greedy: false,
            digest: 0,
        }
    }

    /// Starts the broker, unless the disk's fuse stops it on the way.
    pub fn boot(&mut self, options: Options) {
        let clock = &mut self.scene.clock;
        trace!(clock, "starts with {options:?} on {:?}", self.drive.volume().listing());
        self.logs = self.logs.max(options.cores);
        self.habits.segment_bytes = options.segment_bytes as usize;
        let booted = Machine::boot(&self.drive, self.logs, options, self.rules.clone(), clock);
        let trouble = self.drive.volume().trouble;
        match (booted, trouble) {
            (Ok(machine), None | Some(Trouble::Error)) => self.machine = Some(machine),
            (Ok(_) | Err(RecoveryError::Io { .. }), Some(_)) => self.stop(),
            (Err(error), _) => panic!("the broker does not start: {error}"),
        }
    }

    /// Kills the broker. What is in the page cache stays there.
    pub fn stop(&mut self) {
        let Scene { clock, model, .. } = &mut self.scene;
        trace!(clock, "stops");
        if let Some(machine) = self.machine.take() {
            machine.kill(&self.drive, clock);
        }
        clock.cancel_all();
        std::mem::take(&mut self.clients).into_values().for_each(|client| client.vanish(model));
        self.connections.clear();
        model.restart();
        let mut volume = self.drive.volume();
        (volume.fuse, volume.trouble) = (None, None);
    }

    pub fn cut_power(&mut self) {
        self.stop();
        trace!(self.scene.clock, "loses power");
        self.drive.volume().cut_power();
    }

    /// Stops the broker as SIGTERM does, which keeps every acknowledgement that it has read.
    pub fn wind_down(&mut self) {
        let Scene { clock, model, .. } = &mut self.scene;
        trace!(clock, "winds down");
        std::mem::take(&mut self.clients).into_values().for_each(|client| client.vanish(model));
        let (deadline, mut quiet_rounds) = (clock.now + PATIENCE, 0);
        while quiet_rounds < 2 {
            let Some(machine) = &mut self.machine else { return };
            quiet_rounds =
                if machine.wind_down(&mut self.scene.clock) { quiet_rounds + 1 } else { 0 };
            assert!(self.scene.clock.now < deadline, "the broker does not wind down");
            self.run_for(2 * MS);
        }
        let (at, model) = (self.scene.model.tick(), &mut self.scene.model);
        for copy in model.sent.iter_mut().flat_map(|sent| &mut sent.copies) {
            if let State::Accepted { consumer, heard: true } = copy.state
                && model.consumers[consumer].run == model.run
            {
                copy.state = State::Consumed { at };
            }
        }
    }

    /// Lets clients do as they like for a number of actions, or until the broker is down.
    pub fn play(&mut self, actions: u32) {
        self.actions = actions;
        for client in 0..self.scene.own.len() {
            self.scene.clock.soon(Slow::Client, Event::Act { client });
        }
        while self.actions > 0 && self.machine.is_some() {
            self.step(Time::MAX);
        }
        self.actions = 0;
    }

    pub fn run_for(&mut self, time: Time) {
        let until = self.scene.clock.now + time;
        while self.step(until) {}
    }

    /// Runs until nothing is `missing`, or the broker is down. Returns what is missing after too long.
    pub fn wait(&mut self, missing: impl Fn(&Self) -> Option<String>) -> Result<(), String> {
        let deadline = self.scene.clock.now + PATIENCE;
        while self.machine.is_some()
            && let Some(what) = missing(self)
        {
            if !self.step(deadline) {
                return Err(what);
            }
            // Asking costs more than a step.
            self.run_for(MS);
        }
        Ok(())
    }

    /// Waits until every request has its answer.
    pub fn await_answers(&mut self) -> Result<(), String> {
        self.wait(|world| {
            let owed = world.clients.values().find_map(Client::owed);
            let lingering = world.connections.keys().find(|slot| !world.clients.contains_key(slot));
            owed.map(|owed| format!("no answer comes to {owed}"))
                .or_else(|| lingering.map(|slot| format!("the socket of client {slot} is kept")))
        })
    }

    /// Has a client do something, and sends what that makes it say.
    pub fn with<R>(&mut self, slot: usize, act: impl FnOnce(&mut Client, &mut Scene) -> R) -> R {
        let client = self.clients.get_mut(&slot).expect("the client is connected");
        let result = act(client, &mut self.scene);
        if self.greedy {
            take_everything(client, &mut self.scene);
        }
        let (machine, mut slices) = (self.machine.as_mut().expect("it is up"), Vec::new());
        client.engine.take_output(&mut slices);
        machine.send(slot, slices, &mut self.scene.clock);
        if let (true, quiet) = machine.caught_up(slot) {
            client.caught_up(quiet, &mut self.scene.model);
        }
        if client.stage == Stage::Closed {
            self.hang_up(slot);
        }
        result
    }

    pub fn connect(&mut self, slot: usize) {
        let (machine, clock) = (self.machine.as_mut().expect("it is up"), &mut self.scene.clock);
        machine.connect(slot, clock);
        clock.at(clock.now + HEARTBEAT, Event::Heartbeat { client: slot });
        let client = Client::new(slot, &mut self.scene);
        self.connections.insert(slot, client.connection);
        self.clients.insert(slot, client);
        self.with(slot, |_, _| {});
    }

    pub fn hang_up(&mut self, slot: usize) {
        trace!(self.scene.clock, "client {slot}: hangs up");
        self.machine.as_mut().expect("it is up").hang_up(slot, &mut self.scene.clock);
        self.clients.remove(&slot).expect("connected").vanish(&mut self.scene.model);
    }

    /// Handles the next event, if there is one by `until`.
    pub fn step(&mut self, until: Time) -> bool {
        let (Some(machine), clock) = (&mut self.machine, &mut self.scene.clock) else {
            return false;
        };
        let Some(event) = clock.next(until) else { return false };
        match event {
            Event::Turn { core } => machine.turn(core, clock),
            Event::Letters { from, to } => machine.deliver_letters(from, to, clock),
            Event::Disk { task } => {
                let result = machine.advance(task, clock);
                let trouble = self.drive.volume().trouble;
                assert!(result.is_ok() || trouble.is_some(), "the broker stops: {result:?}");
                if result.is_err() || trouble == Some(Trouble::Stop) {
                    self.stop();
                }
            }
            Event::ToBroker { client } => {
                machine.read(client, clock);
                self.on_bytes(client, &[]);
            }
            Event::ToClient { client } => {
                let mut bytes = Vec::new();
                if machine.write(client, &mut bytes, clock) {
                    self.digest = xxh3_64_with_seed(&bytes, self.digest ^ clock.now);
                    self.on_bytes(client, &bytes);
                } else {
                    self.on_socket_dropped(client);
                }
            }
            Event::Act { client } => self.act(client),
            Event::Heartbeat { client } if self.clients.contains_key(&client) => {
                clock.at(clock.now + HEARTBEAT, event);
                self.with(client, |client, scene| client.beat(&scene.clock));
            }
            Event::Heartbeat { .. } => {}
        }
        true
    }

    fn on_bytes(&mut self, slot: usize, bytes: &[u8]) {
        if self.clients.contains_key(&slot) {
            self.with(slot, |client, scene| client.receive(bytes, scene));
        }
    }

    fn on_socket_dropped(&mut self, slot: usize) {
        assert!(!self.clients.contains_key(&slot), "the broker drops client {slot}");
        let (connection, model) = (self.connections.remove(&slot), &mut self.scene.model);
        for consumer in 0..model.consumers.len() {
            if Some(model.consumers[consumer].connection) == connection {
                model.consumer_gone(consumer, &self.scene.clock);
            }
        }
    }

    fn act(&mut self, slot: usize) {
        let Some(left) = self.actions.checked_sub(1) else { return };
        let clock = &mut self.scene.clock;
        // Now and then a pause long enough for timers, quiet checkpoints and vouching.
        let pause = if clock.one_in(60) { clock.rng.u64(..1500 * MS) } else { 0 };
        let next = clock.after(Slow::Client) + pause;
        clock.at(next, Event::Act { client: slot });
        let Some(client) = self.clients.get_mut(&slot) else {
            let is_free = !self.connections.contains_key(&slot);
            // Waiting counts too, or a socket that is kept would make the round endless.
            if is_free || clock.one_in(8) {
                self.actions = left;
            }
            if is_free {
                self.connect(slot);
            }
            return;
        };
        if client.stage != Stage::Open && !clock.one_in(8) {
            return;
        }
        self.actions = left;
        match self.habits.act(client, &mut self.scene) {
            Action::Break => return self.hang_up(slot),
            // The broker is right to drop a client that keeps stalling after its close.
            Action::Stall if client.stage == Stage::Open => {
                let (clock, machine) =
                    (&mut self.scene.clock, self.machine.as_mut().expect("it is up"));
                let socket = machine.sockets.get_mut(&slot).expect("connected");
                socket.stalled_until = clock.now + clock.pick(&[10, 50, 200, 2000]) * MS;
            }
            _ => {}
        }
        self.with(slot, |_, _| {});
    }
}
