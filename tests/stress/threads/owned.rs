//! A lease that checks that it is its event's only owner, and sees the last owner's writes.

use std::sync::atomic::Ordering::Relaxed;

use crate::lab::{Event, Pool, Scratch, census};

pub struct Owned(Event);

impl Owned {
    #[track_caller]
    pub fn acquire(pool: &Pool) -> Self {
        Self::new(pool.acquire().unwrap())
    }

    #[track_caller]
    pub fn new(event: Event) -> Self {
        let owned = Self(event);
        assert_eq!(owned.0.stream_id(), None, "a lease began recorded");
        let scratch = owned.scratch();
        assert!(!scratch.is_owned.swap(true, Relaxed), "an event has two owners");
        // SAFETY: only the event's one owner uses the cell. If the pool breaks that promise, this
        // is the race that ThreadSanitizer is there to report.
        let plain_leases = unsafe { &mut *scratch.plain_leases.get() };
        assert_eq!(*plain_leases, scratch.leases.fetch_add(1, Relaxed), "a write was lost");
        *plain_leases += 1;
        owned
    }

    #[track_caller]
    pub fn many(pool: &Pool, count: usize) -> Vec<Self> {
        (0..count).map(|_| Self::acquire(pool)).collect()
    }

    #[track_caller]
    pub fn record(pool: &Pool, stream: &gpu_event_pool::host::HostStream) -> Self {
        let mut owned = Self::acquire(pool);
        // A first record keeps the event, and so the scratch.
        owned.0.record(stream).unwrap();
        owned
    }

    pub fn event(&self) -> &Event {
        &self.0
    }

    fn scratch(&self) -> &Scratch {
        // SAFETY: it lives as long as the event, which the lease keeps.
        unsafe { &*self.0.raw() }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.scratch().is_owned.store(false, Relaxed);
    }
}

/// Checks that every event of a pool at rest has come back, and closes it.
#[track_caller]
pub fn close_at_rest(pool: Pool) {
    pool.trim().unwrap();
    assert_eq!(census(&pool), [0; 4]);
    let stats = pool.stats();
    assert_eq!((stats.blocks, stats.created), (0, stats.destroyed));
    pool.close().unwrap();
}
