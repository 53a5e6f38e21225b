//! Waiting for a per-thread stream as its thread ends, if its memory will outlive the thread.
//!
//! CUDA destroys that stream with the thread. On driver 580 the exit itself can hang if work on such
//! memory is still queued there. Rust's thread-locals are dropped before the driver's, so we wait first.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use super::allocator::OpenCache;
use crate::backend::{Backend, WaitSpec};

trait AnyCache {
    fn finish_work(&self);
}

impl<B: Backend> AnyCache for OpenCache<B> {
    fn finish_work(&self) {
        if !self.ledger.origin.is_inherited() {
            // After a failure the stream runs nothing more, and an exit has nobody to tell.
            let (backend, stream) = (self.cache.backend(), &self.cache.stream);
            let wait = WaitSpec { timeout: None, blocking_sync: false };
            let _ =
                wait.poll(|| Ok(backend.capture(stream)?.is_some() || backend.is_idle(stream)?));
        }
    }
}

struct Caches(Vec<Weak<dyn AnyCache>>);

impl Drop for Caches {
    fn drop(&mut self) {
        self.0.iter().filter_map(Weak::upgrade).for_each(|open| open.finish_work());
    }
}

thread_local!(static CACHES: RefCell<Caches> = const { RefCell::new(Caches(Vec::new())) });

/// Makes this thread's exit wait for the cache's stream, if the cache is still open then.
pub(super) fn wait_for<B: Backend>(open: &Arc<OpenCache<B>>) {
    let _ = CACHES.try_with(|caches| {
        let caches = &mut caches.borrow_mut().0;
        caches.retain(|cache| cache.strong_count() > 0);
        caches.push(Arc::downgrade(open) as _);
    });
}
