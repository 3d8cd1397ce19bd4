//! A small AMQP 1.0 client for any async stream: one connection with one session.
//!
//! It has no task of its own, so it talks to the broker only while one of its methods is awaited;
//! wrap other long waits in [`Client::during`]. Nothing here has a deadline but the idle timeout.
//! After an error other than [`Error::NotAccepted`], only `close` is of use.

mod endpoint;
mod tls;
mod transport;

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use bytes::{Buf, Bytes};
use hashbrown::HashMap;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub use endpoint::{Address, Endpoint};
pub use tls::Tls;
pub use transport::advance;

use crate::amqp::{
    self, Attach, DeliveryState, Engine, Event, LinkId, Outcome, Role, SessionId, Source, condition,
};
use transport::Transport;

/// A connection to a broker.
pub struct Client<S = Box<dyn Stream>> {
    transport: Transport<S>,
    engine: Engine,
    session: SessionId,
    mail: Mail,
}

/// What a connection runs on: TCP, TLS or a local socket.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + Sync> Stream for S {}

/// What has come from the broker, and waits for the caller.
#[derive(Default)]
struct Mail {
    is_open: bool,
    answers: HashMap<LinkId, Box<Attach>>,
    deliveries: VecDeque<Delivery>,
    /// Our deliveries whose outcome the caller has not collected.
    outcomes: HashMap<u32, Option<DeliveryState>>,
}

/// A message from the broker.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub link: LinkId,
    pub id: u32,
    /// Whether the broker expects no acknowledgement.
    pub settled: bool,
    pub message: Bytes,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("bad broker URL: {0}")]
    Url(String),
    #[error("the address has no name")]
    EmptyAddress,
    #[error("cannot connect to {endpoint}: {cause}")]
    Connect { endpoint: String, cause: io::Error },
    #[error("lost the connection to the broker: {0}")]
    Io(io::Error),
    #[error("the broker did not answer within {0:?}")]
    NoAnswer(Duration),
    #[error("the broker hung up")]
    HungUp,
    #[error("the connection was closed: {0}")]
    Connection(amqp::Error),
    #[error("the broker closed the link: {0}")]
    Link(amqp::Error),
    #[error("the broker does not apply selectors to this address")]
    SelectorIgnored,
    #[error("the broker did not accept the message: {0}")]
    NotAccepted(amqp::Error),
}

/// A name that no other client uses, for a container or a link.
pub fn unique_name() -> String {
    format!("postino-{}", uuid::Uuid::new_v4())
}

impl Client {
    /// Connects and logs in.
    pub async fn connect(endpoint: &Endpoint) -> Result<Self, Error> {
        Self::connect_as(endpoint, &unique_name()).await
    }

    /// The same, under the container id that the client's durable subscriptions belong to.
    pub async fn connect_as(endpoint: &Endpoint, container_id: &str) -> Result<Self, Error> {
        let Some(certified) = endpoint.by_certificate() else {
            return Self::dial(endpoint, container_id).await;
        };
        match Self::dial(&certified, container_id).await {
            // A broker may ask for a certificate and yet have no user for it.
            Err(Error::Connection(error)) if error.condition == condition::UNAUTHORIZED_ACCESS => {
                Self::dial(endpoint, container_id).await.or(Err(Error::Connection(error)))
            }
            result => result,
        }
    }

