#![no_main]

use postino_fuzz::{selector, sow};

libfuzzer_sys::fuzz_target!(init: sow("selector", selector::seeds()), |input: &[u8]| selector::run(input));
