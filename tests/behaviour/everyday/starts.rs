//! Where a partition starts when its topic has been grown, created or recreated.

use klamm::{CommitMode, OffsetReset, Record, SeekTo, TopicPartition};
use support::{Habit, Kafka, Rebalancing, Team, Worker, eventually, unique};
use tokio::time::sleep;

use super::*;
use crate::groups::{assigned, recv, revoking, scene};

/// A member that is a process of its own, and starts where the defaults say.
fn latest(kafka: &Kafka, team: &Team) -> ConsumerBuilder {
    team.member_on(kafka.client()).auto_offset_reset(OffsetReset::Latest)
}

async fn has_committed(kafka: &Kafka, team: &Team, offsets: &[(i32, i64)]) {
    let committed = async || Vec::from_iter(kafka.committed(&team.group, &team.topic).await);
    eventually("the commits", async || committed().await == offsets).await;
}

async fn add_a_partition(kafka: &Kafka, team: &Team) {
    kafka.grow_topic(&team.topic, 2).await;
    write(&kafka.client().build().unwrap(), &team.topic, 1, 100).await;
}

under!(all: an_added_partition_is_read_whole_by_whichever_member_gets_it);
async fn an_added_partition_is_read_whole_by_whichever_member_gets_it(way: Rebalancing) {
    let (kafka, team) = scene(way, 1).await;
    team.write(3).await;
    // The range assignor gives the higher partition to the later id.
    let first = team.join(latest(&kafka, &team).client_id("a"));
    has_committed(&kafka, &team, &[(0, 3)]).await;
    add_a_partition(&kafka, &team).await;
    let second = team.join(latest(&kafka, &team).client_id("b"));
    let read = || [first.records(), second.records()].concat();
    eventually("its records", async || read().len() >= 100).await;
    assert_eq!(read(), Vec::from_iter((0..100).map(|offset| (1, offset))));
}

under!(both_protocols: a_partition_added_between_two_deployments_is_read_whole);
async fn a_partition_added_between_two_deployments_is_read_whole(way: Rebalancing) {
    let (kafka, team) = scene(way, 1).await;
    team.write(3).await;
    let mut before = team.join(latest(&kafka, &team));
    has_committed(&kafka, &team, &[(0, 3)]).await;
    before.leave().await;
    add_a_partition(&kafka, &team).await;
    assert_eq!(first_record(&mut team.subscribe(latest(&kafka, &team))).await, (1, 0));
}

#[tokio::test]
async fn an_old_partition_is_not_new_for_being_the_last_without_a_commit() {
    let (kafka, team) = scene(Rebalancing::Eager, 2).await;
    team.write(3).await;
    let _first = latest(&kafka, &team).assign([team.partition(0)]).unwrap();
    has_committed(&kafka, &team, &[(0, 3)]).await;
    let second = latest(&kafka, &team).assign([team.partition(1)]).unwrap();
    assert_eq!(second.position(&team.partition(1)).await.unwrap(), 3);
}

#[tokio::test]
async fn a_member_that_never_commits_reads_a_new_topic_only_once() {
    let (kafka, team) = scene(Rebalancing::Eager, 1).await;
    let later = unique("later");
    let member = latest(&kafka, &team).commit_mode(CommitMode::Manual);
    let mut consumer =
        member.allow_auto_create_topics(false).subscribe([&team.topic, &later]).unwrap();
    assigned(&mut consumer).await;
    consumer.position(&team.partition(0)).await.unwrap();
    kafka.new_topic().name(&later).create().await;
    write(&kafka.client().build().unwrap(), &later, 0, 1).await;
    let partition = recv(&mut consumer).await.topic_partition().clone();

    let _other = team.join(team.member());
    revoking(&mut consumer).await;
    assigned(&mut consumer).await;
    assert_eq!(consumer.position(&partition).await.unwrap(), 1);
}

/// A client that knows the team's topic as it was before it was recreated with 1,000 records, and a
/// producer that keeps it interested.
async fn behind_a_recreation(kafka: &Kafka, team: &Team) -> (Client, klamm::Producer) {
    let client = kafka.client().build().unwrap();
    let producer = client.producer().build().unwrap();
    producer.send(Record::new(&team.topic, "old")).await.unwrap().await.unwrap();
    kafka.delete_topic(&team.topic).await;
    kafka.new_topic().name(&team.topic).create().await;
    write(&kafka.client().build().unwrap(), &team.topic, 0, 1000).await;
    (client, producer)
}

#[tokio::test]
async fn a_seek_holds_on_a_client_that_knew_a_recreated_topic_before() {
    let (kafka, team) = scene(Rebalancing::Eager, 1).await;
    let (client, _producer) = behind_a_recreation(&kafka, &team).await;
    let mut consumer = client.consumer().assign([team.partition(0)]).unwrap();
    consumer.seek(&team.partition(0), SeekTo::Offset(900)).unwrap();
    assert_eq!(first_record(&mut consumer).await, (0, 900));
}

