//! A prepared transaction as a value, which can be stored.

use std::fmt::{self, Write};
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;

use crate::batch::Sequence;
use crate::error::{Error, Result};
use crate::types::{TopicPartition, invalid_topic_name};

/// What the text of a token begins with. Its version follows.
const PREFIX: &str = "klamm-transaction/";

/// The token for a transaction that has been [prepared](crate::Transaction::prepare): all of it is
/// written, and only the decision is missing. Dropping the token decides nothing.
///
/// Give it to [`TransactionalProducer::commit_prepared`](crate::TransactionalProducer::commit_prepared),
/// or after a crash to [`ProducerBuilder::commit_prepared`](crate::ProducerBuilder::commit_prepared).
/// It can only ever end its own transaction. If that is empty, both endings succeed.
///
/// Its text is one line of ASCII with a checksum, which every later version of klamm can parse. With
/// the feature `serde-1` it is serialized as that text.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "the transaction stays open until it is committed or aborted, or times out"]
pub struct PreparedTransaction {
    pub(super) transactional_id: String,
    /// `None` if it is empty, so that no broker knows of it.
    pub(super) identity: Option<Identity>,
}

/// What a cluster knows a transaction by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Identity {
    /// Another cluster may have given out the same producer id.
    pub(super) cluster_id: String,
    /// No later transaction has this id and epoch.
    pub(super) producer: Sequence,
    pub(super) is_v2: bool,
    /// Whether an earlier one had them, which only version 1 allows.
    pub(super) shares_epoch: bool,
    /// Where one of its records is. Its marker will follow there.
    pub(super) record: Option<(TopicPartition, i64)>,
}

impl PreparedTransaction {
    /// The `transactional.id` of the producer that prepared it.
    pub fn transactional_id(&self) -> &str {
        &self.transactional_id
    }

    fn parse(fields: &str) -> Option<Self> {
        let mut fields = fields.split(' ').map(|it| it.split_once('=')).peekable();
        let mut field =
            |name: &str| Some(fields.next_if(|it| it.is_some_and(|it| it.0 == name))??.1);
        let transactional_id = decode(field("id")?)?;
        let identity = match field("cluster") {
            Some(cluster_id) => Some(Identity::parse(decode(cluster_id)?, field)?),
            None => None,
        };
        fields.next().is_none().then_some(Self { transactional_id, identity })
    }
}

impl Identity {
    fn parse<'a>(
        cluster_id: String,
        mut field: impl FnMut(&str) -> Option<&'a str>,
    ) -> Option<Self> {
        let (id, epoch) = (field("producer")?.parse().ok()?, field("epoch")?.parse().ok()?);
        let (is_v2, shares_epoch) = match field("protocol")? {
            "1" => (false, false),
            "1-shared" => (false, true),
            "2" => (true, false),
            _ => return None,
        };
        let record = match field("topic") {
            Some(topic) if invalid_topic_name(topic).is_some() => return None,
            Some(topic) => {
                let partition = TopicPartition::new(topic, field("partition")?.parse().ok()?);
                Some((partition, field("offset")?.parse().ok()?))
            }
            None => None,
        };
        let producer = Sequence::first(id, epoch).ok()?;
        Some(Self { cluster_id, producer, is_v2, shares_epoch, record })
    }
}

fn decode(text: &str) -> Option<String> {
    String::from_utf8(BASE64.decode(text).ok()?).ok()
}

/// One wrong digit could name another transaction.
fn checksum(fields: &str) -> String {
    format!("{:08x}", crc_fast::crc32_iscsi(fields.as_bytes()))
}

