//! New leaders, truncated logs, and reading from followers.

use std::time::Duration;

use klamm::{Consumer, ErrorKind, GapCause, OffsetReset, SeekTo};
use support::messages::{
    FetchRequest, ListOffsetsRequest, OffsetFetchRequest, OffsetForLeaderEpochRequest,
};
use support::{ResponseError, Rule, eventually, never};

use super::{MOMENT, Scene, event, expect, expect_gap};

/// Has new leaders say that the last epoch ended at `offset`.
fn end_epochs_at(scene: &Scene, offset: i64) -> Rule {
    scene.proxy.on::<OffsetForLeaderEpochRequest>().rewrite_reply(move |reply| {
        reply.topics[0].partitions[0].end_offset = offset;
    })
}

#[tokio::test]
async fn a_check_with_the_new_leader_that_fails_or_is_vague_moves_nothing() {
    let scene = Scene::with_ten_records().await;
    let mut consumer = scene.consumer(|it| it);
    expect(&mut consumer, 0..10).await;

    let resets = scene.proxy.on::<OffsetForLeaderEpochRequest>().times(2).reset();
    scene.kafka.move_leader(&scene.topic, 0, 2).await;
    scene.write(0, 1, 2, 10).await;
    expect(&mut consumer, 10..12).await;
    assert_eq!(resets.count(), 2);

    let undefined = end_epochs_at(&scene, -1);
    scene.kafka.move_leader(&scene.topic, 0, 3).await;
    scene.write(0, 1, 2, 10).await;
    expect(&mut consumer, 12..14).await;
    assert!(undefined.count() > 0);
}

#[tokio::test]
async fn truncation_is_a_gap_or_an_error_with_both_offsets() {
    let scene = Scene::with_ten_records().await;
    let mut lenient = scene.consumer(|it| it);
    let mut strict = scene.consumer(|it| it.auto_offset_reset(OffsetReset::None));
    strict.seek(&scene.partitions[0], SeekTo::Start).unwrap();
    let mut behind = scene.consumer(|it| it.max_poll_records(2));
    tokio::join!(
        expect(&mut lenient, 0..10),
        expect(&mut strict, 0..10),
        expect(&mut behind, 0..2)
    );

    end_epochs_at(&scene, 6);
    scene.kafka.move_leader(&scene.topic, 0, 2).await;
    expect_gap(&mut lenient, GapCause::Truncated, 10, 6).await;
    expect(&mut lenient, 6..10).await;
    let error = event(&mut strict).await.unwrap_err();
    assert_eq!((error.kind(), error.offset()), (ErrorKind::NoValidOffset, Some(10)));
    assert!(error.to_string().contains("could go on at 6"), "{error}");

    // It had only prefetched the lost records, so it fetches again and has no gap.
    let from_two =
        |fetch: &FetchRequest| fetch.topics.iter().any(|it| it.partitions[0].fetch_offset == 2);
    eventually("a new fetch", async || scene.fetches().iter().any(|it| from_two(&it.body))).await;
    expect(&mut behind, 2..10).await;
}

#[tokio::test]
async fn a_leader_that_is_older_than_the_commit_cannot_declare_a_truncation() {
    let (scene, group) = (Scene::with_ten_records().await, support::unique("group"));
    scene.kafka.commit(&group, &scene.topic, 0, 6).await;
    let newer = scene.kafka.batches(&scene.topic, 0).await[0].leader_epoch + 1;
    scene.proxy.on::<OffsetFetchRequest>().rewrite_reply(move |reply| {
        let partitions =
            reply.groups.iter_mut().flat_map(|it| &mut it.topics).flat_map(|it| &mut it.partitions);
        partitions.for_each(|it| it.committed_leader_epoch = newer);
        let in_older_versions = reply.topics.iter_mut().flat_map(|it| &mut it.partitions);
        in_older_versions.for_each(|it| it.committed_leader_epoch = newer);
    });
    let deposed = end_epochs_at(&scene, 3);
    let mut consumer = scene.consumer(|it| it.group_id(&group));
    deposed.fired_times(2).await;
    deposed.remove();
    scene.kafka.move_leader(&scene.topic, 0, 2).await;
    expect(&mut consumer, 6..10).await;
}

#[tokio::test]
async fn word_of_a_truncation_from_before_a_seek_does_not_undo_it() {
    let scene = Scene::with_ten_records().await;
    let mut consumer = scene.consumer(|it| it);
    expect(&mut consumer, 0..10).await;
    end_epochs_at(&scene, 3);
    let held = scene.proxy.on::<OffsetForLeaderEpochRequest>().hold_reply();
    scene.kafka.move_leader(&scene.topic, 0, 2).await;
    held.fired().await;
    consumer.seek(&scene.partitions[0], SeekTo::Offset(8)).unwrap();
    held.release();
    expect(&mut consumer, 8..10).await;
    never(MOMENT, "a gap", consumer.next_event()).await;
}

#[tokio::test]
async fn a_broker_that_may_ignore_the_epochs_of_a_session_is_fetched_from_without_one() {
    let scene = Scene::with_ten_records().await;
    let offers = scene.proxy.on::<support::messages::ApiVersionsRequest>();
    offers.limit_versions(support::ApiKey::Fetch, 4..=11);
    let mut consumer = scene.consumer(|it| it.max_partition_fetch_bytes(1));
    expect(&mut consumer, 0..10).await;
    assert!(scene.fetches().iter().all(|it| it.body.session_epoch == -1));
}

