//! The plain types that rdkafka takes from its bindings. Those that point into C have no counterpart.

mod api_keys;
mod codes;

use std::fmt;

pub use api_keys::RDKafkaApiKey;
pub use codes::{RDKafkaErrorCode, RDKafkaRespErr};

/// Which defaults a client has.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
#[expect(non_camel_case_types)]
pub enum RDKafkaType {
    /// A producer's, which an admin client has too.
    RD_KAFKA_PRODUCER,
    /// A consumer's.
    RD_KAFKA_CONSUMER,
}

/// The verdict on a property.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
#[repr(i32)]
#[expect(non_camel_case_types)]
pub enum RDKafkaConfRes {
    /// No property has that name.
    RD_KAFKA_CONF_UNKNOWN = -2,
    /// It cannot have that value.
    RD_KAFKA_CONF_INVALID = -1,
    /// It was taken.
    RD_KAFKA_CONF_OK = 0,
}

impl RDKafkaErrorCode {
    /// Whose error it is, and its name in words.
    pub(crate) fn describe(self) -> String {
        let words = match self {
            Self::NoError => return "Success".into(),
            Self::OperationTimedOut => "Timed out".into(),
            Self::PurgeQueue => "Purged in queue".into(),
            Self::PurgeInflight => "Purged in flight".into(),
            _ => in_words(&format!("{self:?}")),
        };
        format!("{}: {words}", if (self as i32) < -1 { "Local" } else { "Broker" })
    }

    /// Its name in C, without the prefix that all have.
    pub(crate) fn short_name(self) -> String {
        format!("{:?}", RDKafkaRespErr::of(self)).replace("RD_KAFKA_RESP_ERR_", "")
    }
}

fn in_words(name: &str) -> String {
    let (mut words, mut rest) = (String::new(), name.chars().peekable());
    while let Some(letter) = rest.next() {
        let is_initial = letter.is_uppercase() && rest.peek().is_some_and(|it| it.is_lowercase());
        match words.chars().last() {
            Some(_) if is_initial => words.extend([' ', letter.to_ascii_lowercase()]),
            Some(last) if last.is_lowercase() && letter.is_uppercase() => {
                words.extend([' ', letter])
            }
            _ => words.push(letter),
        }
    }
    words
}

impl fmt::Display for RDKafkaErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?} ({})", self.describe())
    }
}

impl std::error::Error for RDKafkaErrorCode {}

#[cfg(test)]
mod tests {
    use super::RDKafkaErrorCode::*;

    #[test]
    fn a_code_says_whose_it_is() {
        assert_eq!(QueueFull.to_string(), "QueueFull (Local: Queue full)");
        assert_eq!(IllegalSASLState.describe(), "Broker: Illegal SASL state");
        assert_eq!(InvalidArgument.short_name(), "_INVALID_ARG");
    }
}
