//! Proof that the simulator can fail: each fault planted in the broker must be caught.

use postino::planted::{Fault, plant};

use crate::seeds::failure;
use crate::story::Variant;

const SEEDS_MAX: u64 = 20_000;

#[test]
#[ignore = "run by scripts/simulate --planted"]
fn each_planted_fault_is_caught() {
    let sound = Variant::default();
    // The sync itself is the disk's, so that is where it is taken out.
    let unsynced = ("SyncTakenOut".into(), None, Variant { sync_does_nothing: true, ..sound });
    let planted = Fault::ALL.map(|fault| (format!("{fault:?}"), Some(fault), sound));
    let mut missed = Vec::new();
    std::panic::set_hook(Box::new(|_| {}));
    for (name, fault, variant) in [unsynced].into_iter().chain(planted) {
        let catches = |seed| {
            plant(fault);
            let what = failure(seed, variant)?;
            plant(None);
            failure(seed, sound).is_none().then_some((seed, what))
        };
        match (0..SEEDS_MAX).find_map(catches) {
            Some((seed, what)) => println!("{name}: caught by seed {seed}: {what:.90}"),
            None => missed.push(name),
        }
    }
    drop(std::panic::take_hook());
    assert!(missed.is_empty(), "these were not caught: {missed:?}");
}
