//! The types that settings have, and how properties spell them.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::num::IntErrorKind::PosOverflow;
use std::path::PathBuf;
use std::time::Duration;

use crate::sasl::check_extension;
use crate::sasl::{MECHANISMS, SaslMechanism};
use crate::types::{BrokerAddress, Compression};
use crate::util::{MIB, Secret};
use crate::wire::messages::APIS;

pub(crate) type Addresses = Vec<BrokerAddress>;
pub(crate) type Extensions = BTreeMap<String, String>;
pub(crate) type Mechanism = Option<SaslMechanism>;
pub(crate) type Names = Vec<String>;
/// By the name of the API.
pub(crate) type VersionCaps = BTreeMap<String, i16>;
pub(crate) type Strategies = Vec<AssignmentStrategy>;

/// The type of a setting.
pub(super) trait Value: Sized + Debug {
    /// Whether a refused value must stay out of the error.
    const IS_SECRET: bool = false;

    fn parse(text: &str) -> Option<Self>;

    /// Completes "it takes ...".
    fn accepted() -> String;

    /// The number that a row's range applies to.
    fn magnitude(&self) -> Option<i64> {
        None
    }

    fn is_valid(&self) -> bool {
        true
    }
}

/// librdkafka also reads hexadecimal. One with too many digits is the largest there is.
pub(super) fn whole_number(text: &str) -> Option<i128> {
    let number = match text.strip_prefix("0x") {
        Some(digits) => i128::from_str_radix(digits, 16),
        None => text.parse(),
    };
    number.or_else(|it| if *it.kind() == PosOverflow { Ok(i128::MAX) } else { Err(it) }).ok()
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Value for $type {
            fn parse(text: &str) -> Option<Self> {
                whole_number(text)?.try_into().ok()
            }

            fn accepted() -> String {
                "a whole number".into()
            }

            fn magnitude(&self) -> Option<i64> {
                Some(i128::try_from(*self).ok()?.try_into().unwrap_or(i64::MAX))
            }
        }
    )*};
}

integers!(i32, u32, usize);

impl Value for Duration {
    /// librdkafka allows fractions, as in `linger.ms=0.5`.
    fn parse(text: &str) -> Option<Self> {
        let fraction = || Duration::try_from_secs_f64(text.parse::<f64>().ok()? / 1000.0).ok();
        let whole = whole_number(text).and_then(|millis| millis.try_into().ok());
        whole.map(Duration::from_millis).or_else(fraction)
    }

    fn accepted() -> String {
        "milliseconds".into()
    }

    fn magnitude(&self) -> Option<i64> {
        Some(self.as_millis().try_into().unwrap_or(i64::MAX))
    }
}

impl Value for String {
    fn parse(text: &str) -> Option<Self> {
        Some(text.into())
    }

    fn accepted() -> String {
        "text of up to 32,767 bytes".into()
    }

    fn is_valid(&self) -> bool {
        self.len() <= i16::MAX as usize
    }
}

impl Value for Secret {
    const IS_SECRET: bool = true;

    fn parse(text: &str) -> Option<Self> {
        Some(text.to_owned().into())
    }

    fn accepted() -> String {
        "text of up to 1 MiB".into()
    }

    fn is_valid(&self) -> bool {
        self.expose().len() <= MIB
    }
}

impl Value for PathBuf {
    /// What is refused is most likely a key in place of its path.
    const IS_SECRET: bool = true;

    fn parse(text: &str) -> Option<Self> {
        Some(text.into())
    }

    fn accepted() -> String {
        "a path, not a file's content".into()
    }

    fn is_valid(&self) -> bool {
        let text = self.to_string_lossy();
        let is_encoded = text.len() > 60 && ["MI", "LS0t"].iter().any(|it| text.starts_with(it));
        text.len() <= 1024 && !text.contains("-----BEGIN") && !is_encoded
    }
}

impl Value for Extensions {
    fn parse(text: &str) -> Option<Self> {
        let pair =
            |pair: &str| pair.split_once('=').map(|(a, b)| (a.trim().into(), b.trim().into()));
        text.split(',').filter(|pair| !pair.is_empty()).map(pair).collect()
    }

