//! Byte buffers that are reused, so that the steady state neither zeroes nor faults in memory.

use std::collections::BTreeMap;
use std::ops::{Deref, RangeInclusive};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::storage::Storage;
use super::{KIB, MIB, lock};

/// Hands out [`Buffer`]s, and keeps returned ones while those and the ones in use are within a
/// limit.
#[derive(Clone)]
pub(crate) struct Pool(Arc<Mutex<Shelves>>);

/// Buffers of one size, each with the number of the sweep after which it came back.
type Shelf = Vec<(Storage, u64)>;

#[derive(Default)]
struct Shelves {
    /// By size. No shelf is empty.
    idle: BTreeMap<usize, Shelf>,
    /// Of the buffers that are idle or in use.
    total: usize,
    limit: usize,
    /// The limit without a second budget.
    first_limit: usize,
    maps_large_buffers: bool,
    sweeps: u64,
    next_sweep: Option<Instant>,
}

impl Pool {
    /// Smaller buffers are left to the allocator, and not counted.
    const SMALLEST_KEPT: usize = 256;
    const SMALLEST_MAPPED: usize = 128 * KIB;
    /// A smaller pool has too little to lose for mapping to be worth the page faults.
    const SMALLEST_THAT_MAPS: usize = 18 * MIB;
    const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

    pub(crate) fn new(limit: usize) -> Self {
        Self(Arc::new(Mutex::new(Shelves { limit, first_limit: limit, ..Shelves::default() })))
    }

    /// A pool for buffers that are held to `budget`, with slack for their rounding.
    pub(crate) fn for_budget(budget: usize) -> Self {
        Self::new(budget + budget / 8)
    }

    /// The same for responses, whose sizes keep changing. glibc keeps what is freed in an arena for
    /// each thread, which doubles the process, so large buffers are mapped.
    pub(crate) fn for_responses(budget: usize) -> Self {
        let pool = Self::for_budget(budget);
        lock(&pool.0).maps_large_buffers = true;
        pool
    }

    /// Sets the size of a second budget that it is to serve.
    pub(crate) fn set_second_budget(&self, budget: usize) {
        let shelves = &mut *lock(&self.0);
        // It has slack already, and what it keeps idle counts against the process as well.
        shelves.limit = shelves.first_limit.saturating_add(budget - budget / 8);
    }

    /// `bytes` in a buffer of their own.
    pub(crate) fn copy(&self, bytes: &[u8]) -> Bytes {
        let mut buffer = self.take(bytes.len());
        buffer.put(bytes);
        buffer.freeze()
    }

    /// The capacity that a request for `size` bytes is rounded up to: at most an eighth more.
    pub(crate) fn class_of(size: usize) -> usize {
        size.next_multiple_of((size.next_power_of_two() / 16).max(1))
    }

    /// An empty buffer whose capacity is exactly [`class_of(size)`](Self::class_of).
    pub(crate) fn take_exact(&self, size: usize) -> Buffer {
        let class = Self::class_of(size);
        self.take_with(class, |_| class..=class)
    }

    /// An empty buffer with room for `size` bytes, and at most a fifth more.
    pub(crate) fn take(&self, size: usize) -> Buffer {
        let class = Self::class_of(size);
        self.take_with(class, |_| class..=size.saturating_add(size / 5).max(class))
    }

    /// An empty buffer of the `preferred` size, unless the pool is nearly full and an idle one is
    /// `acceptable`. Memory that is freed and taken again in other sizes, on other threads, leaves the
    /// allocator holding twice as much.
    pub(crate) fn take_near(&self, preferred: usize, acceptable: RangeInclusive<usize>) -> Buffer {
        self.take_with(preferred, |shelves| {
            let can_have_it = shelves.idle.contains_key(&preferred)
                || shelves.total + preferred <= shelves.limit / 4 * 3;
            if can_have_it { preferred..=preferred } else { acceptable }
        })
    }

