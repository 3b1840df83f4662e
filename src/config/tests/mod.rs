mod files;
mod foreign;
mod providers;
mod reference;

use std::time::Duration;

use super::*;
use crate::types::BrokerAddress;

fn with(scope: Scope, properties: &str) -> Result<Settings> {
    let mut settings = Settings::default();
    for (name, value) in properties.split(';').filter_map(|property| property.split_once('=')) {
        settings.set(scope, name, value);
    }
    settings.check()?;
    settings.producer.check_together()?;
    settings.consumer.check_together()?;
    Ok(settings)
}

fn read(file: impl AsRef<[u8]>) -> Result<Settings> {
    let mut settings = Settings::default();
    settings.set_from_content(file.as_ref()).map(|()| settings)
}

#[test]
fn the_defaults_are_valid_and_no_name_is_used_twice() {
    with(Scope::Client, "").unwrap();
    let consumer_has = |names| ConsumerSettings::ROWS.iter().any(|row| row.names == names);
    let twins = ShareSettings::ROWS.iter().filter(|row| consumer_has(row.names));
    let twins = twins.flat_map(|row| row.names).count();
    let names: Vec<_> = rows().flat_map(|row| row.names).collect();
    assert_eq!(names.len() - twins, names.iter().collect::<std::collections::HashSet<_>>().len());
}

#[test]
fn values_are_read_as_other_clients_write_them() {
    let properties = "request.required.acks=-1;linger.ms= 0.5 ;isolation.level=READ_UNCOMMITTED;\
        auto.offset.reset=by_duration:P1DT2H30M;bootstrap.servers=SSL://a:1, b,[::1]:3,";
    let settings = with(Scope::Client, properties).unwrap();
    assert_eq!(settings.producer.acks.given(), Some(&Acks::All));
    assert_eq!(*settings.producer.linger, Duration::from_micros(500));
    assert_eq!(*settings.consumer.isolation_level, IsolationLevel::ReadUncommitted);
    assert_eq!(
        *settings.consumer.auto_offset_reset,
        OffsetReset::ByDuration(Duration::from_secs(95_400))
    );
    let expected =
        [("a", 1), ("b", 9092), ("::1", 3)].map(|(host, port)| BrokerAddress::new(host, port));
    assert_eq!(*settings.connection.bootstrap_servers, expected);
}

#[test]
fn mistakes_say_what_is_accepted() {
    let cases = [
        (Scope::Client, "linger.millis=5", "the nearest one is linger.ms"),
        (Scope::Client, "BATCH_SIZE=5", "the nearest one is batch.size"),
        (Scope::Client, "acks=2", "acks cannot be \"2\": it takes 0, 1 or all"),
        (Scope::Client, "linger.ms=-1", "milliseconds from 0 to 2147483647"),
        (Scope::Client, "linger.ms=NaN", "milliseconds"),
        (Scope::Client, "max.in.flight=0", "a whole number from 1 to"),
        (Scope::Client, "bootstrap.servers=a:99999", "list of host:port"),
        (Scope::Client, "auto.offset.reset=by_duration:P", "earliest, latest, none"),
        (Scope::Producer, "group.id=g", "is a consumer setting"),
        (Scope::Share, "auto.offset.reset=earliest", "for the group on the brokers"),
        (Scope::Client, "share.auto.offset.reset=earliest", "set on the brokers"),
        (Scope::Consumer, "share.lock.renewal.max.ms=0", "is a share consumer setting"),
        (Scope::Consumer, "acks=1", "is a producer setting"),
        (Scope::Consumer, "bootstrap.servers=a:1", "set it on Client::builder"),
        (Scope::Client, "acks=1;enable.idempotence=true", "not acks=1"),
        (Scope::Client, "acks=1;enable.gapless.guarantee=true", "needs idempotence"),
        (Scope::Client, "delivery.timeout.ms=100;linger.ms=100", "must be more than linger.ms"),
        (Scope::Client, "log.queeu=true", "the nearest one is log.queue"),
        (Scope::Client, "topic.linger.ms=5", "unknown setting"),
        (Scope::Client, "session.timeout.ms=3000;heartbeat.interval.ms=3000", "must be less than"),
        (Scope::Client, "enable.auto.commit=true", "needs a group.id"),
        (Scope::Client, "group.remote.assignor=range", "needs group.protocol=consumer"),
    ];
    for (scope, properties, expected) in cases {
        let error = with(scope, properties).unwrap_err();
        assert!(error.to_string().contains(expected), "{properties}: {error}");
    }
}

#[test]
fn a_client_sets_both_kinds_of_consumer() {
    let Settings { consumer, share, .. } = with(Scope::Client, "group.id=g").unwrap();
    assert_eq!([consumer.group_id.as_str(), share.group_id.as_str()], ["g", "g"]);
}

#[test]
fn typed_values_are_held_to_the_same_ranges() {
    let mut settings = Settings::default();
    settings.producer.linger.give(Duration::MAX);
    assert!(settings.check().unwrap_err().to_string().starts_with("linger.ms cannot be"));
}

#[test]
fn one_short_timeout_does_not_contradict_the_default_of_another() {
    let settings = with(
        Scope::Client,
        "message.timeout.ms=5000;socket.timeout.ms=60000;session.timeout.ms=3000",
    )
    .unwrap();
    assert_eq!(settings.consumer.heartbeat_every(), Duration::from_secs(1));
}

#[test]
fn numbers_beyond_a_range_count_as_its_end() {
    let properties = "max.request.size=2147483647;buffer.memory=0;retries=0x10;compression.type=gzip;\
        compression.level=12;linger.ms=900000;retry.backoff.ms=99999999999999999999999999999999999999999;\
        fetch.min.bytes=2000000000;socket.timeout.ms=60000";
    let Settings { mut producer, mut consumer, common, connection, .. } =
        with(Scope::Client, properties).unwrap();
    producer.settle(&common, &connection);
    consumer.settle_fetch_min_bytes();
    assert_eq!((*producer.max_request_size, *producer.buffer_memory), (1 << 30, 1024));
    assert_eq!((*producer.retries, producer.level()), (16, Some(9)));
    assert_eq!(producer.delivery_timeout.as_secs(), 960);
    assert_eq!(common.retry_backoff.as_millis(), i32::MAX as u128);
    assert_eq!(*consumer.fetch_min_bytes, *consumer.fetch_buffer_bytes);
}

#[test]
fn requests_to_event_hubs_do_not_grow_unless_they_are_told_to() {
    for (properties, expected) in [
        ("bootstrap.servers=orders.servicebus.windows.net:9093", Some(1_000_000)),
        (
            "bootstrap.servers=orders.servicebus.windows.net;max.request.size=2000000",
            Some(2_000_000),
        ),
        ("bootstrap.servers=kafka", None),
    ] {
        let Settings { mut producer, common, connection, .. } =
            with(Scope::Client, properties).unwrap();
        producer.settle(&common, &connection);
        assert_eq!(producer.max_request_size.given().copied(), expected);
    }
}
