//! librdkafka, behind types that are safe to use. All of the SDK's `unsafe` is in this module.
//!
//! The `rdkafka` crate wraps neither batch reads, topic ids nor leader epochs. One rule holds
//! throughout: whatever librdkafka hands out is owned by one value, which frees it once, and which
//! keeps its [`Client`] alive until then.
#![expect(unsafe_code, reason = "calls into librdkafka")]

mod admin;
mod codes;
mod fetcher;
mod member;

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{ptr, slice, thread};

use rdkafka::TopicPartitionList;
use rdkafka::bindings as sys;
use rdkafka::types::{RDKafkaConfRes, RDKafkaRespErr, RDKafkaType};
use tokio::sync::Notify;

pub(super) use self::admin::{Cluster, Isolation, TopicInfo};
pub(super) use self::codes::{Code, Failure};
pub(super) use self::fetcher::{Fetcher, Message};
pub(super) use self::member::Member;
use super::place::Partition;
use crate::kafka_client::Tokens;

/// How long a drop waits for a client's threads, one of which may be stuck in a name look-up.
const SLOWEST_DROP: Duration = Duration::from_millis(500);

/// # Safety
/// `string` is null or a C string.
unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: `string` is not null, so the caller guarantees that it is a C string.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}

/// # Safety
/// `first` is null, or points to `count` items that last for `'a`.
unsafe fn items<'a, T>(first: *const T, count: usize) -> Option<&'a [T]> {
    // SAFETY: `first` is not null, so the caller guarantees `count` items that last for `'a`.
    (!first.is_null()).then(|| unsafe { slice::from_raw_parts(first, count) })
}

fn c_string(text: &str) -> Result<CString, Failure> {
    CString::new(text).map_err(|_| Failure::bad_setting("a name or setting holds a NUL"))
}

/// Settings that librdkafka has accepted one by one.
pub(super) struct Config(*mut sys::rd_kafka_conf_t, pub Option<Tokens>);

impl Config {
    /// A later setting wins over an earlier one.
    pub fn new<'a>(settings: impl Iterator<Item = (&'a str, &'a str)>) -> Result<Self, Failure> {
        crate::kafka_client::start_openssl();
        // SAFETY: the call has no arguments, and never returns null.
        let config = Self(unsafe { sys::rd_kafka_conf_new() }, None);
        for (key, value) in settings {
            let (key, value, mut why) = (c_string(key)?, c_string(value)?, [0; 512]);
            // SAFETY: the call copies both strings, and writes a C string no longer than `why`.
            unsafe {
                let (key, value) = (key.as_ptr(), value.as_ptr());
                let set = sys::rd_kafka_conf_set(config.0, key, value, why.as_mut_ptr(), why.len());
                if set != RDKafkaConfRes::RD_KAFKA_CONF_OK {
                    return Err(Failure::bad_setting(text(why.as_ptr())));
                }
            }
        }
        Ok(config)
    }
}

impl Drop for Config {
    fn drop(&mut self) {
        // SAFETY: this value still owns the settings: when a client takes them over, it is
        // forgotten and not dropped.
        unsafe { sys::rd_kafka_conf_destroy(self.0) }
    }
}

/// A pointer to a librdkafka object that does its own locking.
struct Shared<T>(*mut T);

// SAFETY: clients, queues and topics may be used and freed from any thread.
unsafe impl<T> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Shared<T> {
    fn get(&self) -> *mut T {
        self.0
    }
}

/// A set of connections, with librdkafka's threads.
pub(super) struct Client {
    raw: Shared<sys::rd_kafka_t>,
    tokens: Option<Tokens>,
    traffic: Arc<Traffic>,
}

/// The bytes that fetches have brought, as they were on the wire.
#[derive(Default)]
struct Traffic {
    bytes: AtomicU64,
    /// The bytes of a fetch's answer that holds no record, which are left out of `bytes`.
    overhead: AtomicU64,
}

