//! A stream for each partition.

mod driver;
mod queue;
mod stream;

use std::fmt;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::Stream;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::JoinHandle;

use driver::{Driver, Inbox};
use stream::Note;
pub use stream::PartitionStream;

use super::LONGEST_WAIT;
use crate::consumer::Consumer;
use crate::error::{Error, Result};
use crate::health::{Checkup, Health};
use crate::metrics::{ConsumerMetrics, Monitor};
use crate::util::lock;

impl Consumer {
    /// Turns this consumer into a stream for each partition that it is assigned.
    ///
    /// Whatever its commit mode was, a record then counts as done only once you call its
    /// [`mark_done`](crate::OwnedRecord::mark_done).
    ///
    /// # Errors
    ///
    /// As for [`require_marks`](Self::require_marks).
    pub fn split(mut self) -> Result<PartitionStreams> {
        self.require_marks()?;
        self.follow_marks(None);
        let ((notes, noted), inbox) = (mpsc::unbounded_channel(), Arc::<Mutex<Inbox>>::default());
        let (runtime, scope) = (self.runtime().clone(), self.log_scope().clone());
        let (checkup, monitor) =
            (AssertUnwindSafe(self.checkup()), AssertUnwindSafe(self.monitor()));
        let driver = Driver::new(self, inbox.clone(), notes.clone()).run(noted);
        let driver = runtime.spawn(scope.wrap(driver));
        Ok(PartitionStreams { inbox, notes, driver, checkup, monitor })
    }
}

/// Yields a [`PartitionStream`] whenever a partition is assigned. Made by [`Consumer::split`].
///
/// A background task receives, so the partitions flow whether or not this is polled. Dropping it
/// ends their streams and closes in the background.
///
/// ```no_run
/// # async fn example(client: klamm::Client) -> klamm::Result<()> {
/// let mut partitions = client.consumer().group_id("billing").subscribe(["orders"])?.split()?;
/// while let Some(mut stream) = partitions.recv().await? {
///     tokio::spawn(async move {
///         while let Some(record) = stream.recv().await {
///             println!("{:?}", record.value());
///             record.mark_done();
///         }
///     });
/// }
/// partitions.close().await
/// # }
/// ```
#[must_use = "dropping it closes the consumer"]
pub struct PartitionStreams {
    inbox: Arc<Mutex<Inbox>>,
    notes: UnboundedSender<Note>,
    driver: JoinHandle<Result<()>>,
    checkup: AssertUnwindSafe<Arc<dyn Checkup>>,
    monitor: AssertUnwindSafe<Monitor<ConsumerMetrics>>,
}

impl PartitionStreams {
    /// For how long a stream that has ended is waited for, 30 seconds by default. A revocation
    /// never waits so long that it would exceed `max.poll.interval.ms`.
    pub fn drain_timeout(self, timeout: Duration) -> Self {
        _ = self.notes.send(Note::DrainTimeout(timeout.min(LONGEST_WAIT)));
        self
    }

    /// Waits for the stream of a newly assigned partition. `None` follows a fatal error.
    ///
    /// # Errors
    ///
    /// As for [`Consumer::recv`], and [`ErrorKind::Unprocessed`](crate::ErrorKind) if a stream was
    /// dropped before its end. Unless the error is fatal, the other streams go on. A partition that
    /// has stopped at a corrupt batch or without a valid offset stays so: close, and move it on
    /// with a plain consumer.
    ///
    /// # Cancellation
    ///
    /// Dropping the future loses nothing.
    pub async fn recv(&mut self) -> Result<Option<PartitionStream>> {
        poll_fn(|cx| lock(&self.inbox).poll_take(cx)).await.transpose()
    }

    /// As [`Consumer::health`].
    pub fn health(&self) -> Health {
        self.checkup.health()
    }

    /// As [`Consumer::monitor`].
    pub fn monitor(&self) -> Monitor<ConsumerMetrics> {
        self.monitor.clone()
    }

    /// Ends all streams, waits until they are dropped or the [drain](Self::drain_timeout) is over,
    /// commits what is marked, and leaves the group.
    ///
    /// # Errors
    ///
    /// As for [`Consumer::close`].
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, closing goes on without it.
    pub async fn close(mut self) -> Result<()> {
        _ = self.notes.send(Note::Close);
        (&mut self.driver).await.map_err(|_| Error::task_ended())?
    }
}

impl Stream for PartitionStreams {
    type Item = Result<PartitionStream>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        lock(&self.inbox).poll_take(cx)
    }
}

impl Drop for PartitionStreams {
    fn drop(&mut self) {
        _ = self.notes.send(Note::Close);
    }
}

impl fmt::Debug for PartitionStreams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartitionStreams").finish_non_exhaustive()
    }
}
