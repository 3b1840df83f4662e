//! Unsigned tokens, which a broker accepts until it is told how to validate them.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::jwt::{self, Claims};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::sasl::{Token, check_extension};

pub(super) struct Unsigned {
    claims: Claims,
    lifetime: Duration,
    extensions: Vec<(String, String)>,
}

impl Unsigned {
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        let mut unsigned = Self {
            claims: Claims::new(),
            lifetime: Duration::from_secs(3600),
            extensions: Vec::new(),
        };
        match *settings.security.unsigned_tokens {
            true => unsigned
                .read_librdkafkas(settings.security.oauthbearer_config.expose())
                .ok_or_else(|| {
                    Error::config(
                        "sasl.oauthbearer.config takes principal=NAME, and then any of scope=A,B, \
                     lifeSeconds=N, principalClaimName=NAME, scopeClaimName=NAME and \
                     extension_NAME=VALUE, with spaces between them",
                    )
                })?,
            false => unsigned.read_javas(settings).ok_or_else(|| {
                Error::config(
                    "an unsecuredLogin option in sasl.jaas.config is unknown, or needs a number",
                )
            })?,
        }
        Ok(unsigned)
    }

    fn read_librdkafkas(&mut self, config: &str) -> Option<()> {
        let (mut principal, mut scope) = (("sub", None), ("scope", None));
        for pair in config.split_whitespace() {
            match pair.split_once('=').filter(|it| !it.1.is_empty())? {
                ("principal", value) => principal.1 = Some(value),
                ("principalClaimName", name) => principal.0 = name,
                ("scope", values) => scope.1 = Some(Vec::from_iter(values.split(','))),
                ("scopeClaimName", name) => scope.0 = name,
                ("lifeSeconds", seconds) => self.set_lifetime(seconds)?,
                (name, value) => {
                    let name = name.strip_prefix("extension_")?;
                    check_extension(name, value).ok()?;
                    self.extensions.push((name.into(), value.into()));
                }
            }
        }
        self.claims.insert(principal.0.into(), principal.1?.into());
        self.claims.extend(scope.1.map(|values| (scope.0.into(), values.into())));
        Some(())
    }

    fn read_javas(&mut self, settings: &Settings) -> Option<()> {
        for (option, value) in settings.login.options() {
            let (Some(option), value) = (option.strip_prefix("unsecuredLogin"), value.expose())
            else {
                continue;
            };
            let (claim, value) = match option.split_once('_').unwrap_or((option, "")) {
                ("StringClaim", claim) => (claim, value.into()),
                ("NumberClaim", claim) => (claim, value.parse::<f64>().ok()?.into()),
                // Its first character is what separates the items.
                ("ListClaim", claim) => {
                    let items =
                        value.chars().next().map(|separator| value.split(separator).skip(1));
                    (claim, Value::from_iter(items.into_iter().flatten()))
                }
                ("LifetimeSeconds", _) => {
                    self.set_lifetime(value)?;
                    continue;
                }
                // They say which claims Java's client reads back.
                ("PrincipalClaimName" | "ScopeClaimName", _) => continue,
                _ => return None,
            };
            self.claims.insert(claim.into(), value);
        }
        Some(())
    }

    fn set_lifetime(&mut self, seconds: &str) -> Option<()> {
        let seconds = seconds.parse::<std::num::NonZeroU32>().ok()?;
        self.lifetime = Duration::from_secs(seconds.get().into());
        Some(())
    }

    pub(super) fn token(&self) -> Token {
        let (now, mut claims) = (SystemTime::now(), self.claims.clone());
        // Brokers allow these no skew, so neither is rounded into the future.
        let (issued, expires) = (jwt::seconds(now), now + self.lifetime);
        let fraction =
            expires.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        claims.extend([("iat".into(), json!(issued)), ("exp".into(), json!(fraction))]);
        let header = Claims::from_iter([("alg".into(), "none".into())]);
        let token = Token::new(jwt::content(header, claims) + ".", expires);
        self.extensions.iter().fold(token, |token, (name, value)| token.extension(name, value))
    }
}
