//! Letting one thread create something while others launch.
//!
//! The driver lets launches starve its calls that create things: beside four busy threads one
//! `cuEventCreate` takes milliseconds. On the bare driver those threads soon stop for creates of their
//! own, but once we answer those they never do. So launches pause while the driver creates.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

const LONGEST_PAUSE: Duration = Duration::from_millis(2);

/// Only a hint, so it is relaxed.
static CREATING: AtomicUsize = AtomicUsize::new(0);

pub fn while_creating<R>(create: impl FnOnce() -> R) -> R {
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
    let start = Instant::now();
    while CREATING.load(Relaxed) != 0 && start.elapsed() < LONGEST_PAUSE {
        thread::yield_now();
    }
}
