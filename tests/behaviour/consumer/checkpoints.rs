//! Offsets as values: checkpoints, commits by number, and partitions that come and go.

use klamm::{Checkpoint, CommitMode, ErrorKind, SeekTo};
use support::messages::{ApiVersionsRequest, MetadataRequest, OffsetCommitRequest};
use support::{eventually, never, unique};

use super::*;

async fn receive(consumer: &mut Consumer) -> klamm::Records {
    within("records", consumer.recv()).await.unwrap()
}

#[tokio::test]
async fn a_stored_checkpoint_goes_on_after_its_record_or_notices_a_recreated_topic() {
    let mut scene = Scene::with_ten_records().await;
    let mut first = scene.consumer(|it| it.allow_auto_create_topics(false));
    let third = receive(&mut first).await.iter().nth(2).unwrap().position();
    let stored: Checkpoint = third.checkpoint().to_string().parse().unwrap();
    let epoch = scene.kafka.batches(&scene.topic, 0).await[0].leader_epoch;
    assert_eq!((stored.next_offset(), stored.leader_epoch()), (3, Some(epoch)));
    let restore = |reset| {
        let builder = scene.client.consumer().auto_offset_reset(reset);
        builder.allow_auto_create_topics(false).assign_at([&stored]).unwrap()
    };
    expect(&mut restore(OffsetReset::Latest), 3..10).await;
    first.close().await.unwrap();

    scene.kafka.delete_topic(&scene.topic).await;
    scene.kafka.new_topic().name(&scene.topic).replicas(&[&[1, 2, 3]]).create().await;
    let [mut lenient, mut strict] = [OffsetReset::Latest, OffsetReset::None].map(restore);
    scene.producer = producer(&scene.kafka);
    scene.write(0, 1, 20, 10).await;
    expect_gap(&mut lenient, GapCause::Recreated, 3, 0).await;
    expect(&mut lenient, 0..20).await;
    let error = event(&mut strict).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoValidOffset);
    assert!(error.to_string().contains("created again"), "{error}");

    // The same where the consumer already knows the new topic.
    lenient.restore(&stored).unwrap();
    expect_gap(&mut lenient, GapCause::Recreated, 3, 0).await;
    expect(&mut lenient, 0..20).await;
    let mut member = scene.consumer(|it| it.group_id(unique("group")));
    receive(&mut member).await;
    assert_eq!(member.commit_offsets([stored]).await.unwrap_err().kind(), ErrorKind::NotAssigned);
}

#[tokio::test]
async fn a_checkpoint_speaks_only_of_its_own_topic_even_before_metadata_has_come() {
    let (mut scene, group) = (Scene::with_ten_records().await, unique("group"));
    let partition = scene.partitions[0].clone();
    let client = scene.kafka.client_through(&scene.proxy);
    let builder = || {
        let builder = client.clone().build().unwrap().consumer();
        builder.group_id(&group).allow_auto_create_topics(false)
    };
    let manual = || builder().commit_mode(CommitMode::Manual).assign([partition.clone()]).unwrap();
    let stored = receive(&mut scene.consumer(|it| it)).await.first().position().checkpoint();
    let restored = builder().assign_at([&stored]).unwrap();
    assert_eq!(restored.checkpoint(&partition).unwrap(), stored);
    restored.close().await.unwrap();
    let consumer = manual();
    within("a commit", consumer.commit_offsets([stored.clone()])).await.unwrap();
    consumer.close().await.unwrap();

    scene.kafka.delete_topic(&scene.topic).await;
    scene.kafka.new_topic().name(&scene.topic).replicas(&[&[1, 2, 3]]).create().await;
    scene.producer = producer(&scene.kafka);
    scene.write(0, 1, 5, 10).await;
    scene.proxy.clear_history();
    let has_topics = |it: &MetadataRequest| it.topics.as_ref().is_some_and(|it| !it.is_empty());
    scene.proxy.on::<MetadataRequest>().when(has_topics).delay(MOMENT / 4);
    let consumer = manual();
    consumer.group_offsets_at([stored.clone()]).unwrap_err();
    let error = within("a refusal", consumer.commit_offsets([stored.clone()])).await.unwrap_err();
    assert!(error.to_string().contains("recreated"), "{error}");
    builder().assign_at([&stored]).unwrap().close().await.unwrap();
    assert!(scene.proxy.requests::<OffsetCommitRequest>().is_empty());

    let mut moved = builder().group_id("").assign_at([&stored]).unwrap();
    moved.seek(&partition, SeekTo::Offset(4)).unwrap();
    expect(&mut moved, 4..5).await;
}

