//! How much we may hold.
//!
//! The atomics are relaxed. Two kinds that grow at the same moment may both miss that they have passed the
//! bound together, and the next free of either puts that right.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{report, settings};

// The bytes that each kind keeps from the driver. Each is written under the lock of its books.
pub static ORDERED: AtomicUsize = AtomicUsize::new(0);
pub static PLAIN: AtomicUsize = AtomicUsize::new(0);
pub static PINNED: AtomicUsize = AtomicUsize::new(0);

static PAUSES: AtomicUsize = AtomicUsize::new(0);

/// On the devices, and pinned.
#[inline]
pub fn held() -> (usize, usize) {
    (ORDERED.load(Relaxed) + PLAIN.load(Relaxed), PINNED.load(Relaxed))
}

#[inline]
pub fn is_passed_on_devices() -> bool {
    held().0 > settings::cache_bytes()
}

/// Plain blocks get only half, because a stream-ordered call cannot make them give way: their free waits.
pub fn is_passed_by_plain() -> bool {
    is_passed_on_devices() || PLAIN.load(Relaxed) > settings::cache_bytes() / 2
}

pub fn is_passed_by_pinned() -> bool {
    held().1 > settings::cache_bytes()
}

#[inline]
pub fn note_peak() {
    let (device, pinned) = held();
    report::note_held(device, pinned);
}

/// While one lives, nothing more is kept, so that other threads do not take what is being given back.
pub struct Pause(());

impl Pause {
    pub fn begin() -> Self {
        PAUSES.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        PAUSES.fetch_sub(1, Relaxed);
    }
}

/// Ask it under the books' lock. Whoever has paused then either stops us, or finds our block.
#[inline]
pub fn is_paused() -> bool {
    PAUSES.load(Relaxed) != 0
}
