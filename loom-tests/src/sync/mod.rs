//! The shipped `sync` module's names, backed by loom.

mod arc;
mod atomic;
pub(crate) mod barrier;
#[path = "../../../src/sync/fork.rs"]
#[allow(dead_code)]
mod fork;
pub(crate) mod local;
#[path = "../../../src/sync/locks.rs"]
mod locks;
mod queue;
mod readers;
mod waiting;

pub(crate) use std::sync::atomic::Ordering;

pub(crate) use arc::Arc;
pub(crate) use atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
pub(crate) use barrier::AsymmetricBarrier;
pub(crate) use fork::Origin;
pub(crate) use local::model_thread_local as thread_local;
pub(crate) use locks::{lock, try_lock};
pub(crate) use loom::sync::{Mutex, MutexGuard};
pub(crate) use queue::SegQueue;
pub(crate) use waiting::{Condvar, Pace};

/// The least that has empty, partial and full magazines.
pub(crate) const MAGAZINE_CAPACITY: usize = 2;

/// Each magazine multiplies the schedules of a sweep. Growth still makes some ahead of time.
pub(crate) const SPARES_PER_CACHE: usize = 0;

/// The least at which a keeper's take can leave a magazine either exposed or private.
pub(crate) const EXPOSED_TAKES: u64 = 2;
