//! Each type of group has its own request, which denies that groups of the other types exist.

use bytes::Bytes;

use super::{GroupDescription, GroupState, GroupType, MemberDescription};
use crate::admin::dispatch::Answers;
use crate::admin::routing::Peer;
use crate::error::{Error, ErrorCode, Result};
use crate::group::assignor::decode_assignment;
use crate::types::TopicPartition;
use crate::wire::Request;
use crate::wire::messages::*;

type Found = Answers<String, GroupDescription>;

pub(super) async fn of_any_type(peer: Peer, mut missing: Vec<String>) -> Result<Found> {
    let mut found = Found::new();
    search::<DescribeGroupsRequest>(&peer, &mut missing, &mut found).await?;
    search::<ConsumerGroupDescribeRequest>(&peer, &mut missing, &mut found).await?;
    search::<ShareGroupDescribeRequest>(&peer, &mut missing, &mut found).await?;
    search::<StreamsGroupDescribeRequest>(&peer, &mut missing, &mut found).await?;
    let not_found = || Err(Error::broker(ErrorCode::GROUP_ID_NOT_FOUND, None));
    found.extend(missing.into_iter().map(|id| (id, not_found())));
    Ok(found)
}

pub(super) async fn is_share_group(peer: &Peer, group: &str) -> Result<bool> {
    let mut found = Found::new();
    search::<ShareGroupDescribeRequest>(peer, &mut vec![group.into()], &mut found).await?;
    match found.remove(group) {
        // Only a group that was found has topics to deny.
        Some(Err(error)) if error.code() != Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED) => {
            Err(error)
        }
        answer => Ok(answer.is_some()),
    }
}

/// Moves the groups of one type from `missing` to `found`.
async fn search<R: Describe>(
    peer: &Peer,
    missing: &mut Vec<String>,
    found: &mut Found,
) -> Result<()> {
    if missing.is_empty() || !peer.offers::<R>() {
        return Ok(());
    }
    for Described { id, code, message, mut group } in R::groups(peer.read(&R::of(missing)).await?) {
        let is_absent = match code {
            ErrorCode::NONE => group.state == GroupState::Dead,
            // A broker offers the request even if the cluster has the type turned off.
            _ => matches!(code, ErrorCode::GROUP_ID_NOT_FOUND | ErrorCode::UNSUPPORTED_VERSION),
        };
        if !is_absent {
            group.members.sort_by(|a, b| a.id.cmp(&b.id));
            group.members.iter_mut().for_each(|member| member.assignment.sort());
            found.insert(id, code.check_with(message.as_deref()).map(|()| group));
        }
    }
    missing.retain(|id| !found.contains_key(id));
    Ok(())
}

struct Described {
    id: String,
    code: ErrorCode,
    message: Option<String>,
    group: GroupDescription,
}

trait Describe: Request {
    fn of(groups: &[String]) -> Self;
    fn groups(response: Self::Response) -> Vec<Described>;
}

fn description(
    group_type: GroupType,
    state: &str,
    assignor: String,
    members: impl Iterator<Item = MemberDescription>,
) -> GroupDescription {
    let assignor = Some(assignor).filter(|name| !name.is_empty());
    GroupDescription {
        group_type,
        state: GroupState::named(state),
        assignor,
        members: members.collect(),
    }
}

impl Describe for DescribeGroupsRequest {
    fn of(groups: &[String]) -> Self {
        Self { groups: groups.into(), ..Default::default() }
    }

    fn groups(response: DescribeGroupsResponse) -> Vec<Described> {
        let describe = |it: DescribedGroup| {
            let are_consumers = it.protocol_type == "consumer";
            let members = it.members.into_iter().map(|member| {
                // The bytes are whatever the group's leader wrote, and must not hide the rest.
                let assignment =
                    are_consumers.then(|| decode_assignment(&member.member_assignment));
                MemberDescription {
                    id: member.member_id,
                    group_instance_id: member.group_instance_id,
                    client_id: member.client_id,
                    client_host: member.client_host,
                    assignment: assignment.into_iter().flatten().flatten().collect(),
                    protocol_metadata: member.member_metadata,
                    protocol_assignment: member.member_assignment,
                }
            });
            let group = description(GroupType::Classic, &it.group_state, it.protocol_data, members);
            Described { id: it.group_id, code: it.error_code, message: None, group }
        };
        response.groups.into_iter().map(describe).collect()
    }
}

