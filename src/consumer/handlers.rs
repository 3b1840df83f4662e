//! What a consumer can learn of the tasks that a tool gives its records to.

use std::collections::BTreeMap;

use crate::error::Error;
use crate::metrics::HandlerMetrics;
use crate::types::TopicPartition;

pub(crate) trait Handlers: Send + Sync {
    /// It is called under the consumer's lock.
    fn report(&self) -> HandlerReport;
}

pub(crate) struct HandlerReport {
    pub(crate) metrics: HandlerMetrics,
    /// The partitions that have a handler running. For those in which one waits to be tried again,
    /// the first such offset and its error.
    pub(crate) busy: BTreeMap<TopicPartition, Option<(i64, Error)>>,
}
