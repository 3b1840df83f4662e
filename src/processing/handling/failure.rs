//! A handler's failures: of which kind they are, and their text.

use std::any::Any;
use std::error::Error as StdError;
use std::fmt;

use crate::error::BoxError;
use crate::util::KIB;

const LONGEST_CAUSE: usize = KIB;
const MOST_SOURCES: usize = 16;

/// An error of a handler that says whether trying again can help. It is also found as the source of
/// another error. Any other error is [retried](crate::Concurrent::retries) as often as you say.
///
/// ```
/// # async fn insert(_: u64) -> std::io::Result<()> { Ok(()) }
/// use klamm::{BoxError, HandlerError, OwnedRecord};
///
/// async fn handle(record: OwnedRecord) -> Result<(), BoxError> {
///     let ((), text) = record.decode::<(), &str>().map_err(HandlerError::permanent)?;
///     let cents = text.parse().map_err(HandlerError::permanent)?;
///     insert(cents).await.map_err(HandlerError::transient)?;
///     Ok(())
/// }
/// ```
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct HandlerError(#[source] Classified);

impl HandlerError {
    /// The record is at fault, and will never succeed. It goes to the dead-letter topic at once.
    pub fn permanent(cause: impl Into<BoxError>) -> Self {
        Self(Classified { class: Class::Permanent, cause: cause.into() })
    }

    /// Something else is at fault, such as a database that is down. The record is tried again for as
    /// long as it takes, and never goes to the dead-letter topic for this.
    pub fn transient(cause: impl Into<BoxError>) -> Self {
        Self(Classified { class: Class::Transient, cause: cause.into() })
    }
}

/// A source of its own, since wrappers such as `anyhow`'s hide the type of the error that they hold.
#[derive(thiserror::Error)]
#[error("{cause}")]
struct Classified {
    class: Class,
    #[source]
    cause: BoxError,
}

impl fmt::Debug for Classified {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {:?}", self.class, self.cause)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Permanent,
    Transient,
    Unknown,
}

impl Class {
    /// The outermost word counts.
    pub(super) fn of(error: &(dyn StdError + 'static)) -> Self {
        let classified = sources(error).find_map(|it| it.downcast_ref::<Classified>());
        classified.map_or(Self::Unknown, |it| it.class)
    }
}

pub(crate) fn sources<'a>(
    error: &'a dyn StdError,
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(error.source(), |it| (*it).source()).take(MOST_SOURCES)
}

pub(crate) fn describe_panic(panic: &(dyn Any + Send)) -> String {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    match owned.or_else(|| panic.downcast_ref::<&str>().copied()) {
        Some(message) => format!("it panicked: {message}"),
        None => "it panicked".into(),
    }
}

/// The error's text, and that of each source which it does not already include.
pub(super) fn describe(error: &dyn StdError) -> String {
    let mut text = error.to_string();
    for source in sources(error).map(ToString::to_string) {
        if !text.contains(&source) {
            text = format!("{text}: {source}");
        }
    }
    let end = (0..=LONGEST_CAUSE).rfind(|end| text.is_char_boundary(*end));
    text.truncate(end.unwrap_or(0));
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    #[derive(Debug, thiserror::Error)]
    #[error("charging failed")]
    struct Charging(#[source] BoxError);

    #[derive(Debug, thiserror::Error)]
    #[error(transparent)]
    struct Hiding(HandlerError);

    #[test]
    fn a_cause_names_each_source_once_and_is_cut_between_characters() {
        let late = Error::timeout("late", Some(Error::config("wrong port")));
        let error = Charging(HandlerError::transient(late).into());
        assert_eq!(describe(&error), "charging failed: late: wrong port");
        assert_eq!(describe(&Error::config("€".repeat(1000))), "€".repeat(341));
    }

    #[test]
    fn a_class_is_found_through_wrappers() {
        let wrapped = Charging(Hiding(HandlerError::transient("down")).into());
        assert_eq!(Class::of(&wrapped), Class::Transient);
        assert_eq!(Class::of(&HandlerError::permanent(wrapped)), Class::Permanent);
        assert_eq!(Class::of(&Charging("declined".into())), Class::Unknown);
    }
}
