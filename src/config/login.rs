//! What settings say about a login beyond the rows of the table: the options of login modules, and
//! the classes that Java would load.

use std::collections::BTreeMap;

use super::{SaslMechanism, Settings};
use crate::error::{Error, Result};
use crate::sasl::{Given, KerberosLogin, TokenProvider};
use crate::types::BrokerAddress;
use crate::util::Secret;

const HANDLERS: [&str; 2] =
    ["sasl.login.callback.handler.class", "sasl.client.callback.handler.class"];
const OAUTHBEARER_CONFIG: &str = "sasl.oauthbearer.config";
pub(crate) const RETRIEVER: &str = "sasl.oauthbearer.jwt.retriever.class";
pub(crate) const METADATA_SERVICE: &str = "sasl.oauthbearer.metadata.authentication.type";

#[derive(Clone, Debug, Default)]
pub(crate) struct Kept {
    /// The login module's class, without its package.
    module: String,
    options: BTreeMap<String, Secret>,
    /// The last words of the values of a few properties: a class without its package.
    words: BTreeMap<&'static str, String>,
}

impl Kept {
    pub(super) fn note_module(&mut self, module: String, options: BTreeMap<String, Secret>) {
        (self.module, self.options) = (module, options);
    }

    pub(super) fn note_property(&mut self, name: &str, value: &str) {
        let name = if name == "sasl.mechanisms" { "sasl.mechanism" } else { name };
        let kept = ["sasl.mechanism", RETRIEVER, METADATA_SERVICE].into_iter().chain(HANDLERS);
        let word = value.rsplit('.').next().unwrap_or(value);
        self.words.extend(kept.filter(|it| *it == name).map(|name| (name, word.into())));
    }

    pub(crate) fn property_is(&self, name: &str, word: &str) -> bool {
        self.words.get(name).is_some_and(|it| it.eq_ignore_ascii_case(word))
    }

    /// An option of the login module that stands for no setting, unless it is empty.
    pub(crate) fn option(&self, name: &str) -> Option<&str> {
        self.options().find(|it| it.0.eq_ignore_ascii_case(name))?.1.non_empty()
    }

    pub(crate) fn options(&self) -> impl Iterator<Item = (&str, &Secret)> {
        self.options.iter().map(|(name, value)| (name.as_str(), value))
    }

    fn asks_for_aws_iam(&self) -> bool {
        let classes = ["IAMClientCallbackHandler", "IAMOAuthBearerLoginCallbackHandler"];
        self.module == "IAMLoginModule"
            || self.property_is("sasl.mechanism", "AWS_MSK_IAM")
            || HANDLERS.iter().any(|name| classes.iter().any(|class| self.property_is(name, class)))
    }
}

/// What a builder's settings tell a [token provider](crate::ClientBuilder::token_provider), from
/// [`ClientBuilder::login_options`](crate::ClientBuilder::login_options). `Debug` shows no option's
/// value.
#[derive(Clone, Debug)]
pub struct LoginOptions {
    kept: Kept,
    bootstrap_servers: Vec<BrokerAddress>,
}

impl LoginOptions {
    /// The value of librdkafka's `sasl.oauthbearer.config`, or of an option in `sasl.jaas.config`
    /// that stands for no setting, such as `awsProfileName`. An empty one is `None`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.kept.option(name)
    }

    /// Whether the mechanism, the login module or a callback handler is that of Amazon MSK's IAM.
    pub fn asks_for_aws_iam(&self) -> bool {
        self.kept.asks_for_aws_iam()
    }

    /// The addresses in `bootstrap.servers`.
    pub fn bootstrap_servers(&self) -> &[BrokerAddress] {
        &self.bootstrap_servers
    }
}

impl Settings {
    pub(crate) fn login_options(&self) -> LoginOptions {
        let mut kept = self.login.clone();
        kept.options
            .insert(OAUTHBEARER_CONFIG.into(), Secret::clone(&self.security.oauthbearer_config));
        LoginOptions { kept, bootstrap_servers: self.connection.bootstrap_servers.to_vec() }
    }

    /// Whether the settings say where to get OAUTHBEARER tokens.
    pub(crate) fn names_a_token_source(&self) -> bool {
        self.security.oidc_token_endpoint.non_empty().is_some()
            || self.wants_unsigned_tokens()
            || self.login.property_is(METADATA_SERVICE, "azure_imds")
            || self.login.options().any(|(name, _)| {
                ["oauth.access.token", "oauth.access.token.location"].contains(&name)
            })
    }

    pub(crate) fn wants_unsigned_tokens(&self) -> bool {
        *self.security.unsigned_tokens
            || self.login.options().any(|it| it.0.starts_with("unsecuredLogin"))
    }

    pub(crate) fn mechanism(&self, has_provider: bool) -> Result<SaslMechanism> {
        match *self.security.sasl_mechanism {
            Some(given) => Ok(given),
            None if has_provider || self.names_a_token_source() => Ok(SaslMechanism::OAuthBearer),
            // It is the default of other clients, so files for Kerberos often leave it out.
            None if self.security.names_kerberos() => Ok(SaslMechanism::Gssapi),
            None => Err(Error::config(
                "SASL needs sasl.mechanism: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or GSSAPI",
            )),
        }
    }

    pub(crate) fn given(&self, token_provider: Option<TokenProvider>) -> Given {
        let (security, login) = (&self.security, &self.login);
        let is_on = |option| login.option(option).is_some_and(|it| it.eq_ignore_ascii_case("true"));
        Given {
            username: security.sasl_username.to_string(),
            password: Secret::clone(&security.sasl_password),
            is_delegation_token: *security.sasl_delegation_token,
            token_provider,
            token_timeout: *security.token_timeout,
            extensions: BTreeMap::clone(&security.sasl_extensions),
            asks_for_aws_iam: login.asks_for_aws_iam(),
            kerberos: KerberosLogin {
                service: security.kerberos_service_name.non_empty().unwrap_or("kafka").into(),
                principal: security.kerberos_principal.non_empty().map(Into::into),
                keytab: security.kerberos_keytab.non_empty().map(Into::into),
                kinit: Secret::clone(&security.kerberos_kinit),
                uses_keytab: is_on("useKeyTab"),
                renews_ticket: is_on("renewTGT"),
                ticket_cache: login.option("ticketCache").map(Into::into),
                pause: *security.kerberos_relogin_pause,
            },
        }
    }
}
