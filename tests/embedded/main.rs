//! The embedded cluster's own controls. `tests/behaviour` compares its protocol with Kafka's.

mod acls;
mod admin;
mod controls;
mod expiry;
mod faults;
mod paused_clock;
mod share;
mod strict;
mod topic_faults;
mod transactions;

use klamm::testing::{TestCluster, TestClusterBuilder};
use klamm::{Client, Consumer, GroupProtocol, Producer, Record};
use support::within;

const TOPIC: &str = "orders";
const GROUP: &str = "billing";
const PROTOCOLS: [GroupProtocol; 2] = [GroupProtocol::Classic, GroupProtocol::Consumer];

/// A cluster in memory with a topic of one partition, and a producer that has written "first".
struct Rig {
    cluster: TestCluster,
    client: Client,
    producer: Producer,
}

impl Rig {
    async fn new() -> Self {
        Self::on(TestCluster::builder()).await
    }

    async fn on(builder: TestClusterBuilder) -> Self {
        let cluster = builder.in_memory().start().unwrap();
        cluster.create_topic(TOPIC, 1).unwrap();
        let client = cluster.client().connect().await.unwrap();
        let rig = Self { producer: client.producer().build().unwrap(), cluster, client };
        rig.write("first").await.unwrap();
        rig
    }

    async fn write(&self, value: &str) -> klamm::Result<()> {
        self.producer.send(Record::new(TOPIC, value)).await?.await.map(drop)
    }

    fn values(&self) -> Vec<String> {
        self.cluster.records(TOPIC).unwrap().iter().map(|record| text(record.value())).collect()
    }

    fn member(&self, protocol: GroupProtocol) -> Consumer {
        let consumer = self.client.consumer().group_id(GROUP).group_protocol(protocol);
        consumer.set("auto.offset.reset", "earliest").subscribe([TOPIC]).unwrap()
    }
}

fn text(bytes: Option<&[u8]>) -> String {
    String::from_utf8(bytes.unwrap().into()).unwrap()
}

async fn receive(consumer: &mut Consumer) -> Vec<String> {
    let records = within("records", consumer.recv()).await.unwrap();
    (&records).into_iter().map(|record| text(record.value())).collect()
}
