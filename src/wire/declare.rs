//! The macros that messages are declared with.

/// Declares structs that can be read and written at every version.
///
/// A field is `name: Type [versions, tag N] = default`, and everything after the type is optional.
/// Names, order and defaults are those of Apache's JSON schemas. A field outside its versions is
/// not written, and reads as its default. Tagged fields of no use to a client may be left out.
macro_rules! structs {
    ($(
        $(#[$meta:meta])*
        struct $name:ident {
            $($field:ident: $type:ty $([$versions:expr $(, tag $tag:literal)?])? $(= $default:expr)?,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        pub(crate) struct $name {
            $(pub(crate) $field: $type,)*
        }

        impl Default for $name {
            #[inline]
            fn default() -> Self {
                Self { $($field: structs!(@default $type $(, $default)?),)* }
            }
        }

        impl $crate::wire::field::Nullable for $name {}

        // `inline` compiles a method only where it is used. A client never reads a request or writes
        // a response, and most programs use few of the admin messages.
        impl $crate::wire::Field for $name {
            #[inline]
            fn write(&self, writer: &mut $crate::wire::Writer) {
                let version = writer.format.version;
                #[allow(unused_mut)]
                let mut tagged = Vec::new();
                $(if structs!(@within version $(, $versions)?) {
                    structs!(@if_tag $($($tag)?)? {
                        if self.$field != structs!(@default $type $(, $default)?) {
                            tagged.push(($($($tag)?)?, writer.nested(&self.$field)));
                        }
                    } else {
                        self.$field.write(writer);
                    })
                })*
                writer.tagged_fields(&tagged);
            }

            #[inline]
            fn read(reader: &mut $crate::wire::Reader<'_>) -> Result<Self, $crate::wire::Malformed> {
                let version = reader.format.version;
                let mut message = Self::default();
                $(structs!(@if_tag $($($tag)?)? {} else {
                    if structs!(@within version $(, $versions)?) {
                        message.$field = $crate::wire::Field::read(reader)?;
                    }
                });)*
                reader.tagged_fields(&mut |_tag, _reader| {
                    $(structs!(@if_tag $($($tag)?)? {
                        if _tag == $($($tag)?)? && structs!(@within version $(, $versions)?) {
                            message.$field = $crate::wire::Field::read(_reader)?;
                        }
                    } else {});)*
                    Ok(())
                })?;
                Ok(message)
            }

            #[cfg(test)]
            fn shape() -> $crate::wire::schema::Shape {
                $crate::wire::schema::Shape::Struct(vec![$($crate::wire::schema::Member {
                    name: stringify!($field),
                    shape: <$type as $crate::wire::Field>::shape(),
                    present: |version| structs!(@within version $(, $versions)?),
                    tag: structs!(@if_tag $($($tag)?)? { Some($($($tag)?)?) } else { None }),
                    default: format!("{:?}", Self::default().$field),
                },)*])
            }
        }
    )*};
    (@default $type:ty) => { <$type>::default() };
    (@default $type:ty, $default:expr) => { $default };
    (@within $version:ident) => { $version >= 0 };
    (@within $version:ident, $versions:expr) => { ($versions).contains(&$version) };
    (@if_tag $tag:literal { $($tagged:tt)* } else $_plain:tt) => {{ $($tagged)* }};
    (@if_tag $_tagged:tt else { $($plain:tt)* }) => {{ $($plain)* }};
}

/// Pairs requests with their responses, as `Name = key, versions, flexible from N: Request =>
/// Response`. `unthrottled` marks a response without a throttle time.
macro_rules! apis {
    ($(
        $name:ident = $key:literal, $versions:expr, flexible from $flexible:literal:
            $request:ident => $response:ident $($unthrottled:ident)?;
    )*) => {
        $(impl $crate::wire::Request for $request {
            const API: &'static $crate::wire::Api = &$crate::wire::Api {
                key: $key,
                name: stringify!($name),
                versions: $versions,
                first_flexible: $flexible,
            };
            type Response = $response;

            apis!(@throttle $($unthrottled)?);
        })*

        pub(crate) const APIS: &[&$crate::wire::Api] = &[$(<$request as $crate::wire::Request>::API,)*];

        #[cfg(fuzzing)]
        pub(crate) const DECODERS: &[fn(u8, ::bytes::Bytes)] =
            &[$($crate::fuzzing::decode_response::<$request>,)*];

        #[cfg(test)]
        pub(super) fn declarations() -> Vec<$crate::wire::schema::Declaration> {
            vec![$($crate::wire::schema::Declaration::of::<$request>(),)*]
        }
    };
    (@throttle) => {
        fn throttle_time_ms(response: &Self::Response) -> i32 {
            response.throttle_time_ms
        }
    };
    (@throttle unthrottled) => {
        fn throttle_time_ms(_: &Self::Response) -> i32 {
            0
        }
    };
}
