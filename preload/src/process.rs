//! Whether the library is at work.

use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};

/// The library only ever moves down this list.
#[derive(Clone, Copy)]
pub enum Phase {
    Recycling,
    /// Nothing more is recycled, but the books are still true.
    SteppingAside,
    /// The driver may have done things that we did not see.
    Aside,
    /// No hook runs, because our locks may be held by threads that will never release them.
    Off,
}

static PHASE: AtomicU8 = AtomicU8::new(Phase::Recycling as u8);
/// Relaxed: it is set while the child has one thread.
static IS_CHILD: AtomicBool = AtomicBool::new(false);
static REASON: OnceLock<String> = OnceLock::new();

#[inline(always)]
pub fn has_reached(phase: Phase) -> bool {
    // Acquire, with the release in `enter`, so that whoever sees `Aside` also sees the steps towards it.
    PHASE.load(Acquire) >= phase as u8
}

#[inline(always)]
pub fn is_recycling() -> bool {
    !has_reached(Phase::SteppingAside)
}

/// The report gives the first reason.
#[cold]
pub fn enter(phase: Phase, reason: impl FnOnce() -> String) {
    REASON.get_or_init(reason);
    // Release, with the load in `has_reached`.
    PHASE.fetch_max(phase as u8, Release);
}

pub fn reason_for_stepping_aside() -> Option<&'static str> {
    REASON.get().map(String::as_str)
}

/// A child cannot use its parent's driver once that has a context.
pub fn turn_off_in_children() {
    extern "C" fn turn_off() {
        IS_CHILD.store(true, Relaxed);
        PHASE.store(Phase::Off as u8, Release);
    }
    // SAFETY: `turn_off` is async-signal-safe.
    unsafe { libc::pthread_atfork(None, None, Some(turn_off)) };
}

pub fn is_child() -> bool {
    IS_CHILD.load(Relaxed)
}

/// Gives `None` after a panic, and turns the library off.
#[inline(always)]
pub fn contain_panic<R>(work: impl FnOnce() -> R) -> Option<R> {
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    outcome.map_err(|_| enter(Phase::Off, || "it has a bug".into())).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_contained_and_turns_the_library_off() {
        assert_eq!(contain_panic(|| 1), Some(1));
        assert!(is_recycling());
        assert_eq!(contain_panic(|| panic!("a bug")), None::<()>);
        assert!(has_reached(Phase::Off));
    }
}
