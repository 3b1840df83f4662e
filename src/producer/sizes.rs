//! How large requests and batches may be. What the user has not set grows on a link whose round
//! trip would otherwise limit the rate.

use std::ops::RangeInclusive;

use super::queue::SMALL_BATCH;
use crate::config::{Acks, ProducerSettings, USUAL_REQUEST};
use crate::util::MIB;

/// A little under what brokers accept by default.
const LARGEST_BATCH: usize = 1_000_000;
/// Far under what they accept in a request, beyond which they hang up.
const LARGEST_REQUEST: usize = 16 * MIB;

pub(super) struct Sizes {
    requests: RangeInclusive<usize>,
    batches: RangeInclusive<usize>,
    /// The largest that any broker's sender would like.
    useful: usize,
}

impl Sizes {
    pub(super) fn new(settings: &ProducerSettings) -> Self {
        let request = settings.max_request_size.given().copied().unwrap_or(USUAL_REQUEST);
        let (batch, largest_batch) = match settings.batch_size.given() {
            Some(&given) => (given, given),
            // A broker drops a batch that is too large, and would have no way to say so.
            None if *settings.acks == Acks::None => (SMALL_BATCH, SMALL_BATCH),
            None => (*settings.batch_size, LARGEST_BATCH),
        };
        let batch = batch.min(request);
        // All memory may be in flight: what one answer frees fills far sooner than a round trip.
        let affordable = (*settings.buffer_memory / *settings.max_in_flight).min(LARGEST_REQUEST);
        let largest_request = settings.max_request_size.given().map_or(affordable, |_| request);
        Self {
            requests: request..=largest_request.max(request),
            batches: batch..=largest_batch.min(request).min(affordable).max(batch),
            useful: 0,
        }
    }

    pub(super) fn request(&self, useful: usize) -> usize {
        useful.clamp(*self.requests.start(), *self.requests.end())
    }

    /// A quarter of a request, as with the defaults, and in few steps, so that it seldom changes.
    pub(super) fn batch(&self) -> usize {
        (1 << (self.useful / 4).max(1).ilog2()).clamp(*self.batches.start(), *self.batches.end())
    }

    /// Notes the largest request that any broker's sender would like. Returns the size of a batch, if
    /// that has changed.
    pub(super) fn follow(&mut self, useful: usize) -> Option<usize> {
        let before = self.batch();
        self.useful = useful;
        Some(self.batch()).filter(|size| *size != before)
    }
}
