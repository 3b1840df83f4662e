//! Logging in with SASL, and again before the broker ends the session (KIP-368).

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::time::Instant;

use super::peer::Versions;
use super::transport::Transport;
use crate::config::Settings;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::sasl::{Credentials, Exchange, Given, SaslMechanism, TokenProvider};
use crate::util::{Secret, emit};
use crate::wire::Request;
use crate::wire::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};

/// How all connections of a client log in.
pub(crate) struct Login {
    mechanism: SaslMechanism,
    /// The mechanism's, on the wire.
    name: &'static str,
    credentials: ArcSwap<Box<dyn Credentials>>,
    is_delegation_token: bool,
    uses_tls: bool,
    renewal_timeout: Duration,
}

impl Login {
    /// No session is taken to be longer, which keeps the arithmetic on instants safe.
    const LONGEST_SESSION: Duration = Duration::from_secs(365 * 24 * 3600);

    pub(super) fn new(all: &Settings, mut provider: Option<TokenProvider>) -> Result<Self> {
        let (settings, mechanism) = (&all.security, all.mechanism(provider.is_some())?);
        if let Some(setting) = settings.unused_by(mechanism, provider.is_some()) {
            tracing::warn!("{setting} has no effect with this sasl.mechanism or token_provider");
        }
        if mechanism.takes_tokens() && provider.is_none() && all.names_a_token_source() {
            provider = Some(configured_provider(all)?);
        }
        let (name, credentials) = mechanism.prepare(all.given(provider))?;
        Ok(Self {
            mechanism,
            name,
            credentials: ArcSwap::from_pointee(credentials),
            is_delegation_token: *settings.sasl_delegation_token,
            uses_tls: settings.security_protocol.uses_tls(),
            renewal_timeout: *all.connection.connection_setup_timeout + *settings.token_timeout,
        })
    }

    pub(crate) fn takes_a_password(&self) -> bool {
        self.mechanism.takes_a_password()
    }

    /// For every login that begins from now on.
    pub(crate) fn set_password(&self, username: String, password: Secret) -> Result<()> {
        let is_delegation_token = self.is_delegation_token;
        let given = Given { username, password, is_delegation_token, ..Given::default() };
        let (_, credentials) = self.mechanism.prepare(given)?;
        self.credentials.store(Arc::new(credentials));
        Ok(())
    }

    /// Logs in on a new connection. Returns the session, if the broker gives it an end.
    pub(super) async fn log_in(
        self: &Arc<Self>,
        transport: &mut Transport,
        host: &str,
        versions: &Versions,
        phase: &mut &'static str,
    ) -> Result<Option<Session>> {
        versions
            .choose(SaslHandshakeRequest::API, i16::MAX)
            .map_err(|_| self.port_has_no_sasl())?;
        let version = versions.choose(SaslAuthenticateRequest::API, i16::MAX)?;
        self.run(transport, host, version, phase).await
    }

    async fn run(
        self: &Arc<Self>,
        transport: &mut Transport,
        host: &str,
        version: i16,
        phase: &mut &'static str,
    ) -> Result<Option<Session>> {
        *phase = match self.mechanism {
            SaslMechanism::Gssapi => "getting a Kerberos ticket",
            _ => "waiting for the token provider",
        };
        let credentials = self.credentials.load_full();
        let mut exchange = credentials.begin(host).await?;
        *phase = "the SASL login";
        self.propose_mechanism(transport).await?;
        let error = match self.converse(transport, host, version, &mut *exchange).await {
            Ok(session) => return Ok(session),
            Err(error) => error.context(self.describe_failure()),
        };
        let were_replaced = !Arc::ptr_eq(&credentials, &self.credentials.load());
        if error.kind() == ErrorKind::Authentication && (were_replaced || exchange.handle_refusal())
        {
            return Err(passing(error));
        }
        Err(error)
    }

