//! KIP-714, through a plug-in on the broker, beside the Java client.

use std::collections::BTreeSet;
use std::path::Path;

use klamm::Record;
use support::{RealKafka, TestRecord, eventually, unique};

/// One line of the plug-in.
#[derive(Debug)]
struct Point {
    name: String,
    kind: String,
    value: f64,
    labels: String,
    resource: String,
    is_last: bool,
}

fn points(file: &Path, client_id: &str) -> Vec<Point> {
    let point = |line: &str| match Vec::from_iter(line.split('\t'))[..] {
        [client, name, kind, value, labels, resource, is_last] if client == client_id => {
            Some(Point {
                name: name.strip_prefix("org.apache.kafka.").unwrap().into(),
                kind: kind.into(),
                value: value.parse().unwrap(),
                labels: labels.into(),
                resource: resource.into(),
                is_last: is_last == "true",
            })
        }
        _ => None,
    };
    std::fs::read_to_string(file).unwrap_or_default().lines().filter_map(point).collect()
}

async fn subscribe(kafka: &RealKafka, prefix: &str) {
    let command = "configs --alter --entity-type client-metrics --entity-name all --add-config";
    let config = format!("interval.ms=500,metrics=org.apache.kafka.{prefix}");
    kafka.tool(&Vec::from_iter(command.split(' ').chain([&*config]))).await;
}

#[tokio::test]
async fn pushed_metrics_have_javas_names_and_follow_the_subscription() {
    const STANDARD_METRICS: usize = 10 + 13;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("points");
    let settings = [("metric.reporters", "Reporter"), ("reporter.file", file.to_str().unwrap())];
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/real/monitoring/Reporter.java");
    let kafka = RealKafka::private_with_plugin(source.as_ref(), folder.path(), &settings).await;
    subscribe(&kafka, "").await;
    let (topic, group) = (kafka.topic(2).await, unique("group"));

    let client = kafka.client().set("auto.offset.reset", "earliest").connect().await.unwrap();
    let producer = client.producer().client_id("klamm-producer").build().unwrap();
    let refuser = client.producer().client_id("refuser").set("enable.metrics.push", false);
    let refuser = refuser.build().unwrap();
    let builder = client.consumer().client_id("klamm-consumer").group_id(&group);
    let mut consumer = builder.subscribe([&topic]).unwrap();
    let java = |id| kafka.java().with(&[("client.id", id), ("auto.commit.interval.ms", "200")]);
    let java_producer = java("java-producer").producer().await;
    let _java_member = java("java-consumer").member(&unique("group"), &[&topic]).await;
    let of =
        |prefix: &str| ["producer", "consumer"].map(|it| points(&file, &format!("{prefix}-{it}")));
    let shapes = |prefix: &str| -> BTreeSet<_> {
        of(prefix).into_iter().flatten().map(|it| (it.name, it.kind)).collect()
    };
    eventually("every metric, from both clients", async || {
        java_producer.send(&topic, &[TestRecord::new("v")]).await;
        for producer in [&producer, &refuser] {
            producer.send(Record::new(&topic, "v")).await.unwrap().await.unwrap();
        }
        consumer.recv().await.unwrap();
        consumer.commit().await.unwrap();
        shapes("klamm").len() == STANDARD_METRICS && shapes("klamm").is_subset(&shapes("java"))
    })
    .await;
    assert!(points(&file, "refuser").is_empty());

    let last = |prefix: &str, name: &str| {
        of(prefix).into_iter().flatten().rfind(|it| it.name == name).unwrap()
    };
    for prefix in ["klamm", "java"] {
        assert!(
            last(prefix, "producer.node.request.latency.avg").labels.contains("node_id=node-1")
        );
        assert!(last(prefix, "consumer.poll.idle.ratio.avg").resource.contains("group_member_id="));
    }
    assert!(
        last("klamm", "consumer.poll.idle.ratio.avg")
            .resource
            .contains(&format!("group_id={group}"))
    );
    eventually("the assignment", async || {
        last("klamm", "consumer.coordinator.assigned.partitions").value == 2.0
    })
    .await;

    subscribe(&kafka, "producer.connection.creation.total").await;
    eventually("the new subscription", async || {
        let points = points(&file, "klamm-producer");
        points.iter().rev().take(3).all(|it| it.name == "producer.connection.creation.total")
    })
    .await;
    producer.close().await.unwrap();
    assert!(points(&file, "klamm-producer").pop().unwrap().is_last);
    let totals =
        points(&file, "klamm-producer").into_iter().filter(|it| it.name.ends_with(".total"));
    let opened = producer.metrics().brokers[0].connections;
    assert_eq!((totals.map(|it| it.value).sum::<f64>(), opened), (2.0, 2));
}
