//! Turns the bytes fetched for a partition into runs of checked records.

use bytes::{Buf, Bytes};

use super::compression::Output;
use super::header::{Attributes, CHECKED_FROM, MAGIC_AT, PREFIX_SIZE};
use super::run::{Span, Traits, take_header};
use super::{AbortFilter, BatchHeader, Corruption, Decompressor, Entry, Run, legacy, varint};
use crate::types::Compression;
use crate::util::{Buffer, KIB, Pool};

/// A run takes no further batch beyond this size, so that it is still in the CPU's cache when the
/// application reads it.
const RUN_SIZE: usize = 192 * KIB;

/// The least that a record takes: one byte for each of its fields.
const SMALLEST_RECORD: usize = 7;

/// The first batch of `bytes`, or `None` if the broker cut it short.
pub(super) fn first_batch(bytes: &[u8]) -> Result<Option<&[u8]>, Corruption> {
    let Some(mut length) = bytes.get(8..PREFIX_SIZE) else { return Ok(None) };
    match usize::try_from(length.get_i32()) {
        Ok(length) if length >= legacy::SMALLEST_LENGTH => Ok(bytes.get(..PREFIX_SIZE + length)),
        _ => Err(Corruption::Length),
    }
}

/// The size of the first batch of `bytes`, if that is whole.
pub(crate) fn first_batch_size(bytes: &[u8]) -> Option<usize> {
    first_batch(bytes).ok()?.map(<[u8]>::len)
}

/// The offset after a batch, and the epoch of the leader that wrote it.
fn end_of(mut batch: &[u8]) -> Result<(i64, i32), Corruption> {
    match batch[MAGIC_AT] as i8 {
        0 | 1 => Ok((batch.get_i64().saturating_add(1), -1)),
        2 => BatchHeader::parse(batch)
            .map(|it| (it.last_offset().saturating_add(1), it.leader_epoch)),
        magic => Err(Corruption::Magic(magic)),
    }
}

/// What the headers of fetched batches say.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Scan {
    /// The offset after the last whole batch and that batch's leader epoch, if there is one.
    pub(crate) end: Option<(i64, i32)>,
    /// The bytes after that are not a batch. A reader will say why when it gets there.
    pub(crate) is_broken: bool,
}

/// Finds where the next fetch starts, without looking at a record.
pub(crate) fn scan(mut bytes: &[u8]) -> Scan {
    let mut end = None;
    loop {
        match first_batch(bytes)
            .and_then(|batch| batch.map(|it| Ok((it.len(), end_of(it)?))).transpose())
        {
            Ok(Some((size, batch_end))) => (bytes, end) = (&bytes[size..], Some(batch_end)),
            last => return Scan { end, is_broken: last.is_err() },
        }
    }
}

/// The state and the limits that decoding keeps from batch to batch.
pub(crate) struct Decoder {
    decompressor: Decompressor,
    pool: Pool,
    max_decompressed: usize,
    pub(super) check_crcs: bool,
}

impl Decoder {
    pub(crate) fn new(pool: Pool, max_decompressed: usize, check_crcs: bool) -> Self {
        Self { decompressor: Decompressor::default(), pool, max_decompressed, check_crcs }
    }

    /// Appends the decompressed `input` to `buffer`, and returns that part of it.
    pub(super) fn decompress<'a>(
        &mut self,
        codec: Compression,
        input: &[u8],
        buffer: &'a mut Buffer,
    ) -> Result<Region<'a>, Corruption> {
        let start = buffer.len();
        let mut output = Output::new(buffer, &self.pool, self.max_decompressed);
        self.decompressor.decompress(codec, input, &mut output)?;
        Ok(Region { rest: &buffer[start..], end: buffer.len() })
    }
}

/// Records that are yet to be indexed, and where they end in the run's data.
pub(super) struct Region<'a> {
    pub(super) rest: &'a [u8],
    pub(super) end: usize,
}

/// A batch that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BadBatch {
    pub(crate) cause: Corruption,
    /// The first offset that was not read.
    pub(crate) offset: i64,
    /// Where reading can go on without this batch.
    pub(crate) resume_at: i64,
}

/// A run that is being put together.
#[derive(Default)]
pub(super) struct Draft {
    pub(super) entries: Vec<Entry>,
    pub(super) decompressed: Buffer,
    /// How many of the reader's bytes the batches so far took.
    pub(super) consumed: usize,
    /// Records before this offset are not wanted.
    pub(super) next_offset: i64,
    traits: Option<Traits>,
}

impl Draft {
    /// Whether a batch with these traits can be part of this run. The first one always can.
    pub(super) fn admits(&mut self, traits: Traits) -> bool {
        *self.traits.get_or_insert(traits) == traits
    }
}

