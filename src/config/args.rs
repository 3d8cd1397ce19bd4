//! The flags of `postino serve` and their `POSTINO_*` variables.
//!
//! No flag has a default here, so that one left out falls through to the file.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::error::ErrorKind;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, ValueEnum};
use serde::{Deserialize, Serialize};

use super::machine::{CpuChoice, CpuList, Machine};
use super::values::{parse_listen, parse_memory_limit, parse_segment_size, parse_size};
use super::{Config, ConfigError, Settings};

#[derive(Debug, Clone, Default, Args)]
pub struct ServeArgs {
    /// TOML file with settings, destinations, routes, users and bridges
    #[arg(long, env = "POSTINO_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Check the flags and the file, then exit without serving
    #[arg(long, env = "POSTINO_CHECK_CONFIG", value_parser = BoolishValueParser::new())]
    pub check_config: bool,

    #[command(flatten)]
    pub(super) choices: Choices,
}

impl ServeArgs {
    /// Loads the file and settles each setting: flag, else variable, else file, else default.
    /// Call it from a thread that is not pinned, since it reads that thread's affinity.
    pub fn resolve(&self) -> Result<(Settings, Config), ConfigError> {
        let config = self.config.as_ref().map(Config::load).transpose()?.unwrap_or_default();
        let machine = Machine::detect().map_err(ConfigError::UnknownCpus)?;
        Ok((Settings::new(&self.choices, &config, &machine)?, config))
    }
}

// What one source, the command line or the file, says of each setting.
#[derive(Debug, Clone, Default, Args)]
pub(super) struct Choices {
    /// Directory that holds the messages [default: ./postino-data]
    #[arg(long, env = "POSTINO_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,

    /// Address for AMQP clients; beyond loopback it needs users or --allow-anonymous
    /// [default: 127.0.0.1:5672]
    #[arg(long, env = "POSTINO_LISTEN", value_name = "HOST:PORT", value_parser = parse_listen)]
    pub listen: Option<SocketAddr>,

    /// Address for the HTTP API, metrics and console; beyond loopback it needs users
    /// [default: 127.0.0.1:8161]
    #[arg(long, env = "POSTINO_ADMIN_LISTEN", value_name = "HOST:PORT")]
    #[arg(value_parser = parse_listen)]
    pub admin_listen: Option<SocketAddr>,

    #[command(flatten)]
    pub cpus: CpuArgs,

    /// Size of each log file, from 1MiB to 1GiB [default: 64MiB]
    #[arg(long, env = "POSTINO_SEGMENT_SIZE", value_name = "SIZE")]
    #[arg(value_parser = parse_segment_size)]
    pub segment_size: Option<u64>,

    /// Memory to use for messages, at least 16MiB [default: half of RAM or of the cgroup's limit]
    #[arg(long, env = "POSTINO_MEMORY_LIMIT", value_name = "SIZE")]
    #[arg(value_parser = parse_memory_limit)]
    pub memory_limit: Option<u64>,

    /// Disk space at which sends are rejected, at least 3 segments per core [default: no limit]
    #[arg(long, env = "POSTINO_DISK_LIMIT", value_name = "SIZE", value_parser = parse_size)]
    pub disk_limit: Option<u64>,

    /// How to do network and disk I/O [default: auto]
    #[arg(long, env = "POSTINO_IO", ignore_case = true)]
    pub io: Option<Io>,

    /// Read every socket at once. Saves streaming clients up to 1 ms, at several times the CPU
    #[arg(long, env = "POSTINO_LOW_LATENCY", value_name = "BOOL", hide_possible_values = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new())]
    pub low_latency: Option<bool>,

    /// Let clients in without a login, on any address
    #[arg(long, env = "POSTINO_ALLOW_ANONYMOUS", value_name = "BOOL", hide_possible_values = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new())]
    pub allow_anonymous: Option<bool>,

    /// Wait while another broker holds the data directory, then take over
    #[arg(long, env = "POSTINO_STANDBY", value_name = "BOOL", hide_possible_values = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new())]
    pub standby: Option<bool>,

    /// Form of the broker's own log lines [default: plain]
    #[arg(long, env = "POSTINO_LOG_FORMAT", value_name = "FORMAT", ignore_case = true)]
    pub log_format: Option<LogFormat>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Io {
    /// io_uring where the kernel allows it, else epoll
    #[default]
    Auto,
    Uring,
    Epoll,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Plain,
    Json,
}

/// `--cores` and `--cpus` as one setting. Clap's own conflict rule would refuse one of them as a
/// flag while the other is set as a variable, where the flag should win.
#[derive(Debug, Clone, Default)]
pub(super) struct CpuArgs(pub Option<CpuChoice>);

impl Args for CpuArgs {
    fn augment_args(command: Command) -> Command {
        let cores = (Arg::new("cores").long("cores").env("POSTINO_CORES").value_name("N"))
            .value_parser(clap::value_parser!(NonZeroUsize))
            .help("Run on the first N CPUs that the process may use [default: all]");
        let cpus = (Arg::new("cpus").long("cpus").env("POSTINO_CPUS").value_name("LIST"))
            .value_parser(str::parse::<CpuList>)
            .help("Run on exactly these CPUs, such as 2-5,8, in place of --cores");
        command.arg(cores).arg(cpus)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for CpuArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let (cores, cpus) = (matches.value_source("cores"), matches.value_source("cpus"));
        if cores.is_some() && cores == cpus {
            let message = "give --cores (POSTINO_CORES) or --cpus (POSTINO_CPUS), not both";
            return Err(clap::Error::raw(ErrorKind::ArgumentConflict, message));
        }
        Ok(Self(match cores > cpus {
            true => matches.get_one("cores").copied().map(CpuChoice::First),
            false => matches.get_one("cpus").cloned().map(CpuChoice::Listed),
        }))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0 = Self::from_arg_matches(matches)?.0.or(self.0.take());
        Ok(())
    }
}
