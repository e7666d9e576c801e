//! How much one fetch may bring. No I/O.
//!
//! librdkafka unpacks all of a fetch at once, and some data unpacks a thousandfold. So fetches
//! start small, and then take the size that unpacks to a fixed amount. Only a new client can
//! change its size.

/// What one broker's fetch should take in memory.
const UNPACKED_BYTES: u64 = 32 << 20;
/// What librdkafka keeps for each record, besides its bytes.
const RECORD_BYTES: u64 = 300;
/// A broker always sends one whole batch, however small the fetch.
pub(super) const SMALLEST_FETCH: u64 = 16 << 10;
/// How many fetches' worth of bytes make a sample. It takes several, as the last fetch may have
/// arrived and not be unpacked yet.
const FETCHES_IN_SAMPLE: u64 = 8;

pub(super) struct Throttle {
    pub fetch_bytes: u64,
    largest: u64,
    /// Since the sample began: the records taken, and their bytes.
    records: u64,
    bytes: u64,
    /// The client's count of bytes received, and its queue, when the sample began.
    began_at: (u64, u64),
}

impl Throttle {
    pub fn new(largest: u64) -> Self {
        Self::at(SMALLEST_FETCH, largest)
    }

    fn at(fetch_bytes: u64, largest: u64) -> Self {
        Self {
            fetch_bytes: fetch_bytes.min(largest),
            largest,
            records: 0,
            bytes: 0,
            began_at: (0, 0),
        }
    }

    /// Counts records that were taken, while `queued` more wait and the client has `received` so
    /// many bytes in all. Returns whether a new client should fetch another size.
    pub fn took(&mut self, records: usize, bytes: usize, queued: usize, received: u64) -> bool {
        (self.records, self.bytes) = (self.records + records as u64, self.bytes + bytes as u64);
        let packed = received.saturating_sub(self.began_at.0);
        let came = (self.records + queued as u64).saturating_sub(self.began_at.1);
        let unpacked = came.saturating_mul(self.bytes / self.records.max(1) + RECORD_BYTES);
        if packed < FETCHES_IN_SAMPLE * self.fetch_bytes {
            return false;
        }
        let fitting = UNPACKED_BYTES.saturating_mul(packed) / unpacked.max(1);
        let (was, fitting) = (self.fetch_bytes, fitting.max(SMALLEST_FETCH).min(self.largest));
        let is_new = fitting >= was * 4 || fitting * 2 <= was;
        *self = match is_new {
            true => Self::at(fitting, self.largest),
            false => Self { began_at: (received, queued as u64), ..Self::at(was, self.largest) },
        };
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fetch_follows_how_much_the_data_unpacks() {
        let mut throttle = Throttle::new(4 << 20);
        // Records of 10 KB that take 5 bytes each, then plain ones, and then the first kind again.
        assert!(!throttle.took(30_000, 300_000_000, 0, 150_000));
        assert_eq!(throttle.fetch_bytes, SMALLEST_FETCH);
        assert!(throttle.took(1000, 100_000, 1000, 370_000));
        assert_eq!(throttle.fetch_bytes, 4 << 20);
        assert!(!throttle.took(400_000, 40_000_000, 0, 44_000_000));
        assert!(throttle.took(8_000_000, 80_000_000_000, 0, 84_000_000));
        assert!(throttle.fetch_bytes < 20_000);
    }
}
