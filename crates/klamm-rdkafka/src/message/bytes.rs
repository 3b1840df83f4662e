//! Seeing keys and payloads as other types, without a copy.

/// A type that bytes can be seen as.
pub trait FromBytes {
    /// Why they cannot.
    type Error;

    /// Sees them as this type.
    fn from_bytes(bytes: &[u8]) -> Result<&Self, Self::Error>;
}

impl FromBytes for [u8] {
    type Error = ();

    fn from_bytes(bytes: &[u8]) -> Result<&Self, ()> {
        Ok(bytes)
    }
}

impl FromBytes for str {
    type Error = std::str::Utf8Error;

    fn from_bytes(bytes: &[u8]) -> Result<&Self, Self::Error> {
        std::str::from_utf8(bytes)
    }
}

/// A type that can be seen as bytes.
pub trait ToBytes {
    /// Its bytes.
    fn to_bytes(&self) -> &[u8];
}

macro_rules! as_they_are {
    ($($type:ty),*) => {$(
        impl ToBytes for $type {
            #[inline]
            fn to_bytes(&self) -> &[u8] {
                self.as_ref()
            }
        }
    )*};
}

as_they_are!([u8], str, Vec<u8>, String);

impl<const N: usize> ToBytes for [u8; N] {
    fn to_bytes(&self) -> &[u8] {
        self
    }
}

impl<T: ToBytes> ToBytes for &T {
    fn to_bytes(&self) -> &[u8] {
        T::to_bytes(self)
    }
}

impl ToBytes for () {
    fn to_bytes(&self) -> &[u8] {
        &[]
    }
}
