//! The blocking producer.

use std::sync::Arc;

use super::runtime::Runtime;
use crate::health::Health;
use crate::metrics::{Monitor, ProducerMetrics};
use crate::util::emit;
use crate::{Receipt, Record, Result};

/// A [`crate::Producer`] whose calls block. Clone it to share it between threads.
///
/// When the last clone is dropped, it closes in the background. Call [`close`](Self::close) before
/// the program ends.
#[derive(Clone, Debug)]
pub struct Producer {
    inner: crate::Producer,
    owner: Arc<Owner>,
}

/// What the clones share, so that the last of them closes.
#[derive(Debug)]
struct Owner {
    producer: crate::Producer,
    runtime: Arc<Runtime>,
}

impl Producer {
    pub(super) fn new(inner: crate::Producer, runtime: Arc<Runtime>) -> Self {
        Self { owner: Arc::new(Owner { producer: inner.clone(), runtime }), inner }
    }

    /// Puts a record in its partition's queue, and waits only for room and metadata.
    ///
    /// # Errors
    ///
    /// As for [`crate::Producer::send`].
    pub fn send(&self, record: Record<'_>) -> Result<Delivery> {
        self.owner.runtime.block_on(self.inner.send(record)).map(|inner| self.delivery(inner))
    }

    /// Like [`send`](Self::send), but never waits.
    ///
    /// # Errors
    ///
    /// As for [`crate::Producer::try_send`].
    pub fn try_send(&self, record: Record<'_>) -> Result<Delivery> {
        self.inner.try_send(record).map(|inner| self.delivery(inner))
    }

    /// Sends all queued records without lingering, and waits for their outcomes.
    ///
    /// # Errors
    ///
    /// As for [`crate::Producer::flush`].
    pub fn flush(&self) -> Result<()> {
        self.owner.runtime.block_on(self.inner.flush())
    }

    /// Closes the producer and all its clones, and waits for up to `close.timeout.ms` for the
    /// outcomes of its records.
    ///
    /// # Errors
    ///
    /// As for [`crate::Producer::close`].
    pub fn close(&self) -> Result<()> {
        self.owner.runtime.block_on(self.inner.close())
    }

    /// As [`Producer::health`](crate::Producer::health).
    pub fn health(&self) -> Health {
        self.inner.health()
    }

    /// As [`Producer::metrics`](crate::Producer::metrics).
    pub fn metrics(&self) -> ProducerMetrics {
        self.inner.metrics()
    }

    /// As [`Producer::monitor`](crate::Producer::monitor).
    pub fn monitor(&self) -> Monitor<ProducerMetrics> {
        self.inner.monitor()
    }

    fn delivery(&self, inner: crate::Delivery) -> Delivery {
        Delivery { inner, runtime: self.owner.runtime.clone() }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let producer = self.producer.clone();
        self.runtime.see_through(async move {
            if let Err(error) = producer.close().await {
                let topic = error.topic();
                producer.log_scope().run(
                    || emit!(warn, topic, %error, "a dropped producer had records that failed"),
                );
            }
        });
    }
}

/// The outcome of one record that is in the producer's queue. The record is sent either way.
#[derive(Debug)]
#[must_use = "wait for the delivery, or detach it and learn of failures from flush or close"]
pub struct Delivery {
    inner: crate::Delivery,
    runtime: Arc<Runtime>,
}

impl Delivery {
    /// Waits until the record is written, for at most `delivery.timeout.ms`.
    ///
    /// # Errors
    ///
    /// As for a [`crate::Delivery`].
    pub fn wait(self) -> Result<Receipt> {
        self.runtime.block_on(self.inner)
    }

    /// Gives up this record's receipt. If it fails, the next [`flush`](Producer::flush) or
    /// [`close`](Producer::close) says so.
    pub fn detach(self) {}
}
