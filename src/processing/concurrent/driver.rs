//! The loop that receives, starts tasks, and sees revocations and the shutdown through.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::task::{self, AbortHandle, JoinError, JoinSet};
use tokio::time::Instant;

use super::credits::Credits;
use super::options::{Options, Order};
use super::roster::Roster;
use crate::consumer::{Consumer, Event, OwnedRecord, Records, Revocation};
use crate::error::{Error, ErrorKind, Result};
use crate::processing::ends::{Ends, next_event};
use crate::processing::handling::{CANCELLATION, Denials, Worker};
use crate::processing::{drain_deadline, drain_timed_out};
use crate::types::TopicPartition;
use crate::util::{OnDrop, Pool, emit, sleep_until};

pub(super) struct Driver {
    /// Before the consumer, so that when this is dropped they are cancelled before it lets go.
    tasks: JoinSet<Result<()>>,
    consumer: Consumer,
    pool: Pool,
    roster: Arc<Roster>,
    options: Options,
    drain_timeout: Duration,
    /// Lanes are hashes of keys. A collision only makes two keys wait for each other.
    hasher: RandomState,
    credits: Credits,
    /// Held until its partitions have drained, or until the deadline.
    revocation: Option<(Revocation, Instant)>,
    /// The deadline of the last drain, once that has begun.
    stop_by: Option<Instant>,
    failure: Option<Error>,
    denials: Denials,
}

impl Driver {
    pub(super) fn new(
        consumer: Consumer,
        worker: Worker<OwnedRecord>,
        options: Options,
        drain_timeout: Duration,
    ) -> Self {
        let roster = Roster::new(worker, &options);
        consumer.follow_marks(Some(Arc::downgrade(&roster) as _));
        Self {
            tasks: JoinSet::new(),
            denials: Denials::new(consumer.api_timeout(), Instant::now()),
            pool: consumer.pool_with_room_for(options.buffer_bytes),
            consumer,
            roster,
            options,
            drain_timeout,
            hasher: RandomState::new(),
            credits: Credits::new(options.buffer_bytes),
            revocation: None,
            stop_by: None,
            failure: None,
        }
    }

    pub(super) async fn run(mut self, mut shutdown: BoxFuture<'static, ()>) -> Result<()> {
        let roster = self.roster.clone();
        let halt = OnDrop(move || roster.halt());
        let mut ends = None;
        if self.options.stops_at_end {
            match Ends::look_up_unless(&self.consumer, &mut shutdown).await {
                Ok(Some(found)) => ends = Some(found),
                unfound => self.stop(unfound.err()),
            }
        }
        self.drive(ends, shutdown).await;
        drop(halt);
        _ = tokio::time::timeout(CANCELLATION, self.tasks.shutdown()).await;
        let closed = self.consumer.close().await;
        self.failure.map_or(closed, Err)
    }

    async fn drive(&mut self, mut ends: Option<Ends>, mut shutdown: BoxFuture<'static, ()>) {
        let mut next_start = None;
        loop {
            let (is_idle, bytes) = {
                let schedule = &self.roster.board().schedule;
                (schedule.is_idle(), schedule.bytes())
            };
            if is_idle && self.stop_by.is_some() {
                return;
            }
            let deadline = self.revocation.iter().map(|(_, it)| *it).chain(self.stop_by).min();
            // It goes on receiving without room, so that it hears of rebalances and never exceeds
            // `max.poll.interval.ms`.
            let most_records =
                if self.stop_by.is_none() { self.credits.most_records(bytes) } else { 0 };
            tokio::select! {
                biased;
                () = &mut shutdown, if self.stop_by.is_none() => self.stop(None),
                () = sleep_until(deadline) => match self.revocation.take() {
                    Some((revocation, _)) if deadline != self.stop_by => self.cut_short(revocation),
                    _ => return self.stop(Some(drain_timed_out(self.drain_timeout, self.tasks.len()))),
                },
                event = next_event(&mut self.consumer, ends.as_mut(), most_records, is_idle) => match event {
                    Ok(Some(event)) => self.handle(event),
                    Ok(None) => return,
                    // The partitions are gone, so there is nothing to drain for.
                    Err(error) if error.is_fatal() => return self.stop(Some(error)),
                    Err(error) => self.ride_out(error),
                },
                Some(ended) = self.tasks.join_next_with_id() => self.reap(ended),
                () = self.roster.freed() => {}
                () = sleep_until(next_start) => {}
            }
            next_start = self.follow_tasks();
        }
    }

