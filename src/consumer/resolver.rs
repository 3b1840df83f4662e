//! Finding out where each partition is read from, and noticing when that no longer holds.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::assignment::Assignment;
use super::baseline::{Baselines, InitialPartitions, Start, skips_records};
use super::commit_queue::CommitQueue;
use super::env::Env;
use super::event::{Gap, GapCause};
use super::partition::{OffsetLookup, Partition, Purpose, Reading, new_version};
use super::progress::Offset;
use crate::checkpoint::Checkpoint;
use crate::cluster::rpc::{EARLIEST, LATEST, LogQuery};
use crate::config::OffsetReset;
use crate::engine::log;
use crate::error::{Error, ErrorKind, Result};
use crate::types::{NodeId, SeekTo, TopicId, TopicPartition};
use crate::util::unix_millis;

/// A commit from a later epoch than the known leader's means that this leader is deposed, and its
/// log must not decide on a reset. After this long, the commit is taken to be from another cluster.
const LEADER_CATCH_UP: Duration = Duration::from_secs(10);

/// One request about several partitions, which are sorted.
pub(super) struct Lookup {
    pub(super) number: u64,
    pub(super) query: Query,
}

pub(super) enum Query {
    OffsetFetch(Vec<TopicPartition>),
    ListOffsets(NodeId, Vec<LogQuery<i64>>),
    OffsetForLeaderEpoch(NodeId, Vec<LogQuery<i32>>),
}

/// What the group has for a partition.
pub(super) struct GroupStart {
    pub(super) commit: Option<Offset>,
    /// What its commits in the topic's partitions say.
    pub(super) initial_partitions: Option<InitialPartitions>,
}

/// The lookups that partitions need now, which count as in flight from here.
pub(super) fn begin_lookups(assignment: &mut Assignment) -> Vec<Lookup> {
    let number = new_version();
    let mut commits = Vec::new();
    let (mut offsets, mut epochs) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for name in assignment.index().lookups().clone() {
        let Some(mut partition) = assignment.get_mut(&name) else { continue };
        let Some(leader) = partition.leader() else { continue };
        partition.begin_lookup(number);
        let leader_epoch = leader.epoch;
        match partition.reading() {
            Reading::FromCommit { .. } => commits.push(name),
            Reading::FromListOffsets(lookup) => {
                let query =
                    LogQuery { partition: name, leader_epoch, target: lookup.next_timestamp() };
                offsets.entry(leader.node).or_default().push(query);
            }
            Reading::At(buffer) => {
                let query =
                    LogQuery { partition: name, leader_epoch, target: buffer.fetch_from().epoch };
                epochs.entry(leader.node).or_default().push(query);
            }
        }
    }
    let queries = ((!commits.is_empty()).then_some(Query::OffsetFetch(commits)).into_iter())
        .chain(offsets.into_iter().map(|(node, queries)| Query::ListOffsets(node, queries)))
        .chain(
            epochs.into_iter().map(|(node, queries)| Query::OffsetForLeaderEpoch(node, queries)),
        );
    queries.map(|query| Lookup { number, query }).collect()
}

/// The rules for a partition's position, with what they need at one moment.
pub(super) struct OffsetResolver<'a> {
    pub(super) env: &'a mut Env,
    pub(super) commits: &'a mut CommitQueue,
    pub(super) baselines: &'a Baselines,
    /// Counts the application's calls to receive.
    pub(super) calls: u64,
    pub(super) now: Instant,
}

