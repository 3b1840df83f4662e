//! Transactions that are kept in a struct, or prepared and then ended from their token.

use std::time::Duration;

use klamm::{
    Checkpoint, CommitMode, Error, ErrorKind, OwnedTransaction, PreparedTransaction, Record,
    TopicPartition, TransactionalProducer,
};
use support::messages::{EndTxnRequest, EndTxnResponse, FetchRequest, ProduceRequest};
use support::{Kafka, ResponseError, eventually, unique};

use super::{Protocol, Scene, assert_aborted, scene};

/// The token has been through its text.
async fn prepare(
    scene: &Scene,
    producer: &mut TransactionalProducer,
    value: &str,
) -> PreparedTransaction {
    let transaction = producer.begin().await.unwrap();
    transaction.send(Record::new(&scene.topic, value)).await.unwrap().detach();
    transaction.prepare().await.unwrap().to_string().parse().unwrap()
}

/// Asks for both endings, of which only the true one may succeed.
async fn assert_ended(scene: &Scene, token: &PreparedTransaction, is_committed: bool) {
    let builder = scene.client.producer();
    if is_committed {
        builder.commit_prepared(token).await.unwrap();
        assert_eq!(builder.abort_prepared(token).await.unwrap_err().kind(), ErrorKind::Committed);
    } else {
        builder.abort_prepared(token).await.unwrap();
        let error = builder.commit_prepared(token).await.unwrap_err();
        assert_aborted(&error);
        assert!(!error.is_retriable());
    }
}

fn assert_unknown(error: &Error, kind: ErrorKind, cause: &str) {
    let names_cause = error.to_string().contains(cause);
    assert!(error.kind() == kind && error.is_outcome_unknown() && names_cause, "{error:?}");
}

under_both!(an_owned_transaction_is_the_only_one_and_ends_with_its_producer);
async fn an_owned_transaction_is_the_only_one_and_ends_with_its_producer(protocol: Protocol) {
    let (kafka, scene) = scene(protocol, 1).await;
    let begin = async |producer: &mut TransactionalProducer, value: &str| -> OwnedTransaction {
        let transaction = producer.begin_owned().await.unwrap();
        transaction.send(Record::new(&scene.topic, value)).await.unwrap().await.unwrap();
        transaction
    };
    let mut producer = scene.producer().await;
    let kept = begin(&mut producer, "kept").await;
    assert_eq!(producer.begin().await.unwrap_err().kind(), ErrorKind::Config);
    assert_eq!(producer.last_committed().await.unwrap_err().kind(), ErrorKind::Config);
    tokio::spawn(kept.commit()).await.unwrap().unwrap();

    drop(begin(&mut producer, "dropped").await);
    let orphan = begin(&mut producer, "orphaned").await;
    producer.close().await.unwrap();
    assert!(orphan.send(Record::new(&scene.topic, "late")).await.unwrap_err().is_fatal());
    assert!(!orphan.commit().await.unwrap_err().is_outcome_unknown());
    assert_eq!(scene.visible(&kafka).await, ["kept"]);
}

under_both!(a_prepared_transaction_outlives_its_producer_and_ends_once);
async fn a_prepared_transaction_outlives_its_producer_and_ends_once(protocol: Protocol) {
    let (kafka, scene) = scene(protocol, 1).await;
    for (value, commit) in [("committed", true), ("aborted", false)] {
        let mut producer = scene.producer().await;
        let token = prepare(&scene, &mut producer, value).await;
        assert_eq!(token.transactional_id(), scene.id);
        assert_eq!(producer.begin().await.unwrap_err().kind(), ErrorKind::Config);
        producer.close().await.unwrap();

        let lost = scene.proxy.on::<EndTxnRequest>().once().lose_reply();
        assert_ended(&scene, &token, commit).await;
        assert_eq!(lost.count(), 1);
        assert_ended(&scene, &token, commit).await;
    }
    assert_eq!(scene.visible(&kafka).await, ["committed"]);
    scene.assert_spoke(protocol);
}

