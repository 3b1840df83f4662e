//! The producer, with Java and librdkafka as witnesses.

#[cfg(unix)]
mod gateway;
mod lookups;
mod reports;

use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all};
use klamm::{Header, KeyHash, OffsetReset, ProducerBuilder, Receipt, Record, TopicPartition};
use support::messages::{
    DescribeProducersRequest, ProduceRequest, TopicName, describe_producers_request,
};
use support::{
    Codec, Kafka, Proxy, RealKafka, ResponseError, Stored, TestRecord, eventually, within,
};

fn producer(kafka: &Kafka) -> ProducerBuilder {
    kafka.client().build().unwrap().producer().linger(Duration::from_secs(100))
}

fn borrowed<'a>(topic: &'a str, it: &'a TestRecord) -> Record<'a> {
    let headers = it.headers.iter().map(|(name, value)| match value {
        Some(value) => Header::new(name, value),
        None => Header::null(name),
    });
    let record = Record::from_parts(topic, it.key.as_deref(), it.value.as_deref());
    it.timestamp.into_iter().fold(record, Record::timestamp).extend_headers(headers)
}

/// Writes `records` in as few batches as the settings allow.
async fn write(builder: ProducerBuilder, topic: &str, records: &[TestRecord]) -> Vec<Receipt> {
    let (producer, mut deliveries) = (builder.build().unwrap(), Vec::new());
    for it in records {
        deliveries.push(producer.send(borrowed(topic, it)).await.unwrap());
    }
    producer.close().await.unwrap();
    join_all(deliveries).await.into_iter().map(Result::unwrap).collect()
}

/// The values of a topic's first partition, as klamm reads them.
async fn read(kafka: &Kafka, topic: &str, count: usize) -> Vec<TestRecord> {
    values(read_whole(kafka, topic, count).await)
}

pub(crate) async fn read_whole(kafka: &Kafka, topic: &str, count: usize) -> Vec<Stored> {
    let consumer = kafka.client().build().unwrap().consumer();
    let consumer = consumer.auto_offset_reset(OffsetReset::Earliest);
    let mut consumer = consumer.assign([TopicPartition::new(topic, 0)]).unwrap();
    let header = |it: Header<'_>| {
        (String::from_utf8(it.key().into()).unwrap(), it.value().map(Bytes::copy_from_slice))
    };
    let mut stored = Vec::new();
    while stored.len() < count {
        let records = within("records", consumer.recv()).await.unwrap();
        stored.extend(records.iter().map(|record| Stored {
            topic: topic.into(),
            partition: 0,
            offset: record.offset(),
            timestamp: record.timestamp(),
            key: record.key_bytes(),
            value: record.value_bytes(),
            headers: record.headers().map(header).collect(),
        }));
    }
    stored
}

fn values(stored: Vec<Stored>) -> Vec<TestRecord> {
    stored.iter().map(|record| TestRecord::new(record.text())).collect()
}

/// Records of about a kibibyte, which compress to about half.
fn kibibytes(count: usize) -> Vec<TestRecord> {
    let mut random = fastrand::Rng::with_seed(count as u64);
    let mut half = || (0..500).map(|_| random.alphanumeric()).collect::<String>();
    (0..count).map(|_| TestRecord::new(half().repeat(2))).collect()
}

#[tokio::test]
async fn every_codec_is_written_and_read_by_klamm_java_and_kcat() {
    let kafka = RealKafka::shared().await;
    for codec in Codec::ALL {
        let (topic, mut expected) = (kafka.topic(1).await, Vec::new());
        let settings = [("compression.type", codec.name()), ("batch.size", "1000000")];
        let java = kafka.java().with(&settings).with(&[("linger.ms", "60000")]).producer().await;
        let kcat = kafka.kcat().with(&settings).with(&[("linger.ms", "100")]);
        let ours = settings.iter().fold(producer(&kafka), |it, (name, value)| it.set(name, value));
        for records in [1, 40, 900].map(kibibytes) {
            write(ours.clone(), &topic, &records).await;
            java.send(&topic, &records).await;
            kcat.produce(&topic, &records).await;
            expected.extend([&records[..]; 3].concat());
        }
        let batches = kafka.batches(&topic, 0).await;
        assert!(batches.iter().all(|batch| batch.codec == codec), "{batches:?}");
        assert!(batches.iter().any(|batch| (batch.base_offset, batch.count) == (123, 900)));
        assert!(values(kafka.java().read(&topic).await) == expected, "Java reads {codec:?}");
        assert!(values(kafka.kcat().read(&topic).await) == expected, "kcat reads {codec:?}");
        assert!(read(&kafka, &topic, expected.len()).await == expected, "klamm reads {codec:?}");
    }
}

