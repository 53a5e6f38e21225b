//! The reactor's inbox, and the handshake by which it sleeps and is woken.

use std::sync::PoisonError;
use std::time::Duration;

use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::lock;
use crate::sync::{AtomicU32, Condvar, Mutex, SegQueue};

const QUIET: u32 = 0;
/// There may be messages that `take` has not seen.
const RUNG: u32 = 1;
const ASLEEP: u32 = 2;

/// Many senders, one receiver. A sender makes a system call only if the receiver sleeps.
pub(super) struct Mailbox<M> {
    messages: SegQueue<M>,
    bell: AtomicU32,
    /// Held by the receiver from setting `ASLEEP` until it waits, so no wake-up falls in between.
    bed: Mutex<()>,
    wake: Condvar,
}

impl<M> Mailbox<M> {
    pub(super) fn new() -> Self {
        Self {
            messages: SegQueue::new(),
            bell: AtomicU32::new(QUIET),
            bed: Mutex::new(()),
            wake: Condvar::new(),
        }
    }

    pub(super) fn send(&self, message: M) {
        self.messages.push(message);
        // Release, with the swap in `take`: whoever silences this ring finds the message.
        if self.bell.swap(RUNG, Release) == ASLEEP {
            drop(lock(&self.bed));
            self.wake.notify_one();
        }
    }

    /// The messages sent so far. It ends even while senders go on.
    pub(super) fn take(&self) -> impl Iterator<Item = M> {
        // Acquire, with the swap in `send`.
        let was_rung = self.bell.load(Relaxed) != QUIET && self.bell.swap(QUIET, Acquire) == RUNG;
        let count = if was_rung { self.messages.len() } else { 0 };
        std::iter::from_fn(|| self.messages.pop()).take(count)
    }

    /// Sleeps, unless a message has come since the last `take`. It may wake early.
    pub(super) fn sleep(&self, timeout: Option<Duration>) {
        let bed = lock(&self.bed);
        if self.bell.compare_exchange(QUIET, ASLEEP, Relaxed, Relaxed).is_ok() {
            match timeout {
                Some(timeout) => drop(self.wake.wait_timeout(bed, timeout)),
                None => drop(self.wake.wait(bed).unwrap_or_else(PoisonError::into_inner)),
            }
        }
    }
}
