//! Reading once a millisecond from a client that writes small pieces far more often than that.
//!
//! Qpid JMS writes each message and each acknowledgement by itself, and waking for one costs both
//! ends more than the message does. But a client that waits for our answer must be read at once, and
//! nothing on the wire says which kind it is. So pausing is tried, and goes on only while the client
//! keeps up the rate that it had without it.

use std::time::{Duration, Instant};

/// How long the rate without pauses is measured for.
const SAMPLE: Duration = Duration::from_millis(8);
/// Pauses are tried if a sample has at least this many reads a second, and at most this many bytes.
const READS_MIN: f64 = 3000.0;
const BYTES_MAX: f64 = 32e6;
/// The share of the sampled rate that the client must keep.
const SHARE_MIN: f64 = 0.9;
/// It starts this many seconds of its traffic ahead, since its TCP holds some back until we have read.
const LEAD_FIRST: f64 = 0.002;
/// A client that was ahead may fall back by this many seconds of its traffic, as in a garbage collection.
const LEAD_MAX: f64 = 0.016;
/// After this long the rate is sampled again, since the client might now go faster.
const SPELL: Duration = Duration::from_millis(512);
/// Pauses that end sooner than this have failed.
const TRY: Duration = Duration::from_millis(32);
/// The wait after pauses have ended. It grows fourfold with each failure in a row.
const REST_MIN: Duration = Duration::from_millis(4);
const REST_MAX: Duration = Duration::from_secs(4);

pub(super) struct Pace {
    /// When the state began.
    since: Instant,
    state: State,
    rest: Duration,
    uncounted: usize,
}

enum State {
    Sampling {
        reads: u32,
        bytes: usize,
    },
    /// `due` is how many bytes are expected each second, and `lead` how many more than that have come by `at`.
    Pausing {
        due: f64,
        lead: f64,
        /// Unless the first pause brings twice the usual read, the client waits after each write.
        first_min: Option<f64>,
        at: Instant,
    },
    Resting,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { since: now, state: State::Resting, rest: REST_MIN, uncounted: 0 }
    }

    /// Takes note of a read, and says whether to pause before the next. One that filled its buffer
    /// has left more behind, and counts together with that.
    pub fn after_read(&mut self, length: usize, is_full: bool, now: Instant) -> bool {
        self.uncounted += length;
        if is_full {
            return false;
        }
        let length = std::mem::take(&mut self.uncounted);
        let elapsed = now - self.since;
        let sampling = || Some(State::Sampling { reads: 0, bytes: 0 });
        let next = match &mut self.state {
            State::Resting => sampling().filter(|_| elapsed >= self.rest),
            State::Sampling { reads, bytes } => {
                (*reads, *bytes) = (*reads + 1, *bytes + length);
                let [reads, bytes] =
                    [f64::from(*reads), *bytes as f64].map(|sum| sum / elapsed.as_secs_f64());
                if elapsed < SAMPLE {
                    None
                } else if reads >= READS_MIN && bytes <= BYTES_MAX {
                    Some(State::Pausing {
                        due: bytes * SHARE_MIN,
                        lead: bytes * LEAD_FIRST,
                        first_min: Some(2.0 * bytes / reads),
                        at: now,
                    })
                } else {
                    sampling()
                }
            }
            State::Pausing { due, lead, first_min, at } => {
                let expected = *due * (now - std::mem::replace(at, now)).as_secs_f64();
                *lead = (*lead + length as f64 - expected).min(*due * LEAD_MAX);
                if *lead < 0.0 || first_min.take().is_some_and(|min| (length as f64) < min) {
                    self.rest =
                        if elapsed < TRY { (self.rest * 4).min(REST_MAX) } else { REST_MIN };
                    Some(State::Resting)
                } else if elapsed >= SPELL {
                    self.rest = REST_MIN;
                    sampling()
                } else {
                    None
                }
            }
        };
        if let Some(next) = next {
            (self.since, self.state) = (now, next);
        }
        matches!(self.state, State::Pausing { .. })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MESSAGE_BYTES: usize = 300;
    const SECONDS: u64 = 10;

    /// How many messages, reads and pauses there are if a client writes a message every `gap_us`,
    /// and stops when as many are unread as `window` gives for that second.
    fn run(gap_us: u64, window: impl Fn(u64) -> u64) -> [u64; 3] {
        let start = Instant::now();
        let (mut pace, mut is_pausing) = (Pace::new(start), false);
        let (mut now_us, mut counts) = (0, [0; 3]);
        while now_us < SECONDS * 1_000_000 {
            let wait_us = if is_pausing { gap_us.max(1000) } else { gap_us };
            let messages = (wait_us / gap_us).min(window(now_us / 1_000_000));
            now_us += wait_us;
            let now = start + Duration::from_micros(now_us);
            let bytes = messages as usize * MESSAGE_BYTES;
            // The first read after a pause may find its buffer too small.
            assert!(!pace.after_read(bytes / 2, true, now));
            is_pausing = pace.after_read(bytes / 2, false, now);
            counts = [counts[0] + messages, counts[1] + 1, counts[2] + u64::from(is_pausing)];
        }
        counts
    }

    #[test]
    fn a_stream_of_small_writes_takes_few_reads_and_is_no_slower() {
        let [messages, reads, _] = run(50, |_| 1000);
        assert!(messages >= SECONDS * 20_000);
        assert!(reads < messages / 12, "{reads} reads");
    }

    #[test]
    fn a_client_that_waits_for_answers_is_hardly_ever_paused() {
        for (gap_us, window, pauses_max) in
            [(300, 1, 10), (100, 1, 10), (100, 5, 50), (20, 40, 200)]
        {
            let [messages, _, pauses] = run(gap_us, |_| window);
            assert!(messages * gap_us > SECONDS * 995_000, "{messages} at window {window}");
            assert!(pauses < pauses_max, "{pauses} pauses at window {window}");
        }
    }

    #[test]
    fn pauses_end_soon_after_a_client_begins_to_wait() {
        let [messages, ..] = run(100, |second| if second < 1 { 1000 } else { 1 });
        assert!(messages > SECONDS * 9950, "{messages}");
    }

    #[test]
    fn slow_and_bulk_senders_are_never_paused() {
        assert_eq!([run(1000, |_| 1000)[2], run(5, |_| 1000)[2]], [0, 0]);
    }
}
