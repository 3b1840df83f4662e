//! Which topics a share consumer is after.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::cluster::{Cluster, Creation, Interest, Urgency};
use crate::config::CommonSettings;
use crate::error::{Error, Result};
use crate::types::invalid_topic_name;

pub(super) struct Subscription {
    topics: BTreeSet<Arc<str>>,
    interests: Vec<Interest>,
}

impl Subscription {
    pub(super) fn new(
        topics: impl IntoIterator<Item = impl AsRef<str>>,
        cluster: &Cluster,
        settings: &CommonSettings,
    ) -> Result<Self> {
        let check = |name: &str| match invalid_topic_name(name) {
            Some(problem) => Err(Error::config(problem)),
            None => Ok(name.into()),
        };
        let topics: BTreeSet<Arc<str>> =
            topics.into_iter().map(|name| check(name.as_ref())).collect::<Result<_>>()?;
        if topics.is_empty() {
            return Err(Error::config("a share consumer needs at least one topic"));
        }
        let creation = Creation::UntilSeen.if_allowed(settings);
        let interests =
            topics.iter().map(|topic| cluster.watch_topic(topic.clone(), creation)).collect();
        cluster.request_refresh(Urgency::Now);
        Ok(Self { topics, interests })
    }

    pub(super) fn topics(&self) -> &BTreeSet<Arc<str>> {
        &self.topics
    }

    pub(super) fn stop_watching(&mut self) {
        self.interests.clear();
    }
}
