//! Starting a producer, and the tasks that its accumulator asks for.

use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::time::Instant;

use super::accumulator::{Accumulator, Shared, Task};
use super::compress::{Codecs, Compressors};
use super::context::Context;
use super::partitioner::Partitioner;
use super::sender::Sender;
use super::transaction;
use crate::batch::Sequence;
use crate::cluster::{Cluster, watch_over};
use crate::config::Settings;
use crate::engine::{self, Engine};
use crate::error::{Error, ErrorKind};
use crate::util::Pool;
use crate::wire::messages::InitProducerIdRequest;

pub(super) fn start(
    cluster: Cluster,
    settings: Settings,
    partitioner: Option<Arc<dyn Partitioner>>,
    codecs: Codecs,
) -> Arc<Shared> {
    let cluster = cluster.for_handle();
    // First, so that no snapshot is missed between the accumulator's and the driver's.
    let mut snapshots = cluster.snapshots();
    snapshots.take();
    // Chunks are charged at their full size, so the slack is only for compression.
    let memory = *settings.producer.buffer_memory;
    let pool = Pool::new(memory + memory / 16);
    let accumulator = Accumulator::new(&cluster, &settings, pool.clone(), Instant::now());
    let compressors = Compressors::new(codecs, *settings.producer.max_request_size, pool);
    let directory = accumulator.directory().clone();
    let context = Context { cluster, settings, directory, partitioner, compressors };
    let shared = Engine::new(accumulator, context);
    engine::start(&shared, shared.cluster.runtime(), snapshots, perform);
    let id = shared.settings.producer.transactional_id.non_empty();
    let labels = Vec::from_iter(id.map(|id| ("transactional_id", id.to_owned())));
    watch_over(&shared, &shared.cluster, &shared.settings.common, move |_| labels.clone());
    shared
}

fn perform(shared: Arc<Shared>, task: Task) -> BoxFuture<'static, ()> {
    match task {
        Task::Send(node) => Box::pin(async move { Sender::new(&shared, node).run().await }),
        Task::Transact => Box::pin(async move { transaction::coordinator::run(&shared).await }),
        Task::InitProducerId => Box::pin(init_producer_id(shared)),
    }
}

async fn init_producer_id(shared: Arc<Shared>) {
    let asked = shared.cluster.snapshot();
    let request = InitProducerIdRequest { transaction_timeout_ms: i32::MAX, ..Default::default() };
    let response =
        shared.cluster.ask_any(&asked, &request, *shared.settings.common.request_timeout).await;
    let mut response = response.and_then(|response| {
        response.error_code.check().map_err(advise)?;
        Sequence::first(response.producer_id, response.producer_epoch)
    });
    if response.is_err() {
        shared.cluster.try_another_broker();
    }
    let mut accumulator = shared.lock();
    if accumulator.metadata().has_left_cluster_of(&asked) {
        response = Err(Error::new(ErrorKind::Network, "it came from the cluster that was left"));
    }
    let response = response.map_err(|error| error.context("getting a producer id failed"));
    accumulator.handle_producer_id(response, Instant::now());
}

fn advise(error: Error) -> Error {
    match error.kind() {
        _ if error.is_retriable() => error,
        ErrorKind::Authorization => error.hint(
            "it takes Write on any topic, or before Kafka 2.8 IdempotentWrite on the cluster",
        ),
        _ => error.hint("enable.idempotence=false needs no id, but may write a record twice"),
    }
}
