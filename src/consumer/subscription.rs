//! Which topics a consumer is after.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::Instant;

use super::baseline::Baselines;
use super::env::Env;
use super::pattern::Pattern;
use crate::cluster::{Creation, Interest, Snapshot, Urgency};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::types::{TopicPartition, invalid_topic_name};

/// What the application asked for.
pub(super) enum Selection {
    Partitions(BTreeSet<TopicPartition>),
    Topics(BTreeSet<Arc<str>>),
    Pattern(Box<Pattern>),
}

impl Selection {
    pub(super) fn partitions(partitions: impl IntoIterator<Item = TopicPartition>) -> Result<Self> {
        let check = |partition: TopicPartition| match invalid_topic_name(partition.topic()) {
            Some(problem) => Err(Error::config(problem)),
            None if partition.partition() < 0 => {
                Err(Error::config(format!("{partition}: a partition cannot be negative")))
            }
            None => Ok(partition),
        };
        partitions.into_iter().map(check).collect::<Result<_>>().map(Self::Partitions)
    }

    pub(super) fn topics(topics: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let check = |name: &str| match invalid_topic_name(name) {
            Some(problem) if name.contains(['^', '*']) => {
                Err(Error::config(problem).hint("patterns go to subscribe_pattern"))
            }
            Some(problem) => Err(Error::config(problem)),
            None => Ok(name.into()),
        };
        topics.into_iter().map(|name| check(name.as_ref())).collect::<Result<_>>().map(Self::Topics)
    }

    pub(super) fn pattern(text: &str) -> Result<Self> {
        Ok(Self::Pattern(Box::new(Pattern::new(text)?)))
    }

    pub(super) fn needs_group(&self) -> bool {
        !matches!(self, Self::Partitions(_))
    }
}

pub(super) struct Subscription {
    selection: Selection,
    /// The topics that are selected now.
    topics: BTreeSet<Arc<str>>,
    /// What a pattern leaves out.
    excluded: Vec<Pattern>,
    excludes_internal: bool,
    /// By topic. A pattern needs them all, which is `None`.
    interests: BTreeMap<Option<Arc<str>>, Interest>,
    /// Snapshots of earlier rounds were made for others, and can be of any age.
    first_round: u64,
    pub(super) baselines: Baselines,
}

impl Subscription {
    pub(super) fn new() -> Self {
        Self {
            selection: Selection::Topics(BTreeSet::new()),
            topics: BTreeSet::new(),
            excluded: Vec::new(),
            excludes_internal: true,
            interests: BTreeMap::new(),
            first_round: 0,
            baselines: Baselines::default(),
        }
    }

    /// Call [`follow`](Self::follow) afterwards.
    pub(super) fn select(&mut self, selection: Selection, env: &Env) -> Result<()> {
        let (cluster, Settings { common, consumer, .. }) = (&env.cluster, &*env.settings);
        let excluded = consumer.excluded_topics.iter().map(|it| Pattern::anywhere(it));
        self.excluded =
            excluded.collect::<Result<_>>().map_err(|it| it.context("topic.blacklist"))?;
        self.excludes_internal = *consumer.exclude_internal_topics;
        match &selection {
            Selection::Partitions(partitions) => {
                self.topics = partitions.iter().map(|it| it.shared_topic().clone()).collect()
            }
            Selection::Topics(topics) => self.topics = topics.clone(),
            Selection::Pattern(pattern) => {
                self.topics.retain(|it| pattern.matches(it).unwrap_or(false))
            }
        }
        self.selection = selection;
        let mut earlier = std::mem::take(&mut self.interests);
        let wanted = match self.pattern() {
            Some(_) => vec![None],
            None => self.topics.iter().cloned().map(Some).collect(),
        };
        let mut urgency = Urgency::Soon;
        for topic in wanted {
            let interest = earlier.remove(&topic).unwrap_or_else(|| {
                urgency = Urgency::Now;
                match &topic {
                    Some(topic) => {
                        cluster.watch_topic(topic.clone(), Creation::UntilSeen.if_allowed(common))
                    }
                    None => cluster.watch_all_topics(),
                }
            });
            self.interests.insert(topic, interest);
        }
        self.first_round = cluster.request_refresh(urgency);
        self.baselines.select();
        Ok(())
    }

    pub(super) fn stop_watching(&mut self) {
        self.interests.clear();
    }

    /// The topics that match, if there is a pattern and `snapshot` has all topics.
    pub(super) fn matches_in(&self, snapshot: &Snapshot) -> Result<Option<BTreeSet<Arc<str>>>> {
        let (Selection::Pattern(pattern), true) = (&self.selection, snapshot.is_complete) else {
            return Ok(None);
        };
        let mut matching = BTreeSet::new();
        for (name, topic) in &snapshot.topics {
            if !(topic.is_internal && self.excludes_internal)
                && pattern.matches(name)?
                && !self.excludes(name)?
            {
                matching.insert(name.clone());
            }
        }
        Ok(Some(matching))
    }

    fn excludes(&self, topic: &str) -> Result<bool> {
        self.excluded.iter().try_fold(false, |found, it| Ok(found || it.matches(topic)?))
    }

    /// If the pattern cannot be matched, the topics stay as they were.
    pub(super) fn follow(&mut self, env: &mut Env, now: Instant) {
        let snapshot = &env.metadata;
        match self.matches_in(snapshot) {
            Ok(Some(topics)) => self.topics = topics,
            Ok(None) => {}
            Err(error) => env.events.raise(error),
        }
        if self.is_older_than(snapshot) && snapshot.failure.is_none() {
            self.baselines.follow(&self.topics, self.pattern().is_some(), snapshot, now);
        }
    }

    pub(super) fn is_older_than(&self, snapshot: &Snapshot) -> bool {
        self.first_round <= snapshot.round
    }

    pub(super) fn topics(&self) -> &BTreeSet<Arc<str>> {
        &self.topics
    }

    pub(super) fn pattern(&self) -> Option<&str> {
        match &self.selection {
            Selection::Pattern(pattern) => Some(pattern.text()),
            _ => None,
        }
    }

    /// The partitions that were assigned by hand, if that is how they were chosen.
    pub(super) fn assigned(&self) -> Option<&BTreeSet<TopicPartition>> {
        match &self.selection {
            Selection::Partitions(partitions) => Some(partitions),
            _ => None,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.topics.is_empty() && self.pattern().is_none()
    }
}
