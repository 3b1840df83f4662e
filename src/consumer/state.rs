//! A consumer's state machine, which ties its parts together.
//!
//! The work follows from the state, not from events: any owned partition without a position gets a
//! lookup, any with one is fetched, and any that the group wants back is revoked.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::Instant;

use super::assignment::Assignment;
use super::budget::Budget;
use super::commit_call::CommitCall;
use super::commit_queue::{CommitBatch, CommitQueue};
use super::coordination::Coordination;
use super::delivery::{Delivery, Next, Undecoded, rewind_after_panic};
use super::env::Env;
use super::event::Event;
use super::feedback::Note;
use super::figures::Figures;
use super::handlers::Handlers;
use super::offer::{Offer, Offered};
use super::ownership::{Ownership, Parts, wants_to_be_member};
use super::partition::Partition;
use super::poll_timer::PollTimer;
use super::precedence::Precedence;
use super::records::{OwnedRecord, Records};
use super::renewal::{Renewal, Renewer};
use super::resolver::{Lookup, OffsetResolver, begin_lookups};
use super::subscription::{Selection, Subscription};
use super::survey::Surveyor;
use crate::batch::{BadBatch, Run};
use crate::checkpoint::Checkpoint;
use crate::cluster::rpc::{ByPartition, GroupMetadata, LogQuery, PartitionCommit};
use crate::cluster::{Cluster, Snapshot, Urgency};
use crate::config::{CommitMode, Settings};
use crate::engine::{Due, Engine, Lifecycle, Machine, Survey, log};
use crate::error::{Error, ErrorKind, Result};
use crate::group::{GroupMachine, Job, Membership, Response};
use crate::health::Health;
use crate::metrics::{ConsumerMetrics, Source};
use crate::net::{Destination, Failure};
use crate::types::{NodeId, SeekTo, TopicPartition};
use crate::util::Pool;

/// A turn that is shorter lets a heartbeat through within a few more, which is soon enough.
pub(super) const LONG_TURN: Duration = Duration::from_millis(100);

pub(super) type Shared = Engine<State>;

pub(super) struct Context {
    pub(super) cluster: Cluster,
    pub(super) settings: Arc<Settings>,
    pub(super) budget: Budget,
    /// For responses and for decompressed records.
    pub(super) pool: Pool,
}

pub(super) enum Task {
    Coordinate,
    Fetch(NodeId),
    LookUp(Lookup),
    RefreshEnds(NodeId, Vec<LogQuery<i64>>),
    SweepPool,
}

pub(super) enum Errand {
    Commit(GroupMetadata, CommitBatch),
    Renew(Renewal),
}

pub(super) struct State {
    env: Env,
    lifecycle: Lifecycle,
    subscription: Subscription,
    ownership: Ownership,
    assignment: Assignment,
    commits: CommitQueue,
    timer: PollTimer,
    offer: Option<Offer>,
    coordination: Coordination,
    has_panicked: bool,
    tasks: Vec<Task>,
    started: Instant,
}

impl State {
    pub(super) fn new(
        env: Env,
        membership: Option<Membership>,
        renewer: Renewer,
        now: Instant,
    ) -> Self {
        let group = env.settings.consumer.group_id.non_empty();
        Self {
            lifecycle: Lifecycle::new("the consumer", &env.settings.common, group),
            subscription: Subscription::new(),
            commits: CommitQueue::new(&env, renewer, membership.is_some(), now),
            ownership: Ownership::new(membership),
            assignment: Assignment::new(Precedence::new(&env.settings)),
            timer: PollTimer::new(&env.settings.consumer, now),
            coordination: Coordination::new(&env),
            offer: None,
            has_panicked: false,
            tasks: vec![Task::SweepPool, Task::Coordinate],
            started: now,
            env,
        }
    }

    #[inline]
    fn parts(&mut self, now: Instant) -> (&mut Ownership, Parts<'_>) {
        let Self { env, lifecycle, subscription, ownership, assignment, commits, timer, .. } = self;
        (
            ownership,
            Parts {
                is_running: lifecycle.is_running(),
                subscription,
                assignment,
                commits,
                timer,
                env,
                now,
            },
        )
    }

    fn reconcile(&mut self, now: Instant) {
        let (ownership, mut parts) = self.parts(now);
        ownership.reconcile(&mut parts);
    }

    #[inline]
    fn check_session(&mut self, now: Instant) {
        let (ownership, mut parts) = self.parts(now);
        ownership.check_session(&mut parts);
    }

