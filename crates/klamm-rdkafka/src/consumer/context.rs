//! A consumer's callbacks.

use std::time::Duration;

use super::{BaseConsumer, Consumer, RebalanceProtocol};
use crate::client::ClientContext;
use crate::error::{KafkaError, KafkaResult};
use crate::topic_partition_list::TopicPartitionList;
use crate::types::RDKafkaRespErr;
use crate::util::Timeout;

/// A change of a member's partitions.
#[derive(Clone, Debug)]
pub enum Rebalance<'a> {
    /// It gets these.
    Assign(&'a TopicPartitionList),
    /// It gives these up, or has [lost](Consumer::assignment_lost) them.
    Revoke(&'a TopicPartitionList),
    /// The rebalance has failed.
    Error(KafkaError),
}

/// A consumer's callbacks. They run on the thread that polls its main queue.
pub trait ConsumerContext: ClientContext + Sized {
    /// Carries out a rebalance, between [`pre_rebalance`](Self::pre_rebalance) and
    /// [`post_rebalance`](Self::post_rebalance). One of your own must assign or unassign, or the consumer
    /// gets no further record.
    fn rebalance(
        &self,
        base_consumer: &BaseConsumer<Self>,
        err: RDKafkaRespErr,
        tpl: &mut TopicPartitionList,
    ) {
        let change = match err {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => Rebalance::Assign(tpl),
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__REVOKE_PARTITIONS => Rebalance::Revoke(tpl),
            other => Rebalance::Error(KafkaError::Rebalance(other.into())),
        };
        self.pre_rebalance(base_consumer, &change);
        let outcome = match (&change, base_consumer.rebalance_protocol()) {
            (Rebalance::Assign(added), RebalanceProtocol::Cooperative) => {
                base_consumer.incremental_assign(added)
            }
            (Rebalance::Assign(all), _) => base_consumer.assign(all),
            (_, RebalanceProtocol::Cooperative) => base_consumer.incremental_unassign(tpl),
            _ => base_consumer.unassign(),
        };
        _ = outcome.inspect_err(|error| log::error!("in a rebalance: {error}"));
        self.post_rebalance(base_consumer, &change);
    }

    /// Runs before the assignment changes. Partitions that are being revoked can still be committed.
    fn pre_rebalance(&self, _base_consumer: &BaseConsumer<Self>, _rebalance: &Rebalance<'_>) {}

    /// Runs after it has changed.
    fn post_rebalance(&self, _base_consumer: &BaseConsumer<Self>, _rebalance: &Rebalance<'_>) {}

    /// Runs after each automatic commit.
    fn commit_callback(&self, _result: KafkaResult<()>, _offsets: &TopicPartitionList) {}

    /// Has no effect: callbacks run as soon as they are due.
    fn main_queue_min_poll_interval(&self) -> Timeout {
        Duration::from_secs(1).into()
    }
}

/// Has the default of every callback.
#[derive(Clone, Debug, Default)]
pub struct DefaultConsumerContext;

impl ClientContext for DefaultConsumerContext {}

impl ConsumerContext for DefaultConsumerContext {}
