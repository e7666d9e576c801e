//! Questions about topics, offsets and groups. Each is sent at the call, and creates no topic.

use std::ffi::CString;
use std::time::Duration;
use std::{ptr, thread};

use rdkafka::bindings as sys;
use rdkafka::types::RDKafkaAdminOp as Op;

use super::{Client, Code, Event, Failure, OffsetEntry, Queue, c_string, codes, items, text};

/// Whether the end of a partition is before its open transactions, or after them.
pub(in super::super) use sys::rd_kafka_IsolationLevel_t as Isolation;

/// The longest time-out that librdkafka takes, so that no request times out: librdkafka frees a
/// request twice if a group's coordinator turns up after its time-out. Callers give up far sooner,
/// and drop the client.
const FORGET_AFTER: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub(in super::super) struct TopicInfo {
    pub name: String,
    /// Empty before Kafka 2.8.
    pub id: String,
    /// Each partition's number, and whether it has a leader.
    pub partitions: Vec<(i32, bool)>,
    pub failure: Option<Failure>,
}

pub(in super::super) struct Cluster {
    /// Empty if the cluster has no id, as with Event Hubs.
    pub id: String,
    /// The brokers' ids. The broker that answered comes first, if that is known.
    pub brokers: Vec<i32>,
    pub topics: Vec<String>,
}

type Answer<T> = Result<T, Failure>;

impl Queue {
    /// Runs `send` with the client, options for `op` and a new queue, which it returns.
    fn request(
        &self,
        op: Op,
        send: impl FnOnce(
            *mut sys::rd_kafka_t,
            *mut sys::rd_kafka_AdminOptions_t,
            *mut sys::rd_kafka_queue_t,
        ),
    ) -> Self {
        let (client, queue) = (self.client.raw(), self.private());
        // SAFETY: the options are ours, and a request copies them.
        unsafe {
            let options = sys::rd_kafka_AdminOptions_new(client, op);
            let timeout_ms = FORGET_AFTER.as_millis() as i32;
            sys::rd_kafka_AdminOptions_set_request_timeout(options, timeout_ms, ptr::null_mut(), 0);
            send(client, options, queue.raw.get());
            sys::rd_kafka_AdminOptions_destroy(options);
        }
        queue
    }

    /// The cluster's brokers, and if `with_topics` every topic that the login may describe.
    pub async fn cluster(&self, with_topics: bool, timeout: Duration) -> Answer<Cluster> {
        // librdkafka has only a blocking call for this, and a caller may give up before it ends.
        let (client, (answer, answered)) = (self.client.clone(), tokio::sync::oneshot::channel());
        let ask = move || answer.send(client.cluster(with_topics, timeout));
        let failure = |text: String| Failure { code: Code::Fail, text };
        let thread = thread::Builder::new().name("leftoff-topics".into());
        thread.spawn(ask).map_err(|cause| failure(cause.to_string()))?;
        answered.await.map_err(|cause| failure(cause.to_string()))?
    }

