//! What a name in a selector refers to, and how it is read from an encoded message.
//!
//! Whatever is malformed reads as NULL. Of two properties with one name, the first counts.

use std::sync::Arc;

use super::id::Id;
use super::value::Value;
use crate::amqp::codec::descriptor::APPLICATION_PROPERTIES;
use crate::amqp::codec::{Entries, Item};
use crate::amqp::message::{JmsId, Scalar, View, jms_correlation_id, jms_message_id};

/// A JMS header or a property.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Field {
    name: Arc<str>,
    header: Option<Header>,
}

/// The names that are not looked up among the application properties.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Header {
    DeliveryMode,
    Priority,
    MessageId,
    CorrelationId,
    Timestamp,
    Type,
    DeliveryCount,
    GroupId,
    GroupSequence,
    UserId,
}

impl Field {
    /// The field that this identifier means in a selector.
    pub fn named(name: &str) -> Field {
        let header = match name {
            "JMSDeliveryMode" => Some(Header::DeliveryMode),
            "JMSPriority" => Some(Header::Priority),
            "JMSMessageID" => Some(Header::MessageId),
            "JMSCorrelationID" => Some(Header::CorrelationId),
            "JMSTimestamp" => Some(Header::Timestamp),
            "JMSType" => Some(Header::Type),
            "JMSXDeliveryCount" => Some(Header::DeliveryCount),
            "JMSXGroupID" => Some(Header::GroupId),
            "JMSXGroupSeq" => Some(Header::GroupSequence),
            "JMSXUserID" => Some(Header::UserId),
            _ => None,
        };
        Field { name: name.into(), header }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The hash to look for in [`Key::hashes`](super::Key::hashes), or `None` if the message has no
    /// value here that could equal a literal.
    pub fn hash_in(&self, message: &[u8]) -> Option<u64> {
        self.read(message).hash()
    }

    pub(super) fn is_property(&self) -> bool {
        self.header.is_none()
    }

    /// A guess at how many messages share one value, to be compared with another field's.
    pub(super) fn breadth(&self) -> u8 {
        match self.header {
            Some(Header::MessageId | Header::CorrelationId) => 0,
            None | Some(Header::GroupId | Header::Timestamp) => 1,
            Some(_) => 2,
        }
    }

    #[inline(always)]
    pub(super) fn read<'m>(&self, message: &'m [u8]) -> Value<'m> {
        if let Some(header) = self.header {
            return header.read(View::new(message));
        }
        let mut entries = properties(message);
        while let Some(Ok((name, item))) = entries.next() {
            if name.text_bytes() == Some(self.name.as_bytes()) {
                return property(item);
            }
        }
        Value::Null
    }
}

impl Header {
    fn read(self, view: View) -> Value {
        let text = |text: Option<_>| text.map(str::as_bytes).map_or(Value::Null, Value::Text);
        match self {
            Header::DeliveryMode => {
                Value::Text(if view.durable() { b"PERSISTENT" } else { b"NON_PERSISTENT" })
            }
            Header::Priority => Value::Int(view.priority().into()),
            Header::MessageId => id(view.message_id(), jms_message_id, Id::MessageText),
            Header::CorrelationId => {
                id(view.correlation_id(), jms_correlation_id, Id::CorrelationText)
            }
            Header::Timestamp => Value::Long(view.creation_time().unwrap_or(0)),
            Header::Type => text(view.subject()),
            Header::DeliveryCount => Value::Long(i64::from(view.delivery_count()) + 1),
            Header::GroupId => text(view.group_id()),
            Header::GroupSequence => {
                view.group_sequence().map_or(Value::Null, |n| Value::Int(n.cast_signed()))
            }
            Header::UserId => view.user_id().map_or(Value::Null, Value::Text),
        }
    }
}

fn id<'m>(
    scalar: Option<Scalar<'m>>,
    jms_form: impl Fn(Scalar<'m>) -> Option<JmsId<'m>>,
    prefixed: impl Fn(&'m str) -> Id<'m>,
) -> Value<'m> {
    let Some(scalar) = scalar else { return Value::Null };
    match (scalar, jms_form(scalar).and_then(|id| id.as_str())) {
        (_, Some(text)) => Value::Text(text.as_bytes()),
        (Scalar::String(text) | Scalar::Symbol(text), _) => Value::Id(prefixed(text)),
        (Scalar::Uuid(bytes), _) => {
            let (high, low) = uuid::Uuid::from_bytes(bytes).as_u64_pair();
            Value::Id(Id::Uuid(high, low))
        }
        (Scalar::Ulong(number), _) => Value::Id(Id::Ulong(number)),
        (Scalar::Uint(number), _) => Value::Id(Id::Ulong(number.into())),
        (Scalar::Binary(bytes), _) => Value::Id(Id::Binary(bytes)),
        _ => Value::Opaque,
    }
}

#[inline(always)]
pub(super) fn properties(message: &[u8]) -> Entries<'_> {
    View::new(message).entries(APPLICATION_PROPERTIES)
}

/// An application property's value. An unsigned integer takes the narrowest Java type that holds it.
#[inline(always)]
pub(super) fn property(item: Item) -> Value {
    if let Some(text) = item.text_bytes() {
        return Value::Text(text);
    }
    match item.scalar() {
        Ok(Scalar::Null) | Err(_) => Value::Null,
        Ok(Scalar::Bool(truth)) => Value::Bool(truth),
        Ok(Scalar::Byte(number)) => Value::Int(number.into()),
        Ok(Scalar::Ubyte(number)) => Value::Int(number.into()),
        Ok(Scalar::Short(number)) => Value::Int(number.into()),
        Ok(Scalar::Ushort(number)) => Value::Int(number.into()),
        Ok(Scalar::Int(number)) => Value::Int(number),
        Ok(Scalar::Uint(number)) => Value::Long(number.into()),
        Ok(Scalar::Long(number) | Scalar::Timestamp(number)) => Value::Long(number),
        Ok(Scalar::Ulong(number)) => {
            number.try_into().map_or(Value::Double(number as f64), Value::Long)
        }
        Ok(Scalar::Float(number)) => Value::Float(number),
        Ok(Scalar::Double(number)) => Value::Double(number),
        Ok(_) => Value::Opaque,
    }
}
