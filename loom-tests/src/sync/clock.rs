//! A clock that a model controls, so that every run of a schedule makes the same choices.

use std::cell::Cell;
use std::ops::Sub;
use std::time::Duration;

// Loom runs all threads of a model on one real thread, so they share these.
std::thread_local! {
    static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    /// How far each reading moves the clock.
    pub(crate) static TICK: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

#[derive(Clone, Copy)]
pub(crate) struct Instant(Duration);

impl Instant {
    pub(crate) fn now() -> Self {
        NOW.set(NOW.get() + TICK.get());
        Self(NOW.get())
    }

    pub(crate) fn elapsed(&self) -> Duration {
        Self::now() - *self
    }
}

impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}
