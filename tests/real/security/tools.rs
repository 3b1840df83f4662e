use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures::future::BoxFuture;
use klamm::{
    BrokerAddress, Client, ClientBuilder, Dialer, Error, Record, Socket, Token, TopicPartition,
};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use support::{Kafka, Listener, RealKafka, eventually, within};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio_rustls::TlsAcceptor;

/// The values of `tls.backend` that this build has.
pub(super) fn backends() -> impl Iterator<Item = &'static str> {
    let optional =
        [("aws-lc-rs", cfg!(feature = "aws-lc-rs")), ("openssl", cfg!(feature = "openssl"))];
    ["rustls"].into_iter().chain(optional.into_iter().filter(|it| it.1).map(|it| it.0))
}

/// A client with the listener's protocol, which trusts the cluster's CA.
pub(super) fn client_of(kafka: &RealKafka, listener: Listener) -> ClientBuilder {
    let builder = Client::builder(kafka.bootstrap_for(listener));
    let protocol = match listener {
        Listener::SaslPlaintext => return builder.set("security.protocol", "SASL_PLAINTEXT"),
        Listener::SaslSsl => "SASL_SSL",
        Listener::Ssl | Listener::MutualTls => "SSL",
    };
    builder.set("security.protocol", protocol).truststore_location(kafka.dir().join("ca.pem"))
}

pub(super) fn as_app(builder: ClientBuilder) -> ClientBuilder {
    builder.set("sasl.mechanism", "PLAIN").sasl_username("app").sasl_password("app-secret")
}

pub(super) async fn add_scram_user(kafka: &RealKafka, mechanism: &str, user: &str, password: &str) {
    let config = format!("{mechanism}=[password={password}]");
    let user = ["--entity-type", "users", "--entity-name", user];
    kafka.tool(&[&["configs", "--alter", "--add-config", &config], &user[..]].concat()).await;
}

/// The unsigned kind that brokers accept unless told otherwise.
pub(super) fn jwt(subject: &str, expires_at: SystemTime) -> String {
    let exp = expires_at.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs_f64();
    let claims = serde_json::json!({ "sub": subject, "exp": exp }).to_string();
    [r#"{"alg":"none"}"#, &claims, ""].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".")
}

pub(super) fn token(subject: &str, seconds: u64) -> Token {
    let expires_at = SystemTime::now() + Duration::from_secs(seconds);
    Token::new(jwt(subject, expires_at), expires_at)
}

/// Writes a record that is larger than any TLS record or buffer, and reads it back.
pub(super) async fn round_trip(kafka: &Kafka, client: &Client) {
    let topic = kafka.topic(1).await;
    let value: Vec<u8> = (0..300_000u32).map(|index| (index % 251) as u8).collect();
    let producer = client.producer().build().unwrap();
    producer.send(Record::new(&topic, &value)).await.unwrap().await.unwrap();
    let consumer = client.consumer().set("auto.offset.reset", "earliest");
    let mut consumer = consumer.assign([TopicPartition::new(topic.as_str(), 0)]).unwrap();
    let records = within("the record", consumer.recv()).await.unwrap();
    assert!(records.first().value() == Some(&value));
}

/// Why a lazy client's first call fails. It must not be one that is tried until a timeout.
pub(super) async fn refusal(builder: ClientBuilder) -> Error {
    let error = builder.build().unwrap().partitions("any").await.unwrap_err();
    assert!(!error.is_retriable(), "{error}");
    error
}

#[track_caller]
pub(super) fn assert_says(error: &Error, expected: &str) {
    assert!(error.to_string().contains(expected), "expected {expected:?} in: {error}");
}

/// Has the Java client log in with each file. `NAME=VALUE` sets a system property.
pub(super) async fn java_logs_in(kafka: &RealKafka, arguments: impl IntoIterator<Item = String>) {
    let program =
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/real/security/Logins.java").to_owned();
    let arguments = Vec::from_iter([program].into_iter().chain(arguments));
    kafka.tool(&Vec::from_iter(arguments.iter().map(String::as_str))).await;
}

/// Below the clusters' ports and the ephemeral ones, so that nothing takes it meanwhile.
pub(super) fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(20_000..21_900).into());
    let mut ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed));
    ports.find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// Starts a server, and waits until it listens on `port`. It ends when the child is dropped.
