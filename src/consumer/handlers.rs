//! What a consumer can learn of the tasks that a tool gives its records to.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::error::Error;
use crate::metrics::HandlerMetrics;
use crate::types::TopicPartition;

pub(crate) trait Handlers: Send + Sync {
    /// It is called under the consumer's lock.
    fn report(&self) -> HandlerReport;
}

pub(crate) struct HandlerReport {
    pub(crate) metrics: HandlerMetrics,
    pub(crate) busy: BTreeMap<TopicPartition, Busy>,
    /// For how long the tool keeps records waiting on purpose.
    pub(crate) pace: Duration,
}

/// A partition that has a handler running.
pub(crate) struct Busy {
    /// When the oldest of them began.
    pub(crate) since: Instant,
    /// The first offset whose handler has failed and is still being worked on, and its error.
    pub(crate) failure: Option<(i64, Error)>,
}
