//! The options of every tool that calls a handler.

use std::fmt;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{self, BoxFuture};

use crate::processing::DRAIN_TIMEOUT;
use crate::producer::ProducerBuilder;

pub(crate) struct Handling {
    pub(crate) retries: u32,
    /// The first delay, and the longest.
    pub(crate) backoff: (Duration, Duration),
    pub(crate) dead_letter: Option<(ProducerBuilder, String)>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) rate_limit: Option<u32>,
    pub(crate) drain_timeout: Duration,
    pub(crate) shutdown: BoxFuture<'static, ()>,
}

impl Default for Handling {
    fn default() -> Self {
        Self {
            retries: 0,
            backoff: (Duration::from_millis(100), Duration::from_secs(10)),
            dead_letter: None,
            timeout: None,
            rate_limit: None,
            drain_timeout: DRAIN_TIMEOUT,
            shutdown: future::pending().boxed(),
        }
    }
}

impl fmt::Debug for Handling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handling")
            .field("retries", &self.retries)
            .field("timeout", &self.timeout)
            .field("rate_limit", &self.rate_limit)
            .field("drain_timeout", &self.drain_timeout)
            .finish_non_exhaustive()
    }
}

/// Declares their methods, on a builder that has a field `handling`.
macro_rules! handling_setters {
    () => {
        /// How often a call is repeated after a panic, or an error that is no
        /// [`HandlerError`](crate::HandlerError). The default is 0. Meanwhile its records keep their
        /// place in any order, and count as being handled.
        pub fn retries(mut self, count: u32) -> Self {
            self.handling.retries = count;
            self
        }

        /// The delay before the first retry, and the longest that it doubles to. The defaults are
        /// 100 ms and 10 seconds. Each delay varies by up to a fifth.
        ///
        /// While most calls have [transient](crate::HandlerError::transient) failures, all their
        /// retries together keep such delays between them.
        pub fn retry_backoff(mut self, first: Duration, longest: Duration) -> Self {
            self.handling.backoff = (first.min(LONGEST_WAIT), longest.min(LONGEST_WAIT));
            self
        }

        /// Sends a record whose failure is [permanent](crate::HandlerError::permanent), or whose last
        /// retry has failed, to `topic`, and goes on. It is finished once that write is acknowledged,
        /// with `acks=all`. If the write fails, processing stops.
        ///
        /// The copy has the same key, value and headers, and these headers more, all as text:
        ///
        /// | Header | Value |
        /// |---|---|
        /// | `dead-letter.topic`, `dead-letter.partition`, `dead-letter.offset` | Where it came from. |
        /// | `dead-letter.timestamp` | Its timestamp there. The copy has the time of the failure. |
        /// | `dead-letter.attempts` | How often the handler ran. |
        /// | `dead-letter.error` | The last error and its sources, or the panic, cut to 1 KiB. |
        /// | `dead-letter.truncated` | Only on a copy that was cut: how many bytes the key, the headers and the value had. |
        ///
        /// A copy that is too large for the producer or the topic is cut until it fits: first the end
        /// of its value, then its last headers, then the ends of its key and of the error.
        pub fn dead_letter(
            mut self,
            producer: crate::ProducerBuilder,
            topic: impl Into<String>,
        ) -> Self {
            self.handling.dead_letter = Some((producer, topic.into()));
            self
        }

        /// Cancels a call that takes longer, at its next `await`. That is a
        /// [transient](crate::HandlerError::transient) failure, since a database that hangs is no fault
        /// of the record. There is no limit by default.
        pub fn handler_timeout(mut self, limit: Duration) -> Self {
            self.handling.timeout = Some(limit.min(LONGEST_WAIT));
            self
        }

        /// The most records that the handler is given in a second, evenly spread. Retries count too.
        /// There is no limit by default.
        pub fn rate_limit(mut self, records_per_second: u32) -> Self {
            self.handling.rate_limit = Some(records_per_second);
            self
        }

        /// For how long a shutdown, or a revocation, waits for work: 30 seconds by default. What is not
        /// finished by then comes again. A revocation never waits so long that it would exceed
        /// `max.poll.interval.ms`.
        pub fn drain_timeout(mut self, timeout: Duration) -> Self {
            self.handling.drain_timeout = timeout.min(LONGEST_WAIT);
            self
        }

        /// Shuts down gracefully when `signal` completes: finishes what it has begun, tells the group,
        /// and leaves it.
        pub fn shutdown_on(mut self, signal: impl Future + Send + 'static) -> Self {
            self.handling.shutdown = Box::pin(async { _ = signal.await });
            self
        }
    };
}

pub(crate) use handling_setters;
