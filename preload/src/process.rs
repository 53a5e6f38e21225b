//! When the library starts and stops.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::{driver, report, settings};

const NEW: u8 = 0;
const RUNNING: u8 = 1;
/// Every call goes straight to the driver.
const STOPPED: u8 = 2;

static STATE: AtomicU8 = AtomicU8::new(NEW);

/// Whether the library handles calls. The first CUDA call starts it.
#[inline(always)]
pub fn is_running() -> bool {
    // Acquire, with the release in `start`, which publishes the settings and the driver's functions.
    STATE.load(Acquire) == RUNNING || start()
}

#[cold]
#[inline(never)]
fn start() -> bool {
    static STARTED: Once = Once::new();
    if STATE.load(Relaxed) == STOPPED {
        return false;
    }
    driver::bind();
    STARTED.call_once(|| {
        // A child cannot use its parent's driver, and may have inherited our locks locked.
        // SAFETY: `stop` is async-signal-safe.
        unsafe { libc::pthread_atfork(None, None, Some(stop)) };
        settings::read();
        if settings::REPORT.is_on() {
            // SAFETY: the handler does not unwind.
            unsafe { libc::atexit(print_report) };
        }
        // Release, with the load in `is_running`.
        STATE.store(RUNNING, Release);
    });
    true
}

extern "C" fn print_report() {
    if is_running() {
        contain_panic(report::print);
    }
}

extern "C" fn stop() {
    STATE.store(STOPPED, Relaxed);
}

/// Gives `None` after a panic, and stops the library, whose books can no longer be trusted.
#[inline(always)]
pub fn contain_panic<R>(work: impl FnOnce() -> R) -> Option<R> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|_| stop_after_panic()).ok()
}

#[cold]
#[inline(never)]
fn stop_after_panic() {
    stop();
    report::say(format_args!("stopped by a bug; later calls go straight to the driver"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_contained_and_stops_the_library() {
        assert!(is_running());
        assert_eq!(contain_panic(|| 1), Some(1));
        assert_eq!(contain_panic(|| panic!("a bug")), None::<()>);
        assert!(!is_running());
    }
}
