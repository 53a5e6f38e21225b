//! Frees that a drop may be unable to finish, and that no later call on the pool will make.

use std::sync::{Arc, Weak};

use super::bins::{Eligible, Marks, MemoryBlock, have_finished};
use super::cache::Cache;
use super::ledger::Ledger;
use crate::backend::Backend;
use crate::deferred::{Cleanup, ThreadRole, finish_or_defer};
use crate::error::Error;
use crate::sync::Origin;

pub(super) enum Closing<B: Backend> {
    /// Every block of a cache that has no handles.
    Cache(Arc<Cache<B>>, Weak<Ledger<B>>),
    /// A block that was allocated in a graph capture on that cache's stream.
    GraphBlock(Arc<Cache<B>>, MemoryBlock, Marks<B>),
}

impl<B: Backend> Closing<B> {
    /// Finishes here if that takes no wait, and otherwise on the cleanup thread.
    pub(super) fn start(self, origin: Origin) {
        // A drop has nobody to tell.
        let _ = ThreadRole::NoWaiting.run(|| finish_or_defer(origin, self));
    }

    /// Gives whether every block has been freed.
    fn free(&self) -> Result<bool, Error> {
        // Making a stream wait for a mark may take a record, which our own threads must not make. So
        // they watch until the other streams have finished.
        if !ThreadRole::may_record() {
            let marks = match self {
                Self::Cache(cache, _) => cache.bins().waiting.marks(),
                Self::GraphBlock(_, _, marks) => marks.clone(),
            };
            if !have_finished(&marks)? {
                return Ok(false);
            }
        }
        match self {
            Self::Cache(cache, _) => {
                while cache.free_oldest(Eligible::IdleOrWaiting, 0)? > 0 {}
                Ok(cache.finish_frees()?.is_none())
            }
            Self::GraphBlock(cache, block, marks) => {
                cache.free_in_order(*block, marks).map(|()| true)
            }
        }
    }
}

impl<B: Backend> Cleanup for Closing<B> {
    fn must_finish_here(&self) -> bool {
        let (Self::Cache(cache, _) | Self::GraphBlock(cache, ..)) = self;
        cache.is_lent && !ThreadRole::is_service_thread()
    }

    fn poll(&mut self) -> Result<bool, Error> {
        match self.free() {
            Err(Error::Captured) => Ok(false),
            outcome => outcome,
        }
    }

    fn finish(self: Box<Self>) -> Result<(), Error> {
        if let Self::Cache(cache, ledger) = &*self
            && let Some(ledger) = ledger.upgrade()
        {
            ledger.forget_if_empty(cache);
        }
        Ok(())
    }
}
