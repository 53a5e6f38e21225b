//! The pace of every wait that has to poll.

use std::time::{Duration, Instant};

/// Long enough to cover a short kernel's trip to the device and back.
const SPIN_TIME: Duration = Duration::from_micros(200);
/// A nap is this fraction of the time waited so far, which bounds the latency that it adds.
const NAP_DIVISOR: u32 = 8;
/// Keeps a long wait to about 1% of a core or less, even where waking is slow.
const LONGEST_NAP: Duration = Duration::from_millis(8);

/// Yields at first, then sleeps for longer and longer.
pub(crate) struct Pace {
    /// When the first pause began. The clock is not read for waits that never pause.
    since: Option<Instant>,
}

impl Pace {
    pub(crate) fn new() -> Self {
        Self { since: None }
    }

    /// How long to sleep before the next poll, or `None` while it is too early to sleep.
    pub(crate) fn nap(&mut self) -> Option<Duration> {
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        (waited >= SPIN_TIME).then(|| (waited / NAP_DIVISOR).min(LONGEST_NAP))
    }

    pub(crate) fn pause(&mut self) {
        match self.nap() {
            Some(nap) => std::thread::sleep(nap),
            None => std::thread::yield_now(),
        }
    }
}