    async fn dial(endpoint: &Endpoint, container_id: &str) -> Result<Self, Error> {
        let connect = async {
            let stream = TcpStream::connect((endpoint.host.as_str(), endpoint.port)).await?;
            stream.set_nodelay(true)?;
            Ok(match &endpoint.tls {
                None => Box::new(stream) as Box<dyn Stream>,
                Some(tls) => Box::new(tls.secure(&endpoint.host, stream).await?),
            })
        };
        let stream = connect
            .await
            .map_err(|cause| Error::Connect { endpoint: endpoint.to_string(), cause })?;
        Self::over(stream, endpoint.engine(container_id.into())).await
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Client<S> {
    /// Logs in over a stream that is already connected, with a new [`Endpoint::engine`].
    pub async fn over(stream: S, engine: Engine) -> Result<Self, Error> {
        let transport = Transport::new(stream);
        let mut client = Self { transport, engine, session: SessionId(0), mail: Mail::default() };
        client.until(|client| client.mail.is_open).await?;
        client.session = client.engine.begin().map_err(Error::Connection)?;
        Ok(client)
    }

    /// Attaches a link, and returns it with the broker's answer. It fails if the broker would
    /// ignore the link's selector.
    pub async fn attach(&mut self, attach: Attach) -> Result<(LinkId, Attach), Error> {
        let selects = |attach: &Attach| attach.source.as_ref().and_then(Source::selector).is_some();
        let wants_selector = selects(&attach);
        let link = self.engine.attach(self.session, attach).map_err(Error::Link)?;
        loop {
            // A refusal is followed by a detach, which makes `turn` fail with the reason.
            match self.mail.answers.remove(&link) {
                None => self.turn().await?,
                Some(answer) if answer.is_refusal() => {}
                Some(answer) if wants_selector && !selects(&answer) => {
                    return Err(Error::SelectorIgnored);
                }
                Some(answer) => return Ok((link, *answer)),
            }
        }
    }

    pub async fn sender(&mut self, address: &Address) -> Result<LinkId, Error> {
        Ok(self.attach(address.sender(unique_name())).await?.0)
    }

    /// Attaches a receiver, which has no credit yet; `adjust` may change its source.
    pub async fn receiver(
        &mut self,
        address: &Address,
        selector: Option<&str>,
        adjust: impl FnOnce(&mut Source),
    ) -> Result<LinkId, Error> {
        Ok(self.attach(address.receiver(unique_name(), selector, adjust)).await?.0)
    }

    /// Sends a message and waits for the broker to accept it.
    pub async fn send(&mut self, link: LinkId, message: Bytes) -> Result<(), Error> {
        let id = self.start_send(link, message).await?;
        self.accepted(id).await
    }

    /// Waits for credit, queues a message, and returns the id to pass to [`Self::accepted`].
    /// If it is cancelled, the message is not sent.
    pub async fn start_send(&mut self, link: LinkId, message: Bytes) -> Result<u32, Error> {
        loop {
            match self.try_send(link, &message) {
                Some(id) => return Ok(id),
                None => self.turn().await?,
            }
        }
    }

    /// Queues a message if the link has credit, and returns its delivery id.
    pub fn try_send(&mut self, link: LinkId, message: &Bytes) -> Option<u32> {
        self.engine.can_send(link).then(|| {
            let id = self.engine.send(link, false, None, &[], message, 0..message.len());
            self.mail.outcomes.insert(id, None);
            id
        })
    }

    /// Collects the outcome of a delivery, if it has come.
    pub fn try_outcome(&mut self, id: u32) -> Option<DeliveryState> {
        self.mail.outcomes.get(&id)?.as_ref()?;
        self.mail.outcomes.remove(&id)?
    }

    /// Waits for the broker to accept a delivery. It may be cancelled and called again.
    pub async fn accepted(&mut self, id: u32) -> Result<(), Error> {
        self.until(|client| client.mail.outcomes.get(&id) != Some(&None)).await?;
        match self.try_outcome(id).as_ref().and_then(DeliveryState::outcome) {
            Some(Outcome::Accepted) => Ok(()),
            Some(Outcome::Rejected(error)) => Err(Error::NotAccepted(reason(error.clone()))),
            _ => {
                Err(Error::NotAccepted(amqp::Error::new(condition::NOT_ALLOWED, "it was released")))
            }
        }
    }

    /// The messages that the broker may still send on a link.
    pub fn credit(&self, link: LinkId) -> u32 {
        self.engine.credit(link)
    }

    /// Whether a message on this link has used its credit, and not all of it has come yet.
    pub fn is_receiving(&self, link: LinkId) -> bool {
        self.engine.is_receiving(link)
    }

    /// Lets the broker send `credit` messages from now, in place of what it had left.
    pub fn set_credit(&mut self, link: LinkId, credit: u32) {
        self.engine.set_credit(link, credit);
    }

    /// Fetches up to `credit` messages that the broker has now, for [`Self::try_receive`], and
    /// leaves the link without credit.
    pub async fn drain(&mut self, link: LinkId, credit: u32) -> Result<(), Error> {
        self.engine.drain(link, credit);
        self.until(|client| client.credit(link) == 0 && !client.is_receiving(link)).await
    }

    /// Waits until [`Self::try_receive`] has a message. It may be cancelled without losing one.
    pub async fn readable(&mut self) -> Result<(), Error> {
        self.until(|client| !client.mail.deliveries.is_empty()).await
    }

    /// The oldest message that has come, on any link.
    pub fn try_receive(&mut self) -> Option<Delivery> {
        self.mail.deliveries.pop_front()
    }

    /// Queues the outcome of a delivery, which goes out during the next wait.
    pub fn settle(&mut self, delivery: &Delivery, state: &DeliveryState) {
        if !delivery.settled {
            self.engine.settle(self.session, Role::Receiver, delivery.id, delivery.id, state);
        }
    }

    /// Waits until all that is queued has been written to the stream.
    pub async fn flush(&mut self) -> Result<(), Error> {
        self.until(|client| client.transport.is_flushed(&client.engine)).await
    }

    /// Waits until something has been read or written, and handles all that has come. It may be
    /// cancelled.
    pub async fn progress(&mut self) -> Result<(), Error> {
        self.turn().await?;
        while self.handle_next()? {}
        Ok(())
    }

    /// Stops or resumes reading. Outcomes and heartbeats still go out.
    pub fn set_reading(&mut self, is_reading: bool) {
        self.transport.is_reading = is_reading;
    }

    /// Keeps the connection going while `work` runs. If the connection fails, `work` is dropped.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Error> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                biased;
                result = &mut work => return Ok(result),
                turned = self.turn() => turned?,
            }
        }
    }

    /// Releases the messages not taken, and closes the connection. Once the broker has answered,
    /// it has seen every outcome.
    pub async fn close(mut self) -> Result<(), Error> {
        if self.engine.is_closed() {
            return Err(Error::HungUp);
        }
        while let Some(delivery) = self.try_receive() {
            self.settle(&delivery, &DeliveryState::RELEASED);
        }
        self.engine.close(None);
        self.set_reading(true);
        self.until(|client| client.engine.is_finished()).await
    }

    async fn until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<(), Error> {
        while !is_done(self) {
            self.turn().await?;
        }
        Ok(())
    }

    /// Handles one event, waiting for input if there is none. One at a time, so that what came
    /// before a failure is seen before it.
    async fn turn(&mut self) -> Result<(), Error> {
        if self.handle_next()? { Ok(()) } else { self.transport.turn(&mut self.engine).await }
    }

    /// Returns false if more input is needed.
    fn handle_next(&mut self) -> Result<bool, Error> {
        let mut input = &self.transport.input[..];
        let handled = match self.engine.next_event(&mut input) {
            Ok(Some(event)) => Some(self.mail.handle(event, &mut self.engine)),
            Ok(None) => None,
            Err(error) => Some(Err(Error::Connection(error))),
        };
        let consumed = self.transport.input.len() - input.len();
        self.transport.input.advance(consumed);
        Ok(handled.transpose()?.is_some() || consumed > 0)
    }
}