/// A consumer in the rack of broker 2, once it has read all that there is and has been sent there.
async fn near_follower(scene: &Scene, lease_ms: u32) -> Consumer {
    let asked = scene.proxy.on::<FetchRequest>().to(&scene.kafka.address(2).await).observe();
    let client = scene.kafka.client_through(&scene.proxy).set("metadata.max.age.ms", lease_ms);
    let builder = client.build().unwrap().consumer().client_rack("rack-2");
    let builder =
        builder.auto_offset_reset(OffsetReset::Earliest).fetch_max_wait(Duration::from_millis(50));
    let mut consumer = builder.assign(scene.partitions.clone()).unwrap();
    expect(&mut consumer, 0..10).await;
    asked.fired().await;
    consumer
}

#[tokio::test]
async fn a_consumer_reads_from_the_follower_in_its_rack_and_asks_the_leader_for_offsets() {
    let scene = Scene::with_ten_records().await;
    let mut consumer = near_follower(&scene, 300_000).await;
    scene.proxy.clear_history();
    scene.write(0, 1, 2, 10).await;
    expect(&mut consumer, 10..12).await;
    consumer.seek(&scene.partitions[0], SeekTo::Start).unwrap();
    expect(&mut consumer, 0..12).await;

    let (leader, follower) = (scene.kafka.address(1).await, scene.kafka.address(2).await);
    assert!(scene.fetches().iter().all(|fetch| fetch.address == follower));
    let listings = scene.proxy.requests::<ListOffsetsRequest>();
    assert_eq!(listings.iter().map(|it| &it.address).collect::<Vec<_>>(), [&leader]);
}

#[tokio::test]
async fn a_follower_that_fails_causes_no_reset_and_no_repeat() {
    let scene = Scene::with_ten_records().await;
    let mut consumer = near_follower(&scene, 300_000).await;
    let follower = scene.kafka.address(2).await;
    let to_follower = || scene.proxy.on::<FetchRequest>().to(&follower);
    let lists_it = |fetch: &FetchRequest| !fetch.topics.is_empty();
    let faults = [
        to_follower().when(lists_it).once().fail(ResponseError::OffsetOutOfRange),
        to_follower().when(lists_it).once().reset(),
    ];
    for offset in 10..14 {
        scene.write(0, 1, 1, 10).await;
        expect(&mut consumer, offset..offset + 1).await;
    }
    assert_eq!(faults.map(|fault| fault.count()), [1, 1]);
    assert_eq!(scene.proxy.requests::<ListOffsetsRequest>().len(), 1);
}

#[tokio::test]
async fn the_leader_is_asked_again_after_metadata_max_age_however_short() {
    let scene = Scene::with_ten_records().await;
    let mut consumer = near_follower(&scene, 0).await;
    scene.proxy.on::<FetchRequest>().to(&scene.kafka.address(1).await).observe().fired().await;
    scene.write(0, 1, 2, 10).await;
    expect(&mut consumer, 10..12).await;
}

#[tokio::test]
async fn a_follower_that_only_the_leader_can_reach_does_not_stop_the_consumer() {
    let scene = Scene::with_ten_records().await;
    let mut consumer = near_follower(&scene, 300_000).await;
    let follower = scene.kafka.address(2).await;
    scene.proxy.on_dial().to(&follower).refuse();
    scene.proxy.reset_connections_to(&follower);
    scene.write(0, 1, 2, 10).await;
    expect(&mut consumer, 10..12).await;

    scene.proxy.heal();
    let asked = scene.proxy.on::<FetchRequest>().to(&follower).observe();
    crate::producer::skip_seconds(31).await;
    scene.write(0, 1, 2, 10).await;
    expect(&mut consumer, 12..14).await;
    asked.fired().await;
}

#[tokio::test]
async fn a_follower_that_is_silent_for_longer_than_its_lease_does_not_stop_the_consumer() {
    let scene = Scene::with_ten_records().await;
    scene.proxy.on_dial().to(&scene.kafka.address(2).await).hold();
    let client = scene.kafka.client_through(&scene.proxy).set("metadata.max.age.ms", 0);
    let client = client.set("socket.connection.setup.timeout.ms", 1500).build().unwrap();
    let builder = client.consumer().client_rack("rack-2").auto_offset_reset(OffsetReset::Earliest);
    let mut consumer = builder.assign(scene.partitions.clone()).unwrap();
    expect(&mut consumer, 0..10).await;
}

#[tokio::test]
async fn a_seek_leaves_the_error_of_the_old_position_behind() {
    let scene = Scene::with_ten_records().await;
    scene.proxy.on::<FetchRequest>().fail(ResponseError::CorruptMessage);
    let mut consumer = scene.consumer(|it| it);
    support::within("an error", consumer.recv()).await.unwrap_err();
    consumer.seek(&scene.partitions[0], SeekTo::End).unwrap();
    assert_eq!(consumer.position(&scene.partitions[0]).await.unwrap(), 10);
}
