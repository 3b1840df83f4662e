//! A record that a broker has locked for this member.

use std::sync::{Arc, OnceLock};

use tokio::sync::oneshot;

use super::outbox::Outbox;
use crate::error::{Error, ErrorKind, Result};
use crate::types::{NodeId, TopicId, TopicPartition};

/// A partition as the protocol names it, which tells a recreated topic from the old one.
pub(super) type PartitionId = (TopicId, i32);

/// Whoever waits for the outcome of an acknowledgement.
pub(super) type Waiter = oneshot::Sender<Result<()>>;

/// Where a record came from, and so where its acknowledgement must go.
#[derive(Clone)]
pub(super) struct Source {
    pub(super) node: NodeId,
    pub(super) id: PartitionId,
    pub(super) name: TopicPartition,
}

/// One delivery of a record. It cannot speak for a later delivery of the same record.
pub(super) struct AcquiredRecord {
    pub(super) source: Source,
    pub(super) offset: i64,
    /// Why its lock is gone.
    pub(super) loss: OnceLock<Error>,
}

impl AcquiredRecord {
    pub(super) fn new(source: Source, offset: i64) -> Arc<Self> {
        Arc::new(Self { source, offset, loss: OnceLock::new() })
    }

    pub(super) fn key(&self) -> (PartitionId, i64) {
        (self.source.id, self.offset)
    }

    /// A failure that no waiter listens for goes to the application.
    pub(super) fn answer(
        &self,
        waiters: impl IntoIterator<Item = Waiter>,
        outcome: Result<(), &Error>,
        outbox: &mut Outbox,
    ) {
        for waiter in waiters {
            if let Err(cause) = outcome {
                outbox.metrics.failed_acknowledgements += 1;
                outbox.processing.failed(cause);
            }
            if let Err(Err(unseen)) = waiter.send(outcome.map_err(|cause| self.failure(cause))) {
                outbox.unacknowledged(unseen);
            }
        }
    }

    fn failure(&self, cause: &Error) -> Error {
        let (name, offset) = (&self.source.name, self.offset);
        let message =
            format!("acknowledging offset {offset} of {name} failed, so it may come again");
        let error = Error::new(ErrorKind::Unacknowledged, message);
        let error = error.with_code_of(cause).with_partition(name).with_offset(offset);
        let error = if cause.is_outcome_unknown() { error.outcome_unknown() } else { error };
        error.caused_by(cause.clone())
    }
}
