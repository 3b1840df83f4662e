//! The properties of other clients that are no row of ours, and what becomes of each.

use super::names::list_has;
use super::table::MAX;
use super::values::whole_number;
use crate::error::{Error, ErrorKind, Result};

pub(super) struct Foreign {
    /// Separated by white space. A `*` at the end stands for anything.
    pub(super) names: &'static str,
    pub(super) treatment: Treatment,
    pub(super) reason: &'static str,
}

pub(super) enum Treatment {
    /// Leaving it out changes nothing that a program could depend on.
    Skip,
    /// Refused, unless it is empty or one of these values, which ask for what klamm does anyway.
    /// A Java class is given without its package.
    Only(&'static [&'static str]),
}

const fn skip(names: &'static str, reason: &'static str) -> Foreign {
    Foreign { names, treatment: Treatment::Skip, reason }
}

const fn only(names: &'static str, values: &'static [&str], reason: &'static str) -> Foreign {
    Foreign { names, treatment: Treatment::Only(values), reason }
}

const fn refuse(names: &'static str, reason: &'static str) -> Foreign {
    only(names, &[], reason)
}

const TLS: &str = "TLS is done by tls.backend, or as ClientBuilder::rustls_config says";
const RENEWAL: &str = "tokens are renewed at 70% of their life, and retried with the connection";
const VALIDATION: &str = "tokens are validated by the broker, not by the client";
const PROVIDER: &str = "other ways to get a token go in ClientBuilder::token_provider";

