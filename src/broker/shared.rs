//! What all cores of one broker have in common.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};

use smallvec::SmallVec;

use super::directory::{Directory, Generation, Place};
use super::{Refusal, StoreId};
use crate::config::{Address, Config};
use crate::log::Space;
use crate::route::Routes;

/// What is fixed when the broker starts.
#[derive(Clone, Debug)]
pub struct Options {
    pub cores: usize,
    pub segment_bytes: u64,
    pub memory_limit: u64,
    pub disk_limit: Option<u64>,
    /// Whether a client may go without a login although users are defined.
    pub allow_anonymous: bool,
    /// Must differ from run to run.
    pub seed: u64,
}

/// What can be changed while it runs.
#[derive(Clone)]
pub struct Rules {
    pub config: Arc<Config>,
    pub routes: Arc<Routes>,
}

pub struct Shared {
    pub options: Options,
    pub space: Arc<Space>,
    pub generation: Generation,
    /// Of the messages in open transactions.
    pub transaction_bytes: AtomicU64,
    /// How many stores have no memory left for non-persistent messages.
    pub spilling: AtomicU64,
    directory: Mutex<Directory>,
    rules: RwLock<Rules>,
    /// By store, the next ticket for a joint commit.
    tickets: Vec<AtomicU64>,
}

impl Shared {
    pub(super) fn new(options: Options, rules: Rules, tickets: Vec<u64>) -> Self {
        let directory = Directory::new(tickets.len(), options.cores, options.seed);
        Self {
            space: Arc::new(Space::new(options.disk_limit)),
            generation: directory.generation(),
            transaction_bytes: AtomicU64::new(0),
            spilling: AtomicU64::new(0),
            directory: Mutex::new(directory),
            rules: RwLock::new(rules),
            tickets: tickets.into_iter().map(AtomicU64::new).collect(),
            options,
        }
    }

    pub fn stores(&self) -> usize {
        self.tickets.len()
    }

    // A panic stops the process, so a poisoned lock is never seen.
    pub fn directory(&self) -> MutexGuard<'_, Directory> {
        self.directory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn rules(&self) -> Rules {
        self.rules.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Puts new rules in force for sends and logins. Stores follow at [`super::Shard::reload`].
    pub fn set_rules(&self, rules: Rules) {
        *self.rules.write().unwrap_or_else(PoisonError::into_inner) = rules;
        self.generation.advance();
    }

    /// Finds a destination or gives it a place. Its store creates it on first use.
    pub fn place(&self, address: &Address, near: usize) -> Result<Arc<Place>, Refusal> {
        let pinned = self.rules().config.policy(address).core;
        self.directory().place(address, pinned, near)
    }

    pub fn core_of(&self, place: &Place) -> usize {
        place.store % self.options.cores
    }

    /// Everywhere that a message for `address` is stored, routes aside.
    pub fn copies(
        &self,
        address: &Address,
        near: usize,
    ) -> Result<SmallVec<[Arc<Place>; 1]>, Refusal> {
        let place = self.place(address, near)?;
        if place.pattern.is_some() {
            return Err(Refusal::invalid(format!(
                "{address} has a wildcard, and only subscriptions can have one"
            )));
        }
        Ok(self.directory().copies(place))
    }

    pub(super) fn take_ticket(&self, store: StoreId) -> u64 {
        self.tickets[store].fetch_add(1, Relaxed)
    }
}
