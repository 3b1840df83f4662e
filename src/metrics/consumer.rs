//! A consumer's figures.

use std::collections::BTreeMap;
use std::time::Duration;

use super::figure::{Figure, per_second, ratio};
use super::{BrokerMetrics, Histogram};
use crate::health::{Health, Status};
use crate::types::TopicPartition;

snapshot! {
    /// What a consumer has done. Made by [`Consumer::metrics`](crate::Consumer::metrics).
    ConsumerMetrics as "klamm_consumer" with ConsumerSetup {
        /// Records that were handed out.
        records: u64,
        /// The size of the batches that were fetched, as they arrived.
        bytes: u64,
        /// Fetches that brought records.
        fetches: u64,
        /// Fetches that brought none.
        empty_fetches: u64,
        /// Failures to fetch a partition or to find its position, whether or not they passed.
        fetch_errors: u64,
        /// What has been fetched and not yet handed out.
        buffered_bytes: usize,
        /// All of fetch.buffer.bytes.
        buffer_limit_bytes: usize,
        /// Offsets that the group has accepted, one for each partition of each commit.
        commits: u64,
        /// Offsets that could not be committed.
        failed_commits: u64,
        /// Generations of its group, or epochs, that this member has entered.
        rebalances: u64,
        /// Partitions that were taken away before it could give them up.
        lost_partitions: u64,
        /// The time between calls to receive, in which the application works.
        handling: Duration,
        /// The pauses that brokers imposed for a quota, summed over the brokers.
        throttled: Duration,
        /// For each fetch that brought records, from sending it to its answer. That includes the
        /// broker's wait for them.
        fetch_latency: Histogram,
        /// For each run of batches, the age of its first record when that is handed out. Another machine's clock may have
        /// given the timestamp, which is in milliseconds.
        end_to_end_latency: Histogram,
        /// For each request to commit, from sending it to its answer.
        commit_latency: Histogram,
        /// For each rebalance, from the request that learned of it until the member had its part.
        rebalance_latency: Histogram,
        /// Whether it is a member of its group. One that is not has no partitions, and so no lag.
        membership: MembershipState,
        /// How many partitions it has.
        assigned_partitions: usize,
        /// Where each assigned partition stands.
        partitions: BTreeMap<TopicPartition, PartitionProgress>,
        /// Of the records that were handed out and are not finished, the one that came first.
        oldest_unfinished: Option<UnfinishedRecord>,
        /// The handlers, while `concurrently` or `batches` runs them.
        handlers: Option<HandlerMetrics>,
        /// The work that does not advance.
        health: Health,
        /// Its own connections to each broker.
        brokers: Vec<BrokerMetrics>,
    }
}

/// What advice needs to know besides the figures.
#[derive(Clone, Debug, Default)]
pub(crate) struct ConsumerSetup {
    /// Whether the user has said how much a fetch should wait for.
    pub(crate) has_chosen_min_bytes: bool,
    /// The lowest of the settings that limit a fetch, with its name.
    pub(crate) fetch_limit: (usize, &'static str),
    /// For how long it has been a member without any of its topics' partitions.
    pub(crate) unassigned_for: Duration,
    pub(crate) subscribed_partitions: usize,
}

impl ConsumerMetrics {
    /// The rate at which records were handed out.
    pub fn records_per_second(&self) -> f64 {
        per_second(self.records, self.elapsed)
    }

    /// The rate of fetched bytes, before decompression.
    pub fn bytes_per_second(&self) -> f64 {
        per_second(self.bytes, self.elapsed)
    }

    /// The average size of a fetch that brought records. `None` if none did.
    pub fn mean_fetch_bytes(&self) -> Option<f64> {
        ratio(self.bytes, self.fetches)
    }

    /// The sum of all partitions' lag.
    pub fn total_lag(&self) -> u64 {
        self.partitions.values().filter_map(|it| it.lag).fold(0, u64::saturating_add)
    }