    /// The smallest idle buffer that is `suitable`, or else a new one of `size` bytes.
    fn take_with(
        &self,
        size: usize,
        suitable: impl FnOnce(&Shelves) -> RangeInclusive<usize>,
    ) -> Buffer {
        if size < Self::SMALLEST_KEPT {
            return Buffer { storage: Storage::on_heap(size), filled: 0, home: Weak::new() };
        }
        let mut shelves = lock(&self.0);
        let suitable = suitable(&shelves);
        let reused = shelves.lend(size, suitable);
        let is_mapped = shelves.maps_large_buffers
            && shelves.limit >= Self::SMALLEST_THAT_MAPS
            && size >= Self::SMALLEST_MAPPED;
        drop(shelves);
        let storage = match reused {
            Some(storage) => storage,
            None if is_mapped => Storage::mapped(size),
            None => Storage::on_heap(size),
        };
        Buffer { storage, filled: 0, home: Arc::downgrade(&self.0) }
    }

    /// Makes room for `additional` more bytes in `buffer`, moving its contents if it must.
    pub(crate) fn reserve(&self, buffer: &mut Buffer, additional: usize) {
        if buffer.room() < additional {
            let mut larger = self.take((buffer.len() + additional).max(buffer.capacity() * 2));
            larger.put(buffer);
            *buffer = larger;
        }
    }

    /// Frees the buffers that have been idle since the last sweep, unless that was very recent.
    /// Returns when to sweep again.
    pub(crate) fn sweep(&self, now: Instant) -> Instant {
        let shelves = &mut *lock(&self.0);
        if let Some(next) = shelves.next_sweep.filter(|next| now < *next) {
            return next;
        }
        shelves.idle.retain(|size, shelf| {
            let stale = shelf.partition_point(|(_, returned)| *returned < shelves.sweeps);
            shelves.total -= shelf.drain(..stale).len() * size;
            !shelf.is_empty()
        });
        shelves.sweeps += 1;
        *shelves.next_sweep.insert(now + Self::SWEEP_INTERVAL)
    }
}

impl Shelves {
    /// `None` means that the caller allocates `size` bytes, for which idle buffers have made way.
    fn lend(&mut self, size: usize, suitable: RangeInclusive<usize>) -> Option<Storage> {
        if let Some(found) = self.idle.range(suitable).next().map(|(size, _)| *size) {
            return self.pop(found);
        }
        self.total += size;
        while self.total > self.limit {
            let excess = self.total - self.limit;
            let enough = self.idle.range(excess..).next().or_else(|| self.idle.last_key_value());
            let freed = *enough?.0;
            self.pop(freed);
            self.total -= freed;
        }
        None
    }

    fn pop(&mut self, size: usize) -> Option<Storage> {
        let shelf = self.idle.get_mut(&size)?;
        let (storage, _) = shelf.pop()?;
        if shelf.is_empty() {
            self.idle.remove(&size);
        }
        Some(storage)
    }

    fn take_back(&mut self, storage: Storage) {
        // While large buffers in use fill the pool, the small one that records are decompressed
        // into would otherwise be made anew for each batch.
        let idle = || self.idle.iter().map(|(size, shelf)| size * shelf.len()).sum::<usize>();
        if self.total > self.limit && idle() + storage.len() > self.limit / 32 {
            self.total -= storage.len();
        } else {
            self.idle.entry(storage.len()).or_default().push((storage, self.sweeps));
        }
    }
}

/// A buffer of fixed capacity that returns to its pool when dropped. It dereferences to the part
/// that is filled; the rest holds stale bytes.
#[derive(Default)]
pub(crate) struct Buffer {
    storage: Storage,
    filled: usize,
    home: Weak<Mutex<Shelves>>,
}

