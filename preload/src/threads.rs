//! Telling threads apart, and the locks that they share.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// How many copies there are of a structure that each thread would like to itself.
pub const SHARDS: usize = 16;

/// A number above zero that no other thread has had.
#[inline]
pub fn number() -> usize {
    /// Relaxed: it only has to count.
    static LAST: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static NUMBER: Cell<usize> = const { Cell::new(0) });
    NUMBER.with(|number| {
        if number.get() == 0 {
            number.set(LAST.fetch_add(1, Relaxed) + 1);
        }
        number.get()
    })
}

/// This thread's copy. Unlike a thread-local, it is still warm for a later thread once this one has ended.
#[inline]
pub fn shard() -> usize {
    number() % SHARDS
}

/// A mutex with cache lines of its own.
#[repr(align(128))]
pub struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// A panic turns the library off, so nothing relies on what it left half done.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().ok()
    }
}

/// Holds off `pthread_cancel` during work that sleeps or writes, since it cannot unwind through Rust.
pub fn uncancellable<R>(work: impl FnOnce() -> R) -> R {
    const DISABLED: c_int = 1;
    unsafe extern "C" {
        safe fn pthread_setcancelstate(state: c_int, old_state: &mut c_int) -> c_int;
    }
    let mut before = 0;
    pthread_setcancelstate(DISABLED, &mut before);
    let result = work();
    pthread_setcancelstate(before, &mut 0);
    result
}
