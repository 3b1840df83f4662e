//! Processes that are killed while they commit in two phases.

use std::path::Path;
use std::process::Stdio;

use klamm::{Checkpoint, Client, Record, TopicPartition};
use support::messages::EndTxnRequest;
use support::{Proxy, RealKafka, eventually, unique, within};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::reader;
use super::scene::Protocol;

const TEST: &str = "transactions::crashes::a_kill_at_each_step_loses_and_repeats_nothing";
const TASK: &str = "KLAMM_TEST_TWO_PHASES";

/// Where a life ends in its second transaction, and whether that must then be committed.
const STEPS: [(&str, bool); 6] = [
    ("written", false),
    ("prepared", false),
    ("stored", true),
    ("commit-sent", true),
    ("commit-taken", true),
    ("committed", true),
];

/// The test starts itself again as the process to kill, which finds its task in a variable.
#[tokio::test]
async fn a_kill_at_each_step_loses_and_repeats_nothing() {
    match std::env::var(TASK) {
        Ok(task) => live(&task).await,
        Err(_) => kill_at_each_step(&RealKafka::shared().await, Protocol::First).await,
    }
}

#[tokio::test]
async fn a_kill_at_each_step_loses_and_repeats_nothing_under_the_second_protocol() {
    kill_at_each_step(&RealKafka::shared().await, Protocol::Second).await;
}

pub(super) async fn kill_at_each_step(kafka: &RealKafka, protocol: Protocol) {
    let (topic, folder) = (kafka.topic(2).await, tempfile::tempdir().unwrap());
    let (store, protocol) = (folder.path().join("store"), format!("{protocol:?}"));
    let kill_at = async |step: &str| {
        let task = [kafka.bootstrap(), &topic, &protocol, step, store.to_str().unwrap()];
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([TEST, "--exact", "--nocapture"]).env(TASK, task.join("\n"));
        command.stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let mut said = Vec::new();
        while said.last().is_none_or(|line| line != step) {
            let line = within(step, lines.next_line()).await.unwrap();
            said.push(line.unwrap_or_else(|| panic!("it ended before {step}: {said:#?}")));
        }
        child.kill().await.unwrap();
    };
    let mut rounds = 0;
    for (step, is_committed) in STEPS {
        // The recovery is killed too, so each token is committed from three more processes.
        for step in [step, "recovered", "initialized"] {
            kill_at(step).await;
        }
        rounds += 1 + u64::from(is_committed);
        let expected = [0, 1].map(|index| (index, Vec::from_iter(0..rounds))).into();
        assert_eq!(reader(kafka).read_numbers(&topic).await, expected, "{step}");
    }
}

/// Writes each round's number to both partitions, and stops for good at the task's step.
async fn live(task: &str) {
    let [brokers, topic, protocol, last_step, store] = Vec::from_iter(task.lines())[..] else {
        panic!("{task}")
    };
    let reach = async |step: &str, may_stop: bool| {
        if may_stop && step == last_step {
            eprintln!("{step}");
            std::future::pending().await
        }
    };
    let proxy = Proxy::new();
    if protocol == "First" {
        Protocol::First.impose(&proxy);
    }
    let client = Client::builder(brokers).dialer(proxy.clone()).build().unwrap();
    let builder = client.producer().transactional_id(topic).set("transaction.timeout.ms", 600_000);
    let mut first = 0;
    if let Ok(stored) = std::fs::read_to_string(store) {
        let (round, token) = stored.split_once(' ').unwrap();
        assert_eq!(token.contains("protocol=2"), protocol == "Second");
        builder.commit_prepared(&token.parse().unwrap()).await.unwrap();
        first = round.parse::<u64>().unwrap() + 1;
    }
    reach("recovered", true).await;
    let mut producer = builder.build_transactional().await.unwrap();
    reach("initialized", true).await;

    for (round, is_last) in [(first, false), (first + 1, true)] {
        let (transaction, value) = (producer.begin().await.unwrap(), round.to_string());
        for partition in [0, 1] {
            let record = Record::new(topic, &value).partition(partition);
            transaction.send(record).await.unwrap().await.unwrap();
        }
        reach("written", is_last).await;
        let token = transaction.prepare().await.unwrap();
        reach("prepared", is_last).await;
        std::fs::write(store, format!("{round} {token}")).unwrap();
        reach("stored", is_last).await;
        let end = proxy.on::<EndTxnRequest>();
        let held = match last_step {
            "commit-sent" if is_last => Some(end.hold_request()),
            "commit-taken" if is_last => Some(end.when_reply(|it| it.error_code == 0).hold_reply()),
            _ => None,
        };
        let stop = async {
            if let Some(held) = held {
                held.fired().await;
                reach(last_step, true).await;
            }
        };
        tokio::join!(producer.commit_prepared(&token), stop).0.unwrap();
        reach("committed", is_last).await;
    }
}

#[tokio::test]
async fn the_checkpointed_example_copies_each_record_once_through_kills() {
    const TOTAL: u64 = 3000;
    let kafka = RealKafka::shared().await;
    let (from, folder) = (unique("orders"), tempfile::tempdir().unwrap());
    kafka.new_topic().name(&from).partitions(3).create().await;
    let to = kafka.new_topic().name(&format!("{from}-copy")).partitions(2).create().await;
    kafka.java().produce_numbers(&from, 0..TOTAL, 20).await;
    // As after a restart that came too late: the stored checkpoint's transaction is aborted.
    let builder = kafka.client().build().unwrap().producer().transactional_id(&to);
    let mut producer = builder.build_transactional().await.unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction.send(Record::new(&to, "0")).await.unwrap().detach();
    let token = transaction.prepare().await.unwrap();
    producer.abort_prepared(&token).await.unwrap();
    producer.close().await.unwrap();
    let checkpoint = Checkpoint::new(TopicPartition::new(&from, 0), 1);
    let store = folder.path().join("store");
    std::fs::write(&store, format!("{token}\n{checkpoint}\n")).unwrap();

    let start = |step_size: usize| {
        let mut command = crate::programs::example("checkpointed");
        command.args(["-b", kafka.bootstrap(), "-t", &from, "-s"]).arg(&store);
        command.args(["-X", &format!("max.poll.records={step_size}")]);
        command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap()
    };
    let stored = |store: &Path| std::fs::read_to_string(store).unwrap_or_default();
    for life in 0..8 {
        let mut child = start(5);
        for _ in 0..=life % 3 {
            let before = stored(&store);
            eventually("a checkpoint", async || stored(&store) != before).await;
        }
        assert!(child.try_wait().unwrap().is_none());
        child.kill().await.unwrap();
    }
    let output = within("the copy", start(500).wait_with_output()).await.unwrap();
    assert!(output.status.success());
    let mut copied = Vec::from_iter(reader(&kafka).read_numbers(&to).await.into_values().flatten());
    copied.sort_unstable();
    assert!(copied.into_iter().eq(0..TOTAL), "the copy differs");
}

#[tokio::test]
async fn the_checkpointed_example_needs_no_flags() {
    let output = within("the example", crate::programs::example("checkpointed").output()).await;
    let output = output.unwrap();
    let printed = crate::programs::text(&[output.stdout, output.stderr].concat());
    assert_eq!(printed, "orders-copy has each of the 1000 records of orders once\n");
}
