//! One record's way into the accumulator: checks, the choice of a route, and waiting.

use tokio::time::Instant;

use super::accumulator::Shared;
use super::budget::{Blocked, Turn};
use super::delivery::Delivery;
use super::partitioner::{PartitionQuery, Route};
use super::record::Record;
use crate::batch::Content;
use crate::cluster::Urgency;
use crate::error::{Error, ErrorKind, Result};
use crate::types::TopicPartition;
use crate::util::unix_millis;

pub(super) struct Admission<'a> {
    shared: &'a Shared,
    record: &'a Record<'a>,
    content: Content<'a>,
    /// `None` until the custom partitioner has been asked.
    route: Option<Route>,
}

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
        Self { shared, record, content, route }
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

    /// Appends the record if its lane has room.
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
        if was_unrouted && let Some(delivery) = self.try_lane() {
            return Ok(delivery);
        }
        self.shared.lock().append(self.record.topic, route, &self.content, None)
    }

    fn route(&mut self) -> Result<Route, Blocked> {
        match self.route {
            Some(route) => Ok(route),
            None => self.ask_partitioner().inspect(|route| self.route = Some(*route)),
        }
    }

    fn ask_partitioner(&self) -> Result<Route, Blocked> {
        let partition_count = match self.shared.directory.partition_count(self.record.topic) {
            Some(count) => count as i32,
            None => self.shared.lock().partition_count(self.record.topic)? as i32,
        };
        let query = PartitionQuery { record: self.record, partition_count };
        match self.shared.partitioner.as_ref().and_then(|partitioner| partitioner.partition(&query))
        {
            None => Ok(Route::by_key(self.record.key, *self.shared.settings.producer.key_hash)),
            Some(chosen) if (0..partition_count).contains(&chosen) => {
                Ok(Route::Fixed(chosen.cast_unsigned()))
            }
            Some(chosen) => {
                let error = Error::config(format!(
                    "the partitioner chose partition {chosen} of {partition_count}"
                ));
                Err(Blocked::Refused(error.context(self.not_sent())))
            }
        }
    }

    /// Waits for metadata and for memory, in turn with other sends, for up to `max.block.ms`.
    pub(super) async fn wait(mut self) -> Result<Delivery> {
        let (start, limit) = (Instant::now(), *self.shared.settings.producer.max_block);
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
        loop {
            let route = self.route();
            let mut accumulator = self.shared.lock();
            let topic = self.record.topic;
            if matches!(route, Err(Blocked::Metadata)) && accumulator.partition_count(topic).is_ok()
            {
                // It arrived since the partitioner's look, and nothing would signal that any more.
                continue;
            }
            accumulator.budget_mut().withdraw(turn);
            let result = route.and_then(|route| {
                accumulator.append(topic, route, &self.content, Some(turn.number))
            });
            if let Err(blocked) = &result {
                accumulator.budget_mut().wait(turn, blocked);
            }
            return result;
        }
    }

    /// Why metadata is missing. Fails if waiting will not help.
    fn missing_metadata(&self) -> Result<Option<Error>> {
        let snapshot = self.shared.cluster.snapshot();
        let lasting = match (snapshot.topic(self.record.topic), self.record.partition) {
            (Err(error), _) if error.is_retriable() => return Ok(Some(error)),
            (Err(error), _) => error,
            (Ok(topic), Some(partition)) if partition as usize >= topic.partition_count() => {
                let name = TopicPartition::new(self.record.topic, partition);
                let Err(error) = snapshot.leader(&name) else { return Ok(None) };
                let error =
                    self.shared.lock().handle_overshoot(name.topic(), error, Instant::now());
                if error.is_retriable() || snapshot.failure.is_some() {
                    return Ok(Some(error));
                }
                error
            }
            (Ok(_), _) => return Ok(None),
        };
        Err(lasting.context(self.not_sent()))
    }

    /// The error of a send that may not wait.
    #[cold]
    pub(super) fn refusal(&self, blocked: Blocked) -> Error {
        match blocked {
            Blocked::Refused(error) => error,
            Blocked::Metadata => match self.missing_metadata() {
                Ok(cause) => {
                    let pending = Error::new(
                        ErrorKind::MetadataPending,
                        format!("topic {} is being looked up", self.record.topic),
                    );
                    pending.caused_by_any(cause)
                }
                Err(lasting) => lasting,
            },
            Blocked::Memory { .. } => {
                let limit = *self.shared.settings.producer.buffer_memory;
                let full =
                    Error::new(ErrorKind::BufferFull, format!("buffer.memory ({limit}) is full"));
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