under_both!(an_old_token_tells_its_own_outcome_and_never_ends_a_later_transaction);
async fn an_old_token_tells_its_own_outcome_and_never_ends_a_later_transaction(protocol: Protocol) {
    let (kafka, scene) = scene(protocol, 1).await;
    let mut producer = scene.producer().await;
    for commit in [true, false] {
        let token = prepare(&scene, &mut producer, &format!("prepared {commit}")).await;
        match commit {
            true => producer.commit_prepared(&token).await.unwrap(),
            false => producer.abort_prepared(&token).await.unwrap(),
        }
        let later = scene.begin_with(&mut producer, &format!("later {}", !commit)).await;
        assert_ended(&scene, &token, commit).await;
        if commit { later.abort().await } else { later.commit().await }.unwrap();
        assert_ended(&scene, &token, commit).await;
        assert_eq!(producer.commit_prepared(&token).await.is_ok(), commit);
    }
    assert_eq!(scene.visible(&kafka).await, ["prepared true", "later true"]);
}

under_both!(a_prepared_transaction_that_timed_out_is_reported_as_aborted);
async fn a_prepared_transaction_that_timed_out_is_reported_as_aborted(protocol: Protocol) {
    let (kafka, scene) = scene(protocol, 1).await;
    let builder = scene.builder().transaction_timeout(Duration::from_secs(3));
    let mut producer = builder.build_transactional().await.unwrap();
    let token = prepare(&scene, &mut producer, "too slow").await;
    scene.settled(&kafka).await;
    assert!(scene.proxy.requests::<EndTxnRequest>().is_empty(), "only the broker may abort it");

    let error = producer.commit_prepared(&token).await.unwrap_err();
    assert_aborted(&error);
    assert!(error.to_string().contains("transaction.timeout.ms"), "{error}");
    assert!(producer.begin().await.unwrap_err().is_fatal());
    assert_ended(&scene, &token, false).await;
    scene.begin_with(&mut scene.producer().await, "next").await.commit().await.unwrap();
    assert_ended(&scene, &token, false).await;
    assert_eq!(scene.visible(&kafka).await, ["next"]);
}

under_both!(a_fenced_producer_learns_what_its_successor_made_of_its_transaction);
async fn a_fenced_producer_learns_what_its_successor_made_of_its_transaction(protocol: Protocol) {
    let (kafka, scene) = scene(protocol, 1).await;
    for (successor_commits, zombie_commits) in [(true, true), (true, false), (false, true)] {
        let mut zombie = scene.producer().await;
        let token = prepare(&scene, &mut zombie, &format!("prepared {successor_commits}")).await;
        if successor_commits {
            scene.builder().commit_prepared(&token).await.unwrap();
        }
        let mut successor = scene.producer().await;
        let open = scene.begin_with(&mut successor, "successor").await;
        let (outcome, refusal) = match zombie_commits {
            true => (zombie.commit_prepared(&token).await, ErrorKind::Aborted),
            false => (zombie.abort_prepared(&token).await, ErrorKind::Committed),
        };
        let expected = if successor_commits == zombie_commits { Ok(()) } else { Err(refusal) };
        assert_eq!(outcome.map_err(|error| error.kind()), expected);
        assert_eq!(zombie.begin().await.unwrap_err().kind(), ErrorKind::Fenced);
        open.commit().await.unwrap();
    }
    let expected = ["prepared true", "successor", "prepared true", "successor", "successor"];
    assert_eq!(scene.visible(&kafka).await, expected);
}

under_both!(a_token_whose_outcome_cannot_be_looked_up_says_why);
async fn a_token_whose_outcome_cannot_be_looked_up_says_why(protocol: Protocol) {
    let (kafka, scene) = scene(protocol, 1).await;
    let token = prepare(&scene, &mut scene.producer().await, "forgotten").await;
    let denial = scene.proxy.on::<FetchRequest>().fail(ResponseError::TopicAuthorizationFailed);
    scene.builder().commit_prepared(&token).await.unwrap();
    scene.begin_with(&mut scene.producer().await, "later").await.commit().await.unwrap();
    let error = scene.builder().commit_prepared(&token).await.unwrap_err();
    assert_unknown(&error, ErrorKind::Authorization, &scene.topic);

    denial.remove();
    kafka.delete_records(&scene.topic, 0, 2).await;
    let error = scene.builder().commit_prepared(&token).await.unwrap_err();
    assert_unknown(&error, ErrorKind::Expired, "too old");
}

