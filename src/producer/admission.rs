//! One record's way into the accumulator: checks, the choice of a route, and waiting.

use std::ops::DerefMut;

use tokio::time::Instant;

use super::accumulator::{Accumulator, Shared};
use super::budget::{Blocked, Turn};
use super::delivery::Delivery;
use super::partitioner::Route;
use super::record::Record;
use crate::batch::Content;
use crate::cluster::Urgency;
use crate::error::{Error, ErrorKind, Result};
use crate::util::unix_millis;

pub(super) struct Admission<'a> {
    shared: &'a Shared,
    record: &'a Record<'a>,
    content: Content<'a>,
    /// `None` until the custom partitioner has been asked.
    route: Option<Route>,
    /// Shown the record's delivery under the accumulator's lock, and so before it can have an outcome.
    watch: Option<&'a mut Watch<'a>>,
}

type Watch<'a> = dyn FnMut(&Delivery) + Send + 'a;

impl<'a> Admission<'a> {
    #[inline(always)]
    pub(super) fn new(shared: &'a Shared, record: &'a Record<'a>) -> Self {
        let timestamp = record.timestamp.unwrap_or_else(unix_millis);
        let content = Content::new(record.key, record.value, record.all_headers(), timestamp);
        let route = match record.partition {
            Some(partition) => Some(Route::Fixed(partition.cast_unsigned())),
            None if shared.partitioner.is_some() => None,
            None => Some(Route::by_key(record.key, *shared.settings.producer.key_hash)),
        };
        Self { shared, record, content, route, watch: None }
    }

    pub(super) fn watched(
        shared: &'a Shared,
        record: &'a Record<'a>,
        watch: &'a mut Watch<'a>,
    ) -> Self {
        Self { watch: Some(watch), ..Self::new(shared, record) }
    }

    #[cold]
    fn hopeless(&self) -> Error {
        let (settings, size) = (&self.shared.settings.producer, self.content.size_alone());
        let error = if self.is_too_large() {
            let limits = [
                (*settings.max_request_size, "max.request.size"),
                (*settings.buffer_memory, "buffer.memory"),
            ];
            let (limit, name) = limits[0].min(limits[1]);
            Error::new(
                ErrorKind::RecordTooLarge,
                format!("with its framing it takes {size} bytes, and {name} is {limit}"),
            )
        } else {
            Error::config("neither its partition nor its timestamp can be negative")
        };
        error.context(self.not_sent())
    }

    #[inline]
    fn is_too_large(&self) -> bool {
        let settings = &self.shared.settings.producer;
        self.content.size_alone() > (*settings.max_request_size).min(*settings.buffer_memory)
    }

    #[inline]
    fn is_hopeless(&self) -> bool {
        self.is_too_large()
            || self.content.timestamp() < -1
            || self.record.partition.is_some_and(i32::is_negative)
    }

    /// Appends the record if its lane has room. Its watch is not told.
    #[inline]
    pub(super) fn try_lane(&self) -> Option<Delivery> {
        let route = self.route.filter(|_| !self.is_hopeless())?;
        let (outcome, index) =
            self.shared.directory.try_append(self.record.topic, route, &self.content)?;
        Some(Delivery::new(outcome, index, self.content.timestamp()))
    }

    /// Appends the record if that needs no waiting.
    #[inline(never)]
    pub(super) fn try_now(&mut self) -> Result<Delivery, Blocked> {
        if self.is_hopeless() {
            return Err(Blocked::Refused(self.hopeless()));
        }
        let was_unrouted = self.route.is_none();
        let route = self.route()?;
        if was_unrouted || self.watch.is_some() {
            let _locked = self.watch.is_some().then(|| self.shared.peek());
            if let Some(delivery) = self.try_lane() {
                return Ok(self.queued(delivery));
            }
        }
        let mut accumulator = self.shared.lock();
        let delivery = accumulator.append(self.record.topic, route, &self.content, None)?;
        Ok(self.queued(delivery))
    }

    /// Queues the record without waiting, even if its partition cannot be known yet.
    #[inline(never)]
    pub(super) fn queue_now(&mut self) -> Result<Delivery> {
        self.try_queue().map_err(|blocked| self.refusal(blocked))
    }

    /// The same, for a caller that would wait for memory.
    pub(super) fn try_queue(&mut self) -> Result<Delivery, Blocked> {
        match self.try_now() {
            Err(Blocked::Metadata) => self.queue_unrouted(),
            other => other,
        }
    }

    fn queue_unrouted(&mut self) -> Result<Delivery, Blocked> {
        let topic = self.record.topic;
        let (mut accumulator, appended) = self.append(None);
        let Err(Blocked::Metadata) = appended else { return appended };
        let obstacle = accumulator.obstacle(topic, self.record.partition);
        if let Some(lasting) = obstacle.filter(|error| !error.is_retriable()) {
            return Err(Blocked::Refused(lasting.context(self.not_sent())));
        }
        let delivery = accumulator.queue_unrouted(topic, self.route, &self.content)?;
        Ok(self.queued(delivery))
    }

