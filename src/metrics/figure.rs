//! What snapshots are made of. A figure's type says whether it adds up or is a level.

use std::time::Duration;

use crate::health::Health;

pub(super) trait Figure {
    /// What it is for the period that began with `earlier`.
    fn since(&self, earlier: &Self) -> Self;
}

/// A count.
impl Figure for u64 {
    fn since(&self, earlier: &Self) -> Self {
        self.saturating_sub(*earlier)
    }
}

/// A sum of times.
impl Figure for Duration {
    fn since(&self, earlier: &Self) -> Self {
        self.saturating_sub(*earlier)
    }
}

/// A level.
impl Figure for usize {
    fn since(&self, _: &Self) -> Self {
        *self
    }
}

impl Figure for Health {
    fn since(&self, _: &Self) -> Self {
        self.clone()
    }
}

/// `part / whole`, or `None` if there is no whole.
pub(super) fn ratio(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

pub(super) fn per_second(count: u64, period: Duration) -> f64 {
    if period.is_zero() { 0.0 } else { count as f64 / period.as_secs_f64() }
}

/// Declares a snapshot, so that each figure's field, difference and export come from one row.
macro_rules! snapshot {
    (
        $(#[$meta:meta])*
        $name:ident as $prefix:literal $(with $setup:ident)? {
            $($(#[doc = $doc:literal])+ $field:ident: $type:ty,)*
        }
    ) => {
        $(#[$meta])*
        ///
        /// Counts (`u64`), times and histograms cover [`elapsed`](Self::elapsed). Levels (`usize`)
        /// are as of its end.
        #[derive(Clone, Debug, Default)]
        #[non_exhaustive]
        pub struct $name {
            /// The period that this covers.
            pub elapsed: std::time::Duration,
            $($(#[doc = $doc])+ pub $field: $type,)*
            $(pub(crate) setup: $setup,)?
        }

        impl $name {
            /// The figures for the time between an `earlier` snapshot of the same client and this
            /// one.
            #[must_use]
            pub fn since(&self, earlier: &Self) -> Self {
                Self {
                    elapsed: self.elapsed.since(&earlier.elapsed),
                    $($field: Figure::since(&self.$field, &earlier.$field),)*
                    $(setup: $setup::clone(&self.setup),)?
                }
            }
        }

        #[cfg(feature = "metrics-025")]
        impl super::export::Snapshot for $name {
            fn export(&self, earlier: &Self, labels: &[::metrics::Label]) {
                use super::export::{Export, Series};
                $(self.$field.export(&earlier.$field, Series {
                    name: concat!($prefix, "_", stringify!($field)),
                    help: concat!($($doc),+),
                    labels,
                });)*
            }
        }
    };
}
