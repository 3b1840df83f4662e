//! A regular expression for topics' whole names.

use fancy_regex::{Regex, RegexBuilder};

use crate::error::{Error, Result};

/// For one name. Names are matched under the consumer's lock, so none may take long.
const MOST_BACKTRACKS: usize = 100_000;

pub(super) struct Pattern {
    text: String,
    regex: Regex,
}

impl Pattern {
    pub(super) fn new(text: &str) -> Result<Self> {
        if text.is_empty() {
            return Err(Error::config("an empty pattern matches no topic"));
        }
        let whole =
            || RegexBuilder::new(&format!("^(?:{text})$")).backtrack_limit(MOST_BACKTRACKS).build();
        // On its own first, because the brackets around it could hide unbalanced ones.
        let regex = Regex::new(text).and_then(|_| whole());
        let invalid =
            |cause| Error::config(format!("{text:.100?} is not a pattern")).caused_by(cause);
        Ok(Self { text: text.into(), regex: regex.map_err(invalid)? })
    }

    /// One that matches a name if it is found anywhere in it, as librdkafka's do.
    pub(super) fn anywhere(text: &str) -> Result<Self> {
        Self::new(text).and_then(|_| Self::new(&format!(".*(?:{text}).*")))
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn matches(&self, topic: &str) -> Result<bool> {
        self.regex.is_match(topic).map_err(|cause| {
            let message =
                format!("the pattern {:.100?} is too complex to try on {topic}", self.text);
            Error::config(message).caused_by(cause)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_takes_javas_look_around_and_matches_whole_names() {
        for (text, expected) in [
            ("^(?!_).*", [true, true, false]),
            (r"(?i)ORDERS(?<!\d)", [true, false, false]),
            (r"\w+\.\p{L}[[:alpha:]]|_s", [false, true, false]),
        ] {
            let pattern = Pattern::new(text).unwrap();
            let found = ["orders", "orders.eu", "_schemas"].map(|it| pattern.matches(it).unwrap());
            assert_eq!(found, expected, "{text}");
        }
        assert!(["", "a)(b", "(?!"].iter().all(|text| Pattern::new(text).is_err()));
    }

    #[test]
    fn one_that_would_take_for_ever_is_an_error() {
        let error =
            Pattern::new(r"(a|aa?(?!b))*\1c").unwrap().matches(&"a".repeat(200)).unwrap_err();
        assert!(error.to_string().contains("too complex"), "{error}");
    }
}
