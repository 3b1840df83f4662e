//! `sasl.jaas.config`, which is read as the plain settings that say the same.
//!
//! With one quote out of place, any part of it may be a piece of a password. So errors never
//! repeat its text.

use std::collections::BTreeMap;

use super::names::list_has;
use super::values::one_of;
use crate::error::{Error, Result};
use crate::sasl::{MECHANISMS, SaslMechanism};
use crate::util::Secret;

/// The options of Java's, Kafka's and Strimzi's login modules, and the settings that they stand for.
pub(super) const OPTIONS: &[(&[&str], &str)] = &[
    (&["username"], "sasl.username"),
    (&["password"], "sasl.password"),
    (&["tokenauth"], "sasl.delegation.token"),
    (&["clientId", "oauth.client.id"], "sasl.oauthbearer.client.id"),
    (&["clientSecret", "oauth.client.secret"], "sasl.oauthbearer.client.secret"),
    (&["scope", "oauth.scope"], "sasl.oauthbearer.scope"),
    (&["oauth.audience"], "sasl.oauthbearer.audience"),
    (&["oauth.token.endpoint.uri"], "sasl.oauthbearer.token.endpoint.url"),
    (&["ssl.truststore.location", "oauth.ssl.truststore.location"], "https.ca.location"),
    (&["ssl.truststore.password", "oauth.ssl.truststore.password"], "https.ca.password"),
    (&["ssl.truststore.certificates", "oauth.ssl.truststore.certificates"], "https.ca.pem"),
    (&["ssl.truststore.type", "oauth.ssl.truststore.type"], "ssl.truststore.type"),
    (&["oauth.client.assertion.location"], "sasl.oauthbearer.assertion.file"),
    (&["serviceName"], "sasl.kerberos.service.name"),
    (&["principal"], "sasl.kerberos.principal"),
    (&["keyTab"], "sasl.kerberos.keytab"),
];

/// Options that stand for no setting, and what reads them. A `*` at the end stands for anything.
pub(super) const KEPT: &[(&str, &str)] = &[
    ("ssl.* oauth.ssl.*", "TLS to the token endpoint"),
    (
        "oauth.access.token oauth.access.token.location oauth.refresh.token oauth.refresh.token.location \
         oauth.password.grant.username oauth.password.grant.password oauth.client.assertion \
         oauth.client.assertion.type oauth.client.credentials.grant.type",
        "Strimzi's other token sources and grants",
    ),
    ("unsecuredLogin*", "Unsigned tokens"),
    ("useKeyTab renewTGT ticketCache", "Kerberos"),
    (
        "awsProfileName awsRoleArn awsRoleSessionName awsRoleExternalId awsRoleAccessKeyId \
         awsRoleSecretAccessKey awsRoleSessionToken awsStsRegion awsShouldUseFips awsAddDefaultProviders",
        "The klamm-msk crate",
    ),
];

/// Options that change nothing here.
pub(super) const SKIPPED: &str = "debug storeKey useTicketCache doNotPrompt refreshKrb5Config isInitiator \
    client renewTicket useFirstPass tryFirstPass storePass clearPass oauth.access.token.is.jwt \
    oauth.tokens.not.jwt oauth.max.token.expiry.seconds oauth.username.* oauth.fallback.* oauth.force.* \
    oauth.connect.timeout.seconds oauth.read.timeout.seconds oauth.http.* oauth.config.id \
    oauth.jwks.* oauth.valid.* oauth.check.* oauth.groups.* oauth.introspection.* oauth.userinfo.* \
    oauth.custom.claim.check oauth.fail.fast oauth.enable.metrics oauth.include.accept.header awsDebugCreds awsMaxRetries \
    awsMaxBackOffTimeMs awsMskRegionProvider";

pub(super) fn is_option(name: &str) -> bool {
    setting_of(name).is_some() || is_kept(name)
}

fn is_kept(option: &str) -> bool {
    KEPT.iter().any(|(names, _)| is_in(names, option))
}

fn is_in(list: &str, option: &str) -> bool {
    list_has(&list.to_ascii_lowercase(), &option.to_ascii_lowercase())
}

fn setting_of(option: &str) -> Option<&'static str> {
    let has_name = |names: &[&str]| names.iter().any(|it| it.eq_ignore_ascii_case(option));
    OPTIONS.iter().find(|(names, _)| has_name(names)).map(|(_, setting)| *setting)
}

