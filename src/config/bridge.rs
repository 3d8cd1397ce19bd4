//! A `[[bridge]]`: messages are taken from one address and forwarded to another.
//!
//! At least one end has a URL. An end without one is on this broker.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use serde::{Deserialize, Serialize};

use super::{Address, AmqpUrl, Kind, Pattern, check_name, route, values};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `from` and `to`")]
pub struct BridgeConfig {
    /// Unique among the bridges; made from the two ends unless the file gives one.
    #[serde(default)]
    pub name: String,
    /// As written, since only the broker at that end knows what its addresses mean.
    pub from: String,
    pub to: String,
    pub from_url: Option<AmqpUrl>,
    pub to_url: Option<AmqpUrl>,
    #[serde(default, deserialize_with = "route::selector")]
    pub selector: Option<String>,
    #[serde(default, deserialize_with = "values::path")]
    pub ca_file: Option<PathBuf>,
    /// Set together with `key`.
    #[serde(default, deserialize_with = "values::path")]
    pub certificate: Option<PathBuf>,
    #[serde(default, deserialize_with = "values::path")]
    pub key: Option<PathBuf>,
    #[serde(default, deserialize_with = "values::path")]
    pub password_file: Option<PathBuf>,
}

impl BridgeConfig {
    /// The password for one of this bridge's URLs: its own, or else the first line of
    /// `password_file`, read now so that a changed password needs no reload.
    pub fn password(&self, url: &AmqpUrl) -> io::Result<Option<String>> {
        let Some(path) = self.password_file.as_ref().filter(|_| lacks_password(url)) else {
            return Ok(url.password().map(String::from));
        };
        let text = fs::read_to_string(path).map_err(|cause| {
            io::Error::new(cause.kind(), format!("cannot read {}: {cause}", path.display()))
        })?;
        Ok(Some(text.trim_start_matches('\u{feff}').lines().next().unwrap_or_default().into()))
    }

    pub(super) fn finish(mut self, directory: &Path) -> Result<Self, String> {
        for (key, address) in [("from", &self.from), ("to", &self.to)] {
            check_name(Address::split(address).1).map_err(|error| format!("`{key}`: {error}"))?;
            let scheme = address.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
            if matches!(scheme.as_deref(), Some("amqp" | "amqps")) {
                return Err(format!("`{key}` takes a destination; put the URL in `{key}_url`"));
            }
        }
        self.check_ends()?;
        let paths = [&mut self.ca_file, &mut self.certificate, &mut self.key];
        for path in paths.into_iter().chain([&mut self.password_file]).flatten() {
            *path = directory.join(&*path);
        }
        if self.name.is_empty() {
            self.name = self.to_string();
        }
        Ok(self)
    }

    fn check_ends(&self) -> Result<(), &'static str> {
        let urls = || self.from_url.iter().chain(&self.to_url);
        let place = |url: &Option<AmqpUrl>| url.as_ref().map(AmqpUrl::to_string);
        let is_pattern = |text| Pattern::is_pattern(Address::split(text).1);
        let from_topic = Address::split(&self.from).0 == Some(Kind::Topic);
        Err(if urls().next().is_none() {
            "a bridge needs `from_url` or `to_url`; within one broker use a [[route]]"
        } else if place(&self.from_url) == place(&self.to_url) && self.from == self.to {
            "a bridge cannot forward a destination to itself"
        } else if self.to_url.is_none() && is_pattern(&self.to) {
            "`to` must name one destination, not a pattern"
        } else if self.from_url.is_none() && is_pattern(&self.from) && !from_topic {
            "`from` can be a pattern only after topic://"
        } else if self.certificate.is_some() != self.key.is_some() {
            "set both `certificate` and `key`, or neither"
        } else if (self.ca_file.is_some() || self.key.is_some()) && !urls().any(AmqpUrl::is_tls) {
            "`ca_file`, `certificate` and `key` need an amqps:// URL"
        } else if self.password_file.is_some() && !urls().any(lacks_password) {
            "`password_file` needs a URL with a user and no password, such as amqp://user@host"
        } else {
            return Ok(());
        })
    }
}

fn lacks_password(url: &AmqpUrl) -> bool {
    url.user().is_some() && url.password().is_none()
}

/// The two ends, such as `outbox -> amqp://other:5672/inbox`.
impl fmt::Display for BridgeConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [from, to] = [&self.from_url, &self.to_url]
            .map(|url| url.as_ref().map(|url| format!("{url}/")).unwrap_or_default());
        write!(f, "{from}{} -> {to}{}", self.from, self.to)
    }
}
