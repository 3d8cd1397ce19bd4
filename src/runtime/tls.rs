//! TLS: the broker's certificates, and the cipher of each connection.
//!
//! A handshake runs on the accepting thread, so its key exchange never stalls a core. The finished
//! [`Session`] then moves to the connection's core, which encrypts and decrypts between socket and shard.

use std::io::{self, BufRead, IoSlice, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{Connection, InvalidMessage, RootCertStore, ServerConfig};
use smallvec::SmallVec;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;

use super::driver::advance;
use crate::broker::Peer;
use crate::broker::limits::HANDSHAKE_MS;
use crate::config::TlsConfig;

/// How much is encrypted for one send, so that a large message is never copied whole.
const RECORDS_PER_SEND: usize = 16;
/// The most plain text in a record, and the most that a record adds to it.
const RECORD_BYTES: usize = 16 << 10;
const RECORD_OVERHEAD_BYTES: usize = 29;

/// The certificates in force. A connection keeps those that it was accepted with.
#[derive(Debug)]
pub struct Tls(RwLock<Credentials>);

impl Tls {
    pub fn new(credentials: Credentials) -> Arc<Self> {
        Arc::new(Self(RwLock::new(credentials)))
    }

    pub fn replace(&self, credentials: Credentials) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = credentials;
    }

    fn current(&self) -> Credentials {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// For the admin port. It always shows the current certificate, and asks clients for none.
    pub fn acceptor(self: &Arc<Self>) -> TlsAcceptor {
        server_config(WebPkiClientVerifier::no_client_auth(), self.clone()).into()
    }

    /// Shakes hands with an AMQP client, within the time limit.
    pub(super) async fn accept(
        &self,
        socket: TcpStream,
        address: SocketAddr,
    ) -> io::Result<(TcpStream, Peer, Session)> {
        let handshake = TlsAcceptor::from(self.current().amqp).accept(socket);
        let stream = tokio::time::timeout(Duration::from_millis(HANDSHAKE_MS), handshake)
            .await
            .map_err(|_| io::Error::other(format!("it took over {} s", HANDSHAKE_MS / 1000)))?
            .map_err(explain_handshake)?;
        let (socket, connection) = stream.into_inner();
        let certificate_user = connection.peer_certificates().and_then(|it| user_of(it.first()?));
        let peer = Peer { address: Some(address), tls: true, certificate_user, can_move: true };
        Ok((socket, peer, Session::new(connection)))
    }
}

impl ResolvesServerCert for Tls {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.current().key)
    }
}

fn explain_handshake(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType)) => {
            io::Error::other("the client does not speak TLS; give it an amqps:// URL")
        }
        _ => error,
    }
}

/// The common name of a certificate's subject, if there is exactly one.
fn user_of(certificate: &CertificateDer) -> Option<String> {
    let certificate = Certificate::from_der(certificate).ok()?;
    let subject = certificate.tbs_certificate().subject();
    if subject.iter().filter(|part| part.oid == COMMON_NAME).count() != 1 {
        return None;
    }
    Some(subject.common_name().ok()??.value().into_owned())
}

/// What the files of a `[tls]` table hold, checked.
#[derive(Clone, Debug)]
pub struct Credentials {
    key: Arc<CertifiedKey>,
    /// It has its own session cache, so no session is resumed under authorities that have changed.
    amqp: Arc<ServerConfig>,
    /// When the broker's own certificate runs out.
    pub expires: SystemTime,
}

/// Never holds any of a file's content.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {path} as the [tls] `{key}`: {problem}")]
pub struct TlsError {
    key: &'static str,
    path: PathBuf,
    problem: String,
}

impl Credentials {
    pub fn load(config: &TlsConfig) -> Result<Self, TlsError> {
        let certificate = PemFile { key: "certificate", path: &config.certificate };
        let key = PemFile { key: "key", path: &config.key };
        let chain = certificate.certificates()?;
        let own = Certificate::from_der(&chain[0])
            .map_err(|error| certificate.error(format!("it is damaged ({error})")))?;
        let expires = own.tbs_certificate().validity().not_after.to_unix_duration();
        let certified = CertifiedKey::from_der(chain, key.private_key()?, &provider());
        let certified = Arc::new(certified.map_err(|error| {
            match error {
                rustls::Error::InconsistentKeys(_) => key.error(format!(
                    "it does not belong to the first certificate in {}",
                    config.certificate.display()
                )),
                rustls::Error::InvalidCertificate(error) => certificate
                    .error(format!("it is not a valid X.509 version 3 certificate ({error})")),
                _ => key.error(
                    "it is not a valid RSA (2048 to 4096 bits), P-256, P-384 or Ed25519 key",
                ),
            }
        })?);
        let clients = match &config.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                PemFile { key: "client_ca", path }.verifier(config.require_client_certificate)?
            }
        };
        Ok(Self {
            amqp: server_config(clients, Arc::new(SingleCertAndKey::from(certified.clone()))),
            key: certified,
            expires: SystemTime::UNIX_EPOCH + expires,
        })
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, as docs/security.md says")]
fn provider() -> Arc<CryptoProvider> {
    let mut provider = ring::default_provider();
    // The fastest of the suites that every TLS 1.3 client has.
    provider
        .cipher_suites
        .sort_by_key(|suite| suite.suite() != rustls::CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
}

fn server_config(
    clients: Arc<dyn ClientCertVerifier>,
    certificate: Arc<dyn ResolvesServerCert>,
) -> Arc<ServerConfig> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("ring has ciphers for TLS 1.2 and 1.3")
        .with_client_cert_verifier(clients)
        .with_cert_resolver(certificate);
    config.ignore_client_order = true;
    Arc::new(config)
}