/// Has a new client count its fetches in the [`Traffic`] at `traffic`.
unsafe extern "C" fn count_fetches(
    client: *mut sys::rd_kafka_t,
    _: *const sys::rd_kafka_conf_t,
    traffic: *mut c_void,
    _: *mut c_char,
    _: usize,
) -> RDKafkaRespErr {
    unsafe extern "C" fn count(
        _: *mut sys::rd_kafka_t,
        _: c_int,
        _: *const c_char,
        _: i32,
        api: i16,
        _: i16,
        _: i32,
        size: usize,
        _: i64,
        _: RDKafkaRespErr,
        traffic: *mut c_void,
    ) -> RDKafkaRespErr {
        const FETCH: i16 = 1;
        // SAFETY: the `Traffic` is kept alive until the client has been destroyed.
        let Traffic { bytes, overhead } = unsafe { &*traffic.cast() };
        if api == FETCH {
            bytes.fetch_add(
                (size as u64).saturating_sub(overhead.load(Ordering::Relaxed)),
                Ordering::Relaxed,
            );
        }
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR
    }
    // SAFETY: the client is being made, which is when interceptors are added.
    unsafe {
        sys::rd_kafka_interceptor_add_on_response_received(
            client,
            c"leftoff".as_ptr(),
            Some(count),
            traffic,
        )
    }
}

impl Client {
    /// Returns the queue of its logs, errors and rebalances, which holds the client.
    pub fn open(mut config: Config) -> Result<Queue, Failure> {
        let (mut why, tokens, traffic) = ([0; 512], config.1.take(), Arc::<Traffic>::default());
        // SAFETY: `rd_kafka_new` owns the settings if it succeeds, and else writes a C string.
        unsafe {
            let events = sys::RD_KAFKA_EVENT_ERROR
                | sys::RD_KAFKA_EVENT_REBALANCE
                | sys::RD_KAFKA_EVENT_OAUTHBEARER_TOKEN_REFRESH;
            sys::rd_kafka_conf_set_events(config.0, events);
            let opaque = Arc::as_ptr(&traffic).cast_mut().cast();
            sys::rd_kafka_conf_interceptor_add_on_new(
                config.0,
                c"leftoff".as_ptr(),
                Some(count_fetches),
                opaque,
            );
            let kind = RDKafkaType::RD_KAFKA_CONSUMER;
            let raw = sys::rd_kafka_new(kind, config.0, why.as_mut_ptr(), why.len());
            if raw.is_null() {
                return Err(Failure::bad_setting(text(why.as_ptr())));
            }
            std::mem::forget(config);
            let client = Arc::new(Self { raw: Shared(raw), tokens, traffic });
            sys::rd_kafka_set_log_queue(raw, ptr::null_mut());
            let queue = match Failure::check(sys::rd_kafka_poll_set_consumer(raw)) {
                Ok(()) => sys::rd_kafka_queue_get_consumer(raw),
                Err(_has_no_group) => sys::rd_kafka_queue_get_main(raw),
            };
            Ok(Queue::own(client, queue))
        }
    }

    fn raw(&self) -> *mut sys::rd_kafka_t {
        self.raw.get()
    }

    /// A provider may take its time, so it is asked on a thread of its own.
    fn renew_token(self: &Arc<Self>) {
        let (client, Some(tokens)) = (self.clone(), self.tokens.clone()) else { return };
        let renew = move || {
            let token = tokens.next().map_err(|error| Failure::bad_setting(error.summary()));
            let set = token.and_then(|token| {
                let (value, mut why) = (c_string(token.value.expose())?, [0; 512]);
                // SAFETY: the client is alive, copies the strings, and writes a C string no longer than `why`.
                let set = unsafe {
                    sys::rd_kafka_oauthbearer_set_token(
                        client.raw(),
                        value.as_ptr(),
                        token.expiry_ms,
                        c"leftoff".as_ptr(),
                        ptr::null_mut(),
                        0,
                        why.as_mut_ptr(),
                        why.len(),
                    )
                };
                // Drop librdkafka's own message, which may quote the token.
                Failure::check(set)
                    .map_err(|_| Failure::bad_setting("the token is empty, malformed or expired"))
            });
            if let Err(why) = set.map_err(|failure| c_string(&failure.text).unwrap_or_default()) {
                // SAFETY: the client is alive, and copies the string.
                unsafe { sys::rd_kafka_oauthbearer_set_token_failure(client.raw(), why.as_ptr()) };
            }
        };
        let _ = thread::Builder::new().name("leftoff-token".into()).spawn(renew);
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        const NO_CONSUMER_CLOSE: i32 = 8;
        let (raw, (done, is_done)) = (Shared(self.raw()), mpsc::channel::<()>());
        // If the thread can't start, the client is leaked. Its callback still writes to `traffic`,
        // so that must be leaked too.
        let traffic = std::mem::ManuallyDrop::new(self.traffic.clone());
        let _ = thread::Builder::new().name("leftoff-hangup".into()).spawn(move || {
            // SAFETY: everything that the client handed out kept this value alive, and so has been
            // freed.
            unsafe { sys::rd_kafka_destroy_flags(raw.get(), NO_CONSUMER_CLOSE) };
            drop((done, std::mem::ManuallyDrop::into_inner(traffic)));
        });
        let _ = is_done.recv_timeout(SLOWEST_DROP);
    }
}

