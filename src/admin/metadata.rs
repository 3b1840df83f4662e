//! Describing the cluster and its topics.

use super::dispatch::{Answers, aim};
use super::routing::{Access, Peer, Place, Target};
use super::{Admin, Outcomes, owned};
use crate::cluster::Broker;
use crate::engine::with_retries;
use crate::error::{Error, ErrorCode, Result};
use crate::types::{BrokerAddress, NodeId, TopicPartition};
use crate::wire::messages::{
    MetadataRequest, MetadataRequestTopic, MetadataResponse, MetadataResponseTopic,
};

/// A cluster, as one of its brokers sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterDescription {
    /// The cluster's id. Some services that imitate Kafka have none.
    pub id: Option<String>,
    /// The broker that takes requests for the controller. Under KRaft that is any one of them.
    pub controller: Option<i32>,
    /// The brokers that are running, sorted by id.
    pub brokers: Vec<BrokerDescription>,
}

/// One broker of a [`ClusterDescription`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BrokerDescription {
    /// Its number in the cluster.
    pub id: i32,
    /// Where it can be reached, on the listener that this client uses.
    pub address: BrokerAddress,
    /// Its `broker.rack`.
    pub rack: Option<String>,
}

/// Where a topic is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicDescription {
    /// Whether it is one of Kafka's own, such as `__consumer_offsets`.
    pub is_internal: bool,
    /// Its partitions, in order.
    pub partitions: Vec<PartitionDescription>,
}

/// One partition of a [`TopicDescription`]. Brokers are given by their ids.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionDescription {
    /// The partition's number.
    pub partition: i32,
    /// The broker that leads it, or `None` while it is offline.
    pub leader: Option<i32>,
    /// The brokers that keep it, with the preferred leader first.
    pub replicas: Vec<i32>,
    /// The replicas that are up to date.
    pub in_sync_replicas: Vec<i32>,
    /// The replicas whose broker or disk is down.
    pub offline_replicas: Vec<i32>,
}

impl Admin {
    /// The cluster's id and its brokers.
    ///
    /// # Errors
    ///
    /// Only those of [any call](Admin).
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn describe_cluster(&self) -> Result<ClusterDescription> {
        let ask = || async { self.reader(Place::Anywhere).await?.metadata(Some(Vec::new())).await };
        Ok(with_retries(&self.settings, "describing the cluster", ask).await?.cluster)
    }

    /// The sorted names of all topics that this client may describe, with Kafka's own.
    ///
    /// # Errors
    ///
    /// Only those of [any call](Admin).
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn list_topics(&self) -> Result<Vec<String>> {
        let ask = || async { self.reader(Place::Anywhere).await?.metadata(None).await };
        Ok(with_retries(&self.settings, "listing topics", ask).await?.topics.into_keys().collect())
    }

    /// The partitions of topics, with their leaders and replicas. This never creates a topic.
    ///
    /// # Errors
    ///
    /// For each topic: [`ErrorKind::UnknownTopic`](crate::ErrorKind) if several answers say that
    /// it does not exist.
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn describe_topics(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Outcomes<String, TopicDescription> {
        let items = aim(owned(names), |name: &String| Target::Any.for_topic(name));
        let ask = |peer: Peer, names| async move { Ok(peer.metadata(Some(names)).await?.topics) };
        self.dispatch(Access::Read, "describing topic", items, ask).await
    }
}

/// One broker's answer, as it is. The client's snapshot is slow to believe that things are gone.
pub(super) struct Metadata {
    pub(super) cluster: ClusterDescription,
    pub(super) topics: Answers<String, TopicDescription>,
}

impl Metadata {
    pub(super) fn empty() -> Self {
        let cluster = ClusterDescription { id: None, controller: None, brokers: Vec::new() };
        Self { cluster, topics: Answers::new() }
    }
}

impl Peer {
    /// Asks about these topics, or about all.
    pub(super) async fn metadata(&self, topics: Option<Vec<String>>) -> Result<Metadata> {
        let by_name = |name| MetadataRequestTopic { name: Some(name), ..Default::default() };
        let request = MetadataRequest {
            topics: topics.map(|names| names.into_iter().map(by_name).collect()),
            allow_auto_topic_creation: false,
            ..Default::default()
        };
        Metadata::from_wire(self.read(&request).await?).map_err(Error::retriable)
    }
}

impl Metadata {
    fn from_wire(response: MetadataResponse) -> Result<Self> {
        response.error_code.check()?;
        let brokers = response.brokers.into_iter().filter_map(|it| {
            let Broker { id, address } = Broker::from_wire(it.node_id, &it.host, it.port)?;
            Some(BrokerDescription { id, address, rack: it.rack })
        });
        let mut brokers: Vec<_> = brokers.collect();
        brokers.sort_by_key(|broker| broker.id);
        if brokers.is_empty() {
            return Err(Error::broker(ErrorCode::BROKER_NOT_AVAILABLE, Some("none is listed")));
        }
        let controller = Some(response.controller_id).filter(|id| *id >= 0);
        let topics = response.topics.into_iter();
        Ok(Self {
            cluster: ClusterDescription { id: response.cluster_id, controller, brokers },
            topics: topics.filter_map(|mut it| Some((it.name.take()?, describe(it)))).collect(),
        })
    }

    pub(super) fn broker(&self, node: NodeId) -> Result<Broker> {
        let found = self.cluster.brokers.iter().find(|broker| broker.id == node);
        found.map(|it| Broker { id: node, address: it.address.clone() }).ok_or_else(|| {
            let explanation = format!("the cluster has no running broker {node}");
            Error::broker(ErrorCode::BROKER_NOT_AVAILABLE, Some(&explanation))
        })
    }

    pub(super) fn topic(&self, name: &str) -> Result<&TopicDescription> {
        self.topics
            .get(name)
            .ok_or_else(|| Error::left_out().not_retriable())?
            .as_ref()
            .map_err(Error::clone)
    }

    pub(super) fn partition(&self, partition: &TopicPartition) -> Result<&PartitionDescription> {
        let partitions = &self.topic(partition.topic())?.partitions;
        let Ok(index) = partitions.binary_search_by_key(&partition.partition(), |it| it.partition)
        else {
            let explanation = format!("the topic has {} partitions", partitions.len());
            return Err(Error::broker(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, Some(&explanation)));
        };
        Ok(&partitions[index])
    }

    pub(super) fn leader(&self, partition: &TopicPartition) -> Result<Broker> {
        let leader = self.partition(partition)?.leader.and_then(|node| self.broker(node).ok());
        leader.ok_or_else(|| Error::broker(ErrorCode::LEADER_NOT_AVAILABLE, None))
    }
}

fn describe(topic: MetadataResponseTopic) -> Result<TopicDescription> {
    topic.error_code.check()?;
    let partitions = topic.partitions.into_iter().map(|it| PartitionDescription {
        partition: it.partition_index,
        leader: Some(it.leader_id).filter(|id| *id >= 0),
        replicas: it.replica_nodes,
        in_sync_replicas: it.isr_nodes,
        offline_replicas: it.offline_replicas,
    });
    let mut partitions: Vec<_> = partitions.collect();
    partitions.sort_by_key(|it| it.partition);
    Ok(TopicDescription { is_internal: topic.is_internal, partitions })
}
