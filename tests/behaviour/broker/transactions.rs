//! The transaction coordinator, and what leaders and groups make of its decisions.

use bytes::Bytes;
use support::ResponseError::{self, *};
use support::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use support::messages::fetch_request::{FetchPartition, FetchTopic};
use support::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use support::messages::offset_fetch_request::OffsetFetchRequestTopic;
use support::messages::produce_request::{PartitionProduceData, TopicProduceData};
use support::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use support::messages::*;
use support::{Batch, eventually, eventually_some, unique};

use super::logs::{now, transactional_batch};
use super::{Group, Outcome, name, outcome, text};

const LEADER: i32 = 1;
const READ_COMMITTED: i8 = 1;
/// The versions of Produce and of EndTxn under each protocol.
const V1: (i16, i16) = (11, 4);
const V2: (i16, i16) = (12, 5);

/// Asks again while a coordinator loads or writes markers.
async fn settled<T>(ask: impl AsyncFn() -> Outcome<T>) -> Outcome<T> {
    eventually_some("a settled answer", async || match ask().await {
        Err(ConcurrentTransactions | CoordinatorLoadInProgress | CoordinatorNotAvailable) => None,
        Err(NotCoordinator | NotEnoughReplicas) => None,
        answer => Some(answer),
    })
    .await
}

/// A broker verifies all waiting writes together, and words each refusal for the version of the first
/// among them, which may be another test's.
async fn fails_verification<T>(refusal: ResponseError, write: impl AsyncFn() -> Outcome<T>) {
    eventually("the refusal that its own version gets", async || {
        let error = write().await.err();
        assert!(matches!(error, Some(TransactionAbortable | InvalidTxnState)), "{error:?}");
        error == Some(refusal)
    })
    .await;
}

/// A transactional id whose producer has epoch 0, a topic of one partition, and a group.
struct Writer {
    group: Group,
    topic: String,
    id: TransactionalId,
    coordinator: i32,
    producer: ProducerId,
}

impl Writer {
    async fn new() -> Self {
        let (group, id) = (Group::new().await, TransactionalId(text(&unique("writer"))));
        let topic = group.kafka.new_topic().replicas(&[&[LEADER]]).create().await;
        let find = FindCoordinatorRequest::default().with_key_type(1).with_key(id.0.clone());
        let found = settled(async || {
            let found = group.kafka.call(LEADER, 3, &find).await;
            outcome(found.error_code).map(|()| found.node_id.0)
        });
        let coordinator = found.await.unwrap();
        let mut writer = Self { group, topic, id, coordinator, producer: ProducerId(-1) };
        writer.producer = writer.init_with(None, 60_000).await.unwrap().producer_id;
        writer
    }