    pub(super) fn resolver(&mut self, now: Instant) -> (&mut Assignment, OffsetResolver<'_>) {
        let Self { env, subscription, assignment, commits, timer, .. } = self;
        (
            assignment,
            OffsetResolver {
                env,
                commits,
                baselines: &subscription.baselines,
                calls: timer.calls(),
                now,
            },
        )
    }

    pub(super) fn assignment(&self) -> &Assignment {
        &self.assignment
    }

    pub(super) fn assignment_mut(&mut self) -> (&mut Assignment, &mut Env) {
        (&mut self.assignment, &mut self.env)
    }

    pub(super) fn subscription(&self) -> &Subscription {
        &self.subscription
    }

    pub(super) fn commits(&self) -> &CommitQueue {
        &self.commits
    }

    pub(super) fn coordination(&mut self) -> &mut Coordination {
        &mut self.coordination
    }

    fn wants_to_be_member(&self) -> bool {
        wants_to_be_member(self.lifecycle.is_running(), &self.timer, &self.subscription)
    }

    // Receiving

    /// Notes that the application has asked for more, and so has finished with what it had.
    pub(super) fn begin_receiving(&mut self, now: Instant) {
        // It may have been the driver, and not the application, that was held up.
        if self.ownership.membership().is_some() && now >= self.timer.deadline() {
            self.reconcile(now);
        }
        let was_absent = self.timer.is_absent();
        if let Some(turn) = self.timer.begin_call(now).filter(|turn| *turn >= LONG_TURN) {
            self.coordination.note_long_turn(turn, now);
        }
        let (ownership, mut parts) = self.parts(now);
        ownership.finish_revoking(&mut parts);
        if was_absent {
            self.reconcile(now);
        }
    }

    /// A peek is enough for this.
    pub(super) fn end_receiving(&mut self, now: Instant) {
        self.timer.end_call(now);
    }

    pub(super) fn has_events(&self) -> bool {
        !self.env.events.is_empty()
            || self.ownership.has_untold_revocation()
            || self.has_panicked
            || !self.lifecycle.is_running()
    }

    pub(super) fn receive_due(&self, wants_records: bool) -> Due {
        let has_records = if wants_records { self.assignment.records_due() } else { Due::Never };
        Due::now_if(self.has_events()).min(has_records.max(self.records_due()))
    }

    /// When the coordinator's task has had its chance.
    #[inline]
    pub(super) fn records_due(&self) -> Due {
        self.coordination.records_due(|| self.coordinator_due().min(self.commits.timeout()))
    }

    /// With `most_records` of zero, only the other events come.
    pub(super) fn next(&mut self, most_records: usize, now: Instant) -> Result<Next> {
        // The call was left unpolled for too long.
        if self.timer.is_absent() {
            self.begin_receiving(now);
        }
        self.timer.continue_call(most_records > 0);
        self.check_session(now);
        if let Some(lost) = self.env.events.take_lost() {
            return Ok(Next::Event(lost));
        }
        self.lifecycle.check_running()?;
        if std::mem::take(&mut self.has_panicked) {
            rewind_after_panic(&mut self.assignment, self.timer.calls())?;
        }
        if let Some(revocation) = self.ownership.take_revocation(self.timer.calls(), &self.env) {
            return Ok(Next::Event(Event::Revoking(revocation)));
        }
        if let Some(event) = self.env.events.take_next() {
            return event.map(Next::Event);
        }
        if most_records == 0 || !self.records_due().has_come(now) {
            return Ok(Next::Nothing);
        }
        self.coordination.end_right_of_way();
        Ok(Delivery { env: &mut self.env, timer: &mut self.timer, most_records, now }
            .next(&mut self.assignment))
    }

    /// A whole call for one record, and an offer of more, if those are the next of `name`'s run and
    /// there is nothing else to see to. A peek is enough for this, and it must be the last change.
    pub(super) fn continue_run(
        &mut self,
        name: &TopicPartition,
        now: Instant,
    ) -> Option<(OwnedRecord, Offered)> {
        if self.has_events()
            || self.ownership.is_revoking()
            || self.timer.is_absent()
            || self.coordination.has_right_of_way()
        {
            return None;
        }
        let (offer, offered, first) = Offer::new(self.assignment.in_mid_run(name)?, now)?;
        self.timer.begin_call(now);
        self.timer.hand_out(1);
        self.timer.end_call(now);
        self.offer = Some(offer);
        Some((first, offered))
    }

    pub(super) fn decoded(
        &mut self,
        undecoded: Undecoded,
        run: Result<Option<Run>, BadBatch>,
        most_records: usize,
        now: Instant,
    ) -> Option<Records> {
        self.check_session(now);
        let mut delivery =
            Delivery { env: &mut self.env, timer: &mut self.timer, most_records, now };
        delivery.decoded(&mut self.assignment, undecoded, run)
    }

