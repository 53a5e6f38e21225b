//! The shipped `sync` module's names, backed by loom.

mod arc;
mod atomic;
pub(crate) mod barrier;
pub(crate) mod clock;
#[path = "../../../src/sync/fork.rs"]
#[allow(dead_code)]
mod fork;
pub(crate) mod local;
#[path = "../../../src/sync/locks.rs"]
mod locks;
pub(crate) mod per_process;
mod queue;
mod readers;
pub(crate) mod thread;
mod tuning;
mod waiting;

pub(crate) use std::sync::atomic::Ordering;

pub(crate) use arc::Arc;
pub(crate) use atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
pub(crate) use barrier::AsymmetricBarrier;
pub(crate) use clock::Instant;
pub(crate) use fork::Origin;
pub(crate) use local::{model_thread_local as thread_local, thread_index};
pub(crate) use locks::{lock, sleep_on, try_lock};
pub(crate) use loom::sync::{Mutex, MutexGuard};
pub(crate) use per_process::PerProcess;
pub(crate) use queue::SegQueue;
pub(crate) use tuning::*;
pub(crate) use waiting::{Condvar, Pace, SPIN_TIME};