#[tokio::test]
async fn a_number_is_committed_with_its_metadata_in_either_direction() {
    let (scene, group) = (Scene::with_ten_records().await, unique("group"));
    let consumer = scene.consumer(|it| it.group_id(&group).commit_mode(CommitMode::Manual));
    let partition = &scene.partitions[0];
    let at = |offset, text: &str| Checkpoint::new(partition.clone(), offset).with_metadata(text);
    for offset in [at(7, "file-1.parquet é"), at(7, "file-2"), at(2, ""), at(9, "last")] {
        consumer.commit_offsets([offset.clone()]).await.unwrap();
        let sent = scene.proxy.requests::<OffsetCommitRequest>().pop().unwrap().body;
        let sent = sent.topics[0].partitions[0].committed_metadata.as_deref();
        assert_eq!(sent.unwrap_or_default(), offset.metadata());
        let committed = scene.kafka.committed(&group, &scene.topic).await;
        assert_eq!(committed, [(0, offset.next_offset())].into());
        assert_eq!(consumer.committed_checkpoint(partition).await.unwrap(), Some(offset));
    }

    let other = Checkpoint::new(TopicPartition::new(&scene.topic, 1), 0);
    for (offset, cause) in [
        (at(-1, ""), "negative"),
        (at(3, &"x".repeat(5000)), "OFFSET_METADATA_TOO_LARGE"),
        (other, "not assigned"),
    ] {
        let error = within("a refusal", consumer.commit_offsets([offset])).await.unwrap_err();
        assert!(error.to_string().contains(cause) && !error.is_fatal(), "{error}");
    }
    assert_eq!(scene.kafka.committed(&group, &scene.topic).await, [(0, 9)].into());
}

#[tokio::test]
async fn a_number_is_marked_without_its_records_and_never_beyond_them() {
    let (scene, group) = (Scene::with_ten_records().await, unique("group"));
    let marking = |it: ConsumerBuilder| it.group_id(&group).commit_mode(CommitMode::Marked);
    let mut consumer = scene.consumer(|it| marking(it).set("auto.commit.interval.ms", 20));
    let at = |offset| Checkpoint::new(scene.partitions[0].clone(), offset).with_metadata("note");
    expect(&mut consumer, 0..10).await;
    assert_eq!(consumer.mark_offset(&at(11)).unwrap_err().kind(), ErrorKind::Config);
    consumer.mark_offset(&at(6)).unwrap();
    consumer.mark_offset(&at(4)).unwrap();
    let committed = async || consumer.committed_checkpoint(&scene.partitions[0]).await.unwrap();
    eventually("the mark's commit", async || {
        committed().await.is_some_and(|it| it.next_offset() == 6)
    })
    .await;
    assert_eq!(committed().await.unwrap().metadata(), "note");
    consumer.mark_offset(&at(8)).unwrap();
    consumer.close().await.unwrap();
    assert_eq!(scene.kafka.committed(&group, &scene.topic).await, [(0, 8)].into());
}

#[tokio::test]
async fn a_seek_neither_undoes_a_mark_by_number_nor_finishes_what_lies_behind_it() {
    let scene = Scene::led_by(&[1]).await;
    scene.write(0, 1, 100, 10).await;
    let partition = &scene.partitions[0];
    let at = |offset| Checkpoint::new(partition.clone(), offset);
    for (later_mark, expected) in [(60, 60), (0, 50)] {
        let group = unique("group");
        let marking = |it: ConsumerBuilder| it.group_id(&group).commit_mode(CommitMode::Marked);
        let mut consumer = scene.consumer(|it| marking(it).max_poll_records(1));
        expect(&mut consumer, 0..100).await;
        consumer.mark_offset(&at(50)).unwrap();
        consumer.seek(partition, SeekTo::Offset(90)).unwrap();
        consumer.mark_offset(&at(later_mark)).unwrap();
        consumer.close().await.unwrap();
        assert_eq!(scene.kafka.committed(&group, &scene.topic).await, [(0, expected)].into());
    }
}

