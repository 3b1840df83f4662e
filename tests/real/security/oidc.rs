//! Client credentials, against a token endpoint on loopback.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use axum::http::{HeaderMap, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use klamm::ErrorKind;
use rcgen::{CertificateParams, KeyPair};
use serde_json::json;
use support::{Listener, Proxy, RealKafka};
use tokio::net::TcpListener;

use super::tools::*;

#[tokio::test]
async fn tokens_come_from_an_endpoint_behind_a_private_ca() {
    let kafka = RealKafka::shared().await;
    let forms = Arc::new(Mutex::new(Vec::new()));
    let seen = forms.clone();
    let endpoint = async move |headers: HeaderMap, form: String| {
        let given = BASE64_STANDARD.decode(&headers["authorization"].as_bytes()["Basic ".len()..]);
        let given = String::from_utf8(given.unwrap()).unwrap();
        if given != "billing:marker+1" {
            let refusal = json!({ "error": "invalid_client", "error_description": given });
            return (StatusCode::UNAUTHORIZED, refusal.to_string());
        }
        let mut seen = seen.lock().unwrap();
        seen.push(form);
        let token = jwt("app", SystemTime::now() + Duration::from_secs(600));
        match seen.len() {
            1 => (StatusCode::SERVICE_UNAVAILABLE, "<html>".into()),
            _ => (StatusCode::OK, json!({ "access_token": token }).to_string()),
        }
    };
    let (web, front) = (
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
    );
    let (root, key) = (authority("root"), KeyPair::generate().unwrap());
    let leaf =
        CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &root).unwrap();
    let mut gateway = Gateway::new(&kafka, acceptor(&[leaf.der()], &key)).await;
    gateway.default_broker = web.local_addr().unwrap().to_string();
    let url = format!("https://{}/token", front.local_addr().unwrap());
    let routes = axum::Router::new().route("/token", axum::routing::post(endpoint));
    tokio::spawn(axum::serve(web, routes).into_future());
    tokio::spawn(async move {
        while let Ok((socket, _)) = front.accept().await {
            tokio::spawn(gateway.clone().serve(socket, Proxy::new()));
        }
    });

    let jaas =
        "OAuthBearerLoginModule required clientId='billing' clientSecret='marker+1' scope='a b';";
    let builder = client_of(&kafka, Listener::SaslSsl).set("sasl.jaas.config", jaas);
    let builder = builder.oidc_token_endpoint(&url).oidc_ca_pem(root.pem());
    round_trip(&kafka, &builder.clone().build().unwrap()).await;
    assert_eq!(*forms.lock().unwrap(), ["grant_type=client_credentials&scope=a%20b"; 2]);

    let error = refusal(builder.clone().oidc_client_secret("marker+2")).await;
    assert_eq!(error.kind(), ErrorKind::Authentication);
    assert_says(&error, "401 Unauthorized (invalid_client: billing:<secret>)");
    for backend in backends() {
        builder.clone().set("tls.backend", backend).connect().await.unwrap();
    }
    #[cfg(feature = "proxy")]
    {
        let shop = Workshop::new(&kafka);
        let (_proxy, port) = super::proxies::tinyproxy(&shop).await;
        let through = |login| {
            builder.clone().oidc_proxy_url(format!("http://{login}127.0.0.1:{port}")).connect()
        };
        through("app:marker-1@").await.unwrap();
        assert_says(&through("").await.unwrap_err(), "proxy authorization required");
    }
    let distrustful = builder.clone().oidc_ca_pem(authority("other").pem());
    assert_says(&refusal(distrustful).await, "https.ca.location");
    let misnamed = builder.clone().oidc_token_endpoint(url.replace("127.0.0.1", "localhost"));
    let without_check = |option| {
        let option = format!(" {option}ssl.endpoint.identification.algorithm='';");
        misnamed.clone().set("sasl.jaas.config", jaas.replace(';', &option))
    };
    without_check("oauth.").connect().await.unwrap();
    assert_says(&refusal(without_check("")).await, "not valid for name");
    assert_says(
        &builder.oidc_client_id("").build().unwrap_err(),
        "needs sasl.oauthbearer.client.id",
    );
}
