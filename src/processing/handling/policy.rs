//! The rules for calling a handler, and the counts of what has come of its failures.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures::FutureExt;
use tokio::time::{Instant, sleep_until};

use super::brake::Brake;
use super::dead_letters::DeadLetters;
use super::failure::{Class, HandlerError, describe_panic};
use super::options::Handling;
use super::rate_limit::RateLimit;
use crate::consumer::{Busy, HandlerReport};
use crate::error::{BoxError, Error, Result};
use crate::metrics::HandlerMetrics;
use crate::types::TopicPartition;
use crate::util::{Backoff, lock};

pub(crate) struct Policy {
    pub(super) retries: u32,
    pub(super) backoff: Backoff,
    pub(super) dead_letters: Option<DeadLetters>,
    /// Whether a permanent failure without a dead-letter topic passes over its record, or stops all.
    pub(super) can_reject: bool,
    pub(super) brake: Brake,
    pub(super) tally: Tally,
    timeout: Option<Duration>,
    rate_limit: Option<RateLimit>,
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) retries: AtomicU64,
    pub(super) dead_letters: AtomicU64,
    /// The last error of each call whose records are still being worked on, by its first offset in each
    /// partition.
    pub(super) failures: Mutex<BTreeMap<(TopicPartition, i64), Error>>,
}

impl Policy {
    pub(crate) fn new(options: &mut Handling) -> Result<Self> {
        if options.rate_limit == Some(0) || options.timeout == Some(Duration::ZERO) {
            return Err(Error::config("neither rate_limit nor handler_timeout can be 0"));
        }
        let (first, longest) = options.backoff;
        let dead_letters = options.dead_letter.take();
        Ok(Self {
            retries: options.retries,
            backoff: Backoff::new(first, longest),
            dead_letters: dead_letters
                .map(|(it, topic)| DeadLetters::new(it, topic))
                .transpose()?,
            can_reject: false,
            brake: Brake::new(first, longest),
            tally: Tally::default(),
            timeout: options.timeout,
            rate_limit: options.rate_limit.map(RateLimit::new),
        })
    }

    pub(crate) fn rejecting(self) -> Self {
        Self { can_reject: true, ..self }
    }

    /// Runs one call of a handler. A panic and a timeout are errors like others.
    pub(crate) async fn call(
        &self,
        call: impl Future<Output = Result<(), BoxError>>,
    ) -> Result<(), BoxError> {
        let call = AssertUnwindSafe(call).catch_unwind();
        let outcome = match self.timeout {
            None => call.await,
            // Boxed, so that no other task has to have room for a timer.
            Some(limit) => Box::pin(tokio::time::timeout(limit, call)).await.unwrap_or_else(|_| {
                let text = format!("the handler_timeout ({limit:?}) passed");
                Ok(Err(HandlerError::transient(text).into()))
            }),
        };
        let outcome = outcome.unwrap_or_else(|panic| Err(describe_panic(&*panic).into()));
        self.brake.note(outcome.as_ref().is_err_and(|it| Class::of(&**it) == Class::Transient));
        outcome
    }

    /// Until when the rate limit lets no record start.
    pub(crate) fn limited_until(&self) -> Option<Instant> {
        Some(self.rate_limit.as_ref()?.free_at()).filter(|at| Instant::now() < *at)
    }

    /// Counts records against the rate limit, and returns when their turn begins.
    pub(crate) fn reserve(&self, records: usize) -> Option<Instant> {
        Some(self.rate_limit.as_ref()?.reserve(records, Instant::now()))
    }

    pub(super) async fn await_turn(&self, records: usize) {
        if let Some(turn) = self.reserve(records).filter(|at| Instant::now() < *at) {
            sleep_until(turn).await;
        }
    }

    /// Adds the failures to what a tool knows of its handlers.
    pub(crate) fn report(
        &self,
        metrics: HandlerMetrics,
        mut busy: BTreeMap<TopicPartition, Busy>,
    ) -> HandlerReport {
        let Tally { retries, dead_letters, failures } = &self.tally;
        for ((partition, offset), error) in lock(failures).iter() {
            if let Some(entry) = busy.get_mut(partition) {
                entry.failure.get_or_insert_with(|| (*offset, error.clone()));
            }
        }
        let (retries, dead_letters) = (retries.load(Relaxed), dead_letters.load(Relaxed));
        let metrics = HandlerMetrics { retries, dead_letters, ..metrics };
        HandlerReport { metrics, busy, pace: Duration::ZERO }
    }
}
