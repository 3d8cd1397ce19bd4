//! How long one log's synced writes take, as a histogram that any thread can read.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

#[derive(Default)]
pub struct SyncTimes {
    /// By the first of [`Self::BOUNDS_MICROS`] that a write did not exceed. The last is for slower ones.
    counts: [AtomicU64; Self::BOUNDS_MICROS.len() + 1],
    total_micros: AtomicU64,
}

impl SyncTimes {
    pub const BOUNDS_MICROS: [u64; 10] =
        [100, 250, 500, 1000, 2500, 5000, 10_000, 50_000, 250_000, 1_000_000];

    pub(super) fn record(&self, time: Duration) {
        let micros = time.as_micros() as u64;
        self.counts[Self::BOUNDS_MICROS.partition_point(|&bound| bound < micros)]
            .fetch_add(1, Relaxed);
        self.total_micros.fetch_add(micros, Relaxed);
    }

    /// The writes in each bucket, not added up.
    pub fn counts(&self) -> impl Iterator<Item = u64> {
        self.counts.iter().map(|count| count.load(Relaxed))
    }

    pub fn total(&self) -> Duration {
        Duration::from_micros(self.total_micros.load(Relaxed))
    }
}
