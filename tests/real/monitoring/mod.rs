//! What an on-call engineer sees: health, logs, alerts, and the metrics that brokers ask for.

mod pushed;
mod recording;
mod stalls;
