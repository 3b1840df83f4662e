//! Administration of what only Apache Kafka has: here streams groups and brokers' properties.

mod denials;
mod live;
mod replicas;
mod transactions;
mod users;

use std::fmt::Debug;

use klamm::admin::{
    ConfigChange, ConfigResource, ConfigSource, GroupDescription, GroupType, Outcomes,
};
use klamm::{Admin, Client, Error, ErrorCode, ErrorKind, SeekTo, TopicPartition};
use support::{Listener, RealKafka, eventually, eventually_some, unique, within};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const JOIN: i32 = 0;
const LEAVE: i32 = -1;

/// What one of Apache's tools prints, with single spaces between the columns.
async fn tool(kafka: &RealKafka, class: &str, arguments: &str) -> String {
    let class = format!("org.apache.kafka.tools.{class}");
    let mut command = vec![&class, "--bootstrap-server", kafka.bootstrap()];
    command.extend(arguments.split(' '));
    let printed = kafka.tool(&command).await;
    let lines = printed.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
    Vec::from_iter(lines).join("\n")
}

/// As a user whom ACLs bind.
fn app(kafka: &RealKafka) -> Admin {
    let client = Client::builder(kafka.bootstrap_for(Listener::SaslPlaintext));
    let client = client.set("security.protocol", "SASL_PLAINTEXT").set("sasl.mechanism", "PLAIN");
    client.sasl_username("app").sasl_password("app-secret").build().unwrap().admin()
}

#[track_caller]
fn assert_shows(printed: &str, expected: &str) {
    assert!(printed.contains(expected), "expected {expected:?} in:\n{printed}");
}

/// The result of a call on one item.
fn only<K: Ord, T>(outcomes: Outcomes<K, T>) -> klamm::Result<T> {
    outcomes.into_iter().next().expect("an item").1
}

/// Asserts a refusal that was not tried until the time ran out.
#[track_caller]
fn assert_refused(outcome: klamm::Result<impl Debug>, code: ErrorCode) -> Error {
    let error = outcome.unwrap_err();
    assert!(error.code() == Some(code) && error.kind() != ErrorKind::Timeout, "{error}");
    error
}

async fn describe(admin: &Admin, group: &str) -> Option<GroupDescription> {
    admin.describe_groups([group]).await.into_result().ok()?.remove(group)
}

async fn listed_type(admin: &Admin, group: &str) -> Option<GroupType> {
    let groups = admin.list_groups().await.unwrap();
    groups.iter().find(|it| it.id == group).map(|it| it.group_type)
}

#[tokio::test]
async fn properties_of_one_broker_and_of_all_are_changed_and_no_secret_is_shown() {
    // Set to its default, so that the tests beside this one notice nothing.
    const PROPERTY: &str = "log.index.interval.bytes";
    let kafka = RealKafka::shared().await;
    let admin = kafka.client().build().unwrap().admin();
    let broker = ConfigResource::Broker(2);
    let entries = async || {
        let described = admin.describe_configs([broker.clone()]).await;
        described.into_result().unwrap().remove(&broker).unwrap()
    };
    let alter = async |change| admin.alter_configs([change]).await.into_result();
    for (resource, source) in
        [(ConfigResource::Cluster, ConfigSource::Cluster), (broker.clone(), ConfigSource::Broker)]
    {
        alter(ConfigChange::new(resource.clone()).set(PROPERTY, 4096)).await.unwrap();
        eventually("the new source", async || entries().await[PROPERTY].source == source).await;
        alter(ConfigChange::new(resource).unset(PROPERTY)).await.unwrap();
    }
    eventually("the default", async || entries().await[PROPERTY].source == ConfigSource::Default)
        .await;
    let entries = entries().await;
    let (rack, password) = (&entries["broker.rack"], &entries["ssl.keystore.password"]);
    assert_eq!((rack.value.as_deref(), rack.source), (Some("rack-2"), ConfigSource::File));
    assert!(rack.is_read_only && password.is_sensitive && password.value.is_none());

    let error = alter(ConfigChange::new(broker).set(PROPERTY, "marker-90d2")).await.unwrap_err();
    let text = error.to_string();
    assert!(text.contains("<secret>") && !text.contains("marker-90d2"), "{text}");
}

