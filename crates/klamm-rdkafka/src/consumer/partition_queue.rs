//! One partition's messages, apart from the others.

use std::sync::Arc;

use klamm::TopicPartition;

use super::{BaseConsumer, ConsumerContext};
use crate::error::KafkaResult;
use crate::message::BorrowedMessage;
use crate::runtime::Signal;
use crate::util::Timeout;

/// One partition's messages. When it is dropped, they go to the main queue again.
pub struct PartitionQueue<C: ConsumerContext> {
    pub(super) consumer: Arc<BaseConsumer<C>>,
    pub(super) partition: TopicPartition,
    pub(super) signal: Arc<Signal>,
}

impl<C: ConsumerContext> PartitionQueue<C> {
    pub(super) fn new(consumer: Arc<BaseConsumer<C>>, partition: TopicPartition) -> Self {
        Self { signal: consumer.queues.split(&partition), consumer, partition }
    }

    /// As [`BaseConsumer::poll`]. No callback runs here.
    #[inline]
    pub fn poll<T: Into<Timeout>>(&self, timeout: T) -> Option<KafkaResult<BorrowedMessage<'_>>> {
        self.consumer.poll_queue(Some(&self.partition), &self.signal, timeout.into())
    }

    /// As [`BaseConsumer::set_nonempty_callback`].
    pub fn set_nonempty_callback<F: Fn() + Send + Sync + 'static>(&mut self, f: F) {
        self.signal.set_callback(Arc::new(f));
    }
}

impl<C: ConsumerContext> Drop for PartitionQueue<C> {
    fn drop(&mut self) {
        self.consumer.queues.join(&self.partition);
    }
}
