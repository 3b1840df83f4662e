//! Each way in which settings describe a token. They come from mock-oauth2-server, and the broker
//! validates them by its keys.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use axum::extract::RawQuery;
use axum::http::HeaderMap;
use axum::routing::{get, post};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use klamm::{ClientBuilder, ErrorKind};
use ring::signature::{ECDSA_P256_SHA256_FIXED, RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use serde_json::{Value, json};
use support::messages::SaslAuthenticateRequest;
use support::{Listener, OwnedKafka, Proxy, RealKafka};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};

use super::tools::*;

const KEYS: &str = "
    openssl genpkey -algorithm RSA -out rsa.key
    openssl pkcs8 -topk8 -in rsa.key -v1 PBE-SHA1-3DES -passout pass:marker -out locked.key
    openssl rsa -in rsa.key -RSAPublicKey_out -outform DER -out RS256.public
    openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out ec.key
    openssl ec -in ec.key -pubout -outform DER | tail -c 65 >ES256.public
";
const MODULE: &str =
    "sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required";

type Form = BTreeMap<String, String>;

/// The provider, a broker that trusts it, and a relay before the provider that records the forms.
struct Realm {
    kafka: OwnedKafka,
    shop: Workshop,
    port: u16,
    endpoint: String,
    forms: Arc<Mutex<Vec<Form>>>,
    _provider: Child,
}

/// The response's body.
async fn ask(port: u16, authorization: &str, form: &str) -> String {
    let request = format!(
        "POST /default/token HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nConnection: close\r\n{authorization}\
         Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {}\r\n\r\n{form}",
        form.len()
    );
    let mut socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut response = String::new();
    while !response.trim_end().ends_with('}') {
        let mut chunk = [0; 4096];
        let size = socket.read(&mut chunk).await.unwrap();
        assert!(size > 0, "{response}");
        response += std::str::from_utf8(&chunk[..size]).unwrap();
    }
    response.split_once("\r\n\r\n").unwrap().1.into()
}

impl Realm {
    async fn start() -> Self {
        let jars = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/jars"))
            .arg("no.nav.security:mock-oauth2-server:3.0.1")
            .output();
        let (jars, port) = (String::from_utf8(jars.await.unwrap().stdout).unwrap(), free_port());
        let mut java = Command::new("java");
        java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", jars.trim()]);
        java.arg("no.nav.security.mock.oauth2.StandaloneMockOAuth2ServerKt");
        java.env("SERVER_HOSTNAME", "127.0.0.1").env("SERVER_PORT", port.to_string());
        let provider = serve(&mut java, port).await;

        let issuer = format!("http://127.0.0.1:{port}/default");
        let keys = format!("{issuer}/jwks");
        let allowed = format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys}");
        let settings = [
            (
                "listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config",
                &format!("{}\\u003b", MODULE.split_once('=').unwrap().1)[..],
            ),
            (
                "listener.name.sasl_plaintext.oauthbearer.sasl.server.callback.handler.class",
                "org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler",
            ),
            ("sasl.oauthbearer.jwks.endpoint.url", &keys),
            ("sasl.oauthbearer.expected.issuer", &issuer),
            ("sasl.oauthbearer.expected.audience", "kafka,app"),
        ];
        let kafka = RealKafka::private_with(&[("JAVA_TOOL_OPTIONS", &allowed)], &settings).await;

        let forms = Arc::new(Mutex::new(Vec::new()));
        let seen = forms.clone();
        let relay = async move |headers: HeaderMap, form: String| {
            let fields = form.split('&').map(|it| it.split_once('=').unwrap());
            seen.lock()
                .unwrap()
                .push(fields.map(|(name, it)| (name.into(), it.replace("%3A", ":"))).collect());
            let given = headers
                .get("authorization")
                .map(|it| format!("Authorization: {}\r\n", it.to_str().unwrap()));
            ask(port, &given.unwrap_or_default(), &form).await
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("http://{}/token", listener.local_addr().unwrap());
        tokio::spawn(
            axum::serve(listener, axum::Router::new().route("/token", post(relay))).into_future(),
        );
        let shop = Workshop::new(&kafka);
        shop.run(KEYS).await;
        Self { kafka, shop, port, endpoint, forms, _provider: provider }
    }

