//! Asking a token endpoint over HTTP.

use std::net::IpAddr;
use std::sync::Arc;

use http_body_util::{BodyExt, Limited};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, USER_AGENT};
use hyper::{Method, Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use serde_json::Value;

use super::grant::Grant;
use super::{URL, jwt};
use crate::config::{METADATA_SERVICE, Settings};
use crate::error::{Error, ErrorKind, Result};
use crate::net::dial::{Dialer, Socket, TcpDialer, through_proxy};
use crate::net::tls::{Offer, for_token_endpoint};
use crate::sasl::Token;
use crate::types::BrokerAddress;
use crate::util::{AbortOnDrop, MIB};

pub(super) struct Endpoint {
    url: Uri,
    /// It knows a machine's managed identity, and so takes no grant.
    is_azure_metadata: bool,
    dialer: Arc<dyn Dialer>,
    settings: Settings,
}

/// Made for each request, which is rare, so that it has the files of the moment.
struct Prepared {
    grant: Grant,
    tls: Option<Offer>,
}

impl Endpoint {
    /// This blocks.
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        let is_azure_metadata = settings.login.property_is(METADATA_SERVICE, "azure_imds");
        let url = match is_azure_metadata {
            true => parse_url(&azure_url(settings)?)?,
            false => parse_url(settings.security.oidc_token_endpoint.expose())?,
        };
        let proxy = &settings.security.oidc_proxy_url;
        let dialer = through_proxy("https.proxy.url", proxy, Arc::new(TcpDialer::default()))?;
        let endpoint = Self { url, is_azure_metadata, dialer, settings: settings.clone() };
        // So that a bad file shows when the client is built.
        endpoint.prepare()?;
        if !endpoint.uses_tls() && !endpoint.is_local() && !is_azure_metadata {
            tracing::warn!("{URL} is not https, so the client's credentials are sent in the clear");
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

    fn prepare(&self) -> Result<Prepared> {
        let tls = || {
            let tls = self.settings.token_endpoint_tls().and_then(|it| for_token_endpoint(&it));
            tls.map_err(|error| error.context("TLS to the token endpoint"))
        };
        Ok(Prepared {
            grant: if self.is_azure_metadata {
                Grant::default()
            } else {
                Grant::new(&self.settings)?
            },
            tls: self.uses_tls().then(tls).transpose()?,
        })
    }

    pub(super) async fn token(self: Arc<Self>) -> Result<Token> {
        let this = self.clone();
        let prepared = tokio::task::spawn_blocking(move || this.prepare()).await;
        let prepared = prepared.map_err(failed)?.map_err(Error::retriable)?;
        let token = self.ask(prepared).await;
        token.map_err(|error| error.context(format_args!("the token endpoint at {}", self.host())))
    }

    async fn ask(&self, Prepared { grant, tls }: Prepared) -> Result<Token> {
        let socket = TokioIo::new(self.connect(tls).await?);
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(socket).await.map_err(failed)?;
        let _connection = AbortOnDrop(tokio::spawn(connection).abort_handle());
        let (head, body) =
            sender.send_request(self.request(&grant)?).await.map_err(failed)?.into_parts();
        let body = Limited::new(body, MIB)
            .collect()
            .await
            .map_err(|it| failed(std::io::Error::other(it)))?;
        read(&grant, head.status, &serde_json::from_slice(&body.to_bytes()).unwrap_or_default())
    }

    async fn connect(&self, tls: Option<Offer>) -> Result<Box<dyn Socket>> {
        let port = self.url.port_u16().unwrap_or(if self.uses_tls() { 443 } else { 80 });
        let socket =
            self.dialer.dial(&BrokerAddress::new(self.host(), port)).await.map_err(failed)?;
        match tls {
            Some(tls) => tls.connect_to_token_endpoint(self.host(), socket).await,
            None => Ok(socket),
        }
    }

    fn request(&self, grant: &Grant) -> Result<Request<String>> {
        let mut request = Request::builder()
            .uri(self.url.path_and_query().map_or("/", |path| path.as_str()))
            .header(HOST, host_and_port(&self.url))
            .header(ACCEPT, "application/json")
            .header(USER_AGENT, concat!("klamm/", env!("CARGO_PKG_VERSION")));
        request = match self.is_azure_metadata {
            true => request.header("Metadata", "true"),
            false => request
                .method(Method::POST)
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded"),
        };
        if let Some(authorization) = &grant.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        request.body(grant.form()).map_err(Error::config)
    }
}

fn read(grant: &Grant, status: StatusCode, body: &Value) -> Result<Token> {
    // Google answers an assertion that names a `target_audience` with the second alone.
    let token = body["access_token"].as_str().or(body["id_token"].as_str());
    if let Some(token) = token.filter(|_| status.is_success()) {
        return Ok(Token::new(token, jwt::expiry(body, token)));
    }
    let reasons = ["error", "error_description"].map(|field| body[field].as_str());
    let reason = grant.scrub(Vec::from_iter(reasons.into_iter().flatten()).join(": "));
    let reason = if reason.is_empty() { "no access_token" } else { &reason };
    let may_pass = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
    let kind = if may_pass { ErrorKind::Network } else { ErrorKind::Authentication };
    Err(Error::new(kind, format!("it answered {status} ({reason:.500})")))
}

fn azure_url(settings: &Settings) -> Result<String> {
    const USUAL: &str = "http://169.254.169.254/metadata/identity/oauth2/token";
    let given = settings.security.oidc_token_endpoint.non_empty();
    let mut config = settings.security.oauthbearer_config.expose().split(',');
    match (given, config.find_map(|it| it.trim().strip_prefix("query="))) {
        (base, Some(query)) => {
            Ok(format!("{}?{query}", base.and_then(|it| it.split('?').next()).unwrap_or(USUAL)))
        }
        (Some(url), None) => Ok(url.into()),
        (None, None) => Err(Error::config("azure_imds needs sasl.oauthbearer.config=query=...")),
    }
}

fn parse_url(text: &str) -> Result<Uri> {
    let url =
        text.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("https" | "http")));
    let url =
        url.ok_or_else(|| Error::config(format!("{URL} takes an https:// or a file: URL")))?;
    // The parser takes a port that is no number for none, which would send the secret elsewhere.
    let host = url.host().unwrap_or_default();
    if host.is_empty() || (url.port().is_none() && host_and_port(&url) != host) {
        return Err(Error::config(format!("{URL} has no valid host and port")));
    }
    Ok(url)
}

fn host_and_port(url: &Uri) -> &str {
    url.authority().and_then(|it| it.as_str().rsplit('@').next()).unwrap_or_default()
}

fn failed(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::new(ErrorKind::Network, "the request failed").caused_by(cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_port_does_not_become_the_default_one() {
        for good in ["localhost", "localhost:8080", "[::1]", "[::1]:8080", "a:b@localhost"] {
            parse_url(&format!("http://{good}/token")).unwrap();
        }
        for bad in ["localhost:80800", "localhost:8080token", ":8080", "id:marker/x@localhost"] {
            let error = parse_url(&format!("http://{bad}/token")).unwrap_err().to_string();
            assert!(error.starts_with(URL) && !error.contains("marker"), "{error}");
        }
    }
}
