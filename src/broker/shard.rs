//! One core's share of the broker, as a state machine.
//!
//! Bytes, letters from other cores, disk results and the time go in. After [`Shard::turn`], bytes to
//! send, letters, writes, jobs and logins to check come out. The drivers for io_uring, epoll and the
//! simulator all use just this.

mod inspect;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashMap;

use super::connection::{Connection, Context, Login, Peer};
use super::mail::{Command, Event, Letter, Mail, Reply};
use super::prefetch::GROUP;
use super::store::{self, Store};
use super::{ConnectionId, Now, Options, Refusal, Rules, Shared, StoreId};
use crate::amqp::condition;
use crate::config::User;
use crate::log::{Disk, Done, Job, RecoveryError, Write};

/// How often one turn lets this core's connections and stores answer each other.
const ROUNDS_MAX: usize = 4;

/// Recovers the logs, each given as its directory and secret, and returns a shard per core.
/// There must be at least as many logs as cores.
pub fn open(
    logs: Vec<(Arc<dyn Disk>, u64)>,
    options: Options,
    rules: Rules,
    now: Now,
) -> Result<Vec<Shard>, RecoveryError> {
    let cores = options.cores;
    let (shared, stores) = store::open(logs, options, rules, now)?;
    let mut shards: Vec<_> = (0..cores).map(|core| Shard::new(core, shared.clone(), now)).collect();
    stores.into_iter().for_each(|store| shards[store.id() % cores].stores.push(store));
    shards.iter_mut().for_each(Shard::reload);
    Ok(shards)
}

pub struct Shard {
    context: Context,
    stores: Vec<Store>,
    connections: HashMap<ConnectionId, Box<Connection>>,
    next_connection: u64,
    /// When connections next need the time.
    alarms: BinaryHeap<Reverse<(u64, ConnectionId)>>,
    /// Connections that have had a letter or input in this turn.
    active: Vec<ConnectionId>,
    /// Connections that the driver should look at.
    changed: Vec<ConnectionId>,
    /// This core's own letters, while they are being read.
    inbox: Vec<Letter>,
}

/// A connection between two cores.
pub struct Traveller(Box<Connection>);

impl Shard {
    fn new(core: usize, shared: Arc<Shared>, now: Now) -> Self {
        Self {
            context: Context::new(core, shared, now),
            stores: Vec::new(),
            connections: HashMap::new(),
            next_connection: 0,
            alarms: BinaryHeap::new(),
            active: Vec::new(),
            changed: Vec::new(),
            inbox: Vec::new(),
        }
    }

    pub fn core(&self) -> usize {
        self.context.core
    }

    pub fn shared(&self) -> &Arc<Shared> {
        &self.context.shared
    }

    /// This core's stores, and the mail that they write to.
    pub fn stores(&mut self) -> (&mut [Store], &mut Mail) {
        (&mut self.stores, &mut self.context.mail)
    }

    fn store(&mut self, id: StoreId) -> (&mut Store, &mut Mail) {
        (&mut self.stores[id / self.context.shared.options.cores], &mut self.context.mail)
    }

    pub fn set_time(&mut self, now: Now) {
        self.context.now = now;
        self.stores.iter_mut().for_each(|store| store.set_time(now));
    }

    /// Does all that the input since the last turn calls for, as far as one slice of time allows.
    /// Returns when the next turn is due, which may be now.
    pub fn turn(&mut self) -> Option<u64> {
        let (core, now) = (self.core(), self.context.now.mono);
        while let Some(&Reverse((at, id))) = self.alarms.peek().filter(|alarm| alarm.0.0 <= now) {
            self.alarms.pop();
            self.with_connection(id, |connection, context| connection.ring(at, context));
        }
        let mut due = None;
        for _ in 0..ROUNDS_MAX {
            self.read_own_letters();
            due =
                self.stores.iter_mut().filter_map(|store| store.turn(&mut self.context.mail)).min();
            if self.context.mail.for_core(core).is_empty() {
                break;
            }
            // What the stores said may be all there is to do, and then they need no further turn.
            if !self.read_own_letters() {
                break;
            }
            due = Some(now);
        }
        due.into_iter().chain(self.alarms.peek().map(|alarm| alarm.0.0)).min()
    }

