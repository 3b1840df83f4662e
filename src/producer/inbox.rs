//! Where the outcomes of reported records gather until they are read, in the order in which they
//! became known.
//!
//! A failed batch stays here in place of its records. It has left `buffer.memory` by then: if it had
//! not, a reader that redirects a record could wait for memory that only reading frees.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use tokio::sync::Notify;

use super::delivery::Receipt;
use super::queue::BatchId;
use crate::batch::Body;
use crate::engine::wake_after_unlock;
use crate::error::{Error, ErrorKind, Result};
use crate::types::TopicPartition;
use crate::util::lock;

/// With this many unread, sends wait. One response can bring tens of thousands.
const MOST_UNREAD: usize = 1 << 16;
/// They also wait while unread failures hold over this part of `buffer.memory`.
const FAILED_SHARE: usize = 8;

/// A reported record that has no outcome yet.
pub(super) struct Watcher {
    pub(super) inbox: Arc<Inbox>,
    /// What the reader finds its context by.
    pub(super) token: usize,
    /// Its place among the records of its outcome.
    pub(super) index: u32,
    pub(super) timestamp: i64,
}

/// A batch, of which some consecutive records or all have failed with one error.
pub(super) struct FailedBatch {
    pub(super) partition: TopicPartition,
    pub(super) body: Body,
    /// A batch in which the broker has blamed single records is here once for each error.
    pub(super) id: BatchId,
    /// The memory that it holds.
    pub(super) size: usize,
    pub(super) error: Error,
    /// As in [`Fate::Failed`](super::delivery::Fate).
    pub(super) unshown: Arc<AtomicU32>,
}

/// A watched record's outcome. For a failure, that has its place among the records of its outcome.
pub(super) struct Notice {
    pub(super) token: usize,
    pub(super) outcome: Result<Receipt, (Arc<FailedBatch>, u32)>,
}

impl Notice {
    fn failed_batch(&self) -> Option<&Arc<FailedBatch>> {
        self.outcome.as_ref().err().map(|(batch, _)| batch)
    }

    /// The memory that it holds, unless it shares that with `neighbour`.
    fn size_beside(&self, neighbour: Option<&Self>) -> usize {
        let theirs = neighbour.and_then(Self::failed_batch);
        let own = self.failed_batch().filter(|it| theirs.is_none_or(|other| it.id != other.id));
        own.map_or(0, |batch| batch.size)
    }
}

pub(super) struct Inbox {
    state: Mutex<State>,
    most_failed_bytes: usize,
    /// Whether it is neither full nor without a reader. It changes only under the lock.
    is_open: AtomicBool,
    opened: Notify,
}

#[derive(Default)]
struct State {
    unread: VecDeque<Notice>,
    failed_bytes: usize,
    reader: Option<Waker>,
    is_reader_gone: bool,
    are_senders_gone: bool,
}

impl Inbox {
    pub(super) fn new(buffer_memory: usize) -> Self {
        Self {
            state: Mutex::default(),
            most_failed_bytes: buffer_memory / FAILED_SHARE,
            is_open: AtomicBool::new(true),
            opened: Notify::new(),
        }
    }

    /// It is never refused, since its record was let in.
    pub(super) fn post(&self, notice: Notice) {
        let state = &mut *lock(&self.state);
        if state.is_reader_gone {
            return;
        }
        state.failed_bytes += notice.size_beside(state.unread.back());
        state.unread.push_back(notice);
        if self.is_full(state) {
            self.is_open.store(false, Relaxed);
        }
        state.reader.take().into_iter().for_each(wake_after_unlock);
    }

    /// The next notice. Without one, it is `None` if `is_complete` says that no record is left and
    /// no sender is either.
    pub(super) fn poll_next(
        &self,
        cx: &mut Context<'_>,
        is_complete: impl FnOnce() -> bool,
    ) -> Poll<Option<Notice>> {
        let mut state = lock(&self.state);
        let Some(notice) = state.unread.pop_front() else {
            if state.are_senders_gone && is_complete() {
                return Poll::Ready(None);
            }
            state.reader = Some(cx.waker().clone());
            state.unread.shrink_to(MOST_UNREAD);
            return Poll::Pending;
        };
        state.failed_bytes -= notice.size_beside(state.unread.front());
        if !self.is_open.load(Relaxed) && !self.is_full(&state) {
            self.is_open.store(true, Relaxed);
            drop(state);
            self.opened.notify_waiters();
        }
        Poll::Ready(Some(notice))
    }

    fn is_full(&self, state: &State) -> bool {
        state.unread.len() >= MOST_UNREAD || state.failed_bytes > self.most_failed_bytes
    }

    /// Fails with [`ErrorKind::BufferFull`] while the reader is behind, and for good once it is gone.
    #[inline]
    pub(super) fn check_room(&self) -> Result<()> {
        if self.is_open.load(Relaxed) { Ok(()) } else { Err(self.refusal()) }
    }

    #[cold]
    fn refusal(&self) -> Error {
        let state = lock(&self.state);
        if state.is_reader_gone {
            return Error::new(ErrorKind::Closed, "the stream of reports has been dropped");
        }
        let (count, bytes) = (state.unread.len(), state.failed_bytes);
        let message = format!("{count} reports are unread, with {bytes} bytes of failed records");
        Error::new(ErrorKind::BufferFull, message)
    }

    /// Waits while the reader is behind.
    pub(super) async fn room(&self) -> Result<()> {
        loop {
            let opened = self.opened.notified();
            match self.check_room() {
                Err(error) if error.kind() == ErrorKind::BufferFull => opened.await,
                result => return result,
            }
        }
    }

    pub(super) fn end_sending(&self) {
        let mut state = lock(&self.state);
        state.are_senders_gone = true;
        let reader = state.reader.take();
        drop(state);
        reader.into_iter().for_each(Waker::wake);
    }

    pub(super) fn end_reading(&self) {
        let mut state = lock(&self.state);
        *state = State { is_reader_gone: true, ..State::default() };
        self.is_open.store(false, Relaxed);
        drop(state);
        self.opened.notify_waiters();
    }
}
