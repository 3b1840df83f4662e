//! What the application has yet to hear of.

use std::collections::VecDeque;

use tokio::time::Instant;

use super::processing::Processing;
use crate::engine::{RetryState, log};
use crate::error::Error;
use crate::metrics::ShareConsumerMetrics;

#[derive(Default)]
pub(super) struct Outbox {
    /// The first failed acknowledgement that nobody has seen, and how many have followed.
    unacknowledged: Option<(Error, usize)>,
    problems: VecDeque<Error>,
    /// Those that are not read from the state when a snapshot is taken.
    pub(super) metrics: ShareConsumerMetrics,
    pub(super) processing: Processing,
}

impl Outbox {
    /// Any more problems that wait for the application are only logged.
    const MOST_PROBLEMS: usize = 16;

    pub(super) fn is_empty(&self) -> bool {
        self.unacknowledged.is_none() && self.problems.is_empty()
    }

    pub(super) fn unacknowledged(&mut self, error: Error) {
        match &mut self.unacknowledged {
            Some((_, more)) => *more += 1,
            None => {
                self.unacknowledged = Some((error.clone(), 0));
                log!(warn, topic = error.topic(), %error, "an acknowledgement failed");
            }
        }
    }

    /// For something that happened once.
    pub(super) fn problem(&mut self, error: Error) {
        if self.problems.len() < Self::MOST_PROBLEMS {
            self.problems.push_back(error.clone());
        }
        log!(warn, topic = error.topic(), %error, "a share consumer has a problem");
    }

    /// Notes a failure of something that is retried, and passes it on if it is to be reported.
    pub(super) fn failed(&mut self, retry: &mut RetryState, error: &Error, now: Instant) {
        retry.failed(error, now);
        self.repeated(retry.report("receiving", now));
    }

    /// For something that keeps happening. One of each sort waits at a time.
    pub(super) fn repeated(&mut self, error: Option<Error>) {
        let is_news = |error: &Error| !self.problems.iter().any(|other| other.is_like(error));
        let news = error.filter(is_news).filter(|_| self.problems.len() < Self::MOST_PROBLEMS);
        self.problems.extend(news);
    }

    pub(super) fn take_unacknowledged(&mut self) -> Option<Error> {
        self.unacknowledged.take().map(|(first, more)| match more {
            0 => first,
            _ => first.hint(format_args!("{more} more acknowledgements failed too")),
        })
    }

    pub(super) fn take_problem(&mut self) -> Option<Error> {
        self.problems.pop_front()
    }
}
