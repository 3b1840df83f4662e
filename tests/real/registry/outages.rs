//! A registry that fails, and then works again.

use std::error::Error as StdError;
use std::fmt::Debug;

use klamm::schema_registry::Registry;
use klamm::{DecodeError, Decoder, Encoder, Error, Plain, RecordBuf, RecordPart};
use support::{RealKafka, TestRecord, eventually, unique, within};
use tokio::sync::watch;

use super::rig::{Apicurio, Mode, PASSWORD, registry_at};
use super::{Order, avro, protobuf, tea, value};
use crate::decoding::member;

const FAILURES: [(Mode, &str); 8] = [
    (Mode::Cut, "http call to schema registry failed"),
    (Mode::Silent, "no answer in 2s"),
    (
        Mode::Answer("500 Oops\r\n\r\n{\"error_code\": 50001, \"message\": \"no store\"}"),
        "no store",
    ),
    (Mode::Answer("429 Slow down\r\n\r\n"), "429"),
    (Mode::Answer("404 No route\r\n\r\n<html>"), "404"),
    (Mode::Answer("401 No\r\n\r\n{\"error_code\": 401, \"message\": \"not hunter2\"}"), "401"),
    (Mode::Answer("200 OK\r\n\r\n<html>"), "could not parse"),
    (Mode::Answer("200 OK\r\ncontent-length: 99\r\n\r\n{\"schema"), "could not parse"),
];

