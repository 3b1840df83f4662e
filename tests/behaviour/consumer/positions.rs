//! Where reading starts, and how the application moves and inspects it.

use std::time::{Duration, SystemTime};

use klamm::metrics::PartitionState;
use klamm::{
    CommitMode, Consumer, ErrorKind, GapCause, OffsetReset, Record, SeekTo, TopicPartition,
};
use support::messages::{FetchRequest, ListOffsetsRequest, OffsetFetchRequest};
use support::{ResponseError, Rule, eventually, never, unique};

use super::{
    MOMENT, Scene, event, expect, expect_caught_up, expect_each, expect_gap, has_records, producer,
};

/// A record for each timestamp, in one batch.
async fn stamped(timestamps: &[i64]) -> Scene {
    let scene = Scene::led_by(&[1]).await;
    let record = |timestamp: &i64| Record::new(&scene.topic, "v").timestamp(*timestamp);
    scene.write_batch(timestamps.iter().map(record)).await;
    scene
}

#[tokio::test]
async fn auto_offset_reset_says_where_to_start() {
    const HOUR: i64 = 3_600_000;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let scene = stamped(&[now - 9 * HOUR, now - 5 * HOUR, now - 3 * HOUR, now - HOUR]).await;
    scene.kafka.delete_records(&scene.topic, 0, 1).await;
    let starts = [("earliest", 1), ("latest", 4), ("by_duration:PT4H", 2), ("by_duration:PT1M", 4)];
    let mut consumers = Vec::new();
    for (policy, start) in starts {
        let consumer = scene.consumer(|it| it.set("auto.offset.reset", policy));
        assert_eq!(consumer.position(&scene.partitions[0]).await.unwrap(), start, "{policy}");
        consumers.push((consumer, start));
    }
    scene.write(0, 1, 1, 10).await;
    for (mut consumer, start) in consumers {
        expect(&mut consumer, start..5).await;
    }
}

#[tokio::test]
async fn without_a_reset_policy_a_partition_waits_for_a_seek() {
    let scene = Scene::with_ten_records().await;
    let partition = &scene.partitions[0];
    let mut consumer = scene.consumer(|it| it.auto_offset_reset(OffsetReset::None));
    let error = event(&mut consumer).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.topic_partition()),
        (ErrorKind::NoValidOffset, Some(partition))
    );
    assert_eq!(consumer.position(partition).await.unwrap_err().kind(), ErrorKind::NoValidOffset);
    consumer.seek(partition, SeekTo::Offset(8)).unwrap();
    expect(&mut consumer, 8..10).await;
}

#[tokio::test]
async fn an_assigned_consumer_starts_from_and_commits_to_its_group() {
    let (scene, group) = (Scene::with_ten_records().await, unique("group"));
    let partition = &scene.partitions[0];
    let manual = || scene.consumer(|it| it.group_id(&group).commit_mode(CommitMode::Manual));
    assert_eq!(manual().committed(partition).await.unwrap(), None);
    scene.kafka.commit(&group, &scene.topic, 0, 3).await;

    let mut consumer = manual();
    expect(&mut consumer, 3..10).await;
    assert_eq!(consumer.committed(partition).await.unwrap(), Some(3));
    consumer.commit().await.unwrap();
    assert_eq!(consumer.committed(partition).await.unwrap(), Some(10));
    consumer.seek(partition, SeekTo::Offset(6)).unwrap();
    consumer.commit().await.unwrap();
    assert_eq!(scene.kafka.committed(&group, &scene.topic).await, [(0, 6)].into());

    let error = scene.consumer(|it| it).committed(partition).await.unwrap_err();
    assert!(error.to_string().contains("group.id"), "{error}");
}

#[tokio::test]
async fn a_group_that_the_coordinator_does_not_find_has_no_commits() {
    let (scene, group) = (Scene::with_ten_records().await, unique("group"));
    scene.proxy.on::<OffsetFetchRequest>().rewrite_reply(|reply| {
        let code = ResponseError::GroupIdNotFound.code();
        // Before version 8, a reply is for one group.
        if reply.groups.is_empty() {
            (reply.error_code, reply.topics) = (code, vec![]);
        }
        reply.groups.iter_mut().for_each(|it| (it.error_code, it.topics) = (code, vec![]));
    });
    assert_eq!(scene.client.admin().group_lag(&group).await.unwrap().iter().count(), 0);
    let mut consumer = scene.consumer(|it| it.group_id(&group).commit_mode(CommitMode::Manual));
    assert_eq!(consumer.committed(&scene.partitions[0]).await.unwrap(), None);
    expect(&mut consumer, 0..10).await;
}

