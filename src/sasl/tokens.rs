//! The OAUTHBEARER token that a client's connections share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures::future::{BoxFuture, FutureExt, Shared};
use tokio::time::Instant;

use super::token::Token;
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::util::{AbortOnDrop, LogScope, emit, lock};

type Extensions = BTreeMap<String, String>;

#[derive(Clone)]
pub(crate) struct TokenProvider(
    pub(crate) Arc<dyn Fn() -> BoxFuture<'static, Result<Token>> + Send + Sync>,
);

impl TokenProvider {
    /// Nothing is known of a user's errors, so each is taken to pass.
    pub(crate) fn new<F>(provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Token, BoxError>> + Send + 'static,
    {
        let failed = |cause| {
            let cause: Arc<dyn std::error::Error + Send + Sync> = Arc::from(cause);
            Error::new(ErrorKind::Network, "the token provider failed").caused_by(cause)
        };
        Self(Arc::new(move || provider().map(move |token| token.map_err(failed)).boxed()))
    }
}

#[derive(Clone)]
pub(super) struct Lease {
    pub(super) token: Token,
    pub(super) obtained_at: Instant,
    lifetime: Duration,
}

impl Lease {
    /// Sessions are renewed from 75% of what is left of their token.
    const REPLACED_AT: f64 = 0.7;

    fn is_fresh(&self) -> bool {
        // The monotonic clock stands still while a machine is suspended.
        self.obtained_at.elapsed() < self.lifetime.mul_f64(Self::REPLACED_AT)
            && SystemTime::now() < self.token.expires_at
    }

    fn time_left(&self) -> Duration {
        let by_wall_clock = self.token.expires_at.duration_since(SystemTime::now());
        self.lifetime
            .saturating_sub(self.obtained_at.elapsed())
            .min(by_wall_clock.unwrap_or_default())
    }
}

pub(super) struct Tokens {
    provider: TokenProvider,
    timeout: Duration,
    extensions: Extensions,
    state: Arc<Mutex<State>>,
    /// A task of its own, so that a slow provider gets to finish when a connection gives up.
    request: Mutex<Option<(Answer, AbortOnDrop)>>,
}

type Answer = Shared<BoxFuture<'static, Result<Lease>>>;

#[derive(Default)]
struct State {
    lease: Option<Lease>,
    failure: Option<(Error, Instant)>,
}

impl Tokens {
    /// How long a login waits for a new token when the old one would still do.
    const PATIENCE: Duration = Duration::from_secs(1);
    /// An old token with less time left would not survive the login.
    const USELESS: Duration = Duration::from_millis(200);
    const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);
    /// An endpoint that refuses a password often enough locks its account.
    const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(10);

    pub(super) fn new(provider: TokenProvider, timeout: Duration, extensions: Extensions) -> Self {
        Self { provider, timeout, extensions, state: Arc::default(), request: Mutex::default() }
    }

    pub(super) async fn get(&self) -> Result<Lease> {
        let old = lock(&self.state).lease.clone();
        let Some(old) = old else { return self.ask().await };
        if old.is_fresh() {
            return Ok(old);
        }
        match tokio::time::timeout(Self::PATIENCE.min(old.time_left() / 4), self.ask()).await {
            Ok(Ok(new)) => Ok(new),
            _ if old.time_left() > Self::USELESS => Ok(old),
            Ok(Err(error)) => Err(error),
            Err(_still_waiting) => self.ask().await,
        }
    }

    /// Forgets a token that a broker has refused, unless it has been replaced already.
    pub(super) fn discard(&self, refused: &Lease) {
        lock(&self.state).lease.take_if(|lease| lease.obtained_at == refused.obtained_at);
    }

    /// Joins the request that is under way, or makes one.
    async fn ask(&self) -> Result<Lease> {
        if let Some((error, at)) = &lock(&self.state).failure
            && at.elapsed()
                < if error.is_retriable() {
                    Self::PAUSE_AFTER_FAILURE
                } else {
                    Self::PAUSE_AFTER_REFUSAL
                }
        {
            return Err(error.clone());
        }
        let answer = {
            let mut request = lock(&self.request);
            request.take_if(|(_, task)| task.0.is_finished());
            request.get_or_insert_with(|| self.start_request()).0.clone()
        };
        answer.await
    }

