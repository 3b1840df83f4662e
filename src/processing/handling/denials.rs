//! Telling a permission or a password that is being replaced from one that is wrong.

use std::time::Duration;

use tokio::time::Instant;

use crate::error::{Error, ErrorKind, Result};
use crate::util::emit;

/// Denials that are further apart than this are not the same one. Commits, which are retried the
/// most slowly, come every five seconds by default.
const QUIET: Duration = Duration::from_secs(15);

pub(crate) struct Denials {
    patience: Duration,
    started: Instant,
    has_had_records: bool,
    /// The first and the last of the present ones.
    span: Option<(Instant, Instant)>,
}

impl Denials {
    pub(crate) fn new(patience: Duration, now: Instant) -> Self {
        Self { patience, started: now, has_had_records: false, span: None }
    }

    pub(crate) fn note_records(&mut self) {
        self.has_had_records = true;
    }

    /// Logs an error from receiving that may pass, and returns any other.
    pub(crate) fn ride_out(&mut self, error: Error) -> Result<()> {
        if !error.is_retriable() && !self.may_pass(&error, Instant::now()) {
            return Err(error);
        }
        emit!(warn, topic = error.topic(), %error, "receiving is held up, and goes on");
        Ok(())
    }

    /// The consumer has logged a failed commit, and a later one makes up for one that may pass.
    pub(crate) fn concern_commit(error: &Error) -> bool {
        !error.is_retriable() && error.kind() != ErrorKind::NotAssigned
    }

    /// Whether `error` is a denial to wait out. One at the very start is a mistake to report.
    fn may_pass(&mut self, error: &Error, now: Instant) -> bool {
        if !matches!(error.kind(), ErrorKind::Authorization | ErrorKind::Authentication) {
            return false;
        }
        let ongoing = self.span.filter(|(_, last)| now < *last + QUIET);
        let first = ongoing.map_or(now, |(first, _)| first);
        self.span = Some((first, now));
        let has_worked = self.has_had_records || first >= self.started + QUIET;
        has_worked && now < first + self.patience
    }
}