/// The first entry that matches a name applies.
pub(super) const FOREIGN: &[Foreign] = &[
    skip(
        "key.serializer* value.serializer* key.deserializer* value.deserializer* \
         serializer.encoding deserializer.encoding spring.json.* spring.deserializer.*",
        "keys and values are bytes",
    ),
    skip(
        "schema.registry.* basic.auth.* bearer.auth.* auto.register.schemas use.latest.version \
         latest.compatibility.strict normalize.schemas specific.avro.reader specific.protobuf.* \
         json.value.type json.key.type key.subject.name.strategy value.subject.name.strategy",
        "it is for a schema registry's client",
    ),
    skip(
        "metric.reporters metrics.* auto.include.jmx.reporter statistics.interval.ms \
         confluent.monitoring.*",
        "there are no JMX or callback statistics: call metrics()",
    ),
    skip(
        "debug log_level log.queue log.thread.name log.connection.close",
        "logging is configured in `tracing`",
    ),
    skip(
        "api.version.request api.version.request.timeout.ms api.version.fallback.ms \
         broker.version.fallback",
        "versions are always negotiated",
    ),
    skip(
        "client.dns.lookup broker.address.ttl broker.address.family bootstrap.resolve.timeout.ms",
        "each new connection resolves its host and tries every address",
    ),
    skip(
        "socket.keepalive.enable socket.nagle.disable",
        "keepalive is on and Nagle's delay is off",
    ),
    skip(
        "socket.max.fails socket.blocking.max.ms reconnect.backoff.jitter.ms \
         metadata.recovery.rebootstrap.trigger.ms topic.metadata.refresh.fast.* \
         topic.metadata.refresh.sparse topic.metadata.propagation.max.ms \
         coordinator.query.interval.ms fetch.error.backoff.ms fetch.queue.backoff.ms",
        "retries follow retry.backoff.ms and reconnect.backoff.ms",
    ),
    skip(
        "queue.buffering.max.messages queue.buffering.backpressure.threshold batch.num.messages \
         message.copy.max.bytes buffer.memory.allocation.strategy",
        "the producer is bounded in bytes, by buffer.memory and batch.size",
    ),
    skip(
        "queued.min.messages consume.callback.max.messages",
        "the consumer is bounded in bytes, by fetch.buffer.bytes",
    ),
    skip(
        "sticky.partitioning.linger.ms partitioner.adaptive.partitioning.enable \
         partitioner.availability.timeout.ms partitioner.rack.aware",
        "it only tunes how records without a key are spread",
    ),
    skip("delivery.report.only.error produce.offset.report", "each send has its own Delivery"),
    skip(
        "auto.commit.enable topic.auto.commit.* topic.enable.auto.commit",
        "librdkafka's groups ignore it too: set enable.auto.commit",
    ),
    skip("share.acknowledgement.mode", "each shared record is acknowledged by a call of its own"),
    skip("share.acquire.mode", "records are counted exactly if max.poll.records is set"),
    skip(
        "builtin.features enabled_events enable.random.seed internal.* offset.store.path \
         offset.store.sync.interval.ms go.* dotnet.*",
        "it is internal to another client",
    ),
    only("transaction.two.phase.commit.enable", &["false"], "two-phase commit is not supported"),
    only(
        "partitioner.class",
        &["DefaultPartitioner", "RoundRobinPartitioner", "UniformStickyPartitioner"],
        "keys would go to other partitions; use ProducerBuilder::partitioner or Record::partition",
    ),
    only("partitioner.ignore.keys", &["true", "false"], "it is a boolean"),
    refuse(
        "interceptor.classes plugin.library.paths",
        "plug-ins cannot be loaded; do their work around send and recv",
    ),
    refuse(
        "share.auto.offset.reset share.isolation.level share.record.lock.duration.ms \
         share.delivery.count.limit",
        "it is a property of the group, which is set on the brokers",
    ),
    refuse("bootstrap.controllers", "klamm connects only to brokers; use bootstrap.servers"),
    only("group.protocol.type", &["consumer"], "only consumer groups can be joined"),
    only("offset.store.method", &["broker"], "offsets are committed to the brokers"),
    only("queuing.strategy", &["fifo"], "records are sent in order"),
    only(
        "ssl.keystore.type ssl.truststore.type",
        &["JKS", "PKCS12", "PEM"],
        "a store's format is recognised by its content, and must be one of these three",
    ),
    only("ssl.keymanager.algorithm ssl.trustmanager.algorithm", &["PKIX", "SunX509"], TLS),
    only("ssl.ca.certificate.stores", &["Root"], "name the certificates in ssl.ca.location"),
    only("ssl.engine.id", &["dynamic"], TLS),
    refuse("security.providers ssl.provider ssl.secure.random.implementation ssl.engine.*", TLS),
    skip("sasl.kerberos.ticket.renew.*", "tickets are renewed at 80% of their life"),
    skip(
        "sasl.kerberos.principal.to.local.rules sasl.kerberos.domain.name sasl.kerberos.realm",
        "the system's Kerberos library names the brokers",
    ),
    only(
        "sasl.login.callback.handler.class sasl.client.callback.handler.class",
        &[
            "OAuthBearerLoginCallbackHandler",
            "JaasClientOauthLoginCallbackHandler",
            "IAMClientCallbackHandler",
            "IAMOAuthBearerLoginCallbackHandler",
        ],
        PROVIDER,
    ),
    only("sasl.oauthbearer.method", &["default", "oidc"], PROVIDER),
    only(
        "sasl.oauthbearer.jwt.retriever.class",
        &[
            "DefaultJwtRetriever",
            "ClientCredentialsJwtRetriever",
            "FileJwtRetriever",
            "JwtBearerJwtRetriever",
        ],
        PROVIDER,
    ),
    only("sasl.oauthbearer.metadata.authentication.type", &["none", "azure_imds"], PROVIDER),
    refuse("sasl.login.class", PROVIDER),
    skip("sasl.login.refresh.* sasl.login.retry.*", RENEWAL),
    only(
        "sasl.oauthbearer.jwt.validator.class",
        &["DefaultJwtValidator", "ClientJwtValidator"],
        VALIDATION,
    ),
    skip("sasl.oauthbearer.scope.claim.name sasl.oauthbearer.sub.claim.name", VALIDATION),
];

