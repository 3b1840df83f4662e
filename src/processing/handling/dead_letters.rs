//! Writing a copy of a record that its handler has failed on.

use super::record::Parts;
use crate::config::Acks;
use crate::error::{Error, ErrorKind, Result};
use crate::producer::{Producer, ProducerBuilder, Record};
use crate::types::{Header, invalid_topic_name};
use crate::util::KIB;

/// More than the `dead-letter.*` headers take without the error's text, whatever the topic's name.
const ORIGIN_SIZE: usize = KIB / 2;

pub(super) struct DeadLetters {
    producer: Producer,
    topic: String,
}

impl DeadLetters {
    pub(super) fn new(producer: ProducerBuilder, topic: String) -> Result<Self> {
        invalid_topic_name(&topic).map_or(Ok(()), |problem| Err(Error::config(problem)))?;
        // A copy that is too large must not stop the partition for the shorter one.
        Ok(Self { producer: producer.acks(Acks::All).gapless(false).build()?, topic })
    }

    pub(super) fn topic(&self) -> &str {
        &self.topic
    }

    /// Only a refusal tells what a topic takes, so each one is followed by a shorter copy.
    pub(super) async fn send(&self, record: &Parts<'_>, attempts: u32, cause: &str) -> Result<()> {
        let whole = Contents::of(record, cause);
        let mut outcome = self.write(record, attempts, &whole, None).await;
        // The record did fit into its own topic, whose limit is likely to be the same.
        let mut room = Some(whole.record_size().saturating_sub(ORIGIN_SIZE));
        while let Some(size) = room
            && outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::RecordTooLarge)
        {
            let cut = whole.cut_to(size);
            outcome = self.write(record, attempts, &cut, Some(whole.record_size())).await;
            room = (size > 0).then_some(size / 2);
        }
        outcome
    }

    /// The copy gets a new timestamp, or retention might delete it before anybody has seen it.
    async fn write(
        &self,
        record: &Parts<'_>,
        attempts: u32,
        contents: &Contents<'_>,
        truncated_from: Option<usize>,
    ) -> Result<()> {
        let [partition, offset, timestamp] =
            [record.partition.partition().into(), record.offset, record.timestamp]
                .map(|it| it.to_string());
        let (attempts, truncated_from) =
            (attempts.to_string(), truncated_from.map(|size| size.to_string()));
        let mut letter = Record::from_parts(&self.topic, contents.key, contents.value)
            .extend_headers(contents.headers.iter().copied())
            .header("dead-letter.topic", record.partition.topic())
            .header("dead-letter.partition", &partition)
            .header("dead-letter.offset", &offset)
            .header("dead-letter.timestamp", &timestamp)
            .header("dead-letter.attempts", &attempts)
            .header("dead-letter.error", contents.cause);
        if let Some(size) = &truncated_from {
            letter = letter.header("dead-letter.truncated", size);
        }
        self.producer.send(letter).await?.await.map(drop)
    }
}

/// The parts of a dead letter that can be cut, in the order in which they get room.
struct Contents<'a> {
    cause: &'a str,
    key: Option<&'a [u8]>,
    headers: Vec<Header<'a>>,
    value: Option<&'a [u8]>,
}

impl<'a> Contents<'a> {
    fn of(record: &Parts<'a>, cause: &'a str) -> Self {
        Self {
            cause,
            key: record.key,
            headers: record.headers.clone().collect(),
            value: record.value,
        }
    }

    /// The bytes in the record's key, headers and value.
    fn record_size(&self) -> usize {
        let headers: usize = self.headers.iter().map(header_size).sum();
        self.key.map_or(0, <[u8]>::len) + headers + self.value.map_or(0, <[u8]>::len)
    }

    /// A key or a value that is cut to nothing stays empty: a null one would mean something else.
    fn cut_to(&self, mut room: usize) -> Self {
        let mut take = |wanted: usize| {
            let granted = wanted.min(room);
            room -= granted;
            granted
        };
        let cause_end = take(self.cause.len());
        let cause_end = (0..=cause_end).rfind(|end| self.cause.is_char_boundary(*end));
        let key = self.key.map(|key| &key[..take(key.len())]);
        // Even an empty header takes the bytes for its two lengths.
        let fits = |header: &Header<'_>| take(header_size(header) + 2) == header_size(header) + 2;
        let headers = self.headers.iter().copied().take_while(fits).collect();
        let value = self.value.map(|value| &value[..take(value.len())]);
        Self { cause: &self.cause[..cause_end.unwrap_or(0)], key, headers, value }
    }
}

fn header_size(header: &Header<'_>) -> usize {
    header.key().len() + header.value().map_or(0, <[u8]>::len)
}
