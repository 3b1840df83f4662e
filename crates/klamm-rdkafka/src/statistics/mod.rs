//! Figures in the form of librdkafka's statistics. These are filled in:
//!
//! | Of | Fields |
//! |---|---|
//! | Every client | `name`, `client_id`, `client_type`, `ts`, `time`, `age`, `msg_max`, `msg_size_max`, `tx`, `tx_bytes`, `rx`, `rx_bytes` |
//! | A producer | `msg_cnt`, `msg_size`, `txmsgs`, `txmsg_bytes`; in a partition, `broker`, `leader`, `txmsgs`, `txbytes` |
//! | A consumer | `rxmsgs`, `rxmsg_bytes`; in `cgrp`, `state`, `join_state`, `rebalance_cnt`, `assignment_size`; in a partition, `desired`, `fetch_state`, `next_offset`, `app_offset`, `stored_offset`, `committed_offset`, `hi_offset`, `ls_offset`, `consumer_lag`, `consumer_lag_stored` |
//! | A broker | `name`, `nodeid`, `nodename`, `source`, `state`, `tx`, `txbytes`, `txerrs`, `rx`, `rxbytes`, `connects`, `rtt`, `throttle` |
//! | A window | `cnt`, `min`, `max`, `avg`, `sum` and the percentiles |
//!
//! klamm does not know the others. They are -1, or if they cannot be that, 0, `false`, empty or `None`.
//! A request counts in `tx` once it is answered, and a window is not reset between reports.

mod fill;

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

/// What stands for a figure that is not known.
trait Unknown: Default {
    fn unknown() -> Self {
        Self::default()
    }
}

impl Unknown for i32 {
    fn unknown() -> Self {
        -1
    }
}

impl Unknown for i64 {
    fn unknown() -> Self {
        -1
    }
}

impl Unknown for u64 {}
impl Unknown for bool {}
impl Unknown for String {}
impl<T> Unknown for Option<T> {}
impl<K, V> Unknown for HashMap<K, V> {}

macro_rules! figures {
    ($($(#[$doc:meta])* $name:ident { $($(#[$rename:meta])? $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, Deserialize, Serialize)]
        #[expect(missing_docs, reason = "the module lists them")]
        pub struct $name {
            $($(#[$rename])? pub $field: $type,)*
        }

        impl Unknown for $name {
            fn unknown() -> Self {
                Self { $($field: Unknown::unknown(),)* }
            }
        }
    )*};
}

figures! {
    /// A client as a whole.
    Statistics {
        name: String, client_id: String, #[serde(rename = "type")] client_type: String, ts: i64,
        time: i64, age: i64, replyq: i64, msg_cnt: u64, msg_size: u64, msg_max: u64,
        msg_size_max: u64, tx: i64, tx_bytes: i64, rx: i64, rx_bytes: i64, txmsgs: i64,
        txmsg_bytes: i64, rxmsgs: i64, rxmsg_bytes: i64, simple_cnt: i64, metadata_cache_cnt: i64,
        brokers: HashMap<String, Broker>, topics: HashMap<String, Topic>,
        cgrp: Option<ConsumerGroup>, eos: Option<ExactlyOnceSemantics>,
    }
    /// The connections to one broker.
    Broker {
        name: String, nodeid: i32, nodename: String, source: String, state: String, stateage: i64,
        outbuf_cnt: i64, outbuf_msg_cnt: i64, waitresp_cnt: i64, waitresp_msg_cnt: i64, tx: u64,
        txbytes: u64, txerrs: u64, txretries: u64, txidle: i64, req_timeouts: u64, rx: u64,
        rxbytes: u64, rxerrs: u64, rxcorriderrs: u64, rxpartial: u64, rxidle: i64,
        req: HashMap<String, i64>, zbuf_grow: u64, buf_grow: u64, wakeups: Option<u64>,
        connects: Option<i64>, disconnects: Option<i64>, int_latency: Option<Window>,
        outbuf_latency: Option<Window>, rtt: Option<Window>, throttle: Option<Window>,
        toppars: HashMap<String, TopicPartition>,
    }
    /// Times in microseconds, since the client was made.
    Window {
        min: i64, max: i64, avg: i64, sum: i64, cnt: i64, stddev: i64, hdrsize: i64, p50: i64,
        p75: i64, p90: i64, p95: i64, p99: i64, p99_99: i64, outofrange: i64,
    }
    /// A partition's name.
    TopicPartition {
        topic: String, partition: i32,
    }
    /// One topic that the client reads or writes.
    Topic {
        topic: String, metadata_age: i64, batchsize: Window, batchcnt: Window,
        partitions: HashMap<i32, Partition>,
    }
    /// One partition of it.
    Partition {
        partition: i32, broker: i32, leader: i32, desired: bool, unknown: bool, msgq_cnt: i64,
        msgq_bytes: u64, xmit_msgq_cnt: i64, xmit_msgq_bytes: u64, fetchq_cnt: i64,
        fetchq_size: u64, fetch_state: String, query_offset: i64, next_offset: i64, app_offset: i64,
        stored_offset: i64, committed_offset: i64, eof_offset: i64, lo_offset: i64, hi_offset: i64,
        ls_offset: i64, consumer_lag: i64, consumer_lag_stored: i64, txmsgs: u64, txbytes: u64,
        rxmsgs: u64, rxbytes: u64, msgs: u64, rx_ver_drops: u64, msgs_inflight: i64,
        next_ack_seq: i64, next_err_seq: i64, acked_msgid: u64,
    }
    /// A consumer's membership.
    ConsumerGroup {
        state: String, stateage: i64, join_state: String, rebalance_age: i64, rebalance_cnt: i64,
        rebalance_reason: String, assignment_size: i32,
    }
    /// An idempotent producer's state.
    ExactlyOnceSemantics {
        idemp_state: String, idemp_stateage: i64, txn_state: String, txn_stateage: i64,
        txn_may_enq: bool, producer_id: i64, producer_epoch: i64, epoch_cnt: i64,
    }
}