#[tokio::test]
async fn seek_goes_to_an_offset_the_start_the_end_or_a_time() {
    let scene = stamped(&[1000, 2000, 3000, 4000, 5000]).await;
    let partition = &scene.partitions[0];
    scene.kafka.delete_records(&scene.topic, 0, 1).await;
    let mut consumer = scene.consumer(|it| it.fetch_max_wait(Duration::from_millis(20)));
    let targets = [
        (SeekTo::Offset(3), 3),
        (SeekTo::Start, 1),
        (SeekTo::Time(3000), 2),
        (SeekTo::Time(5001), 5),
        (SeekTo::Time(3001), 3),
        (SeekTo::End, 5),
    ];
    for (target, offset) in targets {
        consumer.seek(partition, target).unwrap();
        assert_eq!(consumer.position(partition).await.unwrap(), offset, "{target:?}");
        expect(&mut consumer, offset..5).await;
    }
    scene.write(0, 1, 1, 10).await;
    expect(&mut consumer, 5..6).await;
}

#[tokio::test]
async fn calls_about_another_partition_or_a_negative_offset_change_nothing() {
    let scene = Scene::with_ten_records().await;
    let (own, other) = (&scene.partitions[0], &TopicPartition::new(&scene.topic, 1));
    let mut consumer = scene.consumer(|it| it);
    let errors = [
        consumer.seek(other, SeekTo::Start).unwrap_err(),
        consumer.pause([own, other]).unwrap_err(),
        consumer.resume([other]).unwrap_err(),
        consumer.position(other).await.unwrap_err(),
    ];
    assert_eq!(errors.map(|error| error.kind()), [ErrorKind::NotAssigned; 4]);
    assert_eq!(consumer.lag(other), None);
    consumer.seek(own, SeekTo::Offset(-1)).unwrap_err();
    consumer.skip_corrupt(own).unwrap_err();
    expect(&mut consumer, 0..10).await;
}

#[tokio::test]
async fn an_answer_from_before_a_seek_does_not_undo_it() {
    let (scene, group) = (Scene::with_ten_records().await, unique("group"));
    scene.kafka.commit(&group, &scene.topic, 0, 2).await;
    let seek_during = async |held: Rule, mut consumer: Consumer| {
        held.fired().await;
        consumer.seek(&scene.partitions[0], SeekTo::Offset(7)).unwrap();
        held.release();
        expect(&mut consumer, 7..10).await;
        never(MOMENT, "records again", consumer.recv()).await;
    };
    let held = scene.proxy.on::<FetchRequest>().when_reply(has_records).hold_reply();
    seek_during(held, scene.consumer(|it| it)).await;
    seek_during(scene.proxy.on::<ListOffsetsRequest>().hold_reply(), scene.consumer(|it| it)).await;
    let held = scene.proxy.on::<OffsetFetchRequest>().hold_reply();
    seek_during(held, scene.consumer(|it| it.group_id(&group))).await;
}

#[tokio::test]
async fn a_paused_partition_yields_nothing_and_resumes_where_it_was_or_was_moved_to() {
    let scene = Scene::with_ten_records().await;
    let mut consumer = scene.consumer(|it| it.max_poll_records(2));
    expect(&mut consumer, 0..2).await;
    consumer.pause(&scene.partitions).unwrap();
    never(MOMENT, "paused records", consumer.recv()).await;
    for offsets in [2..4, 4..6] {
        consumer.resume(&scene.partitions).unwrap();
        expect(&mut consumer, offsets).await;
    }
    consumer.pause(&scene.partitions).unwrap();
    consumer.seek(&scene.partitions[0], SeekTo::Offset(1)).unwrap();
    never(MOMENT, "paused records", consumer.recv()).await;
    consumer.resume(&scene.partitions).unwrap();
    expect(&mut consumer, 1..10).await;
}

#[tokio::test]
async fn a_new_assignment_leaves_the_partitions_that_stay_undisturbed() {
    let scene = Scene::led_by(&[1, 1, 2]).await;
    futures::future::join_all((0..3).map(|partition| scene.write(partition, 1, 2, 10))).await;
    let mut consumer = scene.consumer(|it| it);
    consumer.assign(scene.partitions[..2].to_vec()).unwrap();
    expect_each(&mut consumer, &[(0, 0..2), (1, 0..2)]).await;

    futures::future::join_all((0..3).map(|partition| scene.write(partition, 1, 2, 10))).await;
    consumer.assign(scene.partitions[1..].to_vec()).unwrap();
    assert_eq!(consumer.assignment(), scene.partitions[1..]);
    expect_each(&mut consumer, &[(1, 2..4), (2, 0..4)]).await;
}

