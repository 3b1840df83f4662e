//! The types that fields of messages have.

use bytes::Bytes;
use smallvec::SmallVec;

#[cfg(test)]
use super::schema::Shape;
use super::{Malformed, Reader, Writer};
use crate::error::ErrorCode;
use crate::types::TopicId;

/// A value with a layout on the wire.
pub(crate) trait Field: Sized {
    fn write(&self, writer: &mut Writer);
    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed>;
    #[cfg(test)]
    fn shape() -> Shape;
}

/// A field that can also be null, which an `Option` of it expresses. The defaults suit structs.
pub(crate) trait Nullable: Field {
    fn write_nullable(value: Option<&Self>, writer: &mut Writer) {
        i8::write(if value.is_some() { &1 } else { &-1 }, writer);
        value.inspect(|value| value.write(writer));
    }

    fn read_nullable(reader: &mut Reader<'_>) -> Result<Option<Self>, Malformed> {
        (i8::read(reader)? >= 0).then(|| Self::read(reader)).transpose()
    }
}

impl<T: Nullable> Field for Option<T> {
    fn write(&self, writer: &mut Writer) {
        T::write_nullable(self.as_ref(), writer);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        T::read_nullable(reader)
    }

    #[cfg(test)]
    fn shape() -> Shape {
        Shape::Nullable(T::shape().into())
    }
}

/// Implements [`Field`] for types that are a big-endian number on the wire.
macro_rules! fixed_width {
    ($($type:ty as $int:ty, $name:literal, $to_int:expr, $from_int:expr;)*) => {$(
        impl Field for $type {
            fn write(&self, writer: &mut Writer) {
                writer.slice(&<$int>::to_be_bytes($to_int(*self)));
            }

            fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
                reader.array().map(<$int>::from_be_bytes).map($from_int)
            }

            #[cfg(test)]
            fn shape() -> Shape {
                Shape::Primitive($name)
            }
        }
    )*};
}

fixed_width! {
    i8 as i8, "int8", i8::from, i8::from;
    i16 as i16, "int16", i16::from, i16::from;
    u16 as u16, "uint16", u16::from, u16::from;
    i32 as i32, "int32", i32::from, i32::from;
    i64 as i64, "int64", i64::from, i64::from;
    f64 as u64, "float64", f64::to_bits, f64::from_bits;
    bool as u8, "bool", u8::from, |byte| byte != 0;
    ErrorCode as i16, "int16", i16::from, ErrorCode::from;
    u128 as u128, "uuid", |id| id, |id| id;
    TopicId as u128, "uuid", |id: TopicId| id.0, TopicId;
}

/// Implements [`Field`] for types whose length field also encodes null.
macro_rules! length_prefixed {
    ($($type:ty $(where $item:ident)?, $shape:expr;)*) => {$(
        impl$(<$item: Field>)? Field for $type {
            fn write(&self, writer: &mut Writer) {
                Self::write_nullable(Some(self), writer);
            }

            fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
                Self::read_nullable(reader)?.ok_or(Malformed::UnexpectedNull)
            }

            #[cfg(test)]
            fn shape() -> Shape {
                $shape
            }
        }
    )*};
}

length_prefixed! {
    String, Shape::Primitive("string");
    Bytes, Shape::Primitive("bytes");
    Segments, Shape::Primitive("records");
    Vec<T> where T, Shape::Array(T::shape().into());
}

impl Nullable for String {
    fn write_nullable(value: Option<&Self>, writer: &mut Writer) {
        writer.string_len(value.map(String::len));
        value.inspect(|text| writer.slice(text.as_bytes()));
    }

    /// Lossy, because other clients put arbitrary bytes in fields such as commit metadata.
    fn read_nullable(reader: &mut Reader<'_>) -> Result<Option<Self>, Malformed> {
        let Some(len) = reader.string_len()? else { return Ok(None) };
        let bytes = reader.slice(len)?;
        let growth = if bytes.is_ascii() { 1 } else { char::REPLACEMENT_CHARACTER.len_utf8() };
        reader.spend(len.saturating_mul(growth))?;
        Ok(Some(String::from_utf8_lossy(bytes).into_owned()))
    }
}

impl Nullable for Bytes {
    fn write_nullable(value: Option<&Self>, writer: &mut Writer) {
        writer.len(value.map(Bytes::len));
        value.inspect(|bytes| writer.shared(bytes));
    }

    fn read_nullable(reader: &mut Reader<'_>) -> Result<Option<Self>, Malformed> {
        reader.len()?.map(|len| reader.shared(len)).transpose()
    }
}

impl Nullable for Segments {
    fn write_nullable(value: Option<&Self>, writer: &mut Writer) {
        writer.len(value.map(Segments::len));
        value.into_iter().flat_map(Segments::iter).for_each(|segment| writer.shared(segment));
    }

    fn read_nullable(reader: &mut Reader<'_>) -> Result<Option<Self>, Malformed> {
        Ok(Bytes::read_nullable(reader)?.map(Segments::from))
    }
}

impl<T: Field> Nullable for Vec<T> {
    fn write_nullable(value: Option<&Self>, writer: &mut Writer) {
        writer.len(value.map(Vec::len));
        for item in value.map_or(&[][..], Vec::as_slice) {
            item.write(writer);
        }
    }

    fn read_nullable(reader: &mut Reader<'_>) -> Result<Option<Self>, Malformed> {
        let Some(len) = reader.len()? else { return Ok(None) };
        reader.spend(len.saturating_mul(size_of::<T>()))?;
        // An item is larger in memory than on the wire, so the count alone earns little room.
        let mut items = Vec::with_capacity(len.min(256));
        for read in 0..len {
            if read == items.capacity() {
                items.reserve_exact(read.min(len - read));
            }
            items.push(T::read(reader)?);
        }
        Ok(Some(items))
    }
}

/// Bytes in several pieces, none of them empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Segments(SmallVec<[Bytes; 1]>);

impl Segments {
    pub(crate) fn push(&mut self, segment: Bytes) {
        if !segment.is_empty() {
            self.0.push(segment);
        }
    }

    /// The number of bytes.
    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(Bytes::len).sum()
    }

    pub(crate) fn iter(&self) -> std::slice::Iter<'_, Bytes> {
        self.0.iter()
    }

    /// All bytes in one piece. Free for what was read from a frame, and a copy otherwise.
    pub(crate) fn into_bytes(mut self) -> Bytes {
        match self.0.len() {
            0 | 1 => self.0.pop().unwrap_or_default(),
            _ => self.0.concat().into(),
        }
    }
}

impl From<Bytes> for Segments {
    fn from(bytes: Bytes) -> Self {
        Self::from_iter([bytes])
    }
}

impl FromIterator<Bytes> for Segments {
    fn from_iter<I: IntoIterator<Item = Bytes>>(segments: I) -> Self {
        Self(segments.into_iter().filter(|segment| !segment.is_empty()).collect())
    }
}

impl IntoIterator for Segments {
    type Item = Bytes;
    type IntoIter = smallvec::IntoIter<[Bytes; 1]>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
