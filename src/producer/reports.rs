//! Sending records with a context, and reading all their outcomes from one stream.

use std::fmt;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use futures::{Stream, StreamExt};
use tokio::task::coop;
use tokio::time::{Instant, timeout};

use super::admission::Admission;
use super::budget::Blocked;
use super::delivery::{Delivery, Receipt};
use super::handle::Producer;
use super::inbox::{FailedBatch, Inbox};
use super::record::Record;
use super::record_buf::RecordBuf;
use super::time_slice;
use crate::batch::Run;
use crate::error::{Error, Result};
use crate::util::{Pool, lock};

impl Producer {
    /// A handle that sends each record with a context of type `T`, and the stream of their outcomes.
    /// They use this producer's batches and `buffer.memory`, so flush and close it as usual.
    ///
    /// ```no_run
    /// # async fn example(producer: klamm::Producer) -> klamm::Result<()> {
    /// use klamm::Record;
    ///
    /// let (sender, mut reports) = producer.with_reports();
    /// tokio::spawn(async move {
    ///     for (number, line) in ["one", "two"].into_iter().enumerate() {
    ///         sender.send(Record::new("log", line), number).await?;
    ///     }
    ///     Ok::<_, klamm::Error>(())
    /// });
    /// while let Some(report) = reports.recv().await {
    ///     println!("line {}: {:?}", report.context(), report.result());
    /// }
    /// producer.close().await
    /// # }
    /// ```
    pub fn with_reports<T: Send>(&self) -> (ReportingProducer<T>, Reports<T>) {
        let inbox = Inbox::new(*self.shared().settings.producer.buffer_memory);
        let channel = Arc::new(Channel {
            producer: self.clone(),
            inbox: Arc::new(inbox),
            contexts: Mutex::default(),
        });
        (ReportingProducer(Arc::new(Sending(channel.clone()))), Reports { channel, decoded: None })
    }
}

/// Sends records whose outcomes go to one stream of [`Reports`]. Made by
/// [`Producer::with_reports`]. Clone it to share it between tasks.
///
/// Its sends are held up while 65,536 reports are unread, or unread failures hold over an eighth of
/// `buffer.memory`. Records that are queued by then still get their reports.
pub struct ReportingProducer<T>(Arc<Sending<T>>);

/// What only senders hold, so that the reader learns when the last one is gone.
struct Sending<T>(Arc<Channel<T>>);

impl<T: Send> ReportingProducer<T> {
    /// As [`Producer::send`]. If it succeeds, exactly one [`Report`] follows, with `context`.
    ///
    /// # Errors
    ///
    /// As for `Producer::send`, where waiting for reports to be read counts towards `max.block.ms`,
    /// or if the [`Reports`] have been dropped. No report follows, and the error has the context.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the record is not sent, and the context is dropped.
    pub async fn send(&self, record: Record<'_>, context: T) -> Result<(), Refused<T>> {
        let (channel, mut began) = (&*self.0.0, None);
        if channel.inbox.check_room().is_err() {
            began = Some(Instant::now());
            if let Err(error) = Box::pin(channel.await_reader()).await {
                return Err(Refused { error, context });
            }
        }
        channel.send(&record, context, began, |it| it.try_now()).await
    }

    /// Like [`send`](Self::send), but never waits, and works outside the runtime.
    ///
    /// # Errors
    ///
    /// As for [`Producer::try_send`], with [`ErrorKind::BufferFull`](crate::ErrorKind) also where
    /// `send` would wait for reports to be read, or if the [`Reports`] have been dropped.
    pub fn try_send(&self, record: Record<'_>, context: T) -> Result<(), Refused<T>> {
        let channel = &*self.0.0;
        if let Err(error) = channel.inbox.check_room() {
            return Err(Refused { error, context });
        }
        let mut context = Some(context);
        let mut watch = channel.watcher(&record, &mut context);
        let sent = Admission::watched(channel.producer.shared(), &record, &mut watch).queue_now();
        drop(watch);
        Refused::unless_queued(sent, context)
    }
}

impl<T> Clone for ReportingProducer<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Drop for Sending<T> {
    fn drop(&mut self) {
        self.0.inbox.end_sending();
    }
}

