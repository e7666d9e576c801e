//! When to ping, when the broker is gone, and when a bounded run has caught up. No I/O or clock.
//!
//! MQTT never says how much is queued. But a broker answers a ping after the messages that it has
//! sent, and one with a backlog keeps its window full. So what is unacked at a ping, plus what comes
//! before the answer, is the window's size while there is a backlog, and much less afterwards.

use std::time::Duration;

use tokio::time::Instant;

/// How long a broker may say nothing after a ping.
pub(super) const PATIENCE: Duration = Duration::from_secs(8);
const PROBE_EVERY: Duration = Duration::from_millis(100);
/// How many probes in a row must find no backlog before a bounded run has caught up.
const SLACK_PROBES: u32 = 5;

pub(super) struct Pulse {
    ping_every: Duration,
    is_probing: bool,
    pinged: Instant,
    unanswered: u32,
    silent_since: Option<Instant>,
    /// The messages that the current probe has counted, and the most that any probe has.
    in_flight: usize,
    widest: usize,
    slack_probes: u32,
}

impl Pulse {
    pub fn new(keep_alive: Duration, is_bounded: bool, now: Instant) -> Self {
        Self {
            ping_every: keep_alive / 2,
            is_probing: is_bounded,
            pinged: now,
            unanswered: 0,
            silent_since: None,
            in_flight: 0,
            widest: 0,
            slack_probes: 0,
        }
    }

    pub fn ping_at(&self) -> Instant {
        let probes = self.is_probing && self.unanswered == 0;
        self.pinged + if probes { PROBE_EVERY } else { self.ping_every }
    }

    /// When to give the connection up, unless the broker is heard first.
    pub fn deadline(&self) -> Option<Instant> {
        self.silent_since.map(|since| since + PATIENCE)
    }

    pub fn pinged(&mut self, unacked: usize, now: Instant) {
        if self.unanswered == 0 {
            self.in_flight = unacked;
        }
        (self.pinged, self.unanswered) = (now, self.unanswered.saturating_add(1));
        self.silent_since.get_or_insert(now);
    }

    /// Stops counting the broker's silence: bytes came, or the session is not reading.
    pub fn excuse_silence(&mut self) {
        self.silent_since = None;
    }

    pub fn message_came(&mut self) {
        self.in_flight = self.in_flight.saturating_add(1);
    }

    /// Notes an answer to a ping, and says whether a bounded run has now caught up.
    pub fn answered(&mut self) -> bool {
        self.unanswered = self.unanswered.saturating_sub(1);
        if !self.is_probing || self.unanswered > 0 {
            return false;
        }
        self.widest = self.widest.max(self.in_flight);
        let is_slack = self.in_flight <= self.widest / 2;
        self.slack_probes = if is_slack { self.slack_probes + 1 } else { 0 };
        self.is_probing = self.slack_probes < SLACK_PROBES;
        !self.is_probing
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The index of the probe at which a bounded run ends, given the messages that each probe
    /// counts.
    fn end_of(probes: &[usize]) -> Option<usize> {
        let now = Instant::now();
        let mut pulse = Pulse::new(Duration::from_secs(30), true, now);
        probes.iter().position(|count| {
            pulse.pinged(count / 2, now);
            (count / 2..*count).for_each(|_| pulse.message_came());
            pulse.answered()
        })
    }

    #[test]
    fn a_bounded_run_ends_after_its_backlog_even_if_messages_keep_coming() {
        assert_eq!(end_of(&[0; 9]), Some(4));
        assert_eq!(end_of(&[20, 20, 3, 20, 2, 4, 1, 3, 2, 5]), Some(8));
        assert_eq!(end_of(&[20; 50]), None);
        assert_eq!(end_of(&[1; 50]), None);
    }

    #[test]
    fn silence_counts_from_the_first_unanswered_ping() {
        let now = Instant::now();
        let mut pulse = Pulse::new(Duration::from_secs(2), false, now);
        assert_eq!((pulse.ping_at(), pulse.deadline()), (now + Duration::from_secs(1), None));
        pulse.pinged(0, now);
        pulse.pinged(0, pulse.ping_at());
        assert_eq!(pulse.deadline(), Some(now + PATIENCE));
        pulse.excuse_silence();
        assert_eq!(pulse.deadline(), None);
    }
}
