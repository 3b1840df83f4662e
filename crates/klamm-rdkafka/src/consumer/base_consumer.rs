//! The consumer that you poll.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll};

use futures::channel::oneshot;
use klamm::{Checkpoint, SeekTo, TopicPartition};

use super::commits::{self, Listener};
use super::link::Link;
use super::lookups::Lookups;
pub use super::partition_queue::PartitionQueue;
use super::pump::Pump;
use super::queues::{Callback, Queues, Taken};
use super::settings::Settings;
use super::{
    CommitMode, Consumer, ConsumerContext, ConsumerGroupMetadata, DefaultConsumerContext,
    RebalanceProtocol,
};
use crate::client::{Client, Served, creation_failed};
use crate::config::{ClientConfig, FromClientConfig, FromClientConfigAndContext};
use crate::error::RDKafkaErrorCode::{self, InvalidArgument, State, UnknownGroup};
use crate::error::{KafkaError, KafkaResult};
use crate::groups::GroupList;
use crate::message::{BorrowedMessage, Message};
use crate::metadata::Metadata;
use crate::runtime::{Signal, lock, runtime, wait_until};
use crate::topic_partition_list::{Entry, Offset, TopicPartitionList};
use crate::types::{RDKafkaRespErr, RDKafkaType};
use crate::util::Timeout;

/// A consumer whose messages and callbacks come when you [`poll`](Self::poll) it. Dropping it blocks
/// until it has given up its partitions, committed what is stored, and left its group.
pub struct BaseConsumer<C: ConsumerContext = DefaultConsumerContext> {
    client: Client<C>,
    settings: Arc<Settings>,
    pub(super) queues: Arc<Queues>,
    link: Link,
    lookups: Lookups,
    is_closed: Arc<AtomicBool>,
}

/// What one look at a queue has brought.
pub(super) enum Polled {
    Message(KafkaResult<BorrowedMessage<'static>>),
    /// A callback of the consumer has run. That ends a poll which has a timeout.
    Callback,
}

impl<C: ConsumerContext> BaseConsumer<C> {
    /// The next message or error. It is `None` when the time is over, or sooner after a rebalance or a
    /// commit's callback.
    #[inline]
    pub fn poll<T: Into<Timeout>>(&self, timeout: T) -> Option<KafkaResult<BorrowedMessage<'_>>> {
        self.poll_queue(None, &self.client.notices.signal, timeout.into())
    }

