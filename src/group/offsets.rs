//! Passing a consumer's offsets into a producer's transaction.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use futures::channel::oneshot;
use futures::future::{FutureExt, Shared};

use crate::cluster::rpc::{CommittedOffset, GroupMetadata};
use crate::error::Error;
use crate::types::TopicPartition;
use crate::util::lock;

/// How far a consumer has got, together with its generation in its group at that moment. The group
/// refuses these offsets once the partitions may have passed to another member.
///
/// Made by [`Consumer::group_offsets`](crate::Consumer::group_offsets), for
/// [`Transaction::send_offsets`](crate::Transaction::send_offsets).
#[derive(Clone, Debug, PartialEq)]
pub struct GroupOffsets {
    pub(crate) group: GroupMetadata,
    pub(crate) offsets: BTreeMap<TopicPartition, CommittedOffset>,
    /// The consumer's last renewal of its commits, which would undo these if it came after them.
    pub(crate) renewal: RenewalEnd,
    /// One for each partition.
    pub(crate) losses: Vec<Loss>,
    /// One for each partition, in their order.
    pub(crate) receipts: Vec<CommitReceipt>,
}

impl GroupOffsets {
    /// Why the consumer has lost one of the partitions since, if it has.
    ///
    /// The group may take the offsets all the same: a member that comes back can get its old generation
    /// again. It then reads from a commit that lacks them.
    pub(crate) fn loss(&self) -> Option<&Error> {
        self.losses.iter().find_map(Loss::cause)
    }
}

/// Tells whether one period of owning a partition has ended without a chance to commit.
#[derive(Clone, Debug, Default)]
pub(crate) struct Loss(Arc<OnceLock<Error>>);

impl Loss {
    pub(crate) fn set(&self, cause: Error) {
        _ = self.0.set(cause);
    }

    pub(crate) fn cause(&self) -> Option<&Error> {
        self.0.get()
    }
}

/// It is no part of what makes two [`GroupOffsets`] equal.
impl PartialEq for Loss {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

// It is set once, and whole.
impl std::panic::UnwindSafe for Loss {}
impl std::panic::RefUnwindSafe for Loss {}

/// Tells a consumer which offset of a partition a transaction has committed.
#[derive(Clone, Debug, Default)]
pub(crate) struct CommitReceipt(Arc<Mutex<Option<i64>>>);

impl CommitReceipt {
    pub(crate) fn set(&self, offset: i64) {
        *lock(&self.0) = Some(offset);
    }

    pub(crate) fn take(&self) -> Option<i64> {
        lock(&self.0).take()
    }
}

/// It is no part of what makes two [`GroupOffsets`] equal.
impl PartialEq for CommitReceipt {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// Tells when a renewal of committed offsets is over. The default one is.
#[derive(Clone, Debug, Default)]
pub(crate) struct RenewalEnd(Option<Shared<oneshot::Receiver<()>>>);

impl RenewalEnd {
    /// The renewal ends when the sender is dropped.
    pub(crate) fn new() -> (oneshot::Sender<()>, Self) {
        let (sender, receiver) = oneshot::channel();
        (sender, Self(Some(receiver.shared())))
    }

    pub(crate) async fn wait(&self) {
        if let Some(end) = self.0.clone() {
            _ = end.await;
        }
    }
}

/// It is no part of what makes two [`GroupOffsets`] equal.
impl PartialEq for RenewalEnd {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

// A panic cannot leave it half changed, and `GroupOffsets` promises both.
impl std::panic::UnwindSafe for RenewalEnd {}
impl std::panic::RefUnwindSafe for RenewalEnd {}
