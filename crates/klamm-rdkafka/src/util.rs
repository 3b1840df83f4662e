//! Timeouts, times and runtimes.

use std::ops::SubAssign;
use std::time::{Duration, Instant, SystemTime};

/// The version of librdkafka whose behaviour this crate follows, as a number and as text.
pub fn get_rdkafka_version() -> (i32, String) {
    (0x0210_00ff, concat!("2.16.0-klamm-", env!("CARGO_PKG_VERSION")).into())
}

/// How long a call may wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timeout {
    /// At most this long.
    After(Duration),
    /// Without a limit of its own.
    Never,
}

impl Timeout {
    pub(crate) fn deadline(self) -> Option<Instant> {
        match self {
            Self::After(limit) => Instant::now().checked_add(limit),
            Self::Never => None,
        }
    }

    pub(crate) fn until(deadline: Option<Instant>) -> Self {
        deadline.map(|it| it.saturating_duration_since(Instant::now())).into()
    }
}

/// Stops at zero.
impl SubAssign for Timeout {
    fn sub_assign(&mut self, spent: Self) {
        match (self, spent) {
            (Self::After(left), Self::After(spent)) => *left = left.saturating_sub(spent),
            (Self::After(left), Self::Never) => *left = Duration::ZERO,
            (Self::Never, _) => {}
        }
    }
}

impl From<Duration> for Timeout {
    fn from(limit: Duration) -> Self {
        Self::After(limit)
    }
}

impl From<Option<Duration>> for Timeout {
    fn from(limit: Option<Duration>) -> Self {
        limit.map_or(Self::Never, Self::After)
    }
}

/// Milliseconds since the Unix epoch, or 0 for a time before it.
pub fn millis_to_epoch(time: SystemTime) -> i64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since.as_millis().try_into().unwrap_or(i64::MAX)
}

/// The time now, in milliseconds since the Unix epoch.
pub fn current_time_millis() -> i64 {
    millis_to_epoch(SystemTime::now())
}

/// What can go with a record to its delivery callback. It never becomes a pointer here, so that is any
/// type that threads can share.
pub trait IntoOpaque: Send + Sync + Sized {}

impl<T: Send + Sync> IntoOpaque for T {}

/// An asynchronous runtime. The clients' types name one, but their work needs none of the caller's.
pub trait AsyncRuntime: Send + Sync + 'static {
    /// What [`delay_for`](Self::delay_for) returns.
    type Delay: Future<Output = ()> + Send;

    /// Runs `task` in the background.
    fn spawn<T>(task: T)
    where
        T: Future<Output = ()> + Send + 'static;

    /// Completes after `duration`.
    fn delay_for(duration: Duration) -> Self::Delay;
}

/// The runtime that the cargo features choose.
#[cfg(feature = "tokio")]
pub type DefaultRuntime = TokioRuntime;

/// The runtime that the cargo features choose.
#[cfg(all(not(feature = "tokio"), feature = "naive-runtime"))]
pub type DefaultRuntime = NaiveRuntime;

/// None, since the cargo features choose none.
#[cfg(not(any(feature = "tokio", feature = "naive-runtime")))]
pub type DefaultRuntime = ();

/// The caller's tokio runtime.
#[cfg(feature = "tokio")]
pub struct TokioRuntime;

#[cfg(feature = "tokio")]
impl AsyncRuntime for TokioRuntime {
    type Delay = tokio::time::Sleep;

    fn spawn<T>(task: T)
    where
        T: Future<Output = ()> + Send + 'static,
    {
        tokio::spawn(task);
    }

    fn delay_for(duration: Duration) -> Self::Delay {
        tokio::time::sleep(duration)
    }
}

/// A thread for each task.
#[cfg(feature = "naive-runtime")]
pub struct NaiveRuntime;

#[cfg(feature = "naive-runtime")]
impl AsyncRuntime for NaiveRuntime {
    type Delay = tokio::time::Sleep;

    fn spawn<T>(task: T)
    where
        T: Future<Output = ()> + Send + 'static,
    {
        std::thread::spawn(|| futures::executor::block_on(task));
    }

    fn delay_for(duration: Duration) -> Self::Delay {
        let _inside = crate::runtime::runtime().enter();
        tokio::time::sleep(duration)
    }
}
