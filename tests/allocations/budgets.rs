//! The heap stays within a budget plus a quarter, with idle buffers and bookkeeping.

use klamm::{ErrorKind, OffsetReset};
use support::Proxy;
use support::messages::produce_request::{PartitionProduceData, TopicProduceData};
use support::messages::{ProduceRequest, TopicName};
use tokio::time::sleep;

use super::*;

const BUDGET: usize = 8 << 20;
const PARTITIONS: i32 = 500;
/// What the watchdog and the figures may take for each of a consumer's partitions, on top.
const MONITORING: usize = 512;

#[track_caller]
fn assert_near_the_budget(what: &str, peak: usize) {
    let percent = peak * 100 / BUDGET;
    println!("{what}: {peak} bytes, {percent}% of the budget");
    assert!((50..125).contains(&percent), "{what}: {percent}% of the budget");
}

/// Fills a topic with 12 MB, which decompress to over a hundred times that.
async fn compressed_backlog(kafka: &Kafka, producer: &Producer) -> String {
    let (sample, topic) = (kafka.topic(1).await, kafka.topic(PARTITIONS).await);
    let mut value = vec![0; 210_000];
    fastrand::Rng::with_seed(1).fill(&mut value[..1950]);
    producer.send(Record::new(&sample, &value)).await.unwrap().await.unwrap();
    let batch = kafka.batches(&sample, 0).await.remove(0).bytes;
    assert!(batch.len() * 100 < value.len());
    let copy = PartitionProduceData::default().with_records(Some(batch));
    let copies = TopicProduceData::default()
        .with_name(TopicName(topic.clone().into()))
        .with_partition_data((0..PARTITIONS).map(|it| copy.clone().with_index(it)).collect());
    let request = ProduceRequest::default().with_acks(1).with_topic_data(vec![copies]);
    // Each broker takes the copies for the partitions that it leads.
    for broker in [1, 2, 3].repeat(12) {
        kafka.call(broker, 9, &request).await;
    }
    assert_eq!(kafka.end_offsets(&topic).await, [12; PARTITIONS as usize]);
    topic
}

#[test]
fn a_slow_consumer_of_500_partitions_that_compress_a_hundredfold_keeps_to_its_budget() {
    counted_on(Kafka::embedded_with(&[]), async |kafka, client| {
        // The producer is kept, or freeing its buffers would hide what the consumer takes.
        let producer = client.producer().compression(Compression::Zstd).set("acks", 1);
        let producer = producer.build().unwrap();
        let topic = compressed_backlog(kafka, &producer).await;
        let peak = peak_during(async {
            let partitions = client.partitions(&topic).await.unwrap();
            let builder = client.consumer().auto_offset_reset(OffsetReset::Earliest);
            let mut consumer = builder.fetch_buffer_bytes(BUDGET).assign(partitions).unwrap();
            // It reads to the end, and every so often lets the buffer fill up.
            for count in 0..12 * PARTITIONS {
                assert_eq!(within("a record", consumer.recv()).await.unwrap().len(), 1);
                if count % 500 == 0 {
                    sleep(Duration::from_millis(200)).await;
                }
            }
        });
        assert_near_the_budget("a slow consumer", peak.await - PARTITIONS as usize * MONITORING);
    });
}

#[test]
fn large_records_among_small_ones_keep_a_consumer_to_its_budget() {
    const ROUNDS: usize = 4;
    counted(async |kafka, client| {
        let topic = kafka.new_topic().partitions(6).config("max.message.bytes", "4000000");
        let (topic, large) = (topic.create().await, vec![0; BUDGET * 10 / 32]);
        let producer = client.producer().set("max.request.size", 4_000_000).build().unwrap();
        for (size, partition) in [100, large.len()]
            .repeat(ROUNDS)
            .into_iter()
            .flat_map(|size| (0..6).map(move |it| (size, it)))
        {
            let record = Record::new(&topic, &large[..size]).partition(partition);
            producer.send(record).await.unwrap().await.unwrap();
        }
        let peak = peak_during(async {
            let partitions = client.partitions(&topic).await.unwrap();
            let builder = client.consumer().auto_offset_reset(OffsetReset::Earliest);
            let mut consumer = builder.fetch_buffer_bytes(BUDGET).assign(partitions).unwrap();
            for _ in 0..ROUNDS * 2 * 6 {
                assert_eq!(within("a record", consumer.recv()).await.unwrap().len(), 1);
                sleep(Duration::from_millis(30)).await;
            }
        });
        assert_near_the_budget("large records", peak.await);
    });
}

