//! The share protocol of KIP-932. Nothing is owned, so there is nothing to hand over: an assignment
//! only says where to fetch.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use tokio::time::Instant;

use super::connection::GroupConnection;
use super::member::{MemberState, Progress, Step, View};
use crate::engine::Due;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::net::Failure;
use crate::types::TopicPartition;
use crate::util::{from_millis, unique_id};
use crate::wire::messages::{
    ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse, TopicIdPartitions,
};

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) enum Request {
    Heartbeat(ShareGroupHeartbeatRequest),
    Leave(ShareGroupHeartbeatRequest),
}

pub(crate) enum Response {
    Heartbeat(ShareGroupHeartbeatResponse),
    Left,
}

impl Request {
    pub(super) async fn send(self, connection: &mut GroupConnection) -> Result<Response, Failure> {
        match self {
            Self::Heartbeat(request) => {
                connection.call(&request, |it| it.error_code).await.map(Response::Heartbeat)
            }
            Self::Leave(request) => {
                connection.leave(&request, |it| it.error_code).await;
                Ok(Response::Left)
            }
        }
    }
}

pub(super) struct ShareProtocol {
    assignment: Vec<TopicIdPartitions>,
    /// The subscription, as last seen.
    topics: BTreeSet<Arc<str>>,
    /// Whether the assignment may be from before that. Heartbeats are then eager for a while.
    has_resubscribed: bool,
    /// Whether the coordinator has yet to be sent it.
    must_tell: bool,
    may_be_member: bool,
    /// A first assignment is ready a moment after the join, and only a heartbeat can fetch it.
    eager_interval: Duration,
}

impl ShareProtocol {
    pub(super) fn new(member: &mut MemberState) -> Self {
        // Some brokers take only what Java writes for a UUID.
        member.group.member_id = URL_SAFE_NO_PAD.encode(unique_id().to_be_bytes());
        Self {
            assignment: Vec::new(),
            topics: BTreeSet::new(),
            has_resubscribed: false,
            must_tell: false,
            may_be_member: false,
            eager_interval: SHORTEST_INTERVAL,
        }
    }

    /// Locks belong to the member's id, which stays, so records that are held are not affected.
    pub(super) fn start_over(&mut self) {
        self.assignment.clear();
        self.eager_interval = SHORTEST_INTERVAL;
    }

    pub(super) fn update_target(&mut self, member: &mut MemberState, view: &View<'_>) {
        if self.topics != *view.topics {
            self.has_resubscribed = !self.topics.is_empty();
            (self.topics, self.eager_interval) = (view.topics.clone(), SHORTEST_INTERVAL);
            self.must_tell = true;
        }
        let known =
            view.topics.iter().filter_map(|name| Some((view.snapshot.topics.get(name)?.id, name)));
        let names: HashMap<_, _> = known.collect();
        member.target.clear();
        member.lacks_metadata = false;
        for topic in &self.assignment {
            let Some(&name) = names.get(&topic.topic_id) else {
                // It may be one that the member has dropped.
                member.lacks_metadata |= names.len() < view.topics.len() || !self.has_resubscribed;
                continue;
            };
            member.target.extend(
                topic.partitions.iter().map(|it| TopicPartition::shared(name.clone(), *it)),
            );
        }
    }

    /// Every heartbeat is complete. The coordinator then always answers with the assignment, so
    /// neither a lost answer nor a new coordinator needs any care.
    pub(super) fn poll(
        &mut self,
        member: &mut MemberState,
        view: &View<'_>,
        now: Instant,
    ) -> Step<Request> {
        let heartbeat = |member_epoch| ShareGroupHeartbeatRequest {
            group_id: member.group.group_id.clone(),
            member_id: member.group.member_id.clone(),
            member_epoch,
            rack_id: member.rack.clone(),
            subscribed_topic_names: (member_epoch != LEAVING)
                .then(|| view.topics.iter().map(|name| name.to_string()).collect()),
        };
        if !view.wants_to_be_member {
            let must_leave = std::mem::take(&mut self.may_be_member);
            return if must_leave {
                Step::Send(Request::Leave(heartbeat(LEAVING)))
            } else {
                Step::Outside
            };
        }
        let next_heartbeat = if self.must_tell { now } else { member.next_heartbeat };
        let until = Due::At(member.retry.retry_at().unwrap_or(next_heartbeat));
        if !until.has_come(now) {
            return Step::Idle { until, may_commit: false };
        }
        (self.may_be_member, self.must_tell) = (true, false);
        Step::Send(Request::Heartbeat(heartbeat(member.group.generation.max(JOINING))))
    }

    pub(super) fn handle(
        &mut self,
        member: &mut MemberState,
        response: Result<Response, Failure>,
        now: Instant,
    ) -> Result<Progress> {
        let response = match response {
            Ok(Response::Left) => return Ok(Progress::Working),
            Ok(Response::Heartbeat(it)) => {
                it.error_code.check_with(it.error_message.as_deref()).map(|()| it)
            }
            Err(failure) => Err(failure.error),
        };
        let response = response.map_err(|error| self.explain(error, member))?;
        member.group.generation = response.member_epoch;
        if let Some(assignment) = response.assignment {
            self.assignment = assignment.topic_partitions;
        }
        member.heartbeat_interval =
            from_millis(response.heartbeat_interval_ms).max(SHORTEST_INTERVAL);
        self.has_resubscribed &= self.eager_interval < member.heartbeat_interval;
        if self.has_resubscribed || self.assignment.iter().all(|topic| topic.partitions.is_empty())
        {
            member.heartbeat_interval = member.heartbeat_interval.min(self.eager_interval);
            self.eager_interval = member.heartbeat_interval * 3 / 2;
        }
        member.confirm(now);
        Ok(Progress::Working)
    }

    fn explain(&mut self, error: Error, member: &MemberState) -> Error {
        let advice = if error.kind() == ErrorKind::Unsupported {
            "this cluster has no share groups: they need Kafka 4.2 or later, with the feature \
             share.version turned on"
        } else if error.code() == Some(ErrorCode::GROUP_ID_NOT_FOUND)
            && member.group.generation <= JOINING
        {
            "a group of another type has this name: choose another group.id"
        } else {
            return error;
        };
        self.may_be_member = false;
        error.hint(advice).fatal()
    }
}