    pub(super) fn handle_note(&mut self, note: Note, now: Instant) {
        match note {
            Note::Panicked => self.has_panicked = true,
            Note::RevocationDropped(call) => {
                let (ownership, mut parts) = self.parts(now);
                ownership.handle_revocation_dropped(call, &mut parts);
            }
        }
    }

    // The application's other calls

    pub(super) fn select(&mut self, selection: Selection, now: Instant) -> Result<()> {
        self.lifecycle.check_running()?;
        if selection.needs_group() != self.ownership.membership().is_some() {
            let message = "a consumer either subscribes or is assigned partitions: make another one to change that";
            return Err(Error::config(message));
        }
        self.subscription.select(selection, &self.env)?;
        self.subscription.follow(&mut self.env, now);
        self.reconcile(now);
        Ok(())
    }

    pub(super) fn partition(&self, name: &TopicPartition) -> Result<&Partition> {
        self.lifecycle.check_running()?;
        self.assignment.require(name)
    }

    pub(super) fn seek(&mut self, name: &TopicPartition, to: SeekTo, now: Instant) -> Result<()> {
        self.lifecycle.check_running()?;
        let (assignment, mut resolver) = self.resolver(now);
        resolver.seek(&mut *assignment.require_mut(name)?, to)
    }

    pub(super) fn restore(&mut self, checkpoint: &Checkpoint, now: Instant) -> Result<()> {
        self.lifecycle.check_running()?;
        checkpoint.check()?;
        let (assignment, mut resolver) = self.resolver(now);
        resolver.restore(&mut *assignment.require_mut(checkpoint.topic_partition())?, checkpoint);
        Ok(())
    }

    pub(super) fn set_all_paused(&mut self, is_paused: bool, now: Instant) {
        // Time spent paused does not count as time away.
        if self.lifecycle.is_running() {
            self.reconcile(now);
        }
        self.assignment.set_all_paused(is_paused);
    }

    pub(super) fn set_paused(
        &mut self,
        names: &[TopicPartition],
        is_paused: bool,
        now: Instant,
    ) -> Result<()> {
        names.iter().try_for_each(|name| self.partition(name).map(drop))?;
        // Time spent paused does not count as time away.
        self.reconcile(now);
        names.iter().for_each(|name| self.assignment.change(name, |it| it.set_paused(is_paused)));
        Ok(())
    }

    pub(super) fn require_marks(&mut self) -> Result<()> {
        if self.env.settings.consumer.group_id.non_empty().is_none()
            || self.commits.mode() == CommitMode::Marked
        {
            return Ok(());
        }
        if self.timer.calls() > 0 {
            let error = Error::config("the commit mode cannot change once a consumer has received");
            return Err(error.hint("build it with CommitMode::Marked"));
        }
        self.commits.require_marks();
        self.assignment.change_each(|partition| partition.progress.mode = CommitMode::Marked);
        Ok(())
    }

