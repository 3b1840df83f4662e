//! How a record gets into a batch: the choice of its partition, its memory, and the batch's start.

use tokio::time::Instant;

use super::broker_queue::Slot;
use super::budget::{Account, Blocked, Budget};
use super::chunks::{self, Growth};
use super::delivery::{Delivery, Outcome};
use super::dispatcher::Dispatcher;
use super::ledger::Ledger;
use super::partitioner::Route;
use super::queue::{BatchId, Header};
use super::router::Router;
use super::topic_table::TopicTable;
use super::transaction::manager::TransactionManager;
use super::unrouted::UnroutedRecord;
use crate::batch::{Body, Content};
use crate::error::Error;
use crate::metrics::Departure;
use crate::types::TopicPartition;
use crate::util::Pool;

/// The parts of a producer's state that a new record concerns. Topics are named by their index.
pub(super) struct Intake<'a> {
    pub(super) topics: &'a mut TopicTable,
    pub(super) budget: &'a mut Budget,
    pub(super) ledger: &'a mut Ledger,
    pub(super) transaction: Option<&'a mut TransactionManager>,
    pub(super) router: &'a Router,
    pub(super) dispatcher: &'a Dispatcher,
    pub(super) pool: &'a Pool,
}

impl Intake<'_> {
    /// Appends a record to a topic whose partitions are known, or says what it must wait for.
    pub(super) fn append(
        &mut self,
        index: usize,
        route: Route,
        content: &Content<'_>,
        turn: Option<u64>,
    ) -> Result<Delivery, Blocked> {
        if self.topics.topic(index).unrouted().awaits_partitioner() {
            return Err(Blocked::Metadata);
        }
        let slot = self.choose_partition(index, route, content)?;
        let (growth, account) = (self.measure(slot, content), self.topics.partition(slot).leader());
        self.check_memory(account, &growth, turn)?;
        if growth.size_so_far == 0 {
            let id = self.ledger.next_id();
            self.begin_batch(slot, content, id, Instant::now());
        }
        let delivery = self.write(slot, content, &growth, self.budget.available(account));
        let keyless_bytes = if route == Route::Sticky { growth.record_size } else { 0 };
        let topic = self.topics.topic_mut(index);
        topic.open_lane(slot.partition, keyless_bytes, self.router.directory());
        Ok(delivery)
    }

    fn choose_partition(
        &mut self,
        index: usize,
        route: Route,
        content: &Content<'_>,
    ) -> Result<Slot, Blocked> {
        let topic = self.topics.topic_mut(index);
        let mut partition = match route {
            Route::Sticky => {
                topic.sticky_partition(content, |node| self.dispatcher.would_wait(node))
            }
            _ => route.partition(topic.partition_count()),
        };
        if (partition, route) == (None, Route::Sticky)
            && let Some((left, next)) = topic.move_sticky_partition()
        {
            // No further record would come to find that batch full, and end its linger.
            self.seal_if_outgrown(Slot { topic: index, partition: left }, content);
            partition = Some(next);
        }
        let Some(partition) = partition else {
            self.router.request_metadata(self.topics.topic_mut(index));
            return Err(Blocked::Metadata);
        };
        let slot = Slot { topic: index, partition };
        self.topics.partition(slot).refusal().map_or(Ok(slot), |it| Err(Blocked::Refused(it)))
    }

    fn seal_if_outgrown(&mut self, slot: Slot, content: &Content<'_>) {
        let batch_size = self.topics.topic(slot.topic).batch_size();
        if self.topics.partition_mut(slot).would_outgrow(batch_size, content) {
            self.topics.partition_mut(slot).seal(Departure::Full, batch_size, self.ledger);
        }
    }

    /// What the record needs in its partition. An open batch that is too full for it is sealed.
    fn measure(&mut self, slot: Slot, content: &Content<'_>) -> Growth {
        self.seal_if_outgrown(slot, content);
        let batch_size = self.topics.topic(slot.topic).batch_size();
        let partition = self.topics.partition_mut(slot);
        let (record_size, room, size_so_far) = partition.measure(content);
        let (last_size, batches, memory) =
            (partition.last_batch_size(), self.ledger.batch_count(), self.budget.limit());
        Growth { record_size, room, size_so_far, last_size, batch_size, batches, memory }
    }

    fn check_memory(
        &mut self,
        account: Account,
        growth: &Growth,
        turn: Option<u64>,
    ) -> Result<(), Blocked> {
        let bytes = growth.least_memory();
        if self.budget.is_anyone_ahead(account, turn)
            || (growth.needs_chunk() && bytes > self.budget.available(account))
        {
            return Err(self.block(account, bytes, turn));
        }
        Ok(())
    }

    fn block(&mut self, account: Account, bytes: usize, turn: Option<u64>) -> Blocked {
        // Lingering batches hold memory that only sending them frees.
        self.topics.touch(self.ledger.flush(Departure::Crowded));
        self.ledger.metrics.blocked_sends += u64::from(turn.is_none());
        Blocked::Memory { account, bytes }
    }

    fn begin_batch(&mut self, slot: Slot, first: &Content<'_>, id: BatchId, created: Instant) {
        self.ledger.add_batch(id, slot, created);
        if self.budget.is_anyone_waiting() {
            // They ended the linger of all older batches, and need this one's memory too.
            self.topics.touch(self.ledger.flush(Departure::Crowded));
        }
        self.topics.topic_mut(slot.topic).note_use(created);
        let partition = self.topics.partition_mut(slot);
        partition.begin_batch(id, first, created);
        if let Some(transaction) = &mut self.transaction {
            transaction.include(partition.name(), created);
        }
        if partition.leader().is_none() {
            self.router.request_metadata(self.topics.topic_mut(slot.topic));
        }
    }

    /// Appends to the batch that has been begun, and takes at most `available` bytes for that.
    fn write(
        &mut self,
        slot: Slot,
        content: &Content<'_>,
        growth: &Growth,
        available: usize,
    ) -> Delivery {
        let chunk = growth.needs_chunk().then(|| growth.take_chunk(self.pool, available));
        let partition = self.topics.partition_mut(slot);
        let delivery = partition.append(content, chunk);
        if partition.open_size() >= growth.batch_size {
            partition.seal(Departure::Full, growth.batch_size, self.ledger);
        }
        delivery
    }

    // Unrouted records

    /// `route` is `None` if the custom partitioner has yet to be asked.
    pub(super) fn queue_unrouted(
        &mut self,
        index: usize,
        route: Option<Route>,
        content: &Content<'_>,
    ) -> Result<Delivery, Blocked> {
        let charged = chunks::memory_alone(content.size_alone()).min(self.budget.limit());
        let count = self.router.metadata().partition_count(self.topics.topic(index).name());
        let available = self.budget.available_unrouted(count == Some(0));
        if self.budget.is_anyone_ahead(None, None) || charged > available {
            return Err(self.block(None, charged, None));
        }
        self.budget.charge(None, charged);
        let (id, created, topic) =
            (self.ledger.next_id(), Instant::now(), self.topics.topic_mut(index));
        self.ledger.add_unrouted(id, index, created);
        let outcome = Outcome::new(TopicPartition::shared(topic.name().clone(), -1));
        topic.unrouted_mut().push(UnroutedRecord {
            header: Header { id, created, outcome: outcome.clone(), charged },
            body: Body::of(&[*content], self.pool).expect("it has a record"),
            route,
            round: self.router.cluster().next_round(),
        });
        self.router.request_metadata(topic);
        if let Some(transaction) = &mut self.transaction {
            transaction.note_record(created);
        }
        Ok(Delivery::new(outcome, 0, content.timestamp()))
    }

    /// Moves an unrouted record to its partition, which must be known.
    pub(super) fn move_unrouted(&mut self, index: usize, id: BatchId, route: Route) {
        let Some(record) = self.take_unrouted(index, id) else { return };
        let appended = record.body.with_contents(self.pool, |contents| {
            Some(self.append_unrouted(index, route, contents.first()?, &record.header))
        });
        match appended {
            Some(Ok(delivery)) => record.header.outcome.forward(&delivery),
            Some(Err(Blocked::Refused(error))) => self.ledger.fail_unrouted(&record, error),
            _ => unreachable!("it was encoded here, and its partition is known"),
        }
    }

    /// Returns whether the record was still unrouted.
    pub(super) fn fail_unrouted(&mut self, index: usize, id: BatchId, error: Error) -> bool {
        let Some(record) = self.take_unrouted(index, id) else { return false };
        self.ledger.fail_unrouted(&record, error);
        true
    }

    /// It waits for no memory, since it brings its own. The lane stays shut, or a later send could
    /// get in before the next unrouted record.
    fn append_unrouted(
        &mut self,
        index: usize,
        route: Route,
        content: &Content<'_>,
        header: &Header,
    ) -> Result<Delivery, Blocked> {
        let slot = self.choose_partition(index, route, content)?;
        let growth = self.measure(slot, content);
        if growth.size_so_far == 0 {
            self.begin_batch(slot, content, header.id, header.created);
        }
        let available = self.budget.available(self.topics.partition(slot).leader());
        let delivery = self.write(slot, content, &growth, available.max(header.charged));
        if route == Route::Sticky {
            self.topics.topic(index).add_keyless_bytes(slot.partition, growth.record_size);
        }
        Ok(delivery)
    }

    fn take_unrouted(&mut self, index: usize, id: BatchId) -> Option<UnroutedRecord> {
        let record = self.topics.topic_mut(index).unrouted_mut().remove(id)?;
        self.ledger.remove_unrouted(id);
        self.budget.release(None, record.header.charged);
        Some(record)
    }
}
