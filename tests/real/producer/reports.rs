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