    async fn init_with(&self, epoch: Option<i16>, timeout: i32) -> Outcome<InitProducerIdResponse> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.id.clone()))
            .with_transaction_timeout_ms(timeout)
            .with_producer_id(epoch.map_or(ProducerId(-1), |_| self.producer))
            .with_producer_epoch(epoch.unwrap_or(-1));
        settled(async || {
            let response = self.group.kafka.call(self.coordinator, 4, &request).await;
            outcome(response.error_code).map(|()| response)
        })
        .await
    }

    async fn init(&self, epoch: Option<i16>) -> Outcome<i16> {
        Ok(self.init_with(epoch, 60_000).await?.producer_epoch)
    }

    async fn enlist(&self, epoch: i16) -> Outcome {
        let topic = AddPartitionsToTxnTopic::default()
            .with_name(name(&self.topic))
            .with_partitions(vec![0]);
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(self.producer)
            .with_v3_and_below_producer_epoch(epoch)
            .with_v3_and_below_topics(vec![topic]);
        settled(async || {
            let response = self.group.kafka.call(self.coordinator, 3, &request).await;
            let topic = &response.results_by_topic_v3_and_below[0];
            outcome(topic.results_by_partition[0].partition_error_code)
        })
        .await
    }

    async fn write(&self, (version, _): (i16, i16), epoch: i16, sequence: i32) -> Outcome<i64> {
        let batch = Bytes::from(transactional_batch((self.producer.0, epoch, sequence), now()));
        let topic = TopicProduceData::default()
            .with_name(name(&self.topic))
            .with_partition_data(vec![PartitionProduceData::default().with_records(Some(batch))]);
        let request = ProduceRequest::default()
            .with_transactional_id(Some(self.id.clone()))
            .with_acks(-1)
            .with_timeout_ms(15_000)
            .with_topic_data(vec![topic]);
        settled(async || {
            let response = self.group.kafka.call(LEADER, version, &request).await;
            let result = &response.responses[0].partition_responses[0];
            outcome(result.error_code).map(|()| result.base_offset)
        })
        .await
    }

    /// Returns the next epoch, or -1 under the first protocol.
    async fn end(&self, (_, version): (i16, i16), epoch: i16, commit: bool) -> Outcome<i16> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer)
            .with_producer_epoch(epoch)
            .with_committed(commit);
        settled(async || {
            let response = self.group.kafka.call(self.coordinator, version, &request).await;
            outcome(response.error_code).map(|()| response.producer_epoch)
        })
        .await
    }

    async fn stable_end(&self) -> i64 {
        let latest = ListOffsetsPartition::default().with_timestamp(-1);
        let topic =
            ListOffsetsTopic::default().with_name(name(&self.topic)).with_partitions(vec![latest]);
        let request = ListOffsetsRequest::default()
            .with_replica_id(BrokerId(-1))
            .with_isolation_level(READ_COMMITTED)
            .with_topics(vec![topic]);
        self.group.kafka.call(LEADER, 7, &request).await.topics[0].partitions[0].offset
    }

    /// The offsets of the batches that are sent, and the first offsets of aborted transactions.
    async fn read(&self, offset: i64) -> (Vec<i64>, Vec<i64>) {
        let wanted =
            FetchPartition::default().with_fetch_offset(offset).with_partition_max_bytes(10_000);
        let topic =
            FetchTopic::default().with_topic(name(&self.topic)).with_partitions(vec![wanted]);
        let request =
            FetchRequest::default().with_isolation_level(READ_COMMITTED).with_topics(vec![topic]);
        let data = &self.group.kafka.call(LEADER, 12, &request).await.responses[0].partitions[0];
        let batches = Batch::parse_all(data.records.as_ref().unwrap());
        let aborted = data.aborted_transactions.iter().flatten().map(|it| it.first_offset);
        (batches.iter().map(|batch| batch.base_offset).collect(), aborted.collect())
    }

    async fn send_offset(&self, version: i16, epoch: i16, generation: i32, offset: i64) -> Outcome {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(name(&self.group.topic))
            .with_partitions(vec![partition]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id.clone())
            .with_group_id(self.group.id.clone())
            .with_producer_id(self.producer)
            .with_producer_epoch(epoch)
            .with_generation_id(generation)
            .with_topics(vec![topic]);
        settled(async || {
            let response = self.group.kafka.call(self.group.coordinator, version, &request).await;
            outcome(response.topics[0].partitions[0].error_code)
        })
        .await
    }

    async fn offset(&self, require_stable: bool) -> Outcome<i64> {
        let topic = OffsetFetchRequestTopic::default()
            .with_name(name(&self.group.topic))
            .with_partition_indexes(vec![0]);
        let request = OffsetFetchRequest::default()
            .with_group_id(self.group.id.clone())
            .with_topics(Some(vec![topic]))
            .with_require_stable(require_stable);
        let response = self.group.kafka.call(self.group.coordinator, 7, &request).await;
        let found = &response.topics[0].partitions[0];
        outcome(found.error_code).map(|()| found.committed_offset)
    }
}

#[tokio::test]
async fn an_epoch_is_raised_once_for_each_request_and_never_for_a_fenced_producer() {
    let writer = Writer::new().await;
    assert_eq!(writer.init(Some(0)).await, Ok(1));
    assert_eq!(writer.init(Some(0)).await, Ok(1));
    assert_eq!(writer.write(V2, 1, 0).await, Ok(0));

    assert_eq!(writer.init(None).await, Ok(3));
    assert_eq!(writer.read(0).await, (vec![0, 1], vec![0]));
    assert_eq!(writer.init(Some(1)).await, Err(ProducerFenced));
    assert_eq!(writer.enlist(1).await, Err(ProducerFenced));
    assert_eq!(writer.write(V2, 1, 1).await, Err(InvalidProducerEpoch));
    assert_eq!(writer.end(V2, 1, false).await, Err(ProducerFenced));
    assert_eq!(writer.init_with(None, 900_001).await.err(), Some(InvalidTransactionTimeout));
}

