//! The way of nearly every record, on which sends to different partitions share no lock.
//!
//! The accumulator lends each open batch's writer to its partition's lane, and a send appends there
//! for as long as the chunk has room. That changes nothing that a task waits for. Whatever else needs
//! the writer [recalls](Writer::recall) it, and a send that finds the lane empty goes to the
//! accumulator.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};

use arc_swap::ArcSwap;

use super::budget::Account;
use super::delivery::Outcome;
use super::partitioner::Route;
use crate::batch::{BatchWriter, Content};
use crate::util::lock;

/// How many threads can each have a sticky partition of their own.
const CURSORS: usize = 64;

thread_local! {
    /// All threads share the first, and so fill the same batch, until they get in each other's way.
    static CURSOR: Cell<usize> = const { Cell::new(0) };
    /// The topic that this thread last got a chunk for, and the edition of its directory then.
    static RECENT: RefCell<Option<(u64, Arc<Lanes>)>> = const { RefCell::new(None) };
}

/// A record's batch, and its index in that.
pub(super) type Place = (Arc<Outcome>, u32);

/// The lanes of all topics whose partitions are known. Reading it writes nothing that threads share.
#[derive(Default)]
pub(super) struct Directory {
    topics: ArcSwap<foldhash::HashMap<Arc<str>, Arc<Lanes>>>,
    /// It changes with `topics`, and no other directory has had it.
    edition: AtomicU64,
    /// The [bits](bit_of) of the accounts whose sends must go to the accumulator.
    barred: AtomicU64,
}

/// Accounts that share a bit only cost each other some speed.
fn bit_of(account: Account) -> u64 {
    1 << (account.unwrap_or(-1).cast_unsigned() % u64::BITS)
}

impl Directory {
    #[inline]
    pub(super) fn try_append(
        &self,
        topic: &str,
        route: Route,
        content: &Content<'_>,
    ) -> Option<Place> {
        let (edition, barred) = (self.edition.load(Relaxed), self.barred.load(Relaxed));
        let in_recent = RECENT.try_with(|recent| match &*recent.borrow() {
            Some((seen, lanes)) if *seen == edition && *lanes.topic == *topic => {
                lanes.try_append(route, content, barred)
            }
            _ => self.look_up_and_append(topic, route, content),
        });
        in_recent.ok()?
    }

    /// Looking up costs a third as much as appending.
    #[inline(never)]
    fn look_up_and_append(
        &self,
        topic: &str,
        route: Route,
        content: &Content<'_>,
    ) -> Option<Place> {
        self.topics.load().get(topic)?.try_append(route, content, self.barred.load(Relaxed))
    }

    /// Spares this thread the lookup of `lanes`, which must be in the present edition.
    pub(super) fn remember(&self, lanes: &Arc<Lanes>) {
        let edition = self.edition.load(Relaxed);
        _ = RECENT.try_with(|recent| recent.replace(Some((edition, lanes.clone()))));
    }

    pub(super) fn partition_count(&self, topic: &str) -> Option<usize> {
        self.topics.load().get(topic).map(|lanes| lanes.len())
    }

    pub(super) fn publish<'a>(&self, topics: impl Iterator<Item = &'a Arc<Lanes>>) {
        static NEXT_EDITION: AtomicU64 = AtomicU64::new(1);
        self.topics.store(Arc::new(topics.map(|it| (it.topic.clone(), it.clone())).collect()));
        self.edition.store(NEXT_EDITION.fetch_add(1, Relaxed), Relaxed);
    }

    /// Keeps later sends from overtaking those that wait for the memory of `accounts`.
    pub(super) fn bar(&self, accounts: impl Iterator<Item = Account>) {
        let barred = accounts.fold(0, |bits, account| bits | bit_of(account));
        // Even a store of the same value would take the line from every core's cache.
        if self.barred.load(Relaxed) != barred {
            self.barred.store(barred, Relaxed);
        }
    }

    pub(super) fn bar_all(&self) {
        self.barred.store(u64::MAX, Relaxed);
    }
}

/// One for each partition of a topic. They are replaced when the number of those changes.
pub(super) struct Lanes {
    topic: Arc<str>,
    lanes: Box<[Lane]>,
    /// Where keyless records go, by [`CURSOR`].
    sticky: [AtomicU32; CURSORS],
}

/// Processors fetch cache lines in pairs, and neighbours must not share one.
#[derive(Default)]
#[repr(align(128))]
struct Lane(Mutex<LaneState>);

