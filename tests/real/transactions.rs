//! Transactions and exactly-once copying, with Java's consumer as the witness.

#[macro_use]
#[path = "../behaviour/transactions/scene.rs"]
mod scene;
mod crashes;
mod tokens;

use std::collections::BTreeMap;
use std::time::Duration;

use klamm::{ExactlyOnce, Record};
use scene::{Protocol, Scene, assert_passing, copy};
use support::messages::{EndTxnRequest, FindCoordinatorRequest, ListTransactionsRequest};
use support::{Java, OwnedKafka, Proxy, RealKafka, StrBytes, eventually, unique, within};
use tokio::task::JoinHandle;

fn reader(kafka: &RealKafka) -> Java {
    kafka.java().with(&[("isolation.level", "read_committed")])
}

under_both!(java_sees_what_we_see_of_interleaved_transactions_from_any_offset);
async fn java_sees_what_we_see_of_interleaved_transactions_from_any_offset(protocol: Protocol) {
    let kafka = RealKafka::shared().await;
    let scene = Scene::new(&kafka, 1).await;
    protocol.impose(&scene.proxy);
    let producer = |codec| {
        let builder = scene.builder().transactional_id(unique(codec));
        async move { builder.set("compression.type", codec).build_transactional().await.unwrap() }
    };
    let (mut long, mut short) = (producer("none").await, producer("lz4").await);
    let mut expected = Vec::new();
    // Each long transaction has two short ones inside it, and all four pairs of outcomes occur.
    for (round, commits_long) in [false, true].into_iter().enumerate() {
        let outer = long.begin().await.unwrap();
        for commits_short in [commits_long, !commits_long] {
            let inner = short.begin().await.unwrap();
            for (transaction, commits) in
                [(&outer, commits_long), (&inner, commits_short)].repeat(2)
            {
                let value = format!("{round} {commits} ").repeat(20);
                let delivery = transaction.send(Record::new(&scene.topic, &value)).await.unwrap();
                let offset = delivery.await.unwrap().offset().unwrap();
                expected.extend(commits.then_some((offset, value)));
            }
            if commits_short { inner.commit().await } else { inner.abort().await }.unwrap();
        }
        if commits_long { outer.commit().await } else { outer.abort().await }.unwrap();
    }
    scene.settled(&kafka).await;
    for start in 0..kafka.end_offsets(&scene.topic).await[0] {
        expected.retain(|(offset, _)| *offset >= start);
        let java = reader(&kafka).read_from(&scene.topic, &[(0, start)]).await;
        let java: Vec<_> = java.iter().map(|it| (it.offset, it.text().to_owned())).collect();
        assert_eq!(java, expected, "Java from {start}");
        assert_eq!(scene.read_from(0, start).await, expected, "from {start}");
    }
    scene.assert_spoke(protocol);
}

#[tokio::test]
async fn an_expired_transactional_id_is_claimed_again_unless_a_successor_has_it() {
    #[derive(Clone, Copy, PartialEq)]
    enum Successor {
        Active,
        /// Only the partition's leader remembers it, which version 1 asks too late.
        Expired,
    }
    use Successor::*;

    let kafka = RealKafka::private(&[
        ("transactional.id.expiration.ms", "4000"),
        ("transaction.remove.expired.transaction.cleanup.interval.ms", "200"),
    ])
    .await;
    let play = async |protocol: Protocol, successor: Option<Successor>| {
        let scene = Scene::new(&kafka, 1).await;
        protocol.impose(&scene.proxy);
        let mut producer = scene.producer().await;
        scene.begin_with(&mut producer, "first").await.commit().await.unwrap();
        if successor == Some(Expired) {
            scene
                .begin_with(&mut scene.producer().await, "successor")
                .await
                .commit()
                .await
                .unwrap();
        }
        let listing = ListTransactionsRequest::default();
        eventually("the id to expire", async || {
            let listed = kafka.call(1, 0, &listing).await.transaction_states;
            listed.iter().all(|it| it.transactional_id.as_str() != scene.id)
        })
        .await;

        let mut attempt = async || {
            let transaction = producer.begin().await?;
            transaction.send(Record::new(&scene.topic, "again")).await?.detach();
            transaction.commit().await
        };
        if successor == Some(Expired) {
            let verdict = async || attempt().await.err().filter(klamm::Error::is_fatal);
            let error = support::eventually_some("the producer to end", verdict).await;
            assert!(error.to_string().contains("transactional.id"), "{error}");
            assert_eq!(scene.visible(&kafka).await, ["first", "successor"]);
        } else if successor == Some(Active) {
            let mut successor = scene.producer().await;
            let transaction = scene.begin_with(&mut successor, "successor").await;
            let verdict = async || attempt().await.err().filter(klamm::Error::is_fatal);
            let error = support::eventually_some("the producer to end", verdict).await;
            assert!(error.to_string().contains("transactional.id"), "{error}");
            transaction.commit().await.unwrap();
            assert_eq!(scene.visible(&kafka).await, ["first", "successor"]);
        } else {
            assert_passing(&attempt().await.unwrap_err());
            attempt().await.unwrap();
            assert_eq!(scene.visible(&kafka).await, ["first", "again"]);
        }
    };
    tokio::join!(
        play(Protocol::First, None),
        play(Protocol::First, Some(Active)),
        play(Protocol::Second, None),
        play(Protocol::Second, Some(Active)),
        play(Protocol::Second, Some(Expired)),
    );
}

const PARTITIONS: u64 = 6;

struct Job<'a> {
    kafka: &'a OwnedKafka,
    from: String,
    to: &'a str,
    group: String,
}

/// A pipeline that aborts three steps in ten, starting with its first.
struct Instance {
    id: String,
    proxy: Proxy,
    task: JoinHandle<()>,
}

