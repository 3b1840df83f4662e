//! Records that have been checked and indexed, so that reading them cannot fail.

use std::ops::Range;

use bytes::Bytes;

use super::varint;
use crate::types::Header;

/// Where nullable bytes lie in a run's data. For null, `start` is where they would have begun.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    start: u32,
    len: i32,
}

impl Span {
    /// The span of `bytes`, which end at `end`.
    #[inline]
    pub(super) fn ending_at(end: usize, bytes: Option<&[u8]>) -> Self {
        match bytes {
            Some(bytes) => Self { start: (end - bytes.len()) as u32, len: bytes.len() as i32 },
            None => Self { start: end as u32, len: -1 },
        }
    }

    #[inline]
    fn of(self, data: &[u8]) -> Option<&[u8]> {
        let start = self.start as usize;
        usize::try_from(self.len).ok().map(|len| &data[start..start + len])
    }

    fn end(self) -> usize {
        self.start as usize + self.len.max(0) as usize
    }
}

/// One record of a run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub(crate) offset: i64,
    pub(crate) timestamp: i64,
    pub(super) key: Span,
    pub(super) value: Span,
}

/// What all batches of a run have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Traits {
    pub(super) leader_epoch: i32,
    pub(super) log_append_time: bool,
    pub(super) compressed: bool,
    /// Old formats have no headers.
    pub(super) has_headers: bool,
}

/// The records of consecutive batches, in one buffer. A run that passed only markers, aborted
/// records or emptied batches has no entries.
#[derive(Debug)]
pub(crate) struct Run {
    pub(super) data: Bytes,
    pub(super) entries: Vec<Entry>,
    pub(super) traits: Traits,
    pub(super) next_offset: i64,
}

impl Run {
    #[inline]
    pub(crate) fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The offset after the run's last batch, which can be well past its last record.
    pub(crate) fn next_offset(&self) -> i64 {
        self.next_offset
    }

    pub(crate) fn leader_epoch(&self) -> i32 {
        self.traits.leader_epoch
    }

    pub(crate) fn is_compressed(&self) -> bool {
        self.traits.compressed
    }

    pub(crate) fn is_log_append_time(&self) -> bool {
        self.traits.log_append_time
    }

    #[inline]
    pub(crate) fn key(&self, entry: &Entry) -> Option<&[u8]> {
        entry.key.of(&self.data)
    }

    #[inline]
    pub(crate) fn value(&self, entry: &Entry) -> Option<&[u8]> {
        entry.value.of(&self.data)
    }

    pub(crate) fn headers(&self, entry: &Entry) -> Headers<'_> {
        let mut rest = if self.traits.has_headers { &self.data[entry.value.end()..] } else { &[] };
        let remaining = varint::take(&mut rest).unwrap_or(0) as usize;
        Headers { rest, remaining }
    }

    /// A key or a value of this run as `Bytes`, without a copy.
    pub(crate) fn share(&self, part: &[u8]) -> Bytes {
        self.data.slice_ref(part)
    }

    /// The memory that it takes.
    pub(crate) fn size(&self) -> usize {
        self.data.len() + size_of_val(self.entries())
    }

    /// The memory that a [`copy`](Self::copy) of `entries` takes.
    pub(crate) fn size_of(&self, entries: &[Entry]) -> usize {
        self.extent(entries).len() + size_of_val(entries)
    }

    /// Consecutive `entries` of this run, in a buffer from `copy` that holds nothing else.
    pub(crate) fn copy(&self, entries: &[Entry], copy: impl FnOnce(&[u8]) -> Bytes) -> Self {
        let extent = self.extent(entries);
        let shift = |span: Span| Span { start: span.start - extent.start as u32, ..span };
        let moved = |it: &Entry| Entry { key: shift(it.key), value: shift(it.value), ..*it };
        Self {
            entries: entries.iter().map(moved).collect(),
            data: copy(&self.data[extent]),
            ..*self
        }
    }

    /// From the first key to the end of the last header.
    fn extent(&self, entries: &[Entry]) -> Range<usize> {
        let Some((first, last)) = entries.first().zip(entries.last()) else { return 0..0 };
        let mut headers = self.headers(last);
        headers.by_ref().for_each(drop);
        let end = match self.traits.has_headers {
            true => self.data.len() - headers.rest.len(),
            false => last.value.end(),
        };
        first.key.start as usize..end
    }
}

/// The headers of a received record, in order. They are parsed as you go.
#[derive(Clone)]
pub struct Headers<'a> {
    rest: &'a [u8],
    remaining: usize,
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    fn next(&mut self) -> Option<Header<'a>> {
        self.remaining = self.remaining.checked_sub(1)?;
        take_header(&mut self.rest)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for Headers<'_> {}

impl std::fmt::Debug for Headers<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}

#[inline]
pub(super) fn take_header<'a>(input: &mut &'a [u8]) -> Option<Header<'a>> {
    Some(Header { key: varint::take_bytes(input)??, value: varint::take_bytes(input)? })
}
