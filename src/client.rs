//! The entry point, which makes the other handles.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::Instant;

use crate::admin::Admin;
use crate::cluster::{Cluster, Urgency};
use crate::config::{
    AssertionAlgorithm, LoginOptions, MetadataRecovery, OidcGrant, SaslMechanism, Scope,
    SecurityProtocol, Settings, TlsBackend, common_settings, connection_settings,
    security_settings, setters,
};
use crate::consumer::ConsumerBuilder;
use crate::engine::with_retries;
use crate::error::{Error, Result};
use crate::health::{Checkup, Health};
use crate::metrics::{ClientMetrics, Monitor, Source};
use crate::net::{Connector, Dialer, Hooks, Login, Security, TcpDialer, through_proxy};
use crate::producer::ProducerBuilder;
use crate::sasl::{Token, TokenProvider};
use crate::share::ShareConsumerBuilder;
use crate::types::{TopicPartition, invalid_topic_name};

/// A connection to a Kafka cluster, from which producers, consumers and admin handles are made.
///
/// It is cheap to clone. Its handles share metadata, and go on working after it is dropped.
///
/// Its connections, background tasks and their timers live on the tokio runtime on which it was
/// built, so that runtime must keep running. While it is idle, as a `current_thread` one is outside
/// `block_on`, deliveries, commits, `flush` and `close` wait past their timeouts. Once it has shut
/// down, calls fail with [`ErrorKind::Closed`](crate::ErrorKind).
#[derive(Clone)]
pub struct Client {
    cluster: Cluster,
    settings: Arc<Settings>,
    login: Option<Arc<Login>>,
}

impl Client {
    /// Starts to configure a client of the cluster at `brokers`: a comma-separated list of
    /// `host:port`, which need not name every broker.
    pub fn builder(brokers: impl AsRef<str>) -> ClientBuilder {
        ClientBuilder::empty().brokers(brokers)
    }

    /// Starts to configure a producer.
    pub fn producer(&self) -> ProducerBuilder {
        ProducerBuilder::new(self.cluster.clone(), Settings::clone(&self.settings))
    }

    /// Starts to configure a consumer.
    pub fn consumer(&self) -> ConsumerBuilder {
        ConsumerBuilder::new(self.cluster.clone(), Settings::clone(&self.settings))
    }

    /// Starts to configure a member of a share group, which treats topics as queues.
    pub fn share_consumer(&self) -> ShareConsumerBuilder {
        ShareConsumerBuilder::new(self.cluster.clone(), Settings::clone(&self.settings))
    }

    #[cfg(test)]
    pub(crate) fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// A handle for managing the cluster.
    pub fn admin(&self) -> Admin {
        Admin::new(self.cluster.clone(), &self.settings)
    }

    /// Replaces the user name and the password of PLAIN or SCRAM, for this client, its clones and
    /// all their handles. Open connections stay, and every later login uses the new ones.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`](crate::ErrorKind) if the client does not log in with a password, or
    /// either is empty or has a NUL character. The old ones then stay in use.
    pub fn set_sasl_credentials(
        &self,
        username: impl Into<String>,
        password: impl Into<String>,
    ) -> Result<()> {
        let Some(login) = self.login.as_ref().filter(|login| login.takes_a_password()) else {
            return Err(Error::config(
                "only a client that logs in with PLAIN or SCRAM has a password",
            ));
        };
        login.set_password(username.into(), password.into().into())?;
        self.cluster.note_new_password();
        Ok(())
    }

    /// Whether the work of all its handles advances, and if not, since when and why. It makes no
    /// request and does not wait, so it suits a readiness probe.
    ///
    /// A handle that has ended with an error counts until it is dropped, and one that was closed does
    /// not. The client itself is degraded for a minute after it has failed to reach the cluster, unless
    /// it has succeeded since.
    pub fn health(&self) -> Health {
        self.cluster.overview().health()
    }

    /// How each broker has served the client and all its handles.
    pub fn metrics(&self) -> ClientMetrics {
        self.cluster.overview().snapshot()
    }

    /// A handle with which other tasks can read or export the [`metrics`](Self::metrics).
    pub fn monitor(&self) -> Monitor<ClientMetrics> {
        Monitor(Arc::downgrade(self.cluster.overview()) as _)
    }

