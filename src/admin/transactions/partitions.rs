//! Transactions as a partition sees them: its producers, and aborting one that hangs.

use crate::admin::dispatch::{Answers, aim};
use crate::admin::outcomes::is_echo;
use crate::admin::routing::{Access, Peer, Place, Target};
use crate::admin::{Admin, Outcomes};
use crate::engine::with_retries;
use crate::error::{Error, ErrorCode, Result};
use crate::types::{TopicPartition, by_topic};
use crate::wire::messages::{
    ActiveProducer, DescribeProducersRequest, TopicPartitionIndexes, WritableTxnMarker,
    WriteTxnMarkersRequest,
};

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

    /// Aborts, in one partition, a transaction that no coordinator will ever end.
    /// [`describe_producers`](Self::describe_producers) tells its `start_offset`. If an answer is
    /// lost and the retry finds it ended, that is a success.
    ///
    /// A transaction that a coordinator knows could still commit, and would then lack these
    /// records. It is refused: abort it with [`fence_producer`](Self::fence_producer). That check
    /// sees only the transactional ids that this client may describe.
    ///
    /// # Errors
    ///
    /// [`ErrorCode::RESOURCE_NOT_FOUND`] if no open transaction begins at that offset, or
    /// [`ErrorCode::INVALID_TXN_STATE`] if it does not hang.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the transaction may or may not be aborted.
    pub async fn abort_hanging_transaction(
        &self,
        partition: &TopicPartition,
        start_offset: i64,
    ) -> Result<()> {
        let (item, leader) = (|| partition.clone(), || Target::leader(partition));
        let find = |peer| async move { owner(&peer, partition, start_offset).await };
        let doing = "finding the transaction in";
        let producer = &self.dispatch_one(Access::Read, doing, item(), leader(), find).await?;
        self.check_that_it_hangs(partition, producer.producer_id).await?;

        let abort = |peer| async move {
            // The check holds only for a transaction that was the same before it and after it.
            if owner(&peer, partition, start_offset).await? != *producer {
                return Err(does_not_hang("its producer is still writing"));
            }
            write_abort_marker(&peer, partition, producer).await
        };
        let doing = "aborting the transaction in";
        let outcome = self.dispatch_one(Access::Change, doing, item(), leader(), abort).await;
        if is_echo(&outcome, ErrorCode::RESOURCE_NOT_FOUND) { Ok(()) } else { outcome }
    }

    async fn check_that_it_hangs(&self, partition: &TopicPartition, producer: i64) -> Result<()> {
        let attempt = || async { check_coordinators(self.reader(Place::Anywhere).await?).await };
        with_retries(&self.settings, "finding the transaction coordinators", attempt).await?;
        let listings = self.transactions_of(vec![producer]).await?;
        let ids = listings.into_iter().map(|it| it.transactional_id);
        for (id, transaction) in self.describe_transactions(ids).await.into_result()? {
            if transaction.partitions.contains(partition) {
                let error = does_not_hang(&format!("it belongs to transactional id {id}"))
                    .context(format_args!("the transaction in {partition} does not hang"))
                    .hint("fence its producer to abort it");
                return Err(error.with_partition(partition));
            }
        }
        Ok(())
    }
}

/// No broker lists the transactions whose part of the coordinators' log has no leader.
async fn check_coordinators(peer: Peer) -> Result<()> {
    const LOG: &str = "__transaction_state";
    let metadata = peer.metadata(Some(vec![LOG.into()])).await?;
    let mut partitions = metadata.topic(LOG).into_iter().flat_map(|it| &it.partitions);
    match partitions.all(|it| it.leader.is_some()) {
        true => Ok(()),
        false => Err(Error::broker(ErrorCode::COORDINATOR_NOT_AVAILABLE, None)),
    }
}

fn does_not_hang(reason: &str) -> Error {
    Error::broker(ErrorCode::INVALID_TXN_STATE, Some(reason))
}

fn to_wire(partitions: &[TopicPartition]) -> Vec<TopicPartitionIndexes> {
    let topic = |(name, partition_indexes): (&str, _)| TopicPartitionIndexes {
        name: name.into(),
        partition_indexes,
    };
    by_topic(partitions.iter().map(|it| (it, it.partition()))).map(topic).collect()
}

async fn describe(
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

/// The producer whose open transaction begins at `start_offset`.
async fn owner(
    peer: &Peer,
    partition: &TopicPartition,
    start_offset: i64,
) -> Result<ProducerDescription> {
    let producers = Outcomes(describe(peer, std::slice::from_ref(partition)).await?).into_only()?;
    let mut producers = producers.into_iter();
    producers.find(|it| it.transaction_start_offset == Some(start_offset)).ok_or_else(|| {
        let explanation = format!("no open transaction begins at offset {start_offset}");
        Error::broker(ErrorCode::RESOURCE_NOT_FOUND, Some(&explanation))
    })
}

async fn write_abort_marker(
    peer: &Peer,
    partition: &TopicPartition,
    producer: &ProducerDescription,
) -> Result<()> {
    let marker = WritableTxnMarker {
        producer_id: producer.producer_id,
        producer_epoch: producer.producer_epoch,
        transaction_result: false,
        topics: to_wire(std::slice::from_ref(partition)),
        // A higher epoch than the partition has seen could fence the real coordinator.
        coordinator_epoch: producer.coordinator_epoch.unwrap_or(0),
    };
    let response = peer.change(&WriteTxnMarkersRequest { markers: vec![marker] }).await?;
    let topics = response.markers.into_iter().flat_map(|it| it.topics);
    topics.flat_map(|it| it.partitions).next().ok_or_else(Error::left_out)?.error_code.check()
}
