//! Passwords that are replaced while a client runs.

use klamm::{Client, ErrorKind, Record};
use support::messages::SaslAuthenticateRequest;
use support::{Listener, Logs, Proxy, RealKafka, eventually, eventually_some, unique, within};

use super::tools::*;

/// A record waits out the refused logins of new connections, and is written once `repair` has run.
async fn ride_out(
    kafka: &RealKafka,
    client: &Client,
    proxy: &Proxy,
    spoil: impl AsyncFnOnce(),
    repair: impl FnOnce(),
) {
    let (topic, producer) = (kafka.topic(1).await, client.producer().build().unwrap());
    let send = async |value| producer.send(Record::new(&topic, value)).await.unwrap();
    within("the first record", send("0").await).await.unwrap();
    spoil().await;
    within("a record on the old connection", send("1").await).await.unwrap();

    let refusals = proxy.on::<SaslAuthenticateRequest>().when_reply(|it| it.error_code != 0);
    let refusals = refusals.rewrite_reply(|_| {});
    proxy.reset_connections();
    let waiting = send("2").await;
    refusals.fired().await;
    repair();
    within("the record that waited", waiting).await.unwrap();
    assert_eq!(kafka.java().read_numbers(&topic).await[&0], [0, 1, 2]);
}

#[tokio::test]
async fn scram_follows_a_password_that_apaches_tool_changes() {
    const MECHANISM: &str = "SCRAM-SHA-256";
    let (kafka, proxy, user) = (RealKafka::shared().await, Proxy::new(), unique("user"));
    let (logs, [old, new]) = (Logs::capture(), ["old-5b1e", "new-5b1e"]);
    let builder = client_of(&kafka, Listener::SaslPlaintext).set("sasl.mechanism", MECHANISM);
    let builder = builder.sasl_username(&user);
    let change_to = async |password: &str| {
        add_scram_user(&kafka, MECHANISM, &user, password).await;
        for address in kafka.bootstrap_for(Listener::SaslPlaintext).split(',') {
            let builder = builder.clone().set("bootstrap.servers", address).sasl_password(password);
            eventually("the password", async || builder.clone().connect().await.is_ok()).await;
        }
    };
    change_to(old).await;
    let builder = builder.clone().sasl_password(old).dialer(proxy.clone());
    let client = eventually_some("the user", async || builder.clone().connect().await.ok()).await;
    let repair = || client.set_sasl_credentials(&user, new).unwrap();
    ride_out(&kafka, &client, &proxy, async || change_to(new).await, repair).await;
    assert!(!format!("{client:?} {}", logs.text()).contains("5b1e"));
}

#[tokio::test]
async fn plain_logs_in_with_whatever_was_set_last() {
    let (kafka, proxy) = (RealKafka::shared().await, Proxy::new());
    let builder = as_app(client_of(&kafka, Listener::SaslPlaintext)).dialer(proxy.clone());
    let (client, topic) = (builder.sasl_password("stale").build().unwrap(), kafka.topic(1).await);
    let set = |password| client.set_sasl_credentials("app", password);

    // A login that is refused after its password was replaced fails no call.
    let login = proxy.on::<SaslAuthenticateRequest>().once().hold_reply();
    let replace = async {
        login.fired().await;
        set("app-secret").unwrap();
        login.release();
    };
    tokio::join!(client.partitions(&topic), replace).0.unwrap();

    // What cannot be a password leaves the last one in use.
    assert!(["", "a\0b"].iter().all(|it| set(it).unwrap_err().kind() == ErrorKind::Config));
    let (spoil, repair) = (async || set("wrong").unwrap(), || set("app-secret").unwrap());
    ride_out(&kafka, &client, &proxy, spoil, repair).await;
}

#[cfg(feature = "blocking")]
#[tokio::test]
async fn a_blocking_client_takes_a_new_password() {
    let kafka = RealKafka::shared().await;
    let builder = as_app(client_of(&kafka, Listener::SaslPlaintext));
    let (client, topic) = (builder.connect_blocking().unwrap(), kafka.topic(1).await);
    client.set_sasl_credentials("app", "wrong").unwrap();
    let mut consumer = client.consumer(|it| it.assign(client.partitions(&topic)?)).unwrap();
    assert_eq!(consumer.recv().unwrap_err().kind(), ErrorKind::Authentication);
}

#[tokio::test]
async fn a_client_without_a_password_takes_none() {
    let kafka = RealKafka::shared().await;
    let tokens = client_of(&kafka, Listener::SaslPlaintext);
    for builder in [kafka.client(), tokens.token_provider(|| async { Ok(token("app", 60)) })] {
        let error = builder.build().unwrap().set_sasl_credentials("app", "any").unwrap_err();
        assert_says(&error, "PLAIN or SCRAM");
    }
}

#[tokio::test]
async fn no_refusal_of_the_old_password_outlasts_it() {
    let kafka = RealKafka::shared().await;
    let builder = as_app(client_of(&kafka, Listener::SaslPlaintext)).sasl_password("stale");
    let backoffs = ["reconnect.backoff.ms", "reconnect.backoff.max.ms"];
    let builder = backoffs.into_iter().fold(builder, |it, name| it.set(name, "600000"));
    let address = kafka.bootstrap_for(Listener::SaslPlaintext);
    let builder = builder.set("bootstrap.servers", address.split(',').next().unwrap());
    let (client, topic) = (builder.build().unwrap(), kafka.topic(1).await);
    assert_eq!(client.partitions(&topic).await.unwrap_err().kind(), ErrorKind::Authentication);

    client.set_sasl_credentials("app", "app-secret").unwrap();
    let delivery = client.producer().build().unwrap().try_send(Record::new(&topic, "0")).unwrap();
    client.partitions(&topic).await.unwrap();
    within("a receipt", delivery).await.unwrap();
}
