//! The commit queue. It holds the newest offset of each partition, and one request is in flight at
//! a time, so commits cannot overtake each other.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::assignment::{Assignment, recreated_since};
use super::env::Env;
use super::partition::Partition;
use super::progress::Offset;
use super::records::Position;
use super::renewal::{Renewal, Renewals, Renewer};
use crate::checkpoint::Checkpoint;
use crate::cluster::rpc::{ByPartition, GroupMetadata, PartitionCommit};
use crate::config::CommitMode;
use crate::engine::{Due, RetryState, api_timeout};
use crate::error::{Error, ErrorKind, Result};
use crate::group::GroupOffsets;
use crate::net::Failure;
use crate::types::{TopicId, TopicPartition};
use crate::util::lock;

pub(super) type CommitResults = Vec<(TopicPartition, Result<()>)>;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

/// Gathers the results of one call to commit, and sends them when the last partition lets go of it.
struct Tally {
    results: Mutex<CommitResults>,
    caller: Option<oneshot::Sender<CommitResults>>,
}

impl Tally {
    fn is_awaited(&self) -> bool {
        self.caller.as_ref().is_some_and(|caller| !caller.is_closed())
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        if let Some(caller) = self.caller.take() {
            _ = caller.send(std::mem::take(&mut lock(&self.results)));
        }
    }
}

struct Pending {
    commit: PartitionCommit,
    /// That of the last request for this partition.
    number: u64,
    since: Instant,
    /// The topic that its offset is of. It is not sent until metadata has shown that to be the present one.
    unconfirmed_topic: Option<TopicId>,
    /// With the number of their request. Those that nobody awaits are dropped as others come.
    tallies: Vec<(u64, Arc<Tally>)>,
}

/// One OffsetCommit.
pub(super) struct CommitBatch {
    pub(super) commits: Vec<PartitionCommit>,
    /// It answers the requests up to this number.
    up_to: u64,
    sent_at: Instant,
}

pub(super) struct CommitQueue {
    mode: CommitMode,
    pending: BTreeMap<TopicPartition, Pending>,
    requests: u64,
    interval: Duration,
    next_auto_commit: Instant,
    time_limit: Duration,
    /// No pending commit runs out of time before this.
    next_expiry: Due,
    retry: RetryState,
    pub(super) renewals: Renewals,
}

impl CommitQueue {
    pub(super) fn new(env: &Env, renewer: Renewer, is_member: bool, now: Instant) -> Self {
        let consumer = &env.settings.consumer;
        Self {
            // Without a group there is nowhere to commit to, and no need to track what is done.
            mode: consumer
                .group_id
                .non_empty()
                .map_or(CommitMode::Manual, |_| *consumer.commit_mode),
            pending: BTreeMap::new(),
            requests: 0,
            interval: SHORTEST_INTERVAL.max(*consumer.auto_commit_interval),
            next_auto_commit: now + *consumer.auto_commit_interval,
            time_limit: *env.settings.common.api_timeout,
            next_expiry: Due::Never,
            retry: env.retries.unlogged().start(),
            renewals: Renewals::new(renewer, is_member, *consumer.group_protocol),
        }
    }

    pub(super) fn mode(&self) -> CommitMode {
        self.mode
    }

    pub(super) fn require_marks(&mut self) {
        self.mode = CommitMode::Marked;
    }

    pub(super) fn is_pending(&self, partition: &TopicPartition) -> bool {
        self.pending.contains_key(partition)
    }

    pub(super) fn last_error(&self) -> Option<&Error> {
        self.retry.last_error()
    }

    /// For how long what is done may rightly wait for its commit.
    pub(super) fn pace(&self) -> Duration {
        if self.mode == CommitMode::Manual { Duration::ZERO } else { self.interval }
    }

