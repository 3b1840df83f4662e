//! The application's calls to receive, its turns between them, and `max.poll.interval.ms`.

use std::time::Duration;

use tokio::time::Instant;

use super::turn::TurnSize;
use crate::config::ConsumerSettings;
use crate::util::Stopwatch;

/// Whether there are records to hand out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Supply {
    Ready,
    Empty,
    /// The application has paused every partition.
    Paused,
}

/// Where the application's latest call to receive stands.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Call {
    Ended,
    AwaitsRecords,
    AwaitsOtherEvents,
    /// Records have been ready since `seen_at`. A future that is kept but no longer polled, as a
    /// stream's is while another arm of a `select!` hangs, stays here.
    Answerable,
}

pub(super) struct PollTimer {
    limit: Duration,
    calls: u64,
    call: Call,
    /// When the application was last known to be there. It only moves forward, so the end of a call
    /// brings no deadline nearer.
    seen_at: Instant,
    /// It stayed away for too long. The consumer is out of its group until it comes back.
    is_absent: bool,
    /// `None` without a `group.id`. With one, a turn's size is also how much a crash repeats.
    turn_size: Option<TurnSize>,
    /// How many records the last call returned.
    records_in_hand: usize,
    handling: Stopwatch,
}

impl PollTimer {
    pub(super) fn new(settings: &ConsumerSettings, now: Instant) -> Self {
        let limit = *settings.max_poll_interval;
        Self {
            limit,
            calls: 0,
            call: Call::Ended,
            seen_at: now,
            is_absent: false,
            turn_size: settings.group_id.non_empty().map(|_| TurnSize::new(settings, limit)),
            records_in_hand: 0,
            handling: Stopwatch::default(),
        }
    }

    pub(super) fn limit(&self) -> Duration {
        self.limit
    }

    /// Counts the calls to receive.
    pub(super) fn calls(&self) -> u64 {
        self.calls
    }

    pub(super) fn is_absent(&self) -> bool {
        self.is_absent
    }

    /// Whether the application is between calls, or before its first.
    pub(super) fn is_in_turn(&self) -> bool {
        self.call == Call::Ended
    }

    /// The time since the application was last known to be there.
    pub(super) fn away_for(&self, now: Instant) -> Duration {
        now - self.seen_at
    }

    /// How many records a call may return.
    pub(super) fn turn_size(&self) -> usize {
        self.turn_size.as_ref().map_or(usize::MAX, TurnSize::records)
    }

    /// For how long in all the application has been between calls.
    pub(super) fn handling(&self, now: Instant) -> Duration {
        self.handling.read(now)
    }

    /// When the application may next have stayed away for too long.
    pub(super) fn deadline(&self) -> Instant {
        self.seen_at + self.limit
    }

    /// That of the turn that is under way, if one is.
    pub(super) fn turn_deadline(&self) -> Option<Instant> {
        (self.call == Call::Ended && self.records_in_hand > 0).then(|| self.deadline())
    }

    /// Returns how long the turn took that this ends, unless it had no records.
    pub(super) fn begin_call(&mut self, now: Instant) -> Option<Duration> {
        let (records, elapsed) = (std::mem::take(&mut self.records_in_hand), now - self.seen_at);
        match &mut self.turn_size {
            Some(size) if records > 0 && self.is_absent => size.overran(records, elapsed),
            Some(size) => size.finished(records, elapsed),
            None => {}
        }
        self.calls += 1;
        (self.call, self.is_absent, self.seen_at) =
            (Call::AwaitsRecords, false, self.seen_at.max(now));
        self.handling.stop(now);
        (records > 0).then_some(elapsed)
    }

    /// Notes that the call is being polled.
    pub(super) fn continue_call(&mut self, wants_records: bool) {
        self.call = if wants_records { Call::AwaitsRecords } else { Call::AwaitsOtherEvents };
    }

    pub(super) fn hand_out(&mut self, records: usize) {
        self.records_in_hand = records;
    }

    pub(super) fn end_call(&mut self, now: Instant) {
        (self.call, self.seen_at) = (Call::Ended, self.seen_at.max(now));
        self.handling.start(now);
    }

    /// Returns whether the application has just been found absent. Time in which it waits, or has
    /// paused everything, does not count.
    pub(super) fn check(&mut self, supply: Supply, now: Instant) -> bool {
        let was_waiting = match (self.call, supply) {
            (Call::Ended, _) | (Call::Answerable, Supply::Ready) => false,
            (Call::AwaitsOtherEvents, _) => true,
            (Call::AwaitsRecords | Call::Answerable, _) => {
                self.call =
                    if supply == Supply::Ready { Call::Answerable } else { Call::AwaitsRecords };
                true
            }
        };
        if was_waiting || supply == Supply::Paused {
            self.seen_at = self.seen_at.max(now);
        }
        now >= self.deadline() && !std::mem::replace(&mut self.is_absent, true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_time_between_calls_and_without_a_pause_counts() {
        let start = Instant::now();
        let (mut timer, minute) = (PollTimer::new(&Default::default(), start), |it: u64| {
            start + Duration::from_secs(60 * it)
        });
        timer.begin_call(start);
        assert!(!timer.check(Supply::Empty, minute(10)));
        timer.end_call(minute(11));
        assert!(
            !timer.check(Supply::Paused, minute(20)) && !timer.check(Supply::Empty, minute(24))
        );
        assert!(timer.check(Supply::Empty, minute(25)) && !timer.check(Supply::Empty, minute(26)));
        timer.begin_call(minute(27));
        assert!(!timer.is_absent());
    }
}
