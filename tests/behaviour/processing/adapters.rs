//! `Stream`, `Sink`, typed keys and values, and what they need of the consumer.

use bytes::Bytes;
use futures::{SinkExt, StreamExt, TryStreamExt, stream};
use klamm::testing::TestCluster;
use klamm::{Compression, DecodeError, ErrorKind, Header, Json, RecordBuf, SeekTo, TopicPartition};
use support::messages::ProduceRequest;
use support::{Proxy, never};

use super::*;
use crate::groups::recv;

async fn contents(scene: &Scene) -> Vec<OwnedRecord> {
    read_all(&mut scene.assign(scene.builder().group_id("")).await.backlog().await.unwrap()).await
}

#[tokio::test]
async fn a_stream_holds_nothing_back_that_a_commit_could_skip() {
    let scene = Scene::with_keys("abcdefgh").await;
    let mut consumer = scene.consumer().await;
    let first = consumer.stream().take(3).map_ok(|it| it.offset()).try_collect::<Vec<_>>();
    assert_eq!(within("records", first).await.unwrap(), [0, 1, 2]);
    consumer.commit().await.unwrap();
    assert_eq!(scene.committed().await, [3]);

    // The last one that is yielded is not done, since its work may have failed.
    let owned = tokio::spawn(consumer.into_stream().take(3).count());
    assert_eq!(within("records", owned).await.unwrap(), 3);
    eventually("the commit", async || scene.committed().await == [5]).await;
}

/// 100 records in one batch, and a group to read them. On a paused clock, a stream takes its short
/// cut for all of them.
async fn one_batch() -> (TestCluster, ConsumerBuilder, TopicPartition) {
    let cluster = TestCluster::builder().in_memory().start().unwrap();
    let client = cluster.client().set("auto.offset.reset", "earliest").build().unwrap();
    let producer = client.producer().build().unwrap();
    for _ in 0..100 {
        producer.send(Record::new("t", "v").partition(0)).await.unwrap().detach();
    }
    producer.close().await.unwrap();
    (cluster, client.consumer().group_id("g"), TopicPartition::new("t", 0))
}

#[tokio::test(start_paused = true)]
async fn a_streamed_record_is_done_with_its_last_clone_and_comes_again_after_a_panic() {
    let (_cluster, builder, partition) = one_batch().await;
    let observer = builder.clone().assign([]).unwrap();
    let committed = async || {
        tokio::time::sleep(Duration::from_secs(6)).await;
        observer.committed(&partition).await.unwrap()
    };
    let mut stream = builder.assign([partition.clone()]).unwrap().into_stream();
    let mut records: Vec<_> = stream.by_ref().take(50).map(Result::unwrap).collect().await;
    let (clone, copy) = (records[10].clone(), records[20].borrowed().to_owned());
    let doomed = records.swap_remove(30);
    drop(records);
    assert_eq!(committed().await, Some(10));
    drop(clone);
    assert_eq!(committed().await, Some(20));
    drop(copy);
    tokio::spawn(async move { panic!("{doomed:?}") }).await.unwrap_err();
    assert_eq!(committed().await, Some(30));

    let error = stream.next().await.unwrap().unwrap_err();
    assert_eq!((error.kind(), error.offset()), (ErrorKind::Unprocessed, Some(30)));
    let again: Vec<_> = stream.by_ref().take(5).map(|it| it.unwrap().offset()).collect().await;
    assert_eq!((again, committed().await), (vec![30, 31, 32, 33, 34], Some(34)));
}

