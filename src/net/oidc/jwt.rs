//! The little of JWTs (RFC 7519) that a client needs. Brokers validate them.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Map, Value};

/// For a token that does not say when it expires.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(300);

pub(super) type Claims = Map<String, Value>;

pub(super) fn encode(part: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(part)
}

/// What a signature is made over, and then follows after a dot.
pub(super) fn content(header: Claims, payload: Claims) -> String {
    [header, payload].map(|part| encode(Value::Object(part).to_string())).join(".")
}

pub(super) fn seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// By the response that brought the token, or else by its own claim.
pub(super) fn expiry(response: &Value, token: &str) -> SystemTime {
    // Some providers send numbers as text.
    let seconds = |value: &Value| {
        let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
        Duration::try_from_secs_f64(number).ok()
    };
    let claimed = || {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
        let claims: Value = serde_json::from_slice(&claims).ok()?;
        SystemTime::UNIX_EPOCH.checked_add(seconds(&claims["exp"])?)
    };
    let now = SystemTime::now();
    let stated = seconds(&response["expires_in"]).and_then(|lifetime| now.checked_add(lifetime));
    stated.or_else(claimed).unwrap_or(now + ASSUMED_LIFETIME)
}
