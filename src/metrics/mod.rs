//! What a client or one of its handles has done, and what limits it.
//!
//! The figures are kept per batch and per fetch, under a lock that is held anyway. A snapshot
//! counts from when that was made. Take the difference of two for a recent period:
//!
//! ```no_run
//! # async fn example(producer: klamm::Producer) {
//! let before = producer.metrics();
//! tokio::time::sleep(std::time::Duration::from_secs(30)).await;
//! let recent = producer.metrics().since(&before);
//!
//! println!("{:.0} records a second", recent.records_per_second());
//! println!("p99: {:?}", recent.produce_latency.percentile(99.0));
//! for finding in recent.advice() {
//!     println!("{finding}");
//! }
//! # }
//! ```

#[macro_use]
mod figure;

mod advice;
mod client;
mod consumer;
#[cfg(feature = "metrics-025")]
mod export;
mod histogram;
mod monitor;
mod otlp;
mod producer;
mod share;
mod standard;

pub use advice::{Finding, FindingKind};
pub use client::{BrokerMetrics, BrokerState, ClientMetrics};
pub(crate) use consumer::ConsumerSetup;
pub use consumer::{
    ConsumerMetrics, HandlerMetrics, MembershipState, PartitionProgress, PartitionState,
    UnfinishedRecord,
};
pub use histogram::Histogram;
pub use monitor::Monitor;
pub(crate) use monitor::Source;
pub(crate) use otlp::Payload;
pub(crate) use producer::{Departure, ProducerSetup};
pub use producer::{Departures, PartitionLoad, ProducerMetrics};
pub use share::ShareConsumerMetrics;
pub(crate) use standard::Standard;
