//! Handling many records of a share group at once.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep_until, timeout};

use super::LONGEST_WAIT;
use super::handling::{CANCELLATION, Denials, Handled, Handling, Policy, Worker, handling_setters};
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::metrics::{Monitor, ShareConsumerMetrics};
use crate::share::{ShareConsumer, ShareRecord};

impl ShareConsumer {
    /// Prepares to run a handler on up to `limit` records at a time.
    pub fn concurrently(self, limit: usize) -> ShareConcurrent {
        ShareConcurrent { consumer: self, limit, handling: Handling::default() }
    }
}

/// Runs an async handler on many records of a share group at once. Made by
/// [`ShareConsumer::concurrently`].
///
/// A record is accepted when its handler returns `Ok`. Failures are treated as by
/// [`Concurrent`](super::Concurrent), and the record stays locked between retries, so an outage uses up
/// none of its deliveries. One that goes to the dead-letter topic is rejected, and so is one whose
/// failure is [permanent](crate::HandlerError::permanent) if there is no such topic.
///
/// ```no_run
/// # async fn mail(_: Option<&[u8]>) -> std::io::Result<()> { Ok(()) }
/// # async fn example(client: klamm::Client) -> klamm::Result<()> {
/// let worker = client.share_consumer().group_id("mailers").subscribe(["emails"])?;
/// worker
///     .concurrently(32)
///     .shutdown_on(tokio::signal::ctrl_c())
///     .run(|record| async move {
///         mail(record.value()).await.map_err(klamm::HandlerError::transient)?;
///         Ok(())
///     })
///     .await
/// # }
/// ```
#[derive(Debug)]
#[must_use = "nothing is handled until you call run"]
pub struct ShareConcurrent {
    consumer: ShareConsumer,
    limit: usize,
    handling: Handling,
}

impl ShareConcurrent {
    handling_setters!();

    /// As [`ShareConsumer::monitor`]. Take it before [`run`](Self::run).
    pub fn monitor(&self) -> Monitor<ShareConsumerMetrics> {
        self.consumer.monitor()
    }

    /// Runs `handler` on each record, in other tasks, and in the end closes the consumer. A failed
    /// acknowledgement only means that its record may come again, so it is logged and ridden out.
    ///
    /// # Errors
    ///
    /// As for [`Concurrent::run`](super::Concurrent::run). A record that it stops at is released.
    ///
    /// # Cancellation
    ///
    /// Dropping the future cancels the handlers, and releases their records.
    pub async fn run<H, F>(mut self, handler: H) -> Result<()>
    where
        H: Fn(Arc<ShareRecord>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        if self.limit == 0 {
            return Err(Error::config("the concurrency cannot be 0"));
        }
        let scope = self.consumer.log_scope().clone();
        let worker = Worker {
            handler: Box::new(move |records: &[Arc<ShareRecord>], attempt| {
                handler(records[0].for_attempt(attempt)).boxed()
            }),
            policy: Policy::new(&mut self.handling)?.rejecting(),
            right_of_way: None,
            scope: scope.clone(),
        };
        let (consumer, limit) = (self.consumer, self.limit);
        let pool = Pool { tasks: JoinSet::new(), consumer, worker: Arc::new(worker), limit };
        scope.wrap(pool.run(self.handling)).await
    }
}

struct Pool {
    /// Before the consumer, so that when this is dropped they are cancelled before it lets go.
    tasks: JoinSet<Result<()>>,
    consumer: ShareConsumer,
    worker: Arc<Worker<Arc<ShareRecord>>>,
    limit: usize,
}

impl Pool {
    async fn run(mut self, handling: Handling) -> Result<()> {
        let fed = self.feed(handling.shutdown).await;
        let drained = self.drain(handling.drain_timeout).await;
        _ = timeout(CANCELLATION, self.tasks.shutdown()).await;
        fed.and(drained).and(self.consumer.close().await)
    }

    /// Takes a record only once it can start, since no other worker can have it meanwhile.
    async fn feed(&mut self, mut shutdown: BoxFuture<'static, ()>) -> Result<()> {
        let mut denials = Denials::new(self.consumer.api_timeout(), Instant::now());
        loop {
            let has_room = self.tasks.len() < self.limit;
            let next = async {
                while let Some(time) = self.worker.policy.limited_until() {
                    sleep_until(time).await;
                }
                self.consumer.recv().await
            };
            tokio::select! {
                biased;
                () = &mut shutdown => return Ok(()),
                Some(ended) = self.tasks.join_next() => outcome_of(ended)?,
                record = next, if has_room => match record {
                    Ok(record) => {
                        denials.note_records();
                        self.start(record);
                    }
                    Err(error) if error.kind() == ErrorKind::Unacknowledged => {}
                    Err(error) => denials.ride_out(error)?,
                },
            }
        }
    }

    fn start(&mut self, record: ShareRecord) {
        let worker = self.worker.clone();
        worker.policy.reserve(1);
        self.tasks.spawn(async move { worker.process(&[Arc::new(record)]).await });
    }

    async fn drain(&mut self, limit: Duration) -> Result<()> {
        let mut outcome = Ok(());
        let all_ended = async {
            while let Some(ended) = self.tasks.join_next().await {
                outcome = outcome.clone().and(outcome_of(ended));
            }
        };
        let timed_out = timeout(limit, all_ended).await;
        outcome.and(timed_out.map_err(|_| super::drain_timed_out(limit, self.tasks.len())))
    }
}

fn outcome_of(ended: Result<Result<()>, JoinError>) -> Result<()> {
    ended.unwrap_or_else(|error| Err(Error::new(ErrorKind::Handler, error)))
}
