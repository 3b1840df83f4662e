//! A handle runs, closes and ends.

use std::time::Duration;

use tokio::time::Instant;

use super::due::Due;
use crate::config::CommonSettings;
use crate::error::{Error, ErrorKind, Result};
use crate::util::LogScope;

pub(crate) struct Lifecycle {
    /// Such as "the producer".
    name: &'static str,
    scope: LogScope,
    close_timeout: Duration,
    stall_timeout: Duration,
    phase: Phase,
    stopped_at: Option<Instant>,
    deadline: Option<Instant>,
    fatal: Option<Error>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    /// It takes no more work, and finishes what it has.
    Closing,
    Ended,
}

impl Lifecycle {
    pub(crate) fn new(name: &'static str, settings: &CommonSettings, group: Option<&str>) -> Self {
        Self {
            name,
            scope: LogScope::new(&settings.client_id, group),
            close_timeout: *settings.close_timeout,
            stall_timeout: *settings.stall_timeout,
            phase: Phase::Running,
            stopped_at: None,
            deadline: None,
            fatal: None,
        }
    }

    pub(super) fn scope(&self) -> &LogScope {
        &self.scope
    }

    /// What tells it from its client's other handles.
    pub(super) fn description(&self) -> String {
        match self.scope.group() {
            Some(group) => format!("{} of group {}", self.name, group.escape_debug()),
            None => self.name.into(),
        }
    }

    pub(super) fn stall_timeout(&self) -> Duration {
        self.stall_timeout
    }

    pub(super) fn stopped_at(&self) -> Option<Instant> {
        self.stopped_at
    }

    #[inline]
    pub(crate) fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.phase == Phase::Closing
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.phase == Phase::Ended
    }

    /// The error that stopped it, unless the application did.
    pub(crate) fn fatal(&self) -> Option<&Error> {
        self.fatal.as_ref()
    }

    #[inline]
    pub(crate) fn check_running(&self) -> Result<()> {
        if self.is_running() { Ok(()) } else { Err(self.refusal()) }
    }

    /// What a call gets once it has stopped running.
    #[cold]
    pub(crate) fn refusal(&self) -> Error {
        let closed = || Error::new(ErrorKind::Closed, format_args!("{} is closed", self.name));
        self.fatal.clone().unwrap_or_else(closed)
    }

    /// Begins to close, with no limit on how long that takes. Only the first cause counts.
    pub(crate) fn stop(&mut self, fatal: Option<Error>) {
        if self.is_running() {
            (self.phase, self.fatal) = (Phase::Closing, fatal);
            self.stopped_at = Some(Instant::now());
        }
    }

    /// Like [`stop`](Self::stop), and starts `close.timeout.ms` unless that is running.
    pub(crate) fn close(&mut self, fatal: Option<Error>, now: Instant) {
        self.stop(fatal);
        self.deadline.get_or_insert(now + self.close_timeout);
    }

    pub(crate) fn end(&mut self) {
        self.phase = Phase::Ended;
    }

    /// When the driver must step in.
    pub(super) fn due(&self) -> Due {
        if self.has_ended() { Due::Now } else { self.deadline.into() }
    }

    pub(super) fn timeout(&self) -> Error {
        let message = format!("close.timeout.ms ({:?}) passed", self.close_timeout);
        Error::timeout(message, None)
    }
}
