//! An asymmetric fence: free on the common side, a system call on the rare one.

use std::sync::atomic::{AtomicU8, Ordering, compiler_fence, fence};
use std::time::Duration;

/// Set to `1` to use ordinary fences, as in a sandbox that forbids `membarrier`.
const PORTABLE_VARIABLE: &str = "GPU_EVENT_POOL_PORTABLE_FENCE";

/// Gives the kernel time to free memory.
const RETRY_PAUSE: Duration = Duration::from_millis(1);

/// A [`light`](Self::light) and a [`heavy`](Self::heavy) fence act on each other as two `SeqCst`
/// fences do. Two light ones promise nothing.
#[derive(Clone, Copy)]
pub(crate) struct AsymmetricBarrier {
    /// The same for every value in a process.
    asymmetric: bool,
}

impl AsymmetricBarrier {
    pub(crate) fn new() -> Self {
        const UNDECIDED: u8 = 2;
        // A forked child could inherit a `OnceLock` half run, and wait on it for ever. Here racing
        // threads each ask the kernel, and the first answer stands.
        static ASYMMETRIC: AtomicU8 = AtomicU8::new(UNDECIDED);
        let mut choice = ASYMMETRIC.load(Ordering::Relaxed);
        if choice == UNDECIDED {
            let works = std::env::var_os(PORTABLE_VARIABLE).is_none_or(|value| value != "1")
                && membarrier(Command::Register).and_then(|()| membarrier(Command::Fence)).is_ok();
            choice = ASYMMETRIC
                .compare_exchange(UNDECIDED, works.into(), Ordering::Relaxed, Ordering::Relaxed)
                .map_or_else(|first| first, |_| works.into());
        }
        Self { asymmetric: choice == 1 }
    }

    /// Whether a light fence costs no instruction.
    #[inline(always)]
    pub(crate) fn is_asymmetric(self) -> bool {
        self.asymmetric
    }

    /// Lets the compiler drop the test in `light`.
    ///
    /// # Safety
    /// `is_asymmetric` has given `true` in this process.
    #[inline(always)]
    pub(crate) unsafe fn assume_asymmetric() -> Self {
        Self { asymmetric: true }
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
            if !fence_all_threads(membarrier) {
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

#[derive(Clone, Copy, Debug, PartialEq)]
enum Command {
    /// `MEMBARRIER_CMD_GLOBAL`: needs no registration, but takes milliseconds.
    SlowFence = 1 << 0,
    /// `MEMBARRIER_CMD_PRIVATE_EXPEDITED`: every running thread of this process executes a fence.
    Fence = 1 << 3,
    /// `MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED`.
    Register = 1 << 4,
}

type Failure = std::io::ErrorKind;

/// Gives `false` only if the kernel refuses every form of the call for a lasting reason.
fn fence_all_threads(mut call: impl FnMut(Command) -> Result<(), Failure>) -> bool {
    loop {
        let mut may_pass = false;
        let mut succeeds = |command| {
            let failure = call(command).err();
            may_pass |= matches!(
                failure,
                Some(Failure::OutOfMemory | Failure::Interrupted | Failure::WouldBlock)
            );
            failure.is_none()
        };
        // Some kernels, such as gVisor's, forget the registration in a forked child.
        if succeeds(Command::Fence)
            || succeeds(Command::Register) && succeeds(Command::Fence)
            || succeeds(Command::SlowFence)
        {
            return true;
        }
        if !may_pass {
            return false;
        }
        std::thread::sleep(RETRY_PAUSE);
    }
}

#[cfg(all(target_os = "linux", not(miri)))]
fn membarrier(command: Command) -> Result<(), Failure> {
    // SAFETY: the call takes three integers and touches no memory of ours.
    match unsafe { libc::syscall(libc::SYS_membarrier, command as libc::c_int, 0, 0) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error().kind()),
    }
}

#[cfg(not(all(target_os = "linux", not(miri))))]
fn membarrier(_: Command) -> Result<(), Failure> {
    Err(Failure::Unsupported)
}

#[cfg(test)]
mod tests {
    use super::Command::{Fence, Register, SlowFence};
    use super::*;

    /// Runs a heavy fence against a kernel that fails as `failure` says, given the calls before.
    fn calls_made(
        failure: impl Fn(Command, &[Command]) -> Option<Failure>,
    ) -> (bool, Vec<Command>) {
        let mut calls = Vec::new();
        let has_fenced = fence_all_threads(|command| {
            let failure = failure(command, &calls);
            calls.push(command);
            failure.map_or(Ok(()), Err)
        });
        (has_fenced, calls)
    }

    #[test]
    fn a_lost_registration_is_renewed() {
        let outcome = calls_made(|command, before| {
            (command == Fence && !before.contains(&Register)).then_some(Failure::PermissionDenied)
        });
        assert_eq!(outcome, (true, vec![Fence, Register, Fence]));
    }

    #[test]
    fn a_shortage_of_memory_is_waited_out() {
        for failures in 0..20 {
            let (has_fenced, calls) =
                calls_made(|_, before| (before.len() < failures).then_some(Failure::OutOfMemory));
            assert!(has_fenced && calls.len() > failures && calls.last() != Some(&Register));
        }
    }

    #[test]
    fn the_slow_fence_is_the_last_resort() {
        let outcome =
            calls_made(|command, _| (command != SlowFence).then_some(Failure::InvalidInput));
        assert_eq!(outcome, (true, vec![Fence, Register, SlowFence]));
        assert!(!calls_made(|_, _| Some(Failure::PermissionDenied)).0);
    }
}
