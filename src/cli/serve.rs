//! `postino serve`: waits for the data directory, then runs the broker until it is told to stop.

mod setup;
mod systemd;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::thread::{sched_getaffinity, sched_setaffinity};
use tokio::runtime::Handle;
use tokio::signal::unix::{Signal, SignalKind, signal};

use self::setup::{Setup, log_expiry, log_reload, log_unapplied};
use super::Exit;
use crate::admin::{self, Admin};
use crate::bridge::Bridges;
use crate::config::{LogFormat, ServeArgs, Settings};
use crate::log::{DataDir, DataDirError};
use crate::runtime::{Broker, bind};

/// The lock of a killed broker can outlive it for a moment.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);
const LOCK_POLL: Duration = Duration::from_millis(5);

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub fn run(args: &ServeArgs) -> Exit {
    if args.check_config {
        Setup::read(args).map_err(|failure| failure.to_string())?;
        println!("the configuration is valid");
        return Ok(ExitCode::SUCCESS);
    }
    let cpus = sched_getaffinity(None)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(64)
        // A thread of the pool would otherwise inherit the pin of the core that first needed it.
        .on_thread_start(move || _ = sched_setaffinity(None, &cpus))
        .build()?;
    let mut signals = runtime.block_on(async { Signals::catch() })?;
    let setup = Setup::read(args).map_err(|failure| failure.to_string())?;
    let log_format = setup.settings.log_format;
    start_logging(log_format);
    // One thread that has panicked must not leave the others limping on.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let served = runtime.block_on(serve(args, setup, &mut signals));
    runtime.shutdown_background();
    match (served, log_format) {
        (Ok(()), _) => Ok(ExitCode::SUCCESS),
        (Err(failure), LogFormat::Plain) => Err(failure),
        (Err(failure), LogFormat::Json) => {
            tracing::error!("{failure}");
            Ok(ExitCode::FAILURE)
        }
    }
}

async fn serve(args: &ServeArgs, mut setup: Setup, signals: &mut Signals) -> Result<(), Failure> {
    let Signals { stop, hang_up } = signals;
    let start = async {
        let data_dir = lock(args, &mut setup, hang_up).await?;
        Server::start(setup, data_dir).await
    };
    let (server, listeners) = tokio::select! {
        started = start => started?,
        () = stop.recv() => return Ok(()),
    };
    let reloads = async {
        while hang_up.recv().await.is_some() {
            server.reload(args).await;
        }
    };
    tokio::select! {
        Err(error) = listeners.serve(&server.broker) => return Err(error.into()),
        () = reloads => {}
        () = stop.recv() => {}
    }
    server.stop().await;
    Ok(())
}

/// Takes the data directory. A standby waits for as long as that takes, and keeps `setup` current.
async fn lock(
    args: &ServeArgs,
    setup: &mut Setup,
    hang_up: &mut Signal,
) -> Result<DataDir, DataDirError> {
    let (started, mut standing_by) = (Instant::now(), false);
    loop {
        match DataDir::open(&setup.settings.data_dir, setup.settings.cpus.len()) {
            Ok(data_dir) if standing_by => {
                tracing::info!("taking over");
                setup.refresh(args).await;
                // With more cores than logs it has to be opened again.
                if setup.settings.cpus.len() <= data_dir.logs() {
                    return Ok(data_dir);
                }
                continue;
            }
            Err(DataDirError::Locked { dir, pid }) if setup.settings.standby => {
                if !std::mem::replace(&mut standing_by, true) {
                    let status = format!("standing by: process {pid} holds {}", dir.display());
                    tracing::info!("{status}");
                    systemd::ready(&status);
                }
            }
            Err(DataDirError::Locked { .. }) if started.elapsed() < LOCK_PATIENCE => {}
            result => return result,
        }
        if tokio::time::timeout(LOCK_POLL, hang_up.recv()).await.is_ok() {
            setup.refresh(args).await;
        }
    }
}

/// A broker and all that runs beside it.
struct Server {
    settings: Settings,
    broker: Arc<Broker>,
    admin: Admin,
    bridges: Bridges,
    /// For systemd.
    status: String,
}

