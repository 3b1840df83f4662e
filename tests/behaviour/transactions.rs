//! Transactions, under each protocol.

#[macro_use]
mod scene;
mod exactly_once;
mod examples;
mod prepared;

use std::time::Duration;

use futures::FutureExt;
use klamm::{Error, ErrorKind, Record};
use scene::{Protocol, Scene};
use support::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest, ProduceRequest,
};
use support::{ApiKey, Exchange, Kafka, ResponseError, eventually_some, never, unique, within};

async fn scene(protocol: Protocol, partitions: i32) -> (Kafka, Scene) {
    let kafka = Kafka::get().await;
    let scene = Scene::new(&kafka, partitions).await;
    protocol.impose(&scene.proxy);
    (kafka, scene)
}

/// Delivers a request that the proxy has kept from its broker, as a slow network would.
async fn deliver_late<R: kafka_protocol::protocol::Request>(kafka: &Kafka, late: &Exchange<R>) {
    for broker in kafka.brokers().await {
        if kafka.address(broker).await == late.address {
            return drop(kafka.call(broker, late.version, &late.body).await);
        }
    }
    panic!("no broker is at {}", late.address);
}

fn assert_aborted(error: &Error) {
    let is_certain = !error.is_fatal() && !error.is_outcome_unknown();
    assert!(error.kind() == ErrorKind::Aborted && is_certain, "{error:?}");
}

under_both!(of_transactions_back_to_back_only_the_committed_are_seen);
async fn of_transactions_back_to_back_only_the_committed_are_seen(protocol: Protocol) {
    let (kafka, scene) = scene(protocol, 3).await;
    let mut producer = scene.producer().await;
    let mut expected = [const { Vec::new() }; 3];
    for round in 0..20 {
        let (transaction, value) = (producer.begin().await.unwrap(), round.to_string());
        let partitions = [round % 3, (round + 1) % 3];
        for partition in partitions {
            let record = Record::new(&scene.topic, &value).partition(partition as i32);
            let delivery = transaction.send(record).await.unwrap();
            // So that aborts find records queued, in flight and written.
            if round % 3 == partition && round % 2 == 0 {
                delivery.await.unwrap();
            }
        }
        if round % 5 < 2 {
            transaction.abort().await.unwrap();
        } else {
            transaction.commit().await.unwrap();
            partitions.iter().for_each(|it| expected[*it].push(value.clone()));
        }
    }
    producer.close().await.unwrap();
    assert_eq!(scene.visible(&kafka).await, expected.concat());
    scene.assert_spoke(protocol);
}

under_both!(a_second_instance_fences_the_first);
async fn a_second_instance_fences_the_first(protocol: Protocol) {
    let (kafka, scene) = scene(protocol, 1).await;
    scene.show_fencing(&kafka).await;
}

under_both!(a_dropped_transaction_aborts_without_another_call);
async fn a_dropped_transaction_aborts_without_another_call(protocol: Protocol) {
    let (kafka, scene) = scene(protocol, 1).await;
    let patient = scene.builder().set("transaction.timeout.ms", 600_000);
    let mut producer = patient.build_transactional().await.unwrap();
    drop(scene.begin_with(&mut producer, "dropped").await);
    scene.settled(&kafka).await;
    assert!(!producer.last_committed().await.unwrap());

    scene.begin_with(&mut producer, "committed").await.commit().await.unwrap();
    std::mem::forget(scene.begin_with(&mut producer, "dropped with its producer").await);
    drop(producer);
    assert_eq!(scene.visible(&kafka).await, ["committed"]);
}

under_both!(a_dropped_commit_goes_on_and_the_next_begin_waits_for_it);
async fn a_dropped_commit_goes_on_and_the_next_begin_waits_for_it(protocol: Protocol) {
    let (kafka, scene) = scene(protocol, 1).await;
    let mut producer = scene.producer().await;
    let held = scene.proxy.on::<EndTxnRequest>().hold_request();
    assert!(scene.begin_with(&mut producer, "first").await.commit().now_or_never().is_none());
    held.fired().await;
    never(Duration::from_millis(200), "a beginning", producer.begin()).await;
    held.release();
    assert!(producer.last_committed().await.unwrap());

    let transaction = producer.begin().await.unwrap();
    transaction.send(Record::new(&scene.topic, "second")).await.unwrap().detach();
    assert!(transaction.commit().now_or_never().is_none());
    producer.close().await.unwrap();
    assert_eq!(scene.visible(&kafka).await, ["first", "second"]);
}