pub(super) async fn serve(command: &mut Command, port: u16) -> Child {
    let child = command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn();
    let child =
        child.unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/test installs it"));
    eventually("a server", async || TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
    child
}

/// A folder in which `openssl` and `keytool` are run. `$K` is the cluster's folder.
pub(super) struct Workshop {
    folder: tempfile::TempDir,
    cluster: PathBuf,
}

impl Workshop {
    pub(super) fn new(kafka: &RealKafka) -> Self {
        Self { folder: tempfile::tempdir().unwrap(), cluster: kafka.dir().into() }
    }

    /// One that is needed before there is a cluster.
    pub(super) fn alone() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), cluster: PathBuf::new() }
    }

    pub(super) async fn run(&self, script: &str) {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&self.folder).env("K", &self.cluster);
        let output = shell.output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    pub(super) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Returns the path. Each `@/` in `text` stands for this folder.
    pub(super) fn write(&self, name: &str, text: &str) -> String {
        let text = text.replace("@/", &self.path("").to_string_lossy());
        std::fs::write(self.path(name), text).unwrap();
        self.path(name).display().to_string()
    }

    pub(super) fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Applies `name=value` words. A value `@file` is that file's path, and `<file` its text.
    pub(super) fn configure(&self, builder: ClientBuilder, settings: &str) -> ClientBuilder {
        settings.split_whitespace().fold(builder, |builder, setting| {
            let (name, value) = setting.split_once('=').unwrap();
            match value.split_at_checked(1) {
                Some(("@", file)) => builder.set(name, self.path(file).display()),
                Some(("<", file)) => builder.set(name, self.text(file)),
                _ => builder.set(name, value),
            }
        })
    }
}

pub(super) type Authority = CertifiedIssuer<'static, KeyPair>;

pub(super) fn authority_params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.into()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

pub(super) fn authority(name: &str) -> Authority {
    Authority::self_signed(authority_params(name), KeyPair::generate().unwrap()).unwrap()
}

#[allow(deprecated, reason = "it is the one that klamm builds with")]
pub(super) fn ring() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// A server's side of TLS. Neither the chain nor its match with the key is checked.
pub(super) fn acceptor(chain: &[&CertificateDer<'static>], key: &KeyPair) -> TlsAcceptor {
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    let key = ring().key_provider.load_private_key(key).unwrap();
    let identity = CertifiedKey::new(chain.iter().copied().cloned().collect(), key);
    let config = ServerConfig::builder_with_provider(ring()).with_safe_default_protocol_versions();
    let resolver = Arc::new(SingleCertAndKey::from(identity));
    Arc::new(config.unwrap().with_no_client_auth().with_cert_resolver(resolver)).into()
}

/// Ends TLS in front of the plaintext listeners, as the gateway of a hosted cluster does.
///
/// The name `port-N.kafka.test` leads to port N. Any other leads to the default broker.
#[derive(Clone)]
pub(super) struct Gateway {
    pub(super) acceptor: TlsAcceptor,
    pub(super) default_broker: String,
    pub(super) delay: Duration,
    /// The name that each handshake asked for.
    pub(super) names: Arc<Mutex<Vec<Option<String>>>>,
}

impl Gateway {
    pub(super) async fn new(kafka: &Kafka, acceptor: TlsAcceptor) -> Self {
        let default_broker = kafka.address(1).await;
        Self { acceptor, default_broker, delay: Duration::ZERO, names: Arc::default() }
    }

    pub(super) async fn serve(self, socket: impl Socket, proxy: support::Proxy) -> io::Result<()> {
        tokio::time::sleep(self.delay).await;
        let mut client = self.acceptor.accept(socket).await?;
        let name = client.get_ref().1.server_name().map(str::to_owned);
        self.names.lock().unwrap().push(name.clone());
        let port =
            name.as_ref().and_then(|it| it.strip_prefix("port-")?.strip_suffix(".kafka.test"));
        match port {
            Some(port) => {
                let mut broker = proxy.connect("127.0.0.1", port.parse().unwrap()).await?;
                tokio::io::copy_bidirectional(&mut client, &mut broker).await?
            }
            None => {
                let mut broker = TcpStream::connect(&self.default_broker).await?;
                tokio::io::copy_bidirectional(&mut client, &mut broker).await?
            }
        };
        Ok(())
    }

    /// A dialler with which every address leads here, and on through `proxy`.
    pub(super) fn dialer(self, proxy: &support::Proxy) -> impl Dialer {
        struct Entrance(Gateway, support::Proxy);

        impl Dialer for Entrance {
            fn dial<'a>(
                &'a self,
                _: &'a BrokerAddress,
            ) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
                let (ours, theirs) = tokio::io::duplex(16 << 10);
                tokio::spawn(self.0.clone().serve(theirs, self.1.clone()));
                Box::pin(async { Ok(Box::new(ours) as _) })
            }
        }

        Entrance(self, proxy.clone())
    }
}
