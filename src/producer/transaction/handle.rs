//! The handles that an application writes transactions with.

use std::fmt;

use tokio::time::Instant;

use super::errors::unknown_outcome;
use super::manager::TransactionManager as Manager;
use crate::engine::{Machine, api_timeout};
use crate::error::{Error, ErrorKind, Result};
use crate::group::GroupOffsets;
use crate::health::Health;
use crate::metrics::{Monitor, ProducerMetrics};
use crate::producer::delivery::Delivery;
use crate::producer::handle::Producer;
use crate::producer::record::Record;

/// A producer whose records become visible to `read_committed` consumers all together, or not at
/// all. Made by
/// [`ProducerBuilder::build_transactional`](crate::ProducerBuilder::build_transactional).
///
/// ```no_run
/// # async fn example(client: klamm::Client) -> klamm::Result<()> {
/// use klamm::Record;
///
/// let mut producer = client.producer().transactional_id("ledger-1").build_transactional().await?;
///
/// let transaction = producer.begin().await?;
/// transaction.send(Record::new("debits", "10").key("account-1")).await?.detach();
/// transaction.send(Record::new("credits", "10").key("account-2")).await?.detach();
/// transaction.commit().await?;
///
/// producer.close().await
/// # }
/// ```
///
/// Its errors are of three sorts:
///
/// | Test | Meaning |
/// |---|---|
/// | [`ErrorKind::Aborted`] | Nothing of the transaction will be seen. Begin another; if [`Error::is_retriable`], the same records may do. |
/// | [`Error::is_fatal`] | The producer is finished, as when it is [`ErrorKind::Fenced`] by a newer one with its id. |
/// | [`Error::is_outcome_unknown`] | The commit may have succeeded. Unless this is also fatal, [`last_committed`](Self::last_committed) waits for the truth. |
#[derive(Debug)]
pub struct TransactionalProducer {
    producer: Producer,
}

impl TransactionalProducer {
    pub(in crate::producer) async fn start(producer: Producer) -> Result<Self> {
        let this = Self { producer };
        this.wait_for("getting a producer id", |manager| manager.first_sequence().map(drop))
            .await?;
        Ok(this)
    }

    /// As [`Producer::health`], and whether transactions are being committed.
    pub fn health(&self) -> Health {
        self.producer.health()
    }

    /// As [`Producer::metrics`]. Records count when they are acknowledged, even if their
    /// transaction is then aborted.
    pub fn metrics(&self) -> ProducerMetrics {
        self.producer.metrics()
    }

    /// As [`Producer::monitor`].
    pub fn monitor(&self) -> Monitor<ProducerMetrics> {
        self.producer.monitor()
    }

    /// Begins a transaction, once the last one has ended. That needs no request.
    ///
    /// # Errors
    ///
    /// If the producer is finished, or the last transaction has not ended within
    /// `default.api.timeout.ms`.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, no transaction has begun.
    pub async fn begin(&mut self) -> Result<Transaction<'_>> {
        self.last_committed().await?;
        self.transact(Manager::begin);
        self.producer.shared().peek().lifecycle().check_running()?;
        Ok(Transaction { owner: self })
    }

    /// Waits until the last transaction has ended, and tells whether it was committed. This is how
    /// to learn the outcome of a commit that timed out, or whose future was dropped.
    ///
    /// # Errors
    ///
    /// If the producer was finished before that transaction ended, or after
    /// `default.api.timeout.ms`.
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn last_committed(&mut self) -> Result<bool> {
        // A transaction that was leaked has not been aborted by its drop.
        self.transact(Manager::abort);
        self.wait_for("ending the last transaction", Manager::last_committed).await
    }

    /// Lets a commit or an abort finish, within `close.timeout.ms`.
    ///
    /// # Errors
    ///
    /// If the producer had ended with a fatal error, or the last transaction does not end in time.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, closing goes on without it.
    pub async fn close(self) -> Result<()> {
        let shared = self.producer.shared().clone();
        drop(self);
        let has_ended = |manager: &&Manager| !manager.is_open();
        let ending =
            shared.wait_for(move |it| Some(it.transaction().filter(has_ended)?.fatal().cloned()));
        shared.cluster.await_last_push().await;
        match ending.await {
            Some(fatal) if fatal.kind() != ErrorKind::Closed || fatal.is_outcome_unknown() => {
                Err(fatal)
            }
            _ => Ok(()),
        }
    }

    /// Closes, with a deadline that counts from `began`.
    pub(crate) async fn close_as_of(self, began: Instant) -> Result<()> {
        self.transact(Manager::abort);
        self.producer.shared().lock().close(Some(began));
        self.close().await
    }

    /// Why the last transaction was aborted, if it was.
    pub(crate) fn abort_cause(&self) -> Option<Error> {
        self.producer.shared().peek().transaction()?.failure().cloned()
    }

    pub(crate) fn time_limit(&self) -> std::time::Duration {
        *self.producer.shared().settings.producer.transaction_timeout
    }

    fn transact(&self, change: impl FnOnce(&mut Manager)) {
        if let Some(manager) = self.producer.shared().lock().transaction_mut() {
            change(manager);
        }
    }

    /// Waits for up to `default.api.timeout.ms` until `check` finds something. What it finds
    /// stays true even if the producer has ended since.
    async fn wait_for<T>(&self, doing: &str, check: fn(&Manager) -> Option<T>) -> Result<T>
    where
        T: 'static,
    {
        let shared = self.producer.shared();
        let found = shared.wait_for(move |accumulator| {
            let manager = accumulator.transaction()?;
            check(manager).map(Ok).or_else(|| manager.fatal().cloned().map(Err))
        });
        tokio::time::timeout(*shared.settings.common.api_timeout, found).await.unwrap_or_else(
            |_| {
                let accumulator = shared.peek();
                let cause = accumulator.transaction().and_then(Manager::last_error).cloned();
                Err(api_timeout(
                    &shared.settings.common,
                    doing,
                    cause.or_else(|| accumulator.oldest_cause()),
                ))
            },
        )
    }
}

