//! What the tables of settings are made with.
//!
//! A table is a macro that hands its rows to another macro: to `section`, which declares the struct
//! that holds them, or to `setters`, which declares a builder's methods. A row reads
//! `method: Type = "default", ["name", "aliases"], range;`, and the range is optional.

use std::ops::{Deref, RangeInclusive};
use std::path::{Path, PathBuf};

use super::values::{Value, whole_number};
use crate::error::{Error, Result};

/// A setting's value, and whether the user chose it.
#[derive(Clone, Debug)]
pub(crate) struct Setting<T> {
    value: T,
    origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    Default,
    /// It follows from another setting.
    Implied,
    Given,
}

impl<T> Setting<T> {
    pub(crate) fn give(&mut self, value: T) {
        *self = Self { value, origin: Origin::Given };
    }

    /// Replaces what another setting implied before. A value that was given itself stays.
    pub(super) fn imply(&mut self, value: Option<T>) {
        match value {
            _ if self.origin == Origin::Given => {}
            Some(value) => *self = Self { value, origin: Origin::Implied },
            None => self.origin = Origin::Default,
        }
    }

    /// The value, unless it is only the default.
    pub(crate) fn given(&self) -> Option<&T> {
        (self.origin != Origin::Default).then_some(&self.value)
    }
}

impl Setting<String> {
    /// The text, unless it is empty, which is how properties say "none".
    pub(crate) fn non_empty(&self) -> Option<&str> {
        Some(self.value.as_str()).filter(|text| !text.is_empty())
    }
}

impl Setting<PathBuf> {
    pub(crate) fn non_empty(&self) -> Option<&Path> {
        Some(self.value.as_path()).filter(|path| !path.as_os_str().is_empty())
    }
}

impl<T> Deref for Setting<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// What is known of a setting apart from its type.
pub(super) struct Row {
    /// Java's name first, where it has one.
    pub(super) names: &'static [&'static str],
    pub(super) default: &'static str,
    /// In the unit of the property: milliseconds or bytes.
    pub(super) range: Option<RangeInclusive<i64>>,
    #[cfg(test)]
    pub(super) method: &'static str,
    #[cfg(test)]
    pub(super) doc: &'static str,
    #[cfg(test)]
    pub(super) accepted: fn() -> String,
}

impl Row {
    pub(super) fn default_value<T: Value>(&self) -> Setting<T> {
        Setting {
            value: T::parse(self.default).expect("a test parses every default"),
            origin: Origin::Default,
        }
    }

    pub(super) fn parse<T: Value>(&self, name: &str, text: &str) -> Result<T> {
        let most = self.range.as_ref().map(|range| *range.end());
        if let Some(most) = most.filter(|most| whole_number(text.trim()) > Some((*most).into())) {
            tracing::info!("{name} is beyond its range, and counts as {most}");
            return self.parse(name, &most.to_string());
        }
        let value = T::parse(text.trim()).filter(|value| self.accepts(value));
        value.ok_or_else(|| self.refusal::<T>(name, &text))
    }

    pub(super) fn check<T: Value>(&self, value: &T) -> Result<()> {
        if self.accepts(value) { Ok(()) } else { Err(self.refusal::<T>(self.names[0], value)) }
    }

    fn accepts<T: Value>(&self, value: &T) -> bool {
        let bounded = self.range.as_ref().zip(value.magnitude());
        value.is_valid() && bounded.is_none_or(|(range, magnitude)| range.contains(&magnitude))
    }

    fn refusal<T: Value>(&self, name: &str, value: &dyn std::fmt::Debug) -> Error {
        let value = format!("{value:?}");
        // Credentials in a URL, or a next property that has run into this one.
        let may_be_secret = value.contains(['=', '@']) || super::names::is_secret(&value);
        let is_shown = !T::IS_SECRET && !may_be_secret && value.len() <= 100;
        let value = if is_shown { &value } else { "that value" };
        let range =
            self.range.as_ref().map(|range| format!(" from {} to {}", range.start(), range.end()));
        let accepted = T::accepted();
        Error::config(format!(
            "{name} cannot be {value}: it takes {accepted}{}",
            range.unwrap_or_default()
        ))
    }
}

/// The most that the protocol's 32-bit sizes and times can hold.
pub(super) const MAX: i64 = i32::MAX as i64;

