//! A user's program, which `scripts/check-package` builds outside the checkout.

use klamm::testing::TestCluster;
use klamm::{Compression, NewTopic, OffsetReset, Record};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::util::Timeout;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cluster = TestCluster::start()?;
    let client = cluster.client().connect().await?;
    client.admin().create_topic(NewTopic::new("orders")).await?;

    let producer = client.producer().compression(Compression::Lz4).build()?;
    producer.send(Record::new("orders", "paid").key("o-17")).await?.await?;
    producer.close().await?;

    let builder = client.consumer().group_id("billing").auto_offset_reset(OffsetReset::Earliest);
    let mut consumer = builder.subscribe(["orders"])?;
    assert_eq!(consumer.recv().await?.first().value(), Some(&b"paid"[..]));
    consumer.commit().await?;
    assert_eq!(cluster.committed("billing", "orders", 0), Some(1));
    consumer.close().await?;

    let mut config = rdkafka::ClientConfig::new();
    let producer: FutureProducer =
        config.set("bootstrap.servers", cluster.bootstrap_servers()).create()?;
    let record = FutureRecord::to("orders").key("o-17").payload("sent");
    producer.send(record, Timeout::Never).await.map_err(|(error, _)| error)?;
    assert_eq!(cluster.records("orders")?.len(), 2);

    klamm_msk::with_iam(cluster.client()).check()?;
    println!("produced, consumed and committed");
    Ok(())
}
