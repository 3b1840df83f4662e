//! What a client sends a token endpoint: a grant (RFC 6749), and proof of who it is.

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{URL, assertion, read_text};
use crate::config::{OidcGrant, RETRIEVER, Settings};
use crate::error::{Error, Result};
use crate::util::Secret;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const JWT_AS_GRANT: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";
const JWT_AS_PROOF: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

#[derive(Default)]
pub(super) struct Grant {
    fields: Vec<String>,
    /// The value of the `Authorization` header.
    pub(super) authorization: Option<String>,
    secrets: Vec<Secret>,
}

impl Grant {
    /// This blocks.
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        let (security, login, mut grant) = (&settings.security, &settings.login, Self::default());
        let refresh_token = match login.option("oauth.refresh.token.location") {
            Some(path) => Some(read_text("oauth.refresh.token.location", path.as_ref())?),
            None => login.option("oauth.refresh.token").map(Into::into),
        };
        if *security.oidc_grant == OidcGrant::JwtBearer
            || login.property_is(RETRIEVER, "JwtBearerJwtRetriever")
        {
            grant.add("grant_type", JWT_AS_GRANT);
            grant.add_secret("assertion", &jwt_as_grant(settings)?);
        } else if let Some(token) = refresh_token {
            grant.add("grant_type", "refresh_token");
            grant.add_secret("refresh_token", &token);
            grant.identify_client(settings)?;
        } else if let Some(username) = login.option("oauth.password.grant.username") {
            grant.add("grant_type", "password");
            grant.add("username", username);
            grant.add_secret(
                "password",
                login.option("oauth.password.grant.password").unwrap_or_default(),
            );
            grant.identify_client(settings)?;
        } else {
            grant.add(
                "grant_type",
                login.option("oauth.client.credentials.grant.type").unwrap_or("client_credentials"),
            );
            grant.identify_client(settings)?;
            if grant.secrets.is_empty() {
                return Err(Error::config(format!(
                    "{URL} needs sasl.oauthbearer.client.id and sasl.oauthbearer.client.secret, or \
                     clientId and clientSecret in sasl.jaas.config, or an assertion"
                )));
            }
        }
        grant.add("scope", &security.oidc_scope);
        grant.add("audience", &security.oidc_audience);
        Ok(grant)
    }

    /// In Java's order: a given assertion, one of its own if it has an issuer, and then its secret.
    fn identify_client(&mut self, settings: &Settings) -> Result<()> {
        let security = &settings.security;
        let id = security.oidc_client_id.as_str();
        let secret = security.oidc_client_secret.non_empty().filter(|_| !id.is_empty());
        let mut proof = assertion::given(settings)?;
        if proof.is_none() && (secret.is_none() || !security.assertion_issuer.is_empty()) {
            proof = assertion::signed(security)?;
        }
        match (proof, secret) {
            (Some(proof), _) => {
                self.add("client_id", id);
                let kind = settings.login.option("oauth.client.assertion.type");
                self.add("client_assertion_type", kind.unwrap_or(JWT_AS_PROOF));
                self.add_secret("client_assertion", &proof);
            }
            (None, Some(secret)) => {
                let parts = [id, secret]
                    .map(|it| if *security.oidc_urlencode { encode(it) } else { it.into() });
                self.authorization =
                    Some(format!("Basic {}", BASE64_STANDARD.encode(parts.join(":"))));
                self.secrets.extend([secret.to_owned().into(), encode(secret).into()]);
            }
            (None, None) => self.add("client_id", id),
        }
        Ok(())
    }

    fn add(&mut self, name: &str, value: &str) {
        if !value.is_empty() {
            self.fields.push(format!("{name}={}", encode(value)));
        }
    }

    fn add_secret(&mut self, name: &str, value: &str) {
        self.add(name, value);
        self.secrets.extend([value.to_owned().into(), encode(value).into()]);
    }

    pub(super) fn form(&self) -> String {
        self.fields.join("&")
    }

    /// The endpoint's words, without any secret that they repeat.
    pub(super) fn scrub(&self, message: String) -> String {
        self.secrets.iter().fold(message, |message, secret| secret.scrub(&message))
    }
}

fn jwt_as_grant(settings: &Settings) -> Result<String> {
    if let Some(given) = assertion::given(settings)? {
        return Ok(given);
    }
    assertion::signed(&settings.security)?.ok_or_else(|| {
        Error::config(
            "the jwt-bearer grant needs sasl.oauthbearer.assertion.file or \
             sasl.oauthbearer.assertion.private.key.file",
        )
    })
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}