    /// Returns whether any of them was for a store.
    fn read_own_letters(&mut self) -> bool {
        let mut for_stores = false;
        loop {
            self.flush_connections();
            let mut letters = std::mem::take(&mut self.inbox);
            std::mem::swap(&mut letters, self.context.mail.for_core(self.context.core));
            let done = letters.is_empty();
            for_stores |= letters.iter().any(|letter| !matches!(letter, Letter::Frontend(_)));
            self.read(&mut letters);
            self.inbox = letters;
            if done {
                return for_stores;
            }
        }
    }

    fn flush_connections(&mut self) {
        for id in self.active.drain(..) {
            let Some(connection) = self.connections.get_mut(&id) else { continue };
            connection.active = false;
            if let Some(at) = connection.flush(&mut self.context) {
                self.alarms.push(Reverse((at, id)));
            }
            self.changed.push(id);
        }
    }

    /// Takes all of `letters`, which are from one core.
    pub fn read(&mut self, letters: &mut Vec<Letter>) {
        let mut letters = letters.drain(..);
        while letters.len() > 0 {
            let group = letters.as_slice().first_chunk::<GROUP>();
            group.into_iter().flatten().for_each(|letter| self.prefetch_for(letter));
            letters.by_ref().take(GROUP).for_each(|letter| self.read_one(letter));
        }
    }

    fn prefetch_for(&mut self, letter: &Letter) {
        match *letter {
            Letter::Store(
                store,
                Command::Settle { consumer, .. } | Command::Grant(consumer, _),
            ) => self.store(store).0.prefetch(consumer),
            Letter::Frontend(Event::Deliver(consumer, _)) => {
                self.connections.get(&consumer.connection).inspect(|it| it.prefetch(consumer));
            }
            _ => {}
        }
    }

    fn read_one(&mut self, letter: Letter) {
        match letter {
            Letter::Store(store, command) => {
                let (store, mail) = self.store(store);
                store.handle(command, mail);
            }
            Letter::Frontend(event) => self
                .with_connection(event.connection(), |connection, context| {
                    connection.on_event(event, context)
                }),
            Letter::Call(call) => call(self),
        }
    }

    /// The letters for another core. Post them after each turn.
    pub fn letters_for(&mut self, core: usize) -> &mut Vec<Letter> {
        self.context.mail.for_core(core)
    }

    /// Takes up the rules now in force, and creates the destinations that they name.
    pub fn reload(&mut self) {
        let old = std::mem::replace(&mut self.context.rules, self.context.shared.rules());
        if !Arc::ptr_eq(&old.config, &self.context.rules.config) {
            self.stores.iter_mut().for_each(Store::reload);
        }
        for id in self.connection_ids() {
            self.with_connection(id, Connection::reload);
        }
        for address in self.context.rules.config.declared().filter(|_| self.context.core == 0) {
            match self.context.shared.place(&address, 0) {
                Ok(place) => {
                    self.context.mail.command(place.store, Command::Declare(place, Reply::Nobody))
                }
                Err(refusal) => {
                    tracing::warn!("cannot create {:?}: {refusal}", address.to_string())
                }
            }
        }
    }

    /// Closes every connection for a clean stop. Returns whether all is said and synced; call it until it is.
    pub fn wind_down(&mut self) -> bool {
        for id in self.connection_ids() {
            self.close(id, "the broker is stopping");
        }
        let said = self.connections.values().all(|connection| connection.is_quiet());
        self.stores.iter_mut().fold(said, |done, store| store.wind_down() & done)
    }
}

/// The disk.
impl Shard {
    /// A batch to write and sync. A failure must stop the process.
    pub fn take_write(&mut self) -> Option<(StoreId, Write)> {
        self.stores.iter_mut().find_map(|store| Some((store.id(), store.log().take_write()?)))
    }

    /// After [`Self::write_done`], the store's next batch need not wait for the turn that is then due.
    pub fn take_write_of(&mut self, store: StoreId) -> Option<Write> {
        self.store(store).0.log().take_write()
    }

    pub fn write_done(&mut self, store: StoreId) {
        self.store(store).0.write_done();
    }

    pub fn take_job(&mut self) -> Option<(StoreId, Job)> {
        self.stores.iter_mut().find_map(|store| Some((store.id(), store.log().take_job()?)))
    }

    /// An error must stop the process.
    pub fn job_done(&mut self, store: StoreId, done: Done) -> io::Result<()> {
        let now = self.context.now.mono;
        self.store(store).0.log().job_done(done, now)
    }
}