    #[inline]
    pub(super) fn poll_queue(
        &self,
        from: Option<&TopicPartition>,
        signal: &Signal,
        timeout: Timeout,
    ) -> Option<KafkaResult<BorrowedMessage<'_>>> {
        loop {
            match self
                .look(from)
                .or_else(|| wait_until(timeout, |task| self.look_or_wait(from, signal, task)))?
            {
                Polled::Message(message) => return Some(message),
                Polled::Callback if timeout == Timeout::Never => {}
                Polled::Callback => return None,
            }
        }
    }

    /// Looks again after registering, so that nothing comes unnoticed.
    pub(super) fn look_or_wait(
        &self,
        from: Option<&TopicPartition>,
        signal: &Signal,
        task: &Context<'_>,
    ) -> Poll<Polled> {
        signal.register(task.waker());
        let polled = self.look(from);
        // A callback that blocks can use up a wake-up.
        if polled.is_none() && signal.register(task.waker()) {
            task.waker().wake_by_ref();
        }
        polled.map_or(Poll::Pending, Poll::Ready)
    }

    #[inline]
    pub(super) fn look(&self, from: Option<&TopicPartition>) -> Option<Polled> {
        while let Some(served) =
            from.is_none().then(|| self.client.notices.serve(&**self.context())).flatten()
        {
            if let Served::Error(code) = served {
                return Some(Polled::Message(Err(match self.client.notices.fatal() {
                    Some((fatal, _)) if *fatal == code => KafkaError::MessageConsumptionFatal(code),
                    _ => KafkaError::MessageConsumption(code),
                })));
            }
        }
        Some(match self.queues.take(from)? {
            Taken::Record(record) => Polled::Message(Ok(BorrowedMessage::received(record))),
            Taken::End(partition) => Polled::Message(Err(KafkaError::PartitionEOF(partition))),
            Taken::Callback(callback) => {
                self.run(callback);
                Polled::Callback
            }
        })
    }

    #[cold]
    fn run(&self, callback: Callback) {
        /// Even after a panic, or closing would wait for ever.
        struct Leave<'a>(&'a Link);

        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                self.0.tell(Pump::leave_callback);
            }
        }

        let (kind, partitions) = match callback {
            Callback::Committed(result, offsets) => {
                return self.context().commit_callback(result, &offsets);
            }
            Callback::Assign(partitions) => {
                (RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS, partitions)
            }
            Callback::Revoke(partitions) => {
                (RDKafkaRespErr::RD_KAFKA_RESP_ERR__REVOKE_PARTITIONS, partitions)
            }
        };
        self.link.tell(|pump| pump.rebalances.enter_callback());
        let _leave = Leave(&self.link);
        self.context().rebalance(self, kind, &mut list_of(partitions, Offset::Invalid));
    }

    /// Its messages and errors, without an end.
    pub fn iter(&self) -> Iter<'_, C> {
        Iter(self)
    }

    /// Gives one partition a queue of its own, until that is dropped. The main one must still be polled.
    pub fn split_partition_queue(
        self: &Arc<Self>,
        topic: &str,
        partition: i32,
    ) -> Option<PartitionQueue<C>> {
        (partition >= 0)
            .then(|| PartitionQueue::new(self.clone(), TopicPartition::new(topic, partition)))
    }

    /// Begins to close. Go on polling until it is [`closed`](Self::closed).
    pub fn close_queue(&self) -> KafkaResult<()> {
        self.link.tell(Pump::close);
        Ok(())
    }

    /// Whether it has closed.
    pub fn closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    /// Has `f` run whenever the main queue stops being empty. That is on a thread of this crate, so it
    /// must neither block nor call the consumer.
    pub fn set_nonempty_callback<F: Fn() + Send + Sync + 'static>(&mut self, f: F) {
        self.client.notices.signal.set_callback(Arc::new(f));
    }

    fn need_group(&self) -> Result<(), RDKafkaErrorCode> {
        if self.settings.has_group { Ok(()) } else { Err(UnknownGroup) }
    }

    fn select(
        &self,
        change: impl FnOnce(&mut Pump) -> klamm::Result<()> + Send + 'static,
    ) -> KafkaResult<()> {
        let outcome =
            self.link.call(change).ok_or_else(|| KafkaError::Subscription(State.describe()))?;
        outcome.map_err(|error| KafkaError::Subscription(error.to_string()))
    }

    fn reassign(
        &self,
        removed: Vec<TopicPartition>,
        added: &TopicPartitionList,
    ) -> KafkaResult<()> {
        let place = |entry: &Entry| {
            let is_new = self.queues.progress(&entry.partition).is_none();
            let place = match entry.offset() {
                // klamm finds the commit by itself.
                Offset::Stored | Offset::Invalid if is_new => None,
                offset => Some(self.find(
                    &entry.partition,
                    offset,
                    self.client.config.millis("socket.timeout.ms").into(),
                )?),
            };
            Ok((
                entry.partition.clone(),
                place,
                if entry.offset() == Offset::Invalid { Offset::Stored } else { entry.offset() },
            ))
        };
        let added = self.need_group().and_then(|()| added.0.iter().map(place).collect());
        let added = added.map_err(|code| KafkaError::Subscription(code.describe()))?;
        self.select(move |pump| pump.reassign(&removed, added))
    }

    /// What klamm is to seek to.
    fn find(
        &self,
        partition: &TopicPartition,
        offset: Offset,
        timeout: Timeout,
    ) -> Result<SeekTo, RDKafkaErrorCode> {
        match offset {
            Offset::Beginning => Ok(SeekTo::Start),
            Offset::End => Ok(SeekTo::End),
            Offset::Offset(offset) => Ok(SeekTo::Offset(offset)),
            Offset::OffsetTail(count) => {
                self.client.ask(timeout, self.lookups.clone().tail(partition.clone(), count))
            }
            Offset::Stored | Offset::Invalid => {
                let stored = self.queues.progress(partition).and_then(|it| it.stored.get());
                if let Some(offset) = stored.filter(|_| self.settings.commits_by_itself) {
                    return Ok(SeekTo::Offset(offset));
                }
                let commit =
                    self.after_commits(timeout, self.lookups.clone().commit_of(partition.clone()))?;
                commit.or(self.settings.reset).ok_or(RDKafkaErrorCode::AutoOffsetReset)
            }
        }
    }

    fn seek_to(
        &self,
        partition: TopicPartition,
        offset: Offset,
        timeout: Timeout,
    ) -> Result<(), RDKafkaErrorCode> {
        self.queues.progress(&partition).ok_or_else(|| self.queues.absence(&partition))?;
        let place = self.find(&partition, offset, timeout)?;
        self.link.call(move |pump| pump.seek(&partition, place)).unwrap_or(Err(State))
    }

    /// librdkafka asks on the connection that it commits on, so an answer shows every earlier commit.
    fn after_commits<T: Send + 'static>(
        &self,
        timeout: Timeout,
        lookup: impl Future<Output = klamm::Result<T>> + Send + 'static,
    ) -> Result<T, RDKafkaErrorCode> {
        self.need_group()?;
        let (listener, commits) = oneshot::channel();
        self.link.tell(|pump| pump.commits.push_barrier(Listener::Caller(listener)));
        let outcome = self.client.ask(timeout, async { (commits.await, lookup.await).1 });
        outcome.map_err(|code| {
            if code == RDKafkaErrorCode::BrokerTransportFailure {
                RDKafkaErrorCode::OperationTimedOut
            } else {
                code
            }
        })
    }

    fn commit_offsets(&self, offsets: Vec<Checkpoint>, mode: CommitMode) -> KafkaResult<()> {
        self.need_group().map_err(KafkaError::ConsumerCommit)?;
        if let CommitMode::Async = mode {
            self.link.tell(|pump| pump.commit(offsets, Listener::Log));
            return Ok(());
        }
        let (listener, result) = oneshot::channel();
        self.link.tell(|pump| pump.commit(offsets, Listener::Caller(listener)));
        self.client
            .wait(Timeout::Never, result)
            .and_then(Result::ok)
            .unwrap_or(Err(KafkaError::ConsumerCommit(State)))
    }

    #[inline]
    fn store(&self, partition: &TopicPartition, offset: i64, metadata: &str) -> KafkaResult<()> {
        let progress = self
            .queues
            .progress(partition)
            .ok_or_else(|| KafkaError::StoreOffset(self.queues.absence(partition)))?;
        metadata.clone_into(&mut lock(&progress.metadata));
        progress.stored.set(Some(offset));
        Ok(())
    }

    fn set_paused(&self, partitions: &TopicPartitionList, is_paused: bool) -> KafkaResult<()> {
        let partitions = partitions.partitions();
        let done = self
            .link
            .call(move |pump| partitions.into_iter().for_each(|it| pump.set_paused(it, is_paused)));
        done.ok_or_else(|| KafkaError::PauseResume(State.describe()))
    }

    fn assigned(&self) -> Vec<TopicPartition> {
        self.queues.assigned().into_keys().collect()
    }
}

