//! Positions as text and checkpoints as JSON, one to a line.
#![no_main]

use std::cmp::Ordering;

use leftoff_store::{Checkpoint, Position};

libfuzzer_sys::fuzz_target!(|input: &str| {
    let positions = Vec::from_iter(input.lines().take(3).filter_map(|line| line.parse().ok()));
    for a in &positions {
        assert_eq!(Position::to_string(a).parse::<Position>().ok().as_ref(), Some(a));
        assert!(a.may_follow(a));
        for b in &positions {
            assert_eq!(a.partial_cmp(b), b.partial_cmp(a).map(Ordering::reverse));
            assert_eq!(a.partial_cmp(b) == Some(Ordering::Equal), a == b);
            assert!(positions.iter().all(|c| !(a < b && b < c) || a < c));
        }
    }
    if let Ok(checkpoint) = serde_json::from_str::<Checkpoint>(input) {
        let json = serde_json::to_string(&checkpoint).unwrap();
        assert_eq!(serde_json::from_str::<Checkpoint>(&json).unwrap(), checkpoint);
    }
});
