//! Creating, describing, growing and deleting topics.

use klamm::{ErrorCode, ErrorKind, NewTopic, Record};
use support::messages::{CreateTopicsRequest, DeleteTopicsRequest, MetadataRequest};
use support::{Kafka, Proxy, eventually, unique};

use crate::producer::{assert_mentions, failure, skip_seconds};

#[tokio::test]
async fn a_topic_is_created_as_described_and_deleted() {
    let (kafka, name) = (Kafka::get().await, unique("created"));
    let client = kafka.client().build().unwrap();
    let topic = NewTopic::new(&name).partitions(4).replication_factor(2);
    let topic = topic.set("message.timestamp.type", "LogAppendTime");
    client.admin().create_topic(topic.clone()).await.unwrap();
    assert_eq!(client.partitions(&name).await.unwrap().len(), 4);
    assert_eq!(kafka.replicas(&name, 3).await.len(), 2);
    let producer = client.producer().build().unwrap();
    let delivery = producer.send(Record::new(&name, "v").timestamp(7)).await.unwrap();
    assert!(delivery.await.unwrap().timestamp() > 7, "the broker's time");
    producer.close().await.unwrap();

    let error = failure(client.admin().create_topic(topic)).await;
    assert!(error.code() == Some(ErrorCode::TOPIC_ALREADY_EXISTS) && !error.is_retriable());
    client.admin().delete_topic(&name).await.unwrap();
    eventually("the topic to vanish", async || kafka.partition_count(&name).await == 0).await;
    let error = failure(client.admin().delete_topic(&name)).await;
    assert!(error.kind() == ErrorKind::UnknownTopic && !error.is_retriable());
}

#[tokio::test]
async fn refusals_name_their_cause_and_need_no_fresh_metadata() {
    let (kafka, proxy) = (Kafka::get().await, Proxy::new());
    let admin = kafka.client_through(&proxy).connect().await.unwrap().admin();
    let topic = || NewTopic::new(unique("refused"));
    let before = proxy.requests::<MetadataRequest>().len();
    for (topic, cause) in [
        (topic().replication_factor(9), "INVALID_REPLICATION_FACTOR"),
        (topic().partitions(0), "INVALID_PARTITIONS"),
        (topic().set("cleanup.policy", "sometimes"), "cleanup.policy"),
        (NewTopic::new("no spaces"), "no spaces"),
    ] {
        assert_mentions(&failure(admin.create_topic(topic)).await, &[cause]);
    }
    // Each call's own connection asks for the cluster's id, and nothing else does.
    let mut later = proxy.requests::<MetadataRequest>().split_off(before);
    later.retain(|it| {
        proxy.requests::<CreateTopicsRequest>().iter().all(|call| call.connection != it.connection)
    });
    assert!(later.is_empty(), "{later:?}");
}

#[tokio::test]
async fn a_lost_reply_is_a_success_if_a_retry_confirms_it_and_otherwise_unknown() {
    let (kafka, proxy, name) = (Kafka::get().await, Proxy::new(), unique("created"));
    let admin = kafka.client_through(&proxy).build().unwrap().admin();
    let lost = proxy.on::<CreateTopicsRequest>().once().lose_reply();
    admin.create_topic(NewTopic::new(&name)).await.unwrap();
    assert_eq!(lost.count(), 1);

    let lost = proxy.on::<DeleteTopicsRequest>().lose_reply();
    let time_passes = async {
        lost.fired().await;
        skip_seconds(60).await;
    };
    let (outcome, ()) = tokio::join!(admin.delete_topic(&name), time_passes);
    assert!(outcome.unwrap_err().is_outcome_unknown());
}

