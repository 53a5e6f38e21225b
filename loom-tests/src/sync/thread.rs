//! The crate's own threads, as loom threads.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use loom::thread::{Thread, current};

use super::AtomicBool;
use super::local::{SPAWNED, destroy_thread_locals, set_thread_index};

pub(crate) struct Builder;

impl Builder {
    pub(crate) fn new() -> Self {
        Self
    }

    pub(crate) fn name(self, _: String) -> Self {
        self
    }

    /// A model joins its threads in the reverse order of their starts.
    pub(crate) fn spawn<T: 'static>(
        self,
        run: impl FnOnce() -> T + 'static,
    ) -> io::Result<JoinHandle<T>> {
        let index = SPAWNED.get() + 1;
        SPAWNED.set(index);
        let has_returned = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&has_returned);
        let handle = loom::thread::spawn(move || {
            set_thread_index(index);
            let result = run();
            // Relaxed, so that only joining orders anything.
            flag.store(true, Relaxed);
            destroy_thread_locals();
            result
        });
        Ok(JoinHandle { handle, has_returned })
    }
}

pub(crate) struct JoinHandle<T> {
    handle: loom::thread::JoinHandle<T>,
    has_returned: Arc<AtomicBool>,
}

impl<T> JoinHandle<T> {
    pub(crate) fn thread(&self) -> &Thread {
        self.handle.thread()
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.has_returned.load(Relaxed)
    }

    pub(crate) fn join(self) -> std::thread::Result<T> {
        let outcome = self.handle.join();
        SPAWNED.set(SPAWNED.get() - 1);
        outcome
    }
}
