//! The task that owns klamm's consumer, and moves what it receives into the application's queues.
//!
//! rdkafka's calls take `&self` on any thread. Each runs here, between two events, so a seek or a
//! revocation can never cross with records that are on their way into a queue.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use klamm::health::Cause;
use klamm::{Checkpoint, Consumer, Event, GroupOffsets, Records, SeekTo, TopicPartition};
use tokio::sync::mpsc;

use super::commits::{self, Commits, Listener};
use super::queues::Queues;
use super::rebalances::{Change, Rebalances};
use super::settings::Settings;
use crate::client::{Notices, Source};
use crate::error::{RDKafkaErrorCode, code_of, logged_code_of};
use crate::runtime::{every, runtime};
use crate::topic_partition_list::Offset;

pub(super) type Command = Box<dyn FnOnce(&mut Pump) + Send>;

/// Offsets for a transaction.
pub(crate) struct Offsets {
    pub(crate) for_klamm: GroupOffsets,
    _in_use: Arc<()>,
}

pub(super) struct Pump {
    settings: Arc<Settings>,
    queues: Arc<Queues>,
    notices: Arc<Notices>,
    source: Source,
    /// klamm makes a consumer either for subscribing or for assigning, so it waits for that call.
    consumer: Option<Consumer>,
    is_member: bool,
    /// klamm commits only for partitions that it has, so outside a group this one takes any others.
    stand_in: Option<Consumer>,
    /// Transactions hold clones, and closing the stand-in would abort them.
    offsets_in_use: Arc<()>,
    pub(super) subscription: Vec<String>,
    pub(super) rebalances: Rebalances,
    pub(super) commits: Commits,
    /// Grows whenever partitions go, which makes earlier group metadata stale.
    pub(super) epoch: u64,
    pub(super) has_joined: bool,
    /// As in librdkafka, a pause outlasts rebalances.
    paused: BTreeSet<TopicPartition>,
    /// Those whose queue is full.
    held: Vec<TopicPartition>,
    missing_topics: BTreeSet<String>,
    polled_at: Instant,
    /// Whether it has left its group for want of a poll.
    has_lapsed: bool,
    is_closing: bool,
}

impl Pump {
    const TICK: Duration = Duration::from_millis(250);

    pub(super) fn new(
        settings: Arc<Settings>,
        queues: Arc<Queues>,
        notices: Arc<Notices>,
        source: Source,
    ) -> Self {
        Self {
            settings,
            queues,
            notices,
            source,
            consumer: None,
            is_member: false,
            stand_in: None,
            offsets_in_use: Arc::default(),
            subscription: Vec::new(),
            rebalances: Rebalances::default(),
            commits: Commits::default(),
            epoch: 0,
            has_joined: false,
            paused: BTreeSet::new(),
            held: Vec::new(),
            missing_topics: BTreeSet::new(),
            polled_at: Instant::now(),
            has_lapsed: false,
            is_closing: false,
        }
    }

    /// Runs until the consumer is closed.
    pub(super) async fn run(mut self, mut commands: mpsc::Receiver<Command>) {
        let (mut ticks, mut commit_timer) =
            (every(Self::TICK), every(self.settings.commit_interval));
        let has_timer = self.settings.commits_by_itself && !self.settings.commit_interval.is_zero();
        while !(self.is_closing && self.rebalances.is_empty() && self.commits.is_empty()) {
            let wants_records =
                self.rebalances.is_empty() && !self.is_closing && self.queues.may_have_room();
            let takes_commands = !self.commits.is_full();
            tokio::select! {
                command = commands.recv(), if takes_commands => match command {
                    Some(command) => command(&mut self),
                    None => break,
                },
                event = next_event(&mut self.consumer, wants_records) => self.handle(event),
                () = self.commits.finish_one(&self.queues) => {}
                () = self.queues.room.notified() => self.release_held(),
                _ = ticks.tick() => self.tick(),
                _ = commit_timer.tick(), if has_timer => self.commit_stored(|_| true),
            }
        }
        drop(commands);
        if let Some(consumer) = self.consumer.take() {
            _ = consumer
                .close()
                .await
                .inspect_err(|error| log::warn!("closing the consumer: {error}"));
        }
    }

