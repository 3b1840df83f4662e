//! Dialling through a SOCKS5 or an HTTP proxy. Host names are resolved by the proxy.

use std::future::{Ready, ready};
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::BoxFuture;
use hyper::Uri;
use hyper::http::uri::Authority;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use tower_service::Service;

use super::dial::{Dialer, Socket};
use crate::error::{BoxError, Error, Result};
use crate::types::BrokerAddress;

pub(super) struct Proxy {
    protocol: Protocol,
    address: BrokerAddress,
    /// The user and the password.
    credentials: Option<(String, String)>,
    direct: Arc<dyn Dialer>,
}

enum Protocol {
    Socks5,
    HttpConnect,
}

impl Proxy {
    pub(super) fn new(setting: &str, url: &str, direct: Arc<dyn Dialer>) -> Result<Self> {
        Self::parse(url, direct).ok_or_else(|| {
            Error::config(format!(
                "{setting} takes socks5://host:port or http://host:port, with any user:password@ before the host"
            ))
        })
    }

    fn parse(url: &str, direct: Arc<dyn Dialer>) -> Option<Self> {
        let (scheme, rest) = url.split_once("://")?;
        let protocol = match scheme.to_ascii_lowercase().as_str() {
            "socks5" | "socks5h" => Protocol::Socks5,
            "http" => Protocol::HttpConnect,
            _ => return None,
        };
        // From the right, so that no character in a password can turn a part of it into the host.
        let (login, address) =
            rest.rsplit_once('@').map_or((None, rest), |(login, rest)| (Some(login), rest));
        let address: Authority = address.trim_end_matches('/').parse().ok()?;
        let address =
            BrokerAddress::new(address.host().trim_matches(['[', ']']), address.port_u16()?);
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let credentials = login.map(|it| it.split_once(':').unwrap_or((it, "")));
        let credentials = credentials.map(|(user, password)| (decode(user), decode(password)));
        (!address.host().is_empty()).then_some(Self { protocol, address, credentials, direct })
    }

    async fn connect(
        &self,
        target: &BrokerAddress,
        failures: usize,
    ) -> Result<Box<dyn Socket>, BoxError> {
        let target: Uri = format!("kafka://{target}").parse()?;
        let dialled = Dialled(Some(self.direct.dial_after(&self.address, failures).await?));
        let socket = match (&self.protocol, self.credentials.clone()) {
            (Protocol::Socks5, credentials) => {
                let mut socks = SocksV5::new(Uri::default(), dialled);
                if let Some((user, password)) = credentials {
                    socks = socks.with_auth(user, password);
                }
                socks.call(target).await?
            }
            (Protocol::HttpConnect, credentials) => {
                let mut tunnel = Tunnel::new(Uri::default(), dialled);
                if let Some((user, password)) = credentials {
                    let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
                    tunnel = tunnel.with_auth(format!("Basic {encoded}").try_into()?);
                }
                tunnel.call(target).await?
            }
        };
        Ok(socket.into_inner())
    }

    /// hyper's errors have private types, and two of them mislead.
    fn explain(&self, cause: &BoxError) -> String {
        match cause.to_string() {
            text if text.contains("user/pass") && self.credentials.is_none() => {
                "it wants a user and a password".into()
            }
            text if text.contains("unsuccessful") => {
                "it refuses the tunnel; check the password, and that it allows this port".into()
            }
            text => text,
        }
    }
}

impl Dialer for Proxy {
    fn dial<'a>(
        &'a self,
        address: &'a BrokerAddress,
    ) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        self.dial_after(address, 0)
    }

    fn dial_after<'a>(
        &'a self,
        address: &'a BrokerAddress,
        failures: usize,
    ) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        Box::pin(async move {
            let socket = self.connect(address, failures).await;
            socket.map_err(|cause| {
                io::Error::other(format!("the proxy at {}: {}", self.address, self.explain(&cause)))
            })
        })
    }
}

/// The connection to the proxy, in the form that hyper's handshakes ask for one.
struct Dialled(Option<Box<dyn Socket>>);

impl Service<Uri> for Dialled {
    type Response = TokioIo<Box<dyn Socket>>;
    type Error = io::Error;
    type Future = Ready<io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        ready(self.0.take().map(TokioIo::new).ok_or(io::ErrorKind::NotConnected.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TcpDialer;

    #[test]
    fn no_part_of_a_password_becomes_the_host_or_an_error() {
        let parse = |url| Proxy::new("proxy.url", url, Arc::new(TcpDialer::default()));
        let proxy = parse("SOCKS5://a%40b:1#/@:x@[::1]:1080/").unwrap();
        assert_eq!(proxy.address, BrokerAddress::new("::1", 1080));
        assert_eq!(proxy.credentials, Some(("a@b".into(), "1#/@:x".into())));
        for bad in [
            "a:marker@host:1",
            "https://a:marker@host:1",
            "http://a:marker",
            "http://host",
            "http://:1",
        ] {
            let error = parse(bad).err().unwrap().to_string();
            assert!(error.starts_with("proxy.url takes") && !error.contains("marker"), "{error}");
        }
    }
}
