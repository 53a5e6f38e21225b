//! An asymmetric fence: free on the common side, a system call on the rare one.
//!
//! Two threads that each store a value and then load the other's need a fence on both sides, or both
//! can miss the other's store. A fence costs several times as much as the rest of an acquire. Linux's
//! `membarrier` lets the rare side pay for both: it interrupts every running thread of the process and
//! runs a fence there. The common side then only has to stop the compiler from swapping its two steps.

use std::sync::atomic::{Ordering, compiler_fence, fence};

/// Asks for ordinary fences. A sandbox that kills the process for calling `membarrier` needs this.
const PORTABLE_VARIABLE: &str = "GPU_EVENT_POOL_PORTABLE_FENCE";

/// A [`light`](Self::light) fence and a [`heavy`](Self::heavy) one that succeeds act on each other
/// as two `SeqCst` fences do. Two light ones promise nothing. Both sides must use copies of one value.
#[derive(Clone, Copy)]
pub(crate) struct AsymmetricBarrier {
    asymmetric: bool,
}

impl AsymmetricBarrier {
    /// Asks the kernel each time, because a sandbox may have been set up since the last.
    pub(crate) fn new() -> Self {
        let setting = std::env::var_os(PORTABLE_VARIABLE);
        let wants_portable = setting.is_some_and(|value| is_on(&value.to_string_lossy()));
        let works = || membarrier(Command::Register) && membarrier(Command::Fence);
        Self { asymmetric: !wants_portable && works() }
    }

    /// Whether a light fence costs no instruction.
    #[inline(always)]
    pub(crate) fn is_asymmetric(self) -> bool {
        self.asymmetric
    }

    /// Lets the compiler drop the test in `light`.
    ///
    /// # Safety
    /// The result stands in for a barrier whose `is_asymmetric` is true.
    #[inline(always)]
    pub(crate) unsafe fn assume_asymmetric() -> Self {
        Self { asymmetric: true }
    }

    #[inline(always)]
    pub(crate) fn light(self) {
        if self.asymmetric && !cfg!(miri) {
            compiler_fence(Ordering::SeqCst);
        } else {
            self.full();
        }
    }

    /// An ordinary fence. It pairs with a heavy one even if that fails.
    #[inline(always)]
    pub(crate) fn full(self) {
        fence(Ordering::SeqCst);
    }

    /// Gives `false` if the kernel refuses, in which case light fences have ordered nothing.
    #[must_use]
    pub(crate) fn heavy(self) -> bool {
        self.full();
        if !self.asymmetric {
            return true;
        }
        let has_fenced = fence_all_threads(membarrier);
        self.full();
        has_fenced
    }

    /// Whether a heavy fence would be refused on this thread. Asking interrupts no other thread.
    pub(crate) fn is_forbidden(self) -> bool {
        self.asymmetric && !membarrier(Command::Register)
    }
}

/// Ordinary fences are always safe, so any value that does not clearly say no is a yes.
fn is_on(setting: &str) -> bool {
    !["", "0", "false", "no", "n", "off"].iter().any(|no| setting.trim().eq_ignore_ascii_case(no))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Command {
    /// `MEMBARRIER_CMD_GLOBAL`: needs no registration and no memory, but takes milliseconds.
    SlowFence = 1 << 0,
    /// `MEMBARRIER_CMD_PRIVATE_EXPEDITED`: every running thread of this process executes a fence.
    Fence = 1 << 3,
    /// `MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED`: returns at once if it has been done before.
    Register = 1 << 4,
}

fn fence_all_threads(mut succeeds: impl FnMut(Command) -> bool) -> bool {
    // Some kernels, such as gVisor's, forget the registration in a forked child.
    succeeds(Command::Fence)
        || succeeds(Command::Register) && succeeds(Command::Fence)
        || succeeds(Command::SlowFence)
}

#[cfg(all(target_os = "linux", not(miri)))]
fn membarrier(command: Command) -> bool {
    // SAFETY: the call takes three integers and touches no memory of ours.
    unsafe { libc::syscall(libc::SYS_membarrier, command as libc::c_int, 0, 0) == 0 }
}

/// Under Miri this pretends to work, so that Miri checks the warm path. `light` makes up for it.
#[cfg(not(all(target_os = "linux", not(miri))))]
fn membarrier(_: Command) -> bool {
    cfg!(miri)
}

#[cfg(test)]
mod tests {
    use super::Command::{Fence, Register, SlowFence};
    use super::*;

    /// Runs a heavy fence against a kernel that answers as `allows` says, given the calls before.
    fn calls_made(allows: impl Fn(Command, &[Command]) -> bool) -> (bool, Vec<Command>) {
        let mut calls = Vec::new();
        let has_fenced = fence_all_threads(|command| {
            let is_allowed = allows(command, &calls);
            calls.push(command);
            is_allowed
        });
        (has_fenced, calls)
    }

    #[test]
    fn a_lost_registration_is_renewed() {
        let outcome = calls_made(|command, before| command != Fence || before.contains(&Register));
        assert_eq!(outcome, (true, vec![Fence, Register, Fence]));
    }

    #[test]
    fn the_slow_fence_is_the_last_resort() {
        let outcome = calls_made(|command, _| command == SlowFence);
        assert_eq!(outcome, (true, vec![Fence, Register, SlowFence]));
        assert!(!calls_made(|_, _| false).0);
    }

    #[test]
    fn the_setting_is_read_as_people_type_it() {
        assert_eq!(["1", " 1 ", "true", "TRUE", "Yes", "on"].map(is_on), [true; 6]);
        assert_eq!(["", " ", "0", "False", "no\n", "OFF"].map(is_on), [false; 6]);
    }
}
