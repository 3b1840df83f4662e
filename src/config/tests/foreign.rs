//! The settings of other clients, and of hosted services.

use super::*;
use crate::config::foreign::{FOREIGN, Treatment};
use crate::error::ErrorKind;

/// Reads a file, and checks it as far as a client with a token provider or without one would.
fn pasted(text: &str, has_provider: bool) -> Result<(Settings, SaslMechanism)> {
    let settings = read(text)?;
    settings.check()?;
    settings.producer.check_together()?;
    settings.check_protocol(has_provider, false)?;
    let mechanism = settings.mechanism(has_provider)?;
    let provider = || crate::sasl::TokenProvider::new(std::future::pending);
    let has_tokens = has_provider || settings.names_a_token_source();
    mechanism.prepare(settings.given(has_tokens.then(provider)))?;
    Ok((settings, mechanism))
}

#[test]
fn the_files_of_hosted_services_work_as_pasted() {
    let confluent = "bootstrap.servers=pkc-1.example:9092
        security.protocol=SASL_SSL
        sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username='KEY' password='a+b/c';
        sasl.mechanism=PLAIN
        client.dns.lookup=use_all_dns_ips
        session.timeout.ms=45000
        acks=all
        schema.registry.url=https://psrc-1.example
        basic.auth.credentials.source=USER_INFO
        basic.auth.user.info=key:secret";
    let event_hubs = r#"bootstrap.servers=ns.example:9093
        security.protocol=SASL_SSL
        sasl.mechanism=PLAIN
        sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username="$ConnectionString" password="Endpoint=sb://ns.example/;SharedAccessKeyName=Root;SharedAccessKey=k=";
        metadata.max.idle.ms=180000
        request.timeout.ms=60000
        socket.keepalive.enable=true"#;
    let aiven = "security.protocol=SASL_SSL
        sasl.mechanisms=SCRAM-SHA-256
        sasl.username=avnadmin
        sasl.password=AVNS_x
        ssl.ca.location=ca.pem
        ssl.protocol=TLS
        ssl.keystore.type=PKCS12
        ssl.truststore.type=JKS
        ssl.endpoint.identification.algorithm=";
    let redpanda = r#"security.protocol=sasl_ssl
        sasl.mechanism=SCRAM-SHA-512
        ssl.enabled.protocols=TLSv1.2,TLSv1.1,TLSv1
        sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
            username="app" \
            password="secret";"#;
    let cases = [
        (confluent, SaslMechanism::Plain, "KEY", "a+b/c"),
        (
            event_hubs,
            SaslMechanism::Plain,
            "$ConnectionString",
            "Endpoint=sb://ns.example/;SharedAccessKeyName=Root;SharedAccessKey=k=",
        ),
        (aiven, SaslMechanism::ScramSha256, "avnadmin", "AVNS_x"),
        (redpanda, SaslMechanism::ScramSha512, "app", "secret"),
    ];
    for (text, expected, username, password) in cases {
        let (Settings { security, .. }, mechanism) = pasted(text, false).unwrap();
        assert_eq!(mechanism, expected);
        assert_eq!(
            (security.sasl_username.as_str(), security.sasl_password.expose()),
            (username, password)
        );
        assert_eq!(security.verify_hostname.0, text != aiven);
    }
}