    /// Asks one `broker`. By itself, librdkafka would ask only the controller.
    pub async fn describe_topics(&self, names: &[String], broker: i32) -> Answer<Vec<TopicInfo>> {
        let names = names.iter().map(|name| c_string(name)).collect::<Answer<Vec<CString>>>()?;
        let queue = self.request(Op::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, |client, options, queue| {
            let mut names = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
            // SAFETY: the collection copies the names, and the request copies the collection.
            unsafe {
                sys::rd_kafka_AdminOptions_set_broker(options, broker, ptr::null_mut(), 0);
                let topics =
                    sys::rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), names.len());
                sys::rd_kafka_DescribeTopics(client, topics, options, queue);
                sys::rd_kafka_TopicCollection_destroy(topics);
            }
        });
        // SAFETY: the event is this request's result, and owns the descriptions.
        let read = |event: &Event<'_>| unsafe {
            let topics = array(|n| sys::rd_kafka_DescribeTopics_result_topics(event.raw, n));
            topics.iter().map(|topic| topic_info(*topic)).collect()
        };
        queue.answer(read).await
    }

    /// Each entry's offset is a time in milliseconds, or -2 for the earliest, or -1 for the end.
    pub async fn list_offsets(
        &self,
        at: &[OffsetEntry],
        isolation: Isolation,
    ) -> Answer<Vec<OffsetEntry>> {
        // librdkafka's work grows with the square of a request's entries.
        const MOST_ENTRIES: usize = 256;
        let send = |at: &[OffsetEntry]| {
            self.request(Op::RD_KAFKA_ADMIN_OP_LISTOFFSETS, |client, options, queue| {
                // SAFETY: the request copies the list.
                unsafe {
                    let _ = Failure::take(sys::rd_kafka_AdminOptions_set_isolation_level(
                        options, isolation,
                    ));
                    sys::rd_kafka_ListOffsets(client, OffsetEntry::list(at).ptr(), options, queue);
                }
            })
        };
        // SAFETY: the event is this request's result, and owns the rows.
        let read = |event: &Event<'_>| unsafe {
            let infos = array(|n| sys::rd_kafka_ListOffsets_result_infos(event.raw, n));
            let row = |info: &_| sys::rd_kafka_ListOffsetsResultInfo_topic_partition(*info);
            Vec::from_iter(infos.iter().map(|info| OffsetEntry::read(&*row(info))))
        };
        let mut rows = Vec::new();
        for queue in Vec::from_iter(at.chunks(MOST_ENTRIES).map(send)) {
            rows.extend(queue.answer(read).await?);
        }
        Ok(rows)
    }

    /// What a group has committed, once no transaction is about to change it.
    pub async fn group_offsets(&self, group: &str, of: &[OffsetEntry]) -> Answer<Vec<OffsetEntry>> {
        let (group, op) = (c_string(group)?, Op::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPOFFSETS);
        // SAFETY: `ask` copies the name and the list, and the request copies `ask`.
        let queue = self.request(op, |client, options, queue| unsafe {
            let _ =
                Failure::take(sys::rd_kafka_AdminOptions_set_require_stable_offsets(options, 1));
            let mut ask = sys::rd_kafka_ListConsumerGroupOffsets_new(
                group.as_ptr(),
                OffsetEntry::list(of).ptr(),
            );
            sys::rd_kafka_ListConsumerGroupOffsets(client, &mut ask, 1, options, queue);
            sys::rd_kafka_ListConsumerGroupOffsets_destroy(ask);
        });
        // SAFETY: the event is this request's result, and owns the groups.
        let read = |event: &Event<'_>| unsafe {
            entries(array(|n| sys::rd_kafka_ListConsumerGroupOffsets_result_groups(event.raw, n)))
        };
        queue.answer(read).await?
    }

    /// Commits for a group that has no members.
    pub async fn set_group_offsets(
        &self,
        group: &str,
        to: &[OffsetEntry],
    ) -> Answer<Vec<OffsetEntry>> {
        let (group, op) = (c_string(group)?, Op::RD_KAFKA_ADMIN_OP_ALTERCONSUMERGROUPOFFSETS);
        // SAFETY: `ask` copies the name and the list, and the request copies `ask`.
        let queue = self.request(op, |client, options, queue| unsafe {
            let mut ask = sys::rd_kafka_AlterConsumerGroupOffsets_new(
                group.as_ptr(),
                OffsetEntry::list(to).ptr(),
            );
            sys::rd_kafka_AlterConsumerGroupOffsets(client, &mut ask, 1, options, queue);
            sys::rd_kafka_AlterConsumerGroupOffsets_destroy(ask);
        });
        // SAFETY: the event is this request's result, and owns the groups.
        let read = |event: &Event<'_>| unsafe {
            entries(array(|n| sys::rd_kafka_AlterConsumerGroupOffsets_result_groups(event.raw, n)))
        };
        queue.answer(read).await?
    }
}

