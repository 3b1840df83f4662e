//! Writing records and offsets atomically.

mod call;
mod contents;
mod control;
pub(super) mod coordinator;
mod description;
mod errors;
pub(super) mod finish;
mod handle;
pub(super) mod manager;
mod marker;
mod open;
mod outcomes;
#[cfg(test)]
mod tests;
mod token;

pub use handle::TransactionalProducer;
pub use open::{OwnedTransaction, Transaction};
pub use token::PreparedTransaction;
