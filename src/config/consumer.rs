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

            /// The consumer group. It is needed to subscribe, and to commit offsets.
            group_id: String = "", ["group.id"];
            /// Makes this a static member. A static member does not leave the group on close, and
            /// gets its partitions back without a rebalance if it returns within the session
            /// timeout.
            group_instance_id: String = "", ["group.instance.id"];
            /// The rebalance protocol. `consumer` is that of KIP-848, and needs Kafka 4.0.
            group_protocol: GroupProtocol = "classic", ["group.protocol"];
            /// The assignors that this member offers under the classic protocol, in order of
            /// preference. Rebalances are incremental only if all the listed assignors are
            /// cooperative.
            assignment_strategies: Strategies = "range,cooperative-sticky", ["partition.assignment.strategy"];
            /// The server-side assignor to ask for under `group.protocol=consumer`.
            remote_assignor: String = "", ["group.remote.assignor"];
            /// How long the group waits for a member's heartbeat. A member that has had no response
            /// for this long treats its partitions as lost. Under `group.protocol=consumer` the
            /// broker's value applies, and klamm uses this one only if it cannot read the group's
            /// config.
            session_timeout: Duration = "45000", ["session.timeout.ms"], 1..=MAX;
            /// How often a member of a classic group sends a heartbeat, and so how soon it learns
            /// of a rebalance. Unless you set it, it is at most a third of the session timeout.
            heartbeat_interval: Duration = "3000", ["heartbeat.interval.ms"], 1..=MAX;
            /// How long the application may go without asking for records before it loses its
            /// partitions. Time spent waiting for records, or with every partition paused, does not
            /// count.
            max_poll_interval: Duration = "300000", ["max.poll.interval.ms"], 1..=MAX;
            /// Whether offsets are committed automatically. With `marked`, automatic commits cover
            /// only records on which you have called `mark_done`. Without a `group.id` nothing is
            /// committed, and setting `true` or `marked` is an error.
            commit_mode: CommitMode = "true", ["enable.auto.commit", "commit.mode"];
            /// How often offsets are committed automatically. As in librdkafka, the property value
            /// 0 turns the timer off, and offsets are then committed only on revocation and on
            /// close. To commit as often as possible, as 0 does in Java, set 1.
            auto_commit_interval: Duration = "5000", ["auto.commit.interval.ms"], 0..=MAX;
            /// Where to start in a partition without a committed offset. `ExactlyOnce` defaults to
            /// `earliest`. Two cases start at the oldest record with any value but `none`: a
            /// partition that was added after the group subscribed, and a position that retention
            /// has deleted.
            auto_offset_reset: OffsetReset = "latest", ["auto.offset.reset"];
            /// Whether the consumer sees records of open and aborted transactions. The default
            /// differs from Java's, which is `read_uncommitted`.
            isolation_level: IsolationLevel = "read_committed", ["isolation.level"];
            /// How many bytes a broker gathers before it responds to a fetch. It is capped at
            /// `fetch.max.bytes` and `fetch.buffer.bytes`.
            fetch_min_bytes: usize = "1", ["fetch.min.bytes"], 0..=MAX;
            /// The longest that a broker waits to gather `fetch.min.bytes`. Unless you set it, it
            /// drops to 100 ms while another partition is about to be fetched from the same broker.
            fetch_max_wait: Duration = "500", ["fetch.max.wait.ms", "fetch.wait.max.ms"], 0..=MAX;
            /// The most bytes in one fetch. A single batch that is larger still comes through.
            fetch_max_bytes: usize = "52428800", ["fetch.max.bytes"], 1..=MAX;
            /// The most bytes of one partition in one fetch. A single batch that is larger still
            /// comes through. Unless you set it, it rises for large batches, and while network
            /// latency limits throughput.
            max_partition_fetch_bytes: usize = "1048576", ["max.partition.fetch.bytes", "fetch.message.max.bytes"], 1..=MAX;
            /// The memory for all fetched data that is in flight or not yet returned to the
            /// application.
            fetch_buffer_bytes: usize = "33554432", ["fetch.buffer.bytes"], 1024..=MAX;
            /// The largest size that one batch may decompress to. klamm's index of the batch, at 32
            /// bytes a record, may take as much memory again.
            max_decompressed_batch_bytes: usize = "268435456", ["max.decompressed.batch.bytes"], 1024..=1 << 30;
            /// The most records that one `recv` returns. Unless you set it, a consumer with a
            /// `group.id` starts at 500, and gets more as long as it processes them within 1/300 of
            /// `max.poll.interval.ms`.
            max_poll_records: usize = "2147483647", ["max.poll.records"], 1..=MAX;
            /// Regular expressions for topics to leave out of a pattern subscription. A match
            /// anywhere in the topic's name counts.
            excluded_topics: Names = "", ["topic.blacklist"];
            /// Whether a pattern subscription leaves out Kafka's internal topics.
            exclude_internal_topics: bool = "true", ["exclude.internal.topics"];
            /// Topics whose records are returned first, in order of priority. A topic that is later
            /// in the list, or not in it, waits while an earlier topic has records.
            preferred_topics: Names = "", ["preferred.topics"];
            /// Whether partitions are merged by timestamp: of the next records of all partitions,
            /// the one with the lowest timestamp is returned first. Otherwise partitions take
            /// turns.
            timestamp_order: bool = "false", ["timestamp.order"];
            /// Under `timestamp.order`, how long the other partitions wait for a partition that has
            /// been read to its end, counted from its last record.
            max_idle_wait: Duration = "500", ["timestamp.order.max.idle.ms"], 0..=MAX;
            /// Whether the checksum of each batch is verified.
            check_crcs: bool = "true", ["check.crcs"];
            /// Whether reaching the end of a partition raises a `CaughtUp` event.
            caught_up_events: bool = "false", ["enable.partition.eof"];
            /// Whether reaching the end of a partition raises a `CaughtUpAt` event, which includes
            /// the offset.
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
