//! Outcomes from one stream, each with its context.

use futures::FutureExt;
use klamm::{ErrorKind, Report, Reports};
use support::{ResponseError, never};

use super::*;

async fn next<T: Send>(reports: &mut Reports<T>) -> Report<T> {
    within("a report", reports.recv()).await.unwrap()
}

#[tokio::test]
async fn a_slow_broker_hides_no_other_report_and_the_stream_ends_after_the_last() {
    let scene = Scene::new(&[1, 2]).await;
    let (sender, mut reports) = scene.producer(&[]).with_reports();
    let stall = scene.proxy.on::<ProduceRequest>().to(&scene.kafka.address(1).await).hold_reply();
    sender.send(scene.record(0, "0"), "slow").await.unwrap();
    sender.send(scene.record(1, "0"), "first").await.unwrap();
    sender.try_send(scene.record(1, "1").timestamp(7), "second").unwrap();
    let (error, context) = sender.send(scene.record(-1, ""), "bad").await.unwrap_err().into_parts();
    assert_eq!((error.kind(), context), (ErrorKind::Config, "bad"));
    drop(sender);

    assert_eq!(next(&mut reports).await.into_context(), "first");
    let mut second = next(&mut reports).await;
    let receipt = second.result().unwrap();
    assert_eq!((receipt.partition(), receipt.offset(), receipt.timestamp()), (1, Some(1), 7));
    assert!(second.take_record().is_none());
    never(MOMENT, "a report or the end", reports.recv()).await;
    stall.release();
    assert_eq!(next(&mut reports).await.into_context(), "slow");
    assert!(within("the end", reports.recv()).await.is_none());
}

#[tokio::test]
async fn each_record_of_a_split_batch_is_reported_to_its_own_stream() {
    let scene = Scene::configured(&[1], &[("max.message.bytes", "2000")]).await;
    let producer = scene.producer(&[LONG_LINGER]);
    let mut channels = [producer.with_reports(), producer.with_reports()];
    let value = |number: u64| padded(number, if number == 13 { 3000 } else { 300 });
    for number in 0..30 {
        match channels.get(number as usize % 3) {
            Some((sender, _)) => {
                sender.send(scene.record(0, &value(number)), number).await.unwrap()
            }
            None => scene.send_all(&producer, 0, [number], 300).await,
        }
    }
    assert_eq!(failure(producer.flush()).await.kind(), ErrorKind::RecordTooLarge, "it is unread");
    let log = scene.log(0, 29).await;
    for (first, (_, reports)) in (0..).zip(&mut channels) {
        for number in (first..30).step_by(3) {
            let mut report = next(reports).await;
            assert_eq!(*report.context(), number);
            match report.take_record() {
                Some(it) => {
                    assert!(*it.get_value().unwrap() == value(13) && it.get_partition() == Some(0))
                }
                None => {
                    assert_eq!(log[report.result().unwrap().offset().unwrap() as usize], number)
                }
            }
        }
    }
}

#[tokio::test]
async fn unread_reports_hold_sends_up_until_they_are_read() {
    let scene = Scene::new(&[1]).await;
    let producer = scene.producer(&[LONG_LINGER]);
    let (sender, mut reports) = producer.with_reports();
    for number in 0..65_536 {
        sender.send(scene.record(0, ""), number).await.unwrap();
    }
    flush(&producer).await;
    let refused = sender.try_send(scene.record(0, ""), 0).unwrap_err();
    assert_eq!(refused.error().kind(), ErrorKind::BufferFull);
    let mut waiting = Box::pin(sender.send(scene.record(0, ""), 0));
    assert!((&mut waiting).now_or_never().is_none());
    skip_seconds(60).await;
    let error = within("a timeout", waiting).await.unwrap_err().into();
    assert_mentions(&error, &["max.block.ms", "65536 reports are unread"]);

    let mut waiting = Box::pin(sender.send(scene.record(0, ""), 0));
    never(MOMENT, "room", &mut waiting).await;
    assert_eq!(next(&mut reports).await.into_context(), 0);
    within("room", waiting).await.unwrap();
}