/// Connections.
impl Shard {
    pub fn connect(&mut self, peer: Peer) -> ConnectionId {
        let id = self.next_id();
        self.connections.insert(id, Box::new(Connection::new(id, peer, &self.context)));
        self.with_connection(id, |_, _| {});
        id
    }

    /// The core that a connection is better off on. It takes no input until it has been given to
    /// [`Self::release`] and then to [`Self::adopt`], on that core or any other.
    pub fn moving_to(&self, id: ConnectionId) -> Option<usize> {
        self.connections.get(&id)?.moving_to(&self.context)
    }

    /// Takes out a connection that is moving, with any output that has not been taken.
    pub fn release(&mut self, id: ConnectionId) -> Traveller {
        Traveller(self.connections.remove(&id).expect("it is moving"))
    }

    pub fn adopt(&mut self, Traveller(mut connection): Traveller) -> ConnectionId {
        let id = self.next_id();
        connection.active = false;
        self.connections.insert(id, connection);
        self.with_connection(id, |connection, context| connection.arrive(id, context));
        id
    }

    fn next_id(&mut self) -> ConnectionId {
        self.next_connection += 1;
        ConnectionId::new(self.core(), self.next_connection)
    }

    /// Takes all of `bytes`.
    pub fn receive(&mut self, id: ConnectionId, bytes: &[u8]) {
        self.with_connection(id, |connection, context| connection.receive(bytes, context));
    }

    /// Whether to read from the socket. It is false only while a login is checked, while this
    /// connection is moving, or while its sends wait for the disk or its answers for the network.
    pub fn wants_input(&self, id: ConnectionId) -> bool {
        self.connections.get(&id).is_none_or(|connection| connection.wants_input(&self.context))
    }

    /// The peer will send no more.
    pub fn end_of_input(&mut self, id: ConnectionId) {
        self.with_connection(id, Connection::end_of_input);
    }

    /// Moves the bytes to send into `slices`, and says whether a turn could now bring more.
    /// Take more only when those are sent.
    pub fn take_output(&mut self, id: ConnectionId, slices: &mut Vec<Bytes>) -> bool {
        let held_back =
            self.connections.get_mut(&id).is_some_and(|connection| connection.take_output(slices));
        if held_back {
            self.with_connection(id, |_, _| {});
        }
        held_back
    }

    pub fn has_output(&self, id: ConnectionId) -> bool {
        self.connections.get(&id).is_some_and(|connection| connection.has_output())
    }

    /// Whether to drop the socket once the output is sent.
    pub fn is_finished(&self, id: ConnectionId) -> bool {
        self.connections.get(&id).is_none_or(|connection| connection.is_finished())
    }

    /// Whether to drop the socket now, even in the middle of a send.
    pub fn is_abandoned(&self, id: ConnectionId) -> bool {
        self.connections.get(&id).is_none_or(|connection| connection.is_abandoned())
    }

    /// The socket is gone.
    pub fn disconnect(&mut self, id: ConnectionId) {
        if let Some(connection) = self.connections.remove(&id) {
            connection.disconnect(&mut self.context);
        }
    }

    /// Closes a connection from the broker's side. Returns whether there is such a connection.
    pub fn close(&mut self, id: ConnectionId, why: &str) -> bool {
        self.with_connection(id, |connection, context| {
            connection.close(Refusal::new(condition::CONNECTION_FORCED, why), context)
        });
        self.connections.contains_key(&id)
    }

    /// Moves into `ids` the connections whose output, or whose answer to one of the questions above, may have changed.
    pub fn take_changed(&mut self, ids: &mut Vec<ConnectionId>) {
        ids.append(&mut self.changed);
    }

    /// A password to check off the shard. Answer with [`Self::login_done`].
    pub fn take_login(&mut self) -> Option<Login> {
        self.context.logins.pop_front()
    }

    pub fn login_done(&mut self, id: ConnectionId, user: Option<Arc<User>>) {
        self.with_connection(id, |connection, context| connection.login_done(user, context));
    }

    fn connection_ids(&self) -> Vec<ConnectionId> {
        let mut ids: Vec<_> = self.connections.keys().copied().collect();
        ids.sort_unstable();
        ids
    }

    fn with_connection(
        &mut self,
        id: ConnectionId,
        act: impl FnOnce(&mut Connection, &mut Context),
    ) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        act(connection, &mut self.context);
        if !std::mem::replace(&mut connection.active, true) {
            self.active.push(id);
        }
    }
}
