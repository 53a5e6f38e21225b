//! A value that fails the model if it is dropped while a stream may still use it.

use std::cell::Cell;
use std::sync::Mutex;

use super::device::{Stream, Work};

// Shuttle runs all threads of a model on one real thread, so they share this.
std::thread_local!(static BYTES: Cell<usize> = const { Cell::new(0) });

pub(crate) fn bytes_alive() -> usize {
    BYTES.get()
}

pub(crate) struct Buffer {
    pub(crate) size: usize,
    uses: Mutex<Vec<Work>>,
}

impl Buffer {
    pub(crate) fn new(size: usize) -> Self {
        BYTES.set(BYTES.get() + size);
        Self { size, uses: Mutex::default() }
    }

    /// Queues work that uses the buffer.
    pub(crate) fn use_on(&self, stream: &Stream) {
        let work = stream.launch();
        self.uses.lock().unwrap().push(work);
    }

    #[track_caller]
    pub(crate) fn assert_unused(&self) {
        let uses = std::mem::take(&mut *self.uses.lock().unwrap());
        assert!(uses.iter().all(Work::is_finished), "the device still uses the buffer");
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.assert_unused();
        // Freeing takes time, in which its room must not be given to another.
        shuttle::thread::sleep(std::time::Duration::ZERO);
        BYTES.set(BYTES.get() - self.size);
    }
}
