//! The API of the [`rdkafka`](https://crates.io/crates/rdkafka) crate, 0.40, on the klamm Kafka client.
//! It is independent of that project and of librdkafka, and has none of their code.
//!
//! ```toml
//! rdkafka = { package = "klamm-rdkafka", git = "..." }
//! ```
//!
//! ```
//! # use klamm_rdkafka as rdkafka;
//! use std::time::Duration;
//! use rdkafka::ClientConfig;
//! use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let cluster = rdkafka::mocking::MockCluster::new(1)?;
//! # let brokers = cluster.bootstrap_servers();
//! let producer: FutureProducer = ClientConfig::new().set("bootstrap.servers", brokers).create()?;
//! let record = FutureRecord::to("orders").key("o-17").payload("paid");
//! producer.send(record, Duration::ZERO).await.map_err(|(error, _)| error)?;
//!
//! // klamm's own API, with the same settings.
//! let partitions = producer.client().klamm().partitions("orders").await?;
//! # assert_eq!(partitions.len(), 4);
//! # Ok(()) }
//! ```
//!
//! klamm's `docs/migrating.md` has the table of what differs.
#![forbid(unsafe_code)]

pub mod admin;
pub mod client;
pub mod config;
pub mod consumer;
pub mod error;
pub mod groups;
pub mod message;
pub mod metadata;
pub mod mocking;
pub mod producer;
mod runtime;
pub mod statistics;
pub mod topic_partition_list;
pub mod types;
pub mod util;

pub use client::ClientContext;
pub use config::ClientConfig;
pub use klamm;
pub use message::{Message, Timestamp};
pub use statistics::Statistics;
pub use topic_partition_list::{Offset, TopicPartitionList};
pub use util::IntoOpaque;
