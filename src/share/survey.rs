//! What the application of a share consumer has yet to do, for the watchdog.

use std::time::Duration;

use tokio::time::Instant;

use crate::engine::{Excuse, Survey, Waiting};
use crate::health::{Cause, Reason, Work};
use crate::metrics::ShareConsumerMetrics;

/// A job may take `longest_job` after the application was `last_active`.
pub(super) fn processing(
    metrics: &ShareConsumerMetrics,
    waiting_records: usize,
    (last_active, longest_job): (Instant, Duration),
    survey: &mut Survey<'_>,
) {
    let held = metrics.held_records;
    if held + waiting_records == 0 {
        return;
    }
    let settled = metrics.records - held as u64;
    let waiting = Waiting::new(Work::Processing, Some(settled as i64));
    survey.note(waiting.excused(Excuse::Until(last_active + longest_job)), || match held {
        0 => Reason::new(
            Cause::NotReceiving,
            format_args!("the application does not ask for the {waiting_records} that wait"),
        ),
        _ => Reason::new(
            Cause::UnfinishedRecord,
            format_args!(
                "the application holds {held}; share.lock.renewal.max.ms is {longest_job:?}"
            ),
        ),
    });
}
