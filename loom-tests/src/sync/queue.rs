//! A stand-in for `SegQueue` that orders a push before the pop of that value, and nothing else.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{AtomicBool, AtomicUsize};

/// Pushes in one execution.
const CAPACITY: usize = 4;

struct Slot<T> {
    is_written: AtomicBool,
    /// Loom does not see this lock, so it adds no ordering.
    value: Mutex<Option<T>>,
}

pub(crate) struct SegQueue<T> {
    pushed: AtomicUsize,
    popped: AtomicUsize,
    slots: [Slot<T>; CAPACITY],
}

impl<T> SegQueue<T> {
    pub(crate) fn new() -> Self {
        let slot = |_| Slot { is_written: AtomicBool::new(false), value: Mutex::new(None) };
        Self {
            pushed: AtomicUsize::new(0),
            popped: AtomicUsize::new(0),
            slots: std::array::from_fn(slot),
        }
    }

    pub(crate) fn push(&self, value: T) {
        let slot = &self.slots[self.pushed.fetch_add(1, Relaxed)];
        *slot.value.lock().unwrap() = Some(value);
        // Release, with the load in `pop`.
        slot.is_written.store(true, Release);
    }

    /// Like the real one, this waits for a push that has taken its place but not yet filled it.
    pub(crate) fn pop(&self) -> Option<T> {
        let pushed = self.pushed.load(Relaxed);
        let advance = |popped| (popped < pushed).then_some(popped + 1);
        let slot = &self.slots[self.popped.fetch_update(Relaxed, Relaxed, advance).ok()?];
        // Acquire, with the store in `push`.
        while !slot.is_written.load(Acquire) {
            loom::thread::yield_now();
        }
        slot.value.lock().unwrap().take()
    }

    /// It may miss any push that does not happen before the call.
    pub(crate) fn len(&self) -> usize {
        self.pushed.load(Relaxed).saturating_sub(self.popped.load(Relaxed))
    }
}
