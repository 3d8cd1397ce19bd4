#![no_main]

use postino_fuzz::{message, sow};

libfuzzer_sys::fuzz_target!(init: sow("message", message::seeds()), |input: &[u8]| message::run(input));
