#![no_main]

use postino_fuzz::{broker, frame, sow};

libfuzzer_sys::fuzz_target!(init: sow("frame", broker::seeds()), |input: &[u8]| frame::run(input));
