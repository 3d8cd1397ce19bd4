//! The data directory: damage to it, changes of settings, old versions of it, and its commands.

mod backup;
mod commands;
mod damage;
mod directory;
mod fixture;
mod limits;
mod priorities;
mod rig;
mod salvage;
mod scene;
#[path = "../support/mod.rs"]
mod support;
