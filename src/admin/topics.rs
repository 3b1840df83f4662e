//! Creating, growing and deleting topics.

use std::collections::BTreeMap;

use super::configs::Properties;
use super::dispatch::{Answers, aim};
use super::metadata::Metadata;
use super::outcomes::is_echo;
use super::routing::{Access, Peer, Target, controller_verdict};
use super::{Admin, Outcomes, TopicDescription, owned};
use crate::cluster::Urgency;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::wire::messages::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig, CreatePartitionsAssignment,
    CreatePartitionsRequest, CreatePartitionsTopic, CreateTopicsRequest, DeleteTopicsRequest,
};

/// The brokers of each partition.
type Placement = Vec<Vec<i32>>;

/// A topic to create. What is not given is left to the broker's defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewTopic {
    name: String,
    partitions: Option<i32>,
    replication_factor: Option<i16>,
    placement: Option<Placement>,
    properties: Properties,
}

impl NewTopic {
    /// A topic of this name.
    pub fn new(name: impl Into<String>) -> Self {
        let properties = Properties::default();
        Self {
            name: name.into(),
            partitions: None,
            replication_factor: None,
            placement: None,
            properties,
        }
    }

    /// How many partitions it has.
    pub fn partitions(mut self, count: i32) -> Self {
        self.partitions = Some(count);
        self
    }

    /// On how many brokers each partition is kept.
    pub fn replication_factor(mut self, count: i16) -> Self {
        self.replication_factor = Some(count);
        self
    }

    /// The brokers for each partition in turn, with its preferred leader first. This takes the
    /// place of [`partitions`](Self::partitions) and [`replication_factor`](Self::replication_factor),
    /// and the broker refuses a topic that has either as well.
    pub fn replicas(mut self, brokers: impl IntoIterator<Item = impl Into<Vec<i32>>>) -> Self {
        self.placement = Some(brokers.into_iter().map(Into::into).collect());
        self
    }

    /// Sets a topic property, such as `cleanup.policy`.
    pub fn set(mut self, name: impl AsRef<str>, value: impl ToString) -> Self {
        self.properties.put(name.as_ref(), Some(value.to_string()));
        self
    }

    fn to_wire(&self) -> CreatableTopic {
        let configs = self.properties.iter().map(|(name, value)| CreatableTopicConfig {
            name: name.into(),
            value: value.map(Into::into),
        });
        let assignments = (0..).zip(self.placement.iter().flatten()).map(|(index, brokers)| {
            CreatableReplicaAssignment { partition_index: index, broker_ids: brokers.clone() }
        });
        CreatableTopic {
            name: self.name.clone(),
            num_partitions: self.partitions.unwrap_or(-1),
            replication_factor: self.replication_factor.unwrap_or(-1),
            assignments: assignments.collect(),
            configs: configs.collect(),
        }
    }

    fn layout(&self) -> Layout {
        let counted = self.partitions.and_then(|it| it.try_into().ok());
        Layout {
            at_least: 1,
            partitions: self.placement.as_ref().map(Vec::len).or(counted),
            replicas: self.replication_factor.and_then(|it| it.try_into().ok()),
            placement: self.placement.clone().unwrap_or_default(),
        }
    }
}

const REFRESH_LIMIT: std::time::Duration = std::time::Duration::from_secs(5);

/// What a topic should look like after a change.
struct Layout {
    /// With fewer partitions than this, a broker has not heard of the change.
    at_least: usize,
    partitions: Option<usize>,
    replicas: Option<usize>,
    /// Of its last partitions.
    placement: Placement,
}

