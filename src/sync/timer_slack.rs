//! Sleeps that end on time. Linux lets one run 50 µs over by default, which is half of a short nap.
//!
//! That allowance, the timer slack, is lowered only for the sleep itself. A new thread inherits it,
//! and between two naps we run callbacks, factories and destructors, any of which may start one.

use std::time::Duration;

use super::{Condvar, MutexGuard, locks};

pub(super) fn sleep(time: Duration) {
    without_slack(|| std::thread::sleep(time));
}

/// Unlocks, sleeps until notified or for at most `limit`, and locks again. It may wake early.
pub(crate) fn sleep_on<'a, T>(
    condition: &Condvar,
    guard: MutexGuard<'a, T>,
    limit: Option<Duration>,
) -> MutexGuard<'a, T> {
    let sleep = || locks::sleep_on(condition, guard, limit);
    if limit.is_some() { without_slack(sleep) } else { sleep() }
}

fn without_slack<R>(sleep: impl FnOnce() -> R) -> R {
    let Some(usual) = slack::get().filter(|&slack| slack > 1) else { return sleep() };
    slack::set(1);
    let result = sleep();
    slack::set(usual);
    result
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

#[cfg(all(test, target_os = "linux", not(miri)))]
mod tests {
    use super::*;

    #[test]
    fn the_slack_is_low_during_a_sleep_and_restored_after_it() {
        slack::set(77_000);
        assert_eq!((without_slack(slack::get), slack::get()), (Some(1), Some(77_000)));
    }
}
