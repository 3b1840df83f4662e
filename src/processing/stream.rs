//! A consumer as a `Stream`.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::Stream;
use futures::future::BoxFuture;

use crate::consumer::{Consumer, OwnedRecord};
use crate::error::Result;

impl Consumer {
    /// The records, one at a time. The stream holds none back, so once it is dropped you can
    /// commit, close or receive as if you had called [`recv`](Self::recv) for each.
    ///
    /// Its errors are those of `recv`, and it ends only after a fatal one.
    ///
    /// Under [`CommitMode::Auto`](crate::CommitMode::Auto) a record is done once it is dropped and
    /// the next is asked for. With a combinator that works on several at once, a record whose work
    /// failed would count as done: mark them, or use [`concurrently`](Self::concurrently).
    ///
    /// ```no_run
    /// # async fn example(mut consumer: klamm::Consumer) -> klamm::Result<()> {
    /// use futures::{StreamExt, TryStreamExt};
    ///
    /// let ten: Vec<_> = consumer.stream().take(10).try_collect().await?;
    /// consumer.commit().await?; // these ten
    /// # Ok(()) }
    /// ```
    pub fn stream(&mut self) -> RecordStream<'_> {
        RecordStream(Calls::Idle(Source::Borrowed(self)))
    }

    /// Like [`stream`](Self::stream), but it owns the consumer, which closes in the background
    /// when the stream is dropped.
    pub fn into_stream(self) -> RecordStream<'static> {
        RecordStream(Calls::Idle(Source::Owned(Box::new(self))))
    }
}

/// A consumer's records, one at a time. Made by [`Consumer::stream`] and
/// [`Consumer::into_stream`].
#[must_use = "a stream does nothing unless it is polled"]
pub struct RecordStream<'a>(Calls<'a>);

impl Stream for RecordStream<'_> {
    type Item = Result<OwnedRecord>;

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Calls::Idle(source) = &mut self.0
            && let Some(record) = source.consumer().try_recv_one()
        {
            return Poll::Ready(Some(Ok(record)));
        }
        self.0.poll_call(cx)
    }
}

impl fmt::Debug for RecordStream<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordStream").finish_non_exhaustive()
    }
}

/// Records that waited here would count as handed out. They could be committed unseen, and be
/// yielded after their partition had gone.
enum Calls<'a> {
    Idle(Source<'a>),
    Receiving(BoxFuture<'a, (Source<'a>, Result<OwnedRecord>)>),
    Ended,
}

enum Source<'a> {
    Borrowed(&'a mut Consumer),
    Owned(Box<Consumer>),
}

impl<'a> Source<'a> {
    #[inline]
    fn consumer(&mut self) -> &mut Consumer {
        match self {
            Self::Borrowed(consumer) => consumer,
            Self::Owned(consumer) => consumer,
        }
    }

    fn receive(mut self) -> BoxFuture<'a, (Self, Result<OwnedRecord>)> {
        Box::pin(async move {
            let record = self.consumer().recv_one().await;
            (self, record)
        })
    }
}

impl Calls<'_> {
    fn poll_call(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<OwnedRecord>>> {
        let mut call = match std::mem::replace(self, Self::Ended) {
            Self::Idle(source) => source.receive(),
            Self::Receiving(call) => call,
            Self::Ended => return Poll::Ready(None),
        };
        let Poll::Ready((source, record)) = call.as_mut().poll(cx) else {
            *self = Self::Receiving(call);
            return Poll::Pending;
        };
        if !record.as_ref().is_err_and(|error| error.is_fatal()) {
            *self = Self::Idle(source);
        }
        Poll::Ready(Some(record))
    }
}
