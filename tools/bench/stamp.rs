//! The messages that the bench sends, and the stamp that opens each body.
//!
//! ```text
//! | run: 24 bits | stream: 24 bits | sequence: 32 bits | sent, in ns from the start: 48 bits |
//! ```

use bytes::Bytes;
use postino::amqp::codec::{Value, Writer, descriptor};
use postino::amqp::message::{Builder, JMS_DESTINATION};

use crate::plan::{Plan, numbered};

pub const STAMP_BYTES: usize = 16;

/// Stands for the delivery time in a template, until the real one is written over it.
const TIME_PLACEHOLDER: u64 = 0x7fa5_5aa5_5aa5_5aa5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub run: u32,
    pub stream: u32,
    pub sequence: u32,
    /// It wraps after three days.
    pub sent_ns: u64,
}

impl Stamp {
    pub const RUN_MASK: u32 = (1 << 24) - 1;
    const TIME_MASK: u64 = (1 << 48) - 1;

    #[inline]
    pub fn read(body: &[u8]) -> Option<Self> {
        let bits = u128::from_be_bytes(*body.first_chunk()?);
        Some(Self {
            run: (bits >> 104) as u32,
            stream: (bits >> 80) as u32 & Self::RUN_MASK,
            sequence: (bits >> 48) as u32,
            sent_ns: bits as u64 & Self::TIME_MASK,
        })
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; STAMP_BYTES] {
        let id =
            u128::from(self.run) << 56 | u128::from(self.stream) << 32 | u128::from(self.sequence);
        (id << 48 | u128::from(self.sent_ns & Self::TIME_MASK)).to_be_bytes()
    }

    #[inline]
    pub fn age_ns(self, now_ns: u64) -> u64 {
        now_ns.wrapping_sub(self.sent_ns) & Self::TIME_MASK
    }
}

/// An encoded message up to the end of its stamp. The rest of the body is [`padding`].
pub struct Template {
    head: Vec<u8>,
    delivery_time_at: Option<usize>,
}

impl Template {
    pub fn request(plan: &Plan, producer: u32, lane: u32) -> Self {
        let mut message = Builder::new();
        for property in &plan.properties {
            message = message.property(&property.name, property.value.clone());
        }
        if let Some(users) = plan.users() {
            message = message.property("user", format!("u{}", lane % users));
        }
        if let Some(priorities) = plan.priorities {
            message = message.priority((lane % priorities) as u8);
        }
        if let Some(groups) = plan.groups {
            message = message.group_id(&format!("g{}", lane % groups));
        }
        if plan.delay.is_some() {
            message = message.delivery_time(TIME_PLACEHOLDER);
        }
        if plan.request_reply {
            message = message.reply_to(&numbered(&plan.reply_address, producer).name);
        }
        Self::new(plan, message)
    }

    pub fn reply(plan: &Plan, to: &str) -> Self {
        Self::new(plan, Builder::new().to(to).annotation(JMS_DESTINATION, Value::Byte(0)))
    }

    fn new(plan: &Plan, message: Builder) -> Self {
        let mut head = message.durable(!plan.non_persistent).build();
        let delivery_time_at = memchr::memmem::find(&head, &TIME_PLACEHOLDER.to_be_bytes());
        head.descriptor(descriptor::DATA);
        head.binary_start(plan.size as usize);
        head.raw(&[0; STAMP_BYTES]);
        Self { head, delivery_time_at }
    }

    #[inline]
    pub fn stamped(&mut self, stamp: Stamp, delivery_time_ms: u64) -> &[u8] {
        if let Some(at) = self.delivery_time_at {
            self.head[at..at + 8].copy_from_slice(&delivery_time_ms.to_be_bytes());
        }
        let at = self.head.len() - STAMP_BYTES;
        self.head[at..].copy_from_slice(&stamp.to_bytes());
        &self.head
    }
}

/// What follows the stamp: bytes that no broker can compress.
pub fn padding(plan: &Plan) -> Bytes {
    let words = (0..).flat_map(|n| crate::check::mix(n).to_le_bytes());
    words.take(plan.size as usize - STAMP_BYTES).collect()
}
