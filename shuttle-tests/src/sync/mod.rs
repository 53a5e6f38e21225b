//! The shipped `sync` module's names, backed by shuttle.

mod barrier;
mod blocking;
pub(crate) mod clock;
#[path = "../../../src/sync/fork.rs"]
#[allow(dead_code)]
mod fork;
#[path = "../../../src/sync/locks.rs"]
mod locks;
#[path = "../../../loom-tests/src/sync/per_process.rs"]
pub(crate) mod per_process;
pub(crate) mod thread;
#[path = "../../../loom-tests/src/sync/tuning.rs"]
mod tuning;

pub(crate) use std::sync::Arc;

pub(crate) use barrier::AsymmetricBarrier;
pub(crate) use blocking::{Condvar, Mutex, MutexGuard};
pub(crate) use clock::{Instant, Pace, SPIN_TIME};
pub(crate) use crossbeam_queue::SegQueue;
pub(crate) use fork::Origin;
pub(crate) use locks::{lock, sleep_on, try_lock};
pub(crate) use per_process::PerProcess;
pub(crate) use shuttle::sync::atomic::{
    AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize, Ordering,
};
pub(crate) use shuttle::thread_local;
pub(crate) use thread::thread_index;
pub(crate) use tuning::*;
