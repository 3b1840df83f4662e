//! Taking snapshots from another task.

use std::fmt;
use std::sync::Weak;

use crate::health::{Checkup, Health};

/// The shared state of a client or a handle.
pub(crate) trait Source<M>: Checkup {
    fn snapshot(&self) -> M;
}

/// Reads the figures and the health of a client or a handle from any task, without keeping it alive.
/// Made by [`Consumer::monitor`](crate::Consumer::monitor), and by the method of that name on each.
pub struct Monitor<M>(pub(crate) Weak<dyn Source<M>>);

impl<M> Monitor<M> {
    /// The figures since it was made, or `None` once it has ended and been dropped.
    pub fn metrics(&self) -> Option<M> {
        self.0.upgrade().map(|source| source.snapshot())
    }

    /// Its health, or `None` once it has ended and been dropped.
    pub fn health(&self) -> Option<Health> {
        self.0.upgrade().map(|source| source.health())
    }
}

impl<M> Clone for Monitor<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M> fmt::Debug for Monitor<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor").finish_non_exhaustive()
    }
}
