//! The settings of a client, and those that each of its handles may override.

use std::time::Duration;

use super::table::MAX;
use super::{Addresses, MetadataRecovery, VersionCaps};
use crate::util::{Backoff, Secret};

macro_rules! connection_settings {
    ($then:ident) => {
        $then! {
            ConnectionSettings as connection;

            /// The brokers to ask first. The rest of the cluster is learned from them. To give them
            /// as text, call `.brokers("a:9092,b:9092")`.
            bootstrap_servers: Addresses = "", ["bootstrap.servers", "metadata.broker.list"];
            /// A proxy for the connections to brokers: `socks5://host:port`, or `http://host:port`
            /// for HTTP CONNECT. Any `user:password@` goes before the host. Needs the cargo feature
            /// `proxy`.
            proxy_url: Secret = "", ["proxy.url"];
            /// The timeout for opening a connection, including DNS, TCP, TLS and SASL. It doubles
            /// with each failure.
            connection_setup_timeout: Duration = "10000", ["socket.connection.setup.timeout.ms"], 1..=MAX;
            /// The most that `socket.connection.setup.timeout.ms` grows to while attempts keep
            /// failing.
            connection_setup_timeout_max: Duration = "30000", ["socket.connection.setup.timeout.max.ms"], 1..=MAX;
            /// The wait before connecting to a broker again. It doubles with each failure.
            reconnect_backoff: Duration = "50", ["reconnect.backoff.ms"], 0..=MAX;
            /// The longest wait before connecting to a broker again.
            reconnect_backoff_max: Duration = "1000", ["reconnect.backoff.max.ms"], 0..=MAX;
            /// An idle connection is closed after this long, or never if this is 0. The default is
            /// below Java's nine minutes, because cloud load balancers silently drop an idle
            /// connection after four.
            connections_max_idle: Duration = "180000", ["connections.max.idle.ms"], 0..=MAX;
            /// The size of each socket's send buffer. Below 1 it is left to the operating system,
            /// which then adapts it to the link.
            send_buffer: i32 = "-1", ["send.buffer.bytes", "socket.send.buffer.bytes"], -1..=MAX;
            /// The size of each socket's receive buffer. Below 1 it is left to the operating
            /// system.
            receive_buffer: i32 = "-1", ["receive.buffer.bytes", "socket.receive.buffer.bytes"], -1..=MAX;
            /// Caps the versions of requests, for a broker that advertises a version but mishandles
            /// it. Use the names in Kafka's protocol guide, as in `JoinGroup=5,Fetch=11`.
            max_api_versions: VersionCaps = "", ["api.version.max"];
            /// The largest response that is accepted from a broker.
            max_response_bytes: usize = "134217728", ["receive.message.max.bytes"], 1000..=MAX;
            /// The most memory that the lists and strings of one response may take once they are
            /// decoded. Records do not count. The default allows for two million partitions.
            max_decoded_response_bytes: usize = "268435456", ["max.decoded.response.bytes"], 16384..=MAX;
            /// How often metadata is refreshed when nothing fails, and so how soon new partitions
            /// and new topics that match a pattern are noticed.
            metadata_max_age: Duration = "300000", ["metadata.max.age.ms", "topic.metadata.refresh.interval.ms"], 0..=MAX;
            /// Whether to return to the bootstrap servers when no known broker responds.
            metadata_recovery: MetadataRecovery = "rebootstrap", ["metadata.recovery.strategy"];
            /// Whether each new connection is checked to lead to the client's cluster and to the
            /// intended broker. If false, the client moves to whichever cluster responds.
            check_cluster_id: bool = "true", ["metadata.cluster.check.enable"];
            /// Whether the client moves to another cluster, such as a standby, when no known broker
            /// responds and a bootstrap address leads to that cluster. Consumers then resume from
            /// the offsets committed in the new cluster, and transactional producers fail for good.
            follow_cluster: bool = "false", ["metadata.cluster.follow.enable"];
        }
    };
}

macro_rules! common_settings {
    ($then:ident) => {
        $then! {
            CommonSettings as common;

            /// The name that brokers use for this client in their logs and quotas.
            client_id: String = "klamm", ["client.id"];
            /// The rack or zone of this client. Consumers then fetch from a replica in it, if the
            /// brokers have a `replica.selector.class`.
            client_rack: String = "", ["client.rack"];
            /// Whether producers and consumers ask brokers to create topics that do not exist.
            allow_auto_create_topics: bool = "true", ["allow.auto.create.topics"];
            /// The timeout for one request, on top of any time that the request asks the broker to
            /// wait. On a timeout, the connection is closed and the request is retried.
            request_timeout: Duration = "30000", ["request.timeout.ms", "socket.timeout.ms"], 1..=MAX;
            /// The timeout for a call such as a commit, an offset lookup or creating a topic,
            /// including all retries. A consumer that has been stuck for this long returns the
            /// cause as an error.
            api_timeout: Duration = "60000", ["default.api.timeout.ms"], 1..=MAX;
            /// The timeout for closing a producer or a consumer.
            close_timeout: Duration = "30000", ["close.timeout.ms"], 0..=MAX;
            /// How long pending work may make no progress before `health()` reports it as stuck and
            /// a warning is logged. After a third of this time, `health()` reports it as degraded.
            stall_timeout: Duration = "30000", ["stall.timeout.ms"], 100..=MAX;
            /// Whether to push client metrics to brokers that subscribe to them (KIP-714).
            metrics_push: bool = "true", ["enable.metrics.push"];
            /// The wait before a failed request is tried again. It doubles with each failure.
            retry_backoff: Duration = "100", ["retry.backoff.ms"], 0..=MAX;
            /// The longest wait before a failed request is tried again.
            retry_backoff_max: Duration = "1000", ["retry.backoff.max.ms"], 0..=MAX;
        }
    };
}

pub(crate) use {common_settings, connection_settings};

connection_settings!(section);
common_settings!(section);

impl CommonSettings {
    pub(crate) fn backoff(&self) -> Backoff {
        Backoff::new(*self.retry_backoff, *self.retry_backoff_max)
    }
}
