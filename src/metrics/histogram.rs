//! Latencies.

use std::fmt;
use std::time::Duration;

use super::figure::Figure;

/// How long something took each time, to within a hundredth, from a microsecond to 30 days.
#[derive(Clone, Default)]
pub struct Histogram {
    /// `None` until there is a value, so that an idle client pays nothing.
    micros: Option<hdrhistogram::Histogram<u64>>,
}

impl Histogram {
    /// Keeps a histogram under 40 KiB.
    const LONGEST: Duration = Duration::from_secs(30 * 24 * 3600);

    pub(crate) fn add(&mut self, time: Duration) {
        let empty = || hdrhistogram::Histogram::new(2).expect("two digits are allowed");
        // Only a histogram of fixed size can refuse a value.
        _ = self
            .micros
            .get_or_insert_with(empty)
            .record(time.min(Self::LONGEST).as_micros() as u64);
    }

    pub(super) fn add_all(&mut self, other: &Self) {
        match (&mut self.micros, &other.micros) {
            // Only a histogram of fixed size can refuse them.
            (Some(own), Some(more)) => _ = own.add(more),
            (None, more) => self.micros.clone_from(more),
            (Some(_), None) => {}
        }
    }

    /// How many times were measured.
    pub fn count(&self) -> u64 {
        self.micros.as_ref().map_or(0, |micros| micros.len())
    }

    /// The time that `rank` percent of all were within: 50 for the median, and 100 for the longest.
    /// `None` if none was measured.
    pub fn percentile(&self, rank: f64) -> Option<Duration> {
        self.filled().map(|micros| Duration::from_micros(micros.value_at_percentile(rank)))
    }

    /// The average. `None` if none was measured.
    pub fn mean(&self) -> Option<Duration> {
        self.filled().map(|micros| Duration::from_micros(micros.mean().round() as u64))
    }

    /// Each time that was measured, shortest first, with how often.
    pub fn iter(&self) -> impl Iterator<Item = (Duration, u64)> {
        let buckets = self.micros.iter().flat_map(|micros| micros.iter_recorded());
        buckets.map(|it| (Duration::from_micros(it.value_iterated_to()), it.count_at_value()))
    }

    /// The sum of all.
    pub(super) fn total(&self) -> Duration {
        self.mean().unwrap_or_default().mul_f64(self.count() as f64)
    }

    fn filled(&self) -> Option<&hdrhistogram::Histogram<u64>> {
        self.micros.as_ref().filter(|micros| !micros.is_empty())
    }
}

impl Figure for Histogram {
    fn since(&self, earlier: &Self) -> Self {
        let Some((mut micros, earlier)) = self.micros.clone().zip(earlier.micros.as_ref()) else {
            return self.clone();
        };
        // That fails only if the other is not in fact an earlier state of this one.
        Self { micros: micros.subtract(earlier).ok().map(|()| micros) }
    }
}

impl fmt::Debug for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Histogram");
        debug.field("count", &self.count());
        for (name, rank) in [("p50", 50.0), ("p99", 99.0), ("max", 100.0)] {
            self.percentile(rank).map(|time| debug.field(name, &time));
        }
        debug.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_has_only_the_later_times_and_one_in_the_wrong_order_has_none() {
        let mut histogram = Histogram::default();
        assert_eq!((histogram.percentile(50.0), histogram.mean()), (None, None));
        histogram.add(Duration::MAX);
        let earlier = histogram.clone();
        (1..=100).for_each(|micros| histogram.add(Duration::from_micros(micros)));

        let recent = histogram.since(&earlier);
        let at = |rank| recent.percentile(rank).unwrap().as_micros();
        assert_eq!((recent.count(), at(50.0), at(99.0), at(100.0)), (100, 50, 99, 100));
        assert_eq!(histogram.percentile(100.0).unwrap().as_secs() / (24 * 3600), 30);
        assert_eq!(earlier.since(&histogram).count(), 0);
        assert_eq!(earlier.since(&earlier).percentile(50.0), None);
    }
}