    fn start_request(&self) -> (Answer, AbortOnDrop) {
        let (provider, limit) = (self.provider.clone(), self.timeout);
        let (state, extensions) = (self.state.clone(), self.extensions.clone());
        let scope = LogScope::current();
        let task = tokio::spawn(async move {
            let token = tokio::time::timeout(limit, provider.0()).await.unwrap_or_else(|_| {
                let message = format!(
                    "the token provider took over {limit:.1?} (sasl.login.read.timeout.ms)"
                );
                Err(Error::timeout(message, None))
            });
            let outcome = token.and_then(|token| lease(token, extensions));
            let mut state = lock(&state);
            match &outcome {
                Ok(lease) => *state = State { lease: Some(lease.clone()), failure: None },
                Err(error) => {
                    if state.failure.replace((error.clone(), Instant::now())).is_none() {
                        scope.run(|| emit!(warn, %error, "cannot get a token"));
                    }
                }
            }
            outcome
        });
        let abort = AbortOnDrop(task.abort_handle());
        let panicked =
            |_| Err(Error::new(ErrorKind::Authentication, "the token provider panicked"));
        (task.map(move |outcome| outcome.unwrap_or_else(panicked)).boxed().shared(), abort)
    }
}

fn lease(mut token: Token, extensions: Extensions) -> Result<Lease> {
    for (name, value) in extensions {
        token.extensions.entry(name).or_insert(value);
    }
    token.check().map_err(|error| error.context("the token provider's token cannot be sent"))?;
    let lifetime = token.expires_at.duration_since(SystemTime::now()).map_err(|late| {
        let message = format!("the token provider's token expired {:.0?} ago", late.duration());
        Error::new(ErrorKind::Network, message)
    })?;
    Ok(Lease { token, obtained_at: Instant::now(), lifetime })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use tokio::time::{sleep, timeout};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Tokens that last 100 seconds. `script` gives each call's delay in seconds, and its success.
    fn scripted_tokens(script: &'static [(u32, bool)]) -> (Tokens, Arc<AtomicUsize>) {
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = calls.clone();
        let provider = TokenProvider::new(move || {
            let (delay, succeeds) = script[counter.fetch_add(1, Relaxed)];
            async move {
                sleep(delay * SECOND).await;
                let token = Token::new("token", SystemTime::now() + 100 * SECOND);
                succeeds.then_some(token).ok_or_else(|| "the vault is sealed".into())
            }
        });
        (Tokens::new(provider, 30 * SECOND, Extensions::new()), calls)
    }

    #[tokio::test(start_paused = true)]
    async fn connections_share_a_token_and_one_that_gives_up_does_not_cancel_it() {
        let (tokens, calls) = scripted_tokens(&[(15, true)]);
        assert!(timeout(10 * SECOND, tokens.get()).await.is_err());
        let (first, second) = tokio::join!(tokens.get(), tokens.get());
        sleep(60 * SECOND).await;
        assert!(first.is_ok() && second.is_ok() && tokens.get().await.is_ok());
        assert_eq!(calls.load(Relaxed), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn the_old_token_covers_for_a_failing_or_slow_provider() {
        let (tokens, _) = scripted_tokens(&[(0, true), (0, false), (5, true)]);
        let old = tokens.get().await.unwrap().obtained_at;
        for wait in [71, 1] {
            sleep(wait * SECOND).await;
            assert_eq!(tokens.get().await.unwrap().obtained_at, old);
        }
        sleep(5 * SECOND).await;
        assert!(tokens.get().await.unwrap().obtained_at > old);
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_is_not_provoked_again_at_once() {
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = calls.clone();
        let provider = TokenProvider(Arc::new(move || {
            counter.fetch_add(1, Relaxed);
            async { Err(Error::new(ErrorKind::Authentication, "refused")) }.boxed()
        }));
        let tokens = Tokens::new(provider, SECOND, Extensions::new());
        for _ in 0..15 {
            assert!(tokens.get().await.is_err());
            sleep(SECOND).await;
        }
        assert_eq!(calls.load(Relaxed), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_provider_that_fails_or_hangs_is_named_and_tried_again() {
        let (tokens, _) = scripted_tokens(&[(0, false), (1000, true), (0, true)]);
        for expected in ["the token provider failed: the vault is sealed", "provider took over 30"]
        {
            let error = tokens.get().await.err().unwrap();
            assert!(error.is_retriable() && error.to_string().contains(expected), "{error}");
            sleep(SECOND).await;
        }
        assert!(tokens.get().await.is_ok());
    }
}
