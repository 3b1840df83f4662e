//! From an address to a connection that is ready for requests.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Buf;
use tokio::time::Instant;

use super::connection::{Connection, Tag};
use super::dial::{Dialer, Socket};
use super::frames::FrameReader;
use super::login::Session;
use super::peer::{Destination, Peer, Versions};
use super::security::Security;
use super::tls::Offer;
use super::traffic::Traffic;
use super::transport::{Encoded, Transport, decode_response};
use super::watchdog::Watchdog;
use crate::config::ConnectionSettings;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::types::BrokerAddress;
use crate::util::{Pool, lock};
use crate::wire::messages::{
    APIS, ApiVersionsRequest, ApiVersionsResponse, MetadataRequest, SaslHandshakeRequest,
};
use crate::wire::{Api, Request};

/// Opens connections the way one client is configured to.
pub(crate) struct Connector {
    dialer: Arc<dyn Dialer>,
    settings: ConnectionSettings,
    security: Security,
    has_tried: AtomicBool,
    /// How many connections to each address have failed. A success leaves the count as it is, so
    /// the dialler stays with the host's address that worked.
    failures: Mutex<HashMap<BrokerAddress, usize>>,
}

impl Connector {
    /// An ApiVersions that every service understands.
    const CAUTIOUS_API_VERSIONS: i16 = 0;
    /// From here on, the broker itself checks the identity that the client expects (KIP-1242).
    const CHECKING_API_VERSIONS: i16 = 5;
    /// For how long a failure waits to be explained.
    const DIAGNOSIS: Duration = Duration::from_secs(2);
    /// With more addresses than this, the counts of failures start over.
    const MOST_ADDRESSES: usize = 4096;

    pub(crate) fn new(
        dialer: Arc<dyn Dialer>,
        settings: ConnectionSettings,
        security: Security,
    ) -> Self {
        Self {
            dialer,
            settings,
            security,
            has_tried: AtomicBool::new(false),
            failures: Mutex::default(),
        }
    }

    pub(crate) fn settings(&self) -> &ConnectionSettings {
        &self.settings
    }

    fn highest_version(&self, api: &Api) -> i16 {
        let cap = self.settings.max_api_versions.get(api.name);
        *api.versions.end().min(cap.unwrap_or(&i16::MAX))
    }

    /// As if the broker had offered no more than `api.version.max` allows.
    fn capped(&self, mut offer: ApiVersionsResponse) -> ApiVersionsResponse {
        for api in APIS.iter().filter(|api| self.settings.max_api_versions.contains_key(api.name)) {
            for theirs in offer.api_keys.iter_mut().filter(|it| it.api_key == api.key) {
                theirs.max_version = theirs.max_version.min(self.highest_version(api));
            }
        }
        offer
    }

    /// Connects within `timeout`. Responses are read into buffers from `pool`.
    pub(crate) async fn connect<T: Tag>(
        &self,
        destination: &Destination,
        (client_id, traffic): (&Arc<str>, &Arc<Traffic>),
        pool: &Pool,
        timeout: Duration,
        mut watchdog: Watchdog,
    ) -> Result<Connection<T>> {
        let meter = traffic.meter(destination);
        let failures = lock(&self.failures).get(&destination.address).copied().unwrap_or(0);
        let mut setup =
            Setup { connector: self, destination, failures, client_id, pool, tls: None, phase: "" };
        let result = tokio::select! {
            biased;
            result = tokio::time::timeout(timeout, setup.run()) => result,
            error = watchdog.give_up() => Ok(Err(error)),
        };
        let result = result.unwrap_or_else(|_| {
            let message = format!(
                "{} took over {timeout:.1?} (socket.connection.setup.timeout.ms)",
                setup.phase
            );
            Err(Error::timeout(message, None))
        });
        match result {
            Ok((transport, session, versions)) => {
                let peer = Peer::new(destination.clone(), versions);
                let max_idle = *self.settings.connections_max_idle;
                Ok(Connection::new(peer, transport, session, max_idle, watchdog, meter))
            }
            Err(error) => {
                let mut counts = lock(&self.failures);
                if counts.len() >= Self::MOST_ADDRESSES {
                    counts.clear();
                }
                // Connections that fail together move on by one address, not by one each.
                counts.insert(destination.address.clone(), failures.wrapping_add(1));
                let error = error.context(format_args!("cannot connect to {destination}"));
                meter.failed(&error, Instant::now());
                Err(error)
            }
        }
    }
}

/// One attempt to connect.
struct Setup<'a> {
    connector: &'a Connector,
    destination: &'a Destination,
    failures: usize,
    client_id: &'a Arc<str>,
    pool: &'a Pool,
    tls: Option<Offer>,
    /// What a timeout would have interrupted.
    phase: &'static str,
}