    fn handle(&mut self, event: klamm::Result<Event>) {
        match event {
            Ok(Event::Records(records)) => self.queue(records),
            Ok(Event::CaughtUpAt(end)) => self.queues.push_end(end),
            Ok(Event::Assigned(_)) if !self.is_member || self.is_closing => {}
            Ok(Event::Assigned(partitions)) => {
                self.has_joined = true;
                self.rebalances.push(Change::Assigned(partitions), &self.queues);
            }
            Ok(Event::Revoking(revocation)) if self.has_lapsed => {
                self.lose(revocation.partitions().into())
            }
            Ok(Event::Revoking(revocation)) => {
                self.rebalances.push(Change::Revoking(revocation), &self.queues)
            }
            Ok(Event::Lost(partitions)) => self.lose(partitions),
            Ok(_) => {}
            Err(error) if error.is_fatal() => {
                self.consumer = None;
                let partitions = Vec::from_iter(self.queues.assigned().into_keys());
                if self.is_member && !partitions.is_empty() {
                    self.lose(partitions);
                }
                self.notices.note_if_fatal(&error);
            }
            Err(error) => self.notices.post_error(code_of(&error), error.to_string()),
        }
    }

    fn lose(&mut self, partitions: Vec<TopicPartition>) {
        partitions.iter().for_each(|partition| _ = self.queues.purge(partition));
        self.epoch += 1;
        self.rebalances.push(Change::Lost(partitions), &self.queues);
    }

    fn queue(&mut self, records: Records) {
        let (Some(consumer), partition) = (&mut self.consumer, records.topic_partition().clone())
        else {
            return;
        };
        let Some(progress) = self.queues.progress(&partition) else {
            // The group has given it, and the application has not taken it.
            consumer.rewind(&records);
            _ = consumer.pause([partition]);
            return;
        };
        self.queues.push_records(records, progress);
        // With one queue, it is enough not to ask for records.
        if self.queues.has_split() && self.queues.is_full(&partition) {
            consumer.hold_back(&partition, true);
            self.held.push(partition);
        }
    }

    fn release_held(&mut self) {
        for partition in self.held.extract_if(.., |it| !self.queues.is_full(it)) {
            self.consumer.iter_mut().for_each(|it| it.hold_back(&partition, false));
        }
    }

    fn tick(&mut self) {
        self.stand_in
            .take_if(|_| self.commits.is_empty() && Arc::strong_count(&self.offsets_in_use) == 1);
        self.release_held();
        if self.subscription.is_empty() || self.is_closing {
            return;
        }
        self.report_missing_topics();
        if self.queues.was_polled.swap(false, Relaxed) {
            self.polled_at = Instant::now();
            if self.has_lapsed && self.rebalances.is_empty() {
                _ = self.subscribe(self.subscription.clone());
            }
        } else if !self.has_lapsed && self.polled_at.elapsed() > self.settings.max_poll_interval {
            self.has_lapsed = true;
            self.consumer.iter_mut().for_each(|it| _ = it.unsubscribe());
            self.rebalances.let_go();
            let reason = "leaving the group: max.poll.interval.ms has passed without a poll";
            self.notices.post_error(RDKafkaErrorCode::PollExceeded, reason.into());
        } else if self.polled_at.elapsed() > self.settings.max_poll_interval / 4 {
            // Waiting counts as polling, and those who wait show it by looking again.
            self.notices.signal.wake_all();
        }
    }

    /// klamm waits for a topic in silence, and librdkafka says so once.
    fn report_missing_topics(&mut self) {
        let Some(health) = self.consumer.as_ref().map(Consumer::health) else { return };
        let missing = health.problems().iter().filter(|it| it.cause() == Cause::MissingTopic);
        let missing =
            BTreeSet::from_iter(missing.filter_map(|it| it.work().topic().map(String::from)));
        for topic in missing.difference(&self.missing_topics) {
            self.notices.post_error(
                RDKafkaErrorCode::UnknownTopicOrPartition,
                format!("the subscribed topic {topic} does not exist"),
            );
        }
        self.missing_topics = missing;
    }

    /// Replaces the consumer with one of the other kind, which takes over nothing.
    fn replace(&mut self, consumer: Consumer, is_member: bool) {
        self.give_up(&Vec::from_iter(self.queues.assigned().into_keys()));
        self.rebalances = Rebalances::default();
        self.queues.withdraw_rebalances();
        let (monitor, queues, is_read_committed) =
            (consumer.monitor(), self.queues.clone(), self.settings.is_read_committed);
        self.source.set(move |figures| {
            let metrics = monitor.metrics()?;
            figures.add_consumer(&metrics);
            for (name, it) in queues.assigned() {
                figures.partition(&name).add_offsets(
                    it.position.get(),
                    it.stored.get(),
                    is_read_committed,
                );
            }
            Some(metrics.brokers)
        });
        self.is_member = is_member;
        self.consumer.replace(consumer).map(|old| runtime().spawn(old.close()));
    }

