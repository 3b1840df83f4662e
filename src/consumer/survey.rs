//! What a consumer has waiting, for the watchdog, and why.

use std::time::Duration;

use tokio::time::Instant;

use super::assignment::Assignment;
use super::commit_queue::CommitQueue;
use super::env::Env;
use super::handlers::{Busy, HandlerReport};
use super::partition::Partition;
use super::poll_timer::PollTimer;
use super::progress::Unfinished;
use super::subscription::Subscription;
use crate::config::CommitMode;
use crate::engine::{Excuse, Survey, Waiting, log};
use crate::error::{Error, ErrorKind};
use crate::group::Membership;
use crate::health::{Cause, Reason, Status, Work};
use crate::metrics::MembershipState;

/// The parts of a consumer's state that say why its partitions wait.
pub(super) struct Surveyor<'a> {
    pub(super) env: &'a Env,
    pub(super) commits: &'a CommitQueue,
    pub(super) timer: &'a PollTimer,
    pub(super) membership: Option<&'a Membership>,
    pub(super) handlers: Option<HandlerReport>,
    /// Whether any partition has records to hand out.
    pub(super) has_ready: bool,
    pub(super) now: Instant,
}

/// What a partition's reading waits for. Unlike a [`Reason`], it costs nothing to find.
#[derive(Clone, Copy)]
enum Obstacle {
    Stopped,
    /// The application has gone back to this offset again and again.
    Repeats(i64),
    /// It is working on the records that it was last given, or has yet to ask for any.
    Turn,
    Unfinished(Unfinished),
    /// Its records wait for the application, or for a handler, behind other partitions'.
    Queue,
    Paused,
    Revocation,
    Failure,
    /// Its reader, such as a partition's stream, has no room.
    Reader,
    OpenTransaction,
    Broker,
}

