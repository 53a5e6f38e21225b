//! Makes loom try a write ahead of every load that it races with.
//!
//! Loom reorders a write only with the atomic's latest access. So a thread that loads and then
//! writes hides all earlier loads by other threads, and they are never tried after that write.

use std::sync::Mutex;

use loom::sync::Condvar;

use super::local::{MAX_THREADS, is_racing, thread_index};

#[derive(Default)]
struct Loads {
    /// Each thread's last load since the last write. To loom, notifying a condition variable with
    /// no waiters is a step that conflicts with the next such step, and synchronises nothing.
    steps: [Option<Condvar>; MAX_THREADS],
    /// The thread whose load loom itself remembers.
    latest: usize,
}

/// The loads of one atomic. Loom does not see this lock, so it adds no ordering.
#[derive(Default)]
pub(super) struct Readers(Mutex<Loads>);

impl Readers {
    pub(super) fn load<T>(&self, load: impl FnOnce() -> T) -> T {
        if !is_racing() {
            return load();
        }
        let step = Condvar::new();
        step.notify_one();
        let value = load();
        let (mut loads, thread) = (self.0.lock().unwrap(), thread_index());
        loads.steps[thread] = Some(step);
        loads.latest = thread;
        value
    }

    pub(super) fn before_write(&self) {
        if !is_racing() {
            return;
        }
        let Loads { mut steps, latest } = std::mem::take(&mut *self.0.lock().unwrap());
        steps[latest] = None;
        steps[thread_index()] = None;
        steps.iter().flatten().for_each(Condvar::notify_one);
    }
}
