//! Configuring a producer.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::compress::Codecs;
use super::handle::Producer;
use super::partitioner::Partitioner;
use super::tasks;
use super::transaction::finish::finish;
use super::transaction::{PreparedTransaction, TransactionalProducer};
use crate::cluster::Cluster;
use crate::config::{
    Acks, KeyHash, Profile, Scope, Settings, common_settings, producer_settings, setters,
};
use crate::error::{Error, Result};
use crate::types::Compression;

/// Configures a [`Producer`], starting from its client's settings. Made by
/// [`Client::producer`](crate::Client::producer).
#[derive(Clone)]
#[must_use]
pub struct ProducerBuilder {
    cluster: Cluster,
    settings: Settings,
    profile: Option<Profile>,
    partitioner: Option<Arc<dyn Partitioner>>,
    topic_compression: BTreeMap<String, Compression>,
}

impl ProducerBuilder {
    pub(crate) fn new(cluster: Cluster, settings: Settings) -> Self {
        Self {
            cluster,
            settings,
            profile: None,
            partitioner: None,
            topic_compression: BTreeMap::new(),
        }
    }

    /// Sets a property by its Kafka name. A mistake is reported by [`build`](Self::build).
    pub fn set(mut self, name: impl AsRef<str>, value: impl ToString) -> Self {
        self.settings.set(Scope::Producer, name.as_ref(), &value.to_string());
        self
    }

    /// Lets `partitioner` choose the partition of each record that names none.
    pub fn partitioner(mut self, partitioner: impl Partitioner) -> Self {
        self.partitioner = Some(Arc::new(partitioner));
        self
    }

    /// Sets the codec for one topic, in place of `compression.type`. The settings for levels apply
    /// to it too, and all topics share `buffer.memory` and the connections.
    ///
    /// ```
    /// # fn example(client: klamm::Client) -> klamm::Result<()> {
    /// use klamm::Compression;
    ///
    /// let producer = (client.producer().compression(Compression::Lz4))
    ///     .topic_compression("archive", Compression::Zstd)
    ///     .topic_compression("images", Compression::None)
    ///     .build()?;
    /// # Ok(()) }
    /// ```
    pub fn topic_compression(mut self, topic: impl Into<String>, compression: Compression) -> Self {
        self.topic_compression.insert(topic.into(), compression);
        self
    }

    /// Aims for the lowest latency: no linger, and a `buffer.memory` of 4 MiB, so that overload
    /// holds sends up instead of queueing records. Settings that you give win, before or after this.
    pub fn lowest_latency(mut self) -> Self {
        self.profile = Some(Profile::LowestLatency);
        self
    }

    /// Aims for the highest throughput: a linger of 10 ms, batches of 1 MB unless `acks=0`, and a
    /// `buffer.memory` of 64 MiB. Settings that you give win, before or after this.
    pub fn highest_throughput(mut self) -> Self {
        self.profile = Some(Profile::HighestThroughput);
        self
    }

    producer_settings!(setters);
    common_settings!(setters);

    /// Makes the producer. It connects when it has something to send.
    ///
    /// # Errors
    ///
    /// For an unknown setting, a bad value, settings that contradict each other, or a codec whose
    /// cargo feature is off.
    pub fn build(self) -> Result<Producer> {
        if self.settings.producer.transactional_id.non_empty().is_some() {
            let advice =
                "use build_transactional, or set it to \"\" for a producer without transactions";
            return Err(Error::config("transactional.id is set").hint(advice));
        }
        self.start()
    }

    /// Makes a producer of transactions, and waits until it has fenced any earlier one with the
    /// same `transactional.id` and that one's transaction has ended. That aborts a prepared one, so
    /// call [`commit_prepared`](Self::commit_prepared) first.
    ///
    /// # Errors
    ///
    /// As for [`build`](Self::build), without a `transactional.id`, if the broker refuses, or after
    /// `default.api.timeout.ms`.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, an earlier producer may or may not have been fenced.
    pub async fn build_transactional(self) -> Result<TransactionalProducer> {
        self.settings.check()?;
        if self.settings.producer.transactional_id.non_empty().is_none() {
            return Err(Error::config("a transactional producer needs a transactional.id"));
        }
        TransactionalProducer::start(self.start()?).await
    }

    /// Commits a transaction that any process has [prepared](crate::Transaction::prepare), or confirms
    /// that it has been committed. It goes by the token's `transactional.id`, and fences nobody.
    ///
    /// If its producer or another has gone on since, the outcome is read from one of the transaction's
    /// topics, which needs the permission to read it.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Aborted`](crate::ErrorKind::Aborted) if it has been aborted, as it is by
    /// `transaction.timeout.ms`. No other error tells how it ended, and calling again is always safe.
    /// [`ErrorKind::Expired`](crate::ErrorKind::Expired) means that the cluster can no longer tell.
    /// It gives up after `default.api.timeout.ms`.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, it may or may not have committed.
    pub async fn commit_prepared(&self, token: &PreparedTransaction) -> Result<()> {
        self.settings.check()?;
        finish(&self.cluster, &self.settings.common, token, true).await
    }

    /// Aborts a prepared transaction, or confirms that it has been aborted.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Committed`](crate::ErrorKind::Committed) if it has been committed, and otherwise
    /// as for [`commit_prepared`](Self::commit_prepared).
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, it may or may not have aborted.
    pub async fn abort_prepared(&self, token: &PreparedTransaction) -> Result<()> {
        self.settings.check()?;
        finish(&self.cluster, &self.settings.common, token, false).await
    }

    fn start(self) -> Result<Producer> {
        let Self { cluster, mut settings, profile, partitioner, topic_compression } = self;
        settings.check()?;
        profile
            .inspect(|profile| profile.apply_to_producer(&mut settings.producer, &settings.common));
        settings.producer.settle(&settings.common, &settings.connection);
        let (producer, client_id) = (&settings.producer, settings.common.client_id.as_str());
        producer.check_together()?;
        if let Some(obstacle) = producer.obstacle_to_idempotence().filter(|_| *producer.idempotence)
        {
            tracing::info!(client_id, "{obstacle} turns idempotence off");
        }
        let codecs = Codecs::new(&settings, topic_compression)?;
        if codecs.ignore_a_level() {
            tracing::info!(
                client_id,
                "the compression level is ignored: lz4 and snappy have only one here"
            );
        }
        Ok(Producer::new(tasks::start(cluster, settings, partitioner, codecs)))
    }
}

impl fmt::Debug for ProducerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProducerBuilder")
            .field("settings", &self.settings.producer)
            .field("topic_compression", &self.topic_compression)
            .finish_non_exhaustive()
    }
}
