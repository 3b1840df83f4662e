//! Taking on partitions and giving them up.
//!
//! ```text
//! assigned --> revoking --------> releasing ------> gone
//!    |         (the application   (its last commit
//!    |          finishes)          is in flight)
//!    +------------+------------------+------------> lost
//! ```

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::assignment::Assignment;
use super::commit_queue::CommitQueue;
use super::env::Env;
use super::event::Revocation;
use super::partition::Partition;
use super::poll_timer::{PollTimer, Supply};
use super::subscription::Subscription;
use crate::cluster::Urgency;
use crate::cluster::rpc::GroupMetadata;
use crate::config::CommitMode;
use crate::engine::{Due, Recovery, log};
use crate::error::{Error, ErrorCode, ErrorKind};
use crate::group::{Membership, Request, Response, View};
use crate::types::TopicPartition;

/// The rest of a consumer's state, which a change of ownership changes too.
pub(super) struct Parts<'a> {
    pub(super) is_running: bool,
    pub(super) subscription: &'a mut Subscription,
    pub(super) assignment: &'a mut Assignment,
    pub(super) commits: &'a mut CommitQueue,
    pub(super) timer: &'a mut PollTimer,
    pub(super) env: &'a mut Env,
    pub(super) now: Instant,
}

impl Parts<'_> {
    fn view<'a>(&'a self, owned: &'a BTreeSet<TopicPartition>) -> View<'a> {
        View {
            wants_to_be_member: wants_to_be_member(self.is_running, self.timer, self.subscription),
            topics: self.subscription.topics(),
            pattern: self.subscription.pattern(),
            owned,
            snapshot: &self.env.metadata,
        }
    }

    /// Forgets a partition. `loss` is why, if that was not in good order.
    fn remove(&mut self, name: &TopicPartition, loss: Option<&Error>) {
        let Some(mut partition) = self.assignment.remove(name) else { return };
        if self.is_running {
            partition.recover();
        }
        if let Some(loss) = loss {
            partition.assignment().loss.set(loss.clone());
            self.env.metrics.lost_partitions += 1;
        }
        self.env.events.gone(name, loss);
        // The group may have no commit to say how far it was read.
        if self.commits.mode() == CommitMode::Manual
            && let Some(finished) = partition.position_before(self.timer.calls())
        {
            self.subscription.baselines.note_left(name, finished, self.now);
        }
    }
}

pub(super) fn wants_to_be_member(
    is_running: bool,
    timer: &PollTimer,
    subscription: &Subscription,
) -> bool {
    is_running && !timer.is_absent() && !subscription.is_empty()
}

struct Revoking {
    partitions: Vec<TopicPartition>,
    deadline: Instant,
    /// The number of the receive call that told the application.
    told_by: Option<u64>,
    is_dropped: bool,
}

pub(super) struct Ownership {
    /// `None` if partitions are assigned by hand.
    membership: Option<Membership>,
    /// What the group is told: the assignment, and `releasing`.
    owned: BTreeSet<TopicPartition>,
    revoking: Option<Revoking>,
    /// Those whose last commit has no outcome yet.
    releasing: BTreeSet<TopicPartition>,
    /// Whether some have been released since the last reconciliation.
    has_released: bool,
    unassigned_since: Option<Instant>,
    rebalancing_since: Option<Instant>,
}

impl Ownership {
    pub(super) fn new(membership: Option<Membership>) -> Self {
        let (owned, releasing) = Default::default();
        Self {
            membership,
            owned,
            revoking: None,
            releasing,
            has_released: false,
            unassigned_since: None,
            rebalancing_since: None,
        }
    }

    pub(super) fn membership(&self) -> Option<&Membership> {
        self.membership.as_ref()
    }

    pub(super) fn group(&self, env: &Env) -> GroupMetadata {
        let outsider = || GroupMetadata::outsider(&env.settings.consumer.group_id);
        self.membership.as_ref().map_or_else(outsider, |membership| membership.group().clone())
    }

    pub(super) fn owns_any(&self) -> bool {
        !self.owned.is_empty()
    }

    /// For how long it has been a member that the group gives nothing.
    pub(super) fn unassigned_for(&self, now: Instant) -> Duration {
        self.unassigned_since.map_or(Duration::ZERO, |since| now - since)
    }

