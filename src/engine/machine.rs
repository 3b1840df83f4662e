//! What the engine needs of a handle's state machine.

use tokio::time::Instant;

use super::due::Due;
use super::lifecycle::Lifecycle;
use super::watchdog::Survey;
use crate::error::Error;

/// The driver calls these. A machine's own tasks and its handle add `handle_*` and `poll_*` methods
/// of their own, and a `*_due` method for each condition that somebody waits for.
pub(crate) trait Machine: Send + 'static {
    /// What its handle and its tasks share outside the lock.
    type Context: Send + Sync + 'static;
    type Metadata: Clone + Send + 'static;
    /// Work that needs I/O.
    type Task;

    fn lifecycle(&self) -> &Lifecycle;

    fn handle_metadata(&mut self, metadata: Self::Metadata, now: Instant);

    /// When the driver is next to call [`handle_timeout`](Self::handle_timeout) and
    /// [`poll_task`](Self::poll_task). It is asked after every change, so it must be cheap.
    fn poll_timeout(&self) -> Due;

    fn handle_timeout(&mut self, now: Instant);

    /// The next task to start.
    fn poll_task(&mut self) -> Option<Self::Task>;

    /// Lists all work that is waiting, for the watchdog. It runs about once a second.
    fn survey(&mut self, survey: &mut Survey<'_>);

    /// Takes in what was done without the lock, which must bring no condition nearer. It runs after
    /// each lock.
    #[inline]
    fn catch_up(&mut self) {}

    /// Brings whatever follows from the rest of the state up to date. It runs before each unlock.
    fn derive(&mut self);

    /// Fails all that is left with `reason`: `close.timeout.ms` has passed, or a task has died.
    fn end(&mut self, reason: Error);
}