#[test]
fn slow_handlers_of_small_records_keep_to_both_budgets() {
    const RECORDS: usize = 120_000;
    counted_on(Kafka::embedded_with(&[]), async |kafka, client| {
        // So many that none has an eighth of the buffer, which would let it keep a fetch besides.
        let (topic, producer) =
            (kafka.topic(80).await, client.producer().batch_size(16 << 10).build().unwrap());
        for index in 0..RECORDS {
            let key = index.to_be_bytes();
            producer.send(Record::new(&topic, &[0; 50]).key(&key)).await.unwrap().detach();
        }
        producer.flush().await.unwrap();
        let peak = peak_during(async {
            let partitions = client.partitions(&topic).await.unwrap();
            let builder = client.consumer().auto_offset_reset(OffsetReset::Earliest);
            let consumer = builder.fetch_buffer_bytes(BUDGET / 8).assign(partitions).unwrap();
            let handlers = consumer.concurrently(64).buffer_bytes(BUDGET / 8 * 7).stop_at_end(true);
            let run = handlers.run(async |_| {
                sleep(Duration::from_millis(1)).await;
                Ok(())
            });
            within("the backlog", run).await.unwrap();
        });
        assert_near_the_budget("small records", peak.await);
    });
}

async fn skip_seconds(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

#[test]
fn a_producer_that_faces_a_dead_cluster_keeps_to_its_budget() {
    counted_on(Kafka::embedded_with(&[]), async |kafka, _| {
        let (topic, value) = (kafka.topic(PARTITIONS).await, vec![0; 100_000]);
        let mut kept = Vec::new();
        for batch_size in [256 << 10, 0] {
            let proxy = Proxy::without_history();
            let client = kafka.client_through(&proxy).build().unwrap();
            let producer = client.producer().buffer_memory(BUDGET).batch_size(batch_size);
            let producer = producer.build().unwrap();
            let peak = peak_during(async {
                producer.send(Record::new(&topic, "alive")).await.unwrap().await.unwrap();
                proxy.on_dial().refuse();
                proxy.reset_connections();
                // Each size leaves idle buffers behind that are of no use to the next.
                for size in [100, 100_000, 3000, 30_000] {
                    let record =
                        |it| Record::new(&topic, &value[..size]).partition(it % PARTITIONS);
                    let refusal = (0..).find_map(|it| producer.try_send(record(it)).err());
                    assert_eq!(refusal.unwrap().kind(), ErrorKind::BufferFull);
                    skip_seconds(120).await;
                    within("the records to fail", producer.flush()).await.unwrap_err();
                }
            });
            assert_near_the_budget(&format!("batch.size={batch_size}"), peak.await);
            kept.push(producer);
        }
    });
}

#[test]
fn records_without_a_partition_and_unread_failures_keep_to_the_budget() {
    counted_on(Kafka::embedded_with(&[]), async |kafka, _| {
        let (topic, proxy, value) = (kafka.topic(3).await, Proxy::without_history(), [0; 3000]);
        let client = kafka.client_through(&proxy).set("allow.auto.create.topics", false);
        let producer = client.build().unwrap().producer().buffer_memory(BUDGET).build().unwrap();
        let (sender, mut reports) = producer.with_reports();
        let fill = |topic, size| {
            let send = |number| sender.try_send(Record::new(topic, &value[..size]), number);
            (0u32..).find(|number| send(*number).is_err()).unwrap()
        };
        let peak = peak_during(async {
            producer.send(Record::new(&topic, "alive")).await.unwrap().await.unwrap();
            proxy.on_dial().refuse();
            proxy.reset_connections();
            let queued = fill("missing", 10) + fill(&topic, value.len());
            skip_seconds(120).await;
            within("the records to fail", producer.flush()).await.unwrap_err();
            assert_eq!(fill(&topic, value.len()), 0);
            for _ in 0..queued {
                reports.recv().await.unwrap().take_record().map(drop).unwrap();
            }
        });
        assert_near_the_budget("unread failures", peak.await);
    });
}

#[test]
fn a_producer_of_ever_new_topics_does_not_grow() {
    counted_on(Kafka::embedded_with(&[("num.partitions", "20")]), async |_, client| {
        let (producer, mut sizes) = (client.producer().build().unwrap(), Vec::new());
        for day in 0..6 {
            let topics: Vec<_> = (0..50).map(|tenant| format!("{day}-{tenant}")).collect();
            let write = async |topic| producer.send(Record::new(topic, "v")).await?.await;
            let writes = futures::future::try_join_all(topics.iter().map(|it| write(it)));
            within("the writes", writes).await.unwrap();
            skip_seconds(601).await;
            sleep(Duration::from_millis(100)).await;
            sizes.push(LIVE_BYTES.load(Relaxed));
        }
        // One day's topics take over 250 kB.
        assert!(sizes[5] - sizes[1] < 400_000, "{sizes:?}");
    });
}
