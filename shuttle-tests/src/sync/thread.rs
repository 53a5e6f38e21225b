//! The crate's own threads: shuttle's, counted, with `is_finished`, and refused when a model says so.

use std::cell::Cell;
use std::io;
use std::sync::Arc;

pub(crate) use shuttle::thread::{Thread, current};

use super::AtomicBool;
use super::Ordering::SeqCst;

// Shuttle runs all threads of a model on one real thread, so they share these.
std::thread_local! {
    /// Threads that the shipped code has started and not joined.
    pub(crate) static UNJOINED: Cell<usize> = const { Cell::new(0) };
    /// How many of the next starts fail.
    pub(crate) static REFUSALS: Cell<usize> = const { Cell::new(0) };
}

pub(crate) fn thread_index() -> usize {
    current().id().into()
}

pub(crate) struct Builder(shuttle::thread::Builder);

impl Builder {
    pub(crate) fn new() -> Self {
        Self(shuttle::thread::Builder::new())
    }

    pub(crate) fn name(self, name: String) -> Self {
        Self(self.0.name(name))
    }

    pub(crate) fn spawn<T: Send + 'static>(
        self,
        run: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<JoinHandle<T>> {
        if REFUSALS.replace(REFUSALS.get().saturating_sub(1)) > 0 {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        UNJOINED.set(UNJOINED.get() + 1);
        let has_returned = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&has_returned);
        let handle = self.0.spawn(move || (run(), flag.store(true, SeqCst)).0)?;
        Ok(JoinHandle { handle, has_returned })
    }
}

pub(crate) struct JoinHandle<T> {
    handle: shuttle::thread::JoinHandle<T>,
    has_returned: Arc<AtomicBool>,
}

impl<T> JoinHandle<T> {
    pub(crate) fn thread(&self) -> &Thread {
        self.handle.thread()
    }

    /// As in the standard library, the thread's last destructors may still be running.
    pub(crate) fn is_finished(&self) -> bool {
        self.has_returned.load(SeqCst)
    }

    pub(crate) fn join(self) -> std::thread::Result<T> {
        let outcome = self.handle.join();
        UNJOINED.set(UNJOINED.get() - 1);
        outcome
    }
}
