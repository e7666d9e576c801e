//! A client that holds a place in a group and commits for it. It fetches nothing.

use std::ptr;

use rdkafka::bindings as sys;

use super::{Client, Config, Event, Failure, OffsetEntry, Partition, Queue, text};

const ANY_PARTITION: i32 = -1;
const END: i64 = -1;

pub(in super::super) struct Member {
    pub news: Queue,
}

impl Member {
    pub fn join(config: Config, topics: &[String]) -> Result<Self, Failure> {
        let member = Self { news: Client::open(config)? };
        let whole = |name: &String| Partition { topic: name[..].into(), number: ANY_PARTITION };
        let topics = list(&Vec::from_iter(topics.iter().map(whole)));
        // SAFETY: the client is alive, and copies the list.
        Failure::check(unsafe { sys::rd_kafka_subscribe(member.raw(), topics.ptr()) })?;
        Ok(member)
    }

    fn raw(&self) -> *mut sys::rd_kafka_t {
        self.news.client.raw()
    }

    fn is_cooperative(&self) -> bool {
        // SAFETY: it returns null or a static string.
        unsafe { text(sys::rd_kafka_rebalance_protocol(self.raw())) == "COOPERATIVE" }
    }

    /// Answers [`News::Assign`](super::News::Assign).
    pub fn accept(&self, partitions: &[Partition]) -> Result<(), Failure> {
        let list = list(partitions);
        // SAFETY: the client is alive and copies the list, and the error is ours.
        unsafe {
            match self.is_cooperative() {
                true => Failure::take(sys::rd_kafka_incremental_assign(self.raw(), list.ptr()))?,
                false => Failure::check(sys::rd_kafka_assign(self.raw(), list.ptr()))?,
            }
            Failure::check(sys::rd_kafka_pause_partitions(self.raw(), list.ptr()))
        }
    }

    /// Answers [`News::Revoke`](super::News::Revoke). The rebalance waits for this.
    pub fn give_back(&self, partitions: &[Partition]) -> Result<(), Failure> {
        let list = list(partitions);
        // SAFETY: the client is alive and copies the list, and the error is ours.
        unsafe {
            match self.is_cooperative() {
                true => Failure::take(sys::rd_kafka_incremental_unassign(self.raw(), list.ptr())),
                false => Failure::check(sys::rd_kafka_assign(self.raw(), ptr::null())),
            }
        }
    }

    /// Whether the group has taken this member's partitions away without waiting, as after a
    /// session time-out.
    pub fn is_lost(&self) -> bool {
        // SAFETY: the client is alive.
        unsafe { sys::rd_kafka_assignment_lost(self.raw()) != 0 }
    }

    /// Sends a commit at the call. The group refuses it if we are no longer a member.
    pub fn commit(
        &self,
        to: &[OffsetEntry],
    ) -> impl Future<Output = Result<Vec<OffsetEntry>, Failure>> + use<> {
        let (queue, list) = (self.news.private(), OffsetEntry::list(to));
        // SAFETY: the client, the list and the queue are alive, and the client copies the list.
        let sent = Failure::check(unsafe {
            sys::rd_kafka_commit_queue(
                self.raw(),
                list.ptr(),
                queue.raw.get(),
                None,
                ptr::null_mut(),
            )
        });
        async {
            sent?;
            queue.answer(|event: &Event<'_>| event.entries()).await
        }
    }

    /// Starts to leave. Rebalances must be answered until it [has left](Self::has_left).
    pub fn leave(&self) -> Result<(), Failure> {
        // SAFETY: the client and its queue are alive, and the error is ours to free.
        unsafe {
            Failure::take(sys::rd_kafka_consumer_close_queue(self.raw(), self.news.raw.get()))
        }
    }

    pub fn has_left(&self) -> bool {
        // SAFETY: the client is alive.
        unsafe { sys::rd_kafka_consumer_closed(self.raw()) != 0 }
    }
}

fn list(partitions: &[Partition]) -> rdkafka::TopicPartitionList {
    OffsetEntry::list(&Vec::from_iter(
        partitions.iter().map(|partition| OffsetEntry::new(partition, END)),
    ))
}
