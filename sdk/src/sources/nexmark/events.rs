//! Which event is at which offset of which split. No I/O, and no clock.

use std::fmt;
use std::ops::Range;

use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::Event;

use super::Settings;
use crate::source::Chunk;
use crate::sources::computed::Computed;
use crate::{Position, Timestamp};

/// The version that Cargo.toml pins.
const GENERATOR: &str = "nexmark/0.2.0";
/// One round of people, auctions and bids.
const SAMPLE_EVENTS: usize = 50;

#[derive(Clone)]
pub(super) struct Events {
    settings: Settings,
    generator: EventGenerator,
    identity: String,
}

impl Events {
    pub fn new(settings: Settings) -> Self {
        let from =
            |base_time| EventGenerator::new(NexmarkConfig { base_time, ..Default::default() });
        let (splits, base_ms) = (settings.splits, settings.base_time.as_millisecond());
        // The identity includes a hash of sample events. The generator's version is not enough: its
        // output also depends on the version of `rand` that an application resolves, and on the
        // width of a pointer.
        let mut sample = Vec::new();
        from(0).take(SAMPLE_EVENTS).for_each(|event| write_json(&event, &mut sample));
        let sample = fnv1a(&sample);
        let identity = format!("{GENERATOR} sample={sample:08x} splits={splits} base-ms={base_ms}");
        Self { settings, generator: from(base_ms.unsigned_abs()), identity }
    }

    /// How many of a split's events come before the one with this number.
    pub fn before(&self, split: &str, event: u64) -> Option<u64> {
        Some(event.saturating_sub(self.number(split)?).div_ceil(self.settings.splits))
    }

    /// The number of the first event at or after `time`, or of all events if there is none.
    pub fn first_at(&self, time: Timestamp) -> u64 {
        let (mut low, mut high) = (0, self.settings.events);
        while low < high {
            let middle = low.midpoint(high);
            let time_ms = self.generator.clone().with_offset(middle).timestamp();
            match i128::from(time_ms) * 1_000_000 < time.as_nanosecond() {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        low
    }

    fn number(&self, split: &str) -> Option<u64> {
        split.parse().ok().filter(|number| *number < self.settings.splits)
    }
}

impl Computed for Events {
    const CHUNK_RECORDS: u64 = 1024;

    fn identity(&self) -> &[u8] {
        self.identity.as_bytes()
    }

    fn mismatch(&self, identity: &[u8]) -> String {
        format!("it read \"{}\", and these are \"{}\"", identity.escape_ascii(), self.identity)
    }

    fn pace(&self) -> Option<u64> {
        self.settings.rate
    }

    fn length(&self, split: &str) -> u64 {
        self.before(split, self.settings.events).unwrap_or(0)
    }

    fn compute(&self, split: &str, offsets: Range<u64>) -> Chunk {
        let step = self.settings.splits;
        let first = offsets.start * step + self.number(split).unwrap_or(0);
        let events = self.generator.clone().with_offset(first).with_step(step);
        let (mut chunk, mut value) = (Chunk::new(), Vec::new());
        for (offset, event) in offsets.zip(events) {
            value.clear();
            write_json(&event, &mut value);
            chunk
                .push(Position::Offset(offset), Position::Offset(offset + 1), Some(&value))
                .timestamp_ms(event.timestamp() as i64);
        }
        chunk
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.identity)
    }
}

fn write_json(event: &Event, out: &mut Vec<u8>) {
    serde_json::to_writer(out, event).expect("strings and whole numbers are JSON");
}

fn fnv1a(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193))
}

#[cfg(test)]
mod tests {
    use super::super::{MOST_EVENTS, Nexmark};
    use super::*;

    /// If this fails, an update has changed the events, and every user's store will say "replaced".
    #[test]
    #[cfg(target_pointer_width = "64")]
    fn the_identity_stays_as_it_is() {
        let expected = "nexmark/0.2.0 sample=7e0b0a0f splits=1 base-ms=1767225600000";
        assert_eq!(Events::new(Nexmark::new().settings).identity, expected);
    }

    #[test]
    fn the_splits_share_the_events_with_none_left_over() {
        for count in 0..8 {
            let events = Events::new(Nexmark::new().events(count).splits(3).settings);
            assert_eq!(["0", "1", "2", "3"].map(|s| events.length(s)).iter().sum::<u64>(), count);
        }
    }

    #[test]
    fn the_last_events_of_the_longest_log_can_be_computed() {
        let source = Nexmark::new().events(MOST_EVENTS).base_time(Timestamp::MAX);
        let chunk = Events::new(source.settings).compute("0", MOST_EVENTS - 50..MOST_EVENTS);
        assert_eq!(chunk.len(), 50);
    }
}
