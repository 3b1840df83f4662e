//! Transactions as their coordinators see them: listing and describing them, and fencing producers.

mod hanging;
mod partitions;

use std::collections::BTreeMap;
use std::time::Duration;

pub use partitions::ProducerDescription;

use super::dispatch::{Answers, aim};
use super::routing::{Access, Peer, Target};
use super::{Admin, Outcomes, owned};
use crate::error::{Error, Result};
use crate::types::TopicPartition;
use crate::util::from_millis;
use crate::wire::messages::{
    self, DescribeTransactionsRequest, InitProducerIdRequest, ListTransactionsRequest,
};

/// Where the latest transaction of a `transactional.id` stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TransactionState {
    /// A state that klamm does not know.
    Unknown,
    /// Its producer has not begun one.
    Empty,
    /// It is open.
    Ongoing,
    /// It commits, and its partitions are being told.
    PrepareCommit,
    /// It aborts, and its partitions are being told.
    PrepareAbort,
    /// It is about to abort, because its producer is being fenced.
    PrepareEpochFence,
    /// It has committed.
    CompleteCommit,
    /// It has aborted.
    CompleteAbort,
    /// The id has expired, and is being removed.
    Dead,
}

impl TransactionState {
    fn named(name: &str) -> Self {
        match name {
            "Empty" => Self::Empty,
            "Ongoing" => Self::Ongoing,
            "PrepareCommit" => Self::PrepareCommit,
            "PrepareAbort" => Self::PrepareAbort,
            "PrepareEpochFence" => Self::PrepareEpochFence,
            "CompleteCommit" => Self::CompleteCommit,
            "CompleteAbort" => Self::CompleteAbort,
            "Dead" => Self::Dead,
            _ => Self::Unknown,
        }
    }
}

/// A `transactional.id`, as [`Admin::list_transactions`] finds it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransactionListing {
    /// The id.
    pub transactional_id: String,
    /// The number by which partitions know its producer.
    pub producer_id: i64,
    /// The state of its latest transaction.
    pub state: TransactionState,
}

/// The producer and the latest transaction of a `transactional.id`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransactionDescription {
    /// The transaction's state.
    pub state: TransactionState,
    /// The number by which partitions know the producer.
    pub producer_id: i64,
    /// The producer's epoch. Any with a lower one is fenced.
    pub producer_epoch: i16,
    /// The producer's `transaction.timeout.ms`.
    pub timeout: Duration,
    /// When the transaction began, in milliseconds since the Unix epoch, if one has.
    pub start_time: Option<i64>,
    /// The partitions in which it has yet to end, sorted.
    pub partitions: Vec<TopicPartition>,
}

impl TransactionDescription {
    fn from_wire(found: &messages::TransactionState) -> Self {
        let partitions = found.topics.iter().flat_map(|it| {
            it.partitions.iter().map(|index| TopicPartition::new(&it.topic, *index))
        });
        let mut partitions = Vec::from_iter(partitions);
        partitions.sort();
        Self {
            state: TransactionState::named(&found.transaction_state),
            producer_id: found.producer_id,
            producer_epoch: found.producer_epoch,
            timeout: from_millis(found.transaction_timeout_ms),
            start_time: Some(found.transaction_start_time_ms).filter(|time| *time >= 0),
            partitions,
        }
    }
}

impl Admin {
    /// All transactional ids that this client may describe, sorted. Those whose coordinator is
    /// down or moving just then are missing.
    ///
    /// # Errors
    ///
    /// Every running broker must answer, because each knows only its own ids.
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn list_transactions(&self) -> Result<Vec<TransactionListing>> {
        let ask = |peer: Peer| async move {
            let response = peer.read(&ListTransactionsRequest::default()).await?;
            Ok(response.error_code.check().map(|()| response.transaction_states))
        };
        let found = self.ask_every_broker("listing transactions", ask).await?;
        // While an id moves, two brokers may list it.
        let found = found.into_iter().map(|it| (it.transactional_id.clone(), it));
        let listings = BTreeMap::from_iter(found).into_values().map(|it| TransactionListing {
            transactional_id: it.transactional_id,
            producer_id: it.producer_id,
            state: TransactionState::named(&it.transaction_state),
        });
        Ok(listings.collect())
    }

    /// The producer and the latest transaction of each `transactional.id`.
    ///
    /// # Errors
    ///
    /// For each id: [`TRANSACTIONAL_ID_NOT_FOUND`](crate::ErrorCode::TRANSACTIONAL_ID_NOT_FOUND).
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn describe_transactions(
        &self,
        transactional_ids: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Outcomes<String, TransactionDescription> {
        let items = aim(owned(transactional_ids), |id: &String| coordinator(id));
        let ask = |peer, ids| async move { describe(&peer, ids).await };
        self.dispatch(Access::Read, "describing transactional id", items, ask).await
    }

    /// Aborts the open transaction of a `transactional.id` in all its partitions, by fencing the
    /// producer, and waits until that is done. The producer ends with
    /// [`ErrorKind::Fenced`](crate::ErrorKind), also if it had none open. A transaction whose
    /// commit has reached the coordinator still commits. A producer that claims the id while the
    /// call runs may be fenced as well.
    ///
    /// # Errors
    ///
    /// [`TRANSACTIONAL_ID_NOT_FOUND`](crate::ErrorCode::TRANSACTIONAL_ID_NOT_FOUND). Before Kafka
    /// 3.0, an unknown id is a success.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the producer may or may not be fenced.
    pub async fn fence_producer(&self, transactional_id: &str) -> Result<()> {
        let (id, target) = (transactional_id.to_owned(), coordinator(transactional_id));
        let ask = |peer| fence(peer, transactional_id);
        self.dispatch_one(Access::Change, "fencing the producer of", id, target, ask).await
    }
}

fn coordinator(transactional_id: &str) -> Result<Target> {
    match transactional_id {
        "" => Err(Error::config("a transactional id cannot be empty")),
        _ => Ok(Target::TransactionCoordinator(transactional_id.into())),
    }
}

async fn describe(
    peer: &Peer,
    transactional_ids: Vec<String>,
) -> Result<Answers<String, TransactionDescription>> {
    let response = peer.read(&DescribeTransactionsRequest { transactional_ids }).await?;
    let results = response.transaction_states.into_iter().map(|it| {
        let description = it.error_code.check().map(|()| TransactionDescription::from_wire(&it));
        (it.transactional_id, description)
    });
    Ok(results.collect())
}

/// Claims the id as a new producer would. The answer is CONCURRENT_TRANSACTIONS during the abort.
async fn fence(peer: Peer, transactional_id: &str) -> Result<()> {
    // A claim creates an id that does not exist, so a slip would pass for a success.
    if peer.offers::<DescribeTransactionsRequest>() {
        Outcomes(describe(&peer, vec![transactional_id.into()]).await?).into_only()?;
    }
    let request = InitProducerIdRequest {
        transactional_id: Some(transactional_id.into()),
        // The coordinator also takes this as the limit for its own write.
        transaction_timeout_ms: peer.wait_ms(),
        ..Default::default()
    };
    peer.change(&request).await?.error_code.check()
}
