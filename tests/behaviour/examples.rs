//! The examples, run as programs.

use std::collections::HashMap;
use std::process::Output;

use klamm::{ClientBuilder, Record};
use support::{Kafka, eventually, unique, within};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tokio::process::Child;

use crate::programs::example;
#[cfg(unix)]
pub(crate) use crate::programs::interrupt;
pub(crate) use crate::programs::{start, text};

pub(crate) async fn run(brokers: &str, line: &str, input: &[u8]) -> Output {
    let mut child = start(brokers, line);
    // A program that fails may not read its input.
    _ = child.stdin.take().unwrap().write_all(input).await;
    within(line, child.wait_with_output()).await.unwrap()
}

/// What a successful run prints.
pub(crate) async fn output(kafka: &Kafka, line: &str, input: &[u8]) -> Vec<u8> {
    let output = run(kafka.bootstrap(), line, input).await;
    assert!(output.status.success(), "{line}: {}", text(&output.stderr));
    output.stdout
}

fn numbers(range: std::ops::Range<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

async fn topic_with(kafka: &Kafka, lines: &str) -> String {
    let topic = kafka.topic(1).await;
    output(kafka, &format!("produce -t {topic}"), lines.as_bytes()).await;
    topic
}

pub(crate) async fn read_lines(child: &mut Child, count: usize) -> Vec<String> {
    let mut reader = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    let mut lines = Vec::new();
    while lines.len() < count {
        lines.push(within("a line", reader.next_line()).await.unwrap().unwrap());
    }
    lines
}

#[tokio::test]
async fn lines_of_any_bytes_come_back_as_they_went() {
    let kafka = Kafka::get().await;
    let topic = kafka.topic(1).await;
    let lines = b"plain\n\n\xff\xfe\0\r\n \n\nno newline";
    output(&kafka, &format!("produce -t {topic}"), lines).await;
    assert_eq!(kafka.end_offsets(&topic).await, [6]);
    let printed = output(&kafka, &format!("consume -t {topic} -e"), b"").await;
    assert_eq!(printed, [&lines[..], b"\n"].concat());
}

#[tokio::test]
async fn keys_are_split_off_and_a_partition_can_be_chosen() {
    let kafka = Kafka::get().await;
    let topic = kafka.topic(3).await;
    output(&kafka, &format!("produce -t {topic} -K :: -p 2"), b"a::1::2\nbare\n::3\nb::\n").await;
    assert_eq!(kafka.end_offsets(&topic).await, [0, 0, 4]);
    let printed = output(&kafka, &format!("consume -t {topic} -K = -e"), b"").await;
    assert_eq!(text(&printed), "a=1::2\n=bare\n=3\nb=\n");
}

#[tokio::test]
async fn consume_ends_at_once_where_there_is_nothing_to_read() {
    let kafka = Kafka::get().await;
    let (empty, full) = (kafka.topic(2).await, topic_with(&kafka, "old\n").await);
    for arguments in [
        format!("{empty} -e"),
        format!("{empty} -e -G {}", unique("group")),
        format!("{full} -e -X auto.offset.reset=latest"),
        format!("{full} -c 0"),
    ] {
        assert_eq!(output(&kafka, &format!("consume -t {arguments}"), b"").await, b"");
    }
}

#[tokio::test]
async fn consume_in_a_group_resumes_exactly_where_it_stopped() {
    let kafka = Kafka::get().await;
    let (topic, group) = (topic_with(&kafka, &numbers(0..100)).await, unique("group"));
    for (limit, expected) in [("-c 7", 0..7), ("-c 30 -e", 7..37), ("-e", 37..100), ("-e", 0..0)] {
        let printed = output(&kafka, &format!("consume -t {topic} -G {group} {limit}"), b"").await;
        assert_eq!(text(&printed), numbers(expected));
    }
}

#[tokio::test]
async fn consume_ends_quietly_and_commits_nothing_unprinted_when_its_reader_has_gone() {
    let kafka = Kafka::get().await;
    let (topic, group) = (kafka.topic(1).await, unique("group"));
    let mut child = start(kafka.bootstrap(), &format!("consume -t {topic} -G {group}"));
    drop(child.stdout.take());
    output(&kafka, &format!("produce -t {topic}"), b"unseen\n").await;
    let ended = within("an exit", child.wait_with_output()).await.unwrap();
    assert!(ended.status.success() && !text(&ended.stderr).contains("pipe"), "{ended:?}");
    assert_eq!(kafka.committed(&group, &topic).await, [(0, 0)].into());
}

#[cfg(unix)]
#[tokio::test]
async fn an_interrupted_consumer_commits_what_it_printed_and_leaves() {
    let kafka = Kafka::get().await;
    let topic = topic_with(&kafka, &numbers(0..3)).await;
    for example in ["consume", "auto_commit", "manual_commit"] {
        let group = unique("group");
        let mut child = start(kafka.bootstrap(), &format!("{example} -t {topic} -G {group}"));
        assert!(read_lines(&mut child, 3).await[2].ends_with('2'));
        interrupt(child).await;
        assert_eq!(kafka.committed(&group, &topic).await, [(0, 3)].into(), "{example}");
        assert!(kafka.classic_group(&group).await.clients.is_empty(), "{example}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn consume_can_be_interrupted_while_nobody_reads_its_output() {
    let kafka = Kafka::get().await;
    let topic = kafka.topic(1).await;
    let producer = kafka.client().build().unwrap().producer().build().unwrap();
    producer.send(Record::new(&topic, &vec![b'v'; 900_000])).await.unwrap().await.unwrap();
    let mut child = start(kafka.bootstrap(), &format!("consume -t {topic}"));
    within("output", child.stdout.as_mut().unwrap().read_u8()).await.unwrap();
    interrupt(child).await;
}

#[cfg(unix)]
#[tokio::test]
async fn the_service_writes_what_is_posted_and_shuts_down_gracefully() {
    let kafka = Kafka::get().await;
    let topic = kafka.topic(1).await;
    let mut child = start(kafka.bootstrap(), &format!("service -t {topic} -l 127.0.0.1:0"));
    let hint = read_lines(&mut child, 1).await.remove(0);
    let reply = http(&hint, "POST /events/k HTTP/1.0\r\nContent-Length: 5\r\n\r\nhello").await;
    assert!(reply.contains(" 201 ") && reply.ends_with("partition 0, offset 0\n"), "{reply}");
    interrupt(child).await;
    assert_eq!(output(&kafka, &format!("consume -t {topic} -K : -e"), b"").await, b"k:hello\n");
}

#[tokio::test]
async fn the_service_is_not_ready_while_a_record_is_stuck() {
    let (kafka, topic) = (Kafka::get().await, support::unique("missing"));
    let settings = "-X stall.timeout.ms=1000 -X allow.auto.create.topics=false";
    let mut child =
        start(kafka.bootstrap(), &format!("service -t {topic} -l 127.0.0.1:0 {settings}"));
    let hint = read_lines(&mut child, 1).await.remove(0);
    let health_is = async |status: &str, text: &str| {
        eventually(text, async || {
            let reply = http(&hint, "GET /health HTTP/1.0\r\n\r\n").await;
            reply.contains(status) && reply.contains(text)
        })
        .await
    };
    health_is(" 200 ", "healthy").await;
    let (reply, _) = tokio::join!(http(&hint, "POST /events/k HTTP/1.0\r\n\r\n"), async {
        health_is(" 503 ", &format!("stuck: the producer has waited on topic {topic}")).await;
        kafka.new_topic().name(&topic).create().await
    });
    assert!(reply.contains(" 201 "), "{reply}");
    health_is(" 200 ", "healthy").await;
}

/// Sends a request to the address in an example's `hint`, and returns the reply.
pub(crate) async fn http(hint: &str, request: &str) -> String {
    let mut socket = TcpStream::connect(hint.split('/').nth(2).unwrap()).await.unwrap();
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut reply = String::new();
    within("a reply", socket.read_to_string(&mut reply)).await.unwrap();
    reply
}

#[tokio::test]
async fn produce_sends_each_line_without_waiting_for_the_end_of_its_input() {
    let kafka = Kafka::get().await;
    let topic = kafka.topic(1).await;
    let mut child = start(kafka.bootstrap(), &format!("produce -t {topic}"));
    child.stdin.as_mut().unwrap().write_all(b"first\n").await.unwrap();
    eventually("the record", async || kafka.end_offsets(&topic).await == [1]).await;
}

#[tokio::test]
async fn each_mistake_is_one_line_on_stderr_and_a_failure() {
    let kafka = Kafka::get().await;
    let topic = kafka.new_topic().config("max.message.bytes", "1000").create().await;
    let missing = unique("missing");
    // Bound, so that nothing else takes the port, but not listening.
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (nowhere, brokers) = (&*closed.local_addr().unwrap().to_string(), kafka.bootstrap());
    let mistakes = [
        (brokers, format!("produce -t {topic} -X lingr.ms=5"), "linger.ms"),
        (brokers, format!("produce -t {topic} -X acks"), "KEY=VALUE"),
        (brokers, format!("consume -t {topic} -X isolation.level=some"), "read_committed"),
        (nowhere, format!("produce -t {topic}"), nowhere),
        (nowhere, format!("consume -t {topic}"), nowhere),
        (brokers, format!("consume -t {missing}"), &missing),
        (brokers, format!("consume -t {missing} -G {missing}"), &missing),
        (brokers, "produce -t no/such".into(), "no/such"),
        (brokers, format!("consume -t {topic} -X auto.offset.reset=none"), "no committed offset"),
        (brokers, format!("produce -t {topic} -p 5"), "partition"),
        (brokers, format!("produce -t {topic}"), "line 1"),
    ];
    futures::future::join_all(mistakes.map(async |(brokers, line, cause)| {
        let output = run(brokers, &line, &[b'v'; 2000]).await;
        let message = text(&output.stderr);
        assert!(output.status.code() == Some(1) && output.stdout.is_empty(), "{line}: {output:?}");
        assert!(message.lines().count() == 1 && message.contains(cause), "{line}: {message}");
    }))
    .await;
}

#[tokio::test]
async fn the_quickstart_commits_on_a_given_cluster_and_on_one_of_its_own() {
    let kafka = Kafka::get().await;
    let printed = text(&output(&kafka, "quickstart", b"").await);
    let (_, group) = printed.trim_end().split_once("committed 3 records in group ").unwrap();
    assert_eq!(kafka.committed(group, group).await.values().sum::<i64>(), 3);

    let alone = within("the quickstart", example("quickstart").output()).await.unwrap();
    let printed = text(&alone.stdout);
    assert!(alone.status.success(), "{alone:?}");
    assert!(printed.contains("embedded cluster") && printed.contains("committed 3"), "{printed}");
}

#[tokio::test]
async fn settings_come_from_a_file_or_from_a_map() {
    let kafka = Kafka::get().await;
    let (topic, folder) = (topic_with(&kafka, "a\nb\n").await, tempfile::tempdir().unwrap());
    let file = folder.path().join("client.properties");
    std::fs::write(&file, format!("bootstrap.servers={}\n", kafka.bootstrap())).unwrap();
    let mut consume = example("consume");
    consume.args(["-t", &topic, "-e", "-F"]).arg(file).kill_on_drop(true);
    assert_eq!(text(&within("consume", consume.output()).await.unwrap().stdout), "a\nb\n");

    let map = HashMap::from([("bootstrap.servers", kafka.bootstrap())]);
    let client = ClientBuilder::from_properties(map).build().unwrap();
    assert_eq!(within("a lookup", client.partitions(&topic)).await.unwrap().len(), 1);
}

#[tokio::test]
async fn every_example_explains_its_flags() {
    let tools =
        ["concurrent", "partition_streams", "read_to_end", "stream_sink", "typed", "blocking"];
    let basics = ["quickstart", "produce", "consume", "auto_commit", "manual_commit", "service"];
    let others = ["batch_sink", "checkpointed", "gateway", "perf", "prometheus", "traced", "tune"];
    for example in basics.into_iter().chain(tools).chain(others) {
        let output = run("127.0.0.1:0", &format!("{example} --help"), b"").await;
        let help = text(&output.stdout);
        assert!(
            output.status.success() && help.contains("--brokers") && help.contains("-X"),
            "{help}"
        );
    }
}

#[tokio::test]
async fn perf_counts_what_it_writes_and_reads_and_keeps_its_rate() {
    let kafka = Kafka::get().await;
    let topic = kafka.topic(3).await;
    let perf = async |line: &str| -> serde_json::Value {
        let printed = output(&kafka, &format!("perf {line} -t {topic} --json"), b"").await;
        serde_json::from_slice(&printed).unwrap()
    };
    let produced = perf("produce --records 500 --size 40").await;
    assert_eq!((&produced["records"], &produced["bytes"]), (&500.into(), &20_000.into()));
    assert!(produced["latency_ms"]["p99"].as_f64() > Some(0.0));

    let paced = perf("end-to-end --records 51 --rate 100").await;
    assert_eq!(paced["records"], 51);
    assert!(paced["seconds"].as_f64() >= Some(0.5), "the last record is due after half a second");
    assert!(paced["latency_ms"]["p50"].as_f64() <= paced["latency_ms"]["max"].as_f64());

    let consumed = perf("consume --duration 600").await;
    assert_eq!((&consumed["records"], &consumed["bytes"]), (&551.into(), &25_100.into()));

    let refused =
        run(kafka.bootstrap(), &format!("perf end-to-end -t {topic} --size 8"), b"").await;
    assert!(!refused.status.success() && text(&refused.stderr).contains("at least 16"));
}

#[tokio::test]
async fn perf_prints_advice() {
    let kafka = Kafka::get().await;
    let line = "--rate 10 --records 30 --size 5 -X compression.type=gzip";
    let ended =
        run(kafka.bootstrap(), &format!("perf produce -t {} {line}", kafka.topic(1).await), b"")
            .await;
    assert!(text(&ended.stderr).contains("advice: gzip leaves"), "{ended:?}");
}
