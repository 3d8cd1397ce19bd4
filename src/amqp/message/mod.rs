//! AMQP messages (section 3.2), read in place as the bytes that their sender wrote.
//!
//! [`Summary`] is the one pass that every message gets, and [`View`] reads single fields on demand.

mod builder;
mod id;
mod json;
mod summary;
mod view;

pub use builder::{Builder, rewrite, write_header};
pub use id::{JmsId, jms_correlation_id, jms_message_id};
pub use json::{json_of, to_json};
pub use summary::Summary;
pub use view::{Body, Field, Header, View};

pub use super::codec::{Scalar, Value};

/// The priority of a message that names none.
pub const PRIORITY_DEFAULT: u8 = 4;
/// The highest JMS priority; higher ones read as this.
pub const PRIORITY_MAX: u8 = 9;

/// The annotation with the time, in epoch milliseconds, before which a message is not delivered.
pub const DELIVERY_TIME: &str = "x-opt-delivery-time";
/// The link capability that asks a source where it keeps each message, and the delivery annotation
/// with the answer.
pub const POSITION: &str = "x-opt-postino-position";
/// The annotation with the kind of `to`: queue 0, topic 1, temporary queue 2, temporary topic 3.
pub const JMS_DESTINATION: &str = "x-opt-jms-dest";
/// The annotation with the kind of `reply-to`, numbered like [`JMS_DESTINATION`].
pub const JMS_REPLY_TO: &str = "x-opt-jms-reply-to";
/// The annotation with the JMS type: message 0, object 1, map 2, bytes 3, stream 4, text 5.
pub const JMS_MESSAGE_TYPE: &str = "x-opt-jms-msg-type";

#[cfg(test)]
mod tests;
