//! How a transactional producer and its transactions reach their state machine.

use std::sync::Arc;

use super::manager::{Batches, TransactionManager as Manager};
use crate::engine::api_timeout;
use crate::error::Result;
use crate::producer::accumulator::Shared;
use crate::producer::handle::Producer;

#[derive(Debug)]
pub(super) struct Control {
    pub(super) producer: Producer,
}

impl Control {
    pub(super) fn shared(&self) -> &Arc<Shared> {
        self.producer.shared()
    }

    pub(super) fn transact<T>(&self, change: impl FnOnce(&mut Manager) -> T) -> T {
        change(self.shared().lock().transaction_mut().expect("it has a transactional.id"))
    }

    /// Waits for up to `default.api.timeout.ms` until `check` finds something. What it finds
    /// stays true even if the producer has ended since.
    pub(super) async fn wait_for<T: 'static>(
        &self,
        doing: &str,
        check: fn(&Manager) -> Option<T>,
    ) -> Result<T> {
        self.wait_with_batches(doing, move |manager, _| check(manager)).await
    }

    pub(super) async fn wait_with_batches<T: 'static>(
        &self,
        doing: &str,
        check: impl Fn(&Manager, Batches) -> Option<T> + Clone + Send + 'static,
    ) -> Result<T> {
        let shared = self.shared();
        let found = shared.wait_for(move |accumulator| {
            let manager = accumulator.transaction()?;
            let found = check(manager, accumulator.batches());
            found.map(Ok).or_else(|| manager.fatal().cloned().map(Err))
        });
        let settings = &shared.settings.common;
        tokio::time::timeout(*settings.api_timeout, found).await.unwrap_or_else(|_| {
            let accumulator = shared.peek();
            let cause = accumulator.transaction().and_then(Manager::last_error).cloned();
            Err(api_timeout(settings, doing, cause.or_else(|| accumulator.oldest_cause())))
        })
    }
}