    fn accepted() -> String {
        "a comma-separated list of name=value, with names of letters".into()
    }

    fn is_valid(&self) -> bool {
        self.iter().all(|(name, value)| check_extension(name, value).is_ok())
    }
}

impl Value for VersionCaps {
    fn parse(text: &str) -> Option<Self> {
        let cap = |(api, version): (String, String)| Some((api, version.parse().ok()?));
        Extensions::parse(text)?.into_iter().map(cap).collect()
    }

    fn accepted() -> String {
        "a list such as JoinGroup=5,Fetch=11, of APIs and versions that klamm has".into()
    }

    fn is_valid(&self) -> bool {
        let is_spoken = |(name, cap): (&String, &i16)| {
            APIS.iter().any(|api| api.name == name && api.versions.start() <= cap)
        };
        self.iter().all(is_spoken)
    }
}

impl<T: Value> Value for Vec<T> {
    fn parse(text: &str) -> Option<Self> {
        let items = text.split(|c: char| c == ',' || c.is_whitespace());
        items.filter(|item| !item.is_empty()).map(T::parse).collect()
    }

    fn accepted() -> String {
        format!("a comma-separated list of {}", T::accepted())
    }
}

impl Value for BrokerAddress {
    fn parse(text: &str) -> Option<Self> {
        const DEFAULT_PORT: &str = "9092";
        // Lists copied from a broker's configuration name a listener, as in
        // `PLAINTEXT://host:9092`.
        let text =
            text.split_once("://").map_or(text, |(_, address)| address.trim_end_matches('/'));
        let (host, port) = match text.strip_prefix('[') {
            Some(ipv6) => match ipv6.split_once(']')? {
                (host, "") => (host, DEFAULT_PORT),
                (host, port) => (host, port.strip_prefix(':')?),
            },
            None => text.split_once(':').unwrap_or((text, DEFAULT_PORT)),
        };
        let legal = |c: char| c.is_alphanumeric() || "._-:%".contains(c);
        let port = port.parse().ok().filter(|port| *port != 0)?;
        (!host.is_empty() && host.chars().all(legal)).then(|| Self::new(host, port))
    }

    fn accepted() -> String {
        "host:port".into()
    }
}

/// The addresses in a list whose prefix speaks of TLS or SASL.
pub(super) fn secured_addresses(list: &str) -> Addresses {
    let is_secured = |item: &&String| {
        let prefix = item.split_once("://").unwrap_or_default().0.to_ascii_uppercase();
        ["SSL", "TLS", "SASL"].iter().any(|word| prefix.contains(word))
    };
    let items = Names::parse(list).unwrap_or_default();
    items.iter().filter(is_secured).filter_map(|it| <BrokerAddress as Value>::parse(it)).collect()
}

/// Implements [`Value`] for a type with a few named values. Letter case does not matter, and
/// the spellings after the first are those of other clients.
macro_rules! choices {
    ($type:ty { $($name:literal $(| $alias:literal)* => $value:expr,)* }) => {
        impl Value for $type {
            fn parse(text: &str) -> Option<Self> {
                $(if [$name $(, $alias)*].iter().any(|name| name.eq_ignore_ascii_case(text)) {
                    return Some($value);
                })*
                None
            }

            fn accepted() -> String {
                one_of(&[$($name),*])
            }
        }
    };
}

/// "a, b or c".
pub(super) fn one_of(names: &[&str]) -> String {
    match names {
        [others @ .., last] if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => names.concat(),
    }
}

choices!(bool {
    "true" | "t" | "1" => true,
    "false" | "f" | "0" => false,
});

choices!(Compression {
    "none" => Self::None,
    "gzip" => Self::Gzip,
    "snappy" => Self::Snappy,
    "lz4" => Self::Lz4,
    "zstd" => Self::Zstd,
});

/// Whether connections are encrypted, and whether they log in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SecurityProtocol {
    /// Neither.
    Plaintext,
    /// TLS, with a client certificate if there is one.
    Ssl,
    /// A SASL login without encryption.
    SaslPlaintext,
    /// A SASL login over TLS.
    SaslSsl,
}

