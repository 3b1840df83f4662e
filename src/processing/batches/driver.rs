//! The loop that gathers batches, has them handled, and sees revocations and the shutdown through.
//!
//! It receives during every wait, so that it hears of rebalances and never exceeds
//! `max.poll.interval.ms`.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::{Pin, pin};
use std::sync::Arc;

use futures::future::OptionFuture;
use tokio::time::Instant;

use super::queue::{Limits, Queue};
use super::status::Status;
use crate::config::CommitMode;
use crate::consumer::{Consumer, Event, OwnedRecord, Revocation};
use crate::error::{BoxError, Error, Result};
use crate::processing::ends::{Ends, next_event};
use crate::processing::handling::{Denials, Handled, Handling, Policy, Retries};
use crate::processing::{drain_deadline, drain_timed_out};
use crate::types::TopicPartition;
use crate::util::{Pool, emit, sleep_until};

/// `Break` ends the run.
type Flow<T = ()> = ControlFlow<(), T>;

pub(super) struct Driver {
    consumer: Consumer,
    pool: Pool,
    queue: Queue,
    status: Arc<Status>,
    handling: Handling,
    denials: Denials,
    ends: Option<Ends>,
    /// Held until its partitions' records are handled, or until the deadline.
    revocation: Option<(Revocation, Instant)>,
    /// The partitions that were lost since the present batch began.
    gone: BTreeSet<TopicPartition>,
    /// The deadline of the last drain, once that has begun.
    stop_by: Option<Instant>,
    failure: Option<Error>,
}

impl Driver {
    pub(super) fn new(
        consumer: Consumer,
        limits: Limits,
        policy: Policy,
        handling: Handling,
    ) -> Self {
        let (status, now) = (Arc::new(Status::new(policy, limits.wait)), Instant::now());
        consumer.follow_marks(Some(Arc::downgrade(&status) as _));
        let (ends, revocation, gone, stop_by, failure) = Default::default();
        Self {
            pool: consumer.pool_with_room_for(limits.bytes.saturating_mul(2)),
            queue: Queue::new(limits, now),
            denials: Denials::new(consumer.api_timeout(), now),
            consumer,
            status,
            handling,
            ends,
            revocation,
            gone,
            stop_by,
            failure,
        }
    }

    pub(super) async fn run(
        mut self,
        stops_at_end: bool,
        mut handler: impl AsyncFnMut(Vec<OwnedRecord>) -> Result<(), BoxError>,
    ) -> Result<()> {
        if stops_at_end {
            match Ends::look_up_unless(&self.consumer, &mut self.handling.shutdown).await {
                Ok(Some(ends)) => self.ends = Some(ends),
                unfound => self.stop(unfound.err()),
            }
        }
        while let Continue(batch) = self.gather().await
            && self.write(batch, &mut handler).await.is_continue()
        {}
        let closed = self.consumer.close().await;
        self.failure.map_or(closed, Err)
    }

    async fn gather(&mut self) -> Flow<Vec<OwnedRecord>> {
        let mut is_at_end = false;
        loop {
            if self.stop_by.is_some() && self.queue.is_empty() {
                return Break(());
            }
            let is_urgent = is_at_end || self.stop_by.is_some() || self.revocation.is_some();
            let is_early = !is_urgent && self.queue.room() > 0;
            let due = self.queue.deadline().map(|it| if is_early { it } else { Instant::now() });
            let due = due.map(|due| due.max(self.status.policy.limited_until().unwrap_or(due)));
            if due.is_some_and(|due| due <= Instant::now()) {
                return Continue(self.queue.take_batch());
            }
            let may_end_early = is_early && self.ends.is_some() && due.is_some();
            let ends = OptionFuture::from(may_end_early.then(|| self.consumer.until_ends()));
            let wait = pin!(async {
                tokio::select! {
                    biased;
                    () = sleep_until(due) => false,
                    Some(_) = ends => true,
                }
            });
            is_at_end |= self.step(wait).await? == Some(true);
        }
    }

    async fn write(
        &mut self,
        batch: Vec<OwnedRecord>,
        handler: &mut impl AsyncFnMut(Vec<OwnedRecord>) -> Result<(), BoxError>,
    ) -> Flow {
        let (status, count) = (self.status.clone(), batch.len());
        self.begin(&batch);
        let mut retries = Retries::new(&status.policy, batch);
        while let Some((records, attempt)) = retries.next() {
            let records = records.iter().map(|it| it.for_attempt(attempt)).collect();
            let outcome = self.beside(status.policy.call(async { handler(records).await })).await?;
            if let Err(error) = self.beside(retries.note(outcome)).await? {
                self.stop(Some(error));
                return Break(());
            }
            retries.retain(|record| !self.gone.contains(record.topic_partition()));
        }
        if self.consumer.commit_mode() != CommitMode::Manual {
            self.consumer.commit().detach();
        }
        let mut progress = status.progress();
        (progress.batch, progress.finished) = (None, progress.finished + count as u64);
        drop(progress);
        self.review_revocation();
        Continue(())
    }