    /// When time alone calls for a [reconciliation](Self::reconcile).
    pub(super) fn timeout(&self, wants_to_be_member: bool, timer: &PollTimer) -> Due {
        let Some(membership) = &self.membership else { return Due::Never };
        let absence = wants_to_be_member.then(|| timer.deadline());
        let session_end = membership.session_end().filter(|_| self.owns_any());
        Due::from(absence)
            .min(session_end.into())
            .min(self.revoking.as_ref().map(|it| it.deadline).into())
    }

    /// When the coordinator's task is to [poll](Self::poll).
    pub(super) fn due(&self) -> Due {
        Due::now_if(self.has_released)
            .min(self.membership.as_ref().map_or(Due::Never, Membership::due))
    }

    pub(super) fn may_commit(&self) -> bool {
        self.membership.as_ref().is_none_or(Membership::may_commit)
    }

    /// Whether it has nothing, and is in no group, as of the last poll.
    pub(super) fn has_left(&self) -> bool {
        !self.owns_any() && self.membership.as_ref().is_none_or(Membership::is_outside)
    }

    pub(super) fn poll(&mut self, parts: &mut Parts<'_>) -> Option<Request> {
        self.reconcile(parts);
        self.membership.as_mut()?.poll(&parts.view(&self.owned), parts.now)
    }

    /// Moves what is owned towards what should be.
    pub(super) fn reconcile(&mut self, parts: &mut Parts<'_>) {
        self.check_presence(parts);
        self.check_session(parts);
        if let Some(membership) = &mut self.membership {
            membership.update_target(&parts.view(&self.owned));
        }
        let target = match &self.membership {
            _ if !parts.is_running => BTreeSet::new(),
            Some(membership) => membership.target().clone(),
            None => parts.subscription.assigned().cloned().unwrap_or_default(),
        };
        self.finish_revoking(parts);
        self.revoke(&target, parts);
        self.finish_releasing(parts.assignment, parts.commits);
        self.has_released = false;
        let is_settled = self.revoking.is_none() && self.releasing.is_empty();
        let is_in_session = |it: &Membership| it.session_end().is_some_and(|end| parts.now < end);
        if self.membership.as_ref().is_none_or(|membership| is_settled && is_in_session(membership))
        {
            self.assign(target, parts);
        }
    }

    /// Leaves the group if the application has stayed away for too long.
    fn check_presence(&mut self, parts: &mut Parts<'_>) {
        let Some(membership) = &mut self.membership else { return };
        let is_all_paused =
            parts.assignment.iter().len() > 0 && parts.assignment.iter().all(Partition::is_paused);
        let supply = if is_all_paused {
            Supply::Paused
        } else if parts.assignment.records_due().has_come(parts.now) {
            Supply::Ready
        } else {
            Supply::Empty
        };
        if wants_to_be_member(parts.is_running, parts.timer, parts.subscription)
            && parts.timer.check(supply, parts.now)
        {
            let limit = parts.timer.limit();
            let message = format_args!(
                "the application did not receive for {limit:?} (max.poll.interval.ms)"
            );
            membership.lose(Error::timeout(message, None));
        }
    }

    /// Gives everything up if the group has, or may have, given it to others.
    #[inline]
    pub(super) fn check_session(&mut self, parts: &mut Parts<'_>) {
        let Some(membership) = &mut self.membership else { return };
        if !self.owned.is_empty() && membership.session_end().is_some_and(|end| parts.now >= end) {
            membership.expire(parts.now);
        }
        if let Some(cause) = membership.take_loss() {
            self.lose_all(cause, parts);
        }
    }

    /// No position means anything in another cluster. Each partition starts again from the commit that
    /// the group has there, which may have been translated for it.
    pub(super) fn leave_cluster(&mut self, parts: &mut Parts<'_>) {
        let cause = Error::new(ErrorKind::Network, "the client has moved to another cluster");
        parts.commits.renewals.leave_cluster();
        match &mut self.membership {
            Some(membership) => membership.leave_cluster(cause),
            None => self.lose_all(cause, parts),
        }
        self.check_session(parts);
        parts.subscription.baselines.leave_cluster();
    }

    #[cold]
    fn lose_all(&mut self, cause: Error, parts: &mut Parts<'_>) {
        let (names, loss) = (parts.assignment.names(), loss_by(cause.clone()));
        if let partitions @ 1.. = names.len() {
            log!(warn, %cause, partitions, "a consumer has lost its partitions");
        }
        parts.commits.fail_all(&loss, parts.env);
        names.iter().for_each(|name| parts.remove(name, Some(&loss)));
        self.owned.clear();
        self.releasing.clear();
        self.revoking = None;
    }

