//! Where the partitions' logs end, for lag and health. Fetches tell that. A partition that is not being
//! fetched, because it is paused or its records wait, has its leader asked instead.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::assignment::Assignment;
use super::partition::Partition;
use crate::cluster::rpc::{LATEST, LogQuery};
use crate::config::{IsolationLevel, Settings};
use crate::types::NodeId;

const LONGEST_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LogEnds {
    pub(super) high_watermark: i64,
    pub(super) last_stable_offset: i64,
    pub(super) as_of: Instant,
}

impl LogEnds {
    /// How far a consumer with this isolation level can read.
    pub(super) fn readable(&self, isolation: IsolationLevel) -> i64 {
        match isolation {
            IsolationLevel::ReadCommitted => self.last_stable_offset,
            _ => self.high_watermark,
        }
    }
}

pub(super) struct EndsRefresh {
    interval: Duration,
    /// For how long after one answer the next fetch counts as watching the ends.
    long_poll: Duration,
    /// When each broker last answered a fetch. A session leaves out the partitions whose ends have not
    /// moved, so that vouches for all of them.
    answered_at: BTreeMap<NodeId, Instant>,
    in_flight: BTreeSet<NodeId>,
}

impl EndsRefresh {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            interval: LONGEST_INTERVAL.min(*settings.common.stall_timeout / 6),
            long_poll: LONGEST_INTERVAL.min(*settings.consumer.fetch_max_wait),
            answered_at: BTreeMap::new(),
            in_flight: BTreeSet::new(),
        }
    }

    pub(super) fn note_fetch(&mut self, node: NodeId, now: Instant) {
        self.answered_at.insert(node, now);
    }

    /// The time since the partition's ends were last known to be right.
    fn age(&self, partition: &Partition, now: Instant) -> Option<Duration> {
        let told_at = partition.ends()?.as_of;
        // A follower that has fallen behind knows no better.
        let source = partition
            .source()
            .filter(|_| partition.is_being_fetched() && !partition.has_follower());
        let vouched_at = source.and_then(|node| self.answered_at.get(&node));
        let known_until = vouched_at.map_or(told_at, |at| told_at.max(*at + self.long_poll));
        Some(now.saturating_duration_since(known_until))
    }

    /// Whether records may have been written since, for all that is known.
    pub(super) fn are_in_doubt(&self, partition: &Partition, now: Instant) -> bool {
        self.age(partition, now).is_none_or(|age| age > self.interval * 2)
    }

    /// What to ask of each leader that is not being asked yet.
    pub(super) fn begin(
        &mut self,
        assignment: &Assignment,
        now: Instant,
    ) -> BTreeMap<NodeId, Vec<LogQuery<i64>>> {
        let mut queries = BTreeMap::<_, Vec<_>>::new();
        for partition in assignment.iter() {
            let age = self.age(partition, now).unwrap_or_else(|| partition.idle_for(now));
            let leader = partition.leader().filter(|it| !self.in_flight.contains(&it.node));
            if let Some(leader) = leader.filter(|_| age >= self.interval) {
                let (partition, leader_epoch) = (partition.name().clone(), leader.epoch);
                let query = LogQuery { partition, leader_epoch, target: LATEST };
                queries.entry(leader.node).or_default().push(query);
            }
        }
        self.in_flight.extend(queries.keys());
        queries
    }

    pub(super) fn end(&mut self, node: NodeId) {
        self.in_flight.remove(&node);
    }
}
