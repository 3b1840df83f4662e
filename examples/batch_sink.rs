//! Writes a topic to a file in batches, and commits each once it is on the disk.

mod common;
#[path = "common/embedded.rs"]
mod embedded;
#[path = "common/shutdown.rs"]
mod shutdown;

use std::path::{Path, PathBuf};

use clap::Parser;
use klamm::{BoxError, Client, HandlerError, NewTopic, OffsetReset, OwnedRecord, Record};
use tokio::{fs, io::AsyncWriteExt};

/// Appends the values that a topic has now to a file. Those that are not text go to TOPIC.dead.
/// Killing it loses nothing. Without -t it makes a topic of its own, and checks the file.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    cluster: common::Cluster,
    /// The topic to read, which also names the group
    #[arg(short, long, requires = "output")]
    topic: Option<String>,
    /// The file to append to
    #[arg(short, long, requires = "topic")]
    output: Option<PathBuf>,
}

async fn append(path: &Path, batch: &[OwnedRecord]) -> Result<(), BoxError> {
    // An earlier write may have been cut short in the middle of a line.
    let mut lines = String::from("\n");
    for record in batch {
        let ((), text) = record.decode::<(), &str>().map_err(HandlerError::permanent)?;
        lines += &format!("{text:?}\n");
    }
    let write = async {
        let mut file = fs::File::options().create(true).append(true).open(path).await?;
        file.write_all(lines.as_bytes()).await?;
        file.flush().await?;
        file.sync_data().await
    };
    // A full disk is no fault of these records.
    Ok(write.await.map_err(HandlerError::transient)?)
}

async fn sink(client: &Client, topic: &str, path: &Path) -> common::Outcome {
    fs::File::options().create(true).append(true).open(path).await?; // a bad path fails here
    let builder = client.consumer().group_id(topic).auto_offset_reset(OffsetReset::Earliest);
    let batches = builder.subscribe([topic])?.batches(500).stop_at_end(true);
    batches
        .dead_letter(client.producer(), format!("{topic}.dead"))
        .shutdown_on(shutdown::requested()?)
        .run(async |batch| append(path, &batch).await)
        .await?;
    Ok(())
}

async fn demonstrate(client: &Client) -> common::Outcome {
    let topic = format!("batch-sink-{}", std::time::UNIX_EPOCH.elapsed()?.as_millis());
    client.admin().create_topic(NewTopic::new(&topic).partitions(3)).await?;
    let producer = client.producer().build()?;
    let values = Vec::from_iter((0..2000).map(|number| format!("order {number:04}")));
    producer.send(Record::new(&topic, b"\xff")).await?.detach();
    for value in &values {
        producer.send(Record::new(&topic, value).key(value)).await?.detach();
    }
    producer.close().await?;

    let file = tempfile::NamedTempFile::new()?;
    sink(client, &topic, file.path()).await?;
    let written = fs::read_to_string(file.path()).await?;
    let mut lines = Vec::from_iter(written.lines().filter_map(|it| it.get(1..)?.strip_suffix('"')));
    lines.sort();
    if lines != values {
        return Err(format!("the file has {} of {} values", lines.len(), values.len()).into());
    }
    println!("the file has all {} values that are text, each once", values.len());
    Ok(())
}

fn main() -> std::process::ExitCode {
    let args = Args::parse();
    common::run(async {
        let (client, _embedded) = embedded::connect(&args.cluster).await?;
        match args.topic.zip(args.output) {
            Some((topic, path)) => sink(&client, &topic, &path).await,
            None => demonstrate(&client).await,
        }
    })
}