    /// The partitions that `topic` has now. This never creates the topic.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::UnknownTopic`](crate::ErrorKind) if brokers keep saying that it does not
    /// exist, a denial, or a timeout after `default.api.timeout.ms`.
    ///
    /// # Cancellation
    ///
    /// Dropping the future has no effect.
    pub async fn partitions(&self, topic: &str) -> Result<Vec<TopicPartition>> {
        invalid_topic_name(topic).map_or(Ok(()), |problem| Err(Error::config(problem)))?;
        let count =
            || self.cluster.look_up(topic, |it| it.topic(topic).map(|it| it.partition_count()));
        let count = with_retries(
            &self.settings.common,
            format!("listing the partitions of {topic}"),
            count,
        )
        .await?;
        let name: Arc<str> = topic.into();
        Ok((0..count as i32).map(|index| TopicPartition::shared(name.clone(), index)).collect())
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("bootstrap_servers", &*self.settings.connection.bootstrap_servers)
            .finish_non_exhaustive()
    }
}

/// Configures a [`Client`]. Mistakes are reported by [`connect`](Self::connect) and
/// [`build`](Self::build).
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    settings: Settings,
    dialer: Option<Arc<dyn Dialer>>,
    hooks: Hooks,
}

impl ClientBuilder {
    /// For how long [`connect`](Self::connect) tries again, to ride out a broker's restart.
    const CONNECT_PATIENCE: Duration = Duration::from_secs(3);

    fn empty() -> Self {
        Self { settings: Settings::default(), dialer: None, hooks: Hooks::default() }
    }