    /// The offset that the group should get for a partition, if any.
    pub(super) fn wanted(&self, partition: &mut Partition, calls: u64) -> Option<i64> {
        if self.mode == CommitMode::Manual || partition.position().is_none() {
            // A transaction may have committed a later one since.
            let is_owed = |it: &i64| {
                Some(*it) > partition.commits.committed() || self.is_pending(partition.name())
            };
            return partition.commits.furthest_request().filter(is_owed);
        }
        let done = partition.progress.done(calls)?;
        Some(partition.commits.at_least(done).next)
    }

    /// Commits `positions`, or without any, all that was handed out or marked.
    pub(super) fn commit(
        &mut self,
        positions: Option<&[Position]>,
        (assignment, env): (&mut Assignment, &mut Env),
        calls: u64,
        now: Instant,
    ) -> oneshot::Receiver<CommitResults> {
        let (offsets, lost) = match positions {
            Some(positions) => furthest_of(positions, assignment),
            None => (self.handed_out_or_marked(assignment, env, calls), env.events.lost().clone()),
        };
        self.request_all(offsets, lost, (assignment, env), now)
    }

    /// Commits exactly `offsets`.
    pub(super) fn commit_offsets(
        &mut self,
        offsets: &[Checkpoint],
        (assignment, env): (&mut Assignment, &mut Env),
        now: Instant,
    ) -> oneshot::Receiver<CommitResults> {
        let (mut accepted, mut refused, mut unconfirmed) =
            (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for offset in offsets {
            let name = offset.topic_partition().clone();
            match env.events.check_not_lost(&name).and_then(|()| assignment.require_for(offset)) {
                Ok(mut partition) => {
                    partition.commits.set_floor(offset.into());
                    partition.commits.set_metadata(offset);
                    accepted.insert(name, offset.into());
                    if offset.topic_id.is_known() && !partition.has_seen_topic() {
                        unconfirmed.push(offset);
                    }
                }
                Err(error) => drop(refused.insert(name, error)),
            }
        }
        let results = self.request_all(accepted, refused, (assignment, env), now);
        for offset in unconfirmed {
            if let Some(pending) = self.pending.get_mut(offset.topic_partition()) {
                pending.unconfirmed_topic = Some(offset.topic_id);
            }
        }
        results
    }

    /// Lets a commit that has waited for the id of its partition's topic go out, or fails it.
    pub(super) fn confirm_topic(&mut self, partition: &mut Partition, id: TopicId, env: &mut Env) {
        let Some(pending) = self.pending.get_mut(partition.name()) else { return };
        match pending.unconfirmed_topic.take() {
            Some(expected) if expected.conflicts_with(id) => {
                partition.commits.withdraw();
                self.forget_topic_of(partition.name(), &recreated_since(partition.name()), env);
            }
            Some(_) => pending.commit.topic_id = partition.topic_id(),
            None => {}
        }
    }

    /// For a partition that is given up, whose topic's id will therefore never be learnt.
    pub(super) fn fail_unconfirmed(&mut self, name: &TopicPartition, env: &mut Env) {
        if self.pending.get(name).is_some_and(|it| it.unconfirmed_topic.is_some()) {
            let message =
                "it was given up before its topic could be compared with the checkpoint's";
            self.forget_topic_of(name, &Error::new(ErrorKind::NotAssigned, message), env);
        }
    }

    /// Has automatic commits go at least as far as `offset`.
    pub(super) fn mark(
        &mut self,
        partition: &mut Partition,
        offset: &Checkpoint,
        now: Instant,
    ) -> Result<()> {
        let (name, next) = (partition.name(), offset.next_offset);
        if self.mode == CommitMode::Manual {
            return Err(Error::config("marks need a group.id and automatic commits"));
        }
        if partition.position().is_none_or(|it| it.next < next) {
            let message = format!("offset {next} of {name} is beyond what has been handed out");
            return Err(Error::config(message).with_partition(name));
        }
        partition.commits.mark(offset);
        partition.progress.mark_before(offset.into(), now);
        Ok(())
    }

    /// A pending commit is as good as a renewal.
    pub(super) fn renewal_due(&self, assignment: &Assignment) -> Due {
        let mut renewals = assignment.index().renewals();
        renewals.find(|(_, name)| !self.is_pending(name)).map(|(at, _)| *at).into()
    }

    /// One that is due. It takes along the partitions that are halfway to theirs.
    pub(super) fn take_renewal(
        &mut self,
        group: GroupMetadata,
        assignment: &mut Assignment,
        now: Instant,
    ) -> Option<Renewal> {
        if !self.renewal_due(assignment).has_come(now) {
            return None;
        }
        let horizon = now + self.renewals.interval(self.mode).unwrap_or_default() / 2;
        let due = assignment.index().renewals().take_while(|(at, _)| *at <= horizon);
        let names =
            due.map(|(_, name)| name.clone()).filter(|name| !self.is_pending(name)).collect();
        Some(self.renewals.begin(group, names, assignment, self.mode, now))
    }

    /// Hands offsets of assigned partitions to a transaction.
    pub(super) fn offer(
        &self,
        group: GroupMetadata,
        furthest: BTreeMap<TopicPartition, Offset>,
        assignment: &mut Assignment,
        now: Instant,
    ) -> Result<GroupOffsets> {
        let interval = self.renewals.interval(CommitMode::Manual);
        let (mut offsets, mut losses, mut receipts) = (BTreeMap::new(), Vec::new(), Vec::new());
        for (name, offset) in furthest {
            let mut partition = assignment.require_mut(&name)?;
            partition.commits.renew_after(interval, now);
            losses.push(partition.assignment().loss.clone());
            receipts.push(partition.assignment().receipt.clone());
            offsets.insert(name, partition.commits.offer_to_transaction(offset));
        }
        Ok(GroupOffsets { group, offsets, renewal: self.renewals.last_end(), losses, receipts })
    }

    /// One call's requests, and the partitions for which it has failed already.
    fn request_all(
        &mut self,
        offsets: BTreeMap<TopicPartition, Offset>,
        lost: BTreeMap<TopicPartition, Error>,
        (assignment, env): (&mut Assignment, &mut Env),
        now: Instant,
    ) -> oneshot::Receiver<CommitResults> {
        env.metrics.failed_commits += lost.len() as u64;
        let failures =
            lost.into_iter().map(|(name, error)| (name.clone(), Err(commit_failure(&name, error))));
        let (caller, results) = oneshot::channel();
        let tally =
            Arc::new(Tally { results: Mutex::new(failures.collect()), caller: Some(caller) });
        for (name, offset) in offsets {
            assignment
                .change(&name, |partition| self.request(partition, offset, Some(&tally), now));
        }
        results
    }

    /// Leaves out a partition that was lost and has come back, until the application has heard so.
    fn handed_out_or_marked(
        &self,
        assignment: &mut Assignment,
        env: &Env,
        calls: u64,
    ) -> BTreeMap<TopicPartition, Offset> {
        let mut offsets = BTreeMap::new();
        assignment.change_each(|partition| {
            let name = partition.name().clone();
            let Some(position) =
                partition.position().filter(|_| !env.events.lost().contains_key(&name))
            else {
                return;
            };
            // What a panic dropped comes again, so it does not count as handed out.
            let is_cautious =
                self.mode == CommitMode::Marked || partition.progress.first_panicked().is_some();
            let offset = if is_cautious { partition.progress.done(calls) } else { Some(position) };
            offsets.extend(offset.map(|offset| (name, offset)));
        });
        offsets
    }

    /// Commits what is done in a partition, unless commits are manual or the group has it already.
    pub(super) fn commit_done(&mut self, partition: &mut Partition, calls: u64, now: Instant) {
        // During a seek, what is done may be about to be undone.
        if self.mode == CommitMode::Manual
            || partition.position().is_none()
            || partition.unconfirmed_topic().is_some()
        {
            return;
        }
        let Some(done) = partition.progress.done(calls) else { return };
        let pending = self.pending.get(partition.name()).map(|pending| pending.commit.offset.next);
        let latest = pending.or(partition.commits.stored().map(|stored| stored.next));
        if latest != Some(partition.commits.at_least(done).next)
            || partition.commits.has_new_metadata()
        {
            self.request(partition, done, None, now);
        }
    }

    /// Commits for a partition that is being given up. Its next owner must not start from a commit
    /// that arrived late.
    pub(super) fn commit_for_release(
        &mut self,
        partition: &mut Partition,
        calls: u64,
        now: Instant,
    ) {
        self.commit_done(partition, calls, now);
        if !self.is_pending(partition.name())
            && let Some(stored) = self.renewals.threatened_commit(partition, now)
        {
            self.request(partition, stored, None, now);
        }
    }

    /// For a partition that starts from the commit which its group has.
    pub(super) fn adopt(&mut self, partition: &mut Partition, stored: Offset, now: Instant) {
        self.renewals.confirm(partition, stored, self.mode, now);
        // Its age is not known.
        partition.commits.renew_after(partition.commits.renew_at().map(|_| Duration::ZERO), now);
    }

    fn request(
        &mut self,
        partition: &mut Partition,
        offset: Offset,
        tally: Option<&Arc<Tally>>,
        now: Instant,
    ) {
        self.requests += 1;
        let (name, number) = (partition.name().clone(), self.requests);
        let offset = partition.commits.request(offset);
        let commit =
            PartitionCommit { partition: name.clone(), topic_id: partition.topic_id(), offset };
        let earlier = self.pending.remove(&name);
        let unconfirmed_topic =
            earlier.as_ref().and_then(|it| it.unconfirmed_topic).or(partition.unconfirmed_topic());
        let (since, mut tallies) = earlier.map_or((now, Vec::new()), |it| (it.since, it.tallies));
        if tallies.len() == tallies.capacity() {
            tallies.retain(|(_, tally)| tally.is_awaited());
        }
        tallies.extend(tally.map(|tally| (number, tally.clone())));
        self.pending.insert(name, Pending { commit, number, since, unconfirmed_topic, tallies });
        self.next_expiry = self.next_expiry.min(Due::At(now + self.time_limit));
    }

    /// A rebalance may rightly outlast the time limit of the commits that wait for its end.
    pub(super) fn excuse_wait_until(&mut self, time: Instant) {
        self.pending.values_mut().for_each(|pending| pending.since = pending.since.max(time));
    }

    pub(super) fn timeout(&self) -> Due {
        self.next_expiry
            .min((self.mode != CommitMode::Manual).then_some(self.next_auto_commit).into())
    }

    /// Runs the timer, and fails commits whose time is up.
    pub(super) fn handle_timeout(
        &mut self,
        (assignment, env): (&mut Assignment, &mut Env),
        calls: u64,
        now: Instant,
    ) {
        if self.mode != CommitMode::Manual && now >= self.next_auto_commit {
            self.next_auto_commit = now + self.interval;
            assignment.change_each(|partition| self.commit_done(partition, calls, now));
        }
        if !self.next_expiry.has_come(now) {
            return;
        }
        let late =
            self.pending.iter().filter(|(_, pending)| now >= pending.since + self.time_limit);
        for name in Vec::from_iter(late.map(|(name, _)| name.clone())) {
            let error = api_timeout(&env.settings.common, "it", self.last_error().cloned());
            assignment.change(&name, |partition| partition.commits.doubt(&error));
            self.resolve(&name, u64::MAX, Err(error), env);
        }
        self.next_expiry =
            self.pending.values().map(|pending| pending.since + self.time_limit).min().into();
    }

    /// When the next request is due.
    pub(super) fn due(&self) -> Due {
        Due::now_if(self.sendable().next().is_some()).max(self.retry.due())
    }

    fn sendable(&self) -> impl Iterator<Item = &PartitionCommit> {
        self.pending.values().filter(|it| it.unconfirmed_topic.is_none()).map(|it| &it.commit)
    }

    /// Everything that can be sent.
    pub(super) fn next_batch(&self, now: Instant) -> CommitBatch {
        CommitBatch {
            commits: self.sendable().cloned().collect(),
            up_to: self.requests,
            sent_at: now,
        }
    }

    /// `judge` is given each partition's error, and makes it retriable if waiting helps.
    pub(super) fn handle_response(
        &mut self,
        (batch, response): (CommitBatch, Result<ByPartition<()>, Failure>),
        (assignment, env): (&mut Assignment, &mut Env),
        mut judge: impl FnMut(Error, Option<&Partition>, &mut Env) -> Error,
        now: Instant,
    ) {
        if response.as_ref().is_err_and(|failure| failure.maybe_received) {
            self.renewals.note_unanswered(&batch.commits, now);
        }
        if response.is_ok() {
            env.metrics.commit_latency.add(now - batch.sent_at);
        }
        let mut to_retry = None;
        for PartitionCommit { partition: name, topic_id, offset } in batch.commits {
            let result = match &response {
                Ok(results) => results.get(&name).copied(),
                Err(failure) => Err(failure.error.clone()),
            };
            let result = result.map_err(|error| judge(error, assignment.get(&name), env));
            if let Some(error) = result.as_ref().err().filter(|error| error.is_retriable()) {
                to_retry = Some(error.clone());
                continue;
            }
            if let Some(mut partition) =
                assignment.get_mut(&name).filter(|it| it.topic_id() == topic_id)
            {
                match &result {
                    Ok(()) => {
                        self.renewals.confirm(&mut partition, Offset::from(&offset), self.mode, now)
                    }
                    Err(error) => partition.commits.doubt(error),
                }
            }
            self.resolve(&name, batch.up_to, result, env);
            if let Some(newer) = self.pending.get_mut(&name) {
                newer.since = now;
            }
        }
        match to_retry {
            Some(error) => self.retry.failed(&error, now),
            None => self.retry.reset(),
        }
    }

    /// For partitions that are gone.
    pub(super) fn fail_all(&mut self, error: &Error, env: &mut Env) {
        for name in Vec::from_iter(self.pending.keys().cloned()) {
            self.resolve(&name, u64::MAX, Err(error.clone()), env);
        }
    }

    /// For a partition whose topic has been recreated.
    pub(super) fn forget_topic_of(&mut self, name: &TopicPartition, error: &Error, env: &mut Env) {
        self.resolve(name, u64::MAX, Err(error.clone()), env);
    }

    /// Gives `result` to the requests for a partition up to the number `up_to`.
    fn resolve(&mut self, name: &TopicPartition, up_to: u64, result: Result<()>, env: &mut Env) {
        let Some(pending) = self.pending.get_mut(name) else { return };
        let result = result.map_err(|error| commit_failure(name, error));
        env.metrics.commits += u64::from(result.is_ok());
        env.metrics.failed_commits += u64::from(result.is_err());
        let mut is_awaited = false;
        for (_, tally) in pending.tallies.extract_if(.., |(number, _)| *number <= up_to) {
            is_awaited |= tally.is_awaited();
            lock(&tally.results).push((name.clone(), result.clone()));
        }
        if pending.number <= up_to {
            self.pending.remove(name);
        }
        if let (Err(error), false) = (result, is_awaited) {
            env.events.commit_failed(error);
        }
    }
}

/// The furthest current position in each partition, and why the others were lost if they were.
pub(super) fn furthest_of(
    positions: &[Position],
    assignment: &Assignment,
) -> (BTreeMap<TopicPartition, Offset>, BTreeMap<TopicPartition, Error>) {
    let (mut offsets, mut lost) = (BTreeMap::<_, Offset>::new(), BTreeMap::new());
    for position in positions {
        let name = position.topic_partition().clone();
        if assignment.is_current(position) {
            let furthest = offsets.entry(name).or_insert(position.offset());
            *furthest = std::cmp::max_by_key(*furthest, position.offset(), |it| it.next);
        } else if let Some(loss) = position.completion.assignment.loss.cause() {
            lost.insert(name, loss.clone());
        }
    }
    lost.retain(|name, _| !offsets.contains_key(name));
    (offsets, lost)
}

fn commit_failure(name: &TopicPartition, error: Error) -> Error {
    error.context(format_args!("committing {name} failed")).with_partition(name)
}
