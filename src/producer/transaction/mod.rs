//! Writing records and offsets atomically.

mod call;
pub(super) mod coordinator;
mod errors;
mod handle;
pub(super) mod manager;
mod outcomes;
#[cfg(test)]
mod tests;

pub use handle::{Transaction, TransactionalProducer};