#[tokio::test(start_paused = true)]
async fn others_see_just_the_records_that_a_living_stream_has_yielded() {
    let (_cluster, builder, partition) = one_batch().await;
    let observer = builder.clone().assign([]).unwrap();
    let consumer = builder.assign([partition.clone()]).unwrap();
    let (committer, monitor, mut stream) =
        (consumer.committer(), consumer.monitor(), consumer.into_stream());
    for yielded in [7, 14, 21] {
        assert_eq!(stream.by_ref().take(7).count().await, 7);
        assert_eq!(monitor.metrics().unwrap().records, yielded as u64);
        committer.commit().await.unwrap();
        assert_eq!(observer.committed(&partition).await.unwrap(), Some(yielded));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_in_the_middle_of_a_batch_commits_only_what_is_done() {
    let (_cluster, builder, partition) = one_batch().await;
    let mut consumer = builder.clone().assign([partition.clone()]).unwrap();
    let mut records: Vec<_> = consumer.stream().take(50).map(Result::unwrap).collect().await;
    assert!(records.iter().map(OwnedRecord::offset).eq(0..50));
    consumer.seek(&partition, SeekTo::Offset(40)).unwrap();
    assert_eq!(consumer.stream().next().await.unwrap().unwrap().offset(), 40);
    records.retain(|record| record.offset() == 30);
    consumer.close().await.unwrap();
    assert_eq!(builder.assign([]).unwrap().committed(&partition).await.unwrap(), Some(30));
}

#[tokio::test]
async fn a_stream_goes_on_after_an_error_unless_it_is_fatal() {
    let scene = Scene::new(2).await;
    scene.kafka.commit(&scene.group, &scene.topic, 1, 0).await;
    let builder = scene.builder().auto_offset_reset(OffsetReset::None);
    let mut records = scene.assign(builder).await.into_stream();
    let error = within("an error", records.try_next()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoValidOffset);
    scene.write(1, "a").await;
    assert_eq!(within("a record", records.try_next()).await.unwrap().unwrap().partition(), 1);

    let twin = scene.builder().group_id(unique("group")).group_instance_id("twin");
    drop(records);
    let mut older = twin.clone().subscribe([&scene.topic]).unwrap();
    crate::groups::assigned(&mut older).await;
    let _newer = twin.subscribe([&scene.topic]).unwrap();
    let rest: Vec<_> = within("the end", older.stream().collect()).await;
    assert!(rest.last().unwrap().as_ref().unwrap_err().is_fatal());
}

#[tokio::test]
async fn shrunk_records_are_the_same_in_a_buffer_of_their_own() {
    for compression in [Compression::None, Compression::Lz4] {
        let scene = Scene::new(1).await;
        let builder = scene.client.producer().compression(compression);
        let producer = builder.linger(Duration::from_secs(60)).build().unwrap();
        let (large, topic) = (vec![b'v'; 50_000], &scene.topic);
        let keyless = Record::new(topic, "value").header("a", "1");
        let last = Record::tombstone(topic, "key").header("b", "2").header("c", "");
        for record in [Record::new(topic, &large), keyless, last, Record::new(topic, &large)] {
            producer.send(record).await.unwrap().detach();
        }
        producer.close().await.unwrap();

        let mut consumer = scene.consumer().await;
        let first = within("a record", consumer.recv_at_most(1)).await.unwrap();
        let rest = recv(&mut consumer).await;
        let mut middle = consumer.put_back(rest, 3).unwrap();
        let describe = |records: &klamm::Records| -> Vec<_> {
            let parts = |it: klamm::RecordRef<'_>| {
                format!("{:?}", (it.offset(), it.timestamp(), it.key(), it.value(), it.headers()))
            };
            records.iter().map(parts).collect()
        };
        let (before, address) = (describe(&middle), middle.first().value().unwrap().as_ptr());
        middle.shrink_to_fit();
        assert_eq!((describe(&middle), middle.len()), (before, 2));
        assert_ne!(middle.first().value().unwrap().as_ptr(), address);
        assert!(first.size() > 50_000 && middle.size() < 500);
        assert_eq!(recv(&mut consumer).await.first().offset(), 3);
    }
}

#[tokio::test]
async fn a_sink_waits_for_room_and_keeps_the_order() {
    let (scene, proxy) = (Scene::new(1).await, Proxy::new());
    let held = proxy.on::<ProduceRequest>().hold_reply();
    let builder = scene.kafka.client_through(&proxy).build().unwrap().producer();
    let producer = builder.buffer_memory(100_000).build().unwrap();
    let (value, taken) = (|number: usize| format!("{number:01000}"), Mutex::new(0));
    let records = stream::iter(0..500).inspect(|number| *taken.lock().unwrap() = *number);
    let mut forward =
        records.map(|it| Ok(RecordBuf::new(&scene.topic, value(it)))).forward(producer.sink());
    never(MOMENT, "an end without acknowledgements", &mut forward).await;
    assert!(*taken.lock().unwrap() <= 101);
    held.release();
    within("the rest", forward).await.unwrap();
    let written = contents(&scene).await.into_iter().map(|it| it.decode::<(), String>().unwrap().1);
    assert!(written.eq((0..500).map(value)));
}

#[tokio::test]
async fn a_sink_ends_lingering_reports_each_failure_once_and_leaves_its_producer_open() {
    let scene = Scene::new(2).await;
    let small = scene.kafka.new_topic().config("max.message.bytes", "100").create().await;
    let producer = scene.client.producer().linger(Duration::from_secs(80)).build().unwrap();
    let mut sink = producer.sink();
    let refused = within("a refusal", sink.send(RecordBuf::new(small, vec![0; 500]))).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::RecordTooLarge);

    let record = RecordBuf::new(&scene.topic, "v").key("k").partition(1).timestamp(1234);
    sink.feed(record.header("a", "1").extend_headers([Header::null("b")])).await.unwrap();
    within("the close", sink.close()).await.unwrap();
    let written = contents(&scene).await.remove(0);
    assert_eq!((written.partition(), written.timestamp()), (1, 1234));
    assert_eq!(written.decode::<&str, &str>().unwrap(), ("k", "v"));
    assert_eq!(Vec::from_iter(written.headers()), [Header::new("a", "1"), Header::null("b")]);
    producer.send(Record::new(&scene.topic, "v")).await.unwrap().detach();
    producer.close().await.unwrap();
}