    /// Writes a file for Java. In `settings`, `~` stands for `sasl.oauthbearer.`.
    fn file(&self, name: &str, settings: &str) -> String {
        let text = format!(
            "bootstrap.servers={}
            security.protocol=SASL_PLAINTEXT
            sasl.mechanism=OAUTHBEARER
            sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler
            {MODULE};
            ~token.endpoint.url={}
            ~scope=kafka
            {settings}",
            self.kafka.bootstrap_for(Listener::SaslPlaintext),
            self.endpoint,
        );
        self.shop.write(name, &text.replace('~', "sasl.oauthbearer."))
    }

    fn client(&self, settings: &str) -> ClientBuilder {
        ClientBuilder::from_file(self.file("client.properties", settings)).unwrap()
    }

    async fn token(&self) -> String {
        let form = "grant_type=client_credentials&scope=kafka&client_id=app&client_secret=any";
        let response: Value = serde_json::from_str(&ask(self.port, "", form).await).unwrap();
        response["access_token"].as_str().unwrap().into()
    }

    /// The forms since the last call. The provider does not check an assertion's signature, so this
    /// does, and leaves of it what is the same each time.
    fn take_forms(&self) -> Vec<Form> {
        let mut forms = std::mem::take(&mut *self.forms.lock().unwrap());
        let assertions = forms.iter_mut().flatten().filter(|(name, _)| name.ends_with("assertion"));
        for (_, assertion) in assertions {
            let (header, mut claims) = (part(assertion, 0), part(assertion, 1));
            if claims.get("tid").is_some() {
                continue;
            }
            let (content, signature) = assertion.rsplit_once('.').unwrap();
            let algorithm = header["alg"].as_str().unwrap();
            let key = std::fs::read(self.shop.path(format!("{algorithm}.public"))).unwrap();
            let key = match algorithm {
                "RS256" => UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key),
                _ => UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, key),
            };
            key.verify(content.as_bytes(), &BASE64_URL_SAFE_NO_PAD.decode(signature).unwrap())
                .unwrap();
            let issued = claims["iat"].as_i64().unwrap();
            for time in ["iat", "exp", "nbf"] {
                claims[time] = json!(claims[time].as_i64().unwrap() - issued);
            }
            claims["jti"] = json!(claims["jti"].is_string());
            *assertion = format!("{header} {claims}");
        }
        forms
    }
}

fn part(jwt: &str, index: usize) -> Value {
    serde_json::from_slice(
        &BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(index).unwrap()).unwrap(),
    )
    .unwrap()
}

