//! Copies of records that were sent, for their delivery callbacks.

use std::sync::Arc;

use super::BorrowedHeaders;

/// The keys and payloads of some records of one topic, end to end.
pub(crate) struct Page {
    pub(crate) topic: String,
    pub(crate) bytes: Vec<u8>,
}

/// What a record has besides its bytes. Its parts are within `message.max.bytes`.
#[derive(Clone, Default)]
pub(crate) struct Lengths {
    key: Option<u32>,
    payload: Option<u32>,
    headers: Option<BorrowedHeaders>,
}

impl Lengths {
    #[inline]
    pub(crate) fn of(
        key: Option<&[u8]>,
        payload: Option<&[u8]>,
        headers: Option<BorrowedHeaders>,
    ) -> Self {
        Self {
            key: key.map(|it| it.len() as u32),
            payload: payload.map(|it| it.len() as u32),
            headers,
        }
    }

    #[inline]
    pub(crate) fn total(&self) -> usize {
        self.key.unwrap_or(0) as usize + self.payload.unwrap_or(0) as usize
    }
}

#[derive(Clone)]
pub(crate) struct Sent {
    page: Arc<Page>,
    start: usize,
    lengths: Lengths,
}

impl Sent {
    pub(crate) fn new(
        topic: &str,
        key: Option<&[u8]>,
        payload: Option<&[u8]>,
        headers: Option<BorrowedHeaders>,
    ) -> Self {
        let bytes = [key, payload].map(Option::unwrap_or_default).concat();
        Self::within(
            Page { topic: topic.into(), bytes }.into(),
            0,
            Lengths::of(key, payload, headers),
        )
    }

    #[inline]
    pub(crate) fn within(page: Arc<Page>, start: usize, lengths: Lengths) -> Self {
        Self { page, start, lengths }
    }

    pub(crate) fn topic(&self) -> &str {
        &self.page.topic
    }

    pub(crate) fn key(&self) -> Option<&[u8]> {
        Some(&self.page.bytes[self.start..][..self.lengths.key? as usize])
    }

    pub(crate) fn payload(&self) -> Option<&[u8]> {
        let start = self.start + self.lengths.key.unwrap_or(0) as usize;
        Some(&self.page.bytes[start..][..self.lengths.payload? as usize])
    }

    pub(crate) fn headers(&self) -> Option<&BorrowedHeaders> {
        self.lengths.headers.as_ref()
    }
}
