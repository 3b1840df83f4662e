//! Tokens from an OpenID Connect provider, by the client credentials grant (RFC 6749, 4.4).

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use futures::FutureExt;
use http_body_util::{BodyExt, Limited};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, USER_AGENT};
use hyper::{Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::dial::{Dialer, Socket, TcpDialer};
use super::tls::for_token_endpoint;
use crate::config::SecuritySettings;
use crate::error::{Error, ErrorKind, Result};
use crate::sasl::{Token, TokenProvider};
use crate::types::BrokerAddress;
use crate::util::{AbortOnDrop, MIB};

const URL: &str = "sasl.oauthbearer.token.endpoint.url";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
/// For a token that does not say when it expires.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(300);

pub(super) fn provider(settings: &SecuritySettings) -> Result<TokenProvider> {
    let endpoint = Arc::new(Endpoint::new(settings)?);
    Ok(TokenProvider(Arc::new(move || {
        let context = format!("the token endpoint at {}", endpoint.host());
        endpoint.clone().token().map(|token| token.map_err(|error| error.context(context))).boxed()
    })))
}

struct Endpoint {
    url: Uri,
    settings: SecuritySettings,
}

impl Endpoint {
    fn new(settings: &SecuritySettings) -> Result<Self> {
        let url = settings.oidc_token_endpoint.expose().parse::<Uri>().ok();
        let url = url.filter(|url| matches!(url.scheme_str(), Some("https" | "http")));
        let url = url.ok_or_else(|| Error::config(format!("{URL} takes an https:// URL")))?;
        // The parser takes a port that is no number for none, which would send the secret
        // elsewhere.
        let host = url.host().unwrap_or_default();
        if host.is_empty() || (url.port().is_none() && host_and_port(&url) != host) {
            return Err(Error::config(format!("{URL} has no valid host and port")));
        }
        if settings.oidc_client_id.is_empty() || settings.oidc_client_secret.non_empty().is_none() {
            return Err(Error::config(format!(
                "{URL} needs sasl.oauthbearer.client.id and sasl.oauthbearer.client.secret, or \
                 clientId and clientSecret in sasl.jaas.config"
            )));
        }
        let endpoint = Self { url, settings: settings.clone() };
        if endpoint.uses_tls() {
            // So that a bad file shows when the client is built.
            for_token_endpoint(&settings.token_endpoint_tls())?;
        } else if !endpoint.is_local() {
            tracing::warn!("{URL} is not https, so the client secret is sent in the clear");
        }
        Ok(endpoint)
    }

    fn host(&self) -> &str {
        self.url.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    fn uses_tls(&self) -> bool {
        self.url.scheme_str() == Some("https")
    }

    fn is_local(&self) -> bool {
        let address = self.host().parse::<IpAddr>();
        self.host() == "localhost" || address.is_ok_and(|address| address.is_loopback())
    }

    async fn token(self: Arc<Self>) -> Result<Token> {
        let socket = TokioIo::new(self.clone().connect().await?);
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(socket).await.map_err(failed)?;
        let _connection = AbortOnDrop(tokio::spawn(connection).abort_handle());
        let (head, body) = sender.send_request(self.request()?).await.map_err(failed)?.into_parts();
        let body = Limited::new(body, MIB)
            .collect()
            .await
            .map_err(|it| failed(std::io::Error::other(it)))?;
        self.read(head.status, &serde_json::from_slice(&body.to_bytes()).unwrap_or_default())
    }

    async fn connect(self: Arc<Self>) -> Result<Box<dyn Socket>> {
        let port = self.url.port_u16().unwrap_or(if self.uses_tls() { 443 } else { 80 });
        let address = BrokerAddress::new(self.host(), port);
        let socket = TcpDialer::default().dial(&address).await.map_err(failed)?;
        if !self.uses_tls() {
            return Ok(socket);
        }
        // Made for each request, which is rare, so that it has the certificates of the moment.
        let settings = self.settings.token_endpoint_tls();
        let tls = tokio::task::spawn_blocking(move || for_token_endpoint(&settings)).await;
        let tls = tls.map_err(failed)?.map_err(Error::retriable)?;
        tls.connect_to_token_endpoint(self.host(), socket).await
    }

    fn request(&self) -> Result<Request<String>> {
        let settings = &self.settings;
        let encode = |text| utf8_percent_encode(text, RESERVED).to_string();
        let credentials = [settings.oidc_client_id.as_str(), settings.oidc_client_secret.expose()]
            .map(|part| if *settings.oidc_urlencode { encode(part) } else { part.into() });
        let mut form = "grant_type=client_credentials".to_owned();
        for (name, value) in
            [("scope", &settings.oidc_scope), ("audience", &settings.oidc_audience)]
        {
            form.extend(value.non_empty().map(|value| format!("&{name}={}", encode(value))));
        }
        Request::post(self.url.path_and_query().map_or("/", |path| path.as_str()))
            .header(HOST, host_and_port(&self.url))
            .header(
                AUTHORIZATION,
                format!("Basic {}", BASE64_STANDARD.encode(credentials.join(":"))),
            )
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(ACCEPT, "application/json")
            .header(USER_AGENT, concat!("klamm/", env!("CARGO_PKG_VERSION")))
            .body(form)
            .map_err(Error::config)
    }

    fn read(&self, status: StatusCode, body: &Value) -> Result<Token> {
        if let Some(token) = body["access_token"].as_str().filter(|_| status.is_success()) {
            return Ok(Token::new(token, expiry(body, token)));
        }
        let reasons = ["error", "error_description"].map(|field| body[field].as_str());
        let reasons: Vec<_> = reasons.into_iter().flatten().collect();
        let reason = self.settings.oidc_client_secret.scrub(&reasons.join(": "));
        let reason = if reason.is_empty() { "no access_token" } else { &reason };
        let may_pass = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
        let kind = if may_pass { ErrorKind::Network } else { ErrorKind::Authentication };
        Err(Error::new(kind, format!("it answered {status} ({reason:.500})")))
    }
}

fn host_and_port(url: &Uri) -> &str {
    url.authority().and_then(|it| it.as_str().rsplit('@').next()).unwrap_or_default()
}

fn failed(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::new(ErrorKind::Network, "the request failed").caused_by(cause)
}

fn expiry(response: &Value, token: &str) -> SystemTime {
    // Some providers send numbers as text.
    let seconds = |value: &Value| {
        let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
        Duration::try_from_secs_f64(number).ok()
    };
    let claimed = || {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
        let claims: Value = serde_json::from_slice(&claims).ok()?;
        SystemTime::UNIX_EPOCH.checked_add(seconds(&claims["exp"])?)
    };
    let now = SystemTime::now();
    let stated = seconds(&response["expires_in"]).and_then(|lifetime| now.checked_add(lifetime));
    stated.or_else(claimed).unwrap_or(now + ASSUMED_LIFETIME)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_port_does_not_become_the_default_one() {
        let endpoint = |url: &str| {
            let mut settings = SecuritySettings::default();
            settings.oidc_token_endpoint.give(url.to_owned().into());
            settings.oidc_client_id.give("id".into());
            settings.oidc_client_secret.give("secret".to_owned().into());
            Endpoint::new(&settings).map(drop)
        };
        for good in ["localhost", "localhost:8080", "[::1]", "[::1]:8080", "a:b@localhost"] {
            endpoint(&format!("http://{good}/token")).unwrap();
        }
        for bad in ["localhost:80800", "localhost:8080token", ":8080", "id:marker/x@localhost"] {
            let error = endpoint(&format!("http://{bad}/token")).unwrap_err().to_string();
            assert!(error.starts_with(URL) && !error.contains("marker"), "{error}");
        }
    }
}
