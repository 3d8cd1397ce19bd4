//! What the commands that speak AMQP share: the broker's URL, a runtime, and deadlines.

use std::error::Error;
use std::time::Duration;

use super::Exit;
use crate::client::{self, Client, Endpoint};

/// How long a broker may take over a request that needs no other client.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(super) struct Broker {
    /// The broker, as amqp://[USER:PASSWORD@]HOST[:PORT]
    // Not parsed by clap, whose errors would repeat the password.
    #[arg(long, env = "POSTINO_URL", hide_env_values = true, default_value = Endpoint::DEFAULT_URL)]
    url: String,
}

impl Broker {
    pub async fn connect(&self, timeout: Duration) -> Result<Client, Box<dyn Error>> {
        let endpoint: Endpoint = self.url.parse()?;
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
