//! The classic protocol: all members join, one of them assigns, and all sync.
//!
//! ```text
//! Joining --JoinGroup--> Syncing --SyncGroup--> Stable --heartbeats--+
//!    ^                      |                                        |
//!    +----------------------+-------- a rebalance, or an error ------+
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::assignor::{Assignors, MemberSubscription, decode_assignment};
use super::connection::{GroupConnection, Probe};
use super::member::{MemberState, Progress, Step, View};
use crate::engine::Due;
use crate::error::{Error, ErrorCode, Result};
use crate::net::Failure;
use crate::types::TopicPartition;
use crate::util::{LogScope, millis};
use crate::wire::messages::*;

const PROTOCOL_TYPE: &str = "consumer";

/// The coordinator waits for the longest rebalance timeout in the group, which may not be ours.
const JOIN_MARGIN: Duration = Duration::from_secs(5);

/// By topic. One that does not exist, or that the leader may not describe, has zero.
type PartitionCounts = BTreeMap<Arc<str>, usize>;

pub(crate) enum Request {
    Join {
        request: JoinGroupRequest,
        assignors: Assignors,
        subscription: MemberSubscription,
        probe: Probe,
    },
    Sync {
        request: SyncGroupRequest,
        leading: Option<(Assignors, JoinGroupResponse)>,
        probe: Probe,
    },
    Heartbeat(HeartbeatRequest),
    Leave(LeaveGroupRequest),
    DescribeGroup(DescribeGroupsRequest),
}

pub(crate) enum Response {
    Join(JoinGroupResponse),
    Sync {
        response: SyncGroupResponse,
        /// Those that this member assigned by, if it is the leader.
        counts: PartitionCounts,
        /// For the answer alone, without a leader's time for assigning.
        waited: Duration,
    },
    Heartbeat(ErrorCode),
    Left,
    Group(Option<DescribedGroup>),
}

impl Request {
    pub(super) async fn send(
        self,
        connection: &mut GroupConnection,
        confirm: impl Fn(Instant),
    ) -> Result<Response, Failure> {
        Ok(match self {
            Self::Join { mut request, assignors, subscription, probe } => {
                request.protocols = assignors.protocols(&subscription)?;
                Response::Join(
                    connection
                        .call_and_probe((&request, |it| it.error_code), probe, confirm)
                        .await?,
                )
            }
            Self::Sync { mut request, leading, probe } => {
                let counts = assign(connection, leading, &mut request).await?;
                let sent_at = Instant::now();
                let response = connection
                    .call_and_probe((&request, |it| it.error_code), probe, confirm)
                    .await?;
                Response::Sync { response, counts, waited: sent_at.elapsed() }
            }
            Self::Heartbeat(request) => {
                Response::Heartbeat(connection.call(&request, |it| it.error_code).await?.error_code)
            }
            Self::Leave(request) => {
                connection.leave(&request, |it| it.error_code).await;
                Response::Left
            }
            Self::DescribeGroup(request) => {
                let response = connection.coordinator.call(&request).await;
                Response::Group(response.ok().and_then(|mut response| response.groups.pop()))
            }
        })
    }
}

/// If this member is the leader, fills in everyone's assignment, and returns what that rests on.
async fn assign(
    connection: &mut GroupConnection,
    leading: Option<(Assignors, JoinGroupResponse)>,
    sync: &mut SyncGroupRequest,
) -> Result<PartitionCounts> {
    let Some((assignors, joined)) = leading else {
        connection.stop_leading();
        return Ok(PartitionCounts::new());
    };
    let JoinGroupResponse { protocol_name, members, skip_assignment, .. } = joined;
    let protocol = protocol_name.unwrap_or_default();
    let assignment = off_the_workers(move || assignors.lead(&protocol, &members)).await?;
    let topics = assignment.topics();
    let snapshot = connection.lead(topics.iter()).await?;
    let count = |topic: Arc<str>| (topic.clone(), snapshot.partition_count(&topic).unwrap_or(0));
    let counts: PartitionCounts = topics.into_iter().map(count).collect();
    if !skip_assignment {
        let counts = counts.clone();
        sync.assignments = off_the_workers(move || assignment.assign(&counts)).await?;
    }
    Ok(counts)
}

/// A large group takes a while to assign, and a custom assignor may do anything.
async fn off_the_workers<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let scope = LogScope::current();
    tokio::task::spawn_blocking(move || scope.run(work))
        .await
        .map_err(|_| Error::config("the assignor panicked").fatal())?
}

enum Phase {
    Joining,
    Syncing(Box<JoinGroupResponse>),
    Stable,
}

