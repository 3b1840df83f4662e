//! Certificates and keys that the usual tools make, and that only some backends take. Java or
//! librdkafka is the control for each.

use klamm::admin::{ConfigChange, ConfigResource};
use klamm::{Client, ClientBuilder, Error};
use support::{Java, Kcat, Listener, Logs, RealKafka, eventually};

use super::tools::*;

/// Makes `NAME.p12` for a broker, and `NAME.ca` to trust it by.
const BROKER_CERTIFICATES: &str = r#"
    names=subjectAltName=DNS:localhost
    keytool='keytool -J-XX:TieredStopAtLevel=1 -noprompt -storepass changeit -alias me'
    authority() { name=$1; shift; openssl req -x509 -nodes -subj /CN=$name -keyout $name.cakey -out $name.ca "$@"; }
    issue() {
        name=$1; shift
        openssl req -x509 -nodes -subj /CN=localhost -CA $name.ca -CAkey $name.cakey -addext $names \
            -keyout $name.key -out $name.pem "$@"
        openssl pkcs12 -export -in $name.pem -inkey $name.key -passout pass:changeit -out $name.p12
    }
    curve() { echo -newkey ec -pkeyopt ec_paramgen_curve:$1; }
    leaf='-addext basicConstraints=CA:FALSE'

    authority p521 $(curve P-256); issue p521 $(curve P-521) $leaf
    authority by-p521 $(curve P-521); issue by-p521 $(curve P-256) $leaf -sha512
    authority sha512 $(curve P-384); issue sha512 $(curve P-256) $leaf -sha512
    authority flagged $(curve P-256); issue flagged $(curve P-256) -addext basicConstraints=CA:TRUE

    $keytool -keystore named.p12 -genkeypair -keyalg RSA -dname CN=localhost
    $keytool -keystore named.p12 -exportcert -rfc -file named.ca

    # As Kafka's guide does it. Newer versions of OpenSSL must be asked for version 1.
    authority v1 -newkey rsa:2048
    $keytool -keystore v1.p12 -genkeypair -keyalg RSA -dname CN=localhost
    $keytool -keystore v1.p12 -certreq -file v1.csr
    openssl req -in v1.csr -x509 -x509v1 -CA v1.ca -CAkey v1.cakey -out v1.pem ||
        openssl x509 -req -in v1.csr -CA v1.ca -CAkey v1.cakey -set_serial 1 -out v1.pem
    cat v1.pem v1.ca | $keytool -keystore v1.p12 -importcert
"#;

/// Makes stores whose first or only key is from an issuer that the broker does not know.
const CLIENT_STORES: &str = r#"
    keytool='keytool -J-XX:TieredStopAtLevel=1 -noprompt -storepass changeit'
    cp "$K/client.p12" own.p12
    $keytool -keystore stranger.p12 -genkeypair -keyalg EC -alias a -dname CN=stranger
    cp stranger.p12 several.p12
    $keytool -importkeystore -srckeystore own.p12 -srcstorepass changeit -destkeystore several.p12
    $keytool -keystore several.p12 -genkeypair -keyalg DSA -alias z -dname CN=unusable
    $keytool -importkeystore -srckeystore several.p12 -srcstorepass changeit \
        -destkeystore several.jks -deststoretype JKS
    $keytool -keystore renewed.p12 -genkeypair -keyalg EC -alias a -dname CN=old -startdate -9d -validity 1
    $keytool -importkeystore -srckeystore own.p12 -srcstorepass changeit -destkeystore renewed.p12
    # From the broker's own CA, but only for servers.
    openssl req -x509 -nodes -subj /CN=misused -CA "$K/ca.pem" -CAkey "$K/ca.key" -keyout misused.pem \
        -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth >>misused.crt
    cat misused.crt >>misused.pem
"#;

#[track_caller]
fn assert_points_to_openssl(error: &Error, cause: &str) {
    assert_says(error, cause);
    assert_says(error, "tls.backend=openssl");
    assert!(error.to_string().len() < 500 && !error.to_string().contains('\n'), "{error}");
}

fn by_name(kafka: &RealKafka, listener: Listener) -> String {
    kafka.bootstrap_for(listener).replace("127.0.0.1", "localhost")
}

