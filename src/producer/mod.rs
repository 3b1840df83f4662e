//! Sending records.

mod accumulator;
mod admission;
mod broker_queue;
mod budget;
mod builder;
mod chunks;
mod compress;
mod context;
mod delivery;
mod dispatcher;
mod failures;
mod handle;
mod inbox;
mod intake;
mod lanes;
mod ledger;
mod partition;
mod partitioner;
mod producer_id;
mod queue;
mod record;
mod record_buf;
mod reports;
mod request;
mod router;
mod sender;
mod sizes;
mod survey;
mod tasks;
#[cfg(test)]
mod tests;
mod time_slice;
mod topic;
mod topic_table;
mod transaction;
mod unrouted;

pub use builder::ProducerBuilder;
pub use delivery::{Delivery, Receipt};
pub use handle::Producer;
pub use partitioner::{PartitionQuery, Partitioner};
pub use record::Record;
pub use record_buf::RecordBuf;
pub use reports::{Refused, Report, ReportingProducer, Reports};
pub use transaction::{OwnedTransaction, PreparedTransaction, Transaction, TransactionalProducer};
