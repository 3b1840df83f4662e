//! `fetch.buffer.bytes`: room is reserved before a fetch, and freed when its records are handed
//! out.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::util::KIB;

pub(super) struct Budget {
    /// In KiB. It is fair, so no broker's fetcher is starved by another's.
    room: Arc<Semaphore>,
    limit: usize,
}

/// Reserved room, which is freed when this is dropped.
pub(super) struct Charge(OwnedSemaphorePermit);

impl Budget {
    pub(super) fn new(limit: usize) -> Self {
        Self { room: Arc::new(Semaphore::new(limit.div_ceil(KIB))), limit }
    }

    /// The most that one of `fetchers` asks for. One share stays over for what waits to be read,
    /// even while every broker holds a fetch.
    pub(super) fn share(&self, fetchers: usize) -> usize {
        // In whole KiB, or the shares would round up to more than there is.
        (self.limit / KIB / (fetchers.max(1) + 1)).max(1) * KIB
    }

    /// The same with next to nothing left over, for while nothing waits to be read.
    pub(super) fn whole_share(&self, fetchers: usize) -> usize {
        ((self.limit - self.limit / 16) / fetchers.max(1)).max(self.share(fetchers))
    }

    pub(super) fn try_reserve(&self, bytes: usize) -> Option<Charge> {
        self.room.clone().try_acquire_many_owned(self.permits(bytes)).ok().map(Charge)
    }

    pub(super) async fn reserve(&self, bytes: usize) -> Charge {
        Charge(
            self.room
                .clone()
                .acquire_many_owned(self.permits(bytes))
                .await
                .expect("it is never closed"),
        )
    }

    fn permits(&self, bytes: usize) -> u32 {
        bytes.clamp(1, self.limit).div_ceil(KIB) as u32
    }
}

impl Charge {
    /// Frees all but the room for `bytes`.
    pub(super) fn shrink_to(&mut self, bytes: usize) {
        drop(self.0.split(self.0.num_permits().saturating_sub(bytes.div_ceil(KIB))));
    }
}
