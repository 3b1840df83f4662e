//! What a prepared transaction's token gives when its id or its topic has moved on.

use std::time::Duration;

use klamm::{
    Checkpoint, CommitMode, ErrorKind, PreparedTransaction, Record, TopicPartition,
    TransactionalProducer,
};
use support::messages::{EndTxnRequest, FetchRequest};
use support::{RealKafka, ResponseError, eventually, unique};

use super::reader;
use super::scene::{Protocol, Scene};

async fn scene(protocol: Protocol) -> (RealKafka, Scene) {
    let kafka = RealKafka::shared().await;
    let scene = Scene::new(&kafka, 1).await;
    protocol.impose(&scene.proxy);
    (kafka, scene)
}

async fn prepare(
    scene: &Scene,
    producer: &mut TransactionalProducer,
    value: &str,
) -> PreparedTransaction {
    let transaction = producer.begin().await.unwrap();
    transaction.send(Record::new(&scene.topic, value).key("key")).await.unwrap().detach();
    transaction.prepare().await.unwrap()
}

async fn commit(scene: &Scene, token: &PreparedTransaction) -> Result<(), ErrorKind> {
    scene.builder().commit_prepared(token).await.map_err(|error| error.kind())
}

async fn abort(scene: &Scene, token: &PreparedTransaction) -> Result<(), ErrorKind> {
    scene.builder().abort_prepared(token).await.map_err(|error| error.kind())
}

async fn read_by_java(kafka: &RealKafka, scene: &Scene) -> Vec<String> {
    scene.settled(kafka).await;
    reader(kafka).read(&scene.topic).await.iter().map(|it| it.text().to_owned()).collect()
}

#[tokio::test]
async fn an_instance_that_wakes_after_its_commit_spares_its_successors_transaction() {
    let (kafka, scene) = scene(Protocol::First).await;
    let mut old = scene.producer().await;
    let token = prepare(&scene, &mut old, "old").await;
    let held = scene.proxy.on::<EndTxnRequest>().once().hold_reply();
    let take_over = async {
        held.fired().await;
        commit(&scene, &token).await.unwrap();
        let next = prepare(&scene, &mut scene.producer().await, "successor").await;
        held.release();
        next
    };
    let (committed, next) = tokio::join!(old.commit_prepared(&token), take_over);
    committed.unwrap();
    let is_fenced = async || old.begin().await.is_err_and(|it| it.kind() == ErrorKind::Fenced);
    eventually("the old instance to end", is_fenced).await;

    assert_eq!(commit(&scene, &next).await, Ok(()));
    assert_eq!(read_by_java(&kafka, &scene).await, ["old", "successor"]);
}

under_both!(a_coordinator_tells_how_its_latest_transaction_ended);
async fn a_coordinator_tells_how_its_latest_transaction_ended(protocol: Protocol) {
    let (kafka, scene) = scene(protocol).await;
    let (group, partition) = (unique("group"), TopicPartition::new(&scene.topic, 0));
    let consumer = scene.direct.consumer().group_id(&group).commit_mode(CommitMode::Manual);
    let consumer = consumer.assign([partition.clone()]).unwrap();
    let prepare_offset = async |offset, seconds| {
        let builder = scene.builder().transaction_timeout(Duration::from_secs(seconds));
        let mut producer = builder.build_transactional().await.unwrap();
        let transaction = producer.begin().await.unwrap();
        let offsets = consumer.group_offsets_at([Checkpoint::new(partition.clone(), offset)]);
        transaction.send_offsets(offsets.unwrap()).await.unwrap();
        transaction.prepare().await.unwrap()
    };
    let token = prepare_offset(1, 60).await;
    assert_eq!(commit(&scene, &token).await, Ok(()));
    assert_eq!(abort(&scene, &token).await, Err(ErrorKind::Committed));

    let token = prepare_offset(2, 60).await;
    assert_eq!(abort(&scene, &token).await, Ok(()));
    assert_eq!(commit(&scene, &token).await, Err(ErrorKind::Aborted));

    // Under version 1, a timeout leaves the same state as an abort of the next transaction.
    let token = prepare_offset(3, 3).await;
    assert_eq!(kafka.stably_committed(&group, &scene.topic).await[&0], 1);
    let kind = if protocol == Protocol::Second { ErrorKind::Aborted } else { ErrorKind::Expired };
    assert_eq!(commit(&scene, &token).await, Err(kind));
}

