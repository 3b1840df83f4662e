//! Settings. Each is one row of a table, which yields its field, its Kafka names, its typed
//! builder method and its documentation.

#[macro_use]
mod table;

mod client;
mod consumer;
mod env;
mod file;
mod foreign;
mod jaas;
mod login;
mod names;
mod others;
mod producer;
mod profile;
mod providers;
mod security;
mod share;
#[cfg(test)]
mod tests;
mod values;

pub use crate::sasl::SaslMechanism;
pub(crate) use client::{CommonSettings, ConnectionSettings, common_settings, connection_settings};
pub(crate) use consumer::{ConsumerSettings, consumer_settings};
pub use login::LoginOptions;
#[cfg(feature = "oidc")]
pub(crate) use login::{METADATA_SERVICE, RETRIEVER};
pub(crate) use producer::{ProducerSettings, USUAL_REQUEST, producer_settings};
pub(crate) use profile::Profile;
use providers::Providers;
use providers::is_for_providers;
pub(crate) use security::{SecuritySettings, security_settings};
pub(crate) use share::{ShareSettings, share_settings};
use table::Row;
pub(crate) use table::{Setting, setters};
use values::Value;
pub use values::{
    Acks, AssertionAlgorithm, AssignmentStrategy, CommitMode, GroupProtocol, IsolationLevel,
    KeyHash, MetadataRecovery, OffsetReset, OidcGrant, SecurityProtocol, TlsBackend,
};
pub(crate) use values::{
    Addresses, Extensions, HostCheck, Mechanism, Names, Strategies, VersionCaps,
};

use crate::error::{Error, Result};

/// The builder that a property is given to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// Takes every property. Those of producers and consumers become their defaults.
    Client,
    Producer,
    Consumer,
    Share,
}

/// Everything that a builder has been told.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) connection: ConnectionSettings,
    pub(crate) security: SecuritySettings,
    pub(crate) common: CommonSettings,
    pub(crate) producer: ProducerSettings,
    pub(crate) consumer: ConsumerSettings,
    pub(crate) share: ShareSettings,
    pub(crate) login: login::Kept,
    /// Whether `enable.auto.offset.store` is off, which turns automatic commits into marked ones.
    stores_by_hand: bool,
    /// Whether `topic.metadata.refresh.interval.ms` was given.
    has_refresh_interval: bool,
    /// The bootstrap addresses that were written like `SSL://host:port`.
    secured_servers: Addresses,
    providers: Providers,
    /// The first mistake, kept so that builder calls can be chained.
    mistake: Option<Error>,
}

impl Settings {
    /// Sets a property by its Kafka name. A mistake shows in [`check`](Self::check).
    pub(crate) fn set(&mut self, scope: Scope, name: &str, value: &str) {
        let result = self.try_set(scope, name.trim(), value);
        self.note(result);
    }

    /// For properties that come in no order of their own.
    pub(crate) fn set_all(&mut self, mut properties: Vec<(String, String)>) {
        properties.sort_by_key(|(name, _)| !is_for_providers(name.trim()));
        properties.iter().for_each(|(name, value)| self.set(Scope::Client, name, value));
    }

    fn note(&mut self, result: Result<()>) {
        self.mistake = self.mistake.take().or(result.err());
    }

    fn try_set(&mut self, scope: Scope, name: &str, value: &str) -> Result<()> {
        if is_for_providers(name) {
            return self.providers.set(name, value.trim());
        } else if others::skip(name) {
            return Ok(());
        }
        // A placeholder for another tool may well be one that cannot be filled in here.
        let is_used = names::is_known(name) && !foreign::is_skipped(name);
        let filled = if is_used { self.providers.fill_in(value) } else { Ok(None) };
        match filled.map_err(|error| error.context(name))? {
            None => self.set_literal(scope, name, value),
            // Errors in a login module never repeat its text.
            Some(filled) if name == names::JAAS => self.set_literal(scope, name, &filled),
            Some(filled) => self.set_literal(scope, name, &filled).map_err(|error| {
                let text = error
                    .to_string()
                    .replace(&format!("{:?}", filled.trim()), "what its provider gives");
                Error::new(error.kind(), text)
            }),
        }
    }

