//! One owned partition: where it is read from, its queue, and what it needs next.
//!
//! Whatever restarts reading changes its version, and answers that were asked for under another
//! version are discarded.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

use super::commit_state::CommitState;
use super::ends::LogEnds;
use super::env::Env;
use super::event::GapCause;
use super::fetch_buffer::FetchBuffer;
use super::flow::{Credit, EndState};
use super::index::{FetchNeed, Needs};
use super::precedence::Standing;
use super::progress::{AssignmentEpoch, Offset, Progress, Unfinished};
use super::rewinds::Rewinds;
use super::session::{FetchPosition, Wanted};
use crate::checkpoint::Checkpoint;
use crate::cluster::rpc::LATEST;
use crate::cluster::{Leader, Urgency};
use crate::config::{CommitMode, IsolationLevel};
use crate::engine::{RetryState, log};
use crate::error::Error;
use crate::metrics::PartitionState;
use crate::types::{NodeId, TopicId, TopicPartition};
use crate::util::Pool;

/// One that no partition has had before, not even in an earlier assignment.
pub(super) fn new_version() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

pub(super) enum Reading {
    /// It starts at the group's committed offset, once its last owner's commit has landed.
    FromCommit {
        awaits_own_commit: bool,
    },
    /// It starts where the leader says.
    FromListOffsets(OffsetLookup),
    At(FetchBuffer),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct OffsetLookup {
    pub(super) timestamp: i64,
    pub(super) purpose: Purpose,
    /// For a real timestamp, the end of the log. It is looked up first, so that a record that
    /// arrives between the two requests is not skipped.
    pub(super) log_end: Option<i64>,
}

impl OffsetLookup {
    pub(super) fn next_timestamp(&self) -> i64 {
        if self.timestamp >= 0 && self.log_end.is_none() { LATEST } else { self.timestamp }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Purpose {
    /// The reset policy, for want of a committed offset.
    Start,
    Seek,
    /// To learn at which end of the log this offset has fallen off.
    OutOfRange(i64),
    Gap {
        cause: GapCause,
        expected: i64,
    },
}

/// Something that only the application can resolve, by a seek or a skip.
struct Stall {
    error: Error,
    /// Where a skip goes on, for a batch that cannot be read.
    resume_at: Option<i64>,
    report_at: Instant,
}

/// What holds a partition back. It outlasts the recreation of its topic.
#[derive(Clone, Copy)]
struct Brakes {
    is_paused: bool,
    is_revoked: bool,
    credit: Credit,
    /// No record from here on is handed out.
    stop_at: Option<i64>,
}

/// Which broker has its records.
#[derive(Default)]
struct Route {
    /// The round of metadata that it waits for. An earlier one could name a topic that has been
    /// recreated since, and a commit or a seek would then seem to be the old topic's.
    awaited_round: Option<u64>,
    topic_id: TopicId,
    leader: Option<Leader>,
    /// The replica that the leader has sent this consumer to, and until when (KIP-392).
    follower: Option<(NodeId, Instant)>,
}

pub(super) struct Partition {
    assignment: Arc<AssignmentEpoch>,
    version: u64,
    reading: Reading,
    brakes: Brakes,
    stall: Option<Box<Stall>>,
    route: Route,
    /// The number of the lookup in flight.
    lookup: Option<u64>,
    retry: RetryState,
    /// How far the last fetch said that it can be read.
    log_end: Option<i64>,
    /// As a fetch or a lookup last said. Only figures go by them, since a lookup's may be ahead of the
    /// replica that is read from.
    ends: Option<LogEnds>,
    rewinds: Rewinds,
    /// Whether the application has moved or resumed it, and no fetch has served it since.
    is_awaited: bool,
    caught_up_at: Option<i64>,
    /// When it was assigned, or last had something handed out.
    moved_at: Instant,
    /// The number of the last receive call that returned its records, and the first one's offset.
    last_handed_out: Option<(u64, i64)>,
    /// `None` if partitions take turns.
    standing: Option<Box<Standing>>,
    pub(super) progress: Progress,
    pub(super) commits: CommitState,
}

impl Partition {
    pub(super) fn new(name: TopicPartition, mode: CommitMode, env: &Env, now: Instant) -> Self {
        Self {
            assignment: Arc::new(AssignmentEpoch::new(name, env.feedback.clone())),
            version: new_version(),
            reading: Reading::FromCommit { awaits_own_commit: false },
            brakes: Brakes {
                is_paused: false,
                is_revoked: false,
                credit: Credit::UNLIMITED,
                stop_at: None,
            },
            stall: None,
            route: Route::default(),
            lookup: None,
            retry: env.retries.start(),
            log_end: None,
            ends: None,
            rewinds: Rewinds::default(),
            is_awaited: false,
            caught_up_at: None,
            moved_at: now,
            last_handed_out: None,
            standing: None,
            progress: Progress::new(mode),
            commits: CommitState::default(),
        }
    }

    pub(super) fn name(&self) -> &TopicPartition {
        &self.assignment.partition
    }

    pub(super) fn assignment(&self) -> &Arc<AssignmentEpoch> {
        &self.assignment
    }

    pub(super) fn version(&self) -> u64 {
        self.version
    }

    // Its position

    pub(super) fn reading(&self) -> &Reading {
        &self.reading
    }

    pub(super) fn buffer(&self) -> Option<&FetchBuffer> {
        match &self.reading {
            Reading::At(buffer) => Some(buffer),
            _ => None,
        }
    }

    pub(super) fn buffer_mut(&mut self) -> Option<&mut FetchBuffer> {
        match &mut self.reading {
            Reading::At(buffer) => Some(buffer),
            _ => None,
        }
    }

    pub(super) fn has_records(&self) -> bool {
        self.buffer().is_some_and(FetchBuffer::has_records)
    }

    pub(super) fn position(&self) -> Option<Offset> {
        self.buffer().map(FetchBuffer::position)
    }

    pub(super) fn checkpoint(&self) -> Option<Checkpoint> {
        // Until metadata has come, the id is that of the checkpoint which was restored.
        Some(Checkpoint {
            topic_id: self.topic_id(),
            ..self.assignment.checkpoint(self.position()?)
        })
    }

    pub(super) fn await_own_commit(&mut self, must_wait: bool) {
        if let Reading::FromCommit { awaits_own_commit } = &mut self.reading {
            *awaits_own_commit = must_wait;
        }
    }

    /// `calls` counts the application's calls to receive.
    pub(super) fn set_position(&mut self, position: Offset, calls: u64) {
        if let Some(earlier) = self.position().filter(|earlier| position.next < earlier.next) {
            self.rewinds.add(position.next..earlier.next, Instant::now());
        }
        self.move_to(Reading::At(FetchBuffer::new(position)));
        self.progress.seek(position, calls);
        self.commits.seek(position.next);
    }

    pub(super) fn rewinds(&self) -> &Rewinds {
        &self.rewinds
    }

    /// The first record that the application has yet to finish. An explicit commit finishes all before
    /// it, and for a transactional consumer nothing else does.
    pub(super) fn first_unfinished(&mut self, env: &Env, calls: u64) -> Option<Unfinished> {
        self.take_receipt();
        let first = match env.is_transactional {
            true => self.commits.first_uncommitted(),
            false => self.progress.first_unfinished(calls),
        }?;
        let offset = first.offset.max(self.commits.furthest_request().unwrap_or(0));
        (offset < self.position()?.next).then_some(Unfinished { offset, ..first })
    }

    /// Learns what a transaction has committed.
    pub(super) fn take_receipt(&mut self) {
        if let Some(offset) = self.assignment.receipt.take() {
            self.commits.confirm_by_transaction(offset);
        }
    }

    pub(super) fn look_up(&mut self, timestamp: i64, purpose: Purpose) {
        self.move_to(Reading::FromListOffsets(OffsetLookup { timestamp, purpose, log_end: None }));
    }

    pub(super) fn move_to(&mut self, reading: Reading) {
        self.restart(reading);
        self.caught_up_at = None;
        if self.stall.take().is_some() {
            // As with a pause, time spent stopped does not count as time spent failing.
            self.retry.reset();
        }
    }

    /// Throws away what is buffered. It is fetched again when it is needed.
    pub(super) fn discard(&mut self) {
        if let Some(buffer) = self.buffer() {
            self.restart(Reading::At(buffer.emptied()));
        }
    }

    fn restart(&mut self, reading: Reading) {
        (self.reading, self.version, self.lookup) = (reading, new_version(), None);
        self.retry.allow_retry();
    }

    /// Starts a new assignment epoch, so that no offset of the old topic can be committed to the new.
    pub(super) fn recreate(&mut self, env: &Env, now: Instant) {
        self.retry.reset();
        *self = Self {
            brakes: self.brakes,
            standing: self.standing.take().map(|it| Box::new(Standing::new(it.share, now))),
            ..Self::new(self.name().clone(), self.progress.mode, env, now)
        };
    }

    pub(super) fn begin_lookup(&mut self, number: u64) {
        self.lookup = Some(number);
    }

    /// Returns whether the answer is still wanted.
    pub(super) fn end_lookup(&mut self, number: u64) -> bool {
        self.lookup.take_if(|own| *own == number).is_some()
    }

    // Its leader

    pub(super) fn topic_id(&self) -> TopicId {
        self.route.topic_id
    }

    pub(super) fn leader(&self) -> Option<Leader> {
        self.route.leader
    }

    pub(super) fn has_follower(&self) -> bool {
        self.route.follower.is_some()
    }

    /// The broker to fetch from.
    pub(super) fn source(&self) -> Option<NodeId> {
        let leader = self.route.leader?;
        Some(self.route.follower.map_or(leader.node, |(node, _)| node))
    }

    pub(super) fn await_round(&mut self, round: u64) {
        self.route.awaited_round = Some(round);
    }

    /// Whether metadata from `answered_round` is fresh enough for it.
    pub(super) fn accepts_round(&mut self, answered_round: u64) -> bool {
        self.route.awaited_round.take_if(|round| answered_round >= *round);
        self.route.awaited_round.is_none()
    }

    pub(super) fn set_leader(&mut self, leader: Option<Leader>, env: &Env) {
        self.route.follower.take_if(|(node, _)| !env.metadata.brokers.contains_key(node));
        if self.route.leader != leader {
            (self.route.leader, self.route.follower, self.lookup) = (leader, None, None);
            self.retry.allow_retry();
        }
        if let Some(leader) = leader.filter(|leader| leader.topic_id.is_known()) {
            self.route.topic_id = *self.assignment.topic_id.get_or_init(|| leader.topic_id);
        }
    }

    /// For a position that is from the topic with this id. If metadata has yet to come and has another,
    /// the topic has been recreated.
    pub(super) fn expect_topic(&mut self, id: TopicId) {
        if self.assignment.topic_id.get().is_none() {
            self.route.topic_id = id;
        }
    }

    /// Whether metadata has told which topic it is of.
    pub(super) fn has_seen_topic(&self) -> bool {
        self.assignment.topic_id.get().is_some() || self.route.leader.is_some()
    }

    /// The topic that its position is of, if that may have been recreated since.
    pub(super) fn unconfirmed_topic(&self) -> Option<TopicId> {
        Some(self.route.topic_id).filter(|id| id.is_known() && !self.has_seen_topic())
    }

    pub(super) fn follow(&mut self, replica: NodeId, until: Instant) {
        self.route.follower = Some((replica, until));
    }

    /// What its next fetch asks, if it has somewhere to fetch from.
    pub(super) fn fetch_position(&self) -> Option<FetchPosition> {
        let Leader { epoch, topic_id, .. } = self.route.leader?;
        let buffer = self.buffer().filter(|it| it.can_fetch() && !it.needs_validation(epoch))?;
        Some(FetchPosition {
            topic_id,
            offset: buffer.fetch_from().next,
            leader_epoch: epoch,
            version: self.version,
        })
    }

    // Its log's end

    pub(super) fn set_fetched_ends(&mut self, ends: LogEnds, isolation: IsolationLevel) {
        (self.log_end, self.ends) = (Some(ends.readable(isolation)), Some(ends));
    }

    /// Unless a fetch has told newer ones.
    pub(super) fn set_listed_ends(&mut self, ends: LogEnds) {
        self.ends = self.ends.filter(|known| known.as_of > ends.as_of).or(Some(ends));
    }

    pub(super) fn ends(&self) -> Option<LogEnds> {
        self.ends
    }

    pub(super) fn lag(&self, isolation: IsolationLevel) -> Option<u64> {
        let end = self.ends?.readable(isolation);
        Some(end.saturating_sub(self.position()?.next).try_into().unwrap_or(0))
    }

    fn is_at_log_end(&self) -> bool {
        self.position().zip(self.log_end).is_some_and(|(position, end)| position.next >= end)
    }

    pub(super) fn check_caught_up(&mut self, env: &mut Env) {
        let settings = &env.settings.consumer;
        if (*settings.caught_up_events || *settings.caught_up_offsets)
            && self.is_at_log_end()
            && let Some(end) =
                self.checkpoint().filter(|it| Some(it.next_offset) != self.caught_up_at)
        {
            self.caught_up_at = Some(end.next_offset);
            env.events.caught_up(end, *settings.caught_up_offsets);
        }
    }

    pub(super) fn note_progress(&mut self, now: Instant) {
        self.moved_at = now;
    }

    pub(super) fn note_fetched(&mut self, now: Instant) {
        if let Some(standing) = &mut self.standing {
            standing.fetched_at = now;
        }
    }

    /// What was fetched has turned out to have records for the application.
    fn note_fed(&mut self) {
        if let Some(standing) = &mut self.standing {
            standing.fed_at = standing.fetched_at;
        }
    }

    pub(super) fn note_handed_out(&mut self, call: u64, first_offset: i64) {
        self.last_handed_out = Some((call, first_offset));
        self.note_fed();
    }

    /// Its position, less any records that `call` returned, which the application may still be handling.
    pub(super) fn position_before(&self, call: u64) -> Option<Offset> {
        let next = self.position()?.next;
        let in_hand = self.last_handed_out.filter(|(by, _)| *by == call);
        Some(Offset::at(in_hand.map_or(next, |(_, first)| first.min(next))))
    }

    pub(super) fn fed_at(&self) -> Instant {
        self.standing.as_ref().map_or(self.moved_at, |it| it.fed_at)
    }

    pub(super) fn active_at(&self) -> Instant {
        self.standing.as_ref().map_or(self.moved_at, |it| it.fetched_at.max(self.moved_at))
    }

    // What holds it back

    pub(super) fn is_paused(&self) -> bool {
        self.brakes.is_paused
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stall.is_some()
    }

    pub(super) fn is_revoked(&self) -> bool {
        self.brakes.is_revoked
    }

    pub(super) fn stop_at(&self) -> Option<i64> {
        self.brakes.stop_at
    }

    fn stops_before(&self, offset: i64) -> bool {
        self.brakes.stop_at.is_some_and(|stop_at| offset >= stop_at)
    }

    pub(super) fn set_paused(&mut self, is_paused: bool) {
        if std::mem::replace(&mut self.brakes.is_paused, is_paused) != is_paused {
            // Time spent paused does not count as time spent failing.
            self.retry.reset();
            self.hurry();
        }
    }

    /// Its next fetch does not wait for a long poll.
    pub(super) fn hurry(&mut self) {
        self.is_awaited = true;
        self.note_fetched(Instant::now());
        self.note_fed();
    }

    pub(super) fn set_credit(&mut self, credit: Credit) {
        self.brakes.credit = credit;
    }

    pub(super) fn set_share(&mut self, bytes: usize) {
        let since = self.moved_at;
        self.standing.get_or_insert_with(|| Box::new(Standing::new(bytes, since))).share = bytes;
    }

    fn fetch_bytes(&self) -> usize {
        self.brakes.credit.fetch_bytes.min(self.standing.as_ref().map_or(usize::MAX, |it| it.share))
    }

    pub(super) fn set_stop_at(&mut self, offset: Option<i64>) {
        self.brakes.stop_at = offset;
    }

    pub(super) fn revoke(&mut self) {
        self.brakes.is_revoked = true;
        self.discard();
        self.retry.reset();
    }

    /// Frees its room in `fetch.buffer.bytes` for others. What only waits for credit is kept.
    pub(super) fn make_room(&mut self, pool: &Pool) {
        let is_only_waiting = self.is_flowing() && !self.is_at_stop();
        match self.buffer_mut() {
            Some(buffer) if is_only_waiting => buffer.detach(pool),
            _ => self.discard(),
        }
    }

    fn is_flowing(&self) -> bool {
        !self.brakes.is_paused && !self.brakes.is_revoked && self.stall.is_none()
    }

    fn is_at_stop(&self) -> bool {
        self.position().is_some_and(|position| self.stops_before(position.next))
    }

    /// Whether the application would take records from it.
    pub(super) fn takes_records(&self) -> bool {
        self.is_flowing() && self.brakes.credit.takes_records && !self.is_at_stop()
    }

    /// Whether it can hand out a record, and would have the same [needs](Self::needs) afterwards.
    pub(super) fn is_in_mid_run(&self) -> bool {
        self.takes_records()
            && self.brakes.stop_at.is_none()
            && self.standing.is_none()
            && self.buffer().is_some_and(|buffer| buffer.decoded_records() > 1)
    }

    /// That is judged by positions and never by records, because the last offsets of a log may be
    /// markers, aborted or compacted away.
    pub(super) fn end_state(&self) -> EndState {
        let Some(end) = self.brakes.stop_at else { return EndState::Reached };
        match self.position() {
            // Its position may be past records that were never finished.
            _ if self.brakes.is_revoked => EndState::Short,
            // One beyond the end is valid only if a fetch from it has worked.
            Some(at) if at.next == end || (at.next > end && self.log_end.is_some()) => {
                EndState::Reached
            }
            _ if self.is_at_log_end() => EndState::AtLogEnd,
            _ => EndState::Short,
        }
    }

    // Failures

    pub(super) fn retry(&self) -> &RetryState {
        &self.retry
    }

    /// Backs off after a lookup or a fetch failed, and tells the application if that does not pass.
    pub(super) fn fail(&mut self, error: Error, env: &mut Env, now: Instant) {
        let name = &self.assignment.partition;
        self.route.follower = None;
        self.retry.failed(&error.with_partition(name), now);
        env.metrics.fetch_errors += 1;
        env.cluster.request_refresh(Urgency::Soon);
        if let Some(report) = self.retry.report(format_args!("reading {name}"), now) {
            env.events.raise(report.with_partition(name));
        }
    }

    pub(super) fn recover(&mut self) {
        self.is_awaited = false;
        self.retry.reset();
    }

    /// Stops it until the application moves it, and says so until then.
    pub(super) fn stall(
        &mut self,
        error: Error,
        resume_at: Option<i64>,
        env: &mut Env,
        now: Instant,
    ) {
        self.discard();
        self.retry.reset();
        let stall =
            Stall { error: error.clone().with_partition(self.name()), resume_at, report_at: now };
        self.stall = Some(Box::new(stall));
        let partition = self.name().clone();
        log!(warn, topic = partition.topic(), %partition, %error, "a partition has stopped");
        self.handle_timeout(env, now);
    }

    /// Where a skip goes on, if it has stopped at a batch that cannot be read.
    pub(super) fn resume_at(&self) -> Option<i64> {
        self.stall.as_ref()?.resume_at
    }

    /// What keeps it from getting a position, if waiting will not help.
    pub(super) fn lasting_error(&self) -> Option<&Error> {
        let refusal = || self.retry.last_error().filter(|error| !error.is_retriable());
        self.stall.as_ref().map(|stall| &stall.error).or_else(refusal)
    }

    // What follows from the rest

    pub(super) fn handle_timeout(&mut self, env: &mut Env, now: Instant) {
        if self.retry.due().has_come(now) {
            self.retry.allow_retry();
        }
        self.route.follower.take_if(|(_, until)| now >= *until);
        if self.next_report().is_some_and(|at| now >= at)
            && let Some(stall) = &mut self.stall
        {
            stall.report_at = now + *env.settings.common.api_timeout;
            env.events.stalled(stall.error.clone());
        }
    }

    fn next_report(&self) -> Option<Instant> {
        let stall = self.stall.as_ref()?;
        (!self.brakes.is_paused && !self.brakes.is_revoked).then_some(stall.report_at)
    }

    pub(super) fn needs(&self) -> Needs {
        let (buffer, retry_at) = (self.buffer(), self.retry.retry_at());
        let is_active = self.stall.is_none() && !self.brakes.is_revoked;
        let lacks_position = self.route.leader.is_some_and(|leader| match &self.reading {
            Reading::FromCommit { awaits_own_commit } => !awaits_own_commit,
            Reading::FromListOffsets(_) => true,
            Reading::At(buffer) => buffer.needs_validation(leader.epoch),
        });
        let timeouts = [retry_at, self.route.follower.map(|(_, until)| until), self.next_report()];
        Needs {
            source: self.source(),
            fetch: match self.fetch_position().filter(|at| retry_at.is_none() && self.wants(at)) {
                Some(position) if self.has_credit() => {
                    FetchNeed::Now(Wanted { position, max_bytes: self.fetch_bytes() })
                }
                Some(_) => FetchNeed::WhenDrained,
                None if is_active => FetchNeed::Soon,
                None => FetchNeed::Never,
            },
            is_from_follower: self.has_follower(),
            lacks_log_end: self.log_end.is_none(),
            is_behind: buffer
                .is_some_and(|it| self.log_end.is_none_or(|end| it.fetch_from().next < end)),
            is_awaited: self.is_awaited,
            needs_lookup: is_active
                && lacks_position
                && self.lookup.is_none()
                && retry_at.is_none(),
            is_ready: self.takes_records() && self.has_records(),
            is_in_the_way: (!self.takes_records() || self.standing.is_some())
                && buffer.is_some_and(FetchBuffer::is_charged),
            end_state: self.end_state(),
            timeout: timeouts.into_iter().flatten().min(),
            renew_at: self.commits.renew_at(),
        }
    }

    pub(super) fn is_being_fetched(&self) -> bool {
        let is_wanted = self.fetch_position().is_some_and(|at| self.wants(&at));
        is_wanted && self.has_credit() && self.retry.last_error().is_none()
    }

    fn wants(&self, at: &FetchPosition) -> bool {
        self.is_flowing() && (!self.stops_before(at.offset) || self.log_end.is_none())
    }

    fn has_credit(&self) -> bool {
        self.buffer().is_some_and(|it| it.undecoded_bytes() < self.fetch_bytes() / 2)
    }

    pub(super) fn idle_for(&self, now: Instant) -> Duration {
        now - self.moved_at
    }

    pub(super) fn state(&self) -> PartitionState {
        if self.brakes.is_revoked {
            PartitionState::Revoking
        } else if self.stall.is_some() {
            PartitionState::Stopped
        } else if self.brakes.is_paused {
            PartitionState::Paused
        } else if self.retry.last_error().is_some() {
            PartitionState::Failing
        } else if self.buffer().is_none() {
            PartitionState::Seeking
        } else {
            PartitionState::Reading
        }
    }
}
