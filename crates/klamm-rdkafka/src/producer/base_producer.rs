//! The producers that report to a delivery callback.

use std::fmt;
use std::marker::PhantomData;
use std::task::{Context, Poll};
use std::time::Duration;

use super::outbox::{Outbox, Outcome, Parts};
pub use super::records::BaseRecord;
pub use super::threaded::ThreadedProducer;
use super::transactions::Transactions;
use super::unplaced::Unplaced;
use super::{
    DefaultProducerContext, NoCustomPartitioner, Partitioner, Producer, ProducerContext,
    PurgeConfig,
};
use crate::client::{Client, creation_failed};
use crate::config::{ClientConfig, FromClientConfig, FromClientConfigAndContext};
use crate::consumer::ConsumerGroupMetadata;
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
pub use crate::message::DeliveryResult;
use crate::message::{BorrowedMessage, ToBytes};
use crate::runtime::{Task, runtime, wait_until};
use crate::topic_partition_list::TopicPartitionList;
use crate::types::RDKafkaType;
use crate::util::{Timeout, current_time_millis};

/// A producer whose callbacks run when you [`poll`](Self::poll) it. Dropping it purges what has not been
/// delivered, so [`flush`](Producer::flush) it first.
pub struct BaseProducer<C = DefaultProducerContext, Part = NoCustomPartitioner>
where
    Part: Partitioner,
    C: ProducerContext<Part>,
{
    outbox: Box<Outbox<C::DeliveryOpaque>>,
    transactions: Transactions,
    unplaced: Unplaced<C::DeliveryOpaque>,
    reports_successes: bool,
    sticks_keyless_records: bool,
    client: Client<C>,
    partitioner: PhantomData<Part>,
}

impl<C: ProducerContext<Part>, Part: Partitioner> BaseProducer<C, Part> {
    /// How many callbacks run between two looks at the clock.
    const TURN: usize = 1024;
    const PLACING_INTERVAL: Duration = Duration::from_millis(5);

    /// Queues a record without waiting. It fails with `QueueFull` at `queue.buffering.max.messages` or
    /// `queue.buffering.max.kbytes`.
    #[expect(
        clippy::result_large_err,
        clippy::type_complexity,
        reason = "the signature is rdkafka's"
    )]
    #[inline]
    pub fn send<'a, K, P>(
        &self,
        record: BaseRecord<'a, K, P, C::DeliveryOpaque>,
    ) -> Result<(), (KafkaError, BaseRecord<'a, K, P, C::DeliveryOpaque>)>
    where
        K: ToBytes + ?Sized,
        P: ToBytes + ?Sized,
    {
        let (record, opaque) = record.split();
        self.queue(record.parts(), opaque)
            .map_err(|(code, opaque)| (KafkaError::MessageProduction(code), record.with(opaque)))
    }

    fn queue(
        &self,
        parts: Parts<'_>,
        opaque: C::DeliveryOpaque,
    ) -> Result<(), (RDKafkaErrorCode, C::DeliveryOpaque)> {
        if let Err(code) = self.transactions.admit().and_then(|()| self.outbox.reserve(&parts)) {
            return Err((code, opaque));
        }
        let is_free =
            parts.partition.is_none() && (parts.key.is_some() || !self.sticks_keyless_records);
        if is_free && self.context().get_custom_partitioner().is_some() {
            self.unplaced
                .push((parts.copy(), opaque), parts.timestamp.unwrap_or_else(current_time_millis));
            if !self.place() {
                // Whoever polls is to keep trying.
                self.client.notices.signal.wake_all();
            }
            return Ok(());
        }
        self.outbox.send(&parts, opaque).inspect_err(|_| self.outbox.release(1))
    }

    /// Returns whether no record is left that waits for the custom partitioner.
    fn place(&self) -> bool {
        self.context()
            .get_custom_partitioner()
            .is_none_or(|it| self.unplaced.place(it, &self.outbox))
    }

    /// Runs callbacks for all of `timeout`. With zero, it runs those that are due.
    pub fn poll<T: Into<Timeout>>(&self, timeout: T) {
        self.poll_until(timeout.into(), |_| Poll::<()>::Pending);
    }

    /// Runs callbacks until `is_done`, or until the time is over.
    pub(super) fn poll_until<T>(
        &self,
        timeout: Timeout,
        mut is_done: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Option<T> {
        let mut alarm = None;
        wait_until(timeout, |task| {
            // A callback that blocks can use up a wake-up, so after any this looks again.
            self.client.notices.signal.register(task.waker());
            if self.serve() {
                task.waker().wake_by_ref();
            }
            if !self.place() {
                let waker = task.waker().clone();
                alarm.replace(Task::spawn(async move {
                    tokio::time::sleep(Self::PLACING_INTERVAL).await;
                    waker.wake();
                }));
            }
            is_done(task)
        })
    }

    /// Returns whether a callback was due.
    fn serve(&self) -> bool {
        struct Release<'a, D: Send>(&'a Outbox<D>, usize);

        /// After the callbacks, so that a flush covers them, and even if one panics.
        impl<D: Send> Drop for Release<'_, D> {
            fn drop(&mut self) {
                self.0.release(self.1);
            }
        }

        let context = &**self.context();
        let had_notices = std::iter::from_fn(|| self.client.notices.serve(context)).count() > 0;
        let mut release = Release(&self.outbox, 0);
        for Outcome { sent, opaque, place, error } in
            std::iter::from_fn(|| self.outbox.next()).take(Self::TURN)
        {
            release.1 += 1;
            let message = BorrowedMessage::sent(sent, place);
            match error {
                Some(code) => {
                    context.delivery(&Err((KafkaError::MessageProduction(code), message)), opaque)
                }
                None if self.reports_successes => context.delivery(&Ok(message), opaque),
                None => {}
            }
        }
        had_notices || release.1 > 0
    }
}

