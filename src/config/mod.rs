//! What the operator tells the broker: flags, `POSTINO_*` variables and the TOML file.
//!
//! A [`Config`] is the checked content of the file and can be replaced while the broker runs.
//! [`Settings`] are fixed at start. No error, `Debug` or `Display` text from here holds a password.

mod address;
mod args;
mod bridge;
mod error;
mod machine;
mod pattern;
mod policy;
mod route;
mod settings;
#[cfg(test)]
mod tests;
mod tls;
mod url;
mod user;
mod values;

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use toml::Spanned;

pub use address::{Address, Kind, NAME_BYTES_MAX, NameError, check_name};
pub use args::{Io, LogFormat, ServeArgs};
pub use bridge::BridgeConfig;
pub use error::ConfigError;
pub use pattern::Pattern;
pub use policy::{Policy, WhenFull};
pub use route::{RouteConfig, RouteMode, RuleConfig};
pub use settings::Settings;
pub use tls::TlsConfig;
pub use url::AmqpUrl;
pub use user::{Grant, PasswordHash, User};
pub use values::{ValueError, parse_duration, parse_size};

use error::Fault;
use machine::{CpuChoice, CpuList};
use policy::{Entry, Policies};

const FILE_BYTES_MAX: u64 = 64 << 20;

/// The checked content of a configuration file. The default is that of an empty file.
#[derive(Debug, Clone, Default)]
pub struct Config {
    /// Where clients should reconnect when this broker goes away. None holds credentials.
    pub failover_servers: Vec<AmqpUrl>,
    /// At most one for each `from`, in the file's order.
    pub routes: Vec<RouteConfig>,
    /// Each with a name of its own, in the file's order.
    pub bridges: Vec<BridgeConfig>,
    tls: Option<TlsConfig>,
    serve: args::Choices,
    policies: Arc<Policies>,
    users: BTreeMap<String, Arc<User>>,
}

