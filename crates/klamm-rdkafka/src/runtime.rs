//! The threads that all clients' background work runs on, and waiting for it from any other thread.

use std::pin::pin;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::{AbortHandle, coop};
use tokio::time::{Interval, MissedTickBehavior};

use crate::util::Timeout;

/// It is never shut down, so a [`klamm::Client`] that was taken out can outlive its wrapper.
pub(crate) fn runtime() -> &'static Handle {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads((cores / 2).clamp(1, 4)).thread_name("klamm").enable_all();
        builder.build().expect("the system has room for a thread")
    });
    RUNTIME.handle()
}

/// A task that ends when this is dropped.
pub(crate) struct Task(AbortHandle);

impl Task {
    pub(crate) fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(runtime().spawn(work).abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Parks the thread until `poll` is ready. Unlike tokio's, this also works on a runtime's thread, as
/// rdkafka's blocking calls do. `poll` runs at least once, and no clock is read if that suffices.
pub(crate) fn wait_until<T>(
    timeout: Timeout,
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
) -> Option<T> {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    thread_local!(static WAKER: Waker = Arc::new(Unpark(thread::current())).into());
    // A client can be dropped while the thread's variables are.
    let waker =
        WAKER.try_with(Waker::clone).unwrap_or_else(|_| Arc::new(Unpark(thread::current())).into());
    let (mut context, mut deadline) = (Context::from_waker(&waker), None);
    loop {
        // Out of its budget, the calling task would be woken only after this has returned.
        let attempt = pin!(coop::unconstrained(std::future::poll_fn(&mut poll))).poll(&mut context);
        if let Poll::Ready(output) = attempt {
            return Some(output);
        }
        match *deadline.get_or_insert_with(|| timeout.deadline()) {
            Some(deadline) => thread::park_timeout(
                deadline.checked_duration_since(Instant::now()).filter(|it| !it.is_zero())?,
            ),
            None => thread::park(),
        }
    }
}

/// For a future that is only a channel's end. klamm's own are spawned, since they need its runtime.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    wait_until(Timeout::Never, |context| future.as_mut().poll(context)).expect("it has no timeout")
}

/// Ticks after each `period`, and does not catch up.
pub(crate) fn every(period: Duration) -> Interval {
    let mut ticks = tokio::time::interval(period.max(Duration::from_millis(1)));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks.reset();
    ticks
}

/// A panic in a callback must not turn every later call into one.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) type Callback = Arc<dyn Fn() + Send + Sync>;

/// Tells those who poll a queue that it has something. Any number of threads and tasks can wait.
#[derive(Default)]
pub(crate) struct Signal {
    wakers: Mutex<Vec<Waker>>,
    swept_at: Mutex<Option<Instant>>,
    on_nonempty: Mutex<Option<Callback>>,
}

impl Signal {
    const CROWD: usize = 64;
    const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

    /// Returns whether `waker` was not waiting yet.
    pub(crate) fn register(&self, waker: &Waker) -> bool {
        let mut wakers = lock(&self.wakers);
        if wakers.iter().any(|it| it.will_wake(waker)) {
            return false;
        }
        // Those that have given up pile up on a quiet queue. The others come back when they are woken.
        if wakers.len() >= Self::CROWD {
            let mut swept_at = lock(&self.swept_at);
            if swept_at.is_none_or(|it| it.elapsed() > Self::SWEEP_INTERVAL) {
                *swept_at = Some(Instant::now());
                let all = std::mem::replace(&mut *wakers, vec![waker.clone()]);
                drop((wakers, swept_at));
                all.into_iter().for_each(Waker::wake);
                return true;
            }
        }
        wakers.push(waker.clone());
        true
    }

    pub(crate) fn wake_all(&self) {
        let wakers = std::mem::take(&mut *lock(&self.wakers));
        wakers.into_iter().for_each(Waker::wake);
    }

    /// For a queue that was empty.
    pub(crate) fn announce(&self) {
        self.wake_all();
        let callback = lock(&self.on_nonempty).clone();
        callback.inspect(|callback| callback());
    }

    pub(crate) fn set_callback(&self, callback: Callback) {
        *lock(&self.on_nonempty) = Some(callback);
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_all();
    }
}