    /// Ownership and the generation are read together. If another member gets the partitions after
    /// that, the generation goes too, and the group refuses the offsets.
    pub(super) fn commit_call(&mut self, now: Instant) -> Result<CommitCall<'_>> {
        self.lifecycle.check_running()?;
        if self.env.settings.consumer.group_id.non_empty().is_none() {
            return Err(Error::config("committing needs a group.id"));
        }
        self.check_session(now);
        let Self { env, assignment, commits, ownership, timer, .. } = self;
        Ok(CommitCall { env, assignment, commits, ownership, calls: timer.calls(), now })
    }

    /// Begins to commit what is done and to leave. `fatal` is the error, if that is why.
    pub(super) fn close(&mut self, fatal: Option<Error>, began: Instant) {
        if !self.lifecycle.is_running() {
            return;
        }
        // A job that keeps coming back to find nothing new may never run long enough for a renewal.
        if self.commits.renewals.can_expire() {
            let renewal = self.take_renewal(began);
            self.commits.renewals.put_aside(renewal);
        }
        let (surveyor, _, assignment) = self.surveyor(began);
        let held_back = surveyor.held_back(assignment);
        self.env.events.begin_closing(held_back);
        self.lifecycle.close(fatal, began);
        self.reconcile(began);
    }

    /// How the consumer ended, once it has.
    pub(super) fn outcome(&self) -> Option<Result<()>> {
        let failure = self.lifecycle.fatal().or(self.env.events.closing_failure());
        self.lifecycle.has_ended().then(|| failure.cloned().map_or(Ok(()), Err))
    }

    // Monitoring

    pub(super) fn follow_marks(&mut self, handlers: Option<Weak<dyn Handlers>>) {
        (self.env.follows_marks, self.env.handlers) = (true, handlers);
        self.assignment.change_each(|partition| partition.progress.mode = CommitMode::Marked);
    }

    fn metrics(&mut self, health: Health, now: Instant) -> ConsumerMetrics {
        let Self { env, subscription, ownership, timer, assignment, .. } = self;
        let figures = Figures { env, subscription, ownership, timer, now };
        ConsumerMetrics { elapsed: now - self.started, ..figures.metrics(assignment, health) }
    }

    pub(super) fn labels(&self) -> Vec<(&'static str, String)> {
        self.ownership.group(&self.env).labels()
    }

    fn surveyor(&mut self, now: Instant) -> (Surveyor<'_>, &Subscription, &mut Assignment) {
        let Self { env, subscription, ownership, commits, timer, assignment, .. } = self;
        let (membership, has_ready) = (ownership.membership(), assignment.index().has_ready());
        let handlers = env.handlers();
        let surveyor = Surveyor { env, commits, timer, membership, handlers, has_ready, now };
        (surveyor, subscription, assignment)
    }

    // The coordinator's errands

    fn take_renewal(&mut self, now: Instant) -> Option<Renewal> {
        self.commits.take_renewal(self.ownership.group(&self.env), &mut self.assignment, now)
    }

    pub(super) fn handle_commit_response(
        &mut self,
        exchange: (CommitBatch, Result<ByPartition<()>, Failure>),
        coordinator: Option<&Destination>,
        now: Instant,
    ) {
        self.coordination.end_job(coordinator, &self.env);
        let Self { commits, assignment, env, ownership, .. } = self;
        let judge = |error, partition: Option<&_>, env: &mut _| {
            ownership.judge_commit_error(error, partition, env, now)
        };
        commits.handle_response(exchange, (assignment, env), judge, now);
        self.check_session(now);
    }

    pub(super) fn handle_renewal_end(
        &mut self,
        unanswered: &[PartitionCommit],
        coordinator: Option<&Destination>,
        now: Instant,
    ) {
        self.coordination.end_job(coordinator, &self.env);
        self.commits.renewals.note_unanswered(unanswered, now);
    }

    /// Once it is closing: for how much longer a renewal is worth waiting for.
    pub(super) fn patience_with_renewal(&self) -> Option<Duration> {
        (!self.lifecycle.is_running()).then(|| self.closing_patience())
    }

    /// For how long a consumer that is closing waits for anything but its last commit and its leave.
    fn closing_patience(&self) -> Duration {
        *self.env.settings.common.close_timeout / 6
    }
}

impl Machine for State {
    type Context = Context;
    type Metadata = Arc<Snapshot>;
    type Task = Task;

    fn lifecycle(&self) -> &Lifecycle {
        &self.lifecycle
    }

    fn handle_metadata(&mut self, metadata: Arc<Snapshot>, now: Instant) {
        let earlier = std::mem::replace(&mut self.env.metadata, metadata.clone());
        if metadata.has_left_cluster_of(&earlier) {
            self.coordination.known = None;
            let (ownership, mut parts) = self.parts(now);
            ownership.leave_cluster(&mut parts);
        }
        self.subscription.follow(&mut self.env, now);
        let is_by_hand = self.ownership.membership().is_none();
        let (assignment, mut resolver) = self.resolver(now);
        assignment.change_each(|partition| resolver.handle_metadata(partition, is_by_hand));
        for error in
            self.subscription.topics().iter().filter_map(|topic| metadata.topic(topic).err())
        {
            // It may yet appear, and should be read soon after.
            self.env.cluster.request_refresh(Urgency::Soon);
            if !error.is_retriable() && self.subscription.is_older_than(&metadata) {
                self.env.events.raise(error);
            }
        }
        self.ownership.report_unassigned_topics(&mut self.env);
        self.reconcile(now);
    }

    fn poll_timeout(&self) -> Due {
        Due::now_if(!self.tasks.is_empty())
            .min(self.assignment.index().due())
            .min(self.commits.timeout())
            .min(self.ownership.timeout(self.wants_to_be_member(), &self.timer))
    }

    fn handle_timeout(&mut self, now: Instant) {
        self.commits.handle_timeout((&mut self.assignment, &mut self.env), self.timer.calls(), now);
        if self.ownership.timeout(self.wants_to_be_member(), &self.timer).has_come(now) {
            self.reconcile(now);
        }
        for name in self.assignment.index().timed_out(now) {
            self.assignment.change(&name, |partition| partition.handle_timeout(&mut self.env, now));
        }
        self.tasks.extend(begin_lookups(&mut self.assignment).into_iter().map(Task::LookUp));
    }

