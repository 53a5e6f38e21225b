//! Those who lease events and may sit on them after their work has finished.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use crate::deferred::drop_without_waiting;
use crate::sync::{AtomicBool, Mutex, lock};

/// A timeline or a recycler. When it goes quiet nobody polls it, so an exhausted pool does.
// `pub` because the sealed side of `Fence` names it; this module is private.
pub trait EventHolder: Send + Sync {
    /// Releases the events whose work has finished. It must not wait for a stream or take an event.
    ///
    /// Another thread may be stuck in the driver with those events. To wait for it, this calls
    /// `keep_waiting`, which pauses, and leaves them alone if that gives `false`.
    fn release_finished(&self, keep_waiting: &mut dyn FnMut() -> bool);
}

/// A holder's searches for finished events. One runs at a time, because the events that it has in
/// hand are hidden from any other, and it serves everyone who asked before it began.
pub(crate) struct Searches(Mutex<SearchCounts>);

struct SearchCounts {
    begun: u64,
    ended: u64,
}

impl Searches {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(SearchCounts { begun: 0, ended: 0 }))
    }

    /// Runs `search`, or waits for another thread's. That takes two searches' time at most.
    pub(crate) fn run_or_await(
        &self,
        keep_waiting: &mut dyn FnMut() -> bool,
        search: impl FnOnce(),
    ) {
        /// Ends the search even if it panics.
        struct Running<'a>(&'a Searches);
        impl Drop for Running<'_> {
            fn drop(&mut self) {
                lock(&self.0.0).ended += 1;
            }
        }
        let mut counts = lock(&self.0);
        let wanted = counts.begun + 1;
        while counts.ended < wanted {
            if counts.ended == counts.begun {
                counts.begun += 1;
                drop(counts);
                let _running = Running(self);
                return search();
            }
            drop(counts);
            if !keep_waiting() {
                return;
            }
            counts = lock(&self.0);
        }
    }
}

pub struct Holders {
    id: u64,
    /// Keeps refusals lock-free in a pool with no holders. It is set before a holder has any event.
    has_any: AtomicBool,
    holders: Mutex<Vec<Weak<dyn EventHolder>>>,
}

impl Holders {
    pub(super) fn new() -> Self {
        static POOLS: AtomicU64 = AtomicU64::new(0);
        Self {
            id: POOLS.fetch_add(1, Relaxed),
            has_any: AtomicBool::new(false),
            holders: Mutex::new(Vec::new()),
        }
    }

    /// No other pool in this process has had the same.
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn add(&self, holder: Weak<dyn EventHolder>) {
        let mut holders = lock(&self.holders);
        if holders.len() == holders.capacity() {
            holders.retain(|holder| holder.strong_count() > 0);
            // Room for as many again keeps the pruning linear overall.
            let live = holders.len();
            holders.reserve(live);
        }
        holders.push(holder);
        self.has_any.store(true, Relaxed);
    }

    /// Asks every holder. Gives whether there was any, and so whether events may have come back.
    pub(super) fn release_finished(&self, keep_waiting: &mut dyn FnMut() -> bool) -> bool {
        if !self.has_any.load(Relaxed) {
            return false;
        }
        let holders: Vec<Arc<_>> = {
            let mut all = lock(&self.holders);
            all.retain(|holder| holder.strong_count() > 0);
            self.has_any.store(!all.is_empty(), Relaxed);
            all.iter().filter_map(Weak::upgrade).collect()
        };
        holders.iter().for_each(|holder| holder.release_finished(keep_waiting));
        let has_any = !holders.is_empty();
        drop_without_waiting(holders);
        has_any
    }
}
