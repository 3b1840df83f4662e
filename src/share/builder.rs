//! Configuring a share consumer.

use std::fmt;
use std::time::Duration;

use super::handle::ShareConsumer;
use super::subscription::Subscription;
use super::tasks;
use crate::cluster::Cluster;
use crate::config::{Scope, Settings, common_settings, setters, share_settings};
use crate::error::{Error, Result};

/// Configures a [`ShareConsumer`], starting from its client's settings. Made by
/// [`Client::share_consumer`](crate::Client::share_consumer).
#[derive(Clone)]
#[must_use]
pub struct ShareConsumerBuilder {
    cluster: Cluster,
    settings: Settings,
}

impl ShareConsumerBuilder {
    pub(crate) fn new(cluster: Cluster, settings: Settings) -> Self {
        Self { cluster, settings }
    }

    /// Sets a property by its Kafka name. A mistake is reported when the consumer is made.
    pub fn set(mut self, name: impl AsRef<str>, value: impl ToString) -> Self {
        self.settings.set(Scope::Share, name.as_ref(), &value.to_string());
        self
    }

    share_settings!(setters);
    common_settings!(setters);

    /// Makes a consumer that shares the records of `topics` with the rest of its group. It joins
    /// in the background. A topic that does not exist yet is read once it does.
    ///
    /// A new group starts at the end of each partition, unless its `share.auto.offset.reset` on
    /// the brokers says otherwise.
    ///
    /// # Errors
    ///
    /// For an unknown setting, a bad value or topic name, no topics, or a missing `group.id`.
    pub fn subscribe(
        self,
        topics: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<ShareConsumer> {
        self.settings.check()?;
        if self.settings.share.group_id.non_empty().is_none() {
            return Err(Error::config("a share consumer needs a group.id"));
        }
        let cluster = self.cluster.for_handle();
        let subscription = Subscription::new(topics, &cluster, &self.settings.common)?;
        Ok(ShareConsumer::new(tasks::start(cluster, self.settings, subscription)))
    }
}

impl fmt::Debug for ShareConsumerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShareConsumerBuilder")
            .field("settings", &self.settings.share)
            .finish_non_exhaustive()
    }
}
