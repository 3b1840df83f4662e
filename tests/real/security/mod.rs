//! TLS, SASL, ACLs and the ways of hosted clusters.

mod acls;
mod certificates;
mod hosted;
mod impostors;
mod keys;
mod logins;
#[cfg(feature = "oidc")]
mod oidc;
mod renewal;
mod rotation;
mod tools;
