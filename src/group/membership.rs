//! One member of a group, as a state machine that is handed the time and does no I/O.
//!
//! The driver [polls](Membership::poll) it for a [`Request`], sends that, and hands back the
//! [`Response`]. The consumer gives up and takes on partitions until it owns the
//! [target](Membership::target), and shows what it owns in each poll.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::time::Instant;

use super::assignor::Assignors;
use super::classic::{self, ClassicProtocol};
use super::connection::GroupConnection;
use super::consumer::{self, ConsumerProtocol};
use super::member::{MemberState, Progress, Step, View};
use super::share::{self, ShareProtocol};
use crate::cluster::rpc::GroupMetadata;
use crate::config::{GroupProtocol, Settings};
use crate::engine::{Due, Operation, Recovery, RetryState, Waiting};
use crate::error::{Error, ErrorCode, ErrorKind};
use crate::health::{Cause, Reason, Work};
use crate::metrics::MembershipState;
use crate::net::Failure;
use crate::types::TopicPartition;

#[expect(clippy::large_enum_variant, reason = "it is only ever passed on")]
pub(crate) enum Request {
    Classic(classic::Request),
    Consumer(consumer::Request),
    Share(share::Request),
}

pub(crate) enum Response {
    Classic(Result<classic::Response, Failure>),
    Consumer(Result<consumer::Response, Failure>),
    Share(Result<share::Response, Failure>),
}

impl Request {
    /// Whether it can take as long as the group's slowest member.
    pub(super) fn waits_for_others(&self) -> bool {
        matches!(self, Self::Classic(classic::Request::Join { .. } | classic::Request::Sync { .. }))
    }

    /// `confirm` is told the send time of each heartbeat on the side that found the member known.
    pub(super) async fn send(
        self,
        connection: &mut GroupConnection,
        confirm: impl Fn(Instant),
    ) -> Response {
        match self {
            Self::Classic(request) => Response::Classic(request.send(connection, confirm).await),
            Self::Consumer(request) => Response::Consumer(request.send(connection).await),
            Self::Share(request) => Response::Share(request.send(connection).await),
        }
    }
}

enum Protocol {
    Classic(ClassicProtocol),
    Consumer(ConsumerProtocol),
    Share(ShareProtocol),
}

pub(crate) struct Membership {
    member: MemberState,
    protocol: Protocol,
    /// What the last poll found, or `Now` if anything has happened since.
    due: Due,
    may_commit: bool,
    is_outside: bool,
    /// What the last answer showed, unless it was an error.
    progress: Option<Progress>,
    /// Counts the answers that found it a member, and no rebalance half done.
    confirmations: i64,
    /// Whether its last request could take as long as the group's slowest member.
    waits_for_others: bool,
}

impl Membership {
    pub(crate) fn of_consumer(
        settings: &Settings,
        assignors: Assignors,
        retry: RetryState,
        now: Instant,
    ) -> Self {
        let consumer = &settings.consumer;
        let instance_id = consumer.group_instance_id.non_empty().map(Into::into);
        let group = GroupMetadata { instance_id, ..GroupMetadata::outsider(&consumer.group_id) };
        let mut member = MemberState::new(group, settings, retry, now);
        let protocol = match *consumer.group_protocol {
            GroupProtocol::Classic => Protocol::Classic(ClassicProtocol::new(assignors, &member)),
            GroupProtocol::Consumer => {
                Protocol::Consumer(ConsumerProtocol::new(consumer, &mut member))
            }
        };
        Self::new(member, protocol)
    }

    pub(crate) fn of_share_consumer(settings: &Settings, retry: RetryState, now: Instant) -> Self {
        let group = GroupMetadata::outsider(&settings.share.group_id);
        let mut member = MemberState::new(group, settings, retry, now);
        let protocol = Protocol::Share(ShareProtocol::new(&mut member));
        Self::new(member, protocol)
    }

    fn new(member: MemberState, protocol: Protocol) -> Self {
        Self {
            member,
            protocol,
            due: Due::Now,
            may_commit: false,
            is_outside: true,
            progress: None,
            confirmations: 0,
            waits_for_others: false,
        }
    }

    pub(crate) fn group(&self) -> &GroupMetadata {
        &self.member.group
    }

    /// What the member should own.
    pub(crate) fn target(&self) -> &BTreeSet<TopicPartition> {
        &self.member.target
    }

    /// Until when the coordinator cannot have given up on this member.
    pub(crate) fn session_end(&self) -> Option<Instant> {
        self.member.session_end()
    }

