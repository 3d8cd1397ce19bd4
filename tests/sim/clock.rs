//! Virtual time and chance: what happens next, and how long things take.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fastrand::Rng;

/// Microseconds since the simulation began.
pub type Time = u64;

pub const MS: Time = 1000;
pub const SECOND: Time = 1000 * MS;
/// No single step takes longer.
pub const DELAY_MAX: Time = 40 * MS;
const UNIX_START_MS: u64 = 1_800_000_000_000;

/// Prints a line if the run is traced.
macro_rules! trace {
    ($clock:expr, $($words:tt)*) => {
        if $clock.tracing {
            println!("{:>10.3} {}", $clock.now as f64 / 1000.0, format_args!($($words)*));
        }
    };
}
pub(crate) use trace;

pub struct Clock {
    pub now: Time,
    pub rng: Rng,
    pub tracing: bool,
    events: BinaryHeap<Reverse<(Time, u64, Event)>>,
    scheduled: u64,
    /// By [`Slow`]: the usual delay, and one in how many is far longer.
    paces: [(Time, u32); 6],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Turn {
        core: usize,
    },
    Letters {
        from: usize,
        to: usize,
    },
    /// The next stage of a write or job.
    Disk {
        task: usize,
    },
    ToBroker {
        client: usize,
    },
    ToClient {
        client: usize,
    },
    Act {
        client: usize,
    },
    Heartbeat {
        client: usize,
    },
}

/// What takes time.
#[derive(Clone, Copy)]
pub enum Slow {
    Turn,
    Letter,
    Write,
    Job,
    Network,
    Client,
}

impl Clock {
    pub fn new(mut rng: Rng, tracing: bool) -> Self {
        let usual = [30, 100, 600, 2000, 300, 2000];
        let paces = usual.map(|usual| ((usual << rng.u32(..4)) / 3, [8, 60, 1000][rng.usize(..3)]));
        Self { now: 0, rng, tracing, events: BinaryHeap::new(), scheduled: 0, paces }
    }

    pub fn unix_ms(&self) -> u64 {
        UNIX_START_MS + self.now / MS
    }

    pub fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// When something that starts now is done.
    pub fn after(&mut self, slow: Slow) -> Time {
        let (usual, rarely) = self.paces[slow as usize];
        let longest = if self.one_in(rarely) { DELAY_MAX.min(usual * 100) } else { usual };
        self.now + self.rng.u64(1..=longest)
    }

    pub fn soon(&mut self, slow: Slow, event: Event) {
        let time = self.after(slow);
        self.at(time, event);
    }

    pub fn at(&mut self, time: Time, event: Event) {
        self.scheduled += 1;
        self.events.push(Reverse((time, self.scheduled, event)));
    }

    /// Moves on to the next event, or to `until` if that comes first.
    pub fn next(&mut self, until: Time) -> Option<Event> {
        if self.events.peek().is_none_or(|event| event.0.0 > until) {
            self.now = self.now.max(until);
            return None;
        }
        let Reverse((time, _, event)) = self.events.pop()?;
        self.now = time;
        Some(event)
    }

    pub fn cancel_all(&mut self) {
        self.events.clear();
    }
}