#[tokio::test]
async fn a_commit_after_a_plain_transaction_needs_no_record_to_read() {
    let (kafka, scene) = scene(Protocol::First).await;
    for (offset, is_denied) in [(2, true), (6, false)] {
        let mut producer = scene.producer().await;
        scene.begin_with(&mut producer, "plain").await.commit().await.unwrap();
        let token = prepare(&scene, &mut producer, "prepared").await;
        if is_denied {
            scene.proxy.on::<FetchRequest>().once().fail(ResponseError::TopicAuthorizationFailed);
        } else {
            kafka.delete_records(&scene.topic, 0, offset + 1).await;
        }
        assert_eq!(commit(&scene, &token).await, Ok(()), "{is_denied}");
        if is_denied {
            assert_eq!(read_by_java(&kafka, &scene).await, ["plain", "prepared"]);
        }
    }
}

under_both!(a_token_expires_with_its_topic);
async fn a_token_expires_with_its_topic(protocol: Protocol) {
    let (kafka, scene) = scene(protocol).await;
    let token = prepare(&scene, &mut scene.producer().await, "gone").await;
    commit(&scene, &token).await.unwrap();
    drop(scene.producer().await);
    kafka.delete_topic(&scene.topic).await;
    let deleted = commit(&scene, &token).await;
    kafka.new_topic().name(&scene.topic).partitions(1).create().await;
    assert_eq!([deleted, commit(&scene, &token).await], [Err(ErrorKind::Expired); 2]);

    scene.begin_with(&mut scene.producer().await, "other").await.abort().await.unwrap();
    scene.settled(&kafka).await;
    assert_eq!(commit(&scene, &token).await, Err(ErrorKind::Expired));
}

under_both!(an_outcome_is_looked_up_without_reading_as_far_as_the_marker);
async fn an_outcome_is_looked_up_without_reading_as_far_as_the_marker(protocol: Protocol) {
    let (kafka, scene) = scene(protocol).await;
    let other = scene.direct.producer().set("compression.type", "none").build().unwrap();
    let mut tokens = Vec::new();
    for is_committed in [false, true, false] {
        let token = prepare(&scene, &mut scene.producer().await, "prepared").await;
        for _ in 0..is_committed as usize * 4 {
            other.send(Record::new(&scene.topic, &vec![0; 600_000])).await.unwrap().await.unwrap();
        }
        if is_committed {
            commit(&scene, &token).await.unwrap();
        }
        tokens.push((token, if is_committed { Ok(()) } else { Err(ErrorKind::Aborted) }));
    }
    drop(scene.producer().await);
    scene.settled(&kafka).await;
    for (token, outcome) in &tokens {
        assert_eq!(commit(&scene, token).await, *outcome);
    }
    assert_eq!(scene.proxy.requests::<FetchRequest>().len(), tokens.len());
}

under_both!(compaction_makes_a_token_expire_but_never_lie);
async fn compaction_makes_a_token_expire_but_never_lie(protocol: Protocol) {
    let (kafka, mut scene) = scene(protocol).await;
    let topic = kafka.new_topic().config("cleanup.policy", "compact").config("segment.ms", "1");
    let topic = topic.config("delete.retention.ms", "0").config("min.cleanable.dirty.ratio", "0");
    scene.topic = topic.partitions(1).create().await;
    let mut producer = scene.producer().await;
    let committed = prepare(&scene, &mut producer, "committed").await;
    producer.commit_prepared(&committed).await.unwrap();
    let aborted = prepare(&scene, &mut producer, "aborted").await;
    producer.abort_prepared(&aborted).await.unwrap();
    let mut commits_later = false;
    eventually("both tokens to expire", async || {
        let later = prepare(&scene, &mut producer, "later").await;
        let outcomes = [commit(&scene, &committed).await, abort(&scene, &aborted).await];
        assert!(outcomes.iter().all(|it| matches!(it, Ok(()) | Err(ErrorKind::Expired))));
        match commits_later {
            true => producer.commit_prepared(&later).await.unwrap(),
            false => producer.abort_prepared(&later).await.unwrap(),
        }
        commits_later = !commits_later;
        outcomes.iter().all(Result::is_err)
    })
    .await;
}

#[tokio::test]
async fn both_endings_of_an_empty_transaction_succeed_on_its_own_producer() {
    let (_kafka, scene) = scene(Protocol::First).await;
    let mut producer = scene.producer().await;
    let token = producer.begin().await.unwrap().prepare().await.unwrap();
    producer.abort_prepared(&token).await.unwrap();
    producer.commit_prepared(&token).await.unwrap();
}
