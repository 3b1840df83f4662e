//! A producer and a consumer for programs without a runtime. Needs the feature `blocking`.
//!
//! A [`Client`] starts one thread for the background work of all its handles, so heartbeats,
//! fetches and sends go on between your calls. The thread ends after the last handle has closed.
//!
//! ```no_run
//! # fn example() -> klamm::Result<()> {
//! use klamm::{Client, Record};
//!
//! let client = Client::builder("localhost:9092").connect_blocking()?;
//!
//! let producer = client.producer(|it| it.build())?;
//! producer.send(Record::new("orders", "paid").key("o-17"))?.wait()?;
//! producer.close()?;
//!
//! let mut consumer = client.consumer(|it| it.group_id("billing").subscribe(["orders"]))?;
//! for record in &consumer.recv()? {
//!     println!("{:?}", record.value());
//! }
//! consumer.commit()?;
//! consumer.close()
//! # }
//! ```
//!
//! Inside an async runtime these calls work too, but hold up its thread as any blocking call does.
//! Dropping a handle never blocks.

mod consumer;
mod producer;
mod runtime;
mod share;

use std::sync::Arc;

pub use consumer::Consumer;
pub use producer::{Delivery, Producer};
use runtime::Runtime;
pub use share::ShareConsumer;

use crate::health::Health;
use crate::metrics::{ClientMetrics, Monitor};
use crate::{
    ClientBuilder, ConsumerBuilder, ProducerBuilder, Result, ShareConsumerBuilder, TopicPartition,
};

impl ClientBuilder {
    /// Like [`connect`](Self::connect), for a program without a runtime. Needs the feature
    /// `blocking`.
    ///
    /// # Errors
    ///
    /// As for `connect`, or if no thread can be started.
    pub fn connect_blocking(self) -> Result<Client> {
        let runtime = Runtime::start()?;
        Ok(Client { inner: runtime.block_on(self.connect())?, runtime })
    }
}

/// Makes blocking producers and consumers. Made by [`ClientBuilder::connect_blocking`].
///
/// It is cheap to clone, and its handles go on working after it is dropped.
#[derive(Clone, Debug)]
pub struct Client {
    inner: crate::Client,
    runtime: Arc<Runtime>,
}

impl Client {
    /// Makes the producer that `build` configures and builds.
    ///
    /// # Errors
    ///
    /// That of `build`.
    pub fn producer(
        &self,
        build: impl FnOnce(ProducerBuilder) -> Result<crate::Producer>,
    ) -> Result<Producer> {
        let _context = self.runtime.enter();
        Ok(Producer::new(build(self.inner.producer())?, self.runtime.clone()))
    }

    /// Makes the consumer that `build` configures, and subscribes or assigns.
    ///
    /// # Errors
    ///
    /// That of `build`.
    pub fn consumer(
        &self,
        build: impl FnOnce(ConsumerBuilder) -> Result<crate::Consumer>,
    ) -> Result<Consumer> {
        let _context = self.runtime.enter();
        Ok(Consumer::new(build(self.inner.consumer())?, self.runtime.clone()))
    }

    /// Makes the share consumer that `build` configures and subscribes.
    ///
    /// # Errors
    ///
    /// That of `build`.
    pub fn share_consumer(
        &self,
        build: impl FnOnce(ShareConsumerBuilder) -> Result<crate::ShareConsumer>,
    ) -> Result<ShareConsumer> {
        let _context = self.runtime.enter();
        Ok(ShareConsumer::new(build(self.inner.share_consumer())?, self.runtime.clone()))
    }

    /// As [`Client::set_sasl_credentials`](crate::Client::set_sasl_credentials).
    ///
    /// # Errors
    ///
    /// The same.
    pub fn set_sasl_credentials(
        &self,
        username: impl Into<String>,
        password: impl Into<String>,
    ) -> Result<()> {
        self.inner.set_sasl_credentials(username, password)
    }

    /// As [`Client::health`](crate::Client::health).
    pub fn health(&self) -> Health {
        self.inner.health()
    }

    /// As [`Client::metrics`](crate::Client::metrics).
    pub fn metrics(&self) -> ClientMetrics {
        self.inner.metrics()
    }

    /// As [`Client::monitor`](crate::Client::monitor).
    pub fn monitor(&self) -> Monitor<ClientMetrics> {
        self.inner.monitor()
    }

    /// The partitions that `topic` has now.
    ///
    /// # Errors
    ///
    /// As for [`crate::Client::partitions`].
    pub fn partitions(&self, topic: &str) -> Result<Vec<TopicPartition>> {
        self.runtime.block_on(self.inner.partitions(topic))
    }
}
