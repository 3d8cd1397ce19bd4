//! The settings that are fixed when the broker starts, with every default filled in.
//!
//! They never open a port beyond loopback to strangers unless the operator asked for that.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use super::args::Choices;
use super::machine::Machine;
use super::values::MEMORY_LIMIT_MIN;
use super::{Config, ConfigError, Io, LogFormat, TlsConfig};

const SEGMENT_SIZE: u64 = 64 << 20;
const SEGMENTS_PER_CORE_MIN: u64 = 3;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    pub data_dir: PathBuf,
    pub listen: SocketAddr,
    pub admin_listen: SocketAddr,
    /// One distinct CPU for each core; never empty.
    pub cpus: Vec<usize>,
    /// From 1MiB to 1GiB, and not always a whole number of pages.
    pub segment_size: u64,
    pub memory_limit: u64,
    pub disk_limit: Option<u64>,
    pub io: Io,
    pub allow_anonymous: bool,
    pub standby: bool,
    pub log_format: LogFormat,
    pub tls: Option<TlsConfig>,
}

impl Settings {
    pub(super) fn new(
        flags: &Choices,
        config: &Config,
        machine: &Machine,
    ) -> Result<Self, ConfigError> {
        let file = &config.serve;
        let loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let data_dir = flags.data_dir.as_ref().or(file.data_dir.as_ref());
        let settings = Self {
            data_dir: data_dir.cloned().unwrap_or_else(|| "./postino-data".into()),
            listen: flags.listen.or(file.listen).unwrap_or(loopback(5672)),
            admin_listen: flags.admin_listen.or(file.admin_listen).unwrap_or(loopback(8161)),
            cpus: machine.cpus(flags.cpus.0.as_ref().or(file.cpus.0.as_ref()))?,
            segment_size: flags.segment_size.or(file.segment_size).unwrap_or(SEGMENT_SIZE),
            memory_limit: (flags.memory_limit.or(file.memory_limit))
                .unwrap_or(MEMORY_LIMIT_MIN.max(machine.memory_bytes / 2)),
            disk_limit: flags.disk_limit.or(file.disk_limit),
            io: flags.io.or(file.io).unwrap_or_default(),
            allow_anonymous: flags.allow_anonymous.or(file.allow_anonymous).unwrap_or(false),
            standby: flags.standby.or(file.standby).unwrap_or(false),
            log_format: flags.log_format.or(file.log_format).unwrap_or_default(),
            tls: config.tls.clone(),
        };
        let cores = settings.cpus.len();
        let needed = SEGMENTS_PER_CORE_MIN * settings.segment_size * cores as u64;
        if let Some(limit) = settings.disk_limit.filter(|&limit| limit < needed) {
            return Err(ConfigError::DiskLimitTooLow { limit, needed, cores });
        }
        settings.check_exposure(config)?;
        Ok(settings)
    }

    /// Refuses a `config` that would leave these ports open to strangers. A reload must pass
    /// this with the settings that the broker started with, whatever addresses the file has now.
    pub fn check_exposure(&self, config: &Config) -> Result<(), ConfigError> {
        let is_exposed = |address: &SocketAddr| {
            !config.has_users() && !address.ip().to_canonical().is_loopback()
        };
        let listeners = [Some(self.listen), self.tls.as_ref().and_then(|tls| tls.listen)];
        match listeners.into_iter().flatten().find(is_exposed) {
            Some(address) if !self.allow_anonymous => Err(ConfigError::OpenListener(address)),
            _ if is_exposed(&self.admin_listen) => Err(ConfigError::OpenAdmin(self.admin_listen)),
            _ => Ok(()),
        }
    }
}