    /// The sum of all partitions' [`unfinished`](PartitionProgress::unfinished) offsets: how far the
    /// application is behind, whatever holds it up.
    pub fn total_unfinished(&self) -> u64 {
        self.partitions.values().filter_map(|it| it.unfinished).fold(0, u64::saturating_add)
    }
}

/// Where one assigned partition stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionProgress {
    /// What it is doing.
    pub state: PartitionState,
    /// That of its worst [problem](crate::health::Problem).
    pub status: Status,
    /// The next offset to hand out, once that is known.
    pub position: Option<i64>,
    /// The offset that its group has, as this consumer last read it or committed it, also through a
    /// transaction.
    pub committed: Option<i64>,
    /// Where its oldest open transaction begins, or else the high watermark.
    pub last_stable_offset: Option<i64>,
    /// Where its log ends. For as long as its leader answers, both ends are only a few seconds old,
    /// even while it is not being fetched.
    pub high_watermark: Option<i64>,
    /// How many offsets there are to hand out: from the position to the end that its
    /// `isolation.level` lets it read to.
    pub lag: Option<u64>,
    /// How many lie between the first record that the application has not finished, and the high
    /// watermark. Unlike `lag`, this counts what is held or behind an open transaction.
    pub unfinished: Option<u64>,
    /// The time since its position last moved on, or else since it was assigned.
    pub idle_for: Duration,
}

impl PartitionProgress {
    /// The lag that tools see from outside: from the committed offset to the high watermark.
    pub fn committed_lag(&self) -> Option<u64> {
        Some(self.high_watermark?.saturating_sub(self.committed?).try_into().unwrap_or(0))
    }
}

/// A record that was handed out, and that commits cannot pass yet.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnfinishedRecord {
    /// Where it is from.
    pub partition: TopicPartition,
    /// Its offset there.
    pub offset: i64,
    /// The time since it was handed out.
    pub age: Duration,
}

/// The handlers of [`Consumer::concurrently`](crate::Consumer::concurrently), or the one of
/// [`batches`](crate::Consumer::batches).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HandlerMetrics {
    /// How many may run at once.
    pub limit: usize,
    /// How many are running now, or waiting to try again.
    pub running: usize,
    /// How many records are waiting for one now.
    pub waiting: usize,
    /// Records that were finished.
    pub finished: u64,
    /// Attempts that failed and were followed by another.
    pub retries: u64,
    /// Records that went to the dead-letter topic.
    pub dead_letters: u64,
}

/// Where a consumer stands with its group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MembershipState {
    /// It subscribes to no topic.
    #[default]
    None,
    /// It is still joining, has left because the application stayed away, or has lost its session.
    Outside,
    /// The coordinator has confirmed it within the session timeout.
    Member,
}

/// What an assigned partition is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PartitionState {
    /// Its position is being looked up.
    Seeking,
    /// Its records are handed out as they come.
    Reading,
    /// The application has paused it.
    Paused,
    /// Its fetches or lookups fail, and are being retried.
    Failing,
    /// It stays at a corrupt batch or without a valid offset until the application moves it.
    Stopped,
    /// The group wants it back.
    Revoking,
}

impl Figure for BTreeMap<TopicPartition, PartitionProgress> {
    fn since(&self, _: &Self) -> Self {
        self.clone()
    }
}

impl Figure for MembershipState {
    fn since(&self, _: &Self) -> Self {
        *self
    }
}

impl Figure for Option<UnfinishedRecord> {
    fn since(&self, _: &Self) -> Self {
        self.clone()
    }
}

impl Figure for Option<HandlerMetrics> {
    fn since(&self, earlier: &Self) -> Self {
        let earlier = earlier.unwrap_or_default();
        self.map(|latest| HandlerMetrics {
            finished: latest.finished.since(&earlier.finished),
            retries: latest.retries.since(&earlier.retries),
            dead_letters: latest.dead_letters.since(&earlier.dead_letters),
            ..latest
        })
    }
}
