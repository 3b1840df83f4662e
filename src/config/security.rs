//! The settings for TLS and SASL.

use std::path::PathBuf;
use std::time::Duration;

use super::table::MAX;
use super::{
    AssertionAlgorithm, Extensions, HostCheck, Mechanism, Names, OidcGrant, SaslMechanism,
    SecurityProtocol, TlsBackend,
};
use crate::error::{Error, Result};
use crate::util::Secret;

macro_rules! security_settings {
    ($then:ident) => {
        $then! {
            SecuritySettings as security;

            /// Whether connections are encrypted with TLS, and whether they authenticate with SASL.
            /// It must be set if there are credentials or TLS settings.
            security_protocol: SecurityProtocol = "PLAINTEXT", ["security.protocol"];
            /// The TLS library. OpenSSL accepts some certificates and keys that rustls rejects.
            /// `aws-lc-rs` and `openssl` each need the cargo feature of that name.
            tls_backend: TlsBackend = "rustls", ["tls.backend"];
            /// The certificates to trust in place of the platform's: a PEM, DER, PKCS#12 or JKS
            /// file, or a folder of PEM files.
            truststore_location: PathBuf = "", ["ssl.truststore.location", "ssl.ca.location"];
            /// The password of the truststore. A JKS truststore can be read without it.
            truststore_password: Secret = "", ["ssl.truststore.password"];
            /// Certificates to trust in place of the platform's, as PEM text.
            ca_pem: Secret = "", ["ssl.truststore.certificates", "ssl.ca.pem"];
            /// A PEM or DER file of certificate revocation lists. It must have a list from the
            /// issuer of each broker's certificate.
            crl_location: PathBuf = "", ["ssl.crl.location"];
            /// The client's key and certificate chain in one PKCS#12, JKS or PEM file.
            keystore_location: PathBuf = "", ["ssl.keystore.location"];
            /// The password of the keystore.
            keystore_password: Secret = "", ["ssl.keystore.password"];
            /// A file with the client's certificate, followed by any intermediate ones.
            certificate_location: PathBuf = "", ["ssl.certificate.location"];
            /// The client's certificate chain as PEM text.
            certificate_pem: Secret = "", ["ssl.keystore.certificate.chain", "ssl.certificate.pem"];
            /// A file with the client's private key.
            key_location: PathBuf = "", ["ssl.key.location"];
            /// The client's private key as PEM text.
            key_pem: Secret = "", ["ssl.keystore.key", "ssl.key.pem"];
            /// The password of an encrypted key, if it differs from the keystore's.
            key_password: Secret = "", ["ssl.key.password"];
            /// Whether a broker's certificate must match the host that the client connects to. The
            /// certificate chain is verified either way.
            verify_hostname: HostCheck = "https", ["ssl.endpoint.identification.algorithm"];
            /// Whether brokers' certificates are verified at all. If false, anyone on the network
            /// can pose as a broker and collect passwords.
            verify_certificates: bool = "true", ["enable.ssl.certificate.verification"];
            /// The versions of TLS that may be used. Versions before 1.2 are never used.
            tls_versions: Names = "TLSv1.2,TLSv1.3", ["ssl.enabled.protocols"];
            /// The newest version of TLS that may be used.
            tls_newest_version: String = "TLSv1.3", ["ssl.protocol"];
            /// The cipher suites that may be used, by their IANA or OpenSSL names. Empty leaves them
            /// to the library. OpenSSL also takes its cipher strings.
            cipher_suites: Names = "", ["ssl.cipher.suites"];
            /// The groups for the key exchange, in OpenSSL's syntax. Needs `tls.backend=openssl`.
            tls_groups: String = "", ["ssl.curves.list"];
            /// The signature algorithms, in OpenSSL's syntax. Needs `tls.backend=openssl`.
            tls_signature_algorithms: String = "", ["ssl.sigalgs.list"];
            /// The OpenSSL providers to load for the whole process, such as `fips,base`. Needs
            /// `tls.backend=openssl`.
            openssl_providers: Names = "", ["ssl.providers"];
            /// The SASL mechanism. You must set it for SASL, unless a token source, the Kerberos
            /// settings or the login module in `sasl.jaas.config` implies one. `ScramLoginModule`
            /// implies none.
            sasl_mechanism: Mechanism = "", ["sasl.mechanism", "sasl.mechanisms"];
            /// The user name for PLAIN and SCRAM.
            sasl_username: String = "", ["sasl.username"];
            /// The password for PLAIN and SCRAM.
            sasl_password: Secret = "", ["sasl.password"];
            /// Whether the SCRAM user and password are a delegation token's id and HMAC.
            sasl_delegation_token: bool = "false", ["sasl.delegation.token"];
            /// Extensions that are sent with every OAUTHBEARER token.
            sasl_extensions: Extensions = "", ["sasl.oauthbearer.extensions"];
            /// The timeout for getting one token from the token provider or the token endpoint.
            token_timeout: Duration = "30000", ["sasl.login.read.timeout.ms", "sasl.login.connect.timeout.ms"], 1..=MAX;
            /// Whether the client makes its own unsigned tokens, for brokers in development. It
            /// needs the cargo feature `oidc`.
            unsigned_tokens: bool = "false", ["enable.sasl.oauthbearer.unsecure.jwt"];
            /// The claims of unsigned tokens, as in `principal=app scope=a,b lifeSeconds=600`, or
            /// `query=...` for an Azure managed identity. A token provider of your own can also
            /// read it.
            oauthbearer_config: Secret = "", ["sasl.oauthbearer.config"];
            /// The URL of an OpenID Connect token endpoint, or a `file:` URL of a token. Needs the
            /// cargo feature `oidc`.
            oidc_token_endpoint: Secret = "", ["sasl.oauthbearer.token.endpoint.url"];
            /// The OAuth grant type to use at the token endpoint.
            oidc_grant: OidcGrant = "client_credentials", ["sasl.oauthbearer.grant.type"];
            /// The OAuth client id for the token endpoint.
            oidc_client_id: String = "", ["sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"];
            /// The OAuth client secret for the token endpoint.
            oidc_client_secret: Secret = "", ["sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"];
            /// The scope to ask for.
            oidc_scope: String = "", ["sasl.oauthbearer.scope"];
            /// The audience to ask for.
            oidc_audience: String = "", ["sasl.oauthbearer.audience"];
            /// Whether the id and the secret are URL-encoded in the `Authorization` header.
            oidc_urlencode: bool = "false", ["sasl.oauthbearer.header.urlencode"];
            /// The certificates to trust for the token endpoint in place of the platform's, in any
            /// format that `ssl.truststore.location` takes.
            oidc_ca_location: PathBuf = "", ["https.ca.location"];
            /// The password of the truststore in `https.ca.location`.
            oidc_ca_password: Secret = "", ["https.ca.password"];
            /// The certificates to trust for the token endpoint, as PEM text.
            oidc_ca_pem: Secret = "", ["https.ca.pem"];
            /// A proxy for the token endpoint, in the form of `proxy.url`.
            oidc_proxy_url: Secret = "", ["https.proxy.url"];
            /// A file with an assertion (a signed JWT) for the token endpoint. It is read for each
            /// request.
            assertion_file: PathBuf = "", ["sasl.oauthbearer.assertion.file"];
            /// A file with the private key with which klamm signs assertions itself.
            assertion_key_location: PathBuf = "", ["sasl.oauthbearer.assertion.private.key.file"];
            /// The key for signing assertions, as PEM text.
            assertion_key_pem: Secret = "", ["sasl.oauthbearer.assertion.private.key.pem"];
            /// The password of the key for signing assertions.
            assertion_key_password: Secret = "", ["sasl.oauthbearer.assertion.private.key.passphrase"];
            /// The algorithm for signing assertions.
            assertion_algorithm: AssertionAlgorithm = "RS256", ["sasl.oauthbearer.assertion.algorithm"];
            /// A JSON file with a `header` and a `payload` that each assertion starts from.
            assertion_template: PathBuf = "", ["sasl.oauthbearer.assertion.template.file", "sasl.oauthbearer.assertion.jwt.template.file"];
            /// The `iss` claim of assertions.
            assertion_issuer: String = "", ["sasl.oauthbearer.assertion.claim.iss"];
            /// The `sub` claim of assertions.
            assertion_subject: String = "", ["sasl.oauthbearer.assertion.claim.sub"];
            /// The `aud` claim of assertions.
            assertion_audience: String = "", ["sasl.oauthbearer.assertion.claim.aud"];
            /// For how many seconds an assertion is valid.
            assertion_lifetime_seconds: u32 = "300", ["sasl.oauthbearer.assertion.claim.exp.seconds"], 0..=MAX;
            /// By how many seconds an assertion's `nbf` claim is backdated, for a provider whose
            /// clock is behind.
            assertion_leeway_seconds: u32 = "60", ["sasl.oauthbearer.assertion.claim.nbf.seconds"], 0..=MAX;
            /// Whether each assertion has a unique `jti` claim.
            assertion_has_id: bool = "false", ["sasl.oauthbearer.assertion.claim.jti.include"];
            /// The first part of the brokers' Kerberos principals.
            kerberos_service_name: String = "kafka", ["sasl.kerberos.service.name"];
            /// The client's Kerberos principal. If empty, it is `kafkaclient` with a keytab, and
            /// otherwise the ticket cache's principal.
            kerberos_principal: String = "", ["sasl.kerberos.principal"];
            /// A keytab from which `kinit` gets the client's tickets.
            kerberos_keytab: PathBuf = "", ["sasl.kerberos.keytab"];
            /// The path of `kinit`, or a shell command to run in its place.
            kerberos_kinit: Secret = "", ["sasl.kerberos.kinit.cmd"];
            /// The wait before `kinit` runs again after the KDC has refused it. The wait is never
            /// under 10 seconds. With 0, tickets are not renewed in advance: `kinit` runs only when
            /// authentication lacks a usable ticket.
            kerberos_relogin_pause: Duration = "60000", ["sasl.kerberos.min.time.before.relogin"], 0..=MAX;
        }
    };
}