impl Job<'_> {
    async fn start(&self, id: String) -> Instance {
        let (proxy, to) = (Proxy::without_history(), self.to.to_owned());
        let client = self.kafka.client_through(&proxy).build().unwrap();
        let consumer = client.consumer().group_id(&self.group).set("max.poll.records", 100);
        let consumer = consumer.set("session.timeout.ms", 6000).set("heartbeat.interval.ms", 300);
        let producer = client.producer().transactional_id(&id);
        let mut pipeline = ExactlyOnce::start(consumer, [&self.from], producer).await.unwrap();
        let task = tokio::spawn(async move {
            for aborts in (0..10).map(|turn| [0, 3, 7].contains(&turn)).cycle() {
                let outcome = async {
                    let step = pipeline.next_step().await?;
                    copy(&step, &to).await?;
                    if aborts {
                        // A record in the log, so that there is something to hide.
                        step.send(Record::new(&to, "999999")).await?.await?;
                        step.abort().await
                    } else {
                        step.commit().await
                    }
                };
                outcome.await.unwrap_or_else(|error| assert_passing(&error));
            }
        });
        Instance { id, proxy, task }
    }

    /// Writes more input, until `instance` is about to commit and is held there.
    async fn feed_until_commit(&self, instance: &Instance, next: &mut u64) -> support::Rule {
        let commit = instance.proxy.on::<EndTxnRequest>().when(|it| it.committed).hold_request();
        self.feed(next, *next + 30_000).await;
        // The other instance may have had every partition so far.
        let trickle = async {
            while commit.count() == 0 {
                self.feed(next, *next + PARTITIONS).await;
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        within("a commit", trickle).await;
        commit
    }

    async fn feed(&self, next: &mut u64, end: u64) {
        self.kafka.java().produce_numbers(&self.from, *next..end, 20).await;
        *next = end;
    }
}

async fn transaction_coordinator(kafka: &RealKafka, id: &str) -> i32 {
    let request = FindCoordinatorRequest::default().with_key(StrBytes::from_string(id.into()));
    *kafka.call(1, 3, &request.with_key_type(1)).await.node_id
}

async fn copy_through_aborts_a_crash_and_a_restart(kafka: &OwnedKafka) {
    const TOTAL: u64 = 100_000;
    let scene = Scene::new(kafka, PARTITIONS as i32).await;
    let from = kafka.topic(PARTITIONS as i32).await;
    let job = Job { kafka, from, to: &scene.topic, group: unique("group") };
    let (steady, doomed) = (job.start(unique("steady")).await, job.start(unique("doomed")).await);
    let mut next = 0;

    // It dies with its records written and its offsets pending.
    job.feed_until_commit(&doomed, &mut next).await;
    doomed.proxy.on_dial().refuse();
    doomed.proxy.reset_connections();
    doomed.task.abort();
    let reborn = job.start(doomed.id).await;

    let coordinator = transaction_coordinator(kafka, &steady.id).await;
    let commit = job.feed_until_commit(&steady, &mut next).await;
    kafka.kill(coordinator).await;
    commit.release();
    kafka.restart(coordinator).await;

    job.feed(&mut next, TOTAL).await;
    eventually("the copy", async || {
        assert!(!steady.task.is_finished() && !reborn.task.is_finished());
        kafka.committed(&job.group, &job.from).await.values().sum::<i64>() == TOTAL as i64
    })
    .await;
    scene.settled(kafka).await;
    let of = |partition| (partition..TOTAL).step_by(PARTITIONS as usize).collect();
    let expected: BTreeMap<_, Vec<_>> = (0..PARTITIONS).map(|it| (it as i32, of(it))).collect();
    assert!(reader(kafka).read_numbers(&scene.topic).await == expected, "the copy differs");
    let written: i64 = kafka.end_offsets(&scene.topic).await.iter().sum();
    assert!(written > TOTAL as i64 * 11 / 10, "only {written} were written, aborted ones included");
}

#[tokio::test]
async fn a_copy_is_exact_through_aborts_a_crash_and_a_restart_of_the_coordinator() {
    copy_through_aborts_a_crash_and_a_restart(&RealKafka::exclusive().await).await;
}

/// Its brokers offer the second protocol's versions all the same.
#[tokio::test]
async fn a_cluster_that_has_enabled_only_the_first_protocol_fences_and_copies_exactly() {
    let kafka = RealKafka::private_formatted("--feature transaction.version=1", &[]).await;
    let scene = Scene::new(&kafka, 1).await;
    scene.show_fencing(&kafka).await;
    scene.assert_spoke(Protocol::First);
    crashes::kill_at_each_step(&kafka, Protocol::First).await;
    copy_through_aborts_a_crash_and_a_restart(&kafka).await;
}

#[tokio::test]
async fn a_coordinator_that_wakes_from_a_pause_does_not_fence_under_the_second_protocol() {
    let kafka = RealKafka::exclusive().await;
    let scene = Scene::new(&kafka, 1).await;
    let mut producer = scene.producer().await;
    let frozen = transaction_coordinator(&kafka, &scene.id).await;
    kafka.move_leader(&scene.topic, 0, frozen % 3 + 1).await;
    // The record reaches the next coordinator through its leader, and the commit the frozen one.
    kafka.pause(frozen).await;
    let transaction = scene.begin_with(&mut producer, "committed").await;
    let thaw = async {
        eventually("a commit", async || !scene.proxy.requests::<EndTxnRequest>().is_empty()).await;
        kafka.resume(frozen).await;
    };
    tokio::join!(within("the commit", transaction.commit()), thaw).0.unwrap();
    kafka.heal().await;
    assert_eq!(scene.visible(&kafka).await, ["committed"]);
}
