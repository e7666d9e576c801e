//! Errors. A broker may answer with a code that the bindings' enum lacks, so every code that can
//! come from one is read as an integer.

use std::ffi::{c_char, c_int};

use rdkafka::bindings as sys;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::types::RDKafkaRespErr;

use super::text;

pub(in super::super) type Code = RDKafkaErrorCode;

unsafe extern "C" {
    safe fn rd_kafka_err2str(code: c_int) -> *const c_char;
    fn rd_kafka_error_code(error: *const sys::rd_kafka_error_t) -> c_int;
    pub(super) fn rd_kafka_event_error(event: *mut sys::rd_kafka_event_t) -> c_int;
    pub(super) fn rd_kafka_metadata(
        client: *mut sys::rd_kafka_t,
        all_topics: c_int,
        only: *mut sys::rd_kafka_topic_t,
        answer: *mut *const sys::rd_kafka_metadata,
        timeout_ms: c_int,
    ) -> c_int;
}

/// An error in librdkafka's words, which may quote a setting.
#[derive(Clone, Debug)]
pub(in super::super) struct Failure {
    pub code: Code,
    pub text: String,
}

impl Failure {
    pub(super) fn of(code: c_int) -> Option<Self> {
        // SAFETY: it returns a C string for any code.
        Self::with_text(code, || unsafe { text(rd_kafka_err2str(code)) })
    }

    pub(super) fn with_text(code: c_int, text: impl FnOnce() -> String) -> Option<Self> {
        (code != 0).then(|| match RDKafkaRespErr::try_from(code) {
            Ok(code) => Self { code: code.into(), text: text() },
            Err(_) => Self { code: Code::Unknown, text: format!("the broker's error code {code}") },
        })
    }

    /// # Safety
    /// `error` is null or valid.
    pub(super) unsafe fn copy(error: *const sys::rd_kafka_error_t) -> Option<Self> {
        // SAFETY: both calls take null.
        unsafe {
            let describe = || text(sys::rd_kafka_error_string(error));
            Self::with_text(rd_kafka_error_code(error), describe)
        }
    }

    /// # Safety
    /// `error` is null, or valid and ours to free.
    pub(super) unsafe fn take(error: *mut sys::rd_kafka_error_t) -> Result<(), Self> {
        // SAFETY: both calls accept null, and `error` is not used after it is freed.
        unsafe {
            let failure = Self::copy(error);
            sys::rd_kafka_error_destroy(error);
            failure.map_or(Ok(()), Err)
        }
    }

    /// Checks the result of a call that asks no broker. Its code is librdkafka's own, so the
    /// bindings' enum has it.
    pub(super) fn check(code: RDKafkaRespErr) -> Result<(), Self> {
        Self::of(code as c_int).map_or(Ok(()), Err)
    }

    pub(super) fn bad_setting(text: impl Into<String>) -> Self {
        Self { code: Code::InvalidArgument, text: text.into() }
    }

    pub fn is_end_of_partition(&self) -> bool {
        self.code == Code::PartitionEOF
    }
}

/// # Safety
/// `field` points to an error code of librdkafka's.
#[inline]
pub(super) unsafe fn code_at(field: *const RDKafkaRespErr) -> c_int {
    // SAFETY: the enum is a C `int`.
    unsafe { field.cast::<c_int>().read() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_that_the_bindings_lack_is_reported_by_its_number() {
        assert!(Failure::of(0).is_none());
        assert_eq!(Failure::of(3).unwrap().code, Code::UnknownTopicOrPartition);
        assert_eq!(Failure::of(30_000).unwrap().text, "the broker's error code 30000");
    }
}
