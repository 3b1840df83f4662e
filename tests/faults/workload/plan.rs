//! What a run consists of.

use std::time::Duration;

use klamm::TopicPartition;

use crate::history::{Habits, Key, Role};

/// The partition counts of two topics that everyone uses, and of the one that copiers write.
pub(crate) const PARTITIONS: [i32; 3] = [3, 2, 2];
pub(crate) const COPIES: usize = 2;
pub(crate) const SHARE_GROUP: &str = "workers";

#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) topics: [String; 3],
    /// Each has at most three members, so that every member gets a partition.
    pub(crate) groups: Vec<Group>,
    /// One process at a time fills each of these slots.
    pub(crate) slots: Vec<Role>,
    /// Whether members finish their records before they give up a partition.
    pub(crate) is_graceful: bool,
    pub(crate) habits: Habits,
    /// Whether a new coordinator takes a repeated request for an epoch for a fenced producer's, as
    /// Kafka's does.
    pub(crate) forgets_granted_epochs: bool,
    /// The mean pause between a process's operations.
    pub(crate) pace: Duration,
    pub(crate) timeouts: Timeouts,
    /// Brokers forget a producer whose records look old.
    pub(crate) first_timestamp: i64,
    pub(crate) has_real_brokers: bool,
    pub(crate) least_sends: usize,
}

#[derive(Debug)]
pub(crate) struct Group {
    pub(crate) name: String,
    /// The classic assignor, or `None` for KIP-848.
    pub(crate) strategy: Option<&'static str>,
    pub(crate) is_static: bool,
}

#[derive(Debug)]
pub(crate) struct Timeouts {
    pub(crate) request: Duration,
    pub(crate) delivery: Duration,
    pub(crate) api: Duration,
    pub(crate) close: Duration,
    pub(crate) session: Duration,
    pub(crate) max_poll: Duration,
    pub(crate) transaction: Duration,
    /// By how much a client may miss a deadline.
    pub(crate) slack: Duration,
    /// How long each stage of the recovery may take.
    pub(crate) recovery: Duration,
}

impl Timeouts {
    /// `stall.timeout.ms`.
    pub(crate) fn stall(&self) -> Duration {
        self.session / 2
    }

    /// For how long the share group locks a record.
    pub(crate) fn lock(&self) -> Duration {
        self.session / 2
    }
}

pub(crate) fn keys_of(topic: usize) -> impl Iterator<Item = Key> + Clone {
    (0..PARTITIONS[topic]).map(move |partition| Key { topic, partition })
}

pub(crate) fn inputs() -> Vec<Key> {
    (0..COPIES).flat_map(keys_of).collect()
}

impl Plan {
    pub(crate) fn partition(&self, key: Key) -> TopicPartition {
        TopicPartition::new(&self.topics[key.topic], key.partition)
    }

    pub(crate) fn key(&self, partition: &TopicPartition) -> Key {
        let topic = self.topics.iter().position(|name| name == partition.topic());
        Key { topic: topic.expect("one of the run's topics"), partition: partition.partition() }
    }

    pub(crate) fn is_static(&self, slot: usize) -> bool {
        matches!(self.slots[slot], Role::Member(it) | Role::Sink(it) | Role::Copier(it) if self.groups[it].is_static)
    }

    pub(crate) fn transactional_id(&self, slot: usize) -> String {
        format!("{}-{slot}", self.topics[0])
    }
}