impl Drop for TransactionalProducer {
    fn drop(&mut self) {
        self.transact(Manager::abort);
        self.producer.shared().lock().close(Some(Instant::now()));
    }
}

/// An open transaction. Dropping it aborts it.
///
/// If any part of it fails it is aborted at once, whether or not anyone looks at that part's
/// result. So is one that has nearly used up `transaction.timeout.ms`.
#[must_use = "dropping a transaction aborts it"]
pub struct Transaction<'a> {
    owner: &'a mut TransactionalProducer,
}

impl Transaction<'_> {
    /// As [`Producer::send`]. The delivery need not be awaited: the commit covers it.
    ///
    /// # Errors
    ///
    /// As for `Producer::send`, or if the transaction has been aborted. Any error aborts it.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the record is no part of the transaction.
    #[inline]
    pub async fn send(&self, record: Record<'_>) -> Result<Delivery> {
        self.owner.producer.send(record).await.inspect_err(|error| self.fail(error))
    }

    /// As [`Producer::try_send`].
    ///
    /// # Errors
    ///
    /// As for `Producer::try_send`. Any error but the two that stand for waiting aborts the
    /// transaction.
    #[inline]
    pub fn try_send(&self, record: Record<'_>) -> Result<Delivery> {
        self.owner.producer.try_send(record).inspect_err(|error| {
            if !matches!(error.kind(), ErrorKind::BufferFull | ErrorKind::MetadataPending) {
                self.fail(error);
            }
        })
    }

    /// Makes a consumer's offsets part of the transaction, so that they are committed with it.
    ///
    /// After an abort, that consumer must be [rewound](crate::Consumer::rewind).
    /// [`ExactlyOnce`](crate::ExactlyOnce) does all of this.
    ///
    /// # Errors
    ///
    /// If the group refuses them, as it does after a rebalance. Any error aborts the transaction.
    ///
    /// # Cancellation
    ///
    /// Once the future has been polled, the offsets are part of the transaction.
    pub async fn send_offsets(&self, offsets: GroupOffsets) -> Result<()> {
        if !offsets.offsets.is_empty() {
            offsets.renewal.wait().await;
            self.owner.transact(|manager| manager.add_offsets(offsets, Instant::now()));
        }
        let outcome = |manager: &Manager| {
            (!manager.has_offsets_to_send()).then(|| manager.fatal().or(manager.failure()).cloned())
        };
        let failure = self
            .owner
            .wait_for("sending offsets", outcome)
            .await
            .inspect_err(|error| self.fail(error))?;
        failure.map_or(Ok(()), Err)
    }

    /// Waits until every record is written, and then commits.
    ///
    /// # Errors
    ///
    /// One of the [three sorts](TransactionalProducer): aborted, fatal or unknown. It comes within
    /// `default.api.timeout.ms`.
    ///
    /// # Cancellation
    ///
    /// Once the future has been polled, the commit goes on without it, and the next
    /// [`begin`](TransactionalProducer::begin) waits for its outcome.
    pub async fn commit(self) -> Result<()> {
        self.owner.producer.shared().lock().flush();
        self.owner.transact(Manager::commit);
        let waited = self.owner.wait_for("committing", Manager::last_committed).await;
        // Unless the commit has been sent, this settles that it will not be.
        if let Err(error) = &waited {
            self.fail(error);
        }
        let accumulator = self.owner.producer.shared().peek();
        let manager = accumulator.transaction().filter(|it| it.last_committed() != Some(true));
        let Some(manager) = manager else { return Ok(()) };
        let known = manager.fatal().or(manager.failure()).cloned();
        known.map_or_else(|| waited.map(drop).map_err(unknown_outcome), Err)
    }

    /// Commits only `offsets`, whose consumer must leave renewals to transactions. Once this has been
    /// polled, both go on without it.
    pub(crate) async fn renew(self, offsets: GroupOffsets) -> Result<()> {
        self.owner.transact(Manager::mark_as_renewal);
        if !offsets.offsets.is_empty() {
            self.owner.transact(|it| it.add_offsets(offsets, Instant::now()));
        }
        self.commit().await
    }

    /// Aborts, and waits until the coordinator has taken that in.
    ///
    /// # Errors
    ///
    /// If the producer is finished, or after `default.api.timeout.ms`. Nothing of the transaction
    /// will be seen either way.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the abort goes on without it.
    pub async fn abort(self) -> Result<()> {
        self.owner.transact(Manager::abort);
        self.owner.wait_for("aborting", Manager::last_committed).await.map(drop)
    }

    /// Makes the transaction abort with `cause`.
    pub(crate) fn fail(&self, cause: &Error) {
        self.owner.transact(|manager| manager.fail(cause.clone()));
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.owner.transact(Manager::abort);
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = &*self.owner.producer.shared().settings.producer.transactional_id;
        f.debug_struct("Transaction").field("transactional_id", id).finish_non_exhaustive()
    }
}