pub(super) struct ClassicProtocol {
    assignors: Assignors,
    phase: Phase,
    /// The subscription that the group has been told of.
    joined_with: BTreeSet<Arc<str>>,
    /// What the last join said was owned. The leader withholds that from others, even if it has
    /// been lost since.
    claimed: BTreeSet<TopicPartition>,
    /// The last assignment and its generation, for sticky assignors.
    previous: (BTreeSet<TopicPartition>, i32),
    /// Partition counts that the assignment rests on. The coordinator does not watch topics, so
    /// this member rejoins when one changes. The leader has those of all members' topics.
    assumed_counts: PartitionCounts,
    /// A static member that returns gets its old assignment without a rebalance, even if it now
    /// has other topics, or partitions were withheld on its account while it was away.
    must_check_coverage: bool,
    /// Whether the last call was a static member's join without a member id. The coordinator takes
    /// each such join for a successor's, and fences whoever has the instance id.
    is_claiming_instance: bool,
    /// For each of those that got no answer, until when it may yet arrive.
    late_joins: Vec<Instant>,
}

impl ClassicProtocol {
    pub(super) fn new(assignors: Assignors, member: &MemberState) -> Self {
        Self {
            assignors,
            phase: Phase::Joining,
            joined_with: BTreeSet::new(),
            claimed: BTreeSet::new(),
            previous: (BTreeSet::new(), -1),
            assumed_counts: BTreeMap::new(),
            must_check_coverage: member.group.instance_id.is_some(),
            is_claiming_instance: false,
            late_joins: Vec::new(),
        }
    }

    /// Whether a join of its own can be what has fenced this member. Each explains that once.
    pub(super) fn blame_late_join(&mut self, now: Instant) -> bool {
        self.late_joins.retain(|until| now < *until);
        self.late_joins.pop().is_some()
    }

    fn expect_late_join(&mut self, now: Instant) {
        self.late_joins.retain(|until| now < *until);
        self.late_joins.push(now + Failure::LATEST_ARRIVAL);
    }

    pub(super) fn unassigned_topics(&self) -> impl Iterator<Item = &Arc<str>> {
        self.assumed_counts.iter().filter(|(_, count)| **count == 0).map(|(topic, _)| topic)
    }

    pub(super) fn rejoin(&mut self) {
        self.phase = Phase::Joining;
    }

    pub(super) fn start_over(&mut self, member: &mut MemberState, is_unknown: bool) {
        (self.phase, self.previous) = (Phase::Joining, (BTreeSet::new(), -1));
        if is_unknown {
            member.group.member_id.clear();
        }
    }

    pub(super) fn update_target(&mut self, member: &mut MemberState, view: &View<'_>) {
        let count_has_changed = |(topic, assumed): (&Arc<str>, &usize)| {
            view.snapshot.partition_count(topic).is_some_and(|count| count != *assumed)
        };
        let is_outdated = || {
            self.joined_with != *view.topics || self.assumed_counts.iter().any(count_has_changed)
        };
        if matches!(self.phase, Phase::Stable) && is_outdated() {
            self.rejoin();
        }
        member.lacks_metadata = self.unassigned_topics().next().is_some();
        match self.phase {
            _ if !view.wants_to_be_member => member.target.clear(),
            Phase::Joining if !self.assignors.is_cooperative() => member.target.clear(),
            Phase::Joining => {
                member.target.retain(|partition| view.topics.contains(partition.topic()))
            }
            Phase::Syncing(_) | Phase::Stable => {}
        }
    }

    pub(super) fn poll(
        &mut self,
        member: &mut MemberState,
        view: &View<'_>,
        now: Instant,
    ) -> Step<Request> {
        if std::mem::take(&mut self.is_claiming_instance) {
            // The call was abandoned.
            self.expect_late_join(now);
        }
        let has_released = view.owned.is_subset(&member.target);
        // librdkafka cannot lead a group in which a member has no topics.
        if has_released && (!view.wants_to_be_member || view.topics.is_empty()) {
            return self.leave(member);
        }
        let is_stable = matches!(self.phase, Phase::Stable);
        // Between a join and its sync, the generation is in flux and a commit would be fenced.
        let may_commit = is_stable || !has_released;
        if !member.retry.due().has_come(now) {
            return Step::Idle { until: member.retry.due(), may_commit };
        }
        Step::Send(match &self.phase {
            Phase::Joining if has_released => self.join(member, view),
            Phase::Syncing(joined) => self.sync(member, joined),
            _ if now >= member.next_heartbeat => Request::Heartbeat(heartbeat(member)),
            Phase::Stable if self.must_check_coverage => {
                Request::DescribeGroup(DescribeGroupsRequest {
                    groups: vec![member.group.group_id.clone()],
                    ..Default::default()
                })
            }
            _ => return Step::Idle { until: Due::At(member.next_heartbeat), may_commit },
        })
    }

