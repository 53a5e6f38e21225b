//! Everything that the lock-free code takes from its platform.
//!
//! `loom-tests` and `shuttle-tests` compile the same sources against their own versions of this
//! module, so nothing here reacts to an application's `--cfg loom`.

mod barrier;
mod fork;
mod locks;
mod pace;
mod timer_slack;
mod tuning;

pub(crate) use std::sync::atomic::{
    AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, Ordering,
};
pub(crate) use std::sync::{Arc, Condvar, Mutex, MutexGuard};
pub(crate) use std::time::Instant;
pub(crate) use std::{thread, thread_local};

pub(crate) use barrier::AsymmetricBarrier;
pub(crate) use crossbeam_queue::SegQueue;
pub(crate) use fork::{Origin, PerProcess};
pub(crate) use locks::{lock, try_lock};
pub(crate) use pace::{Pace, SPIN_TIME};
pub(crate) use timer_slack::sleep_on;
pub(crate) use tuning::*;

/// Counts threads in the order of their first calls, so that they can spread over shards.
#[inline]
pub(crate) fn thread_index() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static INDEX: usize = THREADS.fetch_add(1, Ordering::Relaxed));
    INDEX.with(|index| *index)
}