#[tokio::test]
async fn a_full_buffer_of_failures_holds_up_sends_but_not_their_redirection() {
    let scene = Scene::new(&[1, 2]).await;
    let producer = scene.producer(&[("buffer.memory", "65536"), ("compression.type", "lz4")]);
    let (sender, mut reports) = producer.with_reports();
    let refusals = scene.proxy.on::<ProduceRequest>().to(&scene.kafka.address(1).await);
    refusals.fail(ResponseError::TopicAuthorizationFailed);
    let sending = async {
        for number in 0..500 {
            sender.send(scene.record(0, &padded(number, 1000)), number).await.unwrap();
        }
    };
    let mut sending = Box::pin(sending);
    never(MOMENT * 3, "room for all", &mut sending).await;

    let redirecting = async {
        let mut written = 0;
        while written < 500 {
            let mut report = next(&mut reports).await;
            let Some(mut record) = report.take_record() else {
                written += 1;
                continue;
            };
            assert!(*record.get_value().unwrap() == padded(*report.context(), 1000));
            record.set_partition(Some(1));
            reports.resend(record.as_record(), report.into_context()).await.unwrap();
        }
    };
    tokio::join!(sending, redirecting);
    flush(&producer).await;
    assert_eq!(scene.kafka.end_offsets(&scene.topic).await, [0, 500]);
}

#[tokio::test]
async fn no_context_outlives_a_dropped_send_or_stream_and_no_failure_is_lost_with_it() {
    let scene = Scene::new(&[1]).await;
    let (producer, context) = (scene.producer(&[]), Arc::new(()));
    let (sender, reports) = producer.with_reports();
    assert!(sender.send(scene.record(0, "0"), context.clone()).now_or_never().is_none());
    assert_eq!(Arc::strong_count(&context), 1);

    scene.proxy.on::<ProduceRequest>().fail(ResponseError::InvalidRecord);
    sender.send(scene.record(0, "1"), context.clone()).await.unwrap();
    drop(reports);
    assert_eq!(Arc::strong_count(&context), 1);
    let refused = sender.send(scene.record(0, "2"), context).await.unwrap_err();
    assert_eq!(refused.error().kind(), ErrorKind::Closed);
    assert_mentions(&failure(producer.close()).await, &["INVALID_RECORD"]);
    assert_eq!(producer.metrics().failed_records, 1);
}

#[tokio::test]
async fn abandoned_records_fail_at_once_and_the_producer_goes_on() {
    let scene = Scene::new(&[1, 2]).await;
    let producer = scene.producer(&[]);
    support::eventually("the partitions", async || {
        producer.partition_count(&scene.topic) == Some(2)
    })
    .await;
    let has_leader =
        |number| producer.has_leader(&klamm::TopicPartition::new(scene.topic.as_str(), number));
    assert_eq!([has_leader(1), has_leader(2)], [true, false]);

    let (sender, mut reports) = producer.with_reports();
    let stall = scene.proxy.on::<ProduceRequest>().hold_reply();
    sender.try_send(scene.record(0, "0"), "sent").unwrap();
    scene.assert_log(0, [0]).await;
    sender.try_send(scene.record(9, "0"), "unsent").unwrap();
    producer.abandon_queued();
    for _ in 0..2 {
        let report = next(&mut reports).await;
        let error = report.result().unwrap_err();
        assert_eq!(
            (error.kind(), error.is_outcome_unknown()),
            (ErrorKind::Aborted, *report.context() == "sent")
        );
    }
    stall.release();
    let delivery = scene.send(&producer, 0, 1).await;
    assert_eq!(delivery.partition(), Some(0));
    written(delivery).await;
    scene.assert_log(0, [0, 1]).await;
}
