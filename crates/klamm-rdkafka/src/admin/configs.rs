//! The configurations of topics, groups and brokers.

use std::collections::{BTreeMap, HashMap};

use klamm::Admin;
use klamm::admin::{self as native, ConfigChange};

use super::{named, settled};
use crate::error::{KafkaResult, RDKafkaErrorCode};

/// A resource's configuration, or why it is not known.
pub type ConfigResourceResult = Result<ConfigResource, RDKafkaErrorCode>;

/// A resource, and why it was not altered if it was not.
pub type AlterConfigsResult =
    Result<OwnedResourceSpecifier, (OwnedResourceSpecifier, RDKafkaErrorCode)>;

/// Something that has a configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum ResourceSpecifier<'a> {
    Topic(&'a str),
    Group(&'a str),
    Broker(i32),
}

/// A [`ResourceSpecifier`] that owns its name.
#[derive(Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum OwnedResourceSpecifier {
    Topic(String),
    Group(String),
    Broker(i32),
}

impl ResourceSpecifier<'_> {
    pub(super) fn to_owned_specifier(self) -> OwnedResourceSpecifier {
        match self {
            Self::Topic(name) => OwnedResourceSpecifier::Topic(name.into()),
            Self::Group(id) => OwnedResourceSpecifier::Group(id.into()),
            Self::Broker(id) => OwnedResourceSpecifier::Broker(id),
        }
    }
}

impl OwnedResourceSpecifier {
    /// With the source that its own settings have.
    fn to_klamm(&self) -> (native::ConfigResource, native::ConfigSource) {
        match self {
            Self::Topic(name) => {
                (native::ConfigResource::Topic(name.clone()), native::ConfigSource::Topic)
            }
            Self::Group(id) => {
                (native::ConfigResource::Group(id.clone()), native::ConfigSource::Group)
            }
            Self::Broker(id) => (native::ConfigResource::Broker(*id), native::ConfigSource::Broker),
        }
    }
}

/// Where a value comes from.
#[derive(Debug, PartialEq, Eq)]
pub enum ConfigSource {
    /// Somewhere else, such as a group.
    Unknown,
    /// It was set on the topic.
    DynamicTopic,
    /// It was set on the running broker.
    DynamicBroker,
    /// It was set on all running brokers.
    DynamicDefaultBroker,
    /// The broker's file.
    StaticBroker,
    /// Kafka itself.
    Default,
}

/// One setting of a resource.
#[derive(Debug, PartialEq, Eq)]
pub struct ConfigEntry {
    /// Its name.
    pub name: String,
    /// Its value, unless it has none or that is secret.
    pub value: Option<String>,
    /// Where that comes from.
    pub source: ConfigSource,
    /// Whether it cannot be altered.
    pub is_read_only: bool,
    /// Whether it has Kafka's default.
    pub is_default: bool,
    /// Whether it is secret.
    pub is_sensitive: bool,
}

impl ConfigEntry {
    fn new((name, entry): (&String, &native::ConfigEntry)) -> Self {
        let source = match entry.source {
            native::ConfigSource::Topic => ConfigSource::DynamicTopic,
            native::ConfigSource::Broker => ConfigSource::DynamicBroker,
            native::ConfigSource::Cluster => ConfigSource::DynamicDefaultBroker,
            native::ConfigSource::File => ConfigSource::StaticBroker,
            native::ConfigSource::Default => ConfigSource::Default,
            _ => ConfigSource::Unknown,
        };
        let native::ConfigEntry { is_read_only, is_sensitive, .. } = *entry;
        Self {
            name: name.clone(),
            value: entry.value.clone(),
            is_default: source == ConfigSource::Default,
            source,
            is_read_only,
            is_sensitive,
        }
    }
}

/// A resource's configuration.
#[derive(Debug)]
pub struct ConfigResource {
    /// The resource.
    pub specifier: OwnedResourceSpecifier,
    /// All its settings.
    pub entries: Vec<ConfigEntry>,
}

impl ConfigResource {
    /// Its settings by name.
    pub fn entry_map(&self) -> HashMap<&str, &ConfigEntry> {
        self.entries.iter().map(|it| (it.name.as_str(), it)).collect()
    }

    /// One of its settings.
    pub fn get(&self, name: &str) -> Option<&ConfigEntry> {
        self.entries.iter().find(|it| it.name == name)
    }
}

/// A resource's new configuration.
pub struct AlterConfig<'a> {
    /// The resource.
    pub specifier: ResourceSpecifier<'a>,
    /// All that is to be set on it.
    pub entries: HashMap<&'a str, &'a str>,
}

impl<'a> AlterConfig<'a> {
    /// One with nothing set.
    pub fn new(specifier: ResourceSpecifier<'_>) -> AlterConfig<'_> {
        AlterConfig { specifier, entries: HashMap::new() }
    }

    /// Adds a setting.
    pub fn set(mut self, key: &'a str, value: &'a str) -> Self {
        self.entries.insert(key, value);
        self
    }
}

pub(super) async fn describe(
    admin: Admin,
    resources: Vec<OwnedResourceSpecifier>,
) -> KafkaResult<Vec<ConfigResourceResult>> {
    let outcomes =
        admin.describe_configs(Vec::from_iter(resources.iter().map(|it| it.to_klamm().0))).await;
    let described = resources.into_iter().filter_map(|specifier| {
        let outcome = settled(outcomes.get(&specifier.to_klamm().0)?);
        Some(outcome.map(|it| {
            it.map(|entries| ConfigResource {
                specifier,
                entries: entries.iter().map(ConfigEntry::new).collect(),
            })
        }))
    });
    described.collect()
}

/// An [`AlterConfig`] that can outlive the call.
pub(super) struct Replacement {
    specifier: OwnedResourceSpecifier,
    entries: BTreeMap<String, String>,
}

impl Replacement {
    pub(super) fn new(given: &AlterConfig<'_>) -> Self {
        let entries =
            given.entries.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        Self { specifier: given.specifier.to_owned_specifier(), entries: entries.collect() }
    }

    pub(super) async fn apply(
        self,
        admin: Admin,
        validate_only: bool,
    ) -> KafkaResult<AlterConfigsResult> {
        let outcome = self.replace(&admin, validate_only).await;
        named(self.specifier, &outcome)
    }

    /// klamm changes only what it is told to, so the rest is looked up and unset.
    async fn replace(&self, admin: &Admin, validate_only: bool) -> klamm::Result<()> {
        let (resource, own) = self.specifier.to_klamm();
        let present = admin.describe_configs([resource.clone()]).await.into_result()?;
        let others = present
            .into_values()
            .flatten()
            .filter(|(name, it)| it.source == own && !self.entries.contains_key(name));
        let change =
            others.fold(ConfigChange::new(resource), |change, (name, _)| change.unset(name));
        let change =
            self.entries.iter().fold(change, |change, (name, value)| change.set(name, value));
        let outcomes = match validate_only {
            true => admin.validate_configs([change]).await,
            false => admin.alter_configs([change]).await,
        };
        outcomes.into_result().map(drop)
    }
}
