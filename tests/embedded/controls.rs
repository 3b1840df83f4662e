//! Starting, inspecting and dropping a cluster.

use klamm::testing::{ApiKey, TestCluster};
use klamm::{ErrorCode, ErrorKind, NewTopic, Record, TopicPartition};
use support::eventually;
use tokio::io::AsyncReadExt;
use tokio::runtime::Handle;

use crate::{Rig, TOPIC};

#[tokio::test]
async fn mistakes_are_named() {
    let builder = TestCluster::builder;
    for (builder, cause) in [
        (builder().brokers(0), "1 to 100 brokers"),
        (builder().set("num.partitions", 0), "num.partitions takes a positive number"),
        (builder().set("log.dirs", "logs"), "no setting \"log.dirs\""),
    ] {
        let error = builder.start().unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(cause), "{error}");
    }

    let cluster = TestCluster::start().unwrap();
    cluster.create_topic(TOPIC, 2).unwrap();
    cluster.stop_broker(3).unwrap();
    for (outcome, cause) in [
        (cluster.create_topic(TOPIC, 1), "already exists"),
        (cluster.create_topic("a b", 1), "is not a topic name"),
        (cluster.create_topic("empty", 0), "must be positive"),
        (cluster.create_topic("huge", i32::MAX), "at most 100000 partitions"),
        (cluster.grow_topic(TOPIC, 1), "cannot shrink"),
        (cluster.set_topic_config(TOPIC, "retention", 1), "retention is no topic property"),
        (cluster.delete_records(TOPIC, 0, 1), "ends at 0"),
        (cluster.records("absent").map(drop), "topic absent does not exist"),
        (cluster.move_leader(TOPIC, 2, 1), "partition orders-2 does not exist"),
        (cluster.move_leader(TOPIC, 0, 3), "broker 3 is stopped"),
        (cluster.stop_broker(4), "there is no broker 4"),
    ] {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn it_needs_a_runtime() {
    assert_eq!(TestCluster::start().unwrap_err().kind(), ErrorKind::Config);
}

#[tokio::test(start_paused = true)]
async fn broker_settings_shape_new_topics() {
    let builder = TestCluster::builder().in_memory().brokers(2).set("num.partitions", 4);
    let cluster = builder.set("auto.create.topics.enable", false).start().unwrap();
    let client = cluster.client().connect().await.unwrap();
    let producer = client.producer().build().unwrap();
    producer.send(Record::new(TOPIC, "early")).await.unwrap_err();

    let refusal = client.admin().create_topic(NewTopic::new(TOPIC).replication_factor(3)).await;
    assert_eq!(refusal.unwrap_err().code(), Some(ErrorCode::INVALID_REPLICATION_FACTOR));
    client.admin().create_topic(NewTopic::new(TOPIC)).await.unwrap();
    let leaders = [0, 1, 2, 3].map(|partition| cluster.leader(TOPIC, partition).unwrap());
    assert_eq!(leaders, [1, 2, 1, 2].map(Some));
}

#[tokio::test(start_paused = true)]
async fn stored_records_show_what_was_sent() {
    let rig = Rig::new().await;
    let headers = [klamm::Header::new("trace", "7")];
    let record = Record::new(TOPIC, "paid").key("o-17").timestamp(5).headers(&headers);
    rig.producer.send(record).await.unwrap().await.unwrap();
    rig.cluster.delete_records(TOPIC, 0, 1).unwrap();

    let [stored] = &rig.cluster.records(TOPIC).unwrap()[..] else { panic!("not one record") };
    assert_eq!((stored.partition(), stored.offset(), stored.timestamp()), (0, 1, 5));
    assert_eq!((stored.key(), stored.value()), (Some(&b"o-17"[..]), Some(&b"paid"[..])));
    assert!(stored.headers().eq(headers));
}

#[tokio::test(start_paused = true)]
async fn a_full_cluster_says_so_until_records_are_deleted() {
    let cluster = TestCluster::builder().in_memory().max_stored_bytes(15_000).start().unwrap();
    let producer = cluster.client().build().unwrap().producer().build().unwrap();
    let write = async || producer.send(Record::new(TOPIC, &[0; 10_000])).await?.await;
    write().await.unwrap();
    let error = write().await.unwrap_err();
    assert!(error.to_string().contains("max_stored_bytes"), "{error}");
    cluster.delete_records(TOPIC, 0, 1).unwrap();
    assert_eq!(write().await.unwrap().offset(), Some(1));
}

#[tokio::test]
async fn dropping_it_ends_its_tasks_and_connections() {
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let cluster = TestCluster::start().unwrap();
    let fault = cluster.on(ApiKey::Fetch).lose_reply();
    let listeners = tasks();
    let address = cluster.bootstrap_servers().split(',').next().unwrap();
    let mut socket = tokio::net::TcpStream::connect(address).await.unwrap();
    eventually("the connection's task", async || tasks() > listeners).await;

    drop(cluster);
    eventually("the tasks to end", async || tasks() == 0).await;
    assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);
    assert!(!fault.fired().await);
}

#[tokio::test(start_paused = true)]
async fn a_stored_record_decodes_or_says_where_it_is() {
    let rig = Rig::new().await;
    let binary = Record::new(TOPIC, b"\xff").key("k");
    rig.producer.send(binary).await.unwrap().await.unwrap();
    let records = rig.cluster.records(TOPIC).unwrap();
    assert_eq!(records[0].decode::<Option<&str>, &str>().unwrap(), (None, "first"));
    assert_eq!(records[1].decode::<String, Vec<u8>>().unwrap(), ("k".into(), vec![0xff]));

    for (record, part) in records.iter().zip(["key", "value"]) {
        let error = record.decode::<&str, &str>().unwrap_err();
        assert_eq!((error.kind(), error.offset()), (ErrorKind::Encoding, Some(record.offset())));
        assert_eq!(error.topic_partition(), Some(&TopicPartition::new(TOPIC, 0)));
        assert!(error.to_string().starts_with(&format!("the {part} at")), "{error}");
    }
}
