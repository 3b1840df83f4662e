//! Compressing the batches of a request, away from the lock and, if they are large, from the
//! runtime's workers.

use std::sync::{Arc, Mutex};

use tokio::sync::Semaphore;

use super::partition::Outgoing;
use crate::batch::{Body, Compressor};
use crate::config::ProducerSettings;
use crate::types::Compression;
use crate::util::{KIB, LogScope, Pool, cores, emit, lock};

/// Less than this takes a worker well under a millisecond, and is not worth another thread.
const INLINE_BYTES: usize = 32 * KIB;
/// What one blocking thread is given at least, unless the request has less.
const JOB_BYTES: usize = 192 * KIB;

pub(super) struct Compressors {
    compression: Compression,
    level: Option<i32>,
    max_size: usize,
    pool: Pool,
    idle: Mutex<Vec<Compressor>>,
    /// More jobs at once would only take more memory for their codecs.
    cores: Semaphore,
}

impl Compressors {
    /// `None` without compression.
    pub(super) fn new(settings: &ProducerSettings, pool: Pool) -> Option<Arc<Self>> {
        let (compression, level, max_size) =
            (*settings.compression, settings.level(), *settings.max_request_size);
        let (idle, cores) = (Mutex::default(), Semaphore::new(cores()));
        (compression != Compression::None)
            .then(|| Arc::new(Self { compression, level, max_size, pool, idle, cores }))
    }

    /// Whether a core could be left over while `bytes` are being compressed.
    pub(super) fn has_cores_beside(&self, bytes: usize) -> bool {
        bytes < cores() * JOB_BYTES
    }

    /// Compresses those of `batches` that are not encoded yet.
    pub(super) async fn compress(self: &Arc<Self>, batches: &mut [Outgoing]) {
        let mut raw: Vec<_> =
            batches.iter_mut().filter(|it| !it.is_encoded).map(|it| &mut it.body).collect();
        if raw.iter().map(|body| body.size()).sum::<usize>() <= INLINE_BYTES {
            return self.compress_each(raw);
        }
        let mut size = 0;
        let ends_job = |body: &&mut Body| {
            size = if size >= JOB_BYTES { 0 } else { size } + body.size();
            size >= JOB_BYTES
        };
        let jobs = raw.split_inclusive_mut(ends_job).map(|bodies| async {
            let (this, mut copies) =
                (self.clone(), bodies.iter().map(|body| Body::clone(body)).collect::<Vec<_>>());
            let _core = self.cores.acquire().await;
            let scope = LogScope::current();
            let job = tokio::task::spawn_blocking(move || {
                scope.run(|| this.compress_each(&mut copies));
                copies
            });
            // If the runtime is shutting down, the batches stay as they are.
            bodies
                .iter_mut()
                .zip(job.await.unwrap_or_default())
                .for_each(|(body, compressed)| **body = compressed);
        });
        futures::future::join_all(jobs).await;
    }

    /// A batch is just as valid uncompressed, so it stays that way if the codec fails or makes it
    /// too large to send.
    fn compress_each<'a>(&self, bodies: impl IntoIterator<Item = &'a mut Body>) {
        let idle = lock(&self.idle).pop();
        let result = idle
            .map_or_else(|| Compressor::new(self.compression, self.level), Ok)
            .and_then(|mut compressor| {
                for body in bodies {
                    let compressed = body.compress(&mut compressor, &self.pool)?;
                    if compressed.size() <= self.max_size {
                        *body = compressed;
                    }
                }
                Ok(compressor)
            });
        match result {
            Ok(compressor) => lock(&self.idle).push(compressor),
            Err(error) => emit!(warn, %error, "compression failed, so a batch is sent without"),
        }
    }
}
