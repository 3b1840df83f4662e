//! Managing a cluster: the arguments and results of [`Admin`]'s calls.

mod acls;
mod configs;
mod dispatch;
mod groups;
mod log_dirs;
mod metadata;
mod offsets;
mod outcomes;
mod quotas;
mod reassignments;
mod routing;
mod scram;
mod topics;
mod transactions;

use std::fmt;

pub use acls::{Acl, AclFilter, AclOperation, AclPattern, AclPermission, AclResource};
pub use configs::{ConfigChange, ConfigEntry, ConfigResource, ConfigSource};
pub use groups::{
    GroupDescription, GroupListing, GroupState, GroupType, MemberDescription, PartitionLag,
};
pub use log_dirs::{LogDirDescription, ReplicaDescription};
pub use metadata::{BrokerDescription, ClusterDescription, PartitionDescription, TopicDescription};
pub use outcomes::Outcomes;
pub use quotas::{QuotaChange, QuotaEntity};
pub use reassignments::{Election, Reassignment};
pub use scram::{ScramCredential, ScramMechanism};
pub use topics::NewTopic;
pub use transactions::{
    ProducerDescription, TransactionDescription, TransactionListing, TransactionState,
};

use crate::cluster::Cluster;
use crate::config::{CommonSettings, IsolationLevel, Settings};
use crate::health::Health;
use crate::metrics::{ClientMetrics, Source};

/// Manages a cluster. Made by [`Client::admin`](crate::Client::admin), and cheap to clone.
///
/// A call on many items gives [`Outcomes`]: one result for each. A broker's refusal of one
/// does not fail the others.
///
/// Besides the errors that it names, any call can fail with a denial, with
/// [`ErrorKind::Unsupported`](crate::ErrorKind) on a broker that lacks the request, or with a
/// timeout: each of its steps is tried again for up to `default.api.timeout.ms`. If a change may
/// have been made in spite of an error, [`is_outcome_unknown`](crate::Error::is_outcome_unknown)
/// says so.
#[derive(Clone)]
pub struct Admin {
    cluster: Cluster,
    settings: CommonSettings,
    isolation_level: IsolationLevel,
}

impl Admin {
    pub(crate) fn new(cluster: Cluster, settings: &Settings) -> Self {
        let isolation_level = *settings.consumer.isolation_level;
        Self { cluster, settings: settings.common.clone(), isolation_level }
    }

    /// Degraded while its client [fails to reach the cluster](crate::Client::health). A call has a
    /// deadline, so it cannot be stuck.
    pub fn health(&self) -> Health {
        self.cluster.overview().own_health()
    }

    /// As [`Client::metrics`](crate::Client::metrics), since its calls share the client's connections.
    pub fn metrics(&self) -> ClientMetrics {
        self.cluster.overview().snapshot()
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").finish_non_exhaustive()
    }
}

fn owned(names: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    names.into_iter().map(|name| name.as_ref().into()).collect()
}
