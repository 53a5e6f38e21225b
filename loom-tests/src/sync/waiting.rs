//! Waits, in a world with no clock.

use std::sync::LockResult;
use std::time::Duration;

use loom::sync::MutexGuard;
use loom::thread::yield_now;

pub(crate) const SPIN_TIME: Duration = Duration::from_micros(200);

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

    pub(crate) fn spinning_for(_: Duration) -> Self {
        Self::new()
    }

    pub(crate) fn restart(&mut self) {
        self.has_paused = false;
    }

    pub(crate) fn waited(&mut self) -> Duration {
        if self.has_paused { SPIN_TIME } else { Duration::ZERO }
    }

    pub(crate) fn idle_nap(&mut self) -> Duration {
        Duration::ZERO
    }

    /// A limit that is not for ever runs out after one pause.
    pub(crate) fn pause_within(&mut self, limit: Duration) -> bool {
        let may_pause = limit == Duration::MAX || !(self.has_paused || limit.is_zero());
        may_pause.then(|| self.pause()).is_some()
    }

    pub(crate) fn pause(&mut self) {
        self.has_paused = true;
        yield_now();
    }
}

#[derive(Default)]
pub(crate) struct Condvar(loom::sync::Condvar);

impl Condvar {
    pub(crate) fn new() -> Self {
        Self(loom::sync::Condvar::new())
    }

    pub(crate) fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> LockResult<MutexGuard<'a, T>> {
        self.0.wait(guard)
    }

    /// Times out at once, which loom's own never does. The lock is kept, so a caller that loops on
    /// this must also unlock between calls.
    pub(crate) fn wait_timeout<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        _: Duration,
    ) -> LockResult<(MutexGuard<'a, T>, ())> {
        yield_now();
        Ok((guard, ()))
    }

    pub(crate) fn notify_one(&self) {
        self.0.notify_one();
    }
}
