//! The tickets in the process's credential cache, which is the only one that GSSAPI lets us read.

use std::sync::Arc;
use std::time::Duration;

use libgssapi::context::{ClientCtx, CtxFlags};
use libgssapi::credential::{Cred, CredUsage};
use libgssapi::error::Error as GssError;
use libgssapi::name::Name;
use libgssapi::oid::{GSS_MECH_KRB5, GSS_NT_HOSTBASED_SERVICE, GSS_NT_KRB5_PRINCIPAL, OidSet};
use tokio::sync::{Mutex, MutexGuard};

use super::kinit::Kinit;
use crate::error::{Error, ErrorKind, Result};
use crate::sasl::KerberosLogin;
use crate::util::emit;

/// `kinit` replaces the whole cache, so clients of different principals take turns. A thread keeps
/// its turn while it blocks, so a KDC that hangs takes up only one.
static CACHE: Mutex<()> = Mutex::const_new(());

type Turn = MutexGuard<'static, ()>;

pub(super) struct Tickets {
    service: String,
    principal: Option<String>,
    kinit: Option<Kinit>,
    pause: Duration,
}

impl Tickets {
    const RENEWED_AT: f64 = 0.8;
    /// A ticket with less time left might not survive the login.
    const USELESS: Duration = Duration::from_secs(2);

    pub(super) fn new(mut login: KerberosLogin) -> Result<Self> {
        if login.keytab.is_some() {
            // librdkafka's default.
            login.principal.get_or_insert_with(|| "kafkaclient".into());
        } else if let Some(cache) = &login.ticket_cache {
            check_is_current(cache)?;
        }
        let kinit = Kinit::new(&login)?;
        Ok(Self { service: login.service, principal: login.principal, kinit, pause: login.pause })
    }

    /// A context for the broker at `host`, and its first message.
    pub(super) async fn open(self: &Arc<Self>, host: &str) -> Result<(ClientCtx, Vec<u8>)> {
        let broker = format!("{}@{}", self.service, host.trim_end_matches('.'));
        let attempt = move |it: &Self| it.open_blocking(&broker);
        let (mut turn, left) = self.blocking(CACHE.lock().await, Self::time_left).await?;
        if let Some(kinit) = &self.kinit {
            if left > Self::USELESS {
                // A ticket can be revoked, or its KDC can have a new key.
                match self.blocking(turn, attempt.clone()).await? {
                    (kept, Err(error)) if is_about_own_ticket(&error) => turn = kept,
                    (_, outcome) => return outcome,
                }
            }
            kinit.run().await?;
        }
        self.blocking(turn, attempt).await?.1
    }

    pub(super) async fn keep_renewed(self: Arc<Self>) -> Result<()> {
        let Some(kinit) = self.kinit.as_ref().filter(|_| !self.pause.is_zero()) else {
            return Ok(());
        };
        let mut has_failed = false;
        loop {
            let left = self.blocking(CACHE.lock().await, Self::time_left).await?.1;
            let wait = match left.mul_f64(Self::RENEWED_AT) {
                Duration::ZERO => self.pause,
                wait if has_failed => wait.min(self.pause),
                wait => wait,
            };
            tokio::time::sleep(wait.max(Duration::from_secs(1))).await;
            let _turn = CACHE.lock().await;
            let outcome = kinit.run().await;
            match &outcome {
                Ok(()) => emit!(debug, "renewed the Kerberos ticket"),
                Err(error) if !has_failed => {
                    emit!(warn, %error, "cannot renew the Kerberos ticket")
                }
                Err(_) => {}
            }
            has_failed = outcome.is_err();
        }
    }

    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        turn: Turn,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<(Turn, T)> {
        let this = self.clone();
        tokio::task::spawn_blocking(move || (turn, work(&this)))
            .await
            .map_err(|_| Error::task_ended())
    }

    fn time_left(&self) -> Duration {
        self.own_ticket().and_then(|it| it.lifetime()).unwrap_or_default()
    }

    fn own_ticket(&self) -> Result<Cred, GssError> {
        let name =
            self.principal.as_ref().map(|it| Name::new(it.as_bytes(), Some(GSS_NT_KRB5_PRINCIPAL)));
        let mechanisms = OidSet::singleton(GSS_MECH_KRB5)?;
        Cred::acquire(name.transpose()?.as_ref(), None, CredUsage::Initiate, Some(&mechanisms))
    }

    fn open_blocking(&self, broker: &str) -> Result<(ClientCtx, Vec<u8>)> {
        let ticket = self.own_ticket().map_err(|cause| {
            refusal("there is no valid Kerberos ticket", cause)
                .hint("run kinit, or set sasl.kerberos.keytab")
        })?;
        let failed = |cause| refusal(&format!("cannot get a Kerberos ticket for {broker}"), cause);
        // By its host, so that the system's `domain_realm` says which realm it is in.
        let name = Name::new(broker.as_bytes(), Some(GSS_NT_HOSTBASED_SERVICE)).map_err(failed)?;
        let flags = CtxFlags::GSS_C_MUTUAL_FLAG | CtxFlags::GSS_C_INTEG_FLAG;
        let mut context = ClientCtx::new(Some(ticket), name, flags, Some(GSS_MECH_KRB5));
        let opening = context.step(None, None).map_err(failed)?;
        Ok((context, opening.as_deref().unwrap_or_default().into()))
    }
}

fn check_is_current(cache: &str) -> Result<()> {
    let current = std::env::var("KRB5CCNAME").unwrap_or_default();
    if current.trim_start_matches("FILE:") == cache.trim_start_matches("FILE:") {
        return Ok(());
    }
    let problem = "the option ticketCache needs the same value in the environment variable KRB5CCNAME, \
                   which is how the Kerberos library finds its cache";
    Err(Error::config(problem))
}

/// The library's message, which it keeps only for the thread that failed, and Kerberos's code.
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
struct Cause {
    text: String,
    code: i32,
}

const KRB5KDC_ERR_S_PRINCIPAL_UNKNOWN: i32 = -1_765_328_377;
const KRB5_KDC_UNREACH: i32 = -1_765_328_228;
const KRB5_REALM_CANT_RESOLVE: i32 = -1_765_328_164;

pub(super) fn refusal(what: &str, cause: GssError) -> Error {
    let (text, code) = (cause.to_string(), cause.minor.cast_signed());
    // What comes before the brackets is the same for nearly every failure.
    let specific =
        text.split_once(" (").and_then(|it| it.1.strip_suffix(')')).filter(|_| code != 0);
    let cause = Cause { text: specific.unwrap_or(&text).into(), code };
    match code {
        KRB5_KDC_UNREACH | KRB5_REALM_CANT_RESOLVE => Error::new(ErrorKind::Network, what).caused_by(cause),
        KRB5KDC_ERR_S_PRINCIPAL_UNKNOWN => Error::new(ErrorKind::Authentication, what)
            .caused_by(cause)
            .hint("check sasl.kerberos.service.name, and dial the broker by the name in its principal"),
        _ => Error::new(ErrorKind::Authentication, what).caused_by(cause),
    }
}

fn is_about_own_ticket(error: &Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|it| it.downcast_ref::<Cause>());
    !error.is_retriable() && cause.is_some_and(|it| it.code != KRB5KDC_ERR_S_PRINCIPAL_UNKNOWN)
}