#[test]
fn three_dialects_of_client_credentials_agree() {
    let java = "sasl.oauthbearer.token.endpoint.url=https://idp.example/token
        sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.secured.OAuthBearerLoginCallbackHandler
        sasl.login.connect.timeout.ms=15000
        sasl.jaas.config= \\
          org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \\
            clientId='id' scope='kafka' clientSecret='secret' \\
            ssl.truststore.location='idp.p12' \\
            extension_logicalCluster='lkc-1';";
    let librdkafka = "sasl.oauthbearer.method=OIDC
        sasl.oauthbearer.client.id=id
        sasl.oauthbearer.client.secret=secret
        sasl.oauthbearer.scope=kafka
        sasl.oauthbearer.token.endpoint.url=https://idp.example/token
        sasl.oauthbearer.extensions=logicalCluster=lkc-1
        https.ca.location=idp.p12";
    let strimzi = r#"sasl.login.callback.handler.class=io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler
        sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
          oauth.token.endpoint.uri="https://idp.example/token" oauth.client.id="id" \
          oauth.client.secret="secret" oauth.scope="kafka" extension_logicalCluster="lkc-1" \
          oauth.ssl.truststore.location="idp.p12" oauth.ssl.truststore.type="PKCS12" ;"#;
    for text in [java, librdkafka, strimzi] {
        let text = format!("security.protocol=SASL_SSL\n{text}");
        let (Settings { security: it, .. }, mechanism) = pasted(&text, false).unwrap();
        assert_eq!(mechanism, SaslMechanism::OAuthBearer);
        assert_eq!(it.oidc_token_endpoint.expose(), "https://idp.example/token");
        let credentials = [&it.oidc_client_id, it.oidc_client_secret.expose(), &it.oidc_scope];
        assert_eq!(credentials, ["id", "secret", "kafka"]);
        assert_eq!(it.oidc_ca_location.to_str(), Some("idp.p12"));
        assert_eq!(it.sasl_extensions["logicalCluster"], "lkc-1");
    }
}

#[test]
fn the_iam_file_of_amazon_msk_asks_for_a_token_provider() {
    let text = "security.protocol=SASL_SSL
        sasl.mechanism=AWS_MSK_IAM
        sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required;
        sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler";
    assert_eq!(pasted(text, true).unwrap().1, SaslMechanism::OAuthBearer);
    assert!(pasted(text, false).unwrap_err().to_string().contains("klamm-msk"));

    let options =
        read(text.replace("required", "required awsProfileName=\"marker\" awsDebugCreds=true"))
            .unwrap()
            .login_options();
    assert!(options.asks_for_aws_iam() && options.get("awsProfileName") == Some("marker"));
    assert!(!format!("{options:?}").contains("marker"));
    assert!(
        !read("sasl.mechanism=AWS_MSK_IAM\nsasl.mechanisms=PLAIN")
            .unwrap()
            .login_options()
            .asks_for_aws_iam()
    );
}

#[test]
fn a_brokers_login_module_can_be_copied() {
    let copied = "sasl.kerberos.realm=A\nsasl.jaas.config=PlainLoginModule required username=a \
                  password=b user_a=b oauth.jwks.endpoint.uri=c;";
    assert_eq!(read(copied).unwrap().given(None).username, "a");
}

#[test]
fn kerberos_is_implied_by_its_settings_in_either_spelling() {
    let java = r#"sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required \
        useKeyTab=true storeKey=true keyTab="/etc/app.keytab" principal="app@EXAMPLE.COM";"#;
    let librdkafka =
        "sasl.kerberos.keytab=/etc/app.keytab\nsasl.kerberos.principal=app@EXAMPLE.COM";
    for text in [java, librdkafka] {
        let settings = read(text).unwrap();
        assert_eq!(settings.mechanism(false).unwrap(), SaslMechanism::Gssapi);
        let login = settings.given(None).kerberos;
        assert_eq!(login.keytab, Some("/etc/app.keytab".into()));
        assert_eq!(
            (login.principal.as_deref(), &*login.service),
            (Some("app@EXAMPLE.COM"), "kafka")
        );
    }
    let from_cache = read(java.replace("useKeyTab=true", "useKeyTab=false")).unwrap();
    assert_eq!(from_cache.given(None).kerberos.keytab, None);
}

#[test]
fn other_units_and_ways_to_say_never_are_converted() {
    let properties = "queue.buffering.max.kbytes=2048;queued.max.messages.kbytes=4000000;\
        message.timeout.ms=0;connections.max.idle.ms=-1;max.block.ms=9223372036854775807;\
        ssl.ca.location=probe";
    let Settings { producer, consumer, connection, security, .. } =
        with(Scope::Client, properties).unwrap();
    let never = Duration::from_millis(i32::MAX as u64);
    assert_eq!(
        (*producer.buffer_memory, *consumer.fetch_buffer_bytes),
        (2 << 20, i32::MAX as usize)
    );
    assert_eq!((*producer.delivery_timeout, *producer.max_block), (never, never));
    assert!(connection.connections_max_idle.is_zero() && security.tls_material().is_none());
}