impl Foreign {
    pub(super) fn find(name: &str) -> Option<&'static Self> {
        FOREIGN.iter().find(|foreign| list_has(foreign.names, name))
    }

    pub(super) fn apply(&self, name: &str, value: &str) -> Result<()> {
        let name = super::names::printable(name);
        let Treatment::Only(values) = self.treatment else {
            tracing::info!("skipping the setting {name}: {}", self.reason);
            return Ok(());
        };
        let class = value.rsplit('.').next().unwrap_or(value);
        let problem = match values {
            _ if value.is_empty() => return Ok(()),
            _ if values.iter().any(|it| it.eq_ignore_ascii_case(class)) => return Ok(()),
            [] => "is not supported".into(),
            values => format!("can only be {}", values.join(" or ")),
        };
        Err(Error::new(ErrorKind::Unsupported, format!("{name} {problem}: {}", self.reason)))
    }
}

/// librdkafka's sizes in KiB, and the settings in bytes that they become.
pub(super) const IN_KIB: [(&str, &str); 2] = [
    ("queue.buffering.max.kbytes", "buffer.memory"),
    ("queued.max.messages.kbytes", "fetch.buffer.bytes"),
];

/// What librdkafka sets for each topic, and so also takes with `topic.` before it.
const OF_A_TOPIC: &str = "acks request.required.acks request.timeout.ms message.timeout.ms \
    delivery.timeout.ms queuing.strategy produce.offset.report partitioner compression.codec \
    compression.type compression.level auto.offset.reset offset.store.* consume.callback.max.messages";

/// Other clients take any of these from 0, and ours begin higher.
const LEAST_VALUES: [(&str, i128); 7] = [
    ("buffer.memory", 1024),
    ("default.api.timeout.ms", 1),
    ("fetch.max.bytes", 1),
    ("max.partition.fetch.bytes", 1),
    ("max.request.size", 100),
    ("request.timeout.ms", 1),
    ("transaction.timeout.ms", 100),
];

pub(super) fn without_topic_prefix(name: &str) -> Option<&str> {
    name.strip_prefix("topic.").filter(|name| list_has(OF_A_TOPIC, name))
}

pub(super) fn is_skipped(name: &str) -> bool {
    Foreign::find(name).is_some_and(|it| matches!(it.treatment, Treatment::Skip))
}

/// Our name and value for a property that another client counts or spells differently. `None` if it
/// says nothing.
pub(super) fn translate<'a>(name: &'a str, value: &str) -> Result<Option<(&'a str, String)>> {
    let (name, number) = (without_topic_prefix(name).unwrap_or(name), whole_number(value));
    if let Some((_, ours)) = IN_KIB.iter().find(|(theirs, _)| *theirs == name) {
        let refusal = || Error::config(format!("{name} takes a whole number from 1"));
        let kib = number.filter(|kib| *kib >= 1).ok_or_else(refusal)?;
        return Ok(Some((ours, kib.saturating_mul(1024).to_string())));
    }
    let is = |word: &str| value.rsplit('.').next().is_some_and(|it| it.eq_ignore_ascii_case(word));
    let ignores_keys = match name {
        "partitioner.class" => is("RoundRobinPartitioner") || is("UniformStickyPartitioner"),
        _ => name == "partitioner.ignore.keys" && is("true"),
    };
    let least = LEAST_VALUES.iter().find(|(known, _)| *known == name).map_or(0, |it| it.1);
    let value = match (name, number) {
        _ if ignores_keys => return Ok(Some(("partitioner", "random".into()))),
        ("compression.codec" | "compression.type", _) if is("inherit") => return Ok(None),
        // The ways to say "never".
        ("message.timeout.ms" | "delivery.timeout.ms" | "auto.commit.interval.ms", Some(0))
        | ("topic.metadata.refresh.interval.ms", Some(-1 | 0)) => MAX.to_string(),
        (_, Some(number)) if number == i64::MAX.into() && name.ends_with(".ms") => MAX.to_string(),
        (_, Some(number)) if (0..least).contains(&number) => least.to_string(),
        ("connections.max.idle.ms", Some(..0)) => "0".into(),
        // librdkafka's way to ask for the platform's certificates.
        ("ssl.ca.location" | "https.ca.location", _) if value == "probe" => String::new(),
        _ => value.into(),
    };
    Ok(Some((name, value)))
}
