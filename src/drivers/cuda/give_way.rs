//! Letting a thread create or destroy events while others launch.
//!
//! Inside the driver, those two calls wait for a moment when no thread is launching. Beside many busy
//! threads that moment may never come, so a pool could not grow until they stopped. We cannot hold
//! back a launch, but the threads that launch also record. So a record that finds such a call under
//! way pauses, and the launchers come to rest one by one until the call gets through.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

/// A pause must last until the slowest thread has reached its next record. With 14 threads that
/// record every 32 launches, half of this is sometimes too little.
const LONGEST_PAUSE: Duration = Duration::from_millis(4);
/// A pause that ran out did not help, as when the call is stuck behind a full launch queue. The
/// thread then records freely for this long before it tries again.
const TIME_BETWEEN_TRIES: Duration = Duration::from_millis(16);
/// Events come and go a block at a time, so a pause outlasts the gap between two calls.
const GAP: Duration = Duration::from_micros(10);

/// It only affects timing, so every access is relaxed.
static CALLS_UNDER_WAY: CachePadded<AtomicUsize> = CachePadded::new(AtomicUsize::new(0));

thread_local! {
    static NEXT_TRY: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Runs a driver call that launches would starve. It must not panic.
pub(super) fn ahead_of_launches<R>(call: impl FnOnce() -> R) -> R {
    CALLS_UNDER_WAY.fetch_add(1, Relaxed);
    let outcome = call();
    CALLS_UNDER_WAY.fetch_sub(1, Relaxed);
    outcome
}

/// Comes before each record. Unless a pool is changing size, it is one load.
#[inline]
pub(super) fn give_way() {
    if CALLS_UNDER_WAY.load(Relaxed) > 0 {
        pause(Instant::now());
    }
}

/// Gives whether it did pause.
#[cold]
fn pause(start: Instant) -> bool {
    if NEXT_TRY.get().is_some_and(|next_try| start < next_try) {
        return false;
    }
    let mut last_call_seen = start;
    loop {
        std::thread::yield_now();
        let now = Instant::now();
        if CALLS_UNDER_WAY.load(Relaxed) > 0 {
            last_call_seen = now;
        } else if now - last_call_seen >= GAP {
            return true;
        }
        if now - start >= LONGEST_PAUSE {
            NEXT_TRY.set(Some(now + TIME_BETWEEN_TRIES));
            return true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_call_gets_a_pause_that_ends_and_another_only_later() {
        ahead_of_launches(|| {
            let start = Instant::now();
            give_way();
            assert!(start.elapsed() >= LONGEST_PAUSE);
            assert!(!pause(start + TIME_BETWEEN_TRIES));
            assert!(pause(Instant::now() + TIME_BETWEEN_TRIES));
        });
        assert_eq!(CALLS_UNDER_WAY.load(Relaxed), 0);
    }
}
