//! The handle that an application sends records with.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::time::Instant;

use super::accumulator::Shared;
use super::admission::Admission;
use super::budget::Blocked;
use super::delivery::Delivery;
use super::record::Record;
use super::time_slice;
use crate::error::Result;
use crate::health::Health;
use crate::metrics::{Monitor, ProducerMetrics, ProducerSetup, Source};
use crate::types::TopicPartition;

/// Sends records. Clone it to share it between tasks: clones fill the same batches.
///
/// Sending has two steps. [`send`](Self::send) puts the record in the queue, which fixes its order,
/// and the [`Delivery`] that it returns tells what became of it.
///
/// ```no_run
/// # async fn example(client: klamm::Client) -> klamm::Result<()> {
/// use klamm::Record;
///
/// let producer = client.producer().build()?;
///
/// let delivery = producer.send(Record::new("orders", "paid").key("o-17")).await?;
/// println!("written at offset {:?}", delivery.await?.offset());
///
/// for line in ["many", "more", "records"] {
///     producer.send(Record::new("log", line)).await?.detach();
/// }
/// producer.close().await?; // fails if any of them did
/// # Ok(()) }
/// ```
///
/// When the last clone is dropped, its records are still sent for as long as the runtime lives.
/// Call [`close`](Self::close) before the program ends.
pub struct Producer {
    owner: Arc<Owner>,
    /// The number of the first failure that this handle's next flush looks at.
    flushed_to: AtomicU64,
}

/// What only handles hold, so that the tasks learn when the last one is gone.
struct Owner(Arc<Shared>);

