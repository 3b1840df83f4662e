//! From librdkafka's properties and defaults to a klamm client.

use std::io;

use futures::future::BoxFuture;
use klamm::{BrokerAddress, ClientBuilder, Dialer, Socket};

use super::NativeClientConfig;
use super::table::MOCK_BROKERS;
use crate::types::RDKafkaType;

/// Where a program could tell klamm's default from librdkafka's.
const KEPT_DEFAULTS: [&str; 10] = [
    "client.id",
    "partitioner",
    "linger.ms",
    "message.timeout.ms",
    "queue.buffering.max.kbytes",
    "max.in.flight",
    "isolation.level",
    "auto.offset.reset",
    "group.protocol",
    "socket.connection.setup.timeout.ms",
];

const SHORTEST_TIMEOUT_MS: u64 = 250;

impl NativeClientConfig {
    pub(crate) fn mock_brokers(&self) -> i32 {
        self.number(MOCK_BROKERS) as i32
    }

    pub(crate) fn to_klamm(&self, role: RDKafkaType) -> ClientBuilder {
        let is_transactional = self.given("transactional.id").is_some();
        let is_classic =
            self.value("group.protocol").is_some_and(|it| it.eq_ignore_ascii_case("classic"));
        let dependent = [
            (
                "allow.auto.create.topics",
                Some(if role == RDKafkaType::RD_KAFKA_PRODUCER { "true" } else { "false" }),
            ),
            ("enable.idempotence", Some(if is_transactional { "true" } else { "false" })),
            (
                "message.timeout.ms",
                self.value("transaction.timeout.ms").filter(|_| is_transactional),
            ),
            (
                "partition.assignment.strategy",
                self.value("partition.assignment.strategy").filter(|_| is_classic),
            ),
            ("tls.backend", cfg!(feature = "ssl").then_some("openssl")),
            ("sasl.mechanisms", self.uses_sasl_by_default().then_some("GSSAPI")),
        ];
        let defaults =
            KEPT_DEFAULTS.into_iter().map(|name| (name, self.value(name))).chain(dependent);
        let defaults = defaults.filter_map(|(name, value)| Some((name, value?)));
        let given = self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        // A program often has a password that only some of its deployments use.
        let protocol = [("security.protocol", "plaintext")];
        let builder = ClientBuilder::from_properties(
            protocol.into_iter().chain(defaults).chain(given.filter(|it| it.0 != MOCK_BROKERS)),
        );
        // librdkafka looks for late records about once a second, so programs get away with far less.
        let builder = match self.number("message.timeout.ms") {
            1..SHORTEST_TIMEOUT_MS => builder.set("message.timeout.ms", SHORTEST_TIMEOUT_MS),
            _ => builder,
        };
        // klamm also counts the header of a record's batch.
        let builder = match self.given("message.max.bytes") {
            Some(_) => builder.set("message.max.bytes", self.number("message.max.bytes") + 64),
            None => builder,
        };
        match self.given("bootstrap.servers") {
            None if self.mock_brokers() == 0 => {
                builder.set("bootstrap.servers", "none.invalid").dialer(Nowhere)
            }
            _ => builder,
        }
    }

    /// Whether tokens are the application's to make.
    pub(crate) fn wants_tokens(&self) -> bool {
        let is =
            |name, word: &str| self.given(name).is_some_and(|it| it.eq_ignore_ascii_case(word));
        is("sasl.mechanisms", "OAUTHBEARER") && !is("sasl.oauthbearer.method", "oidc")
    }

    fn uses_sasl_by_default(&self) -> bool {
        let is_sasl = self
            .given("security.protocol")
            .is_some_and(|it| it.to_ascii_lowercase().starts_with("sasl"));
        is_sasl && self.given("sasl.jaas.config").is_none()
    }
}

/// librdkafka makes a client without brokers, and tests use that to see calls time out.
struct Nowhere;

impl Dialer for Nowhere {
    fn dial<'a>(&'a self, _: &'a BrokerAddress) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        Box::pin(async { Err(io::Error::other("bootstrap.servers is empty")) })
    }
}
