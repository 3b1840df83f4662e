//! Copies of the records that klamm has queued, until each has its outcome.
//!
//! A partition's records end in order, so only the oldest of each is watched. Their bytes lie end to end,
//! since an allocation that one thread makes and another frees costs more than sending a record.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::FutureExt;
use klamm::{Delivery, Receipt};

use super::outbox::Parts;
use crate::message::{Lengths, Page, Sent};

pub(super) struct Entry<D> {
    pub(super) delivery: Delivery,
    pub(super) opaque: D,
    pub(super) partition: Option<i32>,
    pub(super) timestamp: Option<i64>,
    lengths: Lengths,
}

struct Lane<D> {
    entries: VecDeque<Entry<D>>,
    /// Each entry's key, and then its payload.
    bytes: VecDeque<u8>,
}

impl<D> Default for Lane<D> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), bytes: VecDeque::new() }
    }
}

impl<D> Lane<D> {
    fn take_bytes(&mut self, count: usize) -> Vec<u8> {
        let (front, back) = self.bytes.as_slices();
        let taken =
            [&front[..count.min(front.len())], &back[..count.saturating_sub(front.len())]].concat();
        self.bytes.drain(..count);
        taken
    }
}

struct Topic<D> {
    /// Records that have no partition yet, and all that came after them.
    unrouted: Lane<D>,
    /// `None` is for those that failed without one.
    partitions: BTreeMap<Option<i32>, Lane<D>>,
}

impl<D> Topic<D> {
    fn route(&mut self, task: &mut Context<'_>) {
        while let Some(oldest) = self.unrouted.entries.front_mut()
            && (oldest.delivery.poll_unpin(task).is_ready()
                || oldest.delivery.partition().is_some())
            && let Some(entry) = self.unrouted.entries.pop_front()
        {
            let lane = self.partitions.entry(entry.delivery.partition()).or_default();
            lane.bytes.extend(self.unrouted.bytes.drain(..entry.lengths.total()));
            lane.entries.push_back(entry);
        }
        if self.unrouted.entries.is_empty() {
            self.unrouted = Lane::default();
        }
    }
}

pub(super) struct Lanes<D>(BTreeMap<String, Topic<D>>);

impl<D> Lanes<D> {
    /// How many records of one partition are collected at a time, while sends wait.
    const TURN: usize = 512;

    pub(super) fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// `task` is woken when there is something to [collect](Self::collect).
    #[inline]
    pub(super) fn push(
        &mut self,
        parts: &Parts<'_>,
        mut delivery: Delivery,
        opaque: D,
        task: &mut Context<'_>,
    ) {
        let topic = match self.0.get_mut(parts.topic) {
            Some(topic) => topic,
            None => self
                .0
                .entry(parts.topic.into())
                .or_insert(Topic { unrouted: Lane::default(), partitions: BTreeMap::new() }),
        };
        let partition = delivery.partition().filter(|_| topic.unrouted.entries.is_empty());
        let lane = if partition.is_some() {
            topic.partitions.entry(partition).or_default()
        } else {
            &mut topic.unrouted
        };
        if lane.entries.is_empty()
            && (delivery.poll_unpin(task).is_ready() || delivery.partition() != partition)
        {
            task.waker().wake_by_ref();
        }
        lane.bytes.extend(parts.key.unwrap_or_default());
        lane.bytes.extend(parts.payload.unwrap_or_default());
        let lengths = Lengths::of(parts.key, parts.payload, parts.headers.cloned());
        lane.entries.push_back(Entry {
            delivery,
            opaque,
            partition: parts.partition,
            timestamp: parts.timestamp,
            lengths,
        });
    }

    /// Gives `each` some of the records that have ended. `task` is woken when there are more.
    pub(super) fn collect(
        &mut self,
        task: &mut Context<'_>,
        mut each: impl FnMut(Sent, Entry<D>, klamm::Result<Receipt>),
    ) {
        self.0.retain(|name, topic| {
            topic.route(task);
            topic.partitions.retain(|_, lane| {
                let ended = lane.entries.iter_mut().take(Self::TURN).map_while(|it| {
                    match it.delivery.poll_unpin(task) {
                        Poll::Ready(result) => Some((it.lengths.total(), result)),
                        Poll::Pending => None,
                    }
                });
                let ended = Vec::from_iter(ended);
                if ended.is_empty() {
                    return true;
                } else if ended.len() == Self::TURN {
                    task.waker().wake_by_ref();
                }
                let bytes = lane.take_bytes(ended.iter().map(|it| it.0).sum());
                let (page, mut start) = (Arc::new(Page { topic: name.clone(), bytes }), 0);
                for (mut entry, (size, result)) in lane.entries.drain(..ended.len()).zip(ended) {
                    each(
                        Sent::within(page.clone(), start, std::mem::take(&mut entry.lengths)),
                        entry,
                        result,
                    );
                    start += size;
                }
                !lane.entries.is_empty()
            });
            !topic.partitions.is_empty() || !topic.unrouted.entries.is_empty()
        });
    }
}
