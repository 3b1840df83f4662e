//! Reading to the end.

use tokio::sync::watch;

use super::ends::Ends;
use crate::consumer::{Consumer, Event, Records};
use crate::error::{Error, ErrorKind, Result};
use crate::health::Health;

impl Consumer {
    /// Looks up where the subscribed or assigned partitions end now, to read that far and no
    /// further. Reading starts where it otherwise would, so you may want `auto.offset.reset` to be
    /// `earliest`.
    ///
    /// # Errors
    ///
    /// As for [`subscribed_partitions`](Self::subscribed_partitions) and
    /// [`watermarks`](Self::watermarks). The consumer is then dropped.
    ///
    /// # Cancellation
    ///
    /// Dropping the future drops the consumer.
    pub async fn backlog(self) -> Result<Backlog> {
        let ends = Ends::look_up(&self).await?;
        Ok(Backlog { consumer: self, ends, is_caught_up: watch::Sender::new(false) })
    }
}

/// A consumer that stops where its partitions ended when [`Consumer::backlog`] was called.
///
/// It ends even if a log is empty, ends in a transaction marker, is compacted or keeps growing.
/// Under `read_committed`, a log ends where its oldest open transaction begins.
///
/// In a group, it ends once the other members have committed the ends of their partitions too, so
/// that it takes over from one that dies. Under [`CommitMode::Manual`](crate::CommitMode::Manual) a
/// member that has partitions waits only for its own.
///
/// ```no_run
/// # async fn example(client: klamm::Client) -> klamm::Result<()> {
/// let builder = client.consumer().auto_offset_reset(klamm::OffsetReset::Earliest);
/// let mut backlog = builder.assign(client.partitions("prices").await?)?.backlog().await?;
/// while let Some(records) = backlog.recv().await? {
///     println!("{} records", records.len());
/// }
/// backlog.close().await
/// # }
/// ```
#[derive(Debug)]
pub struct Backlog {
    consumer: Consumer,
    ends: Ends,
    is_caught_up: watch::Sender<bool>,
}

impl Backlog {
    /// As [`Consumer::recv`], or `None` from the end on.
    ///
    /// # Errors
    ///
    /// As for `Consumer::recv`, and a timeout if a broker sends nothing of a partition's last
    /// offsets, as an older one may after compaction. Unless it is fatal, you can receive again.
    ///
    /// # Cancellation
    ///
    /// Dropping the future loses nothing.
    pub async fn recv(&mut self) -> Result<Option<Records>> {
        while !*self.is_caught_up.borrow() {
            match self.ends.next_event(&mut self.consumer, usize::MAX, true).await? {
                Some(Event::Records(records)) => return Ok(Some(records)),
                Some(Event::CommitFailed(error)) if error.kind() != ErrorKind::NotAssigned => {
                    return Err(error);
                }
                Some(_) => {}
                None => _ = self.is_caught_up.send_replace(true),
            }
        }
        Ok(None)
    }

    /// A signal for other tasks. It is given when [`recv`](Self::recv) returns `None`, and so after
    /// your loop has dealt with the last records.
    pub fn caught_up(&self) -> CaughtUp {
        CaughtUp(self.is_caught_up.subscribe())
    }

    /// As [`Consumer::health`].
    pub fn health(&self) -> Health {
        self.consumer.health()
    }

    /// The consumer, to commit or to ask for its lag.
    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    /// The consumer, which goes on with the first record that this has not returned.
    pub fn into_consumer(self) -> Consumer {
        self.consumer.set_ends(None);
        self.consumer
    }

    /// As [`Consumer::close`].
    ///
    /// # Errors
    ///
    /// If a commit failed meanwhile, or the consumer had stopped with a fatal error.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, closing goes on without it.
    pub async fn close(self) -> Result<()> {
        self.consumer.close().await
    }
}

/// Tells whether a [`Backlog`] has been read. Once it has, that stays so. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct CaughtUp(watch::Receiver<bool>);

impl CaughtUp {
    /// Whether the end has been reached, as a readiness probe would ask.
    pub fn is_reached(&self) -> bool {
        *self.0.borrow()
    }

    /// Waits until the end has been reached.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Closed`] if the backlog was given up before that.
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn wait(&self) -> Result<()> {
        let given_up = |_| Error::new(ErrorKind::Closed, "reading stopped before it had caught up");
        self.0.clone().wait_for(|is_reached| *is_reached).await.map(drop).map_err(given_up)
    }
}
