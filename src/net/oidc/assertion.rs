//! The signed JWT that a client shows a token endpoint (RFC 7523).

use std::time::SystemTime;

use serde_json::{Value, json};

use super::jwt::{self, Claims};
use super::read_text;
use crate::config::{AssertionAlgorithm, SecuritySettings, Settings};
use crate::error::{Error, Result};
use crate::net::tls::sign_assertion;
use crate::util::unique_id;

/// One that was made elsewhere. This blocks.
pub(super) fn given(settings: &Settings) -> Result<Option<String>> {
    match settings.security.assertion_file.non_empty() {
        Some(path) => read_text("sasl.oauthbearer.assertion.file", path).map(Some),
        None => Ok(settings.login.option("oauth.client.assertion").map(Into::into)),
    }
}

/// A new one, if there is a key to sign with. This blocks.
pub(super) fn signed(settings: &SecuritySettings) -> Result<Option<String>> {
    if settings.assertion_key_location.non_empty().is_none()
        && settings.assertion_key_pem.non_empty().is_none()
    {
        return Ok(None);
    }
    let (mut header, mut payload) = template(settings)?;
    let algorithm = match *settings.assertion_algorithm {
        AssertionAlgorithm::Rs256 => "RS256",
        AssertionAlgorithm::Es256 => "ES256",
    };
    header.extend([("alg".into(), algorithm.into()), ("typ".into(), "JWT".into())]);
    let now = jwt::seconds(SystemTime::now());
    let claims = [
        ("iss", settings.assertion_issuer.non_empty().map(Value::from)),
        ("sub", settings.assertion_subject.non_empty().map(Value::from)),
        ("aud", settings.assertion_audience.non_empty().map(Value::from)),
        ("iat", Some(json!(now))),
        ("exp", Some(json!(now + u64::from(*settings.assertion_lifetime_seconds)))),
        ("nbf", Some(json!(now.saturating_sub((*settings.assertion_leeway_seconds).into())))),
        ("jti", settings.assertion_has_id.then(|| format!("{:032x}", unique_id()).into())),
    ];
    payload.extend(claims.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
    let content = jwt::content(header, payload);
    let signature = jwt::encode(sign_assertion(settings, content.as_bytes())?);
    Ok(Some(format!("{content}.{signature}")))
}

/// The header and the payload to start from.
fn template(settings: &SecuritySettings) -> Result<(Claims, Claims)> {
    const SETTING: &str = "sasl.oauthbearer.assertion.template.file";
    let Some(path) = settings.assertion_template.non_empty() else { return Ok(Default::default()) };
    let refusal = || {
        Error::config(format!(
            "{SETTING} {} is not JSON with a header and a payload",
            path.display()
        ))
    };
    let mut parts: Claims =
        serde_json::from_str(&read_text(SETTING, path)?).map_err(|_| refusal())?;
    let mut part = |name| match parts.remove(name) {
        Some(Value::Object(claims)) => Ok(claims),
        Some(_) => Err(refusal()),
        None => Ok(Claims::new()),
    };
    Ok((part("header")?, part("payload")?))
}
