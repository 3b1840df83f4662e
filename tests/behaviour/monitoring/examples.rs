//! The examples `prometheus`, `traced` and `tune`, run as programs.

use std::path::Path;

use klamm::ClientBuilder;
use support::messages::MetadataRequest;
use support::{Kafka, eventually};

use super::*;
use crate::examples::{http, output, read_lines, run, start, text};

#[cfg(unix)]
#[tokio::test]
async fn prometheus_serves_the_figures_of_both_clients() {
    let kafka = Kafka::get().await;
    let topic = kafka.topic(1).await;
    let mut child = start(kafka.bootstrap(), &format!("prometheus -t {topic} -l 127.0.0.1:0"));
    let hint = read_lines(&mut child, 1).await.remove(0);
    eventually("both clients' latencies", async || {
        let page = http(&hint, "GET /metrics HTTP/1.0\r\n\r\n").await;
        let has_some = |name| page.lines().any(|it| it.starts_with(name) && !it.ends_with(" 0"));
        has_some("klamm_producer_produce_latency_seconds_bucket")
            && has_some("klamm_consumer_end_to_end_latency_seconds_count")
            && has_some("klamm_client_brokers_requests_total")
    })
    .await;
    crate::examples::interrupt(child).await;
}

#[tokio::test]
async fn traced_prints_two_spans_of_one_trace() {
    let kafka = Kafka::get().await;
    let printed = text(&output(&kafka, &format!("traced -t {}", kafka.topic(1).await), b"").await);
    let field = |name| printed.lines().filter(move |it| it.trim_start().starts_with(name));
    let values = |name| Vec::from_iter(field(name).filter_map(|it| it.split_whitespace().last()));
    let (traces, spans) = (values("TraceId"), values("SpanId"));
    assert!(traces.len() == 2 && traces[0] == traces[1], "{printed}");
    assert_eq!(values("ParentSpanId")[1], spans[0], "{printed}");
}

fn tune_in(folder: &Path) -> String {
    format!("tune --out {0}/best.properties --plot {0}/plot.svg", folder.display())
}

async fn scratch_topics(kafka: &Kafka, process: u32) -> usize {
    let all = kafka.call(1, 7, &MetadataRequest::default().with_topics(None)).await.topics;
    let prefix = format!("klamm-tune-{process}-");
    all.iter().filter(|topic| topic.name.as_ref().is_some_and(|it| it.starts_with(&prefix))).count()
}

#[tokio::test]
async fn tune_writes_settings_that_klamm_reads_and_removes_its_topic() {
    let (kafka, folder) = (Kafka::get().await, tempfile::tempdir().unwrap());
    let sample = folder.path().join("sample.txt");
    std::fs::write(&sample, "\u{feff}first\r\n\r\n<b>second</b>").unwrap();
    let line =
        format!("{} --sample {} --seconds 2 --rate 200", tune_in(folder.path()), sample.display());
    let child = start(
        kafka.bootstrap(),
        &format!("{line} -X sasl.password=hunter2 -X security.protocol=PLAINTEXT"),
    );
    let process = child.id().unwrap();
    let ended = support::within_limit(SECOND * 180, "the search", child.wait_with_output()).await;
    let ended = ended.unwrap();
    assert!(ended.status.success(), "{}", text(&ended.stderr));
    let table = text(&ended.stdout);
    for compared in ["batch.size=", "linger.ms=", "buffer.memory=", "fetch.min.bytes=", "acks=1"] {
        assert!(table.contains(compared), "{compared} in {table}");
    }
    assert!(table.contains("ame settings measured a p99 from"), "{table}");
    assert!(text(&ended.stderr).contains("2 records"), "{}", text(&ended.stderr));

    let best = folder.path().join("best.properties");
    let settings = std::fs::read_to_string(&best).unwrap();
    assert!(settings.contains("\nacks=all\n") && !settings.contains("hunter2"), "{settings}");
    let builder = ClientBuilder::from_file(best).unwrap();
    let client = builder.set("bootstrap.servers", kafka.bootstrap()).build().unwrap();
    client.producer().build().unwrap();
    client.consumer().assign([]).unwrap();
    assert!(std::fs::read_to_string(folder.path().join("plot.svg")).unwrap().contains("<circle"));
    eventually("the topics to go", async || scratch_topics(&kafka, process).await == 0).await;
}

#[tokio::test]
async fn tune_says_when_the_same_settings_measure_far_apart() {
    let (cluster, folder) = (TestCluster::builder().start().unwrap(), tempfile::tempdir().unwrap());
    // The first runs get their records late, and the rest as soon as can be.
    let _slow = cluster.on(klamm::testing::ApiKey::Fetch).times(40).delay_reply(SECOND / 2);
    let line = format!("{} --seconds 2 --rate 200", tune_in(folder.path()));
    let child = start(cluster.bootstrap_servers(), &line);
    let ended = support::within_limit(SECOND * 180, "the search", child.wait_with_output()).await;
    let printed = text(&ended.unwrap().stdout);
    assert!(printed.contains("TOO NOISY TO JUDGE"), "{printed}");
    let settings = std::fs::read_to_string(folder.path().join("best.properties")).unwrap();
    assert!(settings.contains("# TOO NOISY TO JUDGE"), "{settings}");
}

#[cfg(unix)]
#[tokio::test]
async fn an_interrupted_tune_removes_its_topic_and_writes_nothing() {
    let (kafka, folder) = (Kafka::get().await, tempfile::tempdir().unwrap());
    let child = start(kafka.bootstrap(), &format!("{} --rate 10", tune_in(folder.path())));
    let process = child.id().unwrap();
    eventually("its topic", async || scratch_topics(&kafka, process).await == 1).await;
    let kill =
        std::process::Command::new("sh").args(["-c", &format!("kill -INT {process}")]).status();
    assert!(kill.unwrap().success());
    let ended = within("an exit", child.wait_with_output()).await.unwrap();
    assert!(text(&ended.stderr).contains("interrupted"), "{ended:?}");
    eventually("its topic to go", async || scratch_topics(&kafka, process).await == 0).await;
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn tune_refuses_bad_files_before_it_connects() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    std::fs::write(path("empty"), "\n\r\n").unwrap();
    std::fs::write(path("long"), vec![b'v'; 2 << 20]).unwrap();
    std::fs::write(path("wide"), b"\xff\xfea\0\n\0").unwrap();
    std::fs::write(path("good"), "record\n").unwrap();
    for (flags, cause) in [
        (format!("--sample {}", path("missing")), "missing"),
        (format!("--sample {}", path("empty")), "no records"),
        (format!("--sample {}", path("long")), "line 1"),
        (format!("--sample {}", path("wide")), "UTF-16"),
        (format!("--sample {0} --out {0}", path("good")), "same file"),
        (format!("--plot {}", path("missing/plot.svg")), "cannot write"),
    ] {
        let ended = run("127.0.0.1:0", &format!("tune {flags}"), b"").await;
        assert!(!ended.status.success() && text(&ended.stderr).contains(cause), "{ended:?}");
    }
    assert_eq!(std::fs::read_to_string(path("good")).unwrap(), "record\n");
}
