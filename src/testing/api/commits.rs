//! A group's committed offsets.

use super::{Call, Serve};
use crate::admin::AclOperation::{Describe, Read, Write};
use crate::error::ErrorCode;
use crate::testing::group::{Commit, CommitKind, Commits, Committer};
use crate::testing::refusal::code_of;
use crate::testing::state::State;
use crate::testing::transactions::{Admission, Participant};
use crate::types::TopicId;
use crate::wire::messages::*;

/// The broker's `offset.metadata.max.bytes`.
const MAX_METADATA: usize = 4096;

impl Serve for OffsetCommitRequest {
    async fn serve(self, call: &Call<'_>) -> OffsetCommitResponse {
        const FIRST_EPOCH_VERSION: i16 = 9;
        let sender = Committer {
            member_id: &self.member_id,
            instance_id: self.group_instance_id.as_deref(),
            epoch: self.generation_id_or_member_epoch,
            kind: if call.version < FIRST_EPOCH_VERSION {
                CommitKind::Legacy
            } else {
                CommitKind::Plain
            },
        };
        let topics = call.server.change(|state, now| {
            let topics = self.topics.into_iter().map(|topic| {
                let partitions = topic.partitions.into_iter().map(|it| {
                    let commit = Commit {
                        offset: it.committed_offset,
                        leader_epoch: it.committed_leader_epoch,
                        metadata: it.committed_metadata.unwrap_or_default(),
                        time: now,
                    };
                    let place = (topic.name.as_str(), topic.topic_id, it.partition_index);
                    let outcome = store(state, call, &self.group_id, &sender, place, commit);
                    OffsetCommitResponsePartition {
                        partition_index: place.2,
                        error_code: code_of(outcome),
                    }
                });
                let partitions = partitions.collect();
                OffsetCommitResponseTopic { name: topic.name, topic_id: topic.topic_id, partitions }
            });
            topics.collect()
        });
        OffsetCommitResponse { topics, ..Default::default() }
    }
}

impl Serve for TxnOffsetCommitRequest {
    async fn serve(self, call: &Call<'_>) -> TxnOffsetCommitResponse {
        const FIRST_ENLISTING_VERSION: i16 = 5;
        let (group, producer_id) = (&self.group_id, self.producer_id);
        let sender = Committer {
            member_id: &self.member_id,
            instance_id: self.group_instance_id.as_deref(),
            epoch: self.generation_id_or_member_epoch,
            kind: CommitKind::Transactional { producer_id },
        };
        let topics = call.server.change(|state, now| {
            let allowed = call.permissions.transactional_id(Write, &self.transactional_id);
            let allowed = call.fault.and(allowed).and(call.permissions.group(Read, group));
            let admitted = allowed.and_then(|()| {
                call.group(state, Read, group, now)?;
                let (id, identity) = (&self.transactional_id, (producer_id, self.producer_epoch));
                let admission = Admission::of(call.version, FIRST_ENLISTING_VERSION);
                state.admit_write(id, identity, Participant::Group(group.clone()), admission, now)
            });
            let topics = self.topics.into_iter().map(|topic| {
                let partitions = topic.partitions.into_iter().map(|it| {
                    let commit = Commit {
                        offset: it.committed_offset,
                        leader_epoch: it.committed_leader_epoch,
                        metadata: it.committed_metadata.unwrap_or_default(),
                        time: now,
                    };
                    let place = (topic.name.as_str(), TopicId::UNKNOWN, it.partition_index);
                    let outcome = allowed
                        .and(call.check_topic(Read, &topic.name))
                        .and(admitted)
                        .and_then(|()| store(state, call, group, &sender, place, commit));
                    TxnOffsetCommitResponsePartition {
                        partition_index: place.2,
                        error_code: code_of(outcome),
                    }
                });
                TxnOffsetCommitResponseTopic { partitions: partitions.collect(), name: topic.name }
            });
            topics.collect()
        });
        TxnOffsetCommitResponse { topics, ..Default::default() }
    }
}