    fn assign(&mut self, target: BTreeSet<TopicPartition>, parts: &mut Parts<'_>) {
        let partitions: Vec<_> =
            target.into_iter().filter(|name| !parts.assignment.contains(name)).collect();
        if partitions.is_empty() {
            return;
        }
        let round = parts.env.cluster.request_refresh(Urgency::Now);
        let mode = if parts.env.follows_marks { CommitMode::Marked } else { parts.commits.mode() };
        for name in &partitions {
            let mut partition = Partition::new(name.clone(), mode, parts.env, parts.now);
            partition.await_round(round);
            partition.await_own_commit(self.releasing.contains(name));
            parts.assignment.insert(partition);
            parts.env.events.assigned(name.clone());
            self.owned.insert(name.clone());
        }
        log!(info, ?partitions, "assigned");
    }

    /// Stops the partitions that are not in `target`, and begins to give them up.
    fn revoke(&mut self, target: &BTreeSet<TopicPartition>, parts: &mut Parts<'_>) {
        let unwanted =
            parts.assignment.iter().map(Partition::name).filter(|name| !target.contains(name));
        // Nobody needs telling of partitions never heard of, or taken away by the application itself.
        let must_tell = self.membership.is_some() && parts.is_running;
        let (to_tell, silent): (Vec<_>, _) =
            unwanted.cloned().partition(|name| must_tell && parts.env.events.is_announced(name));
        self.release(silent, None, parts);
        if to_tell.is_empty() || self.revoking.is_some() {
            return;
        }
        for name in &to_tell {
            parts.assignment.change(name, Partition::revoke);
            parts.env.events.forget_position(name);
        }
        // The group waits for one poll interval, which must also do for the commit and the rejoin. But
        // a turn that is under way began before the group's clock, and may take all of it.
        let deadline = parts.now + parts.timer.limit() * 4 / 5;
        let deadline = parts.timer.turn_deadline().map_or(deadline, |turn| turn.max(deadline));
        self.revoking =
            Some(Revoking { partitions: to_tell, deadline, told_by: None, is_dropped: false });
    }

    pub(super) fn is_revoking(&self) -> bool {
        self.revoking.is_some()
    }

    pub(super) fn has_untold_revocation(&self) -> bool {
        self.revoking.as_ref().is_some_and(|revoking| revoking.told_by.is_none())
    }

    /// The revocation that the application has yet to be told of.
    pub(super) fn take_revocation(&mut self, call: u64, env: &Env) -> Option<Revocation> {
        let revoking = self.revoking.as_mut().filter(|revoking| revoking.told_by.is_none())?;
        revoking.told_by = Some(call);
        let (partitions, feedback) = (revoking.partitions.clone(), env.feedback.clone());
        Some(Revocation { partitions, deadline: revoking.deadline, call, feedback })
    }

    pub(super) fn handle_revocation_dropped(&mut self, call: u64, parts: &mut Parts<'_>) {
        if let Some(revoking) = self.revoking.as_mut().filter(|it| it.told_by == Some(call)) {
            revoking.is_dropped = true;
            self.finish_revoking(parts);
        }
    }

    /// Releases the revoked partitions once the application has let go and received again.
    #[inline]
    pub(super) fn finish_revoking(&mut self, parts: &mut Parts<'_>) {
        let has_let_go = |it: &Revoking| {
            it.is_dropped && it.told_by.is_some_and(|call| parts.timer.calls() > call)
        };
        let is_in_order = !parts.is_running || self.revoking.as_ref().is_some_and(has_let_go);
        let Some(Revoking { partitions, .. }) =
            self.revoking.take_if(|it| is_in_order || parts.now >= it.deadline)
        else {
            return;
        };
        let mut loss = None;
        if !is_in_order {
            let partitions = partitions.clone();
            log!(warn, ?partitions, "a revocation outlasted max.poll.interval.ms");
            loss = Some(loss_by(Error::timeout(
                "its revocation outlasted max.poll.interval.ms",
                None,
            )));
        }
        self.release(partitions, loss.as_ref(), parts);
    }

    /// Commits what is done, and forgets the partitions.
    fn release(
        &mut self,
        partitions: Vec<TopicPartition>,
        loss: Option<&Error>,
        parts: &mut Parts<'_>,
    ) {
        if partitions.is_empty() {
            return;
        }
        for name in &partitions {
            let (commits, calls) = (&mut *parts.commits, parts.timer.calls());
            parts
                .assignment
                .change(name, |partition| commits.commit_for_release(partition, calls, parts.now));
            parts.commits.fail_unconfirmed(name, parts.env);
            parts.remove(name, loss);
            self.releasing.insert(name.clone());
        }
        log!(info, ?partitions, "releasing");
    }

