//! What every part of a consumer's state reads, and reports to.

use std::sync::{Arc, Weak};

use tokio::time::Instant;

use super::ends::EndsRefresh;
use super::events::Events;
use super::feedback::Feedback;
use super::handlers::{HandlerReport, Handlers};
use crate::cluster::{Cluster, Snapshot};
use crate::config::Settings;
use crate::engine::RetryPolicy;
use crate::error::Error;
use crate::metrics::ConsumerMetrics;

pub(super) struct Env {
    pub(super) settings: Arc<Settings>,
    /// Only to ask for metadata, which takes no I/O.
    pub(super) cluster: Cluster,
    pub(super) metadata: Arc<Snapshot>,
    /// Set when a follower could not be reached.
    pub(super) avoids_followers_until: Option<Instant>,
    pub(super) retries: RetryPolicy,
    pub(super) feedback: Feedback,
    pub(super) events: Events,
    pub(super) ends: EndsRefresh,
    pub(super) handlers: Option<Weak<dyn Handlers>>,
    /// Whether a tool marks its records, so that those can be followed even without a group.
    pub(super) follows_marks: bool,
    /// Whether its records are finished only once a transaction has committed them.
    pub(super) is_transactional: bool,
    /// Why the transaction of its last records was aborted, if it was.
    pub(super) last_abort: Option<Error>,
    /// Those that are not read from the state when a snapshot is taken.
    pub(super) metrics: ConsumerMetrics,
}

impl Env {
    pub(super) fn new(cluster: &Cluster, settings: Arc<Settings>) -> Self {
        Self {
            cluster: cluster.clone(),
            metadata: cluster.snapshot(),
            avoids_followers_until: None,
            retries: cluster.retries("fetching", &settings.common),
            feedback: Feedback::default(),
            events: Events::default(),
            ends: EndsRefresh::new(&settings),
            handlers: None,
            follows_marks: false,
            is_transactional: false,
            last_abort: None,
            metrics: ConsumerMetrics::default(),
            settings,
        }
    }

    pub(super) fn handlers(&self) -> Option<HandlerReport> {
        Some(self.handlers.as_ref()?.upgrade()?.report())
    }
}
