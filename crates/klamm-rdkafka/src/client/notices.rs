//! What background tasks have for a context. A context need not be `'static`, so they cannot hold it.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use futures::channel::oneshot;
use klamm::{BoxError, Token};

use super::ClientContext;
use crate::config::{NativeClientConfig, RDKafkaLogLevel};
use crate::error::{KafkaError, RDKafkaErrorCode, code_of};
use crate::runtime::{Signal, lock};
use crate::statistics::Statistics;

enum Notice {
    Statistics(Vec<u8>),
    Error(RDKafkaErrorCode, String),
}

/// What a notice was, for a consumer: it also returns errors from its poll.
pub(crate) enum Served {
    Error(RDKafkaErrorCode),
    Other,
}

pub(crate) struct Notices {
    /// That of the client's main queue.
    pub(crate) signal: Arc<Signal>,
    /// Spares each poll the locks.
    has_any: AtomicBool,
    queue: Mutex<VecDeque<Notice>>,
    token_request: Mutex<Option<oneshot::Sender<Result<Token, BoxError>>>>,
    token_config: Option<String>,
    logs_errors: bool,
    fatal: OnceLock<(RDKafkaErrorCode, String)>,
}

impl Notices {
    /// For a client that is not polled, the oldest give way.
    const MOST: usize = 64;

    pub(super) fn new(level: RDKafkaLogLevel, config: &NativeClientConfig) -> Self {
        Self {
            signal: Arc::default(),
            has_any: false.into(),
            queue: Mutex::default(),
            token_request: Mutex::default(),
            token_config: config.given("sasl.oauthbearer.config").map(Into::into),
            logs_errors: level as i32 >= RDKafkaLogLevel::Error as i32,
            fatal: OnceLock::new(),
        }
    }

    fn post(&self, notice: Notice) {
        let mut queue = lock(&self.queue);
        if queue.len() == Self::MOST {
            queue.pop_front();
        }
        queue.push_back(notice);
        drop(queue);
        self.announce();
    }

    fn announce(&self) {
        self.has_any.store(true, SeqCst);
        self.signal.announce();
    }

    pub(super) fn post_statistics(&self, statistics: &Statistics) {
        self.post(Notice::Statistics(
            serde_json::to_vec(statistics).expect("its keys are text and numbers"),
        ));
    }

    pub(crate) fn post_error(&self, code: RDKafkaErrorCode, reason: String) {
        self.post(Notice::Error(code, reason));
    }

    pub(crate) fn note_if_fatal(&self, error: &klamm::Error) {
        if error.is_fatal() && self.fatal.set((code_of(error), error.to_string())).is_ok() {
            self.post_error(code_of(error), error.to_string());
        }
    }

    pub(crate) fn fatal(&self) -> Option<&(RDKafkaErrorCode, String)> {
        self.fatal.get()
    }

    pub(super) fn ask_for_token(&self) -> impl Future<Output = Result<Token, BoxError>> + use<> {
        let (request, answer) = oneshot::channel();
        *lock(&self.token_request) = Some(request);
        self.announce();
        async { answer.await? }
    }

    /// Gives `context` the next notice, if there is one.
    #[inline]
    pub(crate) fn serve(&self, context: &impl ClientContext) -> Option<Served> {
        if !self.has_any.load(SeqCst) {
            return None;
        }
        self.has_any.store(false, SeqCst);
        self.serve_token(context);
        let notice = lock(&self.queue).pop_front()?;
        self.has_any.store(true, SeqCst);
        Some(match notice {
            Notice::Statistics(json) => {
                context.stats_raw(&json);
                Served::Other
            }
            Notice::Error(code, reason) => {
                if self.logs_errors {
                    context.log(RDKafkaLogLevel::Error, "FAIL", &reason);
                }
                context.error(KafkaError::Global(code), &reason);
                Served::Error(code)
            }
        })
    }

    fn serve_token(&self, context: &impl ClientContext) {
        let Some(request) = lock(&self.token_request).take() else { return };
        let token = context.generate_oauth_token(self.token_config.as_deref()).map(|it| {
            let expiry = Duration::from_millis(it.lifetime_ms.try_into().unwrap_or(0));
            Token::new(it.token, SystemTime::UNIX_EPOCH + expiry)
        });
        _ = request.send(token.map_err(|cause| cause.to_string().into()));
    }

    /// Awaits `future`, and meanwhile makes any token that is asked for.
    pub(crate) async fn with_tokens<C: ClientContext, T>(
        &self,
        context: &C,
        future: impl Future<Output = T>,
    ) -> T {
        let mut future = pin!(future);
        std::future::poll_fn(|task| {
            if C::ENABLE_REFRESH_OAUTH_TOKEN {
                self.signal.register(task.waker());
                self.serve_token(context);
            }
            future.as_mut().poll(task)
        })
        .await
    }
}