#[tokio::test]
async fn a_marks_metadata_is_committed_past_a_marker_and_when_only_it_has_changed() {
    let (scene, group) = (Scene::led_by(&[1]).await, unique("group"));
    let producer = scene.client.producer().transactional_id(unique("marker"));
    let mut producer = producer.build_transactional().await.unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction.send(Record::new(&scene.topic, "v")).await.unwrap().detach();
    transaction.commit().await.unwrap();
    // It is written after the commit is answered, and until then a consumer is caught up at 0.
    eventually("the marker", async || scene.kafka.end_offsets(&scene.topic).await == [2]).await;

    let marking = |it: ConsumerBuilder| it.group_id(&group).commit_mode(CommitMode::Marked);
    let mut consumer =
        scene.consumer(|it| marking(it).caught_up_events(true).set("auto.commit.interval.ms", 20));
    let partition = &scene.partitions[0];
    expect(&mut consumer, 0..1).await;
    expect_caught_up(&mut consumer).await;
    for (offset, text) in [(1, "first"), (2, "second")] {
        let mark = Checkpoint::new(partition.clone(), offset).with_metadata(text);
        consumer.mark_offset(&mark).unwrap();
        eventually(text, async || {
            let committed = consumer.committed_checkpoint(partition).await.unwrap();
            committed.is_some_and(|it| (it.next_offset(), it.metadata()) == (2, text))
        })
        .await;
    }
}

#[tokio::test]
async fn a_number_goes_into_a_transaction_with_its_metadata() {
    let (scene, group) = (Scene::with_ten_records().await, unique("group"));
    let consumer = scene.consumer(|it| it.group_id(&group).commit_mode(CommitMode::Manual));
    let producer = scene.client.producer().transactional_id(unique("numbers"));
    let mut producer = producer.build_transactional().await.unwrap();
    let at = |offset| Checkpoint::new(scene.partitions[0].clone(), offset).with_metadata("note");
    for (offset, commits) in [(4, true), (9, false)] {
        let transaction = producer.begin().await.unwrap();
        transaction.send_offsets(consumer.group_offsets_at([at(offset)]).unwrap()).await.unwrap();
        if commits { transaction.commit().await } else { transaction.abort().await }.unwrap();
        assert_eq!(consumer.committed_checkpoint(&scene.partitions[0]).await.unwrap(), Some(at(4)));
    }
}

#[tokio::test]
async fn partitions_come_and_go_without_disturbing_the_others() {
    let scene = Scene::led_by(&[1, 2, 3]).await;
    for partition in 0..3 {
        scene.write(partition, 1, 5, 10).await;
    }
    let [first, second, third] = &scene.partitions[..] else { unreachable!() };
    let builder = scene.client.consumer().auto_offset_reset(OffsetReset::Earliest);
    let mut consumer = builder.assign_at([Checkpoint::new(first.clone(), 3)]).unwrap();
    expect(&mut consumer, 3..5).await;
    consumer.add_partitions_at([Checkpoint::new(second.clone(), 4)]).unwrap();
    consumer.add_partitions([third.clone()]).unwrap();
    expect_each(&mut consumer, &[(1, 4..5), (2, 0..5)]).await;

    consumer.remove_partitions([second]).unwrap();
    scene.write(1, 1, 1, 10).await;
    scene.write(0, 1, 1, 10).await;
    expect(&mut consumer, 5..6).await;
    assert_eq!(consumer.assignment(), [first.clone(), third.clone()]);
    assert_eq!(consumer.checkpoint(third).unwrap().next_offset(), 5);
}

#[tokio::test]
async fn a_consumer_tells_offsets_by_time_both_ends_and_where_it_caught_up() {
    let scene = Scene::led_by(&[1]).await;
    let (partition, record) = (&scene.partitions[0], || Record::new(&scene.topic, "v"));
    scene.write_batch([1000, 2000, 3000].map(|time| record().timestamp(time))).await;
    let producer = scene.client.producer().transactional_id(unique("open"));
    let mut producer = producer.build_transactional().await.unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction.send(record().timestamp(3000)).await.unwrap().await.unwrap();

    let mut consumer = scene.consumer(|it| it.caught_up_offsets(true));
    for (time, offset) in [(0, Some(0)), (1001, Some(1)), (3000, Some(2)), (3001, None)] {
        assert_eq!(consumer.offset_for_time(partition, time).await.unwrap(), offset);
    }
    assert_eq!(consumer.watermarks(partition).await.unwrap(), 0..3);
    assert_eq!(consumer.high_watermark(partition).await.unwrap(), 4);
    expect(&mut consumer, 0..3).await;
    let Event::CaughtUpAt(end) = event(&mut consumer).await.unwrap() else { panic!("no end") };
    assert_eq!((end.topic_partition(), end.next_offset()), (partition, 3));
}

