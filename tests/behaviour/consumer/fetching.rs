//! The fetch settings, and fetch sessions.

use std::time::{Duration, Instant};

use futures::FutureExt;
use klamm::{ErrorKind, SeekTo};
use support::messages::{ApiVersionsRequest, FetchRequest};
use support::{ApiKey, Batch, ResponseError, eventually, never, within};

use super::{MOMENT, Scene, answers, event, expect, expect_each};

/// Longer than any test.
const FOR_EVER: Duration = Duration::from_secs(600);

#[tokio::test]
async fn records_wait_on_the_broker_until_there_are_fetch_min_bytes() {
    let scene = Scene::with_ten_records().await;
    let asked = scene.proxy.on::<FetchRequest>().observe();
    let mut consumer = scene.consumer(|it| it.fetch_min_bytes(5000).fetch_max_wait(FOR_EVER));
    asked.fired().await;
    never(MOMENT, "too few bytes", consumer.recv()).await;
    scene.write(0, 1, 1, 5000).await;
    expect(&mut consumer, 0..11).await;
}

#[tokio::test]
async fn fewer_bytes_come_after_fetch_max_wait() {
    const WAIT: Duration = Duration::from_millis(1200);
    let (scene, start) = (Scene::with_ten_records().await, Instant::now());
    let mut consumer = scene.consumer(|it| it.fetch_min_bytes(5000).fetch_max_wait(WAIT));
    expect(&mut consumer, 0..10).await;
    assert!(start.elapsed() >= WAIT);
    assert_eq!(scene.fetches()[0].body.max_wait_ms, 1200);
}

#[tokio::test]
async fn a_long_fetch_max_wait_does_not_hold_up_a_seek() {
    let scene = Scene::with_ten_records().await;
    let waiting = scene.proxy.on::<FetchRequest>().skip(1).observe();
    let mut consumer = scene.consumer(|it| it.fetch_max_wait(FOR_EVER));
    expect(&mut consumer, 0..10).await;
    waiting.fired().await;
    consumer.seek(&scene.partitions[0], SeekTo::Offset(7)).unwrap();
    expect(&mut consumer, 7..10).await;
}

#[tokio::test]
async fn a_broker_that_answers_for_no_partition_is_reported() {
    let scene = Scene::with_ten_records().await;
    let empty = scene.proxy.on::<FetchRequest>().answer(|_| Default::default());
    let mut consumer =
        scene.consumer(|it| it.fetch_max_wait(Duration::ZERO).api_timeout(MOMENT * 5));
    // On a busy machine, the first report can be of an earlier step.
    eventually("the cause", async || {
        let error = event(&mut consumer).await.unwrap_err();
        assert!(!error.is_fatal(), "{error}");
        error.to_string().contains("leaves it out; this broker may need a fetch.max.wait.ms above")
    })
    .await;
    assert!(empty.count() < 100, "it does not back off");
}

/// Two partitions on one broker, each with six batches of a little over 1,000 bytes.
async fn two_backlogs() -> Scene {
    let scene = Scene::led_by(&[1, 1]).await;
    tokio::join!(scene.write(0, 6, 1, 1000), scene.write(1, 6, 1, 1000));
    scene
}

#[tokio::test]
async fn fetch_max_bytes_limits_each_reply() {
    let scene = two_backlogs().await;
    let mut consumer = scene.consumer(|it| it.fetch_max_bytes(3500));
    expect_each(&mut consumer, &[(0, 0..6), (1, 0..6)]).await;
    let batches = scene.fetched().into_iter().map(|reply| reply.concat().len());
    assert_eq!(batches.max(), Some(3));
}

#[tokio::test]
async fn max_partition_fetch_bytes_limits_each_partition_of_a_reply() {
    let scene = two_backlogs().await;
    let mut consumer = scene.consumer(|it| it.max_partition_fetch_bytes(2500));
    expect_each(&mut consumer, &[(0, 0..6), (1, 0..6)]).await;
    assert_eq!(scene.fetched().iter().flatten().map(Vec::len).collect::<Vec<_>>(), [2; 6]);
}

#[tokio::test]
async fn replies_are_kept_within_receive_message_max_bytes() {
    let scene = Scene::led_by(&[1]).await;
    scene.write(0, 5, 1, 30_000).await;
    let client = scene.kafka.client().set("receive.message.max.bytes", 100_000).build().unwrap();
    let builder = client.consumer().set("auto.offset.reset", "earliest");
    expect(&mut builder.assign(scene.partitions.clone()).unwrap(), 0..5).await;
}