fn store(
    state: &mut State,
    call: &Call<'_>,
    group: &str,
    sender: &Committer<'_>,
    (topic, topic_id, index): (&str, TopicId, i32),
    commit: Commit,
) -> Result<(), ErrorCode> {
    call.fault?;
    call.permissions.group(Read, group)?;
    let topic = call.topic(&state.topics, Read, topic, topic_id)?;
    topic.partition(index)?;
    let (name, id) = (topic.name.clone(), topic.id);
    let group = call.group(state, Read, group, commit.time)?;
    group.admit_commit(sender, (id, index), commit.time)?;
    if commit.metadata.len() > MAX_METADATA {
        return Err(ErrorCode::OFFSET_METADATA_TOO_LARGE);
    }
    group.commits.insert(name, index, commit, sender.producer_id());
    Ok(())
}

impl Serve for OffsetFetchRequest {
    async fn serve(self, call: &Call<'_>) -> OffsetFetchResponse {
        const FIRST_BATCHED_VERSION: i16 = 8;
        // As in Kafka, these concern partitions, and other errors the whole group.
        let (call, partition_fault) = match call.fault {
            Err(
                code @ (ErrorCode::UNSTABLE_OFFSET_COMMIT
                | ErrorCode::TOPIC_AUTHORIZATION_FAILED
                | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
            ) => (&Call { fault: Ok(()), ..call.clone() }, Some(code)),
            _ => (call, None),
        };
        let fetch = |wanted: OffsetFetchRequestGroup| {
            let found = call.server.change(|state, now| {
                let group = call.group(state, Describe, &wanted.group_id, now)?;
                group.admit_offset_fetch(wanted.member_id.as_deref(), wanted.member_epoch)?;
                let commits = &group.commits;
                Ok(list(commits, call, wanted.topics, self.require_stable, partition_fault))
            });
            let error_code = code_of(found.as_ref().map_err(|code| *code));
            let topics = found.unwrap_or_default();
            OffsetFetchResponseGroup { group_id: wanted.group_id, topics, error_code }
        };
        if call.version >= FIRST_BATCHED_VERSION {
            let groups = self.groups.into_iter().map(fetch).collect();
            return OffsetFetchResponse { groups, ..Default::default() };
        }
        let Self { group_id, topics, .. } = self;
        let OffsetFetchResponseGroup { topics, error_code, .. } =
            fetch(OffsetFetchRequestGroup { group_id, topics, ..Default::default() });
        OffsetFetchResponse { topics, error_code, ..Default::default() }
    }
}

/// The offsets of the `wanted` partitions, or of all that have one and that the client may see.
fn list(
    commits: &Commits,
    call: &Call<'_>,
    wanted: Option<Vec<OffsetFetchRequestTopic>>,
    require_stable: bool,
    fault: Option<ErrorCode>,
) -> Vec<OffsetFetchResponseTopic> {
    let wanted = wanted.unwrap_or_else(|| {
        let visible = commits.partitions().filter(|(name, _)| call.permissions.may_describe(name));
        let all = visible.map(|(name, partition_indexes)| OffsetFetchRequestTopic {
            name: name.clone(),
            partition_indexes,
        });
        all.collect()
    });
    let describe = |topic: &str, partition_index| {
        let is_unstable = require_stable && commits.is_pending(topic, partition_index);
        let denial = call.check_topic(Describe, topic).err();
        let refusal = fault.or(denial).or(is_unstable.then_some(ErrorCode::UNSTABLE_OFFSET_COMMIT));
        let commit = commits.get(topic, partition_index).filter(|_| refusal.is_none());
        OffsetFetchResponsePartition {
            partition_index,
            committed_offset: commit.map_or(-1, |commit| commit.offset),
            committed_leader_epoch: commit.map_or(-1, |commit| commit.leader_epoch),
            metadata: Some(commit.map(|commit| commit.metadata.clone()).unwrap_or_default()),
            error_code: refusal.unwrap_or(ErrorCode::NONE),
        }
    };
    let topics = wanted.into_iter().map(|topic| OffsetFetchResponseTopic {
        partitions: topic.partition_indexes.iter().map(|it| describe(&topic.name, *it)).collect(),
        name: topic.name,
    });
    topics.collect()
}
