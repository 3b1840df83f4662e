//! The requests about offsets that both consumers and admin calls make, with results by partition.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::config::IsolationLevel;
use crate::error::{Error, ErrorCode, Result};
use crate::net::{Failure, Limits, SharedConnection};
use crate::types::{TopicId, TopicPartition, by_topic};
use crate::wire::Request;
use crate::wire::messages::*;

/// ListOffsets' timestamp for the end of a log.
pub(crate) const LATEST: i64 = -1;
/// ListOffsets' timestamp for the start of a log.
pub(crate) const EARLIEST: i64 = -2;
/// For a leader epoch that is not known.
pub(crate) const NO_EPOCH: i32 = -1;
const NOT_A_REPLICA: i32 = -1;

/// Where a request goes.
pub(crate) trait Endpoint: Send {
    fn request<R: Request>(
        &mut self,
        request: &R,
        max_version: i16,
    ) -> impl Future<Output = Result<R::Response, Failure>> + Send;

    /// Learns from an error in a response, and adds to it who gave it.
    fn handle_error(&mut self, error: Error) -> Error {
        error
    }

    fn check(&mut self, code: ErrorCode) -> Result<()> {
        code.check().map_err(|error| self.handle_error(error))
    }
}

/// One broker, with `request.timeout.ms`.
pub(crate) struct Direct(pub(crate) SharedConnection, pub(crate) Duration);

impl Endpoint for Direct {
    async fn request<R: Request>(
        &mut self,
        request: &R,
        max_version: i16,
    ) -> Result<R::Response, Failure> {
        self.0.call(request, Limits { max_version, ..self.1.into() }).await
    }

    fn handle_error(&mut self, error: Error) -> Error {
        error.context(self.0.peer())
    }
}

/// What a response says of each partition.
pub(crate) struct ByPartition<T>(pub(crate) BTreeMap<TopicPartition, Result<T>>);

impl<T> ByPartition<T> {
    pub(crate) fn get(&self, partition: &TopicPartition) -> Result<&T> {
        self.0.get(partition).ok_or_else(Error::left_out)?.as_ref().map_err(Error::clone)
    }

    fn add(&mut self, topic: &str, index: i32, result: Result<T>) {
        self.0.insert(TopicPartition::new(topic, index), result);
    }
}

impl<T> Default for ByPartition<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

/// What a partition's leader is asked about its log. Queries must be sorted by partition.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LogQuery<T> {
    pub(crate) partition: TopicPartition,
    pub(crate) leader_epoch: i32,
    pub(crate) target: T,
}

/// The first offset from each timestamp on, or `None` if there is no such record.
pub(crate) async fn list_offsets(
    leader: &mut impl Endpoint,
    isolation: IsolationLevel,
    queries: &[LogQuery<i64>],
) -> Result<ByPartition<Option<i64>>> {
    let partitions = queries.iter().map(|query| {
        let partition = ListOffsetsPartition {
            partition_index: query.partition.partition(),
            current_leader_epoch: query.leader_epoch,
            timestamp: query.target,
        };
        (&query.partition, partition)
    });
    let request = ListOffsetsRequest {
        replica_id: NOT_A_REPLICA,
        isolation_level: (isolation == IsolationLevel::ReadCommitted).into(),
        topics: by_topic(partitions)
            .map(|(name, partitions)| ListOffsetsTopic { name: name.into(), partitions })
            .collect(),
    };
    let mut found = ByPartition::default();
    for topic in leader.request(&request, i16::MAX).await?.topics {
        for it in topic.partitions {
            let offset = leader.check(it.error_code).map(|()| known(it.offset));
            found.add(&topic.name, it.partition_index, offset);
        }
    }
    Ok(found)
}

/// Where each epoch ends in the leader's log, or `None` if it cannot say (KIP-320).
pub(crate) async fn offsets_for_leader_epochs(
    leader: &mut impl Endpoint,
    queries: &[LogQuery<i32>],
) -> Result<ByPartition<Option<i64>>> {
    let partitions = queries.iter().map(|query| {
        let partition = OffsetForLeaderPartition {
            partition: query.partition.partition(),
            current_leader_epoch: query.leader_epoch,
            leader_epoch: query.target,
        };
        (&query.partition, partition)
    });
    let topics = by_topic(partitions)
        .map(|(topic, partitions)| OffsetForLeaderTopic { topic: topic.into(), partitions });
    let request =
        OffsetForLeaderEpochRequest { replica_id: NOT_A_REPLICA, topics: topics.collect() };
    let mut found = ByPartition::default();
    for topic in leader.request(&request, i16::MAX).await?.topics {
        for it in topic.partitions {
            let end = leader.check(it.error_code).map(|()| known(it.end_offset));
            found.add(&topic.topic, it.partition, end);
        }
    }
    Ok(found)
}

fn known(offset: i64) -> Option<i64> {
    (offset >= 0).then_some(offset)
}

/// One partition's commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CommittedOffset {
    /// The next offset to read.
    pub(crate) next: i64,
    /// The leader epoch of the record before it, or [`NO_EPOCH`].
    pub(crate) epoch: i32,
    pub(crate) metadata: String,
}

