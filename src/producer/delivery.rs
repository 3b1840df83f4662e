//! How a record's fate gets back to whoever sent it.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use smallvec::SmallVec;

use super::inbox::{Inbox, Watcher};
use crate::engine::wake_after_unlock;
use crate::error::{Error, Result};
use crate::types::TopicPartition;
use crate::util::lock;

/// Where the broker put some consecutive records.
#[derive(Clone, Copy)]
pub(super) struct Written {
    /// Of the first of them. Not known with `acks=0`, or for an old duplicate.
    pub(super) offset: Option<i64>,
    pub(super) append_time: Option<i64>,
}

/// What became of some consecutive records of a batch.
pub(super) enum Fate {
    Written(Written),
    Failed {
        error: Error,
        /// How many of them no [`Delivery`] or report has shown.
        unshown: Arc<AtomicU32>,
    },
    /// A record that was queued without a partition is now at this place in a batch.
    Routed(Arc<Outcome>, u32),
}

/// The fates of one batch's records, which all its deliveries share. There are several if the
/// batch was split, or if the broker blamed single records.
pub(super) struct Outcome {
    partition: TopicPartition,
    state: Mutex<OutcomeState>,
}

#[derive(Default)]
struct OutcomeState {
    fates: SmallVec<[(Range<u32>, Fate); 1]>,
    /// A delivery keeps its place here for as long as it lives.
    wakers: SmallVec<[Option<Waker>; 1]>,
    /// By index.
    #[expect(clippy::box_collection, reason = "a batch without reports pays one word, not three")]
    watchers: Option<Box<VecDeque<Watcher>>>,
}

impl Outcome {
    pub(super) fn new(partition: TopicPartition) -> Arc<Self> {
        Arc::new(Self { partition, state: Mutex::default() })
    }

    pub(super) fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// Settles `records` and wakes their deliveries. Returns those of them that must be reported.
    pub(super) fn resolve(&self, records: Range<u32>, fate: Fate) -> VecDeque<Watcher> {
        let mut state = lock(&self.state);
        state.wakers.iter_mut().filter_map(Option::take).for_each(wake_after_unlock);
        state.fates.push((records.clone(), fate));
        let Some(watchers) = &mut state.watchers else { return VecDeque::new() };
        // A broker can blame each of many thousand records, which are then settled one by one.
        let [start, end] =
            [records.start, records.end].map(|at| watchers.partition_point(|it| it.index < at));
        match end - start == watchers.len() {
            true => std::mem::take(watchers),
            false => watchers.drain(start..end).collect(),
        }
    }

    /// For the outcome of an unrouted record, which is from now on that of `delivery`.
    pub(super) fn forward(&self, delivery: &Delivery) {
        for watcher in self.resolve(0..1, Fate::Routed(delivery.outcome.clone(), delivery.index)) {
            delivery.report_to(watcher.inbox, watcher.token);
        }
    }

    /// That of the record which is `place` records after the first that were `written` together.
    pub(super) fn receipt(&self, written: Written, place: u32, timestamp: i64) -> Receipt {
        Receipt {
            partition: self.partition.partition(),
            offset: written.offset.map(|first| first.saturating_add(place.into())),
            timestamp: written.append_time.unwrap_or(timestamp),
        }
    }
}

/// The outcome of one record that is in the producer's queue. Await it, or [`detach`](Self::detach)
/// it.
///
/// The record is sent, in order, whether or not this is polled or dropped.
///
/// # Errors
///
/// An error means that the record was not written, unless [`Error::is_outcome_unknown`] says that
/// it may have been. One comes within `delivery.timeout.ms`.
#[must_use = "await the delivery, or detach it and learn of failures from flush or close"]
pub struct Delivery {
    outcome: Arc<Outcome>,
    timestamp: i64,
    index: u32,
    waker_place: Option<u32>,
    has_shown_failure: bool,
}

impl Delivery {
    #[inline]
    pub(super) fn new(outcome: Arc<Outcome>, index: u32, timestamp: i64) -> Self {
        Self { outcome, timestamp, index, waker_place: None, has_shown_failure: false }
    }

    /// Has its outcome posted to `inbox`. The accumulator must have been locked since the record was
    /// appended, so that there is no outcome yet.
    pub(super) fn report_to(&self, inbox: Arc<Inbox>, token: usize) {
        let watcher = Watcher { inbox, token, index: self.index, timestamp: self.timestamp };
        lock(&self.outcome.state).watchers.get_or_insert_default().push_back(watcher);
    }

    /// The partition that its record is queued for. If that was not known when it was sent, it shows
    /// only after a poll.
    #[inline]
    pub fn partition(&self) -> Option<i32> {
        Some(self.outcome.partition.partition()).filter(|it| *it >= 0)
    }

    /// Gives up this record's receipt. If it fails, the next [`flush`](super::Producer::flush) or
    /// [`close`](super::Producer::close) says so.
    #[inline]
    pub fn detach(self) {}
}

impl Future for Delivery {
    type Output = Result<Receipt>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Receipt>> {
        let this = self.get_mut();
        let mut state = lock(&this.outcome.state);
        match state.fates.iter().find(|(records, _)| records.contains(&this.index)) {
            Some((records, Fate::Written(written))) => {
                let place = this.index - records.start;
                Poll::Ready(Ok(this.outcome.receipt(*written, place, this.timestamp)))
            }
            Some((_, Fate::Routed(outcome, index))) => {
                let routed = Self::new(outcome.clone(), *index, this.timestamp);
                drop(state);
                *this = routed;
                Pin::new(this).poll(cx)
            }
            Some((_, Fate::Failed { error, unshown })) => {
                if !std::mem::replace(&mut this.has_shown_failure, true) {
                    unshown.fetch_sub(1, Relaxed);
                }
                Poll::Ready(Err(error.clone()))
            }
            None => {
                let place = *this.waker_place.get_or_insert_with(|| {
                    state.wakers.push(None);
                    state.wakers.len() as u32 - 1
                });
                match &mut state.wakers[place as usize] {
                    Some(waker) => waker.clone_from(cx.waker()),
                    empty => *empty = Some(cx.waker().clone()),
                }
                Poll::Pending
            }
        }
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("partition", &self.outcome.partition)
            .finish_non_exhaustive()
    }
}

/// Where a record was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    partition: i32,
    offset: Option<i64>,
    timestamp: i64,
}

impl Receipt {
    /// The record's partition.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// The record's offset. It is `None` with `acks=0`, and in the rare case that the broker
    /// recognised a retry but no longer knew where the first attempt went.
    pub fn offset(&self) -> Option<i64> {
        self.offset
    }

    /// The record's timestamp in milliseconds since the Unix epoch: the broker's, if the topic
    /// uses `LogAppendTime`.
    pub fn timestamp(&self) -> i64 {
        self.timestamp
    }
}
