//! Decoders that wait, and what is committed meanwhile.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures::FutureExt;
use futures::future::BoxFuture;
use klamm::{
    BoxError, Consumer, Decode, Decoder, DecodingConsumer, Error, ErrorKind, OffsetReset, Plain,
    RecordPart,
};
use support::{Kafka, RealKafka, TestRecord, eventually, eventually_some, unique, within};

/// Reads numbers, and has to wait three times for each. It panics on 13.
#[derive(Clone, Default)]
struct Numbers {
    is_down: Arc<AtomicBool>,
}

impl Decoder<u64> for Numbers {
    fn decode<'a>(
        &'a self,
        bytes: Option<&'a [u8]>,
        _: RecordPart<'a>,
    ) -> BoxFuture<'a, Result<u64, BoxError>> {
        Box::pin(async move {
            for _ in 0..3 {
                tokio::task::yield_now().await;
            }
            if self.is_down.load(Relaxed) {
                return Err(Error::new(ErrorKind::Network, "it is down").into());
            }
            let number = <&str>::decode(bytes)?.parse()?;
            assert!(number != 13, "unlucky");
            Ok(number)
        })
    }
}

pub(crate) async fn member(kafka: &Kafka, group: &str, topic: &str) -> Consumer {
    let client = kafka.client().set("auto.commit.interval.ms", 20).connect().await.unwrap();
    let builder = client.consumer().group_id(group).auto_offset_reset(OffsetReset::Earliest);
    builder.subscribe([topic]).unwrap()
}

async fn next(numbers: &mut DecodingConsumer<(), u64>) -> u64 {
    within("a number", numbers.recv()).await.unwrap().1.unwrap().1
}

#[tokio::test]
async fn a_dropped_recv_neither_loses_nor_commits_its_record() {
    let kafka = RealKafka::shared().await;
    let (topic, group) = (kafka.topic(1).await, unique("group"));
    kafka.java().produce(&topic, &TestRecord::numbered(0..10)).await;
    let mut numbers = member(&kafka, &group, &topic).await.decoding(Plain, Numbers::default());

    // Each call is polled once, which is less than a record takes.
    for expected in 0..4 {
        let received = eventually_some("a record", async || numbers.recv().now_or_never()).await;
        assert_eq!(received.unwrap().1.unwrap(), ((), expected));
    }

    assert_eq!(next(&mut numbers).await, 4);
    assert!(numbers.recv().now_or_never().is_none());
    numbers.consumer().commit().await.unwrap();
    assert_eq!(kafka.committed(&group, &topic).await, [(0, 5)].into());

    assert_eq!([next(&mut numbers).await, next(&mut numbers).await], [5, 6]);
    drop(numbers.recv());
    numbers.close().await.unwrap();
    assert_eq!(kafka.committed(&group, &topic).await, [(0, 7)].into());
}

#[tokio::test]
async fn a_record_that_waits_for_its_decoder_goes_to_the_next_owner() {
    let kafka = RealKafka::shared().await;
    let (topic, group) = (kafka.topic(1).await, unique("group"));
    kafka.java().produce(&topic, &TestRecord::numbered(10..15)).await;
    let decoder = Numbers::default();
    let mut numbers = member(&kafka, &group, &topic).await.decoding(Plain, decoder.clone());
    assert_eq!([next(&mut numbers).await, next(&mut numbers).await], [10, 11]);

    decoder.is_down.store(true, Relaxed);
    for _ in 0..3 {
        let error = within("an error", numbers.recv()).await.unwrap_err();
        assert_eq!((error.is_retriable(), error.offset()), (true, Some(2)), "{error}");
    }
    eventually("a commit", async || kafka.committed(&group, &topic).await == [(0, 2)].into()).await;
    numbers.close().await.unwrap();

    let mut numbers = member(&kafka, &group, &topic).await.decoding(Plain, Numbers::default());
    assert_eq!(next(&mut numbers).await, 12);
    let (record, decoded) = within("a bad record", numbers.recv()).await.unwrap();
    let error = decoded.unwrap_err();
    assert_eq!((record.value(), error.is_retriable()), (Some(&b"13"[..]), false));
    assert!(error.to_string().ends_with("it panicked: unlucky"), "{error}");
    assert_eq!(next(&mut numbers).await, 14);
}

/// Its name has `tests/versions.txt` leave it out on brokers without share groups.
mod share {
    use super::*;

    #[tokio::test]
    async fn a_record_is_decoded_again_after_an_outage() {
        let kafka = RealKafka::shared().await;
        let (topic, group) = (kafka.topic(1).await, kafka.share_group(&[]).await);
        kafka.java().produce(&topic, &TestRecord::numbered([7])).await;
        let client = kafka.client().connect().await.unwrap();
        let mut worker = client.share_consumer().group_id(&group).subscribe([&topic]).unwrap();
        let record = within("a record", worker.recv()).await.unwrap();

        let down = Numbers { is_down: Arc::new(true.into()) };
        let error = record.decode_with::<(), _>(&Plain, &down).await.unwrap_err();
        assert_eq!((error.is_retriable(), error.offset()), (true, Some(0)), "{error}");
        assert_eq!(record.decode_with(&Plain, &Numbers::default()).await.unwrap(), ((), 7));
    }
}
