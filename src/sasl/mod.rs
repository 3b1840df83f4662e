//! SASL mechanisms: each one's exchange, its credentials and its tokens.
//!
//! To add one, write its file and give it a row in `table.rs`.

mod bearer;
#[cfg(all(unix, feature = "kerberos"))]
mod kerberos;
mod mechanism;
mod plain;
#[cfg(feature = "scram")]
mod scram;
mod table;
mod token;
mod tokens;

#[cfg(fuzzing)]
pub(crate) use bearer::Bearer;
pub(crate) use mechanism::{Credentials, Exchange, Given, KerberosLogin};
#[cfg(fuzzing)]
pub(crate) use scram::{Hash, Scram};
pub(crate) use table::MECHANISMS;
pub use table::SaslMechanism;
pub use token::Token;
pub(crate) use token::check_extension;
pub(crate) use tokens::TokenProvider;
