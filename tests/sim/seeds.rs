//! Running seeds, and saying how to replay one that fails.

use std::ops::Range;
use std::panic::catch_unwind;

use crate::story::{Variant, run};

/// Runs a seed, and returns what went wrong, if anything.
pub fn failure(seed: u64, variant: Variant) -> Option<String> {
    let panic = catch_unwind(|| run(seed, variant)).err()?;
    let text = panic.downcast_ref::<String>().map(String::as_str);
    Some(text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic").into())
}

/// Runs seeds until `failures_max` of them have failed, and then fails with how to replay them.
pub fn check(seeds: Range<u64>, variant: Variant, failures_max: usize) {
    let mut failed = Vec::new();
    for seed in seeds.clone() {
        if let Some(what) = failure(seed, variant) {
            println!("seed {seed} FAILED: {what}\n  replay: scripts/simulate --trace {seed}");
            failed.push(seed);
        }
        if failed.len() >= failures_max {
            break;
        }
        let done = seed + 1 - seeds.start;
        if done.is_multiple_of(5000) {
            println!("{done} seeds run, {} failed", failed.len());
        }
    }
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    println!("{} seeds passed, from {}", seeds.end - seeds.start, seeds.start);
}
