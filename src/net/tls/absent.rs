//! What stands in for TLS in a build without it.

use std::io;
use std::sync::Arc;

use crate::config::SecuritySettings;
use crate::error::{Error, Result};
use crate::net::Socket;

pub(crate) enum ClientConfig {}

pub(super) enum Tls {}

impl Tls {
    pub(super) fn new(_: &SecuritySettings, _: Option<Arc<ClientConfig>>) -> Result<Self> {
        Err(crate::Error::needs_feature("security.protocol SSL or SASL_SSL", "tls"))
    }

    pub(super) async fn offer(&self) -> Offer {
        match *self {}
    }
}

pub(super) enum Offer {}

impl Offer {
    pub(super) async fn connect(&self, _: &str, _: Box<dyn Socket>) -> Result<Box<dyn Socket>> {
        match *self {}
    }

    pub(super) async fn explain_hangup(&self, _: &str, _: impl Future) -> Option<Error> {
        match *self {}
    }

    pub(super) async fn after_refusal(&self, _: &Error, _: &str, _: impl Future) -> Option<Self> {
        match *self {}
    }
}

pub(super) fn explain(_: &io::Error) -> Option<Error> {
    None
}
