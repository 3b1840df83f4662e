//! Starting a producer, and the tasks that its accumulator asks for.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::time::Instant;

use super::accumulator::{Accumulator, Shared, Task};
use super::compress::{Codecs, Compressors};
use super::context::Context;
use super::partitioner::{Partitioner, Route};
use super::record_buf::RecordBuf;
use super::sender::Sender;
use super::transaction;
use super::unrouted::PartitionerJob;
use crate::batch::{Body, Sequence};
use crate::cluster::{Cluster, watch_over};
use crate::config::Settings;
use crate::engine::{self, Engine};
use crate::error::{Error, ErrorKind, Result};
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
        Task::AskPartitioner(job) => Box::pin(ask_partitioner(shared, job)),
    }
}

async fn ask_partitioner(shared: Arc<Shared>, job: PartitionerJob) {
    let (pool, mut routes) = (Pool::new(0), Vec::with_capacity(job.records.len()));
    let route = |body: &Body| -> Option<Result<Route>> {
        let run = body.decode(&pool)?;
        let record = RecordBuf::copy_of(&job.topic, &run, run.entries().first()?);
        let (partitioner, hash) =
            (shared.partitioner.as_deref(), *shared.settings.producer.key_hash);
        let ask = || Route::chosen_by(partitioner, &record.as_record(), job.partition_count, hash);
        // On the sender's task, a panic would not have cost the other records either.
        catch_unwind(AssertUnwindSafe(ask)).ok()
    };
    for (id, body) in &job.records {
        routes.push((
            *id,
            route(body).unwrap_or_else(|| Err(Error::config("the partitioner panicked"))),
        ));
        tokio::task::coop::consume_budget().await;
    }
    shared.lock().handle_routes(&job.topic, &routes, Instant::now());
}

async fn init_producer_id(shared: Arc<Shared>) {
    let asked = shared.cluster.snapshot();
    let request = InitProducerIdRequest { transaction_timeout_ms: i32::MAX, ..Default::default() };
    let response =
        shared.cluster.ask_any(&asked, &request, *shared.settings.common.request_timeout).await;
    let lacks_api =
        |error: Error| if error.kind() == ErrorKind::Unsupported { advise(error) } else { error };
    let mut response = response.map_err(lacks_api).and_then(|response| {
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
