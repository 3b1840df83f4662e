//! Brokers behind microsocks and tinyproxy.

use std::io;

use futures::future::BoxFuture;
use klamm::{BrokerAddress, Dialer, ErrorKind, Socket};
use support::{Listener, RealKafka};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use super::tools::*;

/// An HTTP proxy for the user `app`, and its port.
pub(super) async fn tinyproxy(shop: &Workshop) -> (Child, u16) {
    let port = free_port();
    let settings = format!("Listen 127.0.0.1\nPort {port}\nTimeout 600\nBasicAuth app marker-1\n");
    let settings = shop.write("tinyproxy.conf", &settings);
    (serve(Command::new("tinyproxy").args(["-d", "-c", &settings]), port).await, port)
}

#[tokio::test]
async fn every_connection_goes_through_the_proxy() {
    let kafka = RealKafka::shared().await;
    let (shop, socks_port) = (Workshop::new(&kafka), free_port());
    let arguments = format!("-i 127.0.0.1 -p {socks_port} -u app -P marker-1");
    let _socks = serve(Command::new("microsocks").args(arguments.split(' ')), socks_port).await;
    let (_http, http_port) = tinyproxy(&shop).await;

    for (scheme, port) in [("socks5", socks_port), ("http", http_port)] {
        let builder = as_app(client_of(&kafka, Listener::SaslSsl));
        let builder = builder.set(
            "bootstrap.servers",
            kafka.bootstrap_for(Listener::SaslSsl).replace("127.0.0.1", "localhost"),
        );
        let through = |login: &str| {
            let url = format!("{scheme}://{login}127.0.0.1:{port}");
            builder.clone().dialer(OnlyTo(port)).set("proxy.url", url)
        };
        round_trip(&kafka, &through("app:marker%2D1@").connect().await.unwrap()).await;

        let refused = ["app:marker-2@", ""].map(|login| through(login).connect());
        for error in futures::future::join_all(refused).await.into_iter().map(Result::unwrap_err) {
            assert_says(&error, &format!("the proxy at 127.0.0.1:{port}: "));
            assert!(!error.to_string().contains("does not support"), "{error}");
            assert!(
                error.kind() == ErrorKind::Network && !error.to_string().contains("marker"),
                "{error}"
            );
        }
        assert!(!format!("{:?}", through("app:marker-1@")).contains("marker"));
    }
}

/// A network in which nothing else can be reached.
struct OnlyTo(u16);

impl Dialer for OnlyTo {
    fn dial<'a>(
        &'a self,
        address: &'a BrokerAddress,
    ) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        assert_eq!(address.port(), self.0);
        Box::pin(async { Ok(Box::new(TcpStream::connect(("127.0.0.1", self.0)).await?) as _) })
    }
}