    fn poll_task(&mut self) -> Option<Task> {
        self.tasks.pop().or_else(|| self.assignment.take_new_source().map(Task::Fetch))
    }

    fn survey(&mut self, survey: &mut Survey<'_>) {
        if !self.lifecycle.is_running() {
            return;
        }
        let queries = self.env.ends.begin(&self.assignment, survey.now());
        self.tasks.extend(queries.into_iter().map(|(node, it)| Task::RefreshEnds(node, it)));
        let (surveyor, subscription, assignment) = self.surveyor(survey.now());
        surveyor.subscription(subscription, survey);
        surveyor.partitions(assignment, survey);
    }

    #[inline]
    fn catch_up(&mut self) {
        if let Some(offer) = self.offer.take() {
            offer.withdraw(&mut self.assignment, &mut self.env.metrics, self.timer.calls());
        }
    }

    #[inline]
    fn derive(&mut self) {
        if let Some(error) = self.env.events.take_fatal().filter(|_| self.lifecycle.is_running()) {
            self.close(Some(error.clone()), Instant::now());
            log!(error, %error, "a consumer has stopped");
        }
        self.ownership.finish_releasing(&mut self.assignment, &self.commits);
        let is_done = || {
            !self.coordination.is_busy()
                && self.coordinator_due() != Due::Now
                && self.ownership.has_left()
        };
        if self.lifecycle.is_closing() && is_done() {
            self.end(self.lifecycle.refusal());
        }
    }

    fn end(&mut self, reason: Error) {
        let cause =
            self.commits.last_error().filter(|_| reason.kind() == ErrorKind::Timeout).cloned();
        let reason = match cause {
            Some(cause) => reason.with_code_of(&cause).caused_by(cause),
            None => reason,
        };
        self.commits.fail_all(&reason, &mut self.env);
        self.assignment.names().iter().for_each(|name| drop(self.assignment.remove(name)));
        self.subscription.stop_watching();
        self.lifecycle.stop(Some(reason));
        self.lifecycle.end();
    }
}

impl GroupMachine for State {
    type Errand = Errand;

    fn metadata(&self) -> &Snapshot {
        &self.env.metadata
    }

    fn coordinator_due(&self) -> Due {
        let due = self.ownership.due().min(Due::now_if(self.commits.renewals.has_one_put_aside()));
        if !self.ownership.may_commit() {
            return due;
        }
        match self.commits.due() {
            Due::Never => due.min(self.commits.renewal_due(&self.assignment)),
            commit_due => due.min(commit_due),
        }
    }

    fn poll_coordinator(&mut self, now: Instant) -> Option<Job<Errand>> {
        let job = if let Some(renewal) = self.commits.renewals.take_put_aside() {
            Job::Errand(Errand::Renew(renewal))
        } else if let Some(request) = {
            let (ownership, mut parts) = self.parts(now);
            ownership.poll(&mut parts)
        } {
            Job::Membership(request)
        } else if !self.ownership.may_commit() {
            return None;
        } else if self.commits.due().has_come(now) {
            Job::Errand(Errand::Commit(
                self.ownership.group(&self.env),
                self.commits.next_batch(now),
            ))
        } else {
            Job::Errand(Errand::Renew(self.take_renewal(now)?))
        };
        self.coordination.begin_job();
        Some(job)
    }

    fn handle_group_response(
        &mut self,
        response: Option<Response>,
        coordinator: Option<&Destination>,
        sent_at: Instant,
        now: Instant,
    ) {
        self.coordination.end_job(coordinator, &self.env);
        if let Some(response) = response {
            let (ownership, mut parts) = self.parts(now);
            ownership.handle_response(response, sent_at, &mut parts);
        }
    }

    fn confirm_membership(&mut self, sent_at: Instant) {
        self.ownership.confirm(sent_at);
        self.commits.excuse_wait_until(sent_at);
    }

    /// Its last commit needs the generation that is about to begin. If that does not come soon, the
    /// group is waiting for someone else, and the present one will do.
    fn patience_with_rebalance(&self) -> Option<Duration> {
        let patience =
            if self.ownership.owns_any() { self.closing_patience() } else { Duration::ZERO };
        (!self.wants_to_be_member()).then_some(patience)
    }
}

impl Source<ConsumerMetrics> for Shared {
    fn snapshot(&self) -> ConsumerMetrics {
        let (brokers, mut state) = (self.cluster.broker_metrics(), self.peek());
        let health = state.health();
        ConsumerMetrics { brokers, ..state.metrics(health, Instant::now()) }
    }
}