/// The outcomes of a [`ReportingProducer`]'s records, as soon as each is known, so a slow broker
/// holds up only the reports of its own records. It is also a [`Stream`].
///
/// It ends once every clone of the `ReportingProducer` has been dropped and every report has been
/// read. A failure that has not been read from it fails the producer's next
/// [`flush`](Producer::flush) or [`close`](Producer::close).
#[must_use = "dropping the reports makes every later send fail"]
pub struct Reports<T> {
    channel: Arc<Channel<T>>,
    /// The batch of the last failure, whose other records are likely to follow.
    decoded: Option<(Arc<FailedBatch>, Option<Run>)>,
}

impl<T: Send> Reports<T> {
    /// The next report, or `None` at the end. Failures are in the reports.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, no report is lost.
    pub async fn recv(&mut self) -> Option<Report<T>> {
        self.next().await
    }

    /// As [`ReportingProducer::send`], for the task that reads the reports: it does not wait for
    /// them to be read, and works after the last sender has been dropped. While there is room, it does
    /// not wait for the topic's metadata either, but queues the record as [`Producer::try_send`] does.
    /// So a topic that is missing holds up no other report.
    ///
    /// ```no_run
    /// # async fn example(mut reports: klamm::Reports<u64>) -> klamm::Result<()> {
    /// while let Some(mut report) = reports.recv().await {
    ///     match report.take_record() {
    ///         Some(mut record) if record.get_topic() != "fallback" => {
    ///             record.set_topic("fallback");
    ///             reports.resend(record.as_record(), report.into_context()).await?;
    ///         }
    ///         _ => println!("{}: {:?}", report.context(), report.result()),
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Producer::send`]. No report follows, and the error has the context.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the record is not sent, and the context is dropped.
    pub async fn resend(&mut self, record: Record<'_>, context: T) -> Result<(), Refused<T>> {
        self.channel.send(&record, context, None, |it| it.try_queue()).await
    }
}

impl<T> Reports<T> {
    /// A copy, so that a record which is kept does not keep its whole batch.
    fn record(&mut self, batch: Arc<FailedBatch>, index: u32) -> Option<RecordBuf> {
        self.decoded.take_if(|(last, _)| last.id != batch.id);
        let (batch, run) = self.decoded.get_or_insert_with(|| {
            let run = batch.body.decode(&Pool::new(0));
            (batch, run)
        });
        let run = run.as_ref()?;
        let entry = run.entries().get((index - batch.id.first_record) as usize)?;
        Some(RecordBuf::copy_of(batch.partition.topic(), run, entry))
    }
}

impl<T> Stream for Reports<T> {
    type Item = Report<T>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Report<T>>> {
        let (this, turn) = (self.get_mut(), ready!(coop::poll_proceed(cx)));
        let Channel { inbox, contexts, .. } = &*this.channel;
        let notice = match inbox.poll_next(cx, || lock(contexts).is_empty()) {
            Poll::Ready(Some(notice)) => notice,
            idle => {
                this.decoded = None;
                return idle.map(|_| None);
            }
        };
        turn.made_progress();
        let (context, partition) = lock(contexts).remove(notice.token);
        Poll::Ready(Some(match notice.outcome {
            Ok(receipt) => Report { context, result: Ok(receipt), record: None },
            Err((batch, index)) => {
                batch.unshown.fetch_sub(1, Relaxed);
                let (error, mut record) = (batch.error.clone(), this.record(batch, index));
                record.iter_mut().for_each(|record| record.set_partition(partition));
                Report { context, result: Err(error), record: record.map(Box::new) }
            }
        }))
    }
}

impl<T> Drop for Reports<T> {
    fn drop(&mut self) {
        self.channel.inbox.end_reading();
        // Outside the lock, and now: dropping a context may be what tells its owner.
        let contexts = std::mem::replace(&mut *lock(&self.channel.contexts), Slots::closed());
        drop(contexts);
    }
}

/// What became of one record, with the context that it was sent with.
#[derive(Debug)]
pub struct Report<T> {
    context: T,
    result: Result<Receipt>,
    record: Option<Box<RecordBuf>>,
}

impl<T> Report<T> {
    /// The context that the record was sent with.
    pub fn context(&self) -> &T {
        &self.context
    }

    /// Takes the context.
    pub fn into_context(self) -> T {
        self.context
    }

    /// What awaiting its [`Delivery`] would have given.
    ///
    /// # Errors
    ///
    /// The record was not written, unless [`Error::is_outcome_unknown`] says that it may have been.
    pub fn result(&self) -> Result<Receipt> {
        self.result.clone()
    }

    /// Takes the record, if it failed. It names a partition only if it did when it was sent, and has
    /// the timestamp that it got then.
    pub fn take_record(&mut self) -> Option<RecordBuf> {
        self.record.take().map(|record| *record)
    }
}

/// Why a record was not queued, with the context that it was to be sent with. `?` makes an
/// [`Error`] of it.
pub struct Refused<T> {
    error: Error,
    context: T,
}

impl<T> Refused<T> {
    /// `context` is still there if the record was not queued.
    fn unless_queued(sent: Result<Delivery>, context: Option<T>) -> Result<(), Self> {
        sent.err().zip(context).map_or(Ok(()), |(error, context)| Err(Self { error, context }))
    }

    /// Why the record was not queued.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The error and the context.
    pub fn into_parts(self) -> (Error, T) {
        (self.error, self.context)
    }
}

impl<T> From<Refused<T>> for Error {
    fn from(refused: Refused<T>) -> Self {
        refused.error
    }
}

impl<T> fmt::Display for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<T> fmt::Debug for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<T> std::error::Error for Refused<T> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error.source()
    }
}

impl<T> fmt::Debug for ReportingProducer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ReportingProducer").field(&self.0.0.producer).finish()
    }
}

impl<T> fmt::Debug for Reports<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Reports").field(&self.channel.producer).finish()
    }
}

/// What the senders and the reader share.
struct Channel<T> {
    producer: Producer,
    inbox: Arc<Inbox>,
    /// For each record that is queued or unread, with the partition that it named. No other lock is
    /// taken under this one.
    contexts: Mutex<Slots<(T, Option<i32>)>>,
}

impl<T: Send> Channel<T> {
    async fn await_reader(&self) -> Result<()> {
        let limit = *self.producer.shared().settings.producer.max_block;
        timeout(limit, self.inbox.room()).await.unwrap_or_else(|_| {
            let message = format_args!("max.block.ms ({limit:?}) passed");
            let error = Error::timeout(message, self.inbox.check_room().err());
            Err(error.hint("the task that reads them must send with Reports::resend"))
        })
    }

    /// Waits if `first_try` is blocked. `max.block.ms` counts from `began`, if the send has waited
    /// already.
    async fn send(
        &self,
        record: &Record<'_>,
        context: T,
        began: Option<Instant>,
        first_try: impl FnOnce(&mut Admission<'_>) -> Result<Delivery, Blocked>,
    ) -> Result<(), Refused<T>> {
        std::future::poll_fn(time_slice::poll_send).await;
        let mut context = Some(context);
        let mut watch = self.watcher(record, &mut context);
        let mut admission = Admission::watched(self.producer.shared(), record, &mut watch);
        let sent = match first_try(&mut admission) {
            Ok(delivery) => Ok(delivery),
            Err(Blocked::Refused(error)) => Err(error),
            Err(_) => Box::pin(admission.wait(began.unwrap_or_else(Instant::now))).await,
        };
        drop(watch);
        Refused::unless_queued(sent, context)
    }

    /// Takes `context` at the moment when the record is queued, unless the reader has gone by then.
    fn watcher(
        &self,
        record: &Record<'_>,
        context: &mut Option<T>,
    ) -> impl FnMut(&Delivery) + Send {
        let partition = record.partition;
        move |delivery| {
            let mut contexts = lock(&self.contexts);
            if let Some(context) = context.take_if(|_| !contexts.is_closed) {
                let token = contexts.insert((context, partition));
                drop(contexts);
                delivery.report_to(self.inbox.clone(), token);
            }
        }
    }
}

/// Values by a number that is used again once they are removed.
struct Slots<T> {
    values: Vec<Option<T>>,
    vacant: Vec<usize>,
    /// Nobody would remove a value any more.
    is_closed: bool,
}

impl<T> Slots<T> {
    /// What a backlog has left behind beyond this is freed.
    const KEPT: usize = 1 << 16;

    fn closed() -> Self {
        Self { is_closed: true, ..Self::default() }
    }

    fn is_empty(&self) -> bool {
        self.vacant.len() == self.values.len()
    }

    fn insert(&mut self, value: T) -> usize {
        let number = self.vacant.pop().unwrap_or_else(|| {
            self.values.push(None);
            self.values.len() - 1
        });
        self.values[number] = Some(value);
        number
    }

    fn remove(&mut self, number: usize) -> T {
        let value = self.values[number].take().expect("each record is reported once");
        self.vacant.push(number);
        if self.is_empty() && self.values.len() > Self::KEPT {
            *self = Self::default();
        }
        value
    }
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self { values: Vec::new(), vacant: Vec::new(), is_closed: false }
    }
}
