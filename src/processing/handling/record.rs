//! What retries and dead letters need of a record, be it a consumer's or a share consumer's.

use std::sync::Arc;

use crate::batch::Headers;
use crate::consumer::OwnedRecord;
use crate::error::Error;
use crate::share::ShareRecord;
use crate::types::TopicPartition;

pub(crate) trait Handled: Clone + Send + Sync + 'static {
    fn parts(&self) -> Parts<'_>;

    /// What the handler is given.
    fn for_attempt(&self, attempt: u32) -> Self;

    fn succeed(&self);

    /// For one that is to be passed over.
    fn give_up(&self);

    /// Says that it waits for another attempt, and why.
    fn keep(&self, _failure: &Error) {}
}

pub(crate) struct Parts<'a> {
    pub(crate) partition: &'a TopicPartition,
    pub(crate) offset: i64,
    pub(crate) timestamp: i64,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: Headers<'a>,
}

macro_rules! parts {
    ($record:expr) => {
        Parts {
            partition: $record.topic_partition(),
            offset: $record.offset(),
            timestamp: $record.timestamp(),
            key: $record.key(),
            value: $record.value(),
            headers: $record.headers(),
        }
    };
}

impl Handled for OwnedRecord {
    fn parts(&self) -> Parts<'_> {
        parts!(self)
    }

    fn for_attempt(&self, attempt: u32) -> Self {
        self.clone().with_attempt(attempt)
    }

    fn succeed(&self) {
        self.mark_done();
    }

    fn give_up(&self) {
        self.mark_done();
    }
}

impl Handled for Arc<ShareRecord> {
    fn parts(&self) -> Parts<'_> {
        parts!(self)
    }

    fn for_attempt(&self, attempt: u32) -> Self {
        self.begin_attempt(attempt);
        self.clone()
    }

    fn succeed(&self) {
        self.accept_shared().detach();
    }

    fn give_up(&self) {
        self.reject_shared().detach();
    }

    fn keep(&self, failure: &Error) {
        self.await_retry(failure.clone());
    }
}
