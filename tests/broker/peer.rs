//! A client built on fe2o3-amqp, which shares no code with the broker. Every wait has a deadline.

use std::fmt::Display;
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, SystemTime};

use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::link::ReceiverAttachError;
use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::messaging::{
    AmqpValue, Header, Message, Modified, Outcome, Priority, Properties, Source, Target,
    TerminusDurability, TerminusExpiryPolicy,
};
use fe2o3_amqp::types::primitives::{SimpleValue, Symbol, Value};
use fe2o3_amqp::{Connection, Receiver, Sender, Session};
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;

use crate::support::{Broker, PATIENCE};

pub type Delivery = fe2o3_amqp::Delivery<AmqpValue<String>>;

pub struct Peer {
    connection: ConnectionHandle<()>,
    pub session: SessionHandle<()>,
    socket: TcpStream,
    links: usize,
}

impl Peer {
    pub async fn connect(broker: &Broker) -> Self {
        Self::connect_as(broker, &uuid::Uuid::new_v4().to_string()).await
    }

    pub async fn connect_as(broker: &Broker, client_id: &str) -> Self {
        let socket = TcpStream::connect(broker.address()).unwrap();
        socket.set_nonblocking(true).and_then(|()| socket.set_nodelay(true)).unwrap();
        let stream = tokio::net::TcpStream::from_std(socket.try_clone().unwrap()).unwrap();
        let opening = Connection::builder().container_id(client_id).open_with_stream(stream);
        let mut connection = soon("open", opening).await.unwrap();
        let session = soon("begin", Session::begin(&mut connection)).await.unwrap();
        Self { connection, session, socket, links: 0 }
    }

    fn link_name(&mut self) -> String {
        self.links += 1;
        format!("link-{}", self.links)
    }

    pub async fn producer(&mut self, address: &str) -> Producer {
        self.producer_to(Target::builder().address(address).build()).await
    }

    pub async fn producer_to(&mut self, target: Target) -> Producer {
        let link = Sender::builder().name(self.link_name()).target(target);
        Producer(soon("attach", link.attach(&mut self.session)).await.unwrap())
    }

    /// A consumer that gets `credit` once, and acknowledges nothing by itself.
    pub async fn consumer(&mut self, address: &str, credit: u32) -> Consumer {
        let name = self.link_name();
        self.attach(&name, Source::builder().address(address).build(), credit).await.unwrap()
    }

    pub async fn select(
        &mut self,
        address: &str,
        selector: &str,
        credit: u32,
    ) -> Result<Consumer, ReceiverAttachError> {
        let descriptor = Descriptor::Code(0x0000_468C_0000_0004);
        let filter = Described { descriptor, value: Value::from(selector) };
        let source = Source::builder().address(address).add_to_filter("jms-selector", filter);
        let name = self.link_name();
        self.attach(&name, source.build(), credit).await
    }

    /// Creates or resumes a durable subscription.
    pub async fn subscribe(&mut self, topic: &str, name: &str, credit: u32) -> Consumer {
        let source = (Source::builder().address(topic))
            .durable(TerminusDurability::UnsettledState)
            .expiry_policy(TerminusExpiryPolicy::Never);
        self.attach(name, source.build(), credit).await.unwrap()
    }

    async fn attach(
        &mut self,
        name: &str,
        source: Source,
        credit: u32,
    ) -> Result<Consumer, ReceiverAttachError> {
        let link = Receiver::builder().name(name).source(source).credit_mode(CreditMode::Manual);
        let mut receiver = soon("attach", link.attach(&mut self.session)).await?;
        receiver.set_credit(credit).await.unwrap();
        Ok(Consumer(receiver))
    }

    /// Returns once the broker has read all that was said before, and synced its outcomes.
    pub async fn round_trip(&mut self) {
        let Producer(sender) = self.producer("round-trip").await;
        soon("detach", sender.close()).await.unwrap();
    }

    pub async fn close(mut self) {
        self.round_trip().await;
        soon("end", self.session.end()).await.unwrap();
        soon("close", self.connection.close()).await.unwrap();
    }

    /// Drops the socket without a word, as a client that crashes does.
    pub async fn crash(mut self) {
        self.round_trip().await;
        self.socket.shutdown(Shutdown::Both).unwrap();
    }

    /// Waits for the broker to close the connection, and returns what it said.
    pub async fn closed(mut self) -> String {
        format!("{:?}", soon("close", self.connection.on_close()).await)
    }
}

pub struct Producer(pub Sender);

impl Producer {
    /// The error is the condition and description of a rejection.
    pub async fn try_send(&mut self, text: impl Into<Text>) -> Result<(), String> {
        match soon("an outcome", self.0.send(text.into().0)).await.unwrap() {
            Outcome::Accepted(_) => Ok(()),
            other => Err(format!("{other:?}")),
        }
    }

