//! The lock around a machine, and waiting for a condition on it.

use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker, ready};

use tokio::task::coop;
use tokio::time::{Instant, Sleep};

use super::deferred::{Deferral, wake_after_unlock};
use super::due::Due;
use super::machine::Machine;
use super::watchdog::ProgressWatchdog;
use crate::health::{Checkup, Health};
use crate::util::{LogScope, lock};

/// A machine, and all who wait for it. It dereferences to the machine's context.
pub(crate) struct Engine<M: Machine> {
    inner: Mutex<Inner<M>>,
    context: M::Context,
    scope: LogScope,
}

struct Inner<M> {
    machine: M,
    watchdog: ProgressWatchdog,
    /// A waiter keeps its index for as long as it lives.
    waiters: Vec<Option<Registration<M>>>,
}

struct Registration<M> {
    condition: Box<dyn Fn(&M) -> Due + Send>,
    /// While it sleeps: until when.
    asleep: Option<(Due, Waker)>,
}

impl<M> Registration<M> {
    fn would_oversleep(&self, machine: &M) -> bool {
        self.asleep.as_ref().is_some_and(|(until, _)| (self.condition)(machine) < *until)
    }
}

impl<M: Machine> Engine<M> {
    pub(crate) fn new(mut machine: M, context: M::Context) -> Arc<Self> {
        machine.derive();
        let scope = machine.lifecycle().scope().clone();
        let watchdog = ProgressWatchdog::new(machine.lifecycle(), Instant::now());
        let inner = Mutex::new(Inner { machine, watchdog, waiters: Vec::new() });
        Arc::new(Self { inner, context, scope })
    }

    pub(crate) fn scope(&self) -> &LogScope {
        &self.scope
    }

    /// Shows the watchdog the machine's work, and returns when to do so again.
    pub(super) fn survey(&self) -> Instant {
        let mut locked = self.lock();
        let Inner { machine, watchdog, .. } = &mut *locked.0.guard;
        watchdog.survey(|survey| machine.survey(survey), Instant::now());
        watchdog.next_survey()
    }

    /// For a change. Dropping the guard wakes each waiter whose condition has come nearer.
    pub(crate) fn lock(&self) -> Locked<'_, M> {
        self.peek().upgrade()
    }

    /// For a look, or for a change on a record's path that cannot bring any condition nearer.
    #[inline]
    pub(crate) fn peek(&self) -> Peeked<'_, M> {
        let mut peeked = Peeked {
            guard: lock(&self.inner),
            #[cfg(feature = "_bench")]
            _timing: crate::util::tally::LOCKED.time(),
            _deferral: Deferral::begin(&self.scope),
        };
        peeked.catch_up();
        peeked
    }

    /// `condition` is looked at after every change while the waiter sleeps, so it must be cheap.
    pub(crate) fn waiter(&self, condition: impl Fn(&M) -> Due + Send + 'static) -> Waiter<'_, M> {
        let registration = Some(Registration { condition: Box::new(condition), asleep: None });
        let waiters = &mut lock(&self.inner).waiters;
        let index = waiters.iter().position(Option::is_none).unwrap_or(waiters.len());
        match waiters.get_mut(index) {
            Some(vacant) => *vacant = registration,
            None => waiters.push(registration),
        }
        Waiter { engine: self, index, timer: None }
    }

    /// Waits until `check` finds something.
    pub(crate) async fn wait_for<T>(
        &self,
        check: impl Fn(&M) -> Option<T> + Clone + Send + 'static,
    ) -> T {
        let is_found = check.clone();
        let mut waiter = self.waiter(move |machine| Due::now_if(is_found(machine).is_some()));
        waiter.next(move |machine, _| check(machine)).await
    }
}

impl<M: Machine> Checkup for Engine<M> {
    fn health(&self) -> Health {
        self.peek().health()
    }
}

impl<M: Machine> Deref for Engine<M> {
    type Target = M::Context;

    fn deref(&self) -> &M::Context {
        &self.context
    }
}

