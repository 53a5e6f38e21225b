//! What exists and what went wrong, as seen from outside the pool.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use gpu_event_pool::Error;
use gpu_event_pool::host::HostStream;

/// Relaxed, so that counting gives ThreadSanitizer no ordering that the pool lacks.
#[derive(Debug, Default)]
pub struct Count(AtomicUsize);

impl Count {
    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// Returns the new count.
    pub fn raise(&self) -> usize {
        self.0.fetch_add(1, Relaxed) + 1
    }

    pub fn lower(&self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

#[derive(Debug, Default)]
pub struct Ledger {
    pub events: Count,
    pub blocks: Count,
    pub buffers: Count,
    /// Noted rather than panicked on, because the crate's threads survive panics.
    breaches: Mutex<Vec<&'static str>>,
}

impl Ledger {
    pub fn forbid(&self, happened: bool, breach: &'static str) {
        if happened {
            self.breaches.lock().unwrap().push(breach);
        }
    }

    pub fn breaches(&self) -> Vec<&'static str> {
        self.breaches.lock().unwrap().clone()
    }

    pub fn is_empty(&self) -> bool {
        [&self.events, &self.blocks, &self.buffers].iter().all(|count| count.get() == 0)
    }
}

/// The operations on an object that their streams have yet to reach, found with no driver call.
#[derive(Debug, Default)]
pub(super) struct Uses(Mutex<Vec<Weak<()>>>);

impl Uses {
    /// Puts a token on the stream ahead of `operation`. The stream drops it even after a fault.
    pub(super) fn add<R>(
        &self,
        stream: &HostStream,
        operation: impl FnOnce() -> Result<R, Error>,
    ) -> Result<R, Error> {
        let token = Arc::new(());
        let watch = Arc::downgrade(&token);
        stream.launch(move || drop(token))?;
        let result = operation()?;
        let mut uses = self.0.lock().unwrap();
        uses.retain(|token| token.strong_count() > 0);
        uses.push(watch);
        Ok(result)
    }

    pub(super) fn are_pending(&self) -> bool {
        self.0.lock().unwrap().iter().any(|token| token.strong_count() > 0)
    }
}
