//! The whole broker under a deterministic simulation: its production code, on one thread, in
//! virtual time, with every choice drawn from one seed.
//!
//! `story.rs` is the life of one seed, and `model.rs` and `delivery.rs` say what must hold.
//! `scripts/simulate` runs the ignored tests.

mod catalogue;
mod client;
mod clock;
mod commit;
mod delivery;
mod disk;
mod habits;
mod machine;
mod message;
mod model;
#[cfg(feature = "planted-faults")]
mod planted;
mod seeds;
mod story;
mod world;

use story::Variant;

const QUICK_SEEDS: u64 = 60;

#[test]
fn the_quick_seeds_pass() {
    seeds::check(0..QUICK_SEEDS, Variant::default(), 1);
}

#[test]
fn a_seed_replays_identically() {
    let digests = || (0..4).map(|seed| story::run(seed, Variant::default())).collect::<Vec<_>>();
    let first = digests();
    assert_eq!(first, digests());
    assert_ne!(first[0], first[1]);
}

#[test]
fn a_sync_that_does_nothing_is_caught() {
    let variant = Variant { sync_does_nothing: true, ..Variant::default() };
    let mut failures = (0..QUICK_SEEDS).filter_map(|seed| seeds::failure(seed, variant));
    assert!(failures.any(|what| what.contains("is lost")));
}

#[test]
#[ignore = "run by scripts/simulate"]
fn the_long_run_passes() {
    let number = |name| std::env::var(name).expect(name).parse::<u64>().expect(name);
    let (from, count) = (number("SIMULATE_FROM"), number("SIMULATE_SEEDS"));
    let variant = Variant { tracing: number("SIMULATE_TRACE") > 0, ..Variant::default() };
    seeds::check(from..from + count, variant, 40);
}