pub(crate) struct Peeked<'a, M> {
    /// First, so that the lock is released before the effects run.
    guard: MutexGuard<'a, Inner<M>>,
    #[cfg(feature = "_bench")]
    _timing: crate::util::tally::Timing,
    _deferral: Deferral<'a>,
}

impl<'a, M: Machine> Peeked<'a, M> {
    /// For a change that turns out to be needed, with the lock still held.
    pub(crate) fn upgrade(self) -> Locked<'a, M> {
        Locked(self)
    }

    pub(crate) fn health(&self) -> Health {
        self.guard.watchdog.health(self.lifecycle(), Instant::now())
    }
}

impl<M> Deref for Peeked<'_, M> {
    type Target = M;

    #[inline]
    fn deref(&self) -> &M {
        &self.guard.machine
    }
}

impl<M> DerefMut for Peeked<'_, M> {
    #[inline]
    fn deref_mut(&mut self) -> &mut M {
        &mut self.guard.machine
    }
}

/// Every test checks the promise that a peek makes.
#[cfg(all(debug_assertions, feature = "testing"))]
impl<M> Drop for Peeked<'_, M> {
    fn drop(&mut self) {
        let Inner { machine, waiters, .. } = &*self.guard;
        let is_missed = waiters.iter().flatten().any(|waiter| waiter.would_oversleep(machine));
        assert!(!is_missed || std::thread::panicking(), "a change under a peek concerns a waiter");
    }
}

pub(crate) struct Locked<'a, M: Machine>(Peeked<'a, M>);

impl<M: Machine> Deref for Locked<'_, M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.0
    }
}

impl<M: Machine> DerefMut for Locked<'_, M> {
    fn deref_mut(&mut self) -> &mut M {
        &mut self.0
    }
}

impl<M: Machine> Drop for Locked<'_, M> {
    fn drop(&mut self) {
        let Inner { machine, waiters, .. } = &mut *self.0.guard;
        machine.derive();
        for waiter in waiters.iter_mut().flatten() {
            if waiter.would_oversleep(machine)
                && let Some((_, waker)) = waiter.asleep.take()
            {
                wake_after_unlock(waker);
            }
        }
    }
}

/// One task's wait for one condition, which it can repeat.
pub(crate) struct Waiter<'a, M: Machine> {
    engine: &'a Engine<M>,
    index: usize,
    timer: Option<Pin<Box<Sleep>>>,
}

impl<M: Machine> Waiter<'_, M> {
    /// Waits for the condition, and calls `act` under the same lock that found it. If the future is
    /// dropped, `act` has not been called.
    pub(crate) async fn when_due<T>(&mut self, mut act: impl FnMut(&mut M, Instant) -> T) -> T {
        self.next(move |machine, now| Some(act(machine, now))).await
    }

    /// Repeats [`when_due`](Self::when_due) until `poll` returns something. If it does not, it must
    /// have put the condition off.
    pub(crate) async fn next<T>(
        &mut self,
        mut poll: impl FnMut(&mut M, Instant) -> Option<T>,
    ) -> T {
        let mut wait = Wait { waiter: self, is_asleep: false };
        loop {
            if let Some(found) = poll_fn(|cx| wait.poll(cx, &mut poll)).await {
                return found;
            }
        }
    }

    pub(crate) async fn until_due(&mut self) {
        self.when_due(|_, _| ()).await;
    }
}

impl<M: Machine> Drop for Waiter<'_, M> {
    fn drop(&mut self) {
        let waiters = &mut lock(&self.engine.inner).waiters;
        waiters[self.index] = None;
        while waiters.pop_if(|last| last.is_none()).is_some() {}
    }
}

struct Wait<'a, 'b, M: Machine> {
    waiter: &'a mut Waiter<'b, M>,
    is_asleep: bool,
}