fn list_of(partitions: Vec<TopicPartition>, offset: Offset) -> TopicPartitionList {
    TopicPartitionList(partitions.into_iter().map(|it| Entry::new(it, offset)).collect())
}

impl<C: ConsumerContext> Consumer<C> for BaseConsumer<C> {
    fn client(&self) -> &Client<C> {
        &self.client
    }

    fn group_metadata(&self) -> Option<ConsumerGroupMetadata> {
        self.need_group().ok()?;
        Some(ConsumerGroupMetadata {
            link: self.link.clone(),
            epoch: self.link.call(|pump| pump.epoch)?,
        })
    }

    fn subscribe(&self, topics: &[&str]) -> KafkaResult<()> {
        let checked =
            self.need_group().and(if topics.is_empty() { Err(InvalidArgument) } else { Ok(()) });
        checked.map_err(|code| KafkaError::Subscription(code.describe()))?;
        let topics = topics.iter().map(ToString::to_string).collect();
        self.select(|pump| pump.subscribe(topics))
    }

    fn unsubscribe(&self) {
        _ = self.select(|pump| pump.subscribe(Vec::new()));
    }

    fn assign(&self, assignment: &TopicPartitionList) -> KafkaResult<()> {
        self.reassign(self.assigned(), assignment)
    }

    fn unassign(&self) -> KafkaResult<()> {
        self.assign(&TopicPartitionList::new())
    }

    fn incremental_assign(&self, assignment: &TopicPartitionList) -> KafkaResult<()> {
        if assignment.0.iter().any(|it| self.queues.progress(&it.partition).is_some()) {
            return Err(KafkaError::Subscription(RDKafkaErrorCode::Conflict.short_name()));
        }
        self.reassign(Vec::new(), assignment)
    }

    fn incremental_unassign(&self, assignment: &TopicPartitionList) -> KafkaResult<()> {
        let is_answer = || self.link.call(|pump| pump.rebalances.awaits_answer()).unwrap_or(false);
        if assignment.0.iter().any(|it| self.queues.progress(&it.partition).is_none())
            && !is_answer()
        {
            return Err(KafkaError::Subscription(InvalidArgument.short_name()));
        }
        self.reassign(assignment.partitions(), &TopicPartitionList::new())
    }