    async fn propose_mechanism(&self, transport: &mut Transport) -> Result<()> {
        let request = SaslHandshakeRequest { mechanism: self.name.into() };
        let response = transport.round_trip(&request, 1).await?;
        match response.error_code {
            ErrorCode::ILLEGAL_SASL_STATE => Err(self.port_has_no_sasl()),
            code @ ErrorCode::UNSUPPORTED_SASL_MECHANISM => {
                let (ours, theirs) = (self.name, response.mechanisms.join(", "));
                let explanation = format!("sasl.mechanism is {ours}, and it offers {theirs}");
                Err(Error::broker(code, Some(&explanation)))
            }
            code => code.check(),
        }
    }

    async fn converse(
        self: &Arc<Self>,
        transport: &mut Transport,
        host: &str,
        version: i16,
        exchange: &mut dyn Exchange,
    ) -> Result<Option<Session>> {
        let mut message = exchange.start();
        loop {
            let sent_at = Instant::now();
            let request = SaslAuthenticateRequest { auth_bytes: message.into() };
            let response = transport.round_trip(&request, version).await?;
            let explanation = response.error_message.map(|text| exchange.scrub(&text));
            response.error_code.check_with(explanation.as_deref())?;
            message = match exchange.answer(&response.auth_bytes)? {
                Some(answer) => answer,
                None if response.session_lifetime_ms <= 0 => return Ok(None),
                None => {
                    let lifetime = Duration::from_millis(response.session_lifetime_ms as u64);
                    let lifetime = lifetime.min(Self::LONGEST_SESSION);
                    return Ok(Some(Session {
                        login: self.clone(),
                        host: host.into(),
                        version,
                        began_at: Instant::now(),
                        due_at: sent_at + lifetime.mul_f64(0.75 + 0.1 * fastrand::f64()),
                        ends_at: sent_at + lifetime,
                    }));
                }
            };
        }
    }

    /// Leaves out the user, which for some services is half of the secret.
    fn describe_failure(&self) -> String {
        format!("logging in with {} failed", self.name)
    }

    fn port_has_no_sasl(&self) -> Error {
        let protocol = if self.uses_tls { "SSL" } else { "PLAINTEXT" };
        let message = format!("this port has no SASL: it is for security.protocol={protocol}");
        Error::new(ErrorKind::Authentication, message)
    }
}

#[cfg(feature = "oidc")]
use super::oidc::provider as configured_provider;

#[cfg(not(feature = "oidc"))]
fn configured_provider(_: &Settings) -> Result<TokenProvider> {
    Err(Error::needs_feature(
        "a token that settings describe, as sasl.oauthbearer.token.endpoint.url does,",
        "oidc",
    ))
}

/// Makes a failure one that a new connection may not have.
fn passing(error: Error) -> Error {
    error.with_kind(ErrorKind::Network).retriable()
}

/// A login that the broker will end.
pub(super) struct Session {
    login: Arc<Login>,
    host: Box<str>,
    version: i16,
    began_at: Instant,
    /// Random, so that connections do not all renew at once, and after a token is due to be
    /// replaced, so that the renewal gets a new one.
    due_at: Instant,
    pub(super) ends_at: Instant,
}

impl Session {
    /// Brokers refuse to renew more often.
    const SHORTEST: Duration = Duration::from_secs(1);

    /// Whether requests must wait for a renewal. A connection without requests needs none.
    pub(super) fn is_due(&self, now: Instant) -> bool {
        now >= self.due_at
    }

    pub(super) fn earliest_renewal(&self) -> Instant {
        self.due_at.max(self.began_at + Self::SHORTEST)
    }

    /// Logs in again. Nothing else may be in flight. A failure is never final: a new connection
    /// may succeed, for one because it can be another principal's.
    pub(super) async fn renew(self, transport: &mut Transport) -> Result<Option<Session>> {
        let (limit, mut phase) = (self.login.renewal_timeout, "");
        let renewal = self.login.run(transport, &self.host, self.version, &mut phase);
        let outcome = tokio::time::timeout(limit, renewal).await;
        (outcome.unwrap_or_else(|_| {
            Err(Error::timeout(format!("{phase} took over {limit:.1?}"), None))
        }))
        .inspect(|_| emit!(debug, "renewed a SASL session"))
        .map_err(|error| passing(error.context("the SASL session could not be renewed")))
    }
}