under_both!(empty_transactions_need_no_request);
async fn empty_transactions_need_no_request(protocol: Protocol) {
    let (kafka, scene) = scene(protocol, 1).await;
    let mut producer = scene.producer().await;
    for value in ["first", "second"] {
        producer.begin().await.unwrap().commit().await.unwrap();
        producer.begin().await.unwrap().abort().await.unwrap();
        scene.begin_with(&mut producer, value).await.commit().await.unwrap();
    }
    let ends = scene.proxy.requests::<EndTxnRequest>();
    assert_eq!(ends.iter().filter(|it| it.reply().unwrap().error_code == 0).count(), 2);
    assert_eq!(scene.visible(&kafka).await, ["first", "second"]);
}

under_both!(a_delayed_end_does_not_end_the_next_transaction);
async fn a_delayed_end_does_not_end_the_next_transaction(protocol: Protocol) {
    let (kafka, scene) = scene(protocol, 1).await;
    let mut producer = scene.producer().await;
    for commit in [true, false] {
        let transaction = scene.begin_with(&mut producer, &format!("first {commit}")).await;
        scene.proxy.clear_history();
        scene.proxy.on::<EndTxnRequest>().once().reset();
        if commit { transaction.commit().await } else { transaction.abort().await }.unwrap();

        let next = scene.begin_with(&mut producer, &format!("next {commit}")).await;
        deliver_late(&kafka, &scene.proxy.requests::<EndTxnRequest>()[0]).await;
        if commit { next.abort().await } else { next.commit().await }.unwrap();
    }
    assert_eq!(scene.visible(&kafka).await, ["first true", "next false"]);
}

under_both!(a_delayed_record_of_an_aborted_transaction_is_never_seen_and_blocks_nothing);
async fn a_delayed_record_of_an_aborted_transaction_is_never_seen_and_blocks_nothing(
    protocol: Protocol,
) {
    let (kafka, scene) = scene(protocol, 1).await;
    let mut producer = scene.producer().await;
    let transaction = scene.begin_with(&mut producer, "aborted").await;
    scene.proxy.clear_history();
    let lost = scene.proxy.on::<ProduceRequest>().reset();
    transaction.send(Record::new(&scene.topic, "delayed")).await.unwrap().detach();
    lost.fired().await;
    transaction.abort().await.unwrap();
    scene.settled(&kafka).await;
    lost.remove();

    let delayed = &scene.proxy.requests::<ProduceRequest>()[0];
    deliver_late(&kafka, delayed).await;
    scene.settled(&kafka).await;
    let next = scene.begin_with(&mut producer, "committed").await;
    deliver_late(&kafka, delayed).await;
    next.commit().await.unwrap();
    assert_eq!(scene.visible(&kafka).await, ["committed"]);
}

under_both!(a_failed_record_that_nobody_awaits_prevents_the_commit);
async fn a_failed_record_that_nobody_awaits_prevents_the_commit(protocol: Protocol) {
    use ResponseError::*;
    let (kafka, scene) = scene(protocol, 1).await;
    let mut producer = scene.producer().await;
    let causes =
        [InvalidRecord, OutOfOrderSequenceNumber, UnknownServerError, InvalidProducerEpoch];
    for cause in causes {
        let transaction = scene.begin_with(&mut producer, "written").await;
        scene.proxy.on::<ProduceRequest>().once().fail(cause);
        transaction.send(Record::new(&scene.topic, "refused")).await.unwrap().detach();
        let error = transaction.commit().await.unwrap_err();
        assert_aborted(&error);
        assert_eq!(error.is_retriable(), cause != InvalidRecord, "{error:?}");
    }
    let transaction = scene.begin_with(&mut producer, "written").await;
    transaction.send(Record::new(&scene.topic, &vec![0; 2 << 20])).await.unwrap_err();
    assert_aborted(&transaction.send(Record::new(&scene.topic, "more")).await.unwrap_err());
    assert_aborted(&transaction.commit().await.unwrap_err());

    scene.begin_with(&mut producer, "whole").await.commit().await.unwrap();
    assert_eq!(scene.visible(&kafka).await, ["whole"]);
}