/// A queue that a task can wait on.
pub(super) struct Queue {
    raw: Shared<sys::rd_kafka_queue_t>,
    bell: Arc<Notify>,
    client: Arc<Client>,
}

/// An event from a client that is not the answer to a request.
pub(super) enum News {
    Log(String),
    Error(Failure),
    Assign(Vec<Partition>),
    Revoke(Vec<Partition>),
}

impl Queue {
    /// Another queue of the same client, for the caller alone.
    fn private(&self) -> Self {
        // SAFETY: the client is alive, and the new queue is ours.
        unsafe { Self::own(self.client.clone(), sys::rd_kafka_queue_new(self.client.raw())) }
    }

    /// # Safety
    /// `raw` is a queue of `client`'s, and ours to free.
    unsafe fn own(client: Arc<Client>, raw: *mut sys::rd_kafka_queue_t) -> Self {
        unsafe extern "C" fn ring(_: *mut sys::rd_kafka_t, bell: *mut c_void) {
            // SAFETY: the bell outlives the callback, which `drop` removes under the queue's lock.
            unsafe { &*bell.cast::<Notify>() }.notify_one();
        }
        let bell = Arc::new(Notify::new());
        let opaque = Arc::as_ptr(&bell).cast_mut().cast();
        // SAFETY: the caller guarantees that `raw` is a valid queue.
        unsafe { sys::rd_kafka_queue_cb_event_enable(raw, Some(ring), opaque) };
        Self { raw: Shared(raw), bell, client }
    }

    pub fn len(&self) -> usize {
        // SAFETY: the queue is alive.
        unsafe { sys::rd_kafka_queue_length(self.raw.get()) }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Waits until it holds something. For one task at a time.
    pub async fn filled(&self) {
        while self.is_empty() {
            self.bell.notified().await;
        }
    }

    fn poll(&self) -> Option<Event<'_>> {
        // SAFETY: the queue is alive.
        let raw = unsafe { sys::rd_kafka_queue_poll(self.raw.get(), 0) };
        (!raw.is_null()).then(|| Event { raw, queue: self })
    }

    /// Waits for the answer to a request that was made with this queue, and reads it.
    async fn answer<T>(self, read: impl FnOnce(&Event<'_>) -> T) -> Result<T, Failure> {
        loop {
            self.filled().await;
            if let Some(event) = self.poll() {
                return event.failure().map_or_else(|| Ok(read(&event)), Err);
            }
        }
    }

    pub fn news(&self) -> Option<News> {
        std::iter::from_fn(|| self.poll()).find_map(|event| event.news())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: this value owns the queue, and the client is dropped after it.
        unsafe {
            sys::rd_kafka_queue_cb_event_enable(self.raw.get(), None, ptr::null_mut());
            sys::rd_kafka_queue_destroy(self.raw.get());
        }
    }
}

struct Event<'a> {
    raw: *mut sys::rd_kafka_event_t,
    queue: &'a Queue,
}

