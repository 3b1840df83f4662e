//! The task that receives for all streams, and begins and ends them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::Instant;

use super::queue::Queue;
use super::stream::{Note, PartitionStream};
use crate::config::CommitMode;
use crate::consumer::{Consumer, Credit, Event, Records, Revocation, RightOfWay};
use crate::error::{Error, ErrorKind, Result};
use crate::processing::{DRAIN_TIMEOUT, drain_deadline};
use crate::types::TopicPartition;
use crate::util::{KIB, MIB, Pool, emit, lock, sleep_until};

/// The streams share this equally, for what waits for them decoded and as it was fetched. Each can
/// exceed its share by one `Records` and one batch.
const ALL_SHARES: usize = 64 * MIB;
const LARGEST_SHARE: usize = 4 * MIB;
const SMALLEST_FETCH: usize = 64 * KIB;

/// What the application has yet to take: a stream, and an error of each kind, for each partition.
#[derive(Default)]
pub(super) struct Inbox {
    items: VecDeque<Result<PartitionStream>>,
    is_closed: bool,
    reader: Option<Waker>,
}

impl Inbox {
    pub(super) fn poll_take(&mut self, cx: &Context<'_>) -> Poll<Option<Result<PartitionStream>>> {
        if self.items.is_empty() && !self.is_closed {
            self.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(self.items.pop_front())
    }

    fn put(&mut self, item: Result<PartitionStream>) {
        if let Err(error) = &item {
            let is_alike = |it: &Error| {
                (it.kind(), it.topic_partition()) == (error.kind(), error.topic_partition())
            };
            self.items.retain(|other| !other.as_ref().is_err_and(is_alike));
        }
        self.items.push_back(item);
        self.reader.take().into_iter().for_each(Waker::wake);
    }
}

/// Closes the inbox however the driver ends.
struct Outbox(Arc<Mutex<Inbox>>);

impl Drop for Outbox {
    fn drop(&mut self) {
        let mut inbox = lock(&self.0);
        inbox.is_closed = true;
        inbox.reader.take().into_iter().for_each(Waker::wake);
    }
}

/// The driver's end of the stream of an assigned partition. Dropping it ends the stream.
struct Feed {
    queue: Arc<Queue>,
    /// The stream, while the partition's previous one is still in use.
    withheld: Option<PartitionStream>,
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.queue.end();
    }
}

pub(super) struct Driver {
    consumer: Consumer,
    pool: Pool,
    right_of_way: Option<Arc<RightOfWay>>,
    outbox: Outbox,
    notes: UnboundedSender<Note>,
    feeds: BTreeMap<TopicPartition, Feed>,
    /// Streams that have ended but are not dropped yet, and until when they are waited for.
    draining: BTreeMap<TopicPartition, (Arc<Queue>, Instant)>,
    revocation: Option<Revocation>,
    drain_timeout: Duration,
    is_closing: bool,
}

impl Driver {
    pub(super) fn new(
        consumer: Consumer,
        inbox: Arc<Mutex<Inbox>>,
        notes: UnboundedSender<Note>,
    ) -> Self {
        Self {
            right_of_way: consumer.right_of_way(),
            pool: consumer.pool_with_room_for(ALL_SHARES),
            consumer,
            outbox: Outbox(inbox),
            notes,
            feeds: BTreeMap::new(),
            draining: BTreeMap::new(),
            revocation: None,
            drain_timeout: DRAIN_TIMEOUT,
            is_closing: false,
        }
    }

