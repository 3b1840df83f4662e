//! A producer with a thread that polls it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Poll;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::{
    BaseProducer, BaseRecord, DefaultProducerContext, NoCustomPartitioner, Partitioner, Producer,
    ProducerContext, delegate,
};
use crate::config::{ClientConfig, FromClientConfig, FromClientConfigAndContext};
use crate::error::{KafkaError, KafkaResult};
use crate::message::ToBytes;
use crate::util::Timeout;

/// A [`BaseProducer`] with a thread that polls it. Its clones share both.
#[must_use = "dropping a producer purges its records"]
pub struct ThreadedProducer<C, Part: Partitioner = NoCustomPartitioner>
where
    C: ProducerContext<Part> + 'static,
{
    /// It is dropped first, so that the last callbacks have run when the last clone is gone.
    poller: Arc<Poller>,
    producer: Arc<BaseProducer<C, Part>>,
}

struct Poller {
    is_stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Poller {
    fn drop(&mut self) {
        self.is_stopped.store(true, SeqCst);
        // A callback can drop the last clone.
        if let Some(thread) =
            self.thread.take().filter(|it| it.thread().id() != thread::current().id())
        {
            thread.thread().unpark();
            if thread.join().is_err() {
                log::error!("a producer's callback has panicked, and no later one has run");
            }
        }
    }
}

impl<C: ProducerContext<Part> + 'static, Part: Partitioner + Send + Sync + 'static>
    ThreadedProducer<C, Part>
{
    pub(super) fn start(producer: BaseProducer<C, Part>) -> KafkaResult<Self> {
        let (producer, is_stopped) = (Arc::new(producer), Arc::new(AtomicBool::new(false)));
        let poll = {
            let (producer, is_stopped) = (producer.clone(), is_stopped.clone());
            move || {
                let is_done =
                    || if is_stopped.load(SeqCst) { Poll::Ready(()) } else { Poll::Pending };
                producer.poll_until(Timeout::Never, |_| is_done());
                // rdkafka's thread takes up to this long to stop, which saves programs that do not flush.
                _ = producer.flush(Duration::from_millis(100));
            }
        };
        let thread = thread::Builder::new().name("producer polling thread".into()).spawn(poll);
        let thread = thread.map_err(|cause| {
            KafkaError::ClientCreation(format!("cannot start a thread: {cause}"))
        })?;
        Ok(Self { poller: Arc::new(Poller { is_stopped, thread: Some(thread) }), producer })
    }
}

impl<C: ProducerContext<Part> + 'static, Part: Partitioner> ThreadedProducer<C, Part> {
    /// As [`BaseProducer::send`].
    #[expect(
        clippy::result_large_err,
        clippy::type_complexity,
        reason = "the signature is rdkafka's"
    )]
    #[inline]
    pub fn send<'a, K, P>(
        &self,
        record: BaseRecord<'a, K, P, C::DeliveryOpaque>,
    ) -> Result<(), (KafkaError, BaseRecord<'a, K, P, C::DeliveryOpaque>)>
    where
        K: ToBytes + ?Sized,
        P: ToBytes + ?Sized,
    {
        self.producer.send(record)
    }

    /// As [`BaseProducer::poll`], which the thread does anyway.
    pub fn poll<T: Into<Timeout>>(&self, timeout: T) {
        self.producer.poll(timeout);
    }
}

impl<C: ProducerContext<Part> + 'static, Part: Partitioner> Producer<C, Part>
    for ThreadedProducer<C, Part>
{
    delegate!(C, producer);
}

impl FromClientConfig for ThreadedProducer<DefaultProducerContext> {
    fn from_config(config: &ClientConfig) -> KafkaResult<Self> {
        Self::from_config_and_context(config, DefaultProducerContext)
    }
}

impl<C: ProducerContext<Part> + 'static, Part: Partitioner + Send + Sync + 'static>
    FromClientConfigAndContext<C> for ThreadedProducer<C, Part>
{
    fn from_config_and_context(config: &ClientConfig, context: C) -> KafkaResult<Self> {
        Self::start(BaseProducer::from_config_and_context(config, context)?)
    }
}

impl<C: ProducerContext<Part> + 'static, Part: Partitioner> Clone for ThreadedProducer<C, Part> {
    fn clone(&self) -> Self {
        Self { poller: self.poller.clone(), producer: self.producer.clone() }
    }
}
