//! The stream of one partition.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::Stream;
use futures::future::BoxFuture;
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::coop;

use super::queue::Queue;
use crate::consumer::{OwnedRecord, RecordsIntoIter, RightOfWay};
use crate::types::TopicPartition;
use crate::util::lock;

/// What the handles tell the driver. No more than a few wait for each stream.
pub(super) enum Note {
    Room(Arc<Queue>),
    Dropped(Arc<Queue>),
    DrainTimeout(Duration),
    Close,
}

/// The records of one partition, for as long as it is assigned. It can move to a task of its own,
/// and reading it slowly holds back no other partition.
///
/// It ends when the partition is revoked or lost. **Drop it once you have finished and marked its
/// records**: a revoked partition is then committed and goes to its next owner. If a partition
/// comes back, its new stream appears only after that too.
///
/// If it is dropped before its end, the partition is not read until it is assigned anew.
#[must_use = "a partition whose stream is dropped is not read"]
pub struct PartitionStream {
    queue: Arc<Queue>,
    current: Option<RecordsIntoIter>,
    notes: UnboundedSender<Note>,
    /// Without a group the application need not, and the watchdog goes by the marks.
    marks_records: bool,
    /// In a mutex only so that the stream is `Sync` and unwind safe.
    yielding: Option<Mutex<Yielding>>,
}

struct Yielding {
    right_of_way: Arc<RightOfWay>,
    wait: Option<BoxFuture<'static, ()>>,
}

impl Yielding {
    fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while let Some(mut wait) = self.wait.take().or_else(|| self.right_of_way.give()) {
            if wait.as_mut().poll(cx).is_pending() {
                self.wait = Some(wait);
                return Poll::Pending;
            }
        }
        Poll::Ready(())
    }
}

impl PartitionStream {
    pub(super) fn new(
        queue: Arc<Queue>,
        notes: UnboundedSender<Note>,
        right_of_way: Option<Arc<RightOfWay>>,
        marks_records: bool,
    ) -> Self {
        let yielding =
            right_of_way.map(|right_of_way| Mutex::new(Yielding { right_of_way, wait: None }));
        Self { queue, current: None, notes, marks_records, yielding }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.queue.has_ended()
    }

    /// The partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.queue.partition
    }

    /// Waits for the next record. `None` once the partition is revoked or lost, or the consumer is
    /// closing. Errors come from [`PartitionStreams`](super::PartitionStreams).
    ///
    /// # Cancellation
    ///
    /// Dropping the future loses nothing.
    pub async fn recv(&mut self) -> Option<OwnedRecord> {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx)).await
    }
}

impl Stream for PartitionStream {
    type Item = OwnedRecord;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<OwnedRecord>> {
        let turn = ready!(coop::poll_proceed(cx));
        if let Some(yielding) = &self.yielding {
            ready!(lock(yielding).poll_turn(cx));
        }
        while !self.queue.has_ended() {
            if let Some(record) = self.current.as_mut().and_then(Iterator::next) {
                turn.made_progress();
                if self.marks_records {
                    record.mark_done();
                }
                return Poll::Ready(Some(record));
            }
            self.current = None;
            let on_room = || _ = self.notes.send(Note::Room(self.queue.clone()));
            self.current = ready!(self.queue.poll_take(cx, on_room)).map(IntoIterator::into_iter);
        }
        self.current = None;
        Poll::Ready(None)
    }
}

impl Drop for PartitionStream {
    fn drop(&mut self) {
        _ = self.notes.send(Note::Dropped(self.queue.clone()));
    }
}

impl fmt::Debug for PartitionStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PartitionStream").field(self.topic_partition()).finish()
    }
}
