//! Java's transactions, as klamm and Apache's tool see and end them.

use std::time::{Duration, SystemTime};

use bytes::BytesMut;
use kafka_protocol::records::{
    Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
};
use klamm::admin::{TransactionDescription, TransactionState};
use klamm::{ErrorCode, TopicPartition};
use support::messages::produce_request::{PartitionProduceData, TopicProduceData};
use support::messages::{ProduceRequest, WriteTxnMarkersRequest};
use support::{JavaProducer, Proxy, RealKafka, StrBytes, TestRecord, eventually, unique};

use super::{app, assert_refused, assert_shows, only, tool};

const TOOL: &str = "TransactionsCommand";

async fn transactor(kafka: &RealKafka, id: &str) -> JavaProducer {
    let settings = [("transactional.id", id), ("transaction.timeout.ms", "240000")];
    kafka.java().with(&settings).producer().await
}

/// The offsets that Java reads under `read_committed`.
async fn committed(kafka: &RealKafka, topic: &str) -> Vec<i64> {
    let records = kafka.java().with(&[("isolation.level", "read_committed")]).read(topic).await;
    records.iter().map(|it| it.offset).collect()
}

#[tokio::test]
async fn an_open_transaction_is_found_and_aborted_as_a_whole() {
    let kafka = RealKafka::shared().await;
    let (topic, id) = (kafka.topic(1).await, unique("transactor"));
    let admin = kafka.client().build().unwrap().admin();
    let partition = TopicPartition::new(&topic, 0);
    let describe = async || only(admin.describe_transactions([&id]).await);
    assert_refused(describe().await, ErrorCode::TRANSACTIONAL_ID_NOT_FOUND);
    let java = transactor(&kafka, &id).await;
    java.begin().await;
    java.send(&topic, &[TestRecord::new("a"), TestRecord::new("b")]).await;

    let open = describe().await.unwrap();
    assert_eq!((open.state, open.timeout), (TransactionState::Ongoing, Duration::from_secs(240)));
    assert_eq!(open.partitions, std::slice::from_ref(&partition));
    let (producer, epoch, start) =
        (open.producer_id, open.producer_epoch, open.start_time.unwrap());
    let printed = tool(&kafka, TOOL, &format!("describe --transactional-id {id}")).await;
    assert_shows(&printed, &format!("{id} {producer} {epoch} Ongoing 240000 {start} "));
    let listings = admin.list_transactions().await.unwrap();
    let listed = listings.iter().find(|it| it.transactional_id == id).unwrap();
    assert_eq!((listed.producer_id, listed.state), (producer, TransactionState::Ongoing));
    let seen = only(admin.describe_producers([partition.clone()]).await).unwrap().remove(0);
    assert_eq!((seen.producer_id, seen.producer_epoch), (producer, epoch));
    assert_eq!((seen.last_sequence, seen.transaction_start_offset), (Some(1), Some(0)));

    let in_part = admin.abort_hanging_transaction(&partition, 0).await;
    assert_shows(&assert_refused(in_part, ErrorCode::INVALID_TXN_STATE).to_string(), &id);
    admin.fence_producer(&id).await.unwrap();
    let after = describe().await.unwrap();
    assert!(after.producer_epoch > epoch && after.partitions.is_empty(), "{after:?}");
    kafka.java().produce(&topic, &[TestRecord::new("c")]).await;
    eventually("only the later record", async || committed(&kafka, &topic).await == [3]).await;
}

