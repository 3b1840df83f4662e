//! The producer that returns a future for each record.

use std::error::Error;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::channel::oneshot;

pub use super::records::FutureRecord;
use super::{
    BaseProducer, DeliveryResult, NoCustomPartitioner, Partitioner, Producer, ProducerContext,
    ThreadedProducer, delegate,
};
use crate::client::{ClientContext, DefaultClientContext, OAuthToken};
use crate::config::{ClientConfig, FromClientConfig, FromClientConfigAndContext, RDKafkaLogLevel};
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use crate::message::{BorrowedMessage, Message, OwnedMessage, Place, Timestamp, ToBytes};
use crate::statistics::Statistics;
use crate::util::{AsyncRuntime, DefaultRuntime, Timeout};

/// Where a record was written.
#[derive(Debug, PartialEq, Eq)]
pub struct Delivery {
    /// Its partition.
    pub partition: i32,
    /// Its place there.
    pub offset: i64,
    /// Its time.
    pub timestamp: Timestamp,
}

/// Where a record was written, or why it was not, with the record.
pub type OwnedDeliveryResult = Result<Delivery, (KafkaError, OwnedMessage)>;

/// Completes the futures, and passes every other callback on to `C`.
#[derive(Clone)]
pub struct FutureProducerContext<C: ClientContext + 'static>(C);

impl<C: ClientContext + 'static> ClientContext for FutureProducerContext<C> {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = C::ENABLE_REFRESH_OAUTH_TOKEN;

    fn log(&self, level: RDKafkaLogLevel, fac: &str, log_message: &str) {
        self.0.log(level, fac, log_message);
    }

    fn stats(&self, statistics: Statistics) {
        self.0.stats(statistics);
    }

    fn stats_raw(&self, statistics: &[u8]) {
        self.0.stats_raw(statistics);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }

    fn generate_oauth_token(
        &self,
        oauthbearer_config: Option<&str>,
    ) -> Result<OAuthToken, Box<dyn Error>> {
        self.0.generate_oauth_token(oauthbearer_config)
    }
}

/// The way to one record's future. The rare failure is boxed, since every record in flight has one.
pub struct Promise(oneshot::Sender<Result<Delivery, Box<(KafkaError, OwnedMessage)>>>);

impl<C: ClientContext + 'static, Part: Partitioner> ProducerContext<Part>
    for FutureProducerContext<C>
{
    type DeliveryOpaque = Promise;

    #[inline]
    fn delivery(&self, delivery_result: &DeliveryResult<'_>, promise: Promise) {
        _ = promise.0.send(match delivery_result {
            Ok(it) => Ok(Delivery {
                partition: it.partition(),
                offset: it.offset(),
                timestamp: it.timestamp(),
            }),
            Err((error, message)) => Err(Box::new((error.clone(), message.detach()))),
        });
    }
}

/// One record's outcome. Dropping it does not stop the record.
pub struct DeliveryFuture(oneshot::Receiver<Result<Delivery, Box<(KafkaError, OwnedMessage)>>>);

impl Future for DeliveryFuture {
    type Output = Result<OwnedDeliveryResult, oneshot::Canceled>;

    #[inline]
    #[expect(clippy::result_large_err, reason = "the type is rdkafka's")]
    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(task).map_ok(|outcome| outcome.map_err(|failure| *failure))
    }
}

/// A producer that returns a future for each record. Its clones share one queue.
#[must_use = "dropping a producer purges its records"]
pub struct FutureProducer<C = DefaultClientContext, R = DefaultRuntime, Part = NoCustomPartitioner>
where
    Part: Partitioner,
    C: ClientContext + 'static,
{
    producer: ThreadedProducer<FutureProducerContext<C>, Part>,
    runtime: PhantomData<R>,
}

impl<C: ClientContext + 'static, R: AsyncRuntime> FutureProducer<C, R> {
    /// How often a full queue is tried again.
    const PAUSE: Duration = Duration::from_millis(20);

    /// Sends a record and waits for its outcome. `queue_timeout` limits only the wait for room.
    pub async fn send<K, P, T>(
        &self,
        mut record: FutureRecord<'_, K, P>,
        queue_timeout: T,
    ) -> OwnedDeliveryResult
    where
        K: ToBytes + ?Sized,
        P: ToBytes + ?Sized,
        T: Into<Timeout>,
    {
        let (timeout, mut deadline) = (queue_timeout.into(), None);
        let delivery = loop {
            let error;
            (error, record) = match self.send_result(record) {
                Ok(delivery) => break delivery,
                Err(refusal) => refusal,
            };
            let is_late = deadline
                .get_or_insert_with(|| timeout.deadline())
                .is_some_and(|it| it <= Instant::now());
            if is_late || error != KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) {
                let timestamp = record.timestamp.map_or(Timestamp::NotAvailable, Into::into);
                let place = Place {
                    partition: record.partition.unwrap_or(super::PARTITION_UA),
                    offset: 0,
                    timestamp,
                };
                return Err((error, BorrowedMessage::sent(record.parts().copy(), place).detach()));
            }
            Box::pin(R::delay_for(Self::PAUSE)).await;
        };
        delivery.await.expect("a producer reports every record before it ends")
    }

    /// Queues a record without waiting, as [`BaseProducer::send`] does.
    #[inline]
    #[expect(clippy::result_large_err, reason = "the signature is rdkafka's")]
    pub fn send_result<'a, K, P>(
        &self,
        record: FutureRecord<'a, K, P>,
    ) -> Result<DeliveryFuture, (KafkaError, FutureRecord<'a, K, P>)>
    where
        K: ToBytes + ?Sized,
        P: ToBytes + ?Sized,
    {
        let (promise, outcome) = oneshot::channel();
        match self.producer.send(record.with(Promise(promise))) {
            Ok(()) => Ok(DeliveryFuture(outcome)),
            Err((error, record)) => Err((error, record.split().0)),
        }
    }

    /// As [`BaseProducer::poll`], which a thread of its own does anyway.
    pub fn poll<T: Into<Timeout>>(&self, timeout: T) {
        self.producer.poll(timeout);
    }
}

impl<C: ClientContext + 'static, R: AsyncRuntime, Part: Partitioner>
    Producer<FutureProducerContext<C>, Part> for FutureProducer<C, R, Part>
{
    delegate!(FutureProducerContext<C>, producer);
}

impl<R: AsyncRuntime> FromClientConfig for FutureProducer<DefaultClientContext, R> {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        Self::from_config_and_context(config, DefaultClientContext)
    }
}

impl<C: ClientContext + 'static, R: AsyncRuntime> FromClientConfigAndContext<C>
    for FutureProducer<C, R>
{
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        let mut config = config.clone();
        let producer = BaseProducer::from_config_and_context(
            config.remove("delivery.report.only.error"),
            FutureProducerContext(context),
        )?;
        Ok(Self { producer: ThreadedProducer::start(producer)?, runtime: PhantomData })
    }
}

impl<C: ClientContext + 'static, R> Clone for FutureProducer<C, R> {
    fn clone(&self) -> Self {
        Self { producer: self.producer.clone(), runtime: PhantomData }
    }
}
