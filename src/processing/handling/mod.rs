//! What the tools that call a handler share: their options, and what becomes of a failure.

mod brake;
mod dead_letters;
mod denials;
mod failure;
mod options;
mod policy;
mod rate_limit;
mod record;
mod retries;
mod worker;

pub(super) use denials::Denials;
pub use failure::HandlerError;
pub(crate) use failure::{describe_panic, sources};
pub(super) use options::{Handling, handling_setters};
pub(super) use policy::Policy;
pub(super) use record::Handled;
pub(super) use retries::Retries;
pub(super) use worker::{CANCELLATION, Worker};
