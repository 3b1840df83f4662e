//! Since when something has been failing, when it is tried again, and who is told.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::deferred::log;
use super::due::Due;
use super::incident::{Incident, Outage};
use crate::config::CommonSettings;
use crate::error::{Error, ErrorKind, Result};
use crate::util::Backoff;

/// A run of failures that is shorter is routine, and is logged only for debugging.
const ROUTINE: Duration = Duration::from_secs(3);

/// How one sort of work is retried. It is cheap to clone.
#[derive(Clone)]
pub(crate) struct RetryPolicy(Arc<Policy>);

struct Policy {
    backoff: Backoff,
    /// `default.api.timeout.ms`.
    patience: Duration,
    /// For how long brokers that do not know a topic or a partition are taken to lag.
    metadata_lag: Duration,
    /// What to call the work in the log, if its failures go there.
    logging: Option<(&'static str, Incident)>,
}

impl RetryPolicy {
    /// For work that goes on for as long as its handle does.
    pub(crate) fn background(
        activity: &'static str,
        settings: &CommonSettings,
        incident: &Incident,
    ) -> Self {
        Self(Arc::new(Policy {
            backoff: settings.backoff(),
            patience: *settings.api_timeout,
            metadata_lag: Duration::from_secs(3),
            logging: Some((activity, incident.clone())),
        }))
    }

    /// For work whose caller gets the error. That may be asking whether a topic exists, so it is not
    /// kept waiting as long for one that does not.
    pub(crate) fn foreground(backoff: Backoff) -> Self {
        let metadata_lag = Duration::from_millis(500);
        Self(Arc::new(Policy { backoff, patience: Duration::MAX, metadata_lag, logging: None }))
    }

    /// For failures that are reported in another way.
    pub(crate) fn unlogged(&self) -> Self {
        Self(Arc::new(Policy { logging: None, ..*self.0 }))
    }

    pub(crate) fn start(&self) -> RetryState {
        RetryState { policy: self.clone(), failing: None }
    }
}

pub(crate) struct RetryState {
    policy: RetryPolicy,
    failing: Option<Box<Failing>>,
}

struct Failing {
    since: Instant,
    error: Error,
    /// Since when each error has been of the last one's kind.
    same_kind_since: Instant,
    backoff: Backoff,
    retry_at: Option<Instant>,
    reported_at: Instant,
    outage: Option<Outage>,
}

impl RetryState {
    pub(crate) fn failed(&mut self, error: &Error, now: Instant) {
        let policy = &self.policy.0;
        let failing = self.failing.get_or_insert_with(|| {
            Box::new(Failing {
                since: now,
                error: error.clone(),
                same_kind_since: now,
                backoff: policy.backoff,
                retry_at: None,
                reported_at: now,
                outage: None,
            })
        });
        if failing.error.kind() != error.kind() {
            failing.same_kind_since = now;
        }
        failing.error = error.clone();
        // Requests that were in flight together fail together, and count as one attempt.
        if failing.retry_at.is_none_or(|retry_at| retry_at <= now) {
            failing.retry_at = Some(now + failing.backoff.next_delay());
        }
        let Some((activity, incident)) = &policy.logging else { return };
        if now >= failing.since + ROUTINE || !error.is_retriable() {
            failing.outage.get_or_insert_with(|| Outage::begin(incident));
        }
        let (activity, error) = (*activity, error.clone());
        if failing.outage.as_mut().is_some_and(|outage| outage.is_news(&error, now)) {
            log!(warn, topic = error.topic(), %error, "{activity} is failing; still trying");
        } else {
            log!(debug, topic = error.topic(), %error, "{activity} failed; trying again");
        }
    }

    /// For a success, or when the work has gone elsewhere.
    pub(crate) fn reset(&mut self) {
        if let Some(outage) = self.failing.take().and_then(|failing| failing.outage) {
            outage.recover();
        }
    }

    /// Ends the wait for the next attempt, which is still one of the same run.
    pub(crate) fn allow_retry(&mut self) {
        if let Some(failing) = &mut self.failing {
            failing.retry_at = None;
        }
    }

    pub(crate) fn retry_at(&self) -> Option<Instant> {
        self.failing.as_ref()?.retry_at
    }

    /// When the next attempt may be made.
    pub(crate) fn due(&self) -> Due {
        self.retry_at().map_or(Due::Now, Due::At)
    }

    pub(crate) async fn wait(&self) {
        if let Some(retry_at) = self.retry_at().filter(|at| Instant::now() < *at) {
            tokio::time::sleep_until(retry_at).await;
        }
    }

