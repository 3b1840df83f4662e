use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use super::rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use super::rdkafka::{ClientContext, Message, Offset, Statistics, TopicPartitionList};
use super::tools::{self, *};

#[derive(Default)]
struct Log {
    lines: Mutex<Vec<String>>,
    statistics: Mutex<Statistics>,
}

impl Log {
    fn note(&self, what: &str, seen: impl Debug) {
        self.lines.lock().unwrap().push(format!("{what}: {seen:?}"));
    }

    fn note_rebalance(&self, when: &str, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let (kind, list) = match rebalance {
            Rebalance::Assign(list) => ("assign", list),
            Rebalance::Revoke(list) => ("revoke", list),
            Rebalance::Error(error) => panic!("{error}"),
        };
        // Afterwards, librdkafka's answer depends on its own thread.
        let is_lost = when == "before" && consumer.assignment_lost();
        // librdkafka also calls back when a rebalance changes nothing.
        if list.count() > 0 {
            self.note(&format!("{when} {kind} {}", list.count()), (owned(consumer), is_lost));
        }
    }
}

impl ClientContext for Log {
    fn stats(&self, statistics: Statistics) {
        *self.statistics.lock().unwrap() = statistics;
    }
}

impl ConsumerContext for Log {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        self.note_rebalance("before", consumer, rebalance);
    }

    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        self.note_rebalance("after", consumer, rebalance);
    }

    fn commit_callback(&self, result: KafkaResult<()>, list: &TopicPartitionList) {
        // And when there is nothing to commit.
        if code(&result) != Some(RDKafkaErrorCode::NoOffset) {
            self.note(
                "commit",
                (
                    code(&result),
                    Vec::from_iter(tools::offsets(list).into_iter().filter(|it| *it >= 0)),
                ),
            );
        }
    }
}

fn code<T>(result: &KafkaResult<T>) -> Option<RDKafkaErrorCode> {
    result.as_ref().err().and_then(KafkaError::rdkafka_error_code)
}

fn owned(consumer: &BaseConsumer<Log>) -> usize {
    consumer.assignment().unwrap().count()
}

/// Commits by the timer would come at any moment.
fn subscriber(topic: &str, settings: &[(&str, &str)]) -> BaseConsumer<Log> {
    let mut config = reader(topic, &[&[("auto.commit.interval.ms", "3600000")], settings].concat());
    if config.get("group.protocol").is_none() {
        config.set("heartbeat.interval.ms", "300");
    }
    let consumer: BaseConsumer<Log> = config.create_with_context(Log::default()).unwrap();
    consumer.subscribe(&[topic]).unwrap();
    consumer
}

fn next(consumer: &BaseConsumer<Log>) -> KafkaResult<i64> {
    let mut found = None;
    until("a message", || {
        found = consumer.poll(MOMENT).map(|it| it.map(|message| message.offset()));
        found.is_some()
    });
    found.unwrap()
}

fn account(consumer: BaseConsumer<Log>) -> Vec<String> {
    let log = consumer.context().clone();
    drop(consumer);
    log.lines.lock().unwrap().clone()
}

pub fn offsets() -> Vec<String> {
    let topic = topic(1);
    write(&topic, 0..10, 1);
    let consumer = subscriber(
        &topic,
        &[("enable.partition.eof", "true"), ("enable.auto.offset.store", "false")],
    );
    let log = consumer.context();
    let note_places = |when| {
        let lists = [consumer.position(), consumer.committed(PATIENCE), consumer.assignment()];
        log.note(when, lists.map(|it| tools::offsets(&it.unwrap())));
    };
    log.note("store early", code(&consumer.store_offset(&topic, 0, 1)));
    log.note("read", [next(&consumer), next(&consumer), next(&consumer)]);
    log.note("nothing stored", code(&consumer.commit_consumer_state(CommitMode::Sync)));
    consumer.store_offset(&topic, 0, 1).unwrap();
    consumer.commit_consumer_state(CommitMode::Async).unwrap();
    until("the commit", || committed(&topic, 1) == [2]);
    note_places("committed");

    consumer.pause(&list(&topic, 1)).unwrap();
    log.note("paused", consumer.poll(MOMENT).is_some());
    consumer.resume(&list(&topic, 1)).unwrap();
    log.note("resumed", next(&consumer));
    for offset in [Offset::Offset(7), Offset::Beginning, Offset::OffsetTail(2)] {
        consumer.seek(&topic, 0, offset, PATIENCE).unwrap();
        log.note("sought", next(&consumer));
    }
    log.note("to the end", [next(&consumer).ok(), next(&consumer).ok()]);
    log.note("elsewhere", consumer.seek(&topic, 5, Offset::Beginning, PATIENCE).is_err());
    consumer.store_offset(&topic, 0, 8).unwrap();
    note_places("at the end");
    consumer.seek(&topic, 0, Offset::Offset(9), PATIENCE).unwrap();
    log.note("stored before a seek", next(&consumer));
    [account(consumer), vec![format!("{:?}", committed(&topic, 1))]].concat()
}

