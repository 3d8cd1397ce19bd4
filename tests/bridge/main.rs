//! Bridges between real brokers on loopback.

mod carrying;
mod outages;
mod peer;
#[path = "../support/mod.rs"]
mod support;
