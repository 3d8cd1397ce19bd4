//! The client's side of TLS. The files are read for each connection, so renewed ones need no restart.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::config::BridgeConfig;

/// Whom to trust and who to be, as PEM files. The broker's certificate is always checked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tls {
    /// Replaces the system's authorities.
    pub ca_file: Option<PathBuf>,
    /// A client certificate chain, and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl From<&BridgeConfig> for Tls {
    fn from(bridge: &BridgeConfig) -> Self {
        let identity = bridge.certificate.clone().zip(bridge.key.clone());
        Self { ca_file: bridge.ca_file.clone(), identity }
    }
}

impl Tls {
    pub fn config(&self) -> io::Result<Arc<ClientConfig>> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca_file {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
        let provider = rustls::crypto::ring::default_provider();
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(roots);
        let Some((chain, key)) = &self.identity else {
            return Ok(builder.with_no_client_auth().into());
        };
        let secret = PrivateKeyDer::from_pem_file(key)
            .map_err(|cause| unreadable("a private key", key, &cause))?;
        let config =
            builder.with_client_auth_cert(certificates(chain)?, secret).map_err(|cause| {
                let (key, chain) = (key.display(), chain.display());
                io::Error::other(format!("cannot use the key {key} with {chain}: {cause}"))
            })?;
        Ok(config.into())
    }

    pub(super) async fn secure(
        &self,
        host: &str,
        stream: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        TlsConnector::from(self.config()?).connect(name, stream).await
    }
}

fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|found| if found.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(found) })
        .map_err(|cause| unreadable("certificates", path, &cause))
}

fn unreadable(what: &str, path: &Path, cause: &pem::Error) -> io::Error {
    io::Error::other(format!("cannot read {what} in PEM form from {}: {cause}", path.display()))
}
