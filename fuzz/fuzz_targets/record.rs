#![no_main]

use postino_fuzz::{record, sow};

libfuzzer_sys::fuzz_target!(init: sow("record", record::seeds()), |input: &[u8]| record::run(input));