impl Lane {
    #[inline]
    fn enter(&self, is_keyless: bool) -> MutexGuard<'_, LaneState> {
        match self.0.try_lock() {
            Ok(lane) => lane,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => {
                if is_keyless {
                    CURSOR.set(fastrand::usize(..CURSORS));
                }
                lock(&self.0)
            }
        }
    }
}

#[derive(Default)]
struct LaneState {
    loan: Option<Loan>,
    /// Since keyless records last moved here.
    keyless_bytes: usize,
}

struct Loan {
    writer: BatchWriter,
    outcome: Arc<Outcome>,
    account_bit: u64,
    limits: Limits,
}

/// Where a lane's records have to go to the accumulator again.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) batch_size: usize,
    /// For [`Lanes::keyless_bytes`].
    pub(super) keyless_bytes: usize,
}

impl Lanes {
    /// There must be at least one partition. Keyless records begin at `first`.
    pub(super) fn new(topic: Arc<str>, count: usize, first: usize) -> Self {
        Self {
            topic,
            lanes: (0..count).map(|_| Lane::default()).collect(),
            sticky: std::array::from_fn(|cursor| AtomicU32::new(((first + cursor) % count) as u32)),
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.lanes.len()
    }

    /// Where this thread's keyless records go.
    #[inline]
    pub(super) fn sticky_partition(&self) -> usize {
        self.sticky[CURSOR.get()].load(Relaxed) as usize
    }

    pub(super) fn stick_to(&self, partition: usize) {
        lock(&self.lanes[partition].0).keyless_bytes = 0;
        self.sticky[CURSOR.get()].store(partition as u32, Relaxed);
    }

    pub(super) fn keyless_bytes(&self, partition: usize) -> usize {
        lock(&self.lanes[partition].0).keyless_bytes
    }

    /// Returns how many there were before.
    pub(super) fn add_keyless_bytes(&self, partition: usize, bytes: usize) -> usize {
        let lane = &mut *lock(&self.lanes[partition].0);
        let before = lane.keyless_bytes;
        lane.keyless_bytes = before.saturating_add(bytes);
        before
    }

    #[inline(always)]
    fn try_append(&self, route: Route, content: &Content<'_>, barred: u64) -> Option<Place> {
        let is_keyless = route == Route::Sticky;
        let index =
            if is_keyless { self.sticky_partition() } else { route.partition(self.len())? };
        let mut lane = self.lanes[index].enter(is_keyless);
        let LaneState { loan, keyless_bytes } = &mut *lane;
        let Loan { writer, outcome, account_bit, limits } = loan.as_mut()?;
        let record = writer.place(content);
        if barred & *account_bit != 0
            || record.size > writer.room()
            || writer.size() + record.size >= limits.batch_size
            || (is_keyless && *keyless_bytes >= limits.keyless_bytes)
        {
            return None;
        }
        *keyless_bytes = keyless_bytes.saturating_add(if is_keyless { record.size } else { 0 });
        let place = (outcome.clone(), writer.count());
        writer.append(record);
        Some(place)
    }

    fn take_back(&self, partition: usize) -> BatchWriter {
        lock(&self.lanes[partition].0).loan.take().expect("only its lender ends a loan").writer
    }
}

/// An open batch's writer. Nothing can be read from one that is lent, since sends keep changing it.
pub(super) enum Writer {
    Kept(BatchWriter),
    Lent(Arc<Lanes>, usize),
}

impl Writer {
    pub(super) fn recall(&mut self) -> &mut BatchWriter {
        match self {
            Self::Kept(writer) => writer,
            Self::Lent(lanes, partition) => {
                *self = Self::Kept(lanes.take_back(*partition));
                self.recall()
            }
        }
    }

    pub(super) fn into_inner(self) -> BatchWriter {
        match self {
            Self::Kept(writer) => writer,
            Self::Lent(lanes, partition) => lanes.take_back(partition),
        }
    }

    pub(super) fn lend(
        &mut self,
        (lanes, partition): (&Arc<Lanes>, usize),
        outcome: Arc<Outcome>,
        account: Account,
        limits: Limits,
    ) {
        let writer = std::mem::replace(self, Self::Lent(lanes.clone(), partition)).into_inner();
        let loan = Loan { writer, outcome, account_bit: bit_of(account), limits };
        lock(&lanes.lanes[partition].0).loan = Some(loan);
    }
}
