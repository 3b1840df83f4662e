//! The figures of a consumer that are read from its state when a snapshot is taken.

use std::collections::{BTreeMap, HashMap};

use tokio::time::Instant;

use super::assignment::Assignment;
use super::env::Env;
use super::ownership::Ownership;
use super::partition::Partition;
use super::poll_timer::PollTimer;
use super::subscription::Subscription;
use crate::health::Health;
use crate::metrics::{
    ConsumerMetrics, ConsumerSetup, MembershipState, PartitionProgress, UnfinishedRecord,
};

pub(super) struct Figures<'a> {
    pub(super) env: &'a Env,
    pub(super) subscription: &'a Subscription,
    pub(super) ownership: &'a Ownership,
    pub(super) timer: &'a PollTimer,
    pub(super) now: Instant,
}

impl Figures<'_> {
    pub(super) fn metrics(&self, assignment: &mut Assignment, health: Health) -> ConsumerMetrics {
        // The worst comes last, and stays.
        let problems = health.problems().iter().rev();
        let statuses: HashMap<_, _> =
            problems.filter_map(|it| Some((it.work().topic_partition()?, it.status()))).collect();
        let (mut partitions, mut oldest_unfinished) = (BTreeMap::new(), None::<UnfinishedRecord>);
        assignment.change_each(|partition| {
            let name = partition.name().clone();
            let unfinished = partition.first_unfinished(self.env, self.timer.calls());
            let progress = self.progress(partition, unfinished.map(|it| it.offset));
            let age = unfinished.map(|it| self.now - it.handed_out_at);
            if let Some((record, age)) = unfinished.zip(age)
                && oldest_unfinished.as_ref().is_none_or(|oldest| age > oldest.age)
            {
                let (partition, offset) = (name.clone(), record.offset);
                oldest_unfinished = Some(UnfinishedRecord { partition, offset, age });
            }
            let status = statuses.get(&name).copied().unwrap_or_default();
            partitions.insert(name, PartitionProgress { status, ..progress });
        });
        let buffers = assignment.iter().filter_map(Partition::buffer);
        ConsumerMetrics {
            buffered_bytes: buffers.map(|it| it.bytes()).sum(),
            buffer_limit_bytes: *self.env.settings.consumer.fetch_buffer_bytes,
            handling: self.timer.handling(self.now),
            membership: match self.ownership.membership() {
                Some(_) if self.subscription.topics().is_empty() => MembershipState::None,
                Some(membership) => membership.state(self.now),
                None => MembershipState::None,
            },
            assigned_partitions: partitions.len(),
            partitions,
            oldest_unfinished,
            handlers: self.env.handlers().map(|it| it.metrics),
            setup: self.setup(),
            health: health.clone(),
            ..self.env.metrics.clone()
        }
    }

    fn progress(&self, partition: &Partition, unfinished: Option<i64>) -> PartitionProgress {
        let position = partition.position().map(|it| it.next);
        let high_watermark = partition.ends().map(|it| it.high_watermark);
        let distance = |(end, from): (i64, i64)| end.saturating_sub(from).try_into().unwrap_or(0);
        PartitionProgress {
            state: partition.state(),
            status: Default::default(),
            position,
            committed: partition.commits.committed(),
            last_stable_offset: partition.ends().map(|it| it.last_stable_offset),
            high_watermark,
            lag: partition.lag(*self.env.settings.consumer.isolation_level),
            unfinished: high_watermark.zip(unfinished.or(position)).map(distance),
            idle_for: partition.idle_for(self.now),
        }
    }

    fn setup(&self) -> ConsumerSetup {
        let settings = &self.env.settings.consumer;
        let limits = [
            (*settings.max_partition_fetch_bytes, "max.partition.fetch.bytes"),
            (*settings.fetch_max_bytes, "fetch.max.bytes"),
            (*settings.fetch_buffer_bytes, "fetch.buffer.bytes"),
        ];
        let topics = self.subscription.topics().iter();
        let subscribed_partitions =
            topics.filter_map(|topic| self.env.metadata.partition_count(topic)).sum();
        let unassigned_for =
            (subscribed_partitions > 0).then(|| self.ownership.unassigned_for(self.now));
        ConsumerSetup {
            has_chosen_min_bytes: settings.fetch_min_bytes.given().is_some(),
            fetch_limit: limits.into_iter().min().unwrap_or_default(),
            unassigned_for: unassigned_for.unwrap_or_default(),
            subscribed_partitions,
        }
    }
}
