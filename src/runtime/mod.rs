//! Runs the shards on real threads, sockets and files: one pinned thread per core.
//!
//! All else (accepting, slow disk jobs, passwords, the operator's requests) runs on the caller's
//! Tokio runtime and its blocking pool, and reaches a core only through its inbox.

mod bridges;
mod core;
mod driver;
mod listen;
mod pace;
mod socket;
mod sync_times;
mod tls;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc, oneshot};

pub use self::bridges::{BridgeEntry, BridgeList, BridgeState, BridgeStatus};
use self::core::Inbound;
use self::driver::{Driver, Epoll, Uring};
use self::listen::Seats;
pub use self::listen::bind;
pub use self::sync_times::SyncTimes;
pub use self::tls::{Credentials, Session, Tls, TlsError};
use crate::auth::Authenticator;
use crate::broker::mail::Letter;
use crate::broker::{self, Login, Now, Options, Rules, Shard, Shared};
use crate::config::{Io, Settings};
use crate::log::{DataDir, Disk, RecoveryError};

/// Each check holds the hash's memory and a CPU.
const LOGINS_AT_ONCE: usize = 2;
const WIND_DOWN_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Recovery(#[from] RecoveryError),
    #[error("io_uring is not available ({0}); pass --io epoll or --io auto")]
    Uring(io::Error),
    #[error("cannot start a core's thread: {0}")]
    Thread(io::Error),
}

/// A running broker. Its threads end only with the process.
pub struct Broker {
    pub shared: Arc<Shared>,
    pub data_dir: DataDir,
    /// `io_uring` or `epoll`.
    pub io: &'static str,
    pub authenticator: Authenticator,
    /// Present if the broker started with a `[tls]` table.
    pub tls: Option<Arc<Tls>>,
    pub bridges: BridgeList,
    /// By store.
    pub sync_times: Vec<SyncTimes>,
    inboxes: Vec<mpsc::UnboundedSender<Inbound>>,
    /// By store.
    disks: Vec<Arc<dyn Disk>>,
    pool: Handle,
    low_latency: bool,
    clock: Clock,
    seats: Seats,
    logins: Semaphore,
}

impl Broker {
    /// Recovers the logs and starts the cores. `pool` must keep running.
    pub fn start(
        settings: &Settings,
        data_dir: DataDir,
        rules: Rules,
        credentials: Option<Credentials>,
        pool: Handle,
    ) -> Result<Arc<Self>, StartError> {
        let probe = || {
            std::thread::spawn(Uring::probe)
                .join()
                .unwrap_or_else(|_| Err(io::Error::other("its set-up panicked")))
        };
        let uring = match settings.io {
            Io::Epoll => false,
            Io::Uring => probe().map(|()| true).map_err(StartError::Uring)?,
            Io::Auto => probe()
                .inspect_err(|error| {
                    tracing::warn!("io_uring is not available ({error}), so epoll is used")
                })
                .is_ok(),
        };
        let options = Options {
            cores: settings.cpus.len(),
            segment_bytes: settings.segment_size,
            memory_limit: settings.memory_limit,
            disk_limit: settings.disk_limit,
            allow_anonymous: settings.allow_anonymous,
            seed: uuid::Uuid::new_v4().as_u64_pair().1,
        };
        let (clock, disks) = (
            Clock(Instant::now()),
            (0..data_dir.logs()).map(|log| data_dir.disk(log)).collect::<Vec<_>>(),
        );
        let logs = disks
            .iter()
            .enumerate()
            .map(|(log, disk)| (disk.clone(), data_dir.secret(log)))
            .collect();
        let shards = broker::open(logs, options, rules, clock.now())?;
        let (inboxes, receivers): (Vec<_>, Vec<_>) =
            shards.iter().map(|_| mpsc::unbounded_channel()).unzip();
        let broker = Arc::new(Self {
            shared: shards[0].shared().clone(),
            data_dir,
            io: if uring { "io_uring" } else { "epoll" },
            authenticator: Authenticator::new(),
            tls: credentials.map(Tls::new),
            bridges: BridgeList::default(),
            seats: Seats::new(inboxes.len(), disks.len()),
            sync_times: disks.iter().map(|_| SyncTimes::default()).collect(),
            inboxes,
            disks,
            pool,
            low_latency: settings.low_latency,
            clock,
            logins: Semaphore::new(LOGINS_AT_ONCE),
        });
        for ((shard, inbox), &cpu) in shards.into_iter().zip(receivers).zip(&settings.cpus) {
            let (broker, thread) = (
                broker.clone(),
                std::thread::Builder::new().name(format!("core-{}", shard.core())),
            );
            let run = if uring { run_core::<Uring> } else { run_core::<Epoll> };
            thread.spawn(move || run(broker, shard, inbox, cpu)).map_err(StartError::Thread)?;
        }
        Ok(broker)
    }