impl fmt::Display for PreparedTransaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = format!("id={}", BASE64.encode(&self.transactional_id));
        if let Some(identity) = &self.identity {
            let Sequence { producer_id, producer_epoch, .. } = identity.producer;
            let protocol = match (identity.is_v2, identity.shares_epoch) {
                (true, _) => "2",
                (false, false) => "1",
                (false, true) => "1-shared",
            };
            write!(fields, " cluster={}", BASE64.encode(&identity.cluster_id))?;
            write!(fields, " producer={producer_id} epoch={producer_epoch} protocol={protocol}")?;
            if let Some((partition, offset)) = &identity.record {
                let (topic, partition) = (partition.topic(), partition.partition());
                write!(fields, " topic={topic} partition={partition} offset={offset}")?;
            }
        }
        write!(f, "{PREFIX}1 {fields} crc={}", checksum(&fields))
    }
}

impl FromStr for PreparedTransaction {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let invalid =
            |why| Error::config(format_args!("{text:.200?} is not a prepared transaction: {why}"));
        match text.strip_prefix(PREFIX).and_then(|it| it.split_once(' ')) {
            Some(("1", rest)) => (rest.rsplit_once(" crc="))
                .filter(|(fields, crc)| checksum(fields) == *crc)
                .and_then(|(fields, _)| Self::parse(fields))
                .ok_or_else(|| invalid("it is damaged")),
            Some(_) => Err(invalid("its version is newer than this klamm")),
            None => Err(invalid("it does not begin as one")),
        }
    }
}

#[cfg(feature = "serde-1")]
impl serde::Serialize for PreparedTransaction {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(feature = "serde-1")]
impl<'de> serde::Deserialize<'de> for PreparedTransaction {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As users have stored them. They must never change.
    const VERSION_1: [&str; 4] = [
        "klamm-transaction/1 id=c2luayDDqQ cluster=ZWFzdA producer=7 epoch=3 protocol=2 \
         topic=orders.eu partition=5 offset=42 crc=ffce429a",
        "klamm-transaction/1 id=c2luayDDqQ cluster=ZWFzdA producer=7 epoch=3 protocol=1-shared \
         topic=orders.eu partition=5 offset=42 crc=a502a7e5",
        "klamm-transaction/1 id=c2luayDDqQ cluster=ZWFzdA producer=7 epoch=3 protocol=1 crc=d671c9c3",
        "klamm-transaction/1 id=c2luayDDqQ crc=cad26796",
    ];

    fn samples() -> [PreparedTransaction; 4] {
        let identity = |is_v2, shares_epoch, has_record: bool| {
            let record = has_record.then(|| (TopicPartition::new("orders.eu", 5), 42));
            let producer = Sequence::first(7, 3).unwrap();
            Some(Identity { cluster_id: "east".into(), producer, is_v2, shares_epoch, record })
        };
        [
            identity(true, false, true),
            identity(false, true, true),
            identity(false, false, false),
            None,
        ]
        .map(|identity| PreparedTransaction { transactional_id: "sink é".into(), identity })
    }

    #[test]
    fn version_1_is_written_and_read_even_as_an_editor_saves_it() {
        for (text, token) in VERSION_1.into_iter().zip(samples()) {
            assert_eq!(token.to_string(), text);
            assert_eq!(
                format!("\u{feff}{text}\r\n").parse::<PreparedTransaction>().unwrap(),
                token
            );
        }
    }

    #[cfg(feature = "serde-1")]
    #[test]
    fn serde_uses_the_same_text() {
        let json = serde_json::to_string(&samples()[0]).unwrap();
        assert_eq!(json, format!("{:?}", VERSION_1[0]));
        assert_eq!(serde_json::from_str::<PreparedTransaction>(&json).unwrap(), samples()[0]);
    }

    #[test]
    fn a_text_that_is_no_token_is_refused_with_the_reason() {
        let text = VERSION_1[0];
        for (from, to, reason) in [
            ("klamm-transaction", "klamm-checkpoint", "does not begin"),
            ("/1", "/2", "newer"),
            ("epoch=3", "epoch=4", "damaged"),
        ] {
            let error = text.replace(from, to).parse::<PreparedTransaction>().unwrap_err();
            assert!(error.to_string().contains(reason), "{error}");
        }
        assert!((0..text.len()).all(|end| text[..end].parse::<PreparedTransaction>().is_err()));
    }
}
