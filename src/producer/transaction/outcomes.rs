//! How a producer's transactions have ended.

use tokio::time::Instant;

use crate::engine::log;
use crate::error::Error;

/// So many aborts in a row are worth a warning, however quickly they come.
const TOO_MANY_ABORTS: u64 = 10;

#[derive(Default)]
pub(in crate::producer) struct Outcomes {
    pub(in crate::producer) commits: u64,
    pub(in crate::producer) aborts: u64,
    pub(in crate::producer) aborts_in_a_row: u64,
    last_abort: Option<(Error, Instant)>,
}

impl Outcomes {
    pub(super) fn committed(&mut self) {
        (self.commits, self.aborts_in_a_row, self.last_abort) = (self.commits + 1, 0, None);
    }

    pub(super) fn aborted(&mut self, cause: Error, now: Instant) {
        self.aborts += 1;
        self.aborts_in_a_row += 1;
        self.last_abort = Some((cause.clone(), now));
        if self.aborts_in_a_row == TOO_MANY_ABORTS {
            log!(warn, %cause, "{TOO_MANY_ABORTS} transactions in a row have been aborted");
        }
    }

    /// The cause and the time of the last abort, unless it is the only one since the last commit.
    pub(in crate::producer) fn repeated_abort(&self) -> Option<(Error, Instant)> {
        let (cause, at) = self.last_abort.clone().filter(|_| self.aborts_in_a_row > 1)?;
        Some((cause.context(format_args!("{} aborts in a row", self.aborts_in_a_row)), at))
    }
}