/// Writes a transactional record of which the coordinator is not told, as a delayed request would.
async fn write_stray(kafka: &RealKafka, topic: &str, id: &str, by: &TransactionDescription) -> i64 {
    let long_ago = SystemTime::UNIX_EPOCH.elapsed().unwrap() - Duration::from_secs(1800);
    let record = Record {
        transactional: true,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: by.producer_id,
        producer_epoch: by.producer_epoch,
        timestamp_type: TimestampType::Creation,
        offset: 0,
        sequence: 0,
        timestamp: long_ago.as_millis() as i64,
        key: None,
        value: Some("stray".into()),
        headers: Default::default(),
    };
    let (mut batch, options) =
        (BytesMut::new(), RecordEncodeOptions { version: 2, compression: Compression::None });
    RecordBatchEncoder::encode(&mut batch, [&record], &options).unwrap();
    let data = TopicProduceData::default()
        .with_name(StrBytes::from(topic.to_owned()).into())
        .with_partition_data(vec![
            PartitionProduceData::default().with_records(Some(batch.into())),
        ]);
    let request = ProduceRequest::default()
        .with_transactional_id(Some(StrBytes::from(id.to_owned()).into()))
        .with_acks(-1)
        .with_timeout_ms(30_000)
        .with_topic_data(vec![data]);
    let response = kafka.call(1, 9, &request).await;
    assert_eq!(response.responses[0].partition_responses[0].error_code, 0);
    record.timestamp
}

/// Needs a broker that does not verify transactions, and denies `app` all on the cluster.
pub(super) async fn a_hanging_transaction_is_aborted(kafka: &RealKafka) {
    let (topic, id, proxy) = (kafka.topic(1).await, unique("transactor"), Proxy::new());
    let admin = kafka.client_through(&proxy).build().unwrap().admin();
    let partition = TopicPartition::new(&topic, 0);
    let _java = transactor(kafka, &id).await;
    let idle = only(admin.describe_transactions([&id]).await).unwrap();
    assert_eq!((idle.state, idle.start_time), (TransactionState::Empty, None));
    kafka.java().produce(&topic, &[TestRecord::new("before")]).await;
    let written = write_stray(kafka, &topic, &id, &idle).await;
    kafka.java().produce(&topic, &[TestRecord::new("after")]).await;
    assert_eq!(committed(kafka, &topic).await, [0]);

    let producers = only(admin.describe_producers([partition.clone()]).await).unwrap();
    let stray = producers.iter().find(|it| it.producer_id == idle.producer_id).unwrap();
    assert_eq!((stray.transaction_start_offset, stray.last_timestamp), (Some(1), Some(written)));
    let printed = tool(kafka, TOOL, &format!("find-hanging --topic {topic}")).await;
    let (producer, epoch) = (stray.producer_id, stray.producer_epoch);
    assert_shows(&printed, &format!("{topic} 0 {producer} {epoch} -1 1 {written} "));

    let abort = async |offset| admin.abort_hanging_transaction(&partition, offset).await;
    assert_refused(abort(2).await, ErrorCode::RESOURCE_NOT_FOUND);
    // The marker would also abort whatever the producer wrote just before it arrived.
    let unfenced = assert_refused(abort(1).await, ErrorCode::INVALID_TXN_STATE);
    assert_shows(&unfenced.to_string(), &id);
    admin.fence_producer(&id).await.unwrap();
    let denied = app(kafka).abort_hanging_transaction(&partition, 1).await;
    assert_refused(denied, ErrorCode::CLUSTER_AUTHORIZATION_FAILED);
    let lost = proxy.on::<WriteTxnMarkersRequest>().once().lose_reply();
    abort(1).await.unwrap();
    assert_eq!((lost.count(), proxy.requests::<WriteTxnMarkersRequest>().len()), (1, 1));
    assert_eq!(committed(kafka, &topic).await, [0, 2]);
    assert_refused(abort(1).await, ErrorCode::RESOURCE_NOT_FOUND);

    let (topic, mut forgotten) = (kafka.topic(1).await, idle);
    forgotten.producer_id = 1 << 40;
    write_stray(kafka, &topic, &id, &forgotten).await;
    kafka.java().produce(&topic, &[TestRecord::new("after")]).await;
    admin.abort_hanging_transaction(&TopicPartition::new(&topic, 0), 0).await.unwrap();
    assert_eq!(committed(kafka, &topic).await, [1]);
}