impl Surveyor<'_> {
    pub(super) fn subscription(&self, subscription: &Subscription, survey: &mut Survey<'_>) {
        if let Some(membership) = self.membership.filter(|_| !subscription.topics().is_empty()) {
            let waiting = membership.waiting().at_least(Status::Stuck, self.timer.is_absent());
            survey.note(waiting, || match self.timer.is_absent() {
                true => self.explain_turn(),
                false => membership.explain_wait(),
            });
            if !membership.is_stable() || membership.state(self.now) != MembershipState::Member {
                survey.keep_unlisted();
            }
            for topic in subscription.topics() {
                self.env.metadata.survey_topic(topic, survey);
            }
        }
        if let Some(pattern) = subscription.pattern().filter(|_| subscription.topics().is_empty()) {
            let (metadata, waiting) =
                (&self.env.metadata, Waiting::new(Work::Topic(pattern.into()), None));
            // It may well be meant for topics that are yet to come.
            let excuse = if metadata.is_complete { Excuse::Always } else { Excuse::None };
            survey.note(waiting.excused(excuse), || match &metadata.failure {
                Some(error) => Reason::failing(error),
                None if metadata.is_complete => {
                    Reason::new(Cause::MissingTopic, "no topic matches the pattern")
                }
                None => Reason::new(Cause::NoAnswer, "no broker has listed the topics"),
            });
        }
    }

    pub(super) fn partitions(&self, assignment: &mut Assignment, survey: &mut Survey<'_>) {
        assignment.change_each(|partition| {
            let unfinished = partition.first_unfinished(self.env, self.timer.calls());
            self.reading(partition, unfinished, survey);
            self.commit(partition, survey);
        });
    }

    /// For a consumer that closes in `Auto` mode: the error if a record that it has long held keeps
    /// later ones from being committed. Nothing else would say that those come again.
    pub(super) fn held_back(&self, assignment: &mut Assignment) -> Option<Error> {
        let (mut failure, patience) = (None, *self.env.settings.common.stall_timeout / 3);
        if self.commits.mode() != CommitMode::Auto {
            return None;
        }
        assignment.change_each(|partition| {
            let first = partition.first_unfinished(self.env, self.timer.calls());
            let Some(record) =
                first.filter(|_| partition.progress.has_overtaken_record(self.timer.calls()))
            else {
                return;
            };
            let (name, reason) = (partition.name(), self.explain_unfinished(partition, record));
            let message = format_args!("the finished records of {name} will come again: {reason}");
            let error = Error::new(ErrorKind::Unprocessed, message);
            let error = error.with_partition(name).with_offset(record.offset);
            if self.now >= record.handed_out_at + patience {
                failure.get_or_insert(error.clone());
            }
            if self.now >= record.handed_out_at + self.commits.pace().min(patience) {
                log!(warn, topic = error.topic(), %error, "a record is held as the consumer closes");
            }
        });
        failure
    }

    fn reading(
        &self,
        partition: &Partition,
        unfinished: Option<Unfinished>,
        survey: &mut Survey<'_>,
    ) {
        let position = partition.position().map(|it| it.next);
        let is_before = |end: Option<i64>| position.zip(end).map(|(at, end)| at < end);
        let may_have_more = is_before(partition.ends().map(|it| it.high_watermark)) != Some(false)
            || partition.retry().last_error().is_some()
            || partition.lasting_error().is_some()
            || self.env.ends.are_in_doubt(partition, self.now);
        let wants_more = is_before(partition.stop_at()) != Some(false);
        let finished = unfinished.map(|it| it.offset).or(position);
        let committed = partition.commits.committed();
        let repeated =
            partition.rewinds().repeated_offset(finished, committed, |at| survey.is_recent(at));
        if unfinished.is_none() && repeated.is_none() && !(may_have_more && wants_more) {
            return;
        }
        let obstacle =
            repeated.map_or_else(|| self.obstacle(partition, unfinished), Obstacle::Repeats);
        let excuse = match obstacle {
            Obstacle::Turn => Excuse::Until(self.timer.deadline()),
            Obstacle::Queue => Excuse::TakesTurns,
            _ => Excuse::None,
        };
        let waiting = Waiting::new(Work::Reading(partition.name().clone()), repeated.or(finished))
            .paced(self.pace(obstacle, partition))
            .excused(excuse)
            .at_least(Status::Degraded, matches!(obstacle, Obstacle::Stopped));
        survey.note(waiting, || self.explain(obstacle, partition));
    }

    /// For how long the application's own settings have its records wait.
    fn pace(&self, obstacle: Obstacle, partition: &Partition) -> Duration {
        let settings = &self.env.settings.consumer;
        let for_tool = self.handlers.as_ref().map_or(Duration::ZERO, |it| it.pace);
        let for_order = *settings.max_idle_wait * u32::from(*settings.timestamp_order);
        match obstacle {
            // A broker may hold records back until it has `fetch.min.bytes` of them.
            Obstacle::Broker
                if *settings.fetch_min_bytes > 1
                    && !self.env.ends.are_in_doubt(partition, self.now) =>
            {
                *settings.fetch_max_wait
            }
            Obstacle::Queue | Obstacle::Turn | Obstacle::Unfinished(_) => for_tool + for_order,
            _ => Duration::ZERO,
        }
    }

    fn obstacle(&self, partition: &Partition, unfinished: Option<Unfinished>) -> Obstacle {
        let is_in_turn = self.timer.is_in_turn();
        let is_readable = partition.lag(*self.env.settings.consumer.isolation_level) > Some(0);
        let has_records = partition.has_records();
        let is_known = !self.env.ends.are_in_doubt(partition, self.now);
        let waits_for_handler = self.handlers.is_some() && self.busy(partition).is_none();
        match unfinished {
            Some(_) if waits_for_handler => Obstacle::Queue,
            Some(_) if self.env.is_transactional && is_in_turn => Obstacle::Turn,
            Some(it) if is_in_turn && it.call == self.timer.calls() => Obstacle::Turn,
            Some(it) => Obstacle::Unfinished(it),
            None if partition.is_stopped() => Obstacle::Stopped,
            None if partition.is_paused() => Obstacle::Paused,
            None if partition.is_revoked() && is_in_turn => Obstacle::Turn,
            None if partition.is_revoked() => Obstacle::Revocation,
            None if partition.retry().last_error().is_some() && !has_records => Obstacle::Failure,
            // Without records of its own, it may be waiting for the room that the others take.
            None if has_records || (is_readable && is_known && self.has_ready) => {
                match (is_in_turn, &self.handlers) {
                    (false, None) if !partition.takes_records() => Obstacle::Reader,
                    (true, None) => Obstacle::Turn,
                    _ => Obstacle::Queue,
                }
            }
            None if is_readable && waits_for_handler && !partition.takes_records() => {
                Obstacle::Queue
            }
            None if is_known && !is_readable && partition.position().is_some() => {
                Obstacle::OpenTransaction
            }
            None => Obstacle::Broker,
        }
    }

    fn explain(&self, obstacle: Obstacle, partition: &Partition) -> Reason {
        let error = partition.lasting_error().or(partition.retry().last_error());
        match (obstacle, error) {
            (Obstacle::Stopped, Some(error)) => Reason::error(Cause::Stopped, error),
            (Obstacle::Failure, Some(error)) => Reason::of_lookup(error),
            (Obstacle::Stopped | Obstacle::Failure | Obstacle::Broker, _) => {
                self.explain_broker(partition)
            }
            (Obstacle::Repeats(offset), _) => match &self.env.last_abort {
                Some(abort) => Reason::error(Cause::Aborted, abort),
                None => Reason::new(
                    Cause::Rewound,
                    format_args!("the application keeps going back to offset {offset}"),
                ),
            },
            (Obstacle::Turn | Obstacle::Queue, _) if self.is_application_away() => {
                self.explain_turn()
            }
            (Obstacle::Unfinished(record), _) if !self.has_just_begun(partition, record) => {
                self.explain_unfinished(partition, record)
            }
            (Obstacle::Turn | Obstacle::Queue | Obstacle::Unfinished(_), _) => Reason::new(
                Cause::SlowApplication,
                "its records have waited while the application was busy with others",
            ),
            (Obstacle::Paused, _) => Reason::new(Cause::Paused, "the application has paused it"),
            (Obstacle::Revocation, _) => Reason::new(
                Cause::Rebalancing,
                "the group wants it back, and the application has not let go of it",
            ),
            (Obstacle::Reader, _) => {
                Reason::new(Cause::NotReceiving, "the application does not read its stream")
            }
            (Obstacle::OpenTransaction, _) => {
                let (first, end) = partition
                    .ends()
                    .map_or((0, 0), |it| (it.last_stable_offset, it.high_watermark));
                let text = format_args!(
                    "a transaction is open at offset {first}, and holds back {} offsets",
                    end - first
                );
                Reason::new(Cause::OpenTransaction, text)
            }
        }
    }

    /// For long enough to be the cause of a problem.
    fn is_application_away(&self) -> bool {
        let patience = *self.env.settings.common.stall_timeout / 3;
        self.handlers.is_none() && self.timer.away_for(self.now) >= patience
    }

    fn busy(&self, partition: &Partition) -> Option<&Busy> {
        self.handlers.as_ref()?.busy.get(partition.name())
    }

    /// Whether the work on a record is too young to be the cause of a problem.
    fn has_just_begun(&self, partition: &Partition, record: Unfinished) -> bool {
        let began = self.busy(partition).map_or(record.handed_out_at, |it| it.since);
        self.now < began + *self.env.settings.common.stall_timeout / 6
    }

    fn explain_turn(&self) -> Reason {
        let (away, limit) = (self.timer.away_for(self.now).as_secs(), self.timer.limit());
        let text = format_args!(
            "the application has not asked for records for {away}s; max.poll.interval.ms is {limit:?}"
        );
        Reason::new(Cause::NotReceiving, text)
    }

    fn explain_unfinished(&self, partition: &Partition, record: Unfinished) -> Reason {
        let (offset, age) = (record.offset, (self.now - record.handed_out_at).as_secs());
        let failure = self.busy(partition).and_then(|it| it.failure.as_ref());
        if let Some((_, error)) = failure.filter(|(failed, _)| *failed == offset) {
            return Reason::error(Cause::UnfinishedRecord, error);
        }
        let state = match (&self.handlers, self.commits.mode()) {
            (Some(_), _) => "its handler has not returned",
            (None, CommitMode::Marked) => "is not marked done",
            _ if self.env.is_transactional => "no transaction has committed it",
            (None, CommitMode::Manual) => "has not been taken from its stream",
            (None, _) => "is still held: drop it, or keep a copy of its bytes instead",
        };
        let text = format_args!("the record at offset {offset} came {age}s ago, and {state}");
        Reason::new(Cause::UnfinishedRecord, text)
    }

    fn explain_broker(&self, partition: &Partition) -> Reason {
        let metadata = &self.env.metadata;
        let leader = metadata.leader(partition.name());
        let source =
            leader.and_then(|it| metadata.destination(partition.source().unwrap_or(it.node)));
        match source {
            Err(error) => Reason::of_lookup(&error),
            Ok(_) if partition.position().is_none() => {
                Reason::new(Cause::NoAnswer, "the lookup of its position has not been answered")
            }
            Ok(follower) if partition.has_follower() => Reason::new(
                Cause::NoAnswer,
                format_args!("{follower}, the follower that it is read from, is silent or behind"),
            ),
            Ok(broker) => {
                // A pause is followed by a fetch that may be answered with the next pause.
                let lately = self.now.checked_sub(Duration::from_secs(5)).unwrap_or(self.now);
                self.env.cluster.traffic().explain_wait(&broker, lately, "consumer_byte_rate")
            }
        }
    }

    fn commit(&self, partition: &mut Partition, survey: &mut Survey<'_>) {
        let committed = partition.commits.committed();
        let wanted = self.commits.wanted(partition, self.timer.calls());
        if wanted.is_none() || wanted == committed {
            return;
        }
        let waiting = Waiting::new(Work::Commit(partition.name().clone()), committed);
        survey.note(waiting.paced(self.commits.pace()), || {
            match (self.commits.last_error().or(partition.commits.failure()), self.membership) {
                (Some(error), _) => Reason::failing(error),
                (None, Some(membership)) => membership.explain_wait(),
                (None, None) => Reason::new(Cause::NoAnswer, "the coordinator has not answered"),
            }
        });
    }
}