under_both!(a_marker_is_found_behind_many_records_and_an_open_transaction);
async fn a_marker_is_found_behind_many_records_and_an_open_transaction(protocol: Protocol) {
    let (_kafka, scene) = scene(protocol, 1).await;
    let other = scene.direct.producer().transactional_id(unique("other"));
    let mut other = other.set("compression.type", "none").build_transactional().await.unwrap();
    let open = scene.begin_with(&mut other, "open").await;
    let token = prepare(&scene, &mut scene.producer().await, "prepared").await;
    for _ in 0..3 {
        open.send(Record::new(&scene.topic, &vec![0; 600_000])).await.unwrap().await.unwrap();
    }
    scene.builder().commit_prepared(&token).await.unwrap();
    drop(scene.producer().await);
    scene.builder().commit_prepared(&token).await.unwrap();
    assert!(scene.proxy.requests::<FetchRequest>().len() > 1);
    open.abort().await.unwrap();
}

/// Both answers are what a coordinator gives that has slept since the earlier transaction.
#[tokio::test]
async fn a_coordinator_that_is_out_of_date_neither_confirms_nor_refuses_a_token() {
    for error_code in [0, ResponseError::ProducerFenced.code()] {
        let (kafka, scene) = scene(Protocol::First, 1).await;
        let mut producer = scene.producer().await;
        scene.begin_with(&mut producer, "earlier").await.commit().await.unwrap();
        let token = prepare(&scene, &mut producer, "prepared").await;
        let stale = scene.proxy.on::<EndTxnRequest>().times(2);
        stale.answer(move |_| EndTxnResponse::default().with_error_code(error_code));
        scene.builder().commit_prepared(&token).await.unwrap();
        // This would abort it, if it were still open.
        drop(scene.producer().await);
        assert_eq!(scene.visible(&kafka).await, ["earlier", "prepared"]);
    }
}

under_both!(offsets_alone_can_be_prepared_but_not_looked_up_later);
async fn offsets_alone_can_be_prepared_but_not_looked_up_later(protocol: Protocol) {
    let (kafka, scene) = scene(protocol, 1).await;
    let (group, partition) = (unique("group"), TopicPartition::new(&scene.topic, 0));
    let consumer = scene.direct.consumer().group_id(&group).commit_mode(CommitMode::Manual);
    let consumer = consumer.assign([partition.clone()]).unwrap();
    let mut producer = scene.producer().await;
    let transaction = producer.begin().await.unwrap();
    let offsets = consumer.group_offsets_at([Checkpoint::new(partition, 7)]).unwrap();
    transaction.send_offsets(offsets).await.unwrap();
    let token = transaction.prepare().await.unwrap();
    drop(producer);

    scene.builder().commit_prepared(&token).await.unwrap();
    drop(scene.producer().await);
    let is_committed = async || kafka.committed(&group, &scene.topic).await.get(&0) == Some(&7);
    eventually("the offset", is_committed).await;
    let error = scene.builder().commit_prepared(&token).await.unwrap_err();
    assert_unknown(&error, ErrorKind::Expired, "no record");
}

under_both!(an_empty_transaction_can_be_prepared_and_a_failed_one_cannot);
async fn an_empty_transaction_can_be_prepared_and_a_failed_one_cannot(protocol: Protocol) {
    let (kafka, scene) = scene(protocol, 1).await;
    let mut producer = scene.producer().await;
    let empty = producer.begin().await.unwrap().prepare().await.unwrap();
    producer.commit_prepared(&empty).await.unwrap();
    let later = scene.begin_with(&mut producer, "aborted").await;
    scene.builder().commit_prepared(&empty).await.unwrap();
    assert!(scene.proxy.requests::<EndTxnRequest>().is_empty());

    scene.proxy.on::<ProduceRequest>().once().fail(ResponseError::InvalidRecord);
    later.send(Record::new(&scene.topic, "refused")).await.unwrap().detach();
    assert_aborted(&later.prepare().await.unwrap_err());
    scene.begin_with(&mut producer, "next").await.commit().await.unwrap();
    assert_eq!(scene.visible(&kafka).await, ["next"]);
}

#[tokio::test]
async fn a_token_ends_nothing_in_another_cluster() {
    let (first, second) = (Kafka::embedded_with(&[]).await, Kafka::embedded_with(&[]).await);
    let here = Scene::new(&first, 1).await;
    let there = Scene { id: here.id.clone(), ..Scene::new(&second, 1).await };
    let token = prepare(&here, &mut here.producer().await, "here").await;
    let _twin = prepare(&there, &mut there.producer().await, "there").await;
    let error = there.builder().commit_prepared(&token).await.unwrap_err();
    assert_unknown(&error, ErrorKind::Config, "another cluster");
    assert!(there.proxy.requests::<EndTxnRequest>().is_empty());
}
