//! A producer as a `Sink`.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::future::BoxFuture;
use futures::{FutureExt, Sink};
use tokio::task::coop;

use crate::error::{Error, Result};
use crate::producer::{Delivery, Producer, RecordBuf};

/// The most records from the oldest one without an outcome on. `buffer.memory` does not bound
/// them, since those of other partitions can overtake it.
const MOST_DELIVERIES: usize = 1 << 16;

impl Producer {
    /// A `Sink` of records for this producer.
    pub fn sink(&self) -> ProducerSink {
        ProducerSink {
            producer: self.clone(),
            waiting: None,
            deliveries: VecDeque::new(),
            is_hurried: false,
            failures: VecDeque::new(),
        }
    }
}

/// A [`Sink`] that sends records in order. Made by [`Producer::sink`].
///
/// It is not ready while `buffer.memory` is full. Flushing or closing it waits until its own
/// records are written, and leaves the producer open. `SinkExt::send` flushes each time, so give it
/// many records with `feed`, `send_all` or `forward`.
///
/// Each record that fails is one error from a later call, which still takes its own record, and the
/// sink can go on. If it is dropped without a flush, its last record may not be sent.
///
/// ```no_run
/// # async fn example(producer: klamm::Producer) -> klamm::Result<()> {
/// use futures::{StreamExt, stream};
/// use klamm::RecordBuf;
///
/// let numbers = stream::iter(0..1000).map(|it| Ok(RecordBuf::new("numbers", it.to_string())));
/// numbers.forward(producer.sink()).await
/// # }
/// ```
#[must_use]
pub struct ProducerSink {
    producer: Producer,
    /// The send of a record for which there was no room or no metadata.
    waiting: Option<BoxFuture<'static, Result<Delivery>>>,
    deliveries: VecDeque<Delivery>,
    /// Whether all of them have been told not to linger.
    is_hurried: bool,
    /// Not reported by `poll_ready`, whose caller would drop the record that it is about to give.
    /// Each record that is given takes one away, so they stay as few as the deliveries.
    failures: VecDeque<Error>,
}

impl ProducerSink {
    fn track(&mut self, sent: Result<Delivery>) {
        match sent {
            Ok(delivery) => self.deliveries.push_back(delivery),
            Err(error) => self.failures.push_back(error),
        }
        self.is_hurried = false;
    }

    fn poll_waiting(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(send) = &mut self.waiting {
            let sent = ready!(send.poll_unpin(cx));
            self.waiting = None;
            self.track(sent);
        }
        Poll::Ready(())
    }

    fn poll_deliveries(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while let Some(oldest) = self.deliveries.front_mut() {
            let outcome = ready!(oldest.poll_unpin(cx));
            self.deliveries.pop_front();
            self.failures.extend(outcome.err());
        }
        Poll::Ready(())
    }

    fn report(&mut self) -> Result<()> {
        self.failures.pop_front().map_or(Ok(()), Err)
    }

    /// Ends any lingering. A flush does so when it begins, and the deliveries tell the rest.
    fn hurry(&mut self) {
        if !std::mem::replace(&mut self.is_hurried, true) {
            _ = self.producer.flush().now_or_never();
        }
    }
}

impl Sink<RecordBuf> for ProducerSink {
    type Error = Error;

    fn poll_ready(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        ready!(self.poll_waiting(cx));
        if self.poll_deliveries(cx).is_pending() && self.deliveries.len() >= MOST_DELIVERIES {
            self.hurry();
            return Poll::Pending;
        }
        // A stream that never waits must still let the producer's tasks run.
        ready!(coop::poll_proceed(cx)).made_progress();
        Poll::Ready(Ok(()))
    }

    fn start_send(mut self: Pin<&mut Self>, record: RecordBuf) -> Result<()> {
        if self.waiting.is_some() {
            return Err(Error::config("start_send was called on a sink that was not ready"));
        }
        let sent = self.producer.send_now(&record.as_record());
        match sent {
            Some(sent) => self.track(sent),
            None => {
                let producer = self.producer.clone();
                self.waiting = Some(async move { producer.send(record.as_record()).await }.boxed());
            }
        }
        self.report()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        ready!(self.poll_waiting(cx));
        if self.poll_deliveries(cx).is_pending() && self.failures.is_empty() {
            self.hurry();
            return Poll::Pending;
        }
        Poll::Ready(self.report())
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.poll_flush(cx)
    }
}

impl fmt::Debug for ProducerSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProducerSink").field("producer", &self.producer).finish_non_exhaustive()
    }
}
