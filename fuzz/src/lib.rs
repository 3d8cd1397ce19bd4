//! What each fuzzer does with an input, and the valid inputs that it starts from.
//!
//! A panic, a hang or runaway memory is a finding. `scripts/fuzz` builds and runs them.

pub mod broker;
pub mod frame;
mod memory;
pub mod message;
pub mod record;
#[path = "../../tests/storage/rig.rs"]
pub mod rig;
pub mod selector;

/// Puts a fuzzer's first inputs in its corpus.
pub fn sow(fuzzer: &str, seeds: Vec<Vec<u8>>) {
    let corpus = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(fuzzer);
    std::fs::create_dir_all(&corpus).unwrap();
    for (number, seed) in seeds.iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}
