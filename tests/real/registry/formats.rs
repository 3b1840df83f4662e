//! What is written and read while the registry works.

use klamm::schema_registry::{Avro, Protobuf, SuppliedReference};
use klamm::{Decoder, ErrorKind, Plain, RecordBuf, RecordPart};
use serde::{Deserialize, Serialize};
use serde_json::json;
use support::{RealKafka, TestRecord, unique, within};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::rig::Apicurio;
use super::{AVRO_ORDER, Order, PROTOBUF_ORDER, avro, protobuf, tea, value};
use crate::decoding::member;
use crate::programs;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Invoice {
    first: Order,
    parcel: Parcel,
    note: Option<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Parcel {
    orders: Vec<Order>,
}

/// It refers to the order both directly and through the parcel, which has no namespace.
fn invoices(apicurio: &Apicurio) -> Avro<Invoice> {
    let parcel = r#"{"type": "record", "name": "Parcel", "fields": [
        {"name": "orders", "type": {"type": "array", "items": "shop.Order"}}]}"#;
    let invoice = r#"{"type": "record", "name": "Invoice", "fields": [
        {"name": "first", "type": "shop.Order"}, {"name": "parcel", "type": "Parcel"},
        {"name": "note", "type": ["null", "string"]}]}"#;
    let order = SuppliedReference::new("shop.Order".into(), unique("order"), AVRO_ORDER.into());
    let parcel = SuppliedReference::new("Parcel".into(), unique("parcel"), parcel.into());
    let parcel = parcel.with_references(vec![order.clone()]);
    Avro::new(&apicurio.registry()).register(invoice, [order, parcel])
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn unhex(text: &str) -> Vec<u8> {
    (0..text.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap())
        .collect()
}

