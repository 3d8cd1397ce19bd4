//! What the tests do to a broker as its client, and the configuration that they share.

use std::ops::Range;

use bytes::Bytes;
use postino::amqp::DeliveryState;
use postino::amqp::message::{Builder, View};
use postino::client::{Client, Delivery};

use crate::support::{Broker, PATIENCE};

pub fn start(toml: &str) -> Broker {
    Broker::start(&["--cores", "1"], toml)
}

/// A bridge from the local `from` to `to` at `url`. More keys may be appended.
pub fn push(from: &str, to: &str, url: &str) -> String {
    format!("[[bridge]]\nname = 'push'\nfrom = '{from}'\nto = '{to}'\nto_url = '{url}'\n")
}

/// A bridge from `from` at `url` to the local `to`. More keys may be appended.
pub fn pull(url: &str, from: &str, to: &str) -> String {
    format!("[[bridge]]\nname = 'pull'\nfrom_url = '{url}'\nfrom = '{from}'\nto = '{to}'\n")
}

pub fn numbered(numbers: Range<i64>) -> impl Iterator<Item = Builder> {
    numbers.map(|n| Builder::new().durable(true).message_id(format!("m{n}")).property("n", n))
}

pub fn numbers(messages: &[Bytes]) -> Vec<i64> {
    messages.iter().map(|it| View::new(it).property("n").unwrap().as_i64().unwrap()).collect()
}

fn with_client<T>(url: &str, work: impl AsyncFnOnce(&mut Client) -> T) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let run = async {
        let mut client = Client::connect(&url.parse().unwrap()).await.unwrap();
        let result = work(&mut client).await;
        client.close().await.unwrap();
        result
    };
    runtime.block_on(async { tokio::time::timeout(PATIENCE, run).await.expect("no hang") })
}

pub fn send(url: &str, address: &str, messages: impl IntoIterator<Item = Builder>) {
    with_client(url, async |client| {
        let (link, mut ids) = (client.sender(&address.parse().unwrap()).await.unwrap(), Vec::new());
        for message in messages {
            ids.push(client.start_send(link, message.build().into()).await.unwrap());
        }
        for id in ids {
            client.accepted(id).await.unwrap();
        }
    });
}

/// Waits for `count` messages and consumes them.
pub fn receive(url: &str, address: &str, count: usize) -> Vec<Bytes> {
    with_client(url, async |client| {
        let link = client.receiver(&address.parse().unwrap(), None, |_| {}).await.unwrap();
        client.set_credit(link, count as u32);
        let mut messages = Vec::new();
        while messages.len() < count {
            client.readable().await.unwrap();
            let delivery = client.try_receive().unwrap();
            client.settle(&delivery, &DeliveryState::ACCEPTED);
            messages.push(delivery.message);
        }
        messages
    })
}

/// The messages that a queue could deliver now.
pub fn browse(url: &str, queue: &str) -> Vec<Bytes> {
    with_client(url, async |client| {
        let copy =
            |source: &mut postino::amqp::Source| source.distribution_mode = Some("copy".into());
        let link = client.receiver(&queue.parse().unwrap(), None, copy).await.unwrap();
        client.drain(link, 1_000_000).await.unwrap();
        std::iter::from_fn(|| client.try_receive()).map(|it: Delivery| it.message).collect()
    })
}
