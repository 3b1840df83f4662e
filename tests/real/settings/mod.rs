//! Every property that Java's clients and librdkafka list, with the values that they list.

use std::collections::BTreeSet;

use klamm::testing::TestCluster;
use klamm::{ErrorKind, Result};
use support::RealKafka;

/// What klamm says that it does not support.
const UNSUPPORTED: &[&str] = &[
    "sasl.oauthbearer.metadata.authentication.type=aws_iam",
    "transaction.two.phase.commit.enable=true",
    "offset.store.method=none",
    "offset.store.method=file",
    "topic.offset.store.method=file",
    "queuing.strategy=lifo",
    "topic.queuing.strategy=lifo",
];

/// What a client takes alone, but that cannot work: brokers refuse it, or it contradicts a default.
const SENSELESS: &[&str] = &[
    "acks=1000",
    "request.required.acks=1000",
    "topic.acks=1000",
    "topic.request.required.acks=1000",
    "heartbeat.interval.ms=3600000",
    "heartbeat.interval.ms=2147483647",
];

async fn try_out(cluster: &TestCluster, name: &str, value: &str) -> Result<()> {
    let login = [("security.protocol", "PLAINTEXT"), ("sasl.mechanism", "PLAIN")];
    let login = login.into_iter().chain([("sasl.username", "app"), ("sasl.password", "secret")]);
    let builder = login.fold(cluster.client(), |builder, (name, value)| builder.set(name, value));
    let builder = builder.set(name, value);
    // Some names are those of an address, or have no default.
    let client = builder.set("bootstrap.servers", cluster.bootstrap_servers()).build()?;
    client.producer().transactional_id("").build()?;
    client.consumer().group_id("g").assign([]).map(drop)
}

/// Tries each line's name with each of its values, and returns those that are refused.
async fn refusals(list: &str) -> BTreeSet<String> {
    let cluster = TestCluster::builder().in_memory().start().unwrap();
    let (mut refused, mut surprises) = (BTreeSet::new(), Vec::new());
    for line in list.lines().filter(|line| !line.starts_with('#')) {
        let (name, values) = line.split_once('\t').unwrap_or((line, ""));
        for value in values.split('\t') {
            let Err(error) = try_out(&cluster, name, value).await else { continue };
            let property = format!("{name}={value}");
            let known =
                if error.kind() == ErrorKind::Unsupported { UNSUPPORTED } else { SENSELESS };
            if !known.contains(&property.as_str()) {
                surprises.push(format!("{property}: {error}"));
            }
            refused.insert(property);
        }
    }
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
    refused
}

#[tokio::test]
async fn each_is_taken_or_is_a_known_exception() {
    let kafka = RealKafka::shared().await;
    let java =
        kafka.tool(&[concat!(env!("CARGO_MANIFEST_DIR"), "/tests/real/settings/Names.java")]).await;
    assert!(java.lines().count() > 500, "{java}");
    let refused = refusals(&format!("{}{java}", include_str!("librdkafka.tsv"))).await;
    let exceptions = UNSUPPORTED.iter().chain(SENSELESS).map(ToString::to_string);
    assert_eq!(refused, exceptions.collect());
}
