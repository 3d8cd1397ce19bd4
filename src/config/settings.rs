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
    pub low_latency: bool,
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
            low_latency: flags.low_latency.or(file.low_latency).unwrap_or(false),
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

#[cfg(test)]
mod tests {
    use std::{env, process};

    use clap::Parser;

    use super::*;
    use crate::config::ServeArgs;

    #[derive(Parser)]
    struct Serve {
        #[command(flatten)]
        args: ServeArgs,
    }

    fn parse(flags: &str) -> Result<ServeArgs, clap::Error> {
        Ok(Serve::try_parse_from(["serve"].into_iter().chain(flags.split_whitespace()))?.args)
    }

    /// On four CPUs with a quota of three, and 1GiB.
    fn settle(flags: &str, file: &str) -> Result<Settings, String> {
        let machine = Machine { allowed_cpus: vec![2, 3, 6, 7], cores: 3, memory_bytes: 1 << 30 };
        let args = parse(flags).map_err(|error| error.to_string())?;
        Settings::new(&args.choices, &Config::parse(file).unwrap(), &machine)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn defaults_are_loopback_every_core_and_half_the_memory() {
        let expected = Settings {
            data_dir: "./postino-data".into(),
            listen: "127.0.0.1:5672".parse().unwrap(),
            admin_listen: "127.0.0.1:8161".parse().unwrap(),
            cpus: vec![2, 3, 6],
            segment_size: 64 << 20,
            memory_limit: 512 << 20,
            disk_limit: None,
            io: Io::Auto,
            low_latency: false,
            allow_anonymous: false,
            standby: false,
            log_format: LogFormat::Plain,
            tls: None,
        };
        assert_eq!(settle("", ""), Ok(expected));
    }

    #[test]
    fn each_key_mirrors_its_flag_and_yields_to_it() {
        let cases = [
            ("data_dir", "'a'", "b"),
            ("listen", "'localhost:1'", "127.0.0.1:2"),
            ("admin_listen", "'[::1]:1'", "127.0.0.1:2"),
            ("cores", "1", "2"),
            ("cpus", "'6-7'", "3"),
            ("segment_size", "1048576", "2MiB"),
            ("memory_limit", "'1GB'", "16MiB"),
            ("disk_limit", "'1TiB'", "576MiB"),
            ("io", "'epoll'", "uring"),
            ("low_latency", "true", "off"),
            ("allow_anonymous", "true", "false"),
            ("standby", "true", "no"),
            ("log_format", "'json'", "plain"),
        ];
        for (key, value, other) in cases {
            let flag = |value: &str| format!("--{}={}", key.replace('_', "-"), value);
            let file = format!("{key} = {value}");
            let from_file = settle("", &file).unwrap();
            assert_ne!(from_file, settle("", "").unwrap(), "{key}");
            assert_eq!(from_file, settle(&flag(value.trim_matches('\'')), "").unwrap());
            assert_eq!(settle(&flag(other), &file).unwrap(), settle(&flag(other), "").unwrap());
        }
    }

    /// Runs itself in a child process, so that the variables reach no other test.
    #[test]
    fn variable_yields_to_a_flag_and_beats_the_file() {
        if env::var_os("POSTINO_CORES").is_none() {
            let name = std::thread::current().name().unwrap().to_owned();
            let child = process::Command::new(env::current_exe().unwrap())
                .args(["--exact", &name])
                .envs([("POSTINO_CORES", "2"), ("POSTINO_IO", "epoll"), ("POSTINO_STANDBY", "0")])
                .output();
            let output = String::from_utf8(child.unwrap().stdout).unwrap();
            return assert!(output.contains("ok. 1 passed"), "{output}");
        }
        let chosen = |flags| {
            let settings = settle(flags, "cpus = [6]\nio = 'auto'\nstandby = true").unwrap();
            (settings.cpus, settings.io, settings.standby)
        };
        assert_eq!(chosen(""), (vec![2, 3], Io::Epoll, false));
        assert_eq!(chosen("--cpus 7 --io uring --standby"), (vec![7], Io::Uring, true));
    }

    #[test]
    fn impossible_resources_are_refused_with_what_there_is() {
        let cases = [
            ("--cores 4", "may use 3"),
            ("--cores 0", "--cores"),
            ("--cpus 2-4", "CPU 4; choose --cpus among [2, 3, 6, 7]"),
            ("--cores 1 --cpus 2", "not both"),
            ("--disk-limit 575MiB", "raise --disk-limit to 576.0 MiB"),
        ];
        for (flags, words) in cases {
            let message = settle(flags, "").unwrap_err();
            assert!(message.contains(words), "{message}");
        }
    }

    #[test]
    fn ports_open_beyond_loopback_only_with_users_or_consent() {
        let user = "\n[[user]]\nname = 'a'";
        let tls = "tls = { listen = '[::]:1', certificate = 'c', key = 'k' }";
        for (flags, file) in [("--listen 0.0.0.0:1", ""), ("", tls)] {
            assert!(settle(flags, file).unwrap_err().contains("--allow-anonymous"));
            assert!(settle(&format!("{flags} --allow-anonymous"), file).is_ok());
            let running = settle(flags, &format!("{file}{user}")).unwrap();
            assert!(running.check_exposure(&Config::default()).is_err());
        }
        let admin = "--admin-listen 0.0.0.0:1 --allow-anonymous";
        assert!(settle(admin, "").unwrap_err().contains("admin = true"));
        assert!(settle(admin, user).is_ok());
        assert!(settle("--listen [::ffff:127.0.0.1]:1", "").is_ok());
    }

    #[test]
    fn resolve_reads_the_file_and_the_real_machine() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "standby = true\n[[user]]\nname = 'a'").unwrap();
        let args = ServeArgs { config: Some(file.path().into()), ..ServeArgs::default() };
        let (settings, config) = args.resolve().unwrap();
        assert!(settings.standby && config.has_users());
        assert_eq!(settings.cpus.len(), std::thread::available_parallelism().unwrap().get());
    }
}
