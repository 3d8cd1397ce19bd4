//! Writes messages: new ones, headers for stored ones, and edited copies.

use super::{DELIVERY_TIME, Field, Header, JMS_MESSAGE_TYPE, PRIORITY_DEFAULT, Summary, View};
use crate::amqp::codec::{Entries, Item, Value, Writer, descriptor::*};

/// A message in the making. By default it is not durable and has no body.
#[derive(Clone, Debug, Default)]
pub struct Builder {
    header: Header,
    annotations: Vec<(Value, Value)>,
    fields: Vec<Value>,
    properties: Vec<(Value, Value)>,
    body: Option<(u64, Value)>,
}

impl Builder {
    pub fn new() -> Self {
        Self::default()
    }

    /// A message as a JMS client begins one, with a new ID. Times are in epoch milliseconds, and a `ttl_ms` of 0 is never.
    pub fn jms(to: &str, now: u64, ttl_ms: u64) -> Self {
        let mut new = Self::new()
            .message_id(format!("ID:{}", uuid::Uuid::new_v4()))
            .creation_time(now)
            .to(to);
        if ttl_ms > 0 {
            new.header.ttl = ttl_ms.try_into().ok();
            new = new.absolute_expiry(now + ttl_ms);
        }
        new
    }

    pub fn durable(mut self, durable: bool) -> Self {
        self.header.durable = durable;
        self
    }

    pub fn priority(mut self, priority: u8) -> Self {
        self.header.priority = priority;
        self
    }

    pub fn ttl(mut self, ms: u32) -> Self {
        self.header.ttl = Some(ms);
        self
    }

    pub fn delivery_count(mut self, count: u32) -> Self {
        self.header.delivery_count = count;
        self
    }

    /// Sets a message annotation.
    pub fn annotation(mut self, key: &str, value: impl Into<Value>) -> Self {
        set(&mut self.annotations, Value::symbol(key), value.into());
        self
    }

    /// Holds the message back until this time, in epoch milliseconds.
    pub fn delivery_time(self, ms: u64) -> Self {
        self.annotation(DELIVERY_TIME, ms as i64)
    }

    /// Sets a field of the properties section, which must be given the type that it takes.
    pub fn field(mut self, field: Field, value: impl Into<Value>) -> Self {
        let index = field as usize;
        self.fields.resize(self.fields.len().max(index + 1), Value::Null);
        self.fields[index] = value.into();
        self
    }

    pub fn message_id(self, id: impl Into<Value>) -> Self {
        self.field(Field::MessageId, id)
    }

    pub fn correlation_id(self, id: impl Into<Value>) -> Self {
        self.field(Field::CorrelationId, id)
    }

    pub fn to(self, address: &str) -> Self {
        self.field(Field::To, address)
    }

    pub fn reply_to(self, address: &str) -> Self {
        self.field(Field::ReplyTo, address)
    }

    pub fn subject(self, subject: &str) -> Self {
        self.field(Field::Subject, subject)
    }

    pub fn content_type(self, content_type: &str) -> Self {
        self.field(Field::ContentType, Value::symbol(content_type))
    }

    pub fn group_id(self, group: &str) -> Self {
        self.field(Field::GroupId, group)
    }

    /// In epoch milliseconds.
    pub fn absolute_expiry(self, ms: u64) -> Self {
        self.field(Field::AbsoluteExpiry, Value::Timestamp(ms as i64))
    }

    /// In epoch milliseconds.
    pub fn creation_time(self, ms: u64) -> Self {
        self.field(Field::CreationTime, Value::Timestamp(ms as i64))
    }

    /// Sets an application property.
    pub fn property(mut self, name: &str, value: impl Into<Value>) -> Self {
        set(&mut self.properties, name.into(), value.into());
        self
    }

    /// Makes it a JMS TextMessage.
    pub fn text(self, text: impl Into<String>) -> Self {
        self.value(text.into())
    }

    /// Makes it a JMS BytesMessage.
    pub fn data(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.body = Some((DATA, Value::Binary(bytes.into())));
        self
    }

    /// Makes it a JMS MapMessage.
    pub fn map(self, entries: Vec<(Value, Value)>) -> Self {
        self.annotation(JMS_MESSAGE_TYPE, Value::Byte(2)).value(Value::Map(entries))
    }