    pub(super) async fn run(mut self, mut notes: UnboundedReceiver<Note>) -> Result<()> {
        while !self.is_closing || !self.draining.is_empty() {
            let deadline = self.draining.values().map(|(_, deadline)| *deadline).min();
            tokio::select! {
                biased;
                Some(note) = notes.recv() => self.note(note),
                () = sleep_until(deadline) => self.stop_waiting(),
                event = self.consumer.next_event_at_most(if self.is_closing { 0 } else { usize::MAX }) => match event {
                    Ok(event) => self.handle(event),
                    Err(error) if error.is_fatal() => {
                        self.close();
                        self.draining.clear();
                        self.tell(Err(error));
                    }
                    Err(error) => self.tell(Err(error)),
                },
            }
            let is_draining = |partition| self.draining.contains_key(partition);
            if self.revocation.as_ref().is_some_and(|it| !it.partitions().iter().any(is_draining)) {
                self.revocation = None;
            }
        }
        self.consumer.close().await
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Assigned(partitions) if !self.is_closing => {
                partitions.iter().for_each(|partition| self.begin(partition));
                partitions.iter().for_each(|partition| self.grant(partition, true));
            }
            Event::Records(records) => self.feed(records),
            Event::Revoking(revocation) => {
                self.end(revocation.partitions(), drain_deadline(&revocation, self.drain_timeout));
                self.revocation = Some(revocation);
            }
            Event::Lost(partitions) => self.end(&partitions, Instant::now() + self.drain_timeout),
            Event::CommitFailed(error) if error.kind() != ErrorKind::NotAssigned => {
                self.tell(Err(error))
            }
            _ => {}
        }
    }

    fn note(&mut self, note: Note) {
        let is_fed = |queue: &Arc<Queue>| {
            self.feeds.get(&queue.partition).is_some_and(|it| Arc::ptr_eq(&it.queue, queue))
        };
        match note {
            Note::Room(queue) if is_fed(&queue) && !queue.has_ended() => {
                self.grant(&queue.partition, true)
            }
            Note::Room(_) => {}
            Note::Dropped(queue) if is_fed(&queue) => self.abandon(&queue),
            Note::Dropped(queue) => {
                if self.draining.get(&queue.partition).is_some_and(|it| Arc::ptr_eq(&it.0, &queue))
                {
                    self.drained(&queue.partition);
                }
            }
            Note::DrainTimeout(timeout) => self.drain_timeout = timeout,
            Note::Close => self.close(),
        }
    }

    fn begin(&mut self, partition: &TopicPartition) {
        if self.feeds.contains_key(partition) {
            return;
        }
        let queue = Arc::new(Queue::new(partition.clone()));
        let (notes, right_of_way) = (self.notes.clone(), self.right_of_way.clone());
        let has_no_group = self.consumer.commit_mode() == CommitMode::Manual;
        let stream = PartitionStream::new(queue.clone(), notes, right_of_way, has_no_group);
        self.feeds.insert(partition.clone(), Feed { queue, withheld: Some(stream) });
        if !self.draining.contains_key(partition) {
            self.offer(partition);
        }
    }

    fn offer(&mut self, partition: &TopicPartition) {
        if let Some(stream) = self.feeds.get_mut(partition).and_then(|it| it.withheld.take()) {
            self.tell(Ok(stream));
        }
    }

    fn feed(&mut self, mut records: Records) {
        // Or one slow stream would keep the fetches of all the others alive.
        records.move_to(&self.pool);
        let partition = records.topic_partition().clone();
        // The application may have taken its `Assigned` before it split the consumer.
        self.begin(&partition);
        let queue = &self.feeds[&partition].queue;
        if queue.has_ended() {
            self.consumer.set_credit(&partition, Credit::NONE);
        } else if queue.push(records, self.share() / 4) {
            self.grant(&partition, false);
        }
    }

    fn share(&self) -> usize {
        LARGEST_SHARE.min(ALL_SHARES / self.feeds.len().max(1))
    }

    /// A quarter of a share waits decoded. The consumer's queue is fetched below another quarter, and
    /// for half a share at a time.
    fn grant(&self, partition: &TopicPartition, takes_records: bool) {
        let fetch_bytes = SMALLEST_FETCH.max(self.share() / 2);
        self.consumer.set_credit(partition, Credit { takes_records, fetch_bytes });
    }

    fn end(&mut self, partitions: &[TopicPartition], deadline: Instant) {
        for partition in partitions {
            let Some(feed) = self.feeds.remove(partition) else { continue };
            if feed.withheld.is_none() && !feed.queue.has_ended() {
                self.draining.insert(partition.clone(), (feed.queue.clone(), deadline));
            }
        }
        // A stream that was never taken must hold up nothing.
        lock(&self.outbox.0).items.retain(|it| !it.as_ref().is_ok_and(PartitionStream::has_ended));
    }

    fn drained(&mut self, partition: &TopicPartition) {
        self.draining.remove(partition);
        self.offer(partition);
    }

    fn stop_waiting(&mut self) {
        let now = Instant::now();
        let late = self.draining.iter().filter(|(_, (_, deadline))| *deadline <= now);
        let partitions: Vec<_> = late.map(|(partition, _)| partition.clone()).collect();
        emit!(warn, ?partitions, "streams have ended, but were not dropped within drain_timeout");
        partitions.iter().for_each(|partition| self.drained(partition));
    }

    fn abandon(&mut self, queue: &Queue) {
        queue.end();
        let partition = &queue.partition;
        self.consumer.set_credit(partition, Credit::NONE);
        let message = format!(
            "the stream of {partition} was dropped, so it is not read until it is assigned anew"
        );
        self.tell(Err(Error::new(ErrorKind::Unprocessed, message).with_partition(partition)));
    }

    fn close(&mut self) {
        self.is_closing = true;
        let partitions: Vec<_> = self.feeds.keys().cloned().collect();
        self.end(&partitions, Instant::now() + self.drain_timeout);
    }

    fn tell(&self, item: Result<PartitionStream>) {
        lock(&self.outbox.0).put(item);
    }
}
