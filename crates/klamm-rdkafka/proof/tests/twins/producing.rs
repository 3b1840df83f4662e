use std::sync::Mutex;
use std::thread::{ThreadId, current};
use std::time::SystemTime;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures::executor::block_on;

use super::rdkafka::client::OAuthToken;
use super::rdkafka::consumer::{BaseConsumer, Consumer};
use super::rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use super::rdkafka::producer::{
    BaseProducer, BaseRecord, DeliveryResult, FutureProducer, FutureRecord, Producer,
    ProducerContext, PurgeConfig,
};
use super::rdkafka::{ClientContext, Message, Offset};
use super::tools::*;

pub fn partitions() -> Vec<String> {
    let topic = topic(7);
    let settings =
        [("client.id", "default"), ("partitioner", "murmur2_random"), ("partitioner", "fnv1a")];
    let chosen = settings.map(|setting| {
        let producer: FutureProducer = config(&[setting]).create().unwrap();
        let send = |key: String| {
            producer.send_result(FutureRecord::to(&topic).key(&key).payload("")).unwrap()
        };
        let deliveries = Vec::from_iter((0..200).map(|number| send(format!("key-{number}"))));
        deliveries
            .into_iter()
            .map(|it| block_on(it).unwrap().unwrap().partition.to_string())
            .collect()
    });
    chosen.into()
}

struct Log {
    lines: Mutex<Vec<String>>,
    errors: Mutex<Vec<RDKafkaErrorCode>>,
    thread: ThreadId,
}

impl ClientContext for Log {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn error(&self, error: KafkaError, _: &str) {
        self.errors.lock().unwrap().extend(error.rdkafka_error_code());
    }

    fn generate_oauth_token(
        &self,
        name: Option<&str>,
    ) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        let (name, expiry) = (name.unwrap(), SystemTime::UNIX_EPOCH.elapsed()?.as_secs() + 600);
        let parts = [r#"{"alg":"none"}"#, &format!(r#"{{"sub":"{name}","exp":{expiry}}}"#), ""];
        let token = parts.map(|it| BASE64_URL_SAFE_NO_PAD.encode(it)).join(".");
        Ok(OAuthToken { token, principal_name: name.into(), lifetime_ms: expiry as i64 * 1000 })
    }
}

impl ProducerContext for Log {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        assert_eq!(current().id(), self.thread);
        self.note(match result {
            Ok(it) => format!("{:?} is at {}", it.payload_view::<str>(), it.offset()),
            Err((error, it)) => format!(
                "{:?} at {}: {:?}",
                it.payload_view::<str>(),
                it.offset(),
                error.rdkafka_error_code()
            ),
        });
    }
}

impl Log {
    fn note(&self, line: String) {
        self.lines.lock().unwrap().push(line);
    }
}

fn producer(settings: &[(&str, &str)]) -> BaseProducer<Log> {
    let log = Log { lines: Mutex::default(), errors: Mutex::default(), thread: current().id() };
    config(settings).create_with_context(log).unwrap()
}

fn send(producer: &BaseProducer<Log>, topic: &str, partition: i32, payload: &str) {
    if let Err((error, _)) =
        producer.send(BaseRecord::<(), _>::to(topic).partition(partition).payload(payload))
    {
        producer.context().note(format!("refused: {:?}", error.rdkafka_error_code()));
    }
}

fn account(producer: BaseProducer<Log>) -> Vec<String> {
    let log = producer.context().clone();
    drop(producer);
    log.lines.lock().unwrap().clone()
}

/// From before the topic is known, through many batches.
pub fn order() -> Vec<String> {
    let (topic, producer) =
        (topic(6), producer(&[("batch.size", "2000"), ("enable.idempotence", "true")]));
    for number in 0..6000 {
        send(&producer, &topic, number % 6, &format!("{}-{number}", number % 6));
        producer.poll(std::time::Duration::ZERO);
    }
    producer.flush(PATIENCE).unwrap();
    let mut lines = account(producer);
    // Only a partition's own order is promised.
    lines.sort_by_key(|line| line.chars().find(char::is_ascii_digit));
    lines
}

pub fn failures() -> Vec<String> {
    let topic = topic(1);
    let full = producer(&[("queue.buffering.max.messages", "2"), ("linger.ms", "60000")]);
    ["a", "b", "c"].into_iter().for_each(|payload| send(&full, &topic, 0, payload));
    full.context().note(format!("{} in flight", full.in_flight_count()));
    full.flush(PATIENCE).unwrap();
    send(&full, &topic, 0, &"x".repeat(2_000_000));
    send(&full, &topic, 0, "purged");
    full.purge(PurgeConfig::default().queue());
    full.flush(PATIENCE).unwrap();
    send(&full, &topic, 0, "dropped");

    let astray = producer(&[]);
    send(&astray, &topic, 9, "astray");
    astray.flush(PATIENCE).unwrap();

    let alone = producer(&[("bootstrap.servers", "127.0.0.1:1"), ("message.timeout.ms", "1500")]);
    send(&alone, &topic, 0, "late");
    alone.flush(PATIENCE).unwrap();
    let errors = alone.context().errors.lock().unwrap().clone();
    alone.context().note(format!(
        "{:?}",
        [RDKafkaErrorCode::BrokerTransportFailure, RDKafkaErrorCode::AllBrokersDown]
            .map(|it| errors.contains(&it))
    ));
    [full, astray, alone].map(account).concat()
}