async fn brokers_certificates(kafka: &RealKafka, shop: &Workshop, topic: &str) {
    const ALGORITHM: &str = "P-521, ECDSA with SHA-512";
    let cases = [
        ("p521", "P-521 key", true),
        ("by-p521", ALGORITHM, true),
        ("sha512", ALGORITHM, true),
        ("flagged", "CA:TRUE", false),
        ("named", "no subjectAltName", false),
        ("v1", "X.509 version 1", false),
    ];
    let (admin, address) =
        (kafka.client().connect().await.unwrap().admin(), by_name(kafka, Listener::Ssl));
    for (name, cause, suits_aws_lc) in cases {
        let [store, ca] =
            ["p12", "ca"].map(|it| shop.path(format!("{name}.{it}")).display().to_string());
        let change = ConfigChange::new(ConfigResource::Broker(1))
            .set("listener.name.ssl.ssl.keystore.location", store);
        admin.alter_configs([change]).await.into_result().unwrap();
        let client = |backend: &str| {
            Client::builder(&address)
                .set("security.protocol", "SSL")
                .set("tls.backend", backend)
                .truststore_location(&ca)
        };
        eventually(name, async || client("openssl").connect().await.is_ok()).await;
        let settings = [
            ("security.protocol", "SSL"),
            ("ssl.truststore.type", "PEM"),
            ("ssl.truststore.location", &ca),
        ];
        assert_eq!(Java::new(&address).with(&settings).read(topic).await.len(), 1);

        round_trip(kafka, &client("openssl").connect().await.unwrap()).await;
        assert_points_to_openssl(&refusal(client("rustls")).await, cause);
        assert_eq!(client("aws-lc-rs").connect().await.is_ok(), suits_aws_lc, "{name}");
        let by_address =
            client("openssl").set("bootstrap.servers", kafka.bootstrap_for(Listener::Ssl));
        assert_says(&refusal(by_address).await, "must have the host that is dialled");
    }
}

/// The broker requires a certificate on one listener, and merely requests one on the other.
async fn choice_of_certificate(kafka: &RealKafka, shop: &Workshop, topic: &str) {
    let trust = kafka.dir().join("trust.jks").display().to_string();
    let cases = [
        (Listener::MutualTls, "several.p12"),
        (Listener::MutualTls, "several.jks"),
        (Listener::MutualTls, "renewed.p12"),
        (Listener::Ssl, "stranger.p12"),
    ];
    for ((listener, store), version) in
        cases.into_iter().flat_map(|it| [(it, "TLSv1.2"), (it, "TLSv1.3")])
    {
        let (address, path) = (by_name(kafka, listener), shop.path(store).display().to_string());
        let settings = [
            ("security.protocol", "SSL"),
            ("ssl.enabled.protocols", version),
            ("ssl.truststore.location", &trust),
            ("ssl.keystore.location", &path),
            ("ssl.keystore.password", "changeit"),
        ];
        assert_eq!(Java::new(&address).with(&settings).read(topic).await.len(), 1);
        for backend in backends() {
            let logs = Logs::capture();
            let builder =
                ClientBuilder::from_properties(settings).set("bootstrap.servers", &address);
            let client = builder.set("tls.backend", backend).connect().await;
            round_trip(
                kafka,
                &client.unwrap_or_else(|it| panic!("{backend}, {store}, {version}: {it}")),
            )
            .await;
            let warnings = logs.text().matches("presenting no client certificate").count();
            assert_eq!(warnings, usize::from(store == "stranger.p12"), "{backend}");
        }
    }
    // Going on without it would be a change of principal.
    for backend in backends() {
        let builder =
            client_of(kafka, Listener::Ssl).set("bootstrap.servers", by_name(kafka, Listener::Ssl));
        let builder = shop
            .configure(builder.set("tls.backend", backend), "ssl.keystore.location=@misused.pem");
        assert_says(&refusal(builder).await, "client certificate");
    }
}

#[tokio::test]
async fn what_java_accepts_of_a_broker_and_presents_to_it() {
    let settings = [
        ("listener.name.ssl.ssl.client.auth", "requested"),
        // Each thread takes a new key store by itself, so one connection would not speak for the next.
        ("num.network.threads", "1"),
        ("ssl.allow.dn.changes", "true"),
        ("ssl.allow.san.changes", "true"),
    ];
    let kafka = RealKafka::private_with(&[("KAFKA_HOST", "localhost")], &settings).await;
    let (shop, topic) = (Workshop::new(&kafka), kafka.topic(1).await);
    kafka.java().produce_numbers(&topic, 0..1, 0).await;
    shop.run(&[CLIENT_STORES, BROKER_CERTIFICATES].concat()).await;
    choice_of_certificate(&kafka, &shop, &topic).await;
    brokers_certificates(&kafka, &shop, &topic).await;
}

const FILES: &str = r#"
    cp "$K/ca.pem" "$K/client.pem" "$K/client.key" .
    openssl x509 -in ca.pem -addtrust serverAuth -trustout -out trusted.pem
    openssl x509 -in ca.pem -addreject serverAuth -trustout -out rejected.pem
    openssl x509 -in client.pem -addtrust clientAuth -trustout -out own-trusted.pem
    openssl pkcs8 -topk8 -in client.key -passout pass:marker -outform DER -out locked.der
    lock='-in client.key -passout pass:marker'
    openssl rsa $lock -traditional -des3 -out old.key
    openssl pkcs8 -topk8 $lock -v1 PBE-MD5-DES -provider legacy -provider default -out des.key
    openssl pkcs8 -topk8 $lock -v2 camellia-256-cbc -out rare.key
    openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-521 -subj /CN=big -CA ca.pem \
        -CAkey "$K/ca.key" -addext basicConstraints=CA:FALSE -keyout big.key -out big.pem