#[tokio::test]
async fn a_commit_or_latest_holds_on_a_client_that_knew_a_recreated_topic_before() {
    for (commit, start) in [(Some(700), 700), (None, 1000)] {
        let (kafka, team) = scene(Rebalancing::Eager, 1).await;
        let (client, _producer) = behind_a_recreation(&kafka, &team).await;
        if let Some(offset) = commit {
            kafka.commit(&team.group, &team.topic, 0, offset).await;
        }
        let consumer = client.consumer().group_id(&team.group);
        let mut consumer = consumer.assign([team.partition(0)]).unwrap();
        assert_eq!(consumer.position(&team.partition(0)).await.unwrap(), start);
        team.write(1).await;
        assert_eq!(first_record(&mut consumer).await, (0, start));
    }
}

under!(both_protocols: a_handover_of_a_recreated_topic_repeats_nothing);
async fn a_handover_of_a_recreated_topic_repeats_nothing(way: Rebalancing) {
    let (kafka, team) = scene(way, 1).await;
    let member = |id| team.member_on(kafka.client()).client_id(id).allow_auto_create_topics(false);
    let mut owner = team.join(member("a"));
    owner.owns(1).await;
    let standby = team.subscribe(member("b"));
    eventually("a standby", async || standby.metrics().rebalances > 0).await;
    kafka.delete_topic(&team.topic).await;
    kafka.new_topic().name(&team.topic).create().await;
    write(&kafka.client().build().unwrap(), &team.topic, 0, 1000).await;

    let standby = Worker::start(standby, Habit::Prompt);
    let read = |owner: &Worker| [owner.records(), standby.records()].concat();
    eventually("the new records", async || read(&owner).len() >= 1000).await;
    _ = owner.close().await;
    write(&kafka.client().build().unwrap(), &team.topic, 0, 1).await;
    eventually("the last record", async || standby.records().contains(&(0, 1000))).await;
    assert_eq!(read(&owner).len(), 1001);
}

#[tokio::test(start_paused = true)]
async fn only_a_send_brings_back_a_deleted_topic() {
    let model = Model::with(0).await;
    let client = model.cluster.client().set("metadata.max.age.ms", 5000).build().unwrap();
    let producer = client.producer().build().unwrap();
    producer.send(Record::new(TOPIC, "old")).await.unwrap().await.unwrap();
    let member = client.consumer().group_id(GROUP).auto_offset_reset(OffsetReset::Earliest);
    let mut member = member.subscribe([TOPIC, "never-seen"]).unwrap();
    let _worker = client.share_consumer().group_id("workers").subscribe([TOPIC]).unwrap();
    first_record(&mut member).await;
    assert!(model.cluster.records("never-seen").is_ok());

    client.admin().delete_topics([TOPIC]).await.into_result().unwrap();
    sleep(seconds(40)).await;
    assert!(model.cluster.records(TOPIC).is_err());
    producer.send(Record::new(TOPIC, "new")).await.unwrap().await.unwrap();
    assert_eq!(model.cluster.records(TOPIC).unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn members_that_never_commit_neither_skip_nor_replay_a_new_topic() {
    for protocol in PROTOCOLS {
        let model = Model::with(0).await;
        let join = || {
            let member = model.consumer().group_protocol(protocol).commit_mode(CommitMode::Manual);
            member
                .allow_auto_create_topics(false)
                .max_poll_records(10)
                .subscribe(["later"])
                .unwrap()
        };
        let mut first = join();
        let second = Worker::start(join(), Habit::Slow(seconds(1)));
        assert!(tokio::time::timeout(seconds(20), first.recv()).await.is_err());
        model.cluster.create_topic("later", 2).unwrap();
        for partition in 0..2 {
            write(&model.client(), "later", partition, 100).await;
        }
        let mut read = 0;
        while let Ok(records) = tokio::time::timeout(seconds(50), first.recv()).await {
            read += records.unwrap().len();
        }
        first.close().await.unwrap();
        second.owns(2).await;
        sleep(seconds(20)).await;
        assert_eq!(read + second.records().len(), 200, "{protocol:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_never_commits_and_stalls_repeats_only_the_records_in_its_hand() {
    let model = Model::with(0).await;
    let member = model.consumer().commit_mode(CommitMode::Manual).max_poll_interval(seconds(60));
    let mut member = member.allow_auto_create_topics(false).subscribe(["later"]).unwrap();
    assert!(tokio::time::timeout(seconds(20), member.recv()).await.is_err());
    model.cluster.create_topic("later", 2).unwrap();
    write(&model.client(), "later", 0, 20).await;
    assert_eq!(member.recv().await.unwrap().len(), 20);
    // Commit markers lie between these, so their count is not their span of offsets.
    let writer = model.client().producer().transactional_id("t");
    let mut writer = writer.build_transactional().await.unwrap();
    for _ in 0..3 {
        let transaction = writer.begin().await.unwrap();
        transaction.send(Record::new("later", "v").partition(1)).await.unwrap().detach();
        transaction.commit().await.unwrap();
    }
    member.seek(&TopicPartition::new("later", 1), SeekTo::Start).unwrap();
    let places = |records: klamm::Records| {
        Vec::from_iter(records.iter().map(|it| (it.topic_partition().partition(), it.offset())))
    };
    assert_eq!(places(member.recv().await.unwrap()), [(1, 0), (1, 2), (1, 4)]);

    sleep(seconds(90)).await;
    let mut again = Vec::new();
    while let Ok(records) = tokio::time::timeout(seconds(50), member.recv()).await {
        again.extend(places(records.unwrap()));
    }
    assert_eq!(again, [(1, 0), (1, 2), (1, 4)]);
}
