//! One stream's handle on a memory pool.

use std::fmt;
use std::sync::Arc;

use super::allocation::{Allocation, ReturnsTo};
use super::bins::MemoryBlock;
use super::cache::Cache;
use super::closing::Closing;
use super::ledger::Ledger;
use super::sizes;
use crate::backend::Backend;
use crate::deferred::ThreadRole;
use crate::error::Error;
use crate::pool::EventPool;

/// Allocates device memory for the work of one stream. From
/// [`MemoryPool::allocator`](crate::MemoryPool::allocator).
///
/// All of a pool's allocators for one stream share a cache. It is freed, and the stream let go, when
/// the last of them and the last of their allocations have been dropped. So keep one for as long as
/// you use the stream.
#[derive(Clone)]
pub struct Allocator<B: Backend> {
    pub(super) open: Arc<OpenCache<B>>,
}

/// A cache as its allocators and allocations share it. The drop closes the cache.
pub(super) struct OpenCache<B: Backend> {
    pub(super) cache: Arc<Cache<B>>,
    pub(super) ledger: Arc<Ledger<B>>,
}

impl<B: Backend> Allocator<B> {
    /// Allocates at least `bytes`, with unspecified contents, for work queued on the stream from now
    /// on. A request for 0 gets the smallest block, of 256 bytes.
    ///
    /// It does not wait for the device, except on Level Zero and HIP when it has to make room. While the
    /// stream is capturing, the memory comes straight from the driver and belongs to the graph.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`] if the budget or the driver has no room, even without the cached
    /// memory of every stream. [`Error::Unsupported`] on a back end with no memory, or for another
    /// thread's per-thread stream. [`Error::Exhausted`] if making room needs an event and none is to
    /// be had. [`Error::Unavailable`] in a forked child, and the driver's errors.
    #[inline]
    pub fn alloc(&self, bytes: usize) -> Result<Allocation<B>, Error> {
        let OpenCache { cache, ledger } = &*self.open;
        ledger.origin.check("memory pool")?;
        if !cache.is_reachable() {
            return Err(Error::unsupported(
                "this allocator is for another thread's per-thread stream; make one on this thread",
            ));
        }
        let size = sizes::smallest_block(bytes).ok_or_else(|| self.refusal(bytes))?;
        let (block, returns_to) = if cache.backend().capture(&cache.stream)?.is_some() {
            (self.alloc_for_graph(size)?, ReturnsTo::Driver)
        } else if let Some(block) = cache.take(size) {
            (Some(block), ReturnsTo::Cache)
        } else {
            (ledger.miss(cache, size)?, ReturnsTo::Cache)
        };
        let block = block.ok_or_else(|| self.refusal(bytes))?;
        Ok(Allocation::new(self.clone(), block, returns_to))
    }

    #[cold]
    fn alloc_for_graph(&self, size: usize) -> Result<Option<MemoryBlock>, Error> {
        let cache = &self.open.cache;
        if !cache.backend().frees_in_stream_order() {
            return Err(Error::Captured);
        }
        // SAFETY: `sizes` gives only valid sizes, and a cache's stream is not foreign.
        let address = unsafe { cache.backend().allocate_memory(size, &cache.stream) }?;
        Ok(address.map(|address| MemoryBlock { address, size }))
    }

    #[cold]
    fn refusal(&self, requested: usize) -> Error {
        let ledger = &self.open.ledger;
        let (stats, budget) = (ledger.survey(), Some(ledger.budget).filter(|&n| n != usize::MAX));
        Error::OutOfMemory { requested, in_use: stats.in_use, cached: stats.cached, budget }
    }

    /// The stream that this allocates for.
    pub fn stream(&self) -> &Arc<B::Stream> {
        &self.open.cache.stream
    }

    /// Like [`MemoryPool::trim`](crate::MemoryPool::trim), for this stream alone.
    pub fn trim(&self) -> usize {
        let OpenCache { cache, ledger } = &*self.open;
        if ledger.origin.is_inherited() { 0 } else { ledger.trim(std::slice::from_ref(cache)) }
    }
}

#[allow(dead_code, reason = "only some back ends have typed slices")]
impl<B: Backend> Allocator<B> {
    pub(crate) fn events(&self) -> &EventPool<B> {
        &self.open.cache.events
    }

    /// False for another thread's per-thread stream.
    #[inline]
    pub(crate) fn is_reachable(&self) -> bool {
        self.open.cache.is_reachable()
    }

    /// A stream on which this thread can queue work behind all of the allocator's.
    pub(crate) fn stream_from_here(&self) -> &B::Stream {
        self.open.cache.stream_from_here()
    }
}

impl<B: Backend> Drop for OpenCache<B> {
    fn drop(&mut self) {
        let Self { cache, ledger } = self;
        if ledger.origin.is_inherited() {
            return;
        }
        if !cache.backend().frees_in_stream_order() {
            // These frees wait for the device, which only the cleanup thread will watch.
            Closing::Cache(Arc::clone(cache), Arc::downgrade(ledger)).start(ledger.origin);
        } else if ThreadRole::may_record() {
            ledger.close(cache);
        }
        // Otherwise the pool's next call closes it. A free that the cleanup thread queued on the
        // stream could race with the start of a capture, at a moment that the user did not choose.
    }
}

impl<B: Backend> fmt::Debug for Allocator<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Allocator"))
            .field("stream", &self.open.cache.id)
            .finish_non_exhaustive()
    }
}
