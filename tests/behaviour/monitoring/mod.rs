//! Metrics, advice, logs, traces and tuning.

mod advice;
mod examples;
mod figures;
mod health;
mod logs;
mod profiles;
mod traces;

use std::time::Duration;

use klamm::testing::TestCluster;
use klamm::{Client, Consumer, ConsumerBuilder, Producer, Record};
use support::{Proxy, within};
use tokio::time::sleep;

const TOPIC: &str = "orders";
const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

/// A topic on three brokers in memory, for the paused clock.
struct Simulation {
    cluster: TestCluster,
    client: Client,
}

impl Simulation {
    fn new(partitions: i32) -> Self {
        let cluster = TestCluster::builder().in_memory().start().unwrap();
        cluster.create_topic(TOPIC, partitions).unwrap();
        let client = cluster.client().set("auto.offset.reset", "earliest").build().unwrap();
        Self { cluster, client }
    }

    fn producer(&self, settings: support::Settings<'_>) -> Producer {
        let builder = self.client.producer();
        settings.iter().fold(builder, |it, (name, value)| it.set(name, value)).build().unwrap()
    }

    async fn assign(&self, builder: ConsumerBuilder) -> Consumer {
        builder.assign(self.client.partitions(TOPIC).await.unwrap()).unwrap()
    }
}

/// Sends `count` records, `gap` apart, and waits for their outcomes.
async fn trickle<'a>(
    producer: &Producer,
    count: usize,
    gap: Duration,
    mut record: impl FnMut(usize) -> Record<'a>,
) {
    for index in 0..count {
        producer.send(record(index)).await.unwrap().detach();
        sleep(gap).await;
    }
    within("a flush", producer.flush()).await.unwrap();
}

async fn drain(consumer: &mut Consumer, count: usize) {
    let mut received = 0;
    while received < count {
        received += within("records", consumer.recv()).await.unwrap().len();
    }
}
