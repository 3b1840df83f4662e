//! The consumer that is a stream.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::{Stream, StreamExt};
use klamm::TopicPartition;

use super::base_consumer::{PartitionQueue, Polled};
use super::{BaseConsumer, Consumer, ConsumerContext, DefaultConsumerContext};
use crate::config::{ClientConfig, FromClientConfig, FromClientConfigAndContext};
use crate::error::{KafkaError, KafkaResult};
use crate::message::BorrowedMessage;
use crate::runtime::Signal;
use crate::util::{AsyncRuntime, DefaultRuntime};

/// A [`BaseConsumer`] for asynchronous code, on any runtime. Waiting for a message counts as polling.
#[must_use = "dropping a consumer closes it"]
pub struct StreamConsumer<C: ConsumerContext = DefaultConsumerContext, R = DefaultRuntime> {
    base: Arc<BaseConsumer<C>>,
    runtime: PhantomData<R>,
}

impl<C: ConsumerContext, R> StreamConsumer<C, R> {
    pub(super) fn base(&self) -> &BaseConsumer<C> {
        &self.base
    }

    /// Its messages and errors, without an end. Several streams share them.
    pub fn stream(&self) -> MessageStream<'_, C> {
        MessageStream {
            consumer: &self.base,
            from: None,
            signal: &self.base.client().notices.signal,
        }
    }

    /// The next message or error. Dropping the future loses nothing.
    #[inline]
    pub async fn recv(&self) -> Result<BorrowedMessage<'_>, KafkaError> {
        self.stream().next().await.expect("it has no end")
    }

    /// As [`BaseConsumer::split_partition_queue`].
    pub fn split_partition_queue(
        self: &Arc<Self>,
        topic: &str,
        partition: i32,
    ) -> Option<StreamPartitionQueue<C, R>> {
        Some(StreamPartitionQueue {
            queue: self.base.split_partition_queue(topic, partition)?,
            runtime: PhantomData,
        })
    }
}

impl<R: AsyncRuntime> FromClientConfig for StreamConsumer<DefaultConsumerContext, R> {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        Self::from_config_and_context(config, DefaultConsumerContext)
    }
}

impl<C: ConsumerContext + 'static, R: AsyncRuntime> FromClientConfigAndContext<C>
    for StreamConsumer<C, R>
{
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        Ok(Self {
            base: BaseConsumer::from_config_and_context(config, context)?.into(),
            runtime: PhantomData,
        })
    }
}

/// A [`PartitionQueue`] for asynchronous code.
pub struct StreamPartitionQueue<C: ConsumerContext, R = DefaultRuntime> {
    queue: PartitionQueue<C>,
    runtime: PhantomData<R>,
}

impl<C: ConsumerContext, R> StreamPartitionQueue<C, R> {
    /// As [`StreamConsumer::stream`].
    pub fn stream(&self) -> MessageStream<'_, C> {
        let PartitionQueue { consumer, partition, signal } = &self.queue;
        MessageStream { consumer, from: Some(partition), signal }
    }

    /// As [`StreamConsumer::recv`].
    #[inline]
    pub async fn recv(&self) -> Result<BorrowedMessage<'_>, KafkaError> {
        self.stream().next().await.expect("it has no end")
    }
}

/// The messages and errors of one queue.
pub struct MessageStream<'a, C: ConsumerContext> {
    consumer: &'a BaseConsumer<C>,
    from: Option<&'a TopicPartition>,
    signal: &'a Signal,
}

impl<'a, C: ConsumerContext> Stream for MessageStream<'a, C> {
    type Item = KafkaResult<BorrowedMessage<'a>>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            let polled = match self.consumer.look(self.from) {
                Some(polled) => polled,
                None => ready!(self.consumer.look_or_wait(self.from, self.signal, task)),
            };
            if let Polled::Message(message) = polled {
                return Poll::Ready(Some(message));
            }
        }
    }
}
