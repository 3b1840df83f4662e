//! The OAUTHBEARER tokens that settings alone describe.

mod assertion;
mod endpoint;
mod grant;
mod jwt;
mod unsigned;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use endpoint::Endpoint;
use futures::FutureExt;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use unsigned::Unsigned;

use crate::config::Settings;
use crate::error::{Error, Result};
use crate::sasl::{Token, TokenProvider};
use crate::util::read_file;

const URL: &str = "sasl.oauthbearer.token.endpoint.url";

/// Fails now for whatever can be known to be wrong. This blocks.
pub(super) fn provider(settings: &Settings) -> Result<TokenProvider> {
    let url = settings.security.oidc_token_endpoint.expose();
    if let Some(token) = settings.login.option("oauth.access.token").map(str::to_owned) {
        Ok(local(move || Ok(stored(&token))))
    } else if let Some(path) = settings.login.option("oauth.access.token.location") {
        from_file("oauth.access.token.location", path.into())
    } else if let Some(rest) = url.strip_prefix("file:") {
        let path = rest.strip_prefix("//localhost").or(rest.strip_prefix("//")).unwrap_or(rest);
        from_file(URL, percent_decode_str(path).decode_utf8_lossy().as_ref().into())
    } else if url.is_empty() && settings.wants_unsigned_tokens() {
        let unsigned = Unsigned::new(settings)?;
        Ok(local(move || Ok(unsigned.token())))
    } else {
        let endpoint = Arc::new(Endpoint::new(settings)?);
        Ok(TokenProvider(Arc::new(move || endpoint.clone().token().boxed())))
    }
}

/// Whoever writes the file may be about to replace it, so a failure is taken to pass.
fn from_file(setting: &'static str, path: PathBuf) -> Result<TokenProvider> {
    read_text(setting, &path)?;
    Ok(local(move || Ok(stored(&read_text(setting, &path).map_err(Error::retriable)?))))
}

fn stored(token: &str) -> Token {
    Token::new(token, jwt::expiry(&Value::Null, token))
}

/// `token` may block.
fn local(token: impl Fn() -> Result<Token> + Send + Sync + 'static) -> TokenProvider {
    let token = Arc::new(token);
    TokenProvider(Arc::new(move || {
        let token = token.clone();
        let made = tokio::task::spawn_blocking(move || token());
        made.map(|made| made.map_err(|_| Error::task_ended())?).boxed()
    }))
}

/// This blocks.
fn read_text(setting: &str, path: &Path) -> Result<String> {
    let origin = format!("{setting} {}", path.display());
    let bytes = read_file(path, 1)
        .map_err(|cause| Error::config(format!("cannot read {origin}")).caused_by(cause))?;
    match String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').trim() {
        "" => Err(Error::config(format!("{origin} is empty"))),
        text => Ok(text.into()),
    }
}
