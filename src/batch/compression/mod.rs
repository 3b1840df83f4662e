//! The four codecs, in the framings that Kafka uses, with state that is reused between batches.
#![cfg_attr(
    not(all(feature = "gzip", feature = "lz4", feature = "snappy", feature = "zstd")),
    allow(
        dead_code,
        unused_variables,
        unreachable_code,
        reason = "each codec uses part of what is here"
    )
)]

#[cfg(feature = "gzip")]
mod gzip;
#[cfg(feature = "lz4")]
mod lz4;
#[cfg(feature = "snappy")]
mod snappy;
#[cfg(feature = "zstd")]
mod zstd;

use super::Corruption;
use crate::types::Compression;
use crate::util::{Buffer, Pool};
use crate::wire::Segments;

/// The cargo feature that `compression` needs, if this build lacks it.
pub(crate) fn missing_feature(compression: Compression) -> Option<&'static str> {
    let (feature, enabled) = match compression {
        Compression::None => return None,
        Compression::Gzip => ("gzip", cfg!(feature = "gzip")),
        Compression::Lz4 => ("lz4", cfg!(feature = "lz4")),
        Compression::Snappy => ("snappy", cfg!(feature = "snappy")),
        Compression::Zstd => ("zstd", cfg!(feature = "zstd")),
    };
    (!enabled).then_some(feature)
}

fn unavailable(compression: Compression) -> Corruption {
    Corruption::MissingFeature(missing_feature(compression).unwrap_or("none"))
}

/// One codec's compressing half.
trait Encode: Send {
    /// Returns the size of the result. `output` has [`worst_case`] room.
    fn encode(&mut self, input: &[u8], output: &mut [u8]) -> Result<usize, Corruption>;
}

/// More than any of the codecs makes of `size` bytes.
fn worst_case(size: usize) -> usize {
    size + size / 4 + 256
}

/// Compresses batch after batch with one codec.
pub(crate) struct Compressor {
    compression: Compression,
    encoder: Box<dyn Encode>,
    input: Vec<u8>,
    output: Vec<u8>,
}

impl Compressor {
    /// Without a level, the codec's own default applies.
    pub(crate) fn new(compression: Compression, level: Option<i32>) -> Result<Self, Corruption> {
        let encoder: Box<dyn Encode> = match compression {
            #[cfg(feature = "gzip")]
            Compression::Gzip => Box::new(gzip::encoder(level)),
            #[cfg(feature = "lz4")]
            Compression::Lz4 => Box::new(lz4::encoder()),
            #[cfg(feature = "snappy")]
            Compression::Snappy => Box::new(snap::raw::Encoder::new()),
            #[cfg(feature = "zstd")]
            Compression::Zstd => Box::new(zstd::encoder(level)?),
            _ => return Err(unavailable(compression)),
        };
        Ok(Self { compression, encoder, input: Vec::new(), output: Vec::new() })
    }

    pub(crate) fn compression(&self) -> Compression {
        self.compression
    }

    pub(super) fn compress(&mut self, chunks: &Segments) -> Result<&[u8], Corruption> {
        // Matches cannot span chunks, and gathering them costs a fiftieth of compressing them.
        let input = match chunks.iter().as_slice() {
            [only] => &only[..],
            several => {
                self.input.clear();
                several.iter().for_each(|chunk| self.input.extend_from_slice(chunk));
                &self.input
            }
        };
        self.output.resize(self.output.len().max(worst_case(input.len())), 0);
        let size = self.encoder.encode(input, &mut self.output)?;
        Ok(&self.output[..size])
    }
}

/// Decompresses batches of any codec.
#[derive(Default)]
pub(crate) struct Decompressor {
    #[cfg(feature = "zstd")]
    zstd: zstd::Decoder,
}

impl Decompressor {
    pub(super) fn decompress(
        &mut self,
        compression: Compression,
        input: &[u8],
        output: &mut Output<'_>,
    ) -> Result<(), Corruption> {
        match compression {
            #[cfg(feature = "gzip")]
            Compression::Gzip => gzip::decode(input, output),
            #[cfg(feature = "lz4")]
            Compression::Lz4 => lz4::decode(input, output),
            #[cfg(feature = "snappy")]
            Compression::Snappy => snappy::decode(input, output),
            #[cfg(feature = "zstd")]
            Compression::Zstd => self.zstd.decode(input, output),
            _ => Err(unavailable(compression)),
        }
    }
}

/// The end of a buffer, which grows by at most a limit as one batch is decompressed into it.
pub(super) struct Output<'a> {
    buffer: &'a mut Buffer,
    pool: &'a Pool,
    start: usize,
    limit: usize,
}

impl<'a> Output<'a> {
    /// What records usually shrink by. A better guess saves a second attempt, nothing more.
    const USUAL_RATIO: usize = 6;

    pub(super) fn new(buffer: &'a mut Buffer, pool: &'a Pool, limit: usize) -> Self {
        Self { start: buffer.len(), buffer, pool, limit }
    }

    /// Calls `write` with this batch's output so far and with room for `guess` bytes, and again
    /// with more room for as long as it returns `None`. Returns the size that it reports.
    fn append(
        &mut self,
        mut guess: usize,
        mut write: impl FnMut(&[u8], &mut [u8]) -> Result<Option<usize>, Corruption>,
    ) -> Result<usize, Corruption> {
        // A byte beyond the limit tells a batch that just fits from one that does not.
        let allowed = self.limit + 1 - (self.buffer.len() - self.start);
        loop {
            self.pool.reserve(self.buffer, guess.clamp(1, allowed));
            let (filled, spare) = self.buffer.split();
            let room = spare.len().min(allowed);
            match write(&filled[self.start..], &mut spare[..room])? {
                Some(size) if size < allowed => {
                    self.buffer.advance(size);
                    return Ok(size);
                }
                None if room < allowed => guess = room * 2,
                _ => return Err(Corruption::TooLarge(self.limit)),
            }
        }
    }
}

fn codec_error(error: impl std::fmt::Display) -> Corruption {
    Corruption::Codec(error.to_string())
}
