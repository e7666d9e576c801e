//! Ending the feeds of a topic that matched the pattern and was deleted, while the others go on.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use super::brokers::{Brokers, MISSING_FOR, Topics};
use super::place::Partition;
use super::reader::Waiting;
use crate::source::Link;

/// How long a bounded run stays open for a re-created topic to get splits of its own.
const RELIST_FOR: Duration = Duration::from_secs(10);
const RELIST_EVERY: Duration = Duration::from_millis(200);

pub(super) struct Deletions {
    /// Feeds whose topics are absent, and since when. They are not ended at once, as a broker that
    /// has just started may not know of the topics yet.
    absent: HashMap<Partition, (Waiting, Instant)>,
    /// The last end that each partition was seen with.
    ends: HashMap<Partition, u64>,
    /// Until when to ask for extra listings. `None` once a bounded run is free to end.
    relist_until: Option<Instant>,
    relist_at: Instant,
}

impl Deletions {
    pub fn new(now: Instant) -> Self {
        let (absent, ends) = Default::default();
        Self { absent, ends, relist_until: Some(now + RELIST_FOR), relist_at: now }
    }

    pub fn note_end(&mut self, partition: &Partition, end: u64) {
        self.ends.insert(partition.clone(), end);
    }

    pub fn suspend(&mut self, partition: Partition, waiting: Waiting, now: Instant) {
        self.absent.insert(partition, (waiting, now));
    }

    pub fn stop(&mut self, partition: &Partition) {
        self.absent.remove(partition);
    }

    /// Ends the feeds whose topics have stayed absent, and returns those whose topics are back.
    pub fn review(&mut self, topics: &Topics) -> Vec<(Partition, Waiting)> {
        let is_over = |partition: &Partition, (_, since): &mut (Waiting, Instant)| {
            topics.absent.contains(&*partition.topic) && topics.asked >= *since + MISSING_FOR
        };
        for (partition, (waiting, _)) in Vec::from_iter(self.absent.extract_if(is_over)) {
            self.end(&partition, waiting);
        }
        let back = self.absent.extract_if(|partition, _| !topics.identity(partition).is_empty());
        back.map(|(partition, (waiting, _))| (partition, waiting)).collect()
    }

    /// Ends the feed of a deleted topic with a possible gap, as nothing can show what was written
    /// between the last fetch and the deletion.
    pub fn end(&mut self, partition: &Partition, Waiting { feed, at, .. }: Waiting) {
        let end = self.ends.remove(partition).zip(at.position().offset());
        let unread = match end.map(|(end, next)| end.saturating_sub(next)) {
            Some(count @ 1..) => format!("with at least {count} offsets unread"),
            _ => "and may have had records after the last one read".into(),
        };
        // This fails only if the feed has stopped, and the split's next feed then finds the same
        // deletion.
        let _ =
            feed.possible_gap(format!("the topic {} was deleted {unread}", partition.topic), at);
        feed.gone(Vec::new());
    }

    /// Asks for extra listings while a re-created topic waits for its splits. That takes two
    /// listings: one drops the old splits, and the next adds the new. A bounded run lists only when
    /// asked, and would otherwise end too soon.
    pub fn hasten_listings(&mut self, brokers: &Brokers, link: &Link, now: Instant) {
        let Some(until) = self.relist_until else { return };
        if now >= until || !brokers.awaits_listing() {
            self.relist_until = None;
            link.holding(Vec::new());
        } else if now >= self.relist_at {
            self.relist_at = now + RELIST_EVERY;
            link.relist();
        }
    }
}
