//! Ending a prepared transaction from its token, without the producer that wrote it.
//!
//! EndTxn needs only the producer's id and epoch, and can be repeated. InitProducerId would abort
//! the transaction: brokers up to Kafka 4.4 refuse the `KeepPreparedTxn` of KIP-939.

use super::coordinator::last_version;
use super::description::Description;
use super::errors::{another_cluster, as_decided, is_fencing, too_old, unknown_outcome};
use super::marker;
use super::token::{Identity, PreparedTransaction};
use crate::cluster::rpc::Endpoint;
use crate::cluster::{Cluster, Coordinator, CoordinatorKey};
use crate::config::CommonSettings;
use crate::engine::{Operation, Recovery, with_retries};
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::wire::messages::EndTxnRequest;

/// Succeeds only if the transaction has ended as `commit` says, now or earlier.
pub(in crate::producer) async fn finish(
    cluster: &Cluster,
    settings: &CommonSettings,
    token: &PreparedTransaction,
    commit: bool,
) -> Result<()> {
    let Some(identity) = &token.identity else { return Ok(()) };
    let ending = Ending { cluster, settings, id: &token.transactional_id, identity, commit };
    let doing = format!("ending a prepared transaction of {}", ending.id);
    let is_committed = with_retries(settings, doing, || ending.attempt()).await;
    let is_committed = is_committed.map_err(|error| match error.kind() {
        ErrorKind::UnknownTopic => too_old("its topic has been deleted").caused_by(error),
        _ => error,
    });
    as_decided(commit, is_committed.map_err(unknown_outcome)?)
}

struct Ending<'a> {
    cluster: &'a Cluster,
    settings: &'a CommonSettings,
    id: &'a str,
    identity: &'a Identity,
    commit: bool,
}

impl Ending<'_> {
    /// Whether the transaction is committed.
    ///
    /// A coordinator that has been replaced judges by an old state. It refuses a transaction that is
    /// still open, and confirms an earlier one of the same epoch. So the log is asked, and
    /// where that cannot tell, other brokers are asked whether the coordinator has been replaced.
    async fn attempt(&self) -> Result<bool> {
        use ErrorKind::{Authorization, Expired, UnknownTopic};
        let key = CoordinatorKey::Transaction(self.id.into());
        let mut coordinator = Coordinator::new(self.cluster.clone(), key, self.settings);
        let is_confirmed = self.ask(&mut coordinator).await?;
        if is_confirmed && !self.identity.shares_epoch {
            return Ok(self.commit);
        }
        let doubt = match self.read_log().await {
            Err(error) if matches!(error.kind(), Authorization | Expired | UnknownTopic) => error,
            outcome => return outcome,
        };
        let outcome = if is_confirmed {
            Some(self.commit)
        } else {
            let description = Description::ask(&mut coordinator, self.id).await?;
            description.and_then(|it| it.outcome_of(self.identity))
        };
        if coordinator.has_been_replaced().await {
            self.cluster.try_another_broker();
            return Err(Error::new(ErrorKind::Network, "its coordinator has moved"));
        }
        outcome.ok_or(doubt)
    }

    async fn read_log(&self) -> Result<bool> {
        let Some(record @ (partition, offset)) = &self.identity.record else {
            return Err(too_old("it has no record to look up, and its coordinator has moved on"));
        };
        marker::read(self.cluster, self.settings, self.identity, record).await.map_err(|error| {
            self.cluster.try_another_broker();
            error.context(format_args!("its coordinator cannot tell, nor {partition} at {offset}"))
        })
    }

    /// Whether the coordinator confirms the ending. It refuses if it does not take the transaction for
    /// its latest, or has ended it the other way.
    async fn ask(&self, coordinator: &mut Coordinator) -> Result<bool> {
        let Identity { cluster_id, producer, is_v2, .. } = self.identity;
        coordinator.connect().await?;
        let reached = coordinator.known().and_then(|it| it.cluster_id.as_deref());
        if reached.unwrap_or_default() != cluster_id {
            return Err(another_cluster());
        }
        let request = EndTxnRequest {
            transactional_id: self.id.into(),
            producer_id: producer.producer_id,
            producer_epoch: producer.producer_epoch,
            committed: self.commit,
        };
        let response = coordinator.request(&request, last_version(*is_v2)).await;
        let code = response.map_err(|failure| failure.error)?.error_code;
        let Err(error) = coordinator.check(code) else { return Ok(true) };
        if is_fencing(&error) || code == ErrorCode::INVALID_PRODUCER_ID_MAPPING {
            return Ok(false);
        }
        let operation =
            if self.commit { Operation::CommitTransaction } else { Operation::AbortTransaction };
        Err(if Recovery::of(operation, &error).is_retry() { error.retriable() } else { error })
    }
}
