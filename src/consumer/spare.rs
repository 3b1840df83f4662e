//! A fetcher's second connection. A broker serves one request of a connection at a time, so a seek
//! gets past a long poll only on another. The two then take turns, and few seeks cost a dial.

use futures::FutureExt;
use tokio::task::JoinHandle;

use crate::net::{Connection, Event};
use crate::util::{AbortOnDrop, KIB, LogScope};
use crate::wire::messages::FetchRequest;

/// No room is reserved for the answer that is thrown away. A larger one costs the connection.
const LARGEST_ANSWER: usize = 64 * KIB;

#[derive(Default)]
pub(super) struct Spare(Option<(JoinHandle<Option<Connection>>, AbortOnDrop)>);

impl Spare {
    /// Leaves `busy` to sit out its fetch, and returns the earlier spare if that has done so.
    pub(super) fn swap(&mut self, mut busy: Connection) -> Option<Connection> {
        busy.admit(LARGEST_ANSWER);
        let task = tokio::spawn(LogScope::current().wrap(async move {
            let Event::Outcome((), outcome) = busy.next_event().await else { return None };
            busy.decode::<FetchRequest>(outcome).is_ok().then_some(busy)
        }));
        let abort = AbortOnDrop(task.abort_handle());
        let (earlier, _abort) = self.0.replace((task, abort))?;
        let mut free = earlier.now_or_never()?.ok()??;
        free.closed().now_or_never().is_none().then_some(free)
    }
}