/// A connection on which the broker has told its versions.
struct Greeted {
    transport: Transport,
    versions: Versions,
    /// The version of ApiVersions that it accepted.
    asked_at: i16,
}

impl Setup<'_> {
    async fn run(&mut self) -> Result<(Transport, Option<Session>, Versions)> {
        let is_retry = self.connector.has_tried.swap(true, Ordering::Relaxed);
        let Greeted { mut transport, versions, asked_at } = self.greet_securely().await?;
        let session = match &self.connector.security.login {
            Some(login) => {
                let host = self.destination.address.host();
                login.log_in(&mut transport, host, &versions, &mut self.phase).await?
            }
            None if is_retry && self.is_first_contact() => {
                self.check_no_login_is_needed(&mut transport, &versions).await?;
                None
            }
            None => None,
        };
        if asked_at < Connector::CHECKING_API_VERSIONS || self.destination.node.is_none() {
            self.check_cluster(&mut transport, &versions).await?;
        }
        Ok((transport, session, versions))
    }

    async fn greet_securely(&mut self) -> Result<Greeted> {
        if let Some(tls) = &self.connector.security.tls {
            self.phase = "reading the TLS certificates";
            self.tls = Some(tls.offer().await);
        }
        let error = match self.greet().await {
            Ok(greeted) => return Ok(greeted),
            Err(error) => error,
        };
        let Some(offer) = self.tls.take() else { return Err(error) };
        self.tls = offer.after_refusal(&error, self.destination.address.host(), self.dial()).await;
        if self.tls.is_none() {
            return Err(error);
        }
        // The refusal of no certificate says less than that of the first.
        let greeted = self.greet().await;
        greeted.map_err(
            |second| if second.kind() == ErrorKind::Authentication { error } else { second },
        )
    }

    async fn greet(&mut self) -> Result<Greeted> {
        let mut transport = self.open().await?;
        let highest = self.connector.highest_version(ApiVersionsRequest::API);
        let (versions, asked_at) = match self.negotiate(&mut transport, highest).await {
            // Azure Event Hubs resets the connection on a version that it does not know.
            Err(error) if error.kind() == ErrorKind::Network && error.code().is_none() => {
                transport = self.open().await?;
                let hint = "if that persists, check that this is a Kafka port and that security.protocol suits it";
                let cautious = self.negotiate(&mut transport, Connector::CAUTIOUS_API_VERSIONS);
                cautious.await.map_err(|error| error.hint(hint))?
            }
            other => other?,
        };
        Ok(Greeted { transport, versions, asked_at })
    }

    /// Whether no broker has answered yet, so that `security.protocol` may be the wrong one.
    fn is_first_contact(&self) -> bool {
        self.destination.node.is_none() && self.destination.cluster_id.is_none()
    }

    fn expected_cluster(&self) -> Option<String> {
        self.destination.cluster_id.clone().filter(|_| *self.connector.settings.check_cluster_id)
    }

    async fn open(&mut self) -> Result<Transport> {
        self.phase = "dialling";
        let mut socket = self.dial().await?;
        if let Some(tls) = &self.tls {
            self.phase = "the TLS handshake";
            socket = match tls.connect(self.destination.address.host(), socket).await {
                Ok(socket) => socket,
                Err(error) if error.kind() == ErrorKind::Network && self.is_first_contact() => {
                    return Err(self.explain_failed_tls(tls, error).await);
                }
                Err(error) => return Err(error),
            };
        }
        Ok(self.frame(socket, self.client_id.clone()))
    }

    async fn dial(&self) -> Result<Box<dyn Socket>> {
        let socket =
            self.connector.dialer.dial_after(&self.destination.address, self.failures).await;
        socket.map_err(|cause| Error::new(ErrorKind::Network, "dialling failed").caused_by(cause))
    }

    fn frame(&self, socket: Box<dyn Socket>, client_id: Arc<str>) -> Transport {
        let settings = &self.connector.settings;
        let reader = FrameReader::new(self.pool.clone(), *settings.max_response_bytes);
        Transport::new(socket, reader, client_id, *settings.max_decoded_response_bytes)
    }

    /// A port without TLS just hangs up, like a broker that is restarting. To tell them apart it
    /// is asked one question in the clear, which reveals nothing: not even the client's id.
    async fn explain_failed_tls(&self, tls: &Offer, error: Error) -> Error {
        let diagnosis = async {
            let socket = self.dial().await.ok()?;
            let Some(mechanisms) = offered_mechanisms(self.frame(socket, "".into())).await else {
                return tls.explain_hangup(self.destination.address.host(), self.dial()).await;
            };
            let protocol = if mechanisms.is_empty() { "PLAINTEXT" } else { "SASL_PLAINTEXT" };
            Some(Error::protocol(format!(
                "this port has no TLS: it is for security.protocol={protocol}; use the broker's TLS port"
            )))
        };
        let cause = tokio::time::timeout(Connector::DIAGNOSIS, diagnosis).await.ok().flatten();
        cause.unwrap_or_else(|| {
            error.hint("if that persists, check that security.protocol suits this port")
        })
    }

    /// A port that wants SASL tells its versions, and hangs up on whatever comes next.
    async fn check_no_login_is_needed(
        &mut self,
        transport: &mut Transport,
        versions: &Versions,
    ) -> Result<()> {
        if versions.choose(SaslHandshakeRequest::API, i16::MAX).is_err() {
            return Ok(());
        }
        let Err(error) = self.cluster_id(transport, versions).await else { return Ok(()) };
        let mechanisms = offered_mechanisms(self.open().await?).await.unwrap_or_default();
        if mechanisms.is_empty() {
            return Err(error);
        }
        let protocol = if self.connector.security.tls.is_some() { "SSL" } else { "PLAINTEXT" };
        let message = format!(
            "this port needs a login: use security.protocol=SASL_{protocol} with one of {}",
            mechanisms.join(", ")
        );
        Err(Error::new(ErrorKind::Authentication, message))
    }

    /// Returns the broker's versions, and the version of ApiVersions that it accepted.
    async fn negotiate(
        &mut self,
        transport: &mut Transport,
        mut version: i16,
    ) -> Result<(Versions, i16)> {
        self.phase = "asking for its API versions";
        let identity = self.expected_cluster().zip(self.destination.node);
        let request = ApiVersionsRequest {
            client_software_name: env!("CARGO_PKG_NAME").into(),
            client_software_version: env!("CARGO_PKG_VERSION").replace('+', "-"),
            node_id: identity.as_ref().map_or(-1, |(_, node)| *node),
            cluster_id: identity.map(|(cluster_id, _)| cluster_id),
        };
        loop {
            let asked_at = Instant::now();
            let frame = transport.exchange(Encoded::new(&request, version)?).await?;
            let decode = |version| {
                decode_response::<ApiVersionsRequest>(&frame, version, transport.max_decoded)
            };
            match (&frame[..]).try_get_i16().map(ErrorCode::from) {
                // The refusal has the layout of version 0, and may name the version to use.
                Ok(ErrorCode::UNSUPPORTED_VERSION) if version > 0 => {
                    let offers = decode(0).unwrap_or_default().api_keys;
                    let offer = offers.iter().find(|it| it.api_key == ApiVersionsRequest::API.key);
                    version = offer.map_or(0, |it| it.max_version).clamp(0, version - 1);
                }
                Ok(code @ ErrorCode::REBOOTSTRAP_REQUIRED) => {
                    let explanation =
                        "the address now belongs to another broker or another cluster";
                    return Err(Error::broker(code, Some(explanation))
                        .with_kind(ErrorKind::Network)
                        .retriable());
                }
                _ => {
                    let response = decode(version)?;
                    response.error_code.check()?;
                    let round_trip = asked_at.elapsed();
                    return Ok((
                        Versions { offer: self.connector.capped(response), round_trip },
                        version,
                    ));
                }
            }
        }
    }

    async fn check_cluster(
        &mut self,
        transport: &mut Transport,
        versions: &Versions,
    ) -> Result<()> {
        let Some(expected) = self.expected_cluster() else { return Ok(()) };
        match self.cluster_id(transport, versions).await? {
            Some(found) if found != expected => Err(other_cluster(&found, &expected)),
            _ => Ok(()),
        }
    }

    async fn cluster_id(
        &mut self,
        transport: &mut Transport,
        versions: &Versions,
    ) -> Result<Option<String>> {
        self.phase = "asking for its cluster id";
        let request = MetadataRequest { topics: Some(Vec::new()), ..Default::default() };
        let version = versions.choose(MetadataRequest::API, i16::MAX)?;
        Ok(transport.round_trip(&request, version).await?.cluster_id)
    }
}

/// For an address that has passed to another cluster, and may pass back.
pub(crate) fn other_cluster(found: &str, expected: &str) -> Error {
    let explanation = format!("it belongs to cluster {found:?}, not to {expected:?}");
    let error = Error::broker(ErrorCode::INCONSISTENT_CLUSTER_ID, Some(&explanation));
    let hint = "metadata.cluster.follow.enable=true lets a client follow its bootstrap address to \
                another cluster";
    error.with_kind(ErrorKind::Network).retriable().hint(hint)
}

/// The SASL mechanisms of a port, or `None` if it does not answer like Kafka.
async fn offered_mechanisms(mut transport: Transport) -> Option<Vec<String>> {
    let response = transport.round_trip(&SaslHandshakeRequest::default(), 1).await.ok()?;
    let has_sasl = response.error_code == ErrorCode::UNSUPPORTED_SASL_MECHANISM;
    Some(if has_sasl { response.mechanisms } else { Vec::new() })
}