pub(crate) use security_settings;

security_settings!(section);

impl SecuritySettings {
    /// A setting that holds certificates or keys for the brokers, if one does.
    pub(crate) fn tls_material(&self) -> Option<&'static str> {
        first_of([
            ("ssl.truststore.location", self.truststore_location.non_empty().is_some()),
            ("ssl.truststore.certificates", self.ca_pem.non_empty().is_some()),
            ("ssl.crl.location", self.crl_location.non_empty().is_some()),
            ("ssl.keystore.location", self.keystore_location.non_empty().is_some()),
            ("ssl.certificate.location", self.certificate_location.non_empty().is_some()),
            ("ssl.keystore.certificate.chain", self.certificate_pem.non_empty().is_some()),
            ("ssl.key.location", self.key_location.non_empty().is_some()),
            ("ssl.keystore.key", self.key_pem.non_empty().is_some()),
        ])
    }

    /// A setting that only OpenSSL can honour, if one is given.
    pub(crate) fn openssl_option(&self) -> Option<&'static str> {
        first_of([
            ("ssl.curves.list", !self.tls_groups.is_empty()),
            ("ssl.sigalgs.list", !self.tls_signature_algorithms.is_empty()),
            ("ssl.providers", !self.openssl_providers.is_empty()),
        ])
    }

    /// Any other setting that asks for TLS, if one does.
    fn tls_option(&self) -> Option<&'static str> {
        let is_on = self.verify_hostname.given() == Some(&HostCheck(true));
        let has_versions = self.tls_versions.given().is_some_and(|it| !it.is_empty());
        first_of([
            ("ssl.truststore.password", self.truststore_password.non_empty().is_some()),
            ("ssl.keystore.password", self.keystore_password.non_empty().is_some()),
            ("ssl.key.password", self.key_password.non_empty().is_some()),
            ("ssl.endpoint.identification.algorithm", is_on),
            (
                "enable.ssl.certificate.verification",
                self.verify_certificates.given() == Some(&true),
            ),
            ("ssl.enabled.protocols", has_versions),
            ("ssl.protocol", self.tls_newest_version.given().is_some_and(|it| !it.is_empty())),
            ("ssl.cipher.suites", !self.cipher_suites.is_empty()),
        ])
    }

    /// A setting for PLAIN and SCRAM, if one is given.
    fn password_option(&self) -> Option<&'static str> {
        first_of([
            ("sasl.username", self.sasl_username.non_empty().is_some()),
            ("sasl.password", self.sasl_password.non_empty().is_some()),
            ("sasl.delegation.token", *self.sasl_delegation_token),
        ])
    }

    /// A setting for getting tokens from an endpoint, if one is given.
    fn oidc_option(&self) -> Option<&'static str> {
        first_of([
            ("sasl.oauthbearer.token.endpoint.url", self.oidc_token_endpoint.non_empty().is_some()),
            ("sasl.oauthbearer.client.id", self.oidc_client_id.non_empty().is_some()),
            ("sasl.oauthbearer.client.secret", self.oidc_client_secret.non_empty().is_some()),
        ])
    }

    /// Credentials that are given, and that a login with `mechanism` does not use.
    pub(crate) fn unused_by(
        &self,
        mechanism: SaslMechanism,
        has_provider: bool,
    ) -> Option<&'static str> {
        let is_for_kinit = mechanism == SaslMechanism::Gssapi
            && self.kerberos_kinit.expose().contains("%{sasl.password}");
        let password =
            self.password_option().filter(|_| !mechanism.takes_a_password() && !is_for_kinit);
        password.or(self.oidc_option().filter(|_| has_provider || !mechanism.takes_tokens()))
    }

    /// Fails if there are keys or credentials but no `security.protocol`, so that nothing meant to
    /// be secure goes out in the clear. A protocol that was chosen wins, as in other clients.
    pub(super) fn check_protocol(&self, has_provider: bool, has_tls_config: bool) -> Result<()> {
        let protocol = *self.security_protocol;
        let own_config = has_tls_config.then_some("rustls_config");
        let for_tls =
            self.tls_material().or(self.tls_option()).or(self.openssl_option()).or(own_config);
        let for_sasl = self.password_option().or(self.oidc_option()).or(first_of([
            ("sasl.oauthbearer.extensions", !self.sasl_extensions.is_empty()),
            ("enable.sasl.oauthbearer.unsecure.jwt", *self.unsigned_tokens),
            ("sasl.oauthbearer.assertion.file", self.assertion_file.non_empty().is_some()),
            (
                "sasl.oauthbearer.assertion.private.key.file",
                self.assertion_key_location.non_empty().is_some(),
            ),
            (
                "sasl.oauthbearer.assertion.private.key.pem",
                self.assertion_key_pem.non_empty().is_some(),
            ),
            ("sasl.kerberos.principal", self.kerberos_principal.non_empty().is_some()),
            ("sasl.kerberos.keytab", self.kerberos_keytab.non_empty().is_some()),
            ("sasl.kerberos.kinit.cmd", self.kerberos_kinit.non_empty().is_some()),
            ("token_provider", has_provider),
            ("sasl.mechanism", self.sasl_mechanism.is_some()),
        ]));
        let unused = [
            (for_sasl.filter(|_| !protocol.uses_sasl()), "SASL_SSL or SASL_PLAINTEXT"),
            (for_tls.filter(|_| !protocol.uses_tls()), "SSL or SASL_SSL"),
        ];
        for (setting, needed) in unused {
            let Some(setting) = setting else { continue };
            let problem = format!("{setting} has no effect unless security.protocol is {needed}");
            if self.security_protocol.given().is_none() {
                return Err(Error::config(problem));
            }
            tracing::warn!("{problem}");
        }
        Ok(())
    }

    pub(super) fn names_kerberos(&self) -> bool {
        // Files for passwords often have a stray service name.
        self.kerberos_service_name.given().is_some() && self.password_option().is_none()
            || self.kerberos_principal.non_empty().is_some()
            || self.kerberos_keytab.non_empty().is_some()
    }
}

