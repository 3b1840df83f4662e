//! Subscriptions that change, and topics that change under them.

use klamm::{ConsumerBuilder, OffsetReset, Record};
use support::{Habit, Kafka, Rebalancing, Team, Worker, eventually, unique};

use super::{assigned, recv, revoking, scene};

/// A member that starts at the end, and notices new metadata quickly.
fn watchful(kafka: &Kafka, team: &Team) -> ConsumerBuilder {
    let member = team.member_on(kafka.client().set("metadata.max.age.ms", 500));
    member.auto_offset_reset(OffsetReset::Latest).allow_auto_create_topics(false)
}

async fn write(kafka: &Kafka, topic: &str, partition: i32) {
    let producer = kafka.client().build().unwrap().producer().build().unwrap();
    let record = Record::new(topic, b"record").partition(partition);
    producer.send(record).await.unwrap().await.unwrap();
}

under!(all: topics_and_partitions_that_appear_later_are_read_from_their_start);
async fn topics_and_partitions_that_appear_later_are_read_from_their_start(way: Rebalancing) {
    let (kafka, team) = scene(way, 1).await;
    team.write(1).await;
    let later = unique("later");
    let mut consumer = watchful(&kafka, &team).subscribe([&team.topic, &later]).unwrap();
    assigned(&mut consumer).await;
    assert_eq!(consumer.position(&team.partition(0)).await.unwrap(), 1);

    kafka.new_topic().name(&later).create().await;
    write(&kafka, &later, 0).await;
    let records = recv(&mut consumer).await;
    assert_eq!((records.topic(), records.first().offset()), (later.as_str(), 0));
    drop(records);

    kafka.grow_topic(&team.topic, 2).await;
    write(&kafka, &team.topic, 1).await;
    let records = recv(&mut consumer).await;
    assert_eq!((records.topic_partition(), records.first().offset()), (&team.partition(1), 0));
}

under!(both_protocols: a_pattern_matches_whole_names_now_and_later);
async fn a_pattern_matches_whole_names_now_and_later(rebalancing: Rebalancing) {
    let (kafka, team) = scene(rebalancing, 1).await;
    let name = |suffix| format!("{}-{suffix}", team.topic);
    kafka.new_topic().name(&name("1")).create().await;
    kafka.new_topic().name(&name("1-other")).create().await;
    let consumer = watchful(&kafka, &team).subscribe_pattern(&name("[0-9]")).unwrap();
    let mut worker = Worker::start(consumer, Habit::Prompt);
    worker.owns(1).await;

    kafka.new_topic().name(&name("2")).create().await;
    write(&kafka, &name("2"), 0).await;
    eventually("its first record", async || worker.records() == [(0, 0)]).await;
    assert_eq!(worker.assignment(), [(name("1"), 0), (name("2"), 0)].into());
    worker.leave().await;
}

under!(both_protocols: a_pattern_looks_ahead_unless_the_broker_does_the_matching);
async fn a_pattern_looks_ahead_unless_the_broker_does_the_matching(rebalancing: Rebalancing) {
    let (kafka, team) = scene(rebalancing, 1).await;
    let name = |suffix| format!("{}-{suffix}", team.topic);
    kafka.new_topic().name(&name("live")).create().await;
    kafka.new_topic().name(&name("dead")).create().await;
    let mut consumer = watchful(&kafka, &team).subscribe_pattern(&name("(?!dead).*")).unwrap();
    if rebalancing == Rebalancing::Kip848 {
        let error = support::within("a refusal", consumer.recv()).await.unwrap_err();
        assert_eq!(error.code(), Some(klamm::ErrorCode::INVALID_REGULAR_EXPRESSION), "{error}");
    } else {
        assert_eq!(assigned(&mut consumer).await, [klamm::TopicPartition::new(name("live"), 0)]);
    }
}

#[tokio::test]
async fn a_pattern_leaves_out_what_is_blacklisted() {
    let (kafka, team) = scene(Rebalancing::Eager, 1).await;
    kafka.new_topic().name(&format!("{}-dead-1", team.topic)).create().await;
    let member = team.member().set("topic.blacklist", "^tmp,dead");
    let consumer = member.subscribe_pattern(&format!("{}.*", team.topic)).unwrap();
    assert_eq!(consumer.subscribed_partitions().await.unwrap(), [team.partition(0)]);
}

under!(all: a_new_subscription_commits_the_old_topic_and_reads_the_new);
async fn a_new_subscription_commits_the_old_topic_and_reads_the_new(rebalancing: Rebalancing) {
    let (kafka, team) = scene(rebalancing, 1).await;
    let other = kafka.topic(1).await;
    team.write(1).await;
    write(&kafka, &other, 0).await;
    let mut consumer = team.member().subscribe_pattern(&team.topic).unwrap();
    recv(&mut consumer).await;

    consumer.subscribe([&other]).unwrap();
    assert_eq!(revoking(&mut consumer).await.partitions(), [team.partition(0)]);
    team.write(1).await;
    assert_eq!(recv(&mut consumer).await.topic(), other);
    assert_eq!(consumer.assignment().len(), 1);
    assert_eq!(kafka.committed(&team.group, &team.topic).await, [(0, 1)].into());

    consumer.subscribe([&team.topic]).unwrap();
    assert_eq!(recv(&mut consumer).await.first().offset(), 1);
}

#[tokio::test]
async fn the_leader_watches_the_topics_of_other_members() {
    let (kafka, team) = scene(Rebalancing::Eager, 1).await;
    let other = kafka.topic(1).await;
    let leader = team.join(watchful(&kafka, &team));
    leader.owns(1).await;
    let follower = Worker::start(team.member().subscribe([&other]).unwrap(), Habit::Prompt);
    follower.owns(1).await;
    kafka.grow_topic(&other, 3).await;
    follower.owns(3).await;
}

under!(both_protocols: a_member_reads_a_recreated_topic_from_its_start);
async fn a_member_reads_a_recreated_topic_from_its_start(rebalancing: support::Rebalancing) {
    let (kafka, team) = super::scene(rebalancing, 1).await;
    team.write(5).await;
    let mut consumer = team.subscribe(team.member().allow_auto_create_topics(false));
    while super::recv(&mut consumer).await.last().offset() < 4 {}
    consumer.commit().await.unwrap();

    kafka.delete_topic(&team.topic).await;
    kafka.new_topic().name(&team.topic).create().await;
    let producer = kafka.client().build().unwrap().producer().build().unwrap();
    producer.send(klamm::Record::new(&team.topic, "new")).await.unwrap().await.unwrap();
    let next = async {
        loop {
            // While the topic is missing, that may be reported.
            match consumer.recv().await {
                Ok(records) => return records,
                Err(error) => assert!(!error.is_fatal(), "{error}"),
            }
        }
    };
    let records = support::within("the new record", next).await;
    assert_eq!((records.first().offset(), records.first().value()), (0, Some(&b"new"[..])));
}
