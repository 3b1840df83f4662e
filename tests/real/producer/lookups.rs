//! Records that `try_send` queues before their topic is known, with Java as the witness.

use klamm::ErrorKind;
use klamm::admin::{Acl, AclOperation, AclResource};
use klamm::health::Cause;
use support::messages::{ApiVersionsRequest, MetadataRequest};
use support::{Listener, never, unique};

use super::*;

#[tokio::test]
async fn they_go_where_java_puts_their_keys_and_stay_ahead_of_later_sends() {
    let (kafka, proxy) = (RealKafka::shared().await, Proxy::new());
    let topic = kafka.topic(5).await;
    let producer = kafka.client_through(&proxy).build().unwrap().producer().build().unwrap();
    let lookup = proxy.on::<MetadataRequest>().hold_reply();
    let texts: Vec<_> = (0..600).map(|it| (it.to_string(), format!("key {}", it % 37))).collect();
    for (number, (value, key)) in texts.iter().enumerate() {
        let record = Record::new(&topic, value).key(key).header("number", value);
        match number {
            ..300 => producer.try_send(record).unwrap().detach(),
            _ => {
                lookup.release();
                producer.send(record).await.unwrap().detach();
            }
        }
    }
    within("closing", producer.close()).await.unwrap();

    let control = kafka.topic(5).await;
    let records =
        texts.iter().map(|(value, key)| TestRecord::new(value).key(key).header("number", value));
    kafka.java().produce(&control, &Vec::from_iter(records)).await;
    let log = async |topic| {
        let stored = kafka.java().read(topic).await.into_iter();
        let mut log = Vec::from_iter(
            stored.map(|it| (it.partition, it.offset, it.key, it.value, it.headers)),
        );
        log.sort();
        log
    };
    let (ours, theirs) = (log(&topic).await, log(&control).await);
    assert!(ours.len() == 600 && ours == theirs);
}

#[tokio::test]
async fn a_commit_waits_for_them_and_an_abort_fails_them() {
    let kafka = RealKafka::shared().await;
    for version in [1, 2] {
        let (topic, other, proxy) = (kafka.topic(2).await, kafka.topic(1).await, Proxy::new());
        if version == 1 {
            proxy.on::<ApiVersionsRequest>().feature_level("transaction.version", 1);
        }
        let builder = kafka.client_through(&proxy).build().unwrap().producer();
        let mut producer =
            builder.transactional_id(unique("id")).build_transactional().await.unwrap();
        let names_a_topic = |it: &MetadataRequest| it.topics.iter().flatten().next().is_some();

        let lookup = proxy.on::<MetadataRequest>().when(names_a_topic).hold_reply();
        let transaction = producer.begin().await.unwrap();
        for value in ["first", "second"] {
            transaction.try_send(Record::new(&topic, value).partition(1)).unwrap().detach();
        }
        let mut commit = Box::pin(transaction.commit());
        lookup.fired().await;
        never(Duration::from_millis(200), "a commit without its records", &mut commit).await;
        lookup.release();
        within("the commit", commit).await.unwrap();

        let lookup = proxy.on::<MetadataRequest>().when(names_a_topic).hold_reply();
        let transaction = producer.begin().await.unwrap();
        let delivery = transaction.try_send(Record::new(&other, "aborted")).unwrap();
        drop(transaction);
        assert_eq!(within("its failure", delivery).await.unwrap_err().kind(), ErrorKind::Aborted);
        lookup.release();
        let transaction = producer.begin().await.unwrap();
        transaction.try_send(Record::new(&other, "third")).unwrap().detach();
        within("the commit", transaction.commit()).await.unwrap();

        let java = kafka.java().with(&[("isolation.level", "read_committed")]);
        for (topic, expected) in [(&topic, &["first", "second"][..]), (&other, &["third"])] {
            eventually("the markers", async || !java.read(topic).await.is_empty()).await;
            assert!(java.read(topic).await.iter().map(Stored::text).eq(expected.iter().copied()));
        }
        assert_eq!(
            kafka.end_offsets(&topic).await[0],
            0,
            "a partition without records is unmarked"
        );
    }
}

#[tokio::test]
async fn a_denial_fails_them_and_they_come_back_to_be_redirected() {
    let kafka = RealKafka::shared().await;
    let (denied, fallback) = (kafka.topic(1).await, kafka.topic(1).await);
    let acl = Acl::deny("User:app", AclOperation::All, AclResource::Topic(denied.clone()));
    kafka.client().build().unwrap().admin().create_acls([acl]).await.into_result().unwrap();
    let client = klamm::Client::builder(kafka.bootstrap_for(Listener::SaslPlaintext))
        .set("security.protocol", "SASL_PLAINTEXT")
        .set("sasl.mechanism", "PLAIN")
        .sasl_username("app");
    let app = client.clone().sasl_password("app-secret").build().unwrap();
    let producer = app.producer().build().unwrap();
    let (sender, mut reports) = producer.with_reports();
    for number in 0..3 {
        sender.try_send(Record::new(&denied, &number.to_string()), number).unwrap();
    }
    drop(sender);
    let mut written = Vec::new();
    while let Some(mut report) = within("a report", reports.recv()).await {
        let Some(mut record) = report.take_record() else {
            written.push(report.into_context());
            continue;
        };
        assert_eq!(report.result().unwrap_err().kind(), ErrorKind::Authorization);
        record.set_topic(&fallback);
        reports.resend(record.as_record(), report.into_context()).await.unwrap();
    }
    producer.close().await.unwrap();
    assert_eq!(written, [0, 1, 2]);
    assert_eq!(kafka.java().read_numbers(&fallback).await[&0], written);

    let stranger = client.sasl_password("wrong").build().unwrap().producer().build().unwrap();
    let delivery = stranger.try_send(Record::new(&fallback, "")).unwrap();
    assert_eq!(within("a refusal", delivery).await.unwrap_err().kind(), ErrorKind::Authentication);
}

#[tokio::test]
async fn those_of_a_missing_topic_leave_room_for_the_first_of_another() {
    let kafka = RealKafka::shared().await;
    let (topic, missing) = (kafka.topic(1).await, unique("missing"));
    let client = kafka.client().set("allow.auto.create.topics", "false").build().unwrap();
    let producer = client.producer().set("buffer.memory", "65536").build().unwrap();
    let queue = |topic| producer.try_send(Record::new(topic, "0"));
    queue(&missing).unwrap().detach();
    eventually("the broker's word", async || {
        producer.health().problems().iter().any(|it| it.cause() == Cause::MissingTopic)
    })
    .await;
    let refusal = (0..).find_map(|_| queue(&missing).err()).unwrap();
    assert_eq!(refusal.kind(), ErrorKind::BufferFull);

    within("a receipt", queue(&topic).unwrap()).await.unwrap();
    assert_eq!(kafka.java().read_numbers(&topic).await[&0], [0]);
}