    fn leave(&mut self, member: &mut MemberState) -> Step<Request> {
        member.step_outside();
        self.phase = Phase::Joining;
        self.assumed_counts.clear();
        // A static member keeps its id too: a new one would be fenced by a late join under the old.
        if member.group.member_id.is_empty() || member.group.instance_id.is_some() {
            return Step::Outside;
        }
        let member_id = std::mem::take(&mut member.group.member_id);
        let members = vec![MemberIdentity { member_id: member_id.clone(), ..Default::default() }];
        Step::Send(Request::Leave(LeaveGroupRequest {
            group_id: member.group.group_id.clone(),
            member_id,
            members,
        }))
    }

    fn join(&mut self, member: &mut MemberState, view: &View<'_>) -> Request {
        // What is not claimed may go to another member, so it is too late to take it on.
        member.target.clone_from(view.owned);
        (self.joined_with, self.claimed) = (view.topics.clone(), view.owned.clone());
        self.assumed_counts.clear();
        self.is_claiming_instance =
            member.group.instance_id.is_some() && member.group.member_id.is_empty();
        let subscription = MemberSubscription {
            topics: view.topics.clone(),
            owned: view.owned.clone(),
            previous: self.previous.0.clone(),
            // What is still owned was not given to anyone in any generation that this member
            // joined.
            generation: if view.owned.is_empty() {
                self.previous.1
            } else {
                member.group.generation
            },
            rack: member.rack.clone(),
        };
        let request = JoinGroupRequest {
            group_id: member.group.group_id.clone(),
            session_timeout_ms: millis(member.session_timeout),
            rebalance_timeout_ms: millis(member.rebalance_timeout),
            member_id: member.group.member_id.clone(),
            group_instance_id: member.group.instance_id.clone(),
            protocol_type: PROTOCOL_TYPE.into(),
            ..Default::default()
        };
        Request::Join {
            request,
            assignors: self.assignors.clone(),
            subscription,
            probe: probe(member, member.rebalance_timeout + JOIN_MARGIN),
        }
    }

    fn sync(&self, member: &MemberState, joined: &JoinGroupResponse) -> Request {
        let request = SyncGroupRequest {
            group_id: member.group.group_id.clone(),
            generation_id: member.group.generation,
            member_id: member.group.member_id.clone(),
            group_instance_id: member.group.instance_id.clone(),
            protocol_type: Some(PROTOCOL_TYPE.into()),
            protocol_name: joined.protocol_name.clone(),
            assignments: Vec::new(),
        };
        let leading =
            (joined.leader == joined.member_id).then(|| (self.assignors.clone(), joined.clone()));
        // It waits only for the leader. If it is lost, heartbeats go on saying that all is well.
        let patience = member.session_timeout.min(member.rebalance_timeout);
        Request::Sync { request, leading, probe: probe(member, patience) }
    }

    pub(super) fn handle(
        &mut self,
        member: &mut MemberState,
        response: Result<Response, Failure>,
        sent_at: Instant,
        now: Instant,
    ) -> Result<Progress> {
        let was_claiming_instance = std::mem::take(&mut self.is_claiming_instance);
        if was_claiming_instance && response.as_ref().is_err_and(|failure| failure.maybe_received) {
            self.expect_late_join(now);
        }
        let was_syncing = matches!(self.phase, Phase::Syncing(_));
        // After a rebalance timeout, the group may have moved on to a generation without this member.
        let is_outdated = matches!(&response, Ok(Response::Sync { waited, .. }) if *waited >= member.rebalance_timeout);
        let is_unanswered = response.as_ref().map_or_else(|it| it.maybe_received, |_| is_outdated);
        // A follower that got no answer asks again. Its join would undo the work of a slow leader.
        let asks_again = is_unanswered
            && matches!(&self.phase, Phase::Syncing(joined) if joined.leader != joined.member_id);
        if was_syncing && !asks_again {
            self.rejoin();
        }
        Ok(match response? {
            Response::Join(response) if response.error_code == ErrorCode::MEMBER_ID_REQUIRED => {
                member.group.member_id = response.member_id;
                Progress::Rebalancing
            }
            Response::Join(response) => {
                response.error_code.check()?;
                member.group.member_id.clone_from(&response.member_id);
                member.group.generation = response.generation_id;
                member.confirm(sent_at);
                self.phase = Phase::Syncing(Box::new(response));
                Progress::Rebalancing
            }
            // The partitions were lost while it was in flight, and its generation is forgotten.
            Response::Sync { .. } if !was_syncing => Progress::Working,
            Response::Sync { .. } if is_outdated => Progress::Rebalancing,
            Response::Sync { response, counts, .. } => {
                response.error_code.check()?;
                member.confirm(sent_at);
                self.assumed_counts = counts;
                self.adopt(member, decode_assignment(&response.assignment)?);
                Progress::Working
            }
            Response::Heartbeat(ErrorCode::REBALANCE_IN_PROGRESS) => {
                member.confirm(sent_at);
                self.rejoin();
                Progress::Working
            }
            Response::Heartbeat(code) => {
                code.check()?;
                member.confirm(sent_at);
                Progress::Stable
            }
            Response::Group(group) => {
                self.check_coverage(group);
                Progress::Working
            }
            Response::Left => Progress::Working,
        })
    }