#[cfg(feature = "oidc")]
impl super::Settings {
    /// The token endpoint shares only the library with the brokers. A login module's `ssl.*` options
    /// are for it.
    pub(crate) fn token_endpoint_tls(&self) -> Result<SecuritySettings> {
        let own = &self.security;
        let mut tls = SecuritySettings {
            tls_backend: own.tls_backend.clone(),
            openssl_providers: own.openssl_providers.clone(),
            truststore_location: own.oidc_ca_location.clone(),
            truststore_password: own.oidc_ca_password.clone(),
            ca_pem: own.oidc_ca_pem.clone(),
            ..SecuritySettings::default()
        };
        // Only Strimzi's handler lets the check of the name be turned off.
        let options =
            self.login.options().filter(|it| it.0 != "ssl.endpoint.identification.algorithm");
        for (option, value) in options {
            let name = option.strip_prefix("oauth.").unwrap_or(option);
            if name.starts_with("ssl.")
                && tls.set(name, value.expose()).is_some_and(|it| it.is_err())
            {
                return Err(Error::config(format!(
                    "sasl.jaas.config has a bad value for {option}"
                )));
            }
        }
        Ok(tls)
    }
}

fn first_of<const N: usize>(settings: [(&'static str, bool); N]) -> Option<&'static str> {
    settings.into_iter().find_map(|(name, is_set)| is_set.then_some(name))
}
