//! Logs that only Apache Kafka makes: compacted, transactional and truncated ones.

use std::time::Duration;

use klamm::{
    Checkpoint, Consumer, ConsumerBuilder, Event, GapCause, IsolationLevel, OffsetReset, RecordRef,
    SeekTo, TopicPartition,
};
use support::messages::FetchRequest;
use support::{Codec, Proxy, RealKafka, Stored, TestRecord, eventually, unique, within};

/// Offsets and values.
type Contents = Vec<(i64, Option<bytes::Bytes>)>;

fn contents_from(start: i64, log: &[Stored]) -> Contents {
    log.iter().filter(|it| it.offset >= start).map(|it| (it.offset, it.value.clone())).collect()
}

/// Reads partition 0, and tells when it has caught up.
fn reader(builder: ConsumerBuilder, topic: &str) -> Consumer {
    let builder = builder.caught_up_events(true).auto_offset_reset(OffsetReset::Earliest);
    builder
        .fetch_max_wait(Duration::from_millis(1))
        .assign([TopicPartition::new(topic, 0)])
        .unwrap()
}

async fn read_to_end(consumer: &mut Consumer) -> Contents {
    let mut contents = Contents::new();
    let content = |record: RecordRef<'_>| (record.offset(), record.value_bytes());
    loop {
        match within("the end", consumer.next_event()).await.unwrap() {
            Event::Records(records) => contents.extend(records.iter().map(content)),
            Event::CaughtUp(_) => return contents,
            Event::Assigned(_) => {}
            other => panic!("{other:?}"),
        }
    }
}

/// From each of `starts`, the consumer must find what `log` has, and then be at `end` without lag.
async fn assert_reads(
    consumer: &mut Consumer,
    starts: impl Iterator<Item = i64>,
    log: &[Stored],
    end: i64,
) {
    let partition = &consumer.assignment()[0];
    for start in starts {
        consumer.seek(partition, SeekTo::Offset(start)).unwrap();
        assert_eq!(read_to_end(consumer).await, contents_from(start, log), "from {start}");
        assert_eq!(consumer.position(partition).await.unwrap(), end, "from {start}");
        assert_eq!(consumer.lag(partition), Some(0));
    }
}

#[tokio::test]
async fn a_compacted_log_reads_as_it_does_in_java_from_every_offset() {
    let kafka = RealKafka::shared().await;
    let topic = kafka.new_topic().config("cleanup.policy", "compact").config("segment.ms", "1");
    let topic = topic.config("min.cleanable.dirty.ratio", "0").create().await;
    let java = kafka.java().with(&[("linger.ms", "60000")]);
    // One letter is a key. The cleaner takes ends, middles and all of some batches.
    let mut producers = Vec::new();
    for keys in ["AaBb", "ab", "aCbDc", "abc", "bcE", "abc", "F"] {
        let records: Vec<_> = keys.bytes().map(|key| TestRecord::new([key]).key([key])).collect();
        // The last batch of each producer is kept, even when it is empty.
        producers.push(java.producer().await);
        producers.last().unwrap().send(&topic, &records).await;
    }
    eventually("the cleaner", async || {
        kafka.batches(&topic, 0).await.iter().map(|batch| batch.count).sum::<usize>() == 9
    })
    .await;
    assert!(kafka.batches(&topic, 0).await.iter().any(|batch| batch.count == 0));

    let (log, client) = (java.read(&topic).await, kafka.client().build().unwrap());
    assert_eq!(log.len(), 9);
    for fetch_size in [1, 1 << 20] {
        let mut consumer = reader(client.consumer().max_partition_fetch_bytes(fetch_size), &topic);
        assert_reads(&mut consumer, 0..=21, &log, 21).await;
    }

    let mut backlog = reader(client.consumer(), &topic).backlog().await.unwrap();
    let mut read = Contents::new();
    while let Some(records) = within("the end", backlog.recv()).await.unwrap() {
        read.extend(records.iter().map(|it| (it.offset(), it.value_bytes())));
    }
    assert_eq!(read, contents_from(0, &log));
}

