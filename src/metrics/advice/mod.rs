//! What limits a client, in plain words.
//!
//! Each rule wants enough evidence that a burst, a start or a rebalance does not set it off.

mod consumer;
mod producer;

use std::fmt;
use std::time::Duration;

use crate::health::{Health, Problem, Status};

/// A shorter period says too little.
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);

/// Something that limits a client. Its text says what was seen, and what to change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    kind: FindingKind,
    text: String,
}

impl Finding {
    /// What it is about. The text may change from one version to the next.
    pub fn kind(&self) -> FindingKind {
        self.kind
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// What a [`Finding`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FindingKind {
    /// Sends waited for `buffer.memory` a tenth of the time, or often found it full.
    BufferFull,
    /// Batches wait out `linger.ms`, and a request carries fewer than two records.
    IdleLinger,
    /// Compression saves under a tenth.
    PoorCompression,
    /// One partition gets three times what its topic's others do on average, and more than their
    /// taking turns can explain.
    HotPartition,
    /// One broker leads twice as much of the traffic as the others do on average, and there are
    /// partitions enough to spread it.
    UnevenLeaders,
    /// Quotas imposed pauses for a twentieth of the time.
    Throttled,
    /// There are thousands of small fetches a second, or a setting keeps them small while the
    /// consumer is behind.
    TinyFetches,
    /// The group has given this member no partition for half a minute.
    IdleMember,
    /// The application or its handlers work nine tenths of the time and do finish records, and over
    /// a second of records is waiting.
    SlowHandler,
    /// The application or a handler has kept a record for a third of `stall.timeout.ms`, or has not
    /// asked for any.
    HungHandler,
    /// Other work is [stuck](crate::health::Status::Stuck).
    Stuck,
}

impl FindingKind {
    fn with(self, text: String) -> Option<Finding> {
        Some(Finding { kind: self, text })
    }
}

/// The worst of the problems that no other rule has `covered`, if it is stuck.
fn stuck(health: &Health, covered: impl Fn(&Problem) -> bool) -> Option<Finding> {
    let worst = health.problems().iter().find(|it| !covered(it));
    FindingKind::Stuck.with(format!("Stuck: {}.", worst.filter(|it| it.status() == Status::Stuck)?))
}

fn throttling(throttled: Duration, elapsed: Duration, quota: &str) -> Option<Finding> {
    if throttled < elapsed / 20 {
        return None;
    }
    FindingKind::Throttled.with(format!(
        "Brokers imposed pauses of {throttled:.1?} in {elapsed:.1?}, because this client is over \
         a quota. Ask for a higher {quota} or request_percentage, or have the producers set \
         compression.type."
    ))
}
