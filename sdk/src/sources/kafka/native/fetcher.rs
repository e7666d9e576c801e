//! Fetching partitions into one private queue, and taking messages from it in batches.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering;

use rdkafka::bindings as sys;

use super::codes::code_at;
use super::{
    Client, Config, Failure, OffsetEntry, Partition, Queue, Shared, c_string, items, text,
};

/// The most messages that one call takes.
const BATCH: usize = 4096;
/// The bytes that a fetch's answer spends on each partition, besides its records.
const BYTES_FOR_A_PARTITION: u64 = 48;

/// A client in no group, so that a partition starts and stops without disturbing another, and
/// reading needs no right to any group.
pub(in super::super) struct Fetcher {
    topics: HashMap<String, Shared<sys::rd_kafka_topic_t>>,
    started: HashSet<Partition>,
    pub messages: Queue,
    pub news: Queue,
}

impl Fetcher {
    pub fn open(config: Config) -> Result<Self, Failure> {
        let news = Client::open(config)?;
        let (messages, (topics, started)) = (news.private(), Default::default());
        Ok(Self { topics, started, messages, news })
    }

    fn topic(&mut self, name: &str) -> Result<*mut sys::rd_kafka_topic_t, Failure> {
        if let Some(topic) = self.topics.get(name) {
            return Ok(topic.get());
        }
        let (client, c_name) = (self.news.client.raw(), c_string(name)?);
        // SAFETY: the client is alive, and copies the name.
        let topic = unsafe { sys::rd_kafka_topic_new(client, c_name.as_ptr(), ptr::null_mut()) };
        if topic.is_null() {
            return Err(Failure::bad_setting(format!("{name:?} is no name for a topic")));
        }
        self.topics.insert(name.into(), Shared(topic));
        Ok(topic)
    }

    /// Frees a topic's handle, unless one of its partitions is started. The client keeps asking the
    /// brokers about every topic that it has a handle for.
    pub fn release(&mut self, name: &str) {
        if !self.started.iter().any(|partition| *partition.topic == *name)
            && let Some(topic) = self.topics.remove(name)
        {
            // SAFETY: the handle is ours to free, and each message holds its own reference to the
            // topic.
            unsafe { sys::rd_kafka_topic_destroy(topic.get()) };
        }
    }

    /// Starts each partition at its offset. One that has a leader epoch gives no message until the
    /// leader has confirmed that the epoch reaches that offset.
    pub fn start(&mut self, mut entries: Vec<OffsetEntry>) -> Result<(), Failure> {
        for OffsetEntry { partition, offset, .. } in &entries {
            self.stop(partition);
            let topic = self.topic(&partition.topic)?;
            let queue = self.messages.raw.get();
            // SAFETY: the topic and the queue are alive, and the partition is not started.
            unsafe {
                if sys::rd_kafka_consume_start_queue(topic, partition.number, *offset, queue) != 0 {
                    Failure::check(sys::rd_kafka_last_error())?;
                }
            }
            self.started.insert(partition.clone());
        }
        let overhead = BYTES_FOR_A_PARTITION * (1 + self.started.len() as u64);
        self.news.client.traffic.overhead.store(overhead, Ordering::Relaxed);
        // librdkafka checks a leader epoch only on a seek. The seek discards what was fetched since
        // the start above, and fails only for a partition that has already stopped, with an error
        // in the queue.
        entries.retain(|entry| entry.epoch >= 0);
        if entries.is_empty() {
            return Ok(());
        }
        let (client, list) = (self.news.client.raw(), OffsetEntry::list(&entries));
        // SAFETY: the client and the list are alive, and the error is ours to free. The call waits
        // for no broker.
        unsafe { Failure::take(sys::rd_kafka_seek_partitions(client, list.ptr(), -1)) }
    }

    /// Stops a partition, and voids its messages in the queue.
    pub fn stop(&mut self, partition: &Partition) {
        if self.started.remove(partition)
            && let Some(topic) = self.topics.get(&*partition.topic)
        {
            // SAFETY: the topic is alive, and the partition was started. It waits for no broker.
            unsafe { sys::rd_kafka_consume_stop(topic.get(), partition.number) };
        }
    }

