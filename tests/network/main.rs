//! The real broker on a network: TLS, reloads, a standby, systemd, and what it keeps secret.

mod authority;
mod clients;
mod reload;
mod secrecy;
mod standby;
#[path = "../support/mod.rs"]
mod support;
mod tls;