impl Layout {
    /// Whether the topic has this layout, or an error while its new partitions cannot be used.
    fn compare(&self, topic: Result<&TopicDescription>) -> Result<bool> {
        let not_yet = |cause| Error::broker(ErrorCode::LEADER_NOT_AVAILABLE, Some(cause));
        let partitions = match topic {
            Ok(topic) => &topic.partitions,
            Err(error) if error.kind() == ErrorKind::UnknownTopic => &Vec::new(),
            Err(error) => return Err(error),
        };
        let newest = partitions.get(self.at_least - 1..).filter(|newest| !newest.is_empty());
        let newest = newest.ok_or_else(|| not_yet("the broker has not heard of the change"))?;
        if newest.iter().any(|partition| partition.leader.is_none()) {
            return Err(not_yet("a partition has no leader"));
        }
        let mut placed = self.placement.iter().rev().zip(partitions.iter().rev());
        Ok(placed.all(|(brokers, partition)| *brokers == partition.replicas)
            && self.partitions.is_none_or(|count| count == partitions.len())
            && self.replicas.is_none_or(|count| count == newest[0].replicas.len()))
    }
}

impl Admin {
    /// Creates one topic, as [`create_topics`](Self::create_topics) does many.
    ///
    /// # Errors
    ///
    /// The broker's refusal with its own explanation, such as [`ErrorCode::TOPIC_ALREADY_EXISTS`].
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the topic may or may not be created.
    pub async fn create_topic(&self, topic: NewTopic) -> Result<()> {
        self.create_topics([topic]).await.into_only()
    }

    /// Creates topics, and waits until they can be used.
    ///
    /// If an answer is lost and the retry finds the topic there, that is a success, unless it has
    /// other partitions or replicas than were asked for.
    ///
    /// # Errors
    ///
    /// For each topic: the broker's refusal with its own explanation, such as
    /// [`ErrorCode::TOPIC_ALREADY_EXISTS`].
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, each topic may or may not be created.
    pub async fn create_topics(
        &self,
        topics: impl IntoIterator<Item = NewTopic>,
    ) -> Outcomes<String> {
        let topics: &BTreeMap<_, _> = &topics.into_iter().map(|it| (it.name.clone(), it)).collect();
        let outcomes = self.request_topics(topics, false).await;
        let layouts = topics.iter().map(|(name, it)| (name.clone(), it.layout())).collect();
        self.await_layouts(outcomes, layouts, ErrorCode::TOPIC_ALREADY_EXISTS).await
    }

    /// Asks whether [`create_topics`](Self::create_topics) would succeed, and creates nothing.
    ///
    /// # Errors
    ///
    /// For each topic: the refusal that creating it would get.
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn validate_topics(
        &self,
        topics: impl IntoIterator<Item = NewTopic>,
    ) -> Outcomes<String> {
        let topics = topics.into_iter().map(|it| (it.name.clone(), it)).collect();
        self.request_topics(&topics, true).await
    }

    async fn request_topics(
        &self,
        topics: &BTreeMap<String, NewTopic>,
        validate_only: bool,
    ) -> Outcomes<String> {
        let ask = |peer: Peer, names: Vec<String>| async move {
            let request = CreateTopicsRequest {
                topics: names.iter().map(|name| topics[name].to_wire()).collect(),
                timeout_ms: peer.wait_ms(),
                validate_only,
            };
            let results = peer.change(&request).await?.topics.into_iter();
            Ok(Answers::from_iter(results.filter_map(|it| {
                let properties = &topics.get(&it.name)?.properties;
                let message = it.error_message.map(|text| properties.scrub(text, false));
                Some((it.name, controller_verdict(it.error_code, message)))
            })))
        };
        let items =
            aim(topics.keys(), |name: &String| placed(name, topics[name].placement.as_ref()));
        self.dispatch(Access::Change, "creating topic", items, ask).await
    }

    /// Adds partitions until each topic has the given total, and waits until they can be used.
    /// Records with the same key then go to other partitions than before.
    ///
    /// # Errors
    ///
    /// For each topic: the broker's refusal, such as [`ErrorCode::INVALID_PARTITIONS`] if it has
    /// that many already.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, each topic may or may not grow.
    pub async fn grow_topics(
        &self,
        totals: impl IntoIterator<Item = (impl AsRef<str>, i32)>,
    ) -> Outcomes<String> {
        let growths = totals.into_iter().map(|(name, total)| (name.as_ref().into(), (total, None)));
        self.grow(&growths.collect()).await
    }

