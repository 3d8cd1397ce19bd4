//! The admin port and the operator's commands, against the real broker.

#[path = "../network/authority.rs"]
#[allow(dead_code, reason = "shared with the network tests")]
mod authority;
mod http;
#[path = "../broker/peer.rs"]
#[allow(dead_code, reason = "shared with the broker's tests")]
mod peer;
#[path = "../support/mod.rs"]
mod support;

mod commands;
mod description;
mod destinations;
mod explain;
mod guards;
mod jobs;
mod metrics;
mod routes;