/// A cursor over the batches fetched for one partition.
#[derive(Clone)]
pub(crate) struct BatchReader {
    rest: Bytes,
    next_offset: i64,
    /// `None` under `read_uncommitted`.
    aborted: Option<AbortFilter>,
}

impl BatchReader {
    /// Reads the records of `bytes` from `offset` on. The first batch may begin earlier.
    pub(crate) fn new(bytes: Bytes, offset: i64, aborted: Option<AbortFilter>) -> Self {
        Self { rest: bytes, next_offset: offset, aborted }
    }

    /// The bytes that are yet to be read.
    pub(crate) fn remaining(&self) -> usize {
        self.rest.len()
    }

    pub(crate) fn is_finished(&self) -> bool {
        first_batch(&self.rest) == Ok(None)
    }

    /// The next run, or `None` at the end. Good batches come before the error for a bad one.
    pub(crate) fn next_run(&mut self, decoder: &mut Decoder) -> Result<Option<Run>, BadBatch> {
        self.next_run_within(usize::MAX, decoder)
    }

    /// The same, of the batches that begin in the next `size` bytes.
    pub(crate) fn next_run_within(
        &mut self,
        size: usize,
        decoder: &mut Decoder,
    ) -> Result<Option<Run>, BadBatch> {
        #[cfg(feature = "_bench")]
        let _timing = crate::util::tally::DECODING.time();
        let mut draft = Draft { next_offset: self.next_offset, ..Draft::default() };
        while draft.consumed < size.min(RUN_SIZE) && draft.decompressed.len() < RUN_SIZE {
            let good_entries = draft.entries.len();
            match self.add_batch(&mut draft, decoder) {
                Ok(true) => {}
                Ok(false) => break,
                Err(cause) if draft.consumed == 0 => return Err(self.bad_batch(cause)),
                Err(_) => {
                    draft.entries.truncate(good_entries);
                    break;
                }
            }
        }
        let Some(traits) = draft.traits else { return Ok(None) };
        let batches = self.rest.split_to(draft.consumed);
        self.next_offset = draft.next_offset;
        let data = if traits.compressed { draft.decompressed.freeze() } else { batches };
        Ok(Some(Run { data, entries: draft.entries, traits, next_offset: self.next_offset }))
    }

    /// Goes on as if it had read the batches that begin in the next `size` bytes and the markers after
    /// them, as far as their codec is one of the slow ones. It checks nothing.
    pub(crate) fn pass_over_slow_batches(&mut self, size: usize) {
        let mut passed = 0;
        while let Ok(Some(batch)) = first_batch(&self.rest[passed..])
            && batch[MAGIC_AT] == 2
            && let Ok(header) = BatchHeader::parse(batch)
        {
            if !header.attributes.has(Attributes::CONTROL) {
                let codec = header.attributes.compression();
                if passed >= size || !matches!(codec, Ok(Compression::Gzip | Compression::Zstd)) {
                    break;
                }
            } else if let Some(filter) = &mut self.aborted
                && is_abort_marker(&batch[BatchHeader::SIZE..])
            {
                filter.pass_abort_marker(&header);
            }
            self.next_offset = self.next_offset.max(header.last_offset().saturating_add(1));
            passed += batch.len();
        }
        self.rest.advance(passed);
    }

    /// Copies the bytes that are yet to be read, and lets go of the buffer that they came in.
    pub(crate) fn detach(&mut self, pool: &Pool) {
        self.rest = pool.copy(&self.rest);
    }

    /// Steps over the batch that could not be read, or over all the rest if its length is bad.
    pub(crate) fn skip_batch(&mut self) {
        let size = first_batch(&self.rest).ok().flatten().map_or(self.rest.len(), <[u8]>::len);
        self.rest.advance(size);
    }

    /// Returns whether there was another batch that suits the run.
    fn add_batch(&mut self, draft: &mut Draft, decoder: &mut Decoder) -> Result<bool, Corruption> {
        let Some(batch) = first_batch(&self.rest[draft.consumed..])? else { return Ok(false) };
        let (end, _) = end_of(batch)?;
        let added = match batch[MAGIC_AT] {
            2 => add_current_format(batch, draft, decoder, self.aborted.as_mut())?,
            _ => legacy::add(batch, draft, decoder)?,
        };
        if added {
            draft.consumed += batch.len();
            draft.next_offset = draft.next_offset.max(end);
        }
        Ok(added)
    }