#[tokio::test]
async fn a_seek_or_a_resume_gets_past_the_fetch_in_flight() {
    let scene = Scene::led_by(&[1, 1]).await;
    scene.write(0, 1, 5, 10).await;
    // A busy broker's handshake can be so slow that waiting out the poll is rightly thought quicker.
    scene.client.partitions(&scene.topic).await.unwrap();
    let asked = scene.proxy.requests::<ApiVersionsRequest>();
    let offer = asked.iter().filter_map(|it| it.reply()).find(|it| it.error_code == 0).unwrap();
    scene.proxy.on::<ApiVersionsRequest>().answer(move |_| offer.clone());
    let mut consumer = scene.consumer(|it| it.fetch_max_wait(Duration::from_millis(900)));
    let (controller, first) = (consumer.controller(), &scene.partitions[0]);
    expect(&mut consumer, 0..5).await;
    // This poll never ends, so only another connection can bring anything.
    let hold_poll = async || {
        let held = scene.proxy.on::<FetchRequest>().once().hold_request();
        held.fired().await;
        held
    };
    let _held = hold_poll().await;
    controller.seek(first, SeekTo::Offset(2)).unwrap();
    expect(&mut consumer, 2..5).await;

    controller.pause([first]).unwrap();
    let _held = hold_poll().await;
    scene.write(0, 1, 1, 10).await;
    controller.resume([first]).unwrap();
    expect(&mut consumer, 5..6).await;
    assert_eq!(consumer.metrics().fetch_errors, 0);
}

#[tokio::test]
async fn a_consumers_first_fetch_does_not_hold_up_a_seek() {
    let scene = Scene::with_ten_records().await;
    let mut consumer = scene.consumer(|it| it.auto_offset_reset(OffsetReset::Latest));
    eventually("a fetch", async || !scene.fetches().is_empty()).await;
    consumer.seek(&scene.partitions[0], SeekTo::Offset(8)).unwrap();
    expect(&mut consumer, 8..10).await;
    let first = &scene.fetches()[0];
    assert!(first.body.max_wait_ms < 100 || first.reply().is_none());
}

#[tokio::test]
async fn frequent_seeks_cost_few_connections_and_leave_no_fetch_sessions_behind() {
    let scene = Scene::with_ten_records().await;
    let mut consumer = scene.consumer(|it| it);
    expect(&mut consumer, 0..10).await;
    let (began, dials) = (std::time::Instant::now(), scene.proxy.dials().len());
    for _ in 0..40 {
        let fetches = scene.fetches().len();
        consumer.seek(&scene.partitions[0], SeekTo::Offset(10)).unwrap();
        eventually("a fetch", async || scene.fetches().len() > fetches).await;
    }
    let dials = scene.proxy.dials().len() - dials;
    assert!(dials <= 3 + began.elapsed().as_secs() as usize, "{dials} in {:?}", began.elapsed());
    // A session is opened by the answer, so nobody would close that of a fetch which was given up.
    let mut opening = scene.fetches().into_iter().filter(|it| it.body.session_epoch == 0);
    assert!(opening.all(|it| it.body.max_wait_ms < 100 || it.body.session_id == 0));
}

#[tokio::test]
async fn pausing_all_covers_partitions_that_come_later() {
    let scene = Scene::with_ten_records().await;
    let builder = scene.client.consumer().auto_offset_reset(OffsetReset::Earliest);
    let mut consumer = builder.assign([]).unwrap();
    consumer.pause_all();
    consumer.add_partitions(scene.partitions.clone()).unwrap();
    never(MOMENT, "records", consumer.recv()).await;
    consumer.resume_all();
    expect(&mut consumer, 0..10).await;
}
