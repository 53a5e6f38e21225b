//! Limits on drops that wait, and on the threads that serve others, which must neither wait nor die.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Failed queries or waits after which a drop gives up, and leaks what the device may be using.
pub(crate) const FAILURES_BEFORE_LEAKING: u32 = 3;

/// What the current thread must not do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Restraint {
    None,
    /// Others wait for this thread: it runs a host stream or the reactor.
    NoWaiting,
    /// The driver has called us back.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    NoDriverCalls,
}

thread_local! {
    static CURRENT: Cell<Restraint> = const { Cell::new(Restraint::None) };
}

impl Restraint {
    pub(crate) fn current() -> Self {
        CURRENT.get()
    }

    /// Applies this to the current thread, and returns what applied before.
    pub(crate) fn impose(self) -> Self {
        CURRENT.replace(self)
    }
}

/// Runs `finish`, which may wait, on `state`. It runs here if that cannot deadlock, which includes
/// when `is_ready` says that there is nothing to wait for. Otherwise it is handed on.
pub(crate) fn finish_or_hand_on<T: Send + 'static, R: 'static>(
    mut state: T,
    is_ready: impl FnOnce(&mut T) -> bool,
    finish: fn(T) -> R,
) -> Option<R> {
    let here = match Restraint::current() {
        Restraint::None => true,
        Restraint::NoWaiting => is_ready(&mut state),
        Restraint::NoDriverCalls => false,
    };
    if here {
        return Some(finish(state));
    }
    hand_on(move || drop(finish(state)));
    None
}

/// Drops `value` in a call that promises not to wait. If that ends a pool, the wait is handed on.
pub(crate) fn drop_without_waiting<T>(value: T) {
    struct Restore(Restraint);
    impl Drop for Restore {
        fn drop(&mut self) {
            self.0.impose();
        }
    }
    let _restore =
        (Restraint::current() == Restraint::None).then(|| Restore(Restraint::NoWaiting.impose()));
    drop(value);
}

/// Runs `job` on a short-lived thread. If there is none to be had, `job` is leaked, not dropped.
pub(crate) fn hand_on(job: impl FnOnce() + Send + 'static) {
    let job = ManuallyDrop::new(job);
    let thread = std::thread::Builder::new().name("gpu-event-cleanup".into());
    let _ = thread.spawn(move || ManuallyDrop::into_inner(job)());
}

/// Runs a user's code on one of our threads. Gives `None` if it panics.
pub(crate) fn survive<R>(code: impl FnOnce() -> R) -> Option<R> {
    let discard = |payload| {
        // Even a panic's payload can panic when dropped.
        if let Err(second) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
            std::mem::forget(second);
        }
    };
    catch_unwind(AssertUnwindSafe(code)).map_err(discard).ok()
}
