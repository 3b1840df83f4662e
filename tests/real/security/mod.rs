//! TLS, SASL, ACLs and the ways of hosted clusters.

mod acls;
mod certificates;
mod hosted;
mod impostors;
#[cfg(all(unix, feature = "kerberos"))]
mod kerberos;
mod keys;
mod logins;
#[cfg(feature = "oidc")]
mod oidc;
#[cfg(all(feature = "aws-lc-rs", feature = "openssl"))]
mod openssl;
#[cfg(feature = "proxy")]
mod proxies;
mod renewal;
mod rotation;
#[cfg(feature = "oidc")]
mod tokens;
mod tools;
