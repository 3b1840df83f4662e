//! `klamm-rdkafka` under the name `rdkafka`, for programs that depend on that crate indirectly.

pub use klamm_rdkafka::*;
