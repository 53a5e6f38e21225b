//! Running the user's destructors and callbacks at moments that we choose.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::OnceLock;

/// How a driver lets one thread make calls, such as a free, that would otherwise invalidate another
/// thread's graph capture.
///
/// It is process-wide because a value need not belong to the back end of the fence that it waits for.
pub(crate) struct CaptureGuard {
    /// Makes this thread's calls harmless. Gives what `leave` needs, or `None` if nothing changed.
    pub(crate) enter: fn() -> Option<u32>,
    pub(crate) leave: fn(u32),
}

/// One for CUDA and one for HIP, in the order in which they were loaded.
static GUARDS: [OnceLock<&CaptureGuard>; 2] = [const { OnceLock::new() }; 2];

impl CaptureGuard {
    #[allow(dead_code, reason = "only back ends with graphs install a guard")]
    pub(crate) fn install(&'static self) {
        let is_installed = GUARDS.iter().any(|slot| ptr::eq(*slot.get_or_init(|| self), self));
        assert!(is_installed, "each driver needs a slot");
    }
}

/// Runs `code` so that its driver calls cannot invalidate a capture on another stream.
pub(crate) fn sparing_captures<R>(code: impl FnOnce() -> R) -> R {
    struct Entered(&'static CaptureGuard, u32);
    impl Drop for Entered {
        fn drop(&mut self) {
            (self.0.leave)(self.1);
        }
    }
    let enter = |guard: &'static CaptureGuard| Some(Entered(guard, (guard.enter)()?));
    let _entered = GUARDS.each_ref().map(|slot| enter(slot.get()?));
    code()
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

/// Runs `action` on every item, as a `Vec` runs destructors: one that panics spares the others.
pub(crate) fn for_each_despite_panics<T>(items: Vec<T>, mut action: impl FnMut(T)) {
    let mut first_panic = None;
    for item in items {
        let panic = catch_unwind(AssertUnwindSafe(|| action(item))).err();
        first_panic = first_panic.or(panic);
    }
    if let Some(panic) = first_panic {
        std::panic::resume_unwind(panic);
    }
}
