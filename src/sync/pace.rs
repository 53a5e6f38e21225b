//! The pace of every wait that has to poll.
//!
//! A nap adds half its length to a wait, on average, and costs one wake-up. So naps are a small
//! fraction of the time waited so far: a wait ends about 0.2% late, and a long one is nearly free.

use std::time::{Duration, Instant};

use super::timer_slack;

/// Long enough to cover a short kernel's trip to the device and back.
pub(crate) const SPIN_TIME: Duration = Duration::from_micros(200);
/// Naps are an eighth of the wait so far until they are this long.
const SHORT_NAP: Duration = Duration::from_micros(100);
/// Keeps a long wait to about 1% of a core or less, even where waking is slow.
const LONGEST_NAP: Duration = Duration::from_millis(8);

/// One wait, on one thread. It yields at first, then sleeps for longer and longer.
pub(crate) struct Pace {
    spin: Duration,
    /// When the first pause began. The clock is not read for waits that never pause.
    since: Option<Instant>,
}

impl Pace {
    pub(crate) fn new() -> Self {
        Self::spinning_for(SPIN_TIME)
    }

    pub(crate) fn spinning_for(spin: Duration) -> Self {
        Self { spin, since: None }
    }

    /// Begins a new wait.
    pub(crate) fn restart(&mut self) {
        self.since = None;
    }

    /// The time since the first pause.
    pub(crate) fn waited(&mut self) -> Duration {
        self.since.get_or_insert_with(Instant::now).elapsed()
    }

    /// How long to sleep before the next poll, or `None` while it is too early to sleep.
    pub(crate) fn nap(&mut self) -> Option<Duration> {
        let waited = self.waited();
        (waited >= self.spin).then(|| nap_after(waited))
    }

    /// Like `nap`, for work that nobody is waiting for.
    pub(crate) fn idle_nap(&mut self) -> Duration {
        (self.waited() / 4).clamp(SHORT_NAP, LONGEST_NAP)
    }

    pub(crate) fn pause(&mut self) {
        self.pause_within(Duration::MAX);
    }

    /// Pauses, unless the wait has already lasted for `limit`. Gives whether it did.
    pub(crate) fn pause_within(&mut self, limit: Duration) -> bool {
        let left = limit.saturating_sub(self.waited());
        if left.is_zero() {
            return false;
        }
        match self.nap() {
            Some(nap) => timer_slack::sleep(nap.min(left)),
            None => std::thread::yield_now(),
        }
        true
    }
}

fn nap_after(waited: Duration) -> Duration {
    (waited / 8).clamp(SPIN_TIME / 8, SHORT_NAP).max(waited / 320).min(LONGEST_NAP)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn naps_stay_short_until_the_wait_is_long() {
        let waits = [0, 400, 1_000, 32_000, 320_000, 1_280_000, 60_000_000];
        let naps = waits.map(|micros| nap_after(Duration::from_micros(micros)).as_micros());
        assert_eq!(naps, [25, 50, 100, 100, 1_000, 4_000, 8_000]);
    }
}