fn assert_retriable_and_discreet(error: &(dyn StdError + 'static), cause: &str) {
    assert!(error.downcast_ref().is_some_and(Error::is_retriable), "{error}");
    assert!(error.to_string().contains(cause), "{cause}: {error}");
    for source in std::iter::successors(Some(error), |it| (*it).source()) {
        assert!(!format!("{source} {source:?}").contains(PASSWORD), "{source:?}");
    }
}

pub(super) async fn each_failure_is_retriable_and_passes<F>(
    apicurio: &Apicurio,
    format: fn(&Registry) -> F,
) where
    F: Encoder<Order> + Decoder<Order> + Debug,
{
    let (gateway, topic, order) = (apicurio.gateway().await, unique("topic"), tea(1));
    let bytes = value(&format(&apicurio.registry()), &topic, &order).await;
    let format = format(&gateway.impatient_registry());
    assert!(!format!("{format:?}").contains(PASSWORD));
    let both = async || {
        tokio::join!(
            RecordBuf::encode_with(&topic, &Plain, &(), &format, &order),
            format.decode(Some(&bytes), RecordPart::value(&topic))
        )
    };

    for (mode, cause) in FAILURES {
        gateway.set(mode);
        let (encoded, decoded) = within("both failures", both()).await;
        assert_retriable_and_discreet(&encoded.unwrap_err(), cause);
        assert_retriable_and_discreet(&*decoded.unwrap_err(), cause);
    }

    // A busy machine can make even a registry that works miss so short a timeout.
    gateway.set(Mode::Open);
    eventually("both to recover", async || matches!(both().await, (Ok(_), Ok(_)))).await;

    gateway.set(Mode::Cut);
    let (encoded, decoded) = both().await;
    assert_eq!(encoded.unwrap().get_value().unwrap(), &bytes);
    assert_eq!(decoded.unwrap(), order);
}

pub(super) async fn a_wrong_address_blames_no_record(apicurio: &Apicurio) {
    let bytes = value(&avro(&apicurio.registry()), &unique("topic"), &tea(1)).await;
    for (url, cause) in [
        (format!("{}/oops", apicurio.url()), "404"),
        (apicurio.url().replace("http://", &format!("app:{PASSWORD}@")), "builder error"),
        (apicurio.url().replace("http:", "https:"), "turn on a TLS feature"),
    ] {
        let avro = avro(&registry_at(&url));
        let decoded = Decoder::<Order>::decode(&avro, Some(&bytes), RecordPart::value("t")).await;
        assert_retriable_and_discreet(&*decoded.unwrap_err(), cause);
    }
}

pub(super) async fn a_loop_loses_nothing(kafka: &RealKafka, apicurio: &Apicurio) {
    let (topic, group, gateway) = (kafka.topic(1).await, unique("group"), apicurio.gateway().await);
    let (writer, mut records) = (avro(&apicurio.registry()), vec![TestRecord::tombstone("gone")]);
    for cents in 1..=20 {
        records.push(TestRecord::new(value(&writer, &topic, &tea(cents)).await));
    }
    kafka.java().produce(&topic, &records).await;

    gateway.set(Mode::Cut);
    let consumer = member(kafka, &group, &topic).await;
    let mut orders = consumer.decoding::<(), Option<Order>>(Plain, avro(&gateway.registry()));
    assert_eq!(within("the tombstone", orders.recv()).await.unwrap().1.unwrap().1, None);
    for _ in 0..3 {
        let error = within("an error", orders.recv()).await.unwrap_err();
        assert_retriable_and_discreet(&error, "the value at offset 1 of");
        let undecoded: &DecodeError = error.source().unwrap().downcast_ref().unwrap();
        assert_eq!(undecoded.value(), records[1].value.as_deref());
    }
    orders.consumer().commit().await.unwrap();
    assert_eq!(kafka.committed(&group, &topic).await, [(0, 1)].into());

    gateway.set(Mode::Open);
    for cents in 1..=20 {
        let (_, decoded) = within("an order", orders.recv()).await.unwrap();
        assert_eq!(decoded.unwrap().1, Some(tea(cents)));
    }
    drop(orders.recv());
    orders.close().await.unwrap();
    assert_eq!(kafka.committed(&group, &topic).await, [(0, 21)].into());
}

#[derive(Default)]
struct Calls {
    count: usize,
    cents: Vec<i64>,
}

pub(super) async fn handlers_send_only_bad_records_to_dead_letters(
    kafka: &RealKafka,
    apicurio: &Apicurio,
) {
    let (topic, writer) = (kafka.topic(1).await, protobuf(&apicurio.registry()));
    let mut records = vec![TestRecord::new("oops")];
    for cents in 1..=3 {
        records.push(TestRecord::new(value(&writer, &topic, &tea(cents)).await));
    }
    kafka.java().produce(&topic, &records).await;
    let client = kafka.client().connect().await.unwrap();

    for in_batches in [false, true] {
        let (dead, group, gateway) =
            (kafka.topic(1).await, unique("group"), apicurio.gateway().await);
        gateway.set(Mode::Cut);
        let (calls, format) = (watch::Sender::new(Calls::default()), protobuf(&gateway.registry()));
        let mut seen = calls.subscribe();
        let handle = move |record: klamm::OwnedRecord| {
            let (calls, format) = (calls.clone(), format.clone());
            async move {
                calls.send_modify(|calls| calls.count += 1);
                let ((), order) = record.decode_with::<(), Order>(&Plain, &format).await?;
                calls.send_modify(|calls| calls.cents.push(order.cents));
                Ok(())
            }
        };
        let finished = seen.clone();
        let outage = async move {
            // More calls than records, though `retries` is 0.
            seen.wait_for(|calls| calls.count >= 7).await.unwrap();
            gateway.set(Mode::Open);
            seen.wait_for(|calls| calls.cents.len() == 3).await.unwrap();
        };

        let consumer = member(kafka, &group, &topic).await;
        let outcome = if in_batches {
            let batches = consumer.batches(4).dead_letter(client.producer(), &dead);
            let run = batches.shutdown_on(outage).run(async |batch| {
                for record in &batch {
                    handle(record.clone()).await?;
                }
                Ok(())
            });
            within("the batches", run).await
        } else {
            let pool = consumer.concurrently(4).dead_letter(client.producer(), &dead);
            within("the handlers", pool.shutdown_on(outage).run(handle)).await
        };
        outcome.unwrap();

        let mut cents = finished.borrow().cents.clone();
        cents.sort();
        assert_eq!(cents, [1, 2, 3]);
        assert_eq!(kafka.committed(&group, &topic).await, [(0, 4)].into());
        let letters = kafka.java().read(&dead).await;
        assert_eq!(Vec::from_iter(letters.iter().map(|it| it.text())), ["oops"]);
    }
}
