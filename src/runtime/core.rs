//! One pinned thread: it feeds its shard, gives it turns, and carries out what the shard asks for.

use std::cell::{Cell, RefCell};
use std::net::Shutdown;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use tokio::sync::{Notify, mpsc};
use tokio::task::spawn_local;

use super::driver::Driver;
use super::socket::{self, Arrival, Socket};
use super::{Broker, stop};
use crate::broker::mail::Letter;
use crate::broker::{ConnectionId, Shard, StoreId};
use crate::log::Write;

/// What other threads hand to a core. Credit bounds how much of it can be under way.
pub enum Inbound {
    Letters(Vec<Letter>),
    Arrival(Box<Arrival>),
}

pub(super) struct Core<D: Driver> {
    pub shard: RefCell<Shard>,
    pub sockets: RefCell<HashMap<ConnectionId, Rc<Socket<D>>>>,
    /// Asks for a turn.
    pub wake: Notify,
    pub broker: Arc<Broker>,
    /// By store.
    files: Vec<Cell<D::LogFile>>,
}

pub(super) async fn run<D: Driver>(
    broker: Arc<Broker>,
    shard: Shard,
    mut inbox: mpsc::UnboundedReceiver<Inbound>,
) {
    let files = (0..broker.shared.stores()).map(|_| Cell::default()).collect();
    let core = Rc::new(Core::<D> {
        shard: RefCell::new(shard),
        sockets: RefCell::default(),
        wake: Notify::new(),
        broker,
        files,
    });
    let clock = &core.broker.clock;
    let (mut inbound, mut changed) = (Vec::new(), Vec::new());
    let mut timer = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
    let mut timer_at = None;
    loop {
        let now = clock.now();
        let due = {
            let mut shard = core.shard.borrow_mut();
            shard.set_time(now);
            for item in inbound.drain(..) {
                match item {
                    Inbound::Letters(mut letters) => shard.read(&mut letters),
                    Inbound::Arrival(arrival) => {
                        _ = spawn_local(socket::serve(core.clone(), *arrival))
                    }
                }
            }
            let due = shard.turn();
            core.carry_out(&mut shard, &mut changed);
            due
        };
        if due.is_some_and(|due| due <= now.mono) || !inbox.is_empty() {
            D::give_way().await;
            inbound.extend(std::iter::from_fn(|| inbox.try_recv().ok()).take(1024));
            continue;
        }
        // A timer that is too early costs an idle turn. Setting one on every turn would cost more.
        if let Some(due) = due.filter(|&due| timer_at.is_none_or(|at| due < at)) {
            timer.as_mut().reset(clock.instant(due).into());
            timer_at = Some(due);
        }
        tokio::select! {
            biased;
            _ = inbox.recv_many(&mut inbound, 1024) => {}
            () = core.wake.notified() => {}
            () = &mut timer, if timer_at.is_some() => timer_at = None,
        }
    }
}

impl<D: Driver> Core<D> {
    /// Gives the shard some input. It gets a turn once the tasks that are ready have run.
    pub fn with_shard<R>(&self, act: impl FnOnce(&mut Shard) -> R) -> R {
        let mut shard = self.shard.borrow_mut();
        shard.set_time(self.broker.clock.now());
        self.wake.notify_one();
        act(&mut shard)
    }

    fn carry_out(self: &Rc<Self>, shard: &mut Shard, changed: &mut Vec<ConnectionId>) {
        let (broker, own) = (&self.broker, shard.core());
        while let Some((store, write)) = shard.take_write() {
            spawn_local(self.clone().write(store, write));
        }
        for other in (0..broker.cores()).filter(|&other| other != own) {
            let letters = shard.letters_for(other);
            if !letters.is_empty() {
                broker.post(other, Inbound::Letters(std::mem::take(letters)));
            }
        }
        shard.take_changed(changed);
        let sockets = self.sockets.borrow();
        for id in changed.drain(..) {
            let Some(socket) = sockets.get(&id) else { continue };
            if shard.is_abandoned(id) {
                D::shut_down(&socket.io, Shutdown::Both);
            }
            if shard.has_output(id) || shard.is_finished(id) || shard.moving_to(id).is_some() {
                socket.may_write.notify_one();
            }
            if socket.is_unread.get() {
                socket.may_read.notify_one();
            }
        }
        while let Some((store, job)) = shard.take_job() {
            let broker = broker.clone();
            self.broker.pool.spawn_blocking(move || {
                let disk = &broker.disks[store];
                let (done, dir) = (job.run(&**disk), disk.path(""));
                broker.tell(own, move |shard| {
                    shard.job_done(store, done).unwrap_or_else(|error| {
                        stop(format_args!("cannot update {}: {error}", dir.display()))
                    });
                });
            });
        }
        while let Some(login) = shard.take_login() {
            broker.pool.spawn(broker.clone().check_login(login));
        }
    }

    /// Writes a log's batches for as long as one is ready when the last is synced.
    async fn write(self: Rc<Self>, store: StoreId, first: Write) {
        let (disk, mut file) = (&self.broker.disks[store], self.files[store].take());
        let (mut next, mut follows_one) = (Some(first), false);
        while let Some(write) = next {
            let started = std::time::Instant::now();
            // The disk is the slowest part, so it gets this batch before the shard acts on the last.
            let announce = async {
                if follows_one {
                    D::give_way().await;
                    self.wake.notify_one();
                }
            };
            let (written, ()) =
                tokio::join!(biased; D::write(&mut file, disk, write, &self.broker.pool), announce);
            if let Err(error) = written {
                // What a failed sync left on the disk is unknown, and a second try could succeed without writing it.
                stop(format_args!(
                    "cannot write to the log in {}: {error}",
                    disk.path("").display()
                ));
            }
            self.broker.sync_times[store].record(started.elapsed());
            let mut shard = self.shard.borrow_mut();
            shard.write_done(store);
            (next, follows_one) = (shard.take_write_of(store), true);
        }
        self.files[store].set(file);
        self.wake.notify_one();
    }
}
