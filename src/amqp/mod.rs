//! AMQP 1.0: types, messages, frames, and one engine for server and client alike.
//!
//! Nothing here makes a system call: bytes and time are arguments.

pub mod codec;
pub mod message;
