//! What the commands that speak AMQP share: the broker's URL, a runtime, and deadlines.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use super::Exit;
use crate::client::{self, Client, Endpoint, Tls};

/// How long a broker may take over a request that needs no other client.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(super) struct Broker {
    /// The broker, as amqp[s]://[USER:PASSWORD@]HOST[:PORT]
    // Not parsed by clap, whose errors would repeat the password.
    #[arg(long, env = "POSTINO_URL", hide_env_values = true, default_value = Endpoint::DEFAULT_URL)]
    url: String,
    /// The authorities to trust for amqps://, as PEM [default: the system's]
    #[arg(long, env = "POSTINO_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// A client certificate for amqps://, as PEM; it is the login unless the URL has a user
    #[arg(long, value_name = "FILE", requires = "key")]
    certificate: Option<PathBuf>,
    /// The private key of --certificate, as PEM
    #[arg(long, value_name = "FILE", requires = "certificate")]
    key: Option<PathBuf>,
}

impl Broker {
    pub async fn connect(&self, timeout: Duration) -> Result<Client, Box<dyn Error>> {
        let endpoint: Endpoint = self.url.parse()?;
        if endpoint.tls.is_none() && self.certificate.is_some() {
            return Err("--certificate needs an amqps:// URL".into());
        }
        let identity = self.certificate.clone().zip(self.key.clone());
        let endpoint = endpoint.with_tls(Tls { ca_file: self.ca_file.clone(), identity });
        within(timeout, &format!("{endpoint} did not answer"), Client::connect(&endpoint)).await
    }
}

/// Gives up on `request` after `timeout`, saying `otherwise`.
pub(super) async fn within<T>(
    timeout: Duration,
    otherwise: &str,
    request: impl Future<Output = Result<T, client::Error>>,
) -> Result<T, Box<dyn Error>> {
    match tokio::time::timeout(timeout, request).await {
        Ok(answer) => Ok(answer?),
        Err(_) => Err(format!("{otherwise} within {timeout:?}").into()),
    }
}

pub(super) fn block_on(command: impl Future<Output = Exit>) -> Exit {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let exit = runtime.block_on(command);
    // A write to a stalled stdout must not keep the process alive.
    runtime.shutdown_background();
    exit
}
