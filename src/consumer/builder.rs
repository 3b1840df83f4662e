//! Configuring a consumer.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::handle::Consumer;
use super::renewal::Renewer;
use super::subscription::Selection;
use super::tasks;
use crate::checkpoint::Checkpoint;
use crate::cluster::Cluster;
use crate::config::{
    CommitMode, GroupProtocol, IsolationLevel, OffsetReset, Profile, Scope, Settings,
    common_settings, consumer_settings, setters,
};
use crate::error::{Error, Result};
use crate::group::{Assignor, Assignors, Membership};
use crate::types::TopicPartition;

/// Configures a [`Consumer`], starting from its client's settings. Made by
/// [`Client::consumer`](crate::Client::consumer).
#[derive(Clone)]
#[must_use]
pub struct ConsumerBuilder {
    cluster: Cluster,
    settings: Settings,
    profile: Option<Profile>,
    assignors: Vec<Arc<dyn Assignor>>,
    renewer: Renewer,
}

impl ConsumerBuilder {
    pub(crate) fn new(cluster: Cluster, settings: Settings) -> Self {
        Self { cluster, settings, profile: None, assignors: Vec::new(), renewer: Renewer::Consumer }
    }

    /// Sets a property by its Kafka name. A mistake is reported when the consumer is made.
    pub fn set(mut self, name: impl AsRef<str>, value: impl ToString) -> Self {
        self.settings.set(Scope::Consumer, name.as_ref(), &value.to_string());
        self
    }

    /// Offers a custom assignor under the classic protocol. Custom ones replace the default
    /// strategies, and come before any that `partition.assignment.strategy` names.
    pub fn assignor(mut self, assignor: impl Assignor) -> Self {
        self.assignors.push(Arc::new(assignor));
        self
    }

    /// Aims for the lowest latency: a fetch is answered as soon as there is one record. Settings
    /// that you give win, before or after this.
    pub fn lowest_latency(mut self) -> Self {
        self.profile = Some(Profile::LowestLatency);
        self
    }

    /// Aims for the highest throughput: a fetch waits up to 50 ms for 256 KiB, and
    /// `fetch.buffer.bytes` is 64 MiB. Settings that you give win, before or after this.
    pub fn highest_throughput(mut self) -> Self {
        self.profile = Some(Profile::HighestThroughput);
        self
    }

    consumer_settings!(setters);
    common_settings!(setters);

    /// Makes a consumer that shares the partitions of `topics` with the rest of its group. It
    /// joins in the background. A topic that does not exist yet is read once it does.
    ///
    /// # Errors
    ///
    /// For an unknown setting, a bad value or topic name, settings that contradict each other, or
    /// a missing `group.id`.
    pub fn subscribe(self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Consumer> {
        self.build(Selection::topics(topics)?)
    }

    /// Like [`subscribe`](Self::subscribe), for every topic whose whole name matches a regular
    /// expression, except internal ones. New topics are noticed within `metadata.max.age.ms`.
    ///
    /// Look-around, as in `^(?!_).*`, needs the classic protocol. Under KIP-848 the broker does the
    /// matching, and refuses it.
    ///
    /// # Errors
    ///
    /// As for `subscribe`, and for a pattern that is not valid.
    pub fn subscribe_pattern(self, pattern: &str) -> Result<Consumer> {
        self.build(Selection::pattern(pattern)?)
    }

    /// Makes a consumer of exactly these partitions, which joins no group. With a `group.id`, it
    /// starts from and commits to that group's offsets.
    ///
    /// # Errors
    ///
    /// For an unknown setting, a bad value or partition, or settings that contradict each other.
    pub fn assign(self, partitions: impl IntoIterator<Item = TopicPartition>) -> Result<Consumer> {
        self.build(Selection::partitions(partitions)?)
    }

    /// Like [`assign`](Self::assign), and [restores](Consumer::restore) each partition from its
    /// checkpoint.
    ///
    /// # Errors
    ///
    /// As for `assign`, and for a negative offset.
    pub fn assign_at(
        self,
        checkpoints: impl IntoIterator<Item = impl Borrow<Checkpoint>>,
    ) -> Result<Consumer> {
        let mut consumer = self.assign([])?;
        consumer.add_partitions_at(checkpoints)?;
        Ok(consumer)
    }

    /// For a consumer whose offsets are committed in transactions. With nothing committed, a
    /// start at the latest offset would move on each time that the partition changes hands.
    pub(crate) fn for_transactions(mut self) -> Self {
        self.renewer = Renewer::Transactions;
        let reset = self.settings.consumer.auto_offset_reset.given().copied();
        let builder =
            self.commit_mode(CommitMode::Manual).isolation_level(IsolationLevel::ReadCommitted);
        builder.auto_offset_reset(reset.unwrap_or(OffsetReset::Earliest))
    }

    fn build(mut self, selection: Selection) -> Result<Consumer> {
        self.settings.check()?;
        self.profile.inspect(|profile| profile.apply_to_consumer(&mut self.settings.consumer));
        self.settings.consumer.settle_fetch_min_bytes();
        self.settings.consumer.check_together()?;
        let membership = selection.needs_group().then(|| self.membership()).transpose()?;
        tasks::start(self.cluster, self.settings, (selection, membership), self.renewer)
            .map(Consumer::new)
    }

    fn membership(&self) -> Result<Membership> {
        let settings = &self.settings.consumer;
        if settings.group_id.non_empty().is_none() {
            return Err(Error::config("subscribing needs a group.id; without a group, use assign"));
        } else if !self.assignors.is_empty() && *settings.group_protocol != GroupProtocol::Classic {
            return Err(Error::config("a custom assignor needs group.protocol=classic"));
        }
        let strategies = &settings.assignment_strategies;
        let built_in =
            strategies.iter().filter(|_| self.assignors.is_empty() || strategies.given().is_some());
        let assignors =
            self.assignors.iter().cloned().chain(built_in.map(|strategy| Arc::new(*strategy) as _));
        let retry = self.cluster.retries("group membership", &self.settings.common).start();
        Ok(Membership::of_consumer(
            &self.settings,
            Assignors::new(assignors.collect())?,
            retry,
            Instant::now(),
        ))
    }
}

impl fmt::Debug for ConsumerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConsumerBuilder")
            .field("settings", &self.settings.consumer)
            .finish_non_exhaustive()
    }
}