impl Buffer {
    pub(crate) fn capacity(&self) -> usize {
        self.storage.len()
    }

    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.storage.len() - self.filled
    }

    #[inline]
    pub(crate) fn spare(&mut self) -> &mut [u8] {
        &mut self.storage[self.filled..]
    }

    /// The filled part and the spare part at once.
    pub(crate) fn split(&mut self) -> (&[u8], &mut [u8]) {
        let (filled, spare) = self.storage.split_at_mut(self.filled);
        (filled, spare)
    }

    /// Counts `count` bytes of the spare part as filled.
    #[inline]
    pub(crate) fn advance(&mut self, count: usize) {
        debug_assert!(count <= self.room());
        self.filled += count;
    }

    pub(crate) fn put(&mut self, bytes: &[u8]) {
        self.spare()[..bytes.len()].copy_from_slice(bytes);
        self.advance(bytes.len());
    }

    pub(crate) fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage[..self.filled]
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade() {
            lock(&home).take_back(std::mem::take(&mut self.storage));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn idle_sizes(pool: &Pool) -> Vec<usize> {
        lock(&pool.0).idle.values().flatten().map(|(storage, _)| storage.len()).collect()
    }

    #[test]
    fn classes_waste_at_most_an_eighth() {
        for size in (1..5000).chain([65_536, 65_537, 1_000_000]) {
            let class = Pool::class_of(size);
            assert!(class >= size && class <= size + size / 8, "{size} became {class}");
            assert_eq!(Pool::class_of(class), class);
        }
    }

    #[test]
    fn a_frozen_buffer_returns_when_its_last_slice_is_dropped() {
        let pool = Pool::new(8192);
        let mut buffer = pool.take(4096);
        buffer.put(b"stale");
        let slice = buffer.freeze().slice(1..);
        assert!(idle_sizes(&pool).is_empty());
        drop(slice);
        let mut reused = pool.take(3500);
        assert!(reused.is_empty());
        assert_eq!(&reused.spare()[..5], b"stale");
    }

    #[test]
    fn only_large_buffers_of_a_large_budget_are_mapped() {
        let is_mapped = |budget, size| {
            matches!(Pool::for_responses(budget).take(size).storage, Storage::Mapped(_))
        };
        assert!(is_mapped(32 * MIB, MIB) && !is_mapped(32 * MIB, KIB) && !is_mapped(8 * MIB, MIB));
        assert_eq!(Pool::for_responses(32 * MIB).copy(&[7; MIB]), [7; MIB][..]);
    }

    #[test]
    fn a_small_buffer_is_kept_while_large_ones_fill_the_pool() {
        let pool = Pool::new(32 * KIB);
        let _large = pool.take(32 * KIB);
        drop([pool.take(KIB), pool.take(KIB)]);
        assert_eq!(idle_sizes(&pool), [KIB]);
    }

    #[test]
    fn idle_buffers_make_way_for_those_in_use() {
        let pool = Pool::new(16_384);
        drop([pool.take(8192), pool.take(8192), pool.take(8192)]);
        assert_eq!(idle_sizes(&pool), [8192, 8192]);
        let small = pool.take(4096);
        assert_eq!(idle_sizes(&pool), [8192]);
        drop(small);
        assert_eq!(idle_sizes(&pool), [4096, 8192]);
        let _large = pool.take(16_384);
        assert!(idle_sizes(&pool).is_empty());
    }

    #[test]
    fn a_nearly_full_pool_lends_an_acceptable_size_before_it_grows() {
        let pool = Pool::new(20_480);
        drop(pool.take(8192));
        let held = [4096, 2048, 4096].map(|size| pool.take_near(size, size..=size * 2));
        assert_eq!(held.each_ref().map(Buffer::capacity), [4096, 2048, 8192]);
    }

    #[test]
    fn a_buffer_is_freed_once_it_has_been_idle_from_one_sweep_to_the_next() {
        let (pool, start) = (Pool::new(16_384), Instant::now());
        drop([pool.take(4096), pool.take(8192)]);
        pool.sweep(start);
        pool.sweep(start + Pool::SWEEP_INTERVAL / 2);
        drop(pool.take(4096));
        assert_eq!(idle_sizes(&pool), [4096, 8192]);
        pool.sweep(start + Pool::SWEEP_INTERVAL);
        assert_eq!((idle_sizes(&pool), lock(&pool.0).total), (vec![4096], 4096));
    }
}