    pub(super) fn subscribe(&mut self, topics: Vec<String>) -> klamm::Result<()> {
        if self.notices.fatal().is_some() {
            return Err(klamm::Error::new(
                klamm::ErrorKind::Closed,
                "the consumer has had a fatal error",
            ));
        }
        match (self.consumer.as_mut().filter(|_| self.is_member), as_pattern(&topics)) {
            (Some(consumer), Some(pattern)) => consumer.subscribe_pattern(&pattern)?,
            (Some(consumer), None) => consumer.subscribe(&topics)?,
            (None, _) if topics.is_empty() => {}
            (None, Some(pattern)) => {
                self.replace(self.settings.builder().subscribe_pattern(&pattern)?, true)
            }
            (None, None) => self.replace(self.settings.builder().subscribe(&topics)?, true),
        }
        (self.subscription, self.has_lapsed, self.polled_at) = (topics, false, Instant::now());
        Ok(())
    }

    /// Takes `removed` out of the assignment, and then adds `added`, each at its place if it has one.
    pub(super) fn reassign(
        &mut self,
        removed: &[TopicPartition],
        added: Vec<(TopicPartition, Option<SeekTo>, Offset)>,
    ) -> klamm::Result<()> {
        let is_answer = self.rebalances.awaits_answer();
        let has_left = self.subscription.is_empty() && !is_answer;
        if !added.is_empty()
            && (self.is_member && has_left || !self.is_member && self.consumer.is_none())
        {
            self.replace(self.settings.builder().assign([])?, false);
        }
        if self.is_member && !is_answer {
            let own = self.consumer.as_ref().map(Consumer::assignment).unwrap_or_default();
            if let Some((partition, ..)) = added.iter().find(|it| !own.contains(&it.0)) {
                let problem = format!(
                    "the group has not given {partition} to this member; unsubscribe first"
                );
                return Err(klamm::Error::new(klamm::ErrorKind::Config, problem));
            }
        }
        self.give_up(removed);
        if let Some(consumer) = &mut self.consumer {
            if !self.is_member {
                consumer.assign(
                    self.queues.assigned().into_keys().chain(added.iter().map(|it| it.0.clone())),
                )?;
            }
            // One that has been lost since is in the next callback.
            for (partition, place, _) in &added {
                place.map(|place| consumer.seek(partition, place));
                _ = if self.paused.contains(partition) {
                    consumer.pause([partition])
                } else {
                    consumer.resume([partition])
                };
            }
        }
        added.into_iter().for_each(|it| self.queues.add(it.0, it.2));
        self.rebalances.answer(&self.queues);
        Ok(())
    }

    fn give_up(&mut self, partitions: &[TopicPartition]) {
        // First, so that nothing is polled after its commit.
        partitions.iter().for_each(|partition| self.take_back(partition));
        self.commit_stored(|it| partitions.contains(it));
        partitions.iter().for_each(|partition| self.queues.remove(partition));
        self.epoch += u64::from(!partitions.is_empty());
    }

    /// Has what is queued of a partition come again.
    fn take_back(&mut self, partition: &TopicPartition) {
        if let Some((offset, consumer)) = self.queues.purge(partition).zip(self.consumer.as_mut()) {
            _ = consumer.seek(partition, SeekTo::Offset(offset));
        }
        self.release_held();
    }

    /// Fails with `State` if the partition is not assigned.
    pub(super) fn seek(
        &mut self,
        partition: &TopicPartition,
        to: SeekTo,
    ) -> Result<(), RDKafkaErrorCode> {
        let (progress, consumer) = self
            .queues
            .progress(partition)
            .zip(self.consumer.as_mut())
            .ok_or(RDKafkaErrorCode::State)?;
        consumer.seek(partition, to).map_err(|_| RDKafkaErrorCode::State)?;
        self.queues.purge(partition);
        progress.position.set(None);
        self.release_held();
        Ok(())
    }