/// Has a producer for each codec interleave transactions. Returns the offset after the last marker.
async fn interleave_transactions(kafka: &RealKafka, topic: &str) -> i64 {
    let producers = futures::future::join_all(Codec::ALL.map(async |codec| {
        let settings = [("transactional.id", &*unique("id")), ("compression.type", codec.name())];
        kafka.java().with(&settings).producer().await
    }));
    let (producers, mut written) = (producers.await, 0);
    for round in 0..3 {
        for producer in &producers {
            producer.begin().await;
        }
        for producer in producers.iter().chain(&producers[..2]) {
            producer.send(topic, &TestRecord::numbered(written..written + 2)).await;
            written += 2;
        }
        for (index, producer) in producers.iter().enumerate().rev() {
            match (index + round) % 2 {
                0 => producer.abort().await,
                _ => producer.commit().await,
            }
        }
    }
    let end = (written as usize + 3 * producers.len()) as i64;
    eventually("all markers", async || kafka.end_offsets(topic).await == [end]).await;
    end
}

#[tokio::test]
async fn interleaved_transactions_read_as_they_do_in_java_at_both_isolation_levels() {
    let (kafka, proxy) = (RealKafka::shared().await, Proxy::new());
    let topic = kafka.topic(1).await;
    let end = interleave_transactions(&kafka, &topic).await;
    proxy.on::<FetchRequest>().rewrite_reply(|reply| {
        let answers = reply.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
        answers.filter_map(|it| it.aborted_transactions.as_mut()).for_each(|list| list.reverse());
    });
    let client = kafka.client_through(&proxy).build().unwrap();
    for (level, count) in [("read_committed", 20), ("read_uncommitted", 42)] {
        let java = kafka.java().with(&[("isolation.level", level)]);
        // The last stable offset can trail the last marker for a moment.
        eventually("stable records", async || java.read(&topic).await.len() == count).await;
        let log = java.read(&topic).await;
        let builder = || client.consumer().set("isolation.level", level);
        assert_reads(&mut reader(builder(), &topic), 0..=end, &log, end).await;
        let mut batch_by_batch = reader(builder().max_partition_fetch_bytes(1), &topic);
        assert_reads(&mut batch_by_batch, (0..end).step_by(7), &log, end).await;
    }
}

#[tokio::test]
async fn an_open_transaction_is_the_end_until_it_ends_and_commits_pass_its_marker() {
    let kafka = RealKafka::shared().await;
    let (topic, elsewhere, group) = (kafka.topic(1).await, kafka.topic(1).await, unique("group"));
    let (partition, client) = (TopicPartition::new(&topic, 0), kafka.client().build().unwrap());
    let producer = kafka.java().with(&[("transactional.id", &unique("id"))]).producer().await;
    producer.begin().await;
    producer.send(&elsewhere, &TestRecord::numbered(0..1)).await;
    producer.abort().await;
    producer.begin().await;
    let written = producer.send(&topic, &TestRecord::numbered(0..3)).await;

    let uncommitted = client.consumer().isolation_level(IsolationLevel::ReadUncommitted);
    assert_reads(&mut reader(uncommitted, &topic), 0..1, &written, 3).await;
    let mut consumer = reader(client.consumer().group_id(&group), &topic);
    assert_reads(&mut consumer, 0..1, &[], 0).await;
    assert_eq!(consumer.watermarks(&partition).await.unwrap(), 0..0);

    producer.commit().await;
    assert_eq!(read_to_end(&mut consumer).await, contents_from(0, &written));
    producer.begin().await;
    producer.send(&topic, &TestRecord::numbered(0..3)).await;
    producer.abort().await;
    assert_eq!(read_to_end(&mut consumer).await, []);
    consumer.close().await.unwrap();
    assert_eq!(kafka.committed(&group, &topic).await, [(0, 8)].into());
}

