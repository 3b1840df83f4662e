//! What must not happen under an engine's lock. A log subscriber may block, or send its line through
//! this very client, and a task that is woken would only run into the lock.
//!
//! The list belongs to the thread, so that the smallest part of a machine can log without every
//! method on the way to it passing a list along.

use std::cell::{Cell, RefCell};
use std::task::Waker;

use crate::util::LogScope;

enum Effect {
    Wake(Waker),
    Run(Box<dyn FnOnce()>),
}

thread_local! {
    static LOCKS_HELD: Cell<usize> = const { Cell::new(0) };
    /// Quicker to ask than the list, which has a destructor.
    static HAS_EFFECTS: Cell<bool> = const { Cell::new(false) };
    static EFFECTS: RefCell<Vec<Effect>> = const { RefCell::new(Vec::new()) };
}

/// Logs as `util::emit!` does, but not before the thread has let go of its engine's lock.
/// The values that the line names are moved.
macro_rules! log {
    ($level:ident, $($line:tt)*) => {
        $crate::engine::after_unlock(move || $crate::util::emit!($level, $($line)*))
    };
}
pub(crate) use log;

/// Runs `effect` at once if this thread holds no engine's lock.
pub(crate) fn after_unlock(effect: impl FnOnce() + 'static) {
    defer(Effect::Run(Box::new(effect)));
}

pub(crate) fn wake_after_unlock(waker: Waker) {
    defer(Effect::Wake(waker));
}

fn defer(effect: Effect) {
    // A handle in a thread-local can be dropped after the list has been.
    if LOCKS_HELD.get() == 0 || EFFECTS.try_with(|_| ()).is_err() {
        effect.perform(None);
    } else {
        EFFECTS.with_borrow_mut(|effects| effects.push(effect));
        HAS_EFFECTS.set(true);
    }
}

impl Effect {
    fn perform(self, scope: Option<&LogScope>) {
        match (self, scope) {
            (Self::Wake(waker), _) => waker.wake(),
            (Self::Run(effect), Some(scope)) => scope.run(effect),
            (Self::Run(effect), None) => effect(),
        }
    }
}

/// Holds this thread's effects back until it is dropped. They then log in the scope of its engine.
pub(super) struct Deferral<'a>(&'a LogScope);

impl<'a> Deferral<'a> {
    #[inline]
    pub(super) fn begin(scope: &'a LogScope) -> Self {
        LOCKS_HELD.set(LOCKS_HELD.get() + 1);
        Self(scope)
    }
}

impl Drop for Deferral<'_> {
    #[inline]
    fn drop(&mut self) {
        LOCKS_HELD.set(LOCKS_HELD.get() - 1);
        if HAS_EFFECTS.get() && LOCKS_HELD.get() == 0 {
            perform_effects(self.0);
        }
    }
}

fn perform_effects(scope: &LogScope) {
    HAS_EFFECTS.set(false);
    _ = EFFECTS.try_with(|effects| {
        // Taken out, since an effect can lock an engine. It goes back for its capacity.
        let mut taken = effects.take();
        taken.drain(..).for_each(|effect| effect.perform(Some(scope)));
        effects.replace(taken);
    });
}
