//! Reading and changing the quotas of users, clients and addresses.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use super::dispatch::{Answers, Item, aim};
use super::routing::{Access, Peer, Place, Target};
use super::{Admin, Outcomes};
use crate::engine::with_retries;
use crate::error::{Error, Result};
use crate::wire::messages::{
    AlterClientQuotasRequest, DescribeClientQuotasRequest, QuotaAlteration, QuotaEntityPart,
    QuotaFilterComponent, QuotaOperation,
};

/// Whom quotas apply to: a user, a `client.id`, [both together](Self::and), or an address.
///
/// A default applies to each one that has no such quota of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QuotaEntity(BTreeMap<String, Option<String>>);

impl QuotaEntity {
    const USER: &str = "user";
    const CLIENT_ID: &str = "client-id";
    const IP: &str = "ip";

    /// The user of this name, without `User:`.
    pub fn user(name: impl Into<String>) -> Self {
        Self::of(Self::USER, Some(name.into()))
    }

    /// The default for users.
    pub fn default_user() -> Self {
        Self::of(Self::USER, None)
    }

    /// The clients with this `client.id`.
    pub fn client_id(id: impl Into<String>) -> Self {
        Self::of(Self::CLIENT_ID, Some(id.into()))
    }

    /// The default for client ids.
    pub fn default_client_id() -> Self {
        Self::of(Self::CLIENT_ID, None)
    }

    /// The connections from this address. Needs Kafka 2.8.
    pub fn ip(address: IpAddr) -> Self {
        Self::of(Self::IP, Some(address.to_string()))
    }

    /// The default for addresses. Needs Kafka 2.8.
    pub fn default_ip() -> Self {
        Self::of(Self::IP, None)
    }

    /// The clients that are both. Kafka takes only a user with a client id. Of two parts of one
    /// type, `other` counts.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// Each part's type, such as `user`, `client-id` or `ip`, and its name. A default has no name.
    pub fn parts(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.0.iter().map(|(kind, name)| (kind.as_str(), name.as_deref()))
    }

    fn of(kind: &str, name: Option<String>) -> Self {
        Self([(kind.to_owned(), name)].into())
    }

    fn from_wire(parts: Vec<QuotaEntityPart>) -> Self {
        Self(parts.into_iter().map(|it| (it.entity_type, it.entity_name)).collect())
    }

    fn to_wire(&self) -> Vec<QuotaEntityPart> {
        let part = |(entity_type, entity_name)| QuotaEntityPart { entity_type, entity_name };
        self.0.clone().into_iter().map(part).collect()
    }

    fn to_filter(&self) -> DescribeClientQuotasRequest {
        let components = self.parts().map(|(kind, name)| QuotaFilterComponent {
            entity_type: kind.into(),
            match_type: name.map_or(QuotaFilterComponent::DEFAULT, |_| QuotaFilterComponent::EXACT),
            match_: name.map(Into::into),
        });
        DescribeClientQuotasRequest { components: components.collect(), strict: true }
    }
}

impl fmt::Display for QuotaEntity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.parts().map(|(kind, name)| match name {
            Some(name) => format!("{kind} {name}"),
            None => format!("the default {kind}"),
        });
        f.write_str(&Vec::from_iter(parts).join(" of "))
    }
}

impl Item for QuotaEntity {}

/// Changes to the quotas of one entity. The others stay as they are.
#[derive(Clone, Debug)]
#[must_use]
pub struct QuotaChange {
    entity: QuotaEntity,
    values: Values,
}

/// Quotas to set, or with `None` to remove.
type Values = BTreeMap<String, Option<f64>>;
type Quotas = BTreeMap<String, f64>;

impl QuotaChange {
    /// No changes yet to `entity`.
    pub fn new(entity: QuotaEntity) -> Self {
        Self { entity, values: Values::new() }
    }

    /// Sets a quota, which holds on each broker: `producer_byte_rate`, `consumer_byte_rate`,
    /// `request_percentage`, `controller_mutation_rate`, or an address's `connection_creation_rate`.
    pub fn set(mut self, name: impl Into<String>, value: impl Into<f64>) -> Self {
        self.values.insert(name.into(), Some(value.into()));
        self
    }

    /// Removes a quota.
    pub fn unset(mut self, name: impl Into<String>) -> Self {
        self.values.insert(name.into(), None);
        self
    }
}

