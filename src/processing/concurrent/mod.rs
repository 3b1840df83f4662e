//! Handling many records at once, and committing only what is finished.

mod credits;
mod driver;
mod options;
mod roster;
mod schedule;

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

use driver::Driver;
use options::Options;
pub use options::Order;

use super::LONGEST_WAIT;
use super::handling::{Handled, Handling, Policy, Worker, handling_setters};
use crate::consumer::{Consumer, OwnedRecord};
use crate::error::{BoxError, Error, Result};
use crate::metrics::{ConsumerMetrics, Monitor};
use crate::util::MIB;

impl Consumer {
    /// Prepares to run a handler on up to `limit` records at a time.
    pub fn concurrently(self, limit: usize) -> Concurrent {
        Concurrent {
            consumer: self,
            options: Options {
                limit,
                order: Order::Key,
                buffer_bytes: 64 * MIB,
                batch_size: 1,
                stops_at_end: false,
            },
            handling: Handling::default(),
        }
    }
}

/// Runs an async handler on many records at once. Made by [`Consumer::concurrently`].
///
/// A partition's offset is committed up to its first unfinished record, whatever the consumer's
/// commit mode was. So every record is handled at least once, and a revocation or a shutdown
/// repeats none if its [drain](Self::drain_timeout) ends in time.
///
/// A drain waits for the handlers that are running, and for the records that they have overtaken.
///
/// A handler can say with a [`HandlerError`](crate::HandlerError) that its failure is permanent or
/// transient. After any other, or a panic, it is [retried](Self::retries) if you ask for that. A record that
/// is given up goes to the [dead-letter topic](Self::dead_letter) if there is one, and otherwise all stops.
///
/// ```no_run
/// # async fn charge(_: Option<&[u8]>) -> std::io::Result<()> { Ok(()) }
/// # async fn example(client: klamm::Client) -> klamm::Result<()> {
/// let consumer = client.consumer().group_id("billing").subscribe(["orders"])?;
/// consumer
///     .concurrently(256)
///     .shutdown_on(tokio::signal::ctrl_c())
///     .run(|record| async move {
///         charge(record.value()).await?;
///         Ok(())
///     })
///     .await
/// # }
/// ```
#[derive(Debug)]
#[must_use = "nothing is handled until you call run"]
pub struct Concurrent {
    consumer: Consumer,
    options: Options,
    handling: Handling,
}

impl Concurrent {
    /// Which records must wait for each other. The default is [`Order::Key`].
    pub fn order(mut self, order: Order) -> Self {
        self.options.order = order;
        self
    }

    /// The memory for records that are waiting or being handled, 64 MiB by default. It comes on top
    /// of `fetch.buffer.bytes`, and can be exceeded by one [`Records`](crate::Records).
    ///
    /// A partition is read on, past slow keys, until it holds more than is still free. So one takes
    /// about half at most, and leaves room for the others.
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.options.buffer_bytes = bytes;
        self
    }

    handling_setters!();

    /// Whether to stop at the end that the partitions have when [`run`](Self::run) begins, as a
    /// [`Backlog`](super::Backlog) does. The default is to run until a shutdown.
    pub fn stop_at_end(mut self, stop: bool) -> Self {
        self.options.stops_at_end = stop;
        self
    }

    /// As [`Consumer::monitor`]. Take it before [`run`](Self::run), to follow the health and the
    /// [handlers](ConsumerMetrics::handlers) from another task.
    pub fn monitor(&self) -> Monitor<ConsumerMetrics> {
        self.consumer.monitor()
    }

    /// Runs `handler` on each record, in other tasks, and in the end closes the consumer.
    ///
    /// A handler is cancelled at its next `await` if its partition is lost or a drain runs out of
    /// time. The consumer's retriable errors, as during an outage, are logged and ridden out. So
    /// is a refused login or permission that has worked before, for `default.api.timeout.ms`.
    ///
    /// # Errors
    ///
    /// It drains and commits before it returns any but a fatal error.
    /// - [`ErrorKind::Handler`](crate::ErrorKind), with the record's partition and offset and the
    ///   handler's error as its source, or the producer's error if a dead letter was not written.
    ///   The next run begins with that record.
    /// - An error of the consumer that is not retriable, or one of [`Consumer::close`].
    /// - [`ErrorKind::Timeout`](crate::ErrorKind) if the drain of a shutdown ran out of time, or
    ///   the lookup for [`stop_at_end`](Self::stop_at_end) did.
    /// - [`ErrorKind::Config`](crate::ErrorKind) for a limit, a timeout or a buffer of zero, a bad dead-letter
    ///   topic or producer, or as for [`Consumer::require_marks`].
    ///
    /// # Cancellation
    ///
    /// Dropping the future cancels the handlers. What is finished is committed in the background.
    pub async fn run<H, F>(self, handler: H) -> Result<()>
    where
        H: Fn(OwnedRecord) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.start(move |records, attempt| handler(records[0].for_attempt(attempt)).boxed()).await
    }

    /// Like [`run`](Self::run), for a handler that takes up to `max_records` records of one partition, in
    /// their order. The [order](Self::order) holds between calls too, so a key is in only one at a time.
    /// The limit counts calls.
    ///
    /// A call takes what is there, and waits for no more. One that is given up is tried in halves, as
    /// [`Batches`](super::Batches) does.
    ///
    /// # Errors
    ///
    /// As for `run`.
    ///
    /// # Cancellation
    ///
    /// As for `run`.
    pub async fn run_batches<H, F>(mut self, max_records: usize, handler: H) -> Result<()>
    where
        H: Fn(Vec<OwnedRecord>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.options.batch_size = max_records;
        self.start(move |records, attempt| {
            handler(records.iter().map(|it| it.for_attempt(attempt)).collect()).boxed()
        })
        .await
    }

    async fn start<H>(mut self, handler: H) -> Result<()>
    where
        H: Fn(&[OwnedRecord], u32) -> BoxFuture<'static, Result<(), BoxError>>,
        H: Send + Sync + 'static,
    {
        let Options { limit, buffer_bytes, batch_size, .. } = self.options;
        if [limit, buffer_bytes, batch_size].contains(&0) {
            return Err(Error::config("the concurrency, buffer_bytes and max_records cannot be 0"));
        }
        self.consumer.require_marks()?;
        let scope = self.consumer.log_scope().clone();
        let worker = Worker {
            handler: Box::new(handler),
            policy: Policy::new(&mut self.handling)?,
            right_of_way: self.consumer.right_of_way(),
            scope: scope.clone(),
        };
        let driver = Driver::new(self.consumer, worker, self.options, self.handling.drain_timeout);
        scope.wrap(driver.run(self.handling.shutdown)).await
    }
}
