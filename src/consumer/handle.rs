//! The handle that an application receives records with.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::Instant;

use super::committer::{Commit, Committer};
use super::controller::Controller;
use super::event::Event;
use super::flow::{Credit, EndState};
use super::handlers::Handlers;
use super::lookups;
use super::receive::Receiver;
use super::records::{OwnedRecord, Position, Records};
use super::right_of_way::RightOfWay;
use super::state::{Shared, State};
use super::subscription::Selection;
use super::turn::TurnSize;
use crate::config::CommitMode;
use crate::engine::{api_timeout, with_retries};
use crate::error::{Error, Result};
use crate::group::GroupOffsets;
use crate::health::{Checkup, Health};
use crate::metrics::{ConsumerMetrics, Monitor, PartitionState, Source};
use crate::types::{SeekTo, TopicPartition};
use crate::util::{LogScope, Pool};

/// Receives records, alone or as a member of a group.
///
/// Fetching, heartbeats and commits go on in background tasks.
///
/// ```no_run
/// # async fn example(client: klamm::Client) -> klamm::Result<()> {
/// let mut consumer = client.consumer().group_id("billing").subscribe(["orders"])?;
/// loop {
///     let records = tokio::select! {
///         records = consumer.recv() => records?,
///         _ = tokio::signal::ctrl_c() => break,
///     };
///     for record in &records {
///         println!("{}: {:?}", record.offset(), record.value());
///     }
/// }
/// consumer.close().await
/// # }
/// ```
///
/// A consumer that is dropped closes in the background, for as long as the runtime lives. Call
/// [`close`](Self::close) before the program ends.
pub struct Consumer {
    shared: Arc<Shared>,
    receiver: Receiver,
}