#[test]
fn other_spellings_mean_what_they_mean_there() {
    let properties = "topic.auto.offset.reset=smallest;topic.request.required.acks=1;compression.type=lz4;\
        topic.compression.codec=inherit;enable.partition.eof=1;check.crcs=F;partitioner.ignore.keys=true;\
        topic.auto.commit.interval.ms=10";
    let Settings { producer, consumer, .. } = with(Scope::Client, properties).unwrap();
    assert_eq!((*producer.acks, *producer.key_hash), (Acks::Leader, KeyHash::Random));
    assert_eq!(*producer.compression, crate::Compression::Lz4);
    assert_eq!(*consumer.auto_offset_reset, OffsetReset::Earliest);
    assert!(*consumer.caught_up_events && !*consumer.check_crcs);
    assert_eq!(consumer.auto_commit_interval.given(), None);
}

#[test]
fn storing_offsets_by_hand_is_marking_in_either_order() {
    let cases = [
        ("enable.auto.offset.store=false", CommitMode::Marked),
        ("enable.auto.offset.store=false;enable.auto.commit=true", CommitMode::Marked),
        ("enable.auto.commit=true;enable.auto.offset.store=false", CommitMode::Marked),
        ("enable.auto.commit=false;enable.auto.offset.store=false", CommitMode::Manual),
        ("enable.auto.offset.store=false;enable.auto.offset.store=true", CommitMode::Auto),
        ("commit.mode=marked;enable.auto.offset.store=true", CommitMode::Marked),
    ];
    for (properties, expected) in cases {
        let settings = with(Scope::Consumer, &format!("group.id=g;{properties}")).unwrap();
        assert_eq!(*settings.consumer.commit_mode, expected, "{properties}");
    }
}

#[test]
fn what_would_change_behaviour_is_refused_with_advice() {
    let cases = [
        ("partitioner.class=com.example.ByRegion", "Record::partition"),
        ("interceptor.classes=com.example.Audit", "plug-ins cannot be loaded"),
        ("transaction.two.phase.commit.enable=true", "two-phase commit is not supported"),
        ("ssl.keystore.type=PKCS11", "can only be JKS or PKCS12 or PEM"),
        ("sasl.login.callback.handler.class=com.example.Vault", "token_provider"),
    ];
    for (property, expected) in cases {
        let error = with(Scope::Client, property).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unsupported && error.to_string().contains(expected),
            "{error}"
        );
    }
    with(Scope::Producer, "interceptor.classes=;key.serializer=com.example.Avro").unwrap();
}

#[test]
fn no_security_setting_is_skipped_and_no_row_is_hidden() {
    let skipped = FOREIGN.iter().filter(|foreign| matches!(foreign.treatment, Treatment::Skip));
    // These say when a login is renewed, or count only beside a setting that is not skipped.
    let harmless = ["sasl.login.re", "sasl.kerberos.", ".claim.name"];
    let names = skipped.flat_map(|foreign| foreign.names.split_whitespace());
    for name in names.filter(|name| !harmless.iter().any(|it| name.contains(it))) {
        assert!(!["ssl", "sasl", "security", "https"].iter().any(|it| name.contains(it)), "{name}");
    }
    for name in rows().flat_map(|row| row.names) {
        assert!(crate::config::foreign::Foreign::find(name).is_none(), "{name}");
        assert_eq!(others::owner(name), None);
    }
}

