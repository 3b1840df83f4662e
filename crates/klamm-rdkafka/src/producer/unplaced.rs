//! Records for a custom partitioner, which cannot choose until their topic has been looked up.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use klamm::TopicPartition;

use super::Partitioner;
use super::outbox::{Outbox, Outcome, Parts};
use crate::error::RDKafkaErrorCode::{self, MessageTimedOut, PurgeQueue, QueueFull};
use crate::message::Sent;
use crate::runtime::lock;

struct Waiting<D> {
    ticket: (Sent, D),
    timestamp: i64,
    since: Instant,
}

/// They count as in flight, which is their limit.
pub(super) struct Unplaced<D> {
    topics: Mutex<BTreeMap<String, VecDeque<Waiting<D>>>>,
    /// Zero for none.
    timeout: Duration,
}

impl<D: Send> Unplaced<D> {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { topics: Mutex::default(), timeout }
    }

    pub(super) fn push(&self, ticket: (Sent, D), timestamp: i64) {
        let topic = ticket.0.topic().into();
        lock(&self.topics).entry(topic).or_default().push_back(Waiting {
            ticket,
            timestamp,
            since: Instant::now(),
        });
    }

    /// Sends those that can go, in each topic's order. Returns whether none is left.
    pub(super) fn place(&self, partitioner: &impl Partitioner, outbox: &Outbox<D>) -> bool {
        let mut topics = lock(&self.topics);
        topics.retain(|topic, queue| {
            while let Some(Waiting { ticket, timestamp, since }) = queue.pop_front() {
                let has_expired = !self.timeout.is_zero() && since.elapsed() >= self.timeout;
                match send(topic, ticket, timestamp, partitioner, outbox) {
                    Ok(()) => {}
                    Err((QueueFull, ticket)) if !has_expired => {
                        queue.push_front(Waiting { ticket, timestamp, since });
                        return true;
                    }
                    Err((code, ticket)) => {
                        let code = if code == QueueFull { MessageTimedOut } else { code };
                        outbox.fail(Outcome::failed(ticket, None, Some(timestamp), code));
                    }
                }
            }
            false
        });
        topics.is_empty()
    }

    pub(super) fn purge(&self, outbox: &Outbox<D>) {
        for Waiting { ticket, timestamp, .. } in
            std::mem::take(&mut *lock(&self.topics)).into_values().flatten()
        {
            outbox.fail(Outcome::failed(ticket, None, Some(timestamp), PurgeQueue));
        }
    }
}

/// `QueueFull` means that it has to wait.
fn send<D: Send>(
    topic: &str,
    ticket: (Sent, D),
    timestamp: i64,
    partitioner: &impl Partitioner,
    outbox: &Outbox<D>,
) -> Result<(), (RDKafkaErrorCode, (Sent, D))> {
    let Some((producer, count)) =
        outbox.producer().and_then(|it| Some((it, it.partition_count(topic)?)))
    else {
        return Err((QueueFull, ticket));
    };
    let (sent, has_leader) =
        (ticket.0.clone(), |number| producer.has_leader(&TopicPartition::new(topic, number)));
    let partition = Some(partitioner.partition(topic, sent.key(), count, has_leader))
        .filter(|it| (0..count).contains(it));
    if partition.is_none() {
        return Err((RDKafkaErrorCode::UnknownPartition, ticket));
    }
    let (key, payload, headers) = (sent.key(), sent.payload(), sent.headers());
    let outcome = outbox.send(
        &Parts { topic, key, payload, partition, timestamp: Some(timestamp), headers },
        ticket.1,
    );
    outcome.map_err(|(code, opaque)| (code, (ticket.0, opaque)))
}
