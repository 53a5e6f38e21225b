//! Keeping the crate's threads out of HIP while the process exits.
//!
//! HIP destroys itself in `exit`, and a call that overlaps that crashes. A program can join its own
//! threads first, but knows nothing of ours: merely returning from `main` may leave a drop with the
//! cleanup thread. So a handler that runs before HIP's lets their calls end, and stops them for good
//! at the next.

use std::cell::Cell;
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

/// Holds back HIP's teardown until `leave`. If it is too late for that, it never returns.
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

pub(super) fn leave() {
    if ThreadRole::is_service_thread() {
        OWN_ENTRIES.set(OWN_ENTRIES.get() - 1);
        ALL_ENTRIES.fetch_sub(1, SeqCst);
    }
}

/// Waits for the calls in progress. Windows needs none of this, as it ends other threads first.
#[cfg(unix)]
pub(super) fn shut_out_threads() {
    /// A user's destructor counts as a call and may never return, so the wait has a limit.
    const PATIENCE: std::time::Duration = std::time::Duration::from_secs(1);
    IS_EXITING.store(true, SeqCst);
    let mut pace = crate::sync::Pace::new();
    // A callback on one of our threads may be what called `exit`, so we do not wait for our own calls.
    while ALL_ENTRIES.load(SeqCst) > OWN_ENTRIES.get() && pace.pause_within(PATIENCE) {}
}
