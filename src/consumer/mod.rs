//! Receiving records.

mod ahead;
mod assignment;
mod baseline;
mod budget;
mod builder;
mod commit_queue;
mod commit_state;
mod committer;
mod delivery;
mod ends;
mod env;
mod errands;
mod event;
mod events;
mod feedback;
mod fetch;
mod fetch_buffer;
mod fetcher;
mod figures;
mod flow;
mod handle;
mod handlers;
mod index;
mod lookups;
mod offer;
mod ownership;
mod partition;
mod poll_timer;
mod progress;
mod receive;
mod records;
mod renewal;
mod resolver;
mod rewinds;
mod right_of_way;
mod session;
mod state;
mod subscription;
mod survey;
mod tasks;
#[cfg(test)]
mod tests;
mod turn;

pub use builder::ConsumerBuilder;
pub use committer::{Commit, Committer};
pub use event::{Event, Gap, GapCause, Revocation};
pub(crate) use flow::{Credit, EndState};
pub use handle::Consumer;
pub(crate) use handlers::{Busy, HandlerReport, Handlers};
pub use records::{OwnedRecord, Position, RecordRef, Records, RecordsIntoIter, RecordsIter};
pub(crate) use renewal::RENEWAL_INTERVAL;
pub(crate) use right_of_way::RightOfWay;
pub(crate) use turn::TurnSize;

pub use crate::types::SeekTo;
