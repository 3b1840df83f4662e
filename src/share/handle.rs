//! The handle that an application takes records of a share group with.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::record::ShareRecord;
use super::state::{Next, Shared, State};
use super::subscription::Subscription;
use crate::batch::Decoder;
use crate::engine::Machine;
use crate::error::Result;
use crate::health::Health;
use crate::metrics::{Monitor, ShareConsumerMetrics, Source};
use crate::types::TopicPartition;
use crate::util::LogScope;

/// A worker in a share group, which treats topics as queues: each record goes to one member at a
/// time, until one accepts or rejects it. It needs Kafka 4.2 or later.
///
/// ```no_run
/// # async fn example(client: klamm::Client) -> klamm::Result<()> {
/// let mut worker = client.share_consumer().group_id("mailers").subscribe(["emails"])?;
/// loop {
///     let record = tokio::select! {
///         record = worker.recv() => record,
///         _ = tokio::signal::ctrl_c() => break,
///     };
///     match record {
///         Ok(record) => record.accept().detach(),
///         Err(error) if error.is_fatal() => return Err(error),
///         Err(error) => eprintln!("{error}"), // such as an earlier `accept` that failed
///     }
/// }
/// worker.close().await
/// # }
/// ```
///
/// One that is dropped closes in the background, for as long as the runtime lives. Call
/// [`close`](Self::close) before the program ends.
pub struct ShareConsumer {
    shared: Arc<Shared>,
    decoder: Decoder,
}

impl ShareConsumer {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { decoder: shared.decoder(), shared }
    }

    pub(crate) fn api_timeout(&self) -> Duration {
        *self.shared.settings.common.api_timeout
    }

    pub(crate) fn log_scope(&self) -> &LogScope {
        self.shared.scope()
    }

    /// Waits for the next record. Earlier ones need not have been acknowledged.
    ///
    /// # Errors
    ///
    /// Unless [`Error::is_fatal`](crate::Error::is_fatal), you can receive again:
    /// - [`ErrorKind::Unacknowledged`](crate::ErrorKind): an [`Acknowledgement`](crate::Acknowledgement) that nobody
    ///   awaited has failed;
    /// - [`ErrorKind::Corrupt`](crate::ErrorKind): a batch could not be read, and was released;
    /// - something is denied, or has been failing for all of `default.api.timeout.ms`.
    ///
    /// It is fatal if the cluster has no share groups, if the group is of another type, or if
    /// records need a codec that this build lacks.
    ///
    /// # Cancellation
    ///
    /// Dropping the future loses nothing. Fetching goes on until it brings records, which wait for
    /// the next call.
    pub async fn recv(&mut self) -> Result<ShareRecord> {
        loop {
            let next = self.shared.lock().next(Instant::now())?;
            match next {
                Next::Record(delivered) => {
                    return Ok(ShareRecord::new(self.shared.clone(), delivered));
                }
                Next::Decode(mut reader) => {
                    let run = reader.next_run(&mut self.decoder).ok().flatten();
                    self.shared.lock().decoded(run.expect("these bytes have been decoded before"));
                }
                Next::Nothing => self.shared.waiter(State::receive_due).until_due().await,
            }
        }
    }

    /// Replaces the subscription. Records that you hold stay yours. Those of other topics that were
    /// fetched and not yet received are released.
    ///
    /// # Errors
    ///
    /// For a bad topic name, or no topics, or if the consumer has ended.
    pub fn subscribe(&mut self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        let shared = &self.shared;
        let subscription = Subscription::new(topics, &shared.cluster, &shared.settings.common)?;
        shared.lock().subscribe(subscription, Instant::now())
    }

    /// The partitions that this consumer takes records from now, sorted. Other members may have
    /// the same ones.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.shared.peek().assignment()
    }

    /// Whether its records are being fetched and acknowledged, and if not, since when and why. It
    /// makes no request and does not wait.
    pub fn health(&self) -> Health {
        self.shared.peek().health()
    }

    /// What the consumer has done so far.
    pub fn metrics(&self) -> ShareConsumerMetrics {
        self.shared.snapshot()
    }

    /// A handle with which other tasks can read or export the [`metrics`](Self::metrics).
    pub fn monitor(&self) -> Monitor<ShareConsumerMetrics> {
        Monitor(Arc::<Shared>::downgrade(&self.shared))
    }

    /// Sends the acknowledgements that are waiting, releases all other records, and leaves the
    /// group. It takes at most `close.timeout.ms`.
    ///
    /// Records that you still hold are released too, so finish them first.
    ///
    /// # Errors
    ///
    /// If an [`Acknowledgement`](crate::Acknowledgement) that nobody awaits has failed since the last call to receive, or
    /// the consumer had stopped with a fatal error.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, closing goes on without it.
    pub async fn close(self) -> Result<()> {
        let shared = self.shared.clone();
        drop(self);
        shared.cluster.await_last_push().await;
        shared.wait_for(|state| state.lifecycle().has_ended().then_some(())).await;
        shared.lock().take_failure().map_or(Ok(()), Err)
    }
}

impl Drop for ShareConsumer {
    fn drop(&mut self) {
        self.shared.lock().close(None, Instant::now());
    }
}

impl fmt::Debug for ShareConsumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShareConsumer")
            .field("group_id", &*self.shared.settings.share.group_id)
            .field("assignment", &self.assignment())
            .finish()
    }
}