impl Client {
    fn cluster(&self, with_topics: bool, timeout: Duration) -> Answer<Cluster> {
        let (mut all, timeout_ms) = (ptr::null(), timeout.as_millis() as i32);
        // SAFETY: the client is alive. On success `all` is ours, and owns its brokers and its topics'
        // names. The id is ours too, and is null if the cluster has none.
        unsafe {
            let code = codes::rd_kafka_metadata(
                self.raw(),
                with_topics.into(),
                ptr::null_mut(),
                &mut all,
                timeout_ms,
            );
            Failure::of(code).map_or(Ok(()), Err)?;
            let topics = items((*all).topics, (*all).topic_cnt.try_into().unwrap_or(0));
            let topics = topics.unwrap_or_default().iter().map(|topic| text(topic.topic)).collect();
            let brokers = items((*all).brokers, (*all).broker_cnt.try_into().unwrap_or(0));
            let mut brokers = Vec::from_iter(brokers.unwrap_or_default().iter().map(|it| it.id));
            brokers.sort_by_key(|id| *id != (*all).orig_broker_id);
            sys::rd_kafka_metadata_destroy(all);
            let raw_id = sys::rd_kafka_clusterid(self.raw(), 0);
            let id = text(raw_id);
            sys::rd_kafka_mem_free(self.raw(), raw_id.cast());
            Ok(Cluster { id, brokers, topics })
        }
    }
}

/// # Safety
/// `get` returns null or an array that lasts for `'a`, and writes its length.
unsafe fn array<'a, T>(get: impl FnOnce(*mut usize) -> *mut T) -> &'a [T] {
    let mut count = 0;
    let first = get(&mut count);
    // SAFETY: the caller guarantees that `first` is null or points to `count` items that last for
    // `'a`.
    unsafe { items(first, count) }.unwrap_or_default()
}

/// # Safety
/// Each of `groups` is valid.
unsafe fn entries(groups: &[*const sys::rd_kafka_group_result_t]) -> Answer<Vec<OffsetEntry>> {
    // SAFETY: a result owns its error and its list, either of which may be null.
    groups.first().map_or(Ok(Vec::new()), |group| unsafe {
        match Failure::copy(sys::rd_kafka_group_result_error(*group)) {
            Some(failure) => Err(failure),
            None => Ok(OffsetEntry::read_all(sys::rd_kafka_group_result_partitions(*group))),
        }
    })
}

/// # Safety
/// `topic` is valid.
unsafe fn topic_info(topic: *const sys::rd_kafka_TopicDescription_t) -> TopicInfo {
    // SAFETY: a description owns its name, id, error and partitions.
    unsafe {
        let id = sys::rd_kafka_TopicDescription_topic_id(topic);
        let halves = [
            sys::rd_kafka_Uuid_most_significant_bits(id),
            sys::rd_kafka_Uuid_least_significant_bits(id),
        ];
        let id = if halves == [0, 0] { ptr::null() } else { sys::rd_kafka_Uuid_base64str(id) };
        let partition = |info: &_| {
            let leader = sys::rd_kafka_TopicPartitionInfo_leader(*info);
            let is_led = !leader.is_null() && sys::rd_kafka_Node_id(leader) >= 0;
            (sys::rd_kafka_TopicPartitionInfo_partition(*info), is_led)
        };
        let partitions = array(|n| sys::rd_kafka_TopicDescription_partitions(topic, n));
        TopicInfo {
            name: text(sys::rd_kafka_TopicDescription_name(topic)),
            // Use the URL-safe base64 alphabet, as Kafka's own tools do.
            id: text(id).replace('+', "-").replace('/', "_"),
            partitions: partitions.iter().map(partition).collect(),
            failure: Failure::copy(sys::rd_kafka_TopicDescription_error(topic)),
        }
    }
}
