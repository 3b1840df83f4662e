//! A controller, while a tool has the consumer.

use klamm::{Checkpoint, ExactlyOnce, SeekTo};
use support::{Rebalancing, never};

use super::*;
use crate::groups::scene;

under!(both_protocols: a_pool_is_paused_moved_committed_and_resubscribed);
async fn a_pool_is_paused_moved_committed_and_resubscribed(way: Rebalancing) {
    let ((kafka, team), journal) = (scene(way, 1).await, Journal::default());
    let consumer = team.subscribe(team.member().set("auto.commit.interval.ms", 0));
    let controller = consumer.controller();
    let mut run = journal.run(consumer.concurrently(4));
    let committed = async || kafka.committed(&team.group, &team.topic).await[&0];
    team.write(3).await;
    journal.has_finished(3).await;
    controller.commit().await.unwrap();
    assert_eq!(committed().await, 3);

    controller.pause_all();
    team.write(1).await;
    controller.seek(&team.partition(0), SeekTo::Offset(1)).unwrap();
    never(MOMENT, "a handler", journal.has_started(4)).await;
    controller.commit().await.unwrap();
    assert_eq!(committed().await, 1);
    controller.resume_all();
    journal.has_finished(6).await;
    assert_eq!(journal.finished_in(0), [0, 1, 1, 2, 2, 3]);

    let other = kafka.topic(2).await;
    write(&kafka.client().build().unwrap(), &other, 1, "a", 1).await;
    controller.subscribe([&other]).unwrap();
    journal.has_finished(7).await;
    assert_eq!((journal.finished_in(1), committed().await), (vec![0], 4));
    run.stop().await.unwrap();
    assert!(controller.subscribe([&other]).unwrap_err().is_fatal());
}

#[tokio::test]
async fn a_partitions_stream_follows_a_pause_and_a_seek() {
    let scene = Scene::with_keys("ab").await;
    let consumer = scene.consumer().await;
    let (controller, mut streams) = (consumer.controller(), consumer.split().unwrap());
    let mut stream = within("a stream", streams.recv()).await.unwrap().unwrap();
    let partition = stream.topic_partition().clone();
    let mut next = async || {
        let record = stream.recv().await.unwrap();
        record.mark_done();
        record.offset()
    };
    assert_eq!(within("records", async { [next().await, next().await] }).await, [0, 1]);
    controller.pause([&partition]).unwrap();
    controller.restore(&Checkpoint::new(partition.clone(), 1)).unwrap();
    never(MOMENT, "a record", next()).await;
    controller.resume([&partition]).unwrap();
    assert_eq!(within("a record", next()).await, 1);
    controller.commit().await.unwrap();
    assert_eq!(scene.committed().await, [2]);
}

#[tokio::test]
async fn a_seek_outlasts_the_step_that_it_interrupts_and_a_commit_never_passes_a_step() {
    let (kafka, team) = scene(Rebalancing::Eager, 1).await;
    team.write(4).await;
    let producer = kafka.client().build().unwrap().producer().transactional_id(unique("steered"));
    let mut pipeline = ExactlyOnce::start(team.member(), [&team.topic], producer).await.unwrap();
    let controller = pipeline.consumer().controller();
    let committed = async || kafka.stably_committed(&team.group, &team.topic).await;

    let step = within("a step", pipeline.next_step()).await.unwrap();
    controller.commit().await.unwrap();
    assert_eq!(committed().await.values().sum::<i64>(), 0);
    controller.seek(&team.partition(0), SeekTo::Offset(3)).unwrap();
    step.abort().await.unwrap();

    let step = within("a step", pipeline.next_step()).await.unwrap();
    assert_eq!(Vec::from_iter(step.records().map(|it| it.offset())), [3]);
    controller.seek(&team.partition(0), SeekTo::Offset(1)).unwrap();
    step.commit().await.unwrap();

    let step = within("a step", pipeline.next_step()).await.unwrap();
    let offsets = Vec::from_iter(step.records().map(|it| it.offset()));
    step.commit().await.unwrap();
    assert_eq!((offsets[0], committed().await[&0]), (1, 1 + offsets.len() as i64));
}
