//! Whether work is getting done, and if not, since when and why.
//!
//! One watchdog looks at every handle's records, commits, deliveries, transactions and membership.
//! Work that has waited for a third of `stall.timeout.ms` without advancing makes its handle
//! [`Degraded`](Status::Degraded), and for all of it, [`Stuck`](Status::Stuck), until it advances.
//!
//! ```no_run
//! # fn example(client: klamm::Client) {
//! let health = client.health();
//! if health.is_stuck() {
//!     println!("{health}");
//! }
//! # }
//! ```

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::error::{Error, ErrorKind};
use crate::types::TopicPartition;

/// How a client or a handle is doing. Made by [`Client::health`](crate::Client::health), and by the
/// method of that name on each handle. Its text is one line for a probe or a log.
#[derive(Clone, Debug, Default)]
pub struct Health {
    problems: Arc<[Problem]>,
}

impl Health {
    pub(crate) fn new(mut problems: Vec<Problem>) -> Self {
        problems.sort_by_key(|it| (std::cmp::Reverse(it.status), it.since));
        Self { problems: problems.into() }
    }

    /// The problems of both.
    pub(crate) fn and(&self, other: &Self) -> Self {
        Self::new([self.problems(), other.problems()].concat())
    }

    /// For those who watch a handle from afar: that it was closed is no news.
    pub(crate) fn unless_closed(&self) -> &[Problem] {
        let was_closed = |it: &Problem| it.cause() == Cause::Ended && it.error().is_none();
        if self.problems.iter().any(was_closed) { &[] } else { &self.problems }
    }

    /// That of its worst problem.
    pub fn status(&self) -> Status {
        self.problems.first().map_or(Status::Healthy, Problem::status)
    }

    /// Whether it has no problem. An idle handle has none.
    pub fn is_healthy(&self) -> bool {
        self.status() == Status::Healthy
    }

    /// Whether a readiness probe should fail.
    pub fn is_stuck(&self) -> bool {
        self.status() == Status::Stuck
    }

    /// When the work of its worst problem last advanced. `None` if it is healthy.
    pub fn since(&self) -> Option<SystemTime> {
        self.problems.first().map(Problem::since)
    }

    /// The worst first, and among equals the oldest.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.problems() {
            [] => f.write_str("healthy"),
            [only] => write!(f, "{}: {only}", only.status),
            [worst, more @ ..] => write!(f, "{}: {worst} (and {} more)", worst.status, more.len()),
        }
    }
}

/// In order from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Status {
    /// All work advances, or there is none.
    #[default]
    Healthy,
    /// Something is slow or has just failed, and may well pass by itself.
    Degraded,
    /// Work has waited for `stall.timeout.ms` without advancing, or cannot advance at all.
    Stuck,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Healthy => "healthy",
            Self::Degraded => "degraded",
            Self::Stuck => "stuck",
        })
    }
}

/// One piece of work that does not advance. Its text says which, for how long, and why.
#[derive(Clone, Debug)]
pub struct Problem {
    pub(crate) status: Status,
    /// Such as "the consumer of group billing".
    pub(crate) owner: Arc<str>,
    pub(crate) work: Work,
    pub(crate) since: Instant,
    pub(crate) reason: Reason,
}

impl Problem {
    /// Never [`Healthy`](Status::Healthy).
    pub fn status(&self) -> Status {
        self.status
    }

    /// What is waiting.
    pub fn work(&self) -> &Work {
        &self.work
    }

    /// What it is waiting for. The text may change from one version to the next.
    pub fn cause(&self) -> Cause {
        self.reason.cause
    }

    /// The last error, if errors are the cause.
    pub fn error(&self) -> Option<&Error> {
        match &self.reason.evidence {
            Evidence::Text(_) => None,
            Evidence::Error(error) => Some(error),
        }
    }

    /// When the work last advanced, or was first seen waiting.
    pub fn since(&self) -> SystemTime {
        SystemTime::now().checked_sub(self.duration()).unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// The time from then until now.
    pub fn duration(&self) -> Duration {
        self.since.elapsed()
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (owner, time) = (&self.owner, self.duration().as_secs());
        match &self.work {
            Work::Reading(partition) => write!(f, "{owner} has got no further in {partition}"),
            Work::Commit(partition) => write!(f, "{owner} has not committed {partition}"),
            Work::Delivery(partition) => write!(f, "{owner} has not delivered to {partition}"),
            Work::Topic(topic) => write!(f, "{owner} has waited on topic {topic}"),
            Work::Processing => write!(f, "{owner} has finished no record"),
            Work::Transaction => write!(f, "{owner} has committed no transaction"),
            Work::Membership => write!(f, "{owner} has not been confirmed as a member"),
            Work::All => write!(f, "{owner} has not been able to work"),
        }?;
        write!(f, " for {time}s: {}", self.reason)
    }
}

// It never changes, and the snapshots that hold it promise both.
impl std::panic::UnwindSafe for Problem {}
impl std::panic::RefUnwindSafe for Problem {}

/// What a [`Problem`] holds up.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Work {
    /// A partition's records, from its log until the application has finished with them.
    Reading(TopicPartition),
    /// The commit of what is finished in a partition.
    Commit(TopicPartition),
    /// Records on their way to a partition.
    Delivery(TopicPartition),
    /// Everything to do with a topic whose partitions are not known. For a subscription that matches
    /// no topic, this is its pattern.
    Topic(Arc<str>),
    /// The records that a share consumer has acquired.
    Processing,
    /// A producer's transactions.
    Transaction,
    /// Joining a group, and staying in it.
    Membership,
    /// All of it.
    All,
}