#[tokio::test]
async fn each_topic_of_a_call_has_its_own_outcome() {
    let kafka = Kafka::get().await;
    let admin = kafka.client().build().unwrap().admin();
    let (new, old, missing) = (unique("created"), kafka.topic(1).await, unique("missing"));
    let topics = [&new, &old, "no spaces"].map(|name| NewTopic::new(name).partitions(2));
    let created = admin.create_topics(topics).await;
    assert!(created.get(&new).unwrap().is_ok());
    let error = created.get(&old).unwrap().as_ref().unwrap_err();
    assert_mentions(error, &["TOPIC_ALREADY_EXISTS", "already exists", &old]);
    assert_eq!(created.get("no spaces").unwrap().as_ref().unwrap_err().kind(), ErrorKind::Config);
    assert!(admin.list_topics().await.unwrap().contains(&new));

    let grown = admin.grow_topics([(&new, 3), (&old, 1), (&missing, 2)]).await;
    let code = |name| grown.get(name).unwrap().as_ref().err().and_then(|error| error.code());
    let refusals = [ErrorCode::INVALID_PARTITIONS, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION].map(Some);
    assert_eq!((code(&new), [code(&old), code(&missing)]), (None, refusals));
    assert_eq!(kafka.partition_count(&new).await, 3);

    let deleted = admin.delete_topics([&new, &missing]).await;
    assert!(deleted.get(&new).unwrap().is_ok() && deleted.get(&missing).unwrap().is_err());
    assert!(!admin.list_topics().await.unwrap().contains(&new));
}

#[tokio::test]
async fn the_cluster_and_its_topics_are_described() {
    let kafka = Kafka::get().await;
    let admin = kafka.client().build().unwrap().admin();
    let cluster = admin.describe_cluster().await.unwrap();
    assert!(cluster.id.is_some() && cluster.controller.is_some());
    assert_eq!(Vec::from_iter(cluster.brokers.iter().map(|it| it.id)), [1, 2, 3]);
    assert_eq!(cluster.brokers[1].address.to_string(), kafka.address(2).await);
    assert_eq!(cluster.brokers[1].rack.as_deref(), Some("rack-2"));

    let topic = kafka.new_topic().replicas(&[&[2, 1], &[3, 2]]).create().await;
    let missing = unique("missing");
    let described = admin.describe_topics([&topic, &missing]).await;
    let partitions = &described.get(&topic).unwrap().as_ref().unwrap().partitions;
    let places = partitions.iter().map(|it| (it.partition, it.leader, &it.replicas[..]));
    assert_eq!(Vec::from_iter(places), [(0, Some(2), &[2, 1][..]), (1, Some(3), &[3, 2])]);
    assert_eq!(partitions[0].in_sync_replicas.len(), 2);
    let error = described.get(&missing).unwrap().as_ref().unwrap_err();
    assert!(error.kind() == ErrorKind::UnknownTopic && !error.is_retriable());
    assert_eq!(kafka.partition_count(&missing).await, 0, "describing creates nothing");
}

#[tokio::test]
async fn a_creation_waits_for_a_broker_that_lags() {
    let (kafka, proxy, name) = (Kafka::get().await, Proxy::new(), unique("created"));
    let admin = kafka.client_through(&proxy).connect().await.unwrap().admin();
    let lagging = proxy.on::<MetadataRequest>().to(&kafka.address(3).await).times(3);
    let lagging = lagging.when(|it| it.topics.iter().flatten().next().is_some());
    let lagging = lagging.rewrite_reply(|reply| {
        reply.topics[0].error_code = support::ResponseError::UnknownTopicOrPartition.code();
        reply.topics[0].partitions.clear();
    });
    admin.create_topic(NewTopic::new(&name)).await.unwrap();
    assert_eq!(lagging.count(), 3);
    admin.delete_topic(&name).await.unwrap();
}

#[tokio::test]
async fn a_validation_has_the_brokers_verdict_and_changes_nothing() {
    use klamm::admin::{ConfigChange, ConfigResource};
    let kafka = Kafka::get().await;
    let (admin, old, new) =
        (kafka.client().build().unwrap().admin(), kafka.topic(2).await, unique("tried"));
    let outcomes = admin.validate_topics([NewTopic::new(&new), NewTopic::new(&old)]).await;
    assert_eq!([&new, &old].map(|it| outcomes.get(it).unwrap().is_ok()), [true, false]);
    admin.validate_growth(&old, 3, None).await.unwrap();
    assert!(admin.validate_growth(&old, 1, None).await.is_err());
    let resource = ConfigResource::Topic(old.clone());
    let change = ConfigChange::new(resource.clone()).set("retention.ms", 77);
    admin.validate_configs([change]).await.into_result().unwrap();

    let configs = admin.describe_configs([resource.clone()]).await.into_result().unwrap();
    let retention = configs[&resource].get("retention.ms").and_then(|it| it.value.as_deref());
    assert_ne!(retention, Some("77"));
    assert_eq!([kafka.partition_count(&new).await, kafka.partition_count(&old).await], [0, 2]);
}