    fn set_literal(&mut self, scope: Scope, name: &str, value: &str) -> Result<()> {
        let Some((name, value)) = foreign::translate(name, value.trim())? else { return Ok(()) };
        let value = value.as_str();
        if ["bootstrap.servers", "metadata.broker.list"].contains(&name) {
            self.secured_servers = values::secured_addresses(value);
        }
        self.login.note_property(name, value);
        self.has_refresh_interval |= name == "topic.metadata.refresh.interval.ms";
        if name == "metadata.max.age.ms" && self.has_refresh_interval && scope == Scope::Client {
            tracing::info!("skipping the setting {name}: librdkafka expires its cache by it");
            return Ok(());
        }
        // Most names of a share consumer's settings are a consumer's too, and a client sets both.
        let for_share = self.share.set(name, value);
        let (owner, result) = if let (Scope::Share, Some(result)) = (scope, &for_share) {
            (scope, result.clone())
        } else if name == names::JAAS {
            (Scope::Client, self.set_jaas(value))
        } else if let Some(result) = self.set_commit_mode(name, value) {
            (Scope::Consumer, result)
        } else if let Some(result) = self.common.set(name, value) {
            (scope, result)
        } else if let Some(result) = self.connection.set(name, value) {
            (Scope::Client, result)
        } else if let Some(result) = self.security.set(name, value) {
            (Scope::Client, result)
        } else if let Some(result) = self.producer.set(name, value) {
            (Scope::Producer, result)
        } else if let Some(result) = self.consumer.set(name, value) {
            (Scope::Consumer, result)
        } else if let Some(result) = for_share {
            (Scope::Share, result)
        } else if names::is_known(name)
            && let Some(foreign) = foreign::Foreign::find(name)
        {
            return foreign.apply(name, value);
        } else {
            return Err(names::unknown(name));
        };
        let advice = match owner {
            _ if owner == scope || scope == Scope::Client => return result,
            Scope::Client => "is shared by all handles of a client: set it on Client::builder",
            Scope::Producer => "is a producer setting: set it on a producer or on the client",
            Scope::Consumer if scope == Scope::Share => {
                "does not apply to a share consumer; where a share group starts, and whether it sees \
                 aborted records, are set for the group on the brokers"
            }
            Scope::Share => "is a share consumer setting: set it on one of those or on the client",
            Scope::Consumer => "is a consumer setting: set it on a consumer or on the client",
        };
        Err(Error::config(format!("{name} {advice}")))
    }

    fn set_jaas(&mut self, text: &str) -> Result<()> {
        let jaas = jaas::parse(text)?;
        self.security.sasl_mechanism.imply(Some(jaas.mechanism));
        self.login.note_module(jaas.module, jaas.options);
        if !jaas.extensions.is_empty() {
            self.security.sasl_extensions.give(jaas.extensions.into_iter().collect());
        }
        for (name, value) in jaas.settings {
            match name {
                // Quotes can give it spaces at its ends, which a property cannot have.
                "sasl.password" => self.security.sasl_password.give(value.into()),
                _ => self.set_literal(Scope::Client, name, &value)?,
            }
        }
        Ok(())
    }

    /// librdkafka chooses the commit mode with two properties, which may come in either order.
    fn set_commit_mode(&mut self, name: &str, value: &str) -> Option<Result<()>> {
        let stored_by_hand = self.stores_by_hand;
        let result = match name {
            names::OFFSET_STORE => bool::parse(value)
                .map(|is_automatic| self.stores_by_hand = !is_automatic)
                .ok_or_else(|| Error::config(format!("{name} takes true or false"))),
            "enable.auto.commit" => self.consumer.set(name, value)?,
            _ => return None,
        };
        let mode = &mut self.consumer.commit_mode;
        match (**mode, self.stores_by_hand) {
            (CommitMode::Auto, true) => mode.give(CommitMode::Marked),
            (CommitMode::Marked, false) if stored_by_hand => mode.give(CommitMode::Auto),
            _ => {}
        }
        Some(result)
    }

    /// Fails if anything asks for TLS or a login, and `security.protocol` is not given.
    pub(crate) fn check_protocol(&self, has_provider: bool, has_tls_config: bool) -> Result<()> {
        self.security.check_protocol(has_provider, has_tls_config)?;
        let servers = &self.connection.bootstrap_servers;
        if self.security.security_protocol.given().is_none()
            && self.secured_servers.first().is_some_and(|secured| servers.contains(secured))
        {
            return Err(Error::config(
                "a prefix such as SSL:// in bootstrap.servers has no effect: set security.protocol",
            ));
        }
        Ok(())
    }

    /// Fails on the first unknown name or bad value.
    pub(crate) fn check(&self) -> Result<()> {
        self.mistake.clone().map_or(Ok(()), Err)?;
        self.connection.check_values()?;
        self.security.check_values()?;
        self.common.check_values()?;
        self.producer.check_values()?;
        self.consumer.check_values()?;
        self.share.check_values()
    }
}

fn rows() -> impl Iterator<Item = &'static Row> {
    let client = [ConnectionSettings::ROWS, SecuritySettings::ROWS, CommonSettings::ROWS];
    client
        .into_iter()
        .chain([ProducerSettings::ROWS, ConsumerSettings::ROWS, ShareSettings::ROWS])
        .flatten()
}
