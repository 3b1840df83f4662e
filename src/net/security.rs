//! How one client's connections are protected.

use std::sync::Arc;

use super::login::Login;
use super::tls::Tls;
use crate::config::Settings;
use crate::error::Result;
use crate::sasl::TokenProvider;

/// What a builder can be given that no property can express.
#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub(crate) token_provider: Option<TokenProvider>,
    pub(crate) rustls_config: Option<Arc<super::tls::ClientConfig>>,
}

#[derive(Default)]
pub(crate) struct Security {
    pub(super) tls: Option<Tls>,
    pub(crate) login: Option<Arc<Login>>,
}

impl Security {
    /// Checks the settings and reads the files that they name. This blocks.
    pub(crate) fn new(all: &Settings, hooks: Hooks) -> Result<Self> {
        let Hooks { token_provider, rustls_config } = hooks;
        let settings = &all.security;
        all.check_protocol(token_provider.is_some(), rustls_config.is_some())?;
        let protocol = *settings.security_protocol;
        let login = || Login::new(all, token_provider).map(Arc::new);
        Ok(Self {
            login: protocol.uses_sasl().then(login).transpose()?,
            tls: protocol.uses_tls().then(|| Tls::new(settings, rustls_config)).transpose()?,
        })
    }
}