#[tokio::test]
async fn batches_beyond_every_limit_come_through_and_partitions_take_turns() {
    let scene = two_backlogs().await;
    let mut consumer = scene
        .consumer(|it| it.fetch_max_bytes(1).max_partition_fetch_bytes(1).fetch_buffer_bytes(1024));
    let mut turns = Vec::new();
    while turns.len() < 12 {
        turns.push(within("a batch", consumer.recv()).await.unwrap().partition());
    }
    assert!(turns[..6].contains(&0) && turns[..6].contains(&1), "{turns:?}");
    assert_eq!(turns.iter().sum::<i32>(), 6);
}

#[tokio::test]
async fn max_poll_records_limits_what_is_handed_out_at_once() {
    let scene = Scene::with_ten_records().await;
    let mut consumer = scene.consumer(|it| it.max_poll_records(4));
    for offsets in [0..4, 4..8, 8..10] {
        let records = within("records", consumer.recv()).await.unwrap();
        assert!(records.iter().map(|record| record.offset()).eq(offsets.clone()));
        assert_eq!(consumer.position(&scene.partitions[0]).await.unwrap(), offsets.end);
    }
}

#[tokio::test]
async fn fetches_in_a_session_list_only_what_has_changed() {
    let scene = Scene::led_by(&[1, 1, 1]).await;
    let mut consumer = scene.consumer(|it| it.fetch_max_wait(Duration::from_millis(20)));
    let is_known = |partition| consumer.lag(partition).is_some();
    eventually("a fetch of each", async || scene.partitions.iter().all(is_known)).await;
    scene.proxy.on::<FetchRequest>().when(|it| it.topics.is_empty()).observe().fired().await;

    scene.proxy.clear_history();
    consumer.pause([&scene.partitions[2]]).unwrap();
    scene.write(1, 1, 3, 10).await;
    expect_each(&mut consumer, &[(1, 0..3)]).await;
    scene.proxy.on::<FetchRequest>().observe().fired_times(2).await;

    let fetches: Vec<_> = scene.fetches().into_iter().map(|fetch| fetch.body).collect();
    assert!(fetches.iter().all(|it| it.session_id != 0 && it.session_epoch > 0));
    let listed = fetches.iter().flat_map(|it| &it.topics).flat_map(|it| &it.partitions);
    assert_eq!(listed.map(|it| (it.partition, it.fetch_offset)).collect::<Vec<_>>(), [(1, 3)]);
    let forgotten = fetches.iter().flat_map(|it| &it.forgotten_topics_data);
    assert_eq!(forgotten.flat_map(|it| it.partitions.clone()).collect::<Vec<_>>(), [2]);

    let farewell = scene.proxy.on::<FetchRequest>().when(|it| it.session_epoch == -1).observe();
    consumer.close().await.unwrap();
    farewell.fired().await;
}

#[tokio::test]
async fn a_broken_session_is_replaced_and_no_record_is_missed_or_repeated() {
    let scene = Scene::led_by(&[1, 1]).await;
    let mut consumer = scene.consumer(|it| it.fetch_max_wait(Duration::from_millis(20)));
    let in_session = || scene.proxy.on::<FetchRequest>().when(|it| it.session_epoch > 0).once();
    let faults: [&dyn Fn() -> _; 3] = [
        // Far away, since a broker that counts its sessions up has given the next id to another test.
        &|| in_session().rewrite_request(|fetch| fetch.session_id ^= 1 << 30),
        &|| in_session().rewrite_request(|fetch| fetch.session_epoch += 5),
        &|| in_session().lose_reply(),
    ];
    for (offset, fault) in (0..).zip(faults) {
        fault().fired().await;
        tokio::join!(scene.write(0, 1, 1, 10), scene.write(1, 1, 1, 10));
        expect_each(&mut consumer, &[(0, offset..offset + 1), (1, offset..offset + 1)]).await;
    }
    let codes: Vec<_> =
        scene.fetches().iter().filter_map(|it| Some(it.reply()?.error_code)).collect();
    assert!(codes.contains(&ResponseError::FetchSessionIdNotFound.code()));
    assert!(codes.contains(&ResponseError::InvalidFetchSessionEpoch.code()));
}

#[tokio::test]
async fn a_broker_without_topic_ids_or_sessions_to_spare_is_read_all_the_same() {
    let scene = two_backlogs().await;
    scene.proxy.on::<ApiVersionsRequest>().limit_versions(ApiKey::Fetch, 4..=12);
    scene.proxy.on::<FetchRequest>().rewrite_request(|fetch| fetch.session_epoch = -1);
    let mut consumer = scene.consumer(|it| it.fetch_max_bytes(2500));
    expect_each(&mut consumer, &[(0, 0..6), (1, 0..6)]).await;
    assert!(scene.fetches().iter().all(|it| it.version <= 12 && it.body.session_id == 0));
}

