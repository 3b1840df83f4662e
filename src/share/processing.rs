//! Whether a share consumer's records get finished, for the watchdog. One that is released, or whose
//! acknowledgement fails, only comes again.

use std::time::Duration;

use tokio::time::Instant;

use crate::engine::{Excuse, Survey, Waiting};
use crate::error::Error;
use crate::health::{Cause, Reason, Work};

#[derive(Default)]
pub(super) struct Processing {
    /// Counts the records that a broker has confirmed as accepted or rejected.
    finished: i64,
    /// When the application last let go of a record, unless one has been finished since.
    settled_at: Option<Instant>,
    /// Why an acknowledgement last failed, likewise.
    failure: Option<Error>,
    /// Why a pool's handler last failed, unless a record has been let go of since.
    handler_failure: Option<Error>,
}

impl Processing {
    pub(super) fn settled(&mut self, now: Instant) {
        (self.settled_at, self.handler_failure) = (Some(now), None);
    }

    pub(super) fn handler_failed(&mut self, error: Error) {
        self.handler_failure = Some(error);
    }

    pub(super) fn failed(&mut self, cause: &Error) {
        self.failure = Some(cause.clone());
    }

    pub(super) fn finished(&mut self) {
        (self.finished, self.settled_at, self.failure) = (self.finished + 1, None, None);
    }

    /// A job may take `longest_job` after the application was `last_active`.
    pub(super) fn survey(
        &self,
        (held, waiting): (usize, usize),
        (last_active, longest_job): (Instant, Duration),
        survey: &mut Survey<'_>,
    ) {
        let is_in_vain = self.settled_at.is_some_and(|at| survey.is_recent(at));
        if held + waiting == 0 && !is_in_vain {
            return;
        }
        let work = Waiting::new(Work::Processing, Some(self.finished));
        if let Some(error) = &self.handler_failure {
            return survey.note(work, || Reason::error(Cause::UnfinishedRecord, error));
        }
        let excuse =
            if is_in_vain { Excuse::None } else { Excuse::Until(last_active + longest_job) };
        survey.note(work.excused(excuse), || match (is_in_vain, &self.failure, held) {
            (true, Some(error), _) => Reason::failing(error),
            (true, None, _) => {
                Reason::new(Cause::Rewound, "the application releases or drops every record")
            }
            (false, _, 0) => Reason::new(
                Cause::NotReceiving,
                format_args!("the application does not ask for the {waiting} that wait"),
            ),
            (false, _, _) => Reason::new(
                Cause::UnfinishedRecord,
                format_args!(
                    "the application holds {held}; share.lock.renewal.max.ms is {longest_job:?}"
                ),
            ),
        });
    }
}