    /// The bytes of records that this client has received, as they were on the wire.
    pub fn received(&self) -> u64 {
        self.news.client.traffic.bytes.load(Ordering::Relaxed)
    }

    /// The messages that are waiting, in order within each partition.
    pub fn take(&self) -> Vec<Message<'_>> {
        let mut batch = Vec::<Message<'_>>::with_capacity(BATCH);
        // SAFETY: a `Message` is a pointer. The call writes `count` of them, at most `BATCH`, and
        // they are ours to free.
        unsafe {
            let queue = self.messages.raw.get();
            let count =
                sys::rd_kafka_consume_batch_queue(queue, 0, batch.as_mut_ptr().cast(), BATCH);
            batch.set_len(count.try_into().unwrap_or(0));
        }
        batch
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.started.clone().iter().for_each(|partition| self.stop(partition));
        // SAFETY: each topic handle is ours to free, and the queues, which keep the client alive,
        // are dropped after this.
        self.topics.values().for_each(|topic| unsafe { sys::rd_kafka_topic_destroy(topic.get()) });
    }
}

/// A record, or an error or end-of-partition event. It keeps the whole of its fetch in memory.
#[repr(transparent)]
pub(in super::super) struct Message<'a>(NonNull<sys::rd_kafka_message_t>, PhantomData<&'a Fetcher>);

impl Message<'_> {
    #[inline]
    fn fields(&self) -> &sys::rd_kafka_message_t {
        // SAFETY: this value owns the message until it is dropped.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    fn code(&self) -> i32 {
        // SAFETY: the message is alive.
        unsafe { code_at(&raw const (*self.0.as_ptr()).err) }
    }

    #[inline]
    pub fn is_record(&self) -> bool {
        self.code() == 0
    }

    pub fn failure(&self) -> Option<Failure> {
        // SAFETY: the message owns the string.
        let describe = || unsafe { text(sys::rd_kafka_message_errstr(self.0.as_ptr())) };
        Failure::with_text(self.code(), describe)
    }

    pub fn partition(&self) -> Option<Partition> {
        let topic = NonNull::new(self.fields().rkt)?;
        // SAFETY: the message holds the topic, which owns its name.
        let topic = unsafe { text(sys::rd_kafka_topic_name(topic.as_ptr())) }.into();
        Some(Partition { topic, number: self.fields().partition })
    }

    #[inline]
    pub fn shares_partition_with(&self, other: &Self) -> bool {
        let (this, other) = (self.fields(), other.fields());
        this.rkt == other.rkt && this.partition == other.partition
    }

    #[inline]
    pub fn offset(&self) -> i64 {
        self.fields().offset
    }

    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        // SAFETY: the message holds these bytes.
        unsafe { items(self.fields().key.cast(), self.fields().key_len) }
    }

    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        // SAFETY: the message holds these bytes.
        unsafe { items(self.fields().payload.cast(), self.fields().len) }
    }

    #[inline]
    pub fn timestamp_ms(&self) -> Option<i64> {
        // SAFETY: the message is alive, and the time's type may be null.
        let time = unsafe { sys::rd_kafka_message_timestamp(self.0.as_ptr(), ptr::null_mut()) };
        (time != -1).then_some(time)
    }

    /// Negative in a log too old to have epochs.
    #[inline]
    pub fn leader_epoch(&self) -> i32 {
        // SAFETY: the message is alive.
        unsafe { sys::rd_kafka_message_leader_epoch(self.0.as_ptr()) }
    }

    #[inline]
    pub fn headers(&self) -> impl Iterator<Item = (Cow<'_, str>, Option<&[u8]>)> {
        let mut headers = ptr::null_mut();
        // SAFETY: the message is alive. With no headers the pointer stays null.
        unsafe { sys::rd_kafka_message_headers(self.0.as_ptr(), &mut headers) };
        // SAFETY: the message owns the headers, with their names and values.
        (0..).map_while(move |index| unsafe {
            let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
            let headers = headers.as_ref()?;
            let code =
                sys::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut size);
            (code as i32 == 0)
                .then(|| (CStr::from_ptr(name).to_string_lossy(), items(value.cast(), size)))
        })
    }
}

impl Drop for Message<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this value owns the message.
        unsafe { sys::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}
