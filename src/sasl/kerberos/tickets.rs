//! The tickets in the process's credential cache, which is the only one that GSSAPI lets us read.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use libgssapi::context::{ClientCtx, CtxFlags};
use libgssapi::credential::{Cred, CredUsage};
use libgssapi::error::Error as GssError;
use libgssapi::name::Name;
use libgssapi::oid::{GSS_MECH_KRB5, GSS_NT_HOSTBASED_SERVICE, GSS_NT_KRB5_PRINCIPAL, OidSet};
use tokio::sync::Mutex;

use super::kinit::Kinit;
use crate::error::{Error, ErrorKind, Result};
use crate::sasl::Given;
use crate::util::LogScope;

/// `kinit` replaces the whole cache, so clients of different principals take turns.
static CACHE: Mutex<()> = Mutex::const_new(());
/// A thread keeps this while it blocks, so a KDC that hangs takes up only one.
static LIBRARY: Mutex<()> = Mutex::const_new(());

/// A context for a broker, and its first message.
type Opened = (ClientCtx, Vec<u8>);

pub(super) struct Tickets {
    service: String,
    principal: Option<String>,
    kinit: Option<Kinit>,
    /// The cache may be someone else's, or have a ticket for a key that the broker no longer has.
    distrusts_cache: AtomicBool,
    pause: Duration,
}

impl Tickets {
    const RENEWED_AT: f64 = 0.8;
    /// A ticket with less time left might not survive the login.
    const USELESS: Duration = Duration::from_secs(2);

    pub(super) fn new(given: Given) -> Result<Self> {
        let (kinit, login) = (Kinit::new(&given)?, given.kerberos);
        let logs_in = kinit.as_ref().is_some_and(Kinit::logs_in);
        login.ticket_cache.as_deref().filter(|_| !logs_in).map(check_is_current).transpose()?;
        Ok(Self {
            service: login.service,
            principal: login.principal,
            kinit,
            distrusts_cache: (logs_in && !login.pause.is_zero()).into(),
            pause: login.pause,
        })
    }

    pub(super) async fn open(self: &Arc<Self>, host: &str) -> Result<Opened> {
        let broker = format!("{}@{}", self.service, host.trim_end_matches('.'));
        if let Some(opened) = self.open_without_kinit(&broker).await? {
            return Ok(opened);
        }
        // A task of its own, so that a slow kinit gets to finish when a connection gives up.
        let task = LogScope::current().wrap(self.clone().open_after_kinit(broker));
        tokio::spawn(task).await.map_err(|_| Error::task_ended())?
    }

    /// `None` if a new ticket is needed.
    async fn open_without_kinit(self: &Arc<Self>, broker: &str) -> Result<Option<Opened>> {
        let broker = broker.to_owned();
        self.blocking(move |it| match &it.kinit {
            None => it.open_blocking(&broker).map(Some),
            Some(_) if it.distrusts_cache.load(Relaxed) || it.time_left() <= Self::USELESS => {
                Ok(None)
            }
            Some(_) => match it.open_blocking(&broker) {
                // A ticket can be revoked, or its KDC can have a new key.
                Err(error) if is_about_own_ticket(&error) => Ok(None),
                outcome => outcome.map(Some),
            },
        })
        .await?
    }

    async fn open_after_kinit(self: Arc<Self>, broker: String) -> Result<Opened> {
        let _turn = CACHE.lock().await;
        // Another login may have got a ticket meanwhile.
        if let Some(opened) = self.open_without_kinit(&broker).await? {
            return Ok(opened);
        }
        let ran = self.kinit.as_ref().expect("the cache will do without one").run().await;
        self.distrusts_cache.store(false, Relaxed);
        // As in Java and librdkafka, a valid ticket in the cache makes up for a kinit that fails.
        let opened = self.blocking(move |it| it.open_blocking(&broker)).await?;
        opened.map_err(|error| ran.err().unwrap_or(error))
    }

    /// Notes that a broker refused a ticket. Returns whether the next login will get a new one.
    pub(super) fn handle_refusal(&self) -> bool {
        let may_be_stale = self.kinit.as_ref().is_some_and(|it| !it.has_run_lately());
        self.distrusts_cache.fetch_or(may_be_stale, Relaxed);
        may_be_stale
    }

    pub(super) async fn keep_renewed(self: Arc<Self>) -> Result<()> {
        let Some(kinit) = self.kinit.as_ref().filter(|_| !self.pause.is_zero()) else {
            return Ok(());
        };
        let mut has_failed = false;
        loop {
            let wait = match self.blocking(Self::time_left).await?.mul_f64(Self::RENEWED_AT) {
                Duration::ZERO => self.pause,
                wait if has_failed => wait.min(self.pause),
                wait => wait,
            };
            tokio::time::sleep(wait.max(Duration::from_secs(1))).await;
            let _turn = CACHE.lock().await;
            has_failed = kinit.run().await.is_err();
        }
    }

    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T> {
        let (this, turn) = (self.clone(), LIBRARY.lock().await);
        let done = tokio::task::spawn_blocking(move || (work(&this), turn).0);
        done.await.map_err(|_| Error::task_ended())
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

    fn open_blocking(&self, broker: &str) -> Result<Opened> {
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
    let current = std::env::var("KRB5CCNAME").unwrap_or_else(|_| {
        let user = std::fs::metadata("/proc/self").map(|it| it.uid());
        user.map(|user| format!("/tmp/krb5cc_{user}")).unwrap_or_default()
    });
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
