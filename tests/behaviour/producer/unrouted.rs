//! Records that `try_send` queues before their partition can be known.

use futures::FutureExt;
use klamm::health::Cause;
use klamm::{ErrorKind, PartitionQuery};
use support::messages::MetadataRequest;
use support::{ResponseError, Rule, eventually, never, unique};

use super::*;

const NO_CREATION: (&str, &str) = ("allow.auto.create.topics", "false");

fn hold_lookups(scene: &Scene) -> Rule {
    scene.proxy.on::<MetadataRequest>().hold_reply()
}

fn queue(scene: &Scene, producer: &Producer, partition: i32, number: u64) -> Delivery {
    producer.try_send(scene.record(partition, &number.to_string())).unwrap()
}

#[tokio::test]
async fn a_flush_and_a_close_wait_for_them_and_end_their_linger() {
    let scene = Scene::new(&[1]).await;
    for number in [0, 1] {
        let (producer, lookup) = (scene.producer(&[LONG_LINGER]), hold_lookups(&scene));
        let delivery = queue(&scene, &producer, 0, number);
        let mut end = if number == 0 { producer.flush().boxed() } else { producer.close().boxed() };
        never(MOMENT, "the end of the wait", &mut end).await;
        lookup.release();
        within("the end of the wait", end).await.unwrap();
        assert_eq!(delivery.now_or_never().unwrap().unwrap().offset(), Some(number as i64));
    }
}