async fn requests_are_those_of_java(realm: &Realm) {
    let Realm { kafka, shop, .. } = realm;
    shop.write(
        "template.json",
        r#"{"header": {"kid": "k1"}, "payload": {"sub": "app", "team": ["a"]}}"#,
    );
    let stored = shop.write("stored.jwt", &(realm.token().await + "\n"));
    let as_grant =
        "~jwt.retriever.class=org.apache.kafka.common.security.oauthbearer.JwtBearerJwtRetriever";
    let claims = format!(
        "~assertion.claim.iss=app\n~assertion.claim.aud=http://127.0.0.1:{}/default\n\
         ~assertion.template.file=@/template.json\n~assertion.claim.exp.seconds=100",
        realm.port
    );
    let cases = [
        "~client.credentials.client.id=app\n~client.credentials.client.secret=marker".into(),
        format!(
            "{as_grant}\n{claims}\n~assertion.private.key.file=@/rsa.key\n~assertion.claim.jti.include=true"
        ),
        format!(
            "{as_grant}\n{claims}\n~assertion.private.key.file=@/ec.key\n~assertion.algorithm=ES256"
        ),
        format!("{as_grant}\n~assertion.file={stored}"),
        format!(
            "{claims}\n~client.credentials.client.id=app\n~assertion.private.key.file=@/locked.key\n\
             ~assertion.private.key.passphrase=marker"
        ),
        format!("~token.endpoint.url=file://{stored}"),
    ];
    let files = Vec::from_iter(
        cases.iter().enumerate().map(|(n, it)| realm.file(&format!("{n}.properties"), it)),
    );
    let allowed = ["template.json", "stored.jwt", "rsa.key", "ec.key", "locked.key"]
        .map(|it| shop.path(it).display().to_string());
    let allowed = [
        format!(
            "org.apache.kafka.sasl.oauthbearer.allowed.urls={},file://{stored}",
            realm.endpoint
        ),
        format!("org.apache.kafka.sasl.oauthbearer.allowed.files={}", allowed.join(",")),
    ];
    java_logs_in(kafka, allowed.into_iter().chain(files.clone())).await;
    let javas = realm.take_forms();
    assert_eq!(javas.len(), cases.len() - 1);
    for backend in backends() {
        for file in &files {
            let client =
                ClientBuilder::from_file(file).unwrap().set("tls.backend", backend).connect().await;
            client.unwrap_or_else(|error| panic!("{backend}, {file}: {error}"));
        }
        assert_eq!(realm.take_forms(), javas, "{backend}");
    }
    round_trip(kafka, &realm.client(&cases[1]).connect().await.unwrap()).await;
}

async fn other_clients_spellings_work(realm: &Realm) {
    let strimzi = |options: &str| format!("{MODULE} oauth.client.id=app {options};");
    let cases = [
        (
            "~grant.type=urn:ietf:params:oauth:grant-type:jwt-bearer\n~method=oidc\n~config=unused\n\
             ~assertion.private.key.file=@/rsa.key\n~assertion.jwt.template.file=@/template.json".into(),
            Some("urn:ietf:params:oauth:grant-type:jwt-bearer"),
        ),
        (strimzi("oauth.client.secret=s oauth.refresh.token=r"), Some("refresh_token")),
        (strimzi("oauth.client.secret=s oauth.password.grant.username=u oauth.password.grant.password=p"), Some("password")),
        (strimzi("oauth.access.token.location='@/stored.jwt'"), None),
        (strimzi(&format!("oauth.access.token='{}'", realm.token().await)), None),
    ];
    realm.take_forms();
    for (settings, grant) in cases {
        realm
            .client(&settings)
            .connect()
            .await
            .unwrap_or_else(|error| panic!("{settings}: {error}"));
        assert_eq!(realm.take_forms().first().map(|form| &*form["grant_type"]), grant);
    }
}

async fn a_refused_file_is_read_again(realm: &Realm) {
    let forged =
        realm.shop.write("token", &jwt("app", SystemTime::now() + Duration::from_secs(600)));
    let client = realm.client(&format!("~token.endpoint.url=file:{forged}")).build().unwrap();
    let topic = realm.kafka.topic(1).await;
    assert_eq!(client.partitions(&topic).await.unwrap_err().kind(), ErrorKind::Authentication);
    realm.shop.write("token", &realm.token().await);
    support::eventually("the new token", async || client.partitions(&topic).await.is_ok()).await;
}

