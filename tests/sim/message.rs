//! A message as its sender knows it, and its bytes.

use std::sync::LazyLock;

use bytes::Bytes;
use postino::amqp::message::{Builder, Summary, Value, View};

use crate::catalogue::To;

/// Bodies are cut from this, each at its own offset.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; 512 << 10];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    noise
});

#[derive(Clone, Debug)]
pub struct Message {
    pub to: To,
    pub persistent: bool,
    pub priority: u8,
    pub colour: u8,
    pub group: Option<u8>,
    pub size: usize,
    /// Times are in Unix milliseconds.
    pub due: Option<u64>,
    /// The earliest that it can expire.
    pub expiry: Option<u64>,
    /// Whether the expiry is given as a time to live, which runs from its arrival.
    pub ttl: Option<u32>,
}

impl Message {
    pub fn plain(to: To) -> Self {
        Self {
            to,
            persistent: true,
            priority: 4,
            colour: 3,
            group: None,
            size: 100,
            due: None,
            expiry: None,
            ttl: None,
        }
    }

    pub fn encode(&self, number: usize, address: &str) -> Bytes {
        let mut builder = Builder::new()
            .durable(self.persistent)
            .priority(self.priority)
            .message_id(Value::Ulong(number as u64))
            .to(address)
            .property("number", number as i64)
            .property("colour", i64::from(self.colour))
            .data(&NOISE[number * 61 % (NOISE.len() - self.size)..][..self.size]);
        if let Some(group) = self.group {
            builder = builder.group_id(&group.to_string());
        }
        if let Some(due) = self.due {
            builder = builder.delivery_time(due);
        }
        match (self.ttl, self.expiry) {
            (Some(ttl), _) => builder.ttl(ttl),
            (None, Some(expiry)) => builder.absolute_expiry(expiry),
            (None, None) => builder,
        }
        .build()
        .into()
    }
}

/// The number that a delivered message has, if it is one of ours.
pub fn number_of(bytes: &[u8]) -> Option<usize> {
    View::new(bytes).property("number")?.as_i64()?.try_into().ok()
}

/// Whether a message arrived as it was sent. The header may differ, and after a move all but the body.
pub fn is_intact(sent: &[u8], arrived: &[u8], moved: bool) -> bool {
    let kept = |bytes: &[u8]| {
        let summary = Summary::scan(bytes).ok()?;
        let start = if moved { summary.body.start } else { summary.header.end };
        Some((summary.durable, summary.priority, start))
    };
    match (kept(sent), kept(arrived)) {
        (Some(ours), Some(theirs)) => {
            (ours.0, ours.1, &sent[ours.2..]) == (theirs.0, theirs.1, &arrived[theirs.2..])
        }
        _ => false,
    }
}
