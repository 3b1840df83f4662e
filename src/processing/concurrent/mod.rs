//! Handling many records at once, and committing only what is finished.

mod credits;
mod dead_letters;
mod denials;
mod driver;
mod options;
mod roster;
mod schedule;
mod worker;

use std::fmt;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{self, BoxFuture};

use dead_letters::DeadLetters;
use driver::Driver;
use options::Options;
pub use options::Order;
use worker::{Tally, Worker};

use super::{DRAIN_TIMEOUT, LONGEST_WAIT};
use crate::consumer::{Consumer, OwnedRecord};
use crate::error::{BoxError, Error, Result};
use crate::metrics::{ConsumerMetrics, Monitor};
use crate::producer::ProducerBuilder;
use crate::util::{Backoff, MIB};

impl Consumer {
    /// Prepares to run a handler on up to `limit` records at a time.
    pub fn concurrently(self, limit: usize) -> Concurrent {
        Concurrent {
            consumer: self,
            options: Options {
                limit,
                order: Order::Key,
                buffer_bytes: 64 * MIB,
                drain_timeout: DRAIN_TIMEOUT,
                stops_at_end: false,
            },
            retries: 0,
            backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(10)),
            dead_letter: None,
            shutdown: future::pending().boxed(),
        }
    }
}

/// Runs an async handler on many records at once. Made by [`Consumer::concurrently`].
///
/// A partition's offset is committed up to its first unfinished record, whatever the consumer's
/// commit mode was. So every record is handled at least once, and a revocation or a shutdown
/// repeats none if its [drain](Self::drain_timeout) ends in time.
///
/// A handler that fails or panics is [retried](Self::retries), if you ask for that. Its record then
/// goes to the [dead-letter topic](Self::dead_letter), if there is one, and otherwise all stops.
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
#[must_use = "nothing is handled until you call run"]
pub struct Concurrent {
    consumer: Consumer,
    options: Options,
    retries: u32,
    backoff: Backoff,
    dead_letter: Option<(ProducerBuilder, String)>,
    shutdown: BoxFuture<'static, ()>,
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

    /// For how long a revocation or a shutdown waits for work, 30 seconds by default. A revocation
    /// never waits so long that it would exceed `max.poll.interval.ms`.
    ///
    /// It waits for the handlers that are running, and for the records that they have overtaken.
    /// Those left after this time are cancelled, and come again with all that follow them.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.options.drain_timeout = timeout.min(LONGEST_WAIT);
        self
    }

    /// How often a record is tried again after its handler fails or panics. The default is 0.
    /// Meanwhile it keeps its place in the order, and counts towards the limit.
    pub fn retries(mut self, count: u32) -> Self {
        self.retries = count;
        self
    }

    /// The delay before the first retry, and the longest that it doubles to. The defaults are
    /// 100 ms and 10 seconds. Each delay varies by up to a fifth.
    pub fn retry_backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.backoff = Backoff::new(first.min(LONGEST_WAIT), longest.min(LONGEST_WAIT));
        self
    }

    /// Sends a record whose last attempt has failed to `topic`, and goes on. It is finished once
    /// that write is acknowledged, with `acks=all`. If the write fails, processing stops.
    ///
    /// The copy has the same key, value and headers, and these headers more, all as text:
    ///
    /// | Header | Value |
    /// |---|---|
    /// | `dead-letter.topic`, `dead-letter.partition`, `dead-letter.offset` | Where it came from. |
    /// | `dead-letter.timestamp` | Its timestamp there. The copy has the time of the failure. |
    /// | `dead-letter.attempts` | How often the handler ran. |
    /// | `dead-letter.error` | The last error and its sources, or the panic, cut to 1 KiB. |
    /// | `dead-letter.truncated` | Only on a copy that was cut: how many bytes the key, the headers and the value had. |
    ///
    /// A copy that is too large for the producer or the topic is cut until it fits: first the end
    /// of its value, then its last headers, then the ends of its key and of the error.
    pub fn dead_letter(mut self, producer: ProducerBuilder, topic: impl Into<String>) -> Self {
        self.dead_letter = Some((producer, topic.into()));
        self
    }

    /// Whether to stop at the end that the partitions have when [`run`](Self::run) begins, as a
    /// [`Backlog`](super::Backlog) does. The default is to run until a shutdown.
    pub fn stop_at_end(mut self, stop: bool) -> Self {
        self.options.stops_at_end = stop;
        self
    }

    /// Shuts down gracefully when `signal` completes: drains, commits and leaves the group.
    pub fn shutdown_on(mut self, signal: impl Future + Send + 'static) -> Self {
        self.shutdown = signal.map(drop).boxed();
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
    /// - [`ErrorKind::Config`](crate::ErrorKind) for a limit or a buffer of zero, a bad dead-letter
    ///   topic or producer, or as for [`Consumer::require_marks`].
    ///
    /// # Cancellation
    ///
    /// Dropping the future cancels the handlers. What is finished is committed in the background.
    pub async fn run<H, F>(mut self, handler: H) -> Result<()>
    where
        H: Fn(OwnedRecord) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        if self.options.limit == 0 || self.options.buffer_bytes == 0 {
            return Err(Error::config("neither the concurrency nor buffer_bytes can be 0"));
        }
        self.consumer.require_marks()?;
        let dead_letters =
            self.dead_letter.map(|(producer, topic)| DeadLetters::new(producer, topic));
        let scope = self.consumer.log_scope().clone();
        let worker = Worker {
            scope: scope.clone(),
            tally: Tally::default(),
            right_of_way: self.consumer.right_of_way(),
            handler: Box::new(move |record| handler(record).boxed()),
            retries: self.retries,
            backoff: self.backoff,
            dead_letters: dead_letters.transpose()?,
        };
        scope.wrap(Driver::new(self.consumer, worker, self.options).run(self.shutdown)).await
    }
}

impl fmt::Debug for Concurrent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Concurrent")
            .field("consumer", &self.consumer)
            .field("options", &self.options)
            .field("retries", &self.retries)
            .finish_non_exhaustive()
    }
}
