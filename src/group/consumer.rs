//! The consumer protocol of KIP-848: the coordinator assigns, and heartbeats carry everything.
//!
//! A heartbeat lists only what has changed. Listing what the member owns acknowledges a revocation.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::connection::GroupConnection;
use super::member::{MemberState, Progress, Step, View};
use crate::config::ConsumerSettings;
use crate::engine::Due;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::net::Failure;
use crate::types::{TopicId, TopicPartition};
use crate::util::{from_millis, millis, unique_id};
use crate::wire::messages::*;

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// The coordinator keeps a static member's partitions for it until its session ends.
const LEAVING_FOR_A_WHILE: i32 = -2;

type Subscription = (BTreeSet<Arc<str>>, Option<String>);

pub(crate) enum Request {
    Heartbeat(ConsumerGroupHeartbeatRequest),
    Leave(ConsumerGroupHeartbeatRequest),
    /// Of the group with this id.
    DescribeSessionTimeout(String),
}

pub(crate) enum Response {
    Heartbeat(ConsumerGroupHeartbeatResponse),
    Left,
    /// `None` if it may not be read.
    SessionTimeout(Option<Duration>),
}

impl Request {
    pub(super) async fn send(self, connection: &mut GroupConnection) -> Result<Response, Failure> {
        Ok(match self {
            Self::Heartbeat(request) => {
                Response::Heartbeat(connection.call(&request, |it| it.error_code).await?)
            }
            Self::Leave(request) => {
                connection.leave(&request, |it| it.error_code).await;
                Response::Left
            }
            Self::DescribeSessionTimeout(group_id) => {
                let timeout = describe_session_timeout(connection, group_id).await?;
                connection.coordinator.limit_timeout(timeout.map_or(Duration::MAX, |it| it / 2));
                Response::SessionTimeout(timeout)
            }
        })
    }
}

/// Also fails if the cluster lacks the consumer protocol.
async fn describe_session_timeout(
    connection: &mut GroupConnection,
    group_id: String,
) -> Result<Option<Duration>> {
    const GROUP_RESOURCE: i8 = 32;
    const NAME: &str = "consumer.session.timeout.ms";
    let coordinator = connection.coordinator.connect().await?;
    coordinator.peer().version_of::<ConsumerGroupHeartbeatRequest>(i16::MAX)?;
    if coordinator.peer().feature_level("group.version") == Some(0) {
        return Err(Error::new(ErrorKind::Unsupported, "the cluster's feature group.version is 0"));
    } else if coordinator.peer().version_of::<DescribeConfigsRequest>(i16::MAX).is_err() {
        return Ok(None);
    }
    let resource = DescribeConfigsResource {
        resource_type: GROUP_RESOURCE,
        resource_name: group_id,
        configuration_keys: Some(vec![NAME.into()]),
    };
    let request = DescribeConfigsRequest { resources: vec![resource], ..Default::default() };
    let results = connection.coordinator.call(&request).await?.results;
    let found =
        results.into_iter().flat_map(|result| result.configs).find(|config| config.name == NAME);
    let millis =
        found.and_then(|config| config.value?.parse::<u32>().ok()).filter(|millis| *millis > 0);
    Ok(millis.map(|millis| Duration::from_millis(millis.into())))
}

pub(super) struct ConsumerProtocol {
    assignor: Option<String>,
    /// The coordinator's session timeout is in no heartbeat, so it is asked for once.
    knows_session_timeout: bool,
    /// Whether the coordinator may count this member, and whether it should be told not to.
    may_be_member: bool,
    must_leave: bool,
    /// The coordinator refuses a static member's join even if the id's holder is that very member,
    /// as it is after a lost answer. Only a leave tells that from a second process with the id.
    must_release_instance: bool,
    /// When another member was first and last found to hold the instance id.
    contested: Option<(Instant, Instant)>,
    assignment: Vec<TopicIdPartitions>,
    topic_ids: HashMap<Arc<str>, TopicId>,
    /// What the coordinator is known to have been told.
    told_subscription: Option<Subscription>,
    told_owned: Option<BTreeSet<TopicPartition>>,
    /// When the first heartbeat was sent that has got no answer. The coordinator may have answered it.
    unanswered_since: Option<Instant>,
    /// Until when one that got no answer may yet arrive. The coordinator sends a new assignment only
    /// once, and might send it to that one. A complete heartbeat makes it send it again.
    complete_until: Option<Instant>,
    /// Whether the last heartbeat was complete for that reason alone.
    is_repeating: bool,
}

impl ConsumerProtocol {
    pub(super) fn new(settings: &ConsumerSettings, member: &mut MemberState) -> Self {
        member.group.member_id = format!("{:032x}", unique_id());
        Self {
            assignor: settings.remote_assignor.non_empty().map(Into::into),
            knows_session_timeout: false,
            may_be_member: false,
            must_leave: false,
            must_release_instance: false,
            contested: None,
            assignment: Vec::new(),
            topic_ids: HashMap::new(),
            told_subscription: None,
            told_owned: None,
            unanswered_since: None,
            complete_until: None,
            is_repeating: false,
        }
    }

