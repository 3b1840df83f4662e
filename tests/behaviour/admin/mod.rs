//! Administration. What a call did is checked through the helpers' own codec where they can see it.

mod configs;
mod example;
mod groups;
mod offsets;
mod retries;
mod topics;
mod transactions;

use std::fmt::Debug;

use klamm::admin::Outcomes;
use klamm::{Client, Error, Record};

/// The values in the order of their items.
#[track_caller]
fn values<K: Ord, T>(outcomes: Outcomes<K, T>) -> Vec<T> {
    outcomes.into_result().unwrap().into_values().collect()
}

/// The error of a call on one item.
#[track_caller]
fn refusal<K: Ord + Debug, T: Debug>(outcomes: Outcomes<K, T>) -> Error {
    outcomes.into_result().unwrap_err()
}

/// Writes a record with each timestamp.
async fn write(client: &Client, topic: &str, partition: i32, timestamps: &[i64]) {
    let producer = client.producer().build().unwrap();
    for timestamp in timestamps {
        let record = Record::new(topic, "v").partition(partition).timestamp(*timestamp);
        producer.send(record).await.unwrap().detach();
    }
    producer.close().await.unwrap();
}
