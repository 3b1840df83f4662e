//! Whose records come next, if partitions do not simply take turns: those of a preferred topic, and of
//! those the earliest.
//!
//! A partition that has nothing fetched may be about to have records that come first. The others wait
//! for it, but never without a bound.

use std::time::Duration;

use tokio::time::Instant;

use super::assignment::Assignment;
use super::partition::Partition;
use crate::config::{IsolationLevel, Settings};
use crate::engine::Due;
use crate::util::KIB;

/// For how long other topics wait for a preferred one's next fetch.
const FETCH_PATIENCE: Duration = Duration::from_secs(1);

const SMALLEST_FETCH: usize = 64 * KIB;

pub(super) struct Precedence {
    preferred_topics: Vec<String>,
    /// Under timestamp order: how long to wait for a partition that is at its end.
    max_idle: Option<Duration>,
    /// The same for one that is known to have more, or may have.
    max_lagging: Duration,
    isolation: IsolationLevel,
    buffer_bytes: usize,
}

/// What is kept for a partition whose records may have to wait for other partitions'.
pub(super) struct Standing {
    /// The most that it fetches at a time.
    pub(super) share: usize,
    /// When it was assigned, moved or resumed, or a fetch last brought it something.
    pub(super) fetched_at: Instant,
    /// The same, except that markers and aborted records do not count.
    pub(super) fed_at: Instant,
}

impl Standing {
    pub(super) fn new(share: usize, now: Instant) -> Self {
        Self { share, fetched_at: now, fed_at: now }
    }
}

/// The partition to see to next.
pub(super) struct Turn {
    /// Its place among those that are ready.
    pub(super) place: usize,
    /// It hands out no record after one that is later than this.
    pub(super) last_timestamp: Option<i64>,
    pub(super) due: Due,
}

impl Turn {
    pub(super) fn at_once(place: usize) -> Self {
        Self { place, last_timestamp: None, due: Due::Now }
    }
}

impl Precedence {
    /// `None` if partitions take turns.
    pub(super) fn new(settings: &Settings) -> Option<Self> {
        let consumer = &settings.consumer;
        let max_idle = consumer.timestamp_order.then_some(*consumer.max_idle_wait);
        (max_idle.is_some() || !consumer.preferred_topics.is_empty()).then(|| Self {
            preferred_topics: consumer.preferred_topics.to_vec(),
            max_idle,
            max_lagging: (*settings.common.request_timeout).max(*consumer.max_idle_wait),
            isolation: *consumer.isolation_level,
            buffer_bytes: *consumer.fetch_buffer_bytes,
        })
    }

    pub(super) fn goes_by_timestamps(&self) -> bool {
        self.max_idle.is_some()
    }

    /// The most that each of so many partitions fetches at a time. What waits for its turn may be moved
    /// out of `fetch.buffer.bytes`, to make room for the partition that it waits for.
    pub(super) fn share(&self, partitions: usize) -> usize {
        SMALLEST_FETCH.max(self.buffer_bytes / 2 / partitions.max(1))
    }

    /// It looks at every partition.
    pub(super) fn next_turn(&self, assignment: &Assignment) -> Option<Turn> {
        let (mut first, mut second) = (None, None);
        for (place, name) in assignment.index().ready().enumerate() {
            let Some(timestamp) = assignment.get(name).and_then(|it| self.next_timestamp(it))
            else {
                return Some(Turn::at_once(place));
            };
            let key = (self.rank(name.topic()), timestamp, place);
            if first.is_none_or(|first| key < first) {
                second = first.replace(key);
            } else if second.is_none_or(|second| key < second) {
                second = Some(key);
            }
        }
        let (rank, timestamp, place) = first?;
        let empty = assignment.iter().filter(|it| it.takes_records() && !it.has_records());
        let waits = empty.map(|partition| self.wait_for(partition, rank));
        let rival = second.filter(|it| it.0 == rank).map_or(i64::MAX, |it| it.1);
        let last_timestamp = self.goes_by_timestamps().then_some(rival.max(timestamp));
        Some(Turn { place, last_timestamp, due: waits.fold(Due::Now, Due::max) })
    }

    /// `None` if it has ceased to be ready, or that is not known before it is decoded further.
    fn next_timestamp(&self, partition: &Partition) -> Option<i64> {
        let buffer =
            partition.buffer().filter(|it| partition.takes_records() && it.has_records())?;
        if self.goes_by_timestamps() { buffer.next_timestamp() } else { Some(0) }
    }

    fn rank(&self, topic: &str) -> usize {
        self.preferred_topics.iter().position(|it| it == topic).unwrap_or(usize::MAX)
    }

    /// Until when records of `rank` wait for a partition that has none fetched.
    fn wait_for(&self, empty: &Partition, rank: usize) -> Due {
        let may_have_more = empty.lag(self.isolation) != Some(0);
        let own_rank = self.rank(empty.name().topic());
        match self.max_idle {
            _ if own_rank < rank && may_have_more => Due::At(empty.active_at() + FETCH_PATIENCE),
            Some(_) if own_rank == rank && may_have_more => {
                Due::At(empty.active_at() + self.max_lagging)
            }
            Some(max_idle) if own_rank == rank => Due::At(empty.fed_at() + max_idle),
            _ => Due::Now,
        }
    }
}
