//! The events that the crate takes for itself, for timelines, allocators and `order`.
//!
//! `max_events` counts the user's leases, so ours come from a second free list that has no such cap.
//! Sharing one list would mean counting leases, which is a shared write on the path that has none.

use std::any::Any;
use std::sync::Arc as StdArc;
use std::sync::atomic::Ordering::Relaxed;

use super::event::PooledEvent;
use super::shared::{Config, EventHolder, MAX_EVENTS, PoolShared};
use super::teardown;
use crate::backend::StreamInfo;
use crate::free_list::OpenList;
use crate::sync::Arc;
use crate::{Backend, Error};

#[derive(Clone)]
pub(crate) struct OwnEvents<B: Backend> {
    pub(super) list: Arc<OpenList<PoolShared<B>>>,
}

impl<B: Backend> OwnEvents<B> {
    /// It creates nothing yet, so a program that only leases events pays nothing for it.
    pub(super) fn new(backend: B, config: Config, prewarm: usize) -> Self {
        // Nobody reads our events' timestamps, and keeping them makes a record dearer.
        let shared =
            PoolShared::new(backend, Config { max_events: MAX_EVENTS, timing: false, ..config });
        shared.prewarm_owed.store(prewarm, Relaxed);
        Self { list: Arc::new(OpenList::new(shared, config.block_size, MAX_EVENTS)) }
    }

    #[inline]
    pub(crate) fn acquire(&self) -> Result<PooledEvent<B>, Error> {
        self.list.acquire().map(PooledEvent::new)
    }

    /// Creates as many events as the user prewarmed, the first time that it is called.
    #[inline]
    pub(crate) fn prewarm(&self) -> Result<(), Error> {
        let owed = &self.list.source().prewarm_owed;
        if owed.load(Relaxed) == 0 { Ok(()) } else { self.list.prewarm(owed.swap(0, Relaxed)) }
    }

    /// What this pool's timelines share on that stream. `make` supplies it for the first of them.
    pub(crate) fn holder_for<H: EventHolder>(
        &self,
        stream: &StreamInfo,
        make: impl FnOnce() -> H,
    ) -> StdArc<H> {
        let (holders, name) = (&self.list.source().holders, (stream.id.bits(), stream.generation));
        let holder: StdArc<dyn Any + Send + Sync> =
            holders.get_or_add(name, || StdArc::new(make()));
        holder.downcast().expect("all holders of a pool's own events have one type")
    }

    /// Destroys the events, and reports what a drop could not.
    pub(super) fn close(self) -> Result<(), Error> {
        self.list.source().release_held_events();
        if Arc::strong_count(&self.list) == 1 {
            return teardown::close(self.list);
        }
        // Marks outlive their timelines, and need not keep any event once their work is done.
        PoolShared::trim(&self.list)?;
        if self.list.total() == 0 { Ok(()) } else { Err(Error::InUse) }
    }
}