impl<M: Machine> Wait<'_, '_, M> {
    fn poll<T>(&mut self, cx: &mut Context<'_>, act: impl FnOnce(&mut M, Instant) -> T) -> Poll<T> {
        let budget = ready!(coop::poll_proceed(cx));
        let Waiter { engine, index, timer } = &mut *self.waiter;
        loop {
            let mut peeked = engine.peek();
            let Inner { machine, waiters, .. } = &mut *peeked.guard;
            let own = waiters[*index].as_mut().expect("a waiter keeps its registration");
            let due = (own.condition)(machine);
            // Read under the lock, so that nothing in the machine is younger and waits for a timer.
            let now = (due != Due::Never).then(Instant::now);
            if let Some(now) = now.filter(|now| due.has_come(*now)) {
                (own.asleep, self.is_asleep) = (None, false);
                budget.made_progress();
                return Poll::Ready(act(&mut peeked.upgrade(), now));
            }
            (own.asleep, self.is_asleep) = (Some((due, cx.waker().clone())), true);
            drop(peeked);
            let Due::At(time) = due else { return Poll::Pending };
            let timer = timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(time)));
            // A timer that fires early costs one more look, which is cheaper than moving it often.
            if time < timer.deadline() || timer.is_elapsed() {
                timer.as_mut().reset(time);
            }
            ready!(timer.as_mut().poll(cx));
        }
    }
}

/// A task that has turned to something else must not be woken by its own changes.
impl<M: Machine> Drop for Wait<'_, '_, M> {
    fn drop(&mut self) {
        if self.is_asleep
            && let Some(own) = &mut lock(&self.waiter.engine.inner).waiters[self.waiter.index]
        {
            own.asleep = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::task::Wake;
    use std::time::Duration;

    use super::*;
    use crate::engine::{Lifecycle, Survey, after_unlock};
    use crate::error::Error;

    struct Alarm {
        due: Due,
        lifecycle: Lifecycle,
    }

    impl Machine for Alarm {
        type Context = ();
        type Metadata = ();
        type Task = ();

        fn lifecycle(&self) -> &Lifecycle {
            &self.lifecycle
        }
        fn handle_metadata(&mut self, (): (), _: Instant) {}
        fn poll_timeout(&self) -> Due {
            self.due
        }
        fn handle_timeout(&mut self, _: Instant) {}
        fn poll_task(&mut self) -> Option<()> {
            None
        }
        fn survey(&mut self, _: &mut Survey<'_>) {}
        fn derive(&mut self) {}
        fn end(&mut self, _: Error) {}
    }

    fn alarm(due: Due) -> Arc<Engine<Alarm>> {
        Engine::new(
            Alarm { due, lifecycle: Lifecycle::new("the alarm", &Default::default(), None) },
            (),
        )
    }

    #[derive(Default)]
    struct Wakes(AtomicUsize);

    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_condition_that_comes_nearer_wakes_its_waiter() {
        let (start, wakes) = (Instant::now(), Arc::new(Wakes::default()));
        let after = |seconds| Due::At(start + Duration::from_secs(seconds));
        let engine = alarm(after(5));
        let mut waiter = engine.waiter(Alarm::poll_timeout);
        let mut wait = pin!(waiter.until_due());
        assert!(wait.as_mut().poll(&mut Context::from_waker(&wakes.clone().into())).is_pending());

        engine.lock().due = after(9);
        assert_eq!(wakes.0.load(Relaxed), 0);
        engine.lock().due = after(2);
        assert_eq!(wakes.0.load(Relaxed), 1);
        wait.await;
        assert_eq!(start.elapsed().as_secs(), 2);
    }

    #[tokio::test]
    async fn an_effect_runs_after_the_unlock_and_may_lock_again() {
        let engine = alarm(Due::Never);
        let (locked, again) = (engine.lock(), engine.clone());
        after_unlock(move || again.lock().due = Due::Now);
        assert_eq!(locked.due, Due::Never);
        drop(locked);
        assert_eq!(engine.peek().poll_timeout(), Due::Now);
    }

    #[test]
    fn what_is_logged_under_a_peek_may_use_the_engine() {
        let (engine, runs) = (alarm(Due::Never), Arc::new(AtomicUsize::new(0)));
        let peeked = engine.peek();
        let (same, counted) = (engine.clone(), runs.clone());
        after_unlock(move || _ = counted.fetch_add(same.inner.try_lock().is_ok().into(), Relaxed));
        drop(peeked);
        assert_eq!(runs.load(Relaxed), 1);
    }
}
