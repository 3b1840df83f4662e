//! How a client reaches an address.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{FuturesUnordered, StreamExt};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream, lookup_host};

use crate::config::ConnectionSettings;
use crate::error::Result;
use crate::types::BrokerAddress;
use crate::util::Secret;

/// A byte stream to a broker. Every suitable type has this trait.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Socket for T {}

/// Opens connections, for tunnels, private links and tests.
///
/// A dialler is given the bootstrap addresses and those that brokers advertise, with host names
/// unresolved. The client bounds each attempt by `socket.connection.setup.timeout.ms`.
///
/// ```
/// use futures::future::BoxFuture;
/// use klamm::{BrokerAddress, Dialer, Socket, TcpDialer};
///
/// /// Reaches every broker through a port forwarded to this machine.
/// struct Tunnel(TcpDialer);
///
/// impl Dialer for Tunnel {
///     fn dial<'a>(&'a self, broker: &'a BrokerAddress) -> BoxFuture<'a, std::io::Result<Box<dyn Socket>>> {
///         Box::pin(async move { self.0.dial(&BrokerAddress::new("localhost", broker.port())).await })
///     }
/// }
///
/// let builder = klamm::Client::builder("kafka-1.internal:9092").dialer(Tunnel(TcpDialer::default()));
/// ```
pub trait Dialer: Send + Sync + 'static {
    /// Connects to `address`. The future may be dropped at any point.
    fn dial<'a>(&'a self, address: &'a BrokerAddress)
    -> BoxFuture<'a, io::Result<Box<dyn Socket>>>;

    /// Like [`dial`](Self::dial), which it calls by default. `failures` counts the connections to
    /// `address` that have not led to the right broker, so that a host's addresses can take turns.
    fn dial_after<'a>(
        &'a self,
        address: &'a BrokerAddress,
        failures: usize,
    ) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        let _ = failures;
        self.dial(address)
    }
}

/// The default [`Dialer`]: TCP with keepalive and without Nagle's delay. It resolves the host on
/// every call and tries all its addresses, also if one of them accepts and then fails.
#[derive(Clone, Debug, Default)]
pub struct TcpDialer {
    send_buffer: Option<u32>,
    receive_buffer: Option<u32>,
}

impl TcpDialer {
    /// The head start of each of a host's addresses over the next (RFC 8305).
    const STAGGER: Duration = Duration::from_millis(250);
    const KEEPALIVE: Duration = Duration::from_secs(60);

    pub(crate) fn new(settings: &ConnectionSettings) -> Self {
        let size = |setting: i32| setting.try_into().ok().filter(|size| *size > 0);
        Self {
            send_buffer: size(*settings.send_buffer),
            receive_buffer: size(*settings.receive_buffer),
        }
    }

    async fn connect_to_any(
        &self,
        mut resolved: Vec<SocketAddr>,
        failures: usize,
    ) -> io::Result<TcpStream> {
        let first = failures % resolved.len().max(1);
        resolved.rotate_left(first);
        let mut untried = resolved.into_iter();
        let mut attempts = FuturesUnordered::new();
        let mut last_error = io::Error::new(io::ErrorKind::NotFound, "the host has no address");
        loop {
            attempts.extend(untried.next().map(|address| self.connect(address)));
            match tokio::time::timeout(Self::STAGGER, attempts.next()).await {
                Ok(Some(Ok(stream))) => return Ok(stream),
                Ok(Some(Err(error))) => last_error = error,
                Ok(None) => return Err(last_error),
                Err(_still_trying) => {}
            }
        }
    }

    async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        self.send_buffer.map_or(Ok(()), |size| socket.set_send_buffer_size(size))?;
        self.receive_buffer.map_or(Ok(()), |size| socket.set_recv_buffer_size(size))?;
        SockRef::from(&socket)
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(Self::KEEPALIVE))?;
        socket.set_nodelay(true)?;
        socket.connect(address).await
    }
}

impl Dialer for TcpDialer {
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
            let resolved = lookup_host((address.host(), address.port())).await?.collect();
            Ok(Box::new(self.connect_to_any(resolved, failures).await?) as _)
        })
    }
}

/// `direct`, behind the proxy that `setting` names, if it names one.
pub(crate) fn through_proxy(
    setting: &str,
    url: &Secret,
    direct: Arc<dyn Dialer>,
) -> Result<Arc<dyn Dialer>> {
    match url.non_empty() {
        None => Ok(direct),
        #[cfg(feature = "proxy")]
        Some(url) => Ok(Arc::new(super::proxy::Proxy::new(setting, url, direct)?)),
        #[cfg(not(feature = "proxy"))]
        Some(_) => Err(crate::error::Error::needs_feature(setting, "proxy")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_socket_has_keepalive_and_no_delay() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = TcpDialer::default().connect(listener.local_addr().unwrap()).await.unwrap();
        assert!(SockRef::from(&stream).keepalive().unwrap() && stream.nodelay().unwrap());
    }

    #[tokio::test]
    async fn each_failure_gives_the_next_address_its_turn() {
        let listeners = [0; 2].map(|_| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let resolved: Vec<_> = listeners.iter().map(|it| it.local_addr().unwrap()).collect();
        for failures in 0..3 {
            let stream = TcpDialer::default().connect_to_any(resolved.clone(), failures).await;
            assert_eq!(stream.unwrap().peer_addr().unwrap(), resolved[failures % 2]);
        }
    }
}