    fn bad_batch(&self, cause: Corruption) -> BadBatch {
        let batch = first_batch(&self.rest).ok().flatten();
        let claimed_end = batch.and_then(|batch| end_of(batch).ok()).map(|(end, _)| end);
        // The header may be what is damaged, so trust it no further than the next batch.
        let next_batch = batch.and_then(|batch| (&self.rest[batch.len()..]).try_get_i64().ok());
        let end = [claimed_end, next_batch].into_iter().flatten().min().unwrap_or(0);
        BadBatch {
            cause,
            offset: self.next_offset,
            resume_at: end.max(self.next_offset.saturating_add(1)),
        }
    }
}

fn add_current_format(
    batch: &[u8],
    draft: &mut Draft,
    decoder: &mut Decoder,
    aborted: Option<&mut AbortFilter>,
) -> Result<bool, Corruption> {
    let header = BatchHeader::parse(batch)?;
    let codec = header.attributes.compression();
    let traits = Traits {
        leader_epoch: header.leader_epoch,
        log_append_time: header.attributes.has(Attributes::LOG_APPEND_TIME),
        compressed: codec != Ok(Compression::None),
        has_headers: true,
    };
    let is_marker = header.attributes.has(Attributes::CONTROL);
    // Markers are never compressed, and must not cut a compressed run short after every batch.
    let compressed = draft.traits.filter(|_| is_marker).unwrap_or(traits).compressed;
    if !draft.admits(Traits { compressed, ..traits }) {
        return Ok(false);
    }
    if decoder.check_crcs && crc_fast::crc32_iscsi(&batch[CHECKED_FROM..]) != header.crc {
        return Err(Corruption::Checksum);
    }
    let records = &batch[BatchHeader::SIZE..];
    match aborted {
        Some(filter) if is_marker && is_abort_marker(records) => filter.pass_abort_marker(&header),
        _ if is_marker || header.count == 0 => {}
        Some(filter) if header.sequence.producer_id >= 0 => {
            if !filter.is_aborted(&header) {
                add_records(&header, codec?, batch, draft, decoder)?;
            }
        }
        _ => add_records(&header, codec?, batch, draft, decoder)?,
    }
    Ok(true)
}

/// A marker's key is a version and then a type, of which zero means abort.
fn is_abort_marker(mut record: &[u8]) -> bool {
    let length_attributes_and_deltas = (0..4).all(|_| varint::take(&mut record).is_some());
    length_attributes_and_deltas
        && matches!(varint::take_bytes(&mut record), Some(Some([_, _, 0, 0, ..])))
}

fn add_records(
    header: &BatchHeader,
    codec: Compression,
    batch: &[u8],
    draft: &mut Draft,
    decoder: &mut Decoder,
) -> Result<(), Corruption> {
    let records = &batch[BatchHeader::SIZE..];
    let region = match codec {
        Compression::None => Region { rest: records, end: draft.consumed + batch.len() },
        // Millions of empty records compress to almost nothing, and their index would not.
        _ if i64::from(header.count) > (decoder.max_decompressed / size_of::<Entry>()) as i64 => {
            return Err(Corruption::TooMany(header.count, decoder.max_decompressed));
        }
        _ => decoder.decompress(codec, records, &mut draft.decompressed)?,
    };
    index(header, region, draft.next_offset, &mut draft.entries).ok_or(Corruption::Records)
}

/// Checks every length in a batch, and notes where its records from `wanted` on are.
fn index(
    header: &BatchHeader,
    region: Region<'_>,
    wanted: i64,
    entries: &mut Vec<Entry>,
) -> Option<()> {
    let Region { mut rest, end } = region;
    let count = usize::try_from(header.count)
        .ok()
        .filter(|count| *count <= rest.len() / SMALLEST_RECORD)?;
    let append_time =
        header.attributes.has(Attributes::LOG_APPEND_TIME).then_some(header.max_timestamp);
    entries.reserve(count);
    let mut previous_delta = -1;
    for _ in 0..count {
        let mut record = varint::take_bytes(&mut rest)??.get(1..)?;
        let record_end = end - rest.len();
        let timestamp = header.base_timestamp.wrapping_add(varint::take(&mut record)?);
        let delta = varint::take(&mut record)?;
        let key = varint::take_bytes(&mut record)?;
        let key = Span::ending_at(record_end - record.len(), key);
        let value = varint::take_bytes(&mut record)?;
        let value = Span::ending_at(record_end - record.len(), value);
        for _ in 0..usize::try_from(varint::take(&mut record)?).ok()? {
            take_header(&mut record)?;
        }
        if !record.is_empty() || delta <= previous_delta {
            return None;
        }
        previous_delta = delta;
        let offset = header.base_offset.saturating_add(delta);
        if offset >= wanted {
            entries.push(Entry { offset, timestamp: append_time.unwrap_or(timestamp), key, value });
        }
    }
    (rest.is_empty() && previous_delta <= header.last_offset_delta.into()).then_some(())
}
