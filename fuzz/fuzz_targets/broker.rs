#![no_main]

use postino_fuzz::{broker, sow};

libfuzzer_sys::fuzz_target!(init: sow("broker", broker::seeds()), |input: &[u8]| broker::run(input));
