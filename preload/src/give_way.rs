//! Letting one thread create something while others launch.
//!
//! The driver lets launches starve its calls that create things: beside four busy threads one
//! `cuEventCreate` takes milliseconds. On the bare driver those threads soon stop for creates of their
//! own, but once we answer those they never do. So launches pause while the driver creates.
//!
//! The atomics are only hints, so they are relaxed.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

const LONGEST_PAUSE: Duration = Duration::from_millis(2);

static CREATING: AtomicUsize = AtomicUsize::new(0);
/// When launches should begin to pause, in microseconds from `EPOCH`.
static PAUSE_FROM: AtomicU64 = AtomicU64::new(0);
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// For a create that is quick, and that we will not need again once the program has warmed up.
pub fn while_creating<R>(create: impl FnOnce() -> R) -> R {
    pausing_after(Duration::ZERO, create)
}

/// For one that is slow anyway and may keep coming, so that launches should go on unless it is stuck.
pub fn if_starved<R>(create: impl FnOnce() -> R) -> R {
    pausing_after(LONGEST_PAUSE, create)
}

fn pausing_after<R>(delay: Duration, create: impl FnOnce() -> R) -> R {
    PAUSE_FROM.store((EPOCH.elapsed() + delay).as_micros() as u64, Relaxed);
    CREATING.fetch_add(1, Relaxed);
    let result = create();
    CREATING.fetch_sub(1, Relaxed);
    result
}

#[inline]
pub fn before_launch() {
    if CREATING.load(Relaxed) != 0 {
        pause();
    }
}

#[cold]
#[inline(never)]
fn pause() {
    // A create that is still not done by the end of this is waiting for something other than launches.
    let from = Duration::from_micros(PAUSE_FROM.load(Relaxed));
    while CREATING.load(Relaxed) != 0 && (from..from + LONGEST_PAUSE).contains(&EPOCH.elapsed()) {
        thread::yield_now();
    }
}
