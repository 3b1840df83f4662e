//! A fetcher's second connection. A broker serves one request of a connection at a time, so a seek
//! gets past a long poll only on another. The two then take turns. If seeks come faster than polls end,
//! the polls are made brief for a while, so that they cost no more than a dial a second.

use std::time::Duration;

use futures::FutureExt;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::net::{Connection, Event};
use crate::util::{AbortOnDrop, KIB, LogScope};
use crate::wire::messages::FetchRequest;

/// No room is reserved for the answer that is thrown away. A larger one costs the connection.
const LARGEST_ANSWER: usize = 64 * KIB;

const REST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Spare {
    connection: Option<(JoinHandle<Option<Connection>>, AbortOnDrop)>,
    /// No fetch is given up before this.
    rests_until: Option<Instant>,
    /// Whether no fetch has been sent since the last was given up.
    has_just_swapped: bool,
}

impl Spare {
    /// Whether the next fetch may be given up. The first after a swap may not: it opens a session,
    /// whose id is only in the answer, and which would otherwise keep its slot in the broker.
    pub(super) fn begin_fetch(&mut self, now: Instant) -> bool {
        !std::mem::take(&mut self.has_just_swapped) && self.rests_until.is_none_or(|it| it <= now)
    }

    /// Leaves `busy` to sit out its fetch, and returns the earlier spare if that has done so.
    pub(super) fn swap(&mut self, mut busy: Connection) -> Option<Connection> {
        busy.admit(LARGEST_ANSWER);
        let task = tokio::spawn(LogScope::current().wrap(async move {
            let Event::Outcome((), outcome) = busy.next_event().await else { return None };
            busy.decode::<FetchRequest>(outcome).is_ok().then_some(busy)
        }));
        let abort = AbortOnDrop(task.abort_handle());
        self.has_just_swapped = true;
        let (earlier, _abort) = self.connection.replace((task, abort))?;
        let free = earlier.now_or_never().and_then(|it| it.ok()?);
        let free = free.and_then(|mut it| it.closed().now_or_never().is_none().then_some(it));
        self.rests_until = free.is_none().then(|| Instant::now() + REST);
        free
    }
}
