//! Copies a topic as a stream processor does: it commits once its own checkpoint is stored.

mod common;
#[path = "common/embedded.rs"]
mod embedded;

use std::fs::{File, read_to_string};
use std::io::Write;

use clap::Parser;
use klamm::{Checkpoint, Client, ErrorKind, OffsetReset, Record, SeekTo};

/// Copies a topic exactly once, however often it is killed, and then compares the two. Without -b
/// or -F it runs on a cluster inside this process.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    cluster: common::Cluster,
    /// The topic to copy to TOPIC-copy
    #[arg(short, long, default_value = "orders")]
    topic: String,
    /// The file that stands in for a checkpoint store, unless the cluster is embedded
    #[arg(short, long, default_value = "checkpoint.txt")]
    store: std::path::PathBuf,
}

async fn copy(client: &Client, from: &str, to: &str, store: &std::path::Path) -> common::Outcome {
    let saved = if store.try_exists()? { read_to_string(store)? } else { String::new() };
    let (token, lines) = (saved.lines().next(), saved.lines().skip(1));
    let mut checkpoints: Vec<Checkpoint> = lines.map(str::parse).collect::<Result<_, _>>()?;
    let builder = client.producer().transactional_id(to).set("transaction.timeout.ms", 900_000);
    // This comes first, because a new producer would abort. The last checkpoint is the token's.
    if let Some(token) = token {
        match builder.commit_prepared(&token.parse()?).await {
            Err(error) if error.kind() == ErrorKind::Aborted => _ = checkpoints.pop(),
            other => other?,
        }
    }
    let mut producer = builder.build_transactional().await?;

    let consumer = client.consumer().auto_offset_reset(OffsetReset::None);
    let mut consumer = consumer.assign(client.partitions(from).await?)?;
    consumer.assignment().iter().try_for_each(|it| consumer.seek(it, SeekTo::Start))?;
    checkpoints.iter().try_for_each(|it| consumer.restore(it))?;
    let mut backlog = consumer.backlog().await?;
    while let Some(records) = backlog.recv().await? {
        let transaction = producer.begin().await?;
        for record in &records {
            transaction.send(Record::from_parts(to, record.key(), record.value())).await?.detach();
        }
        let (token, next) = (transaction.prepare().await?, records.position().checkpoint());
        let earlier: String = checkpoints.iter().map(|it| format!("{it}\n")).collect();
        let mut draft = File::create(store.with_extension("draft"))?;
        write!(draft, "{token}\n{earlier}{next}\n").and_then(|()| draft.sync_all())?;
        std::fs::rename(store.with_extension("draft"), store)?;
        File::open(store.with_file_name("."))?.sync_all()?; // Or a power cut could undo the rename.
        producer.commit_prepared(&token).await?;
        checkpoints.retain(|it| it.topic_partition() != next.topic_partition());
        checkpoints.push(next);
    }
    Ok(producer.close().await?)
}

async fn sorted_values(client: &Client, topic: &str) -> klamm::Result<Vec<Option<Vec<u8>>>> {
    let consumer = client.consumer().auto_offset_reset(OffsetReset::Earliest);
    let mut backlog = consumer.assign(client.partitions(topic).await?)?.backlog().await?;
    let mut values = Vec::new();
    while let Some(records) = backlog.recv().await? {
        values.extend(records.iter().map(|it| it.value().map(Vec::from)));
    }
    values.sort();
    Ok(values)
}

fn main() -> std::process::ExitCode {
    let Args { cluster, topic, mut store } = Args::parse();
    common::run(async {
        let (client, embedded) = embedded::connect(&cluster).await?;
        let (to, folder) = (format!("{topic}-copy"), tempfile::tempdir()?);
        if embedded.is_some() {
            store = folder.path().join("checkpoint.txt");
            let producer = client.producer().build()?;
            for order in (0..1000).map(|number| format!("order {number}")) {
                producer.send(Record::new(&topic, &order).key(&order)).await?.detach();
            }
            producer.close().await?;
        }
        copy(&client, &topic, &to, &store).await?;
        // As after a restart: it confirms the last commit, and copies nothing twice.
        copy(&client, &topic, &to, &store).await?;
        let copied = sorted_values(&client, &to).await?;
        if copied != sorted_values(&client, &topic).await? {
            return Err(format!("{to} differs from {topic}").into());
        }
        println!("{to} has each of the {} records of {topic} once", copied.len());
        Ok(())
    })
}