under_both!(a_commit_without_a_clean_answer_is_unknown_and_never_aborted);
async fn a_commit_without_a_clean_answer_is_unknown_and_never_aborted(protocol: Protocol) {
    let (kafka, scene) = scene(protocol, 1).await;
    // The short timeout is meant for the commit, so the other calls get as many as they need.
    let impatient = scene.builder().set("default.api.timeout.ms", 1000);
    let build = || impatient.clone().transactional_id(unique("impatient")).build_transactional();
    let mut producer = eventually_some("a producer", async || build().await.ok()).await;
    let garbled = scene.proxy.on::<EndTxnRequest>().rewrite_reply(|reply| reply.error_code = -1);
    let error = scene.begin_with(&mut producer, "doubtful").await.commit().await.unwrap_err();
    assert!(error.is_outcome_unknown() && !error.is_retriable() && !error.is_fatal(), "{error:?}");

    garbled.fired_times(2).await;
    garbled.remove();
    assert!(eventually_some("the outcome", async || producer.last_committed().await.ok()).await);
    assert!(scene.proxy.requests::<EndTxnRequest>().iter().all(|it| it.body.committed));
    assert_eq!(scene.visible(&kafka).await, ["doubtful"]);
}

under_both!(busy_and_moving_coordinators_and_lost_replies_are_waited_out);
async fn busy_and_moving_coordinators_and_lost_replies_are_waited_out(protocol: Protocol) {
    use ResponseError::*;
    let (kafka, scene) = scene(protocol, 1).await;
    let proxy = &scene.proxy;
    for (error, times) in
        [(ConcurrentTransactions, 15), (NotCoordinator, 1), (CoordinatorLoadInProgress, 2)]
    {
        proxy.on::<InitProducerIdRequest>().times(times).fail(error);
        proxy.on::<EndTxnRequest>().times(times).fail(error);
    }
    proxy.on::<InitProducerIdRequest>().once().rewrite_reply(|it| it.producer_id.0 = -1);
    proxy.on::<AddPartitionsToTxnRequest>().once().lose_reply();
    proxy.on::<ProduceRequest>().when_reply(|_| true).once().lose_reply();
    let lost = proxy.on::<EndTxnRequest>().when_reply(|it| it.error_code == 0).once().lose_reply();
    let mut producer = scene.builder().set("retries", 10).build_transactional().await.unwrap();
    for value in ["first", "second"] {
        scene.begin_with(&mut producer, value).await.commit().await.unwrap();
    }
    assert_eq!(lost.count(), 1);
    assert_eq!(scene.visible(&kafka).await, ["first", "second"]);
}

under_both!(a_transaction_out_of_time_aborts_itself_and_says_why);
async fn a_transaction_out_of_time_aborts_itself_and_says_why(protocol: Protocol) {
    let (kafka, scene) = scene(protocol, 1).await;
    // The broker is given longer, so that it cannot be the first to act on a busy machine.
    let init = scene.proxy.on::<InitProducerIdRequest>();
    init.rewrite_request(|it| it.transaction_timeout_ms = 600_000);
    let hasty = scene.builder().set("transaction.timeout.ms", 1000);
    let mut producer = hasty.build_transactional().await.unwrap();
    let mut attempt = async |value: &str, dawdles: bool| {
        let transaction = producer.begin().await.unwrap();
        let aborts = scene.proxy.on_any().matching(|it| it.api == ApiKey::EndTxn).observe();
        transaction.send(Record::new(&scene.topic, value)).await.unwrap().detach();
        if dawdles {
            aborts.fired().await;
        }
        within("a commit", transaction.commit()).await
    };
    let error = attempt("slow", true).await.unwrap_err();
    assert_aborted(&error);
    assert!(error.to_string().contains("transaction.timeout.ms"), "{error}");
    eventually_some("a commit in time", async || attempt("quick", false).await.ok()).await;
    assert_eq!(scene.visible(&kafka).await, ["quick"]);
}

/// The commit is on its way in time, and arrives after the broker's timeout and `meanwhile`.
async fn commit_too_late(
    kafka: &Kafka,
    scene: &Scene,
    meanwhile: impl Future<Output = ()>,
) -> (klamm::TransactionalProducer, klamm::Error) {
    // The broker's wait is cut short.
    let init = scene.proxy.on::<InitProducerIdRequest>();
    let hasty = init.rewrite_request(|it| it.transaction_timeout_ms = 5000);
    let builder =
        scene.builder().set("request.timeout.ms", 200_000).set("default.api.timeout.ms", 200_000);
    let mut producer = builder.build_transactional().await.unwrap();
    hasty.remove();
    let transaction = scene.begin_with(&mut producer, "late").await;
    let held = scene.proxy.on::<EndTxnRequest>().hold_request();
    let time_passes = async {
        held.fired().await;
        scene.settled(kafka).await;
        meanwhile.await;
        crate::producer::skip_seconds(60).await;
        held.release();
    };
    let error = tokio::join!(transaction.commit(), time_passes).0.unwrap_err();
    (producer, error)
}