impl Admin {
    /// Every entity that has quotas, with their values by name.
    ///
    /// # Errors
    ///
    /// Only those of [any call](Admin).
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn list_quotas(&self) -> Result<BTreeMap<QuotaEntity, BTreeMap<String, f64>>> {
        let all = DescribeClientQuotasRequest::default();
        let ask = || async { list(&self.reader(Place::Anywhere).await?, &all).await };
        with_retries(&self.settings, "listing quotas", ask).await
    }

    /// The quotas that are set on exactly this entity, by name. Defaults are not filled in.
    ///
    /// # Errors
    ///
    /// The broker's refusal of parts that do not go together.
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn describe_quotas(&self, entity: &QuotaEntity) -> Result<BTreeMap<String, f64>> {
        let ask = || async { describe(&self.reader(Place::Anywhere).await?, entity).await };
        with_retries(&self.settings, format!("describing the quotas of {entity}"), ask).await
    }

    /// Changes quotas, and gives every broker a moment to show them. Changes to one entity are
    /// merged.
    ///
    /// # Errors
    ///
    /// For each entity: [`ErrorKind::Config`](crate::ErrorKind) for a value that is not a finite
    /// number above zero, or the broker's refusal with its own explanation, such as
    /// [`ErrorCode::INVALID_REQUEST`](crate::ErrorCode::INVALID_REQUEST) for an unknown name.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, each entity may or may not be changed.
    pub async fn alter_quotas(
        &self,
        changes: impl IntoIterator<Item = QuotaChange>,
    ) -> Outcomes<QuotaEntity> {
        let mut merged = BTreeMap::<QuotaEntity, Values>::new();
        for QuotaChange { entity, values } in changes {
            merged.entry(entity).or_default().extend(values);
        }
        let items = aim(merged.keys(), |entity: &QuotaEntity| target(entity, &merged[entity]));
        let ask = |peer, entities| alter(peer, entities, &merged);
        let outcomes = self.dispatch(Access::Change, "changing the quotas of", items, ask).await;
        merged.retain(|entity, _| outcomes.get(entity).is_some_and(Result::is_ok));
        if !merged.is_empty() {
            self.await_spread(|peer, _| shows(peer, &merged)).await;
        }
        outcomes
    }
}

/// Kafka would store a NaN, and older brokers a zero.
fn target(entity: &QuotaEntity, values: &Values) -> Result<Target> {
    for (name, value) in values {
        if let Some(value) = value.filter(|it| !it.is_finite() || *it <= 0.0) {
            let problem = format!("{name} of {entity} must be finite and above zero, not {value}");
            return Err(Error::config(problem));
        }
    }
    Ok(Target::Controller)
}

async fn list(
    peer: &Peer,
    filter: &DescribeClientQuotasRequest,
) -> Result<BTreeMap<QuotaEntity, Quotas>> {
    let response = peer.read(filter).await?;
    response.error_code.check_with(response.error_message.as_deref())?;
    let entries = response.entries.into_iter().flatten().map(|entry| {
        let quotas = entry.values.into_iter().map(|it| (it.key, it.value));
        (QuotaEntity::from_wire(entry.entity), quotas.collect())
    });
    Ok(entries.collect())
}

async fn describe(peer: &Peer, entity: &QuotaEntity) -> Result<Quotas> {
    Ok(list(peer, &entity.to_filter()).await?.remove(entity).unwrap_or_default())
}

async fn alter(
    peer: Peer,
    entities: Vec<QuotaEntity>,
    changes: &BTreeMap<QuotaEntity, Values>,
) -> Result<Answers<QuotaEntity>> {
    let entries = entities.iter().map(|entity| {
        let ops = changes[entity].iter().map(|(name, value)| QuotaOperation {
            key: name.clone(),
            value: value.unwrap_or_default(),
            remove: value.is_none(),
        });
        QuotaAlteration { entity: entity.to_wire(), ops: ops.collect() }
    });
    let request = AlterClientQuotasRequest { entries: entries.collect(), validate_only: false };
    let results = peer.change(&request).await?.entries.into_iter().map(|it| {
        (QuotaEntity::from_wire(it.entity), it.error_code.check_with(it.error_message.as_deref()))
    });
    Ok(results.collect())
}

async fn shows(peer: Peer, changes: &BTreeMap<QuotaEntity, Values>) -> Result<bool> {
    for (entity, values) in changes {
        let quotas = describe(&peer, entity).await?;
        if values.iter().any(|(name, value)| quotas.get(name) != value.as_ref()) {
            return Ok(false);
        }
    }
    Ok(true)
}
