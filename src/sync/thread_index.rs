//! A small number for each thread, by which threads spread over shards.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Counts threads in the order of their first calls.
#[inline]
pub(crate) fn thread_index() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static INDEX: usize = THREADS.fetch_add(1, Relaxed));
    INDEX.with(|index| *index)
}
