//! Linux lets a sleep run 50 µs over by default, which is half of a short nap.

use std::marker::PhantomData;

/// While this lives, the thread's sleeps end on time.
pub(super) struct PreciseTimers {
    /// The thread's own setting in nanoseconds, if we changed it.
    original: Option<usize>,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl PreciseTimers {
    pub(super) fn begin() -> Self {
        let original = slack::get().filter(|&slack| slack > 1).inspect(|_| slack::set(1));
        Self { original, _stays_on_its_thread: PhantomData }
    }
}

impl Drop for PreciseTimers {
    fn drop(&mut self) {
        if let Some(original) = self.original {
            slack::set(original);
        }
    }
}

#[cfg(all(target_os = "linux", not(miri)))]
mod slack {
    pub(super) fn get() -> Option<usize> {
        prctl(libc::PR_GET_TIMERSLACK, 0).try_into().ok()
    }

    pub(super) fn set(nanoseconds: usize) {
        prctl(libc::PR_SET_TIMERSLACK, nanoseconds);
    }

    /// The C library's wrapper would cut the result to 32 bits.
    fn prctl(option: libc::c_int, value: usize) -> libc::c_long {
        // SAFETY: both options take integers only, and touch no memory of ours.
        unsafe { libc::syscall(libc::SYS_prctl, option, value, 0usize, 0usize, 0usize) }
    }
}

#[cfg(not(all(target_os = "linux", not(miri))))]
mod slack {
    pub(super) fn get() -> Option<usize> {
        None
    }

    pub(super) fn set(_: usize) {}
}
