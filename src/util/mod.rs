//! Tools that know nothing of Kafka.

mod backoff;
mod clock;
mod file;
mod latest;
mod log;
mod pool;
mod secret;
mod stopwatch;
mod storage;
#[cfg(feature = "_bench")]
pub(crate) mod tally;
mod task;

use std::hash::{BuildHasher, RandomState};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub(crate) use backoff::Backoff;
pub(crate) use clock::unix_millis;
pub(crate) use file::read_file;
pub(crate) use latest::{Follower, Latest};
pub(crate) use log::{LogScope, emit};
pub(crate) use pool::{Buffer, Pool};
pub(crate) use secret::Secret;
pub(crate) use stopwatch::Stopwatch;
pub(crate) use task::{AbortOnDrop, OnDrop, sleep_until};

pub(crate) const KIB: usize = 1 << 10;
pub(crate) const MIB: usize = 1 << 20;

/// Locks in spite of an earlier panic. The guard of the task that panicked must still get in, to
/// fail every waiter, and `Drop` must not panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How many threads can run at once.
pub(crate) fn cores() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// Bits that no other process has. Not from `fastrand`, which an application may have seeded.
pub(crate) fn unique_id() -> u128 {
    let [high, low] = [0, 1].map(|half| u128::from(RandomState::new().hash_one(half)));
    high << 64 | low
}

/// A duration as the protocol counts it.
pub(crate) fn millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}

/// A duration from the protocol, where a negative one means none.
pub(crate) fn from_millis(millis: i32) -> Duration {
    Duration::from_millis(millis.try_into().unwrap_or(0))
}

/// Settings for a property test that tries the same inputs on every run.
#[cfg(test)]
pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