impl Config {
    /// Reads and checks a file. Relative paths in it are taken from the file's directory.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let unreadable = |cause| ConfigError::Unreadable { path: path.to_owned(), cause };
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
            .map_err(unreadable)?;
        if bytes.len() as u64 > FILE_BYTES_MAX {
            return Err(unreadable(std::io::Error::other("it is larger than 64MiB")));
        }
        std::str::from_utf8(&bytes)
            .map_err(|error| Fault::new(error.valid_up_to(), "not UTF-8; save the file as UTF-8"))
            .and_then(|text| Self::read(text, path.parent().unwrap_or(Path::new(""))))
            .map_err(|fault| fault.locate(Some(path), &bytes))
    }

    /// Checks the text of a file. Relative paths stay as they are written.
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        Self::read(text, Path::new("")).map_err(|fault| fault.locate(None, text.as_bytes()))
    }

    /// The settings of a queue, or of each subscription to a topic.
    pub fn policy(&self, address: &Address) -> Policy {
        self.policies.policy(address)
    }

    /// The `[[queue]]` and `[[topic]]` entries that are plain names, to be created at start.
    pub fn declared(&self) -> impl Iterator<Item = Address> {
        self.policies.declared().iter().cloned()
    }

    pub fn user(&self, name: &str) -> Option<Arc<User>> {
        self.users.get(name).cloned()
    }

    /// Every user, ordered by name.
    pub fn users(&self) -> impl Iterator<Item = &Arc<User>> {
        self.users.values()
    }

    pub fn has_users(&self) -> bool {
        !self.users.is_empty()
    }

    fn read(text: &str, directory: &Path) -> Result<Self, Fault> {
        let file: Document = toml::from_str(text).map_err(|error| Fault::of_toml(&error, text))?;
        let cpus = match (file.cores, file.cpus) {
            (Some(_), Some(cpus)) => {
                return Err(Fault::new(cpus.span().start, "set `cores` or `cpus`, not both"));
            }
            (Some(count), None) => Some(CpuChoice::First(count)),
            (None, cpus) => cpus.map(|cpus| CpuChoice::Listed(cpus.into_inner())),
        };
        let serve = args::Choices {
            data_dir: file.data_dir.map(|path| directory.join(path)),
            listen: file.listen,
            admin_listen: file.admin_listen,
            cpus: args::CpuArgs(cpus),
            segment_size: file.segment_size,
            memory_limit: file.memory_limit,
            disk_limit: file.disk_limit,
            io: file.io,
            low_latency: file.low_latency,
            allow_anonymous: file.allow_anonymous,
            standby: file.standby,
            log_format: file.log_format,
        };

        let failover_servers = check_each(file.failover_servers, |url| match url.user() {
            Some(_) => Err("every client is told this URL; take the credentials out".into()),
            None => Ok(url),
        })?;
        let tls = check_each(file.tls, |tls| tls.finish(directory))?.pop();

        let mut policies = Policies::default();
        check_each(file.queue, |entry| policies.add(Kind::Queue, entry))?;
        check_each(file.topic, |entry| policies.add(Kind::Topic, entry))?;

        let mut sources = HashSet::new();
        let routes = check_each(file.route, |route| match sources.insert(route.from.clone()) {
            true => Ok(route),
            false => Err(format!("a second route from {:?}; merge their rules", route.from.name)),
        })?;

        let mut names = HashSet::new();
        let bridges = check_each(file.bridge, |bridge| {
            let bridge = bridge.finish(directory)?;
            match names.insert(bridge.name.clone()) {
                true => Ok(bridge),
                false => Err(format!("a second bridge {:?}; give it another `name`", bridge.name)),
            }
        })?;

        let mut users = BTreeMap::new();
        check_each(file.user, |user| match users.insert(user.name.clone(), Arc::new(user)) {
            None => Ok(()),
            Some(user) => Err(format!("a second user {:?}; merge the two", user.name)),
        })?;

        let policies = Arc::new(policies);
        Ok(Self { failover_servers, routes, bridges, tls, serve, policies, users })
    }
}

/// The file as written. Each value is checked as it is read, so that a fault has its line.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Document {
    #[serde(deserialize_with = "values::path")]
    data_dir: Option<PathBuf>,
    #[serde(deserialize_with = "values::listen")]
    listen: Option<SocketAddr>,
    #[serde(deserialize_with = "values::listen")]
    admin_listen: Option<SocketAddr>,
    cores: Option<NonZeroUsize>,
    cpus: Option<Spanned<CpuList>>,
    #[serde(deserialize_with = "values::segment_size")]
    segment_size: Option<u64>,
    #[serde(deserialize_with = "values::memory_limit")]
    memory_limit: Option<u64>,
    #[serde(deserialize_with = "values::size")]
    disk_limit: Option<u64>,
    io: Option<Io>,
    low_latency: Option<bool>,
    allow_anonymous: Option<bool>,
    standby: Option<bool>,
    log_format: Option<LogFormat>,
    failover_servers: Vec<Spanned<AmqpUrl>>,
    tls: Option<Spanned<TlsConfig>>,
    queue: Vec<Spanned<Entry>>,
    topic: Vec<Spanned<Entry>>,
    route: Vec<Spanned<RouteConfig>>,
    user: Vec<Spanned<User>>,
    bridge: Vec<Spanned<BridgeConfig>>,
}

/// Runs a check that needs a whole entry, and blames the entry's first line when it fails.
fn check_each<T, U>(
    entries: impl IntoIterator<Item = Spanned<T>>,
    mut check: impl FnMut(T) -> Result<U, String>,
) -> Result<Vec<U>, Fault> {
    let checked = entries.into_iter().map(|entry| {
        let offset = entry.span().start;
        check(entry.into_inner()).map_err(|message| Fault::new(offset, message))
    });
    checked.collect()
}
