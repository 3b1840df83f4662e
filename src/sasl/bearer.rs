//! OAUTHBEARER (RFC 7628).

use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::time::Instant;

use super::mechanism::{Credentials, Exchange, Given};
use super::token::Token;
use super::tokens::{Lease, Tokens};
use crate::error::{Error, ErrorKind, Result};

pub(super) fn credentials(given: Given) -> Result<Box<dyn Credentials>> {
    let Some(provider) = given.token_provider else {
        return Err(Error::config(match given.asks_for_aws_iam {
            true => {
                "Amazon MSK's IAM login needs the klamm-msk crate, or a token_provider of your own"
            }
            false => {
                "OAUTHBEARER needs sasl.oauthbearer.token.endpoint.url or ClientBuilder::token_provider"
            }
        }));
    };
    Ok(Box::new(Arc::new(Tokens::new(provider, given.token_timeout, given.extensions))))
}

impl Credentials for Arc<Tokens> {
    fn begin(&self, _: &str) -> BoxFuture<'_, Result<Box<dyn Exchange>>> {
        Box::pin(async {
            let began = Instant::now();
            let lease = self.get().await?;
            let bearer = Bearer::new(lease.token.clone());
            let source = Some(Source { tokens: self.clone(), lease, began });
            Ok(Box::new(Bearer { source, ..bearer }) as _)
        })
    }
}

pub(crate) struct Bearer {
    token: Token,
    source: Option<Source>,
    refusal: Option<String>,
}

/// Where a login's token came from.
struct Source {
    tokens: Arc<Tokens>,
    lease: Lease,
    began: Instant,
}

impl Bearer {
    pub(crate) fn new(token: Token) -> Self {
        Self { token, source: None, refusal: None }
    }
}

impl Exchange for Bearer {
    fn start(&self) -> Vec<u8> {
        let extensions = self.token.extensions.iter();
        let extensions: String = extensions.map(|(name, it)| format!("{name}={it}\x01")).collect();
        format!("n,,\x01auth=Bearer {}\x01{extensions}\x01", self.token.value.expose()).into()
    }

    /// Any text is a refusal. The broker repeats it as an error once it has been acknowledged.
    fn answer(&mut self, message: &[u8]) -> Result<Option<Vec<u8>>> {
        match &self.refusal {
            Some(refusal) => Err(Error::new(ErrorKind::Authentication, refusal)),
            None if message.is_empty() => Ok(None),
            None => {
                self.refusal = Some(self.scrub(&String::from_utf8_lossy(message)));
                Ok(Some(vec![1]))
            }
        }
    }

    fn scrub(&self, message: &str) -> String {
        self.token.value.scrub(message)
    }

    /// An older token may have been revoked since. Only the refusal of a new one is final.
    fn handle_refusal(&mut self) -> bool {
        let Some(Source { tokens, lease, began }) = &self.source else { return false };
        tokens.discard(lease);
        lease.obtained_at < *began
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token(value: &str) -> Token {
        Token::new(value, std::time::SystemTime::UNIX_EPOCH)
    }

    #[test]
    fn a_reply_with_text_is_never_a_success() {
        let mut bearer = Bearer::new(token("abc.def\n").extension("pool", "p-1"));
        assert_eq!(bearer.start(), b"n,,\x01auth=Bearer abc.def\x01pool=p-1\x01\x01");
        assert_eq!(bearer.answer(b"abc.def is stale").unwrap(), Some(vec![1]));
        assert_eq!(bearer.answer(b"").unwrap_err().to_string(), "<secret> is stale");
    }
}
