//! `ssl.cipher.suites`, as far as rustls can follow it.

use rustls::SupportedCipherSuite;
use rustls::crypto::CryptoProvider;

use crate::config::SecuritySettings;
use crate::error::{Error, Result};
use crate::net::tls::refusal::ONLY_OPENSSL;

/// What cipher strings often rule out, and rustls has none of.
const ALWAYS_OFF: &str = "aNULL eNULL NULL ADH AECDH EXP EXPORT LOW MEDIUM MD5 SHA SHA1 RC2 RC4 DES 3DES \
    IDEA SEED CAMELLIA PSK SRP DSS kRSA SSLv2 SSLv3";

pub(super) fn only_listed(
    mut provider: CryptoProvider,
    settings: &SecuritySettings,
) -> Result<CryptoProvider> {
    let listed = Vec::from_iter(settings.cipher_suites.iter().flat_map(|it| it.split(':')));
    if listed.is_empty() {
        return Ok(provider);
    }
    let is_listed =
        |suite: &SupportedCipherSuite| listed.iter().any(|it| essence(it) == essence(&name(suite)));
    let has_any = provider.cipher_suites.iter().any(is_listed);
    let is_name = |word: &&str| word.contains(['-', '_']) && !word.contains(['!', '+', '@']);
    if listed.iter().any(|word| may_rule_out_a_suite(word))
        || !has_any && !listed.iter().all(is_name)
    {
        let problem = "ssl.cipher.suites is an OpenSSL cipher string, and rustls takes only names";
        return Err(Error::config(problem).hint(ONLY_OPENSSL));
    }
    if !has_any {
        let all = Vec::from_iter(provider.cipher_suites.iter().map(name)).join(", ");
        return Err(
            Error::config(format!("ssl.cipher.suites names none of {all}")).hint(ONLY_OPENSSL)
        );
    }
    // Java's names are all the suites that may be used, whereas OpenSSL's say nothing of TLS 1.3.
    let keeps_newest = listed.iter().all(|word| !word.to_ascii_uppercase().starts_with("TLS"));
    provider
        .cipher_suites
        .retain(|suite| is_listed(suite) || keeps_newest && suite.tls13().is_some());
    Ok(provider)
}

fn may_rule_out_a_suite(word: &str) -> bool {
    word.strip_prefix(['!', '-'])
        .is_some_and(|what| ALWAYS_OFF.split_whitespace().all(|it| it != what))
}

fn name(suite: &SupportedCipherSuite) -> String {
    format!("{:?}", suite.suite()).replace("TLS13", "TLS")
}

/// What is left of a name once the ways in which IANA and OpenSSL differ are taken out.
fn essence(name: &str) -> String {
    let name = name.to_ascii_uppercase().replace("POLY1305_SHA256", "POLY1305");
    name.replace("TLS", "").replace("WITH", "").replace(['-', '_'], "")
}
