//! PLAIN (RFC 4616).

use futures::future::BoxFuture;

use super::mechanism::{Credentials, Exchange, Given};
use crate::error::{Error, Result};
use crate::util::Secret;

pub(super) fn credentials(given: Given) -> Result<Box<dyn Credentials>> {
    if given.is_delegation_token {
        let problem = "a delegation token needs sasl.mechanism SCRAM-SHA-256 or SCRAM-SHA-512";
        return Err(Error::config(problem));
    }
    given.check_password()?;
    Ok(Box::new(Plain { username: given.username, password: given.password }))
}

#[derive(Clone)]
struct Plain {
    username: String,
    password: Secret,
}

impl Credentials for Plain {
    fn begin(&self, _: &str) -> BoxFuture<'_, Result<Box<dyn Exchange>>> {
        Box::pin(async { Ok(Box::new(self.clone()) as _) })
    }
}

impl Exchange for Plain {
    fn start(&self) -> Vec<u8> {
        format!("\0{}\0{}", self.username, self.password.expose()).into()
    }

    fn answer(&mut self, _: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    fn scrub(&self, message: &str) -> String {
        self.password.scrub(message)
    }
}
