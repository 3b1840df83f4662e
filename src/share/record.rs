//! A record that is locked for this consumer, and the outcome of acknowledging it.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll};

use bytes::Bytes;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::acquired::AcquiredRecord;
use super::state::{Delivered, Shared};
use crate::batch::{Entry, Headers, Run};
use crate::error::{Error, Result};
use crate::types::TopicPartition;
use crate::wire::messages::AcknowledgeType;

/// A record that no other member of the share group gets while its lock lasts. It can move to
/// another task.
///
/// End it with [`accept`](Self::accept), [`release`](Self::release) or [`reject`](Self::reject).
/// Dropping it releases it. Until then its lock is renewed in the background, for up to
/// [`max_lock_renewal`](crate::ShareConsumerBuilder::max_lock_renewal).
#[must_use = "a record that is dropped is released, and delivered again"]
pub struct ShareRecord {
    shared: Arc<Shared>,
    run: Arc<Run>,
    entry: Entry,
    delivery_count: u32,
    acquired: Arc<AcquiredRecord>,
    is_settled: AtomicBool,
    attempt: AtomicU32,
}

impl ShareRecord {
    pub(super) fn new(shared: Arc<Shared>, delivered: Delivered) -> Self {
        let Delivered { run, pick } = delivered;
        let (entry, delivery_count, acquired) = (pick.entry, pick.delivery_count, pick.acquired);
        Self {
            shared,
            run,
            entry,
            delivery_count,
            acquired,
            is_settled: false.into(),
            attempt: 1.into(),
        }
    }

    /// Says that the work is done, so that the record is not delivered again.
    pub fn accept(self) -> Acknowledgement {
        self.settle(AcknowledgeType::Accept)
    }

    /// Gives the record back at once for another attempt, by any member. After the last attempt
    /// that the group allows, the fifth by default, it is not delivered again.
    pub fn release(self) -> Acknowledgement {
        self.settle(AcknowledgeType::Release)
    }

    /// Says that the work can never be done, so that the record is not delivered again.
    pub fn reject(self) -> Acknowledgement {
        self.settle(AcknowledgeType::Reject)
    }

    /// Renews the lock now, and starts the time for which that goes on unasked again. Success also
    /// shows that the record was still yours when the broker answered.
    pub fn renew(&self) -> Acknowledgement {
        self.acknowledge(AcknowledgeType::Renew)
    }

    pub(crate) fn accept_shared(&self) -> Acknowledgement {
        self.settle(AcknowledgeType::Accept)
    }

    pub(crate) fn reject_shared(&self) -> Acknowledgement {
        self.settle(AcknowledgeType::Reject)
    }

    fn settle(&self, kind: AcknowledgeType) -> Acknowledgement {
        self.is_settled.store(true, Relaxed);
        self.acknowledge(kind)
    }

    fn acknowledge(&self, kind: AcknowledgeType) -> Acknowledgement {
        let (waiter, outcome) = oneshot::channel();
        self.shared.lock().acknowledge(&self.acquired, kind, Some(waiter), Instant::now());
        Acknowledgement { shared: self.shared.clone(), outcome }
    }

    /// How often the group has been given this record, this time included. A broker that fails
    /// may forget an attempt.
    pub fn delivery_count(&self) -> u32 {
        self.delivery_count
    }

    /// How often [a handler](crate::ShareConcurrent) has been given this delivery, this time included.
    pub fn attempt(&self) -> u32 {
        self.attempt.load(Relaxed)
    }

    /// Keeps its lock until the next attempt, however long that takes.
    pub(crate) fn await_retry(&self, failure: Error) {
        self.shared.lock().retry(&self.acquired, Some(failure), Instant::now());
    }

    pub(crate) fn begin_attempt(&self, attempt: u32) {
        self.attempt.store(attempt, Relaxed);
        if attempt > 1 {
            self.shared.lock().retry(&self.acquired, None, Instant::now());
        }
    }

    /// The key, or `None` if it is null.
    pub fn key(&self) -> Option<&[u8]> {
        self.run.key(&self.entry)
    }

    /// The value, or `None` for a tombstone.
    pub fn value(&self) -> Option<&[u8]> {
        self.run.value(&self.entry)
    }

    /// The key as `Bytes`, without a copy.
    pub fn key_bytes(&self) -> Option<Bytes> {
        self.key().map(|key| self.run.share(key))
    }

    /// The value as `Bytes`, without a copy.
    pub fn value_bytes(&self) -> Option<Bytes> {
        self.value().map(|value| self.run.share(value))
    }

    /// The headers, in order.
    pub fn headers(&self) -> Headers<'_> {
        self.run.headers(&self.entry)
    }

    /// The value of the last header with this name, unless there is none or it is null.
    pub fn header(&self, key: &str) -> Option<&[u8]> {
        self.headers().filter(|header| header.key() == key.as_bytes()).last()?.value()
    }

    /// The record's place in its partition.
    pub fn offset(&self) -> i64 {
        self.entry.offset
    }

    /// Milliseconds since the Unix epoch, or -1 if the record has no timestamp.
    pub fn timestamp(&self) -> i64 {
        self.entry.timestamp
    }

    /// Whether the timestamp is the broker's and not the producer's.
    pub fn is_log_append_time(&self) -> bool {
        self.run.is_log_append_time()
    }

    /// The record's topic and partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.acquired.source.name
    }

    /// The record's topic.
    pub fn topic(&self) -> &str {
        self.topic_partition().topic()
    }

    /// The number of the record's partition.
    pub fn partition(&self) -> i32 {
        self.topic_partition().partition()
    }
}

impl Drop for ShareRecord {
    fn drop(&mut self) {
        if !*self.is_settled.get_mut() {
            let release = AcknowledgeType::Release;
            self.shared.lock().acknowledge(&self.acquired, release, None, Instant::now());
        }
    }
}

/// Leaves out the key and the value, which may be private.
impl fmt::Debug for ShareRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShareRecord")
            .field("partition", self.topic_partition())
            .field("offset", &self.offset())
            .field("delivery_count", &self.delivery_count)
            .finish_non_exhaustive()
    }
}

/// The broker's answer to accepting, releasing, rejecting or renewing a [`ShareRecord`]. The
/// acknowledgement is sent whether or not this is awaited.
///
/// # Errors
///
/// [`ErrorKind::Unacknowledged`](crate::ErrorKind), with the record's partition and offset: the
/// lock ran out, the partition's leader moved, the connection was lost, the consumer was closed, or
/// the broker refused. The record may be delivered again.
///
/// # Cancellation
///
/// If this is dropped, a failure is returned by the consumer's next
/// [`recv`](crate::ShareConsumer::recv) or by [`close`](crate::ShareConsumer::close).
pub struct Acknowledgement {
    shared: Arc<Shared>,
    outcome: oneshot::Receiver<Result<()>>,
}

impl Acknowledgement {
    /// Lets it go on in the background, as dropping it does.
    pub fn detach(self) {}
}

impl Future for Acknowledgement {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.outcome)
            .poll(cx)
            .map(|it| it.unwrap_or_else(|_| Err(Error::task_ended())))
    }
}

impl Drop for Acknowledgement {
    fn drop(&mut self) {
        // From here on, the sender finds nobody listening and reports a failure itself.
        self.outcome.close();
        if let Ok(Err(unseen)) = self.outcome.try_recv() {
            self.shared.lock().report_unacknowledged(unseen);
        }
    }
}

impl fmt::Debug for Acknowledgement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acknowledgement").finish_non_exhaustive()
    }
}