/// The keys are Protobuf and the values Avro.
pub(super) async fn java_and_klamm_read_each_other(kafka: &RealKafka, apicurio: &Apicurio) {
    let (topic, registry) = (kafka.topic(1).await, apicurio.registry());
    let (keys, values) = (protobuf(&registry), invoices(apicurio));
    let invoice = |cents: i64, note: Option<&str>| {
        let parcel = Parcel { orders: vec![tea(-cents)] };
        Some(Invoice { first: tea(cents), parcel, note: note.map(String::from) })
    };
    let producer = kafka.client().connect().await.unwrap().producer().build().unwrap();
    for content in [invoice(350, Some("soon")), None] {
        let record = RecordBuf::encode_with(&topic, &keys, &tea(1), &values, &content).await;
        producer.send(record.unwrap().as_record()).await.unwrap().await.unwrap();
    }

    let stored = kafka.java().read(&topic).await;
    assert_eq!((&stored[1].key, &stored[1].value), (&stored[0].key, &None));
    let content = json!({"first": tea(420), "parcel": {"orders": [tea(-420)]}, "note": null});
    let commands = [
        format!("read {}", hex(stored[0].key.as_ref().unwrap())),
        format!("read {}", hex(stored[0].value.as_ref().unwrap())),
        format!("protobuf {topic}-key 1,0 item: 'tea' cents: 2"),
        format!("avro {topic}-value {content}"),
    ];
    let answers = apicurio.java(&commands).await;
    assert_eq!(answers[0], r#"shop.Cart.Order item: "tea" cents: 1"#);
    assert_eq!(
        answers[1].replace(' ', ""),
        r#"{"first":{"item":"tea","cents":350},"parcel":{"orders":[{"item":"tea","cents":-350}]},"note":"soon"}"#
    );

    let from_java = TestRecord::new(unhex(&answers[3])).key(unhex(&answers[2]));
    kafka.java().produce(&topic, &[from_java]).await;
    let consumer = member(kafka, &unique("group"), &topic).await;
    let mut records = consumer.decoding::<Order, Option<Invoice>>(keys, values);
    for expected in
        [(tea(1), invoice(350, Some("soon"))), (tea(1), None), (tea(2), invoice(420, None))]
    {
        assert_eq!(within("a record", records.recv()).await.unwrap().1.unwrap(), expected);
    }
}

pub(super) async fn older_and_newer_schemas_are_read(apicurio: &Apicurio) {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Counted {
        #[serde(default)]
        count: i32,
        cents: i64,
        item: String,
    }
    let counted = |count| Counted { count, cents: 5, item: "tea".into() };
    let schema = AVRO_ORDER.replace('[', r#"[{"name": "count", "type": "int", "default": 0},"#);
    let subject = unique("shop.Order");
    let registry = apicurio.registry().subjects(move |_| subject.clone());
    let (older, newer) = (avro(&registry), Avro::<Counted>::new(&registry).register(schema, []));

    let (old, new) = (value(&older, "a", &tea(5)).await, value(&newer, "b", &counted(2)).await);
    let part = RecordPart::value("c");
    assert_eq!(Decoder::<Counted>::decode(&newer, Some(&old), part).await.unwrap(), counted(0));
    assert_eq!(Decoder::<Order>::decode(&older, Some(&new), part).await.unwrap(), tea(5));
    assert_eq!(value(&Avro::<Counted>::new(&registry), "d", &counted(2)).await, new);
}

pub(super) async fn bad_records_are_final_and_the_next_is_read(
    kafka: &RealKafka,
    apicurio: &Apicurio,
) {
    let registry = apicurio.registry();
    let as_avro = value(&avro(&registry), &unique("avro"), &tea(350)).await;
    let as_protobuf = value(&protobuf(&registry), &unique("protobuf"), &tea(350)).await;
    let refunds = Protobuf::<Order>::new(&registry, "shop.Refund").register(PROTOBUF_ORDER, []);
    let refund = value(&refunds, &unique("refund"), &tea(350)).await;
    let with_indexes = |indexes: &[u8]| [&as_protobuf[..5], indexes].concat();

    let for_both: [(&[u8], _); 4] = [
        (b"", "does not begin with a zero byte"),
        (b"{\"item\": 1}", "does not begin with a zero byte"),
        (b"\0\xff\xff\xff\xff\0", "its schema id is negative"),
        (b"\0\x7f\xff\xff\xff\0", "error code 40403"),
    ];
    let for_avro: [(&[u8], _); 2] =
        [(&as_avro[..7], "it ends before its schema does"), (&as_protobuf, "Protobuf, not Avro")];
    let for_protobuf: [(&[u8], _); 6] = [
        (&as_protobuf[..10], "failed to decode Protobuf message"),
        (&[&as_avro[..5], &[0]].concat(), "type Avro"),
        (&refund, "it is a shop.Refund, not a shop.Cart.Order"),
        (&with_indexes(b""), "indexes are malformed"),
        (&with_indexes(b"\xfe\xff\xff\xff\x0f"), "indexes are malformed"),
        (&with_indexes(b"\x02\x08"), "index: [4]"),
    ];
    read_past(kafka, avro(&registry), &[&for_both[..], &for_avro].concat(), &as_avro).await;
    let bad = [&for_both[..], &for_protobuf].concat();
    read_past(kafka, protobuf(&registry), &bad, &as_protobuf).await;
}

async fn read_past(
    kafka: &RealKafka,
    decoder: impl Decoder<Order> + 'static,
    bad: &[(&[u8], &str)],
    good: &[u8],
) {
    let topic = kafka.topic(1).await;
    let values = bad.iter().map(|(bytes, _)| *bytes).chain([good]);
    kafka.java().produce(&topic, &Vec::from_iter(values.map(TestRecord::new))).await;
    let consumer = member(kafka, &unique("group"), &topic).await;
    let mut orders = consumer.decoding::<(), Order>(Plain, decoder);
    for (bytes, cause) in bad {
        let (record, decoded) = within("a record", orders.recv()).await.unwrap();
        let error = decoded.unwrap_err();
        assert!(!error.is_retriable() && error.to_string().contains(cause), "{cause}: {error}");
        assert_eq!([record.value(), error.value()], [Some(*bytes); 2]);
    }
    assert_eq!(within("a record", orders.recv()).await.unwrap().1.unwrap().1, tea(350));
}

pub(super) async fn what_cannot_be_written_is_final(apicurio: &Apicurio) {
    let (registry, order) = (apicurio.registry(), tea(1));
    let encoders: [(&dyn klamm::Encoder<Order>, _); 4] = [
        (&Avro::<Order>::new(&registry), "error code 40401"),
        (&Avro::<Order>::new(&registry).register(r#""long""#, []), "Expected Schema::Record"),
        (&Avro::<Order>::new(&registry).register("{oops", []), "error code 422"),
        (&Protobuf::<Order>::new(&registry, "shop.Oops").register(PROTOBUF_ORDER, []), "shop.Oops"),
    ];
    for (encoder, cause) in encoders {
        let error = RecordBuf::encode_with(unique("topic"), &Plain, &(), encoder, &order).await;
        let error = error.unwrap_err();
        assert_eq!((error.kind(), error.is_retriable()), (ErrorKind::Encoding, false), "{error}");
        assert!(error.to_string().contains(cause), "{cause}: {error}");
    }
}

pub(super) async fn the_example_reads_what_it_wrote(kafka: &RealKafka, apicurio: &Apicurio) {
    for flag in [None, Some("--protobuf")] {
        let (topic, url) = (kafka.topic(1).await, apicurio.url());
        let mut command = programs::example("schema_registry");
        command.args(["-b", kafka.bootstrap(), "-r", &url, "-t", &topic, "-G", &topic]).args(flag);
        command.env("NO_PROXY", "127.0.0.1").stdout(std::process::Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        for start in ["ada ordered tea for 350 cents", "skipped oops: the value", "ada cancelled"] {
            let line = within("a line", lines.next_line()).await.unwrap().unwrap();
            assert!(line.starts_with(start), "{line}");
        }
        #[cfg(unix)]
        {
            programs::interrupt(child).await;
            assert_eq!(kafka.committed(&topic, &topic).await, [(0, 3)].into());
        }
    }
}