impl Server {
    async fn start(setup: Setup, data_dir: DataDir) -> Result<(Self, Listeners), Failure> {
        let Setup { settings, config, credentials } = setup;
        credentials.iter().for_each(log_expiry);
        let rules = admin::rules(&data_dir, config)?;
        // Bound first, so that clients wait out the recovery and are not refused.
        let listeners = Listeners::bind(&settings)?;
        let own = settings.clone();
        let recovery = tokio::task::spawn_blocking(move || {
            Broker::start(&own, data_dir, rules, credentials, Handle::current())
        });
        let status = format!("recovering {}", settings.data_dir.display());
        let broker = systemd::patiently(&status, recovery).await??;
        let admin = Admin::start(broker.clone(), &settings)?;
        let bridges = Bridges::start(&broker)?;
        let address = listeners.plain.local_addr()?;
        tracing::info!(
            "postino {} listening on amqp://{address} with {} on {} core(s), data in {}",
            env!("CARGO_PKG_VERSION"),
            broker.io,
            broker.cores(),
            settings.data_dir.display()
        );
        let mut status = format!("serving amqp://{address}");
        if let Some(address) = listeners.tls.as_ref().map(TcpListener::local_addr).transpose()? {
            tracing::info!("listening on amqps://{address}");
            status += &format!(" and amqps://{address}");
        }
        systemd::ready(&status);
        Ok((Self { settings, broker, admin, bridges, status }, listeners))
    }

    async fn reload(&self, args: &ServeArgs) {
        let applied = async { self.apply(Setup::read_again(args).await?).await }.await;
        log_reload(&applied);
        let trouble = if applied.is_ok() { "" } else { "; the last reload failed" };
        systemd::ready(&format!("{}{trouble}", self.status));
    }

    async fn apply(&self, setup: Setup) -> Result<(), Failure> {
        // This also refuses a file that would open the running ports to strangers.
        self.admin.reload(setup.config).await?;
        if let Some((tls, credentials)) = self.broker.tls.as_ref().zip(setup.credentials) {
            log_expiry(&credentials);
            tls.replace(credentials);
        }
        self.bridges.reload();
        log_unapplied(&self.settings, &setup.settings);
        Ok(())
    }

    async fn stop(&self) {
        systemd::stopping();
        self.bridges.stop().await;
        self.broker.wind_down().await;
        tracing::info!("stopped");
    }
}

/// The ports for AMQP.
struct Listeners {
    plain: TcpListener,
    tls: Option<TcpListener>,
}

impl Listeners {
    fn bind(settings: &Settings) -> Result<Self, String> {
        let tls = settings.tls.as_ref().and_then(|tls| tls.listen);
        Ok(Self {
            plain: listen_on(settings.listen, "pass another --listen")?,
            tls: tls.map(|address| listen_on(address, "change `listen` in [tls]")).transpose()?,
        })
    }

    async fn serve(self, broker: &Arc<Broker>) -> io::Result<std::convert::Infallible> {
        let Some((listener, tls)) = self.tls.zip(broker.tls.as_ref()) else {
            return broker.listen(self.plain).await;
        };
        tokio::select! {
            ended = broker.listen(self.plain) => ended,
            ended = broker.listen_tls(listener, tls) => ended,
        }
    }
}

fn listen_on(address: SocketAddr, remedy: &str) -> Result<TcpListener, String> {
    bind(address).map_err(|error| format!("cannot listen on {address}: {error}; {remedy}"))
}

/// Once these are caught none ends the process, and each waits until it is asked for.
struct Signals {
    stop: Stop,
    hang_up: Signal,
}

struct Stop {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    fn catch() -> io::Result<Self> {
        let (terminate, interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        Ok(Self { stop: Stop { terminate, interrupt }, hang_up: signal(SignalKind::hangup())? })
    }
}

impl Stop {
    async fn recv(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

fn start_logging(format: LogFormat) {
    let logger = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    match format {
        LogFormat::Plain => logger.init(),
        LogFormat::Json => logger.json().flatten_event(true).init(),
    }
}
