//! What is in a batch: odd records, old formats, and bytes that cannot be read.

use bytes::BufMut;
use klamm::{Compression, Consumer, ErrorKind, Header, Record, SeekTo};
use support::messages::FetchRequest;
use support::{Batch, Rule, within};

use super::{Scene, answers, event, expect, expect_each};

/// Where the fields of a batch are.
const LENGTH: usize = 8;
const MAGIC: usize = 16;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const COUNT: usize = 57;

/// Edits partition 0's batch at `offset` whenever it is fetched.
pub(super) fn edit_batch(
    scene: &Scene,
    offset: i64,
    edit: impl Fn(&mut Vec<u8>) + Send + 'static,
) -> Rule {
    scene.proxy.on::<FetchRequest>().rewrite_reply(move |reply| {
        let answers = answers(reply).filter(|answer| answer.partition_index == 0);
        for records in answers.filter_map(|answer| answer.records.as_mut()) {
            let batches = Batch::parse_all(records).into_iter().flat_map(|batch| {
                let mut bytes = batch.bytes.to_vec();
                if batch.base_offset == offset {
                    edit(&mut bytes);
                }
                bytes
            });
            *records = batches.collect();
        }
    })
}

/// Overwrites part of a batch, and gives it the right checksum for that.
fn forge(batch: &mut [u8], at: usize, bytes: &[u8]) {
    batch[at..][..bytes.len()].copy_from_slice(bytes);
    let crc = crc32c::crc32c(&batch[ATTRIBUTES..]);
    batch[CRC..ATTRIBUTES].copy_from_slice(&crc.to_be_bytes());
}

async fn expect_corrupt(scene: &Scene, consumer: &mut Consumer, offset: i64) {
    let error = event(consumer).await.unwrap_err();
    let found = (error.kind(), error.topic_partition(), error.offset());
    assert_eq!(found, (ErrorKind::Corrupt, Some(&scene.partitions[0]), Some(offset)), "{error}");
}

#[tokio::test]
async fn an_unreadable_batch_comes_after_the_good_ones_and_can_be_skipped() {
    let scene = Scene::led_by(&[1]).await;
    scene.write(0, 3, 1, 10).await;
    let damages: [fn(&mut Vec<u8>); 7] = [
        |batch| batch[COUNT + 12] ^= 1,
        |batch| batch[MAGIC] = 9,
        |batch| batch[LENGTH] = 0xff,
        |batch| forge(batch, COUNT, &i32::MAX.to_be_bytes()),
        |batch| forge(batch, COUNT + 4, &[0x7e]),
        |batch| forge(batch, ATTRIBUTES, &[0, 1]),
        |batch| forge(batch, ATTRIBUTES, &[0, 7]),
    ];
    for damage in damages {
        let damaging = edit_batch(&scene, 1, damage);
        let mut consumer = scene.consumer(|it| it.set("fetch.max.wait.ms", 20));
        expect(&mut consumer, 0..1).await;
        expect_corrupt(&scene, &mut consumer, 1).await;
        assert_eq!(consumer.skip_corrupt(&scene.partitions[0]).unwrap(), 2);
        expect(&mut consumer, 2..3).await;
        damaging.remove();
    }
}

#[tokio::test]
async fn an_unreadable_batch_stops_only_its_partition_and_can_be_tried_again() {
    let scene = Scene::led_by(&[1, 1]).await;
    scene.write(0, 1, 2, 10).await;
    let damaging = edit_batch(&scene, 0, |batch| batch[CRC] ^= 1);
    let mut consumer = scene.consumer(|it| it);
    expect_corrupt(&scene, &mut consumer, 0).await;
    scene.write(1, 1, 2, 10).await;
    expect_each(&mut consumer, &[(1, 0..2)]).await;
    expect_each(&mut scene.consumer(|it| it.check_crcs(false)), &[(0, 0..2), (1, 0..2)]).await;

    damaging.remove();
    consumer.seek(&scene.partitions[0], SeekTo::Offset(0)).unwrap();
    expect(&mut consumer, 0..2).await;
}

