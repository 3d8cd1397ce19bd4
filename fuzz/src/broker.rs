//! Bytes from a client into a broker with two cores, which must then stop and start again.

use std::sync::{Arc, LazyLock};

use postino::amqp::{DeliveryState, Outcome, Source, capability};
use postino::broker::Rules;
use postino::log::{Disk, RecoveryError};

use crate::memory::Memory;
use crate::rig::{Client, Logs, Rig, rules};

const CONFIG: &str = r#"
queue = [
    { name = "a", core = 0, max_deliveries = 2, expiry_queue = "b" },
    { name = "b", core = 1, duplicate_window = 2, last_value_key = "colour" },
    { name = "c", max_messages = 2, when_full = "drop_oldest", redelivery_delay = "10ms" },
]
route = [{ from = "r", match = "all", rules = [{ when = "size > 1", to = ["a", "topic://t.u"] }] }]
"#;

pub fn logs() -> Logs {
    (0..2).map(|secret| (Arc::new(Memory::default()) as Arc<dyn Disk>, secret)).collect()
}

pub fn start(logs: &Logs) -> Result<Rig, RecoveryError> {
    static RULES: LazyLock<Rules> = LazyLock::new(|| rules(CONFIG));
    Rig::open(logs.clone(), 2, 2048, RULES.clone())
}

pub fn run(mut input: &[u8]) {
    let logs = logs();
    let mut rig = start(&logs).unwrap();
    let connection = rig.accept();
    // A frame at a time, so that each can depend on the answer to the one before.
    while !input.is_empty() && !rig.shards[0].is_finished(connection) {
        let size = input.first_chunk().filter(|size| *size != b"AMQP");
        let size = size.map_or(8, |size| u32::from_be_bytes(*size) as usize);
        rig.exchange(connection, input.split_off(..size.max(8).min(input.len())).unwrap());
        rig.pass(3);
    }
    rig.shards[0].disconnect(connection);
    rig.pass(1500);
    rig.stop();
    start(&logs).expect("what the broker wrote can be read");
}

/// What a client sends in some conversations that go well.
pub fn seeds() -> Vec<Vec<u8>> {
    let conversations: [fn(&mut Client); 6] = [
        |client| consume(client, "a", |_| {}),
        |client| consume(client, "b", |source| source.distribution_mode = Some("copy".into())),
        |client| consume(client, "c", |_| {}),
        |client| {
            let durable = client.subscribe("topic://t.*", "durable", Some("colour = 'red'"));
            let shared = client.receiver("topic://t.u", None, |source| {
                source.capabilities.push(capability::SHARED.into())
            });
            client.send("r", &crate::message::seeds());
            for link in [durable, shared] {
                let taken = client.take(link, 2);
                client.settle(&taken, &DeliveryState::ACCEPTED);
                client.detach(link, true);
            }
        },
        |client| {
            client.send("a", &crate::message::seeds()[..2]);
            let link = client.receiver("a", Some("size = 3"), |_| {});
            client.transact(|client| {
                let taken = client.take(link, 1);
                client.send("b", &[taken[0].1.clone()]);
                client.settle(&taken, &DeliveryState::ACCEPTED);
            });
        },
        |client| {
            client.receiver("x", None, |source| (source.address, source.dynamic) = (None, true));
        },
    ];
    let record = |conversation: fn(&mut Client)| {
        let mut rig = start(&logs()).unwrap();
        let mut client = rig.connect();
        conversation(&mut client);
        client.close()
    };
    conversations.map(record).into()
}

fn consume(client: &mut Client, queue: &str, adjust: fn(&mut Source)) {
    client.send(queue, &crate::message::seeds());
    let link = client.receiver(queue, None, adjust);
    let failed = Outcome::Modified { delivery_failed: true, undeliverable_here: false };
    for outcome in [failed, Outcome::Released, Outcome::Rejected(None), Outcome::Accepted] {
        let taken = client.take(link, 1);
        client.settle(&taken, &DeliveryState::Outcome(outcome));
    }
}