#[test]
fn credentials_are_complete_and_never_fall_back_to_plaintext() {
    let cases = [
        ("sasl.username=a\nsasl.password=b", "unless security.protocol is SASL_SSL or"),
        ("ssl.ca.location=ca.pem", "unless security.protocol is SSL or"),
        ("ssl.keystore.password=a", "unless security.protocol is SSL or"),
        ("ssl.enabled.protocols=TLSv1.3", "unless security.protocol is SSL or"),
        ("ssl.endpoint.identification.algorithm=https", "unless security.protocol is SSL or"),
        ("sasl.oauthbearer.client.secret=a", "unless security.protocol is SASL_SSL or"),
        ("sasl.kerberos.keytab=a", "unless security.protocol is SASL_SSL or"),
        (
            "sasl.oauthbearer.assertion.private.key.file=a",
            "unless security.protocol is SASL_SSL or",
        ),
        ("enable.sasl.oauthbearer.unsecure.jwt=true", "unless security.protocol is SASL_SSL or"),
        (
            "security.protocol=SASL_SSL\nsasl.username=a\nsasl.kerberos.service.name=kafka",
            "needs sasl.mechanism",
        ),
        ("bootstrap.servers=a:1, ssl://b:2", "has no effect: set security.protocol"),
        ("metadata.broker.list=SASL_PLAINTEXT://a:1", "has no effect: set security.protocol"),
        (
            "security.protocol=SASL_SSL\nsasl.jaas.config=PlainLoginModule required tokenauth=true",
            "a delegation token needs",
        ),
        ("security.protocol=SASL_SSL\nsasl.username=a", "needs sasl.mechanism"),
        ("security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.username=a", "and sasl.password"),
    ];
    for (text, expected) in cases {
        let error = pasted(text, false).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn a_chosen_protocol_or_a_plain_address_needs_no_more() {
    for text in [
        "bootstrap.servers=PLAINTEXT://ssl.example:1\nssl.protocol=\nssl.key.password=",
        "bootstrap.servers=SSL://a:1\nbootstrap.servers=a:1",
        "bootstrap.servers=SSL://a:1\nssl.protocol=TLS\nsecurity.protocol=PLAINTEXT",
    ] {
        read(text).unwrap().check_protocol(false, false).unwrap();
    }
}

#[test]
fn a_replaced_login_module_does_not_leave_its_mechanism_behind() {
    let mechanism = |first: &str, module: &str| {
        let text = format!("{first}\nsasl.jaas.config={module}LoginModule required;");
        *read(text).unwrap().security.sasl_mechanism
    };
    let plain = "sasl.jaas.config=PlainLoginModule required;";
    assert_eq!(mechanism(plain, "Scram"), None);
    assert_eq!(mechanism(plain, "OAuthBearer"), Some(SaslMechanism::OAuthBearer));
    let chosen = mechanism("sasl.mechanism=SCRAM-SHA-256", "Plain");
    assert_eq!(chosen, Some(SaslMechanism::ScramSha256));
}

#[test]
fn credentials_that_a_login_does_not_use_are_found() {
    use SaslMechanism::{OAuthBearer, Plain};
    let password = read("sasl.password=a").unwrap().security;
    assert_eq!(password.unused_by(Plain, false), None);
    assert_eq!(password.unused_by(OAuthBearer, true), Some("sasl.password"));
    let oidc = read("sasl.oauthbearer.client.id=a").unwrap().security;
    assert_eq!(oidc.unused_by(OAuthBearer, false), None);
    assert!(oidc.unused_by(OAuthBearer, true).and(oidc.unused_by(Plain, false)).is_some());
}

#[test]
fn variables_with_the_prefix_are_properties() {
    let from_env = |variables: &[(&str, &str)]| {
        let mut settings = Settings::default();
        settings.set_from_env("KAFKA_", variables.iter().map(|(a, b)| (a.into(), b.into())));
        settings.check().map(|()| settings)
    };
    let settings = from_env(&[
        ("KAFKA_SASL_PASSWORD", "a\\b #c"),
        ("KAFKA_LOG_LEVEL", "7"),
        ("KAFKA_HEAP_OPTS", "-Xmx1g"),
        ("KAFKA_PORT_9092_TCP", "tcp://10.0.0.1:9092"),
        ("KAFKA_UI_PORT", "tcp://10.0.0.2:80"),
        ("KAFKA_UI_SERVICE_HOST", "10.0.0.2"),
        ("KAFKA_UI_SERVICE_PORT_HTTP", "80"),
        ("KAFKAESQUE", "yes"),
    ]);
    assert_eq!(settings.unwrap().security.sasl_password.expose(), "a\\b #c");
    assert_eq!(
        from_env(&[("KAFKA_SASL_PASWORD", "secret")]).unwrap_err().to_string(),
        "variable KAFKA_SASL_PASWORD: unknown setting \"sasl.pasword\"; the nearest one is sasl.password"
    );
}
