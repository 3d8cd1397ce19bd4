//! The `[tls]` table. The files that it names are opened by whoever serves TLS.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::values;

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "one [tls] table")]
pub struct TlsConfig {
    /// Where amqps is served; absent only if `admin` is set.
    #[serde(default, deserialize_with = "values::listen")]
    pub listen: Option<SocketAddr>,
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// The authorities whose client certificates are trusted.
    #[serde(default, deserialize_with = "values::path")]
    pub client_ca: Option<PathBuf>,
    #[serde(default)]
    pub require_client_certificate: bool,
    /// Whether the admin port uses TLS.
    #[serde(default)]
    pub admin: bool,
}

impl TlsConfig {
    pub(super) fn finish(mut self, directory: &Path) -> Result<Self, String> {
        if self.listen.is_none() && !self.admin {
            return Err("[tls] needs `listen`, such as \"0.0.0.0:5671\", or `admin = true`".into());
        }
        if self.require_client_certificate && self.client_ca.is_none() {
            return Err("`require_client_certificate` needs `client_ca`".into());
        }
        for path in [&mut self.certificate, &mut self.key].into_iter().chain(&mut self.client_ca) {
            *path = directory.join(&*path);
        }
        Ok(self)
    }
}
