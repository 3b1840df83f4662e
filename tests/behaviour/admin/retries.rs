//! What a call reports when requests fail on the way.

use klamm::{ErrorCode, ErrorKind, NewTopic, SeekTo, TopicPartition};
use support::messages::{
    ApiVersionsRequest, CreatePartitionsRequest, CreateTopicsRequest, DeleteGroupsRequest,
    ListOffsetsRequest, OffsetCommitRequest,
};
use support::{ApiKey, Kafka, Proxy, ResponseError, unique};

use super::{refusal, values};
use crate::producer::{assert_mentions, failure};

#[tokio::test]
async fn a_retry_confirms_only_what_was_asked_for() {
    let (kafka, proxy) = (Kafka::get().await, Proxy::new());
    let (topic, group) = (kafka.topic(1).await, unique("group"));
    let admin = kafka.client_through(&proxy).build().unwrap().admin();

    let lost = proxy.on::<CreateTopicsRequest>().once().lose_reply();
    let error = failure(admin.create_topic(NewTopic::new(&topic).partitions(5))).await;
    assert_eq!((lost.count(), error.code()), (1, Some(ErrorCode::TOPIC_ALREADY_EXISTS)));
    assert!(!error.is_outcome_unknown());

    let lost = proxy.on::<CreatePartitionsRequest>().once().lose_reply();
    values(admin.grow_topics([(&topic, 3)]).await);
    assert_eq!((lost.count(), kafka.partition_count(&topic).await), (1, 3));

    let lost = proxy.on::<CreatePartitionsRequest>().once().lose_reply();
    let error = refusal(admin.grow_topics([(&topic, 2)]).await);
    assert_eq!((lost.count(), error.code()), (1, Some(ErrorCode::INVALID_PARTITIONS)));

    kafka.commit(&group, &topic, 0, 0).await;
    let lost = proxy.on::<DeleteGroupsRequest>().once().lose_reply();
    values(admin.delete_groups([&group]).await);
    assert_eq!((lost.count(), kafka.committed(&group, &topic).await), (1, [].into()));
}

#[tokio::test]
async fn a_retry_confirms_a_topic_only_on_the_brokers_that_were_asked_for() {
    let (kafka, proxy, topic) = (Kafka::get().await, Proxy::new(), unique("topic"));
    let admin = kafka.client_through(&proxy).build().unwrap().admin();
    let create = async |replicas: [[i32; 2]; 2]| {
        let lost = proxy.on::<CreateTopicsRequest>().once().lose_reply();
        let outcome = admin.create_topic(NewTopic::new(&topic).replicas(replicas)).await;
        assert_eq!(lost.count(), 1);
        outcome.map_err(|error| error.code())
    };
    assert_eq!(create([[3, 1], [2, 3]]).await, Ok(()));
    assert_eq!(
        [kafka.replicas(&topic, 0).await, kafka.replicas(&topic, 1).await],
        [[3, 1], [2, 3]]
    );
    assert_eq!(create([[1, 3], [2, 3]]).await, Err(Some(ErrorCode::TOPIC_ALREADY_EXISTS)));
}

#[tokio::test]
async fn a_refusal_after_a_lost_reply_leaves_the_outcome_unknown() {
    let (kafka, proxy) = (Kafka::get().await, Proxy::new());
    let (topic, group) = (kafka.topic(1).await, unique("group"));
    kafka.commit(&group, &topic, 0, 0).await;
    let admin = kafka.client_through(&proxy).build().unwrap().admin();
    let lost = proxy.on::<OffsetCommitRequest>().once().lose_reply();
    let reset =
        admin.reset_group_offsets(&group, [(TopicPartition::new(&topic, 0), SeekTo::Offset(4))]);
    let deny = async {
        lost.fired().await;
        proxy.on::<OffsetCommitRequest>().fail(ResponseError::GroupAuthorizationFailed);
    };
    let error = refusal(tokio::join!(reset, deny).0);
    assert!(error.kind() == ErrorKind::Authorization && error.is_outcome_unknown(), "{error}");
    assert_eq!(kafka.committed(&group, &topic).await[&0], 4);
}

#[tokio::test]
async fn only_the_items_that_failed_are_asked_again() {
    let (kafka, proxy) = (Kafka::get().await, Proxy::new());
    let topic = kafka.new_topic().replicas(&[&[1, 2], &[2, 3]]).create().await;
    let moved = proxy.on::<ListOffsetsRequest>().to(&kafka.address(2).await).once();
    moved.fail(ResponseError::NotLeaderOrFollower);
    let admin = kafka.client_through(&proxy).build().unwrap().admin();
    let ends = [0, 1].map(|index| (TopicPartition::new(&topic, index), SeekTo::End));
    assert_eq!(values(admin.list_offsets(ends).await), [0, 0]);
    let requests = proxy.requests::<ListOffsetsRequest>();
    let mut asked =
        Vec::from_iter(requests.iter().map(|it| it.body.topics[0].partitions[0].partition_index));
    asked.sort();
    assert_eq!(asked, [0, 1, 1]);
}

#[tokio::test]
async fn a_request_that_the_broker_lacks_is_named() {
    let (kafka, proxy) = (Kafka::get().await, Proxy::new());
    proxy.on::<ApiVersionsRequest>().hide_api(ApiKey::CreatePartitions);
    let admin = kafka.client_through(&proxy).build().unwrap().admin();
    let error = refusal(admin.grow_topics([("any", 2)]).await);
    assert!(error.kind() == ErrorKind::Unsupported && !error.is_outcome_unknown());
    assert_mentions(&error, &["CreatePartitions"]);
}
