//! Time that is added up for this repository's benchmarks.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// For how long any engine's lock is held.
pub(crate) static LOCKED: Tally = Tally(AtomicU64::new(0));
/// Checking, decompressing and indexing, on any thread.
pub(crate) static DECODING: Tally = Tally(AtomicU64::new(0));

pub(crate) struct Tally(AtomicU64);

/// Counts until it is dropped.
pub(crate) struct Timing(&'static Tally, Instant);

impl Tally {
    pub(crate) fn time(&'static self) -> Timing {
        Timing(self, Instant::now())
    }

    /// What has been counted since the last call.
    pub(crate) fn take(&self) -> Duration {
        Duration::from_nanos(self.0.swap(0, Relaxed))
    }
}

impl Drop for Timing {
    fn drop(&mut self) {
        self.0.0.fetch_add(self.1.elapsed().as_nanos() as u64, Relaxed);
    }
}