    /// Why the group may have given the owned partitions to others, once.
    pub(crate) fn take_loss(&mut self) -> Option<Error> {
        self.member.lost.take()
    }

    /// Whether a metadata refresh would get the member further.
    pub(crate) fn lacks_metadata(&self) -> bool {
        self.member.lacks_metadata
    }

    /// The topics that this member, as the leader, could give to nobody.
    pub(crate) fn unassigned_topics(&self) -> Vec<Arc<str>> {
        match &self.protocol {
            Protocol::Classic(classic) => classic.unassigned_topics().cloned().collect(),
            Protocol::Consumer(_) | Protocol::Share(_) => Vec::new(),
        }
    }

    /// When it is next to be polled.
    pub(crate) fn due(&self) -> Due {
        self.due
    }

    /// As of the last poll.
    pub(crate) fn may_commit(&self) -> bool {
        self.may_commit
    }

    /// Whether the last poll found it no member, and not about to become one.
    pub(crate) fn is_outside(&self) -> bool {
        self.is_outside
    }

    /// Whether the last answer was a heartbeat's, and asked nothing of the member.
    pub(crate) fn is_stable(&self) -> bool {
        self.progress == Some(Progress::Stable)
    }

    pub(crate) fn is_rebalancing(&self) -> bool {
        self.progress == Some(Progress::Rebalancing)
    }

    pub(crate) fn state(&self, now: Instant) -> MembershipState {
        match self.session_end().is_some_and(|end| now < end) {
            true => MembershipState::Member,
            false => MembershipState::Outside,
        }
    }

    /// For the watchdog. A member always waits for its next confirmation.
    pub(crate) fn waiting(&self) -> Waiting {
        Waiting::new(Work::Membership, Some(self.confirmations))
            .paced(self.member.heartbeat_interval)
    }

    /// Why nothing comes of asking the coordinator.
    pub(crate) fn explain_wait(&self) -> Reason {
        match self.member.retry.last_error() {
            Some(error) => Reason::failing(error),
            None if self.waits_for_others => Reason::new(
                Cause::Rebalancing,
                "its group is rebalancing, and waits for a member that is slow or has crashed",
            ),
            None => Reason::new(Cause::NoAnswer, "its coordinator has not answered"),
        }
    }

    /// Brings the target up to date with a view that may have changed.
    pub(crate) fn update_target(&mut self, view: &View<'_>) {
        self.due = Due::Now;
        match &mut self.protocol {
            Protocol::Classic(protocol) => protocol.update_target(&mut self.member, view),
            Protocol::Consumer(protocol) => protocol.update_target(&mut self.member, view),
            Protocol::Share(protocol) => protocol.update_target(&mut self.member, view),
        }
    }

    /// The request to send now, if any. [Update the target](Self::update_target) first, and reconcile.
    pub(crate) fn poll(&mut self, view: &View<'_>, now: Instant) -> Option<Request> {
        let member = &mut self.member;
        let step = match &mut self.protocol {
            Protocol::Classic(protocol) => protocol.poll(member, view, now).map(Request::Classic),
            Protocol::Consumer(protocol) => protocol.poll(member, view, now).map(Request::Consumer),
            Protocol::Share(protocol) => protocol.poll(member, view, now).map(Request::Share),
        };
        self.is_outside = matches!(step, Step::Outside);
        match step {
            Step::Send(request) => {
                (self.due, self.waits_for_others) = (Due::Now, request.waits_for_others());
                return Some(request);
            }
            Step::Idle { until, may_commit } => (self.due, self.may_commit) = (until, may_commit),
            Step::Outside => (self.due, self.may_commit) = (Due::Never, false),
        }
        None
    }

    /// Notes that the coordinator still knew the member when asked at `sent_at`.
    pub(crate) fn confirm(&mut self, sent_at: Instant) {
        self.member.confirm(sent_at);
    }

