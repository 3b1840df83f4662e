//! The blocking share consumer.

use std::sync::Arc;
use std::time::Duration;

use super::runtime::Runtime;
use crate::health::Health;
use crate::metrics::{Monitor, ShareConsumerMetrics};
use crate::{Acknowledgement, Result, ShareRecord, TopicPartition};

const PRESENT: &str = "only closing takes the consumer";

/// A [`crate::ShareConsumer`] whose calls block. Its records can be acknowledged on any thread.
///
/// When it is dropped, it closes in the background. Call [`close`](Self::close) before the program
/// ends.
#[derive(Debug)]
pub struct ShareConsumer {
    inner: Option<crate::ShareConsumer>,
    runtime: Arc<Runtime>,
}

impl ShareConsumer {
    pub(super) fn new(inner: crate::ShareConsumer, runtime: Arc<Runtime>) -> Self {
        Self { inner: Some(inner), runtime }
    }

    /// Waits for the next record.
    ///
    /// # Errors
    ///
    /// As for [`crate::ShareConsumer::recv`].
    pub fn recv(&mut self) -> Result<ShareRecord> {
        self.runtime.block_on(self.inner.as_mut().expect(PRESENT).recv())
    }

    /// Like [`recv`](Self::recv), or `None` if no record comes within `timeout`.
    ///
    /// # Errors
    ///
    /// As for `recv`.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<ShareRecord>> {
        self.runtime.block_on_for(timeout, self.inner.as_mut().expect(PRESENT).recv())
    }

    /// Waits for the broker's answer, as in `worker.wait(record.accept())`.
    ///
    /// # Errors
    ///
    /// As for an [`Acknowledgement`].
    pub fn wait(&self, acknowledgement: Acknowledgement) -> Result<()> {
        self.runtime.block_on(acknowledgement)
    }

    /// As [`crate::ShareConsumer::subscribe`].
    ///
    /// # Errors
    ///
    /// As for that.
    pub fn subscribe(&mut self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        self.inner.as_mut().expect(PRESENT).subscribe(topics)
    }

    /// As [`crate::ShareConsumer::assignment`].
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.inner.as_ref().expect(PRESENT).assignment()
    }

    /// As [`crate::ShareConsumer::health`].
    pub fn health(&self) -> Health {
        self.inner.as_ref().expect(PRESENT).health()
    }

    /// As [`crate::ShareConsumer::metrics`].
    pub fn metrics(&self) -> ShareConsumerMetrics {
        self.inner.as_ref().expect(PRESENT).metrics()
    }

    /// As [`crate::ShareConsumer::monitor`].
    pub fn monitor(&self) -> Monitor<ShareConsumerMetrics> {
        self.inner.as_ref().expect(PRESENT).monitor()
    }

    /// Sends the acknowledgements that are waiting, releases all other records, and leaves the group.
    ///
    /// # Errors
    ///
    /// As for [`crate::ShareConsumer::close`].
    pub fn close(mut self) -> Result<()> {
        self.runtime.block_on(self.inner.take().expect(PRESENT).close())
    }
}

impl Drop for ShareConsumer {
    fn drop(&mut self) {
        if let Some(inner) = self.inner.take() {
            self.runtime.see_through(inner.close());
        }
    }
}
