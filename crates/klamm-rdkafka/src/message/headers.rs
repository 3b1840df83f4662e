//! A message's headers.

use std::sync::Arc;

use super::{FromBytes, ToBytes};

/// One header. Several can have the same key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Header<'a, V> {
    /// Its name.
    pub key: &'a str,
    /// Its value, unless that is null.
    pub value: Option<V>,
}

/// Headers in their order.
pub trait Headers {
    /// How many there are.
    fn count(&self) -> usize;

    /// The header at this place, if there is one.
    fn try_get(&self, idx: usize) -> Option<Header<'_, &[u8]>>;

    /// The header at this place.
    ///
    /// # Panics
    ///
    /// If there is none.
    fn get(&self, idx: usize) -> Header<'_, &[u8]> {
        self.try_get(idx)
            .unwrap_or_else(|| panic!("there is no header {idx} among {}", self.count()))
    }

    /// Like [`get`](Self::get), with the value seen as `V`.
    fn get_as<V: FromBytes + ?Sized>(&self, idx: usize) -> Result<Header<'_, &V>, V::Error> {
        let Header { key, value } = self.get(idx);
        Ok(Header { key, value: value.map(V::from_bytes).transpose()? })
    }

    /// Like [`try_get`](Self::try_get), with the value seen as `V`.
    fn try_get_as<V: FromBytes + ?Sized>(
        &self,
        idx: usize,
    ) -> Option<Result<Header<'_, &V>, V::Error>> {
        self.try_get(idx).map(|_| self.get_as(idx))
    }

    /// All of them.
    fn iter(&self) -> HeadersIter<'_, Self>
    where
        Self: Sized,
    {
        HeadersIter { headers: self, next: 0 }
    }
}

/// What [`Headers::iter`] returns.
pub struct HeadersIter<'a, H> {
    headers: &'a H,
    next: usize,
}

impl<'a, H: Headers> Iterator for HeadersIter<'a, H> {
    type Item = Header<'a, &'a [u8]>;

    fn next(&mut self) -> Option<Self::Item> {
        self.headers.try_get(self.next).inspect(|_| self.next += 1)
    }
}

/// The headers of a [`BorrowedMessage`](super::BorrowedMessage).
#[derive(Clone, Debug)]
pub struct BorrowedHeaders(Arc<Vec<(String, Option<Vec<u8>>)>>);

impl BorrowedHeaders {
    /// A key that is not UTF-8 gets replacement characters.
    pub(crate) fn copy_of<'a>(headers: impl Iterator<Item = klamm::Header<'a>>) -> Option<Self> {
        let copy = |it: klamm::Header<'_>| {
            (String::from_utf8_lossy(it.key()).into(), it.value().map(Vec::from))
        };
        let all = Vec::from_iter(headers.map(copy));
        (!all.is_empty()).then(|| Self(all.into()))
    }

    pub(crate) fn for_klamm(&self) -> impl Iterator<Item = klamm::Header<'_>> {
        self.0.iter().map(|(key, value)| match value {
            Some(value) => klamm::Header::new(key, value),
            None => klamm::Header::null(key),
        })
    }

    /// The same headers, free of their message.
    pub fn detach(&self) -> OwnedHeaders {
        OwnedHeaders(self.clone())
    }
}

impl Headers for BorrowedHeaders {
    fn count(&self) -> usize {
        self.0.len()
    }

    fn try_get(&self, idx: usize) -> Option<Header<'_, &[u8]>> {
        self.0.get(idx).map(|(key, value)| Header { key, value: value.as_deref() })
    }
}

/// Headers to send, or those of an [`OwnedMessage`](super::OwnedMessage).
#[derive(Clone, Debug)]
pub struct OwnedHeaders(BorrowedHeaders);

impl OwnedHeaders {
    /// None yet.
    pub fn new() -> Self {
        Self::new_with_capacity(0)
    }

    /// None yet, with room for this many.
    pub fn new_with_capacity(initial_capacity: usize) -> Self {
        Self(BorrowedHeaders(Vec::with_capacity(initial_capacity).into()))
    }

    /// Adds a copy of `header` at the end.
    pub fn insert<V: ToBytes + ?Sized>(mut self, header: Header<'_, &V>) -> Self {
        Arc::make_mut(&mut self.0.0)
            .push((header.key.into(), header.value.map(|it| it.to_bytes().into())));
        self
    }

    /// The same headers, borrowed.
    pub fn as_borrowed(&self) -> &BorrowedHeaders {
        &self.0
    }
}

impl Default for OwnedHeaders {
    fn default() -> Self {
        Self::new()
    }
}

impl Headers for OwnedHeaders {
    fn count(&self) -> usize {
        self.0.count()
    }

    fn try_get(&self, idx: usize) -> Option<Header<'_, &[u8]>> {
        self.0.try_get(idx)
    }
}