#[tokio::test]
async fn a_batch_that_is_cut_short_anywhere_is_fetched_again() {
    let scene = Scene::with_ten_records().await;
    let size = scene.kafka.batches(&scene.topic, 0).await[0].size();
    let mut cuts = 0..size;
    let cutting = scene.proxy.on::<FetchRequest>().rewrite_reply(move |reply| {
        for records in answers(reply).filter_map(|answer| answer.records.as_mut()) {
            if Batch::parse_all(records).len() == 2 {
                records.truncate(size + cuts.next().unwrap_or(size));
            }
        }
    });
    // A backoff after any of the cuts would outlast the test.
    let mut consumer =
        scene.consumer(|it| it.fetch_max_wait(Duration::ZERO).retry_backoff(FOR_EVER));
    for _ in 0..size {
        expect(&mut consumer, 0..10).await;
        consumer.seek(&scene.partitions[0], SeekTo::Offset(0)).unwrap();
    }
    assert!(cutting.count() >= 2 * size);
}

#[tokio::test]
async fn a_cancelled_receive_loses_nothing() {
    let scene = Scene::led_by(&[1]).await;
    let mut consumer = scene.consumer(|it| it.max_poll_records(3));
    let reading = async {
        let (mut offsets, mut cancelled) = (Vec::new(), 0);
        for polls in (0..4).cycle() {
            let mut receiving = std::pin::pin!(consumer.recv());
            let mut outcome = None;
            for _ in 0..polls {
                outcome = outcome.or_else(|| receiving.as_mut().now_or_never());
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            match outcome {
                Some(records) => offsets.extend(records.unwrap().iter().map(|it| it.offset())),
                None => cancelled += 1,
            }
            if offsets.len() >= 200 {
                break;
            }
        }
        (offsets, cancelled)
    };
    let ((offsets, cancelled), ()) =
        tokio::join!(within("all records", reading), scene.write(0, 20, 10, 10));
    assert!(offsets.into_iter().eq(0..200));
    assert!(cancelled > 0);
}

#[tokio::test]
async fn a_refusal_is_reported_and_reading_goes_on_from_the_same_place() {
    let scene = Scene::with_ten_records().await;
    let refusals = [
        (ResponseError::TopicAuthorizationFailed, "TOPIC_AUTHORIZATION_FAILED"),
        (ResponseError::KafkaStorageError, "default.api.timeout.ms"),
    ];
    for (code, cause) in refusals {
        let refusing = scene.proxy.on::<FetchRequest>().fail(code);
        let mut consumer = scene.consumer(|it| it.api_timeout(MOMENT));
        let error = event(&mut consumer).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(
            (error.topic_partition(), error.is_fatal()),
            (Some(&scene.partitions[0]), false)
        );
        refusing.remove();
        let first = async {
            loop {
                if let Ok(records) = consumer.recv().await {
                    return records.first().offset();
                }
            }
        };
        assert_eq!(within("records", first).await, 0);
    }
}

#[tokio::test]
async fn time_spent_paused_does_not_count_as_failing() {
    const LIMIT: Duration = Duration::from_secs(2);
    let scene = Scene::with_ten_records().await;
    let refuse_once =
        || scene.proxy.on::<FetchRequest>().once().fail(ResponseError::KafkaStorageError);
    let (refused, held) = (refuse_once(), scene.proxy.on::<FetchRequest>().once().hold_reply());
    let mut consumer = scene.consumer(|it| it.api_timeout(LIMIT));
    refused.fired().await;
    held.fired().await;
    consumer.pause(&scene.partitions).unwrap();
    held.release();
    // On a slow machine even the first failure can be overdue.
    never(LIMIT, "records", async { while consumer.recv().await.is_err() {} }).await;
    refuse_once();
    consumer.resume(&scene.partitions).unwrap();
    let outcome = within("records", consumer.recv()).await;
    assert_eq!(outcome.map(|it| it.len()).map_err(|it| it.kind()), Ok::<_, ErrorKind>(10));
}

#[tokio::test]
async fn records_that_are_held_back_come_later() {
    let scene = Scene::with_ten_records().await;
    let mut consumer = scene.consumer(|it| it);
    support::eventually("a fetch", async || scene.fetched_bytes() > 0).await;
    consumer.hold_back(&scene.partitions[0], true);
    support::never(MOMENT, "records", consumer.recv()).await;
    consumer.hold_back(&scene.partitions[0], false);
    support::never(MOMENT, "records", consumer.next_event_without_records()).await;
    expect(&mut consumer, 0..10).await;
}
