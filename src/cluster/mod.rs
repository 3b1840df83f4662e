//! What the handles of one client share: metadata, coordinators, connections and typed requests.

mod cache;
mod coordinator;
mod general;
mod handle;
mod interests;
mod link;
mod overview;
mod refresh;
pub(crate) mod rpc;
mod snapshot;
mod telemetry;

pub(crate) use cache::Interest;
pub(crate) use coordinator::{Coordinator, CoordinatorKey};
pub(crate) use handle::Cluster;
pub(crate) use interests::{Creation, Urgency};
pub(crate) use link::Link;
pub(crate) use snapshot::{Broker, Leader, LeaderHint, Snapshot, Topic};
pub(crate) use telemetry::watch_over;