/// A second member comes and goes. Every partition has as many records, so it does not matter which move.
pub fn rebalances(protocol: (&str, &str)) -> Vec<String> {
    let topic = topic(4);
    write(&topic, 0..20, 4);
    let first = subscriber(&topic, &[protocol]);
    (0..20).for_each(|_| _ = next(&first).unwrap());
    let second = subscriber(&topic, &[protocol]);
    until("a share", || {
        assert!(first.poll(MOMENT).is_none() && second.poll(MOMENT).is_none());
        (owned(&first), owned(&second)) == (2, 2)
    });
    let seconds = account(second);
    until("all again", || first.poll(MOMENT).is_none() && owned(&first) == 4);
    write(&topic, 20..24, 4);
    first.context().note("then", [(); 4].map(|()| next(&first)));
    [account(first), seconds, vec![format!("{:?}", committed(&topic, 4))]].concat()
}

pub fn lapse() -> Vec<String> {
    let topic = topic(1);
    write(&topic, 0..3, 1);
    let consumer =
        subscriber(&topic, &[("session.timeout.ms", "6000"), ("max.poll.interval.ms", "6000")]);
    next(&consumer).unwrap();
    let has_members = || {
        !consumer.fetch_group_list(Some(&topic), PATIENCE).unwrap().groups()[0].members().is_empty()
    };
    until("the member to leave", || !has_members());
    let error = code(&next(&consumer));
    consumer.context().note("again", [(); 3].map(|()| next(&consumer)));
    [account(consumer), vec![format!("{error:?}")]].concat()
}

pub fn missing_topic() -> Vec<String> {
    let without_group: BaseConsumer = config(&[]).create().unwrap();
    vec![
        format!("{:?}", code(&next(&subscriber(&name(), &[])))),
        format!("{:?}", without_group.subscribe(&["any"]).map_err(|it| it.to_string())),
    ]
}

pub fn statistics() -> Vec<String> {
    let topic = topic(1);
    write(&topic, 0..10, 1);
    let consumer = subscriber(&topic, &[("statistics.interval.ms", "100")]);
    (0..10).for_each(|_| _ = next(&consumer).unwrap());
    let mut earlier = list(&topic, 1);
    earlier.set_all_offsets(Offset::Offset(4)).unwrap();
    consumer.commit(&earlier, CommitMode::Sync).unwrap();
    let latest = || consumer.context().statistics.lock().unwrap().clone();
    until("figures", || {
        consumer.poll(MOMENT).is_none()
            && latest().topics.get(&topic).is_some_and(|it| it.partitions[&0].committed_offset == 4)
    });
    let (all, it) = (latest(), &latest().topics[&topic].partitions[&0]);
    vec![
        format!(
            "{:?}",
            (
                it.app_offset,
                it.stored_offset,
                it.hi_offset,
                it.consumer_lag,
                it.consumer_lag_stored,
                &it.fetch_state
            )
        ),
        format!(
            "{:?}",
            (&all.client_type, all.rxmsgs, all.cgrp.map(|it| (it.state, it.assignment_size)))
        ),
        format!(
            "{:?}",
            all.brokers.values().any(|it| it.state == "UP" && it.rxbytes > 0 && it.nodeid > 0)
        ),
    ]
}

/// Adds each number that it reads to `seen`.
pub fn member(
    topic: &str,
    protocol: (&str, &str),
    seen: &Mutex<Vec<usize>>,
    is_stopped: &AtomicBool,
) {
    let consumer = subscriber(topic, &[protocol]);
    while !is_stopped.load(SeqCst) {
        if let Some(Ok(message)) = consumer.poll(MOMENT) {
            seen.lock()
                .unwrap()
                .push(message.payload_view::<str>().unwrap().unwrap().parse().unwrap());
        }
    }
}

pub fn through_a_kill() -> Vec<String> {
    let (topic, seen, is_stopped) = (topic(6), Mutex::default(), AtomicBool::new(false));
    let distinct = || BTreeSet::<usize>::from_iter(Vec::clone(&seen.lock().unwrap())).len();
    std::thread::scope(|scope| {
        scope.spawn(|| member(&topic, ("client.id", "survivor"), &seen, &is_stopped));
        let script = scope.spawn(|| {
            let writer = scope.spawn(|| {
                (0..20).for_each(|round| write(&topic, round * 300..(round + 1) * 300, 6))
            });
            until("some records", || distinct() > 0);
            kafka(&["kill", "2"]);
            writer.join().unwrap();
            write(&topic, 6000..6300, 6);
            until("every record", || distinct() == 6300);
        });
        let outcome = script.join();
        is_stopped.store(true, SeqCst);
        kafka(&["heal"]);
        outcome.unwrap();
    });
    vec![format!("{} read, committed {:?}", distinct(), committed(&topic, 6))]
}