#[tokio::test]
async fn under_the_first_protocol_partitions_are_enlisted_and_sequences_go_on() {
    let writer = Writer::new().await;
    assert_eq!(writer.end(V1, 0, false).await, Err(InvalidTxnState));
    fails_verification(TransactionAbortable, async || writer.write(V1, 0, 0).await).await;
    fails_verification(InvalidTxnState, async || writer.write((10, 3), 0, 0).await).await;
    for (sequence, commit) in [(0, true), (1, false)] {
        writer.enlist(0).await.unwrap();
        assert_eq!(writer.write(V1, 0, sequence).await, Ok(i64::from(sequence) * 2));
        assert_eq!(writer.end(V1, 0, commit).await, Ok(-1));
        assert_eq!(writer.end(V1, 0, commit).await, Ok(-1));
        assert_eq!(writer.end(V1, 0, !commit).await, Err(InvalidTxnState));
    }
}

#[tokio::test]
async fn under_the_second_protocol_each_transaction_has_its_own_epoch() {
    let writer = Writer::new().await;
    assert_eq!(writer.end(V2, 0, true).await, Err(InvalidTxnState));
    assert_eq!(writer.end(V2, 0, false).await, Ok(1));
    for (epoch, commit) in [(1, true), (2, false)] {
        assert_eq!(writer.write(V2, epoch, 1).await, Err(OutOfOrderSequenceNumber));
        writer.write(V2, epoch, 0).await.unwrap();
        assert_eq!(writer.end(V2, epoch, commit).await, Ok(epoch + 1));
        assert_eq!(writer.end(V2, epoch, commit).await, Ok(epoch + 1));
        assert_eq!(writer.end(V2, epoch, !commit).await, Err(InvalidTxnState));
        assert_eq!(writer.write(V2, epoch, 1).await, Err(InvalidProducerEpoch));
    }
}

#[tokio::test]
async fn committed_reads_stop_at_an_open_transaction_and_name_the_aborted_ones() {
    let writer = Writer::new().await;
    for (epoch, commit) in [(0, false), (1, true), (2, false)] {
        writer.write(V2, epoch, 0).await.unwrap();
        writer.end(V2, epoch, commit).await.unwrap();
    }
    assert_eq!(writer.write(V2, 3, 0).await, Ok(6));
    assert_eq!(writer.stable_end().await, 6);
    assert_eq!(writer.read(1).await, (vec![1, 2, 3, 4, 5], vec![0, 4]));
    assert_eq!(writer.read(2).await, (vec![2, 3, 4, 5], vec![4]));
    assert_eq!(writer.read(6).await, (vec![], vec![]));
    writer.end(V2, 3, true).await.unwrap();
    eventually("the marker", async || writer.stable_end().await == 8).await;
}

#[tokio::test]
async fn offsets_are_unstable_until_their_transaction_ends() {
    let writer = Writer::new().await;
    fails_verification(TransactionAbortable, async || writer.send_offset(4, 0, -1, 1).await).await;
    assert_eq!(writer.send_offset(5, 0, 3, 1).await, Err(IllegalGeneration));
    for (epoch, commit, before, after) in [(0, true, -1, 10), (1, false, 10, 10), (2, true, 10, 12)]
    {
        writer.send_offset(5, epoch, -1, 10 + i64::from(epoch)).await.unwrap();
        assert_eq!(writer.offset(true).await, Err(UnstableOffsetCommit));
        assert_eq!(writer.offset(false).await, Ok(before));
        writer.end(V2, epoch, commit).await.unwrap();
        eventually("the marker", async || writer.offset(true).await == Ok(after)).await;
    }
    assert_eq!(writer.send_offset(5, 0, -1, 1).await, Err(InvalidProducerEpoch));

    // Of two commits the later counts, even if the earlier one's transaction ends last.
    writer.send_offset(5, 3, -1, 13).await.unwrap();
    writer.group.commit(&text(""), -1, 0).await.unwrap();
    writer.end(V2, 3, true).await.unwrap();
    eventually("the marker", async || writer.offset(true).await == Ok(0)).await;
}
