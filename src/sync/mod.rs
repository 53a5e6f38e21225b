//! Everything that the lock-free code takes from its platform.
//!
//! `loom-tests` and `shuttle-tests` compile the same sources against their own versions of this
//! module, so nothing here reacts to an application's `--cfg loom`.

mod barrier;
mod fork;
mod locks;
mod pace;
mod thread_index;
mod timer_slack;
mod tuning;

pub(crate) use std::sync::atomic::{
    AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, Ordering,
};
pub(crate) use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};
pub(crate) use std::time::Instant;
pub(crate) use std::{thread, thread_local};

pub(crate) use barrier::AsymmetricBarrier;
pub(crate) use crossbeam_queue::SegQueue;
pub(crate) use fork::{Origin, PerProcess};
pub(crate) use locks::{lock, try_lock};
pub(crate) use pace::{Pace, SPIN_TIME};
pub(crate) use thread_index::thread_index;
pub(crate) use timer_slack::sleep_on;
pub(crate) use tuning::*;
