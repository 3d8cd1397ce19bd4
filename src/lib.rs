//! postino: a durable JMS message broker that speaks AMQP 1.0.
//!
//! `docs/architecture.md` follows one message through these modules.

pub mod admin;
pub mod amqp;
pub mod auth;
pub mod bridge;
pub mod broker;
pub mod cli;
pub mod client;
pub mod config;
pub mod log;
pub mod maintain;
pub mod planted;
pub mod route;
pub mod runtime;
pub mod selector;
