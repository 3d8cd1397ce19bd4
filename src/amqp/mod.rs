//! AMQP 1.0: types, messages, frames, and one engine for server and client alike.
//!
//! Nothing here makes a system call: bytes and time are arguments.

pub mod codec;
mod delivery;
mod engine;
mod error;
mod fields;
pub mod message;
mod output;
mod performative;
mod sasl;
mod terminus;

pub use delivery::{DeliveryState, Outcome, TxnId, TxnRequest};
pub use engine::{Accept, Engine, Event, Limits, LinkId, Origin, SessionId};
pub use error::{Error, condition, printable};
pub use fields::Fields;
pub use output::ZERO_COPY_BYTES_MIN;
pub use performative::{Attach, Open, ReceiverSettleMode, Role, SenderSettleMode};
pub use sasl::{SaslCode, SaslInit};
pub use terminus::{Coordinator, ExpiryPolicy, Filter, Source, Target, TargetKind, capability};
