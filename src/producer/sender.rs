//! The task that carries batches to one broker. It owns the connection.

use std::time::Duration;

use futures::stream::{FuturesOrdered, StreamExt};
use tokio::time::Instant;

use super::accumulator::{Accumulator, Shared};
use super::partition::Outgoing;
use super::queue::Answer;
use super::request;
use crate::cluster::{Link, Urgency};
use crate::engine::Waiter;
use crate::net::{Connection, Event, Failure, Gauge, Peer, Tag};
use crate::types::NodeId;
use crate::util::{Pool, from_millis};
use crate::wire::messages::{ProduceRequest, ProduceResponse};

/// The batches of one request.
struct Request {
    batches: Vec<Outgoing>,
    /// Whether their partitions were added to a transaction beforehand, as version 1 has it.
    is_transaction_v1: bool,
    sent_at: Instant,
}

impl Request {
    fn size(&self) -> usize {
        self.batches.iter().map(|batch| batch.body.size()).sum()
    }
}

impl Tag for Request {}

pub(super) struct Sender<'a> {
    shared: &'a Shared,
    node: NodeId,
    link: Link,
    /// How long the broker takes to answer, smoothed.
    round_trip: Duration,
    gauge: Gauge,
    throttled_until: Instant,
}

impl<'a> Sender<'a> {
    pub(super) fn new(shared: &'a Shared, node: NodeId) -> Self {
        let settings = &shared.settings;
        Self {
            shared,
            node,
            link: shared.cluster.link(&settings.common, Pool::new(0)),
            round_trip: Duration::ZERO,
            gauge: Gauge::new(*settings.common.request_timeout, *settings.producer.max_in_flight),
            throttled_until: Instant::now(),
        }
    }

    pub(super) async fn run(mut self) {
        let node = self.node;
        let mut has_batches = self.shared.waiter(move |it| it.connect_due(node));
        let mut is_due = self.shared.waiter(move |it| it.send_due(node));
        loop {
            let destination = has_batches.next(|it, _| it.metadata().destination(node).ok()).await;
            let connection = self.link.connect(&destination).await;
            self.shared.lock().handle_connect(node, connection.as_ref().err(), Instant::now());
            if let Ok(connection) = connection {
                self.gauge.reset(connection.peer().round_trip());
                self.serve(connection, &mut is_due).await;
            }
        }
    }

    /// Returns once the connection has closed or its broker has moved, and every request on it is
    /// settled, so that no batch on the next connection can overtake one of them.
    async fn serve(
        &mut self,
        mut connection: Connection<Request>,
        is_due: &mut Waiter<'_, Accumulator>,
    ) {
        let (shared, peer) = (self.shared, connection.peer().clone());
        let (mut compressing, mut compressing_bytes) = (FuturesOrdered::new(), 0);
        let mut is_retiring = false;
        while !is_retiring || connection.outstanding() + compressing.len() > 0 {
            let has_room = connection.outstanding() + compressing.len()
                < *shared.settings.producer.max_in_flight;
            // Batches that no core is free for do better to keep growing.
            let has_cores =
                shared.compressors.as_ref().is_none_or(|it| it.has_cores_beside(compressing_bytes));
            let may_drain = has_room && has_cores && !is_retiring && !connection.is_closed();
            let (node, spacing) = (self.node, self.spacing());
            tokio::select! {
                biased;
                event = connection.next_event(), if !is_retiring || connection.outstanding() > 0 => match event {
                    Event::Outcome(request, outcome) => {
                        self.settle(request, connection.decode::<ProduceRequest>(outcome), &peer);
                    }
                    Event::Oversize(size) => connection.admit(size),
                    Event::Closed(failure) => {
                        // With `acks=0`, closing the connection is all that a broker can say.
                        if failure.is_some() {
                            shared.cluster.request_refresh(Urgency::Soon);
                        }
                        is_retiring = true;
                    }
                },
                Some((request, raw_size)) = compressing.next() => {
                    compressing_bytes -= raw_size;
                    self.send(&mut connection, Request { sent_at: Instant::now(), ..request });
                }
                request = is_due.when_due(|it, now| drain(it, (node, &peer), spacing, now)), if may_drain => {
                    match request {
                        None => is_retiring = true,
                        Some(request) if request.batches.is_empty() => {}
                        Some(request) if shared.compressors.is_none() => self.send(&mut connection, request),
                        Some(request) => {
                            compressing_bytes += request.size();
                            compressing.push_back(compress(shared, request));
                        }
                    }
                }
            }
        }
    }

    /// Without a linger, batches that are not full grow while a request is in flight. They do not
    /// wait out a long round trip, though: the permitted requests are spread evenly over it.
    fn spacing(&self) -> Duration {
        const TIMER_RESOLUTION: Duration = Duration::from_millis(1);
        (self.round_trip / *self.shared.settings.producer.max_in_flight as u32)
            .max(TIMER_RESOLUTION)
    }

    fn send(&self, connection: &mut Connection<Request>, request: Request) {
        let (message, limits) =
            request::build(&request.batches, request.is_transaction_v1, &self.shared.settings);
        connection.send(&message, limits, request);
    }

    fn settle(&mut self, request: Request, result: Result<ProduceResponse, Failure>, peer: &Peer) {
        let (size, now) = (request.size(), Instant::now());
        let Request { batches, sent_at, .. } = request;
        let throttle = result.as_ref().ok().map(|response| from_millis(response.throttle_time_ms));
        if result.is_ok() {
            self.round_trip = (self.round_trip * 3 + (now - sent_at)) / 4;
            self.gauge.note(size, sent_at, now);
        }
        let (answers, hints) = request::answers(&batches, result, &self.shared.settings, peer);
        if answers.iter().filter_map(Answer::error).any(|error| error.is_retriable()) {
            self.shared.cluster.apply_hints(&hints);
            self.shared.cluster.request_refresh(Urgency::Soon);
        }
        let mut accumulator = self.shared.lock();
        if let Some(throttle) = throttle {
            let metrics = &mut accumulator.ledger_mut().metrics;
            metrics.requests += 1;
            metrics.request_latency.add(now - sent_at);
            // The pauses that pipelined requests are given overlap.
            let from = self.throttled_until.max(now);
            self.throttled_until = from.max(now + throttle);
            metrics.throttled += self.throttled_until - from;
        }
        accumulator.handle_response(
            self.node,
            batches.iter().zip(answers),
            self.gauge.useful_size(),
            now,
        );
    }
}

/// `None` if the broker is no longer where the connection leads.
fn drain(
    accumulator: &mut Accumulator,
    (node, peer): (NodeId, &Peer),
    spacing: Duration,
    now: Instant,
) -> Option<Request> {
    if accumulator.metadata().has_moved(peer.destination()) {
        return None;
    }
    let is_transaction_v1 = accumulator.transaction().is_some_and(|it| !it.is_v2());
    Some(Request {
        batches: accumulator.drain(node, spacing, now),
        is_transaction_v1,
        sent_at: now,
    })
}

/// Also returns the size that it had.
async fn compress(shared: &Shared, mut request: Request) -> (Request, usize) {
    let raw_size = request.size();
    if let Some(compressors) = &shared.compressors {
        compressors.compress(&mut request.batches).await;
        shared.lock().keep_encoded(request.batches.iter().filter(|it| compressors.applies_to(it)));
    }
    (request, raw_size)
}
