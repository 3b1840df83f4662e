use bytes::Bytes;

use super::Format;

/// Why bytes are not the message that was expected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Malformed {
    #[error("it ends in the middle of a field")]
    Truncated,
    #[error("a length or a count is larger than the bytes that remain")]
    ImpossibleLength,
    #[error("a variable-length integer is too long")]
    LongVarint,
    #[error("a field that must have a value is null")]
    UnexpectedNull,
    #[error("its lists and strings take more than max.decoded.response.bytes")]
    TooMuchMemory,
}

/// Reads primitives with every bound checked. Byte fields share the frame instead of copying it.
pub(crate) struct Reader<'a> {
    frame: &'a Bytes,
    rest: &'a [u8],
    pub(crate) format: Format,
    /// How many more bytes what is read may take. An item of one byte can become one of dozens.
    memory: usize,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(frame: &'a Bytes, format: Format) -> Self {
        Self { frame, rest: frame, format, memory: usize::MAX }
    }

    pub(crate) fn with_memory(self, memory: usize) -> Self {
        Self { memory, ..self }
    }

    /// Call this before allocating.
    pub(super) fn spend(&mut self, bytes: usize) -> Result<(), Malformed> {
        self.memory = self.memory.checked_sub(bytes).ok_or(Malformed::TooMuchMemory)?;
        Ok(())
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (array, rest) = self.rest.split_first_chunk().ok_or(Malformed::Truncated)?;
        self.rest = rest;
        Ok(*array)
    }

    pub(super) fn slice(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.rest.split_off(..len).ok_or(Malformed::ImpossibleLength)
    }

    pub(super) fn shared(&mut self, len: usize) -> Result<Bytes, Malformed> {
        Ok(self.frame.slice_ref(self.slice(len)?))
    }

    fn varint(&mut self) -> Result<u32, Malformed> {
        let mut value = 0;
        for shift in (0..32).step_by(7) {
            let [byte] = self.array()?;
            value |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Malformed::LongVarint)
    }

    /// The length of a string, or `None` for null.
    pub(super) fn string_len(&mut self) -> Result<Option<usize>, Malformed> {
        if self.format.flexible {
            return self.len();
        }
        Ok(i16::from_be_bytes(self.array()?).try_into().ok())
    }

    /// The length of an array or of bytes, or `None` for null. No element is smaller than a byte,
    /// so a length beyond the end of the frame is refused before anything is allocated for it.
    pub(super) fn len(&mut self) -> Result<Option<usize>, Malformed> {
        let len = if self.format.flexible {
            (self.varint()? as usize).checked_sub(1)
        } else {
            i32::from_be_bytes(self.array()?).try_into().ok()
        };
        match len {
            Some(len) if len > self.rest.len() => Err(Malformed::ImpossibleLength),
            len => Ok(len),
        }
    }

    /// Offers each tagged field to `read`, in a reader of its own. Unknown tags cost nothing.
    pub(crate) fn tagged_fields(
        &mut self,
        read: &mut dyn FnMut(u32, &mut Reader<'a>) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        if !self.format.flexible {
            return Ok(());
        }
        for _ in 0..self.varint()? {
            let (tag, len) = (self.varint()?, self.varint()?);
            let rest = self.slice(len as usize)?;
            let mut field = Reader { rest, ..*self };
            read(tag, &mut field)?;
            self.memory = field.memory;
        }
        Ok(())
    }
}