impl<C: ProducerContext<Part>, Part: Partitioner> Producer<C, Part> for BaseProducer<C, Part> {
    fn client(&self) -> &Client<C> {
        &self.client
    }

    fn in_flight_count(&self) -> i32 {
        self.outbox.in_flight().try_into().unwrap_or(i32::MAX)
    }

    fn flush<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
        // Its failures are in the reports.
        let _no_lingering = self
            .outbox
            .producer()
            .cloned()
            .map(|producer| Task::spawn(async move { _ = producer.flush().await }));
        let flushed = self.poll_until(timeout.into(), |_| {
            if self.outbox.in_flight() == 0 { Poll::Ready(()) } else { Poll::Pending }
        });
        flushed.ok_or(KafkaError::Flush(RDKafkaErrorCode::OperationTimedOut))
    }

    fn purge(&self, flags: PurgeConfig) {
        if flags.queue {
            self.outbox.producer().inspect(|it| it.abandon_queued());
            self.outbox.look_again();
            self.unplaced.purge(&self.outbox);
        }
    }

    fn init_transactions<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
        let wait = |done: &mut dyn FnMut(&mut Context<'_>) -> Poll<_>| {
            self.poll_until(timeout.into(), done)
        };
        self.transactions.init(self.client.klamm(), wait, |producer| {
            self.outbox.connect(&self.client, producer.sender())
        })
    }

    fn begin_transaction(&self) -> KafkaResult<()> {
        self.transactions.begin(|done| wait_until(Timeout::Never, done))
    }

    fn send_offsets_to_transaction<T: Into<Timeout>>(
        &self,
        offsets: &TopicPartitionList,
        cgm: &ConsumerGroupMetadata,
        timeout: T,
    ) -> KafkaResult<()> {
        self.transactions.send_offsets(cgm.offsets(offsets.checkpoints()), |done| {
            self.poll_until(timeout.into(), done)
        })
    }

    fn commit_transaction<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
        let deadline = timeout.into().deadline();
        self.flush(Timeout::until(deadline))?;
        self.transactions.commit(|done| self.poll_until(Timeout::until(deadline), done))
    }

    fn abort_transaction<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<()> {
        let deadline = timeout.into().deadline();
        self.unplaced.purge(&self.outbox);
        self.transactions.abort(|done| self.poll_until(Timeout::until(deadline), done))
    }
}

impl FromClientConfig for BaseProducer {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        Self::from_config_and_context(config, DefaultProducerContext)
    }
}

impl<C: ProducerContext<Part>, Part: Partitioner> FromClientConfigAndContext<C>
    for BaseProducer<C, Part>
{
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        let client = Client::new(
            config,
            config.create_native_config()?,
            RDKafkaType::RD_KAFKA_PRODUCER,
            context,
        )?;
        let (outbox, config) = (Box::new(Outbox::new(&client)), &client.config);
        let is_transactional = config.given("transactional.id").is_some();
        if !is_transactional {
            let _inside = runtime().enter();
            outbox.connect(&client, client.klamm().producer().build().map_err(creation_failed)?);
        }
        Ok(Self {
            outbox,
            transactions: Transactions::new(is_transactional, client.notices.clone()),
            unplaced: Unplaced::new(config.millis("message.timeout.ms")),
            reports_successes: !config.is_on("delivery.report.only.error"),
            sticks_keyless_records: config.number("sticky.partitioning.linger.ms") > 0,
            client,
            partitioner: PhantomData,
        })
    }
}

impl<C: ProducerContext<Part>, Part: Partitioner> Drop for BaseProducer<C, Part> {
    fn drop(&mut self) {
        self.purge(PurgeConfig::default().queue());
        while self.serve() {}
    }
}

impl<C: ProducerContext<Part>, Part: Partitioner> fmt::Debug for BaseProducer<C, Part> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BaseProducer")
            .field("in_flight", &self.outbox.in_flight())
            .finish_non_exhaustive()
    }
}