#[tokio::test]
async fn lag_and_watermarks_follow_the_log() {
    let scene = Scene::with_ten_records().await;
    let partition = &scene.partitions[0];
    scene.kafka.delete_records(&scene.topic, 0, 2).await;
    let unassigned = scene.client.consumer().assign([]).unwrap();
    assert_eq!(unassigned.watermarks(partition).await.unwrap(), 2..10);
    let missing = unassigned.watermarks(&klamm::TopicPartition::new(&scene.topic, 7)).await;
    assert_eq!(missing.unwrap_err().kind(), ErrorKind::UnknownTopic);

    let mut consumer = scene.consumer(|it| it.max_poll_records(3));
    expect(&mut consumer, 2..5).await;
    assert_eq!(consumer.lag(partition), Some(5));
    scene.write(0, 1, 2, 10).await;
    eventually("more lag", async || consumer.lag(partition) == Some(7)).await;
    expect(&mut consumer, 5..12).await;
    assert_eq!(consumer.lag(partition), Some(0));
    scene.kafka.move_leader(&scene.topic, 0, 2).await;
    assert_eq!(consumer.watermarks(partition).await.unwrap(), 2..12);
}

#[tokio::test]
async fn each_arrival_at_the_end_is_one_event() {
    let scene = Scene::led_by(&[1]).await;
    let mut consumer = scene.consumer(|it| it.caught_up_events(true));
    expect_caught_up(&mut consumer).await;
    scene.write(0, 1, 3, 10).await;
    expect(&mut consumer, 0..3).await;
    expect_caught_up(&mut consumer).await;
    // The broker's session has nothing new to say of the partition.
    consumer.seek(&scene.partitions[0], SeekTo::Offset(3)).unwrap();
    expect_caught_up(&mut consumer).await;
    never(MOMENT * 2, "another event", consumer.next_event()).await;
}

#[tokio::test]
async fn the_end_is_learned_even_from_a_reply_that_a_seek_has_made_useless() {
    let scene = Scene::led_by(&[1]).await;
    let partition = &scene.partitions[0];
    let mut consumer = scene.consumer(|it| it.caught_up_events(true));
    expect_caught_up(&mut consumer).await;
    let held = scene.proxy.on::<FetchRequest>().when_reply(has_records).once().hold_reply();
    scene.write(0, 1, 10, 10).await;
    held.fired().await;
    consumer.seek(partition, SeekTo::Offset(10)).unwrap();
    held.release();
    expect_caught_up(&mut consumer).await;
    consumer.pause([partition]).unwrap();
    consumer.seek(partition, SeekTo::Offset(4)).unwrap();
    assert_eq!(consumer.lag(partition), Some(6));
}

#[tokio::test]
async fn a_consumer_that_retention_overtakes_goes_on_at_the_oldest_record_or_fails() {
    let scene = Scene::with_ten_records().await;
    let partition = &scene.partitions[0];
    scene.kafka.delete_records(&scene.topic, 0, 7).await;
    let overtaken = |policy| {
        let mut consumer = scene.consumer(|it| it.auto_offset_reset(policy));
        consumer.seek(partition, SeekTo::Offset(3)).unwrap();
        consumer
    };
    let mut consumer = overtaken(OffsetReset::Latest);
    let gap = expect_gap(&mut consumer, GapCause::Deleted, 3, 7).await;
    assert_eq!(gap.topic_partition(), partition);
    expect(&mut consumer, 7..10).await;

    let error = event(&mut overtaken(OffsetReset::None)).await.unwrap_err();
    assert_eq!((error.kind(), error.offset()), (ErrorKind::NoValidOffset, Some(3)));
}

#[tokio::test]
async fn records_that_were_prefetched_come_before_the_gap_behind_them() {
    let scene = Scene::with_ten_records().await;
    let held = scene.proxy.on::<FetchRequest>().skip(1).hold_request();
    let mut consumer = scene.consumer(|it| it.max_partition_fetch_bytes(1));
    held.fired().await;
    scene.kafka.delete_records(&scene.topic, 0, 7).await;
    held.release();
    eventually("the refusal", async || consumer.metrics().empty_fetches > 0).await;
    expect(&mut consumer, 0..5).await;
    expect_gap(&mut consumer, GapCause::Deleted, 5, 7).await;
    expect(&mut consumer, 7..10).await;
}

#[tokio::test]
async fn an_offset_beyond_the_end_is_a_gap_that_follows_the_reset_policy() {
    let scene = Scene::with_ten_records().await;
    for (policy, next) in [(OffsetReset::Earliest, 0), (OffsetReset::Latest, 10)] {
        let mut consumer = scene.consumer(|it| it.auto_offset_reset(policy));
        consumer.seek(&scene.partitions[0], SeekTo::Offset(50)).unwrap();
        expect_gap(&mut consumer, GapCause::BeyondEnd, 50, next).await;
        expect(&mut consumer, next..10).await;
    }
}

