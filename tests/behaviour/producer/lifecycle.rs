//! Flushing, closing, dropping and cancelling.

use std::sync::mpsc;

use futures::FutureExt;
use klamm::ErrorKind;
use support::{ResponseError, eventually, never};
use tokio::runtime::{Builder, Handle};

use super::*;

#[tokio::test]
async fn try_send_takes_a_first_record_and_works_outside_the_runtime() {
    let scene = Scene::new(&[1]).await;
    let producer = scene.producer(&[]);
    let try_send = || producer.try_send(scene.record(0, "0")).unwrap();
    written(std::thread::scope(|it| it.spawn(try_send).join().unwrap())).await;
    scene.assert_log(0, [0]).await;
}

#[tokio::test]
async fn each_handle_flushes_the_failures_that_no_delivery_has_shown() {
    let scene = Scene::new(&[1]).await;
    let producer = scene.producer(&[]);
    let clone = producer.clone();
    scene.proxy.on::<ProduceRequest>().fail(ResponseError::InvalidRecord);
    failure(scene.send(&producer, 0, 0).await).await;
    flush(&producer).await;

    scene.send(&producer, 0, 1).await.detach();
    assert!(producer.flush().now_or_never().is_none(), "a flush that is cancelled");
    for handle in [&clone, &producer] {
        assert_mentions(&failure(handle.flush()).await, &["INVALID_RECORD"]);
        flush(handle).await;
    }
}

#[tokio::test]
async fn close_sends_what_lingers_and_closes_every_clone() {
    let scene = Scene::new(&[1]).await;
    let producer = scene.producer(&[LONG_LINGER]);
    let clone = producer.clone();
    let delivery = scene.send(&clone, 0, 0).await;
    within("closing", producer.close()).await.unwrap();
    assert_eq!(delivery.now_or_never().unwrap().unwrap().offset(), Some(0));
    let error = failure(clone.send(scene.record(0, "1"))).await;
    assert!(error.kind() == ErrorKind::Closed && error.is_fatal());
    clone.close().await.unwrap();
}

#[tokio::test]
async fn close_gives_up_at_its_deadline_and_every_waiter_learns_of_it() {
    let scene = Scene::new(&[1]).await;
    let producer = scene.producer(&[("buffer.memory", "2048"), ("close.timeout.ms", "300")]);
    scene.write(&producer, 0, 0).await;
    let silence = scene.proxy.on::<ProduceRequest>().blackhole();
    let in_flight = scene.send(&producer, 0, 1).await;
    silence.fired().await;
    let large = padded(2, 1900);
    let mut waiting = Box::pin(producer.send(scene.record(0, &large)));
    never(MOMENT, "room", &mut waiting).await;

    assert_mentions(&failure(producer.close()).await, &["close.timeout.ms", "broker 1"]);
    assert!(failure(in_flight).await.is_outcome_unknown());
    assert_eq!(failure(waiting).await.kind(), ErrorKind::Closed);
}

#[tokio::test]
async fn a_dropped_producer_sends_its_records_and_leaves_nothing_behind() {
    let scene = Scene::new(&[1]).await;
    for number in 0..10 {
        let producer = scene.producer(&[LONG_LINGER]);
        let delivery = scene.send(&producer, 0, number).await;
        // A close that is cancelled goes on as well.
        assert!(number % 2 == 0 || producer.close().now_or_never().is_none());
        drop(producer);
        written(delivery).await;
    }
    eventually("the sockets to close", async || scene.proxy.open_connections().is_empty()).await;
    scene.proxy.reset_connections();
    let tasks = || Handle::current().metrics().num_alive_tasks();
    eventually("the tasks to end", async || tasks() == 0).await;
}

#[tokio::test]
async fn records_fail_and_are_counted_when_the_runtime_ends() {
    let scene = Arc::new(Scene::new(&[1]).await);
    let (lines, log) = mpsc::channel();
    let on_its_own_runtime = move || {
        let _listening = listen_to_log(move |line| drop(lines.send(line.to_owned())));
        Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let producer = scene.producer(&[LONG_LINGER]);
            scene.send_all(&producer, 0, 0..2, 0).await;
            (scene.send(&producer, 0, 2).await, producer)
        })
    };
    let (delivery, producer) = tokio::task::spawn_blocking(on_its_own_runtime).await.unwrap();
    let error = failure(delivery).await;
    assert!(error.kind() == ErrorKind::Closed && !error.is_outcome_unknown());
    assert!(log.try_iter().any(|line| line.contains("unsent") && line.contains("records=3")));
    failure(producer.close()).await;
}

#[tokio::test]
async fn a_log_subscriber_may_send_through_the_producer_that_logs() {
    let scene = Scene::new(&[1]).await;
    let producer = scene.producer(&[]);
    let (appender, topic) = (producer.clone(), scene.topic.clone());
    let _listening = listen_to_log(move |_| {
        let (appender, topic, (done, outcome)) = (appender.clone(), topic.clone(), mpsc::channel());
        // On another thread, so that a deadlock fails the test and does not hang it.
        std::thread::spawn(move || done.send(appender.try_send(Record::new(&topic, "1")).is_ok()));
        outcome.recv_timeout(support::PATIENCE).unwrap();
    });
    scene.proxy.on::<ProduceRequest>().once().fail(ResponseError::InvalidRecord);
    failure(scene.send(&producer, 0, 0).await).await;
    flush(&producer).await;
    assert_eq!(scene.log(0, 1).await[0], 1);
}

#[tokio::test]
async fn a_send_that_is_dropped_during_the_lookup_does_not_cancel_it_for_others() {
    let scene = Scene::new(&[1]).await;
    let producer = scene.producer(&[]);
    let held = scene.proxy.on::<support::messages::MetadataRequest>().hold_reply();
    let mut first = Box::pin(producer.send(scene.record(0, "0")));
    let mut second = Box::pin(scene.write(&producer, 0, 1));
    never(MOMENT, "metadata", futures::future::join(&mut first, &mut second)).await;
    drop(first);
    held.release();
    second.await;
    scene.assert_log(0, [1]).await;
}
