//! Encodes records straight into the chunks that are later written to the socket.

use bytes::Bytes;

use super::header::Attributes;
use super::{BatchHeader, BatchReader, Compressor, Corruption, Decoder, Run, Sequence, varint};
use crate::types::{Compression, Header};
use crate::util::{Buffer, Pool};
use crate::wire::Segments;

const CACHE_LINE: usize = 64;
/// Beyond this, the processor's own prefetcher has noticed the copy.
const PREFETCH_BYTES: usize = 1024;

/// The parts of a record that do not depend on its place in a batch.
#[derive(Clone, Copy)]
pub(crate) struct Content<'a> {
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: &'a [Header<'a>],
    timestamp: i64,
    /// Of everything but the length and the two deltas.
    size: usize,
}

impl<'a> Content<'a> {
    #[inline]
    pub(crate) fn new(
        key: Option<&'a [u8]>,
        value: Option<&'a [u8]>,
        headers: &'a [Header<'a>],
        timestamp: i64,
    ) -> Self {
        let header_size =
            |it: &Header| varint::size_of_bytes(Some(it.key)) + varint::size_of_bytes(it.value);
        let size = 1
            + varint::size_of_bytes(key)
            + varint::size_of_bytes(value)
            + varint::size(headers.len() as i64)
            + headers.iter().map(header_size).sum::<usize>();
        Self { key, value, headers, timestamp, size }
    }

    #[inline]
    pub(crate) fn timestamp(&self) -> i64 {
        self.timestamp
    }

    /// The exact size of a batch with only this record.
    #[inline]
    pub(crate) fn size_alone(&self) -> usize {
        BatchHeader::SIZE + Placed::new(self, 0, 0).size
    }
}

/// A record measured for one place in one batch.
#[derive(Clone, Copy)]
pub(crate) struct Placed<'a> {
    content: &'a Content<'a>,
    timestamp_delta: i64,
    length: usize,
    /// The bytes that appending it takes.
    pub(crate) size: usize,
}

impl<'a> Placed<'a> {
    #[inline]
    fn new(content: &'a Content<'a>, timestamp_delta: i64, index: u32) -> Self {
        let length = content.size + varint::size(timestamp_delta) + varint::size(index.into());
        Self { content, timestamp_delta, length, size: varint::size(length as i64) + length }
    }
}

/// A batch that is being filled. The caller supplies its memory, chunk by chunk.
pub(crate) struct BatchWriter {
    full: Segments,
    tail: Buffer,
    count: u32,
    size: usize,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl BatchWriter {
    pub(crate) fn new(first: &Content<'_>) -> Self {
        Self {
            full: Segments::default(),
            tail: Buffer::default(),
            count: 0,
            size: BatchHeader::SIZE,
            base_timestamp: first.timestamp,
            max_timestamp: first.timestamp,
        }
    }

    #[inline]
    pub(crate) fn count(&self) -> u32 {
        self.count
    }

    /// Of the whole batch, before compression.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// The bytes left in the current chunk.
    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.tail.room()
    }

    /// Measures `content` as the next record.
    #[inline]
    pub(crate) fn place<'a>(&self, content: &'a Content<'a>) -> Placed<'a> {
        Placed::new(content, content.timestamp.wrapping_sub(self.base_timestamp), self.count)
    }

    /// Continues in a new chunk. No record spans two.
    pub(crate) fn add_chunk(&mut self, chunk: Buffer) {
        let full = std::mem::replace(&mut self.tail, chunk);
        if !full.is_empty() {
            self.full.push(full.freeze());
        }
    }

    /// Appends the record that was just placed, for which there must be [`room`](Self::room).
    #[inline]
    pub(crate) fn append(&mut self, record: Placed<'_>) {
        let content = record.content;
        let mut out = varint::put(self.tail.spare(), record.length as i64);
        out = varint::put(out, 0); // attributes, of which records have none
        out = varint::put(out, record.timestamp_delta);
        out = varint::put(out, self.count.into());
        out = varint::put_bytes(out, content.key);
        out = varint::put_bytes(out, content.value);
        out = varint::put(out, content.headers.len() as i64);
        for header in content.headers {
            out = varint::put_bytes(varint::put_bytes(out, Some(header.key)), header.value);
        }
        self.tail.advance(record.size);
        // Chunks are cold, and releasing the producer's lock waits for every store to land.
        let ahead = (0..record.size.min(PREFETCH_BYTES) + CACHE_LINE).step_by(CACHE_LINE);
        let spare = &*self.tail.spare();
        ahead.for_each(|at| prefetch_index::prefetch_index(spare, at + CACHE_LINE));
        self.size += record.size;
        self.count += 1;
        self.max_timestamp = self.max_timestamp.max(content.timestamp);
    }

