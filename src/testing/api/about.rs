//! Which topics each request is about, for faults that are aimed at one.

use super::Call;
use crate::testing::state::State;
use crate::types::{NodeId, TopicId};
use crate::wire::messages::*;

/// The topic that a fault is aimed at, and what it takes to find it in a request.
pub(super) struct Subject<'a> {
    name: &'a str,
    /// `None` while the topic does not exist.
    id: Option<TopicId>,
    state: &'a State,
    broker: NodeId,
}

impl<'a> Subject<'a> {
    pub(super) fn new(name: &'a str, state: &'a State, call: &Call<'_>) -> Self {
        let id = state.topics.get(name).ok().map(|topic| topic.id);
        Self { name, id, state, broker: call.broker }
    }

    /// A request's version decides which of the two it gives.
    fn is(&self, name: &str, id: TopicId) -> bool {
        if id.is_known() { self.id == Some(id) } else { self.name == name }
    }

    fn is_resource(&self, resource_type: i8, name: &str) -> bool {
        const TOPIC: i8 = 2;
        resource_type == TOPIC && self.name == name
    }

    /// For a list that is null to ask about all topics.
    fn is_among<T>(&self, topics: &Option<Vec<T>>, is_it: impl Fn(&T) -> bool) -> bool {
        topics.as_ref().map_or(self.id.is_some(), |topics| topics.iter().any(is_it))
    }
}

pub(super) trait About {
    fn is_about(&self, topic: &Subject<'_>) -> bool;
}

/// Each row has a request, its list, and what makes an item of that the topic.
macro_rules! about {
    ($($request:ident.$list:ident: |$topic:ident, $item:ident| $is_it:expr;)*) => {$(
        impl About for $request {
            fn is_about(&self, $topic: &Subject<'_>) -> bool {
                self.$list.iter().any(|$item| $is_it)
            }
        }
    )*};
}

about! {
    ProduceRequest.topic_data: |topic, it| topic.is(&it.name, it.topic_id);
    ListOffsetsRequest.topics: |topic, it| topic.name == it.name;
    OffsetForLeaderEpochRequest.topics: |topic, it| topic.name == it.topic;
    OffsetCommitRequest.topics: |topic, it| topic.is(&it.name, it.topic_id);
    OffsetDeleteRequest.topics: |topic, it| topic.name == it.name;
    AddPartitionsToTxnRequest.v3_and_below_topics: |topic, it| topic.name == it.name;
    TxnOffsetCommitRequest.topics: |topic, it| topic.name == it.name;
    ShareAcknowledgeRequest.topics: |topic, it| topic.id == Some(it.topic_id);
    AlterShareGroupOffsetsRequest.topics: |topic, it| topic.name == it.topic_name;
    DeleteShareGroupOffsetsRequest.topics: |topic, it| topic.name == it.topic_name;
    DescribeShareGroupOffsetsRequest.groups:
        |topic, group| topic.is_among(&group.topics, |it| topic.name == it.topic_name);
    CreateTopicsRequest.topics: |topic, it| topic.name == it.name;
    DeleteTopicsRequest.topic_names: |topic, name| topic.name == name;
    CreatePartitionsRequest.topics: |topic, it| topic.name == it.name;
    DeleteRecordsRequest.topics: |topic, it| topic.name == it.name;
    DescribeConfigsRequest.resources:
        |topic, it| topic.is_resource(it.resource_type, &it.resource_name);
    IncrementalAlterConfigsRequest.resources:
        |topic, it| topic.is_resource(it.resource_type, &it.resource_name);
}

impl About for MetadataRequest {
    fn is_about(&self, topic: &Subject<'_>) -> bool {
        topic.is_among(&self.topics, |it| topic.is(it.name.as_deref().unwrap_or(""), it.topic_id))
    }
}

impl About for OffsetFetchRequest {
    fn is_about(&self, topic: &Subject<'_>) -> bool {
        let lists =
            |topics| topic.is_among::<OffsetFetchRequestTopic>(topics, |it| topic.name == it.name);
        match self.groups.is_empty() {
            true => lists(&self.topics),
            false => self.groups.iter().any(|group| lists(&group.topics)),
        }
    }
}

/// In a session, a fetch names only what has changed.
impl About for FetchRequest {
    fn is_about(&self, topic: &Subject<'_>) -> bool {
        let mut implied = topic.state.sessions.implied(topic.broker, self);
        self.topics.iter().any(|it| topic.is(&it.topic, it.topic_id))
            || implied.any(|it| topic.is(&it.topic, it.topic_id))
    }
}

impl About for ShareFetchRequest {
    fn is_about(&self, topic: &Subject<'_>) -> bool {
        let Some(id) = topic.id else { return false };
        let group = self.group_id.as_ref().and_then(|it| topic.state.share_groups.get(it));
        let holder = (topic.broker, self.member_id.clone().unwrap_or_default());
        let session = group.and_then(|it| it.sessions.get(&holder));
        let session = session.filter(|it| it.next_epoch == self.share_session_epoch);
        let is_forgotten = |index| {
            let mut forgotten = self.forgotten_topics_data.iter();
            forgotten.any(|it| it.topic_id == id && it.partitions.contains(index))
        };
        let mut implied = session.into_iter().flat_map(|it| &it.partitions);
        self.topics.iter().any(|it| it.topic_id == id)
            || implied.any(|(topic_id, index)| *topic_id == id && !is_forgotten(index))
    }
}

macro_rules! about_no_topic {
    ($($request:ident,)*) => {$(
        impl About for $request {
            fn is_about(&self, _: &Subject<'_>) -> bool {
                false
            }
        }
    )*};
}

about_no_topic! {
    ApiVersionsRequest, FindCoordinatorRequest,
    JoinGroupRequest, SyncGroupRequest, HeartbeatRequest, LeaveGroupRequest,
    ConsumerGroupHeartbeatRequest, ShareGroupHeartbeatRequest,
    ListGroupsRequest, DeleteGroupsRequest,
    DescribeGroupsRequest, ConsumerGroupDescribeRequest, ShareGroupDescribeRequest,
    InitProducerIdRequest, AddOffsetsToTxnRequest, EndTxnRequest, DescribeTransactionsRequest,
    DescribeAclsRequest, CreateAclsRequest, DeleteAclsRequest,
}
