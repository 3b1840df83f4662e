//! How far apart the same settings measure, and so whether other differences mean anything.

use std::fmt;

use crate::report::millis;
use crate::search::Goal;
use crate::trial::Measure;

/// Beyond this ratio between the best and the worst of them, luck outweighs most knobs.
const TOLERATED: f64 = 1.3;

/// The least and the most that the settings as given have measured.
pub(crate) enum Noise {
    /// Records a second.
    Rate(f64, f64),
    /// Milliseconds.
    Latency(f64, f64),
    Unknown,
}

impl Noise {
    /// In the figure that the search goes by.
    pub(crate) fn of(repeats: &[Measure], goal: &Goal) -> Self {
        let by_latency = goal.rate.is_some() || !repeats.iter().all(|it| goal.is_met(*it));
        let figures = repeats.iter().map(|it| if by_latency { millis(it.p99) } else { it.rate });
        let (least, most) = (figures.clone().fold(f64::MAX, f64::min), figures.fold(0.0, f64::max));
        match repeats.len() {
            ..2 => Self::Unknown,
            _ if by_latency => Self::Latency(least, most),
            _ => Self::Rate(least, most),
        }
    }

    pub(crate) fn is_too_high(&self) -> bool {
        match *self {
            Self::Rate(least, most) => most > least * TOLERATED,
            // The search takes no millisecond for a gain either.
            Self::Latency(least, most) => most > least * TOLERATED + 1.0,
            Self::Unknown => true,
        }
    }
}

impl fmt::Display for Noise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range = match self {
            Self::Rate(least, most) => format!("from {least:.0} to {most:.0} records a second"),
            Self::Latency(least, most) => format!("a p99 from {least:.1} to {most:.1} ms"),
            Self::Unknown => "once, and failed after that".into(),
        };
        match self.is_too_high() {
            false => write!(f, "The same settings measured {range}, which is steady enough."),
            true => write!(
                f,
                "TOO NOISY TO JUDGE: the same settings measured {range}.\n\
                 Run it with more --seconds, or while this machine and the cluster are quiet."
            ),
        }
    }
}
