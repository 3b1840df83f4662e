//! Tools that are built on the producer and the consumer.

mod backlog;
mod batches;
mod coders;
mod concurrent;
mod decoding;
mod ends;
mod exactly_once;
mod handling;
mod share_pool;
mod sink;
mod split;
mod stream;
#[cfg(feature = "opentelemetry-033")]
mod trace_context;
mod typed;

use std::time::Duration;

use tokio::time::Instant;

pub use backlog::{Backlog, CaughtUp};
pub use batches::Batches;
pub use coders::{Decoder, Encoder, Plain, RecordPart};
pub use concurrent::{Concurrent, Order};
pub use decoding::DecodingConsumer;
pub use exactly_once::{ExactlyOnce, Step};
pub use handling::HandlerError;
#[cfg(feature = "schema-registry-converter-6")]
pub(crate) use handling::{describe_panic, sources};
pub use share_pool::ShareConcurrent;
pub use sink::ProducerSink;
pub use split::{PartitionStream, PartitionStreams};
pub use stream::RecordStream;
#[cfg(feature = "opentelemetry-033")]
pub use trace_context::TraceHeaders;
#[cfg(feature = "json")]
pub use typed::Json;
pub use typed::{Decode, DecodeError, Encode};

use crate::consumer::Revocation;
use crate::error::Error;

/// For how long work in progress may hold up a revocation or a shutdown, by default.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

/// Longer times are cut to this, so that adding them to an `Instant` cannot overflow.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);

/// When to stop waiting for the work on revoked partitions: before the consumer would lose them.
fn drain_deadline(revocation: &Revocation, drain_timeout: Duration) -> Instant {
    Instant::now() + drain_timeout.min(revocation.time_left() * 9 / 10)
}

fn drain_timed_out(limit: Duration, running: usize) -> Error {
    let message = format!(
        "the drain_timeout ({limit:?}) passed with {running} handlers still running, so their \
         records come again"
    );
    Error::timeout(message, None)
}