#[derive(Default)]
pub(super) struct Jaas {
    /// Its class, without the package.
    pub(super) module: String,
    /// The mechanism, if the login module has only one.
    pub(super) mechanism: Option<SaslMechanism>,
    pub(super) settings: Vec<(&'static str, String)>,
    pub(super) extensions: Vec<(String, String)>,
    pub(super) options: BTreeMap<String, Secret>,
}

pub(super) fn parse(text: &str) -> Result<Jaas> {
    read(&mut Scanner(text)).map_err(|error| error.context("sasl.jaas.config"))
}

/// `None` if the login module has several.
fn mechanism_of(module: &str) -> Result<Option<SaslMechanism>> {
    let mut rows = MECHANISMS.iter().filter(|it| it.login_modules.contains(&module));
    match (rows.next(), rows.next()) {
        (Some(only), None) => Ok(Some(only.mechanism)),
        (Some(_), Some(_)) => Ok(None),
        (None, _) => {
            let mut modules =
                Vec::from_iter(MECHANISMS.iter().flat_map(|it| it.login_modules).copied());
            modules.dedup();
            let modules = one_of(&modules);
            Err(Error::config(format!("it must begin with {modules}, with or without the package")))
        }
    }
}

fn read(scanner: &mut Scanner<'_>) -> Result<Jaas> {
    let mut jaas = Jaas::default();
    if scanner.is_at_end() {
        return Ok(jaas);
    }
    jaas.module = scanner.word().rsplit('.').next().unwrap_or_default().into();
    jaas.mechanism = mechanism_of(&jaas.module)?;
    let flag = scanner.word().to_ascii_lowercase();
    if !["required", "requisite", "sufficient", "optional"].contains(&flag.as_str()) {
        return Err(Error::config("the login module must be followed by the word `required`"));
    }
    let mut number = 0;
    while !scanner.take(';') && !scanner.is_at_end() {
        number += 1;
        (scanner.option().and_then(|(name, value)| jaas.add(name, value)))
            .map_err(|problem| Error::config(format!("option {number} {problem}")))?;
    }
    if !scanner.is_at_end() {
        return Err(Error::config("there is more after the `;` that ends the login module"));
    }
    if jaas.options.get("useKeyTab").is_some_and(|it| !it.expose().eq_ignore_ascii_case("true")) {
        jaas.settings.retain(|(name, _)| *name != "sasl.kerberos.keytab");
    }
    Ok(jaas)
}

impl Jaas {
    fn add(&mut self, name: &str, value: String) -> Result<(), &'static str> {
        let prefixes = ["extension_", "oauth.sasl.extension.", "unsecuredLoginExtension_"];
        if let Some(setting) = setting_of(name) {
            self.settings.push((setting, value));
        } else if let Some(extension) = prefixes.iter().find_map(|it| name.strip_prefix(it)) {
            self.extensions.push((extension.into(), value));
        } else if is_kept(name) {
            self.options.insert(name.into(), value.into());
        } else if name.starts_with("user_") {
            // A broker's list of users, whose line clients often copy. Their names stay out of logs.
        } else if is_in(SKIPPED, name) {
            tracing::info!(
                "skipping the option {name} in sasl.jaas.config: it changes nothing here"
            );
        } else {
            return Err("is unknown: the usual ones are username and password, or clientId, \
                        clientSecret, scope and extension_NAME");
        }
        Ok(())
    }
}

/// What is left to read.
struct Scanner<'a>(&'a str);

impl<'a> Scanner<'a> {
    fn skip_blanks_and_comments(&mut self) {
        loop {
            self.0 = self.0.trim_start();
            let end = match self.0.as_bytes() {
                [b'/', b'*', ..] => "*/",
                [b'/', b'/', ..] | [b'#', ..] => "\n",
                _ => return,
            };
            self.0 = self.0.split_once(end).map_or("", |(_, rest)| rest);
        }
    }

    fn is_at_end(&mut self) -> bool {
        self.skip_blanks_and_comments();
        self.0.is_empty()
    }

    fn take(&mut self, expected: char) -> bool {
        self.skip_blanks_and_comments();
        self.0.strip_prefix(expected).map(|rest| self.0 = rest).is_some()
    }

    fn word(&mut self) -> &'a str {
        self.skip_blanks_and_comments();
        let end = self.0.find(|c: char| !c.is_alphanumeric() && !"._-$".contains(c));
        let word;
        (word, self.0) = self.0.split_at(end.unwrap_or(self.0.len()));
        word
    }

    fn option(&mut self) -> Result<(&'a str, String), &'static str> {
        const FORM: &str = "must read name=\"value\", with straight quotes";
        let name = self.word();
        if name.is_empty() || !self.take('=') {
            return Err(FORM);
        }
        let value = match ['"', '\''].into_iter().find(|quote| self.take(*quote)) {
            Some(quote) => self.quoted(quote)?,
            None => Some(self.word()).filter(|word| !word.is_empty()).ok_or(FORM)?.into(),
        };
        if self.0.starts_with(|c: char| !c.is_whitespace() && c != ';') {
            return Err(
                "goes on after its value: quote the value, and write a quote in it as \\\" \
                        (in a file, as \\\\\")",
            );
        }
        Ok((name, value))
    }

    fn quoted(&mut self, quote: char) -> Result<String, &'static str> {
        let (mut value, mut rest) = (String::new(), self.0.chars());
        loop {
            value.push(match rest.next().ok_or("has no closing quote")? {
                '\\' => match rest.next() {
                    Some(escaped @ ('\\' | '"' | '\'')) => escaped,
                    _ => return Err("has a lone backslash: write \\\\ for one (in a file, four)"),
                },
                end if end == quote => break,
                other => other,
            });
        }
        self.0 = rest.as_str();
        Ok(value)
    }
}