impl Producer {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { owner: Arc::new(Owner(shared)), flushed_to: AtomicU64::new(0) }
    }

    #[inline]
    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.owner.0
    }

    /// Puts a record in its partition's queue. If `buffer.memory` is full, or the topic's
    /// partitions are not known yet, this waits in turn with other sends.
    ///
    /// # Errors
    ///
    /// After any error the record is not in the queue. It may be too large or name a partition that
    /// does not exist, the topic may be denied, `max.block.ms` may pass, or the producer be closed.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the record is not sent.
    #[inline]
    #[expect(clippy::manual_async_fn, reason = "that would copy the record once more")]
    pub fn send(&self, record: Record<'_>) -> impl Future<Output = Result<Delivery>> + Send {
        async move {
            std::future::poll_fn(time_slice::poll_send).await;
            // Boxed, and made in a block, so that the future of every other send stays small.
            let waiting = {
                let mut admission = Admission::new(self.shared(), &record);
                if let Some(delivery) = admission.try_lane() {
                    return Ok(delivery);
                }
                match admission.try_now() {
                    Ok(delivery) => return Ok(delivery),
                    Err(Blocked::Refused(error)) => return Err(error),
                    Err(_) => Box::pin(admission.wait(Instant::now())),
                }
            };
            waiting.await
        }
    }

    /// Like [`send`](Self::send), but never waits, and works outside the runtime.
    ///
    /// While the topic's partitions are being looked up, the record is queued all the same, in order,
    /// and takes at least 1 KiB of `buffer.memory`. If the topic turns out to be denied, or is not
    /// found within `delivery.timeout.ms`, its delivery fails.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::BufferFull`](crate::ErrorKind) where `send` would wait for memory, and otherwise
    /// as for `send`.
    #[inline]
    pub fn try_send(&self, record: Record<'_>) -> Result<Delivery> {
        let mut admission = Admission::new(self.shared(), &record);
        match admission.try_lane() {
            Some(delivery) => Ok(delivery),
            None => admission.queue_now(),
        }
    }

    /// What [`send`](Self::send) would give, or `None` if it would wait.
    pub(crate) fn send_now(&self, record: &Record<'_>) -> Option<Result<Delivery>> {
        let mut admission = Admission::new(self.shared(), record);
        match admission.try_lane().map_or_else(|| admission.try_now(), Ok) {
            Ok(delivery) => Some(Ok(delivery)),
            Err(Blocked::Refused(error)) => Some(Err(error)),
            Err(Blocked::Metadata | Blocked::Memory { .. }) => None,
        }
    }

    /// Sends all queued records without lingering, and waits for their outcomes.
    ///
    /// # Errors
    ///
    /// A failure that no [`Delivery`] or [report](Self::with_reports) has shown, of any clone's
    /// record, since this handle was made or last flushed. Each clone keeps its own account, so none
    /// can swallow another's failure.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the records are still sent, and the next flush reports on them.
    pub async fn flush(&self) -> Result<()> {
        let first = self.flushed_to.load(Relaxed);
        self.settle().await;
        let mut accumulator = self.shared().lock();
        let failures = &mut accumulator.ledger_mut().failures;
        self.flushed_to.store(failures.next_number(), Relaxed);
        failures.report(first).map_or(Ok(()), Err)
    }

    /// Closes the producer and all its clones, and waits for up to `close.timeout.ms` for the
    /// outcomes of its records. Those that have none by then fail.
    ///
    /// # Errors
    ///
    /// As for [`flush`](Self::flush), and for any unshown failure that no clone has flushed.
    ///
    /// # Cancellation
    ///
    /// Once the future has been polled, closing goes on without it.
    pub async fn close(&self) -> Result<()> {
        let first = self.flushed_to.load(Relaxed);
        self.shared().lock().close(Some(Instant::now()));
        self.settle().await;
        self.shared().cluster.await_last_push().await;
        let mut accumulator = self.shared().lock();
        let failures = &mut accumulator.ledger_mut().failures;
        self.flushed_to.store(failures.next_number(), Relaxed);
        failures.report_finally(first).map_or(Ok(()), Err)
    }

    /// Fails every record that has no outcome yet with [`ErrorKind::Aborted`](crate::ErrorKind), at
    /// once. For those that have been sent, [`is_outcome_unknown`](crate::Error::is_outcome_unknown) is
    /// true. The producer goes on, and an open transaction is aborted if it loses any.
    pub fn abandon_queued(&self) {
        self.shared().lock().abandon_all();
    }

    /// How many partitions this producer spreads a topic's records over. It does not wait: if it has yet
    /// to find out, it begins to, as for a send, and returns `None`.
    pub fn partition_count(&self, topic: &str) -> Option<i32> {
        let shared = self.shared();
        let count = shared.directory.partition_count(topic);
        count.or_else(|| shared.lock().partition_count(topic).ok())?.try_into().ok()
    }

    /// Whether the partition has a leader, as of the latest metadata. It makes no request.
    pub fn has_leader(&self, partition: &TopicPartition) -> bool {
        self.shared().cluster.snapshot().leader(partition).is_ok()
    }

    /// Whether its records are being delivered, and if not, since when and why. It makes no request
    /// and does not wait.
    pub fn health(&self) -> Health {
        self.shared().peek().health()
    }

    /// What the producer and all its clones have done so far.
    pub fn metrics(&self) -> ProducerMetrics {
        self.shared().snapshot()
    }

    /// A handle with which other tasks can read or export the [`metrics`](Self::metrics).
    pub fn monitor(&self) -> Monitor<ProducerMetrics> {
        Monitor(Arc::<Shared>::downgrade(&self.owner.0))
    }

    #[cfg(feature = "blocking")]
    pub(crate) fn log_scope(&self) -> &crate::util::LogScope {
        self.shared().scope()
    }

    /// Waits until every record so far has its outcome.
    async fn settle(&self) {
        let mark = self.shared().lock().flush();
        self.shared().wait_for(move |it| it.ledger().has_settled(mark).then_some(())).await;
    }
}

impl Source<ProducerMetrics> for Shared {
    fn snapshot(&self) -> ProducerMetrics {
        let setup = ProducerSetup {
            linger: *self.settings.producer.linger,
            compression: self
                .compressors
                .as_ref()
                .map(|it| it.main_compression())
                .unwrap_or_default(),
            brokers: self.cluster.snapshot().brokers.len(),
        };
        let (brokers, accumulator) = (self.cluster.broker_metrics(), self.peek());
        let health = accumulator.health();
        ProducerMetrics { setup, brokers, health, ..accumulator.metrics(Instant::now()) }
    }
}

impl Clone for Producer {
    fn clone(&self) -> Self {
        Self {
            owner: self.owner.clone(),
            flushed_to: self.shared().peek().ledger().failures.next_number().into(),
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.lock().close(None);
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer")
            .field("client_id", &*self.shared().settings.common.client_id)
            .finish_non_exhaustive()
    }
}
