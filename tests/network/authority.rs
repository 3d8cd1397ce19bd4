//! Certificates that are made for one test.

use std::fs;
use std::path::{Path, PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};

use crate::support::Broker;

/// Takes the files that [`Authority::prepare`] writes.
pub const TLS: &str = "
[tls]
listen = '127.0.0.1:0'
certificate = 'broker.pem'
key = 'broker.key'
client_ca = 'ca.pem'
";

pub struct Authority {
    dir: PathBuf,
    issuer: CertifiedIssuer<'static, KeyPair>,
}

impl Authority {
    /// Writes its own certificate to `<name>.pem`.
    pub fn new(dir: &Path, name: &str) -> Self {
        let mut params = params(name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        fs::write(dir.join(name).with_extension("pem"), issuer.pem()).unwrap();
        Self { dir: dir.into(), issuer }
    }

    /// A broker that is not started yet, with the authority `ca` and a certificate from it.
    pub fn prepare(flags: &[&str], toml: &str) -> (Broker, Self) {
        let broker = Broker::prepare(flags, toml);
        let authority = Self::new(broker.dir(), "ca");
        authority.issue("broker", "broker");
        (broker, authority)
    }

    pub fn start(flags: &[&str], toml: &str) -> (Broker, Self) {
        let (mut broker, authority) = Self::prepare(flags, toml);
        broker.restart();
        (broker, authority)
    }

    /// Writes `<file>.pem` and `<file>.key`.
    pub fn issue(&self, file: &str, common_name: &str) {
        self.sign(file, &params(common_name));
    }

    pub fn issue_expired(&self, file: &str, common_name: &str) {
        let mut params = params(common_name);
        params.not_after = date_time_ymd(2001, 2, 3);
        self.sign(file, &params);
    }

    fn sign(&self, file: &str, params: &CertificateParams) {
        let (key, path) = (KeyPair::generate().unwrap(), self.dir.join(file));
        let certificate = params.signed_by(&key, &self.issuer).unwrap();
        fs::write(path.with_extension("pem"), certificate.pem()).unwrap();
        fs::write(path.with_extension("key"), key.serialize_pem()).unwrap();
    }
}

fn params(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}
