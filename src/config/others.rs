//! The properties of programs that are no clients. People keep one file for several tools, and Java's
//! clients pass over what they do not use.

use super::names;

/// Each program, and its names. They are separated by white space, and a `*` at the end stands for
/// anything.
pub(super) const OTHERS: &[(&str, &str)] = &[
    (
        "brokers",
        "add.partitions.* advertised.* allow.everyone.* alter.* authorizer.* auto.create.topics.enable \
         auto.leader.* background.threads broker.* client.quota.* connection.failed.* connections.max.reauth.ms \
         control.plane.* controlled.* controller.* cordoned.* create.topic.* default.replication.factor \
         delegation.token.* delete.* early.start.* fetch.purgatory.* follower.* group.consumer.* \
         group.coordinator.* group.initial.* group.max.* group.min.* group.share.* group.streams.* \
         initial.broker.* inter.broker.* kafka.metrics.* leader.imbalance.* listener.* listeners listeners.* log.* \
         max.connection.* max.connections* max.decompressed.message.bytes max.incremental.* \
         max.request.partition.* metadata.log.* metadata.max.idle.interval.ms metadata.max.retention.* \
         min.insync.replicas node.id num.* offset.metadata.* offsets.* password.encoder.* principal.builder.* \
         process.roles queued.max.request.bytes queued.max.requests quota.* remote.* replica.* \
         replication.quota.* reserved.broker.* sasl.enabled.mechanisms sasl.mechanism.controller.protocol \
         sasl.mechanism.inter.broker.protocol sasl.oauthbearer.allow.unverified.* \
         sasl.oauthbearer.clock.skew.seconds sasl.oauthbearer.expected.* sasl.oauthbearer.jwks.* sasl.server.* \
         security.inter.broker.protocol server.max.* share.coordinator.* share.fetch.purgatory.* \
         socket.listen.* socket.request.max.bytes ssl.allow.* ssl.client.auth ssl.principal.* super.users \
         telemetry.max.bytes transaction.abort.* transaction.max.timeout.ms transaction.partition.* \
         transaction.remove.* transaction.state.* transactional.id.expiration.ms unclean.* unstable.*",
    ),
    ("ZooKeeper", "zookeeper.* clientport datadir maxclientcnxns ticktime initlimit synclimit"),
    (
        "Kafka Connect",
        "access.control.* admin.* config.action.reload config.storage.* connect.* connector.* consumer.* errors.* \
         exactly.once.* header.converter* inter.worker.* key.converter* name offset.flush.* offset.storage.* \
         plugin.discovery plugin.path predicates* producer.* rebalance.timeout.ms response.http.* rest.* \
         scheduled.rebalance.* status.storage.* task.* tasks.* topic.creation.* topic.tracking.* topics \
         topics.regex transaction.boundary* transforms* value.converter* worker.*",
    ),
    (
        "Kafka Streams",
        "acceptable.recovery.lag application.* buffered.records.* built.in.* cache.max.* commit.interval.ms \
         default.client.supplier default.deserialization.* default.dsl.store default.key.* default.list.* \
         default.production.* default.timestamp.* default.value.* default.windowed.* deserialization.exception.* \
         dsl.store.* ensure.explicit.* global.consumer.* main.consumer.* max.task.idle.ms max.warmup.replicas \
         poll.ms probing.rebalance.* processing.* processor.wrapper.* production.exception.* rack.aware.* \
         repartition.* replication.factor restore.consumer.* rocksdb.* state.* statestore.* topology.* \
         upgrade.from window.size.ms windowed.* windowstore.*",
    ),
    ("ksqlDB and Confluent's tools", "ksql.* confluent.* kafkastore.* kafka.rest.*"),
    ("login plug-ins", "oauth.* aws.* azure.* gcp.* java.security.* sun.security.*"),
    ("kcat", "kcat.* kafkacat.*"),
];

/// The program that a name belongs to, unless it is more likely a mistyped one of a client.
pub(super) fn owner(name: &str) -> Option<&'static str> {
    let (owner, _) = OTHERS.iter().find(|(_, names)| names::list_has(names, name))?;
    (!names::is_known(name) && !names::is_near_miss(name)).then_some(*owner)
}

/// Returns whether the name is another program's.
pub(super) fn skip(name: &str) -> bool {
    let Some(owner) = owner(name) else { return false };
    tracing::info!("skipping the setting {}: it is for {owner}", names::printable(name));
    true
}