    /// As [`grow_topics`](Self::grow_topics), with the brokers for each partition that is added.
    /// The first of each list is its preferred leader.
    ///
    /// # Errors
    ///
    /// The broker's refusal, such as [`ErrorCode::INVALID_REPLICA_ASSIGNMENT`] unless there is one
    /// list for each new partition, as long as those of the others.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the topic may or may not grow.
    pub async fn grow_topic_onto(
        &self,
        name: &str,
        total: i32,
        replicas: impl IntoIterator<Item = impl Into<Vec<i32>>>,
    ) -> Result<()> {
        let placement = Some(replicas.into_iter().map(Into::into).collect());
        self.grow(&[(name.into(), (total, placement))].into()).await.into_only()
    }

    /// Asks whether [`grow_topic_onto`](Self::grow_topic_onto) would succeed, or without `replicas`,
    /// [`grow_topics`](Self::grow_topics). It changes nothing.
    ///
    /// # Errors
    ///
    /// The refusal that growing it would get.
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn validate_growth(
        &self,
        name: &str,
        total: i32,
        replicas: Option<Vec<Vec<i32>>>,
    ) -> Result<()> {
        self.request_growth(&[(name.into(), (total, replicas))].into(), true).await.into_only()
    }

    async fn request_growth(
        &self,
        growths: &BTreeMap<String, (i32, Option<Placement>)>,
        validate_only: bool,
    ) -> Outcomes<String> {
        let ask = |peer: Peer, names: Vec<String>| async move {
            let grow = |name| {
                let (count, placement) = growths[&name].clone();
                let place = |broker_ids| CreatePartitionsAssignment { broker_ids };
                let assignments = placement.map(|it| it.into_iter().map(place).collect());
                CreatePartitionsTopic { name, count, assignments }
            };
            let request = CreatePartitionsRequest {
                topics: names.into_iter().map(grow).collect(),
                timeout_ms: peer.wait_ms(),
                validate_only,
            };
            let results = peer.change(&request).await?.results.into_iter();
            Ok(results
                .map(|it| (it.name, controller_verdict(it.error_code, it.error_message)))
                .collect())
        };
        let items = aim(growths.keys(), |name: &String| placed(name, growths[name].1.as_ref()));
        self.dispatch(Access::Change, "adding partitions to", items, ask).await
    }

    async fn grow(&self, growths: &BTreeMap<String, (i32, Option<Placement>)>) -> Outcomes<String> {
        let outcomes = self.request_growth(growths, false).await;
        let layouts = growths.iter().map(|(name, (total, placement))| {
            let total = usize::try_from(*total).unwrap_or(0);
            let layout = Layout {
                at_least: total.max(1),
                partitions: Some(total),
                replicas: None,
                placement: placement.clone().unwrap_or_default(),
            };
            (name.clone(), layout)
        });
        self.await_layouts(outcomes, layouts.collect(), ErrorCode::INVALID_PARTITIONS).await
    }

