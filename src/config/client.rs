//! The settings of a client, and those that each of its handles may override.

use std::time::Duration;

use super::table::MAX;
use super::{Addresses, MetadataRecovery, VersionCaps};
use crate::util::{Backoff, Secret};

macro_rules! connection_settings {
    ($then:ident) => {
        $then! {
            ConnectionSettings as connection;

            /// The brokers to ask first. The rest of the cluster is learned from them.
            bootstrap_servers: Addresses = "", ["bootstrap.servers", "metadata.broker.list"];
            /// A proxy to reach the brokers through: `socks5://host:port`, or `http://host:port` for
            /// HTTP CONNECT, with any `user:password@` before the host. It needs the cargo feature
            /// `proxy`.
            proxy_url: Secret = "", ["proxy.url"];
            /// The limit for opening a connection: name lookup, TCP and every handshake.
            connection_setup_timeout: Duration = "10000", ["socket.connection.setup.timeout.ms"], 1..=MAX;
            /// What that limit grows to while attempts keep failing.
            connection_setup_timeout_max: Duration = "30000", ["socket.connection.setup.timeout.max.ms"], 1..=MAX;
            /// The wait before connecting to a broker again. It doubles with each failure.
            reconnect_backoff: Duration = "50", ["reconnect.backoff.ms"], 0..=MAX;
            /// The longest wait before connecting to a broker again.
            reconnect_backoff_max: Duration = "1000", ["reconnect.backoff.max.ms"], 0..=MAX;
            /// An unused connection is closed after this long, or never if it is zero. Java waits
            /// nine minutes, but cloud load balancers silently forget a connection after four.
            connections_max_idle: Duration = "180000", ["connections.max.idle.ms"], 0..=MAX;
            /// The size of each socket's send buffer. Below 1 it is left to the operating system,
            /// which then adapts it to the link.
            send_buffer: i32 = "-1", ["send.buffer.bytes", "socket.send.buffer.bytes"], -1..=MAX;
            /// The size of each socket's receive buffer. Below 1 it is left to the operating
            /// system.
            receive_buffer: i32 = "-1", ["receive.buffer.bytes", "socket.receive.buffer.bytes"], -1..=MAX;
            /// The highest version of an API to use, for a broker that offers one which it misreads. Names
            /// are those of Kafka's protocol guide, as in `JoinGroup=5,Fetch=11`.
            max_api_versions: VersionCaps = "", ["api.version.max"];
            /// The largest response that is accepted from a broker.
            max_response_bytes: usize = "134217728", ["receive.message.max.bytes"], 1000..=MAX;
            /// The most memory that the lists and strings of one response may take once they are
            /// decoded. Records do not count. The default allows for two million partitions.
            max_decoded_response_bytes: usize = "268435456", ["max.decoded.response.bytes"], 16384..=MAX;
            /// How often metadata is refreshed when nothing fails, and so how soon new partitions
            /// and new topics that match a pattern are noticed.
            metadata_max_age: Duration = "300000", ["metadata.max.age.ms", "topic.metadata.refresh.interval.ms"], 0..=MAX;
            /// Whether to return to the bootstrap addresses when no known broker answers.
            metadata_recovery: MetadataRecovery = "rebootstrap", ["metadata.recovery.strategy"];
            /// Whether each new connection must lead to the client's cluster, and to the intended
            /// broker. Without that, the client moves to whichever cluster answers.
            check_cluster_id: bool = "true", ["metadata.cluster.check.enable"];
            /// Whether the client moves to another cluster, such as a standby, when no known broker
            /// answers and a bootstrap address leads there. Consumers then go on from the offsets
            /// that are committed there, and transactional producers end.
            follow_cluster: bool = "false", ["metadata.cluster.follow.enable"];
        }
    };
}

macro_rules! common_settings {
    ($then:ident) => {
        $then! {
            CommonSettings as common;

            /// The name under which brokers log this client and count its quotas.
            client_id: String = "klamm", ["client.id"];
            /// The rack or zone of this client. Consumers then fetch from a replica in it, if the
            /// brokers have a `replica.selector.class`.
            client_rack: String = "", ["client.rack"];
            /// Whether producers and consumers ask brokers to create topics that do not exist.
            allow_auto_create_topics: bool = "true", ["allow.auto.create.topics"];
            /// The limit for one request, on top of any time that the broker is asked to wait. When
            /// it passes, the connection is closed and the request is tried again.
            request_timeout: Duration = "30000", ["request.timeout.ms", "socket.timeout.ms"], 1..=MAX;
            /// The limit for a call such as a commit, a lookup or a topic's creation, with all its
            /// retries. A consumer that has been stuck for this long returns the cause as an error.
            api_timeout: Duration = "60000", ["default.api.timeout.ms"], 1..=MAX;
            /// The limit for closing a producer or a consumer.
            close_timeout: Duration = "30000", ["close.timeout.ms"], 0..=MAX;
            /// For how long work may wait without advancing until `health()` calls it stuck, and a
            /// warning is logged. After a third of this it is degraded.
            stall_timeout: Duration = "30000", ["stall.timeout.ms"], 100..=MAX;
            /// Whether to send metrics to brokers whose operators ask for them (KIP-714).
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