    pub(super) fn start_over(&mut self, is_unknown: bool) {
        // Until Kafka 4.2, joining is fenced for as long as the coordinator has the old epoch.
        self.may_be_member &= !is_unknown;
        (self.must_leave, self.unanswered_since) = (true, None);
        self.assignment.clear();
    }

    pub(super) fn update_target(&mut self, member: &mut MemberState, view: &View<'_>) {
        let id_of = |name: &Arc<str>| match view.snapshot.topics.get(name) {
            Some(topic) => Some(topic.id),
            // A topic that is denied has no id, but is still this member's until the group says so.
            None if view.snapshot.partition_count(name).is_none() => {
                self.topic_ids.get(name).copied()
            }
            None => None,
        };
        let known = view.topics.iter().filter_map(|name| Some((id_of(name)?, name)));
        let names: HashMap<_, _> = known.collect();
        let owned: HashSet<_> = view.owned.iter().map(TopicPartition::shared_topic).collect();
        self.topic_ids.retain(|name, _| owned.contains(name));
        member.target.clear();
        member.lacks_metadata = false;
        for topic in self.assignment.iter().filter(|_| view.wants_to_be_member) {
            let Some(&name) = names.get(&topic.topic_id) else {
                // The coordinator's pattern also matches internal topics, which stay unread.
                member.lacks_metadata |=
                    view.snapshot.topics.values().all(|known| known.id != topic.topic_id);
                continue;
            };
            self.topic_ids.insert(name.clone(), topic.topic_id);
            member.target.extend(
                topic.partitions.iter().map(|index| TopicPartition::shared(name.clone(), *index)),
            );
        }
    }

    pub(super) fn poll(
        &mut self,
        member: &mut MemberState,
        view: &View<'_>,
        now: Instant,
    ) -> Step<Request> {
        let is_done = view.owned.is_empty() && !view.wants_to_be_member;
        if is_done || self.must_leave {
            member.step_outside();
            (self.must_leave, self.told_subscription) = (false, None);
            self.must_release_instance = false;
            self.assignment.clear();
            if std::mem::take(&mut self.may_be_member) {
                let epoch =
                    if member.group.instance_id.is_some() { LEAVING_FOR_A_WHILE } else { LEAVING };
                return Step::Send(Request::Leave(bare_heartbeat(member, epoch)));
            } else if is_done {
                return Step::Outside;
            }
        }
        let may_commit = member.group.generation > JOINING;
        if !member.retry.due().has_come(now) {
            return Step::Idle { until: member.retry.due(), may_commit };
        } else if !self.knows_session_timeout {
            return Step::Send(Request::DescribeSessionTimeout(member.group.group_id.clone()));
        } else if self.must_release_instance {
            // Unlike that of any other leave, its answer matters.
            return Step::Send(Request::Heartbeat(bare_heartbeat(member, LEAVING_FOR_A_WHILE)));
        }
        // The coordinator matches a pattern itself.
        let topics = if view.pattern.is_some() { BTreeSet::new() } else { view.topics.clone() };
        let subscription = (topics, view.pattern.map(String::from));
        let has_subscribed = self.told_subscription.as_ref() != Some(&subscription);
        let has_reconciled =
            self.told_owned.as_ref() != Some(view.owned) && view.owned.is_subset(&member.target);
        if !has_subscribed && !has_reconciled && now < member.next_heartbeat {
            return Step::Idle { until: Due::At(member.next_heartbeat), may_commit };
        }
        self.is_repeating = !has_subscribed && self.complete_until.is_some();
        self.complete_until.take_if(|until| now >= *until);
        // A coordinator that answers a join with epoch 0 makes the next heartbeat a join too.
        let is_join = member.group.generation <= JOINING;
        let subscription = (has_subscribed || self.is_repeating || is_join).then_some(subscription);
        Step::Send(Request::Heartbeat(self.heartbeat(member, view, subscription)))
    }

    fn heartbeat(
        &mut self,
        member: &MemberState,
        view: &View<'_>,
        subscription: Option<Subscription>,
    ) -> ConsumerGroupHeartbeatRequest {
        let mut request = bare_heartbeat(member, member.group.generation.max(JOINING));
        if subscription.is_some() || self.told_owned.as_ref() != Some(view.owned) {
            request.topic_partitions = Some(self.claimed(view.owned));
            self.told_owned = Some(view.owned.clone());
        }
        if let Some((topics, pattern)) = &subscription {
            request.subscribed_topic_names =
                Some(topics.iter().map(|topic| topic.to_string()).collect());
            // An empty pattern clears an earlier one.
            request.subscribed_topic_regex =
                pattern.clone().or((request.member_epoch != JOINING).then(String::new));
            request.rebalance_timeout_ms = millis(member.rebalance_timeout);
            request.rack_id = member.rack.clone();
            request.server_assignor = self.assignor.clone();
            self.told_subscription = subscription;
        }
        self.may_be_member = true;
        request
    }

