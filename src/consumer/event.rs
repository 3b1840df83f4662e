//! What a consumer can tell its application.

use std::fmt;
use std::time::Duration;

use tokio::time::Instant;

use super::feedback::{Feedback, Note};
use super::records::Records;
use crate::checkpoint::Checkpoint;
use crate::error::Error;
use crate::types::TopicPartition;

/// Something that [`Consumer::next_event`](super::Consumer::next_event) returns.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// The next records of one partition.
    Records(Records),
    /// These partitions were added. It comes before their first record, so a seek cannot race.
    Assigned(Vec<TopicPartition>),
    /// The group wants partitions back. They yield no more records, but are still owned.
    Revoking(Revocation),
    /// These partitions are already gone, and may have another owner. Nothing more is committed
    /// for them.
    Lost(Vec<TopicPartition>),
    /// Reading could not go on where it was, and goes on elsewhere.
    Gap(Gap),
    /// Everything that this partition had at the last fetch has been handed out, even if its log
    /// ends in a transaction marker. Only with `enable.partition.eof`.
    CaughtUp(TopicPartition),
    /// Takes the place of `CaughtUp` with `enable.partition.eof.offsets`, and says where that end is.
    CaughtUpAt(Checkpoint),
    /// A commit that nobody awaits has failed: one by the timer, or a detached one.
    CommitFailed(Error),
}

/// Partitions that are about to go to another member.
///
/// They stay with this consumer until this is dropped and the consumer is asked to receive again,
/// or until the time is up. Meanwhile you can finish their records and commit. Unless commits are
/// manual, what is done is then committed before they go.
pub struct Revocation {
    pub(super) partitions: Vec<TopicPartition>,
    pub(super) deadline: Instant,
    /// The number of the receive call that returned it.
    pub(super) call: u64,
    pub(super) feedback: Feedback,
}

impl Revocation {
    /// The partitions, sorted.
    pub fn partitions(&self) -> &[TopicPartition] {
        &self.partitions
    }

    /// How much longer they can be held. It starts at four fifths of `max.poll.interval.ms`.
    pub fn time_left(&self) -> Duration {
        self.deadline - Instant::now()
    }
}

impl Drop for Revocation {
    fn drop(&mut self) {
        // After a panic the application has not finished, but holding on would not help it.
        self.feedback.send(Note::RevocationDropped(self.call));
    }
}

impl fmt::Debug for Revocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Revocation").field(&self.partitions).finish()
    }
}

/// A jump in a partition that the application did not ask for. It is also logged as a warning.
/// With `auto.offset.reset=none` there is an error in its place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    pub(super) partition: TopicPartition,
    pub(super) cause: GapCause,
    pub(super) expected_offset: i64,
    pub(super) next_offset: i64,
}

impl Gap {
    /// The partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// What happened to the log.
    pub fn cause(&self) -> GapCause {
        self.cause
    }

    /// Where reading was to go on.
    pub fn expected_offset(&self) -> i64 {
        self.expected_offset
    }

    /// Where it goes on.
    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }
}

/// Why a [`Gap`] arose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GapCause {
    /// The records were deleted before they were read. Reading goes on at the oldest one.
    Deleted,
    /// The offset lies beyond the end of the log. `auto.offset.reset` says where reading goes on.
    BeyondEnd,
    /// A new leader lacks records that were already read. Reading goes on where the logs diverge.
    Truncated,
    /// The topic was deleted and created again. The new one is read from its start.
    Recreated,
}

impl fmt::Display for GapCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Deleted => "its records were deleted before they were read",
            Self::BeyondEnd => "it lies beyond the end of the log",
            Self::Truncated => "the log was truncated",
            Self::Recreated => "the topic was deleted and created again",
        })
    }
}
