//! An offset as a value, which can be stored.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;

use crate::error::{Error, Result};
use crate::types::{TopicId, TopicPartition, invalid_topic_name};

/// What the text of a checkpoint begins with. Its version follows.
const PREFIX: &str = "klamm-checkpoint/";

/// Where to go on in a partition: to store, to [restore](crate::Consumer::restore), or to
/// [commit](crate::Consumer::commit_offsets).
///
/// One from a consumer also has the leader epoch and the topic's id, so that restoring it notices a log
/// that was truncated or a topic that was created anew. One [made from a number](Self::new) has neither.
///
/// Its text is one line of ASCII, which every later version of klamm can parse. With the feature
/// `serde-1` it is serialized as that text.
///
/// ```
/// use klamm::{Checkpoint, TopicPartition};
///
/// let checkpoint = Checkpoint::new(TopicPartition::new("orders", 3), 42);
/// let text = checkpoint.to_string();
/// assert_eq!(text, "klamm-checkpoint/1 topic=orders partition=3 offset=42");
/// assert_eq!(text.parse::<Checkpoint>()?, checkpoint);
/// # Ok::<(), klamm::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub(crate) partition: TopicPartition,
    pub(crate) next_offset: i64,
    /// That of the record before it, or -1.
    pub(crate) leader_epoch: i32,
    pub(crate) topic_id: TopicId,
    pub(crate) metadata: String,
}

impl Checkpoint {
    /// The protocol's limit. Brokers take 4,096 bytes unless `offset.metadata.max.bytes` says otherwise.
    const LONGEST_METADATA: usize = i16::MAX as usize;

    /// `next_offset` is that of the first record that is still to be read: one more than the last
    /// that is finished.
    pub fn new(partition: TopicPartition, next_offset: i64) -> Self {
        let (topic_id, metadata) = (TopicId::UNKNOWN, String::new());
        Self { partition, next_offset, leader_epoch: -1, topic_id, metadata }
    }

    /// Adds a text of your own, which a commit stores with the offset.
    #[must_use]
    pub fn with_metadata(self, metadata: impl Into<String>) -> Self {
        Self { metadata: metadata.into(), ..self }
    }

    /// The partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The offset at which reading goes on.
    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    /// The leader epoch of the record before that, if it is known.
    pub fn leader_epoch(&self) -> Option<i32> {
        (self.leader_epoch >= 0).then_some(self.leader_epoch)
    }

    /// Your own text, or an empty one.
    pub fn metadata(&self) -> &str {
        &self.metadata
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self { partition, next_offset, metadata, .. } = self;
        let problem = if *next_offset < 0 || partition.partition() < 0 {
            format!("offset {next_offset} of {partition}: neither can be negative")
        } else if metadata.len() > Self::LONGEST_METADATA {
            format!("the metadata for {partition} has over {} bytes", Self::LONGEST_METADATA)
        } else {
            return invalid_topic_name(partition.topic())
                .map_or(Ok(()), |it| Err(Error::config(it)));
        };
        Err(Error::config(problem))
    }

    fn parse(fields: &str) -> Option<Self> {
        let mut fields = fields.split_whitespace().peekable();
        let mut field = |name: &str| {
            let has_name = |it: &&str| it.split_once('=').is_some_and(|(key, _)| key == name);
            fields.next_if(has_name).map(|it| &it[name.len() + 1..])
        };
        let partition = TopicPartition::new(field("topic")?, field("partition")?.parse().ok()?);
        let mut this = Self::new(partition, field("offset")?.parse().ok()?);
        if let Some(epoch) = field("epoch") {
            this.leader_epoch = epoch.parse().ok()?;
        }
        if let Some(id) = field("topic-id") {
            this.topic_id = TopicId(u128::from_be_bytes(BASE64.decode(id).ok()?.try_into().ok()?));
        }
        if let Some(metadata) = field("metadata") {
            this.metadata = String::from_utf8(BASE64.decode(metadata).ok()?).ok()?;
        }
        fields.next().is_none().then_some(this)
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (topic, partition) = (self.partition.topic(), self.partition.partition());
        write!(f, "{PREFIX}1 topic={topic} partition={partition} offset={}", self.next_offset)?;
        if let Some(epoch) = self.leader_epoch() {
            write!(f, " epoch={epoch}")?;
        }
        if self.topic_id.is_known() {
            // As Kafka's tools print it.
            write!(f, " topic-id={}", BASE64.encode(self.topic_id.0.to_be_bytes()))?;
        }
        if !self.metadata.is_empty() {
            write!(f, " metadata={}", BASE64.encode(&self.metadata))?;
        }
        Ok(())
    }
}

impl FromStr for Checkpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let invalid = |why| Error::config(format_args!("{text:.200?} is not a checkpoint: {why}"));
        let checkpoint = match text.strip_prefix(PREFIX).and_then(|it| it.split_once(' ')) {
            Some(("1", fields)) => Self::parse(fields).ok_or_else(|| invalid("it is damaged"))?,
            Some(_) => return Err(invalid("its version is newer than this klamm")),
            None => return Err(invalid("it does not begin as one")),
        };
        checkpoint.check().map(|()| checkpoint)
    }
}

#[cfg(feature = "serde-1")]
impl serde::Serialize for Checkpoint {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(feature = "serde-1")]
impl<'de> serde::Deserialize<'de> for Checkpoint {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As users have stored it. It must never change.
    const VERSION_1: &str = "klamm-checkpoint/1 topic=orders.eu partition=3 offset=42 epoch=7 \
                             topic-id=AAAAAAAAAAAAAAAAAAAA_w metadata=YSBiCsOp";

    fn sample() -> Checkpoint {
        let plain = Checkpoint::new(TopicPartition::new("orders.eu", 3), 42);
        Checkpoint { leader_epoch: 7, topic_id: TopicId(255), ..plain.with_metadata("a b\né") }
    }

    #[test]
    fn version_1_is_written_and_read_even_as_an_editor_saves_it() {
        assert_eq!(sample().to_string(), VERSION_1);
        assert_eq!(format!("\u{feff}{VERSION_1}\r\n").parse::<Checkpoint>().unwrap(), sample());
    }

    #[cfg(feature = "serde-1")]
    #[test]
    fn serde_uses_the_same_text() {
        let json = serde_json::to_string(&sample()).unwrap();
        assert_eq!(json, format!("{VERSION_1:?}"));
        assert_eq!(serde_json::from_str::<Checkpoint>(&json).unwrap(), sample());
    }

    #[test]
    fn a_text_that_is_no_checkpoint_is_refused_with_the_reason() {
        for (from, to, reason) in [
            ("klamm-checkpoint/1 ", "", "does not begin"),
            ("/1", "/2", "newer"),
            (" offset=42", "", "damaged"),
            ("offset=42", "offset=-1", "negative"),
            ("AAAA_w", "", "damaged"),
            ("epoch", "epic", "damaged"),
            ("orders.eu", "orders/eu", "orders/eu"),
        ] {
            let error = VERSION_1.replace(from, to).parse::<Checkpoint>().unwrap_err();
            assert!(error.to_string().contains(reason), "{error}");
        }
    }
}
