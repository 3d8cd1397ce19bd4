//! `postino serve`: runs the broker until it is told to stop.

use std::process::ExitCode;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use super::Exit;
use crate::admin::{self, Admin};
use crate::bridge::Bridges;
use crate::config::{Config, LogFormat, ServeArgs, Settings};
use crate::log::{DataDir, DataDirError};
use crate::route::Routes;
use crate::runtime::{Broker, bind};

/// The lock of a killed broker can outlive it for a moment.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);
const LOCK_POLL: Duration = Duration::from_millis(5);

pub fn run(args: &ServeArgs) -> Exit {
    let (settings, config) = args.resolve()?;
    Routes::new(&config.routes)?;
    if args.check_config {
        println!("the configuration is valid");
        return Ok(ExitCode::SUCCESS);
    }
    start_logging(settings.log_format);
    // One thread that has panicked must not leave the others limping on.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(64)
        .build()?;
    let exit = runtime.block_on(serve(&settings, config));
    runtime.shutdown_background();
    exit
}

async fn serve(settings: &Settings, config: Config) -> Exit {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut told_to_stop = std::pin::pin!(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    });
    let data_dir = tokio::select! {
        data_dir = lock(settings) => data_dir?,
        () = &mut told_to_stop => return Ok(ExitCode::SUCCESS),
    };
    let listener = bind(settings.listen).map_err(|error| {
        format!("cannot listen on {}: {error}; pass another --listen", settings.listen)
    })?;
    let rules = admin::rules(&data_dir, config)?;
    let broker = Broker::start(settings, data_dir, rules, tokio::runtime::Handle::current())?;
    let _admin = Admin::start(broker.clone(), settings)?;
    let bridges = Bridges::start(&broker)?;
    tracing::info!(
        "postino {} listening on amqp://{} with {} on {} core(s), data in {}",
        env!("CARGO_PKG_VERSION"),
        listener.local_addr()?,
        broker.io,
        broker.cores(),
        settings.data_dir.display()
    );
    tokio::select! {
        Err(error) = broker.listen(listener) => return Err(error.into()),
        () = told_to_stop => {}
    }
    bridges.stop().await;
    broker.wind_down().await;
    tracing::info!("stopped");
    Ok(ExitCode::SUCCESS)
}

/// Takes the data directory. A standby waits for it for as long as it takes.
async fn lock(settings: &Settings) -> Result<DataDir, DataDirError> {
    let (started, mut announced) = (std::time::Instant::now(), false);
    loop {
        match DataDir::open(&settings.data_dir, settings.cpus.len()) {
            Err(DataDirError::Locked { dir, pid })
                if settings.standby || started.elapsed() < LOCK_PATIENCE =>
            {
                if settings.standby && !std::mem::replace(&mut announced, true) {
                    tracing::info!("standing by: process {pid} holds {}", dir.display());
                }
                tokio::time::sleep(LOCK_POLL).await;
            }
            result => return result,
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
