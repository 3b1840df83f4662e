//! A fault that is aimed at one topic spares the others, also within one request.

use std::time::Duration;

use klamm::admin::{ConfigChange, ConfigResource, Outcomes};
use klamm::testing::{ApiKey, TestCluster};
use klamm::{ErrorCode, NewTopic, Record, SeekTo, TopicPartition};
use support::{never, within};

use crate::{GROUP, Rig, TOPIC, receive, text};

const OTHER: &str = "refunds";
const CODE: ErrorCode = ErrorCode::POLICY_VIOLATION;

/// One broker, so that both topics share each request.
async fn two_topics() -> Rig {
    let builder = TestCluster::builder().brokers(1).set("share.auto.offset.reset", "earliest");
    let rig = Rig::on(builder).await;
    rig.cluster.create_topic(OTHER, 1).unwrap();
    rig
}

async fn write(rig: &Rig, topic: &str, value: &str) {
    rig.producer.send(Record::new(topic, value)).await.unwrap().await.unwrap();
}

/// Asserts that the first topic failed, and the other did not.
#[track_caller]
fn check<K: Ord, T>(outcomes: Outcomes<K, T>) {
    let codes = outcomes.into_iter().map(|(_, it)| it.err().map(|error| error.code()));
    assert_eq!(Vec::from_iter(codes), [Some(Some(CODE)), None]);
}

