//! The error that a detach, end, close or rejection carries (section 2.8.14).

use std::fmt;

use super::codec::{DecodeError, Item, Value, Writer, descriptor};
use super::fields::*;

/// An AMQP error, ours or the peer's.
#[derive(Clone, Debug, PartialEq)]
pub struct Error {
    /// Usually one of [`condition`].
    pub condition: String,
    pub description: String,
    pub info: Fields,
}

/// The standard error conditions that postino uses.
pub mod condition {
    pub const INTERNAL_ERROR: &str = "amqp:internal-error";
    pub const NOT_FOUND: &str = "amqp:not-found";
    pub const UNAUTHORIZED_ACCESS: &str = "amqp:unauthorized-access";
    pub const DECODE_ERROR: &str = "amqp:decode-error";
    pub const RESOURCE_LIMIT_EXCEEDED: &str = "amqp:resource-limit-exceeded";
    pub const NOT_ALLOWED: &str = "amqp:not-allowed";
    pub const INVALID_FIELD: &str = "amqp:invalid-field";
    pub const NOT_IMPLEMENTED: &str = "amqp:not-implemented";
    pub const RESOURCE_LOCKED: &str = "amqp:resource-locked";
    pub const PRECONDITION_FAILED: &str = "amqp:precondition-failed";
    pub const RESOURCE_DELETED: &str = "amqp:resource-deleted";
    pub const ILLEGAL_STATE: &str = "amqp:illegal-state";
    pub const FRAME_SIZE_TOO_SMALL: &str = "amqp:frame-size-too-small";
    pub const CONNECTION_FORCED: &str = "amqp:connection:forced";
    pub const FRAMING_ERROR: &str = "amqp:connection:framing-error";
    pub const HANDLE_IN_USE: &str = "amqp:session:handle-in-use";
    pub const UNATTACHED_HANDLE: &str = "amqp:session:unattached-handle";
    pub const DETACH_FORCED: &str = "amqp:link:detach-forced";
    pub const TRANSFER_LIMIT_EXCEEDED: &str = "amqp:link:transfer-limit-exceeded";
    pub const MESSAGE_SIZE_EXCEEDED: &str = "amqp:link:message-size-exceeded";
    pub const TRANSACTION_UNKNOWN_ID: &str = "amqp:transaction:unknown-id";
}

/// Room for all of a frame but the description of the error in it.
const FRAME_OVERHEAD_BYTES: usize = 224;

impl Error {
    pub fn new(condition: &str, description: impl Into<String>) -> Self {
        Self { condition: condition.into(), description: description.into(), info: Vec::new() }
    }

    pub fn with_info(mut self, key: &str, value: Value) -> Self {
        self.info.push((key.into(), value));
        self
    }

    pub(super) fn read(item: Item) -> Result<Option<Box<Self>>, DecodeError> {
        let Some(mut fields) = read_composite(item, descriptor::ERROR, "an error")? else {
            return Ok(None);
        };
        Ok(Some(Box::new(Self {
            condition: read_text(fields.field()?)?.unwrap_or_default(),
            description: read_text(fields.field()?)?.unwrap_or_default(),
            info: read_fields(fields.field()?)?,
        })))
    }

    /// Writes an error or null, with the description cut so that its frame fits `frame_bytes_max`.
    pub(super) fn write(error: Option<&Self>, out: &mut impl Writer, frame_bytes_max: usize) {
        let Some(error) = error else { return out.null() };
        let room = frame_bytes_max.saturating_sub(FRAME_OVERHEAD_BYTES);
        let text = &error.description;
        let end = (0..=room.min(text.len())).rfind(|end| text.is_char_boundary(*end));
        out.composite(descriptor::ERROR, |out| {
            out.symbol(&error.condition);
            out.string(&text[..end.unwrap_or(0)]);
            write_fields(out, pairs(&error.info));
            3
        });
    }
}

/// The text may be the peer's, so control characters are escaped.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = match self.description.as_str() {
            "" => self.condition.clone(),
            description => format!("{description} ({})", self.condition),
        };
        f.write_str(&printable(&text))
    }
}

impl std::error::Error for Error {}

/// `text` with its control characters escaped, so that it stays one line of a log or a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::new();
    for c in text.chars() {
        if c.is_control() { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}
