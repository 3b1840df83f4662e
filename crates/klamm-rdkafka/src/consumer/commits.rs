//! Commits that are under way.

use futures::StreamExt;
use futures::channel::oneshot;
use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use klamm::{Checkpoint, TopicPartition};

use super::queues::{Callback, Queues};
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode, code_of};
use crate::runtime::lock;
use crate::topic_partition_list::{Entry, TopicPartitionList};

/// Who hears of a commit's result.
pub(super) enum Listener {
    /// The context, as for an automatic commit.
    Context,
    Caller(oneshot::Sender<KafkaResult<()>>),
    /// As in librdkafka, an asynchronous commit's failure is only logged.
    Log,
}

pub(super) type Results = klamm::Result<Vec<(TopicPartition, klamm::Result<()>)>>;

pub(super) struct Finished(Vec<Checkpoint>, Listener, Results);

#[derive(Default)]
pub(super) struct Commits(FuturesOrdered<BoxFuture<'static, Finished>>);

impl Commits {
    /// With so many under way, the application's next call waits.
    const MOST: usize = 16_384;

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.0.len() >= Self::MOST
    }

    pub(super) fn push(
        &mut self,
        offsets: Vec<Checkpoint>,
        listener: Listener,
        results: impl Future<Output = Results> + Send + 'static,
    ) {
        self.0.push_back(Box::pin(async { Finished(offsets, listener, results.await) }));
    }

    /// Tells `listener` once the earlier commits have ended.
    pub(super) fn push_barrier(&mut self, listener: Listener) {
        self.push(Vec::new(), listener, async { Ok(Vec::new()) });
    }

    /// Waits for the oldest, and tells its listener. It never returns while there is none.
    pub(super) async fn finish_one(&mut self, queues: &Queues) {
        let Some(Finished(offsets, listener, results)) = self.0.next().await else {
            return std::future::pending().await;
        };
        let failure_of = |partition: &TopicPartition| match &results {
            Ok(each) => each.iter().find(|it| it.0 == *partition)?.1.as_ref().err(),
            Err(error) => Some(error),
        };
        let (mut list, mut result) = (TopicPartitionList::new(), Ok(()));
        for offset in &offsets {
            let failure = failure_of(offset.topic_partition());
            match failure {
                Some(error) if result.is_ok() => {
                    log::warn!("a commit has failed: {error}");
                    result = Err(KafkaError::ConsumerCommit(code_of(error)));
                }
                Some(_) => {}
                None => {
                    _ = queues
                        .progress(offset.topic_partition())
                        .inspect(|it| it.committed.set(Some(offset.next_offset())))
                }
            }
            list.0.push(Entry::at(offset).with_error(failure.map(code_of)));
        }
        match listener {
            Listener::Context => queues.push_callback(Callback::Committed(result, list)),
            Listener::Caller(caller) => _ = caller.send(result),
            Listener::Log => {}
        }
    }
}

impl Listener {
    pub(super) fn refuse(self, code: RDKafkaErrorCode) {
        if let Self::Caller(caller) = self {
            _ = caller.send(Err(KafkaError::ConsumerCommit(code)));
        }
    }
}

/// The stored offsets that are beyond their commits, of the partitions that are `wanted`.
pub(super) fn stored(queues: &Queues, wanted: impl Fn(&TopicPartition) -> bool) -> Vec<Checkpoint> {
    let assigned = queues.assigned().into_iter().filter(|it| wanted(&it.0));
    let stored = assigned.filter_map(|(partition, progress)| {
        let offset = progress.stored.get().filter(|it| Some(*it) > progress.committed.get())?;
        Some(Checkpoint::new(partition, offset).with_metadata(&*lock(&progress.metadata)))
    });
    stored.collect()
}
