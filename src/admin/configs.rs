//! Reading and changing the properties of topics, brokers and groups.

use std::collections::BTreeMap;
use std::fmt;

use super::dispatch::{Answers, Item, aim};
use super::routing::{Access, Peer, Target};
use super::{Admin, Outcomes};
use crate::error::{Error, ErrorKind, Result};
use crate::types::NodeId;
use crate::util::Secret;
use crate::wire::messages::{
    AlterConfigsResource, AlterableConfig, ConsumerGroupHeartbeatRequest, DescribeConfigsRequest,
    DescribeConfigsResource, DescribeConfigsResourceResult, IncrementalAlterConfigsRequest,
};

/// Something that has properties.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ConfigResource {
    /// The topic of this name.
    Topic(String),
    /// The broker with this id, which must be running.
    Broker(i32),
    /// The defaults for all brokers that can be changed while they run.
    Cluster,
    /// The group with this id, which need not exist yet. Needs Kafka 4.0.
    Group(String),
}

impl ConfigResource {
    const TOPIC: i8 = 2;
    const BROKER: i8 = 4;
    const GROUP: i8 = 32;

    fn to_wire(&self) -> (i8, String) {
        match self {
            Self::Topic(name) => (Self::TOPIC, name.clone()),
            Self::Broker(id) => (Self::BROKER, id.to_string()),
            Self::Cluster => (Self::BROKER, String::new()),
            Self::Group(id) => (Self::GROUP, id.clone()),
        }
    }

    fn from_wire(kind: i8, name: String) -> Option<Self> {
        match kind {
            Self::TOPIC => Some(Self::Topic(name)),
            Self::BROKER if name.is_empty() => Some(Self::Cluster),
            Self::BROKER => name.parse().ok().map(Self::Broker),
            Self::GROUP => Some(Self::Group(name)),
            _ => None,
        }
    }

    fn target(&self, access: Access) -> Result<Target> {
        match self {
            Self::Topic(name) if access == Access::Read => Target::Any.for_topic(name),
            Self::Topic(name) => Target::Controller.for_topic(name),
            Self::Broker(id) => Ok(Target::Broker(*id)),
            Self::Cluster | Self::Group(_) => Ok(Target::Controller),
        }
    }

    /// The source of a property that is set on this very resource.
    fn own_source(&self) -> ConfigSource {
        match self {
            Self::Topic(_) => ConfigSource::Topic,
            Self::Broker(_) => ConfigSource::Broker,
            Self::Cluster => ConfigSource::Cluster,
            Self::Group(_) => ConfigSource::Group,
        }
    }
}

impl fmt::Display for ConfigResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) => write!(f, "topic {name}"),
            Self::Broker(id) => write!(f, "broker {id}"),
            Self::Cluster => f.write_str("the cluster"),
            Self::Group(id) => write!(f, "group {id}"),
        }
    }
}

impl Item for ConfigResource {}

/// Where the value of a property comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ConfigSource {
    /// The broker did not say, or named a source that klamm does not know.
    Unknown,
    /// It is set on the topic.
    Topic,
    /// It is set on the group.
    Group,
    /// It is set on the broker, through a call such as [`Admin::alter_configs`].
    Broker,
    /// It is set for all brokers.
    Cluster,
    /// It is in the broker's properties file.
    File,
    /// It is Kafka's default.
    Default,
}

/// The value of one property.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConfigEntry {
    /// `None` if it has none, or if the broker withholds it.
    pub value: Option<String>,
    /// Where the value comes from.
    pub source: ConfigSource,
    /// Whether it cannot be changed while the broker runs.
    pub is_read_only: bool,
    /// Whether it is a secret. Kafka withholds those, and `Debug` never shows one.
    pub is_sensitive: bool,
}

impl ConfigEntry {
    fn from_wire(entry: DescribeConfigsResourceResult) -> (String, Self) {
        let source = match entry.config_source {
            1 => ConfigSource::Topic,
            2 => ConfigSource::Broker,
            3 => ConfigSource::Cluster,
            4 => ConfigSource::File,
            5 => ConfigSource::Default,
            8 => ConfigSource::Group,
            _ => ConfigSource::Unknown,
        };
        let DescribeConfigsResourceResult { name, value, read_only, is_sensitive, .. } = entry;
        (name, Self { value, source, is_read_only: read_only, is_sensitive })
    }

