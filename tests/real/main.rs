//! Tests that need Apache Kafka itself, other clients, or brokers that fail.
//! Each starts with `RealKafka::shared()`, `exclusive()` or `private()`.

mod admin;
mod cluster;
mod consumer_logs;
mod decoding;
mod embedded;
mod groups;
#[cfg(feature = "metrics-025")]
mod monitoring;
mod producer;
#[path = "../behaviour/programs.rs"]
mod programs;
#[cfg(feature = "schema-registry-converter-6")]
mod registry;
mod rig;
#[cfg(all(feature = "keystores", feature = "scram"))]
mod security;
mod settings;
mod share;
mod transactions;