impl Event<'_> {
    fn failure(&self) -> Option<Failure> {
        // SAFETY: the event is alive, and only an error event is asked whether it is fatal.
        unsafe {
            let describe = || text(sys::rd_kafka_event_error_string(self.raw));
            let failure = Failure::with_text(codes::rd_kafka_event_error(self.raw), describe)?;
            let is_fatal = sys::rd_kafka_event_type(self.raw) == sys::RD_KAFKA_EVENT_ERROR
                && sys::rd_kafka_event_error_is_fatal(self.raw) != 0;
            Some(if is_fatal { Failure { code: Code::Fatal, ..failure } } else { failure })
        }
    }

    fn entries(&self) -> Vec<OffsetEntry> {
        // SAFETY: the event owns the list, which is null if its type has none.
        unsafe { OffsetEntry::read_all(sys::rd_kafka_event_topic_partition_list(self.raw)) }
    }

    fn news(&self) -> Option<News> {
        let partitions = || self.entries().into_iter().map(|entry| entry.partition).collect();
        // SAFETY: the event is alive.
        match unsafe { sys::rd_kafka_event_type(self.raw) } {
            sys::RD_KAFKA_EVENT_ERROR => self.failure().map(News::Error),
            sys::RD_KAFKA_EVENT_REBALANCE => Some(match self.failure()?.code {
                Code::AssignPartitions => News::Assign(partitions()),
                _ => News::Revoke(partitions()),
            }),
            sys::RD_KAFKA_EVENT_OAUTHBEARER_TOKEN_REFRESH => {
                self.queue.client.renew_token();
                None
            }
            sys::RD_KAFKA_EVENT_LOG => {
                let (mut facility, mut line, mut level) = (ptr::null(), ptr::null(), 0);
                // SAFETY: it is a log event, which owns the string.
                unsafe {
                    sys::rd_kafka_event_log(self.raw, &mut facility, &mut line, &mut level);
                    Some(News::Log(text(line)))
                }
            }
            _ => None,
        }
    }
}

impl Drop for Event<'_> {
    fn drop(&mut self) {
        // SAFETY: this value owns the event.
        unsafe { sys::rd_kafka_event_destroy(self.raw) }
    }
}

/// A row of a request or an answer. A negative offset or epoch has one of Kafka's own meanings.
#[derive(Clone, Debug)]
pub(super) struct OffsetEntry {
    pub partition: Partition,
    pub offset: i64,
    pub epoch: i32,
    pub metadata: String,
    pub failure: Option<Failure>,
}

impl OffsetEntry {
    pub fn new(partition: &Partition, offset: i64) -> Self {
        let partition = partition.clone();
        Self { partition, offset, epoch: -1, metadata: String::new(), failure: None }
    }

    /// # Safety
    /// `row` is librdkafka's.
    unsafe fn read(row: &sys::rd_kafka_topic_partition_t) -> Self {
        // SAFETY: the row owns its topic's name and its metadata.
        unsafe {
            let metadata = items(row.metadata.cast::<u8>(), row.metadata_size).unwrap_or_default();
            Self {
                partition: Partition { topic: text(row.topic).into(), number: row.partition },
                offset: row.offset,
                epoch: sys::rd_kafka_topic_partition_get_leader_epoch(row),
                metadata: String::from_utf8_lossy(metadata).into_owned(),
                failure: Failure::of(codes::code_at(&raw const row.err)),
            }
        }
    }

    /// # Safety
    /// `list` is null or valid.
    unsafe fn read_all(list: *const sys::rd_kafka_topic_partition_list_t) -> Vec<Self> {
        // SAFETY: a list owns `cnt` rows.
        unsafe {
            let rows = list.as_ref().and_then(|list| items(list.elems, list.cnt as usize));
            rows.unwrap_or_default().iter().map(|row| Self::read(row)).collect()
        }
    }

    fn list(entries: &[Self]) -> TopicPartitionList {
        let mut list = TopicPartitionList::with_capacity(entries.len());
        for (index, entry) in entries.iter().enumerate() {
            let mut row = list.add_partition(&entry.partition.topic, entry.partition.number);
            if !entry.metadata.is_empty() {
                row.set_metadata(&entry.metadata);
            }
            // SAFETY: the row at `index` was just added.
            unsafe {
                let row = (*list.ptr()).elems.add(index);
                (*row).offset = entry.offset;
                sys::rd_kafka_topic_partition_set_leader_epoch(row, entry.epoch);
            }
        }
        list
    }
}
