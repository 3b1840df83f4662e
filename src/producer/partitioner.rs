//! Which partition a record goes to.

use std::fmt;

use super::record::Record;
use crate::config::KeyHash;
use crate::error::{Error, Result};
use crate::types::Header;

/// Chooses partitions in place of the key's hash. Closures have this trait.
///
/// It is called once for each record that names no partition, on the task that sends it. For a record
/// that `try_send` queued before its topic's partitions were known, a task of the producer calls it.
///
/// ```
/// # fn example(client: klamm::Client) -> klamm::Result<()> {
/// use klamm::PartitionQuery;
///
/// // Keeps partition 0 for one key, and leaves all others to the default.
/// let vip_lane = |query: &PartitionQuery<'_>| (query.key() == Some(b"vip")).then_some(0);
/// let producer = client.producer().partitioner(vip_lane).build()?;
/// # Ok(()) }
/// ```
pub trait Partitioner: Send + Sync + 'static {
    /// A partition below [`PartitionQuery::partition_count`], or `None` for the default choice.
    fn partition(&self, query: &PartitionQuery<'_>) -> Option<i32>;
}

impl<F: Fn(&PartitionQuery<'_>) -> Option<i32> + Send + Sync + 'static> Partitioner for F {
    fn partition(&self, query: &PartitionQuery<'_>) -> Option<i32> {
        self(query)
    }
}

/// What a [`Partitioner`] has to go on.
pub struct PartitionQuery<'a> {
    record: &'a Record<'a>,
    partition_count: i32,
}

impl<'a> PartitionQuery<'a> {
    /// The record's topic.
    pub fn topic(&self) -> &'a str {
        self.record.topic
    }

    /// The record's key.
    pub fn key(&self) -> Option<&'a [u8]> {
        self.record.key
    }

    /// The record's value.
    pub fn value(&self) -> Option<&'a [u8]> {
        self.record.value
    }

    /// The record's headers.
    pub fn headers(&self) -> &'a [Header<'a>] {
        self.record.all_headers()
    }

    /// How many partitions the topic has, with or without a leader. At least one.
    pub fn partition_count(&self) -> i32 {
        self.partition_count
    }
}

impl fmt::Debug for PartitionQuery<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("PartitionQuery");
        debug
            .field("topic", &self.topic())
            .field("partition_count", &self.partition_count)
            .finish_non_exhaustive()
    }
}

/// How the accumulator is to find a record's partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    Fixed(u32),
    /// To this number modulo the partition count.
    Hashed(u32),
    /// To wherever keyless records are going at the moment.
    Sticky,
}

impl Route {
    /// `None` if it is sticky, or the topic is not known to have that partition.
    #[inline]
    pub(super) fn partition(self, count: usize) -> Option<usize> {
        match self {
            Self::Fixed(partition) => Some(partition as usize).filter(|it| *it < count),
            Self::Hashed(hash) => hash.checked_rem(count as u32).map(|it| it as usize),
            Self::Sticky => None,
        }
    }

    pub(super) fn fixed(self) -> Option<i32> {
        match self {
            Self::Fixed(partition) => Some(partition.cast_signed()),
            Self::Hashed(_) | Self::Sticky => None,
        }
    }

    /// Where `partitioner` puts a record that names no partition.
    pub(super) fn chosen_by(
        partitioner: Option<&dyn Partitioner>,
        record: &Record<'_>,
        partition_count: usize,
        hash: KeyHash,
    ) -> Result<Self> {
        let partition_count = partition_count as i32;
        match partitioner.and_then(|it| it.partition(&PartitionQuery { record, partition_count })) {
            None => Ok(Self::by_key(record.key, hash)),
            Some(chosen) if (0..partition_count).contains(&chosen) => {
                Ok(Self::Fixed(chosen.cast_unsigned()))
            }
            Some(chosen) => Err(Error::config(format!(
                "the partitioner chose partition {chosen} of {partition_count}"
            ))),
        }
    }

    #[inline]
    pub(super) fn by_key(key: Option<&[u8]>, hash: KeyHash) -> Self {
        let bytes = key.unwrap_or_default();
        match hash {
            KeyHash::Random => Self::Sticky,
            KeyHash::Murmur2 | KeyHash::Fnv1a if key.is_none() => Self::Sticky,
            KeyHash::Crc32 if bytes.is_empty() => Self::Sticky,
            KeyHash::Murmur2 | KeyHash::Murmur2Consistent => {
                Self::Hashed(murmur2(bytes) & 0x7fff_ffff)
            }
            KeyHash::Crc32 | KeyHash::Crc32Consistent => Self::Hashed(crc32fast::hash(bytes)),
            KeyHash::Fnv1a | KeyHash::Fnv1aConsistent => {
                Self::Hashed(fnv1a(bytes).cast_signed().unsigned_abs())
            }
        }
    }
}

/// 32-bit MurmurHash2 with Kafka's seed.
fn murmur2(key: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    let scramble = |word: u32| word.wrapping_mul(0x5bd1_e995);
    let (words, tail) = key.as_chunks();
    let mut hash = words.iter().fold(SEED ^ key.len() as u32, |hash, word| {
        let word = scramble(u32::from_le_bytes(*word));
        scramble(hash) ^ scramble(word ^ (word >> 24))
    });
    if !tail.is_empty() {
        hash = scramble(hash ^ tail.iter().rfold(0, |word, byte| word << 8 | u32::from(*byte)));
    }
    hash = scramble(hash ^ (hash >> 13));
    hash ^ (hash >> 15)
}

fn fnv1a(key: &[u8]) -> u32 {
    key.iter().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_match_published_vectors() {
        for (key, expected) in
            [("21", -973_932_308), ("foobar", -790_332_482), ("abc", 479_470_107)]
        {
            assert_eq!(murmur2(key.as_bytes()).cast_signed(), expected);
        }
        assert_eq!(fnv1a(b"foobar"), 0xbf9c_f968);
        // Sarama takes that as signed, and then drops the sign.
        assert_eq!(Route::by_key(Some(b"foobar"), KeyHash::Fnv1a), Route::Hashed(0x4063_0698));
    }

    #[test]
    fn java_and_librdkafka_disagree_on_a_key_and_on_what_is_one() {
        let of_15 = |hash| match Route::by_key(Some(b"TT0124"), hash) {
            Route::Hashed(hash) => hash % 15,
            other => panic!("{other:?}"),
        };
        assert_eq!((of_15(KeyHash::Murmur2), of_15(KeyHash::Crc32)), (10, 9));
        assert_eq!(Route::by_key(Some(b""), KeyHash::Crc32), Route::Sticky);
        assert_ne!(Route::by_key(Some(b""), KeyHash::Murmur2), Route::Sticky);
    }
}
