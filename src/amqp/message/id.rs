//! Message and correlation ids as the text that a JMS program sees.

use std::fmt;

use super::Scalar;

const UUID: &str = "ID:AMQP_UUID:";
const ULONG: &str = "ID:AMQP_ULONG:";
const BINARY: &str = "ID:AMQP_BINARY:";
const STRING: &str = "ID:AMQP_STRING:";
const NO_PREFIX: &str = "ID:AMQP_NO_PREFIX:";

/// An id in its JMS text form. `Display` writes it without allocating.
#[derive(Clone, Copy, Debug)]
pub struct JmsId<'a> {
    prefix: &'static str,
    id: Scalar<'a>,
}

/// JMSMessageID, or `None` if an id cannot have this type.
pub fn jms_message_id(id: Scalar<'_>) -> Option<JmsId<'_>> {
    match id.as_str() {
        Some(text) if !text.starts_with("ID:") => Some(JmsId { prefix: NO_PREFIX, id }),
        _ => jms_correlation_id(id),
    }
}

/// JMSCorrelationID, or `None` if an id cannot have this type.
pub fn jms_correlation_id(id: Scalar<'_>) -> Option<JmsId<'_>> {
    let prefix = match id {
        Scalar::Uuid(_) => UUID,
        Scalar::Ulong(_) | Scalar::Uint(_) => ULONG,
        Scalar::Binary(_) => BINARY,
        _ => {
            let text = id.as_str()?;
            let is_ambiguous = text.starts_with("ID:AMQP_")
                && [UUID, ULONG, BINARY, STRING, NO_PREFIX].iter().any(|p| text.starts_with(p));
            if is_ambiguous { STRING } else { "" }
        }
    };
    Some(JmsId { prefix, id })
}

impl<'a> JmsId<'a> {
    /// The text, in the usual case that the message holds it just so.
    pub fn as_str(&self) -> Option<&'a str> {
        self.id.as_str().filter(|_| self.prefix.is_empty())
    }
}

impl fmt::Display for JmsId<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.prefix)?;
        match self.id {
            Scalar::Uuid(bytes) => write!(f, "{}", uuid::Uuid::from_bytes(bytes)),
            Scalar::Ulong(n) => write!(f, "{n}"),
            Scalar::Uint(n) => write!(f, "{n}"),
            Scalar::Binary(bytes) => bytes.iter().try_for_each(|byte| write!(f, "{byte:02X}")),
            text => f.write_str(text.as_str().unwrap_or_default()),
        }
    }
}
