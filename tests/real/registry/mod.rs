//! Avro and Protobuf on Apicurio Registry.

mod formats;
mod outages;
mod rig;

use klamm::schema_registry::{Avro, Protobuf, Registry};
use klamm::{Encoder, RecordPart};
use serde::{Deserialize, Serialize};
use support::RealKafka;

use rig::Apicurio;

const AVRO_ORDER: &str = r#"{"type": "record", "name": "Order", "namespace": "shop", "fields": [
    {"name": "item", "type": "string"}, {"name": "cents", "type": "long"}]}"#;

/// The order is neither the first message nor at the top, so it needs both of its indexes.
const PROTOBUF_ORDER: &str = r#"syntax = "proto3"; package shop;
    message Refund { string item = 1; int64 cents = 2; }
    message Cart { message Order { string item = 1; int64 cents = 2; } }"#;

#[derive(Clone, PartialEq, Serialize, Deserialize, prost::Message)]
struct Order {
    #[prost(string, tag = "1")]
    item: String,
    #[prost(int64, tag = "2")]
    cents: i64,
}

fn tea(cents: i64) -> Order {
    Order { item: "tea".into(), cents }
}

fn avro(registry: &Registry) -> Avro<Order> {
    Avro::new(registry).register(AVRO_ORDER, [])
}

fn protobuf(registry: &Registry) -> Protobuf<Order> {
    Protobuf::new(registry, "shop.Cart.Order").register(PROTOBUF_ORDER, [])
}

async fn value<T>(encoder: &dyn Encoder<T>, topic: &str, content: &T) -> Vec<u8> {
    encoder.encode(content, RecordPart::value(topic)).await.unwrap().unwrap().into()
}

/// One test, so that Apicurio starts once and is killed at the end.
#[tokio::test]
async fn on_apicurio() {
    let apicurio = Apicurio::start().await;
    let kafka = RealKafka::shared().await;

    formats::java_and_klamm_read_each_other(&kafka, &apicurio).await;
    formats::older_and_newer_schemas_are_read(&apicurio).await;
    formats::bad_records_are_final_and_the_next_is_read(&kafka, &apicurio).await;
    formats::what_cannot_be_written_is_final(&apicurio).await;
    formats::the_example_reads_what_it_wrote(&kafka, &apicurio).await;

    outages::each_failure_is_retriable_and_passes(&apicurio, avro).await;
    outages::each_failure_is_retriable_and_passes(&apicurio, protobuf).await;
    outages::a_wrong_address_blames_no_record(&apicurio).await;
    outages::a_loop_loses_nothing(&kafka, &apicurio).await;
    outages::handlers_send_only_bad_records_to_dead_letters(&kafka, &apicurio).await;
}
