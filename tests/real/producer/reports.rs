//! Failed records that come back from their batches, with Java as the witness.

use super::*;

#[tokio::test]
async fn records_that_a_broker_refuses_come_back_whole_from_every_codec() {
    let (kafka, records) = (RealKafka::shared().await, random_records(40));
    let bound = ("message.timestamp.before.max.ms", "1000");
    let old_bound = ("message.timestamp.difference.max.ms", "1000");
    let bound = if kafka.has_consumer_protocol().await { bound } else { old_bound };
    let strict = kafka.new_topic().config(bound.0, bound.1).create().await;
    let fallback = kafka.topic(1).await;
    for codec in Codec::ALL {
        let producer = producer(&kafka).linger(Duration::from_millis(50));
        let producer = producer.set("compression.type", codec.name()).build().unwrap();
        let (sender, mut reports) = producer.with_reports();
        for (index, it) in records.iter().enumerate() {
            sender.send(borrowed(&strict, it), index).await.unwrap();
        }
        drop(sender);
        let mut written = Vec::new();
        while let Some(mut report) = within("a report", reports.recv()).await {
            match report.take_record() {
                Some(mut record) => {
                    assert_eq!((record.get_topic(), record.get_partition()), (&*strict, None));
                    record.set_topic(&fallback);
                    reports.resend(record.as_record(), report.into_context()).await.unwrap();
                }
                None => written.push((report.result().unwrap().offset(), report.into_context())),
            }
        }
        producer.close().await.unwrap();

        let stored = kafka.java().read_from(&fallback, &[(0, written[0].0.unwrap())]).await;
        assert_eq!((stored.len(), written.len()), (records.len(), records.len()));
        for (stored, (offset, index)) in stored.iter().zip(written) {
            assert!(
                offset == Some(stored.offset) && stored.record() == records[index],
                "{codec:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_batch_whose_records_are_all_blamed_counts_once_while_unread() {
    let kafka = RealKafka::shared().await;
    let topic = kafka.new_topic().config("cleanup.policy", "compact").create().await;
    let producer = producer(&kafka).build().unwrap();
    let (sender, mut reports) = producer.with_reports();
    for number in 0..2000 {
        sender.send(Record::new(&topic, &number.to_string()), number).await.unwrap();
    }
    within("the refusal of records without a key", producer.flush()).await.unwrap_err();

    sender.try_send(Record::new(&topic, "2000").key("k"), 2000).unwrap();
    for number in 0..2000 {
        let mut report = within("a report", reports.recv()).await.unwrap();
        assert_eq!(*report.take_record().unwrap().get_value().unwrap(), number.to_string());
        assert_eq!(report.into_context(), number);
    }
    within("closing", producer.close()).await.unwrap();
    assert_eq!(kafka.java().read_numbers(&topic).await[&0], [2000]);
}

#[tokio::test]
async fn redirecting_to_a_missing_topic_holds_up_no_other_report() {
    let kafka = RealKafka::shared().await;
    let (topic, fallback) = (kafka.topic(1).await, support::unique("fallback"));
    let client = kafka.client().set("allow.auto.create.topics", "false").build().unwrap();
    let (sender, mut reports) = client.producer().build().unwrap().with_reports();
    for number in 0..3 {
        let value = number.to_string();
        let resent = reports.resend(Record::new(&fallback, &value), number);
        support::within_limit(Duration::from_secs(10), "a redirection", resent).await.unwrap();
    }
    sender.send(Record::new(&topic, "3"), 3).await.unwrap();
    let mut next = async || within("a report", reports.recv()).await.unwrap().into_context();
    assert_eq!(next().await, 3);

    kafka.new_topic().name(&fallback).partitions(1).create().await;
    assert_eq!([next().await, next().await, next().await], [0, 1, 2]);
    assert_eq!(kafka.java().read_numbers(&fallback).await[&0], [0, 1, 2]);
}

#[tokio::test]
async fn a_send_that_was_waiting_when_the_stream_was_dropped_keeps_no_context() {
    let kafka = RealKafka::shared().await;
    let (topic, producer) = (kafka.topic(1).await, producer(&kafka).build().unwrap());
    let (sender, reports) = producer.with_reports();
    let context = std::sync::Arc::new(());
    let mut waiting = Box::pin(sender.send(Record::new(&topic, "0"), context.clone()));
    assert!((&mut waiting).now_or_never().is_none());
    drop(reports);
    within("the topic's metadata", waiting).await.unwrap();
    assert_eq!(std::sync::Arc::strong_count(&context), 1);
    within("closing", producer.close()).await.unwrap();
}