macro_rules! section {
    ($section:ident as $_part:ident; $(
        $(#[doc = $doc:literal])*
        $field:ident: $type:ident = $default:literal, [$($name:literal),+] $(, $range:expr)?;
    )*) => {
        #[derive(Clone, Debug)]
        pub(crate) struct $section {
            $(pub(crate) $field: super::Setting<$type>,)*
        }

        impl Default for $section {
            fn default() -> Self {
                let [$($field),*] = Self::ROWS else { unreachable!("there is a row for each field") };
                Self { $($field: $field.default_value(),)* }
            }
        }

        impl $section {
            pub(super) const ROWS: &[super::Row] = &[$(super::Row {
                names: &[$($name),+],
                default: $default,
                range: section!(@range $($range)?),
                #[cfg(test)]
                method: stringify!($field),
                #[cfg(test)]
                doc: concat!($($doc),*),
                #[cfg(test)]
                accepted: <$type as super::Value>::accepted,
            },)*];

            /// Returns `None` if no setting of this section has that name.
            pub(super) fn set(&mut self, name: &str, text: &str) -> Option<crate::error::Result<()>> {
                let [$($field),*] = Self::ROWS else { unreachable!("there is a row for each field") };
                $(if $field.names.contains(&name) {
                    return Some($field.parse(name, text).map(|value| self.$field.give(value)));
                })*
                None
            }

            /// Typed methods cannot fail, so what they were given is checked here.
            pub(super) fn check_values(&self) -> crate::error::Result<()> {
                let [$($field),*] = Self::ROWS else { unreachable!("there is a row for each field") };
                $($field.check(&*self.$field)?;)*
                Ok(())
            }
        }
    };
    (@range) => { None };
    (@range $range:expr) => { Some($range) };
}

/// Declares a method for each row, on a builder that has a field `settings`.
macro_rules! setters {
    ($_section:ident as $part:ident; $(
        $(#[doc = $doc:literal])*
        $field:ident: $type:ident = $default:literal, [$name:literal $(, $alias:literal)*] $(, $range:expr)?;
    )*) => {$(
        $(#[doc = $doc])*
        #[doc = concat!("\n\nProperty and default: `", $name, "=", $default, "`.")]
        $(#[doc = concat!("Also called `", $alias, "`.")])*
        pub fn $field(mut self, value: setters!(@parameter $type)) -> Self {
            self.settings.$part.$field.give(setters!(@convert $type, value));
            self
        }
    )*};
    (@parameter String) => { impl Into<String> };
    (@parameter Addresses) => { impl IntoIterator<Item = $crate::BrokerAddress> };
    (@parameter Strategies) => { impl IntoIterator<Item = $crate::AssignmentStrategy> };
    (@parameter Secret) => { impl Into<String> };
    (@parameter PathBuf) => { impl Into<std::path::PathBuf> };
    (@parameter HostCheck) => { bool };
    (@parameter Mechanism) => { SaslMechanism };
    (@parameter Names) => { impl IntoIterator<Item = impl Into<String>> };
    (@parameter Extensions) => { impl IntoIterator<Item = (impl Into<String>, impl Into<String>)> };
    (@parameter VersionCaps) => { impl IntoIterator<Item = (impl Into<String>, i16)> };
    (@parameter $type:ident) => { $type };
    (@convert String, $value:ident) => { $value.into() };
    (@convert Addresses, $value:ident) => { $value.into_iter().collect() };
    (@convert Strategies, $value:ident) => { $value.into_iter().collect() };
    (@convert Secret, $value:ident) => { Into::<String>::into($value).into() };
    (@convert PathBuf, $value:ident) => { $value.into() };
    (@convert HostCheck, $value:ident) => { $crate::config::HostCheck($value) };
    (@convert Mechanism, $value:ident) => { Some($value) };
    (@convert Names, $value:ident) => { $value.into_iter().map(Into::into).collect() };
    (@convert Extensions, $value:ident) => {
        $value.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
    };
    (@convert VersionCaps, $value:ident) => {
        $value.into_iter().map(|(api, version)| (api.into(), version)).collect()
    };
    (@convert $type:ident, $value:ident) => { $value };
}

pub(crate) use setters;
