//! Writes and reads Avro or Protobuf with a schema registry, and loses nothing while that is down.

mod common;
#[path = "common/shutdown.rs"]
mod shutdown;

use std::io::{Write, stdout};

use clap::Parser;
use klamm::schema_registry::{Avro, Protobuf, Registry, SrSettings};
use klamm::{Client, Decoder, Encoder, Plain, Record, RecordBuf};
use serde::{Deserialize, Serialize};

/// Writes an order, a broken record and a tombstone, and then prints what the group has not read yet
/// and whatever follows, until Ctrl-C. `scripts/apicurio run` starts a registry to try it on.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    cluster: common::Cluster,

    /// The schema registry
    #[arg(short, long, default_value = "http://localhost:8081/apis/ccompat/v6")]
    registry: String,

    /// The topic to write and read
    #[arg(short, long, default_value = "schema-registry-example")]
    topic: String,

    /// The group to join
    #[arg(short = 'G', long, default_value = "schema-registry-example")]
    group: String,

    /// Uses Protobuf instead of Avro
    #[arg(long)]
    protobuf: bool,
}

const AVRO_SCHEMA: &str = r#"{"type": "record", "name": "Order", "namespace": "shop", "fields": [
    {"name": "item", "type": "string"}, {"name": "cents", "type": "long"}]}"#;

const PROTOBUF_SCHEMA: &str = r#"syntax = "proto3"; package shop;
    message Order { string item = 1; int64 cents = 2; }"#;

/// Avro needs serde's traits, and Protobuf needs prost's.
#[derive(Serialize, Deserialize, prost::Message)]
struct Order {
    #[prost(string, tag = "1")]
    item: String,
    #[prost(int64, tag = "2")]
    cents: i64,
}

async fn write(
    client: &Client,
    topic: &str,
    orders: &impl Encoder<Option<Order>>,
) -> common::Outcome {
    let tea = Some(Order { item: "tea".into(), cents: 350 });
    let tea = RecordBuf::encode_with(topic, &Plain, "ada", orders, &tea).await?;
    let tombstone = RecordBuf::encode_with(topic, &Plain, "ada", orders, &None).await?;

    let producer = client.producer().build()?;
    for record in [tea.as_record(), Record::new(topic, "oops").key("ada"), tombstone.as_record()] {
        producer.send(record).await?.detach();
    }
    Ok(producer.close().await?)
}

async fn write_and_read(
    args: &Args,
    format: impl Encoder<Option<Order>> + Decoder<Option<Order>> + 'static,
) -> common::Outcome {
    let client = args.cluster.connect(&[("auto.offset.reset", "earliest")]).await?;
    write(&client, &args.topic, &format).await?;

    let consumer = client.consumer().group_id(&args.group).subscribe([&args.topic])?;
    let mut orders = consumer.decoding::<String, Option<Order>>(Plain, format);
    let mut stop = std::pin::pin!(shutdown::requested()?);
    loop {
        let received = tokio::select! {
            () = &mut stop => break,
            received = orders.recv() => received,
        };
        match received {
            Ok((_, Ok((customer, Some(Order { item, cents }))))) => {
                writeln!(stdout(), "{customer} ordered {item} for {cents} cents")?
            }
            Ok((_, Ok((customer, None)))) => writeln!(stdout(), "{customer} cancelled")?,
            Ok((record, Err(error))) => {
                let value = record.value().unwrap_or_default().escape_ascii();
                writeln!(stdout(), "skipped {value}: {error}")?
            }
            Err(error) if error.is_retriable() => eprintln!("trying again: {error}"),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(orders.close().await?)
}

fn main() -> std::process::ExitCode {
    let args = Args::parse();
    common::run(async {
        let registry = Registry::new(SrSettings::new(args.registry.clone()));
        if args.protobuf {
            let format = Protobuf::<Order>::new(&registry, "shop.Order");
            write_and_read(&args, format.register(PROTOBUF_SCHEMA, [])).await
        } else {
            write_and_read(&args, Avro::<Order>::new(&registry).register(AVRO_SCHEMA, [])).await
        }
    })
}