    /// Takes in the outcome of the last request. Returns an error if the application is to hear of
    /// it; unless that is fatal, the member tries again.
    pub(crate) fn handle_response(
        &mut self,
        response: Response,
        sent_at: Instant,
        now: Instant,
    ) -> Option<Error> {
        let member = &mut self.member;
        let outcome = match (&mut self.protocol, response) {
            (Protocol::Classic(it), Response::Classic(response)) => {
                it.handle(member, response, sent_at, now)
            }
            (Protocol::Consumer(it), Response::Consumer(response)) => {
                it.handle(member, response, sent_at)
            }
            (Protocol::Share(it), Response::Share(response)) => it.handle(member, response, now),
            _ => unreachable!("a response is of its request's protocol"),
        };
        self.progress = outcome.as_ref().ok().copied();
        let error = match outcome {
            Ok(progress) => {
                if progress != Progress::Rebalancing {
                    member.retry.reset();
                    self.confirmations += i64::from(member.session_end().is_some());
                }
                // Commits go between heartbeats, so there must be a gap however slow the answers are.
                member.next_heartbeat =
                    member.next_heartbeat.max(now + member.heartbeat_interval / 4);
                return None;
            }
            Err(error) => error.context(format_args!("group {}", member.group.group_id)),
        };
        match self.handle_error(error, now) {
            (Recovery::EndHandle, error) => Some(error),
            (recovery, error) => {
                self.member.retry.failed(&recovery.mark(error), now);
                self.member.retry.report("membership", now)
            }
        }
    }

    /// Acts on what an error to any request, a commit too, says about this membership.
    pub(crate) fn handle_error(&mut self, error: Error, now: Instant) -> (Recovery, Error) {
        self.due = Due::Now;
        // A commit has the same error for each of its partitions, and the first has been acted on.
        if self
            .member
            .lost
            .as_ref()
            .is_some_and(|loss| loss.code() == error.code() && !loss.is_fatal())
            && error.code().is_some()
        {
            return (Recovery::Rejoin, error);
        }
        let is_member = self.member.group.generation > 0;
        let operation = if is_member { Operation::GroupMember } else { Operation::JoinGroup };
        match (error.code(), &mut self.protocol) {
            (Some(ErrorCode::REBALANCE_IN_PROGRESS), Protocol::Classic(classic)) => {
                classic.rejoin()
            }
            (Some(ErrorCode::STALE_MEMBER_EPOCH), _) => self.member.next_heartbeat = now,
            _ => {}
        }
        if error.code() == Some(ErrorCode::FENCED_INSTANCE_ID)
            && let Protocol::Classic(classic) = &mut self.protocol
            && classic.blame_late_join(now)
        {
            let cause = error.clone().hint("its own join that had timed out may have arrived");
            self.start_over(cause, true);
            return (Recovery::Rejoin, error);
        }
        let recovery = Recovery::of(operation, &error);
        let error =
            if recovery == Recovery::EndHandle { advise(error).fatal() } else { advise(error) };
        if matches!(recovery, Recovery::Rejoin | Recovery::EndHandle) {
            let unknown = [ErrorCode::UNKNOWN_MEMBER_ID, ErrorCode::GROUP_ID_NOT_FOUND];
            self.start_over(
                error.clone(),
                error.code().is_some_and(|code| unknown.contains(&code)),
            );
        }
        (recovery, error)
    }

    /// For when the [session has ended](Self::session_end).
    pub(crate) fn expire(&mut self, now: Instant) {
        let message = if self.member.revoke_by.is_some_and(|at| now >= at) {
            "the coordinator has not confirmed a revocation within max.poll.interval.ms"
        } else {
            "the coordinator did not confirm this member within the session timeout (session.timeout.ms)"
        };
        self.lose(Error::timeout(message, None));
    }

    /// Gives everything up, and joins as a new member would.
    pub(crate) fn lose(&mut self, cause: Error) {
        self.start_over(cause, false);
    }

    /// The same, for a cluster that has never heard of this member.
    pub(crate) fn leave_cluster(&mut self, cause: Error) {
        self.start_over(cause, true);
        self.member.retry.allow_retry();
    }

    fn start_over(&mut self, cause: Error, is_unknown: bool) {
        match &mut self.protocol {
            Protocol::Classic(protocol) => protocol.start_over(&mut self.member, is_unknown),
            Protocol::Consumer(protocol) => protocol.start_over(is_unknown),
            Protocol::Share(protocol) => protocol.start_over(),
        }
        self.member.step_outside();
        (self.member.lost, self.due) = (Some(cause), Due::Now);
    }
}

fn advise(error: Error) -> Error {
    error.clone().hint(match error.code() {
        _ if error.kind() == ErrorKind::Fenced => "another consumer has the same group.instance.id",
        Some(ErrorCode::INVALID_SESSION_TIMEOUT) => {
            "session.timeout.ms must lie between the broker's group.min.session.timeout.ms and its maximum"
        }
        Some(ErrorCode::INCONSISTENT_GROUP_PROTOCOL) => {
            "its members must have a partition.assignment.strategy in common"
        }
        Some(ErrorCode::UNSUPPORTED_ASSIGNOR) => "check group.remote.assignor",
        _ => return error,
    })
}
