//! An asymmetric fence: free on the common side, a system call on the rare one.

use std::sync::OnceLock;
use std::sync::atomic::{Ordering, compiler_fence, fence};

/// Set to `1` to use ordinary fences, as in a sandbox that forbids `membarrier`.
const PORTABLE_VARIABLE: &str = "GPU_EVENT_POOL_PORTABLE_FENCE";

/// A [`light`](Self::light) and a [`heavy`](Self::heavy) fence act on each other as two `SeqCst`
/// fences do. Two light ones promise nothing.
#[derive(Clone, Copy)]
pub(crate) struct AsymmetricBarrier {
    /// The same for every value in a process.
    asymmetric: bool,
}

impl AsymmetricBarrier {
    pub(crate) fn new() -> Self {
        static ASYMMETRIC: OnceLock<bool> = OnceLock::new();
        let asymmetric = *ASYMMETRIC.get_or_init(|| {
            std::env::var_os(PORTABLE_VARIABLE).is_none_or(|value| value != "1")
                && membarrier::register()
        });
        Self { asymmetric }
    }

    #[inline(always)]
    pub(crate) fn light(self) {
        if self.asymmetric {
            compiler_fence(Ordering::SeqCst);
        } else {
            fence(Ordering::SeqCst);
        }
    }

    pub(crate) fn heavy(self) {
        fence(Ordering::SeqCst);
        if self.asymmetric {
            if !membarrier::run() {
                // Other threads have already skipped their fences, so no way forward is sound.
                eprintln!(
                    "gpu-event-pool: membarrier was forbidden after start-up; set {PORTABLE_VARIABLE}=1"
                );
                std::process::abort();
            }
            fence(Ordering::SeqCst);
        }
    }
}

#[cfg(all(target_os = "linux", not(miri)))]
mod membarrier {
    const PRIVATE_EXPEDITED: libc::c_int = 1 << 3;
    const REGISTER_PRIVATE_EXPEDITED: libc::c_int = 1 << 4;

    pub(super) fn register() -> bool {
        call(REGISTER_PRIVATE_EXPEDITED) && run()
    }

    /// Makes every running thread of this process execute a full fence.
    pub(super) fn run() -> bool {
        call(PRIVATE_EXPEDITED)
    }

    fn call(command: libc::c_int) -> bool {
        // SAFETY: the call takes three integers and touches no memory of ours.
        unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
    }
}

#[cfg(not(all(target_os = "linux", not(miri))))]
mod membarrier {
    pub(super) fn register() -> bool {
        false
    }

    pub(super) fn run() -> bool {
        false
    }
}
