//! Sessions of two seconds, under load.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use klamm::{Client, ClientBuilder, Event, Record};
use support::messages::{JoinGroupRequest, ProduceRequest, SaslHandshakeRequest};
use support::{
    ApiKey, Exchange, Listener, Proxy, RealKafka, eventually, eventually_some, unique, within,
};
use tokio::time::{Instant, sleep};

use super::tools::*;

const SESSION: Duration = Duration::from_secs(2);

/// Sends without a pause until `is_enough`, while a group reads. Each record must arrive once and
/// in order.
async fn under_load(kafka: &RealKafka, builder: ClientBuilder, is_enough: impl Fn() -> bool) {
    const END: u64 = u64::MAX;
    let client = eventually_some("the user", async || builder.clone().connect().await.ok()).await;
    let (topic, group) = (kafka.topic(1).await, unique("group"));
    let received = Cell::new(0);
    let produce = async {
        let (producer, mut sent) = (client.producer().batch_size(16 << 10).build().unwrap(), 0u64);
        while !is_enough() {
            for _ in 0..5000 {
                producer.send(Record::new(&topic, &sent.to_be_bytes())).await.unwrap().detach();
                sent += 1;
            }
            producer.flush().await.unwrap();
            eventually("the group to keep up", async || sent - received.get() <= 20_000).await;
        }
        producer.send(Record::new(&topic, &END.to_be_bytes())).await.unwrap().await.unwrap();
        sent
    };
    let consume = async {
        let consumer = client.consumer().group_id(&group).set("auto.offset.reset", "earliest");
        let mut consumer = consumer.subscribe([&topic]).unwrap();
        loop {
            let records = consumer.recv().await.unwrap();
            consumer.commit().await.unwrap();
            for record in &records {
                match u64::from_be_bytes(record.value().unwrap().try_into().unwrap()) {
                    END => return,
                    number => assert_eq!(number, received.replace(number + 1)),
                }
            }
        }
    };
    let (sent, ()) = within("the load to end", async { tokio::join!(produce, consume) }).await;
    assert_eq!(sent, received.get());
    assert_eq!(kafka.committed(&group, &topic).await[&0], sent as i64 + 1);
}

/// The most logins that one connection has seen.
fn most_logins(proxy: &Proxy) -> usize {
    let mut counts = BTreeMap::new();
    for login in proxy.requests::<SaslHandshakeRequest>() {
        *counts.entry(login.connection).or_insert(0) += 1;
    }
    counts.into_values().max().unwrap_or(0)
}

/// A join and a fetch that the broker holds for longer than a session lasts.
async fn long_requests(kafka: &RealKafka) {
    let (proxy, topic, group) = (Proxy::new(), kafka.topic(2).await, unique("group"));
    let builder = as_app(client_of(kafka, Listener::SaslPlaintext)).dialer(proxy.clone());
    let client = builder.connect().await.unwrap();
    let member = |client: &Client| {
        let consumer = client.consumer().group_id(&group).set("auto.offset.reset", "earliest");
        consumer
            .fetch_min_bytes(1 << 20)
            .fetch_max_wait(Duration::from_secs(3))
            .subscribe([&topic])
            .unwrap()
    };
    let mut first = member(&client);
    assert!(matches!(within("an assignment", first.next_event()).await, Ok(Event::Assigned(_))));
    let producer = client.producer().build().unwrap();

    // The group waits for the first member, which does not join again until it is asked to receive.
    let joins = proxy.requests::<JoinGroupRequest>().len();
    let mut second = member(&client);
    let slow = async {
        // The first join only fetches a member id.
        eventually("a join", async || proxy.requests::<JoinGroupRequest>().len() > joins + 1).await;
        sleep(2 * SESSION).await;
        loop {
            if let Event::Assigned(_) = first.next_event().await.unwrap() {
                break;
            }
        }
        for partition in [0, 1] {
            producer
                .send(Record::new(&topic, "").partition(partition))
                .await
                .unwrap()
                .await
                .unwrap();
        }
        first.recv().await.unwrap()
    };
    let (one, other) = within("both records", async { tokio::join!(slow, second.recv()) }).await;
    assert_ne!(one.partition(), other.unwrap().partition());
    for partition in [0, 1] {
        producer.send(Record::new(&topic, "").partition(partition)).await.unwrap().await.unwrap();
    }
    for member in [&mut first, &mut second] {
        within("a record from the next fetch", member.recv()).await.unwrap();
    }
    first.commit().await.unwrap();
    second.commit().await.unwrap();
    assert_eq!(kafka.committed(&group, &topic).await, [(0, 2), (1, 2)].into());

    let history = proxy.history();
    for api in [ApiKey::JoinGroup, ApiKey::Fetch] {
        let outlasted = history.iter().enumerate().any(|(index, long)| {
            let next = history[index + 1..].iter().find(|it| it.connection == long.connection);
            let is_renewal = |it: &Exchange| it.api == ApiKey::SaslHandshake;
            long.api == api && next.is_some_and(|it| is_renewal(it) && it.at - long.at > SESSION)
        });
        assert!(outlasted, "no {api:?} outlasted a session on a connection that went on");
    }
}