    /// Makes it a JMS StreamMessage.
    pub fn sequence(mut self, items: Vec<Value>) -> Self {
        self.body = Some((AMQP_SEQUENCE, Value::List(items)));
        self.annotation(JMS_MESSAGE_TYPE, Value::Byte(4))
    }

    /// Gives it an amqp-value body.
    pub fn value(mut self, value: impl Into<Value>) -> Self {
        self.body = Some((AMQP_VALUE, value.into()));
        self
    }

    /// The encoded message.
    pub fn build(&self) -> Vec<u8> {
        let mut out = Vec::new();
        if self.header != Header::default() {
            let Header { durable, priority, ttl, delivery_count } = self.header;
            write_header(&mut out, durable, priority, ttl, delivery_count);
        }
        let mut section = |descriptor, value: &Value| {
            out.descriptor(descriptor);
            out.value(value);
        };
        if !self.annotations.is_empty() {
            section(MESSAGE_ANNOTATIONS, &Value::Map(self.annotations.clone()));
        }
        if !self.fields.is_empty() {
            section(PROPERTIES, &Value::List(self.fields.clone()));
        }
        if !self.properties.is_empty() {
            section(APPLICATION_PROPERTIES, &Value::Map(self.properties.clone()));
        }
        if let Some((descriptor, body)) = &self.body {
            section(*descriptor, body);
        }
        out
    }
}

fn set(entries: &mut Vec<(Value, Value)>, key: Value, value: Value) {
    entries.retain(|(other, _)| *other != key);
    entries.push((key, value));
}

/// Appends a header section, of at most 20 bytes.
#[inline]
pub fn write_header(
    out: &mut impl Writer,
    durable: bool,
    priority: u8,
    ttl: Option<u32>,
    delivery_count: u32,
) {
    out.composite(HEADER, |out| {
        out.boolean(durable);
        if (priority, ttl, delivery_count) == (PRIORITY_DEFAULT, None, 0) {
            return 1;
        }
        out.ubyte(priority);
        out.optional(ttl, Writer::uint);
        out.null();
        out.uint(delivery_count);
        5
    });
}

/// Copies a message for a new life on another queue, with these application properties set and
/// removed, and without its ttl, expiry, delivery count, delivery time and delivery annotations.
///
/// Everything else keeps its encoding. Bytes that are not a message are returned as they are.
pub fn rewrite(message: &[u8], set: &[(&str, Value)], remove: &[&str]) -> Vec<u8> {
    let Ok(summary) = Summary::scan(message) else { return message.to_vec() };
    let view = View::new(message);
    let mut out = Vec::with_capacity(message.len() + 256);
    write_header(&mut out, summary.durable, summary.priority, None, 0);
    if !summary.message_annotations.is_empty() {
        out.descriptor(MESSAGE_ANNOTATIONS);
        out.map(|out| copy_except(out, view.entries(MESSAGE_ANNOTATIONS), &[DELIVERY_TIME]));
    }
    if !summary.properties.is_empty() {
        out.composite(PROPERTIES, |out| {
            let mut count = 0;
            for item in view.fields().map_while(Result::ok) {
                out.item(if count == Field::AbsoluteExpiry as usize { Item::NULL } else { item });
                count += 1;
            }
            count
        });
    }
    if !summary.application_properties.is_empty() || !set.is_empty() {
        let dropped: Vec<_> = set.iter().map(|entry| entry.0).chain(remove.to_vec()).collect();
        out.descriptor(APPLICATION_PROPERTIES);
        out.map(|out| {
            let kept = copy_except(out, view.entries(APPLICATION_PROPERTIES), &dropped);
            for (name, value) in set {
                out.string(name);
                out.value(value);
            }
            kept + set.len()
        });
    }
    out.raw(&message[summary.body.start..]);
    out
}

fn copy_except(out: &mut Vec<u8>, entries: Entries, dropped: &[&str]) -> usize {
    let mut count = 0;
    for (key, value) in entries.map_while(Result::ok) {
        if !dropped.iter().any(|name| key.text_bytes() == Some(name.as_bytes())) {
            out.item(key);
            out.item(value);
            count += 1;
        }
    }
    count
}
