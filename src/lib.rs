//! A native Apache Kafka client on tokio.
//!
//! Start with a [`Client`], and make a [`Producer`], a [`Consumer`], a [`TransactionalProducer`], a
//! [`ShareConsumer`] or an [`Admin`] from it.
//!
//! ```no_run
//! # async fn example() -> klamm::Result<()> {
//! use klamm::{Client, Record};
//!
//! let client = Client::builder("localhost:9092").connect().await?;
//!
//! let producer = client.producer().build()?;
//! producer.send(Record::new("orders", "paid").key("o-17")).await?.await?;
//!
//! let mut consumer = client.consumer().group_id("billing").subscribe(["orders"])?;
//! for record in &consumer.recv().await? {
//!     println!("{:?}", record.value());
//! }
//! # Ok(()) }
//! ```
//!
//! Every setting has a typed method on its builder, and its Kafka name through `set`. The manual is
//! in the `docs` folder of the source.
//!
//! # Features
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `gzip`, `lz4`, `snappy`, `zstd` | yes | That codec. |
//! | `tls` | yes | `SSL` and `SASL_SSL`, with PEM certificates and keys. |
//! | `keystores` | yes | PKCS#12 and JKS stores, and encrypted keys. |
//! | `scram` | yes | SCRAM-SHA-256 and SCRAM-SHA-512. |
//! | `aws-lc-rs` | | `tls` and `keystores` with aws-lc-rs beside ring, or in its place. |
//! | `openssl` | | `tls.backend=openssl`, on the system's library. |
//! | `oidc` | | OAUTHBEARER tokens from an OpenID Connect provider or a file. |
//! | `kerberos` | | GSSAPI, on the system's library. |
//! | `proxy` | | SOCKS5 and HTTP CONNECT proxies. |
//! | `rustls-023` | | A `rustls` configuration of your own. |
//! | `blocking` | | A producer and a consumer for programs without a runtime. |
//! | `json` | | Keys and values through serde. |
//! | `schema-registry-converter-6` | | Avro and Protobuf with a schema registry. |
//! | `serde-1` | | Checkpoints and prepared transactions through serde. |
//! | `metrics-025` | | Export to a recorder of the `metrics` crate. |
//! | `opentelemetry-033` | | W3C trace context in record headers. |
//! | `testing` | | A Kafka cluster inside the process, for your tests. |
#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(not(test), warn(unused_crate_dependencies))]

#[cfg(feature = "_keystores")]
use pkcs5 as _; // only to turn its cipher on

pub mod admin;
mod batch;
#[cfg(feature = "_bench")]
#[doc(hidden)]
pub mod bench;
#[cfg(feature = "blocking")]
pub mod blocking;
mod checkpoint;
mod client;
mod cluster;
mod config;
mod consumer;
mod engine;
mod error;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
mod group;
pub mod health;
pub mod metrics;
mod net;
mod processing;
mod producer;
mod sasl;
#[cfg(feature = "schema-registry-converter-6")]
pub mod schema_registry;
mod share;
#[cfg(feature = "testing")]
pub mod testing;
mod types;
mod util;
mod wire;

#[doc(inline)]
pub use admin::{Admin, NewTopic};
pub use batch::Headers;
pub use checkpoint::Checkpoint;
pub use client::{Client, ClientBuilder};
pub use config::{
    Acks, AssertionAlgorithm, AssignmentStrategy, CommitMode, GroupProtocol, IsolationLevel,
    KeyHash, LoginOptions, MetadataRecovery, OffsetReset, OidcGrant, SaslMechanism,
    SecurityProtocol, TlsBackend,
};
pub use consumer::{
    Commit, Committer, Consumer, ConsumerBuilder, Controller, Event, Gap, GapCause, OwnedRecord,
    Position, RecordRef, Records, RecordsIntoIter, RecordsIter, Revocation, SeekTo,
};
pub use error::{BoxError, Error, ErrorCode, ErrorKind, Result};
pub use group::{GroupOffsets, assignor};
#[doc(inline)]
pub use health::Health;
pub use net::{Dialer, Socket, TcpDialer};
#[cfg(feature = "json")]
pub use processing::Json;
#[cfg(feature = "opentelemetry-033")]
pub use processing::TraceHeaders;
pub use processing::{
    Backlog, Batches, CaughtUp, Concurrent, Decode, DecodeError, Decoder, DecodingConsumer, Encode,
    Encoder, ExactlyOnce, HandlerError, Order, PartitionStream, PartitionStreams, Plain,
    ProducerSink, RecordPart, RecordStream, ShareConcurrent, Step,
};
pub use producer::{
    Delivery, OwnedTransaction, PartitionQuery, Partitioner, PreparedTransaction, Producer,
    ProducerBuilder, Receipt, Record, RecordBuf, Refused, Report, ReportingProducer, Reports,
    Transaction, TransactionalProducer,
};
pub use sasl::Token;
pub use share::{Acknowledgement, ShareConsumer, ShareConsumerBuilder, ShareRecord};
pub use types::{BrokerAddress, Compression, Header, TopicPartition};

/// Compiles the Rust in the manual. `testing` has its own page as its documentation.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/admin.md")]
    struct Admin;
    #[doc = include_str!("../docs/configuration.md")]
    struct Configuration;
    #[doc = include_str!("../docs/consuming.md")]
    struct Consuming;
    #[doc = include_str!("../docs/groups.md")]
    struct Groups;
    #[doc = include_str!("../docs/guarantees.md")]
    struct Guarantees;
    #[doc = include_str!("../docs/migrating.md")]
    struct Migrating;
    #[doc = include_str!("../docs/processing.md")]
    struct Processing;
    #[doc = include_str!("../docs/producing.md")]
    struct Producing;
    #[doc = include_str!("../docs/recipes.md")]
    struct Recipes;
    #[doc = include_str!("../docs/security.md")]
    struct Security;
    #[doc = include_str!("../docs/share-groups.md")]
    struct ShareGroups;
    #[doc = include_str!("../docs/monitoring.md")]
    struct Monitoring;
    #[doc = include_str!("../docs/tuning.md")]
    struct Tuning;
}
