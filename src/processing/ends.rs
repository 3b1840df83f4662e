//! Keeping a consumer within the offsets that its partitions had at one time, and noticing when it
//! is through.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep_until};

use crate::config::CommitMode;
use crate::consumer::{Consumer, EndState, Event};
use crate::error::{Error, Result};
use crate::types::TopicPartition;

/// How often brokers are asked about partitions that get no further here. They do not tell unasked
/// what other members commit.
const INQUIRY_INTERVAL: Duration = Duration::from_millis(500);

const LOOKUPS_AT_ONCE: usize = 64;

type Offsets = BTreeMap<TopicPartition, Range<i64>>;

#[derive(Debug)]
pub(super) struct Ends {
    /// How far this consumer reads.
    own: BTreeMap<TopicPartition, i64>,
    /// How far it expects other members to read. These are looked up first, or on a growing topic
    /// two members could each stop short of what the other waits for.
    expected: Offsets,
    /// Those whose end the group has committed.
    committed: BTreeSet<TopicPartition>,
    next_inquiry: Instant,
    /// Since when calls have found no event, and no reason to expect none.
    quiet_since: Option<Instant>,
}

impl Ends {
    /// The consumer hands out nothing beyond them from here on.
    pub(super) async fn look_up(consumer: &Consumer) -> Result<Self> {
        let partitions = consumer.subscribed_partitions().await?;
        let look_up = |partition: TopicPartition| async move {
            consumer.watermarks(&partition).await.map(|offsets| (partition, offsets))
        };
        let look_up_all = || {
            let lookups = stream::iter(partitions.clone()).map(look_up);
            lookups.buffer_unordered(LOOKUPS_AT_ONCE).try_collect::<Offsets>()
        };
        let expected = look_up_all().await?;
        let own = if consumer.is_member() { look_up_all().await? } else { expected.clone() };
        let own: BTreeMap<_, _> =
            own.into_iter().map(|(name, offsets)| (name, offsets.end)).collect();
        consumer.set_ends(Some(own.clone()));
        let now = Instant::now();
        Ok(Self { own, expected, committed: BTreeSet::new(), next_inquiry: now, quiet_since: None })
    }

    /// `None` if `shutdown` comes first.
    pub(super) async fn look_up_unless(
        consumer: &Consumer,
        shutdown: impl Future<Output = ()>,
    ) -> Result<Option<Self>> {
        tokio::select! {
            biased;
            () = shutdown => Ok(None),
            found = Self::look_up(consumer) => found.map(Some),
        }
    }

    /// The next event. `None` if `may_end` and all ends are reached.
    pub(super) async fn next_event(
        &mut self,
        consumer: &mut Consumer,
        most_records: usize,
        may_end: bool,
    ) -> Result<Option<Event>> {
        let mut not_before = None;
        loop {
            let (until_ends, limit) = (consumer.until_ends(), consumer.api_timeout());
            let quiet_since = *self.quiet_since.get_or_insert_with(Instant::now);
            let states = async move {
                if let Some(time) = not_before {
                    sleep_until(time).await;
                }
                until_ends.await
            };
            tokio::select! {
                biased;
                event = consumer.next_event_at_most(most_records) => {
                    self.quiet_since = None;
                    return event.map(Some);
                }
                states = states, if may_end => {
                    if self.are_reached(consumer, states).await? {
                        return Ok(None);
                    }
                    (not_before, self.quiet_since) = (Some(self.next_inquiry), None);
                }
                () = sleep_until(quiet_since + limit), if may_end => {
                    self.quiet_since = None;
                    self.check_progress(consumer)?;
                }
            }
        }
    }

    async fn are_reached(
        &mut self,
        consumer: &Consumer,
        states: BTreeMap<TopicPartition, EndState>,
    ) -> Result<bool> {
        if let Some((partition, _)) = states.iter().find(|(_, state)| **state == EndState::AtLogEnd)
        {
            self.follow_truncation(consumer, partition).await?;
            return Ok(false);
        }
        let mut elsewhere: Vec<_> =
            self.own.keys().filter(|it| !states.contains_key(it)).cloned().collect();
        // Members that commit by hand may never pass a last marker, and would wait for each other.
        if consumer.commit_mode() == CommitMode::Manual && elsewhere.len() < self.own.len() {
            return Ok(true);
        }
        elsewhere.retain(|partition| !self.committed.contains(partition));
        Ok(elsewhere.is_empty() || self.are_committed(consumer, elsewhere).await?)
    }

    /// If a partition's fetches fail, the consumer says so itself.
    fn check_progress(&self, consumer: &Consumer) -> Result<()> {
        let limit = consumer.api_timeout();
        let Some((partition, at)) = consumer.stuck_short_of_end(limit) else { return Ok(()) };
        let end = self.own.get(&partition).copied().unwrap_or(0);
        let message = format!(
            "nothing has come of {partition} from offset {at} to its end at {end} in {limit:?} \
             (default.api.timeout.ms)"
        );
        let advice = "if compaction has removed its last batch, write one more record to it";
        Err(Error::timeout(message, None).not_retriable().hint(advice).with_partition(&partition))
    }

    /// A log that has become shorter may never reach its old end again.
    async fn follow_truncation(
        &mut self,
        consumer: &Consumer,
        partition: &TopicPartition,
    ) -> Result<()> {
        if self.may_inquire() {
            let end = consumer.watermarks(partition).await?.end;
            self.own.entry(partition.clone()).and_modify(|own| *own = end.min(*own));
            consumer.set_ends(Some(self.own.clone()));
        }
        Ok(())
    }

    async fn are_committed(
        &mut self,
        consumer: &Consumer,
        partitions: Vec<TopicPartition>,
    ) -> Result<bool> {
        if !self.may_inquire() {
            return Ok(false);
        }
        for partition in partitions {
            let Range { start, end } = self.expected[&partition];
            let at = consumer.committed(&partition).await?.map_or(start, |at| at.max(start));
            // The log may have grown or shrunk. A commit beyond its end is about to be reset.
            let is_through = at == end || {
                let present_end = consumer.watermarks(&partition).await?.end;
                (end.min(present_end)..=present_end).contains(&at)
            };
            if !is_through {
                return Ok(false);
            }
            self.committed.insert(partition);
        }
        Ok(true)
    }

    fn may_inquire(&mut self) -> bool {
        let is_due = Instant::now() >= self.next_inquiry;
        if is_due {
            self.next_inquiry = Instant::now() + INQUIRY_INTERVAL;
        }
        is_due
    }
}

/// For a tool that may have ends. `None` once it is idle and they are reached.
pub(super) async fn next_event(
    consumer: &mut Consumer,
    ends: Option<&mut Ends>,
    most_records: usize,
    is_idle: bool,
) -> Result<Option<Event>> {
    match ends {
        Some(ends) => ends.next_event(consumer, most_records, is_idle).await,
        None => consumer.next_event_at_most(most_records).await.map(Some),
    }
}
