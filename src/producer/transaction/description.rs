//! What a coordinator remembers of a `transactional.id`: its producer, and its latest transaction.

use super::token::Identity;
use crate::batch::Sequence;
use crate::cluster::Coordinator;
use crate::cluster::rpc::Endpoint;
use crate::error::{Error, Result};
use crate::wire::messages::{DescribeTransactionsRequest, TransactionState};

pub(super) struct Description(TransactionState);

impl Description {
    /// `None` if the coordinator will not say, as none does before Kafka 3.0. An error is retriable.
    pub(super) async fn ask(coordinator: &mut Coordinator, id: &str) -> Result<Option<Self>> {
        let request = DescribeTransactionsRequest { transactional_ids: vec![id.into()] };
        let answer = async {
            let mut response = coordinator.call(&request).await.map_err(|it| it.error)?;
            let Some(state) = response.transaction_states.pop() else { return Ok(None) };
            coordinator.check(state.error_code)?;
            Ok(Some(Self(state)))
        };
        answer.await.or_else(|it: Error| if it.is_retriable() { Err(it) } else { Ok(None) })
    }

    /// Whether the latest transaction's markers are still being written.
    pub(super) fn is_ending(&self) -> bool {
        self.0.transaction_state.starts_with("Prepare")
    }

    /// The next epoch alone proves nothing: a timeout, or a request whose answer was lost, raises it
    /// too. But only a successor can write under it.
    pub(super) fn shows_successor_of(&self, producer: Sequence) -> bool {
        let has_written = self.0.transaction_state == "Ongoing" || self.decision() == Some(true);
        self.epochs_since(producer).is_some_and(|count| count > 1 || (count == 1 && has_written))
    }

    /// Whether that transaction was committed, if it is the latest and has been decided. Under
    /// version 2, the decision has raised the epoch.
    pub(super) fn outcome_of(&self, transaction: &Identity) -> Option<bool> {
        let is_latest = self.epochs_since(transaction.producer) == Some(transaction.is_v2.into());
        self.decision().filter(|_| is_latest)
    }

    fn decision(&self) -> Option<bool> {
        match self.0.transaction_state.as_str() {
            "PrepareCommit" | "CompleteCommit" => Some(true),
            "PrepareAbort" | "CompleteAbort" => Some(false),
            _ => None,
        }
    }

    fn epochs_since(&self, producer: Sequence) -> Option<i32> {
        let count = i32::from(self.0.producer_epoch) - i32::from(producer.producer_epoch);
        (self.0.producer_id == producer.producer_id).then_some(count)
    }
}
