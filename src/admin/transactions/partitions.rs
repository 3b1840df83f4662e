//! Transactions as a partition sees them: its producers.

use crate::admin::dispatch::{Answers, aim};
use crate::admin::routing::{Access, Peer, Target};
use crate::admin::{Admin, Outcomes};
use crate::error::{Error, Result};
use crate::types::{TopicPartition, by_topic};
use crate::wire::messages::{ActiveProducer, DescribeProducersRequest, TopicPartitionIndexes};

/// An idempotent or transactional producer, as a partition's leader remembers it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProducerDescription {
    /// Its number in the cluster.
    pub producer_id: i64,
    /// Its epoch in this partition.
    pub producer_epoch: i16,
    /// The sequence number of its last record in that epoch.
    pub last_sequence: Option<i32>,
    /// The timestamp of its last write, in milliseconds since the Unix epoch.
    pub last_timestamp: Option<i64>,
    /// The epoch of the coordinator that last ended a transaction of its here.
    pub coordinator_epoch: Option<i32>,
    /// The first offset of its open transaction, at which `read_committed` consumers wait.
    pub transaction_start_offset: Option<i64>,
}

impl ProducerDescription {
    fn from_wire(found: &ActiveProducer) -> Result<Self> {
        let out_of_range = |_| Error::protocol("a producer's epoch is out of range");
        Ok(Self {
            producer_id: found.producer_id,
            producer_epoch: found.producer_epoch.try_into().map_err(out_of_range)?,
            last_sequence: Some(found.last_sequence).filter(|it| *it >= 0),
            last_timestamp: Some(found.last_timestamp).filter(|it| *it >= 0),
            coordinator_epoch: Some(found.coordinator_epoch).filter(|it| *it >= 0),
            transaction_start_offset: Some(found.current_txn_start_offset).filter(|it| *it >= 0),
        })
    }
}

impl Admin {
    /// The producers that each partition remembers, sorted by id.
    ///
    /// # Errors
    ///
    /// For each partition: [`ErrorKind::UnknownTopic`](crate::ErrorKind) if it does not exist.
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn describe_producers(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Outcomes<TopicPartition, Vec<ProducerDescription>> {
        let ask = |peer, partitions: Vec<_>| async move { describe(&peer, &partitions).await };
        let items = aim(partitions, Target::leader);
        self.dispatch(Access::Read, "describing the producers of", items, ask).await
    }
}

pub(super) fn to_wire(partitions: &[TopicPartition]) -> Vec<TopicPartitionIndexes> {
    let topic = |(name, partition_indexes): (&str, _)| TopicPartitionIndexes {
        name: name.into(),
        partition_indexes,
    };
    by_topic(partitions.iter().map(|it| (it, it.partition()))).map(topic).collect()
}

pub(super) async fn describe(
    peer: &Peer,
    partitions: &[TopicPartition],
) -> Result<Answers<TopicPartition, Vec<ProducerDescription>>> {
    let mut answers = Answers::new();
    for topic in peer.read(&DescribeProducersRequest { topics: to_wire(partitions) }).await?.topics
    {
        for mut it in topic.partitions {
            it.active_producers.sort_by_key(|producer| producer.producer_id);
            let producers = it.active_producers.iter().map(ProducerDescription::from_wire);
            let checked = it.error_code.check_with(it.error_message.as_deref());
            let partition = TopicPartition::new(&topic.name, it.partition_index);
            answers.insert(partition, checked.and_then(|()| producers.collect()));
        }
    }
    Ok(answers)
}
