//! A client's figures, and those of each broker.

use std::time::Duration;

use super::Histogram;
use super::figure::Figure;
use crate::error::Error;
use crate::health::Health;
use crate::types::BrokerAddress;

snapshot! {
    /// What a client and all its handles have done together. Made by
    /// [`Client::metrics`](crate::Client::metrics).
    ClientMetrics as "klamm_client" {
        /// The problems of the client and of all its handles.
        health: Health,
        /// All connections to each broker.
        brokers: Vec<BrokerMetrics>,
    }
}

/// The connections to one broker. A snapshot has those that were dialled, sorted by id.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BrokerMetrics {
    /// `None` for a bootstrap address that is no broker's own.
    pub id: Option<i32>,
    /// Where it was dialled.
    pub address: BrokerAddress,
    /// How it stands now.
    pub state: BrokerState,
    /// How many connections are open now.
    pub open_connections: usize,
    /// How many have been opened.
    pub connections: u64,
    /// Dials that failed, and connections that failed with requests on them. A refusal in a
    /// response is none: the handle counts those.
    pub errors: u64,
    /// The last of them, however long ago.
    pub last_error: Option<Error>,
    /// How long its latest answer took, of those that it was not allowed to hold back.
    pub round_trip: Option<Duration>,
    /// Requests that were answered, or that were written and want no answer.
    pub requests: u64,
    /// Their size.
    pub bytes_sent: u64,
    /// The size of their responses.
    pub bytes_received: u64,
    /// For each request, from sending it to its answer. A fetch's includes its wait for records.
    pub request_latency: Histogram,
    /// For how long in all it has imposed pauses for a quota. The client sums its handles'.
    pub throttled: Duration,
    /// The length of each such pause.
    pub throttle_time: Histogram,
}

// Its error never changes, and the snapshots that hold it promise both.
impl std::panic::UnwindSafe for BrokerMetrics {}
impl std::panic::RefUnwindSafe for BrokerMetrics {}

/// How the connections to a broker stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BrokerState {
    /// None is open, and none is needed.
    Idle,
    /// The first is being opened.
    Connecting,
    /// At least one is open.
    Connected,
    /// A dial or a connection has failed, and nothing has connected or been answered since. That is
    /// forgotten after half a minute without an attempt.
    Down,
}

impl BrokerMetrics {
    pub(crate) fn new(address: BrokerAddress) -> Self {
        Self {
            id: None,
            address,
            state: BrokerState::Idle,
            open_connections: 0,
            connections: 0,
            errors: 0,
            last_error: None,
            round_trip: None,
            requests: 0,
            bytes_sent: 0,
            bytes_received: 0,
            request_latency: Histogram::default(),
            throttled: Duration::ZERO,
            throttle_time: Histogram::default(),
        }
    }

    /// Adds what other connections to the same address have done.
    pub(crate) fn add(&mut self, other: &Self) {
        self.id = self.id.or(other.id);
        self.open_connections += other.open_connections;
        self.connections += other.connections;
        self.errors += other.errors;
        self.requests += other.requests;
        self.bytes_sent += other.bytes_sent;
        self.bytes_received += other.bytes_received;
        self.request_latency.add_all(&other.request_latency);
        self.throttled += other.throttled;
        self.throttle_time.add_all(&other.throttle_time);
    }

    /// How it stood in an earlier snapshot, or before its first connection.
    pub(super) fn as_in(&self, earlier: &[Self]) -> Self {
        let same = earlier.iter().find(|it| it.address == self.address);
        same.cloned().unwrap_or_else(|| Self::new(self.address.clone()))
    }
}

impl Figure for BrokerMetrics {
    fn since(&self, earlier: &Self) -> Self {
        Self {
            connections: self.connections.since(&earlier.connections),
            errors: self.errors.since(&earlier.errors),
            requests: self.requests.since(&earlier.requests),
            bytes_sent: self.bytes_sent.since(&earlier.bytes_sent),
            bytes_received: self.bytes_received.since(&earlier.bytes_received),
            request_latency: self.request_latency.since(&earlier.request_latency),
            throttled: self.throttled.since(&earlier.throttled),
            throttle_time: self.throttle_time.since(&earlier.throttle_time),
            ..self.clone()
        }
    }
}

impl Figure for Vec<BrokerMetrics> {
    fn since(&self, earlier: &Self) -> Self {
        self.iter().map(|broker| broker.since(&broker.as_in(earlier))).collect()
    }
}
