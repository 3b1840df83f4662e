//! A limit on the records that handlers are given in a second.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use crate::util::lock;

/// Time that went unused is made up for up to this, since timers are coarser than a high rate.
const BURST: Duration = Duration::from_millis(10);

pub(super) struct RateLimit {
    per_record: Duration,
    free_at: Mutex<Instant>,
}

impl RateLimit {
    pub(super) fn new(per_second: u32) -> Self {
        let per_record = Duration::from_secs(1) / per_second;
        Self { per_record, free_at: Mutex::new(Instant::now()) }
    }

    pub(super) fn free_at(&self) -> Instant {
        *lock(&self.free_at)
    }

    /// Returns when the turn of these records begins.
    pub(super) fn reserve(&self, records: usize, now: Instant) -> Instant {
        let mut free_at = lock(&self.free_at);
        let turn = (*free_at).max(now.checked_sub(BURST).unwrap_or(now));
        *free_at = turn + self.per_record * records.try_into().unwrap_or(u32::MAX);
        turn
    }
}
