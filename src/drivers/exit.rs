//! Keeping the crate's threads out of a driver while the process exits.
//!
//! HIP and Intel's driver destroy themselves in `exit`, and a call that overlaps that crashes. A program
//! can join its own threads first, but knows nothing of ours: merely returning from `main` may leave a drop
//! with the cleanup thread. So a handler that runs before the driver's lets their calls end, and stops them
//! for good at the next.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use crate::deferred::ThreadRole;

/// Whether the process is exiting, and how many calls our threads have in progress.
///
/// `enter` and `shut_out_threads` each write one of these and then read the other. With `SeqCst`, at
/// least one of them sees the other's write.
static IS_EXITING: AtomicBool = AtomicBool::new(false);
static ALL_ENTRIES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// How many of the calls in `ALL_ENTRIES` are this thread's.
    static OWN_ENTRIES: Cell<usize> = const { Cell::new(0) };
}

/// Access to a driver's functions. While one of our threads holds this, the process's exit waits.
pub(super) struct Entered<T: 'static>(&'static T);

impl<T> Entered<T> {
    #[inline]
    pub(super) fn new(functions: &'static T) -> Self {
        enter();
        Self(functions)
    }
}

impl<T> Deref for Entered<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0
    }
}

impl<T> Drop for Entered<T> {
    #[inline]
    fn drop(&mut self) {
        leave();
    }
}

/// Holds back the driver's teardown until `leave`. If it is too late for that, it never returns.
#[inline]
pub(super) fn enter() {
    if !ThreadRole::is_service_thread() {
        return;
    }
    OWN_ENTRIES.set(OWN_ENTRIES.get() + 1);
    ALL_ENTRIES.fetch_add(1, SeqCst);
    if IS_EXITING.load(SeqCst) {
        ALL_ENTRIES.fetch_sub(OWN_ENTRIES.get(), SeqCst);
        loop {
            thread::park();
        }
    }
}

#[inline]
pub(super) fn leave() {
    if ThreadRole::is_service_thread() {
        OWN_ENTRIES.set(OWN_ENTRIES.get() - 1);
        ALL_ENTRIES.fetch_sub(1, SeqCst);
    }
}

/// Call it once for each driver, after that has started, so that its exit handlers run after ours.
#[cfg(unix)]
pub(super) fn watch_for_exit() {
    use crate::sync::{Origin, Pace};

    /// A user's destructor can count as a call and may never return, so the wait has a limit.
    const PATIENCE: std::time::Duration = std::time::Duration::from_secs(1);
    static WATCHING_IN: std::sync::OnceLock<Origin> = std::sync::OnceLock::new();

    extern "C" fn shut_out_threads() {
        // A forked child has none of its parent's threads.
        if WATCHING_IN.get().is_some_and(|origin| !origin.is_inherited()) {
            IS_EXITING.store(true, SeqCst);
            let mut pace = Pace::new();
            // A callback on one of our threads may be what called `exit`, so we do not wait for our own calls.
            while ALL_ENTRIES.load(SeqCst) > OWN_ENTRIES.get() && pace.pause_within(PATIENCE) {}
        }
    }
    WATCHING_IN.get_or_init(Origin::here);
    // SAFETY: the function is static, and does not unwind.
    unsafe { libc::atexit(shut_out_threads) };
}

/// Windows ends the other threads first.
#[cfg(not(unix))]
pub(super) fn watch_for_exit() {}