    fn seek<T: Into<Timeout>>(
        &self,
        topic: &str,
        partition: i32,
        offset: Offset,
        timeout: T,
    ) -> KafkaResult<()> {
        // Programs compare this text.
        offset.to_raw().ok_or_else(|| KafkaError::Seek("Local: Unrepresentable offset".into()))?;
        self.seek_to(TopicPartition::new(topic, partition), offset, timeout.into())
            .map_err(|code| KafkaError::Seek(code.describe()))
    }

    fn seek_partitions<T: Into<Timeout>>(
        &self,
        mut topic_partition_list: TopicPartitionList,
        timeout: T,
    ) -> KafkaResult<TopicPartitionList> {
        let deadline = timeout.into().deadline();
        for entry in &mut topic_partition_list.0 {
            entry.error = self
                .seek_to(entry.partition.clone(), entry.offset(), Timeout::until(deadline))
                .err();
        }
        Ok(topic_partition_list)
    }

    fn commit(
        &self,
        topic_partition_list: &TopicPartitionList,
        mode: CommitMode,
    ) -> KafkaResult<()> {
        self.commit_offsets(topic_partition_list.checkpoints(), mode)
    }

    fn commit_consumer_state(&self, mode: CommitMode) -> KafkaResult<()> {
        self.commit_offsets(commits::stored(&self.queues, |_| true), mode)
    }

    fn commit_message(&self, message: &BorrowedMessage<'_>, mode: CommitMode) -> KafkaResult<()> {
        self.commit_offsets(vec![message.checkpoint()], mode)
    }

    fn store_offset(&self, topic: &str, partition: i32, offset: i64) -> KafkaResult<()> {
        self.store(&TopicPartition::new(topic, partition), offset.saturating_add(1), "")
    }

    #[inline]
    fn store_offset_from_message(&self, message: &BorrowedMessage<'_>) -> KafkaResult<()> {
        self.store(message.checkpoint().topic_partition(), message.offset().saturating_add(1), "")
    }

    fn store_offsets(&self, tpl: &TopicPartitionList) -> KafkaResult<()> {
        if self.queues.stores_offsets {
            return Err(KafkaError::StoreOffset(InvalidArgument));
        }
        let results = tpl
            .0
            .iter()
            .map(|it| self.store(&it.partition, it.offset().to_raw().unwrap_or(-1), it.metadata()));
        results.reduce(Result::or).unwrap_or(Ok(()))
    }

    fn subscription(&self) -> KafkaResult<TopicPartitionList> {
        self.need_group().map_err(KafkaError::MetadataFetch)?;
        let topics = self.link.call(|pump| pump.subscription.clone()).unwrap_or_default();
        Ok(list_of(
            topics.into_iter().map(|it| TopicPartition::new(it, -1)).collect(),
            Offset::Invalid,
        ))
    }

    fn assignment(&self) -> KafkaResult<TopicPartitionList> {
        self.need_group().map_err(KafkaError::MetadataFetch)?;
        let entries = self
            .queues
            .assigned()
            .into_iter()
            .map(|(partition, it)| Entry::new(partition, it.start));
        Ok(TopicPartitionList(entries.collect()))
    }

    fn assignment_lost(&self) -> bool {
        self.link.call(|pump| pump.rebalances.has_loss()).unwrap_or(false)
    }

    fn committed<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<TopicPartitionList> {
        self.committed_offsets(self.assignment()?, timeout)
    }

    fn committed_offsets<T: Into<Timeout>>(
        &self,
        tpl: TopicPartitionList,
        timeout: T,
    ) -> KafkaResult<TopicPartitionList> {
        self.after_commits(timeout.into(), self.lookups.clone().committed(tpl.partitions()))
            .map_err(KafkaError::MetadataFetch)
    }

    fn offsets_for_timestamp<T: Into<Timeout>>(
        &self,
        timestamp: i64,
        timeout: T,
    ) -> KafkaResult<TopicPartitionList> {
        let mut times = self.assignment()?;
        times.set_all_offsets(Offset::Offset(timestamp))?;
        self.offsets_for_times(times, timeout)
    }

    fn offsets_for_times<T: Into<Timeout>>(
        &self,
        timestamps: TopicPartitionList,
        timeout: T,
    ) -> KafkaResult<TopicPartitionList> {
        if timestamps.count() == 0 {
            return Err(KafkaError::MetadataFetch(InvalidArgument));
        }
        self.client
            .ask(timeout.into(), self.lookups.clone().offsets_for_times(timestamps))
            .map_err(KafkaError::MetadataFetch)
    }