impl Describe for ConsumerGroupDescribeRequest {
    fn of(groups: &[String]) -> Self {
        Self { group_ids: groups.into(), ..Default::default() }
    }

    fn groups(response: ConsumerGroupDescribeResponse) -> Vec<Described> {
        let describe = |it: DescribedConsumerGroup| {
            let members = it.members.into_iter().map(|member| MemberDescription {
                id: member.member_id,
                group_instance_id: member.instance_id,
                client_id: member.client_id,
                client_host: member.client_host,
                assignment: flatten(&member.assignment),
                protocol_metadata: Bytes::new(),
                protocol_assignment: Bytes::new(),
            });
            let group =
                description(GroupType::Consumer, &it.group_state, it.assignor_name, members);
            Described { id: it.group_id, code: it.error_code, message: it.error_message, group }
        };
        response.groups.into_iter().map(describe).collect()
    }
}

impl Describe for ShareGroupDescribeRequest {
    fn of(groups: &[String]) -> Self {
        Self { group_ids: groups.into(), ..Default::default() }
    }

    fn groups(response: ShareGroupDescribeResponse) -> Vec<Described> {
        let describe = |it: DescribedShareGroup| {
            let members = it.members.into_iter().map(|member| MemberDescription {
                id: member.member_id,
                group_instance_id: None,
                client_id: member.client_id,
                client_host: member.client_host,
                assignment: flatten(&member.assignment),
                protocol_metadata: Bytes::new(),
                protocol_assignment: Bytes::new(),
            });
            let group = description(GroupType::Share, &it.group_state, it.assignor_name, members);
            Described { id: it.group_id, code: it.error_code, message: it.error_message, group }
        };
        response.groups.into_iter().map(describe).collect()
    }
}

impl Describe for StreamsGroupDescribeRequest {
    fn of(groups: &[String]) -> Self {
        Self { group_ids: groups.into(), ..Default::default() }
    }

    fn groups(response: StreamsGroupDescribeResponse) -> Vec<Described> {
        let describe = |it: DescribedStreamsGroup| {
            let topology = it.topology.and_then(|it| it.subtopologies).unwrap_or_default();
            let members = it.members.into_iter().map(|member| MemberDescription {
                id: member.member_id,
                group_instance_id: member.instance_id,
                client_id: member.client_id,
                client_host: member.client_host,
                assignment: inputs(&member.assignment.active_tasks, &topology),
                protocol_metadata: Bytes::new(),
                protocol_assignment: Bytes::new(),
            });
            let group = description(GroupType::Streams, &it.group_state, String::new(), members);
            Described { id: it.group_id, code: it.error_code, message: it.error_message, group }
        };
        response.groups.into_iter().map(describe).collect()
    }
}

fn flatten(assignment: &DescribedAssignment) -> Vec<TopicPartition> {
    let topics = assignment.topic_partitions.iter();
    topics.flat_map(|it| partitions_of(&it.topic_name, &it.partitions)).collect()
}

/// A task reads the partition with its number from each source of its subtopology.
fn inputs(tasks: &[StreamsTaskIds], topology: &[StreamsSubtopology]) -> Vec<TopicPartition> {
    let mut inputs = Vec::new();
    for tasks in tasks {
        if let Some(part) = topology.iter().find(|it| it.subtopology_id == tasks.subtopology_id) {
            let repartitioned = part.repartition_source_topics.iter().map(|topic| &topic.name);
            for topic in part.source_topics.iter().chain(repartitioned) {
                inputs.extend(partitions_of(topic, &tasks.partitions));
            }
        }
    }
    inputs
}

fn partitions_of(topic: &str, numbers: &[i32]) -> impl Iterator<Item = TopicPartition> {
    let topic = std::sync::Arc::<str>::from(topic);
    numbers.iter().map(move |number| TopicPartition::shared(topic.clone(), *number))
}