    /// The coordinator gives away at once whatever a heartbeat does not list. So it lists what is
    /// owned, and also what may be taken on before the answer comes.
    fn claimed(&self, owned: &BTreeSet<TopicPartition>) -> Vec<TopicIdPartitions> {
        let mut claimed = BTreeMap::<_, BTreeSet<_>>::new();
        for topic in &self.assignment {
            claimed.entry(topic.topic_id).or_default().extend(&topic.partitions);
        }
        for partition in owned {
            if let Some(id) = self.topic_ids.get(partition.topic()) {
                claimed.entry(*id).or_default().insert(partition.partition());
            }
        }
        let listed = |(topic_id, indexes)| TopicIdPartitions {
            topic_id,
            partitions: Vec::from_iter(indexes),
        };
        claimed.into_iter().map(listed).collect()
    }

    pub(super) fn handle(
        &mut self,
        member: &mut MemberState,
        response: Result<Response, Failure>,
        sent_at: Instant,
    ) -> Result<Progress> {
        let outcome = match response {
            Ok(Response::SessionTimeout(timeout)) => {
                self.knows_session_timeout = true;
                member.session_timeout = timeout.unwrap_or(member.session_timeout);
                Ok(Progress::Working)
            }
            Ok(Response::Left) => Ok(Progress::Working),
            // It is about a membership that has since been lost.
            _ if self.knows_session_timeout && (!self.may_be_member || self.must_leave) => {
                Ok(Progress::Working)
            }
            Ok(Response::Heartbeat(response)) => self.adopt(member, response, sent_at),
            Err(Failure { error, maybe_received }) => {
                self.contested = None;
                if maybe_received {
                    self.unanswered_since.get_or_insert(sent_at);
                    self.complete_until = Some(sent_at + Failure::LATEST_ARRIVAL);
                }
                Err(error)
            }
        };
        if outcome.is_err() {
            // Telling everything again also makes the coordinator repeat the assignment.
            self.told_subscription = None;
        }
        outcome.map_err(explain)
    }

    fn adopt(
        &mut self,
        member: &mut MemberState,
        response: ConsumerGroupHeartbeatResponse,
        sent_at: Instant,
    ) -> Result<Progress> {
        const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
        let refusal = Error::broker(response.error_code, response.error_message.as_deref());
        let passing = |error: Error| error.with_kind(ErrorKind::Broker).retriable();
        if response.error_code == ErrorCode::UNRELEASED_INSTANCE_ID {
            self.must_release_instance = true;
            return Err(passing(refusal));
        }
        if response.error_code == ErrorCode::FENCED_INSTANCE_ID && self.must_release_instance {
            // Another member has the id. If that one has crashed, its session will end.
            // After a long silence, the coordinator may be a new one.
            let unbroken = self.contested.filter(|it| sent_at < it.1 + member.session_timeout);
            let since = unbroken.map_or(sent_at, |(first, _)| first);
            self.contested = Some((since, sent_at));
            if sent_at < since + member.session_timeout * 3 / 2 {
                self.must_release_instance = false;
                return Err(passing(refusal));
            }
        }
        // A coordinator that has moved gives every member a whole session again.
        self.contested = None;
        if response.error_code != ErrorCode::NONE {
            return Err(refusal);
        }
        if std::mem::take(&mut self.must_release_instance) {
            return Ok(Progress::Working);
        }
        member.group.generation = response.member_epoch;
        let interval = from_millis(response.heartbeat_interval_ms).min(member.session_timeout / 2);
        member.heartbeat_interval = interval.max(SHORTEST_INTERVAL);
        member.confirm(sent_at);
        let earliest_answer = self.unanswered_since.take().unwrap_or(sent_at);
        if self.told_owned.as_ref().is_some_and(|told| told.is_subset(&member.target)) {
            member.revoke_by = None;
        }
        let Some(assignment) = response.assignment else { return Ok(Progress::Stable) };
        if assignment.topic_partitions != self.assignment {
            if !pairs(&self.assignment).is_subset(&pairs(&assignment.topic_partitions)) {
                member.revoke_by.get_or_insert(earliest_answer + member.rebalance_timeout);
            }
            // Even a revocation of something never taken on must be acknowledged.
            (self.assignment, self.told_owned) = (assignment.topic_partitions, None);
        } else if self.is_repeating {
            return Ok(Progress::Stable);
        }
        Ok(Progress::Working)
    }
}

fn pairs(assignment: &[TopicIdPartitions]) -> BTreeSet<(TopicId, i32)> {
    let topics = assignment.iter();
    topics.flat_map(|topic| topic.partitions.iter().map(|index| (topic.topic_id, *index))).collect()
}

fn bare_heartbeat(member: &MemberState, member_epoch: i32) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest {
        group_id: member.group.group_id.clone(),
        member_id: member.group.member_id.clone(),
        member_epoch,
        instance_id: member.group.instance_id.clone(),
        ..Default::default()
    }
}

fn explain(error: Error) -> Error {
    if error.kind() != ErrorKind::Unsupported {
        return error;
    }
    error.hint(
        "group.protocol=consumer needs Kafka 4.0 or later with that protocol enabled; use \
         group.protocol=classic",
    )
}
