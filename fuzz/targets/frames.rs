//! Frames of the journal, through recovery.
#![no_main]

use leftoff_store::sim::fuzz;

libfuzzer_sys::fuzz_target!(|input: &[u8]| fuzz::frames(input));
