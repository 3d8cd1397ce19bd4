//! The real broker, driven over loopback as its users drive it.

mod bulk;
mod peer;
#[path = "../support/rig.rs"]
mod rig;
#[path = "../support/mod.rs"]
mod support;

mod bench;
mod commands;
mod crashes;
mod frames;
mod heartbeats;
mod limits;
mod queues;
mod retries;
mod selectors;
mod space;
mod startup;
mod timers;
mod topics;
