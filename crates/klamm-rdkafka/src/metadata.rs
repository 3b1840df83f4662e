//! A cluster's brokers, topics and partitions.

use klamm::Admin;
use klamm::admin::{PartitionDescription, TopicDescription};

use crate::error::code_of;
use crate::types::RDKafkaRespErr;

/// One broker.
#[derive(Debug)]
pub struct MetadataBroker {
    id: i32,
    address: klamm::BrokerAddress,
}

impl MetadataBroker {
    /// Its number in the cluster.
    pub fn id(&self) -> i32 {
        self.id
    }

    /// The host that it advertises.
    pub fn host(&self) -> &str {
        self.address.host()
    }

    /// The port that it advertises.
    pub fn port(&self) -> i32 {
        self.address.port().into()
    }
}

/// One partition.
#[derive(Debug)]
pub struct MetadataPartition(PartitionDescription);

impl MetadataPartition {
    /// Its number.
    pub fn id(&self) -> i32 {
        self.0.partition
    }

    /// The broker that leads it, or -1.
    pub fn leader(&self) -> i32 {
        self.0.leader.unwrap_or(-1)
    }

    /// Says so if it has no leader.
    pub fn error(&self) -> Option<RDKafkaRespErr> {
        self.0.leader.is_none().then_some(RDKafkaRespErr::RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE)
    }

    /// The brokers that keep it.
    pub fn replicas(&self) -> &[i32] {
        &self.0.replicas
    }

    /// Those of them that are in sync.
    pub fn isr(&self) -> &[i32] {
        &self.0.in_sync_replicas
    }
}

/// One topic.
#[derive(Debug)]
pub struct MetadataTopic {
    name: String,
    partitions: Vec<MetadataPartition>,
    error: Option<RDKafkaRespErr>,
}

impl MetadataTopic {
    fn new((name, outcome): (String, klamm::Result<TopicDescription>)) -> Self {
        let error = outcome.as_ref().err().map(|error| RDKafkaRespErr::of(code_of(error)));
        let partitions = outcome.into_iter().flat_map(|it| it.partitions).map(MetadataPartition);
        Self { name, partitions: partitions.collect(), error }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its partitions, in order.
    pub fn partitions(&self) -> &[MetadataPartition] {
        &self.partitions
    }

    /// Why it could not be described, as when it does not exist.
    pub fn error(&self) -> Option<RDKafkaRespErr> {
        self.error
    }
}

/// What [`Client::fetch_metadata`](crate::client::Client::fetch_metadata) returns.
#[derive(Debug)]
pub struct Metadata {
    origin: String,
    brokers: Vec<MetadataBroker>,
    topics: Vec<MetadataTopic>,
}

impl Metadata {
    pub(crate) async fn fetch(
        admin: Admin,
        topic: Option<String>,
        origin: String,
    ) -> klamm::Result<Self> {
        let brokers = admin.describe_cluster().await?.brokers.into_iter();
        let brokers = brokers.map(|it| MetadataBroker { id: it.id, address: it.address }).collect();
        let names = match topic {
            Some(topic) => vec![topic],
            None => admin.list_topics().await?,
        };
        let topics =
            admin.describe_topics(names).await.into_iter().map(MetadataTopic::new).collect();
        Ok(Self { origin, brokers, topics })
    }

    /// Always -1, as for an answer through a bootstrap address: klamm does not tell who gave it.
    pub fn orig_broker_id(&self) -> i32 {
        -1
    }

    /// The client's `bootstrap.servers`.
    pub fn orig_broker_name(&self) -> &str {
        &self.origin
    }

    /// The brokers that are running.
    pub fn brokers(&self) -> &[MetadataBroker] {
        &self.brokers
    }

    /// The topic that was asked for, or all.
    pub fn topics(&self) -> &[MetadataTopic] {
        &self.topics
    }
}
