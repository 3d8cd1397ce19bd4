//! The figures of every destination and subscription, which lists, totals and metrics all share.
//!
//! Taking them costs the cores time in proportion to their number. So a large census is used again
//! for a time in the same proportion, which bounds its share of the cores however often anyone asks.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::State;
use super::cores::{for_a_slice, unix_ms};
use crate::broker::StoreId;
use crate::broker::store::inspect::{Counters, Figures, Rows, Sweep};

/// Up to this many rows, every request takes its own census.
const ALWAYS_FRESH_ROWS: usize = 2000;
const REUSE_PER_ROW: Duration = Duration::from_micros(100);

pub(super) struct Census {
    /// In Unix milliseconds.
    pub time: u64,
    pub rows: Rows,
    /// Its counters include those of backlogs that are gone, and never fall.
    pub totals: Figures,
    /// The metrics of single destinations, once a scrape has written them.
    pub series: OnceLock<String>,
    stale_at: Instant,
}

#[derive(Default)]
pub(super) struct Cache {
    last: tokio::sync::Mutex<Option<Arc<Census>>>,
    invalid: AtomicBool,
}

impl Cache {
    /// Makes the next census a new one, so that an operator sees the effect of an action.
    pub fn invalidate(&self) {
        self.invalid.store(true, Relaxed);
    }
}

impl State {
    pub async fn census(&self) -> Arc<Census> {
        let mut last = self.census.last.lock().await;
        let invalid = self.census.invalid.swap(false, Relaxed);
        if let Some(census) = last.as_ref().filter(|it| !invalid && Instant::now() < it.stale_at) {
            return census.clone();
        }
        // Taken out, so that a request that is dropped halfway leaves nothing stale to be served.
        let before = last.take();
        let (time, mut rows, mut totals) = (unix_ms(), Rows::default(), Figures::default());
        if let Some(before) = &before {
            // Room made here need not be made on a core.
            rows.queues.reserve(before.rows.queues.len() + 64);
            rows.subscriptions.reserve(before.rows.subscriptions.len() + 64);
        }
        for store in 0..self.broker.shared.stores() {
            let (sweep, retired) = self.on_store(store, |store, _| store.sweep_all()).await;
            totals.counters += retired;
            rows = self.sweep(store, sweep, rows).await;
        }
        rows.queues.iter().chain(&rows.topics).for_each(|row| totals += row.figures);
        if let Some(before) = before {
            totals.counters = at_least(totals.counters, before.totals.counters);
        }
        let count = rows.queues.len() + rows.topics.len() + rows.subscriptions.len();
        let reuse = REUSE_PER_ROW * if count > ALWAYS_FRESH_ROWS { count as u32 } else { 0 };
        let stale_at = Instant::now() + reuse;
        last.insert(Arc::new(Census { time, rows, totals, series: OnceLock::new(), stale_at }))
            .clone()
    }

    /// Runs a sweep to its end, adding to `rows`.
    pub async fn sweep(&self, store: StoreId, mut sweep: Sweep, mut rows: Rows) -> Rows {
        let mut more = true;
        while more {
            (more, sweep, rows) = self
                .on_store(store, move |store, _| {
                    (for_a_slice(|| store.sweep_step(&mut sweep, &mut rows)), sweep, rows)
                })
                .await;
        }
        rows
    }
}

/// A backlog that goes in the middle of a sweep is missing from that one census.
fn at_least(counters: Counters, floor: Counters) -> Counters {
    Counters {
        enqueued: counters.enqueued.max(floor.enqueued),
        delivered: counters.delivered.max(floor.delivered),
        acknowledged: counters.acknowledged.max(floor.acknowledged),
        redelivered: counters.redelivered.max(floor.redelivered),
        expired: counters.expired.max(floor.expired),
        dead_lettered: counters.dead_lettered.max(floor.dead_lettered),
        dropped: counters.dropped.max(floor.dropped),
    }
}
