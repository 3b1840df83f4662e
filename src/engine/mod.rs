//! What runs a producer, a consumer or a share consumer, and what each does about an error.
//!
//! A handle's logic is a [`Machine`], which is given events and the time and does no I/O. Its
//! [`Engine`] holds the lock. Tasks say which condition they wait for, and the engine looks at those
//! conditions after each change, so no code has to know whom a change concerns.

mod deferred;
mod driver;
mod due;
mod incident;
mod lifecycle;
mod lock;
mod machine;
mod recovery;
mod retry;
mod watchdog;

pub(crate) use deferred::{after_unlock, log, wake_after_unlock};
pub(crate) use driver::start;
pub(crate) use due::Due;
pub(crate) use incident::Incident;
pub(crate) use lifecycle::Lifecycle;
pub(crate) use lock::{Engine, Waiter};
pub(crate) use machine::Machine;
pub(crate) use recovery::{Operation, Recovery};
pub(crate) use retry::{RetryPolicy, RetryState, api_timeout, with_retries};
pub(crate) use watchdog::{Excuse, Survey, Waiting};