/// A connection that logged in with one password renews its session with the next.
async fn rotated_password(kafka: &RealKafka) {
    let (proxy, topic) = (Proxy::new(), kafka.topic(1).await);
    let builder = as_app(client_of(kafka, Listener::SaslPlaintext)).dialer(proxy.clone());
    add_scram_user(kafka, "SCRAM-SHA-256", "app", "app-secret").await;
    let builder = builder.set("sasl.mechanism", "SCRAM-SHA-256");
    let client = eventually_some("the user", async || builder.clone().connect().await.ok()).await;
    let producer = client.producer().build().unwrap();
    let write = async || producer.send(Record::new(&topic, "")).await.unwrap().await.unwrap();
    write().await;

    add_scram_user(kafka, "SCRAM-SHA-256", "app", "next-secret").await;
    let next = builder.dialer(Proxy::new()).sasl_password("next-secret");
    eventually("the password", async || next.clone().connect().await.is_ok()).await;
    client.set_sasl_credentials("app", "next-secret").unwrap();
    eventually("a renewal", async || write().await.offset().is_some() && most_logins(&proxy) > 1)
        .await;
    let writes = proxy.requests::<ProduceRequest>();
    assert!(writes.iter().all(|it| it.connection == writes[0].connection));
}

#[tokio::test]
async fn no_send_fails_while_sessions_are_renewed() {
    let kafka =
        RealKafka::private(&[("connections.max.reauth.ms", &SESSION.as_millis().to_string())])
            .await;
    add_scram_user(&kafka, "SCRAM-SHA-512", "app", "app-secret").await;
    let (proxy, start) = (Proxy::new(), Instant::now());
    let plain = as_app(client_of(&kafka, Listener::SaslPlaintext)).dialer(proxy.clone());
    let scram = as_app(client_of(&kafka, Listener::SaslSsl)).set("sasl.mechanism", "SCRAM-SHA-512");

    // The provider is slow, then fails, then names another principal, which no renewal may.
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let tokens = client_of(&kafka, Listener::SaslSsl).token_provider(move || {
        let call = counter.fetch_add(1, Relaxed);
        async move {
            match call {
                1 => sleep(Duration::from_secs(2)).await,
                2..=4 => return Err("the vault is sealed".into()),
                _ => {}
            }
            Ok(token(if call < 6 { "app" } else { "other" }, 3))
        }
    });
    tokio::join!(
        under_load(&kafka, plain, || most_logins(&proxy) > 5),
        under_load(&kafka, scram, || start.elapsed() > 5 * SESSION),
        under_load(&kafka, tokens, || calls.load(Relaxed) > 8),
        long_requests(&kafka),
        rotated_password(&kafka),
    );
}
