//! Handing out records from the partitions' queues.

use std::time::Duration;

use tokio::time::Instant;

use super::assignment::Assignment;
use super::env::Env;
use super::event::Event;
use super::fetch_buffer::{Fetched, Portion};
use super::partition::Partition;
use super::poll_timer::PollTimer;
use super::progress::Offset;
use super::records::Records;
use crate::batch::{BadBatch, Corruption, Run};
use crate::error::{Error, ErrorKind, Result};
use crate::types::TopicPartition;
use crate::util::unix_millis;

pub(super) enum Next {
    Event(Event),
    /// Fetched bytes to decode outside the lock, and to bring back to [`Delivery::decoded`].
    Decode(Undecoded),
    Nothing,
}

pub(super) struct Undecoded {
    name: TopicPartition,
    version: u64,
    pub(super) fetched: Fetched,
}

/// One attempt to get records for a call to receive.
pub(super) struct Delivery<'a> {
    pub(super) env: &'a mut Env,
    pub(super) timer: &'a mut PollTimer,
    pub(super) most_records: usize,
    pub(super) now: Instant,
}

impl Delivery<'_> {
    pub(super) fn next(&mut self, assignment: &mut Assignment) -> Next {
        while let Some(turn) = assignment.next_turn().filter(|it| it.due.has_come(self.now)) {
            let Some(mut partition) = assignment.take_turn(&turn).filter(|it| it.takes_records())
            else {
                continue;
            };
            if let Some(fetched) = partition.buffer_mut().and_then(|it| it.take_undecoded()) {
                let (name, version) = (partition.name().clone(), partition.version());
                return Next::Decode(Undecoded { name, version, fetched });
            }
            if let Some(records) = self.hand_out(&mut partition, turn.last_timestamp) {
                return Next::Event(Event::Records(records));
            }
        }
        Next::Nothing
    }

    /// Takes back the bytes from [`Next::Decode`], with the next run of them.
    pub(super) fn decoded(
        &mut self,
        assignment: &mut Assignment,
        Undecoded { name, version, fetched }: Undecoded,
        run: Result<Option<Run>, BadBatch>,
    ) -> Option<Records> {
        let must_compare = assignment.goes_by_timestamps();
        let mut partition = assignment.get_mut(&name).filter(|it| it.version() == version)?;
        match run {
            Ok(run) => {
                partition.buffer_mut()?.put_back(fetched, run);
                // Another task may have paused it meanwhile.
                if must_compare || !partition.takes_records() {
                    None
                } else {
                    self.hand_out(&mut partition, None)
                }
            }
            Err(BadBatch { cause, offset, resume_at }) => {
                let kind = match cause {
                    Corruption::MissingFeature(_) => ErrorKind::Unsupported,
                    _ => ErrorKind::Corrupt,
                };
                let message = format!("the batch at offset {offset} of {name} cannot be read");
                let error = Error::new(kind, message).caused_by(cause).with_offset(offset);
                let error = error.hint("seek to try again, or call skip_corrupt");
                partition.stall(error, Some(resume_at), self.env, self.now);
                None
            }
        }
    }

    /// Moves the position past as much of the decoded run as may be handed out at once.
    fn hand_out(
        &mut self,
        partition: &mut Partition,
        last_timestamp: Option<i64>,
    ) -> Option<Records> {
        let (most, stop_at) = (self.most_records.min(self.timer.turn_size()), partition.stop_at());
        let buffer = partition.buffer_mut()?;
        let most = last_timestamp.map_or(most, |last| buffer.records_until(last, most));
        let Portion { run, entries, end } = buffer.take_portion(most, stop_at)?;
        partition.note_progress(self.now);
        partition.check_caught_up(self.env);
        if entries.is_empty() {
            partition.progress.pass(end, self.timer.calls());
            return None;
        }
        partition.note_handed_out(self.timer.calls(), run.entries()[entries.start].offset);
        self.timer.hand_out(entries.len());
        self.env.metrics.records += entries.len() as u64;
        if let (0, timestamp @ 0..) = (entries.start, run.entries()[0].timestamp) {
            let age = unix_millis().saturating_sub(timestamp).try_into().unwrap_or(0);
            self.env.metrics.end_to_end_latency.add(Duration::from_millis(age));
        }
        let offsets = run.entries()[entries.clone()].iter().map(|entry| entry.offset);
        let assignment = partition.assignment().clone();
        let call = (self.timer.calls(), self.now);
        if self.env.is_transactional {
            partition.take_receipt();
            partition.commits.note_handed_out(run.entries()[entries.start].offset..end.next, call);
        }
        let completion = partition.progress.hand_out(assignment, offsets, end, call);
        Some(Records::new(run, entries, completion, end))
    }
}

/// Goes back to the records that a panic dropped, and says so.
pub(super) fn rewind_after_panic(assignment: &mut Assignment, calls: u64) -> Result<()> {
    let mut first = None;
    assignment.change_each(|partition| {
        if let Some(offset) = partition.progress.first_panicked() {
            partition.set_position(Offset::at(offset), calls);
            first.get_or_insert((partition.name().clone(), offset));
        }
    });
    let Some((name, offset)) = first else { return Ok(()) };
    let message = format!(
        "records of {name} were dropped during a panic, so they come again from offset {offset}"
    );
    Err(Error::new(ErrorKind::Unprocessed, message)
        .retriable()
        .with_partition(&name)
        .with_offset(offset))
}
