//! Everything that the lock-free code takes from its platform.
//!
//! `loom-tests` compiles the same sources against its own version of this module, so nothing here
//! reacts to an application's `--cfg loom`.

mod barrier;
mod fork;
mod locks;
mod pace;

pub(crate) use std::sync::atomic::{
    AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, Ordering,
};
pub(crate) use std::sync::{Arc, Condvar, Mutex, MutexGuard};
pub(crate) use std::thread_local;

pub(crate) use barrier::AsymmetricBarrier;
pub(crate) use crossbeam_queue::SegQueue;
pub(crate) use fork::Origin;
pub(crate) use locks::{lock, try_lock};
pub(crate) use pace::Pace;

/// Items in a magazine. Threads trade whole magazines, so this sets how rarely they share a write.
pub(crate) const MAGAZINE_CAPACITY: usize = 128;

/// Magazines made ahead for each cache: the two that it keeps, and a third while it trades.
pub(crate) const SPARES_PER_CACHE: usize = 3;

/// Takes that an exposed magazine serves before it turns private again. At about 10 ns each, they
/// cost as much as the heavy fence that would expose it once more.
pub(crate) const EXPOSED_TAKES: u64 = 1024;