impl Consumer {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { receiver: Receiver::new(&shared), shared }
    }

    pub(super) fn shared(&self) -> &Shared {
        &self.shared
    }

    /// The runtime that its background tasks run on.
    pub(crate) fn runtime(&self) -> &tokio::runtime::Handle {
        self.shared.cluster.runtime()
    }

    /// The consumer's own pool, with room for copies of `bytes` more.
    pub(crate) fn pool_with_room_for(&self, bytes: usize) -> Pool {
        self.shared.pool.set_second_budget(bytes);
        self.shared.pool.clone()
    }

    pub(crate) fn api_timeout(&self) -> Duration {
        *self.shared.settings.common.api_timeout
    }

    pub(crate) fn close_timeout(&self) -> Duration {
        *self.shared.settings.common.close_timeout
    }

    /// For turns that must also end within `time_limit`.
    pub(crate) fn turn_size(&self, time_limit: Duration) -> TurnSize {
        let settings = &self.shared.settings.consumer;
        TurnSize::new(settings, time_limit.min(*settings.max_poll_interval))
    }

    pub(crate) fn commits_can_expire(&self) -> bool {
        self.shared.peek().commits().renewals.can_expire()
    }

    /// Whether it shares its topics with a group.
    pub(crate) fn is_member(&self) -> bool {
        self.shared.peek().subscription().assigned().is_none()
    }

    /// Waits for the next records. Partitions take turns.
    ///
    /// A member of a group gets up to 500 at first, and more while it handles them quickly. If it
    /// has once taken longer than `max.poll.interval.ms`, it gets as few as it takes to be in time.
    ///
    /// Calling this says that you have finished with the records that you have dropped, even if
    /// the future is never polled. It is [`next_event`](Self::next_event) without the other events.
    ///
    /// # Errors
    ///
    /// Unless [`Error::is_fatal`], the consumer goes on and you can receive again:
    /// - something is denied, or has been failing for all of `default.api.timeout.ms`;
    /// - a partition has stopped at a corrupt batch, or has no valid offset;
    /// - a commit in the background has failed, other than through a rebalance;
    /// - records were dropped during a panic, and will come again.
    ///
    /// # Cancellation
    ///
    /// Dropping the future loses nothing.
    pub fn recv(&mut self) -> impl Future<Output = Result<Records>> + Send {
        self.receiver.begin(&self.shared).records()
    }

    /// Like [`recv`](Self::recv), for no more than `count` records. Zero counts as one.
    ///
    /// # Errors
    ///
    /// As for `recv`.
    ///
    /// # Cancellation
    ///
    /// Dropping the future loses nothing.
    pub fn recv_at_most(&mut self, count: usize) -> impl Future<Output = Result<Records>> + Send {
        self.receiver.begin(&self.shared).at_most(count.max(1)).records()
    }

    /// Waits for the next records, or for a change such as a rebalance.
    ///
    /// # Errors
    ///
    /// As for [`recv`](Self::recv), except that a failed commit is an event.
    ///
    /// # Cancellation
    ///
    /// Dropping the future loses nothing.
    pub fn next_event(&mut self) -> impl Future<Output = Result<Event>> + Send {
        self.receiver.begin(&self.shared).event()
    }

    /// Like [`next_event`](Self::next_event), but never returns records. It is for an application that
    /// has no room for more, and still takes part in rebalances. Unlike a pause, it discards nothing that
    /// has been fetched. Waiting here does not count towards `max.poll.interval.ms`.
    ///
    /// # Errors
    ///
    /// As for `next_event`.
    ///
    /// # Cancellation
    ///
    /// Dropping the future loses nothing.
    pub fn next_event_without_records(&mut self) -> impl Future<Output = Result<Event>> + Send {
        self.next_event_at_most(0)
    }

    /// The short cut to most records of [`recv_one`](Self::recv_one).
    #[inline]
    pub(crate) fn try_recv_one(&mut self) -> Option<OwnedRecord> {
        self.receiver.try_one(&self.shared)
    }

    pub(crate) fn recv_one(&mut self) -> impl Future<Output = Result<OwnedRecord>> + Send {
        self.receiver.one(&self.shared)
    }

    /// With a `count` of zero, only the other events come.
    pub(crate) fn next_event_at_most(
        &mut self,
        count: usize,
    ) -> impl Future<Output = Result<Event>> + Send {
        self.receiver.begin(&self.shared).at_most(count).event()
    }

    /// Commits all that has been handed out, or under [`CommitMode::Marked`] all up to the first
    /// record that is not done. It fails for partitions that were lost since the last receive.
    pub fn commit(&self) -> Commit {
        self.committer().commit()
    }

    /// Commits the furthest of `positions` in each partition. It fails for those from an assignment
    /// that was lost, and ignores those from one that was handed over in good order.
    pub fn commit_positions(&self, positions: impl IntoIterator<Item = Position>) -> Commit {
        self.committer().commit_positions(positions)
    }

    /// The furthest of `positions` in each partition, to commit in a
    /// [transaction](crate::Transaction::send_offsets).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotAssigned`](crate::ErrorKind) if one is from an earlier assignment: its
    /// records may have gone to another member, so the transaction must be aborted. Also without a
    /// `group.id`, or unless commits are manual.
    pub fn group_offsets(
        &self,
        positions: impl IntoIterator<Item = Position>,
    ) -> Result<GroupOffsets> {
        self.group_offsets_with(positions, &BTreeSet::new())
    }

    /// Adds the present positions of `caught_up`, which may have passed markers since their last
    /// record.
    pub(crate) fn group_offsets_with(
        &self,
        positions: impl IntoIterator<Item = Position>,
        caught_up: &BTreeSet<TopicPartition>,
    ) -> Result<GroupOffsets> {
        let positions: Vec<_> = positions.into_iter().collect();
        self.shared.lock().commit_call(Instant::now())?.group_offsets(&positions, caught_up)
    }

    /// When offsets are committed. Without a `group.id` it is [`CommitMode::Manual`].
    pub fn commit_mode(&self) -> CommitMode {
        self.shared.peek().commits().mode()
    }

    /// Changes to [`CommitMode::Marked`], for code that is given a consumer and passes its records
    /// to other tasks. Without a `group.id` it does nothing.
    ///
    /// # Errors
    ///
    /// If the consumer has already been asked to receive in another mode.
    pub fn require_marks(&mut self) -> Result<()> {
        self.shared.lock().require_marks()
    }

    /// A handle with which other tasks can commit.
    pub fn committer(&self) -> Committer {
        Committer(self.shared.clone())
    }

    /// A handle with which other tasks can also pause, seek and resubscribe.
    pub fn controller(&self) -> Controller {
        Controller(self.shared.clone())
    }

    /// Replaces the subscription. With no topics, the consumer leaves its group.
    ///
    /// # Errors
    ///
    /// For a bad topic name, or if this consumer was made with `assign`.
    pub fn subscribe(&mut self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        self.select(Selection::topics(topics)?)
    }

    /// Gives up all partitions, as in any revocation, and leaves the group until the next
    /// [`subscribe`](Self::subscribe). A static member of a classic group stays listed until its
    /// session times out.
    ///
    /// # Errors
    ///
    /// If this consumer was made with `assign`.
    pub fn unsubscribe(&mut self) -> Result<()> {
        self.select(Selection::Topics(Default::default()))
    }

    /// Replaces the subscription with a [pattern](crate::ConsumerBuilder::subscribe_pattern).
    ///
    /// # Errors
    ///
    /// For a bad pattern, or if this consumer was made with `assign`.
    pub fn subscribe_pattern(&mut self, pattern: &str) -> Result<()> {
        self.select(Selection::pattern(pattern)?)
    }

    /// Replaces the partitions. Those that stay go on undisturbed.
    ///
    /// # Errors
    ///
    /// For a bad partition, or if this consumer was made with `subscribe`.
    pub fn assign(&mut self, partitions: impl IntoIterator<Item = TopicPartition>) -> Result<()> {
        self.select(Selection::partitions(partitions)?)
    }

    /// Adds partitions to those that it was [assigned](Self::assign). The others go on undisturbed.
    ///
    /// # Errors
    ///
    /// As for `assign`.
    pub fn add_partitions(
        &mut self,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Result<()> {
        self.assign(self.assignment().into_iter().chain(partitions))
    }

    /// Takes partitions away from those that it was [assigned](Self::assign), if it has them. The others
    /// go on undisturbed.
    ///
    /// # Errors
    ///
    /// If this consumer was made with `subscribe`.
    pub fn remove_partitions(
        &mut self,
        partitions: impl IntoIterator<Item = impl Borrow<TopicPartition>>,
    ) -> Result<()> {
        let mut kept = BTreeSet::from_iter(self.assignment());
        partitions.into_iter().for_each(|partition| _ = kept.remove(partition.borrow()));
        self.assign(kept)
    }

    fn select(&self, selection: Selection) -> Result<()> {
        self.shared.lock().select(selection, Instant::now())
    }

    /// The partitions that this consumer owns now, sorted.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.shared.peek().assignment().names()
    }

    /// Asks which partitions the subscribed topics have now, whoever owns them. For a consumer that
    /// was made with `assign`, they are the ones that it was given. They are sorted.
    ///
    /// # Errors
    ///
    /// If a topic does not exist, the broker refuses, or after `default.api.timeout.ms`.
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn subscribed_partitions(&self) -> Result<Vec<TopicPartition>> {
        let ask = || lookups::subscribed_partitions(&self.shared);
        with_retries(&self.shared.settings.common, "listing the subscribed partitions", ask).await
    }

    /// Makes the partition's next record the one at `to`. Commits follow, even backwards.
    ///
    /// The start, the end or a time is looked up in the background: await
    /// [`position`](Self::position) to know that it has been.
    ///
    /// # Errors
    ///
    /// If the partition is not assigned, or `to` is negative.
    pub fn seek(&mut self, partition: &TopicPartition, to: SeekTo) -> Result<()> {
        self.shared.lock().seek(partition, to, Instant::now())
    }

    /// Seeks back to the first of `records`, so that they come again. It does nothing if they are
    /// from an earlier assignment, since the partition's present owner started from the commit,
    /// or if a [`Controller`] has moved the partition since.
    pub fn rewind(&mut self, records: &Records) {
        self.rewind_to(&records.position(), records.first().offset());
    }

    /// Like [`rewind`](Self::rewind), for only those of `records` that are at `offset` or later.
    /// Returns the ones before it.
    pub fn put_back(&mut self, records: Records, offset: i64) -> Option<Records> {
        if offset > records.last().offset() {
            return Some(records);
        }
        self.rewind_to(&records.position(), offset.max(records.first().offset()));
        records.before(offset)
    }

    /// Makes `record` the next of its partition again, with the exceptions of [`rewind`](Self::rewind).
    pub(crate) fn rewind_to_record(&mut self, record: &OwnedRecord) {
        self.rewind_to(&record.position(), record.offset());
    }

    fn rewind_to(&self, from: &Position, offset: i64) {
        let mut state = self.shared.lock();
        if state.assignment().is_current(from) && !from.completion.is_superseded() {
            // This fails only if the consumer has ended, which its next call will tell.
            _ = state.seek(from.topic_partition(), SeekTo::Offset(offset), Instant::now());
        }
    }

    /// Gives up on the batch at which a partition has stopped with
    /// [`ErrorKind::Corrupt`](crate::ErrorKind), and returns the offset at which reading goes on.
    ///
    /// # Errors
    ///
    /// If the partition has not stopped at such a batch.
    pub fn skip_corrupt(&mut self, partition: &TopicPartition) -> Result<i64> {
        let mut state = self.shared.lock();
        let not_stopped =
            || Error::config(format!("{partition} is not stopped at a batch that cannot be read"));
        let resume_at = state.partition(partition)?.resume_at().ok_or_else(not_stopped)?;
        state.seek(partition, SeekTo::Offset(resume_at), Instant::now()).map(|()| resume_at)
    }

    /// Stops handing out records of these partitions, until they are resumed or revoked.
    ///
    /// # Errors
    ///
    /// If one of them is not assigned. None is then paused.
    pub fn pause(
        &mut self,
        partitions: impl IntoIterator<Item = impl Borrow<TopicPartition>>,
    ) -> Result<()> {
        self.controller().pause(partitions)
    }

    /// Goes on with these partitions where they were.
    ///
    /// # Errors
    ///
    /// If one of them is not assigned. None is then resumed.
    pub fn resume(
        &mut self,
        partitions: impl IntoIterator<Item = impl Borrow<TopicPartition>>,
    ) -> Result<()> {
        self.controller().resume(partitions)
    }

    /// Stops or goes on handing out one partition's records, for as long as it stays assigned. Unlike a
    /// [pause](Self::pause), this keeps what has been fetched, and so suits a reader that is full for a
    /// moment. It does nothing if the partition is not assigned.
    pub fn hold_back(&mut self, partition: &TopicPartition, is_held: bool) {
        self.set_credit(partition, if is_held { Credit::NONE } else { Credit::UNLIMITED });
    }

    /// Pauses all partitions, and each that is assigned later, until [`resume_all`](Self::resume_all).
    pub fn pause_all(&mut self) {
        self.controller().pause_all();
    }

    /// Resumes all partitions, however they were paused.
    pub fn resume_all(&mut self) {
        self.controller().resume_all();
    }

    /// The offset from which the partition's next records will be handed out. This waits if it is
    /// still being looked up.
    ///
    /// # Errors
    ///
    /// If the partition is not assigned, does not exist, is denied or has no valid offset, or after
    /// `default.api.timeout.ms`.
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn position(&self, partition: &TopicPartition) -> Result<i64> {
        let (common, name) = (&self.shared.settings.common, partition.clone());
        let known = self.shared.wait_for(move |state| match state.partition(&name) {
            Ok(it) => {
                it.position().map(|at| Ok(at.next)).or_else(|| it.lasting_error().cloned().map(Err))
            }
            Err(error) => Some(Err(error)),
        });
        if let Ok(position) = tokio::time::timeout(*common.api_timeout, known).await {
            return position;
        }
        let cause = self.shared.peek().partition(partition)?.retry().last_error().cloned();
        Err(api_timeout(common, format_args!("finding the position of {partition}"), cause))
    }

    /// How many offsets the partition's position is behind its end, as of a few seconds ago at most.
    /// `None` if it is not assigned, or either is not known yet. Its
    /// [metrics](crate::metrics::PartitionProgress) also count the records that are not finished.
    pub fn lag(&self, partition: &TopicPartition) -> Option<u64> {
        self.shared
            .peek()
            .partition(partition)
            .ok()?
            .lag(*self.shared.settings.consumer.isolation_level)
    }

    /// Whether its records are being read and committed, and if not, since when and why. It makes no
    /// request and does not wait.
    pub fn health(&self) -> Health {
        self.shared.peek().health()
    }

    /// What the consumer has done so far.
    pub fn metrics(&self) -> ConsumerMetrics {
        self.shared.snapshot()
    }

    /// A handle with which other tasks can read or export the [`metrics`](Self::metrics).
    pub fn monitor(&self) -> Monitor<ConsumerMetrics> {
        Monitor(Arc::<Shared>::downgrade(&self.shared))
    }

    /// Commits what is done, unless commits are manual, and leaves the group. It takes at most
    /// `close.timeout.ms`.
    ///
    /// Closing is not receiving, so the last [`Records`] is not done and will come again. After a
    /// loop that ends without another call to receive, [`commit`](Self::commit) first.
    ///
    /// # Errors
    ///
    /// If a commit failed meanwhile, or the consumer had stopped with a fatal error.
    /// [`ErrorKind::Unprocessed`](crate::ErrorKind) under [`CommitMode::Auto`] if a record that you
    /// have held for a third of `stall.timeout.ms` keeps finished ones from being committed.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, closing goes on without it.
    pub async fn close(self) -> Result<()> {
        let shared = self.shared.clone();
        drop(self);
        shared.cluster.await_last_push().await;
        shared.wait_for(State::outcome).await
    }

    /// Closes, with a deadline that counts from `began`.
    pub(crate) async fn close_as_of(self, began: Instant) -> Result<()> {
        self.shared.lock().close(None, began);
        self.close().await
    }
}

