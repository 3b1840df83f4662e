//! What needs no real broker. `proof/` holds the crate against rdkafka itself.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use klamm_rdkafka::consumer::{BaseConsumer, Consumer, StreamConsumer};
use klamm_rdkafka::error::{KafkaError, RDKafkaErrorCode};
use klamm_rdkafka::mocking::MockCluster;
use klamm_rdkafka::producer::{
    BaseProducer, BaseRecord, DefaultProducerContext, FutureProducer, FutureRecord, Producer,
};
use klamm_rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use klamm_rdkafka::{ClientConfig, Message, Offset};

const PATIENCE: Duration = Duration::from_secs(60);

fn cluster(partitions: i32) -> (MockCluster<'static, DefaultProducerContext>, ClientConfig) {
    let (cluster, mut config) = (MockCluster::new(2).unwrap(), ClientConfig::new());
    cluster.create_topic("t", partitions, 1).unwrap();
    config.set("bootstrap.servers", cluster.bootstrap_servers());
    config.set("group.id", "g").set("auto.offset.reset", "earliest");
    (cluster, config)
}

fn fill(config: &ClientConfig, partition: i32, records: usize, size: usize) {
    let (producer, payload): (BaseProducer, _) = (config.create().unwrap(), vec![0; size]);
    for _ in 0..records {
        producer.send(BaseRecord::<(), _>::to("t").partition(partition).payload(&payload)).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}

#[test]
fn keys_go_to_crc_32s_partitions_without_a_runtime() {
    let (_cluster, config) = cluster(1000);
    let producer: FutureProducer = config.create().unwrap();
    let delivery = producer.send_result(FutureRecord::<_, ()>::to("t").key("123456789")).unwrap();
    // The check value of CRC-32.
    assert_eq!(block_on(delivery).unwrap().unwrap().partition as u32, 0xcbf4_3926 % 1000);
}

#[tokio::test]
async fn a_failed_record_comes_back_whole() {
    let (cluster, config) = cluster(1);
    cluster.request_errors(
        RDKafkaApiKey::Produce,
        &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED],
    );
    let producer: FutureProducer = config.create().unwrap();
    let (error, message) =
        producer.send(FutureRecord::to("t").key("k").payload("v"), PATIENCE).await.unwrap_err();
    assert_eq!(error, KafkaError::MessageProduction(RDKafkaErrorCode::TopicAuthorizationFailed));
    assert_eq!(
        (message.topic(), message.key(), message.payload()),
        ("t", Some(&b"k"[..]), Some(&b"v"[..]))
    );
}

#[test]
fn the_queue_is_full_at_its_setting_however_many_reports_are_unread() {
    let (_cluster, mut config) = cluster(1);
    let producer: BaseProducer =
        config.set("queue.buffering.max.messages", "70001").create().unwrap();
    let send = || producer.send(BaseRecord::<(), ()>::to("t")).map_err(|it| it.0);
    (0..70_000).for_each(|_| send().unwrap());
    let began = Instant::now();
    while producer.client().fetch_watermarks("t", 0, PATIENCE).unwrap().1 < 70_000 {
        assert!(began.elapsed() < PATIENCE);
    }
    assert_eq!(
        [send(), send()],
        [Ok(()), Err(KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull))]
    );
    producer.flush(PATIENCE).unwrap();
    assert_eq!(producer.in_flight_count(), 0);
}

#[tokio::test]
async fn a_queue_that_nobody_reads_holds_up_no_other_and_loses_nothing() {
    let (_cluster, mut config) = cluster(2);
    (0..2).for_each(|partition| fill(&config, partition, 1200, 10_000));
    let consumer: Arc<StreamConsumer> =
        Arc::new(config.set("fetch.buffer.bytes", "4000000").create().unwrap());
    let unread = consumer.split_partition_queue("t", 0).unwrap();
    consumer.subscribe(&["t"]).unwrap();
    let expect = async |partition| {
        for offset in 0..1200 {
            let message = tokio::time::timeout(PATIENCE, consumer.recv()).await.unwrap().unwrap();
            assert_eq!((message.partition(), message.offset()), (partition, offset));
        }
    };
    expect(1).await;
    drop(unread);
    expect(0).await;
}

#[test]
fn closing_commits_what_was_polled_and_not_what_was_queued() {
    let (_cluster, config) = cluster(1);
    fill(&config, 0, 100, 10);
    for first in [0, 3] {
        let consumer: BaseConsumer = config.create().unwrap();
        consumer.subscribe(&["^t$"]).unwrap();
        let offsets = Vec::from_iter(consumer.iter().take(3).map(|it| it.unwrap().offset()));
        assert_eq!(offsets, [first, first + 1, first + 2]);
        assert_eq!(consumer.position().unwrap().elements()[0].offset(), Offset::Offset(first + 3));
        let by_hand = consumer.store_offsets(&consumer.position().unwrap());
        assert_eq!(by_hand, Err(KafkaError::StoreOffset(RDKafkaErrorCode::InvalidArgument)));
    }
}

#[test]
fn a_bad_property_is_named_and_no_secret_is_shown() {
    let mut config = ClientConfig::new();
    config.set("sasl.password", "marker").set("linger.ms", "soon");
    let error = config.create::<BaseProducer>().unwrap_err().to_string();
    assert!(
        error.contains("linger.ms") && !format!("{error} {config:?}").contains("marker"),
        "{error}"
    );
}