#[tokio::test]
async fn each_topic_of_one_request_has_its_own_codec() {
    use klamm::Compression::{Gzip, Lz4, Snappy, Zstd};

    let (kafka, proxy) = (RealKafka::shared().await, Proxy::new());
    let client = kafka.client_through(&proxy).build().unwrap();
    let mut builder = client.producer().linger(Duration::from_secs(100)).compression(Lz4);
    let mut topics = Vec::new();
    for (own, codec) in [
        (None, Codec::Lz4),
        (Some(klamm::Compression::None), Codec::None),
        (Some(Gzip), Codec::Gzip),
        (Some(Snappy), Codec::Snappy),
        (Some(Zstd), Codec::Zstd),
    ] {
        let topic = kafka.new_topic().replicas(&[&[1, 2, 3]]).create().await;
        if let Some(own) = own {
            builder = builder.topic_compression(&topic, own);
        }
        topics.push((topic, codec));
    }
    // Beyond gzip's range, which caps it.
    let builder = builder.compression_level(15);
    let error = builder.clone().topic_compression("no spaces", Gzip).build().unwrap_err();
    assert_eq!(error.kind(), klamm::ErrorKind::Config);

    // Few records are compressed on the sender's task, and many on other threads.
    let (producer, rounds) = (builder.build().unwrap(), [2, 100].map(kibibytes));
    for records in &rounds {
        for (topic, _) in &topics {
            for it in records {
                producer.send(borrowed(topic, it)).await.unwrap().detach();
            }
        }
        within("a flush", producer.flush()).await.unwrap();
    }
    assert!(proxy.requests::<ProduceRequest>().iter().any(|it| it.body.topic_data.len() == 5));
    for (topic, codec) in &topics {
        assert!(kafka.batches(topic, 0).await.iter().all(|batch| batch.codec == *codec));
        assert!(values(kafka.java().read(topic).await) == rounds.concat(), "Java reads {codec:?}");
    }
    let metrics = producer.metrics();
    assert!(metrics.uncompressed_bytes < metrics.batched_bytes * 9 / 10, "one topic has no codec");
}

#[tokio::test]
async fn the_broker_recompresses_each_codec_into_another() {
    let kafka = RealKafka::shared().await;
    for (sent, stored) in Codec::ALL.into_iter().zip(Codec::ALL.into_iter().cycle().skip(1)) {
        let name = if stored == Codec::None { "uncompressed" } else { stored.name() };
        let topic = kafka.new_topic().config("compression.type", name).create().await;
        let ours = producer(&kafka).set("compression.type", sent.name()).batch_size(1_000_000);
        let batches = [1, 900].map(kibibytes);
        for records in &batches {
            write(ours.clone(), &topic, records).await;
        }
        assert!(kafka.batches(&topic, 0).await.iter().all(|batch| batch.codec == stored));
        assert!(read(&kafka, &topic, 901).await == batches.concat(), "{sent:?} as {stored:?}");
    }
}

#[tokio::test]
async fn keys_land_where_java_and_librdkafka_put_them() {
    let kafka = RealKafka::shared().await;
    let topic = kafka.new_topic().partitions(15).replication_factor(1);
    let topic = topic.config("min.insync.replicas", "1").create().await;
    let mut random = fastrand::Rng::with_seed(1);
    let mut keyed = |number: usize| {
        let key: Vec<_> = (0..1 + number % 23).map(|_| random.u8(..)).collect();
        TestRecord::new(number.to_string()).key(key)
    };
    let mut records: Vec<_> = (0..10_000).map(&mut keyed).collect();

    kafka.kcat().produce(&topic, &records).await;
    let by_kcat = kafka.kcat().read(&topic).await;
    let ours = write(producer(&kafka).key_hash(KeyHash::Crc32), &topic, &records).await;
    assert_eq!(by_kcat.len(), ours.len());
    for theirs in by_kcat {
        assert_eq!(ours[theirs.text().parse::<usize>().unwrap()].partition(), theirs.partition);
    }

    records.push(TestRecord::new("an empty key is hashed").key(""));
    let by_java = kafka.java().produce(&topic, &records).await;
    let ours = write(producer(&kafka), &topic, &records).await;
    assert!(ours.iter().map(Receipt::partition).eq(by_java.iter().map(|it| it.partition)));
}

#[tokio::test]
async fn java_sees_headers_timestamps_nulls_and_empties_as_they_were_sent() {
    let kafka = RealKafka::shared().await;
    let topic = kafka.topic(1).await;
    let every_byte: Vec<u8> = (0..=255).collect();
    let many_headers = (0..9).fold(TestRecord::new("v"), |it, n| it.header("same", [n]));
    let records = [
        TestRecord::new(&every_byte).key(&every_byte).timestamp(1_000_000_000_000),
        TestRecord::new("").key("").timestamp(0).header("é", "").null_header("é").header("", "x"),
        TestRecord::tombstone("gone"),
        TestRecord::default(),
        many_headers,
    ];
    let receipts = write(producer(&kafka), &topic, &records).await;
    let stored = kafka.java().read(&topic).await;
    assert_eq!(stored.len(), records.len());
    for ((sent, receipt), stored) in records.into_iter().zip(receipts).zip(stored) {
        assert_eq!(
            (receipt.offset(), receipt.timestamp()),
            (Some(stored.offset), stored.timestamp)
        );
        let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
        assert!(sent.timestamp.is_some() || (now() - stored.timestamp).abs() < 600_000);
        let timestamp = sent.timestamp.unwrap_or(stored.timestamp);
        assert_eq!(stored.record(), sent.timestamp(timestamp).partition(0));
    }
}

