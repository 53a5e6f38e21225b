//! Waits, in a world with no clock.

use std::sync::LockResult;
use std::time::Duration;

use loom::sync::MutexGuard;
use loom::thread::yield_now;

pub(crate) struct Pace {
    has_paused: bool,
}

impl Pace {
    pub(crate) fn new() -> Self {
        Self { has_paused: false }
    }

    /// Due after one pause, so that models reach what callers do only after a long wait.
    pub(crate) fn nap(&mut self) -> Option<Duration> {
        self.has_paused.then_some(Duration::ZERO)
    }

    pub(crate) fn pause(&mut self) {
        self.has_paused = true;
        yield_now();
    }
}

pub(crate) struct Condvar(loom::sync::Condvar);

impl Condvar {
    pub(crate) fn new() -> Self {
        Self(loom::sync::Condvar::new())
    }

    pub(crate) fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> LockResult<MutexGuard<'a, T>> {
        self.0.wait(guard)
    }

    /// Always times out, which loom's own never does. Its one caller has no use for the guard.
    pub(crate) fn wait_timeout<T>(&self, guard: MutexGuard<'_, T>, _: Duration) -> LockResult<()> {
        drop(guard);
        Ok(())
    }

    pub(crate) fn notify_one(&self) {
        self.0.notify_one();
    }
}
