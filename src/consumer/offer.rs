//! The way of nearly every record of a stream, which takes no lock and yet holds no record back.
//!
//! The state offers the next records of a run, and the stream claims them one at a time. Whoever next
//! takes the consumer's lock first [withdraws](Offer::withdraw) the offer, and books what was claimed
//! as handed out. So the state is exact whenever it is looked at, and no record is claimed after a
//! change.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::assignment::Assignment;
use super::fetch_buffer::Portion;
use super::partition::Partition;
use super::progress::Completion;
use super::records::{OwnedRecord, Records};
use crate::metrics::ConsumerMetrics;
use crate::util::unix_millis;

/// Enough for an offer's own cost not to matter.
const MOST_RECORDS: usize = 128;
/// A count of claims that is beyond any offer, and leaves room to count on.
const WITHDRAWN: usize = usize::MAX / 2;

const NANOSECOND: Duration = Duration::from_nanos(1);
const MILLISECOND: Duration = Duration::from_millis(1);

/// The state's side.
pub(super) struct Offer {
    completion: Arc<Completion>,
    claims: Arc<AtomicUsize>,
    len: usize,
    made_at: Instant,
}

/// The stream's side.
pub(super) struct Offered {
    records: Records,
    claims: Arc<AtomicUsize>,
    /// The time of day when it was made, which takes a third as long to read as the runtime's clock.
    /// `None` if the process was held up just then, or if that clock is paused, and so can leap.
    millisecond: Option<i64>,
}

impl Offer {
    /// Also returns the first record, which is claimed already.
    pub(super) fn new(partition: &Partition, now: Instant) -> Option<(Self, Offered, OwnedRecord)> {
        let Portion { run, entries, end } = partition.buffer()?.mid_run(MOST_RECORDS)?;
        let (len, assignment) = (entries.len(), partition.assignment().clone());
        let completion = partition.progress.completion_of_single_records(assignment, len, end);
        let records = Records::new(run, entries, completion.clone(), end);
        let (first, claims) = (records.single(0), Arc::new(AtomicUsize::new(1)));
        let offer = Self { completion, claims: claims.clone(), len, made_at: now };
        let is_clock_running = |_: &i64| (NANOSECOND..MILLISECOND).contains(&now.elapsed());
        let millisecond = Some(unix_millis()).filter(is_clock_running);
        Some((offer, Offered { records, claims, millisecond }, first))
    }

    /// Nothing may have changed since it was made. `call` is the number of the call that made it.
    pub(super) fn withdraw(
        self,
        assignment: &mut Assignment,
        metrics: &mut ConsumerMetrics,
        call: u64,
    ) {
        let claimed = self.claims.swap(WITHDRAWN, Relaxed).min(self.len);
        let name = &self.completion.assignment.partition;
        let partition = assignment.in_mid_run(name).expect("it is as the offer found it");
        let portion = partition.buffer_mut().and_then(|it| it.take_portion(claimed, None));
        let Portion { run, entries, end } = portion.expect("it is in mid run");
        partition.note_progress(self.made_at);
        metrics.records += claimed as u64;
        let offsets = run.entries()[entries].iter().map(|entry| entry.offset);
        partition.progress.track(self.completion, offsets, end, (call, self.made_at));
    }
}

impl Offered {
    /// Whether it is sure to be less than a millisecond old.
    #[inline]
    pub(super) fn is_fresh(&self) -> bool {
        self.millisecond == Some(unix_millis())
    }

    #[inline]
    pub(super) fn claim(&self) -> Option<OwnedRecord> {
        let index = self.claims.fetch_add(1, Relaxed);
        (index < self.records.len()).then(|| self.records.single(index))
    }
}