pub fn transactions() -> Vec<String> {
    let topic = topic(1);
    let (first, second) =
        (producer(&[("transactional.id", &topic)]), producer(&[("transactional.id", &topic)]));
    let note = |what: &str, result: KafkaResult<()>| {
        first.context().note(match result {
            Err(KafkaError::Transaction(it)) => format!(
                "{what}: {:?}",
                (it.code(), it.is_fatal(), it.is_retriable(), it.txn_requires_abort())
            ),
            other => format!("{what}: {other:?}"),
        })
    };
    note("no id", producer(&[]).init_transactions(PATIENCE));
    note("early", first.begin_transaction());
    note("init", first.init_transactions(PATIENCE));
    send(&first, &topic, 0, "outside");
    let consumer: BaseConsumer = reader(&topic, &[]).create().unwrap();
    for (offset, commits) in [(1, true), (2, false)] {
        note("begin", first.begin_transaction());
        send(&first, &topic, 0, "inside");
        first.flush(PATIENCE).unwrap();
        let mut read = list(&topic, 1);
        read.set_all_offsets(Offset::Offset(offset)).unwrap();
        note(
            "offsets",
            first.send_offsets_to_transaction(&read, &consumer.group_metadata().unwrap(), PATIENCE),
        );
        note(
            "end",
            if commits {
                first.commit_transaction(PATIENCE)
            } else {
                first.abort_transaction(PATIENCE)
            },
        );
    }
    note("again", first.commit_transaction(PATIENCE));
    first.context().note(format!("{:?}", committed(&topic, 1)));
    note("begin", first.begin_transaction());
    send(&first, &topic, 0, "fenced");
    first.flush(PATIENCE).unwrap();
    second.init_transactions(PATIENCE).unwrap();
    note("commit", first.commit_transaction(PATIENCE));
    first.context().note(format!("{:?}", first.client().fatal_error().map(|it| it.0)));
    account(first)
}

pub fn logins() -> Vec<String> {
    let (topic, folder) = (topic(1), std::env::var("KAFKA_DIR").unwrap());
    let [ca, certificate, key] =
        ["ca.pem", "client.pem", "client.key"].map(|it| format!("{folder}/{it}"));
    let port: u16 =
        std::env::var("KLAMM_TEST_BROKERS").unwrap().rsplit(':').next().unwrap().parse().unwrap();
    let through = |listener: u16, protocol, settings: &[(&str, &str)]| {
        let address = format!("127.0.0.1:{}", port + listener);
        producer(
            &[
                &[
                    ("bootstrap.servers", &*address),
                    ("security.protocol", protocol),
                    ("ssl.ca.location", &ca),
                ],
                settings,
            ]
            .concat(),
        )
    };
    let password = |mechanism, password| {
        [("sasl.mechanisms", mechanism), ("sasl.username", "app"), ("sasl.password", password)]
    };
    let good = [
        through(10, "ssl", &[]),
        through(
            20,
            "ssl",
            &[("ssl.certificate.location", &certificate), ("ssl.key.location", &key)],
        ),
        through(30, "sasl_plaintext", &password("PLAIN", "app-secret")),
        through(40, "sasl_ssl", &password("SCRAM-SHA-512", "app-secret")),
        through(
            40,
            "sasl_ssl",
            &[("sasl.mechanisms", "OAUTHBEARER"), ("sasl.oauthbearer.config", "app")],
        ),
    ];
    let mut lines = Vec::from_iter(good.into_iter().flat_map(|producer| {
        send(&producer, &topic, 0, "secure");
        producer.flush(PATIENCE).unwrap();
        account(producer)
    }));
    let rotated = through(30, "sasl_plaintext", &password("PLAIN", "wrong"));
    until("a refusal", || {
        rotated.poll(MOMENT);
        rotated.context().errors.lock().unwrap().contains(&RDKafkaErrorCode::Authentication)
    });
    rotated.client().sasl_set_credentials("app", "app-secret").unwrap();
    send(&rotated, &topic, 0, "rotated");
    rotated.flush(PATIENCE).unwrap();
    lines.extend(account(rotated));
    lines
}
