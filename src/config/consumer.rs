//! The settings of a consumer.

use std::time::Duration;

use super::table::MAX;
use super::{CommitMode, GroupProtocol, IsolationLevel, Names, OffsetReset, Strategies};
use crate::error::{Error, Result};
use crate::types::invalid_topic_name;

macro_rules! consumer_settings {
    ($then:ident) => {
        $then! {
            ConsumerSettings as consumer;

            /// The group whose members share the subscribed topics and their committed offsets.
            /// It is needed to subscribe, and to commit.
            group_id: String = "", ["group.id"];
            /// A name that makes this member static: it does not leave on close, and gets its
            /// partitions back without a rebalance if it returns within the session timeout.
            group_instance_id: String = "", ["group.instance.id"];
            /// The protocol with which the group divides its partitions.
            group_protocol: GroupProtocol = "classic", ["group.protocol"];
            /// The assignors that this member offers under the classic protocol, best first. It
            /// rebalances incrementally only if all of them are cooperative.
            assignment_strategies: Strategies = "range,cooperative-sticky", ["partition.assignment.strategy"];
            /// The broker's assignor to ask for under `group.protocol=consumer`.
            remote_assignor: String = "", ["group.remote.assignor"];
            /// How long the group waits for a silent member. A member that has had no answer for
            /// this long gives up its partitions as lost. Under `group.protocol=consumer` the
            /// broker's value applies, and this one only if the member may not read that.
            session_timeout: Duration = "45000", ["session.timeout.ms"], 1..=MAX;
            /// How often a member of a classic group reports, and so how soon it learns of a
            /// rebalance. Unless you set it, it is at most a third of the session timeout.
            heartbeat_interval: Duration = "3000", ["heartbeat.interval.ms"], 1..=MAX;
            /// How long the application may go without receiving before its partitions are lost.
            /// Time spent waiting for records, or with every partition paused, does not count.
            max_poll_interval: Duration = "300000", ["max.poll.interval.ms"], 1..=MAX;
            /// When offsets are committed.
            commit_mode: CommitMode = "true", ["enable.auto.commit", "commit.mode"];
            /// How often what is done is committed, unless commits are manual. As in librdkafka,
            /// the property's value 0 turns the timer off, which leaves the commits at a revocation
            /// and on close. For Java's 0, as often as possible, give 1.
            auto_commit_interval: Duration = "5000", ["auto.commit.interval.ms"], 0..=MAX;
            /// Where to start without a committed offset. Unless this is `none`, a partition that
            /// is newer than the group's subscription is read from its start, and a consumer that retention
            /// has overtaken goes on at the oldest record.
            auto_offset_reset: OffsetReset = "latest", ["auto.offset.reset"];
            /// Whether records of open and aborted transactions are seen. Java's default is
            /// `read_uncommitted`.
            isolation_level: IsolationLevel = "read_committed", ["isolation.level"];
            /// How many bytes a broker gathers before it answers a fetch, up to what that has room for.
            fetch_min_bytes: usize = "1", ["fetch.min.bytes"], 0..=MAX;
            /// How long a broker waits for those bytes.
            fetch_max_wait: Duration = "500", ["fetch.max.wait.ms", "fetch.wait.max.ms"], 0..=MAX;
            /// The most bytes in one fetch. A single batch that is larger still comes through.
            fetch_max_bytes: usize = "52428800", ["fetch.max.bytes"], 1..=MAX;
            /// The most bytes of one partition in one fetch, with the same exception. Unless you
            /// set it, it rises for large batches, and while a long round trip limits the rate.
            max_partition_fetch_bytes: usize = "1048576", ["max.partition.fetch.bytes", "fetch.message.max.bytes"], 1..=MAX;
            /// The memory for all fetches that are in flight or not yet handed out.
            fetch_buffer_bytes: usize = "33554432", ["fetch.buffer.bytes"], 1024..=MAX;
            /// The most that one batch may decompress to. The index of its records, at 32 bytes
            /// each, may take as much again.
            max_decompressed_batch_bytes: usize = "268435456", ["max.decompressed.batch.bytes"], 1024..=1 << 30;
            /// The most records that are handed out at once. Unless you set it, a consumer with a
            /// `group.id` gets 500, and more while it handles them within 1/300 of
            /// `max.poll.interval.ms`.
            max_poll_records: usize = "2147483647", ["max.poll.records"], 1..=MAX;
            /// Regular expressions. A subscription by pattern leaves out each topic in whose name one of
            /// them is found.
            excluded_topics: Names = "", ["topic.blacklist"];
            /// Whether a subscription by pattern leaves out Kafka's own topics.
            exclude_internal_topics: bool = "true", ["exclude.internal.topics"];
            /// Topics whose records are handed out first, the most urgent first. A topic that is later
            /// in the list, or not in it, waits while an earlier one has any.
            preferred_topics: Names = "", ["preferred.topics"];
            /// Whether the record with the lowest timestamp comes next, of the next ones of all partitions.
            /// Otherwise partitions take turns.
            timestamp_order: bool = "false", ["timestamp.order"];
            /// Under `timestamp.order`, for how long after its last record a partition that has been read
            /// to its end holds up the others.
            max_idle_wait: Duration = "500", ["timestamp.order.max.idle.ms"], 0..=MAX;
            /// Whether the checksum of each batch is verified.
            check_crcs: bool = "true", ["check.crcs"];
            /// Whether reaching the end of a partition is an event.
            caught_up_events: bool = "false", ["enable.partition.eof"];
            /// The same, with an event that also says at which offset: `CaughtUpAt`.
            caught_up_offsets: bool = "false", ["enable.partition.eof.offsets"];
        }
    };
}

pub(crate) use consumer_settings;

consumer_settings!(section);

impl ConsumerSettings {
    pub(crate) fn heartbeat_every(&self) -> Duration {
        let derived = (*self.heartbeat_interval).min(*self.session_timeout / 3);
        self.heartbeat_interval.given().copied().unwrap_or(derived)
    }

    /// A broker would wait in vain for more than a fetch has room for.
    pub(crate) fn settle_fetch_min_bytes(&mut self) {
        let room = (*self.fetch_max_bytes).min(*self.fetch_buffer_bytes);
        if *self.fetch_min_bytes > room {
            self.fetch_min_bytes.give(room);
        }
    }

    /// Fails if two settings contradict each other.
    pub(crate) fn check_together(&self) -> Result<()> {
        let is_classic = *self.group_protocol == GroupProtocol::Classic;
        let commits_itself =
            self.commit_mode.given().is_some_and(|mode| *mode != CommitMode::Manual);
        if let Some(problem) = self.preferred_topics.iter().find_map(|it| invalid_topic_name(it)) {
            return Err(Error::config(problem).context("preferred.topics"));
        }
        let problem = if self.heartbeat_every() >= *self.session_timeout {
            "heartbeat.interval.ms must be less than session.timeout.ms"
        } else if commits_itself && self.group_id.non_empty().is_none() {
            "enable.auto.commit needs a group.id to commit to: set one, or use false"
        } else if self.assignment_strategies.is_empty() {
            "partition.assignment.strategy needs at least one of range, roundrobin, sticky or cooperative-sticky"
        } else if is_classic && self.remote_assignor.non_empty().is_some() {
            "group.remote.assignor needs group.protocol=consumer; classic groups use partition.assignment.strategy"
        } else if !is_classic && self.assignment_strategies.given().is_some() {
            "partition.assignment.strategy needs group.protocol=classic; otherwise use group.remote.assignor"
        } else {
            return Ok(());
        };
        Err(Error::config(problem))
    }
}
