//! What the benchmarks need of private modules. This is no part of the API.
#![allow(missing_docs, missing_debug_implementations)]

use std::time::Duration;

use bytes::Bytes;

use crate::batch::{BatchReader, BatchWriter, Body, Compressor, Content, Decoder, Sequence};
use crate::types::Compression;
use crate::util::{KIB, MIB, Pool, tally};

/// For how long the handles' locks have been held since the last call.
pub fn take_time_locked() -> Duration {
    tally::LOCKED.take()
}

/// For how long batches have been decoded since the last call.
pub fn take_time_decoding() -> Duration {
    tally::DECODING.take()
}

pub struct Batch(Body);

/// The state that producers and consumers keep from batch to batch.
pub struct Workbench {
    pool: Pool,
    compressor: Option<Compressor>,
    decoder: Decoder,
}

impl Workbench {
    pub fn new(codec: Compression) -> Self {
        let pool = Pool::new(32 * MIB);
        let compressor = (codec != Compression::None)
            .then(|| Compressor::new(codec, None).expect("the codec's feature is on"));
        Self { decoder: Decoder::new(pool.clone(), 32 * MIB, true), compressor, pool }
    }

    pub fn write(&self, values: &[&[u8]]) -> Batch {
        let content = |value| Content::new(None, Some(value), &[], 0);
        let mut writer = BatchWriter::new(&content(values[0]));
        for value in values {
            let content = content(value);
            let record = writer.place(&content);
            if record.size > writer.room() {
                writer.add_chunk(self.pool.take_exact(record.size.max(64 * KIB)));
            }
            writer.append(record);
        }
        Batch(writer.finish())
    }

    pub fn compress(&mut self, Batch(body): &Batch) -> Batch {
        Batch(match &mut self.compressor {
            Some(compressor) => body.compress(compressor, &self.pool).expect("it compresses"),
            None => body.clone(),
        })
    }

    /// The batch as a consumer gets it.
    pub fn seal(Batch(body): &Batch) -> Bytes {
        body.with_header(&body.header(Sequence::NONE)).into_bytes()
    }

    /// Checks, decompresses and indexes a batch, and returns the size of all its values.
    pub fn read(&mut self, sealed: Bytes) -> usize {
        let run = BatchReader::new(sealed, 0, None).next_run(&mut self.decoder);
        let run = run.ok().flatten().expect("it is a batch");
        run.entries().iter().filter_map(|entry| run.value(entry)).map(<[u8]>::len).sum()
    }
}
