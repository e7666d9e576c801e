//! Frames of a spool.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    leftoff::spool::fuzz(input);
});
