//! A consumer that hands out each record only once its decoders have come to a verdict.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::Instant;

use super::coders::Decoder;
use super::typed::DecodeError;
use crate::consumer::{Consumer, OwnedRecord};
use crate::error::Result;
use crate::health::Health;
use crate::util::Backoff;

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
/// Short, since rebalances and the other partitions wait too.
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);

type Decoded<K, V> = Result<(K, V), DecodeError>;

impl Consumer {
    /// Receives records together with their keys and values, as these decoders read them.
    pub fn decoding<K, V>(
        self,
        keys: impl Decoder<K> + 'static,
        values: impl Decoder<V> + 'static,
    ) -> DecodingConsumer<K, V> {
        DecodingConsumer {
            consumer: self,
            keys: Arc::new(keys),
            values: Arc::new(values),
            pending: None,
            backoff: Backoff::new(FIRST_BACKOFF, LONGEST_BACKOFF),
            retry_at: None,
        }
    }
}

/// A consumer whose commits never pass a record that has yet to be decoded, be it because a
/// registry is down or because a `select!` took another branch. Made by [`Consumer::decoding`].
///
/// The exception is a `commit` by a [`Committer`](crate::Committer) or a
/// [`Controller`](crate::Controller), which covers the record that is being decoded as it does one
/// that is being handled.
///
/// ```no_run
/// # async fn example(consumer: klamm::Consumer, avro: impl klamm::Decoder<u64> + 'static) -> klamm::Result<()> {
/// let mut prices = consumer.decoding::<String, u64>(klamm::Plain, avro);
/// loop {
///     match prices.recv().await {
///         Ok((_, Ok((item, cents)))) => println!("{item} costs {cents}"),
///         Ok((record, Err(error))) => eprintln!("{error}: skipping {:?}", record.value()),
///         Err(error) if error.is_retriable() => eprintln!("{error}"), // nothing is skipped
///         Err(error) => return Err(error),
///     }
/// }
/// # }
/// ```
pub struct DecodingConsumer<K, V> {
    consumer: Consumer,
    keys: Arc<dyn Decoder<K>>,
    values: Arc<dyn Decoder<V>>,
    pending: Option<Pending<K, V>>,
    backoff: Backoff,
    retry_at: Option<Instant>,
}

/// A record that the consumer has handed out, and the application has not seen. Its decoding
/// outlives a dropped call, or a timer that is faster than the decoder would starve it.
struct Pending<K, V> {
    record: OwnedRecord,
    decoding: BoxFuture<'static, Decoded<K, V>>,
}

impl<K: Send + 'static, V: Send + 'static> DecodingConsumer<K, V> {
    /// Waits for the next record, and returns it with its key and value, or with the reason why it
    /// is bad. Either way it is done when the [commit mode](crate::CommitMode) says. So to skip a bad
    /// record, go on as after a good one. To stop at it, [`close`](Self::close).
    ///
    /// As with [`Consumer::recv`], the call counts even if the future is never polled.
    ///
    /// # Errors
    ///
    /// As for [`Consumer::recv`]. Also [`ErrorKind::Encoding`](crate::ErrorKind), which is
    /// retriable, if a decoder failed through no fault of the record. That record has been put back
    /// and comes again, and the next call first waits for up to about a second. The error's source
    /// is a [`DecodeError`], which has the bytes.
    ///
    /// # Cancellation
    ///
    /// Dropping the future loses nothing. The next call goes on decoding where this one stopped.
    #[expect(clippy::type_complexity, reason = "an alias would hide the two kinds of error")]
    pub fn recv(
        &mut self,
    ) -> impl Future<Output = Result<(OwnedRecord, Result<(K, V), DecodeError>)>> + Send {
        if self.pending.is_none() && self.retry_at.is_none() {
            match self.consumer.try_recv_one() {
                Some(record) => self.pending = Some(self.begin(record)),
                // The call alone finishes the record before.
                None => drop(self.consumer.recv()),
            }
        }
        self.next()
    }

    async fn next(&mut self) -> Result<(OwnedRecord, Decoded<K, V>)> {
        if let Some(retry_at) = self.retry_at {
            tokio::time::sleep_until(retry_at).await;
            self.retry_at = None;
        }
        let pending = match self.pending.take() {
            Some(pending) => pending,
            None => {
                let record = self.consumer.recv_one().await?;
                self.begin(record)
            }
        };
        let decoded = self.pending.insert(pending).decoding.as_mut().await;
        let Pending { record, .. } = self.pending.take().expect("it was just inserted");
        match decoded {
            Err(error) if error.is_retriable() => {
                // Holding it instead would keep the consumer out of rebalances for the whole outage.
                self.consumer.rewind_to_record(&record);
                self.retry_at = Some(Instant::now() + self.backoff.next_delay());
                Err(error.into())
            }
            decoded => {
                self.backoff.reset();
                Ok((record, decoded))
            }
        }
    }

    fn begin(&self, record: OwnedRecord) -> Pending<K, V> {
        let (copy, keys, values) = (record.clone(), self.keys.clone(), self.values.clone());
        let decoding = Box::pin(async move { copy.decode_with(&*keys, &*values).await });
        Pending { record, decoding }
    }
}

impl<K, V> DecodingConsumer<K, V> {
    /// The consumer, to commit, seek or pause. A record that a dropped [`recv`](Self::recv) was
    /// decoding is put back first, so a commit covers exactly what `recv` has returned.
    pub fn consumer(&mut self) -> &mut Consumer {
        if let Some(pending) = self.pending.take() {
            self.consumer.rewind_to_record(&pending.record);
        }
        &mut self.consumer
    }

    /// The consumer, which goes on with the first record that this has not returned.
    pub fn into_consumer(mut self) -> Consumer {
        self.consumer();
        self.consumer
    }

    /// As [`Consumer::health`].
    pub fn health(&self) -> Health {
        self.consumer.health()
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
        self.into_consumer().close().await
    }
}

impl<K, V> fmt::Debug for DecodingConsumer<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DecodingConsumer").field("consumer", &self.consumer).finish_non_exhaustive()
    }
}