#[tokio::test(start_paused = true)]
async fn each_topic_of_one_write_gets_its_own_fault_or_none() {
    let rig = two_topics().await;
    let topics = [TOPIC, OTHER, "returns"];
    let producer = rig.client.producer().set("linger.ms", 1000).build().unwrap();
    let write_all = async || {
        let mut deliveries = Vec::new();
        for topic in topics {
            deliveries.push(producer.send(Record::new(topic, "v")).await.unwrap().into_future());
        }
        let outcomes = futures::future::join_all(deliveries).await;
        Vec::from_iter(outcomes.into_iter().map(|it| it.err().and_then(|error| error.code())))
    };
    assert_eq!(write_all().await, [None; 3]);

    let (invalid, denied) = (ErrorCode::INVALID_RECORD, ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    let on = |topic| rig.cluster.on(ApiKey::Produce).topic(topic);
    let faults = [on(TOPIC).fail(invalid), on(OTHER).fail(denied), on(TOPIC).fail(denied)];
    assert_eq!(write_all().await, [Some(invalid), Some(denied), None]);
    assert_eq!(faults.map(|it| it.times_fired()), [1, 1, 0]);
    assert_eq!(topics.map(|it| rig.cluster.records(it).unwrap().len()), [2, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn only_requests_about_the_topic_are_counted_and_lost() {
    let rig = two_topics().await;
    let fault = rig.cluster.on(ApiKey::Produce).topic(OTHER).skip(1).lose_reply();
    let mut counts = Vec::new();
    for topic in [TOPIC, OTHER, TOPIC, OTHER] {
        write(&rig, topic, "v").await;
        counts.push(fault.times_fired());
    }
    assert_eq!(counts, [0, 0, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_fetch_is_about_the_topics_of_its_session() {
    let rig = two_topics().await;
    let consumer = rig.client.consumer().set("auto.offset.reset", "earliest");
    let mut consumer =
        consumer.assign([TOPIC, OTHER].map(|it| TopicPartition::new(it, 0))).unwrap();
    assert_eq!(receive(&mut consumer).await, ["first"]);
    never(Duration::from_secs(5), "records", consumer.recv()).await;

    let fault = rig.cluster.on(ApiKey::Fetch).topic(TOPIC).always();
    let fault = fault.fail(ErrorCode::KAFKA_STORAGE_ERROR);
    assert!(within("the fault", fault.fired()).await);
    write(&rig, TOPIC, "held up").await;
    write(&rig, OTHER, "spared").await;
    assert_eq!(receive(&mut consumer).await, ["spared"]);
    never(Duration::from_secs(5), "records", consumer.recv()).await;
    fault.clear();
    assert_eq!(receive(&mut consumer).await, ["held up"]);
}

#[tokio::test(start_paused = true)]
async fn a_share_fetch_is_about_the_topics_of_its_session() {
    let rig = two_topics().await;
    let worker = rig.client.share_consumer().group_id(GROUP);
    let mut worker = worker.subscribe([TOPIC, OTHER]).unwrap();
    let mut next = async || {
        let record = worker.recv().await.unwrap();
        let value = text(record.value());
        record.accept().await.unwrap();
        value
    };
    assert_eq!(within("records", next()).await, "first");
    never(Duration::from_secs(5), "records", next()).await;

    let fault = rig.cluster.on(ApiKey::ShareFetch).topic(TOPIC).always();
    let fault = fault.fail(ErrorCode::KAFKA_STORAGE_ERROR);
    never(Duration::from_secs(5), "records", next()).await;
    assert!(fault.times_fired() > 0);
    write(&rig, TOPIC, "held up").await;
    write(&rig, OTHER, "spared").await;
    assert_eq!(within("records", next()).await, "spared");
    never(Duration::from_secs(5), "records", next()).await;
    fault.clear();
    assert_eq!(within("records", next()).await, "held up");
}

#[tokio::test(start_paused = true)]
async fn admin_calls_fail_for_the_topic_alone() {
    let rig = two_topics().await;
    let (admin, topics) = (rig.client.admin(), [TOPIC, OTHER]);
    let fail = |request| rig.cluster.on(request).topic(TOPIC).always().fail(CODE);
    let at = |position| topics.map(|it| (TopicPartition::new(it, 0), position));
    let resources = || topics.map(|it| ConfigResource::Topic(it.into()));
    admin.reset_group_offsets(GROUP, at(SeekTo::Start)).await.into_result().unwrap();

    fail(ApiKey::OffsetCommit);
    check(admin.reset_group_offsets(GROUP, at(SeekTo::End)).await);
    let fault = fail(ApiKey::OffsetFetch);
    check(admin.list_group_offsets(GROUP).await.unwrap());
    fault.clear();
    fail(ApiKey::OffsetDelete);
    check(admin.delete_group_offsets(GROUP, topics.map(|it| TopicPartition::new(it, 0))).await);
    fail(ApiKey::DeleteRecords);
    check(admin.delete_records(at(SeekTo::End)).await);
    fail(ApiKey::ListOffsets);
    check(admin.list_offsets(at(SeekTo::End)).await);
    fail(ApiKey::IncrementalAlterConfigs);
    check(
        admin.alter_configs(resources().map(|it| ConfigChange::new(it).set("flush.ms", 1))).await,
    );
    fail(ApiKey::DescribeConfigs);
    check(admin.describe_configs(resources()).await);
    fail(ApiKey::CreatePartitions);
    check(admin.grow_topics(topics.map(|it| (it, 2))).await);
    let fault = fail(ApiKey::Metadata);
    check(admin.describe_topics(topics).await);
    fault.clear();
    fail(ApiKey::DeleteTopics);
    check(admin.delete_topics(topics).await);
    fail(ApiKey::CreateTopics);
    check(admin.create_topics(topics.map(NewTopic::new)).await);
}

#[tokio::test(start_paused = true)]
async fn a_failed_lookup_has_the_faults_code_and_creates_no_topic() {
    let rig = two_topics().await;
    let producer = rig.client.producer().build().unwrap();
    let unknown = ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
    for topic in [OTHER, "returns"] {
        rig.cluster.on(ApiKey::Metadata).topic(topic).always().fail(unknown);
        let write = async { producer.send(Record::new(topic, "v")).await?.await };
        let error = write.await.unwrap_err();
        assert_eq!(error.code(), Some(unknown), "{error}");
    }
    assert!(rig.cluster.records("returns").is_err());
}

#[tokio::test(start_paused = true)]
async fn a_transaction_fails_only_if_it_touches_the_topic() {
    let denied = ErrorCode::TOPIC_AUTHORIZATION_FAILED;
    for request in [ApiKey::AddPartitionsToTxn, ApiKey::TxnOffsetCommit] {
        let rig = Rig::on(TestCluster::builder().brokers(1).set("transaction.version", 1)).await;
        rig.cluster.create_topic(OTHER, 1).unwrap();
        write(&rig, OTHER, "first").await;
        let fault = rig.cluster.on(request).topic(TOPIC).always().fail(denied);
        let producer = rig.client.producer().transactional_id("ledger");
        let mut producer = producer.build_transactional().await.unwrap();
        let mut run = async |topic| {
            let consumer = rig.client.consumer().group_id(GROUP);
            let consumer = consumer.set("enable.auto.commit", false);
            let consumer = consumer.set("auto.offset.reset", "earliest");
            let mut consumer = consumer.assign([TopicPartition::new(topic, 0)])?;
            let records = consumer.recv().await?;
            let transaction = producer.begin().await?;
            transaction.send(Record::new(topic, "v")).await?.await?;
            transaction.send_offsets(consumer.group_offsets([records.position()])?).await?;
            transaction.commit().await
        };
        run(OTHER).await.unwrap();
        assert_eq!(fault.times_fired(), 0);
        assert_eq!(run(TOPIC).await.unwrap_err().code(), Some(denied));
        assert_eq!([TOPIC, OTHER].map(|it| rig.cluster.committed(GROUP, it, 0)), [None, Some(1)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_share_groups_records_and_offsets_fail_for_the_topic_alone() {
    let rig = two_topics().await;
    write(&rig, OTHER, "spared").await;
    let (admin, topics) = (rig.client.admin(), [TOPIC, OTHER]);
    let fail = |request| rig.cluster.on(request).topic(TOPIC).always().fail(CODE);
    let mut worker = rig.client.share_consumer().group_id(GROUP).subscribe(topics).unwrap();
    let mut records = [worker.recv().await.unwrap(), worker.recv().await.unwrap()];
    records.sort_by_key(|it| text(it.value()));
    let faults = [ApiKey::ShareAcknowledge, ApiKey::ShareFetch].map(fail);
    let [first, spared] = records;
    let (first, spared) = tokio::join!(first.accept(), spared.accept());
    assert_eq!((first.unwrap_err().code(), spared.is_ok()), (Some(CODE), true));
    faults.iter().for_each(|it| it.clear());
    _ = worker.close().await;

    let partitions = || topics.map(|it| TopicPartition::new(it, 0));
    let fault = fail(ApiKey::DescribeShareGroupOffsets);
    check(admin.list_group_offsets(GROUP).await.unwrap());
    fault.clear();
    fail(ApiKey::AlterShareGroupOffsets);
    check(admin.reset_group_offsets(GROUP, partitions().map(|it| (it, SeekTo::Start))).await);
    fail(ApiKey::DeleteShareGroupOffsets);
    check(admin.delete_group_offsets(GROUP, partitions()).await);
}

#[tokio::test(start_paused = true)]
async fn a_check_for_truncation_holds_up_the_topic_alone() {
    let rig = Rig::new().await;
    rig.cluster.create_topic(OTHER, 1).unwrap();
    let (topics, lead) = ([TOPIC, OTHER], |it, id| rig.cluster.move_leader(it, 0, id).unwrap());
    topics.into_iter().for_each(|it| lead(it, 1));
    let consumer = rig.client.consumer().set("auto.offset.reset", "earliest");
    let mut consumer = consumer.assign(topics.map(|it| TopicPartition::new(it, 0))).unwrap();
    assert_eq!(receive(&mut consumer).await, ["first"]);
    write(&rig, OTHER, "second").await;
    assert_eq!(receive(&mut consumer).await, ["second"]);

    let fault = rig.cluster.on(ApiKey::OffsetForLeaderEpoch).topic(TOPIC).always();
    let fault = fault.fail(ErrorCode::KAFKA_STORAGE_ERROR);
    topics.into_iter().for_each(|it| lead(it, 2));
    write(&rig, TOPIC, "held up").await;
    write(&rig, OTHER, "spared").await;
    assert_eq!(receive(&mut consumer).await, ["spared"]);
    never(Duration::from_secs(5), "records", consumer.recv()).await;
    assert!(fault.times_fired() > 0);
    fault.clear();
    assert_eq!(receive(&mut consumer).await, ["held up"]);
}
