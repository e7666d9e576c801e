//! Stored values of every kind.
#![no_main]

use leftoff_store::sim::fuzz;

libfuzzer_sys::fuzz_target!(|input: &[u8]| fuzz::values(input));
