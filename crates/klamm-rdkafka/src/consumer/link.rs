//! Calls into the pump, from the application's threads.

use futures::channel::oneshot;
use klamm::Checkpoint;
use tokio::sync::mpsc;

use super::pump::{Command, Offsets, Pump};
use crate::runtime::block_on;

#[derive(Clone)]
pub(super) struct Link(mpsc::Sender<Command>);

impl Link {
    /// Only asynchronous commits can pile up. Beyond this many, they wait.
    const MOST_COMMANDS: usize = 1024;

    pub(super) fn new() -> (Self, mpsc::Receiver<Command>) {
        let (sender, receiver) = mpsc::channel(Self::MOST_COMMANDS);
        (Self(sender), receiver)
    }

    /// It is dropped if the consumer is closed.
    pub(super) fn tell(&self, command: impl FnOnce(&mut Pump) + Send + 'static) {
        _ = block_on(self.0.send(Box::new(command)));
    }

    /// `None` if the consumer is closed. The pump never waits for the network, so this is quick.
    pub(super) fn call<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Pump) -> T + Send + 'static,
    ) -> Option<T> {
        block_on(self.ask(command))
    }

    async fn ask<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Pump) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.0.send(Box::new(|pump| _ = reply.send(command(pump)))).await.ok()?;
        answer.await.ok()
    }
}

/// A consumer's place in its group at one moment, for
/// [`send_offsets_to_transaction`](crate::producer::Producer::send_offsets_to_transaction). It serves
/// while that consumer is open, and has given up no partition.
pub struct ConsumerGroupMetadata {
    pub(super) link: Link,
    pub(super) epoch: u64,
}

impl ConsumerGroupMetadata {
    pub(crate) fn offsets(
        &self,
        offsets: Vec<Checkpoint>,
    ) -> impl Future<Output = klamm::Result<Offsets>> + use<> {
        let (link, epoch) = (self.link.clone(), self.epoch);
        async move {
            let closed =
                || Err(klamm::Error::new(klamm::ErrorKind::NotAssigned, "the consumer is closed"));
            link.ask(move |pump| pump.offsets_for_transaction(offsets, epoch))
                .await
                .unwrap_or_else(closed)
        }
    }
}
