//! Batches across partitions: when they are due, and what is committed.

use klamm::{Batches, ErrorKind, HandlerError};
use support::{Rebalancing, never};
use tokio::sync::mpsc;

use super::*;
use crate::groups::{proxied, scene};

const LONG: Duration = Duration::from_secs(600);

/// A run whose handler waits for the test's answer to each batch.
struct Sink {
    run: Run,
    calls: mpsc::UnboundedReceiver<Call>,
}

#[derive(Debug)]
struct Call(Vec<Place>, oneshot::Sender<Result<(), BoxError>>);

impl Call {
    fn succeed(self) -> Vec<Place> {
        self.1.send(Ok(())).unwrap();
        self.0
    }
}

impl Sink {
    fn start(batches: Batches) -> Self {
        let ((shutdown, signal), (send, calls)) = (oneshot::channel(), mpsc::unbounded_channel());
        let task = tokio::spawn(batches.shutdown_on(signal).run(async move |batch| {
            let (answer, outcome) = oneshot::channel();
            send.send(Call(
                batch.iter().map(|it| (it.partition(), it.offset())).collect(),
                answer,
            ))?;
            outcome.await?
        }));
        Self { run: Run { shutdown: Some(shutdown), task }, calls }
    }

    async fn call(&mut self) -> Call {
        within("a batch", self.calls.recv()).await.unwrap()
    }
}

async fn has_waiting(monitor: &klamm::metrics::Monitor<klamm::metrics::ConsumerMetrics>, n: usize) {
    let waiting = || Some(monitor.metrics()?.handlers?.waiting);
    eventually("records to be gathered", async || waiting() == Some(n)).await;
}

#[tokio::test]
async fn a_full_batch_spans_partitions_and_is_committed_after_its_handler_while_the_next_fills() {
    let scene = Scene::new(2).await;
    tokio::join!(scene.write(0, "abc"), scene.write(1, "abc"));
    let consumer = scene.assign(scene.builder().auto_commit_interval(LONG)).await;
    let (monitor, mut sink) = (consumer.monitor(), Sink::start(consumer.batches(6).max_wait(LONG)));
    let first = sink.call().await;
    scene.write(0, "defg").await;
    has_waiting(&monitor, 4).await;
    assert_eq!(scene.committed().await.iter().sum::<i64>(), 0);
    assert_eq!(sorted(first.succeed()), [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2)]);
    eventually("the commit", async || scene.committed().await == [3, 3]).await;

    never(MOMENT, "a batch that is not due", sink.calls.recv()).await;
    sink.run.shutdown = None;
    assert_eq!(sink.call().await.succeed(), [(0, 3), (0, 4), (0, 5), (0, 6)]);
    sink.run.ended().await.unwrap();
    assert_eq!(scene.committed().await, [7, 3]);
}

#[tokio::test]
async fn bytes_cut_a_batch_exactly_and_time_or_the_end_sends_the_rest() {
    let scene = Scene::new(1).await;
    write(&scene.client, &scene.topic, 0, "aaaaa", 99).await;
    write(&scene.client, &scene.topic, 0, "a", 999).await;
    scene.write(0, "a").await;
    for stops_at_end in [false, true] {
        let consumer = scene.assign(scene.builder().group_id("")).await;
        let wait = if stops_at_end { LONG } else { MOMENT * 3 };
        let batches = consumer.batches(100).max_bytes(300).max_wait(wait);
        let mut sink = Sink::start(batches.stop_at_end(stops_at_end));
        for size in [3, 2, 1, 1] {
            assert_eq!(sink.call().await.succeed().len(), size);
        }
        if stops_at_end { sink.run.ended().await } else { sink.run.stop().await }.unwrap();
    }
}

#[tokio::test]
async fn a_failed_batch_comes_again_whole_and_then_in_halves_until_it_stops_at_the_record() {
    let scene = Scene::with_keys("abcd").await;
    let batches = scene.consumer().await.batches(4).max_wait(LONG);
    let mut sink = Sink::start(batches.retry_backoff(MOMENT / 100, MOMENT / 100));
    let (down, poison) = (HandlerError::transient, HandlerError::permanent);
    for (offsets, failure) in [
        (0..4, Some(down("down"))),
        (0..4, Some(poison("poison"))),
        (0..2, None),
        (2..4, Some(poison("poison"))),
        (2..3, None),
        (3..4, Some(poison("poison"))),
    ] {
        let Call(places, answer) = sink.call().await;
        assert_eq!(places, Vec::from_iter(offsets.map(|at| (0, at))));
        answer.send(failure.map_or(Ok(()), |it| Err(it.into()))).unwrap();
    }
    let error = sink.run.ended().await.unwrap_err();
    assert_eq!((error.kind(), error.offset()), (ErrorKind::Handler, Some(3)));
    assert_eq!(scene.committed().await, [3]);
}

#[tokio::test]
async fn a_shutdown_that_runs_out_of_time_says_so_and_commits_nothing_of_its_batch() {
    let scene = Scene::with_keys("ab").await;
    let mut sink = Sink::start(scene.consumer().await.batches(2).drain_timeout(MOMENT));
    let _unanswered = sink.call().await;
    assert_eq!(sink.run.stop().await.unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(scene.committed().await, [0]);
}

under!(all: a_revocation_flushes_and_the_next_owner_repeats_nothing);
async fn a_revocation_flushes_and_the_next_owner_repeats_nothing(way: Rebalancing) {
    let (_kafka, team) = scene(way, 2).await;
    team.write(2).await;
    let batches = team.subscribe(team.member()).batches(100).max_wait(LONG);
    let (monitor, mut first) = (batches.monitor(), Sink::start(batches));
    has_waiting(&monitor, 4).await;

    let mut second = Sink::start(team.subscribe(team.member()).batches(1));
    let flush = first.call().await;
    never(MOMENT, "a batch for the next owner", second.calls.recv()).await;
    assert_eq!(sorted(flush.succeed()), team.written());
    team.write(1).await;
    assert_eq!(second.call().await.succeed()[0].1, 2);
}

#[tokio::test]
async fn a_lost_partitions_records_are_not_retried_but_come_again() {
    let (kafka, team) = scene(Rebalancing::Eager, 1).await;
    team.write(3).await;
    let (proxy, member) = proxied(&kafka, &team);
    let batches = team.subscribe(member).batches(3).max_wait(LONG);
    let (monitor, mut sink) = (batches.monitor(), Sink::start(batches));
    let doomed = sink.call().await;
    evict(&kafka, &team, &proxy).await;
    has_waiting(&monitor, 3).await;

    doomed.1.send(Err(HandlerError::transient("down").into())).unwrap();
    assert_eq!(sink.call().await.succeed(), doomed.0);
    sink.run.stop().await.unwrap();
    assert!(sink.calls.try_recv().is_err());
    assert_eq!(kafka.committed(&team.group, &team.topic).await, [(0, 3)].into());
}