    fn queued(&mut self, delivery: Delivery) -> Delivery {
        if let Some(watch) = &mut self.watch {
            watch(&delivery);
        }
        delivery
    }

    fn route(&mut self) -> Result<Route, Blocked> {
        match self.route {
            Some(route) => Ok(route),
            None => self.ask_partitioner().inspect(|route| self.route = Some(*route)),
        }
    }

    fn ask_partitioner(&self) -> Result<Route, Blocked> {
        let count = match self.shared.directory.partition_count(self.record.topic) {
            Some(count) => count,
            None => self.shared.lock().partition_count(self.record.topic)?,
        };
        let hash = *self.shared.settings.producer.key_hash;
        Route::chosen_by(self.shared.partitioner.as_deref(), self.record, count, hash)
            .map_err(|error| Blocked::Refused(error.context(self.not_sent())))
    }

    /// Waits for metadata and for memory, in turn with other sends, for up to `max.block.ms` from `start`.
    pub(super) async fn wait(mut self, start: Instant) -> Result<Delivery> {
        let limit = *self.shared.settings.producer.max_block;
        let mut waiter =
            Waiter { turn: self.shared.lock().budget_mut().new_turn(), shared: self.shared };
        let mut first_round = None;
        loop {
            let blocked = match self.try_in_turn(&mut waiter.turn) {
                Ok(delivery) => return Ok(delivery),
                Err(blocked) => blocked,
            };
            let cause = match blocked {
                Blocked::Refused(error) => return Err(error),
                Blocked::Metadata => {
                    // A denial from before this send may have been lifted since.
                    let cluster = &self.shared.cluster;
                    let first_round = *first_round.get_or_insert_with(|| cluster.next_round());
                    let is_fresh = cluster.has_asked(self.record.topic, first_round);
                    match self.missing_metadata() {
                        Err(lasting) if is_fresh || start.elapsed() >= limit => {
                            return Err(lasting);
                        }
                        Err(_) => {
                            cluster.request_refresh(Urgency::Now);
                            None
                        }
                        Ok(cause) => cause,
                    }
                }
                Blocked::Memory { .. } => None,
            };
            if start.elapsed() >= limit {
                let timeout = Error::timeout(
                    format_args!("max.block.ms ({limit:?}) passed"),
                    cause.or_else(|| Some(self.refusal(blocked))),
                );
                return Err(timeout.context(self.not_sent()));
            }
            let _ = tokio::time::timeout_at(start + limit, waiter.turn.signal.notified()).await;
        }
    }

    fn try_in_turn(&mut self, turn: &mut Turn) -> Result<Delivery, Blocked> {
        let (mut accumulator, appended) = self.append(Some(turn));
        appended.inspect_err(|blocked| accumulator.budget_mut().wait(turn, blocked))
    }

    /// Routes the record and appends it. The lock is still held, so what blocks it stays true.
    fn append(
        &mut self,
        turn: Option<&mut Turn>,
    ) -> (impl DerefMut<Target = Accumulator> + use<'a>, Result<Delivery, Blocked>) {
        let topic = self.record.topic;
        let (mut accumulator, route) = loop {
            let route = self.route();
            let mut accumulator = self.shared.lock();
            // Metadata may have arrived since the partitioner's look, and nothing would signal that.
            if !matches!(route, Err(Blocked::Metadata))
                || accumulator.partition_count(topic).is_err()
            {
                break (accumulator, route);
            }
        };
        let number = turn.as_ref().map(|turn| turn.number);
        if let Some(turn) = turn {
            accumulator.budget_mut().withdraw(turn);
        }
        let appended = route.and_then(|it| accumulator.append(topic, it, &self.content, number));
        (accumulator, appended.map(|delivery| self.queued(delivery)))
    }

    /// Why metadata is missing. Fails if waiting will not help.
    fn missing_metadata(&self) -> Result<Option<Error>> {
        match self.shared.lock().obstacle(self.record.topic, self.record.partition) {
            Some(lasting) if !lasting.is_retriable() => Err(lasting.context(self.not_sent())),
            cause => Ok(cause),
        }
    }

    /// The error of a send that may not wait, or wait any longer.
    #[cold]
    fn refusal(&self, blocked: Blocked) -> Error {
        match blocked {
            Blocked::Refused(error) => error,
            Blocked::Metadata => {
                let message = format!("topic {} is being looked up", self.record.topic);
                Error::new(ErrorKind::MetadataPending, message)
            }
            Blocked::Memory { account, .. } => {
                let limit = *self.shared.settings.producer.buffer_memory;
                let part = if account.is_none() {
                    ", or its part for records without a leader"
                } else {
                    ""
                };
                let message = format!("buffer.memory ({limit}) is full{part}");
                let full = Error::new(ErrorKind::BufferFull, message);
                full.caused_by_any(self.shared.peek().oldest_cause())
            }
        }
    }

    fn not_sent(&self) -> String {
        format!("a record for topic {:.249} was not sent", self.record.topic)
    }
}

/// Gives up a waiting send's place however the send ends.
struct Waiter<'a> {
    shared: &'a Shared,
    turn: Turn,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.shared.lock().budget_mut().withdraw(&mut self.turn);
    }
}
