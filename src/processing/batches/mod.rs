//! Handing records of all partitions to one handler, a batch at a time.

mod driver;
mod queue;
mod status;

use std::time::Duration;

use driver::Driver;
use queue::Limits;

use super::LONGEST_WAIT;
use super::handling::{Handling, Policy, handling_setters};
use crate::consumer::{Consumer, OwnedRecord};
use crate::error::{BoxError, Error, Result};
use crate::metrics::{ConsumerMetrics, Monitor};
use crate::util::MIB;

impl Consumer {
    /// Prepares to run a handler on batches of up to `max_records` records, from any partitions.
    pub fn batches(self, max_records: usize) -> Batches {
        let limits = Limits { records: max_records, bytes: 16 * MIB, wait: Duration::from_secs(1) };
        Batches { consumer: self, limits, stops_at_end: false, handling: Handling::default() }
    }
}

/// Runs an async handler on one batch after another, as a sink does. Made by [`Consumer::batches`].
///
/// A batch is due when it is full, when it has [waited](Self::max_wait) long enough, and at a revocation
/// or a shutdown. Its offsets are committed when the handler has returned `Ok`, whatever the consumer's
/// commit mode was. Meanwhile the next batch is gathered.
///
/// After a [permanent](crate::HandlerError::permanent) failure, or the last [retry](Self::retries), a
/// batch is tried in halves until the records at fault are alone. Only those go to the
/// [dead-letter topic](Self::dead_letter), and without one all stops at the first. So a call that fails
/// should write nothing, or be safe to repeat.
///
/// ```no_run
/// # async fn insert(_: &[klamm::OwnedRecord]) -> std::io::Result<()> { Ok(()) }
/// # async fn example(client: klamm::Client) -> klamm::Result<()> {
/// let consumer = client.consumer().group_id("archive").subscribe(["orders"])?;
/// consumer
///     .batches(10_000)
///     .shutdown_on(tokio::signal::ctrl_c())
///     .run(async |batch| Ok(insert(&batch).await.map_err(klamm::HandlerError::transient)?))
///     .await
/// # }
/// ```
#[derive(Debug)]
#[must_use = "nothing is handled until you call run"]
pub struct Batches {
    consumer: Consumer,
    limits: Limits,
    stops_at_end: bool,
    handling: Handling,
}

impl Batches {
    /// The most bytes of keys, values and headers in a batch, 16 MiB by default. A larger record comes
    /// alone. Two batches are in memory at a time, on top of `fetch.buffer.bytes`.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.limits.bytes = bytes;
        self
    }

    /// For how long a batch's first record waits for more, one second by default.
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.limits.wait = wait.min(LONGEST_WAIT);
        self
    }

    /// As [`Concurrent::stop_at_end`](super::Concurrent::stop_at_end).
    pub fn stop_at_end(mut self, stop: bool) -> Self {
        self.stops_at_end = stop;
        self
    }

    handling_setters!();

    /// As [`Concurrent::monitor`](super::Concurrent::monitor).
    pub fn monitor(&self) -> Monitor<ConsumerMetrics> {
        self.consumer.monitor()
    }

    /// Runs `handler` on each batch, in this task, and in the end closes the consumer. Each partition's
    /// records are in order, and a batch is never empty.
    ///
    /// A call goes on if one of its partitions is lost, but no later call has that partition's records.
    ///
    /// # Errors
    ///
    /// As for [`Concurrent::run`](super::Concurrent::run).
    ///
    /// # Cancellation
    ///
    /// Dropping the future cancels the handler. What is finished is committed in the background.
    pub async fn run(
        mut self,
        handler: impl AsyncFnMut(Vec<OwnedRecord>) -> Result<(), BoxError>,
    ) -> Result<()> {
        if self.limits.records == 0 || self.limits.bytes == 0 {
            return Err(Error::config("a batch's limit of records or bytes cannot be 0"));
        }
        self.consumer.require_marks()?;
        let (policy, scope) = (Policy::new(&mut self.handling)?, self.consumer.log_scope().clone());
        let driver = Driver::new(self.consumer, self.limits, policy, self.handling);
        scope.wrap(driver.run(self.stops_at_end, handler)).await
    }
}
