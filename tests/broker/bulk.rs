//! What needs our own client: volume, and drains, whose end fe2o3-amqp does not report.

use postino::amqp::message::{Body, Scalar, View};
use postino::amqp::{DeliveryState, LinkId};
use postino::client::{Client, Delivery};

use crate::peer::soon;
use crate::support::{BENCH, Broker};

const BATCH: u32 = 5000;

/// The messages sent and the deliveries received by a `postino-bench` run that must pass.
pub fn bench(broker: &Broker, options: &str) -> (u64, u64) {
    let options: Vec<_> = options.split(' ').chain(["--json", "--timeout", "60s"]).collect();
    let output = broker.command(BENCH, &options).output().unwrap();
    assert!(output.status.success(), "{options:?}: {}", String::from_utf8_lossy(&output.stderr));
    let result: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    (result["sent"].as_u64().unwrap(), result["received"].as_u64().unwrap())
}

pub async fn connect(broker: &Broker) -> Client {
    soon("open", Client::connect(&broker.url().parse().unwrap())).await.unwrap()
}

pub async fn sender(client: &mut Client, address: &str) -> LinkId {
    soon("attach", client.sender(&address.parse().unwrap())).await.unwrap()
}

pub async fn receiver(client: &mut Client, address: &str, selector: Option<&str>) -> LinkId {
    soon("attach", client.receiver(&address.parse().unwrap(), selector, |_| {})).await.unwrap()
}

/// What the broker has for a link now, up to `credit` messages, left unsettled.
pub async fn drain(client: &mut Client, link: LinkId, credit: u32) -> Vec<Delivery> {
    soon("the answer to a drain", client.drain(link, credit)).await.unwrap();
    std::iter::from_fn(|| client.try_receive()).collect()
}

/// Consumes all that a queue has now, and returns the bodies.
pub async fn take_all(broker: &Broker, queue: &str) -> Vec<String> {
    take_matching(broker, queue, None).await
}

pub async fn take_matching(broker: &Broker, queue: &str, selector: Option<&str>) -> Vec<String> {
    let mut client = connect(broker).await;
    let link = receiver(&mut client, queue, selector).await;
    let mut bodies = Vec::new();
    loop {
        let deliveries = drain(&mut client, link, BATCH).await;
        for delivery in &deliveries {
            client.settle(delivery, &DeliveryState::ACCEPTED);
            bodies.push(text_of(delivery));
        }
        if deliveries.len() < BATCH as usize {
            soon("close", client.close()).await.unwrap();
            return bodies;
        }
    }
}

/// Empty for a message that is not text.
pub fn text_of(delivery: &Delivery) -> String {
    match View::new(&delivery.message).body() {
        Body::Value(Scalar::String(text)) => text.into(),
        _ => String::new(),
    }
}
