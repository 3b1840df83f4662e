//! One call to receive. Records are checked and decompressed here, on the application's task, just
//! before it reads them, so that they are in its cache. Only for a backlog do [`Helpers`] join in.

use std::time::Duration;

use tokio::time::Instant;

use super::ahead::Helpers;
use super::delivery::{Next, Undecoded};
use super::event::Event;
use super::offer::Offered;
use super::records::{OwnedRecord, Records};
use super::state::Shared;
use crate::batch::Decoder;
use crate::error::{Error, ErrorKind, Result};
use crate::types::TopicPartition;

/// While records are buffered, receiving never has to wait. It lets other tasks run at least this
/// often all the same, or on a single thread nothing would fetch or send heartbeats.
const TIME_SLICE: Duration = Duration::from_millis(1);

/// What a consumer keeps from one call to the next.
pub(super) struct Receiver {
    decoder: Decoder,
    helpers: Option<Helpers>,
    slice_ends: Instant,
    /// Whether the last call was dropped while it yielded. That has let the others run too.
    has_yielded: bool,
    /// Where the last call for [one record](Self::one) found it.
    last_source: Option<TopicPartition>,
    offered: Option<Offered>,
}

impl Receiver {
    pub(super) fn new(shared: &Shared) -> Self {
        let settings = &shared.settings.consumer;
        let decoder = Decoder::new(
            shared.pool.clone(),
            *settings.max_decompressed_batch_bytes,
            *settings.check_crcs,
        );
        Self {
            decoder,
            helpers: Helpers::new(shared.cluster.runtime(), &shared.pool, settings),
            slice_ends: Instant::now() + TIME_SLICE,
            has_yielded: false,
            last_source: None,
            offered: None,
        }
    }

    /// The call counts from here, whether or not its future is ever polled.
    pub(super) fn begin<'a>(&'a mut self, shared: &'a Shared) -> Receiving<'a> {
        self.offered = None;
        shared.lock().begin_receiving(Instant::now());
        Receiving {
            shared,
            receiver: self,
            most_records: *shared.settings.consumer.max_poll_records,
        }
    }

    /// A call for one record, if that is the next of the same run and it is not time to yield.
    #[inline]
    pub(super) fn try_one(&mut self, shared: &Shared) -> Option<OwnedRecord> {
        let offered = self.offered.as_ref().filter(|offered| offered.is_fresh());
        offered.and_then(Offered::claim).or_else(|| self.continue_run(shared))
    }

    fn continue_run(&mut self, shared: &Shared) -> Option<OwnedRecord> {
        let now = Instant::now();
        if now >= self.slice_ends {
            return None;
        }
        if let Some(record) = self.offered.as_ref().and_then(Offered::claim) {
            return Some(record);
        }
        self.offered = None;
        let (first, offered) = shared.peek().continue_run(self.last_source.as_ref()?, now)?;
        self.offered = Some(offered);
        Some(first)
    }

    /// A call for one record, wherever it is from.
    pub(super) async fn one(&mut self, shared: &Shared) -> Result<OwnedRecord> {
        let records = self.begin(shared).at_most(1).records().await?;
        self.last_source = Some(records.topic_partition().clone());
        Ok(records.into_first())
    }

    fn decode(
        &mut self,
        shared: &Shared,
        mut undecoded: Undecoded,
        most: usize,
    ) -> Option<Records> {
        let run = undecoded.fetched.next_run(&mut self.decoder);
        let helpers = match (&mut self.helpers, &run) {
            (Some(helpers), Ok(Some(run))) => helpers.follow(run).then_some(&*helpers),
            _ => None,
        };
        let mut state = shared.lock();
        let records = state.decoded(undecoded, run, most, Instant::now());
        if let Some(helpers) = helpers {
            state.assignment_mut().0.decode_ahead(helpers);
        }
        records
    }
}

pub(super) struct Receiving<'a> {
    shared: &'a Shared,
    receiver: &'a mut Receiver,
    most_records: usize,
}

impl Receiving<'_> {
    /// With zero, only the other events come.
    pub(super) fn at_most(mut self, records: usize) -> Self {
        self.most_records = self.most_records.min(records);
        self
    }

    pub(super) async fn records(mut self) -> Result<Records> {
        loop {
            match self.next().await? {
                Event::Records(records) => return Ok(records),
                Event::Revoking(revocation) => {
                    drop(revocation);
                    self.shared.lock().begin_receiving(Instant::now());
                }
                // Losing a partition is part of life in a group, and has been logged.
                Event::CommitFailed(error) if error.kind() != ErrorKind::NotAssigned => {
                    return Err(error);
                }
                _ => {}
            }
        }
    }

    pub(super) async fn event(mut self) -> Result<Event> {
        self.next().await
    }

    /// Nothing is taken from the state across an await, so a cancelled call loses nothing.
    async fn next(&mut self) -> Result<Event> {
        let (shared, receiver, most_records) =
            (self.shared, &mut *self.receiver, self.most_records);
        loop {
            let mut now = Instant::now();
            if now >= receiver.slice_ends {
                if !std::mem::replace(&mut receiver.has_yielded, true) {
                    tokio::task::yield_now().await;
                    now = Instant::now();
                }
                (receiver.slice_ends, receiver.has_yielded) = (now + TIME_SLICE, false);
            }
            let mut next = shared.lock().next(most_records, now)?;
            if let Next::Nothing = next {
                // Whether this waits or is dropped, the others get to run.
                receiver.has_yielded = true;
                let mut waiter = shared.waiter(move |state| state.receive_due(most_records > 0));
                (next, now) = waiter
                    .when_due(|state, now| Ok::<_, Error>((state.next(most_records, now)?, now)))
                    .await?;
                (receiver.slice_ends, receiver.has_yielded) = (now + TIME_SLICE, false);
            }
            match next {
                Next::Event(event) => return Ok(event),
                Next::Decode(undecoded) => {
                    if let Some(records) = receiver.decode(shared, undecoded, most_records) {
                        return Ok(Event::Records(records));
                    }
                }
                Next::Nothing => {}
            }
        }
    }
}

impl Drop for Receiving<'_> {
    fn drop(&mut self) {
        self.shared.peek().end_receiving(Instant::now());
    }
}
