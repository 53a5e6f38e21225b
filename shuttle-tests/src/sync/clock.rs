//! Time that passes only when a thread pauses, so that a seed always gives the same run.

use std::cell::Cell;
use std::ops::Sub;
use std::time::Duration;

/// What every pause adds to the clock.
pub(crate) const PAUSE: Duration = Duration::from_micros(100);
/// A wait spins for two pauses, so that models reach both its spinning and its sleeping.
pub(crate) const SPIN_TIME: Duration = Duration::from_micros(200);

// Shuttle runs all threads of a model on one real thread, so they share this.
std::thread_local!(static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) });

pub(crate) fn advance(time: Duration) {
    NOW.set(NOW.get() + time);
}

/// Lets other threads run. A priority schedule would otherwise stay with a polling thread for ever.
pub(crate) fn pause() {
    advance(PAUSE);
    shuttle::thread::yield_now();
}

#[derive(Clone, Copy)]
pub(crate) struct Instant(Duration);

impl Instant {
    pub(crate) fn now() -> Self {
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

pub(crate) struct Pace {
    spin: Duration,
    since: Option<Instant>,
}

impl Pace {
    pub(crate) fn new() -> Self {
        Self::spinning_for(SPIN_TIME)
    }

    pub(crate) fn spinning_for(spin: Duration) -> Self {
        Self { spin, since: None }
    }

    pub(crate) fn restart(&mut self) {
        self.since = None;
    }

    pub(crate) fn waited(&mut self) -> Duration {
        self.since.get_or_insert_with(Instant::now).elapsed()
    }

    pub(crate) fn nap(&mut self) -> Option<Duration> {
        (self.waited() >= self.spin).then_some(PAUSE)
    }

    pub(crate) fn idle_nap(&mut self) -> Duration {
        PAUSE
    }

    pub(crate) fn pause(&mut self) {
        self.pause_within(Duration::MAX);
    }

    pub(crate) fn pause_within(&mut self, limit: Duration) -> bool {
        (self.waited() < limit).then(pause).is_some()
    }
}
