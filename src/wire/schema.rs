//! Checks the declarations against the JSON schemas in Apache's `kafka-clients` jar.

use std::ops::RangeInclusive;

use bytes::Bytes;
use proptest::prelude::*;
use serde_json::Value;

use super::messages::{self, *};
use super::{Api, Field, Format, Malformed, Reader, Request, Segments, decode, encode};

/// The layout of a type, as far as a schema describes it.
pub(crate) enum Shape {
    Primitive(&'static str),
    Nullable(Box<Shape>),
    Array(Box<Shape>),
    Struct(Vec<Member>),
}

pub(crate) struct Member {
    pub(crate) name: &'static str,
    pub(crate) shape: Shape,
    pub(crate) present: fn(i16) -> bool,
    pub(crate) tag: Option<u32>,
    pub(crate) default: String,
}

pub(crate) struct Declaration {
    api: &'static Api,
    request: Shape,
    response: Shape,
    /// Decodes a response and encodes it again.
    recode: fn(&Bytes, Format) -> Result<Bytes, Malformed>,
}

impl Declaration {
    pub(crate) fn of<R: Request>() -> Self {
        let recode = |bytes: &Bytes, format| {
            Ok(encode(&decode::<R::Response>(bytes, format)?, format).unwrap().into_bytes())
        };
        Self { api: R::API, request: R::shape(), response: R::Response::shape(), recode }
    }
}

fn load(name: &str) -> Value {
    let folder = std::env::var("KLAMM_TEST_SCHEMAS").expect("scripts/test sets KLAMM_TEST_SCHEMAS");
    let text = std::fs::read_to_string(format!("{folder}/{name}.json")).unwrap();
    let json: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    serde_json::from_str(&json.join("\n")).unwrap()
}

/// Reads `3`, `3-7`, `3+` or `none`.
fn covers(versions: &Value, version: i16) -> bool {
    let Some(text) = versions.as_str().filter(|text| *text != "none") else { return false };
    let text = text.replace('+', "-32767");
    let (first, last) = text.split_once('-').unwrap_or((&text, &text));
    (first.parse().unwrap()..=last.parse().unwrap()).contains(&version)
}

fn check_message(name: &str, shape: &Shape, versions: RangeInclusive<i16>, first_flexible: i16) {
    let schema = load(name);
    for version in versions {
        let path = format!("{name} v{version}");
        assert!(covers(&schema["validVersions"], version), "{path} does not exist");
        assert_eq!(
            covers(&schema["flexibleVersions"], version),
            version >= first_flexible,
            "{path}"
        );
        check_type(&schema, &schema, name, shape, version, &path);
    }
}

fn check_type(root: &Value, field: &Value, name: &str, shape: &Shape, version: i16, path: &str) {
    match shape {
        Shape::Primitive(ours) => assert_eq!(*ours, name, "{path}"),
        Shape::Nullable(inner) => check_type(root, field, name, inner, version, path),
        Shape::Array(item) => {
            let name = name.strip_prefix("[]").unwrap_or_else(|| panic!("{path} is no array"));
            check_type(root, field, name, item, version, path);
        }
        Shape::Struct(members) => {
            let mut common = root["commonStructs"].as_array().into_iter().flatten();
            let owner = common.find(|it| it["name"] == name).unwrap_or(field);
            let fields =
                owner["fields"].as_array().unwrap_or_else(|| panic!("{path} is no struct"));
            check_members(root, fields, members, version, path);
        }
    }
}

fn check_members(root: &Value, fields: &[Value], members: &[Member], version: i16, path: &str) {
    let ours: Vec<_> = members.iter().filter(|member| (member.present)(version)).collect();
    let theirs: Vec<_> = (fields.iter())
        .filter(|field| covers(&field["versions"], version))
        .filter(|field| field["tag"].is_null() || ours.iter().any(|it| same_tag(it, field)))
        .collect();
    let our_names: Vec<_> = ours.iter().map(|member| member.name.replace('_', "")).collect();
    let their_names: Vec<_> = theirs.iter().map(|it| text(it, "name").to_lowercase()).collect();
    assert_eq!(our_names, their_names, "{path}");

    for (member, field) in ours.into_iter().zip(theirs) {
        let path = format!("{path}.{}", member.name);
        assert!(same_tag(member, field), "{path} has another tag");
        if covers(&field["nullableVersions"], version) {
            assert!(matches!(member.shape, Shape::Nullable(_)), "{path} can be null");
        }
        if let Shape::Primitive(_) = member.shape {
            assert_eq!(
                normal_default(&member.default),
                normal_default(&text(field, "default")),
                "{path}"
            );
        }
        check_type(root, field, &text(field, "type"), &member.shape, version, &path);
    }
}

/// Schemas spell numbers and booleans both with and without quotes.
fn text(field: &Value, key: &str) -> String {
    field[key].as_str().map_or_else(|| field[key].to_string(), str::to_owned)
}

fn same_tag(member: &Member, field: &Value) -> bool {
    member.tag == text(field, "tag").parse().ok()
}

fn normal_default(default: &str) -> &str {
    match default {
        "null" | "" | "\"\"" | "b\"\"" | "false" | "0.0" | "NONE" | "TopicId(0)" => "0",
        "0x7fffffff" => "2147483647",
        other => other,
    }
}

#[test]
#[ignore = "needs Apache's schemas, which scripts/test provides"]
fn declarations_match_apaches_schemas() {
    for Declaration { api, request, response, .. } in messages::declarations() {
        for (suffix, shape) in [("Request", request), ("Response", response)] {
            let name = format!("{}{suffix}", api.name);
            assert_eq!(load(&name)["apiKey"], api.key, "{name}");
            check_message(&name, &shape, api.versions.clone(), api.first_flexible);
        }
    }
    let never = i16::MAX;
    check_message(
        "ConsumerProtocolSubscription",
        &ConsumerProtocolSubscription::shape(),
        0..=3,
        never,
    );
    check_message("ConsumerProtocolAssignment", &ConsumerProtocolAssignment::shape(), 0..=3, never);
}

#[test]
fn tagged_fields_round_trip_and_unknown_ones_are_skipped() {
    let format = ProduceRequest::API.format(12);
    let endpoint = NodeEndpoint { node_id: 2, host: "b".into(), port: 9, rack: None };
    let response = ProduceResponse { node_endpoints: vec![endpoint], ..Default::default() };
    let bytes = encode(&response, format).unwrap().into_bytes();
    assert_eq!(decode(&bytes, format), Ok(response));

    let with_unknown_tag = Bytes::from_static(&[1, 0, 0, 0, 7, 1, 99, 2, 0xab, 0xcd]);
    let expected = ProduceResponse { throttle_time_ms: 7, ..Default::default() };
    assert_eq!(decode(&with_unknown_tag, format), Ok(expected));
}

#[test]
fn a_huge_count_is_refused_before_anything_is_allocated() {
    let bytes = Bytes::from_static(&[0x7f, 0xff, 0xff, 0xff, 0]);
    let result = decode::<ProduceResponse>(&bytes, ProduceRequest::API.format(3));
    assert_eq!(result, Err(Malformed::ImpossibleLength));
}

#[test]
fn memory_is_counted_across_nested_lists_strings_and_tagged_fields() {
    let endpoint = NodeEndpoint { host: "h".repeat(100), ..Default::default() };
    let response = ProduceResponse { node_endpoints: vec![endpoint; 10], ..Default::default() };
    let format = ProduceRequest::API.format(12);
    let twice = encode(&vec![response; 2], format).unwrap().into_bytes();
    let read = |memory| {
        Vec::<ProduceResponse>::read(&mut Reader::new(&twice, format).with_memory(memory)).err()
    };
    let exact = 2 * (size_of::<ProduceResponse>() + 10 * (size_of::<NodeEndpoint>() + 100));
    assert_eq!([read(exact), read(exact - 1)], [None, Some(Malformed::TooMuchMemory)]);
}

#[test]
fn text_that_is_not_utf_8_is_read_all_the_same() {
    let bytes = Bytes::from_static(b"\0\x03a\xffb");
    assert_eq!(decode(&bytes, ProduceRequest::API.format(3)), Ok("a\u{fffd}b".to_owned()));
}

#[test]
fn large_payloads_are_chained_not_copied() {
    let payload = Bytes::from(vec![7; 4096]);
    let encoded = encode(&Segments::from(payload.clone()), ProduceRequest::API.format(9)).unwrap();
    assert!(encoded.iter().any(|segment| segment.as_ptr() == payload.as_ptr()));
}

#[test]
fn an_overlong_string_is_an_error() {
    assert!(encode(&"x".repeat(40_000), ProduceRequest::API.format(3)).is_err());
}

proptest! {
    #![proptest_config(crate::util::seeded(200))]

    /// Small bytes make plausible lengths, so that many inputs get deep into a message.
    #[test]
    fn any_bytes_decode_to_an_error_or_to_a_stable_message(
        bytes in prop::collection::vec(prop_oneof![8 => 0..3u8, 1 => any::<u8>()], 0..200),
    ) {
        let bytes = Bytes::from(bytes);
        for Declaration { api, recode, .. } in messages::declarations() {
            for format in api.versions.clone().map(|version| api.format(version)) {
                if let Ok(once) = recode(&bytes, format) {
                    prop_assert_eq!(recode(&once, format), Ok(once));
                }
            }
        }
    }
}
