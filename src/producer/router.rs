//! Keeps a producer's topics in step with the cluster's metadata: it asks for what they lack, gives
//! their partitions leaders, and lets go of those that are idle.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::broker_queue::Slot;
use super::lanes::Directory;
use super::queue::{BatchId, Rules};
use super::topic::Topic;
use super::topic_table::TopicTable;
use crate::cluster::{Cluster, Creation, Snapshot};
use crate::config::Settings;
use crate::engine::{Operation, Recovery, RetryPolicy};
use crate::error::Error;
use crate::types::TopicPartition;

pub(super) struct Router {
    cluster: Cluster,
    /// What the topics are routed by. The cluster may have a newer one.
    metadata: Arc<Snapshot>,
    directory: Arc<Directory>,
    creation: Creation,
    retries: RetryPolicy,
    rules: Rules,
    max_idle: Duration,
}

impl Router {
    pub(super) fn new(cluster: &Cluster, settings: &Settings, retries: RetryPolicy) -> Self {
        Self {
            cluster: cluster.clone(),
            metadata: cluster.snapshot(),
            directory: Arc::default(),
            creation: Creation::OnRequest.if_allowed(&settings.common),
            retries,
            rules: Rules::new(&settings.producer),
            max_idle: *settings.producer.metadata_max_idle,
        }
    }

    pub(super) fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub(super) fn metadata(&self) -> &Snapshot {
        &self.metadata
    }

    /// For the records that need no lock.
    pub(super) fn directory(&self) -> &Arc<Directory> {
        &self.directory
    }

    pub(super) fn request_metadata(&self, topic: &mut Topic) {
        topic.note_use(Instant::now());
        topic.request_metadata(|name| self.cluster.watch_topic(name, self.creation));
    }

    /// Returns whether `metadata` is of another cluster than the last.
    pub(super) fn adopt(&mut self, metadata: Arc<Snapshot>) -> bool {
        let earlier = std::mem::replace(&mut self.metadata, metadata);
        self.metadata.has_left_cluster_of(&earlier)
    }

    /// The topics that the metadata may have news for.
    pub(super) fn stale_topics(&self, topics: &TopicTable) -> Vec<usize> {
        let stale = topics.iter().filter(|(_, topic)| !topic.is_routed_by(&self.metadata));
        stale.map(|(index, _)| index).collect()
    }

    /// Gives a topic its partitions and their leaders. Returns the partitions whose batches must
    /// fail, because waiting will bring them no leader.
    pub(super) fn route(
        &self,
        topics: &mut TopicTable,
        index: usize,
        batch_size: usize,
        now: Instant,
    ) -> Vec<(Slot, Error)> {
        let topic = topics.topic_mut(index);
        topic.begin_routing(&self.metadata, (&self.rules, batch_size), &self.retries);
        let mut hopeless = Vec::new();
        for partition in 0..topic.partitions().len() {
            let slot = Slot { topic: index, partition };
            let leader = self.metadata.leader(topics.partition(slot).name());
            if !topics.partition(slot).has_leader(leader.as_ref().ok().copied()) {
                topics.partition_mut(slot).set_leader(leader.as_ref().ok().copied());
            }
            match leader {
                Err(_) if topics.partition(slot).queue().len() == 0 => {}
                Err(error) if Recovery::of(Operation::FindLeader, &error).is_retry() => {
                    topics.partition_mut(slot).handle_no_leader(&error, now)
                }
                Err(error) => hopeless.push((slot, error)),
                Ok(_) => {}
            }
        }
        hopeless
    }

    /// Lets sends find the lanes that the topics have now.
    pub(super) fn publish(&self, topics: &TopicTable) {
        self.directory.publish(topics.lanes());
    }

    /// Why the cluster's newest metadata has no place for a record that names `partition`, or none.
    /// The error is retriable if waiting may help.
    pub(super) fn obstacle(
        &self,
        topic: &mut Topic,
        partition: Option<i32>,
        now: Instant,
    ) -> Option<Error> {
        let snapshot = self.cluster.snapshot();
        let count = match snapshot.topic(topic.name()) {
            Ok(known) => known.partition_count(),
            Err(error) => return Some(error),
        };
        let partition = partition.filter(|it| *it as usize >= count)?;
        let name = TopicPartition::shared(topic.name().clone(), partition);
        let error = topic.handle_overshoot(snapshot.leader(&name).err()?, &self.retries, now);
        Some(if snapshot.failure.is_some() { error.retriable() } else { error })
    }

    /// The topic's unrouted records that waiting will not help. It asks again for the others.
    pub(super) fn judge_unrouted(&self, topic: &mut Topic, now: Instant) -> Vec<(BatchId, Error)> {
        let records = topic.unrouted().iter().map(|it| (it.header.id, it.round, it.partition()));
        let (records, mut hopeless) = (Vec::from_iter(records), Vec::new());
        for alike in records.chunk_by(|a, b| (a.1, a.2) == (b.1, b.2)) {
            let (_, round, partition) = alike[0];
            // First, so that the answer which is then looked at is no older.
            let is_fresh = self.cluster.has_asked(topic.name(), round);
            let obstacle = self.obstacle(topic, partition, now);
            if let Some(error) = obstacle.filter(|error| is_fresh && self.is_lasting(error)) {
                hopeless.extend(alike.iter().map(|(id, ..)| (*id, error.clone())));
            }
        }
        if hopeless.len() < records.len() {
            self.request_metadata(topic);
        }
        hopeless
    }

    /// A refused login may pass, but not for a client that has never got in.
    fn is_lasting(&self, error: &Error) -> bool {
        let is_first_contact = self.metadata.brokers.is_empty();
        !error.is_retriable()
            && (is_first_contact || !Recovery::of(Operation::FindLeader, error).is_retry())
    }

    /// Lets go of the metadata and the leaders of idle topics, and returns those topics.
    pub(super) fn expire(&self, topics: &mut TopicTable, now: Instant) -> Vec<usize> {
        if let Some(cutoff) = now.checked_sub(self.max_idle) {
            topics.iter_mut().for_each(|topic| topic.expire(cutoff));
        }
        let idle = topics.iter().filter(|(_, topic)| !topic.is_watched());
        let idle = Vec::from_iter(idle.map(|(index, _)| index));
        for &topic in &idle {
            for partition in 0..topics.topic(topic).partitions().len() {
                topics.partition_mut(Slot { topic, partition }).set_leader(None);
            }
        }
        idle
    }

    /// When to [`expire`](Self::expire) topics again.
    pub(super) fn next_expiry(&self, now: Instant) -> Instant {
        now + self.max_idle / 2
    }
}
