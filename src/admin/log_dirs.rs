//! Describing a broker's log directories, and moving replicas between them.

use std::collections::BTreeMap;

use super::dispatch::{Answers, Item, aim};
use super::routing::{Access, Peer, Target};
use super::{Admin, Outcomes};
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::types::{NodeId, TopicPartition, by_topic};
use crate::wire::messages::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic, AlterReplicaLogDirsRequest,
    DescribeLogDirsRequest, DescribeLogDirsResult,
};

/// One of a broker's `log.dirs`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogDirDescription {
    /// Whether the broker cannot use it, as after a disk's failure. It then lists no replicas.
    pub is_offline: bool,
    /// The size of its file system. Known from Kafka 3.3 on.
    pub total_bytes: Option<u64>,
    /// How much of that is free. Known from Kafka 3.3 on.
    pub usable_bytes: Option<u64>,
    /// The replicas in it.
    pub replicas: BTreeMap<TopicPartition, ReplicaDescription>,
}

/// One replica in a [`LogDirDescription`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplicaDescription {
    /// The size of its log segments.
    pub size_bytes: u64,
    /// By how many offsets it is behind the high watermark, or a future replica behind its source.
    pub offset_lag: i64,
    /// Whether it is a copy that [`Admin::move_replicas`] is still filling.
    pub is_future: bool,
}

impl LogDirDescription {
    fn from_wire(dir: DescribeLogDirsResult) -> (String, Self) {
        let mut replicas = BTreeMap::new();
        for topic in dir.topics {
            for it in topic.partitions {
                let replica = ReplicaDescription {
                    size_bytes: it.partition_size.try_into().unwrap_or(0),
                    offset_lag: it.offset_lag,
                    is_future: it.is_future_key,
                };
                replicas.insert(TopicPartition::new(&topic.name, it.partition_index), replica);
            }
        }
        let description = Self {
            is_offline: dir.error_code != ErrorCode::NONE,
            total_bytes: dir.total_bytes.try_into().ok(),
            usable_bytes: dir.usable_bytes.try_into().ok(),
            replicas,
        };
        (dir.log_dir, description)
    }
}

impl Item for NodeId {}

impl Admin {
    /// The log directories of each broker, by their paths.
    ///
    /// # Errors
    ///
    /// For each broker: [`ErrorCode::BROKER_NOT_AVAILABLE`] if it is not running.
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn describe_log_dirs(
        &self,
        brokers: impl IntoIterator<Item = i32>,
    ) -> Outcomes<i32, BTreeMap<String, LogDirDescription>> {
        let ask = |peer: Peer, brokers: Vec<NodeId>| async move {
            Ok(brokers.into_iter().zip([Ok(describe(&peer).await?)]).collect())
        };
        let items = aim(brokers, |broker: &NodeId| Ok(Target::Broker(*broker)));
        self.dispatch(Access::Read, "describing the log directories of broker", items, ask).await
    }

    /// Begins to move each of a broker's replicas to another of its log directories, given by its
    /// absolute path. [`describe_log_dirs`](Self::describe_log_dirs) shows a
    /// [future](ReplicaDescription::is_future) replica there until the move ends. To cancel it,
    /// name the directory that the replica is in.
    ///
    /// # Errors
    ///
    /// For each partition: [`ErrorCode::LOG_DIR_NOT_FOUND`], [`ErrorCode::KAFKA_STORAGE_ERROR`] if
    /// a directory is offline, or [`ErrorKind::UnknownTopic`] if the broker does not keep the
    /// partition. It then notes the directory, and uses it if it is given the partition later.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, each replica may or may not move.
    pub async fn move_replicas(
        &self,
        broker: i32,
        moves: impl IntoIterator<Item = (TopicPartition, impl Into<String>)>,
    ) -> Outcomes<TopicPartition> {
        let paths: &BTreeMap<_, String> =
            &moves.into_iter().map(|(partition, path)| (partition, path.into())).collect();
        let items =
            aim(paths.keys(), |it: &TopicPartition| Target::Broker(broker).for_topic(it.topic()));
        let ask = |peer, partitions| relocate(peer, partitions, paths);
        self.dispatch(Access::Change, "moving the replica of", items, ask).await
    }
}

async fn describe(peer: &Peer) -> Result<BTreeMap<String, LogDirDescription>> {
    let response = peer.read(&DescribeLogDirsRequest { topics: None }).await?;
    response.error_code.check()?;
    // Every broker has a directory. Before Kafka 3.2, listing none is its only way to refuse.
    if response.results.is_empty() {
        return Err(Error::broker(ErrorCode::CLUSTER_AUTHORIZATION_FAILED, None));
    }
    Ok(response.results.into_iter().map(LogDirDescription::from_wire).collect())
}

async fn relocate(
    peer: Peer,
    partitions: Vec<TopicPartition>,
    paths: &BTreeMap<TopicPartition, String>,
) -> Result<Answers<TopicPartition>> {
    let mut by_path = BTreeMap::<&String, Vec<_>>::new();
    for partition in &partitions {
        by_path.entry(&paths[partition]).or_default().push((partition, partition.partition()));
    }
    let dirs = by_path.into_iter().map(|(path, partitions)| AlterReplicaLogDir {
        path: path.clone(),
        topics: by_topic(partitions)
            .map(|(name, partitions)| AlterReplicaLogDirTopic { name: name.into(), partitions })
            .collect(),
    });
    let request = AlterReplicaLogDirsRequest { dirs: dirs.collect() };
    let mut answers = Answers::new();
    for topic in peer.change(&request).await?.results {
        for it in topic.partitions {
            let partition = TopicPartition::new(&topic.topic_name, it.partition_index);
            answers.insert(partition, verdict(it.error_code));
        }
    }
    Ok(answers)
}

fn verdict(code: ErrorCode) -> Result<()> {
    code.check().map_err(|error| match code {
        // As an unknown topic, it is tried again only for as long as a broker may lag.
        ErrorCode::REPLICA_NOT_AVAILABLE => {
            error.with_kind(ErrorKind::UnknownTopic).hint("the broker does not keep this partition")
        }
        ErrorCode::KAFKA_STORAGE_ERROR => error.not_retriable().hint("a log directory is offline"),
        ErrorCode::LOG_DIR_NOT_FOUND => error.hint("give the absolute path of one of its log.dirs"),
        _ => error,
    })
}