    fn begin(&mut self, batch: &[OwnedRecord]) {
        self.gone.clear();
        self.status.policy.reserve(batch.len());
        let runs = batch.chunk_by(|a, b| a.topic_partition() == b.topic_partition());
        let partitions = runs.map(|run| run[0].topic_partition().clone()).collect();
        let mut progress = self.status.progress();
        (progress.batch, progress.waiting) = (Some((Instant::now(), partitions)), self.queue.len());
    }

    /// Receives until `work` is done.
    async fn beside<T>(&mut self, work: impl Future<Output = T>) -> Flow<T> {
        let mut work = pin!(work);
        loop {
            if let Some(output) = self.step(work.as_mut()).await? {
                return Continue(output);
            }
        }
    }

    /// Waits for `work`, or sees to one other thing.
    async fn step<T>(&mut self, work: Pin<&mut impl Future<Output = T>>) -> Flow<Option<T>> {
        let deadline = self.revocation.iter().map(|(_, it)| *it).chain(self.stop_by).min();
        // A batch that a revocation waits for takes no more.
        let is_draining = self.stop_by.is_some() || self.revocation.is_some();
        let room = if is_draining { 0 } else { self.queue.room() };
        let is_idle = self.queue.is_empty() && self.status.progress().batch.is_none();
        tokio::select! {
            biased;
            () = &mut self.handling.shutdown, if self.stop_by.is_none() => self.stop(None),
            output = work => return Continue(Some(output)),
            () = sleep_until(deadline) => match self.revocation.take() {
                Some((revocation, _)) if deadline != self.stop_by => self.cut_short(revocation),
                _ => {
                    self.stop(Some(drain_timed_out(self.handling.drain_timeout, 1)));
                    return Break(());
                }
            },
            event = next_event(&mut self.consumer, self.ends.as_mut(), room, is_idle) => match event {
                Ok(Some(event)) => self.handle(event),
                Ok(None) => return Break(()),
                // The partitions are gone, so there is nothing to drain for.
                Err(error) if error.is_fatal() => {
                    self.stop(Some(error));
                    return Break(());
                }
                Err(error) => self.ride_out(error),
            },
        }
        Continue(None)
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Records(mut records) => {
                self.denials.note_records();
                // Or a few records would keep a whole fetch alive, and the bound would not hold.
                records.move_to(&self.pool);
                self.queue.push(records, Instant::now());
            }
            Event::Revoking(revocation) => {
                let deadline = drain_deadline(&revocation, self.handling.drain_timeout);
                self.revocation = Some((revocation, deadline));
                self.review_revocation();
            }
            Event::Lost(partitions) => {
                self.revocation = None;
                self.forget(&partitions);
            }
            Event::CommitFailed(error) if Denials::concern_commit(&error) => self.ride_out(error),
            _ => {}
        }
        self.status.progress().waiting = self.queue.len();
    }

    /// Lets the partitions go once none of their records is left.
    fn review_revocation(&mut self) {
        let Some((revocation, _)) = &self.revocation else { return };
        let partitions = revocation.partitions();
        let is_running = |it| self.status.progress().batch.iter().any(|(_, all)| all.contains(it));
        if !self.queue.has_any_of(partitions) && !partitions.iter().any(is_running) {
            self.revocation = None;
        }
    }

    fn cut_short(&mut self, revocation: Revocation) {
        let partitions = revocation.partitions();
        self.forget(partitions);
        emit!(warn, ?partitions, "a drain ran out of time, so records come again");
    }

    fn forget(&mut self, partitions: &[TopicPartition]) {
        self.queue.discard(partitions);
        self.gone.extend(partitions.iter().cloned());
    }

    fn ride_out(&mut self, error: Error) {
        if let Err(error) = self.denials.ride_out(error) {
            self.stop(Some(error));
        }
    }

    /// Begins the last drain, unless that has begun.
    fn stop(&mut self, failure: Option<Error>) {
        self.failure = self.failure.take().or(failure);
        self.stop_by.get_or_insert_with(|| Instant::now() + self.handling.drain_timeout);
    }
}
