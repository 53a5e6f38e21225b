//! When the library starts and stops.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::settings::SETTINGS;
use crate::{driver, report};

/// Once set, every call goes straight to the driver. Relaxed, because it publishes nothing.
static IS_STOPPED: AtomicBool = AtomicBool::new(false);

/// Whether the library handles calls. The first CUDA call starts it.
#[inline]
pub fn is_running() -> bool {
    static STARTED: Once = Once::new();
    if IS_STOPPED.load(Relaxed) {
        return false;
    }
    if !STARTED.is_completed() {
        driver::bind();
        STARTED.call_once(start);
    }
    true
}

#[cold]
fn start() {
    extern "C" fn print_report() {
        if !IS_STOPPED.load(Relaxed) {
            contain_panic(report::print);
        }
    }
    // SAFETY: `stop` is async-signal-safe, and neither handler unwinds.
    unsafe {
        // A child cannot use its parent's driver, and may have inherited our locks locked.
        libc::pthread_atfork(None, None, Some(stop));
        if SETTINGS.reports {
            libc::atexit(print_report);
        }
    }
}

extern "C" fn stop() {
    IS_STOPPED.store(true, Relaxed);
}

/// Gives `None` after a panic, and stops the library, whose books can no longer be trusted.
#[inline]
pub fn contain_panic<R>(work: impl FnOnce() -> R) -> Option<R> {
    let result = panic::catch_unwind(AssertUnwindSafe(work)).ok();
    if result.is_none() {
        stop();
        report::say(format_args!("stopped by a bug; later calls go straight to the driver"));
    }
    result
}