#[tokio::test]
async fn they_keep_to_the_budget_however_many_batches_they_begin() {
    let scene = Scene::new(&[1, 2, 3].repeat(4)).await;
    let producer = scene.producer(&[("buffer.memory", "65536"), A_BATCH_PER_RECORD]);
    let (lookup, writes) = (hold_lookups(&scene), scene.proxy.on::<ProduceRequest>().hold_reply());
    let refusal = |number: u64| {
        let sent = producer.try_send(scene.record(number as i32 % 12, &number.to_string()));
        sent.err().map(|error| (number, error.kind()))
    };
    // Half of the buffer stays free for the topics that are known.
    assert_eq!((0..).find_map(refusal), Some((32, ErrorKind::BufferFull)));
    assert_eq!(producer.metrics().buffered_bytes, 32_768);
    lookup.release();
    writes.fired().await;
    assert!(producer.metrics().buffered_bytes <= 32_768);
    writes.release();
    flush(&producer).await;
    assert_eq!(producer.metrics().buffered_bytes, 0);
    scene.assert_log(7, [7, 19, 31]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_later_record_overtakes_them_with_or_without_a_partitioner() {
    let scene = Scene::new(&[1, 2]).await;
    let by_parity = |query: &PartitionQuery<'_>| Some(i32::from(query.value()?.last()? % 2));
    for round in 0..6 {
        let producer = scene.client(&[]).producer().partitioner(by_parity).build().unwrap();
        for number in round * 2000..(round + 1) * 2000 {
            let value = number.to_string();
            let record = Record::new(&scene.topic, &value);
            let record = if round % 2 == 0 { record } else { record.partition(number % 2) };
            match round >= 4 && number % 2000 >= 500 {
                true => producer.send(record).await.unwrap().detach(),
                false => producer.try_send(record).unwrap().detach(),
            }
            if number % 50 == 0 {
                tokio::task::yield_now().await;
            }
        }
        within("closing", producer.close()).await.unwrap();
    }
    for partition in [0, 1] {
        scene.assert_log(partition, (partition as u64..12_000).step_by(2)).await;
    }
}

#[tokio::test]
async fn a_partitioner_that_fails_on_one_costs_no_other() {
    let scene = Scene::new(&[1]).await;
    let faulty = |query: &PartitionQuery<'_>| match query.value()? {
        b"1" => Some(9),
        b"2" => panic!("as the test wants"),
        _ => None,
    };
    let producer = scene.client(&[]).producer().partitioner(faulty).build().unwrap();
    let [first, beyond, panicking, last] =
        ["0", "1", "2", "3"].map(|it| producer.try_send(Record::new(&scene.topic, it)).unwrap());
    assert_mentions(&failure(beyond).await, &["chose partition 9 of 1"]);
    assert_mentions(&failure(panicking).await, &["partitioner panicked"]);
    assert_eq!(
        [written(first).await, written(last).await].map(|it| it.offset()),
        [Some(0), Some(1)]
    );
}

#[tokio::test]
async fn they_create_their_topic_or_name_it_as_missing_until_their_timeout() {
    let scene = Scene::new(&[1]).await;
    let topic = unique("automatic");
    written(scene.producer(&[]).try_send(Record::new(&topic, "0")).unwrap()).await;
    scene.kafka.delete_topic(&topic).await;

    let (producer, topic) = (scene.producer(&[NO_CREATION]), unique("missing"));
    let mut delivery = producer.try_send(Record::new(&topic, "0")).unwrap();
    scene.write(&producer, 0, 0).await;
    skip_seconds(100).await;
    eventually("the watchdog's word", async || {
        producer.health().problems().iter().any(|it| it.cause() == Cause::MissingTopic)
    })
    .await;
    assert!((&mut delivery).now_or_never().is_none());
    skip_seconds(20).await;
    let error = failure(delivery).await;
    assert!(error.kind() == ErrorKind::Timeout && !error.is_outcome_unknown());
    assert_mentions(&error, &["delivery.timeout.ms", &topic, "UNKNOWN_TOPIC_OR_PARTITION"]);
    assert_eq!(producer.metrics().buffered_bytes, 0);
}

#[tokio::test]
async fn the_lookup_counts_towards_their_timeout_and_towards_that_of_closing() {
    let scene = Scene::new(&[1]).await;
    let settings =
        [("request.timeout.ms", "600000"), ("socket.connection.setup.timeout.ms", "600000")];
    let (producer, lookup) = (scene.producer(&settings), hold_lookups(&scene));
    let writes = scene.proxy.on::<ProduceRequest>().hold_reply();
    let delivery = queue(&scene, &producer, 0, 0);
    skip_seconds(110).await;
    lookup.release();
    writes.fired().await;
    skip_seconds(10).await;
    let error = support::within_limit(Duration::from_secs(30), "the timeout", delivery).await;
    assert_mentions(&error.unwrap_err(), &["delivery.timeout.ms"]);

    let (producer, _lookup) =
        (scene.producer(&[("close.timeout.ms", "100")]), hold_lookups(&scene));
    queue(&scene, &producer, 0, 1).detach();
    assert_mentions(&failure(producer.close()).await, &["close.timeout.ms", "no metadata"]);
}

#[tokio::test]
async fn one_for_a_partition_that_is_not_there_holds_up_no_other() {
    let scene = Scene::new(&[1]).await;
    let producer = scene.producer(&[]);
    scene.write(&producer, 0, 0).await;
    scene.kafka.grow_topic(&scene.topic, 2).await;
    let [beyond, new] = [2, 1].map(|partition| queue(&scene, &producer, partition, 0));
    scene.write(&producer, 0, 1).await;
    assert_eq!(written(new).await.partition(), 1);
    let error = failure(beyond).await;
    assert!(error.kind() == ErrorKind::UnknownTopic && !error.is_retriable(), "{error}");
}

#[tokio::test]
async fn a_denial_fails_them_and_stops_the_topic_only_if_no_gap_may_be_left() {
    let scene = Scene::new(&[1]).await;
    for gapless in ["false", "true"] {
        let denial = scene.proxy.on::<MetadataRequest>().rewrite_reply(|reply| {
            let denied = ResponseError::TopicAuthorizationFailed.code();
            reply.topics.iter_mut().for_each(|topic| topic.error_code = denied);
        });
        let producer = scene.producer(&[("enable.gapless.guarantee", gapless)]);
        queue(&scene, &producer, 0, 0).detach();
        assert_eq!(failure(producer.flush()).await.kind(), ErrorKind::Authorization);
        denial.remove();
        let next = within("a send", producer.send(scene.record(0, "1"))).await;
        match gapless {
            "true" => assert_mentions(&next.unwrap_err(), &["gapless", "AUTHORIZATION"]),
            _ => _ = written(next.unwrap()).await,
        }
    }
    scene.assert_log(0, [1]).await;
}
