//! The client's own certificate and its trust, in every container and replaced on disk.

use klamm::{ErrorKind, Record};
use support::{Listener, Logs, RealKafka, eventually};

use super::tools::*;

/// Makes the files that both tables use. The client's certificate comes from an intermediate CA.
const CONTAINERS: &str = r#"
    cp "$K/ca.pem" "$K/trust.jks" "$K/broker.key" .
    new='req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256'
    openssl $new -subj /CN=middle -CA ca.pem -CAkey "$K/ca.key" -keyout middle.key -out middle.pem
    openssl $new -subj /CN=leaf -CA middle.pem -CAkey middle.key -addext basicConstraints=CA:FALSE \
        -keyout key.pem -out leaf.pem
    cat leaf.pem middle.pem >chain.pem
    cat middle.pem key.pem leaf.pem >all.pem
    head -c 900 chain.pem >cut.pem
    : >empty
    mkdir roots && cp ca.pem key.pem roots
    openssl x509 -in ca.pem -outform DER -out ca.der
    openssl ec -in key.pem -out sec1.pem
    openssl ec -in key.pem -outform DER -out key.der
    lock='pkcs8 -topk8 -in key.pem -passout pass:marker'
    openssl $lock -out aes.pem
    openssl $lock -v2 des3 -out des.pem
    openssl $lock -v1 PBE-SHA1-3DES -out pbe.pem
    store='pkcs12 -export -in leaf.pem -inkey key.pem -certfile middle.pem -name me -passout pass:marker'
    openssl $store -out new.p12
    openssl $store -legacy -out legacy.p12
    openssl req -new -key "$K/client.key" -subj /CN=old |
        openssl x509 -req -CA ca.pem -CAkey "$K/ca.key" -set_serial 5 -out v1.pem
    openssl rsa -in "$K/client.key" -traditional -out pkcs1.pem
    tr '\n' ' ' <chain.pem >one-line.pem
    awk '{ printf "%s\\n", $0 }' key.pem >escaped.pem
    keytool='keytool -J-XX:TieredStopAtLevel=1 -noprompt'
    copy='-importkeystore -srckeystore new.p12 -srcstorepass marker -srcalias me -deststorepass marker'
    $keytool $copy -destkeystore key.jks -deststoretype JKS -destkeypass marker-2
    $keytool $copy -destkeystore java.p12 -deststoretype PKCS12
    $keytool -importcert -file ca.pem -keystore trust.p12 -storetype PKCS12 -storepass marker
    openssl ec -in key.pem -no_public -out bare.pem
    openssl ec -in middle.key -no_public -out bare-middle.pem
    # As keytool makes them, without the public point.
    for kind in PKCS12:secp256r1 JKS:secp384r1; do
        own="$keytool -keystore own.${kind%:*} -storetype ${kind%:*} -storepass marker -keypass marker"
        $own -alias me -genkeypair -keyalg EC -groupname ${kind#*:} -dname CN=own
        $own -alias me -certreq |
            openssl x509 -req -CA ca.pem -CAkey "$K/ca.key" -set_serial 7 | cat - ca.pem >reply.pem
        $own -alias me -importcert -file reply.pem
    done
    head -c 500 key.jks >cut.jks
    head -c 500 new.p12 >cut.p12
"#;

#[tokio::test]
async fn every_container_works_and_a_bad_one_fails_the_build() {
    let kafka = RealKafka::shared().await;
    let shop = Workshop::new(&kafka);
    shop.run(CONTAINERS).await;
    let client = |backend: &str, settings: &str| {
        shop.configure(client_of(&kafka, Listener::MutualTls).set("tls.backend", backend), settings)
    };
    let with_chain =
        |key: &str| format!("ssl.certificate.location=@chain.pem ssl.key.location=@{key}");
    let store = |file: &str| format!("ssl.keystore.location=@{file} ssl.keystore.password=marker");
    let trusting =
        |trust: &str| format!("ssl.keystore.location=@all.pem ssl.truststore.location=@{trust}");

    let good = [
        with_chain("key.pem"),
        with_chain("key.der"),
        with_chain("sec1.pem"),
        with_chain("aes.pem ssl.key.password=marker"),
        with_chain("des.pem ssl.key.password=marker"),
        with_chain("pbe.pem ssl.key.password=marker"),
        "ssl.certificate.location=@v1.pem ssl.key.location=@pkcs1.pem".into(),
        "ssl.keystore.certificate.chain=<one-line.pem ssl.key.pem=<escaped.pem".into(),
        with_chain("bare.pem"),
        store("own.PKCS12"),
        store("own.JKS"),
        store("new.p12"),
        store("legacy.p12"),
        store("java.p12"),
        store("key.jks") + " ssl.key.password=marker-2",
        trusting("ca.der"),
        trusting("roots"),
        trusting("trust.jks"),
        trusting("trust.jks ssl.truststore.password=changeit"),
        trusting("trust.p12 ssl.truststore.password=marker"),
    ];
    for backend in backends() {
        for settings in &good {
            let connected = client(backend, settings).connect().await;
            connected.unwrap_or_else(|error| panic!("{backend}, {settings}: {error}"));
        }
        round_trip(&kafka, &client(backend, &good[0]).connect().await.unwrap()).await;
    }

    let bad = [
        (with_chain("missing"), "cannot read ssl.key.location"),
        (with_chain("empty"), "empty: it is empty"),
        (with_chain("leaf.pem"), "leaf.pem: it has no private key"),
        (with_chain("broker.key"), "no certificate is for the key in ssl.key.location"),
        (
            "ssl.certificate.location=@leaf.pem ssl.key.location=@bare-middle.pem".into(),
            "no certificate is for",
        ),
        (with_chain("aes.pem"), "it is locked, and ssl.key.password is not set"),
        (with_chain("pbe.pem ssl.key.password=marker-3"), "ssl.key.password does not unlock it"),
        (with_chain("key.pem ssl.key.pem=<key.pem"), "not both"),
        ("ssl.key.location=@key.pem".into(), "it has no certificate"),
        (store("new.p12") + "-3", "new.p12: ssl.keystore.password does not unlock it"),
        (store("key.jks") + "-3", "key.jks: ssl.keystore.password does not unlock it"),
        (store("key.jks"), "in ssl.key.password"),
        (store("cut.jks"), "incomplete JKS store"),
        (store("cut.p12"), "cannot be read as a PKCS#12 store"),
        (trusting("cut.pem"), "damaged or incomplete"),
        (trusting("key.pem"), "key.pem: it has no usable certificate"),
        (trusting("trust.p12"), "ssl.truststore.password is not set"),
        ("ssl.ca.pem=marker".into(), "it is not PEM, DER, PKCS#12 or JKS"),
        ("ssl.cipher.suites=RC4-MD5".into(), "ssl.cipher.suites"),
        ("ssl.enabled.protocols=TLSv1.1".into(), "must allow TLSv1.2 or TLSv1.3"),
    ];
    for (backend, (settings, expected)) in
        backends().flat_map(|it| bad.iter().map(move |case| (it, case)))
    {
        let error = client(backend, settings).build().expect_err(settings);
        assert_says(&error, expected);
        assert!(
            error.kind() == ErrorKind::Config && !error.to_string().contains("marker"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_missing_or_untrusted_client_certificate_is_named() {
    let kafka = RealKafka::shared().await;
    let stranger = authority("stranger");
    for (backend, version) in backends().flat_map(|it| [(it, "TLSv1.2"), (it, "TLSv1.3")]) {
        let anonymous = client_of(&kafka, Listener::MutualTls)
            .tls_versions([version])
            .set("tls.backend", backend);
        let unknown = anonymous
            .clone()
            .certificate_pem(stranger.pem())
            .key_pem(stranger.key().serialize_pem());
        for builder in [anonymous, unknown] {
            let error = refusal(builder).await;
            assert_eq!(error.kind(), ErrorKind::Authentication);
            assert_says(&error, "client certificate");
        }
    }
}

#[tokio::test]
async fn new_connections_use_the_files_of_the_moment_unless_those_are_broken() {
    let kafka = RealKafka::shared().await;
    let (shop, topic, logs) = (Workshop::new(&kafka), kafka.topic(1).await, Logs::capture());
    shop.run(r#"cp "$K/ca.pem" "$K/client.pem" "$K/client.key" ."#).await;
    let settings =
        "ssl.ca.location=@ca.pem ssl.certificate.location=@client.pem ssl.key.location=@client.key";
    let client =
        shop.configure(client_of(&kafka, Listener::MutualTls), settings).connect().await.unwrap();
    // Each producer has connections of its own.
    let send = async || client.producer().build()?.send(Record::new(&topic, "")).await?.await;

    let breakages = [
        r#"head -c 600 "$K/client.pem" >client.pem"#,
        "rm client.pem",
        r#"cp "$K/broker.pem" client.pem"#,
    ];
    for (earlier, breakage) in breakages.into_iter().enumerate() {
        shop.run(breakage).await;
        send().await.unwrap();
        assert_eq!(logs.text().matches("keeping the earlier TLS").count(), earlier + 1);
    }

    shop.run(
        r#"openssl req -new -key client.key -subj /CN=expired -addext basicConstraints=CA:FALSE |
           openssl x509 -req -CA ca.pem -CAkey "$K/ca.key" -set_serial 6 -days 0 -out client.pem"#,
    )
    .await;
    // A client that has logged in before keeps its records until their time is up.
    let is_refused = async |expected: &str| {
        let hasty = client.producer().set("request.timeout.ms", 2000).set("max.block.ms", 3000);
        let hasty = hasty.set("delivery.timeout.ms", 3000).build().unwrap();
        let sent = async { hasty.send(Record::new(&topic, "")).await?.await };
        sent.await.is_err_and(|it| it.to_string().contains(expected))
    };
    eventually("the certificate to expire", async || is_refused("client certificate").await).await;
    shop.run(r#"cp "$K/client.pem" ."#).await;
    eventually("the renewed certificate", async || send().await.is_ok()).await;
    std::fs::write(shop.path("ca.pem"), authority("other").pem()).unwrap();
    eventually("a refusal", async || is_refused("no trusted CA").await).await;
}