#[tokio::test]
async fn a_batch_that_expands_beyond_the_limit_names_the_setting() {
    let mut scene = Scene::led_by(&[1]).await;
    scene.producer = scene.client.producer().compression(Compression::Zstd).build().unwrap();
    scene.write(0, 1, 1, 500_000).await;
    let mut consumer = scene.consumer(|it| it.max_decompressed_batch_bytes(100_000));
    let error = event(&mut consumer).await.unwrap_err().to_string();
    assert!(error.contains("max.decompressed.batch.bytes"), "{error}");
}

#[tokio::test]
async fn offsets_at_the_limit_of_their_type_cause_no_panic() {
    let scene = Scene::with_ten_records().await;
    edit_batch(&scene, 5, |batch| batch[..LENGTH].copy_from_slice(&i64::MAX.to_be_bytes()));
    let mut consumer = scene.consumer(|it| it.max_poll_records(1));
    expect(&mut consumer, 0..5).await;
    let records = within("records", consumer.recv()).await.unwrap();
    assert_eq!(records.position().next_offset(), i64::MAX);
}

#[tokio::test]
async fn one_reply_can_mix_old_and_new_formats() {
    let scene = Scene::led_by(&[1]).await;
    scene.write(0, 3, 1, 1).await;
    edit_batch(&scene, 1, |batch| {
        // Magic 1, no attributes, timestamp 7, a null key and a value.
        let message = b"\x01\0\0\0\0\0\0\0\0\x07\xff\xff\xff\xff\0\0\0\x03old";
        batch.truncate(LENGTH);
        batch.put_u32(message.len() as u32 + 4);
        batch.put_u32(crc32fast::hash(message));
        batch.put_slice(message);
    });
    let (mut consumer, mut values) = (scene.consumer(|it| it), Vec::new());
    while values.len() < 3 {
        let records = within("records", consumer.recv()).await.unwrap();
        values.extend(records.iter().map(|record| record.value_bytes().unwrap()));
    }
    assert_eq!(values, ["v", "old", "v"]);
}

#[tokio::test]
async fn null_and_empty_repeated_headers_and_distant_timestamps_survive() {
    const YEAR: i64 = 365 * 86_400_000;
    let scene = Scene::led_by(&[1]).await;
    let headers = [Header::new("a", b"\xff"), Header::null("a"), Header::new("", "")];
    type Nullable<'a> = Option<&'a [u8]>;
    let sent: [(Nullable, Nullable, _, &[_]); 3] = [
        (None, Some(b""), 30 * YEAR, &headers),
        (Some(b""), None, 0, &[]),
        (Some(b"\0"), Some(b"\xff"), 50 * YEAR, &headers[1..]),
    ];
    let records = sent.map(|(key, value, timestamp, headers)| {
        Record::from_parts(&scene.topic, key, value).timestamp(timestamp).headers(headers)
    });
    scene.write_batch(records).await;
    let received = within("records", scene.consumer(|it| it).recv()).await.unwrap();
    assert_eq!(received.len(), 3);
    for (record, (key, value, timestamp, headers)) in received.iter().zip(sent) {
        assert_eq!((record.key(), record.value(), record.timestamp()), (key, value, timestamp));
        assert_eq!(record.headers().collect::<Vec<_>>(), headers);
        assert!(!record.is_log_append_time());
    }
}

#[tokio::test]
async fn a_topic_with_log_append_time_shows_the_brokers_timestamps() {
    let mut scene = Scene::led_by(&[1]).await;
    let topic = scene.kafka.new_topic().config("message.timestamp.type", "LogAppendTime");
    scene.partitions = vec![klamm::TopicPartition::new(topic.create().await, 0)];
    let record = Record::new(scene.partitions[0].topic(), "v").timestamp(7);
    let delivery = scene.producer.send(record).await.unwrap();
    scene.producer.flush().await.unwrap();
    let appended_at = delivery.await.unwrap().timestamp();
    let records = within("records", scene.consumer(|it| it).recv()).await.unwrap();
    assert_eq!(
        (records.first().timestamp(), records.first().is_log_append_time()),
        (appended_at, true)
    );
    assert!(appended_at > 7);
}
