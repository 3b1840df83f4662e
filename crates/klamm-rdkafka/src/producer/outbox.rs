//! The records between their send and their delivery callback.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Wake, Waker};

use klamm::{ErrorKind, Producer, Receipt, Record};

use super::lanes::{Entry, Lanes};
use crate::client::{Client, ClientContext, Notices};
use crate::error::RDKafkaErrorCode::{self, *};
use crate::error::code_of;
use crate::message::{BorrowedHeaders, Headers, Place, Sent, Timestamp};
use crate::runtime::{Signal, lock};
use crate::topic_partition_list::Offset;

/// A record, whatever the types of its key and its payload.
pub(super) struct Parts<'a> {
    pub(super) topic: &'a str,
    pub(super) key: Option<&'a [u8]>,
    pub(super) payload: Option<&'a [u8]>,
    pub(super) partition: Option<i32>,
    pub(super) timestamp: Option<i64>,
    pub(super) headers: Option<&'a BorrowedHeaders>,
}

impl Parts<'_> {
    #[inline]
    pub(super) fn copy(&self) -> Sent {
        Sent::new(self.topic, self.key, self.payload, self.headers.cloned())
    }

    /// As librdkafka counts it against `message.max.bytes`.
    #[inline]
    fn size(&self) -> usize {
        const FRAMING: usize = 36;
        let with_length =
            |bytes: &[u8]| bytes.len() + (bytes.len() * 2).max(1).ilog2() as usize / 7 + 1;
        let headers = self.headers.into_iter().flat_map(Headers::iter);
        let headers = headers
            .map(|it| with_length(it.key.as_bytes()) + with_length(it.value.unwrap_or_default()));
        FRAMING
            + self.key.map_or(0, <[u8]>::len)
            + self.payload.map_or(0, <[u8]>::len)
            + headers.sum::<usize>()
    }

    #[inline]
    fn to_klamm(&self) -> Record<'_> {
        let mut record = Record::from_parts(self.topic, self.key, self.payload);
        if let Some(partition) = self.partition {
            record = record.partition(partition);
        }
        if let Some(millis) = self.timestamp {
            record = record.timestamp(millis);
        }
        match self.headers {
            Some(headers) => record.extend_headers(headers.for_klamm()),
            None => record,
        }
    }
}

/// What a delivery callback is told.
pub(super) struct Outcome<D> {
    pub(super) sent: Sent,
    pub(super) opaque: D,
    pub(super) place: Place,
    pub(super) error: Option<RDKafkaErrorCode>,
}

impl<D> Outcome<D> {
    pub(super) fn failed(
        (sent, opaque): (Sent, D),
        partition: Option<i32>,
        timestamp: Option<i64>,
        code: RDKafkaErrorCode,
    ) -> Self {
        let place = Place {
            partition: partition.unwrap_or(super::PARTITION_UA),
            offset: Offset::Invalid.to_raw().unwrap_or(-1),
            timestamp: timestamp.map_or(Timestamp::NotAvailable, Timestamp::CreateTime),
        };
        Self { sent, opaque, place, error: Some(code) }
    }
}

/// Wakes all who poll, and tells them that the lanes are worth a look.
struct Alarm {
    has_rung: AtomicBool,
    signal: Arc<Signal>,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.has_rung.store(true, SeqCst);
        self.signal.wake_all();
    }
}

/// On a cache line of its own, since the sender and the poller each write theirs for every record.
#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

pub(super) struct Outbox<D> {
    /// A transactional producer has none until it has its id.
    producer: OnceLock<Producer>,
    lanes: Apart<Mutex<Lanes<D>>>,
    /// Its lock is taken before that of the lanes.
    ended: Apart<Mutex<VecDeque<Outcome<D>>>>,
    /// It is the limit of both.
    in_flight: Arc<Apart<AtomicUsize>>,
    most_in_flight: usize,
    most_bytes: usize,
    notices: Arc<Notices>,
    alarm: Arc<Alarm>,
    waker: Waker,
}

impl<D: Send> Outbox<D> {
    pub(super) fn new(client: &Client<impl ClientContext>) -> Self {
        let most = client.config.number("queue.buffering.max.messages") as usize;
        let alarm =
            Arc::new(Alarm { has_rung: false.into(), signal: client.notices.signal.clone() });
        Self {
            producer: OnceLock::new(),
            lanes: Apart(Lanes::new().into()),
            ended: Apart::default(),
            in_flight: Arc::default(),
            most_in_flight: if most == 0 { usize::MAX } else { most },
            most_bytes: client.config.number("message.max.bytes") as usize,
            notices: client.notices.clone(),
            waker: alarm.clone().into(),
            alarm,
        }
    }

