//! The real broker, driven over loopback as its users drive it.

mod bench;
mod commands;
#[path = "../support/mod.rs"]
mod support;
