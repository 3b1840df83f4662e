//! How large a batch's next chunk is. A batch is a list of pooled chunks, so growing copies nothing.

use crate::util::{Buffer, KIB, Pool};

const SMALLEST: usize = 256;
const LARGEST: usize = 64 * KIB;

/// What a batch takes besides its chunks: its outcome, and its entries in the queues.
pub(super) const BOOKKEEPING: usize = 768;

/// Unless a record needs more, a send waits for no more than this part of `buffer.memory`.
const LONGEST_WAIT: usize = 256;

/// The most that a record needs to get into any batch, if it takes `size` bytes in one of its own.
pub(super) fn memory_alone(size: usize) -> usize {
    Pool::class_of(size.max(SMALLEST)) + BOOKKEEPING
}

/// A record that is about to join a batch.
#[derive(Clone, Copy)]
pub(super) struct Growth {
    pub(super) record_size: usize,
    /// What is left of the batch's last chunk.
    pub(super) room: usize,
    /// Zero for a batch that has yet to begin.
    pub(super) size_so_far: usize,
    /// The size of the partition's last batch, as a guess at this one's.
    pub(super) last_size: usize,
    pub(super) batch_size: usize,
    /// How many batches share `memory`.
    pub(super) batches: usize,
    pub(super) memory: usize,
}

impl Growth {
    pub(super) fn needs_chunk(&self) -> bool {
        self.record_size > self.room
    }

    /// The least free memory that lets the record in. With less, the batch would get a string of
    /// tiny chunks, and the send does better to wait.
    pub(super) fn least_memory(&self) -> usize {
        let worthwhile = self.ideal().min(self.memory / LONGEST_WAIT).max(SMALLEST);
        (Pool::class_of(self.record_size.max(worthwhile)) + self.bookkeeping()).min(self.memory)
    }

    pub(super) fn take_chunk(&self, pool: &Pool, available: usize) -> Buffer {
        let available = available.saturating_sub(self.bookkeeping());
        let mut size = self.ideal().min(power_of_two_within(available));
        // Large records would leave much of a chunk unused unless it is cut to fit them.
        if self.record_size > size / 8 {
            size -= size % self.record_size;
        }
        let preferred = Pool::class_of(size.max(self.record_size).max(SMALLEST)).min(self.memory);
        let largest = (preferred * 2).min(LARGEST).min(available).max(preferred);
        pool.take_near(preferred, self.record_size.max(preferred / 4)..=largest)
    }

    fn ideal(&self) -> usize {
        let expected = self.last_size.max(self.size_so_far * 2).next_power_of_two();
        // With many partitions, chunks that are mostly empty would crowd out the records.
        let fair_share = power_of_two_within(self.memory / 2 / self.batches.max(8));
        let rest_of_batch = self.batch_size.saturating_sub(self.size_so_far);
        expected.min(fair_share).min(LARGEST).min(rest_of_batch)
    }

    fn bookkeeping(&self) -> usize {
        if self.size_so_far == 0 { BOOKKEEPING } else { 0 }
    }
}

fn power_of_two_within(size: usize) -> usize {
    1 << size.max(1).ilog2()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::MIB;

    #[test]
    fn a_chunk_follows_the_last_batch_within_a_fair_share() {
        let size = |last_size, batches| {
            let (record_size, batch_size, memory) = (100, 256 * KIB, 32 * MIB);
            let growth = Growth {
                record_size,
                room: 0,
                size_so_far: 0,
                last_size,
                batch_size,
                batches,
                memory,
            };
            growth.take_chunk(&Pool::new(memory), memory).capacity()
        };
        assert_eq!([size(0, 1), size(5000, 1), size(MIB, 1)], [SMALLEST, 8 * KIB, LARGEST]);
        assert_eq!(size(MIB, 4096), 4 * KIB);
    }
}
