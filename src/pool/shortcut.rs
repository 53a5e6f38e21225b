//! The warm path of `acquire`, for a thread-local that must not keep its pool alive.

use super::event::PooledEvent;
use super::event_pool::EventPool;
use crate::Backend;
use crate::free_list::WeakList;

/// Names a pool without keeping it alive.
#[derive(Clone, Copy)]
pub(crate) struct Shortcut(WeakList);

impl<B: Backend> EventPool<B> {
    pub(crate) fn shortcut(&self) -> Shortcut {
        Shortcut(WeakList::of(&self.list))
    }
}

impl Shortcut {
    /// Gives `None` unless this thread has one of the pool's events at hand.
    ///
    /// # Safety
    /// It came from an `EventPool<B>`. That pool may be closing or gone, but this thread has used no
    /// pool made after it went.
    #[inline(always)]
    pub(crate) unsafe fn try_acquire<B: Backend>(self) -> Option<PooledEvent<B>> {
        // SAFETY: passed on from the caller.
        unsafe { self.0.try_acquire() }.map(PooledEvent::new)
    }
}