    fn adopt(&mut self, member: &mut MemberState, assigned: BTreeSet<TopicPartition>) {
        let is_subscribed =
            |partition: &TopicPartition| self.joined_with.contains(partition.topic());
        // A second round hands over what this one took away.
        let is_final = self.claimed.is_subset(&assigned) && assigned.iter().all(is_subscribed);
        self.phase = if is_final { Phase::Stable } else { Phase::Joining };
        member.target = assigned.into_iter().filter(is_subscribed).collect();
        self.previous = (member.target.clone(), member.group.generation);
    }

    /// If fewer partitions of a topic are assigned than it has, the group needs a rebalance.
    fn check_coverage(&mut self, group: Option<DescribedGroup>) {
        self.must_check_coverage = false;
        let Some(group) = group.filter(|group| group.group_state == "Stable") else { return };
        let assigned = group
            .members
            .iter()
            .filter_map(|other| decode_assignment(&other.member_assignment).ok());
        let mut covered: BTreeMap<_, _> =
            self.joined_with.iter().map(|topic| (topic.clone(), 0)).collect();
        for partition in assigned.flatten() {
            covered.entry(partition.shared_topic().clone()).and_modify(|count| *count += 1);
        }
        self.assumed_counts.extend(covered);
    }
}

fn probe(member: &MemberState, patience: Duration) -> Probe {
    Probe { heartbeat: heartbeat(member), interval: member.heartbeat_interval, patience }
}

fn heartbeat(member: &MemberState) -> HeartbeatRequest {
    HeartbeatRequest {
        group_id: member.group.group_id.clone(),
        generation_id: member.group.generation,
        member_id: member.group.member_id.clone(),
        group_instance_id: member.group.instance_id.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::rpc::GroupMetadata;
    use crate::config::{AssignmentStrategy, Settings};
    use crate::engine::RetryPolicy;
    use crate::group::assignor::encode_assignment;

    #[test]
    fn what_was_claimed_and_then_lost_is_still_handed_over_in_a_second_round() {
        let assignors = Assignors::new(vec![Arc::new(AssignmentStrategy::CooperativeSticky)]);
        let (now, topics, settings) =
            (Instant::now(), BTreeSet::from(["t".into()]), Settings::default());
        let retry = RetryPolicy::foreground(settings.common.backoff()).start();
        let member = &mut MemberState::new(GroupMetadata::outsider("g"), &settings, retry, now);
        let protocol = &mut ClassicProtocol::new(assignors.unwrap(), member);
        let poll = |protocol: &mut ClassicProtocol, member: &mut _, owned: &BTreeSet<_>| {
            let (snapshot, topics) = (&Default::default(), &topics);
            protocol.poll(
                member,
                &View { wants_to_be_member: true, topics, pattern: None, owned, snapshot },
                now,
            )
        };
        let [kept, withheld] = [0, 1].map(|index| TopicPartition::new("t", index));
        let owned = BTreeSet::from([kept.clone(), withheld]);
        member.target = owned.clone();
        assert!(matches!(poll(protocol, member, &owned), Step::Send(Request::Join { .. })));

        protocol.start_over(member, false);
        member.step_outside();
        protocol
            .handle(member, Ok(Response::Join(JoinGroupResponse::default())), now, now)
            .unwrap();
        assert!(matches!(
            poll(protocol, member, &BTreeSet::new()),
            Step::Send(Request::Sync { .. })
        ));
        let assignment = encode_assignment(&[&kept]).unwrap();
        let response = SyncGroupResponse { assignment, ..Default::default() };
        let synced = Response::Sync { response, counts: BTreeMap::new(), waited: Duration::ZERO };
        // However long it took to assign, the answer itself is fresh.
        protocol.handle(member, Ok(synced), now, now + member.rebalance_timeout).unwrap();
        assert!(member.target.contains(&kept) && member.target.len() == 1);
        assert!(matches!(poll(protocol, member, &[kept].into()), Step::Send(Request::Join { .. })));
    }
}
