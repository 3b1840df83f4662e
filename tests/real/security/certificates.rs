//! Which certificates of brokers are accepted, and what a refusal says.

use klamm::{Client, ClientBuilder, ErrorKind};
use rcgen::{CertificateParams, KeyPair};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use support::{Listener, Proxy, RealKafka};
use tokio_rustls::TlsAcceptor;

use super::tools::*;

const NO_NAME_CHECK: (&str, &str) = ("ssl.endpoint.identification.algorithm", "");

async fn client(
    (kafka, backend): (&RealKafka, &str),
    host: &str,
    server: &TlsAcceptor,
    trusted: &str,
) -> ClientBuilder {
    let gateway = Gateway::new(kafka, server.clone()).await;
    let builder = Client::builder(host).dialer(gateway.dialer(&Proxy::new()));
    builder.set("security.protocol", "SSL").set("tls.backend", backend).ca_pem(trusted)
}

fn params(names: &[&str]) -> CertificateParams {
    CertificateParams::new(names.iter().map(|name| name.to_string()).collect::<Vec<_>>()).unwrap()
}

#[tokio::test]
async fn a_broker_must_be_trusted() {
    let kafka = RealKafka::shared().await;
    for backend in backends() {
        let trusting = || client_of(&kafka, Listener::Ssl).set("tls.backend", backend);
        round_trip(&kafka, &trusting().connect().await.unwrap()).await;
        let restricted = trusting()
            .set("ssl.protocol", "TLSv1.2")
            .cipher_suites(["ECDHE-RSA-AES256-GCM-SHA384"]);
        round_trip(&kafka, &restricted.connect().await.unwrap()).await;
        let for_ecdsa = ["TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"];
        let error = refusal(trusting().tls_versions(["TLSv1.2"]).cipher_suites(for_ecdsa)).await;
        assert_says(&error, "cannot agree on TLS");

        let platform = || trusting().truststore_location("");
        for builder in [
            platform(),
            platform().verify_hostname(false),
            platform().ca_pem(authority("other").pem()),
        ] {
            let error = refusal(builder).await;
            assert_eq!(error.kind(), ErrorKind::Authentication);
            assert_says(&error, "no trusted CA has signed it");
        }
        platform().verify_certificates(false).connect().await.unwrap();
    }
}

#[tokio::test]
async fn names_addresses_intermediates_and_bundles_work() {
    let kafka = RealKafka::shared().await;
    for backend in backends() {
        let (root, key) = (authority("root"), KeyPair::generate().unwrap());
        let middle =
            Authority::signed_by(authority_params("middle"), KeyPair::generate().unwrap(), &root)
                .unwrap();
        let leaf = params(&["kafka.test", "127.0.0.1", "::1"]).signed_by(&key, &middle).unwrap();
        let server = acceptor(&[leaf.der(), middle.der()], &key);
        let bundle = authority("other").pem() + &root.pem();
        for host in ["kafka.test", "KAFKA.test.", "127.0.0.1", "[::1]"] {
            client((&kafka, backend), host, &server, &bundle).await.connect().await.unwrap();
        }

        let misnamed = client((&kafka, backend), "other.test", &server, &bundle).await;
        let error = refusal(misnamed.clone()).await;
        assert_says(&error, NO_NAME_CHECK.0);
        if backend != "openssl" {
            assert_says(&error, "not valid for name \"other.test\"");
            assert_says(&error, "kafka.test");
        }
        misnamed.set(NO_NAME_CHECK.0, NO_NAME_CHECK.1).connect().await.unwrap();

        let incomplete = acceptor(&[leaf.der()], &key);
        assert_says(
            &refusal(client((&kafka, backend), "kafka.test", &incomplete, &bundle).await).await,
            "intermediate",
        );
        let impostor = acceptor(&[leaf.der(), middle.der()], &KeyPair::generate().unwrap());
        let builder = client((&kafka, backend), "other.test", &impostor, &bundle)
            .await
            .verify_hostname(false);
        assert_says(&refusal(builder).await, "no trusted CA has signed it");
    }
}

