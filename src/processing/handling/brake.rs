//! Slowing a whole pool while most of its calls fail for a passing reason.
//!
//! Only retries wait here. A record that waits keeps its place in the pool, so no more new ones are
//! tried than there are places, and a few stuck keys cannot hold up the rest.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use crate::util::lock;

pub(super) struct Brake {
    first: Duration,
    longest: Duration,
    /// A bit for each of the last calls, which is set for a transient failure.
    outcomes: AtomicU16,
    pace: Mutex<Pace>,
    /// First come, first served.
    queue: tokio::sync::Mutex<()>,
    eased: Notify,
}

struct Pace {
    /// The time between two retries.
    spacing: Duration,
    last_turn: Instant,
    /// Calls that were under way together raise the spacing only once.
    is_raised: bool,
}

impl Brake {
    pub(super) fn new(first: Duration, longest: Duration) -> Self {
        let pace = Pace { spacing: Duration::ZERO, last_turn: Instant::now(), is_raised: false };
        let (outcomes, queue, eased) = Default::default();
        Self { first, longest: longest.max(first), outcomes, pace: Mutex::new(pace), queue, eased }
    }

    #[inline]
    pub(super) fn note(&self, is_transient: bool) {
        if is_transient || self.outcomes.load(Relaxed) != 0 {
            self.adjust(is_transient);
        }
    }

    fn adjust(&self, is_transient: bool) {
        let mut pace = lock(&self.pace);
        let outcomes = self.outcomes.load(Relaxed) << 1 | u16::from(is_transient);
        self.outcomes.store(outcomes, Relaxed);
        let before = pace.spacing;
        if outcomes.count_ones() <= u16::BITS / 2 {
            pace.spacing = Duration::ZERO;
        } else if !is_transient {
            pace.spacing = self.first.min(before / 2);
        } else if !std::mem::replace(&mut pace.is_raised, true) {
            pace.spacing = (before * 2).clamp(self.first, self.longest);
        }
        if pace.spacing < before {
            self.eased.notify_one();
        }
    }

    pub(super) async fn turn(&self) {
        let _first_in_line = self.queue.lock().await;
        while let Some(due) = self.take_turn(Instant::now()) {
            tokio::select! {
                biased;
                () = self.eased.notified() => {}
                () = sleep_until(due) => {}
            }
        }
    }

    /// Returns when to ask again, unless the turn has come.
    fn take_turn(&self, now: Instant) -> Option<Instant> {
        let mut pace = lock(&self.pace);
        let due = pace.last_turn + pace.spacing;
        if now < due {
            return Some(due);
        }
        (pace.last_turn, pace.is_raised) = (now, false);
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn waits(brake: &Brake, outcomes: &[bool]) -> Vec<u128> {
        let mut waits = Vec::new();
        for is_transient in outcomes {
            let began = Instant::now();
            brake.turn().await;
            waits.push(began.elapsed().as_millis());
            brake.note(*is_transient);
        }
        waits
    }

    #[tokio::test(start_paused = true)]
    async fn it_doubles_while_most_calls_fail_and_lets_go_after_a_few_that_work() {
        let brake = Brake::new(Duration::from_millis(64), Duration::from_millis(500));
        assert_eq!(waits(&brake, &[true, false].repeat(20)).await, [0; 40]);
        (0..100).for_each(|_| brake.note(true));
        assert_eq!(waits(&brake, &[true; 5]).await, [64, 128, 256, 500, 500]);
        assert_eq!(waits(&brake, &[false; 9]).await, [500, 64, 32, 16, 8, 4, 2, 1, 0]);
    }
}