impl Mail {
    fn handle(&mut self, event: Event, engine: &mut Engine) -> Result<(), Error> {
        match event {
            Event::Open(_) => self.is_open = true,
            Event::Attached { link, attach } => _ = self.answers.insert(link, attach),
            Event::Attach { link, .. } => {
                engine.refuse(link, amqp::Error::new(condition::NOT_ALLOWED, "this is a client"));
            }
            Event::Transfer { link, delivery_id: id, settled, payload, .. } => {
                let message = payload.into_owned().into();
                self.deliveries.push_back(Delivery { link, id, settled, message });
            }
            Event::Disposition { role: Role::Receiver, first, last, settled, state, .. } => {
                let is_final = settled || state.as_ref().is_some_and(|s| s.outcome().is_some());
                if is_final {
                    self.note_outcome(first, last, state.unwrap_or(DeliveryState::RELEASED));
                }
            }
            Event::Detach { error, .. } => return Err(Error::Link(reason(error))),
            Event::End { error, .. } => return Err(Error::Connection(reason(error))),
            Event::Close { error } | Event::Closed { error: error @ Some(_) } => {
                engine.close(None);
                return Err(Error::Connection(reason(error)));
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes time in proportion to the range or to our deliveries, whichever is less.
    fn note_outcome(&mut self, first: u32, last: u32, state: DeliveryState) {
        let span = last.wrapping_sub(first);
        let ids: Vec<u32> = match (span as usize) < self.outcomes.len() {
            true => (0..=span).map(|offset| first.wrapping_add(offset)).collect(),
            false => {
                self.outcomes.keys().copied().filter(|id| id.wrapping_sub(first) <= span).collect()
            }
        };
        for id in ids {
            if let Some(outcome) = self.outcomes.get_mut(&id) {
                outcome.get_or_insert_with(|| state.clone());
            }
        }
    }
}

/// The error that a broker gave, or one that says it gave none.
pub fn reason(error: Option<Box<amqp::Error>>) -> amqp::Error {
    error.map_or_else(|| amqp::Error::new(condition::INTERNAL_ERROR, "no reason given"), |e| *e)
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

    use super::*;
    use crate::amqp::{Accept, Limits, Open, SaslCode};

    /// A broker that accepts every link with a plain source, whatever was asked for.
    async fn plain_broker(mut stream: DuplexStream) {
        let mut engine = Engine::server(Limits::default(), &["ANONYMOUS"]);
        let mut input = Vec::new();
        while stream.read_buf(&mut input).await.unwrap() > 0 {
            let mut rest = &input[..];
            while let Some(event) = engine.next_event(&mut rest).unwrap() {
                match event {
                    Event::SaslInit(_) => engine.sasl_outcome(SaslCode::Ok),
                    Event::Open(_) => engine.open(&Open::default()),
                    Event::Attach { link, attach, .. } => {
                        let source = Some(Source::default());
                        engine.accept(link, Accept { source, ..Accept::echo(&attach) });
                    }
                    _ => {}
                }
            }
            input = rest.to_vec();
            let mut slices = Vec::new();
            engine.take_output(&mut slices);
            stream.write_all(&slices.concat()).await.unwrap();
        }
    }

    #[tokio::test]
    async fn receiver_fails_rather_than_take_messages_that_were_not_asked_for() {
        let (ours, theirs) = tokio::io::duplex(4096);
        tokio::spawn(plain_broker(theirs));
        let endpoint: Endpoint = Endpoint::DEFAULT_URL.parse().unwrap();
        let mut client = Client::over(ours, endpoint.engine(unique_name())).await.unwrap();
        let address = "orders".parse().unwrap();
        assert!(client.receiver(&address, None, |_| {}).await.is_ok());
        let selected = client.receiver(&address, Some("a = 1"), |_| {}).await;
        assert!(matches!(selected, Err(Error::SelectorIgnored)));
    }
}