choices!(SecurityProtocol {
    "PLAINTEXT" => Self::Plaintext,
    "SSL" => Self::Ssl,
    "SASL_PLAINTEXT" => Self::SaslPlaintext,
    "SASL_SSL" => Self::SaslSsl,
});

impl SecurityProtocol {
    pub(crate) fn uses_tls(self) -> bool {
        matches!(self, Self::Ssl | Self::SaslSsl)
    }

    pub(crate) fn uses_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslSsl)
    }
}

/// The library that does TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TlsBackend {
    /// rustls with ring, or with aws-lc-rs in a build that has only that.
    Rustls,
    /// rustls with aws-lc-rs. It needs the cargo feature `aws-lc-rs`.
    AwsLcRs,
    /// The system's OpenSSL, under the system's policy. It needs the cargo feature `openssl`.
    OpenSsl,
}

choices!(TlsBackend {
    "rustls" => Self::Rustls,
    "aws-lc-rs" => Self::AwsLcRs,
    "openssl" => Self::OpenSsl,
});

/// What a client gives a token endpoint for a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OidcGrant {
    /// Proof of who it is: its secret, or else a signed JWT.
    ClientCredentials,
    /// A signed JWT as the grant itself (RFC 7523).
    JwtBearer,
}

choices!(OidcGrant {
    "client_credentials" | "" => Self::ClientCredentials,
    "urn:ietf:params:oauth:grant-type:jwt-bearer" => Self::JwtBearer,
});

/// How a client signs its JWTs for a token endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AssertionAlgorithm {
    /// RSA with SHA-256.
    Rs256,
    /// ECDSA on P-256 with SHA-256.
    Es256,
}

choices!(AssertionAlgorithm {
    "RS256" | "" => Self::Rs256,
    "ES256" => Self::Es256,
});

impl Value for Mechanism {
    fn parse(text: &str) -> Option<Self> {
        let is_it = |name: &&str| name.eq_ignore_ascii_case(text);
        let named = MECHANISMS.iter().find(|it| it.values.iter().any(is_it));
        (named.is_some() || text.is_empty()).then(|| named.map(|it| it.mechanism))
    }

    fn accepted() -> String {
        one_of(&Vec::from_iter(MECHANISMS.iter().map(|it| it.values[0])))
    }
}

/// Whether a certificate must name the host that was dialled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HostCheck(pub(crate) bool);

choices!(HostCheck {
    "https" => Self(true),
    "none" | "" => Self(false),
});

/// How many replicas must have a record before it counts as written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acks {
    /// `0`: none. A record counts as written once it is in the socket, and can be lost unnoticed.
    None,
    /// `1`: the leader. A record is lost if the leader fails before a follower has it.
    Leader,
    /// `all`: every replica that is in sync.
    All,
}

choices!(Acks {
    "0" => Self::None,
    "1" => Self::Leader,
    "all" | "-1" => Self::All,
});

/// Whose mapping from keys to partitions a producer follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyHash {
    /// The Java client's.
    Murmur2,
    /// The default of librdkafka, and so of the rdkafka crate. An empty key counts as no key.
    Crc32,
    /// Sarama's.
    Fnv1a,
    /// librdkafka's `murmur2`: like [`Murmur2`](Self::Murmur2), but records without a key all go
    /// to one partition, and so keep their order.
    Murmur2Consistent,
    /// librdkafka's `consistent`: the same for [`Crc32`](Self::Crc32).
    Crc32Consistent,
    /// librdkafka's `fnv1a`: the same for [`Fnv1a`](Self::Fnv1a).
    Fnv1aConsistent,
    /// librdkafka's `random`: all records are spread as if they had no key.
    Random,
}

choices!(KeyHash {
    "murmur2_random" => Self::Murmur2,
    "murmur2" => Self::Murmur2Consistent,
    "consistent_random" | "crc32" => Self::Crc32,
    "consistent" => Self::Crc32Consistent,
    "fnv1a_random" => Self::Fnv1a,
    "fnv1a" => Self::Fnv1aConsistent,
    "random" => Self::Random,
});