    pub async fn send(&mut self, text: impl Into<Text>) {
        self.try_send(text).await.unwrap();
    }

    /// Sends without waiting, and then expects every message to be accepted.
    pub async fn send_all(&mut self, texts: impl IntoIterator<Item = impl Into<Text>>) {
        let mut outcomes = Vec::new();
        for text in texts {
            outcomes.push(soon("credit", self.0.send_batchable(text.into().0)).await.unwrap());
        }
        for outcome in outcomes {
            let outcome = soon("an outcome", outcome).await.unwrap();
            assert!(outcome.is_accepted(), "{outcome:?}");
        }
    }
}

pub struct Consumer(pub Receiver);

impl Consumer {
    /// The next delivery, left unsettled.
    pub async fn next(&mut self) -> Delivery {
        soon("a delivery", self.0.recv()).await.unwrap()
    }

    /// The next deliveries, left unsettled.
    pub async fn hold(&mut self, count: usize) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        while deliveries.len() < count {
            deliveries.push(self.next().await);
        }
        deliveries
    }

    /// Accepts the next deliveries, and returns their bodies.
    pub async fn take(&mut self, count: usize) -> Vec<String> {
        let deliveries = self.hold(count).await;
        self.0.accept_all(&deliveries).await.unwrap();
        deliveries.iter().map(|delivery| body(delivery).into()).collect()
    }

    pub async fn fail(&self, delivery: &Delivery) {
        let failed = Modified {
            delivery_failed: Some(true),
            undeliverable_here: None,
            message_annotations: None,
        };
        self.0.modify(delivery, failed).await.unwrap();
    }

    pub async fn set_credit(&mut self, credit: u32) {
        self.0.set_credit(credit).await.unwrap();
    }
}

/// A text message, persistent unless told otherwise.
pub struct Text(pub Message<AmqpValue<String>>);

pub fn text(body: impl Display) -> Text {
    let header = Header { durable: true, ..Header::default() };
    Text(Message::builder().header(header).value(body.to_string()).build())
}

impl<T: Display> From<T> for Text {
    fn from(body: T) -> Self {
        text(body)
    }
}

impl Text {
    fn header(mut self, set: impl FnOnce(&mut Header)) -> Self {
        set(self.0.header.get_or_insert_default());
        self
    }

    pub fn non_persistent(self) -> Self {
        self.header(|header| header.durable = false)
    }

    pub fn priority(self, priority: u8) -> Self {
        self.header(|header| header.priority = Priority(priority))
    }

    pub fn ttl(self, ms: u32) -> Self {
        self.header(|header| header.ttl = Some(ms))
    }

    pub fn with(mut self, set: impl FnOnce(&mut Properties)) -> Self {
        set(self.0.properties.get_or_insert_default());
        self
    }

    pub fn group(self, group: &str) -> Self {
        self.with(|properties| properties.group_id = Some(group.into()))
    }

    pub fn property(mut self, name: &str, value: impl Into<SimpleValue>) -> Self {
        self.0.application_properties.get_or_insert_default().insert(name.into(), value.into());
        self
    }

    pub fn deliver_at(mut self, time: SystemTime) -> Self {
        let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap();
        let ms = (since_epoch + Duration::from_millis(1)).as_millis() as i64;
        let key = Symbol::from("x-opt-delivery-time");
        self.0.message_annotations.get_or_insert_default().insert(key.into(), ms.into());
        self
    }
}

pub fn body(delivery: &Delivery) -> &str {
    &delivery.body().0
}

pub fn delivery_count(delivery: &Delivery) -> u32 {
    delivery.message().header.as_ref().map_or(0, |header| header.delivery_count)
}

/// Each delivery's body and delivery count.
pub fn counted(deliveries: &[Delivery]) -> Vec<(&str, u32)> {
    deliveries.iter().map(|delivery| (body(delivery), delivery_count(delivery))).collect()
}

pub fn property<'a>(delivery: &'a Delivery, name: &str) -> &'a SimpleValue {
    delivery.message().application_properties.as_ref().and_then(|all| all.get(name)).unwrap()
}

pub fn bodies(items: impl IntoIterator<Item = impl Display>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

/// Sends over a connection of its own.
pub async fn fill(broker: &Broker, to: &str, texts: impl IntoIterator<Item = impl Into<Text>>) {
    let mut peer = Peer::connect(broker).await;
    peer.producer(to).await.send_all(texts).await;
    peer.close().await;
}

pub async fn soon<T>(what: &str, work: impl Future<Output = T>) -> T {
    let result = tokio::time::timeout(PATIENCE, work).await;
    result.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}