impl Work {
    /// The partition, if it is one's.
    pub fn topic_partition(&self) -> Option<&TopicPartition> {
        match self {
            Self::Reading(it) | Self::Commit(it) | Self::Delivery(it) => Some(it),
            _ => None,
        }
    }

    /// The topic, if it is one's.
    pub fn topic(&self) -> Option<&str> {
        match self {
            Self::Topic(topic) => Some(topic),
            _ => self.topic_partition().map(TopicPartition::topic),
        }
    }
}

/// Why work does not advance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// Requests or connections fail: see [`Problem::error`].
    Failing,
    /// A broker has not answered.
    NoAnswer,
    /// A broker has imposed a pause for a quota.
    Throttled,
    /// The topic does not exist, or none matches the pattern.
    MissingTopic,
    /// The partition's next records are behind a transaction that is still open.
    OpenTransaction,
    /// The group is rebalancing.
    Rebalancing,
    /// Transactions are aborted.
    Aborted,
    /// The partition stays at a corrupt batch or without a valid offset until the application moves
    /// it, or `enable.gapless.guarantee` has stopped it.
    Stopped,
    /// The application has paused the partition.
    Paused,
    /// The application keeps going back to the same offset, or releases every record.
    Rewound,
    /// The application, or a handler, has a record that it does not finish.
    UnfinishedRecord,
    /// The application does not ask for records.
    NotReceiving,
    /// The application is working through other partitions' records.
    SlowApplication,
    /// The runtime does not get to run klamm's tasks.
    BlockedRuntime,
    /// The handle was closed, or has ended with [`Problem::error`].
    Ended,
}

impl Cause {
    /// Its name in logs and in exported series, such as `open_transaction`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Failing => "failing",
            Self::NoAnswer => "no_answer",
            Self::Throttled => "throttled",
            Self::MissingTopic => "missing_topic",
            Self::OpenTransaction => "open_transaction",
            Self::Rebalancing => "rebalancing",
            Self::Aborted => "aborted",
            Self::Stopped => "stopped",
            Self::Paused => "paused",
            Self::Rewound => "rewound",
            Self::UnfinishedRecord => "unfinished_record",
            Self::NotReceiving => "not_receiving",
            Self::SlowApplication => "slow_application",
            Self::BlockedRuntime => "blocked_runtime",
            Self::Ended => "ended",
        }
    }
}

/// A cause, and what was seen of it. It displays as that.
#[derive(Clone, Debug)]
pub(crate) struct Reason {
    pub(crate) cause: Cause,
    evidence: Evidence,
}

#[derive(Clone, Debug)]
enum Evidence {
    Text(Arc<str>),
    Error(Error),
}

impl Reason {
    pub(crate) fn new(cause: Cause, text: impl fmt::Display) -> Self {
        Self { cause, evidence: Evidence::Text(text.to_string().into()) }
    }

    pub(crate) fn error(cause: Cause, error: &Error) -> Self {
        Self { cause, evidence: Evidence::Error(error.clone()) }
    }

    pub(crate) fn failing(error: &Error) -> Self {
        Self::error(Cause::Failing, error)
    }

    /// For an error that may come from metadata.
    pub(crate) fn of_lookup(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::UnknownTopic => Self::error(Cause::MissingTopic, error),
            ErrorKind::MetadataPending => Self::error(Cause::NoAnswer, error),
            _ => Self::failing(error),
        }
    }

    /// As the last cause of a timeout.
    pub(crate) fn into_error(self) -> Error {
        match self.evidence {
            Evidence::Text(text) => Error::timeout(text, None),
            Evidence::Error(error) => error,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.evidence {
            Evidence::Text(text) => f.write_str(text),
            Evidence::Error(error) => error.fmt(f),
        }
    }
}

/// A handle's shared state, or a client's.
pub(crate) trait Checkup: Send + Sync {
    fn health(&self) -> Health;
}