    /// Lets go of the partitions whose last commit has an outcome.
    #[inline]
    pub(super) fn finish_releasing(&mut self, assignment: &mut Assignment, commits: &CommitQueue) {
        if self.releasing.is_empty() {
            return;
        }
        self.releasing.retain(|name| {
            if commits.is_pending(name) {
                return true;
            }
            match assignment.get_mut(name) {
                Some(mut assigned_again) => assigned_again.await_own_commit(false),
                None => _ = self.owned.remove(name),
            }
            self.has_released = true;
            false
        });
    }

    /// Notes that the coordinator still knew the member when asked at `sent_at`, during a rebalance.
    pub(super) fn confirm(&mut self, sent_at: Instant) {
        if let Some(membership) = &mut self.membership {
            membership.confirm(sent_at);
        }
    }

    pub(super) fn handle_response(
        &mut self,
        response: Response,
        sent_at: Instant,
        parts: &mut Parts<'_>,
    ) {
        let Some(membership) = &mut self.membership else { return };
        let (before, now) = (membership.group().generation, parts.now);
        if let Some(error) = membership.handle_response(response, sent_at, now) {
            parts.env.events.raise(error);
        }
        if membership.is_rebalancing() {
            parts.commits.excuse_wait_until(now);
        }
        let generation = membership.group().generation;
        parts.env.metrics.rebalances += u64::from(generation > 0 && generation != before);
        self.reconcile(parts);
        let Some(membership) = &self.membership else { return };
        let is_unassigned = generation > 0 && membership.target().is_empty();
        self.unassigned_since = is_unassigned.then(|| self.unassigned_since.unwrap_or(now));
        let is_done =
            generation > 0 && !membership.is_rebalancing() && self.owned == *membership.target();
        if generation != before || membership.is_rebalancing() {
            self.rebalancing_since.get_or_insert(sent_at);
        }
        if let Some(since) = self.rebalancing_since.take_if(|_| is_done) {
            parts.env.metrics.rebalance_latency.add(now - since);
        }
        if membership.is_stable() && self.owned == *membership.target() {
            parts.subscription.baselines.settle(&self.owned, now);
        }
        if membership.lacks_metadata() {
            parts.env.cluster.request_refresh(Urgency::Soon);
        }
    }

    /// Lets the membership learn from a commit's error, and makes that retriable if waiting helps.
    pub(super) fn judge_commit_error(
        &mut self,
        error: Error,
        partition: Option<&Partition>,
        env: &mut Env,
        now: Instant,
    ) -> Error {
        let Some(membership) = &mut self.membership else {
            return match error.code() {
                Some(ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::ILLEGAL_GENERATION) => {
                    error.hint("a group that has members takes commits only from them")
                }
                _ => error,
            };
        };
        let is_released = partition.is_none_or(Partition::is_revoked);
        let (recovery, error) = membership.handle_error(error, now);
        // The rejoin waits for a released partition's commit, so retrying that would hold it up. And
        // if its topic is gone, there is nothing to commit to, and the group will soon know.
        let is_pointless = error.code() == Some(ErrorCode::REBALANCE_IN_PROGRESS)
            || error.kind() == ErrorKind::UnknownTopic;
        match recovery {
            Recovery::EndHandle => {
                env.events.raise(error.clone());
                error
            }
            _ if recovery == Recovery::Rejoin || (is_released && is_pointless) => {
                error.with_kind(ErrorKind::NotAssigned).not_retriable()
            }
            _ => recovery.mark(error),
        }
    }

    /// Only the leader knows that nobody reads a topic for want of its permission.
    pub(super) fn report_unassigned_topics(&self, env: &mut Env) {
        for topic in self.membership.iter().flat_map(Membership::unassigned_topics) {
            if let Err(error) = env.metadata.topic(&topic)
                && error.kind() == ErrorKind::Authorization
                && env.metadata.partition_count(&topic).is_none()
            {
                let error = error.context("this member leads its group, and cannot assign a topic");
                env.events
                    .raise(error.hint("each member must be allowed to describe the topics of all"));
            }
        }
    }
}

fn loss_by(cause: Error) -> Error {
    Error::new(ErrorKind::NotAssigned, "the partition was lost").caused_by(cause)
}
