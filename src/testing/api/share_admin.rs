//! Describing share groups, and reading, moving and deleting their offsets.

use tokio::time::Instant;

use super::{Call, Serve};
use crate::admin::AclOperation::{self, Delete, Describe, Read};
use crate::error::ErrorCode;
use crate::testing::refusal::code_of;
use crate::testing::share::ShareGroup;
use crate::testing::state::State;
use crate::testing::storage::Topics;
use crate::types::TopicId;
use crate::wire::messages::*;

impl Serve for ShareGroupDescribeRequest {
    async fn serve(self, call: &Call<'_>) -> ShareGroupDescribeResponse {
        let describe = |group_id: String| {
            let found = call.server.change(|state, now| {
                call.group(state, Describe, &group_id, now)?;
                let group = state.groups[&group_id].workers()?.describe(&state.topics);
                let assigned = group.members.iter().flat_map(|it| &it.assignment.topic_partitions);
                call.check_describable(assigned.map(|it| &it.topic_name))?;
                Ok(group)
            });
            match found {
                Ok(group) => DescribedShareGroup { group_id, ..group },
                Err(error_code) => {
                    DescribedShareGroup { group_id, error_code, ..Default::default() }
                }
            }
        };
        let groups = self.group_ids.into_iter().map(describe).collect();
        ShareGroupDescribeResponse { groups, ..Default::default() }
    }
}

impl Serve for DescribeShareGroupOffsetsRequest {
    async fn serve(self, call: &Call<'_>) -> DescribeShareGroupOffsetsResponse {
        let describe = |query: ShareOffsetsQuery| {
            let found = call.server.change(|state, now| {
                call.group(state, Describe, &query.group_id, now)?.workers()?;
                Ok(offsets(state, call, &query, now))
            });
            let (group_id, error_code) = (query.group_id, found.as_ref().err().copied());
            ShareOffsetsGroup {
                group_id,
                topics: found.unwrap_or_default(),
                error_code: error_code.unwrap_or(ErrorCode::NONE),
                error_message: None,
            }
        };
        let groups = self.groups.into_iter().map(describe).collect();
        DescribeShareGroupOffsetsResponse { groups, ..Default::default() }
    }
}

/// Those that the query names, of the partitions in which the group has a place.
fn offsets(
    state: &mut State,
    call: &Call<'_>,
    query: &ShareOffsetsQuery,
    now: Instant,
) -> Vec<ShareOffsetsTopic> {
    let group = state.share_groups.entry(query.group_id.clone()).or_default();
    let is_wanted = |name: &str, index: i32| {
        let names =
            |it: &ShareOffsetsQueryTopic| it.topic_name == name && it.partitions.contains(&index);
        query.topics.as_ref().is_none_or(|topics| topics.iter().any(names))
    };
    let visible = state.topics.iter().filter(|it| call.permissions.may_describe(&it.name));
    let topics = visible.map(|topic| {
        let partitions = (0..).zip(&topic.partitions).filter_map(|(index, partition)| {
            let id = (topic.id, index);
            (group.has_place(id) && is_wanted(&topic.name, index)).then(|| {
                if let Err(error_code) = call.check_topic(Describe, &topic.name) {
                    let partition_index = index;
                    return ShareOffsetsPartition {
                        partition_index,
                        error_code,
                        ..Default::default()
                    };
                }
                let queue = group.queue(id, partition, &state.settings, now);
                ShareOffsetsPartition {
                    partition_index: index,
                    start_offset: queue.start(),
                    leader_epoch: partition.epoch,
                    lag: queue.lag(partition),
                    ..Default::default()
                }
            })
        });
        let (topic_name, topic_id) = (topic.name.clone(), topic.id);
        ShareOffsetsTopic { topic_name, topic_id, partitions: partitions.collect() }
    });
    topics.filter(|topic| !topic.partitions.is_empty()).collect()
}

/// Changes a share group that has no members.
fn change<T>(
    call: &Call<'_>,
    operation: AclOperation,
    id: String,
    change: impl FnOnce(&mut ShareGroup, &Topics) -> T,
) -> Result<T, ErrorCode> {
    call.server.change(|state, now| {
        match call.group(state, operation, &id, now)?.workers()?.is_empty() {
            true => Ok(change(state.share_groups.entry(id).or_default(), &state.topics)),
            false => Err(ErrorCode::NON_EMPTY_GROUP),
        }
    })
}

impl Serve for AlterShareGroupOffsetsRequest {
    async fn serve(self, call: &Call<'_>) -> AlterShareGroupOffsetsResponse {
        let responses = change(call, Read, self.group_id, |group, topics| {
            let alter = |AlterShareOffsetsTopic { topic_name, partitions }| {
                let topic = call.topic(topics, Read, &topic_name, TopicId::UNKNOWN);
                let partitions = partitions.iter().map(|it| {
                    let moved = topic.and_then(|topic| {
                        topic.partition(it.partition_index)?;
                        group.move_to((topic.id, it.partition_index), it.start_offset);
                        Ok(())
                    });
                    AlterShareOffsetsPartitionResult {
                        partition_index: it.partition_index,
                        error_code: code_of(moved),
                        error_message: None,
                    }
                });
                let topic_id = topic.map_or(TopicId::UNKNOWN, |it| it.id);
                AlterShareOffsetsTopicResult {
                    topic_name,
                    topic_id,
                    partitions: partitions.collect(),
                }
            };
            self.topics.into_iter().map(alter).collect()
        });
        match responses {
            Ok(responses) => AlterShareGroupOffsetsResponse { responses, ..Default::default() },
            Err(error_code) => AlterShareGroupOffsetsResponse { error_code, ..Default::default() },
        }
    }
}

impl Serve for DeleteShareGroupOffsetsRequest {
    async fn serve(self, call: &Call<'_>) -> DeleteShareGroupOffsetsResponse {
        let responses = change(call, Delete, self.group_id, |group, topics| {
            let delete = |DeleteShareOffsetsTopic { topic_name }| {
                let id =
                    call.topic(topics, Read, &topic_name, TopicId::UNKNOWN).map(|topic| topic.id);
                DeleteShareOffsetsTopicResult {
                    topic_name,
                    topic_id: id.unwrap_or(TopicId::UNKNOWN),
                    error_code: code_of(id.map(|id| group.forget(id))),
                    error_message: None,
                }
            };
            self.topics.into_iter().map(delete).collect()
        });
        match responses {
            Ok(responses) => DeleteShareGroupOffsetsResponse { responses, ..Default::default() },
            Err(error_code) => DeleteShareGroupOffsetsResponse { error_code, ..Default::default() },
        }
    }
}