    /// Deletes one topic, as [`delete_topics`](Self::delete_topics) does many.
    ///
    /// # Errors
    ///
    /// The broker's refusal, such as [`ErrorCode::UNKNOWN_TOPIC_OR_PARTITION`].
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the topic may or may not be deleted.
    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        self.delete_topics([name]).await.into_only()
    }

    /// Deletes topics with all their records. If an answer is lost and the retry finds the topic
    /// gone, that is a success.
    ///
    /// # Errors
    ///
    /// For each topic: the broker's refusal, such as [`ErrorCode::UNKNOWN_TOPIC_OR_PARTITION`].
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, each topic may or may not be deleted.
    pub async fn delete_topics(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Outcomes<String> {
        let ask = |peer: Peer, topic_names| async move {
            let request = DeleteTopicsRequest { topic_names, timeout_ms: peer.wait_ms() };
            let results = peer.change(&request).await?.responses.into_iter();
            Ok(results
                .map(|it| (it.name, controller_verdict(it.error_code, it.error_message)))
                .collect())
        };
        let items = aim(owned(names), |name: &String| at_controller(name));
        let outcomes = self.dispatch(Access::Change, "deleting topic", items, ask).await;
        let outcomes = outcomes.confirmed_by(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        let deleted = outcomes.successes().map(|(name, ())| name.clone()).collect();
        self.await_metadata(deleted, |metadata, name| metadata.topic(name).is_err()).await;
        outcomes
    }

    /// Waits for the topics that were changed. `echo` is how a retry is refused if the attempt
    /// before it got through, and the layout then tells whether that is what happened.
    async fn await_layouts(
        &self,
        mut outcomes: Outcomes<String>,
        mut layouts: BTreeMap<String, Layout>,
        echo: ErrorCode,
    ) -> Outcomes<String> {
        layouts
            .retain(|name, _| outcomes.get(name).is_some_and(|it| it.is_ok() || is_echo(it, echo)));
        let layouts = &layouts;
        let compare = |metadata: &Metadata, name: &str| layouts[name].compare(metadata.topic(name));
        let names = layouts.keys().cloned().collect();
        // One may be allowed to create what one may not describe.
        let is_denial = |error: &Error| error.kind() == ErrorKind::Authorization;
        let is_settled = |metadata: &Metadata, name: &str| {
            compare(metadata, name).err().is_none_or(|error| is_denial(&error))
        };
        self.await_metadata(names, is_settled).await;

        let ask = |peer: Peer, names: Vec<String>| async move {
            let metadata = peer.metadata(Some(names.clone())).await?;
            Ok(names.into_iter().map(|name| (name.clone(), compare(&metadata, &name))).collect())
        };
        let items = aim(layouts.keys(), |_: &String| Ok(Target::Any));
        for (name, matches) in self.dispatch(Access::Read, "waiting for topic", items, ask).await {
            let refusal = outcomes.get(&name).and_then(|it| it.as_ref().err());
            let is_acknowledged = refusal.is_none();
            let outcome = match matches {
                Ok(matches) if matches || is_acknowledged => Ok(()),
                Ok(_) => {
                    let error = Error::broker(echo, None)
                        .context(format_args!("topic {name} exists with another layout"));
                    Err(refusal.cloned().into_iter().fold(error, Error::caused_by))
                }
                Err(error) if is_acknowledged && is_denial(&error) => Ok(()),
                Err(error) if is_acknowledged => {
                    Err(error.hint("the change itself has been made").outcome_unknown())
                }
                Err(_) => continue,
            };
            outcomes.0.insert(name, outcome);
        }
        outcomes
    }

    /// Waits until every broker `shows` what became of each topic.
    pub(super) async fn await_metadata(
        &self,
        names: Vec<String>,
        shows: impl Fn(&Metadata, &str) -> bool + Sync,
    ) {
        if names.is_empty() {
            return;
        }
        let (names, shows) = (&names, &shows);
        self.await_spread(|peer, _| async move {
            let metadata = peer.metadata(Some(names.clone())).await?;
            Ok(names.iter().all(|name| shows(&metadata, name)))
        })
        .await;
        // Or this client's producers would go on hashing keys over the old partitions for a while.
        _ = tokio::time::timeout(REFRESH_LIMIT, self.cluster.refresh(Urgency::Now)).await;
    }
}

fn at_controller(name: &str) -> Result<Target> {
    Target::Controller.for_topic(name)
}

/// A broker would take an empty placement for none, and choose by itself.
fn placed(name: &str, placement: Option<&Placement>) -> Result<Target> {
    match placement.is_some_and(Vec::is_empty) {
        true => Err(Error::config(format!("the replicas for topic {name} list no partition"))),
        false => at_controller(name),
    }
}
