//! How the admin thread works on a core: briefly, and hearing back once a change is synced.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::mpsc;

use super::State;
use crate::broker::mail::{Mail, Reply};
use crate::broker::store::Store;
use crate::broker::{Refusal, StoreId};

const SLICE: Duration = Duration::from_millis(1);

impl State {
    /// Runs `act` on the core of a store. It must be quick.
    pub async fn on_store<R: Send + 'static>(
        &self,
        store: StoreId,
        act: impl FnOnce(&mut Store, &mut Mail) -> R + Send + 'static,
    ) -> R {
        let cores = self.broker.cores();
        let act = move |shard: &mut crate::broker::Shard| {
            let (stores, mail) = shard.stores();
            act(&mut stores[store / cores], mail)
        };
        self.broker.ask(store % cores, act).await
    }

    /// Has a store start a change, and waits for its reply.
    pub async fn change(
        &self,
        store: StoreId,
        start: impl FnOnce(&mut Store, Reply, &mut Mail) + Send + 'static,
    ) -> Result<(), Refusal> {
        let (reply, replies) = listen();
        self.on_store(store, |store, mail| start(store, reply, mail)).await;
        replies.wait(1).await
    }
}

/// Repeats `step` for one slice of time, or until it says that nothing is left. Returns what it last said.
pub(super) fn for_a_slice(mut step: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while step() {
        if started.elapsed() >= SLICE {
            return true;
        }
    }
    false
}

/// What stores answer to one [`Reply`].
pub(super) struct Replies(mpsc::UnboundedReceiver<Result<(), Refusal>>);

pub(super) fn listen() -> (Reply, Replies) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Reply::Call(Arc::new(move |result| _ = sender.send(result))), Replies(receiver))
}

impl Replies {
    /// Waits for this many, and returns the first refusal.
    pub async fn wait(mut self, count: usize) -> Result<(), Refusal> {
        let mut result = Ok(());
        for _ in 0..count {
            let reply = self.0.recv().await;
            result = result.and(reply.unwrap_or_else(|| Err(Refusal::deleted("no answer came"))));
        }
        result
    }
}

pub(super) fn unix_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
