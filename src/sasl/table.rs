//! The mechanisms, by name.

use super::mechanism::{Credentials, Given};
#[cfg(feature = "scram")]
use super::scram::{self, Hash};
use super::{bearer, plain};
use crate::error::Result;

/// How a client proves who it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SaslMechanism {
    /// It sends its user name and password.
    Plain,
    /// Each side proves that it knows the password, with SHA-256.
    ScramSha256,
    /// The same with SHA-512.
    ScramSha512,
    /// It sends a token from a token provider or an OpenID Connect endpoint.
    OAuthBearer,
    /// It shows a Kerberos ticket, and the broker proves that it can read it.
    Gssapi,
}

/// How settings name a mechanism.
pub(crate) struct Names {
    pub(crate) mechanism: SaslMechanism,
    /// For `sasl.mechanism`. The first is the one on the wire.
    pub(crate) values: &'static [&'static str],
    /// For `sasl.jaas.config`, without the package.
    pub(crate) login_modules: &'static [&'static str],
}

pub(crate) const MECHANISMS: &[Names] = &[
    Names {
        mechanism: SaslMechanism::Plain,
        values: &["PLAIN"],
        login_modules: &["PlainLoginModule"],
    },
    Names {
        mechanism: SaslMechanism::ScramSha256,
        values: &["SCRAM-SHA-256"],
        login_modules: &["ScramLoginModule"],
    },
    Names {
        mechanism: SaslMechanism::ScramSha512,
        values: &["SCRAM-SHA-512"],
        login_modules: &["ScramLoginModule"],
    },
    // Amazon MSK takes the same identities through either mechanism.
    Names {
        mechanism: SaslMechanism::OAuthBearer,
        values: &["OAUTHBEARER", "AWS_MSK_IAM"],
        login_modules: &["OAuthBearerLoginModule", "IAMLoginModule"],
    },
    Names {
        mechanism: SaslMechanism::Gssapi,
        values: &["GSSAPI"],
        login_modules: &["Krb5LoginModule"],
    },
];

impl SaslMechanism {
    /// Its name on the wire, and its credentials if `given` has all that it needs.
    pub(crate) fn prepare(self, given: Given) -> Result<(&'static str, Box<dyn Credentials>)> {
        let credentials = match self {
            Self::Plain => plain::credentials(given)?,
            #[cfg(feature = "scram")]
            Self::ScramSha256 => scram::credentials(Hash::Sha256, given)?,
            #[cfg(feature = "scram")]
            Self::ScramSha512 => scram::credentials(Hash::Sha512, given)?,
            #[cfg(not(feature = "scram"))]
            Self::ScramSha256 | Self::ScramSha512 => {
                return Err(crate::error::Error::needs_feature("SCRAM", "scram"));
            }
            Self::OAuthBearer => bearer::credentials(given)?,
            #[cfg(all(unix, feature = "kerberos"))]
            Self::Gssapi => super::kerberos::credentials(given)?,
            #[cfg(not(all(unix, feature = "kerberos")))]
            Self::Gssapi => {
                let error = crate::error::Error::needs_feature("GSSAPI (Kerberos)", "kerberos");
                return Err(if cfg!(unix) { error } else { error.hint("that works only on Unix") });
            }
        };
        let names = MECHANISMS.iter().find(|it| it.mechanism == self);
        Ok((names.expect("each mechanism has a row").values[0], credentials))
    }

    pub(crate) fn takes_a_password(self) -> bool {
        matches!(self, Self::Plain | Self::ScramSha256 | Self::ScramSha512)
    }

    pub(crate) fn takes_tokens(self) -> bool {
        self == Self::OAuthBearer
    }
}
