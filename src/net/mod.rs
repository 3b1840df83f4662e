//! One connection to one broker: dialling, TLS, the handshake and login, framing and pipelining.

mod connection;
mod dial;
mod frames;
mod gauge;
mod handshake;
mod hangup;
mod login;
#[cfg(feature = "oidc")]
mod oidc;
mod peer;
#[cfg(feature = "proxy")]
mod proxy;
mod request;
mod security;
mod shared;
#[cfg(test)]
mod tests;
#[cfg_attr(not(feature = "_rustls"), path = "tls/absent.rs")]
mod tls;
mod traffic;
mod transport;
mod watchdog;

pub(crate) use connection::{Connection, Event, Tag};
pub(crate) use dial::through_proxy;
pub use dial::{Dialer, Socket, TcpDialer};
pub(crate) use gauge::Gauge;
pub(crate) use handshake::{Connector, other_cluster};
pub(crate) use login::Login;
pub(crate) use peer::{Destination, Peer};
pub(crate) use request::{Failure, Limits};
pub(crate) use security::{Hooks, Security};
pub(crate) use shared::SharedConnection;
pub(crate) use traffic::Traffic;
pub(crate) use watchdog::Watchdog;
