//! Share groups (KIP-932): many workers take single records from the same partitions.

mod acquired;
mod builder;
mod fetcher;
mod handle;
mod locks;
mod outbox;
mod pace;
mod processing;
mod record;
mod rotation;
mod session;
mod state;
mod subscription;
mod tasks;
mod unpack;

pub use builder::ShareConsumerBuilder;
pub use handle::ShareConsumer;
pub use record::{Acknowledgement, ShareRecord};