/// A group's commits in `partitions`, which must be sorted, or in all where it has one. With
/// `require_stable`, a commit that an open transaction is about to replace is an error.
pub(crate) async fn fetch_offsets(
    coordinator: &mut impl Endpoint,
    group_id: &str,
    partitions: Option<&[TopicPartition]>,
    require_stable: bool,
) -> Result<ByPartition<Option<CommittedOffset>>> {
    let topics = partitions.map(|partitions| {
        let topics = by_topic(partitions.iter().map(|name| (name, name.partition())));
        let topics = topics.map(|(name, partition_indexes)| OffsetFetchRequestTopic {
            name: name.into(),
            partition_indexes,
        });
        topics.collect::<Vec<_>>()
    });
    // Version 8 moved the fields into a list of groups.
    let group = OffsetFetchRequestGroup {
        group_id: group_id.into(),
        topics: topics.clone(),
        ..Default::default()
    };
    let request = OffsetFetchRequest {
        group_id: group_id.into(),
        topics,
        groups: vec![group],
        require_stable,
    };
    let mut response = coordinator.request(&request, i16::MAX).await?;
    let (code, topics) = match response.groups.pop() {
        Some(group) => (group.error_code, group.topics),
        None => (response.error_code, response.topics),
    };
    // Kafka says of each partition that it has no commit, where other brokers say this.
    if code == ErrorCode::GROUP_ID_NOT_FOUND {
        let asked = partitions.unwrap_or_default().iter();
        return Ok(ByPartition(asked.map(|name| (name.clone(), Ok(None))).collect()));
    }
    coordinator.check(code)?;
    let mut found = ByPartition::default();
    for topic in topics {
        for it in topic.partitions {
            let (epoch, metadata) = (it.committed_leader_epoch, it.metadata.unwrap_or_default());
            let commit =
                known(it.committed_offset).map(|next| CommittedOffset { next, epoch, metadata });
            found.add(
                &topic.name,
                it.partition_index,
                coordinator.check(it.error_code).map(|()| commit),
            );
        }
    }
    Ok(found)
}

/// Who commits. The coordinator refuses a member whose partitions may have passed to another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct GroupMetadata {
    pub(crate) group_id: String,
    /// The generation or the member epoch, or -1 outside the group.
    pub(crate) generation: i32,
    pub(crate) member_id: String,
    pub(crate) instance_id: Option<String>,
}

impl GroupMetadata {
    /// For one that is no member, which a group accepts only while it has none.
    pub(crate) fn outsider(group_id: &str) -> Self {
        Self {
            group_id: group_id.into(),
            generation: -1,
            member_id: String::new(),
            instance_id: None,
        }
    }

    /// What names a member in pushed metrics.
    pub(crate) fn labels(&self) -> Vec<(&'static str, String)> {
        let labels = [
            ("group_id", self.group_id.clone()),
            ("group_member_id", self.member_id.clone()),
            ("group_instance_id", self.instance_id.clone().unwrap_or_default()),
        ];
        labels.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }
}

/// What to commit in one partition.
#[derive(Clone, Debug)]
pub(crate) struct PartitionCommit {
    pub(crate) partition: TopicPartition,
    /// With it, a commit for a deleted topic cannot land on a new one of that name.
    pub(crate) topic_id: TopicId,
    pub(crate) offset: CommittedOffset,
}

/// `commits` must be sorted by partition.
pub(crate) async fn commit_offsets(
    coordinator: &mut impl Endpoint,
    group: &GroupMetadata,
    commits: &[PartitionCommit],
) -> Result<ByPartition<()>, Failure> {
    let partitions = commits.iter().map(|PartitionCommit { partition, topic_id, offset }| {
        let entry = OffsetCommitRequestPartition {
            partition_index: partition.partition(),
            committed_offset: offset.next,
            committed_leader_epoch: offset.epoch,
            committed_metadata: Some(offset.metadata.clone()),
        };
        (partition, (*topic_id, entry))
    });
    let topics = by_topic(partitions).map(|(name, entries)| OffsetCommitRequestTopic {
        name: name.into(),
        topic_id: entries[0].0,
        partitions: entries.into_iter().map(|(_, entry)| entry).collect(),
    });
    let request = OffsetCommitRequest {
        group_id: group.group_id.clone(),
        generation_id_or_member_epoch: group.generation,
        member_id: group.member_id.clone(),
        group_instance_id: group.instance_id.clone(),
        topics: topics.collect(),
        ..Default::default()
    };
    let has_ids = commits.iter().all(|commit| commit.topic_id.is_known());
    let max_version = if has_ids { i16::MAX } else { OffsetCommitRequest::LAST_WITH_NAMES };
    let response = coordinator.request(&request, max_version).await?;
    // A response gives either names or ids, and leaves the other empty.
    let names: BTreeMap<_, _> = request.topics.iter().map(|it| (it.topic_id, &it.name)).collect();
    let mut results = ByPartition::default();
    for topic in &response.topics {
        let by_id = names.get(&topic.topic_id).filter(|_| topic.name.is_empty());
        for it in &topic.partitions {
            let name = by_id.copied().unwrap_or(&topic.name);
            results.add(name, it.partition_index, coordinator.check(it.error_code));
        }
    }
    Ok(results)
}