    pub fn cores(&self) -> usize {
        self.inboxes.len()
    }

    fn post(&self, core: usize, inbound: Inbound) {
        // A core never drops its inbox.
        let _ = self.inboxes[core].send(inbound);
    }

    /// Runs `act` on a core, between two of its turns. It must be quick.
    pub fn tell(&self, core: usize, act: impl FnOnce(&mut Shard) + Send + 'static) {
        self.post(core, Inbound::Letters(vec![Letter::Call(Box::new(act))]));
    }

    /// Like [`Self::tell`], with an answer.
    pub async fn ask<R: Send + 'static>(
        &self,
        core: usize,
        act: impl FnOnce(&mut Shard) -> R + Send + 'static,
    ) -> R {
        let (answer, answered) = oneshot::channel();
        self.tell(core, move |shard| _ = answer.send(act(shard)));
        answered.await.expect("a core runs for as long as the process")
    }

    /// Puts new rules in force on every core.
    pub async fn set_rules(&self, rules: Rules) {
        self.shared.set_rules(rules);
        for core in 0..self.cores() {
            self.ask(core, Shard::reload).await;
        }
    }

    /// Closes every connection, and waits until the logs have all that was settled.
    pub async fn wind_down(&self) {
        let (started, mut quiet_rounds) = (Instant::now(), 0);
        // Twice, since a letter may have been between two cores the first time.
        while quiet_rounds < 2 && started.elapsed() < WIND_DOWN_PATIENCE {
            quiet_rounds += 1;
            for core in 0..self.cores() {
                if !self.ask(core, Shard::wind_down).await {
                    quiet_rounds = 0;
                }
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    /// Checks a password on the blocking pool. A wrong one is answered only after its delay.
    pub async fn authenticate(
        self: &Arc<Self>,
        user: String,
        password: String,
        address: std::net::IpAddr,
    ) -> Option<Arc<crate::config::User>> {
        let (permit, broker) = (self.logins.acquire().await, self.clone());
        let check = move || {
            broker.authenticator.check(
                &broker.shared.rules().config,
                &user,
                password.as_bytes(),
                address,
            )
        };
        let checked = self.pool.spawn_blocking(check).await.ok()?;
        drop(permit);
        if let Err(refusal) = &checked {
            tokio::time::sleep(refusal.delay).await;
        }
        checked.ok()
    }

    async fn check_login(self: Arc<Self>, Login { connection, address, user, password }: Login) {
        let user = self.authenticate(user, password, address).await;
        self.tell(connection.core(), move |shard| shard.login_done(connection, user));
    }
}

fn run_core<D: Driver>(
    broker: Arc<Broker>,
    shard: Shard,
    inbox: mpsc::UnboundedReceiver<Inbound>,
    cpu: usize,
) {
    let mut cpus = rustix::thread::CpuSet::new();
    cpus.set(cpu);
    if let Err(error) = rustix::thread::sched_setaffinity(None, &cpus) {
        tracing::warn!("cannot pin core {} to CPU {cpu}: {error}", shard.core());
    }
    if let Err(error) = D::run(core::run::<D>(broker, shard, inbox)) {
        stop(format_args!("a core cannot run: {error}"));
    }
}

/// Ends the process before it can confirm anything false.
fn stop(why: std::fmt::Arguments) -> ! {
    tracing::error!("{why}; stopping");
    std::process::exit(1)
}

struct Clock(Instant);

impl Clock {
    fn now(&self) -> Now {
        let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Now { mono: self.0.elapsed().as_millis() as u64, unix: unix.as_millis() as u64 }
    }

    fn instant(&self, mono: u64) -> Instant {
        self.0 + Duration::from_millis(mono)
    }
}