#[tokio::test]
async fn a_certificate_that_is_itself_trusted_is_still_held_to_its_name_and_dates() {
    let kafka = RealKafka::shared().await;
    for backend in backends() {
        let (root, key) = (authority("root"), KeyPair::generate().unwrap());
        for is_authority in [true, false] {
            let issue = |last_year| {
                let mut params = if is_authority {
                    authority_params("kafka.test")
                } else {
                    params(&["kafka.test"])
                };
                params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
                if is_authority { params.self_signed(&key) } else { params.signed_by(&key, &root) }
                    .unwrap()
            };
            let (current, expired) = (issue(4000), issue(2001));
            let server = acceptor(&[current.der()], &key);
            client((&kafka, backend), "kafka.test", &server, &current.pem())
                .await
                .connect()
                .await
                .unwrap();
            let cases = [
                ("other.test", &server, current.pem(), "subjectAltName"),
                ("kafka.test", &server, authority("other").pem(), "in ssl.truststore.location"),
                ("kafka.test", &acceptor(&[expired.der()], &key), expired.pem(), "expired"),
            ];
            for (host, server, trusted, expected) in cases {
                assert_says(
                    &refusal(client((&kafka, backend), host, server, &trusted).await).await,
                    expected,
                );
            }
        }
    }
}

#[tokio::test]
async fn old_and_revoked_certificates_are_explained() {
    let kafka = RealKafka::shared().await;
    let (root, key, shop) =
        (authority("root"), KeyPair::generate().unwrap(), Workshop::new(&kafka));
    let mut leaf = params(&["kafka.test"]);
    leaf.serial_number = Some(7.into());
    let leaf = leaf.signed_by(&key, &root).unwrap();
    for revoked in [7, 8] {
        let (past, future) = (rcgen::date_time_ymd(2020, 1, 1), rcgen::date_time_ymd(4000, 1, 1));
        let list = rcgen::CertificateRevocationListParams {
            this_update: past,
            next_update: future,
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![rcgen::RevokedCertParams {
                serial_number: revoked.into(),
                revocation_time: past,
                reason_code: None,
                invalidity_date: None,
            }],
            key_identifier_method: rcgen::KeyIdMethod::Sha256,
        };
        std::fs::write(shop.path("crl.pem"), list.signed_by(&root).unwrap().pem().unwrap())
            .unwrap();
        for backend in backends() {
            let builder = client(
                (&kafka, backend),
                "kafka.test",
                &acceptor(&[leaf.der()], &key),
                &root.pem(),
            )
            .await;
            match builder.crl_location(shop.path("crl.pem")).connect().await {
                Ok(_) => assert_eq!(revoked, 8),
                Err(error) => {
                    assert!(revoked == 7 && error.to_string().contains("revoked"), "{error}")
                }
            }
        }
    }

    // Newer versions of OpenSSL must be asked for version 1, and older ones cannot be.
    std::fs::write(shop.path("key.pem"), key.serialize_pem()).unwrap();
    shop.run(
        "request='req -x509 -new -key key.pem -subj /CN=kafka.test -config /dev/null -out old.pem'
         openssl $request -x509v1 || openssl req -new -key key.pem -subj /CN=kafka.test |
             openssl x509 -req -key key.pem -out old.pem",
    )
    .await;
    let old = CertificateDer::from_pem_file(shop.path("old.pem")).unwrap();
    let builder =
        client((&kafka, "rustls"), "kafka.test", &acceptor(&[&old], &key), &shop.text("old.pem"))
            .await;
    assert_says(&refusal(builder.clone()).await, "X.509 version 1");
    builder.verify_certificates(false).connect().await.unwrap();
}

#[cfg(feature = "rustls-023")]
#[tokio::test]
async fn a_callers_own_configuration_is_used() {
    let kafka = RealKafka::shared().await;
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(kafka.dir().join("ca.pem")).unwrap()).unwrap();
    let config =
        rustls::ClientConfig::builder_with_provider(ring()).with_safe_default_protocol_versions();
    let config = config.unwrap().with_root_certificates(roots).with_no_client_auth();
    let both = client_of(&kafka, Listener::Ssl).rustls_config(config);
    assert_says(&both.clone().build().unwrap_err(), "cannot be used with rustls_config");
    round_trip(&kafka, &both.truststore_location("").connect().await.unwrap()).await;
}
