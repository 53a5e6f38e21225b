//! Limits on drops that wait, and on the threads that serve others, which must neither wait nor die.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Failed queries or waits after which a drop gives up, and leaks what the device may be using.
pub(crate) const FAILURES_BEFORE_LEAKING: u32 = 3;

/// What the current thread must not do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ThreadRole {
    /// It belongs to the application, and may wait.
    Caller,
    /// Others wait for this thread: it runs a host stream or the reactor.
    NoWaiting,
    /// The driver has called us back.
    #[allow(dead_code, reason = "only some back ends are called back")]
    NoDriverCalls,
}

thread_local! {
    static CURRENT: Cell<ThreadRole> = const { Cell::new(ThreadRole::Caller) };
}

impl ThreadRole {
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
pub(crate) fn finish_or_defer<T: Send + 'static, R: 'static>(
    mut state: T,
    is_ready: impl FnOnce(&mut T) -> bool,
    finish: fn(T) -> R,
) -> Option<R> {
    let here = match ThreadRole::current() {
        ThreadRole::Caller => true,
        ThreadRole::NoWaiting => is_ready(&mut state),
        ThreadRole::NoDriverCalls => false,
    };
    if here {
        return Some(finish(state));
    }
    defer_cleanup(move || drop(finish(state)));
    None
}

/// Drops `value` in a call that promises not to wait. If that ends a pool, the wait is handed on.
pub(crate) fn drop_without_waiting<T>(value: T) {
    struct Restore(ThreadRole);
    impl Drop for Restore {
        fn drop(&mut self) {
            self.0.impose();
        }
    }
    let _restore = (ThreadRole::current() == ThreadRole::Caller)
        .then(|| Restore(ThreadRole::NoWaiting.impose()));
    drop(value);
}

/// Runs `job` on a short-lived thread. If there is none to be had, `job` is leaked, not dropped.
pub(crate) fn defer_cleanup(job: impl FnOnce() + Send + 'static) {
    let job = ManuallyDrop::new(job);
    let thread = std::thread::Builder::new().name("gpu-event-cleanup".into());
    let _ = thread.spawn(move || ManuallyDrop::into_inner(job)());
}

/// Runs a user's code on one of our threads. Gives `None` if it panics.
pub(crate) fn catch_panic<R>(code: impl FnOnce() -> R) -> Option<R> {
    let discard = |payload| {
        // Even a panic's payload can panic when dropped.
        if let Err(second) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
            std::mem::forget(second);
        }
    };
    catch_unwind(AssertUnwindSafe(code)).map_err(discard).ok()
}
