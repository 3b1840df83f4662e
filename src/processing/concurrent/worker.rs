//! One record's work: the handler, its retries, and the dead-letter topic.

use std::any::Any;
use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::sleep;

use super::dead_letters::DeadLetters;
use crate::consumer::{OwnedRecord, RightOfWay};
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::types::TopicPartition;
use crate::util::{Backoff, KIB, LogScope, OnDrop, emit, lock};

const LONGEST_CAUSE: usize = KIB;

type Handler = dyn Fn(OwnedRecord) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync;

pub(super) struct Worker {
    pub(super) handler: Box<Handler>,
    pub(super) retries: u32,
    pub(super) backoff: Backoff,
    pub(super) dead_letters: Option<DeadLetters>,
    pub(super) right_of_way: Option<Arc<RightOfWay>>,
    pub(super) scope: LogScope,
    pub(super) tally: Tally,
}

/// What has come of handlers that failed.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) retries: AtomicU64,
    pub(super) dead_letters: AtomicU64,
    /// The last error of each record that is still being worked on.
    pub(super) failures: Mutex<BTreeMap<(TopicPartition, i64), Error>>,
}

impl Worker {
    /// Marks the record here and not in the driver, so that it counts even if that is gone.
    pub(super) async fn process(&self, record: OwnedRecord) -> Result<()> {
        if let Err(cause) = self.attempt(&record).await {
            // Boxed, so that the task of every other record stays small.
            Box::pin(self.scope.wrap(self.recover(&record, cause))).await?;
        }
        record.mark_done();
        Ok(())
    }

    async fn recover(&self, record: &OwnedRecord, mut cause: BoxError) -> Result<()> {
        let (topic, partition, offset) =
            (record.topic(), record.topic_partition(), record.offset());
        let key = (partition.clone(), offset);
        let _forget = OnDrop(|| drop(lock(&self.tally.failures).remove(&key)));
        let (mut backoff, mut attempts) = (self.backoff, 1);
        loop {
            let failure =
                format!("attempt {attempts} at offset {offset} failed: {}", describe(&*cause));
            lock(&self.tally.failures).insert(key.clone(), Error::new(ErrorKind::Handler, failure));
            if attempts > self.retries.into() {
                let outcome = self.give_up(record, attempts, cause).await;
                return outcome
                    .map_err(|error| error.with_partition(partition).with_offset(offset));
            }
            emit!(warn, topic, %partition, offset, attempts, %cause, "retrying a failed handler");
            self.tally.retries.fetch_add(1, Relaxed);
            sleep(backoff.next_delay()).await;
            match self.attempt(record).await {
                Ok(()) => return Ok(()),
                Err(next) => (cause, attempts) = (next, attempts + 1),
            }
        }
    }

    async fn attempt(&self, record: &OwnedRecord) -> Result<(), BoxError> {
        while let Some(wait) = self.right_of_way.as_ref().and_then(|it| it.give()) {
            wait.await;
        }
        let handling = async { (self.handler)(record.clone()).await };
        let outcome = AssertUnwindSafe(handling).catch_unwind().await;
        outcome.unwrap_or_else(|panic| Err(describe_panic(&*panic).into()))
    }

    async fn give_up(&self, record: &OwnedRecord, attempts: u64, cause: BoxError) -> Result<()> {
        let (partition, offset) = (record.topic_partition(), record.offset());
        let failure = format!("the handler failed at offset {offset} of {partition}");
        let Some(dead_letters) = &self.dead_letters else {
            return Err(Error::new(ErrorKind::Handler, failure).caused_by_boxed(cause));
        };
        let (cause, topic) = (describe(&*cause), dead_letters.topic());
        dead_letters.send(record, attempts, &cause).await.map_err(|error| {
            error.context(format_args!("{failure} ({cause}), and so did the write to {topic}"))
        })?;
        self.tally.dead_letters.fetch_add(1, Relaxed);
        emit!(warn, topic = record.topic(), %partition, offset, cause, "a failed record went to {topic}");
        Ok(())
    }
}

fn describe_panic(panic: &(dyn Any + Send)) -> String {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    match owned.or_else(|| panic.downcast_ref::<&str>().copied()) {
        Some(message) => format!("it panicked: {message}"),
        None => "it panicked".into(),
    }
}

/// The error's text, and that of each source which it does not already include.
fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    const MOST_SOURCES: usize = 16;
    let mut text = error.to_string();
    for source in std::iter::successors(error.source(), |it| it.source()).take(MOST_SOURCES) {
        let source = source.to_string();
        if !text.contains(&source) {
            text = format!("{text}: {source}");
        }
    }
    let end = (0..=LONGEST_CAUSE).rfind(|end| text.is_char_boundary(*end));
    text.truncate(end.unwrap_or(0));
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("charging failed")]
    struct Charging(#[source] Error);

    #[test]
    fn a_cause_names_each_source_once_and_is_cut_between_characters() {
        let error = Charging(Error::timeout("late", Some(Error::config("wrong port"))));
        assert_eq!(describe(&error), "charging failed: late: wrong port");
        assert_eq!(describe(&Error::config("€".repeat(1000))), "€".repeat(341));
    }
}
