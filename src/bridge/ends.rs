//! Connects a bridge to its source and its target, on this broker or another.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::UnixStream;

use super::mark::{Identity, Marker};
use crate::amqp::message::POSITION;
use crate::amqp::{Attach, ExpiryPolicy, LinkId, Outcome, SaslInit};
use crate::client::{self, Address, Client, Endpoint, Tls};
use crate::config::{AmqpUrl, BridgeConfig};
use crate::runtime::Broker;

/// For connecting, logging in and attaching together.
const OPEN_PATIENCE: Duration = Duration::from_secs(30);
pub(super) const CLOSE_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Ends {
    broker: Arc<Broker>,
    pub config: BridgeConfig,
    identity: Identity,
}

/// A connection with its one link.
pub(super) struct End {
    pub client: Client,
    pub link: LinkId,
    /// The largest message that the broker takes.
    pub message_bytes_max: u64,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("source: {0}")]
    Source(client::Error),
    #[error("target: {0}")]
    Target(client::Error),
}

impl Ends {
    pub fn new(broker: Arc<Broker>, config: BridgeConfig) -> Self {
        let identity = Identity::new(broker.data_dir.secret(0), &config.name);
        Self { broker, config, identity }
    }

    pub fn marker(&self) -> Marker {
        // An anonymous or local link may carry any user's message. A login may carry only its own.
        let login = self.config.to_url.as_ref().and_then(|url| match url.user() {
            None if url.is_tls() && self.config.certificate.is_some() => Some(""),
            user => user,
        });
        Marker::new(self.identity, &self.config.to_string(), login)
    }

    /// The link has no credit yet.
    pub async fn source(&self) -> Result<End, Failure> {
        let request = |address: Address| {
            let (name, selector) = (self.config.name.clone(), self.config.selector.as_deref());
            // This makes the subscription to a topic durable, and means nothing to a queue.
            let attach = address.receiver(name, selector, |source| {
                (source.durable, source.expiry_policy) = (2, ExpiryPolicy::Never);
                source.default_outcome = Some(Outcome::Released);
            });
            Attach { desired_capabilities: vec![POSITION.into()], ..attach }
        };
        let BridgeConfig { from_url, from, .. } = &self.config;
        self.open(from_url.as_ref(), from, "in", request).await.map_err(Failure::Source)
    }

    pub async fn target(&self) -> Result<End, Failure> {
        let BridgeConfig { to_url, to, name, .. } = &self.config;
        let request = |address: Address| address.sender(name.clone());
        self.open(to_url.as_ref(), to, "out", request).await.map_err(Failure::Target)
    }

    async fn open(
        &self,
        url: Option<&AmqpUrl>,
        address: &str,
        side: &str,
        request: impl FnOnce(Address) -> Attach,
    ) -> Result<End, client::Error> {
        let open = async {
            let container_id = format!("postino-bridge-{}-{side}", self.identity);
            let mut client = match url {
                Some(url) => Client::connect_as(&self.endpoint(url)?, &container_id).await?,
                None => self.connect_here(container_id).await?,
            };
            let (link, answer) = client.attach(request(address.parse()?)).await?;
            let limit = answer.max_message_size.filter(|&bytes| bytes > 0);
            Ok(End { client, link, message_bytes_max: limit.unwrap_or(u64::MAX) })
        };
        let answer = tokio::time::timeout(OPEN_PATIENCE, open).await;
        answer.unwrap_or(Err(client::Error::NoAnswer(OPEN_PATIENCE)))
    }

    async fn connect_here(&self, container_id: String) -> Result<Client, client::Error> {
        let connect = || {
            let socket = self.broker.connect()?;
            socket.set_nonblocking(true)?;
            UnixStream::from_std(socket)
        };
        let stream: Box<dyn client::Stream> =
            Box::new(connect().map_err(|cause| client::Error::Connect {
                endpoint: "this broker".into(),
                cause,
            })?);
        let anonymous: Endpoint = Endpoint::DEFAULT_URL.parse()?;
        Client::over(stream, anonymous.engine(container_id)).await
    }

    fn endpoint(&self, url: &AmqpUrl) -> Result<Endpoint, client::Error> {
        let mut endpoint = Endpoint::from(url).with_tls(Tls::from(&self.config));
        let password = self
            .config
            .password(url)
            .map_err(|cause| client::Error::Connect { endpoint: url.to_string(), cause })?;
        if let Some((user, password)) = url.user().zip(password) {
            endpoint.login = SaslInit::plain(user, &password);
        }
        Ok(endpoint)
    }
}

impl End {
    /// Closes the connection in order, if it still works.
    pub async fn close(self) {
        // Failing that, the broker takes back what was unsettled when the socket closes.
        let _ = tokio::time::timeout(CLOSE_PATIENCE, self.client.close()).await;
    }
}