    pub(super) fn set_paused(&mut self, partition: TopicPartition, is_paused: bool) {
        if self.queues.progress(&partition).is_some() {
            if is_paused {
                self.take_back(&partition);
            }
            let Some(consumer) = &mut self.consumer else { return };
            _ = if is_paused {
                consumer.pause([&partition])
            } else {
                consumer.resume([&partition])
            };
        }
        _ = if is_paused { self.paused.insert(partition) } else { self.paused.remove(&partition) };
    }

    fn commit_stored(&mut self, wanted: impl Fn(&TopicPartition) -> bool) {
        let offsets = commits::stored(&self.queues, wanted);
        if self.settings.commits_by_itself && !offsets.is_empty() && !self.rebalances.has_loss() {
            self.commit(offsets, Listener::Context);
        }
    }

    pub(super) fn commit(&mut self, offsets: Vec<Checkpoint>, listener: Listener) {
        if offsets.is_empty() {
            return listener.refuse(RDKafkaErrorCode::NoOffset);
        }
        match self.owner_of(&offsets) {
            Ok(owner) => {
                let commit = owner.commit_offsets(offsets.clone());
                self.commits.push(offsets, listener, commit.per_partition());
            }
            Err(error) => listener.refuse(logged_code_of(&error)),
        }
    }

    pub(super) fn offsets_for_transaction(
        &mut self,
        offsets: Vec<Checkpoint>,
        epoch: u64,
    ) -> klamm::Result<Offsets> {
        if self.is_member && epoch != self.epoch {
            let problem = "partitions have been revoked since the group's metadata was taken";
            return Err(klamm::Error::new(klamm::ErrorKind::NotAssigned, problem));
        }
        let for_klamm = self.owner_of(&offsets)?.group_offsets_at(offsets)?;
        Ok(Offsets { for_klamm, _in_use: self.offsets_in_use.clone() })
    }

    /// The consumer that can commit these.
    fn owner_of(&mut self, offsets: &[Checkpoint]) -> klamm::Result<&Consumer> {
        // klamm joins again by itself, and may have the partitions back from another member.
        if self.rebalances.has_loss() {
            return Err(klamm::Error::new(
                klamm::ErrorKind::NotAssigned,
                "the partitions have been lost",
            ));
        }
        let has_all = offsets.iter().all(|it| self.queues.progress(it.topic_partition()).is_some());
        let is_in_group = !self.subscription.is_empty() || !self.rebalances.is_empty();
        if let Some(consumer) = self.consumer.as_ref().filter(|_| has_all || is_in_group) {
            return Ok(consumer);
        }
        let stand_in = match &mut self.stand_in {
            Some(stand_in) => stand_in,
            none => none.insert(self.settings.builder().assign([])?),
        };
        stand_in.pause_all();
        stand_in.add_partitions(offsets.iter().map(|it| it.topic_partition().clone()))?;
        Ok(stand_in)
    }

    /// Has the application give its partitions up. The pump ends when it has.
    pub(super) fn close(&mut self) {
        if std::mem::replace(&mut self.is_closing, true) {
            return;
        }
        // Closing polls, and must neither hand out nor store another record.
        let partitions = Vec::from_iter(self.queues.assigned().into_keys());
        partitions.iter().for_each(|partition| self.take_back(partition));
        if self.is_member {
            self.rebalances.push(Change::Leaving, &self.queues);
            self.excuse();
        } else {
            self.give_up(&partitions);
        }
    }

    pub(super) fn leave_callback(&mut self) {
        self.rebalances.leave_callback(&self.queues);
        self.excuse();
    }

    /// An application that closes will not answer a rebalance any more.
    fn excuse(&mut self) {
        if self.is_closing && self.rebalances.is_unanswered() {
            _ = self.reassign(&Vec::from_iter(self.queues.assigned().into_keys()), Vec::new());
        }
    }
}

async fn next_event(consumer: &mut Option<Consumer>, wants_records: bool) -> klamm::Result<Event> {
    match consumer {
        Some(consumer) if wants_records => consumer.next_event().await,
        Some(consumer) => consumer.next_event_without_records().await,
        None => std::future::pending().await,
    }
}

/// One pattern for all, if any begins with `^`. librdkafka's need not match to the end of a name.
fn as_pattern(topics: &[String]) -> Option<String> {
    let each = topics.iter().map(|it| {
        if it.starts_with('^') { format!(".*(?:{it}).*") } else { it.replace('.', r"\.") }
    });
    topics.iter().any(|it| it.starts_with('^')).then(|| Vec::from_iter(each).join("|"))
}
