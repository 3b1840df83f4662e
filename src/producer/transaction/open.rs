//! The handle of an open transaction.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use tokio::time::Instant;

use super::control::Control;
use super::errors::unknown_outcome;
use super::manager::{Batches, TransactionManager as Manager};
use super::token::PreparedTransaction;
use crate::error::{Error, ErrorKind, Result};
use crate::group::GroupOffsets;
use crate::producer::delivery::Delivery;
use crate::producer::record::Record;
#[cfg(doc)]
use crate::producer::{Producer, TransactionalProducer};

/// An open transaction. Dropping it aborts it.
///
/// If any part of it fails it is aborted at once, whether or not anyone looks at that part's
/// result. So is one that has nearly used up `transaction.timeout.ms`.
#[must_use = "dropping a transaction aborts it"]
pub struct Transaction<'a> {
    control: Cow<'a, Arc<Control>>,
}

/// A [`Transaction`] that borrows nothing. Made by [`TransactionalProducer::begin_owned`].
pub type OwnedTransaction = Transaction<'static>;

impl<'a> Transaction<'a> {
    pub(super) fn new(control: Cow<'a, Arc<Control>>) -> Self {
        Self { control }
    }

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
        self.control.producer.send(record).await.inspect_err(|error| self.fail(error))
    }

    /// As [`Producer::try_send`].
    ///
    /// # Errors
    ///
    /// As for `Producer::try_send`. Any error but [`ErrorKind::BufferFull`] aborts the transaction.
    #[inline]
    pub fn try_send(&self, record: Record<'_>) -> Result<Delivery> {
        self.control.producer.try_send(record).inspect_err(|error| {
            if error.kind() != ErrorKind::BufferFull {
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
            self.control.transact(|manager| manager.add_offsets(offsets, Instant::now()));
        }
        let outcome = |manager: &Manager| {
            (!manager.has_offsets_to_send()).then(|| manager.fatal().or(manager.failure()).cloned())
        };
        let failure = self
            .control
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
        self.control.shared().lock().flush();
        self.control.transact(Manager::commit);
        let waited = self.control.wait_for("committing", Manager::last_committed).await;
        // Unless the commit has been sent, this settles that it will not be.
        if let Err(error) = &waited {
            self.fail(error);
        }
        let accumulator = self.control.shared().peek();
        let manager = accumulator.transaction().filter(|it| it.last_committed() != Some(true));
        let Some(manager) = manager else { return Ok(()) };
        let known = manager.fatal().or(manager.failure()).cloned();
        known.map_or_else(|| waited.map(drop).map_err(unknown_outcome), Err)
    }

    /// Waits until every record is written, and returns a token with which this process or another
    /// can [commit or abort](PreparedTransaction).
    ///
    /// The transaction then outlives its producer. But the broker still aborts it once
    /// `transaction.timeout.ms` has passed since its first record, or when another producer is built
    /// with its `transactional.id`.
    ///
    /// # Errors
    ///
    /// If any part of it has failed, the producer is finished, or after `default.api.timeout.ms`.
    /// Nothing of the transaction will then be seen.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the transaction is aborted.
    pub async fn prepare(self) -> Result<PreparedTransaction> {
        let shared = self.control.shared();
        shared.lock().flush();
        let is_written = |manager: &Manager, batches: Batches| {
            (!batches.are_unresolved && !manager.has_offsets_to_send()).then_some(())
        };
        if let Err(error) = self.control.wait_with_batches("preparing", is_written).await {
            self.fail(&error);
        }
        let id = shared.settings.producer.transactional_id.to_string();
        let cluster_id = shared.peek().metadata().cluster_id.clone().unwrap_or_default();
        self.control.transact(|manager| manager.prepare(id, cluster_id, Instant::now()))
    }

    /// Commits only `offsets`, whose consumer must leave renewals to transactions. Once this has been
    /// polled, both go on without it.
    pub(crate) async fn renew(self, offsets: GroupOffsets) -> Result<()> {
        self.control.transact(Manager::mark_as_renewal);
        if !offsets.offsets.is_empty() {
            self.control.transact(|it| it.add_offsets(offsets, Instant::now()));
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
        self.control.transact(Manager::abort);
        self.control.wait_for("aborting", Manager::last_committed).await.map(drop)
    }

    /// Makes the transaction abort with `cause`.
    pub(crate) fn fail(&self, cause: &Error) {
        self.control.transact(|manager| manager.fail(cause.clone()));
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.control.transact(Manager::abort);
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = &*self.control.shared().settings.producer.transactional_id;
        f.debug_struct("Transaction").field("transactional_id", id).finish_non_exhaustive()
    }
}