    pub(super) fn connect(&self, client: &Client<impl ClientContext>, producer: Producer) {
        let (monitor, in_flight) = (producer.monitor(), self.in_flight.clone());
        client.source.set(move |figures| {
            let metrics = monitor.metrics()?;
            figures.add_producer(&metrics, in_flight.0.load(SeqCst));
            Some(metrics.brokers)
        });
        _ = self.producer.set(producer);
    }

    pub(super) fn producer(&self) -> Option<&Producer> {
        self.producer.get()
    }

    pub(super) fn in_flight(&self) -> usize {
        self.in_flight.0.load(SeqCst)
    }

    /// Counts one more record as in flight, if it is within the limits.
    #[inline]
    pub(super) fn reserve(&self, parts: &Parts<'_>) -> Result<(), RDKafkaErrorCode> {
        if parts.size() > self.most_bytes {
            return Err(MessageSizeTooLarge);
        }
        let grown = self.in_flight.0.fetch_update(SeqCst, SeqCst, |count| {
            (count < self.most_in_flight).then_some(count + 1)
        });
        grown.map(drop).map_err(|_| QueueFull)
    }

    pub(super) fn release(&self, count: usize) {
        if count > 0 && self.in_flight.0.fetch_sub(count, SeqCst) == count {
            self.alarm.signal.wake_all();
        }
    }

    /// For a record that has been [reserved](Self::reserve).
    #[inline]
    pub(super) fn send(&self, parts: &Parts<'_>, opaque: D) -> Result<(), (RDKafkaErrorCode, D)> {
        let Some(producer) = self.producer() else { return Err((State, opaque)) };
        // Throughout, so that a lane has klamm's order.
        let mut lanes = lock(&self.lanes.0);
        let error = match producer.try_send(parts.to_klamm()) {
            Ok(delivery) => {
                lanes.push(parts, delivery, opaque, &mut Context::from_waker(&self.waker));
                return Ok(());
            }
            Err(error) => error,
        };
        self.notices.note_if_fatal(&error);
        let code = match error.kind() {
            _ if error.is_fatal() => Fatal,
            ErrorKind::Aborted => State,
            _ => self.code(&error, parts.topic),
        };
        Err((code, opaque))
    }

    /// Reports a record that klamm never got.
    pub(super) fn fail(&self, outcome: Outcome<D>) {
        lock(&self.ended.0).push_back(outcome);
        self.alarm.signal.wake_all();
    }

    /// With `None`, the client's signal tells of the next.
    #[inline]
    pub(super) fn next(&self) -> Option<Outcome<D>> {
        let mut ended = lock(&self.ended.0);
        if ended.is_empty() && self.alarm.has_rung.swap(false, SeqCst) {
            let add = |sent, entry, result| ended.push_back(self.outcome(sent, entry, result));
            lock(&self.lanes.0).collect(&mut Context::from_waker(&self.waker), add);
        }
        ended.pop_front()
    }

    /// Has the next look go through the lanes, even if klamm has yet to wake them.
    pub(super) fn look_again(&self) {
        self.waker.wake_by_ref();
    }

    #[inline]
    fn outcome(&self, sent: Sent, entry: Entry<D>, result: klamm::Result<Receipt>) -> Outcome<D> {
        match result {
            Ok(receipt) => {
                let offset = receipt.offset().or(Offset::Invalid.to_raw()).unwrap_or(-1);
                let place = Place {
                    partition: receipt.partition(),
                    offset,
                    timestamp: receipt.timestamp().into(),
                };
                Outcome { sent, opaque: entry.opaque, place, error: None }
            }
            Err(error) => {
                self.notices.note_if_fatal(&error);
                log::debug!("{error}");
                let (partition, code) = (
                    entry.partition.or(entry.delivery.partition()),
                    self.code(&error, sent.topic()),
                );
                Outcome::failed((sent, entry.opaque), partition, entry.timestamp, code)
            }
        }
    }

    fn code(&self, error: &klamm::Error, topic: &str) -> RDKafkaErrorCode {
        let has_topic = || self.producer().and_then(|it| it.partition_count(topic)).is_some();
        match error.kind() {
            ErrorKind::Timeout => MessageTimedOut,
            ErrorKind::Aborted if error.is_outcome_unknown() => PurgeInflight,
            ErrorKind::Aborted => PurgeQueue,
            ErrorKind::UnknownTopic if has_topic() => UnknownPartition,
            _ => code_of(error),
        }
    }
}