    /// Acts on what the tasks have finished, and starts more. Returns when to come back, if the rate
    /// limit holds records back.
    fn follow_tasks(&mut self) -> Option<Instant> {
        while let Some(ended) = self.tasks.try_join_next_with_id() {
            self.reap(ended);
        }
        if self.roster.board().schedule.take_freed() {
            self.credits.reduced().iter().for_each(|partition| self.review_credit(partition));
        }
        let is_busy = |partition| self.roster.board().schedule.is_busy_with(partition);
        if self.revocation.as_ref().is_some_and(|(it, _)| !it.partitions().iter().any(is_busy)) {
            self.revocation = None;
        }
        while self.tasks.len() < self.options.limit {
            if let Err(not_before) = self.roster.start_task(&mut self.tasks) {
                return not_before;
            }
        }
        None
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Records(records) => self.enqueue(records),
            Event::Assigned(partitions) => {
                for partition in &partitions {
                    self.consumer.set_credit(partition, self.credits.restart(partition));
                }
            }
            Event::Revoking(revocation) => {
                self.drain(revocation.partitions());
                let deadline = drain_deadline(&revocation, self.drain_timeout);
                self.revocation = Some((revocation, deadline));
            }
            Event::Lost(partitions) => {
                // Its deadline would otherwise cut short the work of the next assignment.
                self.revocation = None;
                self.cancel(&partitions);
            }
            Event::CommitFailed(error) if Denials::concern_commit(&error) => self.ride_out(error),
            _ => {}
        }
    }

    fn ride_out(&mut self, error: Error) {
        if let Err(error) = self.denials.ride_out(error) {
            self.stop(Some(error));
        }
    }

    fn enqueue(&mut self, mut records: Records) {
        self.denials.note_records();
        // Or one slow record would keep a whole fetch alive, and the bound would not hold.
        records.move_to(&self.pool);
        let (partition, bytes) = (records.topic_partition().clone(), records.size());
        let with_lane = |record: OwnedRecord| match self.options.order {
            Order::Key => (record.key().map(|key| self.hasher.hash_one(key)), record),
            Order::Partition => (Some(0), record),
            Order::Unordered => (None, record),
        };
        let mut board = self.roster.board();
        board.schedule.add(&partition, records.into_iter().map(with_lane), bytes);
        let for_buffers = self.options.buffer_bytes.saturating_sub(board.schedule.bookkeeping());
        drop(board);
        // Or idle buffers would fill the room that small records need for their bookkeeping.
        self.pool.set_second_budget(for_buffers);
        self.review_credit(&partition);
    }

    fn review_credit(&mut self, partition: &TopicPartition) {
        let (held, used) = {
            let schedule = &self.roster.board().schedule;
            (schedule.bytes_of(partition), schedule.bytes())
        };
        if let Some(credit) = self.credits.review(partition, held, used) {
            self.consumer.set_credit(partition, credit);
        }
    }

    fn reap(&mut self, ended: Result<(task::Id, Result<()>), JoinError>) {
        let (id, outcome) = ended.unwrap_or_else(|error| match error.is_cancelled() {
            true => (error.id(), Ok(())),
            false => (error.id(), Err(Error::new(ErrorKind::Handler, error))),
        });
        self.roster.board().end(id, outcome.is_err());
        if let Err(error) = outcome {
            self.stop(Some(error));
        }
    }

    /// Begins the last drain, unless that has begun.
    fn stop(&mut self, failure: Option<Error>) {
        self.failure = self.failure.take().or(failure);
        if self.stop_by.is_none() {
            self.stop_by = Some(Instant::now() + self.drain_timeout);
            let partitions = self.roster.board().schedule.partitions();
            self.drain(&partitions);
        }
    }

    fn drain(&self, partitions: &[TopicPartition]) {
        let schedule = &mut self.roster.board().schedule;
        partitions.iter().for_each(|partition| schedule.drain(partition));
    }

    /// Gives up all work on `partitions`, which are sorted. Returns how many handlers that cancels.
    fn cancel(&self, partitions: &[TopicPartition]) -> usize {
        let tasks = self.roster.board().cancel(partitions);
        tasks.iter().for_each(AbortHandle::abort);
        tasks.len()
    }

    fn cut_short(&mut self, revocation: Revocation) {
        let partitions = revocation.partitions();
        let cancelled = self.cancel(partitions);
        emit!(warn, ?partitions, cancelled, "a drain ran out of time, so records come again");
    }
}
