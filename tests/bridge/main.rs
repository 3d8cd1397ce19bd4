//! Bridges between real brokers on loopback.

#[allow(dead_code, reason = "the network tests use the rest")]
#[path = "../network/authority.rs"]
mod authority;
mod carrying;
mod operating;
mod outages;
mod peer;
#[path = "../support/mod.rs"]
mod support;