/// For the tools that read the partitions' queues.
impl Consumer {
    pub(crate) fn right_of_way(&self) -> Option<Arc<RightOfWay>> {
        RightOfWay::new(&self.shared)
    }

    pub(crate) fn log_scope(&self) -> &LogScope {
        self.shared.scope()
    }

    pub(crate) fn checkup(&self) -> Arc<dyn Checkup> {
        self.shared.clone()
    }

    /// For a tool that sees to it that each record is marked, even if there is no group to commit to.
    pub(crate) fn follow_marks(&self, handlers: Option<Weak<dyn Handlers>>) {
        self.shared.lock().follow_marks(handlers);
    }

    /// Notes why the transaction of its last records was aborted, or that it was not.
    pub(crate) fn note_abort(&self, cause: Option<Error>) {
        self.shared.peek().assignment_mut().1.last_abort = cause;
    }

    /// A credit lasts as long as the partition's assignment, and is ignored without one.
    pub(crate) fn set_credit(&self, partition: &TopicPartition, credit: Credit) {
        self.shared.lock().assignment_mut().0.change(partition, |it| it.set_credit(credit));
    }

    /// Hands out nothing from these offsets on, nor anything of other partitions. `None` lifts that.
    pub(crate) fn set_ends(&self, ends: Option<BTreeMap<TopicPartition, i64>>) {
        self.shared.lock().assignment_mut().0.set_ends(ends);
    }

