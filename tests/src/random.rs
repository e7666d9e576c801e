//! Repeatable randomness, and names that no other test uses.

use fastrand::Rng;

/// A generator that prints its seed. Set `LEFTOFF_TEST_SEED` to get the same numbers again.
pub fn rng() -> Rng {
    let seed = match std::env::var("LEFTOFF_TEST_SEED") {
        Ok(text) => text.parse().expect("LEFTOFF_TEST_SEED is a whole number"),
        Err(_) => fastrand::u64(..),
    };
    eprintln!("repeat with LEFTOFF_TEST_SEED={seed}");
    Rng::with_seed(seed)
}

/// A new name for a topic, group or stream on a server that other tests and runs share.
pub fn unique_name(prefix: &str) -> String {
    format!("{prefix}-{:x}-{:010x}", std::process::id(), fastrand::u64(..1 << 40))
}