    /// Starts from a `.properties` file, as written for Java's client or for librdkafka.
    ///
    /// # Errors
    ///
    /// If the file cannot be read or is larger than 1 MiB, or for the first line that is
    /// ambiguous, unknown, invalid or not supported. The error names that line.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Self::empty().with_file(path)
    }

    /// Starts from pairs of name and value, such as a `HashMap`. See [`set`](Self::set).
    pub fn from_properties(
        properties: impl IntoIterator<Item = (impl AsRef<str>, impl ToString)>,
    ) -> Self {
        let (mut builder, properties) = (Self::empty(), properties.into_iter());
        let texts = properties.map(|(name, value)| (name.as_ref().into(), value.to_string()));
        builder.settings.set_all(texts.collect());
        builder
    }

    /// Starts from environment variables. See [`with_env`](Self::with_env).
    pub fn from_env(prefix: &str) -> Self {
        Self::empty().with_env(prefix)
    }

    /// Sets the properties in a file, over what has been set so far.
    ///
    /// # Errors
    ///
    /// Those of [`from_file`](Self::from_file).
    pub fn with_file(mut self, path: impl AsRef<Path>) -> Result<Self> {
        self.settings.set_from_file(path.as_ref())?;
        Ok(self)
    }

    /// Sets a property for each environment variable with this prefix. With `KAFKA`, the variable
    /// `KAFKA_SASL_USERNAME` sets `sasl.username`. One that names no setting is a mistake.
    pub fn with_env(mut self, prefix: &str) -> Self {
        self.settings.set_from_env(prefix, std::env::vars_os());
        self
    }

    /// Sets any property by its Kafka name. Those of producers and consumers become the defaults
    /// of the ones that this client makes.
    pub fn set(mut self, name: impl AsRef<str>, value: impl ToString) -> Self {
        self.settings.set(Scope::Client, name.as_ref(), &value.to_string());
        self
    }

    /// [`bootstrap_servers`](Self::bootstrap_servers) as text, such as `"a:9092,b:9092"`. It replaces
    /// those of [`Client::builder`] or of a file.
    pub fn brokers(self, brokers: impl AsRef<str>) -> Self {
        self.set("bootstrap.servers", brokers.as_ref())
    }

    /// Opens connections with `dialer` in place of plain TCP. With `proxy.url`, it dials the proxy.
    pub fn dialer(mut self, dialer: impl Dialer) -> Self {
        self.dialer = Some(Arc::new(dialer));
        self
    }

    /// Logs in with OAUTHBEARER tokens from `provider`.
    ///
    /// All connections share one token, and the provider is asked again once 70% of its life has
    /// passed or a broker has refused it. A call that fails, or takes longer than
    /// [`token_timeout`](Self::token_timeout), is repeated; meanwhile the old token is used while
    /// it lasts. The provider's errors are shown in the client's, so they must hold no secret.
    ///
    /// ```
    /// use std::time::{Duration, SystemTime};
    /// use klamm::{Client, SecurityProtocol, Token};
    ///
    /// let builder = Client::builder("kafka.internal:9093")
    ///     .security_protocol(SecurityProtocol::SaslSsl)
    ///     .token_provider(|| async {
    ///         let token = tokio::fs::read_to_string("/var/run/secrets/kafka/token").await?;
    ///         Ok(Token::new(token, SystemTime::now() + Duration::from_secs(60)))
    ///     });
    /// ```
    pub fn token_provider<F>(mut self, provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Token, Box<dyn std::error::Error + Send + Sync>>>
            + Send
            + 'static,
    {
        self.hooks.token_provider = Some(TokenProvider::new(provider));
        self
    }

    /// What the settings so far say for a [`token_provider`](Self::token_provider), so that one file
    /// can configure both.
    pub fn login_options(&self) -> LoginOptions {
        self.settings.login_options()
    }

    /// Makes TLS connections with `config`, in place of what the `ssl.*` settings would make.
    /// Giving both is a mistake.
    #[cfg(feature = "rustls-023")]
    pub fn rustls_config(mut self, config: impl Into<Arc<rustls::ClientConfig>>) -> Self {
        self.hooks.rustls_config = Some(config.into());
        self
    }

    connection_settings!(setters);
    security_settings!(setters);
    common_settings!(setters);

    /// Checks each setting so far by itself. It reads no file, needs no runtime and connects to nothing.
    ///
    /// # Errors
    ///
    /// The first unknown name or bad value, as [`build`](Self::build) would report it.
    pub fn check(&self) -> Result<()> {
        self.settings.check()
    }

    /// Makes the client, and waits until a broker has answered.
    ///
    /// # Errors
    ///
    /// Those of [`build`](Self::build), or why no broker answered. A cause that may pass, such as
    /// a refused connection, is tried again for three seconds first.
    ///
    /// # Cancellation
    ///
    /// Dropping the future abandons the attempt.
    pub async fn connect(self) -> Result<Client> {
        let is_plain = *self.settings.security.security_protocol == SecurityProtocol::Plaintext;
        let client = if !is_plain && Handle::try_current().is_ok() {
            // Reading certificates, a token endpoint's too, and unlocking keys can be slow.
            let built = tokio::task::spawn_blocking(|| self.build()).await;
            built.map_err(|_| Error::task_ended())??
        } else {
            self.build()?
        };
        let give_up_at =
            Instant::now() + Self::CONNECT_PATIENCE.min(*client.settings.common.api_timeout);
        loop {
            match client.cluster.refresh(Urgency::Soon).await {
                Ok(_) => return Ok(client),
                Err(error) if error.is_retriable() && Instant::now() < give_up_at => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Makes the client without connecting. Its background tasks run on the current runtime.
    ///
    /// Certificates and keys are read now, on the calling thread.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Config`](crate::ErrorKind) for an unknown setting or a bad value, for
    /// certificates or keys that cannot be used, or outside a tokio runtime.
    /// [`ErrorKind::Unsupported`](crate::ErrorKind) for a setting that klamm, or this build of it,
    /// cannot honour.
    pub fn build(self) -> Result<Client> {
        let Self { settings, dialer, hooks } = self;
        settings.check()?;
        if settings.connection.bootstrap_servers.is_empty() {
            return Err(Error::config(
                "bootstrap.servers is empty: it takes a comma-separated list of host:port",
            ));
        }
        let runtime = Handle::try_current()
            .map_err(|_| Error::config("a client must be built inside a tokio runtime"))?;
        let dialer = dialer.unwrap_or_else(|| Arc::new(TcpDialer::new(&settings.connection)));
        let dialer = through_proxy("proxy.url", &settings.connection.proxy_url, dialer)?;
        let security = Security::new(&settings, hooks)?;
        let login = security.login.clone();
        let connector = Connector::new(dialer, settings.connection.clone(), security);
        Ok(Client {
            cluster: Cluster::start(runtime, connector, &settings),
            settings: Arc::new(settings),
            login,
        })
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").field("settings", &self.settings).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::BrokerAddress;

    #[test]
    fn brokers_are_bootstrap_servers_as_text() {
        let builder = Client::builder("old:1").brokers("a:9092,b:9093");
        let expected = [BrokerAddress::new("a", 9092), BrokerAddress::new("b", 9093)];
        assert_eq!(*builder.settings.connection.bootstrap_servers, expected);
        let error = builder.brokers("a:99999").check().unwrap_err();
        assert!(error.to_string().contains("list of host:port"), "{error}");
    }
}