    /// Waits until no assigned partition is [short](EndState::Short) of its end and no event is left,
    /// and returns how each stands.
    pub(crate) fn until_ends(
        &self,
    ) -> impl Future<Output = BTreeMap<TopicPartition, EndState>> + use<> {
        let shared = self.shared.clone();
        let states = |state: &State| {
            let (assignment, has_events) = (state.assignment(), state.has_events());
            let states =
                || assignment.iter().map(|it| (it.name().clone(), it.end_state())).collect();
            (!assignment.index().is_any_short_of_end() && !has_events).then(states)
        };
        async move { shared.wait_for(states).await }
    }

    /// A partition and its position, if that has stayed short of its end for `time` although nothing
    /// fails or holds it back.
    pub(crate) fn stuck_short_of_end(&self, time: Duration) -> Option<(TopicPartition, i64)> {
        let (state, now) = (self.shared.peek(), Instant::now());
        let empty = state.assignment().iter().filter(|it| !it.has_records());
        let mut short = empty.filter(|it| it.end_state() == EndState::Short);
        let stuck =
            short.find(|it| it.state() == PartitionState::Reading && it.idle_for(now) >= time)?;
        Some((stuck.name().clone(), stuck.position()?.next))
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.shared.lock().close(None, Instant::now());
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Consumer");
        debug
            .field("group_id", &*self.shared.settings.consumer.group_id)
            .field("assignment", &self.assignment())
            .finish()
    }
}
