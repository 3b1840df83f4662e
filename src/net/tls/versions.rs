//! The versions of TLS that the settings allow.

use crate::config::SecuritySettings;
use crate::error::{Error, Result};

/// At least one is allowed.
pub(super) struct Versions {
    pub(super) tls12: bool,
    pub(super) tls13: bool,
}

impl Versions {
    pub(super) fn new(settings: &SecuritySettings) -> Result<Self> {
        let allows_newest = match settings.tls_newest_version.to_ascii_uppercase().as_str() {
            "TLSV1.3" | "TLS" | "SSL" | "" => true,
            "TLSV1.2" => false,
            _ => return Err(Error::config("ssl.protocol takes TLSv1.2, TLSv1.3 or TLS")),
        };
        let enabled = &*settings.tls_versions;
        let is_enabled =
            |name| enabled.is_empty() || enabled.iter().any(|it| it.eq_ignore_ascii_case(name));
        let (tls12, tls13) = (is_enabled("TLSv1.2"), allows_newest && is_enabled("TLSv1.3"));
        if !tls12 && !tls13 {
            return Err(Error::config(
                "ssl.enabled.protocols and ssl.protocol must allow TLSv1.2 or TLSv1.3",
            ));
        }
        Ok(Self { tls12, tls13 })
    }
}