    /// Brokers report a value as they parsed it, which may not be how it was spelled.
    fn agrees_with(&self, given: &str) -> bool {
        let plain = |text: &str| text.replace(char::is_whitespace, "").to_lowercase();
        self.value.as_deref().map(plain).is_none_or(|shown| {
            let (given, number) = (plain(given), shown.parse::<f64>());
            shown == given || (number.is_ok() && number == given.parse())
        })
    }
}

impl fmt::Debug for ConfigEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |value| if self.is_sensitive { "<secret>" } else { value };
        f.debug_struct("ConfigEntry")
            .field("value", &self.value.as_deref().map(shown))
            .field("source", &self.source)
            .field("is_read_only", &self.is_read_only)
            .field("is_sensitive", &self.is_sensitive)
            .finish()
    }
}

/// Properties to set, or with `None` to unset. Only a broker knows which values are secrets.
#[derive(Clone, Debug, Default)]
pub(super) struct Properties(BTreeMap<String, Option<Secret>>);

impl Properties {
    pub(super) fn put(&mut self, name: &str, value: Option<String>) {
        self.0.insert(name.into(), value.map(Secret::from));
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_ref().map(Secret::expose)))
    }

    /// A refusal, without the secrets that it quotes. Plug-ins give a broker secrets of any name.
    pub(super) fn scrub(&self, message: String, are_for_brokers: bool) -> String {
        const TELLTALES: [&str; 6] = ["credential", "jaas", "key", "password", "secret", "token"];
        let secrets = (self.0.iter())
            .filter(|(name, _)| are_for_brokers || TELLTALES.iter().any(|it| name.contains(it)))
            .filter_map(|(_, value)| value.as_ref());
        // The longest first, since one may contain another.
        let mut secrets: Vec<_> = secrets.collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.expose().len()));
        secrets.into_iter().fold(message, |message, value| value.scrub(&message))
    }
}

/// Changes to the properties of one resource. The others stay as they are. `Debug` shows no values.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConfigChange {
    resource: ConfigResource,
    properties: Properties,
}

impl ConfigChange {
    /// No changes yet to `resource`.
    pub fn new(resource: ConfigResource) -> Self {
        Self { resource, properties: Properties::default() }
    }

    /// Sets a property.
    pub fn set(mut self, name: impl AsRef<str>, value: impl ToString) -> Self {
        self.properties.put(name.as_ref(), Some(value.to_string()));
        self
    }

    /// Returns a property to its default.
    pub fn unset(mut self, name: impl AsRef<str>) -> Self {
        self.properties.put(name.as_ref(), None);
        self
    }
}

type Changes = BTreeMap<ConfigResource, Properties>;
type Entries = BTreeMap<String, ConfigEntry>;

impl Admin {
    /// All the properties of each resource, by name.
    ///
    /// # Errors
    ///
    /// For each resource: the broker's refusal, such as
    /// [`ErrorKind::UnknownTopic`](crate::ErrorKind).
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn describe_configs(
        &self,
        resources: impl IntoIterator<Item = ConfigResource>,
    ) -> Outcomes<ConfigResource, BTreeMap<String, ConfigEntry>> {
        let items = aim(resources, |it: &ConfigResource| it.target(Access::Read));
        self.dispatch(Access::Read, "describing the properties of", items, describe).await
    }

    /// Changes properties, and gives every broker a moment to show them. All the changes to one
    /// resource are made together, or none is.
    ///
    /// # Errors
    ///
    /// For each resource: the broker's refusal with its own explanation, such as
    /// [`ErrorCode::INVALID_CONFIG`](crate::ErrorCode::INVALID_CONFIG).
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, each resource may or may not be changed.
    pub async fn alter_configs(
        &self,
        changes: impl IntoIterator<Item = ConfigChange>,
    ) -> Outcomes<ConfigResource> {
        let mut merged = merge(changes);
        let outcomes = self.request_changes(&merged, false).await;
        merged.retain(|resource, _| outcomes.get(resource).is_some_and(Result::is_ok));
        if !merged.is_empty() {
            self.await_spread(|peer, node| shows(peer, node, &merged)).await;
        }
        outcomes
    }

    /// Asks whether [`alter_configs`](Self::alter_configs) would succeed, and changes nothing.
    ///
    /// # Errors
    ///
    /// For each resource: the refusal that changing it would get.
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn validate_configs(
        &self,
        changes: impl IntoIterator<Item = ConfigChange>,
    ) -> Outcomes<ConfigResource> {
        self.request_changes(&merge(changes), true).await
    }

