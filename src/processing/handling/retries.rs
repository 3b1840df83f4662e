//! What becomes of the records of a call that has failed: retries, and in the end the dead-letter topic.
//!
//! Only single records are given up. A batch is halved until those at fault are alone.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::sleep;

use super::failure::{Class, describe};
use super::policy::Policy;
use super::record::{Handled, Parts};
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::types::TopicPartition;
use crate::util::{Backoff, emit, lock};

/// The caller makes the calls: [`note`](Self::note) an outcome, ask for the [`next`](Self::next)
/// records, and so on until there are none.
pub(crate) struct Retries<'a, R> {
    policy: &'a Policy,
    /// The last is the present one, and has the earliest records.
    portions: Vec<Portion<R>>,
    /// Its entries among the policy's failures.
    listed: Vec<(TopicPartition, i64)>,
}

struct Portion<R> {
    records: Vec<R>,
    attempts: u32,
    retries_left: u32,
    backoff: Backoff,
}

impl<'a, R: Handled> Retries<'a, R> {
    /// For records that have had their first attempt, or are about to.
    pub(crate) fn new(policy: &'a Policy, records: Vec<R>) -> Self {
        let (retries_left, backoff) = (policy.retries, policy.backoff);
        let portions = vec![Portion { records, attempts: 0, retries_left, backoff }];
        Self { policy, portions, listed: Vec::new() }
    }

    /// The records for the next call, and the number of their attempt.
    pub(crate) fn next(&self) -> Option<(&[R], u32)> {
        self.portions.last().map(|it| (&it.records[..], it.attempts.saturating_add(1)))
    }

    pub(crate) fn retain(&mut self, is_kept: impl Fn(&R) -> bool) {
        self.portions.iter_mut().for_each(|portion| portion.records.retain(&is_kept));
        self.portions.retain(|portion| !portion.records.is_empty());
    }

    /// Acts on the outcome of a call, and waits until the next may be made. An error stops all.
    pub(crate) async fn note(&mut self, outcome: Result<(), BoxError>) -> Result<()> {
        let Some(mut portion) = self.portions.pop() else { return Ok(()) };
        portion.attempts = portion.attempts.saturating_add(1);
        match outcome {
            Ok(()) => portion.records.iter().for_each(R::succeed),
            Err(cause) => self.fail(portion, cause).await?,
        }
        if let Some(next) = self.portions.last() {
            self.policy.await_turn(next.records.len()).await;
        }
        Ok(())
    }

    async fn fail(&mut self, mut portion: Portion<R>, cause: BoxError) -> Result<()> {
        self.list(&portion, &describe(&*cause));
        match Class::of(&*cause) {
            Class::Transient => {
                self.back_off(portion, cause).await;
                self.policy.brake.turn().await;
            }
            Class::Unknown if portion.retries_left > 0 => {
                portion.retries_left -= 1;
                self.back_off(portion, cause).await;
            }
            _ if portion.records.len() > 1 => {
                self.policy.tally.retries.fetch_add(1, Relaxed);
                let later = portion.records.split_off(portion.records.len() / 2);
                self.portions.extend([Portion { records: later, ..portion }, portion]);
            }
            class => self.give_up(&portion.records[0], portion.attempts, class, cause).await?,
        }
        Ok(())
    }

    async fn back_off(&mut self, mut portion: Portion<R>, cause: BoxError) {
        let Parts { partition, offset, .. } = portion.records[0].parts();
        let (topic, attempts) = (partition.topic(), portion.attempts);
        emit!(warn, topic, %partition, offset, attempts, %cause, "retrying a failed handler");
        self.policy.tally.retries.fetch_add(1, Relaxed);
        let failure = failure_at(offset, attempts, &describe(&*cause));
        portion.records.iter().for_each(|record| record.keep(&failure));
        sleep(portion.backoff.next_delay()).await;
        self.portions.push(portion);
    }

    async fn give_up(
        &self,
        record: &R,
        attempts: u32,
        class: Class,
        cause: BoxError,
    ) -> Result<()> {
        let (parts, text) = (record.parts(), describe(&*cause));
        let (partition, topic, offset) = (parts.partition, parts.partition.topic(), parts.offset);
        let failure = format!("the handler failed at offset {offset} of {partition}");
        let stop = |error: Error| error.with_partition(partition).with_offset(offset);
        if let Some(dead_letters) = &self.policy.dead_letters {
            let to = dead_letters.topic();
            dead_letters.send(&parts, attempts, &text).await.map_err(|error| {
                stop(
                    error.context(format_args!("{failure} ({text}), and so did the write to {to}")),
                )
            })?;
            self.policy.tally.dead_letters.fetch_add(1, Relaxed);
            emit!(warn, topic, %partition, offset, cause = text, "a failed record went to {to}");
        } else if self.policy.can_reject && class == Class::Permanent {
            emit!(warn, topic, %partition, offset, cause = text, "a failed record was rejected");
        } else {
            return Err(stop(Error::new(ErrorKind::Handler, failure).caused_by_boxed(cause)));
        }
        record.give_up();
        Ok(())
    }

    /// Tells the watchdog why these records are not finished.
    fn list(&mut self, portion: &Portion<R>, cause: &str) {
        self.unlist();
        let backwards = portion.records.iter().rev().map(R::parts);
        let firsts = backwards.fold(BTreeMap::new(), |mut firsts, parts| {
            firsts.insert(parts.partition, parts.offset);
            firsts
        });
        let mut failures = lock(&self.policy.tally.failures);
        for (partition, offset) in firsts {
            failures
                .insert((partition.clone(), offset), failure_at(offset, portion.attempts, cause));
            self.listed.push((partition.clone(), offset));
        }
    }
}

fn failure_at(offset: i64, attempt: u32, cause: &str) -> Error {
    Error::new(ErrorKind::Handler, format!("attempt {attempt} at offset {offset} failed: {cause}"))
}

impl<R> Retries<'_, R> {
    fn unlist(&mut self) {
        for key in self.listed.drain(..) {
            lock(&self.policy.tally.failures).remove(&key);
        }
    }
}

impl<R> Drop for Retries<'_, R> {
    fn drop(&mut self) {
        self.unlist();
    }
}
