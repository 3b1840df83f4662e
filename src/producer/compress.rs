//! Compressing the batches of a request, away from the lock and, if they are large, from the
//! runtime's workers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::Semaphore;

use super::partition::Outgoing;
use crate::batch::{Body, Compressor, Corruption};
use crate::config::{ProducerSettings, Settings};
use crate::error::{Error, Result};
use crate::types::{Compression, invalid_topic_name};
use crate::util::{KIB, LogScope, Pool, cores, emit, lock};

/// Less than this takes a worker well under a millisecond, and is not worth another thread.
const INLINE_BYTES: usize = 32 * KIB;
/// What one blocking thread is given at least, unless the request has less.
const JOB_BYTES: usize = 192 * KIB;

#[derive(Clone, Copy)]
struct Codec {
    compression: Compression,
    /// The same wherever one producer uses `compression`.
    level: Option<i32>,
}

impl Codec {
    fn of(settings: &ProducerSettings) -> Option<Self> {
        let (compression, level) = (*settings.compression, settings.level());
        (compression != Compression::None).then_some(Self { compression, level })
    }
}

/// Which codec each topic has, if any.
pub(super) struct Codecs {
    usual: Option<Codec>,
    by_topic: BTreeMap<String, Option<Codec>>,
}

impl Codecs {
    /// Fails for a topic whose codec would be refused as `compression.type`.
    pub(super) fn new(settings: &Settings, topics: BTreeMap<String, Compression>) -> Result<Self> {
        let mut by_topic = BTreeMap::new();
        for (topic, compression) in topics {
            if let Some(problem) = invalid_topic_name(&topic) {
                return Err(Error::config(problem).context("topic_compression"));
            }
            let mut own = settings.producer.clone();
            own.compression.give(compression);
            own.check_together()
                .map_err(|error| error.context(format_args!("the codec of topic {topic}")))?;
            by_topic.insert(topic, Codec::of(&own));
        }
        Ok(Self { usual: Codec::of(&settings.producer), by_topic })
    }

    /// Whether a level is set for a codec that has only one.
    pub(super) fn ignore_a_level(&self) -> bool {
        self.in_use().any(|it| {
            matches!(it.compression, Compression::Lz4 | Compression::Snappy) && it.level.is_some()
        })
    }

    fn in_use(&self) -> impl Iterator<Item = &Codec> {
        self.usual.iter().chain(self.by_topic.values().flatten())
    }

    fn of(&self, batch: &Outgoing) -> Option<Codec> {
        *self.by_topic.get(batch.partition.topic()).unwrap_or(&self.usual)
    }
}

pub(super) struct Compressors {
    codecs: Codecs,
    max_size: usize,
    pool: Pool,
    /// Of any codec.
    idle: Mutex<Vec<Compressor>>,
    /// More jobs at once would only take more memory for their codecs.
    cores: Semaphore,
}

impl Compressors {
    /// `None` if no topic is compressed. No batch may grow beyond `max_size`.
    pub(super) fn new(codecs: Codecs, max_size: usize, pool: Pool) -> Option<Arc<Self>> {
        codecs.in_use().next()?;
        let (idle, cores) = (Mutex::default(), Semaphore::new(cores()));
        Some(Arc::new(Self { codecs, max_size, pool, idle, cores }))
    }

    /// `compression.type`, or without that the codec of some topic.
    pub(super) fn main_compression(&self) -> Compression {
        self.codecs.in_use().next().map_or(Compression::None, |codec| codec.compression)
    }

    /// Whether the batch's topic has a codec.
    pub(super) fn applies_to(&self, batch: &Outgoing) -> bool {
        self.codecs.of(batch).is_some()
    }

    /// Whether a core could be left over while `bytes` are being compressed.
    pub(super) fn has_cores_beside(&self, bytes: usize) -> bool {
        bytes < cores() * JOB_BYTES
    }

    /// Compresses those of `batches` that have a codec, and are not encoded yet.
    pub(super) async fn compress(self: &Arc<Self>, batches: &mut [Outgoing]) {
        let raw = batches.iter_mut().filter(|it| !it.is_encoded);
        let mut raw: Vec<_> =
            raw.filter_map(|it| Some((self.codecs.of(it)?, &mut it.body))).collect();
        if raw.iter().map(|(_, body)| body.size()).sum::<usize>() <= INLINE_BYTES {
            return raw.into_iter().for_each(|(codec, body)| self.compress_body(codec, body));
        }
        let mut size = 0;
        let ends_job = |(_, body): &(Codec, &mut Body)| {
            size = if size >= JOB_BYTES { 0 } else { size } + body.size();
            size >= JOB_BYTES
        };
        let jobs = raw.split_inclusive_mut(ends_job).map(|bodies| async {
            let mut copies: Vec<_> =
                bodies.iter().map(|(codec, body)| (*codec, Body::clone(body))).collect();
            let _core = self.cores.acquire().await;
            let (this, scope) = (self.clone(), LogScope::current());
            let job = tokio::task::spawn_blocking(move || {
                scope.run(|| {
                    copies.iter_mut().for_each(|(codec, body)| this.compress_body(*codec, body))
                });
                copies
            });
            // If the runtime is shutting down, the batches stay as they are.
            for ((_, body), (_, compressed)) in bodies.iter_mut().zip(job.await.unwrap_or_default())
            {
                **body = compressed;
            }
        });
        futures::future::join_all(jobs).await;
    }

    /// A batch is just as valid uncompressed, so it stays that way if the codec fails or makes it
    /// too large to send.
    fn compress_body(&self, codec: Codec, body: &mut Body) {
        match self.compressed(codec, body) {
            Ok(compressed) if compressed.size() <= self.max_size => *body = compressed,
            Ok(_) => {}
            Err(error) => emit!(warn, %error, "compression failed, so a batch is sent without"),
        }
    }

    fn compressed(&self, codec: Codec, body: &Body) -> Result<Body, Corruption> {
        let mut compressor = match self.take_idle(codec.compression) {
            Some(compressor) => compressor,
            None => Compressor::new(codec.compression, codec.level)?,
        };
        let compressed = body.compress(&mut compressor, &self.pool)?;
        lock(&self.idle).push(compressor);
        Ok(compressed)
    }

    fn take_idle(&self, compression: Compression) -> Option<Compressor> {
        let mut idle = lock(&self.idle);
        let index = idle.iter().rposition(|it| it.compression() == compression)?;
        Some(idle.swap_remove(index))
    }
}