/// When a consumer's offsets are committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CommitMode {
    /// For loops that finish what they were given before they receive again.
    ///
    /// Records are done once they, and the owned records made from them, are dropped *and* the
    /// consumer has been asked to receive again. What is done is committed on a timer, at a
    /// revocation and on close.
    Auto,
    /// Nothing is committed unless you ask for it.
    Manual,
    /// For work that can fail in another task. Like [`Auto`](Self::Auto), but only `mark_done`
    /// makes a record done, and commits stop at the first record that is not.
    Marked,
}

choices!(CommitMode {
    "true" | "t" | "1" | "auto" => Self::Auto,
    "false" | "f" | "0" | "manual" => Self::Manual,
    "marked" => Self::Marked,
});

/// Whether a consumer sees the records of transactions that have not been committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IsolationLevel {
    /// Every record, even of aborted transactions.
    ReadUncommitted,
    /// Only committed records. Reading waits at the oldest open transaction.
    ReadCommitted,
}

choices!(IsolationLevel {
    "read_uncommitted" => Self::ReadUncommitted,
    "read_committed" => Self::ReadCommitted,
});

/// The protocol with which a consumer group divides its partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupProtocol {
    /// One member assigns the partitions. Every broker has it.
    Classic,
    /// The broker assigns them, and members never stop together (KIP-848, Kafka 4.0 and later).
    Consumer,
}

choices!(GroupProtocol {
    "classic" => Self::Classic,
    "consumer" => Self::Consumer,
});

/// A built-in way to divide partitions under the classic protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AssignmentStrategy {
    /// Each topic is cut into ranges, so that equal partition numbers share a member.
    Range,
    /// All partitions are dealt out in turn.
    RoundRobin,
    /// Balanced, moving as few partitions as it can.
    Sticky,
    /// Like [`Sticky`](Self::Sticky), and partitions that do not move keep flowing.
    CooperativeSticky,
}

choices!(AssignmentStrategy {
    "range" | "org.apache.kafka.clients.consumer.RangeAssignor" => Self::Range,
    "roundrobin" | "org.apache.kafka.clients.consumer.RoundRobinAssignor" => Self::RoundRobin,
    "sticky" | "org.apache.kafka.clients.consumer.StickyAssignor" => Self::Sticky,
    "cooperative-sticky" | "org.apache.kafka.clients.consumer.CooperativeStickyAssignor" => Self::CooperativeSticky,
});

/// What a client does when none of the brokers that it knows answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MetadataRecovery {
    /// It tries the bootstrap addresses too.
    Rebootstrap,
    /// It keeps to the brokers that it knows.
    None,
}

choices!(MetadataRecovery {
    "rebootstrap" => Self::Rebootstrap,
    "none" => Self::None,
});

/// Where a consumer starts in a partition for which it has no valid offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OffsetReset {
    /// At the oldest record.
    Earliest,
    /// After the newest record.
    Latest,
    /// At the first record that is at most this old.
    ByDuration(Duration),
    /// Nowhere: receiving fails until you seek.
    None,
}

impl Value for OffsetReset {
    fn parse(text: &str) -> Option<Self> {
        match text.to_ascii_lowercase().as_str() {
            "earliest" | "smallest" | "beginning" => Some(Self::Earliest),
            "latest" | "largest" | "end" => Some(Self::Latest),
            "none" | "error" => Some(Self::None),
            other => iso_duration(other.strip_prefix("by_duration:")?).map(Self::ByDuration),
        }
    }

    fn accepted() -> String {
        "earliest, latest, none or by_duration:PnDTnHnMnS".into()
    }
}

/// Reads the part of ISO 8601 that Java's `Duration` does, in lower case.
fn iso_duration(text: &str) -> Option<Duration> {
    let text = text.strip_prefix('p')?;
    let (days, time) = text.split_once('t').unwrap_or((text, ""));
    let mut total = None;
    for (mut rest, units) in
        [(days, &[('d', 86_400.0)][..]), (time, &[('h', 3600.0), ('m', 60.0), ('s', 1.0)])]
    {
        for (unit, seconds) in units {
            if let Some((number, after)) = rest.split_once(*unit) {
                *total.get_or_insert(0.0) +=
                    number.parse::<f64>().ok().filter(|it| *it >= 0.0)? * seconds;
                rest = after;
            }
        }
        if !rest.is_empty() {
            return None;
        }
    }
    Duration::try_from_secs_f64(total?).ok()
}