    fn position(&self) -> KafkaResult<TopicPartitionList> {
        self.need_group().map_err(KafkaError::MetadataFetch)?;
        let entries = self.queues.assigned().into_iter();
        let entries = entries.map(|(partition, it)| {
            Entry::new(partition, it.position.get().map_or(Offset::Invalid, Offset::Offset))
        });
        Ok(TopicPartitionList(entries.collect()))
    }

    fn fetch_metadata<T: Into<Timeout>>(
        &self,
        topic: Option<&str>,
        timeout: T,
    ) -> KafkaResult<Metadata> {
        self.client.fetch_metadata(topic, timeout)
    }

    fn fetch_watermarks<T: Into<Timeout>>(
        &self,
        topic: &str,
        partition: i32,
        timeout: T,
    ) -> KafkaResult<(i64, i64)> {
        self.client.fetch_watermarks(topic, partition, timeout)
    }

    fn fetch_group_list<T: Into<Timeout>>(
        &self,
        group: Option<&str>,
        timeout: T,
    ) -> KafkaResult<GroupList> {
        self.client.fetch_group_list(group, timeout)
    }

    fn pause(&self, partitions: &TopicPartitionList) -> KafkaResult<()> {
        self.set_paused(partitions, true)
    }

    fn resume(&self, partitions: &TopicPartitionList) -> KafkaResult<()> {
        self.set_paused(partitions, false)
    }

    fn rebalance_protocol(&self) -> RebalanceProtocol {
        match self.link.call(|pump| pump.has_joined) {
            Some(true) if self.settings.is_cooperative => RebalanceProtocol::Cooperative,
            Some(true) => RebalanceProtocol::Eager,
            _ => RebalanceProtocol::None,
        }
    }
}

impl FromClientConfig for BaseConsumer {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        Self::from_config_and_context(config, DefaultConsumerContext)
    }
}

impl<C: ConsumerContext> FromClientConfigAndContext<C> for BaseConsumer<C> {
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        let client = Client::new(
            config,
            config.create_native_config()?,
            RDKafkaType::RD_KAFKA_CONSUMER,
            context,
        )?;
        let (_inside, settings, signal) =
            (runtime().enter(), Arc::new(Settings::new(&client)), client.notices.signal.clone());
        let lookups = Lookups(settings.builder().assign([]).map_err(creation_failed)?.into());
        let [stores_offsets, reports_ends] =
            ["enable.auto.offset.store", "enable.partition.eof"].map(|it| client.config.is_on(it));
        let queues = Arc::new(Queues::new(signal.clone(), stores_offsets, reports_ends));
        let ((link, commands), is_closed) = (Link::new(), Arc::new(AtomicBool::new(false)));
        let pump = runtime().spawn(
            Pump::new(
                settings.clone(),
                queues.clone(),
                client.notices.clone(),
                client.source.clone(),
            )
            .run(commands),
        );
        let closed = is_closed.clone();
        runtime().spawn(async move {
            _ = pump.await;
            closed.store(true, SeqCst);
            signal.announce();
        });
        Ok(Self { client, settings, queues, link, lookups, is_closed })
    }
}

impl<C: ConsumerContext> Drop for BaseConsumer<C> {
    fn drop(&mut self) {
        self.client.notices.signal.set_callback(Arc::new(|| ()));
        self.link.call(Pump::close);
        let signal = &self.client.notices.signal;
        wait_until(Timeout::Never, |task| {
            signal.register(task.waker());
            let is_closed = self.closed();
            match self.look(None) {
                Some(_) => task.waker().wake_by_ref(),
                None if is_closed => return Poll::Ready(()),
                None => {}
            }
            Poll::Pending
        });
    }
}

impl<C: ConsumerContext> fmt::Debug for BaseConsumer<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BaseConsumer")
            .field("group_id", &self.client.config.given("group.id"))
            .finish_non_exhaustive()
    }
}

/// What [`BaseConsumer::iter`] returns.
pub struct Iter<'a, C: ConsumerContext>(&'a BaseConsumer<C>);

impl<'a, C: ConsumerContext> Iterator for Iter<'a, C> {
    type Item = KafkaResult<BorrowedMessage<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.poll(Timeout::Never)
    }
}

impl<'a, C: ConsumerContext> IntoIterator for &'a BaseConsumer<C> {
    type Item = KafkaResult<BorrowedMessage<'a>>;
    type IntoIter = Iter<'a, C>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