"#;

#[tokio::test]
async fn what_librdkafka_reads() {
    let kafka = RealKafka::shared().await;
    let shop = Workshop::new(&kafka);
    shop.run(FILES).await;
    let usual =
        "ssl.ca.location=@ca.pem ssl.certificate.location=@client.pem ssl.key.location=@client.key";
    let client = |backend: &str, settings: &str| {
        let builder = client_of(&kafka, Listener::MutualTls).set("tls.backend", backend);
        shop.configure(shop.configure(builder, usual), settings)
    };
    let cases = [
        ("ssl.ca.location=@trusted.pem", "TRUSTED CERTIFICATE"),
        ("ssl.key.location=@old.key ssl.key.password=marker", "openssl pkcs8 -topk8"),
        ("ssl.key.location=@des.key ssl.key.password=marker", "PBE-MD5-DES"),
        ("ssl.key.location=@rare.key ssl.key.password=marker", "rare cipher"),
        ("ssl.key.location=@big.key ssl.certificate.location=@big.pem", "P-256 or P-384"),
        ("ssl.cipher.suites=HIGH:!aNULL:!MD5", "cipher string"),
        ("ssl.cipher.suites=HIGH:-ECDHE-RSA-AES128-GCM-SHA256", "cipher string"),
        ("ssl.cipher.suites=ECDHE-RSA-AES128-GCM-SHA256:HIGH:!AES128", "cipher string"),
        ("ssl.curves.list=P-384", "ssl.curves.list"),
        ("ssl.sigalgs.list=RSA-PSS+SHA384", "ssl.sigalgs.list"),
        ("ssl.providers=default", "ssl.providers"),
    ];
    for (settings, cause) in cases {
        client("openssl", settings).connect().await.unwrap_or_else(|it| panic!("{settings}: {it}"));
        assert_points_to_openssl(&client("rustls", settings).build().unwrap_err(), cause);

        let legacy = if settings.contains("des.key") { "ssl.providers=default,legacy" } else { "" };
        let folder = format!("={}", shop.path("").display());
        let all =
            format!("security.protocol=ssl {usual} {settings} {legacy}").replace("=@", &folder);
        let all = Vec::from_iter(all.split_whitespace().filter_map(|it| it.split_once('=')));
        Kcat::new(&kafka.bootstrap_for(Listener::MutualTls)).with(&all).run(&["-L"], &[]).await;
    }

    let only_12 = "ssl.cipher.suites=TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256,TLS_NO_SUCH_WITH_SUITE";
    round_trip(&kafka, &client("openssl", only_12).connect().await.unwrap()).await;
    let for_all = [
        "ssl.certificate.location=@own-trusted.pem",
        "ssl.key.location=@locked.der ssl.key.password=marker",
        "ssl.cipher.suites=ECDHE-RSA-AES256-GCM-SHA384:!aNULL ssl.enabled.protocols=TLSv1.3",
        "ssl.cipher.suites=TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,TLS_EMPTY_RENEGOTIATION_INFO_SCSV",
        "ssl.cipher.suites=TLS_AES_256_GCM_SHA384,TLS_ECDH_RSA_WITH_AES_256_GCM_SHA384",
    ];
    for (backend, settings) in backends().flat_map(|it| for_all.map(|settings| (it, settings))) {
        client(backend, settings)
            .connect()
            .await
            .unwrap_or_else(|it| panic!("{backend}, {settings}: {it}"));
    }
    let rejected = refusal(client("openssl", "ssl.ca.location=@rejected.pem")).await;
    assert_says(&rejected, "certificate rejected");
    let bad = [
        (
            "ssl.key.location=@old.key ssl.key.password=marker-2",
            "ssl.key.password does not unlock it",
        ),
        (
            "ssl.key.location=@des.key ssl.key.password=marker-2",
            "ssl.key.password does not unlock it",
        ),
        ("ssl.key.location=@old.key", "ssl.key.password is not set"),
        ("ssl.cipher.suites=aNULL", "OpenSSL refuses ssl.cipher.suites: no cipher match"),
        ("ssl.curves.list=P-\0", "cannot contain a NUL"),
        ("ssl.providers=absent", "OpenSSL refuses ssl.providers"),
        ("ssl.crl.location=@ca.pem", "it has no revocation list"),
    ];
    for (settings, expected) in bad {
        assert_says(&client("openssl", settings).build().unwrap_err(), expected);
    }
}