#[tokio::test]
async fn typed_records_come_back_and_a_bad_one_can_be_passed() {
    let scene = Scene::new(1).await;
    let (topic, producer) = (&scene.topic, scene.client.producer().build().unwrap());
    let records = [
        RecordBuf::encode(topic, "a", &Json([1, 2])),
        RecordBuf::encode(topic, &String::from("b"), b"[1,"),
        RecordBuf::encode(topic, &Bytes::from_static(b"\xff"), &Json([3])),
        RecordBuf::encode(topic, &(), "[]"),
        RecordBuf::encode(topic, "c", &None::<Json<u8>>),
    ];
    stream::iter(records).forward(producer.sink()).await.unwrap();

    let mut consumer = scene.consumer().await;
    consumer.require_marks().unwrap();
    let decode = |it: OwnedRecord| it.decode::<String, Option<Json<Vec<u8>>>>();
    let read = consumer.stream().take(5).map_ok(decode).try_collect::<Vec<_>>();
    let read: [_; 5] = within("records", read).await.unwrap().try_into().unwrap();
    let [Ok(good), Err(bad_value), Err(bad_key), Err(null_key), Ok(tombstone)] = read else {
        panic!("{read:?}")
    };
    assert_eq!([good, tombstone], [("a".into(), Some(Json(vec![1, 2]))), ("c".into(), None)]);
    assert_eq!((bad_value.key(), bad_value.value()), (Some(&b"b"[..]), Some(&b"[1,"[..])));
    assert!(
        bad_key.to_string().contains("key at offset 2") && null_key.to_string().contains("null")
    );
    consumer.commit_positions([bad_value.position()]).await.unwrap();
    assert_eq!(scene.committed().await, [2]);

    let error = klamm::Error::from(bad_value);
    assert_eq!((error.kind(), error.offset()), (ErrorKind::Encoding, Some(1)));
    assert!(std::error::Error::source(&error).unwrap().is::<DecodeError>());
    let unwritable = Json(BTreeMap::from([((1, 2), 3)]));
    assert_eq!(RecordBuf::encode(topic, "k", &unwritable).unwrap_err().kind(), ErrorKind::Encoding);
}

#[tokio::test]
async fn a_sink_takes_the_record_of_the_call_that_reports_an_earlier_failure() {
    let scene = Scene::new(1).await;
    let small = scene.kafka.new_topic().config("max.message.bytes", "100").create().await;
    let producer = scene.client.producer().build().unwrap();
    producer.send(Record::new(&small, "v")).await.unwrap().await.unwrap();
    let mut sink = producer.sink();
    sink.feed(RecordBuf::new(small, vec![0; 500])).await.unwrap();
    producer.flush().await.unwrap_err();

    let reported = sink.feed(RecordBuf::new(&scene.topic, "v")).await.unwrap_err();
    assert_eq!(reported.kind(), ErrorKind::RecordTooLarge);
    within("the close", sink.close()).await.unwrap();
    assert_eq!(contents(&scene).await.len(), 1);
}
