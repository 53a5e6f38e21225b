//! How much we may hold.
//!
//! The amounts are relaxed. Two kinds that grow at the same moment may both miss that they have passed the
//! bound together, and the next free of either puts that right.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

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

/// Plain blocks get only half. Freeing one waits for the device, which a stream-ordered call must not do, so
/// such a call could never win the room back.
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

/// Ask under the books' lock, before shelving a block. The thread that pauses takes that lock next, so either
/// we see its pause, or it finds the block on the shelf.
#[inline]
pub fn is_paused() -> bool {
    PAUSES.load(Relaxed) != 0
}

static ERRANDS_BEGUN: AtomicUsize = AtomicUsize::new(0);
static ERRANDS_DONE: AtomicUsize = AtomicUsize::new(0);

/// Lives while a thread has blocks that are off the shelves and not yet back with the driver. A call that is
/// short of memory finds nothing of them in the books, and must still wait. Begin it under the books' lock.
pub struct Errand(());

impl Errand {
    pub fn begin() -> Self {
        ERRANDS_BEGUN.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for Errand {
    fn drop(&mut self) {
        // Release, with the load in `errands`.
        ERRANDS_DONE.fetch_add(1, Release);
    }
}

/// How many are done, and whether that is all of them.
pub fn errands() -> (usize, bool) {
    // Acquire, with the release above, so that every errand that is done also counts as begun.
    let done = ERRANDS_DONE.load(Acquire);
    (done, done == ERRANDS_BEGUN.load(Relaxed))
}