fn mistakes_fail_the_build(realm: &Realm) {
    let signing = |key: &str| format!("~assertion.private.key.file=@/{key}");
    let cases = [
        (
            "~token.endpoint.url=file:@/absent".into(),
            "cannot read sasl.oauthbearer.token.endpoint.url",
        ),
        (
            "~grant.type=urn:ietf:params:oauth:grant-type:jwt-bearer".into(),
            "the jwt-bearer grant needs",
        ),
        (signing("ec.key"), "RS256 needs an RSA key"),
        (signing("rsa.key\n~assertion.algorithm=ES256"), "ES256 needs a P-256 key"),
        (
            signing("locked.key\n~assertion.private.key.passphrase=marker-2"),
            "passphrase does not unlock it",
        ),
        (signing("rsa.key\n~assertion.template.file=@/rsa.key"), "is not JSON with a header"),
    ];
    for ((settings, expected), backend) in
        cases.iter().flat_map(|case| backends().map(move |it| (case, it)))
    {
        let error = realm.client(settings).set("tls.backend", backend).build().unwrap_err();
        assert_says(&error, expected);
        assert!(!error.to_string().contains("marker"), "{error}");
    }
}

#[tokio::test]
async fn a_broker_that_validates_tokens_takes_each_kind() {
    let realm = Realm::start().await;
    requests_are_those_of_java(&realm).await;
    other_clients_spellings_work(&realm).await;
    a_refused_file_is_read_again(&realm).await;
    mistakes_fail_the_build(&realm);
}

#[tokio::test]
async fn unsigned_tokens_have_the_claims_of_either_clients_settings() {
    let kafka = RealKafka::shared().await;
    let librdkafka = [
        ("enable.sasl.oauthbearer.unsecure.jwt", "true"),
        ("sasl.oauthbearer.config", "principal=a\"b scope=x,y lifeSeconds=600 extension_pool=p"),
    ];
    let java = [(
        "sasl.jaas.config",
        "OAuthBearerLoginModule required unsecuredLoginStringClaim_sub='a\"b' unsecuredLoginListClaim_scope='|x|y' \
         unsecuredLoginLifetimeSeconds=600 unsecuredLoginExtension_pool=p;",
    )];
    for settings in [&librdkafka[..], &java] {
        let proxy = Proxy::new();
        let builder = client_of(&kafka, Listener::SaslPlaintext).dialer(proxy.clone());
        settings
            .iter()
            .fold(builder, |builder, (name, value)| builder.set(name, value))
            .connect()
            .await
            .unwrap();
        let login = proxy.requests::<SaslAuthenticateRequest>().remove(0).body.auth_bytes;
        let login =
            std::str::from_utf8(&login).unwrap().strip_prefix("n,,\x01auth=Bearer ").unwrap();
        let claims = part(login.strip_suffix("\x01pool=p\x01\x01").unwrap(), 1);
        assert_eq!((&claims["sub"], &claims["scope"]), (&json!("a\"b"), &json!(["x", "y"])));
        assert_eq!(claims["exp"].as_f64().unwrap() as u64, claims["iat"].as_u64().unwrap() + 600);
    }
    let nameless = client_of(&kafka, Listener::SaslPlaintext)
        .unsigned_tokens(true)
        .oauthbearer_config("scope=marker");
    assert_says(&nameless.build().unwrap_err(), "takes principal=NAME");
}

#[tokio::test]
async fn a_stand_in_for_azures_metadata_service_is_asked_as_librdkafka_asks() {
    let kafka = RealKafka::shared().await;
    let service = async |headers: HeaderMap, RawQuery(query): RawQuery| {
        assert_eq!(
            (headers["metadata"].to_str().unwrap(), query.as_deref()),
            ("true", Some("resource=r&client_id=c"))
        );
        let token = jwt("app", SystemTime::now() + Duration::from_secs(600));
        json!({ "access_token": token, "expires_in": "599" }).to_string()
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let builder = client_of(&kafka, Listener::SaslPlaintext)
        .set("sasl.oauthbearer.metadata.authentication.type", "azure_imds")
        .oidc_token_endpoint(format!("http://{}/token", listener.local_addr().unwrap()))
        .oauthbearer_config("query=resource=r&client_id=c");
    tokio::spawn(
        axum::serve(listener, axum::Router::new().route("/token", get(service))).into_future(),
    );
    builder.connect().await.unwrap();
}