/// A file, and the key of `[tls]` that names it.
struct PemFile<'a> {
    key: &'static str,
    path: &'a Path,
}

impl PemFile<'_> {
    fn error(&self, problem: impl ToString) -> TlsError {
        TlsError { key: self.key, path: self.path.into(), problem: problem.to_string() }
    }

    /// At least one. `wanted` says what they are.
    fn sections<T: PemObject>(&self, wanted: &str) -> Result<Vec<T>, TlsError> {
        let bytes = std::fs::read(self.path).map_err(|error| self.error(error))?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        match T::pem_slice_iter(text).collect::<Result<Vec<_>, pem::Error>>() {
            Ok(sections) if !sections.is_empty() => Ok(sections),
            Ok(_) => Err(self.error(format!("it holds no {wanted} in PEM form"))),
            // The parser's own words can quote a line of a key.
            Err(_) => Err(self.error("its PEM text is damaged, cut short or encrypted")),
        }
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        self.sections("certificate")
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>, TlsError> {
        Ok(self.sections("unencrypted private key")?.swap_remove(0))
    }

    fn verifier(&self, required: bool) -> Result<Arc<dyn ClientCertVerifier>, TlsError> {
        let mut authorities = RootCertStore::empty();
        for certificate in self.certificates()? {
            authorities.add(certificate).map_err(|error| self.error(error))?;
        }
        let builder = WebPkiClientVerifier::builder_with_provider(authorities.into(), provider());
        let builder = if required { builder } else { builder.allow_unauthenticated() };
        builder.build().map_err(|error| self.error(error))
    }
}

/// The cipher of a connection whose handshake is over.
pub struct Session(Connection);

impl Session {
    pub fn new(connection: impl Into<Connection>) -> Self {
        let mut connection = connection.into();
        connection.set_buffer_limit(None);
        Self(connection)
    }

    /// Appends to `plain` all that can be decrypted once `records` have come.
    /// Returns whether the peer may send more.
    pub fn open(&mut self, mut records: &[u8], plain: &mut Vec<u8>) -> io::Result<bool> {
        loop {
            let state = self.0.process_new_packets().map_err(io::Error::other)?;
            let (mut reader, end) =
                (self.0.reader(), plain.len() + state.plaintext_bytes_to_read());
            while plain.len() < end {
                let chunk = reader.fill_buf()?;
                plain.extend_from_slice(chunk);
                let length = chunk.len();
                reader.consume(length);
            }
            if state.peer_has_closed() || records.is_empty() {
                return Ok(!state.peer_has_closed());
            }
            self.0.read_tls(&mut records)?;
        }
    }

    /// Takes a bounded amount off the front of `slices`, and returns its records, after any that
    /// the session itself has to send. One is made at a time, so that its copies stay in the cache.
    pub fn seal(&mut self, slices: &mut Vec<Bytes>) -> io::Result<Vec<Bytes>> {
        let (mut records, mut sealed) = (Vec::new(), 0);
        let mut vectors: Vec<_> = slices.iter().map(|slice| IoSlice::new(slice)).collect();
        let mut rest = &mut vectors[..];
        while records.len() < RECORDS_PER_SEND {
            let mut room = RECORD_BYTES;
            let front = rest.iter().map_while(|slice| {
                let taken = (room > 0).then(|| &slice[..slice.len().min(room)])?;
                room -= taken.len();
                Some(IoSlice::new(taken))
            });
            let taken = self.0.writer().write_vectored(&front.collect::<SmallVec<[_; 40]>>())?;
            IoSlice::advance_slices(&mut rest, taken);
            sealed += taken;
            if !self.has_output() {
                break;
            }
            let mut record = Vec::with_capacity(taken + RECORD_OVERHEAD_BYTES);
            while self.has_output() {
                self.0.write_tls(&mut record)?;
            }
            records.push(record.into());
        }
        advance(slices, sealed);
        Ok(records)
    }

    pub fn has_output(&self) -> bool {
        self.0.wants_write()
    }

    /// Queues the alert that tells the peer that nothing was cut off. Only the first call does.
    pub(super) fn close(&mut self) {
        self.0.send_close_notify();
    }
}
