//! Which batches go to which broker next, and how many of them fit a request.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::broker_queue::{BrokerQueue, Slot};
use super::budget::Budget;
use super::ledger::Ledger;
use super::partition::Filing;
use super::queue::Rules;
use super::sizes::Sizes;
use super::topic_table::TopicTable;
use crate::config::ProducerSettings;
use crate::engine::RetryPolicy;
use crate::error::Error;
use crate::metrics::Departure;
use crate::types::NodeId;

pub(super) struct Dispatcher {
    /// One for each broker that has ever led a partition.
    queues: BTreeMap<NodeId, BrokerQueue>,
    /// Those whose sender has yet to be started.
    without_sender: Vec<NodeId>,
    sizes: Sizes,
    rules: Rules,
    retries: RetryPolicy,
    lingers: bool,
}

impl Dispatcher {
    pub(super) fn new(settings: &ProducerSettings, retries: RetryPolicy) -> Self {
        Self {
            queues: BTreeMap::new(),
            without_sender: Vec::new(),
            sizes: Sizes::new(settings),
            rules: Rules::new(settings),
            retries,
            lingers: !settings.linger.is_zero(),
        }
    }

    pub(super) fn queue(&self, node: NodeId) -> Option<&BrokerQueue> {
        self.queues.get(&node)
    }

    fn queue_mut(&mut self, node: NodeId) -> &mut BrokerQueue {
        self.queues.entry(node).or_insert_with(|| {
            self.without_sender.push(node);
            BrokerQueue::new(self.retries.start())
        })
    }

    pub(super) fn has_brokers(&self) -> bool {
        !self.queues.is_empty()
    }

    pub(super) fn lacks_a_sender(&self) -> bool {
        !self.without_sender.is_empty()
    }

    /// A broker whose sender must be started.
    pub(super) fn poll_new_sender(&mut self) -> Option<NodeId> {
        self.without_sender.pop()
    }

    pub(super) fn batch_size(&self) -> usize {
        self.sizes.batch()
    }

    pub(super) fn has_requests_in_flight(&self) -> bool {
        self.queues.values().any(BrokerQueue::has_requests_in_flight)
    }

    /// Whether a batch for `node` could not leave now, even if it were closed.
    pub(super) fn would_wait(&self, node: NodeId) -> bool {
        self.lingers || self.queue(node).is_none_or(BrokerQueue::has_requests_in_flight)
    }

    /// Follows a change in a partition's leader or readiness, of which `budget` knows already.
    pub(super) fn refile(&mut self, slot: Slot, (old, new): (Filing, Filing), budget: &Budget) {
        if (old.leader, old.readiness) == (new.leader, new.readiness) {
            return;
        }
        if let Some(node) = old.leader {
            let queue = self.queue_mut(node);
            old.readiness.into_iter().for_each(|readiness| queue.remove(slot, readiness));
            if !budget.is_leader(node) {
                queue.relieve();
            }
        }
        if let Some(queue) = new.leader.map(|node| self.queue_mut(node)) {
            new.readiness.into_iter().for_each(|readiness| queue.add(slot, readiness));
        }
    }

    pub(super) fn handle_connect(&mut self, node: NodeId, failure: Option<&Error>, now: Instant) {
        self.queue_mut(node).handle_connect(failure, now);
    }

    /// The partitions whose next batches make one request to `node`, sorted. Those batches are sealed.
    pub(super) fn choose(
        &self,
        node: NodeId,
        topics: &mut TopicTable,
        ledger: &mut Ledger,
        now: Instant,
    ) -> Vec<Slot> {
        let Some(queue) = self.queue(node) else { return Vec::new() };
        let request_size = self.sizes.request(queue.useful_size());
        let unflushed = if self.lingers { Departure::Lingered } else { Departure::Ready };
        let (mut room, mut chosen) = (request_size, Vec::new());
        for slot in queue.ready(now) {
            let batch_size = topics.topic(slot.topic).batch_size();
            let partition = topics.partition_mut(slot);
            let Some(next) = partition.queue().next(node, &self.rules) else { continue };
            let (open, closed_size) = (next.is_open().then_some(next.header.id), next.closed_size);
            let size = closed_size.unwrap_or_else(|| partition.open_size());
            // The first always fits: half of a split batch can, by its timestamps, outgrow the whole.
            let Some(left) = room.checked_sub(size.min(request_size)) else { break };
            room = left;
            if let Some(id) = open {
                partition.seal(ledger.flush_reason(id).unwrap_or(unflushed), batch_size, ledger);
            }
            chosen.push(slot);
        }
        chosen.sort_unstable();
        chosen
    }

    /// Without a linger, the batches that come next may grow until `let_grow_until`.
    pub(super) fn request_sent(&mut self, node: NodeId, let_grow_until: Instant) {
        let let_grow_until = Some(let_grow_until).filter(|_| !self.lingers);
        self.queue_mut(node).request_sent(let_grow_until);
    }

    /// The sender would now like requests of `useful_size`. Returns the size of a batch, if that
    /// has changed.
    pub(super) fn request_settled(&mut self, node: NodeId, useful_size: usize) -> Option<usize> {
        self.queue_mut(node).request_settled(useful_size);
        self.sizes.follow(self.queues.values().map(BrokerQueue::useful_size).max().unwrap_or(0))
    }
}
