//! Running the user's destructors and callbacks at moments that we choose.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

/// How a driver lets one thread make calls, such as a free, that would otherwise invalidate another
/// thread's graph capture.
///
/// It is process-wide because a value need not belong to the back end of the fence that it waits for.
pub(crate) struct CaptureGuard {
    /// Makes this thread's calls harmless. Gives what `leave` needs, or `None` if nothing changed.
    pub(crate) enter: fn() -> Option<u32>,
    pub(crate) leave: fn(u32),
}

/// Null, or a `&'static CaptureGuard`.
static GUARD: AtomicPtr<CaptureGuard> = AtomicPtr::new(ptr::null_mut());

impl CaptureGuard {
    #[allow(dead_code, reason = "only back ends with graphs install a guard")]
    pub(crate) fn install(&'static self) {
        // Release, with the load in `sparing_captures`.
        GUARD.store(ptr::from_ref(self).cast_mut(), Release);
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
    // SAFETY: the pointer is null or static. Acquire, with the store in `install`.
    let guard = unsafe { GUARD.load(Acquire).as_ref() };
    let _entered = guard.and_then(|guard| Some(Entered(guard, (guard.enter)()?)));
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
