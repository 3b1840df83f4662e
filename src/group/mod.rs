//! Membership of groups: one driver, under the classic, the consumer and the share protocol.

pub mod assignor;
mod classic;
mod connection;
mod consumer;
mod driver;
mod member;
mod membership;
mod offsets;
mod share;

pub(crate) use assignor::{Assignor, Assignors};
pub(crate) use driver::{GroupMachine, Job, run_coordinator};
pub(crate) use member::View;
pub(crate) use membership::{Membership, Request, Response};
pub use offsets::GroupOffsets;
pub(crate) use offsets::{CommitReceipt, Loss, RenewalEnd};