impl OffsetResolver<'_> {
    pub(super) fn seek(&mut self, partition: &mut Partition, to: SeekTo) -> Result<()> {
        match to {
            SeekTo::Offset(..0) | SeekTo::Time(..0) => {
                return Err(Error::config(format!("cannot seek to {to:?}: it is negative")));
            }
            SeekTo::Offset(offset) => partition.set_position(Offset::at(offset), self.calls),
            SeekTo::Start => partition.look_up(EARLIEST, Purpose::Seek),
            SeekTo::End => partition.look_up(LATEST, Purpose::Seek),
            SeekTo::Time(timestamp) => partition.look_up(timestamp, Purpose::Seek),
        }
        partition.expect_topic(TopicId::UNKNOWN);
        self.moved(partition);
        Ok(())
    }

    fn moved(&mut self, partition: &mut Partition) {
        // What was refused was reading at the old position.
        if partition.lasting_error().is_some() {
            partition.recover();
        }
        self.env.events.forget_position(partition.name());
        partition.hurry();
    }

    pub(super) fn restore(&mut self, partition: &mut Partition, checkpoint: &Checkpoint) {
        partition.set_position(checkpoint.into(), self.calls);
        partition.expect_topic(checkpoint.topic_id);
        self.moved(partition);
        if partition.topic_id().conflicts_with(checkpoint.topic_id) {
            self.recreate(partition);
            // It has lost its leader with the rest.
            self.handle_metadata(partition, false);
        }
    }

    /// `is_by_hand` tells that the application chose the partition. A group assigns only what exists.
    pub(super) fn handle_metadata(&mut self, partition: &mut Partition, is_by_hand: bool) {
        let metadata = self.env.metadata.clone();
        if !partition.accepts_round(metadata.answered_round) {
            if let Some(failure) = metadata.failure.clone() {
                partition.fail(failure, self.env, self.now);
            }
            return;
        }
        let leader = metadata.leader(partition.name());
        if leader.as_ref().is_ok_and(|leader| leader.topic_id.conflicts_with(partition.topic_id()))
        {
            self.recreate(partition);
        }
        if skips_records(&self.env.settings.consumer) {
            let initial = self.baselines.initial_partitions(partition.name().topic());
            partition.commits.learn_initial_partitions(initial);
        }
        partition.set_leader(leader.as_ref().ok().copied(), self.env);
        if let Ok(topic) = metadata.topic(partition.name().topic()) {
            self.commits.confirm_topic(partition, topic.id, self.env);
        }
        if let Err(mut error) = leader {
            if is_by_hand && metadata.failure.is_none() {
                error = partition.retry().confirm_unknown(error, self.now);
            }
            partition.fail(error, self.env, self.now);
        }
    }

    fn recreate(&mut self, partition: &mut Partition) {
        let cause = GapCause::Recreated;
        self.commits.forget_topic_of(
            partition.name(),
            &Error::new(ErrorKind::NotAssigned, cause),
            self.env,
        );
        let expected = partition.position().map_or(0, |position| position.next);
        partition.recreate(self.env, self.now);
        partition.look_up(EARLIEST, Purpose::Gap { cause, expected });
        if self.reset_timestamp().is_none() {
            self.stall_at_gap(partition, cause, expected, None);
        }
    }

    pub(super) fn handle_group_start(
        &mut self,
        partition: &mut Partition,
        start: Result<GroupStart>,
    ) {
        let GroupStart { commit, initial_partitions } = match start {
            Ok(start) => start,
            Err(error) => return partition.fail(error, self.env, self.now),
        };
        if skips_records(&self.env.settings.consumer) {
            partition.commits.learn_initial_partitions(initial_partitions);
        }
        if let Some(offset) = commit {
            partition.set_position(offset, self.calls);
            return self.commits.adopt(partition, offset, self.now);
        }
        let name = partition.name();
        let Some(by_policy) = self.reset_timestamp() else {
            let error =
                Error::new(ErrorKind::NoValidOffset, format!("{name} has no committed offset"));
            return partition.stall(
                error.hint("seek, or set auto.offset.reset"),
                None,
                self.env,
                self.now,
            );
        };
        let timestamp = match self.baselines.start_of(name) {
            _ if initial_partitions.is_some_and(|initial| initial.excludes(name)) => EARLIEST,
            _ if by_policy == EARLIEST => EARLIEST,
            Start::Offset(left_at) => return partition.set_position(left_at, self.calls),
            Start::Timestamp(appeared) if by_policy == LATEST => appeared,
            Start::Timestamp(appeared) => appeared.min(by_policy),
            Start::Policy => by_policy,
        };
        partition.look_up(timestamp, Purpose::Start);
    }

    /// Takes in a leader's answer to ListOffsets or OffsetForLeaderEpoch. `None` means that there is
    /// no such offset.
    pub(super) fn handle_log_offset(
        &mut self,
        partition: &mut Partition,
        answer: Result<Option<i64>>,
    ) {
        match (partition.reading(), answer) {
            (Reading::At(_), Ok(epoch_end)) => self.validate(partition, epoch_end),
            (Reading::At(_), Err(error)) if error.kind() == ErrorKind::Unsupported => {
                self.validate(partition, None)
            }
            (_, Err(error)) => partition.fail(error, self.env, self.now),
            (&Reading::FromListOffsets(lookup), Ok(offset)) => {
                self.listed(partition, lookup, offset)
            }
            (Reading::FromCommit { .. }, Ok(_)) => {}
        }
    }

    /// The timestamp that `auto.offset.reset` stands for.
    fn reset_timestamp(&self) -> Option<i64> {
        match *self.env.settings.consumer.auto_offset_reset {
            OffsetReset::Earliest => Some(EARLIEST),
            OffsetReset::Latest => Some(LATEST),
            OffsetReset::ByDuration(age) => Some(
                unix_millis().saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX)).max(0),
            ),
            OffsetReset::None => None,
        }
    }

    fn listed(&mut self, partition: &mut Partition, lookup: OffsetLookup, answer: Option<i64>) {
        let Some(offset) = answer.or(lookup.log_end) else {
            return partition.fail(
                Error::protocol("the leader named no offset").retriable(),
                self.env,
                self.now,
            );
        };
        match lookup.purpose {
            _ if lookup.next_timestamp() != lookup.timestamp => {
                partition.move_to(Reading::FromListOffsets(OffsetLookup {
                    log_end: Some(offset),
                    ..lookup
                }))
            }
            Purpose::Seek => partition.set_position(Offset::at(offset), self.calls),
            Purpose::Start => self.start_at(partition, offset),
            Purpose::OutOfRange(expected) if expected < offset => {
                self.jump(partition, GapCause::Deleted, expected, offset)
            }
            Purpose::OutOfRange(expected) => match self.reset_timestamp() {
                Some(timestamp) => partition
                    .look_up(timestamp, Purpose::Gap { cause: GapCause::BeyondEnd, expected }),
                None => self.stall_at_gap(partition, GapCause::BeyondEnd, expected, None),
            },
            Purpose::Gap { cause, expected } => self.jump(partition, cause, expected, offset),
        }
    }

    /// Without the commit, the next owner would look again, and skip what has arrived meanwhile.
    fn start_at(&mut self, partition: &mut Partition, offset: i64) {
        partition.set_position(Offset::at(offset), self.calls);
        self.commits.commit_done(partition, self.calls, self.now);
    }

    /// `epoch_end` is where the epoch of the last fetched batch ends in the leader's log. If the
    /// leader cannot say, that is no proof of a loss: a fetch will tell whether the offset exists.
    fn validate(&mut self, partition: &mut Partition, epoch_end: Option<i64>) {
        let leader_epoch = partition.leader().map_or(-1, |leader| leader.epoch);
        let patience = LEADER_CATCH_UP.min(*self.env.settings.common.api_timeout / 2);
        let has_waited = partition.retry().has_failed_for(patience, self.now);
        let Some(buffer) = partition.buffer_mut() else { return };
        let (position, fetch_from) = (buffer.position(), buffer.fetch_from());
        if fetch_from.epoch > leader_epoch && !has_waited {
            let message = format!(
                "the offset is from leader epoch {}, and metadata has only {leader_epoch}",
                fetch_from.epoch
            );
            return partition.fail(
                Error::new(ErrorKind::MetadataPending, message),
                self.env,
                self.now,
            );
        }
        match epoch_end.filter(|end| *end < fetch_from.next) {
            None => buffer.validated(leader_epoch),
            // What is lost may not have been handed out yet, so the position is validated next.
            Some(_) if position != fetch_from => partition.discard(),
            Some(end) => self.jump(partition, GapCause::Truncated, position.next, end),
        }
    }

    fn jump(
        &mut self,
        partition: &mut Partition,
        cause: GapCause,
        expected_offset: i64,
        next_offset: i64,
    ) {
        if self.reset_timestamp().is_none() {
            return self.stall_at_gap(partition, cause, expected_offset, Some(next_offset));
        }
        self.start_at(partition, next_offset);
        let partition = partition.name().clone();
        self.env.events.gap(Gap {
            partition: partition.clone(),
            cause,
            expected_offset,
            next_offset,
        });
        log!(warn, topic = partition.topic(), %partition, expected_offset, next_offset, "cannot read on at the expected offset: {cause}");
    }

    fn stall_at_gap(
        &mut self,
        partition: &mut Partition,
        cause: GapCause,
        expected: i64,
        next: Option<i64>,
    ) {
        let message =
            format!("{} cannot be read on at offset {expected}: {cause}", partition.name());
        let mut error = Error::new(ErrorKind::NoValidOffset, message).with_offset(expected);
        if let Some(next) = next {
            error = error.hint(format_args!("it could go on at {next}"));
        }
        partition.stall(error.hint("seek, or set auto.offset.reset"), None, self.env, self.now);
    }
}
