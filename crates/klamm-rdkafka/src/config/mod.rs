//! Properties, and making clients of them.

mod table;
mod translate;

use std::collections::BTreeMap;
use std::fmt;

use crate::client::ClientContext;
use crate::error::{KafkaError, KafkaResult};
use crate::types::RDKafkaConfRes;

const HIDDEN: &str = "[sanitized for safety]";

/// The levels of syslog.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs)]
pub enum RDKafkaLogLevel {
    Emerg = 0,
    Alert = 1,
    Critical = 2,
    Error = 3,
    Warning = 4,
    Notice = 5,
    Info = 6,
    Debug = 7,
}

/// librdkafka's properties. Those that only klamm has, such as `proxy.url`, work too.
#[derive(Clone)]
pub struct ClientConfig {
    properties: BTreeMap<String, String>,
    /// The most verbose level that reaches [`ClientContext::log`].
    pub log_level: RDKafkaLogLevel,
}

impl ClientConfig {
    /// Without any property, and with the level of the program's logger.
    pub fn new() -> Self {
        let levels = [
            (log::Level::Debug, RDKafkaLogLevel::Debug),
            (log::Level::Info, RDKafkaLogLevel::Info),
            (log::Level::Warn, RDKafkaLogLevel::Warning),
        ];
        let enabled = levels.into_iter().find(|it| log::log_enabled!(target: "librdkafka", it.0));
        Self {
            properties: BTreeMap::new(),
            log_level: enabled.map_or(RDKafkaLogLevel::Error, |it| it.1),
        }
    }

    /// The properties, with the values of secret ones hidden.
    pub fn config_map(&self) -> BTreeMap<&str, &str> {
        self.properties.iter().map(|(name, value)| (name.as_str(), shown(name, value))).collect()
    }

    /// The value that was set under exactly this name.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map(String::as_str)
    }

    /// Sets a property. A mistake is reported when a client is made.
    pub fn set<K: Into<String>, V: Into<String>>(&mut self, key: K, value: V) -> &mut Self {
        self.properties.insert(key.into(), value.into());
        self
    }

    /// Gives a property its default again.
    pub fn remove<'a>(&'a mut self, key: &str) -> &'a mut Self {
        self.properties.remove(key);
        self
    }

    /// Sets [`log_level`](Self::log_level).
    pub fn set_log_level(&mut self, log_level: RDKafkaLogLevel) -> &mut Self {
        self.log_level = log_level;
        self
    }

    /// Checks each property's name and value.
    pub fn create_native_config(&self) -> KafkaResult<NativeClientConfig> {
        let mut checked = BTreeMap::new();
        for (name, value) in &self.properties {
            table::check(name, value).map_err(|(verdict, reason)| {
                KafkaError::ClientConfig(verdict, reason, name.clone(), shown(name, value).into())
            })?;
            checked.insert(table::main_name(name).to_owned(), value.trim_start().to_owned());
        }
        Ok(NativeClientConfig(checked))
    }

    /// Makes a producer, a consumer or an admin client.
    pub fn create<T: FromClientConfig>(&self) -> KafkaResult<T> {
        T::from_config(self)
    }

    /// Makes one whose callbacks are those of `context`.
    pub fn create_with_context<C, T>(&self, context: C) -> KafkaResult<T>
    where
        C: ClientContext,
        T: FromClientConfigAndContext<C>,
    {
        T::from_config_and_context(self, context)
    }
}

fn shown<'a>(name: &str, value: &'a str) -> &'a str {
    let parts = [
        "password",
        "passphrase",
        "secret",
        "key.pem",
        "jaas",
        "oauthbearer.config",
        "proxy",
        "kinit",
    ];
    if parts.iter().any(|it| name.contains(it)) || name.ends_with(".key") { HIDDEN } else { value }
}

impl Default for ClientConfig {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ClientConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientConfig")
            .field("log_level", &self.log_level)
            .field("conf_map", &self.config_map())
            .finish()
    }
}

impl FromIterator<(String, String)> for ClientConfig {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(iter: I) -> Self {
        Self { properties: iter.into_iter().collect(), ..Self::new() }
    }
}

impl Extend<(String, String)> for ClientConfig {
    fn extend<I: IntoIterator<Item = (String, String)>>(&mut self, iter: I) {
        self.properties.extend(iter);
    }
}

/// Properties that have been checked, each under its main name.
pub struct NativeClientConfig(BTreeMap<String, String>);

impl NativeClientConfig {
    /// The value that was set under any of a property's names, or else librdkafka's default.
    pub fn get(&self, key: &str) -> KafkaResult<String> {
        let known = self.value(key).or_else(|| table::is_known(key).then_some(""));
        known.map(Into::into).ok_or_else(|| {
            let reason = "Unknown configuration name".into();
            KafkaError::ClientConfig(
                RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN,
                reason,
                key.into(),
                String::new(),
            )
        })
    }

    pub(crate) fn given(&self, name: &str) -> Option<&str> {
        self.0.get(table::main_name(name)).map(String::as_str).filter(|it| !it.is_empty())
    }

    fn value(&self, name: &str) -> Option<&str> {
        self.given(name).or_else(|| table::default(name))
    }

    /// For a property that the table has a range for.
    pub(crate) fn number(&self, name: &str) -> u64 {
        self.value(name).and_then(table::number).map_or(0, |it| it as u64)
    }

    pub(crate) fn millis(&self, name: &str) -> std::time::Duration {
        std::time::Duration::from_millis(self.number(name))
    }

    pub(crate) fn is_on(&self, name: &str) -> bool {
        self.value(name)
            .is_some_and(|value| ["true", "t", "1"].iter().any(|it| it.eq_ignore_ascii_case(value)))
    }
}

/// A client that [`ClientConfig::create`] can make.
pub trait FromClientConfig: Sized {
    /// Makes it. It connects in the background.
    fn from_config(config: &ClientConfig) -> KafkaResult<Self>;
}

/// A client that [`ClientConfig::create_with_context`] can make.
pub trait FromClientConfigAndContext<C: ClientContext>: Sized {
    /// Makes it. It connects in the background.
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self>;
}
