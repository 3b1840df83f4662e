//! What every mechanism has.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use futures::future::BoxFuture;

use super::tokens::TokenProvider;
use crate::error::{Error, Result};
use crate::util::Secret;

/// What the user has given to log in with. Each mechanism takes its part.
#[derive(Default)]
pub(crate) struct Given {
    pub(crate) username: String,
    pub(crate) password: Secret,
    pub(crate) is_delegation_token: bool,
    /// The application's own, or else one for the token endpoint if the mechanism takes tokens.
    pub(crate) token_provider: Option<TokenProvider>,
    pub(crate) token_timeout: Duration,
    pub(crate) extensions: BTreeMap<String, String>,
    pub(crate) asks_for_aws_iam: bool,
    #[cfg_attr(not(all(unix, feature = "kerberos")), allow(dead_code))]
    pub(crate) kerberos: KerberosLogin,
}

#[derive(Default)]
#[cfg_attr(not(all(unix, feature = "kerberos")), allow(dead_code))]
pub(crate) struct KerberosLogin {
    pub(crate) service: String,
    pub(crate) principal: Option<String>,
    pub(crate) keytab: Option<PathBuf>,
    /// Java's path of the program, or librdkafka's shell command.
    pub(crate) kinit: Secret,
    /// Java's `useKeyTab`, which needs no path for the system's keytab.
    pub(crate) uses_keytab: bool,
    /// Java's `renewTGT`.
    pub(crate) renews_ticket: bool,
    pub(crate) ticket_cache: Option<String>,
    /// After a `kinit` that failed. With zero, it only runs when a login needs it.
    pub(crate) pause: Duration,
}

impl Given {
    /// For the mechanisms that take a user name and a password.
    pub(super) fn check_password(&self) -> Result<()> {
        let credentials = [self.username.as_str(), self.password.expose()];
        let problem = if self.token_provider.is_some() {
            "token_provider needs sasl.mechanism=OAUTHBEARER"
        } else if credentials.contains(&"") {
            "PLAIN and SCRAM need sasl.username and sasl.password, or both in sasl.jaas.config"
        } else if credentials.iter().any(|text| text.contains('\0')) {
            "sasl.username and sasl.password cannot contain a NUL character"
        } else {
            return Ok(());
        };
        Err(Error::config(problem))
    }
}

/// What all connections of a client log in with.
pub(crate) trait Credentials: Send + Sync {
    /// Prepares one login at `host`, which may have to wait for a token or a ticket.
    fn begin<'a>(&'a self, host: &'a str) -> BoxFuture<'a, Result<Box<dyn Exchange>>>;
}

/// The client's side of one login, as bytes in and bytes out.
pub(crate) trait Exchange: Send {
    /// The message that opens the conversation.
    fn start(&self) -> Vec<u8>;

    /// The answer to a message of the broker, or `None` if that message completed the login.
    fn answer(&mut self, message: &[u8]) -> Result<Option<Vec<u8>>>;

    /// A broker's words, without any secret that they repeat.
    fn scrub(&self, message: &str) -> String;

    /// Notes that the broker refused the login. Returns whether the next would offer it other
    /// credentials.
    fn handle_refusal(&mut self) -> bool {
        false
    }
}
