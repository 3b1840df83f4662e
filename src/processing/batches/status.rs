//! How far the batches have got, for the consumer's metrics and its watchdog.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::Instant;

use crate::consumer::{Busy, HandlerReport, Handlers};
use crate::metrics::HandlerMetrics;
use crate::processing::handling::Policy;
use crate::types::TopicPartition;
use crate::util::lock;

pub(super) struct Status {
    pub(super) policy: Policy,
    max_wait: Duration,
    progress: Mutex<Progress>,
}

#[derive(Default)]
pub(super) struct Progress {
    /// When the present batch began, and its partitions.
    pub(super) batch: Option<(Instant, BTreeSet<TopicPartition>)>,
    pub(super) waiting: usize,
    pub(super) finished: u64,
}

impl Status {
    pub(super) fn new(policy: Policy, max_wait: Duration) -> Self {
        Self { policy, max_wait, progress: Mutex::default() }
    }

    pub(super) fn progress(&self) -> MutexGuard<'_, Progress> {
        lock(&self.progress)
    }
}

impl Handlers for Status {
    fn report(&self) -> HandlerReport {
        let Progress { batch, waiting, finished } = &*self.progress();
        let busy = batch.iter().flat_map(|(since, partitions)| {
            partitions.iter().map(|it| (it.clone(), Busy { since: *since, failure: None }))
        });
        let (running, waiting, finished) = (batch.is_some().into(), *waiting, *finished);
        let metrics = HandlerMetrics { limit: 1, running, waiting, finished, ..Default::default() };
        HandlerReport { pace: self.max_wait, ..self.policy.report(metrics, busy.collect()) }
    }
}
