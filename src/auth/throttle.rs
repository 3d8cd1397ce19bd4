//! Slows down repeated failed logins, for each pair of peer and user name.
//!
//! A pair's attempts run one at a time, and none is looked at while its delay runs, so parallel
//! guessing is no faster. A success clears nothing, or a busy client would help a guesser that
//! shares its address.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::{Refusal, lock};

const FREE_FAILURES: u32 = 3;
const DELAY_FIRST: Duration = Duration::from_millis(250);
const DELAY_MAX: Duration = Duration::from_secs(30);
const FORGET_AFTER: Duration = Duration::from_secs(600);
/// Pushing a pair out takes this many slow hashes, which outlast its delay.
const GENERATION_PAIRS: usize = 16_384;

#[derive(Default)]
pub(super) struct Throttle {
    hasher: RandomState,
    generations: Mutex<Generations>,
}

/// When `recent` fills up it replaces `older`, dropping the pairs not seen since the last time.
#[derive(Default)]
struct Generations {
    recent: HashMap<u64, Arc<Mutex<Record>>>,
    older: HashMap<u64, Arc<Mutex<Record>>>,
}

#[derive(Default)]
struct Record {
    failures: u32,
    blocked_until: Option<Instant>,
}

impl Throttle {
    /// Runs `login` unless the pair has to wait.
    pub fn attempt<T>(
        &self,
        peer: IpAddr,
        name: &str,
        clock: impl Fn() -> Instant,
        login: impl FnOnce() -> Option<T>,
    ) -> Result<T, Refusal> {
        let record = self.record(peer, name);
        let mut record = lock(&record);
        let now = clock();
        match record.blocked_until {
            Some(until) if now < until => return Err(Refusal { delay: until - now }),
            Some(until) if now - until >= FORGET_AFTER => *record = Record::default(),
            _ => {}
        }
        login().ok_or_else(|| {
            let delay = match record.failures.checked_sub(FREE_FAILURES) {
                Some(doublings) => DELAY_MAX.min(DELAY_FIRST * 2u32.saturating_pow(doublings)),
                None => Duration::ZERO,
            };
            record.failures = record.failures.saturating_add(1);
            record.blocked_until = Some(clock() + delay);
            Refusal { delay }
        })
    }

    fn record(&self, peer: IpAddr, name: &str) -> Arc<Mutex<Record>> {
        // One IPv6 host can take any address in its /64.
        let peer = match peer.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        let key = self.hasher.hash_one((peer, name));
        let Generations { recent, older } = &mut *lock(&self.generations);
        let record = recent.entry(key).or_insert_with(|| older.remove(&key).unwrap_or_default());
        let record = Arc::clone(record);
        if recent.len() >= GENERATION_PAIRS {
            *older = mem::take(recent);
        }
        record
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};
    use std::thread;

    use super::*;

    fn fail(throttle: &Throttle, peer: &str, name: &str, now: Instant) -> Duration {
        throttle.attempt(peer.parse().unwrap(), name, || now, || None::<()>).unwrap_err().delay
    }

    fn passes(throttle: &Throttle, peer: &str, name: &str, now: Instant) -> bool {
        throttle.attempt(peer.parse().unwrap(), name, || now, || Some(())).is_ok()
    }

    fn block(throttle: &Throttle, peer: &str, now: Instant) {
        for _ in 0..=FREE_FAILURES {
            fail(throttle, peer, "shop", now);
        }
    }

    #[test]
    fn delay_doubles_to_its_cap_despite_successes_and_is_forgotten_in_time() {
        let (throttle, mut now) = (Throttle::default(), Instant::now());
        let first = [0, 0, 0, 250, 500, 1000, 2000, 4000, 8000, 16_000];
        for millis in first.into_iter().chain([30_000; 40]) {
            let delay = fail(&throttle, "127.0.0.1", "shop", now);
            assert_eq!(delay.as_millis(), millis);
            now += delay;
            assert!(passes(&throttle, "127.0.0.1", "shop", now));
        }
        assert_eq!(fail(&throttle, "127.0.0.1", "shop", now + FORGET_AFTER), Duration::ZERO);
    }

    #[test]
    fn delay_holds_back_its_own_peer_and_name_only() {
        let (throttle, now) = (Throttle::default(), Instant::now());
        block(&throttle, "127.0.0.1", now);
        block(&throttle, "2001:db8::1", now);
        for peer in ["127.0.0.1", "::ffff:127.0.0.1", "2001:db8::2"] {
            assert!(!passes(&throttle, peer, "shop", now), "{peer}");
            assert!(passes(&throttle, peer, "other", now), "{peer}");
        }
        assert!(passes(&throttle, "127.0.0.2", "shop", now));
        assert!(passes(&throttle, "2001:db8:0:1::1", "shop", now));
    }

    #[test]
    fn parallel_guesses_get_no_more_tries() {
        let (throttle, now, tries) = (Throttle::default(), Instant::now(), AtomicU32::new(0));
        let guess = || {
            tries.fetch_add(1, Ordering::Relaxed);
            thread::yield_now();
            None::<()>
        };
        thread::scope(|scope| {
            for _ in 0..32 {
                scope.spawn(|| throttle.attempt([127, 0, 0, 1].into(), "shop", || now, guess));
            }
        });
        assert_eq!(tries.into_inner(), FREE_FAILURES + 1);
    }

    #[test]
    fn flood_of_names_is_bounded_and_does_not_free_an_active_guesser() {
        let (throttle, now) = (Throttle::default(), Instant::now());
        block(&throttle, "127.0.0.1", now);
        for number in 0..3 * GENERATION_PAIRS {
            fail(&throttle, "127.0.0.1", &number.to_string(), now);
            assert!(number % 10_000 != 0 || !passes(&throttle, "127.0.0.1", "shop", now));
        }
        let generations = lock(&throttle.generations);
        assert!(generations.recent.len() + generations.older.len() <= 2 * GENERATION_PAIRS);
    }
}