    pub(crate) fn last_error(&self) -> Option<&Error> {
        self.failing.as_ref().map(|failing| &failing.error)
    }

    pub(crate) fn has_failed_for(&self, time: Duration, now: Instant) -> bool {
        self.failing.as_ref().is_some_and(|failing| now >= failing.since + time)
    }

    /// `error`, which is no longer retriable if brokers have called a topic or a partition unknown
    /// for longer than they lag.
    pub(crate) fn confirm_unknown(&self, error: Error, now: Instant) -> Error {
        let is_confirmed = |failing: &Failing| {
            failing.error.kind() == error.kind()
                && now >= failing.same_kind_since + self.policy.0.metadata_lag
        };
        if error.kind() == ErrorKind::UnknownTopic
            && self.failing.as_deref().is_some_and(is_confirmed)
        {
            return error.not_retriable();
        }
        error
    }

    /// What the application is to hear of the last failure of `what`: a refusal at once, and any other
    /// each time that it has lasted for `default.api.timeout.ms`.
    pub(crate) fn report(&mut self, what: impl Display, now: Instant) -> Option<Error> {
        let (failing, limit) = (self.failing.as_mut()?, self.policy.0.patience);
        let cause = failing.error.clone();
        if !cause.is_retriable() {
            return Some(cause.context(format_args!("{what} failed")));
        }
        if now - failing.reported_at < limit {
            return None;
        }
        failing.reported_at = now;
        let message = format!("{what} has been stuck for {limit:?} (default.api.timeout.ms)");
        Some(Error::timeout(message, Some(cause)))
    }
}

/// The error of a call that has used up `default.api.timeout.ms`.
pub(crate) fn api_timeout(
    settings: &CommonSettings,
    doing: impl Display,
    last_cause: Option<Error>,
) -> Error {
    let limit = *settings.api_timeout;
    Error::timeout(format_args!("{doing} took over {limit:?} (default.api.timeout.ms)"), last_cause)
}

/// Repeats `attempt` while it fails with a retriable error, within `default.api.timeout.ms`.
pub(crate) async fn with_retries<T, F: Future<Output = Result<T>>>(
    settings: &CommonSettings,
    doing: impl Display,
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    let mut retry = RetryPolicy::foreground(settings.backoff()).start();
    let attempts = async {
        loop {
            match attempt().await.map_err(|error| retry.confirm_unknown(error, Instant::now())) {
                Err(error) if error.is_retriable() => retry.failed(&error, Instant::now()),
                outcome => return outcome,
            }
            retry.wait().await;
        }
    };
    match tokio::time::timeout(*settings.api_timeout, attempts).await {
        Ok(outcome) => outcome.map_err(|error| error.context(format_args!("{doing} failed"))),
        Err(_) => Err(api_timeout(settings, doing, retry.last_error().cloned())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorCode;

    const SECOND: Duration = Duration::from_secs(1);

    fn retry() -> RetryState {
        RetryPolicy::background("testing", &CommonSettings::default(), &Incident::default()).start()
    }

    #[test]
    fn failures_during_a_backoff_do_not_lengthen_it() {
        let (mut retry, now, error) = (retry(), Instant::now(), Error::timeout("late", None));
        (0..5).for_each(|_| retry.failed(&error, now));
        assert!(!retry.due().has_come(now) && retry.due().has_come(now + SECOND / 8));
        retry.reset();
        assert_eq!(retry.due(), Due::Now);
    }

    #[test]
    fn a_refusal_is_reported_at_once_and_an_outage_once_a_minute() {
        let (mut retry, start) = (retry(), Instant::now());
        let mut is_reported = |code, second: u32| {
            retry.failed(&Error::broker(code, None), start + SECOND * second);
            retry.report("reading", start + SECOND * second).is_some()
        };
        let reports = (0..150).filter(|it| is_reported(ErrorCode::LEADER_NOT_AVAILABLE, *it));
        assert_eq!(reports.collect::<Vec<_>>(), [60, 120]);
        assert!(is_reported(ErrorCode::TOPIC_AUTHORIZATION_FAILED, 150));
    }

    #[test]
    fn only_an_unbroken_run_of_answers_confirms_that_a_topic_is_unknown() {
        let (mut retry, start) = (retry(), Instant::now());
        let unknown = Error::broker(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, None);
        retry.failed(&Error::timeout("late", None), start);
        retry.failed(&unknown, start + SECOND * 9);
        let is_retriable = |second: u32| {
            retry.confirm_unknown(unknown.clone(), start + SECOND * second).is_retriable()
        };
        assert_eq!([10, 12].map(is_retriable), [true, false]);
    }
}