under_both!(a_producer_goes_on_after_the_broker_has_timed_its_transaction_out);
async fn a_producer_goes_on_after_the_broker_has_timed_its_transaction_out(protocol: Protocol) {
    let (kafka, scene) = scene(protocol, 1).await;
    let (mut producer, error) = commit_too_late(&kafka, &scene, async {}).await;
    assert_aborted(&error);
    assert!(error.to_string().contains("transaction.timeout.ms"), "{error}");
    scene.begin_with(&mut producer, "next").await.commit().await.unwrap();
    assert_eq!(scene.visible(&kafka).await, ["next"]);
}

under_both!(a_producer_whose_transaction_timed_out_never_fences_its_successor);
async fn a_producer_whose_transaction_timed_out_never_fences_its_successor(protocol: Protocol) {
    let (kafka, scene) = scene(protocol, 1).await;
    let mut successor = None;
    let takes_over = async {
        let builder = scene.builder().set("transaction.timeout.ms", 600_000);
        successor = Some(builder.build_transactional().await.unwrap());
    };
    let (mut producer, error) = commit_too_late(&kafka, &scene, takes_over).await;
    assert!(!error.is_outcome_unknown(), "{error:?}");
    let transaction = scene.begin_with(successor.as_mut().unwrap(), "successor").await;
    let again = async {
        let transaction = producer.begin().await?;
        transaction.send(Record::new(&scene.topic, "zombie")).await?.detach();
        transaction.commit().await
    };
    let error = within("a refusal", again).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Fenced && error.is_fatal(), "{error:?}");
    transaction.commit().await.unwrap();
    assert_eq!(scene.visible(&kafka).await, ["successor"]);
}

under_both!(a_record_that_outlasts_its_delivery_timeout_aborts_the_transaction);
async fn a_record_that_outlasts_its_delivery_timeout_aborts_the_transaction(protocol: Protocol) {
    let (kafka, scene) = scene(protocol, 1).await;
    let builder = scene.builder().set("transaction.timeout.ms", 600_000);
    let mut producer = builder.build_transactional().await.unwrap();
    let transaction = scene.begin_with(&mut producer, "written").await;
    let lost = scene.proxy.on::<ProduceRequest>().lose_reply();
    let delivery = transaction.send(Record::new(&scene.topic, "in doubt")).await.unwrap();
    lost.fired_times(2).await;
    crate::producer::skip_seconds(120).await;
    assert!(within("a failure", delivery).await.unwrap_err().is_outcome_unknown());
    let error = transaction.commit().await.unwrap_err();
    assert_aborted(&error);
    assert!(error.is_retriable() && error.to_string().contains("delivery.timeout.ms"), "{error}");

    lost.remove();
    scene.begin_with(&mut producer, "whole").await.commit().await.unwrap();
    assert_eq!(scene.visible(&kafka).await, ["whole"]);
}

#[tokio::test]
async fn a_list_of_aborted_transactions_hides_nothing_under_read_uncommitted() {
    let (kafka, scene) = scene(Protocol::First, 1).await;
    scene.begin_with(&mut scene.producer().await, "aborted").await.abort().await.unwrap();
    scene.settled(&kafka).await;
    let fetches = scene.proxy.on::<support::messages::FetchRequest>();
    fetches.rewrite_request(|fetch| fetch.isolation_level = 1);
    let consumer = scene.client.consumer().set("isolation.level", "read_uncommitted");
    let partition = klamm::TopicPartition::new(&scene.topic, 0);
    let mut consumer = consumer.set("auto.offset.reset", "earliest").assign([partition]).unwrap();
    let records = within("the record", consumer.recv()).await.unwrap();
    assert_eq!(records.first().value(), Some(&b"aborted"[..]));
}

#[tokio::test]
async fn reported_records_are_part_of_the_open_transaction() {
    let kafka = Kafka::get().await;
    let scene = Scene::new(&kafka, 1).await;
    let mut producer = scene.producer().await;
    let (sender, mut reports) = producer.sender().with_reports();
    for value in ["aborted", "committed"] {
        let refused = sender.try_send(Record::new(&scene.topic, "outside"), value).unwrap_err();
        assert!(!refused.error().is_fatal());
        let transaction = producer.begin().await.unwrap();
        sender.send(Record::new(&scene.topic, value), value).await.unwrap();
        within("a report", reports.recv()).await.unwrap().result().unwrap();
        let ended =
            if value == "aborted" { transaction.abort().await } else { transaction.commit().await };
        ended.unwrap();
    }
    assert_eq!(scene.visible(&kafka).await, ["committed"]);
}
