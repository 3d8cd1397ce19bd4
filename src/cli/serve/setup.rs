//! All that `serve` reads from flags and files, at start and again at each SIGHUP.
//!
//! Every file is read and checked before any of it is put in force, so a reload is whole or nothing.

use std::io;
use std::time::SystemTime;

use super::Failure;
use crate::client;
use crate::config::{BridgeConfig, Config, ServeArgs, Settings};
use crate::route::Routes;
use crate::runtime::Credentials;

pub struct Setup {
    pub settings: Settings,
    pub config: Config,
    pub credentials: Option<Credentials>,
}

impl Setup {
    pub fn read(args: &ServeArgs) -> Result<Self, Failure> {
        let (settings, config) = args.resolve()?;
        let credentials = settings.tls.as_ref().map(Credentials::load).transpose()?;
        for bridge in &config.bridges {
            open_files(bridge).map_err(|error| format!("bridge {:?}: {error}", bridge.name))?;
        }
        Routes::new(&config.routes)?;
        Ok(Self { settings, config, credentials })
    }

    /// Reads it off this thread, which accepts clients.
    pub async fn read_again(args: &ServeArgs) -> Result<Self, Failure> {
        let args = args.clone();
        tokio::task::spawn_blocking(move || Self::read(&args)).await?
    }

    /// For a broker that still waits for its data directory. Bad files leave it as it is.
    pub async fn refresh(&mut self, args: &ServeArgs) {
        log_reload(&Self::read_again(args).await.map(|new| {
            let Settings { data_dir, standby, log_format, .. } = self.settings.clone();
            let settings = Settings { data_dir, standby, log_format, ..new.settings.clone() };
            log_unapplied(&settings, &new.settings);
            *self = Self { settings, ..new };
        }));
    }
}

pub fn log_expiry(credentials: &Credentials) {
    let date = humantime::format_rfc3339_seconds(credentials.expires);
    if credentials.expires < SystemTime::now() {
        tracing::warn!("the TLS certificate expired at {date}, so clients will refuse it");
    } else {
        tracing::info!("the TLS certificate is valid until {date}");
    }
}

/// Only to check them: a bridge reads its files each time that it connects.
fn open_files(bridge: &BridgeConfig) -> io::Result<()> {
    let tls = client::Tls::from(bridge);
    if tls != client::Tls::default() {
        tls.config()?;
    }
    bridge.from_url.iter().chain(&bridge.to_url).try_for_each(|url| bridge.password(url).map(drop))
}

pub fn log_reload(result: &Result<(), Failure>) {
    match result {
        Ok(()) => tracing::info!("reloaded the configuration"),
        Err(failure) => tracing::error!("cannot reload, so nothing has changed: {failure}"),
    }
}

/// Names in the log the settings that `wanted` changes, and that only a restart can.
pub fn log_unapplied(running: &Settings, wanted: &Settings) {
    // Without `..`, so that a new setting cannot be forgotten here.
    let Settings {
        data_dir,
        listen,
        admin_listen,
        cpus,
        segment_size,
        memory_limit,
        disk_limit,
        io,
        low_latency,
        allow_anonymous,
        standby,
        log_format,
        tls: _,
    } = running;
    let tls_listen = |settings: &Settings| settings.tls.as_ref().and_then(|tls| tls.listen);
    let tls_admin = |settings: &Settings| settings.tls.as_ref().is_some_and(|tls| tls.admin);
    let changes = [
        ("data_dir", *data_dir != wanted.data_dir),
        ("listen", *listen != wanted.listen),
        ("admin_listen", *admin_listen != wanted.admin_listen),
        ("cores or cpus", *cpus != wanted.cpus),
        ("segment_size", *segment_size != wanted.segment_size),
        ("memory_limit", *memory_limit != wanted.memory_limit),
        ("disk_limit", *disk_limit != wanted.disk_limit),
        ("io", *io != wanted.io),
        ("low_latency", *low_latency != wanted.low_latency),
        ("allow_anonymous", *allow_anonymous != wanted.allow_anonymous),
        ("standby", *standby != wanted.standby),
        ("log_format", *log_format != wanted.log_format),
        ("tls.listen", tls_listen(running) != tls_listen(wanted)),
        ("tls.admin", tls_admin(running) != tls_admin(wanted)),
    ];
    let names: Vec<_> = changes.iter().filter(|change| change.1).map(|change| change.0).collect();
    if !names.is_empty() {
        tracing::warn!("these settings change only at a restart: {}", names.join(", "));
    }
}
