//! What the bridges are doing: they write it, and the admin port reads it. It holds no secret.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Serialize;

/// The status of every configured bridge, in the order of the file.
#[derive(Default)]
pub struct BridgeList(Mutex<Vec<BridgeEntry>>);

/// One bridge's place in the list.
#[derive(Clone)]
pub struct BridgeEntry(Arc<Mutex<BridgeStatus>>);

/// The counts run from when the bridge was started or last changed.
#[derive(Clone, Debug, Default, Serialize)]
pub struct BridgeStatus {
    pub name: String,
    pub from: String,
    /// Without credentials; `None` for this broker.
    pub from_url: Option<String>,
    pub to: String,
    pub to_url: Option<String>,
    pub selector: Option<String>,
    pub state: BridgeState,
    /// Kept after the bridge has recovered.
    pub last_error: Option<String>,
    /// Accepted by the target.
    pub forwarded: u64,
    /// Rejected at the source, because the target will never take them.
    pub rejected: u64,
    /// Rejected at the source, because they had crossed this bridge before.
    pub looped: u64,
    /// Taken from the source and not yet settled.
    pub in_flight: u64,
    /// How often an end failed or could not be reached.
    pub failures: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum BridgeState {
    /// Making its first connections.
    #[default]
    Connecting,
    Running,
    /// Connected, but the target gives no credit or refuses messages for now.
    Blocked,
    /// An end has failed, and is being tried again.
    Retrying,
}

impl BridgeList {
    pub fn list(&self) -> Vec<BridgeStatus> {
        lock(&self.0).iter().map(|entry| entry.status().clone()).collect()
    }

    pub fn replace(&self, entries: Vec<BridgeEntry>) {
        *lock(&self.0) = entries;
    }
}

impl BridgeEntry {
    pub fn new(status: BridgeStatus) -> Self {
        Self(Arc::new(Mutex::new(status)))
    }

    pub fn status(&self) -> MutexGuard<'_, BridgeStatus> {
        lock(&self.0)
    }
}

// A panic stops the process, so a poisoned lock is never seen.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