/// Each field is as likely to be null or empty as anything else, and timestamps span decades.
fn random_records(count: usize) -> Vec<TestRecord> {
    let mut random = fastrand::Rng::with_seed(34);
    let bytes = |random: &mut fastrand::Rng| {
        let size = random.choice([None, Some(0), Some(1), Some(64), Some(9000)]).unwrap()?;
        Some(std::iter::repeat_with(|| random.u8(..)).take(size).collect())
    };
    let record = |_| TestRecord {
        key: bytes(&mut random),
        value: bytes(&mut random),
        headers: (0..random.usize(..4))
            .map(|_| (random.choice(["", "a", "é"]).unwrap().into(), bytes(&mut random)))
            .collect(),
        timestamp: Some(random.i64(0..1_600_000_000_000)),
        partition: Some(0),
    };
    (0..count).map(record).collect()
}

#[tokio::test]
async fn random_records_pass_between_klamm_and_java_under_both_kinds_of_timestamp() {
    let (kafka, records) = (RealKafka::shared().await, random_records(100));
    for kind in ["CreateTime", "LogAppendTime"] {
        let topic = kafka.new_topic().config("message.timestamp.type", kind).create().await;
        let receipts = write(producer(&kafka), &topic, &records).await;
        let by_java = kafka.java().produce(&topic, &records).await;
        let stored = kafka.java().read(&topic).await;
        assert!(read_whole(&kafka, &topic, 200).await == stored && stored[100..] == by_java);
        for ((sent, receipt), stored) in records.iter().zip(receipts).zip(stored) {
            assert_eq!(sent.timestamp == Some(receipt.timestamp()), kind == "CreateTime");
            assert_eq!(stored.record(), sent.clone().timestamp(receipt.timestamp()));
        }
    }
}

#[tokio::test]
async fn a_producer_carries_on_after_the_broker_has_let_its_id_expire() {
    let kafka = RealKafka::private(&[("producer.id.expiration.ms", "1000")]).await;
    let (topic, proxy) = (kafka.topic(1).await, Proxy::new());
    let client = kafka.client_through(&proxy).build().unwrap();
    let producer = client.producer().batch_size(0).build().unwrap();
    let wanted = describe_producers_request::TopicRequest::default()
        .with_name(TopicName(topic.clone().into()))
        .with_partition_indexes(vec![0]);
    let describe = DescribeProducersRequest::default().with_topics(vec![wanted]);
    for round in 0..2 {
        // The batches behind this one must not overtake it at a broker that takes any sequence.
        proxy.on::<ProduceRequest>().once().fail(ResponseError::NotLeaderOrFollower);
        for number in round * 10..round * 10 + 10 {
            producer.send(Record::new(&topic, &number.to_string())).await.unwrap().detach();
        }
        within("a flush", producer.flush()).await.unwrap();
        eventually("the id to expire", async || {
            kafka.call(1, 0, &describe).await.topics[0].partitions[0].active_producers.is_empty()
        })
        .await;
        // The client counts on a broker to remember it for half a minute.
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(30)).await;
        tokio::time::resume();
    }
    assert_eq!(kafka.java().read_numbers(&topic).await[&0], Vec::from_iter(0..20));
}

#[tokio::test]
async fn a_million_records_are_stored_once_and_in_order_while_a_leader_dies_and_returns() {
    let kafka = RealKafka::exclusive().await;
    let topic = kafka.new_topic().replicas(&[&[1, 2, 3], &[2, 3, 1]]).create().await;
    let producer = kafka.client().build().unwrap().producer().batch_size(16_384).build().unwrap();
    let send_during = async |numbers: Range<u64>, event: LocalBoxFuture<'_, ()>| {
        let is_over = Cell::new(false);
        let sending = async {
            for number in numbers {
                let value = number.to_string();
                let record = Record::new(&topic, &value).partition(number as i32 % 2);
                producer.send(record).await.unwrap().detach();
                // Makes the records last until the event is over.
                if number % 500 == 0 && !is_over.get() {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
            }
        };
        tokio::join!(sending, event.map(|()| is_over.set(true)));
        producer.flush().await.unwrap();
    };
    send_during(0..50_000, Box::pin(async {})).await;
    send_during(50_000..350_000, Box::pin(kafka.kill(1))).await;
    send_during(350_000..750_000, Box::pin(kafka.heal())).await;
    send_during(750_000..1_000_000, Box::pin(kafka.move_leader(&topic, 0, 1))).await;

    let stored = kafka.java().read_numbers(&topic).await;
    for partition in 0..2 {
        let expected = (partition as u64..1_000_000).step_by(2);
        assert!(stored[&partition].iter().copied().eq(expected), "partition {partition}");
    }
}
