//! GSSAPI with Kerberos (RFC 4752), on the system's library.

mod kinit;
mod tickets;

use std::sync::{Arc, OnceLock};

use futures::future::BoxFuture;
use libgssapi::context::{ClientCtx, SecurityContext};
use tickets::{Tickets, refusal};

use super::mechanism::{Credentials, Exchange, Given};
use crate::error::{Error, ErrorKind, Result};
use crate::util::{AbortOnDrop, LogScope};

pub(super) fn credentials(given: Given) -> Result<Box<dyn Credentials>> {
    if given.token_provider.is_some() {
        return Err(Error::config("token_provider needs sasl.mechanism=OAUTHBEARER"));
    }
    Ok(Box::new(Kerberos { tickets: Tickets::new(given)?.into(), renewals: OnceLock::new() }))
}

struct Kerberos {
    tickets: Arc<Tickets>,
    /// From the first login on, since a ticket cannot be renewed once it has expired.
    renewals: OnceLock<AbortOnDrop>,
}

impl Credentials for Kerberos {
    fn begin<'a>(&'a self, host: &'a str) -> BoxFuture<'a, Result<Box<dyn Exchange>>> {
        Box::pin(async move {
            let (context, opening) = self.tickets.open(host).await?;
            self.renewals.get_or_init(|| {
                let renewals = LogScope::current().wrap(self.tickets.clone().keep_renewed());
                AbortOnDrop(tokio::spawn(renewals).abort_handle())
            });
            Ok(Box::new(Gssapi {
                tickets: self.tickets.clone(),
                context,
                opening,
                has_chosen_layer: false,
            }) as _)
        })
    }
}

struct Gssapi {
    tickets: Arc<Tickets>,
    context: ClientCtx,
    opening: Vec<u8>,
    has_chosen_layer: bool,
}

impl Exchange for Gssapi {
    fn start(&self) -> Vec<u8> {
        self.opening.clone()
    }

    /// First the broker proves itself. Then it offers ways to protect the connection, and Kafka
    /// uses none of them: that is what TLS is for.
    fn answer(&mut self, message: &[u8]) -> Result<Option<Vec<u8>>> {
        const NO_PROTECTION: u8 = 1;
        if !self.context.is_complete() {
            let answer = self.context.step(Some(message), None);
            let answer =
                answer.map_err(|cause| refusal("the broker did not prove itself", cause))?;
            return Ok(Some(answer.as_deref().unwrap_or_default().into()));
        }
        if self.has_chosen_layer {
            return Ok(None);
        }
        let unreadable = |cause| refusal("the broker's offer cannot be read", cause);
        match *self.context.unwrap(message).map_err(unreadable)? {
            [layers, _, _, _] if layers & NO_PROTECTION != 0 => self.has_chosen_layer = true,
            _ => {
                return Err(Error::new(
                    ErrorKind::Authentication,
                    "the broker insists on a SASL security layer",
                ));
            }
        }
        let choice = self.context.wrap(false, &[NO_PROTECTION, 0, 0, 0]);
        Ok(Some(choice.map_err(|cause| refusal("the answer cannot be signed", cause))?.to_vec()))
    }

    fn scrub(&self, message: &str) -> String {
        message.into()
    }

    fn handle_refusal(&mut self) -> bool {
        self.tickets.handle_refusal()
    }
}
