//! The producer that an application writes transactions with.

use std::borrow::Cow;
use std::sync::Arc;

use tokio::time::Instant;

use super::control::Control;
use super::errors::{as_decided, unknown_outcome};
use super::finish::finish;
use super::manager::TransactionManager as Manager;
use super::open::{OwnedTransaction, Transaction};
use super::token::PreparedTransaction;
use crate::engine::Machine;
use crate::error::{Error, ErrorKind, Result};
use crate::health::Health;
use crate::metrics::{Monitor, ProducerMetrics};
use crate::producer::handle::Producer;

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
    /// Only an [`OwnedTransaction`] has a clone.
    control: Arc<Control>,
}

impl TransactionalProducer {
    pub(in crate::producer) async fn start(producer: Producer) -> Result<Self> {
        let this = Self { control: Arc::new(Control { producer }) };
        let has_id = |manager: &Manager| manager.first_sequence().map(drop);
        this.control.wait_for("getting a producer id", has_id).await?;
        Ok(this)
    }

    /// As [`Producer::health`], and whether transactions are being committed.
    pub fn health(&self) -> Health {
        self.control.producer.health()
    }

    /// As [`Producer::metrics`]. Records count when they are acknowledged, even if their
    /// transaction is then aborted.
    pub fn metrics(&self) -> ProducerMetrics {
        self.control.producer.metrics()
    }

    /// As [`Producer::monitor`].
    pub fn monitor(&self) -> Monitor<ProducerMetrics> {
        self.control.producer.monitor()
    }

    /// A handle with which any task can send, [with reports](Producer::with_reports) too. Its records
    /// become part of the transaction that is open, and are refused while none is. Unlike with a
    /// transaction's own `send`, a refusal aborts nothing. Closing it closes this producer.
    pub fn sender(&self) -> Producer {
        self.control.producer.clone()
    }

    /// Begins a transaction, once the last one has ended. That needs no request.
    ///
    /// # Errors
    ///
    /// If the producer is finished, or as for [`last_committed`](Self::last_committed).
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, no transaction has begun.
    pub async fn begin(&mut self) -> Result<Transaction<'_>> {
        self.open().await?;
        Ok(Transaction::new(Cow::Borrowed(&self.control)))
    }

    /// Like [`begin`](Self::begin), for a transaction that does not borrow the producer, so that one
    /// struct can keep both. Closing or dropping the producer aborts it.
    ///
    /// ```no_run
    /// use klamm::{OwnedTransaction, Record, TransactionalProducer};
    ///
    /// struct Sink {
    ///     producer: TransactionalProducer,
    ///     open: Option<OwnedTransaction>,
    /// }
    ///
    /// impl Sink {
    ///     async fn write(&mut self, line: &str) -> klamm::Result<()> {
    ///         let transaction = match &mut self.open {
    ///             Some(open) => open,
    ///             none => none.insert(self.producer.begin_owned().await?),
    ///         };
    ///         transaction.send(Record::new("lines", line)).await?.detach();
    ///         Ok(())
    ///     }
    ///
    ///     async fn commit(&mut self) -> klamm::Result<()> {
    ///         let Some(transaction) = self.open.take() else { return Ok(()) };
    ///         transaction.commit().await
    ///     }
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// As for `begin`.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, no transaction has begun.
    pub async fn begin_owned(&mut self) -> Result<OwnedTransaction> {
        self.open().await?;
        Ok(Transaction::new(Cow::Owned(self.control.clone())))
    }

    async fn open(&mut self) -> Result<()> {
        self.last_committed().await?;
        self.control.transact(Manager::begin);
        self.control.shared().peek().lifecycle().check_running()
    }

    /// Commits a [prepared](Transaction::prepare) transaction, or confirms that it has been committed.
    /// After a crash, use [`ProducerBuilder::commit_prepared`](crate::ProducerBuilder::commit_prepared).
    ///
    /// # Errors
    ///
    /// As for that. If the transaction has timed out or the producer has been fenced, the producer may
    /// be finished too, which the next [`begin`](Self::begin) reports.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the commit may go on without it. Call this again.
    pub async fn commit_prepared(&mut self, token: &PreparedTransaction) -> Result<()> {
        self.end_prepared(token, true).await
    }

    /// Aborts a [prepared](Transaction::prepare) transaction, or confirms that it has been aborted.
    ///
    /// # Errors
    ///
    /// As for [`ProducerBuilder::abort_prepared`](crate::ProducerBuilder::abort_prepared).
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the abort may go on without it. Call this again.
    pub async fn abort_prepared(&mut self, token: &PreparedTransaction) -> Result<()> {
        self.end_prepared(token, false).await
    }

    async fn end_prepared(&mut self, token: &PreparedTransaction, commit: bool) -> Result<()> {
        if self.control.transact(|manager| manager.decide(token, commit)) {
            let doing = "ending a prepared transaction";
            match self.control.wait_for(doing, Manager::last_committed).await {
                Ok(_) if token.identity.is_none() => return Ok(()),
                Ok(is_committed) => return as_decided(commit, is_committed),
                Err(error) if !error.is_fatal() => return Err(unknown_outcome(error)),
                // The successor that has fenced this producer may have committed it first.
                Err(_) => {}
            }
        }
        let shared = self.control.shared();
        finish(&shared.cluster, &shared.settings.common, token, commit).await
    }

    /// Waits until the last transaction has ended, and tells whether it was committed. This is how
    /// to learn the outcome of a commit that timed out, or whose future was dropped.
    ///
    /// # Errors
    ///
    /// If the producer was finished before that transaction ended, or after
    /// `default.api.timeout.ms`. At once, with [`ErrorKind::Config`], while an [`OwnedTransaction`]
    /// of this producer exists or a prepared one awaits its decision.
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn last_committed(&mut self) -> Result<bool> {
        if Arc::strong_count(&self.control) > 1 {
            let error = Error::config("the last transaction is still held");
            return Err(error.hint("commit, abort or drop it first"));
        }
        if self.control.shared().peek().transaction().is_some_and(Manager::is_prepared) {
            let error = Error::config("the last transaction is prepared");
            return Err(error.hint("call this producer's commit_prepared or abort_prepared first"));
        }
        // A transaction that was leaked has not been aborted by its drop.
        self.control.transact(Manager::abort);
        self.control.wait_for("ending the last transaction", Manager::last_committed).await
    }

    /// Lets a commit or an abort finish, within `close.timeout.ms`. A prepared transaction stays open.
    ///
    /// # Errors
    ///
    /// If the producer had ended with a fatal error, or the last transaction does not end in time.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, closing goes on without it.
    pub async fn close(self) -> Result<()> {
        let shared = self.control.shared().clone();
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
        self.control.transact(Manager::abort);
        self.control.shared().lock().close(Some(began));
        self.close().await
    }

    /// Why the last transaction was aborted, if it was.
    pub(crate) fn abort_cause(&self) -> Option<Error> {
        self.control.shared().peek().transaction()?.failure().cloned()
    }

    pub(crate) fn time_limit(&self) -> std::time::Duration {
        *self.control.shared().settings.producer.transaction_timeout
    }
}

impl Drop for TransactionalProducer {
    fn drop(&mut self) {
        self.control.transact(Manager::release);
        self.control.shared().lock().close(Some(Instant::now()));
    }
}
