//! TLS, SASL, ACLs and the ways of hosted clusters.

mod acls;
mod certificates;
mod hosted;
mod impostors;
mod keys;
mod logins;
#[cfg(feature = "oidc")]
mod oidc;
#[cfg(all(feature = "aws-lc-rs", feature = "openssl"))]
mod openssl;
mod renewal;
mod rotation;
mod tools;