#[tokio::test]
async fn an_unclean_election_is_a_gap_even_for_a_consumer_that_starts_from_a_commit_or_a_checkpoint()
 {
    let kafka = RealKafka::exclusive().await;
    let topic = kafka.new_topic().replicas(&[&[1, 2]]).config("min.insync.replicas", "1");
    let (topic, group) = (topic.create().await, unique("group"));
    let (java, client) = (kafka.java(), kafka.client().build().unwrap());
    let patient = || client.consumer().api_timeout(Duration::from_secs(600));
    let mut running =
        patient().caught_up_events(true).assign([TopicPartition::new(&topic, 0)]).unwrap();
    assert_eq!(read_to_end(&mut running).await, []);

    java.produce(&topic, &TestRecord::numbered(0..5)).await;
    kafka.shut_down(2).await;
    java.produce(&topic, &TestRecord::numbered(5..10)).await;
    let mut committing = reader(patient().group_id(&group), &topic);
    for consumer in [&mut running, &mut committing] {
        while read_to_end(consumer).await.last().map(|(offset, _)| *offset) != Some(9) {}
    }
    let stored = committing.checkpoint(&TopicPartition::new(&topic, 0)).unwrap().to_string();
    committing.close().await.unwrap();

    kafka.shut_down(1).await;
    kafka.restart(2).await;
    kafka.elect_unclean_leader(&topic, 0).await;
    // The new log grows past the old position, so only the epochs show what has happened.
    let written = java.produce(&topic, &TestRecord::numbered(100..110)).await;
    assert_eq!(written[0].offset, 5);

    let restored =
        patient().caught_up_events(true).assign_at([stored.parse::<Checkpoint>().unwrap()]);
    for mut consumer in [running, reader(patient().group_id(&group), &topic), restored.unwrap()] {
        let gap = loop {
            match within("a gap", consumer.next_event()).await.unwrap() {
                Event::Assigned(_) => {}
                Event::Gap(gap) => break gap,
                other => panic!("{other:?}"),
            }
        };
        let found = (gap.cause(), gap.expected_offset(), gap.next_offset());
        assert_eq!(found, (GapCause::Truncated, 10, 5));
        let mut read = Contents::new();
        while read.len() < written.len() {
            read.extend(read_to_end(&mut consumer).await);
        }
        assert_eq!(read, contents_from(0, &written));
    }
}

#[tokio::test]
async fn a_log_that_has_been_through_all_three_formats_reads_as_it_was_written() {
    let kafka = RealKafka::shared().await;
    let topic = kafka.new_topic().config("message.format.version", "0.9.0").create().await;
    let mut written = Vec::new();
    for (format, magic) in [("0.9.0", 0), ("0.10.2", 1), ("2.4", 2)] {
        kafka.set_topic_config(&topic, "message.format.version", format).await;
        let mut write = async |codec: Codec| {
            let settings = [("enable.idempotence", "false"), ("compression.type", codec.name())];
            let value = format!("{format} ").repeat(20);
            let records = [TestRecord::new(value), TestRecord::tombstone(""), TestRecord::new("")];
            written.extend(kafka.java().with(&settings).produce(&topic, &records).await);
            written.last().unwrap().offset
        };
        eventually("the format to change", async || {
            let offset = write(Codec::None).await;
            kafka.fetch_bytes(&topic, 0, offset).await[16] == magic
        })
        .await;
        for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4] {
            write(codec).await;
        }
    }
    let mut consumer = reader(kafka.client().build().unwrap().consumer(), &topic);
    let end = written.len() as i64;
    assert_reads(&mut consumer, 0..=end, &written, end).await;
    let read = crate::producer::read_whole(&kafka, &topic, written.len()).await;
    assert!(read.iter().map(|it| &it.key).eq(written.iter().map(|it| &it.key)));
}

#[tokio::test]
async fn a_consumer_whose_follower_is_killed_goes_on_at_the_leader_without_a_repeat() {
    let (kafka, proxy) = (RealKafka::exclusive().await, Proxy::new());
    let topic = kafka.new_topic().replicas(&[&[1, 2, 3]]).create().await;
    let client = kafka.client_through(&proxy).build().unwrap();
    let mut consumer = reader(client.consumer().client_rack("rack-2"), &topic);
    let mut write_and_read = async |numbers| {
        let written = kafka.java().produce(&topic, &TestRecord::numbered(numbers)).await;
        let mut read = Contents::new();
        while read.len() < written.len() {
            read.extend(read_to_end(&mut consumer).await);
        }
        assert_eq!(read, contents_from(0, &written));
    };
    write_and_read(0..5).await;
    proxy.on::<FetchRequest>().to(&kafka.address(2).await).observe().fired().await;
    kafka.kill(2).await;
    write_and_read(5..10).await;
}
