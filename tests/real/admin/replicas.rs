//! Where replicas are kept, as Apache's tools see and change it.

use std::collections::BTreeMap;
use std::fs;

use klamm::admin::{ConfigChange, ConfigResource, Election};
use klamm::{Admin, ErrorCode, NewTopic, TopicPartition};
use serde_json::{Value, json};
use support::{RealKafka, eventually, unique};

use super::{assert_refused, assert_shows, only, tool};

const REASSIGN: &str = "reassign.ReassignPartitionsCommand";

async fn leader(admin: &Admin, topic: &str) -> Option<i32> {
    only(admin.describe_topics([topic]).await).unwrap().partitions[0].leader
}

#[tokio::test]
async fn replicas_are_placed_and_reordered_and_the_first_is_elected() {
    let (kafka, topic) = (RealKafka::shared().await, unique("topic"));
    let admin = kafka.client().build().unwrap().admin();
    let new = || NewTopic::new(&topic).replicas([[3, 1], [2, 3]]);
    assert_refused(admin.create_topic(new().partitions(2)).await, ErrorCode::INVALID_REQUEST);
    admin.create_topic(new()).await.unwrap();
    let invalid = ErrorCode::INVALID_REPLICA_ASSIGNMENT;
    assert_refused(admin.grow_topic_onto(&topic, 4, [[2, 1]]).await, invalid);
    admin.grow_topic_onto(&topic, 3, [[2, 1]]).await.unwrap();

    let [first, absent] = [0, 9].map(|index| TopicPartition::new(&topic, index));
    let reassign = async |to: &[i32]| only(admin.reassign_partitions([(first.clone(), to)]).await);
    for brokers in [&[][..], &[1, 1], &[1, 99]] {
        assert_refused(reassign(brokers).await, invalid);
    }
    reassign(&[1, 3]).await.unwrap();
    only(admin.elect_leaders(Election::Unclean, [first.clone()]).await).unwrap();
    assert_eq!(leader(&admin, &topic).await, Some(3));
    for _needed_and_not in 0..2 {
        let mut outcomes =
            (admin.elect_leaders(Election::Preferred, [first.clone(), absent.clone()]).await)
                .into_iter();
        outcomes.next().unwrap().1.unwrap();
        assert_refused(outcomes.next().unwrap().1, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        assert_eq!(leader(&admin, &topic).await, Some(1));
    }

    let printed = tool(&kafka, "TopicCommand", &format!("--describe --topic {topic}")).await;
    assert_shows(&printed, "Partition: 0 Leader: 1 Replicas: 1,3 ");
    assert_shows(&printed, "Partition: 1 Leader: 2 Replicas: 2,3 ");
    assert_shows(&printed, "Partition: 2 Leader: 2 Replicas: 2,1 ");
}

#[tokio::test]
async fn reassignments_are_listed_cancelled_and_finished() {
    // It holds only for topics that ask for it, so the tests beside this one notice nothing.
    const RATE: &str = "follower.replication.throttled.rate";
    let kafka = RealKafka::shared().await;
    let topic = kafka.new_topic().replicas(&[&[1, 2]]).create().await;
    // A throttled follower still gets a megabyte every ten seconds or so.
    kafka.java().produce_numbers(&topic, 0..160, 100_000).await;
    let admin = kafka.client().build().unwrap().admin();
    let broker = || ConfigChange::new(ConfigResource::Broker(3));
    // On ZooKeeper, brokers overlook a throttle that a topic is created with.
    let throttle = ConfigChange::new(ConfigResource::Topic(topic.clone()))
        .set("follower.replication.throttled.replicas", "0:3");
    admin.alter_configs([throttle, broker().set(RATE, 1)]).await.into_result().unwrap();
    let partition = TopicPartition::new(&topic, 0);
    let one = || [partition.clone()];
    let moving = async || {
        let listed = admin.list_reassignments().await.unwrap().remove(&partition);
        listed.map(|it| [it.replicas, it.adding, it.removing])
    };

    let plan = tempfile::NamedTempFile::new().unwrap();
    let moves = json!([{ "topic": topic, "partition": 0, "replicas": [2, 3] }]);
    fs::write(&plan, json!({ "version": 1, "partitions": moves }).to_string()).unwrap();
    let file = plan.path().display();
    tool(&kafka, REASSIGN, &format!("--execute --additional --reassignment-json-file {file}"))
        .await;
    assert_eq!(moving().await, Some([vec![2, 3, 1], vec![3], vec![1]]));
    only(admin.cancel_reassignments(one()).await).unwrap();
    assert_eq!(moving().await, None);
    let again = only(admin.cancel_reassignments(one()).await);
    assert_refused(again, ErrorCode::NO_REASSIGNMENT_IN_PROGRESS);

    only(admin.reassign_partitions([(partition.clone(), [3, 1])]).await).unwrap();
    let printed = tool(&kafka, REASSIGN, "--list").await;
    assert_shows(&printed, &format!("{topic}-0: replicas: 3,1,2. adding: 3. removing: 2."));
    let too_early = only(admin.elect_leaders(Election::Preferred, one()).await);
    assert_refused(too_early, ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE);

    only(admin.alter_configs([broker().unset(RATE)]).await).unwrap();
    eventually("the end of the move", async || moving().await.is_none()).await;
    eventually("the new replicas", async || kafka.replicas(&topic, 0).await == [3, 1]).await;
    kafka.delete_topic(&topic).await;
}

#[tokio::test]
async fn a_broker_cannot_move_a_replica_that_it_does_not_keep() {
    let kafka = RealKafka::shared().await;
    let partition = TopicPartition::new(kafka.new_topic().replicas(&[&[1]]).create().await, 0);
    let admin = kafka.client().build().unwrap().admin();
    let dirs = admin.describe_log_dirs([1, 2]).await.into_result().unwrap();
    assert!(dirs[&2].values().all(|it| !it.replicas.contains_key(&partition)));
    let path = dirs[&2].keys().next().unwrap();
    let outcome = only(admin.move_replicas(2, [(partition.clone(), path)]).await);
    assert_refused(outcome, ErrorCode::REPLICA_NOT_AVAILABLE);
}

/// Gives the only broker another log directory for its next start. Returns the old and the new.
pub(super) fn add_log_dir(kafka: &RealKafka) -> [String; 2] {
    let [old, new] = ["1", "1b"].map(|name| kafka.dir().join(name).display().to_string());
    let identity = fs::read_to_string(format!("{old}/meta.properties")).unwrap();
    let identity = identity.lines().filter(|line| !line.starts_with("directory.id"));
    fs::create_dir(&new).unwrap();
    fs::write(format!("{new}/meta.properties"), Vec::from_iter(identity).join("\n")).unwrap();
    let file = kafka.dir().join("1.properties");
    let properties = fs::read_to_string(&file).unwrap();
    fs::write(file, format!("{properties}\nlog.dirs={old},{new}\n")).unwrap();
    [old, new]
}

pub(super) async fn a_replica_moves_between_log_dirs(kafka: &RealKafka, dirs: [String; 2]) {
    let topic = kafka.topic(1).await;
    kafka.java().produce_numbers(&topic, 0..10, 1000).await;
    let admin = kafka.client().build().unwrap().admin();
    let partition = TopicPartition::new(&topic, 0);
    let describe = async || only(admin.describe_log_dirs([1]).await).unwrap();
    let copies = async || {
        let dirs = describe().await.into_iter();
        Vec::from_iter(
            dirs.filter_map(|(path, mut it)| Some((path, it.replicas.remove(&partition)?))),
        )
    };
    let (source, before) = copies().await.remove(0);
    assert!(before.size_bytes > 10_000 && before.offset_lag == 0, "{before:?}");
    let target = dirs.iter().find(|it| **it != source).unwrap();

    let relocate = async |partition: &TopicPartition, path: &str| {
        only(admin.move_replicas(1, [(partition.clone(), path)]).await)
    };
    assert_refused(relocate(&partition, &format!("{target}c")).await, ErrorCode::LOG_DIR_NOT_FOUND);
    let absent = TopicPartition::new(&topic, 9);
    assert_refused(relocate(&absent, target).await, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    assert_refused(only(admin.describe_log_dirs([9]).await), ErrorCode::BROKER_NOT_AVAILABLE);
    relocate(&partition, target).await.unwrap();
    eventually("the move", async || copies().await == [(target.clone(), before.clone())]).await;

    let printed = tool(kafka, "LogDirsCommand", &format!("--describe --topic-list {topic}")).await;
    let printed: Value = serde_json::from_str(printed.lines().last().unwrap()).unwrap();
    let listed = printed["brokers"][0]["logDirs"].as_array().unwrap().iter();
    let listed = BTreeMap::from_iter(listed.map(|it| (it["logDir"].as_str().unwrap(), it)));
    assert_eq!(listed[&*source]["partitions"], json!([]));
    let replica = &listed[&**target]["partitions"][0];
    assert_eq!(
        (&replica["size"], &replica["isFuture"]),
        (&json!(before.size_bytes), &json!(false))
    );
    let dir = &describe().await[target];
    assert!(!dir.is_offline && dir.usable_bytes.unwrap() < dir.total_bytes.unwrap(), "{dir:?}");
}
