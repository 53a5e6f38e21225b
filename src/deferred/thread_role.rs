//! What a drop may do on the current thread.

use std::cell::Cell;

use crate::sync::thread_local;

/// Each role forbids all that the one before it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ThreadRole {
    /// The application's own thread, which may wait.
    Caller,
    /// The awaited work may need this thread, or the call has promised not to wait.
    NoWaiting,
    /// Futures wait for this thread, so even a teardown with nothing to wait for is too slow.
    NoTeardown,
    /// The driver has called us back.
    #[allow(dead_code, reason = "only some back ends are called back")]
    NoDriverCalls,
}

thread_local! {
    static CURRENT: Cell<ThreadRole> = const { Cell::new(ThreadRole::Caller) };
}

thread_local! {
    static IS_SERVICE_THREAD: Cell<bool> = const { Cell::new(false) };
}

impl ThreadRole {
    #[inline]
    pub(crate) fn current() -> Self {
        CURRENT.try_with(Cell::get).unwrap_or(Self::Caller)
    }

    /// Runs `code` in this role, or in the current one if that is stricter.
    #[inline]
    pub(crate) fn run<R>(self, code: impl FnOnce() -> R) -> R {
        struct Restore(ThreadRole);
        impl Drop for Restore {
            #[inline]
            fn drop(&mut self) {
                self.0.set();
            }
        }
        let before = Restore(Self::current());
        self.max(before.0).set();
        code()
    }

    /// Whether this thread is one of the crate's own, whatever its role is at the moment.
    #[inline]
    pub(crate) fn is_service_thread() -> bool {
        IS_SERVICE_THREAD.try_with(Cell::get).unwrap_or(false)
    }

    /// Whether a drop may record an event. On our own threads that could race with the start of a
    /// capture, at a moment that the user did not choose.
    #[inline]
    pub(crate) fn may_record() -> bool {
        Self::current() != Self::NoDriverCalls && !Self::is_service_thread()
    }

    /// Gives one of our threads this role for good, which includes its thread-locals' destructors.
    pub(super) fn assume(self) {
        let _ = IS_SERVICE_THREAD.try_with(|is_ours| is_ours.set(true));
        self.set();
    }

    #[inline]
    fn set(self) {
        let _ = CURRENT.try_with(|role| role.set(self));
    }
}