    pub(crate) fn finish(mut self) -> Body {
        self.add_chunk(Buffer::default());
        Body {
            records: self.full,
            compression: Compression::None,
            count: self.count,
            base_timestamp: self.base_timestamp,
            max_timestamp: self.max_timestamp,
        }
    }
}

/// A finished batch that still lacks its header. Clones share the records.
#[derive(Clone, Debug)]
pub(crate) struct Body {
    records: Segments,
    compression: Compression,
    count: u32,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl Body {
    /// Encodes `records` into one chunk of just their size.
    pub(crate) fn of(records: &[Content<'_>], pool: &Pool) -> Option<Self> {
        let mut writer = BatchWriter::new(records.first()?);
        let sizes = (0..).zip(records).map(|(index, content)| {
            Placed::new(content, content.timestamp.wrapping_sub(writer.base_timestamp), index).size
        });
        writer.add_chunk(pool.take_exact(sizes.sum()));
        records.iter().for_each(|content| writer.append(writer.place(content)));
        Some(writer.finish())
    }

    pub(crate) fn count(&self) -> u32 {
        self.count
    }

    /// Of the whole batch, as it would be sent now.
    pub(crate) fn size(&self) -> usize {
        BatchHeader::SIZE + self.records.len()
    }

    pub(crate) fn max_timestamp(&self) -> i64 {
        self.max_timestamp
    }

    /// The same records, compressed.
    pub(crate) fn compress(
        &self,
        compressor: &mut Compressor,
        pool: &Pool,
    ) -> Result<Self, Corruption> {
        let compressed = compressor.compress(&self.records)?;
        let mut records = pool.take_exact(compressed.len());
        records.put(compressed);
        Ok(Self {
            records: records.freeze().into(),
            compression: compressor.compression(),
            ..*self
        })
    }

    /// The header of this batch, as a producer sends it.
    pub(crate) fn header(&self, sequence: Sequence) -> BatchHeader {
        BatchHeader {
            base_offset: 0,
            leader_epoch: -1,
            crc: 0,
            attributes: Attributes::new(self.compression),
            last_offset_delta: self.count as i32 - 1,
            base_timestamp: self.base_timestamp,
            max_timestamp: self.max_timestamp,
            sequence,
            count: self.count as i32,
        }
    }

    /// The whole batch.
    pub(crate) fn with_header(&self, header: &BatchHeader) -> Segments {
        let header = header.encode(self.records.iter().map(|chunk| &chunk[..]));
        [Bytes::copy_from_slice(&header)].into_iter().chain(self.records.iter().cloned()).collect()
    }

    /// Its records, decompressed if need be. A batch that was written here always has them.
    pub(crate) fn decode(&self, pool: &Pool) -> Option<Run> {
        let batch = self.with_header(&self.header(Sequence::NONE)).into_bytes();
        let mut decoder = Decoder::new(pool.clone(), i32::MAX as usize, false);
        BatchReader::new(batch, 0, None).next_run(&mut decoder).ok()?
    }

    /// Lends its records to `read`, as they can be written to another batch.
    pub(crate) fn with_contents<T>(
        &self,
        pool: &Pool,
        read: impl FnOnce(&[Content<'_>]) -> Option<T>,
    ) -> Option<T> {
        let run = self.decode(pool)?;
        let headers: Vec<Vec<_>> =
            run.entries().iter().map(|it| run.headers(it).collect()).collect();
        let records: Vec<_> = (run.entries().iter().zip(&headers))
            .map(|(it, headers)| Content::new(run.key(it), run.value(it), headers, it.timestamp))
            .collect();
        read(&records)
    }

    /// Two uncompressed batches with half of the records each, or `None` for a single record.
    pub(crate) fn halves(&self, pool: &Pool) -> Option<[Self; 2]> {
        self.with_contents(pool, |records| {
            let (first, second) = records.split_at(records.len() / 2);
            Some([Self::of(first, pool)?, Self::of(second, pool)?])
        })
    }
}