    async fn request_changes(
        &self,
        changes: &Changes,
        validate_only: bool,
    ) -> Outcomes<ConfigResource> {
        let items = aim(changes.keys(), |it: &ConfigResource| it.target(Access::Change));
        let ask = |peer, resources| alter(peer, resources, changes, validate_only);
        self.dispatch(Access::Change, "configuring", items, ask).await
    }
}

fn merge(changes: impl IntoIterator<Item = ConfigChange>) -> Changes {
    let mut merged = Changes::new();
    for ConfigChange { resource, properties } in changes {
        merged.entry(resource).or_default().0.extend(properties.0);
    }
    merged
}

/// Takes out the groups if the broker is too old for them: it would fail the whole request.
fn refuse_groups<T>(
    peer: &Peer,
    resources: &mut Vec<ConfigResource>,
) -> Answers<ConfigResource, T> {
    // Both came with Kafka 4.0.
    let has_group_configs = peer.offers::<ConsumerGroupHeartbeatRequest>();
    let refusal = || Error::new(ErrorKind::Unsupported, "groups have properties from Kafka 4.0 on");
    (resources.extract_if(.., |it| matches!(it, ConfigResource::Group(_)) && !has_group_configs))
        .map(|group| (group, Err(refusal())))
        .collect()
}

async fn describe(
    peer: Peer,
    mut resources: Vec<ConfigResource>,
) -> Result<Answers<ConfigResource, Entries>> {
    let mut answers = refuse_groups(&peer, &mut resources);
    if resources.is_empty() {
        return Ok(answers);
    }
    let resources =
        resources.iter().map(ConfigResource::to_wire).map(|(kind, name)| DescribeConfigsResource {
            resource_type: kind,
            resource_name: name,
            configuration_keys: None,
        });
    let request = DescribeConfigsRequest { resources: resources.collect(), ..Default::default() };
    for result in peer.read(&request).await?.results {
        let entries = (result.error_code.check_with(result.error_message.as_deref()))
            .map(|()| result.configs.into_iter().map(ConfigEntry::from_wire).collect());
        let resource = ConfigResource::from_wire(result.resource_type, result.resource_name);
        answers.extend(resource.map(|resource| (resource, entries)));
    }
    Ok(answers)
}

async fn alter(
    peer: Peer,
    mut resources: Vec<ConfigResource>,
    changes: &Changes,
    validate_only: bool,
) -> Result<Answers<ConfigResource>> {
    let mut answers = refuse_groups(&peer, &mut resources);
    if resources.is_empty() {
        return Ok(answers);
    }
    let resources = resources.iter().map(|resource| {
        let configs = changes[resource].iter().map(|(name, value)| AlterableConfig {
            name: name.into(),
            config_operation: value.map_or(AlterableConfig::DELETE, |_| AlterableConfig::SET),
            value: value.map(Into::into),
        });
        let (resource_type, resource_name) = resource.to_wire();
        AlterConfigsResource { resource_type, resource_name, configs: configs.collect() }
    });
    let request = IncrementalAlterConfigsRequest { resources: resources.collect(), validate_only };
    for result in peer.change(&request).await?.responses {
        let resource = ConfigResource::from_wire(result.resource_type, result.resource_name);
        if let Some((resource, properties)) = resource.and_then(|it| changes.get_key_value(&it)) {
            let are_for_brokers = result.resource_type == ConfigResource::BROKER;
            let message = result.error_message.map(|text| properties.scrub(text, are_for_brokers));
            answers.insert(resource.clone(), result.error_code.check_with(message.as_deref()));
        }
    }
    Ok(answers)
}

/// Whether broker `node` has applied those of the changes that it can describe.
async fn shows(peer: Peer, node: NodeId, changes: &Changes) -> Result<bool> {
    let mut resources = Vec::from_iter(changes.keys().cloned());
    resources.retain(|it| !matches!(it, ConfigResource::Broker(id) if *id != node));
    let described = Outcomes(describe(peer, resources).await?);
    Ok(changes.iter().all(|(resource, properties)| {
        let Some(Ok(entries)) = described.get(resource) else { return true };
        properties.iter().all(|(name, value)| {
            let own = entries.get(name).filter(|entry| entry.source == resource.own_source());
            match value {
                Some(value) => own.is_some_and(|entry| entry.agrees_with(value)),
                None => own.is_none(),
            }
        })
    }))
}