#[tokio::test]
async fn a_group_has_properties_of_its_own() {
    const PROPERTY: &str = "consumer.session.timeout.ms";
    let kafka = RealKafka::shared().await;
    let admin = kafka.client().build().unwrap().admin();
    let group = ConfigResource::Group(unique("group"));
    let change = ConfigChange::new(group.clone()).set(PROPERTY, 50_000);
    admin.alter_configs([change]).await.into_result().unwrap();
    let described = admin.describe_configs([group.clone()]).await.into_result().unwrap();
    let entry = &described[&group][PROPERTY];
    assert_eq!((entry.value.as_deref(), entry.source), (Some("50000"), ConfigSource::Group));
}

/// Sends version 0 of StreamsGroupHeartbeat, which the helpers' codec lacks, for a topology that
/// reads `topic`. Returns the member's epoch.
async fn streams_heartbeat(kafka: &RealKafka, group: &str, topic: &str, epoch: i32) -> i32 {
    const MEMBER: &str = "AAAAAAAAAAAAAAAAAAAAAg";
    let text = |text: &str| [&[text.len() as u8 + 1], text.as_bytes()].concat();
    let header = [0, 88, 0, 0, 0, 0, 0, 1, 0, 1, b's', 0].to_vec();
    let ids = [text(group), text(MEMBER), epoch.to_be_bytes().into(), vec![0; 6]].concat();
    let subtopology = [text("0"), vec![2], text(topic), vec![1, 1, 1, 1, 1, 0]].concat();
    let topology = [vec![1, 0, 0, 0, 0, 2], subtopology, vec![0]].concat();
    let (topology, no_tasks) = if epoch == JOIN { (topology, 1) } else { (vec![0xff], 0) };
    let rest = [vec![no_tasks; 3], text("process"), vec![0xff, 0, 0, 0, 0, 0]].concat();
    let frame = [header, ids, 60_000_i32.to_be_bytes().into(), topology, rest].concat();

    let address = kafka.address(kafka.coordinator(group).await).await;
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat()).await.unwrap();
    let mut reply = vec![0; within("a reply", socket.read_u32()).await.unwrap() as usize];
    socket.read_exact(&mut reply).await.unwrap();
    // After the header and the throttle time: the error code, its message, the id and the epoch.
    assert_eq!(reply[9..12], [0; 3], "{}", String::from_utf8_lossy(&reply));
    i32::from_be_bytes(reply[12 + usize::from(reply[12])..][..4].try_into().unwrap())
}

#[tokio::test]
async fn a_streams_group_is_described_moved_and_deleted() {
    let kafka = RealKafka::shared().await;
    let (topic, group) = (kafka.topic(2).await, unique("streams"));
    let admin = kafka.client().build().unwrap().admin();
    let partitions = [0, 1].map(|it| TopicPartition::new(&topic, it));
    let at_once = ConfigChange::new(ConfigResource::Group(group.clone()));
    let at_once = at_once.set("streams.initial.rebalance.delay.ms", 0);
    admin.alter_configs([at_once]).await.into_result().unwrap();
    // Also waits until the coordinator has loaded its groups.
    assert_eq!(describe(&admin, &group).await, None);

    let mut epoch = JOIN;
    let described = eventually_some("an assignment", async || {
        epoch = streams_heartbeat(&kafka, &group, &topic, epoch).await;
        describe(&admin, &group).await.filter(|it| it.members[0].assignment == partitions)
    });
    assert_eq!(described.await.group_type, GroupType::Streams);
    assert_eq!(listed_type(&admin, &group).await, Some(GroupType::Streams));

    streams_heartbeat(&kafka, &group, &topic, LEAVE).await;
    let positions = [(partitions[1].clone(), SeekTo::Offset(3))];
    admin.reset_group_offsets(&group, positions).await.into_result().unwrap();
    let offsets = admin.list_group_offsets(&group).await.unwrap().into_result().unwrap();
    assert_eq!(offsets, [(partitions[1].clone(), 3)].into());
    admin.delete_groups([&group]).await.into_result().unwrap();
    assert_eq!(listed_type(&admin, &group).await, None);
}

/// Three in one, because a cluster is slow to start.
#[tokio::test]
async fn on_a_broker_of_its_own_a_replica_moves_and_a_hanging_transaction_is_aborted() {
    let kafka = RealKafka::private(&[("transaction.partition.verification.enable", "false")]).await;
    let dirs = replicas::add_log_dir(&kafka);
    kafka.restart(1).await;
    denials::calls_on_the_cluster_are_denied(&kafka).await;
    tokio::join!(
        replicas::a_replica_moves_between_log_dirs(&kafka, dirs),
        transactions::a_hanging_transaction_is_aborted(&kafka),
    );
}