#[tokio::test]
async fn a_partition_that_is_newer_than_the_subscription_is_read_from_its_start() {
    let mut scene = Scene::with_ten_records().await;
    let client = scene.kafka.client_through(&scene.proxy).set("metadata.max.age.ms", 200);
    let builder = client.build().unwrap().consumer().group_id(unique("group"));
    let mut consumer = builder.subscribe([&scene.topic]).unwrap();
    eventually("an assignment", async || !consumer.assignment().is_empty()).await;
    assert_eq!(consumer.position(&scene.partitions[0]).await.unwrap(), 10);

    let unaware = scene.proxy.on::<support::messages::MetadataRequest>().hold_request();
    scene.kafka.grow_topic(&scene.topic, 2).await;
    scene.producer = producer(&scene.kafka);
    scene.write(1, 1, 3, 10).await;
    unaware.release();
    let records = support::within("records", consumer.recv()).await.unwrap();
    assert_eq!((records.partition(), records.first().offset(), records.len()), (1, 0, 3));
}

#[tokio::test]
async fn a_failure_before_a_partition_stopped_is_forgotten_when_it_reads_again() {
    let scene = Scene::with_ten_records().await;
    let partition = &scene.partitions[0];
    scene.proxy.on::<OffsetFetchRequest>().once().reset();
    let mut consumer =
        scene.consumer(|it| it.group_id(unique("group")).auto_offset_reset(OffsetReset::None));
    assert_eq!(event(&mut consumer).await.unwrap_err().kind(), ErrorKind::NoValidOffset);
    assert!(consumer.metrics().fetch_errors > 0);
    never(MOMENT, "records of a stopped partition", consumer.recv()).await;

    consumer.seek(partition, SeekTo::Offset(0)).unwrap();
    expect(&mut consumer, 0..10).await;
    assert_eq!(consumer.metrics().partitions[partition].state, PartitionState::Reading);
}

#[tokio::test]
async fn a_recreated_topic_is_read_from_its_start_and_gets_no_old_commit() {
    let (mut scene, group) = (Scene::with_ten_records().await, unique("group"));
    scene.kafka.move_leader(&scene.topic, 0, 2).await;
    let mut consumer = scene.consumer(|it| {
        it.group_id(&group).commit_mode(CommitMode::Manual).allow_auto_create_topics(false)
    });
    let old = support::within("records", consumer.recv()).await.unwrap().position();
    assert_eq!(old.next_offset(), 10);

    scene.producer = producer(&scene.kafka);
    scene.kafka.delete_topic(&scene.topic).await;
    scene.kafka.new_topic().name(&scene.topic).replicas(&[&[3, 1, 2]]).create().await;
    scene.write(0, 1, 20, 10).await;
    expect_gap(&mut consumer, GapCause::Recreated, 10, 0).await;
    assert!(!consumer.metrics().partitions[&scene.partitions[0]].idle_for.is_zero());
    consumer.commit_positions([old]).await.unwrap();
    assert_eq!(scene.kafka.committed(&group, &scene.topic).await, [].into());
    expect(&mut consumer, 0..20).await;
}

#[tokio::test]
async fn a_partition_that_does_not_exist_is_reported_soon_and_read_once_it_does() {
    let mut scene = Scene::led_by(&[1]).await;
    let patient = || {
        scene
            .consumer(|it| it.api_timeout(Duration::from_secs(600)).allow_auto_create_topics(false))
    };
    let (mut consumer, mut mistyped) = (patient(), patient());
    let missing = TopicPartition::new(&scene.topic, 1);
    consumer.assign([missing.clone()]).unwrap();
    mistyped.assign([TopicPartition::new(unique("mistyped"), 0)]).unwrap();
    let error = support::within("an error", consumer.position(&missing)).await.unwrap_err();
    assert!(error.to_string().contains("has 1 partition"), "{error}");
    for consumer in [&mut consumer, &mut mistyped] {
        let error = event(consumer).await.unwrap_err();
        assert!(error.kind() == ErrorKind::UnknownTopic && !error.is_fatal(), "{error}");
    }

    scene.kafka.grow_topic(&scene.topic, 2).await;
    scene.producer = producer(&scene.kafka);
    scene.write(1, 1, 1, 10).await;
    let records = support::eventually_some("a record", async || consumer.recv().await.ok()).await;
    assert_eq!(records.topic_partition(), &missing);
}
